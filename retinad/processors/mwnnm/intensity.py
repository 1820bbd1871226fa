"""Bring linear input to the log scale that the method works on, and back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.b_scan import Frame
from retinad.imaging.filters import blur
from retinad.imaging.planes import LARGEST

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
    relative = np.maximum(values, 0, dtype=np.float32) / np.float32(max(typical, 1 / LARGEST))
    return np.log(relative + np.float32(_FLOOR)), Logarithm(typical)


def mean_correction(frame: Frame, estimate: Image) -> Image:
    """What turns a mean of logarithms into the logarithm of the mean, which is 2.5 dB more for full speckle."""
    ratios = np.exp(np.clip((frame.pixels - estimate) * frame.unit, -20, _MAX_LOG_RATIO))
    if frame.blank is not None and not frame.blank.all():
        ratios[frame.blank] = ratios[~frame.blank].mean()
    return np.asarray(np.log(blur(ratios, (10, 30), "ratio")) / frame.unit)
