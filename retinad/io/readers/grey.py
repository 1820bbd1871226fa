"""Grey saved as RGB is grey, and an opaque alpha channel is no data."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from retinad.arrays import Pixels
from retinad.io.readers.base import Frames


def plain_channels(frames: Iterable[Pixels]) -> int | slice:
    """The channels that carry something in any of these grey-alpha, RGB or RGBA frames, as an index."""
    grey = opaque = True
    colours = 0
    for frame in frames:
        if frame.ndim == 2:
            continue
        colours = 3 if len(frame) >= 3 else 1
        grey = grey and all(np.array_equal(frame[0], plane) for plane in frame[1:colours])
        opaque = opaque and bool(
            (frame[colours:] == (np.iinfo(frame.dtype).max if frame.dtype.kind == "u" else 1)).all()
        )
        if not opaque or (not grey and len(frame) == 3):
            return slice(None)
    return slice(None) if not colours else 0 if grey else slice(colours)


def without_false_colour(frames: Frames) -> Frames:
    """Every frame has a say, so a black frame at the start of a colour video does not make it grey."""
    shape = frames.geometry.shape
    if len(shape) == 2 or shape[0] > 4:
        return frames
    keep = plain_channels(frames)
    geometry = replace(frames.geometry, shape=np.broadcast_to(0, shape)[keep].shape)
    return replace(frames, geometry=geometry, read=lambda index: frames.read(index)[keep])
