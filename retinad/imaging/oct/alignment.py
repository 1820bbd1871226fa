"""Bring a B-scan's neighbours onto its grid, and measure how well they agree with it there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.cosines import BAND_MEANS, BANDS
from retinad.imaging.oct.grid import CELL, TILE
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.registration import register, similarity
from retinad.imaging.oct.rules import log_powers
from retinad.imaging.oct.survey import BRIGHTNESS, RECORD, count_halves, spread_tiles, survey
from retinad.imaging.oct.warp import LARGEST_DIFFERENCE, subtract_aligned
from retinad.kernels.backend import CPU, Backend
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
    noise = 4 * variance[np.array(tops)[:, None] // CELL + 1, (np.array(lefts) + TILE // 2) // CELL].reshape(-1, 1)
    both = (halves[::2] + halves[1::2]).reshape(count, len(noise), RECORD)
    ratios = both[..., :BRIGHTNESS] @ (BAND_MEANS / target.local.spectrum[:, None]) / noise
    powers = np.ones((count, 2 * BANDS), np.float32)
    for neighbour, seen in enumerate(both[..., BRIGHTNESS] < LARGEST_DIFFERENCE):
        if len(ranked := np.sort(ratios[neighbour, seen].T).T):
            powers[neighbour] = np.concatenate([ranked.sum(axis=0) / len(ranked), ranked[len(ranked) // 2]])
    return np.concatenate([target.local.context[None].repeat(count, axis=0), log_powers(powers)], axis=1)
