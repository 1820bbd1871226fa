"""Grey saved as RGB is grey, and an opaque alpha channel is no data."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from retinad.arrays import Pixels
from retinad.formats import base
from retinad.frames.pictures import plain_channels
from retinad.frames.sequence import Frames


def without_false_colour(frames: Frames, read_grey: Callable[[int], Pixels] | None = None) -> Frames:
    """Every frame has a say, so a black frame at the start of a colour video does not make it grey.

    `read_grey` gives a frame without channels where it has no colour. A short grey scan is decoded only once.
    """
    shape, read = frames.geometry.shape, read_grey or frames.read
    if len(shape) == 2 or shape[0] > 4:
        return frames
    is_short = len(frames.present) * shape[1] * shape[2] * frames.geometry.dtype.itemsize <= base.BLOCK_BYTES
    decoded: dict[int, Pixels] = {}

    def each_frame() -> Iterator[Pixels]:
        for index in frames.present:
            frame = read(index)
            if is_short:
                decoded[index] = frame if frame.ndim == 2 else frame[0].copy()
            yield frame

    def read_plane(index: int) -> Pixels:
        frame = decoded.pop(index) if index in decoded else read(index)
        return frame if frame.ndim == 2 else frame[0]

    if read_grey:
        keep: int | slice = 0 if all(frame.ndim == 2 for frame in each_frame()) else slice(None)
    else:
        keep = plain_channels(each_frame())
    geometry = replace(frames.geometry, shape=np.broadcast_to(0, shape)[keep].shape)
    if keep == 0:
        return replace(frames, geometry=geometry, read=read_plane)
    return frames.mapped(lambda frame: frame[keep], geometry)


def through_palette(frames: Frames, palette: Pixels) -> Frames:
    """`palette` is (3, entries). One of 8 bits that is spread over 16, as TIFF demands, gives 8 bits again."""
    high, low = palette >> 8, palette.astype(np.uint16) & 255
    if palette.shape[1] <= 256 and palette.dtype.itemsize > 1:
        is_spread = np.array_equal(low, high) or not low.any()
        palette = (high if is_spread else palette).astype(np.uint8) if is_spread or not high.any() else palette
    if (palette == palette[0]).all():
        return frames.mapped(lambda codes: palette[0].take(codes), replace(frames.geometry, dtype=palette.dtype))
    geometry = replace(frames.geometry, shape=(3, *frames.geometry.shape), dtype=palette.dtype)
    return without_false_colour(frames.mapped(lambda codes: palette.take(codes, axis=1), geometry))
