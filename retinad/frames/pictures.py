"""Decode the PNG, JPEG and BMP pictures that both messages and files hold."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short, damaged
from retinad.frames.limits import check_frame

JPEG_END = b"\xff\xd9"
EXIF_BYTES = 2**12  # at the end of a PNG, in which EXIF is looked for
SIDEWAYS = (5, 6, 7, 8)  # the orientations whose rows are stored as columns


@contextmanager
def opened_picture(data: bytes) -> Iterator[Image.Image]:
    try:
        picture = Image.open(BytesIO(data), formats=["PNG", "JPEG", "BMP"])
        check_frame((len(picture.getbands()), picture.height, picture.width), np.dtype(np.uint8))
        yield picture
    except InputError:
        raise
    except UnidentifiedImageError:
        raise damaged("a PNG, JPEG or BMP picture") from None
    except (OSError, RuntimeError, SyntaxError, ValueError, EOFError, struct.error):
        raise damaged("a whole picture") from None
    except Image.DecompressionBombError:
        raise InputError("the picture has more pixels than the limit") from None


def is_animated(picture: Image.Image) -> bool:
    return picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1


def orientation_of(picture: Image.Image, data: bytes) -> int:
    """Pillow would decode a whole PNG to look for the tag."""
    has_exif = "exif" in picture.info or (picture.format == "PNG" and b"eXIf" in data[-EXIF_BYTES:])
    return int(picture.getexif().get(ExifTags.Base.Orientation, 1)) if has_exif else 1


def turned(frame: Pixels, orientation: int) -> Pixels:
    """The frame as it is to be seen, given the orientation tag of EXIF or TIFF."""
    frame = frame.swapaxes(-1, -2) if orientation in SIDEWAYS else frame
    return frame[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def pixels_of(picture: Image.Image, data: bytes) -> Pixels:
    if picture.format == "PNG" and picture.mode == "L" and "transparency" not in picture.info:
        Image.open(BytesIO(data)).verify()  # Pillow is the quicker one, but its decoding reads no checksum
        pixels = np.asarray(picture)
    elif picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
        pixels = imagecodecs.png_decode(data)
    elif picture.format == "JPEG" and data.endswith(b"\0") and not data.rstrip(b"\0").endswith(JPEG_END):
        raise cut_short("the JPEG has no end marker")
    else:
        pixels = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    return pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def decode_picture(data: bytes) -> Pixels:
    """One frame, channels first."""
    with opened_picture(data) as picture:
        if is_animated(picture):
            raise InputError("the PNG is animated; send each of its frames on its own")
        return turned(pixels_of(picture, data), orientation_of(picture, data))


def _is_grey(frame: Pixels) -> bool:
    pixels = frame.transpose(1, 2, 0)[..., :: -1 if frame.strides[0] < 0 else 1]
    if not pixels.flags.c_contiguous or len(frame) != 3:
        return all(np.array_equal(frame[0], plane) for plane in frame[1:3])
    samples = pixels.reshape(-1)  # comparing each with the next is several times faster than comparing planes
    changes = samples[1:] != samples[:-1]
    return bool(np.count_nonzero(changes) == np.count_nonzero(changes[2::3]))


def plain_channels(frames: Iterable[Pixels]) -> int | slice:
    """The channels that carry something in any of these grey-alpha, RGB or RGBA frames, as an index."""
    grey = opaque = True
    colours = 0
    for frame in frames:
        if frame.ndim == 2:
            continue
        colours = 3 if len(frame) >= 3 else 1
        grey = grey and (colours == 1 or _is_grey(frame))
        opaque = opaque and bool(
            (frame[colours:] == (np.iinfo(frame.dtype).max if frame.dtype.kind == "u" else 1)).all()
        )
        if not opaque or (not grey and len(frame) == 3):
            return slice(None)
    return slice(None) if not colours else 0 if grey else slice(colours)
