"""Write a result into a scan's folder: its frames, its tables and its maps."""

import hashlib
import io
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from retinad.arrays import Pixels, Table
from retinad.errors import InputError
from retinad.formats.csv_tables import write_csv
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.tables import joined
from retinad.store import durable
from retinad.store.attributes import ResultInfo, StoredFile, write_attributes
from retinad.store.layout import TABLES_ENDING
from retinad.store.omezarr import ENDING, OmeImage

ROWS = ".rows"  # the folder of each frame's rows, from which the tables are joined


def sha256_of(path: Path) -> str:
    with durable.open_stored(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save_file(path: Path, write: Callable[[Path], Any]) -> str:
    with durable.new_file(path) as draft:
        write(draft)
        return sha256_of(draft)


def _packed(tables: Mapping[str, Table]) -> list[bytes]:
    columns: Any = {f"{name}/{key}": column for name, table in tables.items() for key, column in table.items()}
    np.savez(file := io.BytesIO(), **columns)
    return [file.getvalue()]


def _unpacked(path: Path) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    try:
        with np.load(path) as columns:
            for both, column in columns.items():
                name, _, key = both.partition("/")
                tables.setdefault(name, {})[key] = column
    except (BadZipFile, ValueError, EOFError):
        raise InputError(f"{path} is damaged; remove this result, and make it again") from None
    return tables


class ResultWriter:
    """A frame's rows are on disk before its chunk is, so a frame that is there after a kill is there whole."""

    def __init__(self, path: Path, info: ResultInfo) -> None:
        self.path, self.info = path, info
        self.image = None if info.recipe.kind == "measuring" else OmeImage.open(path)

    @classmethod
    def create(cls, folder: Path, name: str, geometry: Geometry, info: ResultInfo) -> "ResultWriter":
        """Take the next free one of `mwnnm`, `mwnnm-2` and so on."""
        info = info.model_copy(update={"created": datetime.now(UTC)})
        stems = (f"{name}-{number}" if number > 1 else name for number in count(1))
        while True:
            stem = next(
                stem for stem in stems if not any((folder / f"{stem}{end}").exists() for end in (ENDING, TABLES_ENDING))
            )
            path = folder / f"{stem}{TABLES_ENDING if info.recipe.kind == 'measuring' else ENDING}"
            try:
                return cls.create_at(path, geometry, info)
            except OSError as error:
                if error.filename2 is None or not path.exists():  # otherwise another process has just taken the name
                    raise

    @classmethod
    def create_at(cls, path: Path, geometry: Geometry, info: ResultInfo) -> "ResultWriter":
        if info.recipe.kind == "measuring":
            with durable.new_folder(path) as draft:
                write_attributes(draft, info.model_dump(mode="json"))
        else:
            OmeImage.create(path, geometry, info.model_dump(mode="json"))
        return cls(path, info)

    def _rows(self) -> Indices:
        return Indices(int(path.stem) for path in (self.path / ROWS).glob("[0-9]*.npz"))

    def recover(self) -> Indices:
        """The frames that are done."""
        return self.image.recover() if self.image else self._rows()

    def read(self, index: int) -> Pixels:
        assert self.image is not None
        return self.image.read(index)

    def write(
        self, geometry: Geometry, images: Mapping[int, Pixels], tables: Mapping[int, Mapping[str, Table]]
    ) -> None:
        rows = self.path / ROWS
        if rows.exists() or not self.image or any(tables.values()):
            rows.mkdir(exist_ok=True)
            durable.write_files(rows, {f"{index}.npz": partial(_packed, each) for index, each in tables.items()})
            durable.sync_folder(self.path)
        if self.image:
            if geometry.shape != self.image.geometry.shape:
                self.image.start_over(geometry, self.info.model_dump(mode="json"))
            self.image.write(images)

    def attach(self, tables: Mapping[str, Table], maps: Mapping[str, Pixels]) -> None:
        """Store whole tables and maps. The next `save` lists them."""
        import tifffile

        listed: dict[str, dict[str, StoredFile]] = {"tables": {}, "maps": {}}
        for name, table in tables.items():
            sha256 = _save_file(self.path / f"{name}.csv", partial(write_csv, table=table))
            listed["tables"][name] = StoredFile(
                sha256=sha256, dtypes={key: each.dtype.str for key, each in table.items()}
            )
        for name, pixels in maps.items():
            sha256 = _save_file(
                self.path / f"{name}.tif", partial(tifffile.imwrite, data=pixels, photometric="minisblack")
            )
            listed["maps"][name] = StoredFile(sha256=sha256)
        self.info = self.info.model_copy(update=listed)

    def finish(self, length: int) -> None:
        """Let the shape cover `length` frames, and join the frames' rows. The next `save` says that it is complete."""
        if self.image:
            self.image.grow(length)
        if rows := self._rows():
            self.attach(joined([_unpacked(self.path / ROWS / f"{index}.npz") for index in rows]), {})

    def save(self, **changes: Any) -> None:
        info = self.info.model_copy(update=changes)
        if self.image:
            self.image.save_attributes(
                info.model_dump(mode="json"), info.recipe.name if info.made_by == "restore" else None
            )
        else:
            write_attributes(self.path, info.model_dump(mode="json"))
        self.info = info
