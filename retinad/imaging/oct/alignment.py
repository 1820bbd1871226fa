"""Bring a B-scan's neighbours onto its grid, and measure how well they agree with it there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.cosines import BAND_MEANS, BANDS, COEFFICIENTS
from retinad.imaging.oct.grid import CELL, TILE
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.registration import register, similarity
from retinad.imaging.oct.rules import log_powers
from retinad.imaging.oct.survey import BRIGHTNESS, RECORD, count_halves, quantile, spread_tiles, survey
from retinad.imaging.oct.warp import LARGEST_DIFFERENCE, subtract_aligned
from retinad.kernels.backend import CPU, Backend
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import fma, load, local, store, zeros
from retinad.kernels.workspace import Allocate

_MOST_TILES = 128
_MIN_SIMILARITY = 0.7
_MAX_GAIN = 2.0**24


class Aligned(NamedTuple):
    """Each holds that of one neighbour below that of another."""

    differences: Image  # the registered neighbour less the target
    row_sums: Image  # of the differences
    surveys: Image  # of the differences

    @staticmethod
    def of_size(allocate: Allocate, count: int, rows: int, columns: int, halves: int) -> "Aligned":
        return Aligned(
            *map(allocate, [(count * rows, columns), (count * rows // CELL, columns), (count * halves, RECORD)])
        )


def align(target: BScan, neighbours: Sequence[BScan], backend: Backend = CPU) -> tuple[Aligned, int]:
    """A blink or an unrelated frame is left out, so the number of the others is returned too.

    The result is in the backend's memory, and lasts until this thread's next one.
    """
    (rows, columns), tiles, count = target.pixels.shape, spread_tiles(target.inside, _MOST_TILES), 0
    halves, room = count_halves(tiles), max(len(neighbours), 4)  # the same at a scan's ends as in its middle
    work, noise = (
        backend.workspace(Aligned.of_size, room, rows, columns, halves),
        target.noise.typical * target.noise.coarse,
    )
    for neighbour in neighbours:
        gain = neighbour.unit / target.unit
        if 1 / _MAX_GAIN < gain < _MAX_GAIN and bool(neighbour.logarithm) == bool(target.logarithm):
            motion = register(target.landmarks, neighbour.landmarks, gain)
            if similarity(target.landmarks, neighbour.landmarks, motion, gain, noise) >= _MIN_SIMILARITY:
                own = Aligned(*(each[count * len(each) // room : (count + 1) * len(each) // room] for each in work))
                subtract_aligned(
                    neighbour.measured, motion, gain, target.measured, own.differences, own.row_sums, backend
                )
                survey(own.differences, tiles, own.surveys, backend)
                count += 1
    return work, count


def registered(target: BScan, other: BScan) -> Image | None:
    """`other` on the target's grid, with the target's pixels where it has none; or None if `align` leaves it out."""
    if other is target:
        return target.pixels
    aligned, count = align(target, [other])
    difference = aligned.differences[: len(target.pixels)]
    return np.where(difference < UNSEEN, target.pixels + difference, target.pixels) if count else None


def measure_agreement(target: BScan, aligned: Aligned, count: int, backend: Backend = CPU) -> Image:
    """The context of each neighbour: the target's, and the mean and the median power of the difference in each band."""
    tops, lefts = tiles = spread_tiles(target.inside, _MOST_TILES)
    halves, variance = backend.fetch(aligned.surveys[: count * count_halves(tiles)], target.local.variance)
    noise = 4 * variance[np.array(tops)[:, None] // CELL + 1, (np.array(lefts) + TILE // 2) // CELL].ravel()
    contexts = np.empty((count, 4 * BANDS), np.float32)
    contexts[:, : 2 * BANDS] = target.local.context
    contexts[:, 2 * BANDS :] = log_powers(_band_powers(halves, noise, BAND_MEANS / target.local.spectrum[:, None]))
    return contexts


@kernel
def _band_powers(halves: Image, noise: Image, to_bands: Image) -> Image:
    """For each neighbour, the mean and the median of each band's power over the noise, in the tiles that it shows."""
    powers = np.ones((len(halves) // (2 * len(noise)), 2 * BANDS), np.float32)
    ratios, of_tile = np.empty((BANDS, len(noise)), np.float32), local(1, BANDS)
    for neighbour in range(len(powers)):
        seen, sums = 0, zeros(BANDS)
        for tile in range(len(noise)):
            left, bands = 2 * (neighbour * len(noise) + tile), zeros(BANDS)
            if halves[left, BRIGHTNESS] + halves[left + 1, BRIGHTNESS] < LARGEST_DIFFERENCE:
                for each in range(COEFFICIENTS):
                    bands = fma(load(to_bands, each, 0, BANDS), halves[left, each] + halves[left + 1, each], bands)
                store(of_tile, 0, 0, bands / noise[tile])
                for band in range(BANDS):
                    ratios[band, seen] = of_tile[0, band]
                seen, sums = seen + 1, sums + load(of_tile, 0, 0, BANDS)
        if seen:
            store(powers, neighbour, 0, sums / seen)
            for band in range(BANDS):
                powers[neighbour, BANDS + band] = quantile(ratios[band, :seen], 0.5)
    return powers
