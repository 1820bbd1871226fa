"""PNG, JPEG and BMP."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from retinad.arrays import Pixels, check_frame
from retinad.errors import InputError
from retinad.io.geometry import Geometry
from retinad.io.readers.base import Frames, ReadOptions, check_whole_read, cut_short
from retinad.io.readers.grey import plain_channels

JPEG_END = b"\xff\xd9"
GREY_MODES = {"L": np.uint8, "I;16": np.uint16}


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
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


def _decode(picture: Image.Image, data: bytes) -> Pixels:
    if picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
        pixels = imagecodecs.png_decode(data)
    elif picture.format == "JPEG" and data.endswith(b"\0") and not data.rstrip(b"\0").endswith(JPEG_END):
        raise cut_short("the JPEG has no end marker")
    else:
        pixels = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    return pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def decode_picture(data: bytes) -> Pixels:
    """One frame, channels first."""
    with _opened(data) as picture:
        return _decode(picture, data)


def open_picture(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    """A grey picture is not decoded until it is read. Only the pixels tell whether a colour one is grey too."""
    check_whole_read(path.stat().st_size, "the picture")
    data = path.read_bytes()
    with _opened(data) as picture:
        if picture.mode in GREY_MODES and "transparency" not in picture.info:
            geometry = Geometry((picture.height, picture.width), np.dtype(GREY_MODES[picture.mode]))
            return Frames(geometry, 1, lambda _: _decode(picture, data), stacked=False)
        decoded = _decode(picture, data)
    frame = decoded[plain_channels([decoded])]
    return Frames(Geometry(frame.shape, frame.dtype), 1, lambda _: frame, stacked=False)
