"""The cosine transform of the 8 patches of a tile, and its inverse.

Coefficients are held as (64, 8): row `8 * down + across` has that frequency for each patch. The transform is
orthonormal, so white noise has its own variance in every coefficient.
"""

import math
from typing import Any

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.grid import CELL, TILE
from retinad.kernels.compiler import inlined
from retinad.kernels.vectors import (
    PATCH,
    fma,
    join,
    load,
    load_patch,
    load_phases,
    split,
    store,
    store_patch,
    store_phases,
    zeros,
)

COEFFICIENTS = PATCH * PATCH
_WIDTH = TILE + PATCH  # of the pixels that are read
LINE = 2 * _WIDTH
TAPER = np.array([0.12, 0.37, 0.63, 0.88, 0.88, 0.63, 0.37, 0.12], np.float32)  # those over any pixel sum to 1
_WINDOW = TAPER[:, None].repeat(PATCH, axis=1)
TALL = 3 * PATCH
_C1, _C2, _C3, _C4, _C5, _C6, _C7 = (math.cos(step * math.pi / 16) / 2 for step in range(1, 8))

# The octaves down and across make 16 bands: 0 is the patch's mean, and 15 the finest detail.
_OCTAVE = np.array([0, 1, 2, 2, 3, 3, 3, 3])
BAND_OF = (4 * _OCTAVE[:, None] + _OCTAVE).ravel()
BANDS = 16
BAND_MEANS = np.float32(np.eye(BANDS)[BAND_OF] / np.bincount(BAND_OF))  # `powers @ BAND_MEANS` averages each band


@inlined
def transform(image: Image, top: int, left: int, step: int, work: Image, coefficients: Image) -> None:
    """The patches start `step` columns apart. `work` is (8, LINE)."""
    for column in range(0, 7 * step + PATCH, PATCH):
        store_patch(work, 0, column, _forward(load_patch(image, top, left + column)))
    for down in range(PATCH):
        store_patch(coefficients, PATCH * down, 0, _forward(_load_across(work, down, step)))


@inlined
def transform_tall(sums: Image, top: int, left: int, step: int, work: Image) -> Any:
    """The 8 coefficients with no wave down, of patches that reach TALL rows down from `top`. Shadows show in them.

    `sums` has a row for each CELL rows of the image.
    """
    for column in range(0, 7 * step + PATCH, PATCH):
        tall = zeros(8)
        for row in range(TALL // CELL):
            tall += load(sums, top // CELL + row, left + column, 8)
        store(work, 0, column, tall)
    return _forward(_load_across(work, 0, step)) * TALL**-0.5


@inlined
def add_inverse(coefficients: Image, work: Image, image: Image, top: int, left: int) -> None:
    """Add 8 overlapping patches to the image, each under the window."""
    for down in range(PATCH):
        halves = split(_inverse(load_patch(coefficients, PATCH * down, 0)) * load_patch(_WINDOW, 0, 0), 2)
        store(work, down, TILE, zeros(16))
        store(work, down, _WIDTH + TILE, zeros(8))
        store_phases(work, down, 0, CELL, halves[0])
        store_phases(work, down, _WIDTH + CELL, CELL, halves[1])
    for column in range(0, _WIDTH, PATCH):
        pixels = _inverse(load_patch(work, 0, column) + load_patch(work, 0, _WIDTH + column))
        pixels = fma(pixels, load_patch(_WINDOW, 0, 0), load_patch(image, top, left + column))
        store_patch(image, top, left + column, pixels)


@inlined
def write_inverse(coefficients: Image, work: Image, base: Image, out: Image, top: int, left: int) -> None:
    """Write `base` plus 8 patches that do not overlap."""
    for down in range(PATCH):
        halves = split(_inverse(load_patch(coefficients, PATCH * down, 0)), 2)
        store_phases(work, down, 0, PATCH, halves[0])
        store_phases(work, down, CELL, PATCH, halves[1])
    for column in range(left, left + 8 * PATCH, PATCH):
        store_patch(out, top, column, _inverse(load_patch(work, 0, column - left)) + load_patch(base, top, column))


@inlined
def _load_across(work: Image, row: int, step: int) -> Any:
    """A row of 8 patches, as a square that has a patch in each column."""
    if step == CELL:
        return join((load_phases(work, row, 0, CELL), load_phases(work, row, CELL, CELL)))
    return join((load_phases(work, row, 0, PATCH), load_phases(work, row, CELL, PATCH)))


@inlined
def _forward(pixels: Any) -> Any:
    """Transform each column of an 8x8 square."""
    a, b, c, d, e, f, g, h = split(pixels, 8)
    outer, inner = (a + h) + (d + e), (b + g) + (c + f)
    even2, even6 = _turn((a + h) - (d + e), (b + g) - (c + f))
    odd1, odd3, odd5, odd7 = _odd(a - h, b - g, c - f, d - e)
    return join(((outer + inner) * _C4, odd1, even2, odd3, (outer - inner) * _C4, odd5, even6, odd7))


@inlined
def _inverse(coefficients: Any) -> Any:
    waves = split(coefficients, 8)
    outer, inner = (waves[0] + waves[4]) * _C4, (waves[0] - waves[4]) * _C4
    first, second = _turn(waves[2], waves[6])
    a, b, c, d = outer + first, inner + second, inner - second, outer - first
    e, f, g, h = _odd(waves[1], waves[3], waves[5], waves[7])
    return join((a + e, b + f, c + g, d + h, d - h, c - g, b - f, a - e))


@inlined
def _turn(a: Any, b: Any) -> tuple[Any, ...]:
    """This matrix and that of `_odd` are symmetric, so each serves both directions."""
    return fma(a, _C2, b * _C6), fma(a, _C6, b * -_C2)


@inlined
def _odd(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, ...]:
    return (
        fma(a, _C1, fma(b, _C3, fma(c, _C5, d * _C7))),
        fma(a, _C3, fma(b, -_C7, fma(c, -_C1, d * -_C5))),
        fma(a, _C5, fma(b, -_C1, fma(c, _C7, d * _C3))),
        fma(a, _C7, fma(b, -_C5, fma(c, _C3, d * -_C1))),
    )
