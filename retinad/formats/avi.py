"""AVI videos."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short, damaged
from retinad.formats.base import in_sequence
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import open_buffered, open_unbuffered
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames

_GREY_RAMP = np.arange(256, dtype=np.uint8)
READ_BYTES = 2**16
FINEST_PERIOD_S = 0.01
CHROMA_SLACK = 1  # of 255, by which rounding leaves grey off neutral


def open_avi(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    """Each video stream is a series."""
    _check_finished(path)
    container = _open(path, resources)
    if not container.streams.video:
        raise InputError("it holds no video")
    others = (_open(path, resources) for _ in container.streams.video[1:])
    return [_video(each, each.streams.video[number]) for number, each in enumerate([container, *others])]


def _open(path: Path, resources: ExitStack) -> Any:
    file = resources.enter_context(open_unbuffered(path))
    return resources.enter_context(av.open(file, "r", format="avi", buffer_size=READ_BYTES))


def _video(container: Any, stream: Any) -> Frames:
    if stream.codec_context is None:
        raise InputError("retinad cannot decode its codec; save it uncompressed, or as FFV1")
    check_frame((stream.codec_context.height, stream.codec_context.width), np.dtype(np.uint8))
    indices, length, interval_s = _timeline(stream)
    rank, fresh = {index: number for number, index in enumerate(indices)}, True

    def start_at(number: int) -> Iterator[Any]:
        nonlocal fresh
        if not fresh:
            container.seek(0, stream=stream)
        fresh = False
        return islice(container.decode(stream), number, None)

    decode = in_sequence(start_at)
    first = decode(0)

    def decoded(index: int) -> Any:
        return decode(rank[index]) if rank[index] else first

    pixels = _pixels(first)
    geometry = Geometry(pixels.shape, pixels.dtype, video=True, interval_s=interval_s)
    frames = Frames(geometry, length, lambda index: _pixels(decoded(index)), random_access=False)
    has_luma = any(component.is_chroma for component in first.format.components)
    return without_false_colour(
        frames.having(Indices(indices)), (lambda index: _luma_if_grey(decoded(index))) if has_luma else None
    )


def _timeline(stream: Any) -> tuple[list[int], int, float | None]:
    """The index of each frame that is there, the length, and the period. A dropped frame is an empty chunk.

    Some writers put empty chunks after every frame, to keep a finer clock. They dropped nothing.
    """
    ticks = [entry.timestamp for entry in stream.index_entries if entry.size] or list(range(stream.frames))
    tick_s, gaps = float(stream.time_base), np.diff(ticks)
    if len(gaps) and gaps.min() > 1 and (tick_s < FINEST_PERIOD_S or stream.codec_context.has_b_frames):
        indices = [0, *np.cumsum(np.maximum(1, np.rint(gaps / np.median(gaps))), dtype=int).tolist()]
        return indices, indices[-1] + 1, tick_s * (ticks[-1] - ticks[0]) / indices[-1]
    return ticks, max(stream.frames, max(ticks, default=-1) + 1), tick_s


def _check_finished(path: Path) -> None:
    """A writer puts in the true sizes last. A long video is several RIFF blocks, and an index closes the first."""
    size, place = path.stat().st_size, 0
    with open_buffered(path) as file:
        while (header := file.read(12)).startswith(b"RIFF"):
            length = int.from_bytes(header[4:8], "little")
            if not 0 < length <= size - place - 8:
                raise cut_short("its header does not match its size")
            place = file.seek(place + 8 + length + length % 2)
        if not place:
            raise damaged("an AVI video")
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
        return _plane(frame, 0)
    if name.startswith("gbr"):
        return np.stack([_plane(frame, number) for number in (2, 0, 1)])
    if name == "bgr24":  # the usual uncompressed colour, which needs no conversion
        return np.asarray(frame.to_ndarray().transpose(2, 0, 1)[::-1])
    is_deep = frame.format.components[0].bits > 8
    return np.asarray(frame.to_ndarray(format="rgb48le" if is_deep else "rgb24").transpose(2, 0, 1))


def _plane(frame: Any, number: int) -> Pixels:
    """As stored. FFmpeg's conversions would stretch its range."""
    plane, layout = frame.planes[number], frame.format
    kind = "u1" if layout.components[0].bits <= 8 else "f4" if "f32" in layout.name else "u2"
    dtype = np.dtype(kind).newbyteorder(">" if layout.is_big_endian else "<")
    if plane.line_size < 0:  # stored from the bottom up
        return np.asarray(frame.to_ndarray())
    rows = np.frombuffer(plane, dtype, plane.height * plane.line_size // dtype.itemsize).reshape(plane.height, -1)
    return rows[:, : plane.width].astype(kind, copy=False)


def _luma_if_grey(frame: Any) -> Pixels:
    bits = frame.format.components[0].bits
    planar = frame if len(frame.planes) >= 3 else frame.reformat(format=f"yuv422p{bits}le" if bits > 8 else "yuv422p")
    neutral, slack = 2 ** (bits - 1), CHROMA_SLACK * 2 ** (bits - 8)
    chroma = (_plane(planar, number) for number in (1, 2))
    is_grey = all(neutral - slack <= plane.min() and plane.max() <= neutral + slack for plane in chroma)
    return _plane(planar, 0) if is_grey else _pixels(frame)
