"""Save a command's output outside the store, whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retinad.errors import UsageError
from retinad.formats.names import is_zarr
from retinad.store import durable
from retinad.store.layout import is_scan


@contextmanager
def whole_or_nothing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft's path, which takes the place of `path` once it is finished."""
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists already; choose another name, or pass --overwrite")
    if path.is_dir() and (is_scan(path.parent) or not is_zarr(path)):
        raise UsageError(f"{path} is part of a scan, or a folder of other things, so it is not replaced")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = durable.partial_path(path)
    _remove(draft)
    try:
        yield draft
        if path.is_dir():
            shutil.rmtree(path)
        durable.rename(draft, path)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
