"""Write a stream of frames as NPY, OME-TIFF or OME-Zarr, a frame at a time."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import UsageError
from retinad.io import durable
from retinad.io.geometry import Geometry
from retinad.io.omezarr import OmeImage
from retinad.io.store import ResultInfo, is_scan, is_zarr

Numbered = Iterable[tuple[int, Pixels]]
MOST_PER_BATCH, BATCH_S = 8, 0.1
FRAMES_LEFT_CACHED = 4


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


def gaps_filled(frames: Numbered, geometry: Geometry, length: int) -> Iterator[Pixels]:
    blank = np.broadcast_to(geometry.dtype.type(np.nan if geometry.dtype.kind == "f" else 0), geometry.shape)
    expected = 0
    for index, frame in frames:
        yield from [blank] * (index - expected)
        yield frame
        expected = index + 1
    yield from [blank] * (length - expected)


def write_npy(path: Path, frames: Numbered, geometry: Geometry, length: int | None) -> None:
    """A `length` of None writes a lone image, with no axis for frames."""
    shape = geometry.shape if length is None else (length, *geometry.shape)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": geometry.dtype.str, "fortran_order": False, "shape": shape}
        )
        for number, frame in enumerate(gaps_filled(frames, geometry, length or 1), 1):
            file.write(np.ascontiguousarray(frame, geometry.dtype).data)
            if number % FRAMES_LEFT_CACHED == 0:
                durable.leave_cache(file.fileno())


def write_tiff(path: Path, frames: Numbered, geometry: Geometry, length: int, description: str) -> None:
    import tifffile

    steps = geometry.steps
    names = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
    axes = ("T" if geometry.video else "Z") + "CYX"[-len(geometry.shape) :]
    metadata = {"axes": axes, "Description": description} | {names[axis]: step for axis, step in steps.items()}
    in_plane = "x" in steps and "y" in steps
    dtype = np.dtype(np.uint8) if geometry.dtype == bool else geometry.dtype
    planes = (
        plane.astype(dtype, copy=False)
        for frame in gaps_filled(frames, geometry, length)
        for plane in frame.reshape(-1, *geometry.shape[-2:])
    )
    tifffile.imwrite(
        path,
        planes,
        shape=(length, *geometry.shape),
        dtype=dtype,
        ome=True,
        bigtiff=length * (prod(geometry.shape) * dtype.itemsize + 1024) > 2**32 - 2**25,
        photometric="minisblack",
        metadata=metadata,
        resolution=(1e4 / steps["x"], 1e4 / steps["y"]) if in_plane else None,
        resolutionunit="CENTIMETER" if in_plane else None,
    )


def fill_image(image: OmeImage, frames: Numbered) -> None:
    """Write the frames in batches that share their syncs, while the next ones are made."""
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(image.grow, 0)
        for batch in _batches(frames):
            writing.result()
            writing = writer.submit(image.write, batch)
        writing.result()


def _batches(frames: Numbered) -> Iterator[dict[int, Pixels]]:
    batch, started = {}, time.monotonic()
    for index, frame in frames:
        batch[index] = frame
        if len(batch) == MOST_PER_BATCH or time.monotonic() > started + BATCH_S:
            yield batch
            batch, started = {}, time.monotonic()
    if batch:
        yield batch


def finish_result(image: OmeImage, info: ResultInfo, length: int, name: str | None = None) -> None:
    image.grow(length)
    finished = info.model_copy(update={"complete": True, "missing": image.indices().gaps(length)})
    image.save_attributes(finished.model_dump(mode="json"), name)


def write_ome_zarr(path: Path, frames: Numbered, geometry: Geometry, length: int, info: ResultInfo) -> None:
    image = OmeImage.create(path, geometry, info.model_dump(mode="json"))
    fill_image(image, frames)
    finish_result(image, info, length, info.recipe.processor)


def result_writer(path: Path) -> Callable[[Path, Numbered, Geometry, int | None, ResultInfo], None]:
    """The writer that `path`'s ending asks for."""
    match path.suffix.lower():
        case ".npy":
            return lambda draft, frames, geometry, length, _: write_npy(draft, frames, geometry, length)
        case ".tif" | ".tiff":
            return lambda draft, frames, geometry, length, info: write_tiff(
                draft, frames, geometry, length or 1, info.recipe.model_dump_json()
            )
        case ".zarr":
            return lambda draft, frames, geometry, length, info: write_ome_zarr(
                draft, frames, geometry, length or 1, info
            )
    raise UsageError(f"the output {path} must end in .ome.zarr, .tif or .npy")
