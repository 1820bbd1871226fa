"""Estimate the noise of one frame: how strong it is at each brightness, and how much it is correlated."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.filters import average_cells
from retinad.kernels.backend import CPU
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import Integer, fma, load, total, zeros

_ROWS = 4  # of a tile, which is 16 columns wide
_LAG = np.int64(2)  # far enough apart for the noise of two pixels to be nearly independent
_MEDIAN_TO_MEAN = 1.03  # of a tile's variance, in Gaussian noise
_BANDS = 8
_MIN_TILES = 8  # in a band of brightness, for its median to be trusted
_QUIET = 0.2  # the share of the tiles that are taken to hold only noise
_STEPS = 64
_WHOLE = np.ones((1, 1), np.float32)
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

    @property
    def per_step(self) -> float:
        """Turns a difference in brightness into a number of steps."""
        return (_STEPS - 1) / (self.brightest - self.darkest)


class Correlation(NamedTuple):
    """Factors for the variances of `Noise`, which are too low where nearby pixels share their noise."""

    pixel: float  # gives the variance of one pixel
    smooth: float  # gives the variance of the white noise of which a smoothing filter would leave as much


def estimate_noise(image: Image, share: Image = _WHOLE) -> Noise:
    """Take the median variance of the tiles in each band of brightness. Pixels are no larger than 1.

    Blank tiles, such as a filled border or a saturated area, are left out. `share` is for an average of frames: it
    says, for each 2x2 cell, how much of one frame's variance is expected to be left, and is divided out.
    """
    variances = np.empty(_STEPS, np.float32)
    return Noise(variances, *_measure_curve(image, share, variances))


def measure_correlation(image: Image) -> Correlation:
    """Measure again with wider differences, and on the means of 2x2 and of 4x4 pixels.

    The trend of the means is continued for half a step. The quietest tiles speak for each size, because in the
    others structure would pass for noise.
    """
    cells, blocks = (CPU.scratch(f"noise {side}", (len(image) // side, image.shape[1] // side)) for side in (2, 4))
    near, wide, cell, block = _measure_scales(image, cells, blocks)
    if not min(near, wide, cell, block):
        return Correlation(1, 1)
    smooth = min(max(block / near * math.sqrt(block / cell), 1), _MAX_CORRELATION)
    return Correlation(min(max(wide / near, 1), smooth), smooth)


@kernel
def _measure_curve(image: Image, share: Image, variances: Image) -> tuple[float, float, float, bool]:
    """Write the `variances` of a `Noise`, and return its other fields."""
    brightness, variance, blanks = _measure_tiles(image, _LAG, share)
    if not len(variance):
        variances.fill(FLOOR)
        return 0.0, 1.0, FLOOR, True
    darkest, typical = _quantile(brightness, 0.005), _quantile(variance, 0.5)
    brightest = max(_quantile(brightness, 0.995), darkest + 1e-7)
    places, medians = _band_medians(brightness, variance, darkest, brightest)
    variances.fill(medians[0] if len(places) else typical)
    for band in range(1, len(places)):  # straight lines between the bands, where np.interp takes seconds to compile
        for step in range(_STEPS):
            part = min((step / (_STEPS - 1) - places[band - 1]) / (places[band] - places[band - 1]), 1.0)
            if part > 0:
                variances[step] = medians[band - 1] * (1 - part) + medians[band] * part
    return darkest, brightest, typical, blanks > 0


@kernel
def _measure_scales(image: Image, cells: Image, blocks: Image) -> tuple[float, float, float, float]:
    for larger, smaller in ((image, cells), (cells, blocks)):
        average_cells((0, smaller.shape[0], 1), (0, smaller.shape[1], 8), larger, smaller)
    near, wide = _quiet_variance(image, _LAG), _quiet_variance(image, 2 * _LAG)
    return near, wide, 4 * _quiet_variance(cells, _LAG), 16 * _quiet_variance(blocks, _LAG)


@kernel
def _quiet_variance(image: Image, lag: Integer) -> float:
    """0 if there are too few tiles to tell."""
    variance = _measure_tiles(image, lag, _WHOLE.copy())[1]
    return _quantile(variance, _QUIET) if len(variance) >= _MIN_TILES // 2 else 0.0


@kernel
def _measure_tiles(image: Image, lag: Integer, share: Image) -> tuple[Image, Image, int]:
    """The brightness and the variance of each tile that is not blank, and the number that are.

    The variance is that of a first difference down of second differences across, which layers barely reach.
    """
    tops, lefts = range(0, len(image) - lag - _ROWS + 1, _ROWS), range(0, image.shape[1] - 2 * lag - 15, 16)
    tiles, count = np.empty((2, len(tops) * len(lefts)), np.float32), 0
    for top in tops:
        for left in lefts:
            sums, squares = zeros(16), zeros(16)
            for row in range(top, top + _ROWS):
                mixed = zeros(16)
                for line in (row, row + lag):
                    middle = load(image, line, left + lag, 16)
                    mixed = fma(middle, -2, load(image, line, left, 16) + load(image, line, left + 2 * lag, 16)) - mixed
                    sums += middle
                squares = fma(mixed, mixed, squares)
            expected = share[top // 2 + 1, left // 2 + 4] if share.size > 1 else share[0, 0]
            tiles[0, count] = total(sums * (1 / (2 * _ROWS * 16)))
            tiles[1, count] = total(squares * (_MEDIAN_TO_MEAN / (12 * _ROWS * 16))) / expected
            count += tiles[1, count] > FLOOR
    return tiles[0, :count], tiles[1, :count], tiles.shape[1] - count


@kernel
def _band_medians(brightness: Image, variance: Image, darkest: float, brightest: float) -> tuple[Image, Image]:
    """For each band with enough tiles, their mean brightness from 0 to 1, and their median variance."""
    bands, counts = np.empty((_BANDS, len(variance)), np.float32), np.zeros(_BANDS, np.int64)
    places, medians = np.zeros(_BANDS, np.float32), np.zeros(_BANDS, np.float32)
    for tile in range(len(variance)):
        place = min(max((brightness[tile] - darkest) / (brightest - darkest), 0.0), 0.999)
        band = int(place * _BANDS)
        bands[band, counts[band]] = variance[tile]
        places[band] += place
        counts[band] += 1
    trusted = 0
    for band in range(_BANDS):
        if counts[band] >= _MIN_TILES:
            places[trusted] = places[band] / counts[band]
            medians[trusted] = _quantile(bands[band, : counts[band]], 0.5)
            trusted += 1
    return places[:trusted], medians[:trusted]


@kernel
def _quantile(values: Image, share: float) -> float:
    """Quickselect, without branches on the values. `np.partition` is as quick, but many small calls hold the GIL."""
    rank, count = int(share * len(values)), len(values)
    lower, higher = np.empty(count, np.float32), np.empty(count, np.float32)
    while True:
        pivot, below, above = values[count * 3 // 8], 0, 0
        for index in range(count):
            value = values[index]
            lower[below] = higher[above] = value
            below += value < pivot
            above += value > pivot
        if rank < below:
            values, count = lower, below
        elif rank >= count - above:
            values, count, rank = higher, above, rank - (count - above)
        else:
            return float(pivot)
