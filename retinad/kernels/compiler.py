"""Compile kernels with numba, and keep them on disk for as long as the source that made them stands."""

import ast
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **more: bool) -> Function:
    """Compile on first use, cache on disk, and run without the GIL.

    Numba renews a cache only when the function's own file changes, but it compiles in the constants and the kernels
    of other files too. So the checksum of all that the file imports is part of the cache's name.
    """
    function.__qualname__ += f"_{source_checksum(function):08x}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **more}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # there is no folder that the cache may be written to
        return cast(Function, numba.njit(**options)(function))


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
