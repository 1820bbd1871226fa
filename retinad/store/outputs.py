"""Save a command's output outside the store, whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from retinad.errors import UsageError
from retinad.formats.names import is_zarr
from retinad.formats.picture_writers import is_png_export
from retinad.store import durable
from retinad.store.layout import is_scan

_PREFIX, _LOCK, _DRAFTS = ".retinad-", "lock", "drafts"


@contextmanager
def whole_or_nothing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft's path, which takes the place of `path` once it is finished. Scratch files may lie beside it."""
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists already; choose another name, or pass --overwrite")
    if path.is_dir() and (is_scan(path.parent) or not (is_zarr(path) or is_png_export(path))):
        raise UsageError(f"{path} is part of a scan, or a folder of other things, so it is not replaced")
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(path.parent)
    (work := path.with_name(f"{_PREFIX}{uuid.uuid4().hex[:8]}{durable.PARTIAL}")).mkdir()
    try:
        with filelock.FileLock(work / _LOCK):
            (work / _DRAFTS).mkdir()
            yield (draft := work / _DRAFTS / path.name)
            if path.is_dir() or (path.exists() and draft.is_dir()):
                durable.rename(path, work / "replaced")
            durable.rename(draft, path)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _clear_abandoned(folder: Path) -> None:
    """The drafts of a command that was killed. One that still runs holds its lock."""
    for work in folder.glob(f"{_PREFIX}*{durable.PARTIAL}"):
        with suppress(OSError):  # a held lock too
            if (work / _DRAFTS).exists():
                with filelock.FileLock(work / _LOCK, blocking=False):
                    pass
                shutil.rmtree(work)
