"""Grey saved as RGB is grey, and an opaque alpha channel is no data."""

from dataclasses import replace

import numpy as np

from retinad.frames.pictures import plain_channels
from retinad.frames.sequence import Frames


def without_false_colour(frames: Frames) -> Frames:
    """Every frame has a say, so a black frame at the start of a colour video does not make it grey."""
    shape = frames.geometry.shape
    if len(shape) == 2 or shape[0] > 4:
        return frames
    keep = plain_channels(frames)
    geometry = replace(frames.geometry, shape=np.broadcast_to(0, shape)[keep].shape)
    return replace(frames, geometry=geometry, read=lambda index: frames.read(index)[keep])
