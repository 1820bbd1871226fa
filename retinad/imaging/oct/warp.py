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
from retinad.kernels.vectors import (
    PATCH,
    clip,
    fma,
    load,
    local,
    prefetch,
    store,
    total,
    where_less,
    zeros,
)

LARGEST_DIFFERENCE = 1e4  # for a target whose pixels are no larger than 1
_SOURCE_ROWS = PATCH + 3
_AHEAD = 48  # columns


def subtract_aligned(
    other: Image, motion: Motion, gain: float, target: Image, out: Image, row_sums: Image, backend: Backend = CPU
) -> None:
    """Write `gain * other - target` on the target's grid, by cubic interpolation, and the sum of each CELL rows.

    It is UNSEEN where that needs a pixel of either which is NaN, or one beyond `other`.
    """
    whole = math.floor(motion.lateral)
    across = whole, np.float32(motion.lateral - whole), np.float32(gain)
    places = range(0, len(out), PATCH), range(0, out.shape[1], PATCH)
    backend.run(_subtract_aligned, *places, other, _weights_down(motion.axial[None]), *across, target, out, row_sums)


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


@kernel
def _weights_down(axial: Image) -> Image:
    """Four rows of weights, and one of whole shifts. A patch's columns share that, and each has its own fraction."""
    table = np.empty((5, axial.shape[1]), np.float32)
    for column in range(0, axial.shape[1], PATCH):
        shifts = load(axial, 0, column, 8)
        below = math.floor(total(shifts) / 8)
        weights = _lagrange(clip(shifts - below, -0.5, 1.5))
        for row in range(4):
            store(table, row, column, weights[row])
        store(table, 4, column, zeros(8) + below)
    return table


@inlined
def _along_row(image: Image, row: int, left: int, weights: tuple[Any, ...]) -> Any:
    near = fma(load(image, row, left, 8), weights[1], load(image, row, left + 1, 8) * weights[2])
    return fma(load(image, row, left - 1, 8), weights[0], fma(load(image, row, left + 2, 8), weights[3], near))


@kernel
def _subtract_aligned(
    rows: Span,
    columns: Span,
    other: Image,
    down: Image,
    whole: int,
    fraction: np.float32,
    gain: np.float32,
    target: Image,
    out: Image,
    row_sums: Image,
) -> None:
    a, b, c, d = _lagrange(zeros(8) + fraction)
    across, lines = (a * gain, b * gain, c * gain, d * gain), local(_SOURCE_ROWS, 8)
    for top in range(*rows):
        for column in range(*columns):
            first, left = top + int(down[4, column]) - 1, column + whole
            a, b = load(down, 0, column, 8), load(down, 1, column, 8)
            c, d = load(down, 2, column, 8), load(down, 3, column, 8)
            height = len(other) if 1 <= left <= other.shape[1] - 10 else 0
            for line in range(_SOURCE_ROWS):
                is_there = np.uint64(first + line) < np.uint64(height)
                store(lines, line, 0, _along_row(other, first + line, left, across) if is_there else zeros(8) + np.nan)
                prefetch(other, first + line, left + _AHEAD)
            for cell in range(0, PATCH, CELL):
                sums = zeros(8)
                for line in range(cell, cell + CELL):
                    upper = fma(load(lines, line, 0, 8), a, load(lines, line + 1, 0, 8) * b)
                    moved = fma(load(lines, line + 2, 0, 8), c, fma(load(lines, line + 3, 0, 8), d, upper))
                    difference = moved - load(target, top + line, column, 8)
                    difference = where_less(difference * difference, LARGEST_DIFFERENCE**2, difference, UNSEEN)
                    store(out, top + line, column, difference)
                    prefetch(target, top + line, column + _AHEAD)
                    prefetch(out, top + line, column + _AHEAD)
                    sums += difference
                store(row_sums, (top + cell) // CELL, column, sums)
