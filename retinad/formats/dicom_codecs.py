"""A decoding plugin for pydicom: the kinds of JPEG that Pillow lacks, through imagecodecs."""

from typing import Any

import imagecodecs
from pydicom import uid

DECODER_DEPENDENCIES = dict.fromkeys(
    [uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes], ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(source: bytes, runner: Any) -> bytes:
    """The samples as they are stored. pydicom then converts their colours and extends their signs."""
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(source)
    else:
        space = "RGB" if runner.samples_per_pixel > 1 else None
        pixels = imagecodecs.jpeg_decode(source, colorspace=space, outcolorspace=space)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(pixels.shape[:2] != (runner.rows, runner.columns)))
    return pixels.astype(f"<u{runner.pixel_dtype.itemsize}", copy=False).tobytes()
