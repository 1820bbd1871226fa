"""Writes that survive a power cut, and that a reader never sees half done."""

import math
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import numpy as np

from retinad.memory import leave_cache, recycled

if sys.platform == "win32":
    from retinad import windows
else:
    import fcntl

Content = Callable[[], Sequence[bytes | memoryview]]  # makes a file's pieces, on the thread that writes them
Done = TypeVar("Done")
PARTIAL = ".partial"
RENAME_PATIENCE_S = 2.0
BRIEF_PATIENCE_S = 0.015  # for a file that a viewer may hold for hours, and that can be written later

_BLOCK, _HUGE_PAGE = 2**12, 2**21
_DIRECT_SIZES = range(2**18, 2**24)
_WRITERS = 8
_MOST_OPEN = 20  # files, in each of them
_writers = ThreadPoolExecutor(_WRITERS, "write")  # syncs that wait together share one flush of the disk


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}{PARTIAL}")


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        with suppress(OSError):  # a share may not have it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync leaves the data in the drive's cache
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    if sys.platform == "win32":
        windows.flush_folder(folder)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        (_sync if sys.platform == "darwin" else os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def _patiently(work: Callable[[], Done], patience_s: float) -> Done:
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return work()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)


def rename(source: Path, target: Path, patience_s: float | None = None) -> None:
    """Rename, waiting out a virus scanner or reader that holds either file open, as they do on Windows."""
    _patiently(partial(source.replace, target), RENAME_PATIENCE_S if patience_s is None else patience_s)


def open_stored(path: Path) -> BufferedReader:
    """Windows lets nobody open a file while it is being renamed into place."""
    return _patiently(lambda: path.open("rb"), RENAME_PATIENCE_S if sys.platform == "win32" else 0)


def _write(files: Sequence[tuple[Path, Content]], read_soon: bool) -> None:
    """All are written before any is synced, so the first sync does what they have in common."""
    with ExitStack() as stack:
        descriptors = []
        for path, content in files:
            file, pieces = stack.enter_context(path.open("wb")), content()
            if read_soon or not _write_past_cache(file.fileno(), pieces):
                file.writelines(pieces)
                file.flush()
            descriptors.append(file.fileno())
        for descriptor in descriptors:
            _sync(descriptor)
            if not read_soon:
                leave_cache(descriptor)


def _write_past_cache(descriptor: int, pieces: Sequence[bytes | memoryview]) -> bool:
    """Hand a file to the disk in huge pages, for two thirds of the CPU time. False if the ordinary way is needed."""
    size = sum(map(len, pieces))
    if sys.platform != "linux" or size not in _DIRECT_SIZES:
        return False
    memory = recycled((size + -size % _HUGE_PAGE + _HUGE_PAGE,), np.uint8)  # NumPy asks for huge pages from 4 MiB on
    blocks = memory[-memory.ctypes.data % _HUGE_PAGE :][: size + -size % _BLOCK]
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=blocks[:size])
    blocks[size:] = 0
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        return os.pwrite(descriptor, blocks.data, 0) == len(blocks)
    except OSError:  # not on this file system; a real fault shows again in the ordinary way
        return False
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        os.ftruncate(descriptor, size)


def append_lines(path: Path, lines: Sequence[str]) -> None:
    """Append and sync. A line that an earlier crash cut short is closed first, so it spoils no other."""
    with path.open("ab+") as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")
        file.write("".join(f"{line}\n" for line in lines).encode())
        file.flush()
        _sync(file.fileno())


def write_files(
    folder: Path,
    files: Mapping[str, Content],
    meanwhile: Callable[[], None] | None = None,
    read_soon: bool = True,
    may_wait: str | None = None,
    is_awaited: bool = True,
) -> bool:
    """Write and sync files side by side, then give them their names in order, then sync the folder.

    `meanwhile` runs beside the writes, and has returned before any file has its name. Files that are not
    `read_soon` leave the cache. Unless it `is_awaited`, a write takes fewer threads from the restoring. The file that
    `may_wait` is left as it was if another program holds it, and then the answer is False.
    """
    staged = {partial_path(folder / name): folder / name for name in files}
    drafts = list(zip(staged, files.values(), strict=True))
    parts = max(math.ceil(len(drafts) / _MOST_OPEN), min(len(drafts), _WRITERS) if is_awaited else 0)
    jobs: list[Callable[[], None]] = [partial(_write, drafts[first::parts], read_soon) for first in range(parts)]
    if meanwhile:
        jobs.append(meanwhile)
    others, are_all_written = [_writers.submit(job) for job in jobs[:-1]], True
    try:
        for job in jobs[-1:]:
            job()
        for other in others:
            other.result()
        for source, target in staged.items():
            try:
                rename(source, target, BRIEF_PATIENCE_S if target.name == may_wait else None)
            except PermissionError:
                if target.name != may_wait:
                    raise
                are_all_written = False
                source.unlink()
    except BaseException:
        wait(others)
        for source in staged:
            with suppress(OSError):
                source.unlink()
        raise
    sync_folder(folder)
    return are_all_written


def write_text(path: Path, text: str, may_wait: bool = False) -> bool:
    return write_files(path.parent, {path.name: lambda: [text.encode()]}, may_wait=path.name if may_wait else None)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft to fill. The folder then appears whole, or not at all."""
    draft = partial_path(path.with_name(uuid.uuid4().hex[:12]))
    try:
        draft.mkdir()
        yield draft
        rename(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_folder(path.parent)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which is then synced and takes the file's place."""
    draft = partial_path(path)
    try:
        yield draft
        with draft.open("rb+") as file:
            _sync(file.fileno())
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
