"""Average a B-scan with its registered neighbours, each as far as it agrees (equations 5.6 and 5.7 of the thesis).

The weight is set for each patch and each band. So repeats count fully, and B-scans that lie far apart count only at the
coarse scales and in the places where they show the same.
"""

from typing import Any, NamedTuple

from retinad.arrays import Image
from retinad.imaging.oct import cosines, rules
from retinad.imaging.oct.alignment import Aligned, measure_agreement
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.cosines import BANDS, COEFFICIENTS, LINE, TALL
from retinad.imaging.oct.grid import CELL, left_edge, tiles
from retinad.imaging.oct.rules import INPUTS, LEAST_POWER, POWERS, Rule
from retinad.imaging.oct.warp import LARGEST_DIFFERENCE
from retinad.kernels.backend import Backend, Span
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import (
    PATCH,
    add_pairs,
    fma,
    load,
    load_patch,
    local,
    maximum,
    prefetch,
    rough_log2,
    split,
    store,
    store_patch,
    where_less,
    zeros,
)
from retinad.kernels.workspace import Allocate


class Fused(NamedTuple):
    mean: Image
    shares: Image  # of one B-scan's noise that is left: a row for each band of each row of patches

    @staticmethod
    def of_size(allocate: Allocate, rows: int, columns: int) -> "Fused":
        return Fused(allocate((rows, columns)), allocate((BANDS * rows // PATCH, columns // PATCH + 8)))


def fuse(target: BScan, aligned: Aligned, count: int, rule: Rule, backend: Backend) -> Fused:
    """With the first `count` of the aligned neighbours. The result lasts until this thread's next one."""
    fused, noise = backend.workspace(Fused.of_size, *target.pixels.shape), target.local
    images = target.pixels, aligned.differences, aligned.row_sums, noise.variance, noise.cues
    tables = (0.5 / noise.spectrum)[None], *rule[:3], measure_agreement(target, aligned, count, backend) @ rule.context
    backend.run(_fuse, *tiles(fused.mean, PATCH), *images, *tables, *fused)
    return fused


@kernel
def _fuse(
    rows: Span,
    columns: Span,
    target: Image,
    differences: Image,
    row_sums: Image,
    variance: Image,
    cues: Image,
    per_spectrum: Image,
    to_lines: Image,
    to_bands: Image,
    own: Image,
    offsets: Image,
    fused: Image,
    shares: Image,
) -> None:
    """Equation 5.6, as the target plus the weighted mean of the differences. The target's own weight is 1."""
    work, coefficients, mean = local(PATCH, LINE), local(COEFFICIENTS, 8), local(COEFFICIENTS, 8)
    inputs, weights, sums, squares = local(INPUTS, 8), local(BANDS, 8), local(BANDS, 8), local(BANDS, 8)
    for top in range(*rows):
        tall_top = min(max(top - PATCH, 0), len(fused) - TALL)
        for column in range(*columns):
            left = left_edge(column, PATCH, fused)
            per_noise = 1 / rules.patch_means(variance, top // CELL, left // CELL, PATCH)
            _fetch_next_tile(target, top, left)
            rules.read_cues(cues, top // CELL, left // CELL, PATCH, inputs)
            for first in range(0, COEFFICIENTS, 8):
                store_patch(mean, first, 0, zeros(64))
            for first in range(0, BANDS, 8):
                store_patch(sums, first, 0, zeros(64) + 1)
                store_patch(squares, first, 0, zeros(64) + 1)
            for other in range(len(offsets)):
                tall = cosines.transform_tall(row_sums, other * len(fused) + tall_top, left, PATCH, work)
                cosines.transform(differences, other * len(fused) + top, left, PATCH, work, coefficients)
                _fetch_next_tile(differences, other * len(fused) + top, left)
                seen = rules.eightfold(where_less(load(coefficients, 0, 0, 8), PATCH * LARGEST_DIFFERENCE, 1, 0))
                rules.measure_powers(coefficients, tall, per_spectrum, inputs)
                tall_seen = where_less(split(tall, 8)[0], PATCH * LARGEST_DIFFERENCE, per_noise, 0)
                for power in range(POWERS):
                    ratio = fma(load(inputs, power, 0, 8), per_noise if power < BANDS else tall_seen, LEAST_POWER)
                    store(inputs, power, 0, rough_log2(ratio))
                corner = _at_corners(row_sums, other * len(fused), top, left, len(fused), work) * per_spectrum[0, 0]
                store(inputs, BANDS, 0, rough_log2(fma(corner, per_noise, LEAST_POWER)))  # in place of the tall mean
                rules.weigh_evidence(inputs, to_lines, to_bands, offsets, other, weights)
                for first in range(0, BANDS, 8):
                    own_logs, evidence = load_patch(inputs, first, 0), load_patch(weights, first, 0)
                    weight = rules.share_of_noise(own_logs, evidence, own, offsets, other, first) * seen
                    store_patch(weights, first, 0, weight)
                    store_patch(sums, first, 0, load_patch(sums, first, 0) + weight)
                    store_patch(squares, first, 0, fma(weight, weight, load_patch(squares, first, 0)))
                for down in range(PATCH):
                    waves, earlier = load_patch(coefficients, PATCH * down, 0), load_patch(mean, PATCH * down, 0)
                    store_patch(mean, PATCH * down, 0, fma(waves, rules.by_coefficient(weights, down), earlier))
            _fetch_next_tile(fused, top, left)
            for band in range(BANDS):
                part = 1 / load(sums, band, 0, 8)
                store(weights, band, 0, part)
                store(shares, top // PATCH * BANDS + band, left // PATCH, load(squares, band, 0, 8) * part * part)
            for down in range(PATCH):
                store_patch(
                    mean, PATCH * down, 0, load_patch(mean, PATCH * down, 0) * rules.by_coefficient(weights, down)
                )
            cosines.write_inverse(mean, work, target, fused, top, left)


@inlined
def _fetch_next_tile(image: Image, top: int, left: int) -> None:
    if left + 8 * PATCH >= image.shape[1]:
        top, left = top + PATCH, -8 * PATCH
    for row in range(PATCH):
        for column in range(8 * PATCH, 16 * PATCH, 16):
            prefetch(image, top + row, left + column)


@inlined
def _at_corners(row_sums: Image, start: int, top: int, left: int, rows: int, work: Image) -> Any:
    """For each patch, the most power in the mean of a patch that is centred on one of its corners.

    A lesion there is shared among four patches, and shows in none. `start` is the neighbour's first row.
    """
    most, before, after = zeros(8), max(left - CELL, 0), min(left + 8 * PATCH, row_sums.shape[1] - CELL)
    for edge in (top, top + PATCH):
        above, below = (start + max(edge - CELL, 0)) // CELL, (start + min(edge, rows - CELL)) // CELL
        store(work, 0, 0, load(row_sums, above, before, CELL) + load(row_sums, below, before, CELL))
        store(work, 0, CELL, load(row_sums, above, left, 64) + load(row_sums, below, left, 64))
        store(work, 0, CELL + 64, load(row_sums, above, after, CELL) + load(row_sums, below, after, CELL))
        for column in (0, PATCH):
            mean = add_pairs(add_pairs(add_pairs(load(work, 0, column, 64)))) * (1 / PATCH)
            most = maximum(most, where_less(mean, PATCH * LARGEST_DIFFERENCE, mean * mean, 0))
    return most
