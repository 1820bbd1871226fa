"""From a frame to a picture for the screen."""

from math import ceil, sqrt
from typing import NamedTuple

import imagecodecs
import numpy as np

from retinad.arrays import Image, Pixels

MOST_PIXELS = {True: 2**20, False: 2**24}  # by whether it is moving; larger frames are thinned
JPEG_QUALITY = 80
SAMPLE = 6000
HEADROOM = 1.15


class Levels(NamedTuple):
    middle: float  # the value of mid-grey
    span: float  # from black to white

    def holds(self, other: "Levels") -> bool:
        """Whether a picture with the other levels is still clear on these. One in other units is not."""
        return abs(other.middle - self.middle) < self.span / 2 and self.span / 5 < other.span < 2 * self.span

    def adjusted(self, contrast: float, brightness: float) -> "Levels":
        """`contrast` is in stops, and `brightness` in shares of the span."""
        return Levels(self.middle - brightness * self.span, self.span / 2**contrast)


def _percentiles(pixels: Pixels, *shares: float) -> list[float]:
    """Of a sample, so that neither hot pixels nor a large frame count."""
    step = max(1, round(sqrt(pixels.shape[-2] * pixels.shape[-1] / SAMPLE))) | 1
    sample = pixels[..., ::step, ::step].astype(np.float64)
    ranked = np.sort(sample[np.isfinite(sample)])
    return [float(ranked[int(share * (len(ranked) - 1))]) if len(ranked) else 0.0 for share in shares]


def levels_of(pixels: Pixels) -> Levels:
    lowest, low, high, highest = _percentiles(pixels, 0, 0.003, 0.997, 1)
    low, high = (low, high) if low < high else (lowest, highest)
    return Levels((low + high) / 2, HEADROOM * (high - low) or 1.0)


def levels_of_difference(difference: Image) -> Levels:
    """Mid-grey is no difference."""
    return Levels(0.0, 4 * _percentiles(np.abs(difference), 0.99)[0] or 1.0)


def difference_of(first: Pixels, second: Pixels) -> Image | None:
    """On the coarser grid, whose sample i lies on an enlarged frame's sample N*i. None if they do not fit."""
    shape = np.minimum(first.shape, second.shape) if first.ndim == second.ndim else None
    if shape is None or (np.mod(first.shape, shape) | np.mod(second.shape, shape)).any():
        return None
    coarse = (each[tuple(slice(None, None, step) for step in each.shape // shape)] for each in (first, second))
    return np.asarray(np.subtract(*coarse, dtype=np.float32))


def encode(pixels: Pixels, levels: Levels, is_moving: bool) -> bytes:
    """A plane, or three as colour. Only a moving picture is a JPEG, whose blocks could pass for anatomy."""
    step = ceil(sqrt(pixels.shape[-2] * pixels.shape[-1] / MOST_PIXELS[is_moving]))
    with np.errstate(all="ignore"):
        grey = np.subtract(pixels[..., ::step, ::step], levels.middle - levels.span / 2, dtype=np.float32)
        grey *= 255 / levels.span
        picture = np.fmin(np.fmax(grey, 0, out=grey), 255, out=grey).astype(np.uint8)  # NaN is black
    picture = picture if picture.ndim == 2 else np.ascontiguousarray(np.moveaxis(picture, 0, 2))
    return bytes(imagecodecs.jpeg8_encode(picture, JPEG_QUALITY) if is_moving else imagecodecs.png_encode(picture, 1))
