"""Estimate the noise of one frame: how strong it is at each brightness, and how much it is correlated."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retinad.processors.base import Image
from retinad.processors.filters import halve
from retinad.processors.vectors import fma, kernel, load, total, zeros

TILE = (4, 16)  # rows and columns
_LAG = 2  # far enough apart for the noise of two pixels to be nearly independent
_MEDIAN_TO_MEAN = 1.03  # of a tile's variance, in Gaussian noise
_BANDS = 8
_MIN_TILES = 8  # in a band of brightness, for its median to be trusted
_QUIET = 0.2  # the share of the tiles that are taken to hold only noise
_STEPS = 64
_MAX_CORRELATION = 256.0
FLOOR = 1e-15  # the variance of a frame without noise, for pixels no larger than 1


@dataclass(frozen=True)
class Noise:
    """The variance of a pixel's noise, at even steps of brightness from `darkest` to `brightest`."""

    variances: Image
    darkest: float
    brightest: float
    typical: float  # the median variance
    has_blanks: bool  # whether some tiles have no noise at all

    def at(self, brightness: Image, factor: float, out: Image) -> Image:
        """`factor` times the variance at each pixel of a smoothed image."""
        per_step = (_STEPS - 1) / (self.brightest - self.darkest)
        _look_up(brightness, np.float32(self.darkest), np.float32(per_step), self.variances * factor, out)
        return out


def estimate_noise(image: Image, share: Image | None = None) -> Noise:
    """Take the median variance of the tiles in each band of brightness. Pixels are no larger than 1.

    Blank tiles, such as a filled border or a saturated area, are left out. `share` is for an average of frames: it
    says, for each 2x2 cell, how much of one frame's variance is expected to be left, and is divided out.
    """
    brightness, variance = _measure_tiles(image, _LAG)
    if share is not None:
        variance /= share[1 :: TILE[0] // 2, 4 :: TILE[1] // 2][: variance.shape[0], : variance.shape[1]]
    noisy = variance > FLOOR
    if not noisy.any():
        return Noise(np.full(_STEPS, FLOOR, np.float32), 0.0, 1.0, FLOOR, has_blanks=True)
    brightness, variance = brightness[noisy], variance[noisy] * _MEDIAN_TO_MEAN
    darkest = _quantile(brightness, 0.005)
    brightest = max(_quantile(brightness, 0.995), darkest + 1e-7)
    bands = np.clip((brightness - darkest) * (_BANDS / (brightest - darkest)), 0, _BANDS - 1).astype(np.uint8)
    counts = np.bincount(bands)
    trusted = np.flatnonzero(counts >= min(_MIN_TILES, counts.max()))
    medians = [_quantile(variance[bands == band], 0.5) for band in trusted]
    curve = np.interp(np.linspace(0, _BANDS, _STEPS), trusted + 0.5, medians).astype(np.float32)
    return Noise(curve, darkest, brightest, _quantile(variance, 0.5), has_blanks=not noisy.all())


class Correlation(NamedTuple):
    """Factors for the variances of `Noise`, which are too low where nearby pixels share their noise."""

    pixel: float  # gives the variance of one pixel
    smooth: float  # gives the variance of the white noise of which a smoothing filter would leave as much


def measure_correlation(image: Image) -> Correlation:
    """Measure again with wider differences, and on the means of 2x2 and of 4x4 pixels.

    The trend of the means is continued for half a step. The quietest tiles speak for each size, because in the
    others structure would pass for noise.
    """
    cells = halve(image, "noise cells")
    quiet = []
    for level, lag in ((image, _LAG), (image, 2 * _LAG), (cells, _LAG), (halve(cells, "noise blocks"), _LAG)):
        variance = _measure_tiles(level, lag)[1]
        variance = variance[variance > FLOOR]
        if len(variance) < _MIN_TILES // 2:
            return Correlation(1, 1)
        quiet.append(_quantile(variance, _QUIET) * image.size / level.size)
    near, wide, cell, block = quiet
    smooth = min(max(block / near * math.sqrt(block / cell), 1), _MAX_CORRELATION)
    return Correlation(min(max(wide / near, 1), smooth), smooth)


def _quantile(values: Image, share: float) -> float:
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])


def _measure_tiles(image: Image, lag: int) -> tuple[Image, Image]:
    tiles = max(image.shape[0] - lag, 0) // TILE[0], max(image.shape[1] - 2 * lag, 0) // TILE[1]
    brightness, variance = np.empty((2, *tiles), np.float32)
    _mixed_differences(image, lag, brightness, variance)
    return brightness, variance


@kernel
def _mixed_differences(image: Image, lag: int, brightness: Image, variance: Image) -> None:
    """Measure each tile by a first difference down of second differences across, which layers barely reach."""
    for tile_row in range(variance.shape[0]):
        for tile_column in range(variance.shape[1]):
            column = tile_column * TILE[1]
            sums, squares = zeros(16), zeros(16)
            for row in range(tile_row * TILE[0], (tile_row + 1) * TILE[0]):
                mixed = zeros(16)
                for line in (row, row + lag):
                    middle = load(image, line, column + lag, 16)
                    sides = load(image, line, column, 16) + load(image, line, column + 2 * lag, 16)
                    mixed = fma(middle, -2, sides) - mixed
                    sums += middle
                squares = fma(mixed, mixed, squares)
            brightness[tile_row, tile_column] = total(sums) / (2 * TILE[0] * TILE[1])
            variance[tile_row, tile_column] = total(squares) / (12 * TILE[0] * TILE[1])


@kernel
def _look_up(brightness: Image, darkest: np.float32, per_step: np.float32, table: Image, out: Image) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            step = min(max((brightness[row, column] - darkest) * per_step, np.float32(0)), np.float32(_STEPS - 1))
            out[row, column] = table[np.uint32(step)]
