"""Resample a neighbour on the target's grid."""

import math
from typing import Any

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.grid import CELL
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.registration import Motion
from retinad.kernels.backend import CPU, Backend, Span
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import PATCH, clip, fma, load, store, total, where_less, zeros

LARGEST_DIFFERENCE = 1e4  # for a target whose pixels are no larger than 1


def subtract_aligned(
    other: Image, motion: Motion, gain: float, target: Image, out: Image, row_sums: Image, backend: Backend = CPU
) -> None:
    """Write `gain * other - target` on the target's grid, by cubic interpolation, and the sum of each CELL rows.

    It is UNSEEN where that needs a pixel of either which is NaN, or one beyond `other`.
    """
    whole = math.floor(motion.lateral)
    arguments = motion.axial[None], whole, np.float32(motion.lateral - whole), np.float32(gain)
    backend.run(
        _subtract_aligned,
        range(0, len(out), PATCH),
        range(0, out.shape[1], 8),
        other,
        *arguments,
        target,
        out,
        row_sums,
    )


@inlined
def _lagrange(fraction: Any) -> tuple[Any, ...]:
    """The weights of the samples at -1, 0, 1 and 2. They hold a little beyond the middle two as well."""
    inner, outer = fraction * (fraction - 1), (fraction + 1) * (fraction - 2)
    return (
        inner * (fraction - 2) * (-1 / 6),
        outer * (fraction - 1) * 0.5,
        outer * fraction * -0.5,
        inner * (fraction + 1) * (1 / 6),
    )


@inlined
def _along_row(image: Image, row: int, left: int, weights: tuple[Any, ...], rows: int) -> Any:
    """NaN unless the row is one of the first `rows`."""
    if np.uint64(row) >= np.uint64(rows):
        return zeros(8) + np.nan
    near = fma(load(image, row, left, 8), weights[1], load(image, row, left + 1, 8) * weights[2])
    return fma(load(image, row, left - 1, 8), weights[0], fma(load(image, row, left + 2, 8), weights[3], near))


@kernel
def _subtract_aligned(
    rows: Span,
    columns: Span,
    other: Image,
    axial: Image,
    whole: int,
    fraction: np.float32,
    gain: np.float32,
    target: Image,
    out: Image,
    row_sums: Image,
) -> None:
    """Eight columns share their source rows, and each has its own fraction of a row."""
    a, b, c, d = _lagrange(zeros(8) + fraction)
    across = a * gain, b * gain, c * gain, d * gain
    for top in range(*rows):
        for column in range(*columns):
            shifts, left = load(axial, 0, column, 8), column + whole
            below = int(total(shifts) / 8 + len(other)) - len(other)  # np.floor calls a library that a GPU lacks
            down = _lagrange(clip(shifts - below, -0.5, 1.5))
            height = len(other) if 1 <= left <= other.shape[1] - 10 else 0
            first = _along_row(other, top + below - 1, left, across, height)
            second = _along_row(other, top + below, left, across, height)
            third = _along_row(other, top + below + 1, left, across, height)
            for row in range(top, top + PATCH):
                fourth = _along_row(other, row + below + 2, left, across, height)
                moved = fma(first, down[0], fma(second, down[1], fma(third, down[2], fourth * down[3])))
                difference = moved - load(target, row, column, 8)
                store(out, row, column, where_less(difference * difference, LARGEST_DIFFERENCE**2, difference, UNSEEN))
                first, second, third = second, third, fourth
        for column in range(*columns):
            for row in range(top, top + PATCH, CELL):
                upper = load(out, row, column, 8) + load(out, row + 1, column, 8)
                store(
                    row_sums, row // CELL, column, upper + load(out, row + 2, column, 8) + load(out, row + 3, column, 8)
                )
