"""Sample the powers of a frame's cosine coefficients, in tiles spread over it, and the statistics of such a sample."""

import math

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.oct.cosines import COEFFICIENTS, LINE, transform
from retinad.imaging.oct.grid import CELL, MARGIN, TILE
from retinad.kernels.backend import CPU, Backend, Span
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import PATCH, add_pairs, dot, load, load_patch, local, picker, split, store, total

Steps = NDArray[np.uint8]
Tiles = tuple[range, range]  # their tops and their left edges

# A survey has a row for the left and for the right half of each tile: the mean power of each coefficient, and this.
BRIGHTNESS = COEFFICIENTS
RECORD = COEFFICIENTS + 1
STEPS = 64  # of brightness, from the darkest tiles to the brightest

_BRIGHTNESS_BANDS, _LEAST_IN_BAND = 8, 12
_halves_apart = picker(*(8 * row + 4 * half + lane for half in range(2) for row in range(8) for lane in range(4)))


def spread_tiles(inside: tuple[slice, slice], most: int) -> Tiles:
    """Up to about that many tiles, evenly over a frame and clear of its margins where it is large enough."""
    rows, columns = (span.stop - span.start for span in inside)
    thinning = max(rows * columns / (PATCH * TILE * most), 1) ** 0.5
    tops = range(MARGIN, MARGIN + max(rows - PATCH, 0) + 1, round(PATCH * thinning))
    return tops, range(MARGIN, MARGIN + max(columns - TILE - PATCH, 0) + 1, round(TILE * thinning))


def count_halves(tiles: Tiles) -> int:
    return 2 * len(tiles[0]) * len(tiles[1])


def survey(image: Image, tiles: Tiles, halves: Image, backend: Backend = CPU) -> None:
    tops, lefts = tiles
    backend.run(_survey, tops, lefts, image, tops.step, lefts.step, len(lefts), halves)


@kernel
def _survey(rows: Span, columns: Span, image: Image, down: int, across: int, in_row: int, halves: Image) -> None:
    work, coefficients = local(PATCH, LINE), local(COEFFICIENTS, 8)
    for top in range(*rows):
        for left in range(*columns):
            transform(image, top, left, CELL, work, coefficients)
            record = 2 * ((top - MARGIN) // down * in_row + (left - MARGIN) // across)
            for first in range(0, COEFFICIENTS, PATCH):
                waves = load_patch(coefficients, first, 0)
                powers = split(add_pairs(add_pairs(_halves_apart(waves * waves))) * 0.25, 2)
                store(halves, record, first, powers[0])
                store(halves, record + 1, first, powers[1])
            for half in range(2):
                halves[record + half, BRIGHTNESS] = total(load(coefficients, 0, 4 * half, 4) * (0.25 / PATCH))


@kernel
def weigh(halves: Image, weights: Image) -> Image:
    """For each half of a tile, a weighted sum of its powers. `weights` are (1, 64)."""
    sums = np.empty(len(halves), np.float32)
    for half in range(len(halves)):
        sums[half] = total(dot(load(halves, half, 0, COEFFICIENTS), load(weights, 0, 0, COEFFICIENTS)))
    return sums


@kernel
def steps_of(brightness: Image, darkest: float, brightest: float) -> Steps:
    """Of a 1-D array."""
    steps, per_step = np.empty(len(brightness), np.uint8), np.float32((STEPS - 1) / (brightest - darkest))
    for place in range(len(steps)):
        step = (brightness[place] - np.float32(darkest)) * per_step
        steps[place] = np.int32(min(max(step, np.float32(0)), np.float32(STEPS - 1)))
    return steps


@kernel
def look_up(curves: Image, steps: Steps) -> Image:
    """A map of each curve's values at these steps, one below the other."""
    rows, columns = steps.shape
    maps = np.empty((len(curves) * rows, columns), np.float32)
    for row in range(len(maps)):
        curve, line = curves[row // rows], steps[row % rows]
        for column in range(columns):
            maps[row, column] = curve[line[column]]
    return maps


@kernel
def curve_of_medians(values: Image, steps: Steps) -> Image:
    """For each step, on straight lines through the medians of those bands of brightness that hold enough values."""
    bands, counts = np.empty((_BRIGHTNESS_BANDS, len(values)), np.float32), np.zeros(_BRIGHTNESS_BANDS, np.int64)
    middles, curve, fullest = np.zeros(_BRIGHTNESS_BANDS, np.int64), np.ones(STEPS, np.float32), 1
    for place in range(len(values)):
        band = steps[place] * _BRIGHTNESS_BANDS // STEPS
        bands[band, counts[band]] = values[place]
        middles[band] += steps[place]
        counts[band] += 1
        fullest = max(fullest, counts[band])
    last_middle, last_median = -math.inf, 0.0
    for band in range(_BRIGHTNESS_BANDS):
        if counts[band] >= min(_LEAST_IN_BAND, fullest):
            middle, median = middles[band] / counts[band], quantile(bands[band, : counts[band]], 0.5)
            for step in range(STEPS):
                if step > last_middle:
                    curve[step] = median + (last_median - median) * max(middle - step, 0) / (middle - last_middle)
            last_middle, last_median = middle, median
    return curve


@kernel
def quantile(values: Image, share: float) -> float:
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
