"""PNG, animated or not, JPEG and BMP."""

from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from retinad.arrays import Pixels
from retinad.formats.base import check_whole_read, frames_of
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import read_whole
from retinad.frames.geometry import Geometry
from retinad.frames.pictures import (
    SIDEWAYS,
    is_animated,
    opened_picture,
    orientation_of,
    pixels_of,
    plain_channels,
    turned,
)
from retinad.frames.sequence import Frames

GREY_MODES = {"L": np.uint8, "I;16": np.uint16}
_BIT_DEPTH = 24  # its place in a PNG file


def open_picture(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    """A grey picture is not decoded until it is read. Only the pixels tell whether a colour one is grey too."""
    check_whole_read(path.stat().st_size, "the picture")
    data = read_whole(path)
    with opened_picture(data) as picture:
        orientation = orientation_of(picture, data)
        if is_animated(picture):
            return [oriented(without_false_colour(_animation(picture, data)), orientation)]
        if picture.mode in GREY_MODES and "transparency" not in picture.info:
            geometry = Geometry((picture.height, picture.width), np.dtype(GREY_MODES[picture.mode]))
            frames = Frames(geometry, 1, lambda _: pixels_of(picture, data), False, preallocatable=data[:2] == b"BM")
            return [oriented(frames, orientation)]
        decoded = pixels_of(picture, data)
    frame = turned(decoded[plain_channels([decoded])], orientation)
    return [Frames(Geometry(frame.shape, frame.dtype), 1, lambda _: frame, False, preallocatable=data[:2] == b"BM")]


def oriented(frames: Frames, orientation: int) -> Frames:
    """As the orientation tag of EXIF and TIFF says that they are to be seen."""
    if orientation == 1:
        return frames
    geometry = frames.geometry.transposed() if orientation in SIDEWAYS else frames.geometry
    return frames.mapped(lambda frame: turned(frame, orientation), geometry)


def _animation(picture: Image.Image, data: bytes) -> Frames:
    first = int(bool(picture.info.get("default_image")))  # a poster for viewers that do not animate
    length, mode = getattr(picture, "n_frames", 1) - first, "L" if picture.mode in ("1", "L") else "RGBA"
    if data[_BIT_DEPTH] == 16:  # which Pillow would cut down
        check_whole_read(2 * length * picture.height * picture.width * len(picture.getbands()), "the animation")
        stack = imagecodecs.apng_decode(data)[-length:]
        return frames_of(stack, "tyxc"[: stack.ndim], video=True)

    def read(index: int) -> Pixels:
        picture.seek(first + index)
        pixels = np.asarray(picture if picture.mode == mode else picture.convert(mode))
        return pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)

    shape = (picture.height, picture.width) if mode == "L" else (4, picture.height, picture.width)
    interval_s = picture.info.get("duration", 0) / 1000 or None
    return Frames(Geometry(shape, np.dtype(np.uint8), video=True, interval_s=interval_s), length, read)
