"""Shrink the cosine coefficients of patches, each by as much as the evidence in its patch allows."""

from typing import Any, NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct import cosines, rules
from retinad.imaging.oct.cosines import BANDS, COEFFICIENTS, LINE, TALL
from retinad.imaging.oct.grid import CELL, copy_image, left_edge, sum_rows, tiles
from retinad.imaging.oct.rules import INPUTS, LEAST_POWER, POWERS, LocalNoise, Rule
from retinad.kernels.backend import CPU, Backend, Span
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import (
    PATCH,
    fma,
    load,
    load_patch,
    load_repeated,
    local,
    picker,
    rough_log2,
    store,
    store_patch,
    zeros,
)
from retinad.kernels.workspace import Allocate

LEAST_OWN_POWER = 0.3  # a single coefficient's power tells nothing below this
MIDDLE_BAND = 5  # whose share of the noise tells a rule how many B-scans were fused
UNFUSED = np.ones((BANDS, 8), np.float32)
_earlier, _later = picker(0, 0, 1, 1, 2, 2, 3, 3), picker(0, 1, 1, 2, 2, 3, 3, 4)


class Shrunk(NamedTuple):
    estimate: Image
    row_sums: Image

    @staticmethod
    def of_size(allocate: Allocate, rows: int, columns: int) -> "Shrunk":
        return Shrunk(allocate((rows, columns)), allocate((rows // CELL, columns)))


def shrink(
    image: Image,
    noise: LocalNoise,
    rule: Rule,
    step: int,
    work: Shrunk,
    shares: Image = UNFUSED,
    backend: Backend = CPU,
) -> Image:
    """`shares` are from `fuse`. Patches keep their means. A `step` of PATCH is 4 times as quick, but leaves seams."""
    if step == CELL:
        copy_image(image, work.estimate, backend)
    images = image, sum_rows(image, work.row_sums, backend), noise.variance, noise.cues, shares
    tables = (1 / noise.spectrum)[None], *rule[:3], (noise.context @ rule.context)[None]
    backend.run(_shrink, *tiles(image, step), step, *images, *tables, work.estimate, apart=(2, 2))
    return work.estimate


@inlined
def _share_at(shares: Image, band: int, top: int, left: int) -> Any:
    """For each of a tile's overlapping patches, the mean over the fusion's patches that it lies in."""
    if len(shares) == BANDS:
        return zeros(8) + 1
    both = load(shares, top // PATCH * BANDS + band, left // PATCH, 8)
    both += load(shares, (top + CELL) // PATCH * BANDS + band, left // PATCH, 8)
    return (_earlier(both) + _later(both)) * 0.25


@kernel
def _shrink(
    rows: Span,
    columns: Span,
    step: int,
    image: Image,
    row_sums: Image,
    variance: Image,
    cues: Image,
    shares: Image,
    per_spectrum: Image,
    to_lines: Image,
    to_bands: Image,
    own: Image,
    offsets: Image,
    out: Image,
) -> None:
    work, coefficients = local(PATCH, LINE), local(COEFFICIENTS, 8)
    inputs, per_noise, evidence = local(INPUTS, 8), local(BANDS, 8), local(BANDS, 8)
    for top in range(*rows):
        for column in range(*columns):
            left = left_edge(column, step, image)
            tall = cosines.transform_tall(row_sums, min(max(top - PATCH, 0), len(image) - TALL), left, step, work)
            cosines.transform(image, top, left, step, work, coefficients)
            rules.measure_powers(coefficients, tall, per_spectrum, inputs)
            noise = rules.patch_means(variance, top // CELL, left // CELL, step)
            for band in range(BANDS):
                store(per_noise, band, 0, 1 / (noise * _share_at(shares, band, top, left)))
            for power in range(POWERS):
                ratio = fma(load(inputs, power, 0, 8), load(per_noise, power % BANDS, 0, 8), LEAST_POWER)
                store(inputs, power, 0, rough_log2(ratio))
            # The two means tell only the brightness, so their places hold how much noise the fusion left.
            store(inputs, 0, 0, rough_log2(_share_at(shares, 0, top, left)))
            store(inputs, BANDS, 0, rough_log2(_share_at(shares, MIDDLE_BAND, top, left)))
            rules.read_cues(cues, top // CELL, left // CELL, step, inputs)
            rules.weigh_evidence(inputs, to_lines, to_bands, offsets, 0, evidence)
            for first in range(0, COEFFICIENTS, PATCH):
                waves, down = load_patch(coefficients, first, 0), first // PATCH
                powers = waves * waves * load_repeated(per_spectrum, 0, first)
                own_logs = rough_log2(fma(powers, rules.by_coefficient(per_noise, down), LEAST_OWN_POWER))
                share = rules.share_of_noise(own_logs, rules.by_coefficient(evidence, down), own, offsets, 0, first)
                store_patch(coefficients, first, 0, waves * share * -1)
            store(coefficients, 0, 0, zeros(8))
            if step == CELL:
                cosines.add_inverse(coefficients, work, out, top, left)
            else:
                cosines.write_inverse(coefficients, work, image, out, top, left)
