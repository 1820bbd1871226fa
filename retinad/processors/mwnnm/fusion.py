"""Average a B-scan with its registered neighbours, where they show the same thing (equations 5.6 and 5.7)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from retinad.processors.base import Image
from retinad.processors.mwnnm.backend import KERNELS, Backend, Namespace, array_form_of, cell_pixels, per_pixel
from retinad.processors.mwnnm.frame import Frame
from retinad.processors.mwnnm.structure import UNKNOWN, Probe, Window, find_structure
from retinad.processors.registration import register, similarity
from retinad.processors.vectors import clip, fma, kernel, load, repeat, store, where_less

# The limits are in standard errors of one frame; the difference of two has 1.4 times as much noise.
_PROBE = Probe(
    windows=(Window(1.0, 1.0, 0, 4.1), *(Window(4.2, 0.45, degrees, 5.5) for degrees in (-13, 0, 13))),
    certain=1.5,
    spread=(0.55, 0.6),
)
_NO_WEIGHT = 0.35  # the finding at which a neighbour's weight reaches 0
_UNSEEN = 1.1  # a finding beyond this comes from UNKNOWN
_MIN_SIMILARITY = 0.7
_MAX_GAIN = 2.0**24


class Fusion(NamedTuple):
    """The mean, and two maps of its 2x2 cells."""

    image: Image
    noise_share: Image  # how much of one frame's noise variance is left
    dissent: Image  # from 0 to 1, how surely every neighbour that was seen there differs


def fuse(target: Frame, neighbours: Iterable[Frame], variance: Image, backend: Backend) -> Fusion:
    """`variance` is that of the target's noise, for each cell."""
    fusion = Fusion(
        backend.scratch("fused", target.pixels.shape, fill=0),
        backend.scratch("noise share", variance.shape, fill=1),
        backend.scratch("dissent", variance.shape, fill=UNKNOWN),
    )
    weights = backend.scratch("weights", variance.shape, fill=1)
    used = 0
    for other in neighbours:
        if (difference := aligned_difference(target, other, backend)) is not None:
            found = find_structure(backend.halve(difference, "cells"), variance, _PROBE, backend)
            backend.run(_accumulate, difference, found, weights, *fusion)
            used += 1
    witness = min(used / 4, 1) ** 0.2  # fewer neighbours all differ by chance more often
    backend.run(_normalise, target.pixels, np.float32(witness), weights, *fusion)
    return fusion


def aligned_difference(target: Frame, other: Frame, backend: Backend = KERNELS) -> Image | None:
    """The registered neighbour less the target, or None for a blink or an unrelated frame."""
    gain = other.unit / target.unit
    motion = register(target.landmarks, other.landmarks)
    alike = similarity(target.landmarks, other.landmarks, motion, gain, target.noise.typical * target.noise_gain)
    if alike < _MIN_SIMILARITY or not 1 / _MAX_GAIN < gain < _MAX_GAIN:
        return None
    return backend.subtract_aligned(other.measured, motion, gain, target.pixels)


@kernel
def _accumulate(difference: Image, found: Image, weights: Image, sums: Image, squares: Image, dissent: Image) -> None:
    """Equation 5.7, with a weight that is exactly 1 within the noise and exactly 0 well beyond it."""
    for row in range(found.shape[0]):
        for column in range(0, found.shape[1], 8):
            unlike, least = load(found, row, column, 8), load(dissent, row, column, 8)
            weight = clip(1 - unlike * (1 / _NO_WEIGHT), 0, 1)
            store(dissent, row, column, where_less(unlike, least, unlike, least))
            store(weights, row, column, load(weights, row, column, 8) + weight)
            store(squares, row, column, fma(weight, weight, load(squares, row, column, 8)))
            for line in range(2 * row, 2 * row + 2):
                added = fma(load(difference, line, 2 * column, 16), repeat(weight), load(sums, line, 2 * column, 16))
                store(sums, line, 2 * column, added)


@array_form_of(_accumulate)
def _accumulate_arrays(
    xp: Namespace, difference: Image, found: Image, weights: Image, sums: Image, squares: Image, dissent: Image
) -> None:
    weight = xp.clip(1 - found / _NO_WEIGHT, 0, 1)
    xp.minimum(found, dissent, out=dissent)
    weights += weight
    squares += weight * weight
    sums += (cell_pixels(difference) * per_pixel(weight)).reshape(sums.shape)


@kernel
def _normalise(target: Image, witness: np.float32, weights: Image, sums: Image, squares: Image, dissent: Image) -> None:
    """Equation 5.6, as the target plus the weighted mean of the differences."""
    for row in range(weights.shape[0]):
        for column in range(0, weights.shape[1], 8):
            own, least = 1 / load(weights, row, column, 8), load(dissent, row, column, 8)
            store(squares, row, column, load(squares, row, column, 8) * own * own)
            store(dissent, row, column, where_less(least, _UNSEEN, clip(least * (1 / _NO_WEIGHT), 0, 1) * witness, 0))
            for line in range(2 * row, 2 * row + 2):
                mean = fma(load(sums, line, 2 * column, 16), repeat(own), load(target, line, 2 * column, 16))
                store(sums, line, 2 * column, mean)


@array_form_of(_normalise)
def _normalise_arrays(
    xp: Namespace, target: Image, witness: np.float32, weights: Image, sums: Image, squares: Image, dissent: Image
) -> None:
    squares /= weights * weights
    dissent[...] = xp.where(dissent < _UNSEEN, xp.clip(dissent / _NO_WEIGHT, 0, 1) * witness, 0)
    sums[...] = target + (cell_pixels(sums) / per_pixel(weights)).reshape(sums.shape)
