"""Bring a frame to what the methods work on: finite float32 of about unit size."""

from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image

LARGEST = 1e37  # a value beyond it counts as infinite, since the output is float32
_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def fill_missing(values: NDArray[Any]) -> NDArray[Any]:
    """Replace NaN and infinity by the mean of the pixels around, or inside a large hole by the darkest value."""
    if values.dtype.kind != "f" or (float(values.min()) > -LARGEST and float(values.max()) < LARGEST):
        return values
    with np.errstate(over="ignore"):  # LARGEST is infinite as a float16
        known = np.abs(values) < LARGEST
    filled, (rows, columns) = (
        values.astype(np.result_type(values, np.float32)),
        np.divmod(np.flatnonzero(~known), values.shape[1]),
    )
    filled[rows, columns] = 0
    sums, counts = np.zeros((2, len(rows)))
    for down, across in product(range(-1, 2), range(-2, 3)):
        around = np.ravel_multi_index((rows + down, columns + across), values.shape, mode="clip")
        sums, counts = sums + filled.take(around), counts + known.take(around)
    darkest = values[known].min() if known.any() and not counts.all() else 0
    filled[rows, columns] = np.where(counts > 0, sums / np.maximum(counts, 1), darkest)
    return filled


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
