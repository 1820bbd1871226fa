"""What Python's standard library cannot ask of Windows. Only Windows imports this."""

import ctypes
import os
import sys
from pathlib import Path

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402

_SHARE_ALL = 7  # others may read, write, rename and delete
_FOLDERS_TOO = 0x02000000
_UNSUPPORTED = (1, 50, 87)  # the errors of a share or a file system that cannot flush a folder
_OWNER_ONLY = "D:P(A;;FA;;;OW)(A;;FA;;;SY)(A;;FA;;;BA)"  # and the system and its administrators; nothing is inherited
_PROTECTED_DACL = 0x80000004

_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
_kernel.CreateFileW.restype = ctypes.c_void_p


def _open(path: str | os.PathLike[str], access: int, flags: int = 0) -> int:
    handle = _kernel.CreateFileW(
        os.fspath(path), ctypes.c_uint(access), _SHARE_ALL, None, _winapi.OPEN_EXISTING, flags, None
    )
    if handle == ctypes.c_void_p(-1).value:
        error = ctypes.WinError(ctypes.get_last_error())
        raise OSError(None, error.strerror, os.fspath(path), error.winerror)
    return int(handle)


def open_shared(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for reading, under which the file's owner can still rename and delete it."""
    return msvcrt.open_osfhandle(_open(path, _winapi.GENERIC_READ), os.O_RDONLY | os.O_NOINHERIT)


def flush_folder(folder: Path) -> None:
    """NTFS journals a rename, but writes its journal only when it is flushed."""
    handle = _open(folder, _winapi.GENERIC_WRITE, _FOLDERS_TOO)
    try:
        if not _kernel.FlushFileBuffers(ctypes.c_void_p(handle)) and ctypes.get_last_error() not in _UNSUPPORTED:
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        _winapi.CloseHandle(handle)


def keep_to_owner(path: Path) -> None:
    descriptor = ctypes.c_void_p()
    is_done = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        _OWNER_ONLY, 1, ctypes.byref(descriptor), None
    )
    is_done = is_done and _security.SetFileSecurityW(str(path), ctypes.c_uint(_PROTECTED_DACL), descriptor)
    error = ctypes.get_last_error()
    _kernel.LocalFree(descriptor)
    if not is_done:
        raise ctypes.WinError(error)
