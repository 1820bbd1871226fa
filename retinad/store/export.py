"""Copy a scan into the forms that other tools need."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from retinad.arrays import Pixels
from retinad.errors import UsageError
from retinad.formats.csv_tables import write_csv
from retinad.formats.writers import Numbered, write_tiff
from retinad.frames.labels import LabelValues
from retinad.frames.limits import MIB
from retinad.frames.tables import labelled
from retinad.settings import unknown
from retinad.store.attributes import write_attributes
from retinad.store.layout import FILE_LIST, FRAME_LOG, ROUTE_REMOVED
from retinad.store.omezarr import ENDING, OmeImage
from retinad.store.scan import Scan, Stored, StoredFrames

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
ZLIB: Any = {"id": "zlib", "level": 1}  # every Zarr v2 reader has it
SHARD_BYTES = 128 * MIB


def _numbered(frames: StoredFrames, progress: Progress) -> Numbered:
    return progress(((index, frames.image.read(index)) for index in frames.present), len(frames.present))


def _attributes(stored: Stored) -> dict[str, Any]:
    """A copy cannot tell a gap by its absent chunk, so it must name them all."""
    return stored.metadata | ({"missing": stored.gaps} if isinstance(stored, StoredFrames) else {})


def _fill(array: Any, frames: StoredFrames, progress: Progress) -> None:
    """Write one shard, or without shards one chunk, at a time."""
    geometry, unit = frames.image.geometry, array.shards or array.chunks

    def corner_of(item: tuple[int, Pixels]) -> list[int]:
        return [at - at % size for at, size in zip(geometry.place_of(item[0]), unit, strict=True)]

    for corner, members in groupby(_numbered(frames, progress), corner_of):
        sizes = np.minimum(unit, np.subtract(array.shape, corner))
        block: Pixels = np.full(sizes, array.fill_value, geometry.dtype)
        for index, frame in members:
            place = zip(geometry.axes, np.subtract(geometry.place_of(index), corner), strict=True)
            block[tuple(at if axis in "tz" else slice(None) for axis, at in place)] = frame
        array[tuple(slice(start, start + int(size)) for start, size in zip(corner, sizes, strict=True))] = block


def _shard_shape(frames: StoredFrames) -> tuple[int, ...]:
    """Consecutive frames, with all the repeats of their positions, within one volume."""
    geometry = frames.image.geometry
    fitting = SHARD_BYTES // (prod(geometry.shape) * geometry.dtype.itemsize)
    length = max(1, min(geometry.frames_per_volume or len(frames), fitting))
    sizes = replace(geometry, frames_per_volume=None).stored_shape(length)
    return tuple(sizes if len(sizes) == len(geometry.axes) else [1, *sizes])


def _layout(frames: StoredFrames) -> dict[str, Any]:
    geometry = frames.image.geometry
    return {
        "shape": geometry.stored_shape(len(frames)),
        "chunks": tuple(geometry.chunk_shape),
        "dtype": geometry.dtype,
        "fill_value": np.nan if geometry.dtype.kind == "f" else 0,
        "config": {"write_empty_chunks": True},
    }


def export_tiff(frames: StoredFrames, labels: LabelValues, path: Path, progress: Progress) -> None:
    geometry = frames.image.geometry
    described = {key: value for key, value in _attributes(frames).items() if key in ("missing", "recipe", "complete")}
    write_tiff(
        path, _numbered(frames, progress), geometry, len(frames), described | geometry.attributes | {"labels": labels}
    )


def export_zarr2(frames: StoredFrames, labels: LabelValues, path: Path, progress: Progress) -> None:
    """OME-Zarr 0.4, which is Zarr v2."""
    multiscale = frames.image.geometry.multiscale(frames.path.name.removesuffix(ENDING)) | {"version": "0.4"}
    attributes = {"multiscales": [multiscale], "retinad_export": _attributes(frames) | {"labels": labels}}
    array = zarr.create_group(path, zarr_format=2, attributes=attributes).create_array(
        "0",
        compressors=ZLIB,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        **_layout(frames),
    )
    _fill(array, frames, progress)


def export_table(scan: Scan, result: str | None, name: str | None, stem: str, path: Path) -> str:
    """Without a name it takes the only table, or the one that the output's stem names. Returns the name."""
    if result is not None and result not in scan.results:
        raise UsageError(unknown("result", result, scan.results))
    tables = scan.tables if result is None else scan.results[result].tables
    name = name or (next(iter(tables)) if len(tables) == 1 else stem if stem in tables else None)
    if name is None or name not in tables:
        raise UsageError(
            unknown("table", name, tables)
            if name
            else f"name a table with --table; the scan has {', '.join(tables) or 'none'}"
        )
    write_csv(path, labelled(tables[name], scan.labels))
    return name


def export_sharded(scan: Scan, path: Path, progress: Progress) -> None:
    """The whole scan, which retinad opens like the original."""
    path.mkdir()
    for name in (FRAME_LOG, FILE_LIST, ROUTE_REMOVED):
        if (scan.path / name).exists():
            shutil.copyfile(scan.path / name, path / name)
    for stored in (scan.raw, *scan.results.values()):
        copy = path / stored.path.name
        copy.mkdir()
        for files in (stored.tables, stored.maps):
            for name in files:
                shutil.copy(files.checked_path(name), copy)
        if not isinstance(stored, StoredFrames):
            write_attributes(copy, stored.metadata)
            continue
        geometry = stored.image.geometry
        array = zarr.create_array(
            copy / "0",
            shards=_shard_shape(stored),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=list(geometry.axes),
            **_layout(stored),
        )
        _fill(array, stored, progress)
        OmeImage(copy, geometry, len(stored)).save_attributes(_attributes(stored))
