"""Copy a scan into the forms that other tools need."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from retinad.arrays import Pixels, converted
from retinad.errors import UsageError
from retinad.formats.csv_tables import write_csv
from retinad.formats.picture_writers import write_en_face, write_pngs
from retinad.formats.writers import Numbered, Outgoing, check_room, side_by_side, tiff_dtype, write_tiff
from retinad.frames.geometry import Geometry
from retinad.frames.limits import MIB
from retinad.frames.sequence import Frames
from retinad.frames.tables import labelled
from retinad.settings import unknown
from retinad.store.attributes import write_attributes
from retinad.store.layout import FILE_LIST, FRAME_LOG, ROUTE_REMOVED
from retinad.store.omezarr import OmeImage
from retinad.store.scan import Scan, Stored, StoredFrames
from retinad.version import __version__

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
GZIP: Any = {"id": "gzip", "level": 1}  # MATLAB, TensorStore and ngff-zarr all have it
SHARD_BYTES = 128 * MIB
WHOLE_DTYPES = (np.dtype(np.uint8), np.dtype(np.uint16))  # all that PNG and DICOM hold


@dataclass(frozen=True)
class Choices:
    dtype: str | None = None  # "input" or "float32"; by default the image's own
    channel: str | None = None  # by name or number
    tags: Mapping[str, str] = field(default_factory=dict)  # of DICOM, by keyword


def _numbered(frames: Frames, progress: Progress) -> Numbered:
    return progress(((index, frames.read(index)) for index in frames.present), len(frames.present))


def _attributes(stored: Stored) -> dict[str, Any]:
    """A copy cannot tell a gap by its absent chunk, so it must name them all."""
    return stored.metadata | ({"missing": stored.gaps} if isinstance(stored, StoredFrames) else {})


def _fill(array: Any, geometry: Geometry, frames: Numbered) -> None:
    """Write whole shards, or without shards whole chunks."""
    unit = array.shards or array.chunks

    def corner_of(item: tuple[int, Pixels]) -> list[int]:
        return [at - at % size for at, size in zip(geometry.place_of(item[0]), unit, strict=True)]

    def write(corner: list[int], members: Numbered) -> None:
        sizes = np.minimum(unit, np.subtract(array.shape, corner))
        block: Pixels = np.full(sizes, array.fill_value, geometry.dtype)
        for index, frame in members:
            place = zip(geometry.axes, np.subtract(geometry.place_of(index), corner), strict=True)
            block[tuple(at if axis in "tz" else slice(None) for axis, at in place)] = frame
        array[tuple(slice(start, start + int(size)) for start, size in zip(corner, sizes, strict=True))] = block

    if array.shards:  # zarr compresses the chunks of one shard side by side
        for corner, members in groupby(frames, corner_of):
            write(corner, members)
    else:
        side_by_side(partial(write, corner_of(each), [each]) for each in frames)


def _shard_shape(frames: StoredFrames) -> tuple[int, ...]:
    """Consecutive frames, with all the repeats of their positions, within one volume."""
    geometry = frames.image.geometry
    fitting = SHARD_BYTES // (geometry.frame_bytes)
    length = max(1, min(geometry.frames_per_volume or len(frames), fitting))
    sizes = replace(geometry, frames_per_volume=None).stored_shape(length)
    return tuple(sizes if len(sizes) == len(geometry.axes) else [1, *sizes])


def _layout(geometry: Geometry, length: int) -> dict[str, Any]:
    return {
        "shape": geometry.stored_shape(length),
        "chunks": tuple(geometry.chunk_shape),
        "dtype": geometry.dtype,
        "fill_value": np.nan if geometry.dtype.kind == "f" else 0,
        "config": {"write_empty_chunks": True},
    }


def _description(scan: Scan, stored: StoredFrames, geometry: Geometry) -> dict[str, Any]:
    """What every copy says of itself. `steps` are the recipes that led to it, the last of which is `recipe`."""
    infos = dict(zip(scan.results, scan.result_infos.values(), strict=True))
    steps, info = list[dict[str, Any]](), infos.pop(stored.name, None)
    while info:
        steps.insert(0, info.recipe.model_dump(mode="json"))
        info = infos.pop(info.made_from, None)
    return geometry.attributes | {
        "retinad_version": __version__,
        "scan": scan.id or scan.path.name,
        "labels": scan.labels,
        "image": stored.name,
        "recipe": steps[-1] if steps else None,
        "steps": steps,
        "complete": stored.complete,
        "missing": stored.gaps,
    }


def _one_channel(frames: Frames, choice: str) -> Frames:
    geometry = frames.geometry
    known = {str(number): number for number in range(geometry.channel_count)}
    known |= {name: number for number, name in enumerate(geometry.channels)}
    if choice not in known:
        raise UsageError(unknown("channel", choice, known))
    number, shape = known[choice], geometry.shape[-2:]
    chosen = replace(geometry, shape=shape, channels=geometry.channels[number : number + 1])
    return frames.mapped(lambda frame: frame.reshape(-1, *shape)[number], chosen)


def _as_dtype(frames: Frames, dtype: np.dtype[Any]) -> Frames:
    return frames.mapped(lambda frame: converted(frame, dtype), replace(frames.geometry, dtype=dtype))


def _as_whole_numbers(frames: Frames, raw_dtype: np.dtype[Any]) -> tuple[Frames, dict[str, float]]:
    """In the raw frames' 8 or 16 bits, or else with their range spread over 16: value = offset + scale * stored."""
    if raw_dtype in WHOLE_DTYPES:
        return _as_dtype(frames, raw_dtype), {}
    ends = [
        float(end)
        for frame in frames
        if (known := frame[np.isfinite(frame)]).size
        for end in (known.min(), known.max())
    ]
    offset, span = min(ends, default=0.0), max(ends, default=0.0) - min(ends, default=0.0)
    is_exact = frames.geometry.dtype.kind != "f" and span < 2**16
    scale = 1.0 if is_exact or not span else span / (2**16 - 1)
    spread = frames.mapped(lambda frame: (frame.astype(float) - offset) / scale, frames.geometry)
    return _as_dtype(spread, np.dtype(np.uint16)), {"offset": offset, "scale": scale}


def export_image(scan: Scan, stored: StoredFrames, kind: str, path: Path, choices: Choices, progress: Progress) -> None:
    """One image of a scan, the right way up, as ome-tiff, zarr2, dicom, png or en-face."""
    frames = stored.frames(scan.labels).upright()
    if choices.channel is not None:
        frames = _one_channel(frames, choices.channel)
    description = _description(scan, stored, frames.geometry)
    if kind == "dicom":
        export_dicom(frames, scan.raw.dtype, description, path, choices.tags, progress)
        return
    if kind == "png":
        frames, mapping = _as_whole_numbers(frames, scan.raw.dtype)
        description |= mapping
    elif choices.dtype:
        frames = _as_dtype(frames, scan.raw.dtype if choices.dtype == "input" else np.dtype(choices.dtype))
    geometry, present = frames.geometry, len(frames.present)
    image = Outgoing(_numbered(frames, progress), geometry, len(frames), description)
    if kind == "ome-tiff":
        check_room(path, replace(geometry, dtype=tiff_dtype(geometry.dtype)), present, len(frames))
        write_tiff(path, image)
    elif kind == "en-face":
        check_room(path, replace(geometry, shape=(*geometry.shape[:-2], 1, geometry.shape[-1])), present, len(frames))
        write_en_face(path, image)
    elif kind == "png":
        check_room(path, geometry, present)
        write_pngs(path, image)
    else:
        check_room(path, geometry, present)
        _write_zarr2(path, image, _attributes(stored))


def export_dicom(
    frames: Frames,
    raw_dtype: np.dtype[Any],
    description: dict[str, Any],
    path: Path,
    tags: Mapping[str, str],
    progress: Progress,
) -> None:
    from retinad.formats.dicom_writer import checked_tags, write_dicom

    given = checked_tags(frames, tags)
    frames, mapping = _as_whole_numbers(frames, raw_dtype)
    check_room(path, frames.geometry, len(frames.present))
    image = Outgoing(_numbered(frames, progress), frames.geometry, len(frames), description | mapping)
    write_dicom(path, image, list(frames.present), given)


def _write_zarr2(path: Path, image: Outgoing, stored_attributes: dict[str, Any]) -> None:
    """OME-Zarr 0.4, which is Zarr v2."""
    import zarr

    multiscale = image.geometry.multiscale(image.description["image"]) | {"version": "0.4"}
    attributes = {"multiscales": [multiscale], "retinad_export": stored_attributes | image.description}
    array = zarr.create_group(path, zarr_format=2, attributes=attributes).create_array(
        "0",
        compressors=GZIP,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        **_layout(image.geometry, image.length),
    )
    _fill(array, image.geometry, image.frames)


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
    write_csv(path, labelled(tables[name], {"scan": scan.id or scan.path.name} | scan.labels))
    return name


def export_sharded(scan: Scan, path: Path, progress: Progress) -> None:
    """The whole scan, which retinad opens like the original."""
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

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
            **_layout(geometry, len(stored)),
        )
        _fill(array, geometry, _numbered(stored.frames({}), progress))
        OmeImage(copy, geometry, len(stored)).save_attributes(_attributes(stored))
