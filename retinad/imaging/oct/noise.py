"""Measure a B-scan's noise from the B-scan alone: its spectrum, and how its strength changes with the brightness.

Anatomy can only add power. So the strength comes from the median tile and from detail that layers do not reach, and
the spectrum from the tiles that look most like noise alone.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.oct.cosines import BAND_MEANS, COEFFICIENTS
from retinad.imaging.oct.grid import TILE
from retinad.imaging.oct.survey import (
    BRIGHTNESS,
    RECORD,
    STEPS,
    Steps,
    count_halves,
    curve_of_medians,
    quantile,
    spread_tiles,
    steps_of,
    survey,
    weigh,
)
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import PATCH, load, store, zeros

FLOOR = 1e-15  # the variance of a frame without noise, for pixels no larger than 1
WHITE = np.ones(COEFFICIENTS, np.float32)  # a spectrum
UNSEEN = 1e9  # stands for a pixel that a frame does not have

_MOST_TILES = 448
_DOWN, _ACROSS = np.divmod(np.arange(COEFFICIENTS), PATCH)
_COARSE, _FINE, _FINEST = (
    (chosen / chosen.sum()).astype(np.float32)[None]
    for chosen in (
        (_DOWN + _ACROSS >= 1) & (_DOWN + _ACROSS <= 3),
        (_DOWN >= 1) & (_ACROSS >= 2) & (_DOWN + _ACROSS >= 6),
        (_DOWN >= 4) & (_ACROSS >= 4) & (_DOWN + _ACROSS >= 10),
    )
)
_FINEST_MARGIN, _LEAST_OF_FINE = 1.15, 0.4
_QUIET = 0.3  # the share of the tiles that are taken to hold only noise
_OUTLIER = 2.5  # times the median power, at which a tile is not quiet after all
_COUPLING = 0.6  # how far speckle's spectrum on a log scale can exceed a separable one
_FAINT = 0.035  # of the frame's contrast; raw speckle's deviation is several times that
_PAIRS = 4  # of pixels two columns apart, in each half of a tile
_PAIR_GAINS = (4 * np.sin(np.pi * _ACROSS / PATCH) ** 2 / COEFFICIENTS).astype(np.float32)  # of their difference
_PAIR_MARGIN = 2.2 / 0.455  # the median of a squared Gaussian is 0.455, and speckle has heavier tails


class Noise(NamedTuple):
    spectrum: Image  # the variance of each cosine coefficient, over that of a pixel
    variances: Image  # of a pixel, at each step of brightness
    darkest: float
    brightest: float
    typical: float  # the variance of a pixel in the median tile
    bands: Image  # the frame's mean power in each band, over the noise's

    @property
    def coarse(self) -> float:
        """The spectrum at its lowest frequencies: how much harder than white noise it is to smooth away."""
        return float(self.spectrum[1] + self.spectrum[PATCH] + self.spectrum[PATCH + 1]) / 3

    def times(self, factor: float) -> "Noise":
        """With its variance multiplied. `bands` stay as measured, or the rules would read the true level from them."""
        return self._replace(variances=self.variances * factor, typical=self.typical * factor)

    def at_most(self, other: "Noise") -> "Noise":
        """No stronger at any brightness than another estimate for the same frame."""
        variances = np.minimum(self.variances, other.variances)
        return self._replace(variances=variances, typical=min(self.typical, other.typical))

    def steps(self, cells: Image) -> Steps:
        """The step of brightness at each cell of the frame."""
        brightness = np.asarray(cv2.GaussianBlur(cells, (5, 3), 0), np.float32).ravel()
        return steps_of(brightness, self.darkest, self.brightest).reshape(cells.shape)


def estimate_noise(pixels: Image, inside: tuple[slice, slice], clipped: tuple[float, float] = (-1.0, 1.0)) -> Noise:
    """Pixels are no larger than 1. Tiles that are blank, or hold a pixel that is UNSEEN, are left out.

    `clipped` are the values at which the instrument may have cut the noise off.
    """
    tiles = spread_tiles(inside, _MOST_TILES)
    surveyed = np.empty((count_halves(tiles), RECORD), np.float32)
    survey(pixels, tiles, surveyed)
    halves, numbers, darkest, brightest = _keep_usable(surveyed)
    if not len(halves):
        return Noise(WHITE, np.full(STEPS, FLOOR, np.float32), 0.0, 1.0, FLOOR, WHITE @ BAND_MEANS)
    steps = steps_of(halves[:, BRIGHTNESS].copy(), darkest, brightest)
    fine = curve_of_medians(weigh(halves, _FINE), steps)
    quiet, of_all = _mean_powers(halves, fine.take(steps))
    spectrum = _without_texture(quiet)
    # Texture reaches the finest detail least, but there the noise is hardest to measure if it has a coarse grain.
    finest = curve_of_medians(weigh(halves, _FINEST), steps) * (_FINEST_MARGIN / (_FINEST @ spectrum))
    # The edges of a drawing are fine detail too. Noise differs from them in that it leaves no pixel out.
    pairs = curve_of_medians(*_square_pairs(pixels, np.array(tiles[0]), np.array(tiles[1]), numbers, steps, *clipped))
    most = np.minimum(fine, pairs * (_PAIR_MARGIN / (spectrum @ _PAIR_GAINS)))
    variances = np.maximum(np.minimum(np.maximum(finest, _LEAST_OF_FINE * fine), most), FLOOR)
    typical = quantile(variances.take(steps), 0.5)
    spectrum = _without_faint_grain(spectrum, typical / (brightest - darkest) ** 2)
    scale, bands = float(spectrum.sum()) / COEFFICIENTS, of_all / spectrum @ BAND_MEANS
    return Noise(spectrum / scale, variances * scale, darkest, brightest, typical * scale, bands)


def _without_faint_grain(spectrum: Image, per_contrast: float) -> Image:
    """Grain that is faint beside the frame's contrast is texture, or what an instrument's own averaging left.

    `per_contrast` turns the spectrum into shares of the squared contrast. What is white stays, however faint.
    """
    white, strength = (_FINEST @ spectrum).item(), (_COARSE @ spectrum).item() * per_contrast / _FAINT**2
    grain = np.maximum(spectrum - white, 0) * (1 - 1 / (1 + strength**2))
    return np.asarray(np.minimum(spectrum, white * _FINEST_MARGIN + grain))


@kernel
def _without_texture(measured: Image) -> Image:
    """Bound a spectrum by the one that its finest detail implies.

    Speckle's grain shows in the power down of the finest detail across, and the other way round. Texture is coarse
    both ways, so it adds to neither.
    """
    logs, spectrum, fall = np.empty((PATCH, PATCH)), np.empty(COEFFICIENTS, np.float32), 0.0
    for place in range(COEFFICIENTS):
        logs[place // PATCH, place % PATCH] = math.log(max(measured[place], 1e-4))
    for column in range(3, PATCH):
        fall += max(logs[1, column] - logs[2, column], 0) / 5
    for column in range(PATCH):  # power that only vertical stripes have is that of shadows
        logs[0, column] = min(logs[0, column], logs[1, column] + 0.6 * fall)
    finest = logs[5:, 5:].sum() / 9
    for place in range(COEFFICIENTS - 1, -1, -1):
        row, column = divmod(place, PATCH)
        down, across = logs[row, 5:].sum() / 3 - finest, logs[5:, column].sum() / 3 - finest
        bound = math.exp(finest + down + across + _COUPLING * math.sqrt(max(down, 0) * max(across, 0)))
        spectrum[place] = min(math.exp(logs[row, column]), 1.1 * bound)
    # The patches' means are brightness, so their noise is inferred from the waves beside them.
    beside = spectrum[1] * spectrum[PATCH] / spectrum[PATCH + 1]
    spectrum[0] = min(bound, beside, 1.8 * max(spectrum[1], spectrum[PATCH]))
    return spectrum


@kernel
def _keep_usable(halves: Image) -> tuple[Image, NDArray[np.int64], float, float]:
    """The halves of the tiles that are neither blank nor UNSEEN, their numbers, and their range of brightness."""
    fine, numbers, count = weigh(halves, _FINE.copy()), np.empty(len(halves), np.int64), 0
    darkest, brightest = math.inf, -math.inf
    for left in range(0, len(halves), 2):
        is_seen = max(halves[left, BRIGHTNESS], halves[left + 1, BRIGHTNESS]) < 2
        if is_seen and min(fine[left], fine[left + 1]) > 10 * FLOOR:
            for half in range(left, left + 2):
                brightness = halves[half, BRIGHTNESS]
                darkest, brightest = min(darkest, brightness), max(brightest, brightness)
                store(halves, count, 0, load(halves, half, 0, RECORD))
                numbers[count], count = half, count + 1
    return halves[:count], numbers[:count], darkest, max(brightest, darkest + 1e-6)


@kernel
def _square_pairs(
    pixels: Image,
    tops: NDArray[np.int64],
    lefts: NDArray[np.int64],
    numbers: NDArray[np.int64],
    steps: Steps,
    black: float,
    white: float,
) -> tuple[Image, Steps]:
    """The squared differences of the pairs that were not both clipped, and the step of brightness of each."""
    squares, their_steps = np.empty(_PAIRS * len(steps), np.float32), np.empty(_PAIRS * len(steps), np.uint8)
    count = 0
    for half in range(len(steps)):
        row, column = divmod(numbers[half] // 2, len(lefts))
        left = lefts[column] + numbers[half] % 2 * TILE // 2
        for pair in range(_PAIRS):
            one, other = (
                pixels[tops[row] + 2 * pair, left + 4 * pair],
                pixels[tops[row] + 2 * pair, left + 4 * pair + 2],
            )
            squares[count], their_steps[count] = (one - other) ** 2, steps[half]
            count += max(one, other) > black and min(one, other) < white
    return squares[:count], their_steps[:count]


@kernel
def _mean_powers(halves: Image, expected: Image) -> tuple[Image, Image]:
    """Over what is `expected` of each half: for the quiet ones, and for all.

    A half is chosen by the tile's other half, since choosing it by its own noise would favour weak noise.
    """
    coarse, fine = weigh(halves, _COARSE.copy()), weigh(halves, _FINE.copy())
    for half in range(len(halves)):
        coarse[half] /= expected[half]
    quiet, chosen, count = quantile(coarse, _QUIET), np.empty_like(coarse), 0
    for half in range(len(halves)):
        chosen[count] = coarse[half]
        count += coarse[half ^ 1] <= quiet
    most, count = _OUTLIER * quantile(chosen[:count], 0.5), 0
    of_quiet, of_all, means = zeros(COEFFICIENTS), zeros(COEFFICIENTS), np.empty((2, COEFFICIENTS), np.float32)
    for half in range(len(halves)):
        powers = load(halves, half, 0, COEFFICIENTS) * (1 / expected[half])
        of_all += powers
        if coarse[half ^ 1] <= quiet and coarse[half] <= most and fine[half] <= 2 * _OUTLIER * expected[half]:
            of_quiet, count = of_quiet + powers, count + 1
    store(means, 0, 0, of_quiet * (1 / count) if count else of_all * (1 / len(halves)))
    store(means, 1, 0, of_all * (1 / len(halves)))
    return means[0], means[1]
