"""Decode the PNG, JPEG and BMP pictures that both messages and files hold."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.frames.limits import check_frame

JPEG_END = b"\xff\xd9"


@contextmanager
def opened_picture(data: bytes) -> Iterator[Image.Image]:
    try:
        picture = Image.open(BytesIO(data), formats=["PNG", "JPEG", "BMP"])
        check_frame((len(picture.getbands()), picture.height, picture.width), np.dtype(np.uint8))
        yield picture
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("it is not a PNG, JPEG or BMP picture") from None
    except (OSError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"the picture cannot be decoded: {error}") from None


def pixels_of(picture: Image.Image, data: bytes) -> Pixels:
    if picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
        pixels = imagecodecs.png_decode(data)
    elif picture.format == "JPEG" and data.endswith(b"\0") and not data.rstrip(b"\0").endswith(JPEG_END):
        raise cut_short("the JPEG has no end marker")
    else:
        pixels = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    return pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def decode_picture(data: bytes) -> Pixels:
    """One frame, channels first."""
    with opened_picture(data) as picture:
        return pixels_of(picture, data)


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
