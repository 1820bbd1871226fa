"""Compile kernels with numba, and keep them on disk for as long as the source that made them stands."""

import ast
import logging
import os
import stat
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

log = logging.getLogger("retinad")

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **more: bool) -> Function:
    """Compile on first use, cache on disk, and run without the GIL.

    Numba renews a cache only when the function's own file changes, but it compiles in the constants and the kernels
    of other files too. So the checksum of all that the file imports is part of the cache's name.
    """
    function.__qualname__ += f"_{source_checksum(function):08x}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **more}
    for _ in range(2):
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the install nor the home may be written to
            numba.config.CACHE_DIR = _own_cache_folder()  # type: ignore[attr-defined]
    return cast(Function, numba.njit(**options)(function))


@cache
def _own_cache_folder() -> str:
    """Numba runs what it finds in its cache, so the folder must be one that no other user can write to."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # on Windows each user has a temporary folder
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"retinad-kernels-{user}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == user and stat.S_ISDIR(status.st_mode) and (os.name == "nt" or not status.st_mode & 0o022):
            return str(folder)
    log.warning("the kernels are compiled anew at each start; set NUMBA_CACHE_DIR to a folder that may be written to")
    return ""


class _Announcement(event.Listener):
    is_made = False

    def on_start(self, happening: Any) -> None:
        if not self.is_made and happening.data["dispatcher"].__module__.startswith("retinad."):
            self.is_made = True
            log.info("compiling the kernels, which can take half a minute; they are kept for the next start")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcement())


def inlined(function: Function) -> Function:
    """A part of a kernel. It is written into each caller, so its vectors stay in registers. Python cannot call it."""
    return kernel(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def source_checksum(function: Callable[..., Any]) -> int:
    """Of the function's file, and of each file of its package that this imports, directly or through others."""
    file = Path(function.__code__.co_filename)
    package = file.parents[function.__module__.count(".") - (file.stem != "__init__")]
    files = [file]
    for importer in files:
        files += [imported for imported in _read(importer, package)[1] if imported not in files]
    return zlib.crc32(b"".join(_read(each, package)[0] for each in files))


@cache
def _read(file: Path, package: Path) -> tuple[bytes, list[Path]]:
    """A file's source, and the package's files that it imports from."""
    source, names = file.read_bytes(), []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom):
            names += [f"{statement.module}", *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    paths = [package.parent.joinpath(*name.split(".")) for name in names if name.startswith(f"{package.name}.")]
    files = [each for path in paths for each in (path.with_suffix(".py"), path / "__init__.py")]
    return source, [each for each in files if each.is_file()]
