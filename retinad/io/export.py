"""Copy a scan into the forms that other tools need."""

import json
import shutil
from collections.abc import Callable, Iterable
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from retinad.arrays import Pixels
from retinad.io.omezarr import ENDING, OmeImage
from retinad.io.scan import Scan, StoredFrames
from retinad.io.store import FILE_LIST, FRAME_LOG
from retinad.io.writers import Numbered, write_tiff
from retinad.limits import MIB

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
ZLIB: Any = {"id": "zlib", "level": 1}  # every Zarr v2 reader has it
SHARD_BYTES = 128 * MIB


def _numbered(frames: StoredFrames, progress: Progress) -> Numbered:
    return progress(((index, frames.image.read(index)) for index in frames.present), len(frames.present))


def _attributes(frames: StoredFrames) -> dict[str, Any]:
    """A copy cannot tell a gap by its absent chunk, so it must name them all."""
    return frames.metadata | {"missing": frames.gaps}


def _fill(array: Any, frames: StoredFrames, progress: Progress, together: int) -> None:
    geometry = frames.image.geometry
    for number, members in groupby(_numbered(frames, progress), lambda item: item[0] // together):
        start, stop = number * together, min((number + 1) * together, len(frames))
        block: Pixels = np.full((stop - start, *geometry.shape), array.fill_value, geometry.dtype)
        for index, frame in members:
            block[index - start] = frame
        array[(slice(None),) * geometry.frame_axis + (slice(start, stop),)] = np.moveaxis(block, 0, geometry.frame_axis)


def _layout(frames: StoredFrames) -> dict[str, Any]:
    geometry = frames.image.geometry
    return {
        "shape": geometry.stored_shape(len(frames)),
        "chunks": tuple(geometry.stored_shape(1)),
        "dtype": geometry.dtype,
        "fill_value": np.nan if geometry.dtype.kind == "f" else 0,
        "config": {"write_empty_chunks": True},
    }


def export_tiff(frames: StoredFrames, path: Path, progress: Progress) -> None:
    described = {key: value for key, value in _attributes(frames).items() if key in ("missing", "recipe", "complete")}
    write_tiff(path, _numbered(frames, progress), frames.image.geometry, len(frames), json.dumps(described))


def export_zarr2(frames: StoredFrames, path: Path, progress: Progress) -> None:
    """OME-Zarr 0.4, which is Zarr v2."""
    multiscale = frames.image.geometry.multiscale(frames.path.name.removesuffix(ENDING)) | {"version": "0.4"}
    attributes = {"multiscales": [multiscale], "retinad_export": _attributes(frames)}
    array = zarr.create_group(path, zarr_format=2, attributes=attributes).create_array(
        "0",
        compressors=ZLIB,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        **_layout(frames),
    )
    _fill(array, frames, progress, together=1)


def export_sharded(scan: Scan, path: Path, progress: Progress) -> None:
    """The whole scan, which retinad opens like the original."""
    path.mkdir()
    for name in (FRAME_LOG, FILE_LIST):
        if (scan.path / name).exists():
            shutil.copyfile(scan.path / name, path / name)
    for frames in (scan.raw, *scan.results.values()):
        geometry, image = frames.image.geometry, path / frames.path.name
        together = max(1, min(len(frames), SHARD_BYTES // (prod(geometry.shape) * geometry.dtype.itemsize)))
        array = zarr.create_array(
            image / "0",
            shards=tuple(geometry.stored_shape(together)),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=list(geometry.axes),
            **_layout(frames),
        )
        _fill(array, frames, progress, together)
        OmeImage(image, geometry, len(frames)).save_attributes(_attributes(frames))
