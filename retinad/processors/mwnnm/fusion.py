"""Average a B-scan with its registered neighbours, where they show the same thing (equations 5.6 and 5.7)."""

from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.kernels.backend import Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, fma, load, repeat, store, where_less, zeros
from retinad.processors.mwnnm.structure import UNKNOWN, Probe, Window, find_structure

# The limits are in standard errors of one frame; the difference of two has 1.4 times as much noise.
_PROBE = Probe(
    windows=(Window(1.0, 1.0, 0, 4.1), *(Window(4.2, 0.45, degrees, 5.5) for degrees in (-13, 0, 13))),
    certain=1.5,
    spread=(0.55, 0.6),
)
_NO_WEIGHT = 0.35  # the finding at which a neighbour's weight reaches 0
_UNSEEN = 1.1  # a finding beyond this comes from UNKNOWN


class Fusion(NamedTuple):
    """The mean, and two maps of its 2x2 cells."""

    image: Image
    noise_share: Image  # how much of one frame's noise variance is left
    dissent: Image  # from 0 to 1, how surely every neighbour that was seen there differs


def fuse(target: Image, differences: Image, cells: Image, variance: Image, backend: Backend) -> Fusion:
    """`differences` and `cells` are from `aligned_differences`. `variance` is that of the target's noise, by cell."""
    found = find_structure(cells, variance, _PROBE, backend)
    fusion = Fusion(
        backend.scratch("fused", target.shape),
        backend.scratch("noise share", variance.shape),
        backend.scratch("dissent", variance.shape),
    )
    witness = min(len(found) // len(variance) / 4, 1) ** 0.2  # fewer neighbours all differ by chance more often
    backend.run(_average, *places(variance, 8), target, differences, found, np.float32(witness), *fusion)
    return fusion


@kernel
def _average(
    rows: Span,
    columns: Span,
    target: Image,
    differences: Image,
    found: Image,
    witness: np.float32,
    mean: Image,
    noise_share: Image,
    dissent: Image,
) -> None:
    """Equation 5.6, as the target plus the weighted mean of the differences.

    The weight of equation 5.7 is exactly 1 within the noise, and exactly 0 well beyond it.
    """
    for row in range(*rows):
        for column in range(*columns):
            weights, squares, least = zeros(8) + 1, zeros(8) + 1, zeros(8) + UNKNOWN
            upper, lower = zeros(16), zeros(16)
            for other in range(row, len(found), len(dissent)):
                unlike = load(found, other, column, 8)
                weight = clip(1 - unlike * (1 / _NO_WEIGHT), 0, 1)
                weights, squares = weights + weight, fma(weight, weight, squares)
                least = where_less(unlike, least, unlike, least)
                upper = fma(load(differences, 2 * other, 2 * column, 16), repeat(weight), upper)
                lower = fma(load(differences, 2 * other + 1, 2 * column, 16), repeat(weight), lower)
            own = 1 / weights
            store(noise_share, row, column, squares * own * own)
            store(dissent, row, column, where_less(least, _UNSEEN, clip(least * (1 / _NO_WEIGHT), 0, 1) * witness, 0))
            for line, sums in ((2 * row, upper), (2 * row + 1, lower)):
                store(mean, line, 2 * column, fma(sums, repeat(own), load(target, line, 2 * column, 16)))
