"""The array types that every package uses. A frame is (rows, columns) or (channels, rows, columns)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # as recorded, of any real dtype
Image = NDArray[np.float32]


def native(pixels: Pixels) -> Pixels:
    """The same values, C-contiguous and in this machine's byte order."""
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def same_pixels(first: Pixels, second: Pixels) -> bool:
    """Compare bit for bit, so that NaN equals NaN."""
    first, second = native(first), native(second)
    return (first.shape, first.dtype) == (second.shape, second.dtype) and first.tobytes() == second.tobytes()
