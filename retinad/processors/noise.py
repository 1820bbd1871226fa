"""Estimate the noise of one frame: how strong it is at each brightness, and how much it is correlated."""

from dataclasses import dataclass

import numpy as np

from retinad.processors.base import Image
from retinad.processors.filters import halve
from retinad.processors.vectors import fma, kernel, load, total, zeros

TILE = (4, 16)  # rows and columns
_LAG = 2  # far enough apart for the noise of two pixels to be nearly independent
_MEDIAN_TO_MEAN = 1.03  # of a tile's variance, in Gaussian noise
_BANDS = 8
_MIN_TILES = 8  # in a band of brightness, for its median to be trusted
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
    brightness, variance = _measure_tiles(image)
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


def correlation_gain(image: Image) -> float:
    """How many times more variance a smoothing filter leaves of this noise than it would of white noise.

    Averaging 2x2 and then 4x4 pixels shows the trend, which is continued for half a step. The quietest tiles speak
    for each size, because in the others structure would pass for noise.
    """
    cells = halve(image, "noise cells")
    quiet = []
    for area, level in ((1, image), (4, cells), (16, halve(cells, "noise blocks"))):
        variance = _measure_tiles(level)[1]
        if not (variance > FLOOR).any():
            return 1.0
        quiet.append(area * _quantile(variance[variance > FLOOR], 0.25))
    pixel, cell, block = quiet
    return float(np.clip(block / pixel * np.sqrt(block / cell), 1, _MAX_CORRELATION))


def _quantile(values: Image, share: float) -> float:
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])


def _measure_tiles(image: Image) -> tuple[Image, Image]:
    rows, columns = (max(size - _LAG, 0) // side for size, side in zip(image.shape, TILE, strict=True))
    brightness, variance = np.empty((2, rows, columns), np.float32)
    _mixed_differences(image, brightness, variance)
    return brightness, variance


@kernel
def _mixed_differences(image: Image, brightness: Image, variance: Image) -> None:
    """Measure each tile by differences both down and across, which level layers and upright shadows do not reach."""
    for tile_row in range(variance.shape[0]):
        for tile_column in range(variance.shape[1]):
            column = tile_column * TILE[1]
            sums, squares = zeros(16), zeros(16)
            for row in range(tile_row * TILE[0], (tile_row + 1) * TILE[0]):
                pixels, below = load(image, row, column, 16), load(image, row + _LAG, column, 16)
                mixed = (pixels - load(image, row, column + _LAG, 16)) - (
                    below - load(image, row + _LAG, column + _LAG, 16)
                )
                sums += pixels + below
                squares = fma(mixed, mixed, squares)
            brightness[tile_row, tile_column] = total(sums) / (2 * TILE[0] * TILE[1])
            variance[tile_row, tile_column] = total(squares) / (4 * TILE[0] * TILE[1])


@kernel
def _look_up(brightness: Image, darkest: np.float32, per_step: np.float32, table: Image, out: Image) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            step = min(max((brightness[row, column] - darkest) * per_step, np.float32(0)), np.float32(_STEPS - 1))
            out[row, column] = table[np.uint32(step)]
