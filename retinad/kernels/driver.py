"""Whether there can be a GPU at all. The libraries that use one are slow and loud to find that there is none."""

import ctypes
import sys


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
