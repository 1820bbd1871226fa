"""Write a stream of frames as NPY or OME-TIFF, a frame at a time."""

import json
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from retinad.arrays import Pixels
from retinad.frames.geometry import Geometry
from retinad.memory import leave_cache

Numbered = Iterable[tuple[int, Pixels]]
FRAMES_LEFT_CACHED = 4


def gaps_filled(frames: Numbered, geometry: Geometry, length: int) -> Iterator[Pixels]:
    blank = np.broadcast_to(geometry.dtype.type(np.nan if geometry.dtype.kind == "f" else 0), geometry.shape)
    expected = 0
    for index, frame in frames:
        yield from [blank] * (index - expected)
        yield frame
        expected = index + 1
    yield from [blank] * (geometry.whole(length) - expected)


def write_npy(path: Path, frames: Numbered, geometry: Geometry, length: int | None) -> None:
    """A `length` of None writes a lone image, with no axis for frames."""
    shape = geometry.shape if length is None else (*geometry.frame_sizes(length).values(), *geometry.shape)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": geometry.dtype.str, "fortran_order": False, "shape": shape}
        )
        for number, frame in enumerate(gaps_filled(frames, geometry, length or 1), 1):
            file.write(np.ascontiguousarray(frame, geometry.dtype).data)
            if number % FRAMES_LEFT_CACHED == 0:
                leave_cache(file.fileno())


def write_tiff(path: Path, frames: Numbered, geometry: Geometry, length: int, description: dict[str, Any]) -> None:
    import tifffile

    steps = geometry.steps
    names = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
    sizes = geometry.frame_sizes(length)
    if len(sizes) == 3:  # OME has no third axis for frames, so the repeats follow each other along z
        sizes["z"] *= sizes.pop("r")
    axes = "".join(sizes).replace("r", "t").upper() + "CYX"[-len(geometry.shape) :]
    metadata: dict[str, Any] = {"axes": axes, "Description": json.dumps(description)}
    metadata |= {names[axis]: step for axis, step in steps.items()}
    if geometry.channels:
        metadata["Channel"] = {"Name": list(geometry.channels)}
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
        shape=(*sizes.values(), *geometry.shape),
        dtype=dtype,
        ome=True,
        bigtiff=geometry.whole(length) * (prod(geometry.shape) * dtype.itemsize + 1024) > 2**32 - 2**25,
        photometric="minisblack",
        metadata=metadata,
        resolution=(1e4 / steps["x"], 1e4 / steps["y"]) if in_plane else None,
        resolutionunit="CENTIMETER" if in_plane else None,
    )
