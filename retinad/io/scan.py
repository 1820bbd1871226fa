"""Read a stored scan, also while the daemon is writing it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.io.indices import Indices, Ranges
from retinad.io.omezarr import ENDING, OmeImage, read_attributes
from retinad.io.store import FRAME_LOG, RAW, RawInfo, is_scan, read_info, result_paths, scan_folders


class StoredFrames:
    """Raw or restored frames, read on demand and checked against their checksums.

    Index them like an array of shape (frames, rows, columns) or (frames, channels, rows, columns).
    A missing frame reads as NaN, or as 0 in integers; `missing` tells it from a black one.
    """

    def __init__(self, path: Path, expected: int | None = None) -> None:
        self.path = path
        self.metadata = read_attributes(path)
        self.complete: bool = self.metadata["complete"]
        self.image = OmeImage.open(path)
        self.dtype = self.image.geometry.dtype
        self.spacing_um = self.image.geometry.spacing_um
        self.interval_s = self.image.geometry.interval_s
        self._expected = expected or self.metadata.get("count") or 0
        if expected and self.metadata["recipe"].get("whole_scan"):
            self._expected = 1

    @cached_property
    def present(self) -> Indices:
        return self.image.indices()

    @property
    def gaps(self) -> Ranges:
        """The missing frames, as (first, last) ranges."""
        return self.present.gaps(max(len(self), self._expected if self.complete else 0))

    @property
    def missing(self) -> list[int]:
        return list(Indices.from_ranges(self.gaps))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.image.geometry.shape)

    def __len__(self) -> int:
        return max(self.image.length, self.present.stop)

    def __iter__(self) -> Iterator[Pixels]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Pixels:
        first, *within = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis:
            return np.asarray(self[:][key])
        chosen = range(len(self))[first] if isinstance(first, int | np.integer) else np.arange(len(self))[first]
        if isinstance(chosen, int):
            return np.asarray(self._frame(chosen)[tuple(within)])
        stack = np.empty((len(chosen), *np.empty(self.shape[1:], bool)[tuple(within)].shape), self.dtype)
        for place, index in enumerate(chosen.tolist()):
            stack[place] = self._frame(index)[tuple(within)]
        return stack

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self[:], dtype)

    def _frame(self, index: int) -> Pixels:
        if index in self.present:
            return self.image.read(index)
        return np.full(self.image.geometry.shape, np.nan if self.dtype.kind == "f" else 0, self.dtype)


class Scan:
    """One volume or video, as it was when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = read_info(RawInfo, path / RAW)
        self.id = self.info.scan
        self.raw = StoredFrames(path / RAW)
        self.metadata = self.raw.metadata
        self.complete = self.raw.complete

    @cached_property
    def results(self) -> dict[str, StoredFrames]:
        """Every result, by name: "mwnnm", "mwnnm-2" and so on."""
        expected = max(len(self.raw), self.info.count or 0)
        return {path.name.removesuffix(ENDING): StoredFrames(path, expected) for path in result_paths(self.path)}

    @property
    def restored(self) -> StoredFrames | None:
        """The result of the recipe that the scan was recorded with, or else the last by name; None without one."""
        results = [result for result in self.results.values() if not result.metadata["superseded"]]
        live = [result for result in results if result.metadata["made_by"] == "daemon"]
        return next(reversed(live or results), None)

    @property
    def missing(self) -> list[int]:
        """The indices of the raw frames that did not arrive."""
        return self.raw.missing

    def frame_log(self) -> dict[int, dict[str, Any]]:
        """Each stored frame's `arrived`, `time` and `meta`, by index."""
        entries = {}
        with (self.path / FRAME_LOG).open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # a line cut short by a crash; its frame was not acknowledged
                    entry = json.loads(line)
                    entries[entry["index"]] = entry
        return {index: entries[index] for index in self.raw.present if index in entries}

    def __repr__(self) -> str:
        return f"<Scan {self.path.name}: {self.raw.shape} {self.raw.dtype}, results {list(self.results)}>"


def open_scan(path: str | os.PathLike[str]) -> Scan:
    """Open a scan, given its folder or one of the images in it."""
    folder = Path(path)
    if folder.name.endswith(ENDING):
        folder = folder.parent
    if not is_scan(folder):
        raise InputError(f"{path} is not a scan: a scan's folder holds {RAW}")
    return Scan(folder)


def find_scans(paths: list[Path]) -> list[Path]:
    """The folders of the given scans, and of all scans in the given output folders."""
    folders = []
    for path in paths:
        if not path.is_dir():
            raise InputError(f"there is no folder {path}")
        if path.name.endswith(ENDING):
            folders.append(open_scan(path).path)
        else:
            folders += [path] if is_scan(path) else scan_folders(path)
    return list(dict.fromkeys(folders))
