"""Bring a frame to what the iterative methods work on: finite float32 of about unit size."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.mwnnm.intensity import fill_missing

_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def scaled(frame: NDArray[Any], unit: float | None = None) -> tuple[Image, float]:
    """The frame over its largest magnitude, or over `unit`, and that divisor."""
    values = fill_missing(frame)
    unit = unit or max(abs(float(values.min())), abs(float(values.max())), 1e-30)
    return np.divide(values, unit, dtype=float).astype(np.float32), unit


def white_noise_level(image: Image) -> float:
    """From the finest detail alone, which optics do not pass. Blank areas are left out."""
    finest = np.abs(cv2.sepFilter2D(image, -1, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE))
    finest = finest[finest > 1e-6]
    return float(np.median(finest)) / (6 * 0.6745) if finest.size else 0.0
