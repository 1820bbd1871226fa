"""PNG, JPEG and BMP."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from retinad.formats.base import check_whole_read
from retinad.formats.options import ReadOptions
from retinad.frames.geometry import Geometry
from retinad.frames.pictures import opened_picture, pixels_of, plain_channels
from retinad.frames.sequence import Frames

GREY_MODES = {"L": np.uint8, "I;16": np.uint16}


def open_picture(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    """A grey picture is not decoded until it is read. Only the pixels tell whether a colour one is grey too."""
    check_whole_read(path.stat().st_size, "the picture")
    data = path.read_bytes()
    with opened_picture(data) as picture:
        if picture.mode in GREY_MODES and "transparency" not in picture.info:
            geometry = Geometry((picture.height, picture.width), np.dtype(GREY_MODES[picture.mode]))
            return Frames(geometry, 1, lambda _: pixels_of(picture, data), stacked=False)
        decoded = pixels_of(picture, data)
    frame = decoded[plain_channels([decoded])]
    return Frames(Geometry(frame.shape, frame.dtype), 1, lambda _: frame, stacked=False)
