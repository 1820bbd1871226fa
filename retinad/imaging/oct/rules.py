"""The fitted rules that tell how much of the power in a patch is noise.

A rule reads the logarithm of each band's power over the noise's, and a context that holds for the whole B-scan. It
gives a share for each coefficient or each band. The logarithm of that share's odds is a line in its own power, plus a
sum of a few rectified lines in all the powers. models/training/fit.py writes the constants.
"""

import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.cosines import BAND_MEANS, BAND_OF, BANDS
from retinad.imaging.oct.noise import Noise
from retinad.imaging.oct.survey import STEPS, Steps, look_up
from retinad.kernels.compiler import inlined
from retinad.kernels.vectors import (
    PATCH,
    add_pairs,
    fma,
    join,
    load,
    load_patch,
    load_repeated,
    local,
    maximum,
    minimum,
    picker,
    rough_exp2,
    split,
    store,
    store_patch,
    zeros,
)

SHIPPED = Path(__file__).with_name("fitted.npz")
POWERS = BANDS + 4  # the bands, and then the octaves across of the tall patch
CUES = 2  # see `localise`
INPUTS = POWERS + CUES
LEAST_POWER, MOST_POWER = 0.05, 4096.0  # over the noise's; the rules were fitted between these
# Whatever a rule says, a power of 25 times the noise's is at most half noise, and a greater one soon next to none.
# So as the noise goes to 0, nothing is changed.
SURE_LOG, SURE_SLOPE = math.log2(25), 3.0

_MOST_LINES, _MOST_LOG = 16, math.log2(MOST_POWER)
_BRIGHTNESS = np.linspace(-1, 3, STEPS, dtype=np.float32)
_FIRST_BANDS = BAND_OF[::PATCH].copy()
eightfold = picker(*list(range(8)) * 8)


class Rule(NamedTuple):
    to_lines: Image  # (INPUTS, lines)
    to_bands: Image  # (lines, BANDS)
    own: Image  # (1, outputs)
    context: Image  # (numbers in the context, lines + outputs)


class Fitted(NamedTuple):
    first: Rule  # for the estimate of a B-scan alone, which tells its skew
    fusion: Rule  # for the weight of a neighbour in each band
    fine: Rule  # for the fused B-scan
    coarse: Rule  # for the cells of that estimate
    low_rank: Image  # the two constants of the weights of singular values


@cache
def load_fitted(path: Path = SHIPPED) -> Fitted:
    with np.load(path) as arrays:
        rules = (Rule(*(arrays[f"{name}.{part}"] for part in Rule._fields)) for name in Fitted._fields[:-1])
        return Fitted._make([*rules, arrays["low_rank"]])


def save_fitted(fitted: Fitted, path: Path) -> None:
    *rules, low_rank = fitted._asdict().items()
    arrays = {f"{name}.{part}": array for name, rule in rules for part, array in rule._asdict().items()}
    np.savez(path, **arrays, low_rank=low_rank[1])


def log_powers(powers: Image) -> Image:
    return np.asarray(np.log2(np.minimum(powers, MOST_POWER) + np.float32(LEAST_POWER)))


class LocalNoise(NamedTuple):
    """What a rule is told of the noise."""

    variance: Image  # of a pixel's noise, for each cell
    cues: Image  # two maps of cells, one below the other, that tell tissue from vitreous
    spectrum: Image
    context: Image  # a constant, the B-scan's mean power in each band, and the shape of the spectrum


def localise(noise: Noise, steps: Steps) -> LocalNoise:
    """The cues are the brightness and the noise's strength.

    Speckle in tissue is coarser than the detector's noise, so where the fine noise is weaker, the coarse is stronger.
    """
    strength = 3 * np.minimum(np.maximum(np.log2(noise.variances / np.float32(noise.typical)), -2), 2)
    maps = look_up(np.array([noise.variances, _BRIGHTNESS, strength]), steps)
    context = log_powers(np.concatenate([noise.bands, noise.spectrum @ BAND_MEANS]))
    context[0] = 1  # in place of the power of the patches' means, which depends on the input's offset
    return LocalNoise(maps[: len(steps)], maps[len(steps) :], noise.spectrum, context)


@inlined
def _octaves(waves: Any, per_noise: Image, down: int) -> Any:
    """For one frequency down, the mean in each octave across of the squared coefficients times `per_noise`."""
    a, b, c, d, e, f, g, h = split(waves * waves * load_repeated(per_noise, 0, PATCH * down), 8)
    return join((a, b, (c + d) * 0.5, ((e + f) + (g + h)) * 0.25))


@inlined
def _store_four(array: Image, row: int, vectors: Any) -> None:
    a, b, c, d = split(vectors, 4)
    store(array, row, 0, a)
    store(array, row + 1, 0, b)
    store(array, row + 2, 0, c)
    store(array, row + 3, 0, d)


@inlined
def measure_powers(coefficients: Image, tall: Any, per_noise: Image, powers: Image) -> None:
    """Write the POWERS of a tile, from `transform` and `transform_tall`. `per_noise` is (1, 64)."""
    for octave in range(4):
        sums, first, stop = zeros(32), (1 << octave) >> 1, 1 << octave
        for down in range(first, stop):
            sums += _octaves(load_patch(coefficients, PATCH * down, 0), per_noise, down)
        _store_four(powers, 4 * octave, sums * (1 / (stop - first)))
    _store_four(powers, BANDS, _octaves(tall, per_noise, 0))


@inlined
def by_coefficient(bands: Image, down: int) -> Any:
    """For one frequency down, each coefficient's value from the (BANDS, 8) values of the bands."""
    band = _FIRST_BANDS[down]
    third, fourth = load(bands, band + 2, 0, 8), load(bands, band + 3, 0, 8)
    return join((load(bands, band, 0, 8), load(bands, band + 1, 0, 8), third, third, fourth, fourth, fourth, fourth))


@inlined
def weigh_evidence(inputs: Image, to_lines: Image, to_bands: Image, offsets: Image, row: int, evidence: Image) -> None:
    """Write what the INPUTS say of each band. `offsets[row]` is the context times the rule's matrix for it."""
    lines = local(_MOST_LINES, 8)
    for first in range(0, len(to_bands), 8):
        sums = load_repeated(offsets, row, first)
        for each in range(INPUTS):
            value = minimum(load(inputs, each, 0, 8), _MOST_LOG)
            sums = fma(load_repeated(to_lines, each, first), eightfold(value), sums)
        store_patch(lines, first, 0, maximum(sums, 0))
    for first in range(0, BANDS, 8):
        sums = zeros(64)
        for line in range(len(to_bands)):
            sums = fma(load_repeated(to_bands, line, first), eightfold(load(lines, line, 0, 8)), sums)
        store_patch(evidence, first, 0, sums)


@inlined
def share_of_noise(logs: Any, evidence: Any, own: Image, offsets: Image, row: int, first: int) -> Any:
    """How much of a power to take for noise, for the 8 outputs from `first` on, whose own powers have these logs."""
    odds = evidence + load_repeated(offsets, row, offsets.shape[1] - own.shape[1] + first)
    odds = maximum(fma(logs, load_repeated(own, 0, first), odds), fma(logs, SURE_SLOPE, -SURE_SLOPE * SURE_LOG))
    return 1 / (1 + rough_exp2(minimum(odds, 60)))


@inlined
def patch_means(cells: Image, top: int, left: int, step: int) -> Any:
    """For each patch of the tile whose first cell this is, the mean over its four cells."""
    if step == PATCH:
        return add_pairs(load(cells, top, left, 16) + load(cells, top + 1, left, 16)) * 0.25
    upper = load(cells, top, left, 8) + load(cells, top, left + 1, 8)
    return (upper + load(cells, top + 1, left, 8) + load(cells, top + 1, left + 1, 8)) * 0.25


@inlined
def read_cues(cues: Image, top: int, left: int, step: int, inputs: Image) -> None:
    for cue in range(CUES):
        store(inputs, POWERS + cue, 0, patch_means(cues, cue * len(cues) // CUES + top, left, step))
