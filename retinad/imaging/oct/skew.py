"""Take the skew out of speckle.

On a log scale speckle has a long dark tail, so where it happens to darken an area it also roughens it. The roughness
of what a pilot estimate leaves over therefore tells part of the noise, and that part can be subtracted. For fully
developed speckle it is a quarter of the variance; for Gaussian noise it is nothing. The mean brightness is kept.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.oct.grid import CELL, add_cells
from retinad.imaging.oct.survey import STEPS
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import clip, fma, join, load, split, store, total

_KNEE, _LIMIT = 2.0, 8.0  # in noise deviations: beyond the first the roughness grows linearly, up to the second
_STEEPEST = 0.3  # with a larger slope, a darker pixel would come out brighter
_PRIOR = 500  # pixels' worth of evidence that the noise is not skewed
_LOCAL = (17, 17)  # cells, over which the brightness is kept
_NEARBY = np.exp(-0.5 * (np.subtract.outer(range(STEPS), range(STEPS)) / 5) ** 2).astype(np.float32)


def remove_skew(pixels: Image, pilot: Image, steps: NDArray[np.uint8], variances: Image) -> None:
    """Change `pixels`. `steps` picks one of the noise's `variances` for each cell; a cell past them is left out."""
    deviations, sums = np.sqrt(variances), np.zeros((STEPS, 5 * 16), np.float32)
    _sum_moments(pixels, pilot, steps, deviations, sums)
    count, *moments = (_NEARBY @ sums.reshape(STEPS, 5, 16).sum(axis=2)).T
    residual, roughness, product, square = moments / (count + 1e-9)
    slopes = count * (product - residual * roughness) / (count * (square - roughness**2) + 2 * _PRIOR)
    changes = np.zeros(steps.shape, np.float32)
    _subtract(pixels, pilot, steps, deviations, slopes.clip(-_STEEPEST, _STEEPEST) * deviations, roughness, changes)
    add_cells(pixels, np.asarray(cv2.blur(changes, _LOCAL)))


@inlined
def _load_cell(image: Image, row: int, column: int) -> Any:
    top, left = CELL * row, CELL * column
    upper = join((load(image, top, left, CELL), load(image, top + 1, left, CELL)))
    return join((upper, join((load(image, top + 2, left, CELL), load(image, top + 3, left, CELL)))))


@inlined
def _roughness(residual: Any) -> Any:
    """Huber's function."""
    near = clip(residual, -_KNEE, _KNEE)
    return near * fma(residual, 2, near * -1)


@kernel
def _sum_moments(pixels: Image, pilot: Image, steps: NDArray[np.uint8], deviations: Image, sums: Image) -> None:
    """Over every second row of cells, for each step of brightness."""
    for row in range(0, len(steps), 2):
        for column in range(steps.shape[1]):
            step = steps[row, column]
            if step >= STEPS:
                continue
            residual = _load_cell(pixels, row, column) - _load_cell(pilot, row, column)
            residual = clip(residual * (np.float32(1) / deviations[step]), -_LIMIT, _LIMIT)
            rough = _roughness(residual)
            store(sums, step, 0, load(sums, step, 0, 16) + 1)
            store(sums, step, 16, load(sums, step, 16, 64) + join((residual, rough, residual * rough, rough * rough)))


@kernel
def _subtract(
    pixels: Image,
    pilot: Image,
    steps: NDArray[np.uint8],
    deviations: Image,
    slopes: Image,
    usual: Image,
    changes: Image,
) -> None:
    for row in range(len(steps)):
        for column in range(steps.shape[1]):
            step = steps[row, column]
            if step >= STEPS:
                continue
            cell = _load_cell(pixels, row, column)
            residual = (cell - _load_cell(pilot, row, column)) * (np.float32(1) / deviations[step])
            change = (_roughness(clip(residual, -_LIMIT, _LIMIT)) - usual[step]) * slopes[step]
            changes[row, column] = total(change) * np.float32(1 / CELL**2)
            lines = split(cell - change, CELL)
            store(pixels, CELL * row, CELL * column, lines[0])
            store(pixels, CELL * row + 1, CELL * column, lines[1])
            store(pixels, CELL * row + 2, CELL * column, lines[2])
            store(pixels, CELL * row + 3, CELL * column, lines[3])
