"""AVI videos."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.base import in_sequence
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.frames.geometry import Geometry
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames

_GREY_RAMP = np.arange(256, dtype=np.uint8)


def open_avi(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    _check_finished(path)
    container = resources.enter_context(av.open(f"file:{path}", "r", format="avi"))
    if not container.streams.video:
        raise InputError("it holds no video")
    stream = container.streams.video[0]
    check_frame((stream.codec_context.height, stream.codec_context.width), np.dtype(np.uint8))
    length = len(stream.index_entries) or stream.frames
    fresh = True

    def start_at(index: int) -> Iterator[Pixels]:
        nonlocal fresh
        if not fresh:
            container.seek(0)
        fresh = False
        return map(_pixels, islice(container.decode(stream), index, None))

    read = in_sequence(start_at)
    first = read(0)
    interval_s = float(1 / stream.average_rate) if stream.average_rate else None
    geometry = Geometry(first.shape, first.dtype, video=True, interval_s=interval_s)
    return without_false_colour(Frames(geometry, length, read, random_access=False))


def _check_finished(path: Path) -> None:
    """A writer puts in the true sizes last. A long video is several RIFF blocks, and an index closes the first."""
    size, place = path.stat().st_size, 0
    with path.open("rb") as file:
        while (header := file.read(12)).startswith(b"RIFF"):
            length = int.from_bytes(header[4:8], "little")
            if not 0 < length <= size - place - 8:
                raise cut_short("its header does not match its size")
            place = file.seek(place + 8 + length + length % 2)
        if not place:
            raise InputError("it is not an AVI file")
        file.seek(max(0, min(place, size) - 16))
        if file.read(16) == bytes(16):
            raise cut_short("it ends in zeros where its index should be")


def _pixels(frame: Any) -> Pixels:
    name = frame.format.name
    if name == "pal8":
        codes, palette = frame.to_ndarray()
        colours = palette[:, 1:].T  # the palette is ARGB
        if not (colours == colours[0]).all():
            return np.asarray(colours[:, codes])
        return np.asarray(codes if (colours[0] == _GREY_RAMP).all() else colours[0][codes])
    if name.startswith("gray"):
        return np.asarray(frame.to_ndarray(format="gray" if name == "gray" else "gray16le"))
    return np.asarray(frame.to_ndarray(format="rgb24").transpose(2, 0, 1))
