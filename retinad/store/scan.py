"""Read a stored scan, also while the daemon is writing it."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from retinad.arrays import Pixels, Table
from retinad.errors import InputError, UsageError
from retinad.formats.csv_tables import read_csv
from retinad.frames.indices import Indices, Ranges
from retinad.frames.labels import LabelValues
from retinad.frames.sequence import Frames
from retinad.settings import unknown
from retinad.store.attributes import RawInfo, ResultInfo, StoredFile, read_attributes, read_info
from retinad.store.layout import RAW, TABLES_ENDING, is_scan, read_frame_log, read_results, result_name, scan_folders
from retinad.store.omezarr import ENDING, OmeImage
from retinad.store.results import sha256_of

Content = TypeVar("Content")


class Files(Mapping[str, Content]):
    """Tables or maps by name, read on demand and checked against their checksums."""

    def __init__(self, listed: dict[str, tuple[Path, StoredFile]], read: Callable[[Path, StoredFile], Content]) -> None:
        self.listed, self._read = listed, read

    def checked_path(self, name: str) -> Path:
        path, file = self.listed[name]
        if not path.exists() or sha256_of(path) != file.sha256:
            raise InputError(
                f"{path} is damaged: {'its checksum does not match' if path.exists() else 'it is missing'}"
            )
        return path

    def __getitem__(self, name: str) -> Content:
        return self._read(self.checked_path(name), self.listed[name][1])

    def __contains__(self, name: object) -> bool:
        return name in self.listed

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    def __repr__(self) -> str:
        return f"<{list(self)}>"


def _read_table(path: Path, file: StoredFile) -> Table:
    return read_csv(path, file.dtypes)


def _read_map(path: Path, _: StoredFile) -> Pixels:
    import tifffile

    return tifffile.imread(path)


class Stored:
    """The attributes, tables and maps of a result. A measuring step's result has no more than these."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, result_name(path)
        self.metadata = read_attributes(path)
        self.complete: bool = self.metadata["complete"]
        self.tables = Files(self._listed("tables", ".csv"), _read_table)
        self.maps = Files(self._listed("maps", ".tif"), _read_map)

    def _listed(self, key: str, ending: str) -> dict[str, tuple[Path, StoredFile]]:
        files = self.metadata.get(key, {}) if self.complete else {}
        return {name: (self.path / f"{Path(name).name}{ending}", StoredFile(**file)) for name, file in files.items()}


class StoredFrames(Stored):
    """Raw or restored frames, read on demand and checked against their checksums.

    Index them like an array of shape (frames, rows, columns) or (frames, channels, rows, columns).
    A missing frame reads as NaN, or as 0 in integers; `missing` tells it from a black one.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.image = OmeImage.open(path)
        geometry = self.image.geometry
        self.dtype, self.spacing_um, self.interval_s = geometry.dtype, geometry.spacing_um, geometry.interval_s
        self.channels, self.repeats = list(geometry.channels), geometry.repeats
        self.frames_per_volume = geometry.frames_per_volume

    @cached_property
    def present(self) -> Indices:
        return self.image.indices()

    @property
    def gaps(self) -> Ranges:
        """The missing frames, as (first, last) ranges."""
        expected = max([self.metadata.get("count") or 0, *(last + 1 for _, last in self.metadata["missing"])])
        return self.present.gaps(max(len(self), expected if self.complete else 0))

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

    def frames(self, labels: LabelValues) -> Frames:
        """As a reader gives them."""
        return Frames(self.image.geometry, len(self), self.image.read, only=self.present, labels=labels)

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
        self.labels, self.channels = self.info.labels, self.raw.channels

    @cached_property
    def result_infos(self) -> dict[Path, ResultInfo]:
        return read_results(self.path)

    @cached_property
    def results(self) -> dict[str, Stored]:
        """Every result, oldest first, by name: "mwnnm", "mwnnm-2" and so on. Those with an image are StoredFrames."""
        kinds = {
            path: Stored if info.recipe.kind == "measuring" else StoredFrames
            for path, info in self.result_infos.items()
        }
        return {result_name(path): kind(path) for path, kind in kinds.items()}

    def by_precedence(self) -> list[Stored]:
        """The route's results last, in the order of its steps. Before them the others, oldest first."""
        current = {result_name(path): info for path, info in self.result_infos.items() if not info.superseded}
        order = sorted(current, key=lambda name: current[name].step if current[name].made_by == "daemon" else -1)
        return [self.results[name] for name in order]

    @property
    def restored(self) -> StoredFrames | None:
        """The last image of the route that the scan was recorded with, or else the newest; None without one."""
        return next((result for result in self.by_precedence()[::-1] if isinstance(result, StoredFrames)), None)

    @property
    def tables(self) -> Files[Table]:
        """The tables of all results, by name. Where several share a name, it is chosen as `restored` is."""
        return Files(
            {name: file for result in self.by_precedence() for name, file in result.tables.listed.items()}, _read_table
        )

    def image(self, name: str | None = None) -> StoredFrames:
        """The raw frames as "raw", or a result by name; by default `restored`, or else the raw frames."""
        if name is None:
            return self.raw if self.restored is None else self.restored
        images = {each.name: each for each in (self.raw, *self.results.values()) if isinstance(each, StoredFrames)}
        if name not in images:
            raise UsageError(unknown("image", name, images))
        return images[name]

    @property
    def missing(self) -> list[int]:
        """The indices of the raw frames that did not arrive."""
        return self.raw.missing

    def frame_log(self) -> dict[int, dict[str, Any]]:
        """Each stored frame's `arrived`, `time` and `meta`, by index."""
        entries = read_frame_log(self.path)
        return {index: entries[index] for index in self.raw.present if index in entries}

    def __repr__(self) -> str:
        return f"<Scan {self.path.name}: {self.raw.shape} {self.raw.dtype}, results {list(self.results)}>"


def open_scan(path: str | os.PathLike[str]) -> Scan:
    """Open a scan, given its folder or one of the images in it."""
    folder = Path(path)
    if folder.name.endswith((ENDING, TABLES_ENDING)) and not is_scan(folder):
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
        if path.name.endswith((ENDING, TABLES_ENDING)):
            folders.append(open_scan(path).path)
        else:
            folders += [path] if is_scan(path) else scan_folders(path)
    return list(dict.fromkeys(folders))
