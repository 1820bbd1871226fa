"""Bring input to what the method works on, finite values on a log scale, and back."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.filters import blur, scratch
from retinad.processors.mwnnm.frame import Frame

_LARGEST = 1e37  # a value beyond it counts as infinite, since the output is float32
_FLOOR = 0.02  # of the typical intensity; keeps the logarithm of zero, and of the darkest speckles, in bounds
_MAX_LOG_RATIO = 3.5  # of a pixel to its estimate; fully developed speckle passes it once in 10**8 pixels


class Logarithm(NamedTuple):
    typical: float  # the median of the positive intensities

    def undo(self, values: Image) -> Image:
        return np.asarray(np.maximum(np.exp(values) - np.float32(_FLOOR), 0) * np.float32(self.typical))


def take_logarithm(values: NDArray[Any]) -> tuple[Image, Logarithm]:
    """Make speckle, which multiplies the intensity, add to it. A negative intensity counts as 0."""
    positive = values[values > 0]
    sample = positive[:: len(positive) // 4096 | 1]
    typical = max(float(np.median(sample.astype(float))), float(positive.max()) / 1e30) if len(sample) else 1.0
    relative = np.maximum(values, 0, dtype=np.float32) / np.float32(max(typical, 1 / _LARGEST))
    return np.log(relative + np.float32(_FLOOR)), Logarithm(typical)


def mean_correction(frame: Frame, estimate: Image) -> Image:
    """What turns a mean of logarithms into the logarithm of the mean, which is 2.5 dB more for full speckle."""
    ratios = np.exp(np.clip((frame.pixels - estimate) * frame.unit, -20, _MAX_LOG_RATIO))
    if frame.blank is not None and not frame.blank.all():
        ratios[frame.blank] = ratios[~frame.blank].mean()
    return np.asarray(np.log(blur(ratios, (10, 30), scratch("ratio", ratios.shape))) / frame.unit)


def fill_missing(values: NDArray[Any]) -> NDArray[Any]:
    """Replace NaN and infinity by the mean of the pixels around, or inside a large hole by the darkest value."""
    if values.dtype.kind != "f" or (float(values.min()) > -_LARGEST and float(values.max()) < _LARGEST):
        return values
    known = np.abs(values.astype(float)) < _LARGEST
    zeroed = np.where(known, values, 0).astype(float)
    sums, counts = (cv2.sepFilter2D(image, -1, np.ones(5), np.ones(3)) for image in (zeroed, known.astype(float)))
    around = np.where(counts > 0, sums / np.maximum(counts, 1), zeroed[known].min() if known.any() else 0)
    return np.where(known, zeroed, around)
