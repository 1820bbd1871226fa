"""Write a stream of frames as NPY or OME-TIFF, a frame at a time."""

import json
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import RetinadError
from retinad.frames.geometry import Geometry
from retinad.frames.limits import MIB
from retinad.memory import leave_cache

Numbered = Iterable[tuple[int, Pixels]]
FRAMES_LEFT_CACHED = 4
MOST_BLANKS = 100_000  # that are written for missing frames, where those outnumber the others
PAGE_BYTES = 1024  # at most, for a TIFF page's tags
WRITERS = 4
_OME_STAND_INS = {"bool": "uint8", "float16": "float32", "int64": "float64", "uint64": "float64"}


@dataclass(frozen=True)
class Outgoing:
    """An image to be written. Its frames come in rising order, without the missing ones."""

    frames: Numbered
    geometry: Geometry
    length: int
    description: dict[str, Any]  # the scan's id, labels, channels, recipe and missing frames


def check_room(path: Path, geometry: Geometry, present: int, length: int | None = None) -> None:
    """Refuse at once what cannot fit. `length` is given for a format that has blank frames for the missing ones."""
    count = present if length is None else geometry.whole(length)
    size, free = (
        count * (geometry.frame_bytes + PAGE_BYTES),
        shutil.disk_usage(path.parent).free,
    )
    advice = f"; {count - present} of its {count} frames are missing, and a .zarr output stores nothing for those"
    if size > free:
        taken = f"the output would take {size // MIB} MiB, and its disk has {free // MIB} MiB free"
        raise RetinadError(taken + advice * (count > present))
    if count - present > max(present, MOST_BLANKS):
        raise RetinadError(f"the output would be past the limit of {MOST_BLANKS} blank frames{advice}")


def side_by_side(writes: Iterable[Callable[[], None]]) -> None:
    """Compress on several cores. Only a few writes are taken ahead, so memory does not grow with the scan."""
    with ThreadPoolExecutor(WRITERS, "export") as pool:
        running: deque[Future[None]] = deque()
        for write in writes:
            running.append(pool.submit(write))
            if len(running) > WRITERS:
                running.popleft().result()
        for each in running:
            each.result()


def gaps_filled(image: Outgoing) -> Iterator[Pixels]:
    geometry = image.geometry
    blank = np.broadcast_to(geometry.dtype.type(np.nan if geometry.dtype.kind == "f" else 0), geometry.shape)
    expected = 0
    for index, frame in image.frames:
        yield from [blank] * (index - expected)
        yield frame
        expected = index + 1
    yield from [blank] * (geometry.whole(image.length) - expected)


def write_npy(path: Path, image: Outgoing, stacked: bool) -> None:
    """A lone image that is not `stacked` has no axis for frames."""
    geometry = image.geometry
    shape = (*geometry.frame_sizes(image.length).values(), *geometry.shape) if stacked else geometry.shape
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": geometry.dtype.str, "fortran_order": False, "shape": shape}
        )
        for number, frame in enumerate(gaps_filled(image), 1):
            file.write(np.ascontiguousarray(frame, geometry.dtype).data)
            if number % FRAMES_LEFT_CACHED == 0:
                leave_cache(file.fileno())


def tiff_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """OME and ImageJ have no types of 1 bit, no half floats and no integers of 64 bits."""
    return np.dtype(_OME_STAND_INS.get(dtype.name, dtype))


def _as_xml_text(text: str) -> str:
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def write_tiff(path: Path, image: Outgoing) -> None:
    import tifffile

    geometry, dtype, steps = image.geometry, tiff_dtype(image.geometry.dtype), image.geometry.steps
    names = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
    sizes = geometry.frame_sizes(image.length)
    if len(sizes) == 3:  # OME has no third axis for frames, so the repeats follow each other along z
        sizes["z"] *= sizes.pop("r")
    axes = "".join(sizes).replace("r", "t").upper() + "CYX"[-len(geometry.shape) :]
    metadata: dict[str, Any] = {"axes": axes, "Description": json.dumps(image.description)}
    metadata |= {names[axis]: step for axis, step in steps.items()}
    if scan := image.description.get("scan"):
        metadata["Name"] = _as_xml_text(scan)
    if geometry.channels:
        metadata["Channel"] = {"Name": list(map(_as_xml_text, geometry.channels))}

    def planes() -> Iterator[Pixels]:
        for frame in gaps_filled(image):
            if frame.dtype.kind in "iu" and frame.itemsize == 8 and max(-int(frame.min()), int(frame.max())) > 2**53:
                raise RetinadError("its integers are too large for any type of OME-TIFF; write it as .zarr")
            yield from frame.astype(dtype, copy=False).reshape(-1, *geometry.shape[-2:])

    in_plane = "x" in steps and "y" in steps
    tifffile.imwrite(
        path,
        planes(),
        shape=(*sizes.values(), *geometry.shape),
        dtype=dtype,
        ome=True,
        bigtiff=geometry.whole(image.length) * (prod(geometry.shape) * dtype.itemsize + PAGE_BYTES) > 2**32 - 2**25,
        photometric="minisblack",
        metadata=metadata,
        resolution=(1e4 / steps["x"], 1e4 / steps["y"]) if in_plane else None,
        resolutionunit="CENTIMETER" if in_plane else None,
    )
