"""PNG, JPEG and BMP."""

from contextlib import ExitStack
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


def decode_picture(data: bytes) -> Pixels:
    """One frame, channels first."""
    try:
        with Image.open(BytesIO(data), formats=["PNG", "JPEG", "BMP"]) as picture:
            check_frame((len(picture.getbands()), picture.height, picture.width), np.dtype(np.uint8))
            if picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
                pixels = imagecodecs.png_decode(data)
            elif picture.format == "JPEG" and data.endswith(b"\0") and not data.rstrip(b"\0").endswith(JPEG_END):
                raise cut_short("the JPEG has no end marker")
            else:
                pixels = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    except UnidentifiedImageError:
        raise InputError("it is not a PNG, JPEG or BMP picture") from None
    except (OSError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"the picture cannot be decoded: {error}") from None
    return pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def open_picture(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    check_whole_read(path.stat().st_size, "the picture")
    decoded = decode_picture(path.read_bytes())
    frame = decoded[plain_channels([decoded])]
    return Frames(Geometry(frame.shape, frame.dtype), 1, lambda _: frame, stacked=False)
