"""One round of weighted nuclear norm minimisation over the pilot estimate (equations 5.3 and 5.4 of the thesis).

A group holds one 8x8 patch from each of 8 columns, each at the depth where it matches best, so it follows the layers.
What the patches share has large singular values and stays. What the pilot left of the noise has small ones and goes.
"""

from typing import Any

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.cosines import TAPER
from retinad.imaging.oct.grid import CELL, TILE, copy_image
from retinad.kernels.backend import CPU, Backend, Span
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import (
    PATCH,
    dot,
    fma,
    join,
    load,
    load_patch,
    load_phases,
    local,
    minimum,
    picker,
    prefetch,
    split,
    store,
    store_patch,
    total,
    where_less,
    zeros,
)

GROUP, SPACING = 8, CELL  # patches in a group, and columns from one to the next
PIXELS = PATCH * PATCH
REACH = 4  # rows searched above and below
DETOUR = 0.075  # what a match must gain for each row that it strays, in noise variances
FLAT = 0.012  # of the noise's variance; a group with less contrast holds no structure
WINDOW = np.outer(TAPER, TAPER)  # the windows over any pixel sum to 1
_TWICE, _SEARCHED = 2 * GROUP, 2 * REACH + PATCH
_APART = (4, 2)  # steps down and across, at which the patches of two groups cannot meet
_IDENTITY = np.eye(GROUP, dtype=np.float32)
_middle_column = picker(*np.repeat(range(GROUP // 2, TILE, GROUP), GROUP).tolist())
_RIDGE = np.float32(1e-5)  # keeps the inverse within float32's precision where there is next to no noise


def corners(rows: int, columns: int) -> tuple[range, range]:
    """The tops and the left edges of the groups."""
    return range(REACH, rows - PATCH - REACH + 1, CELL), range(0, columns - TILE, TILE)


def refine(pilot: Image, variance: Image, constants: Image, out: Image, backend: Backend = CPU) -> None:
    """`variance` is that of the noise, by cell. `constants` are those of `shrink_singular_values`."""
    copy_image(pilot, out, backend)
    backend.run(_refine, *corners(*pilot.shape), pilot, variance, *constants, out, apart=_APART)


@kernel
def _refine(
    rows: Span, columns: Span, pilot: Image, variance: Image, strength: np.float32, knee: np.float32, out: Image
) -> None:
    group, change, tops = local(GROUP, PIXELS), local(GROUP, PIXELS), local(1, GROUP)
    for row in range(*rows):
        for left in range(*columns):
            noise = total(load(variance, row // CELL + 1, left // CELL, GROUP)) * np.float32(1 / GROUP)
            for line in range(CELL):
                for ahead in (left, left + 16):
                    prefetch(pilot, row + PATCH + REACH + line, ahead)
                    prefetch(out, row + PATCH + REACH + line, ahead)
            contrast = _variance_of_band(pilot, row, left)
            if contrast < FLAT * noise:  # nothing to match, and its singular values are all alike
                _flatten(pilot, row, left, -strength * knee / (knee + contrast / noise), out)
            else:
                match_patches(pilot, row, left, np.float32(DETOUR) * noise, tops)
                _gather(pilot, tops, left, group)
                shrink_singular_values(group, strength, knee * noise * np.float32(PIXELS), change)
                aggregate(change, tops, left, out)


@inlined
def _flatten(pilot: Image, row: int, left: int, gain: np.float32, out: Image) -> None:
    """Add `gain` times each patch less its mean, for a group in which none strays."""
    for first in range(2):
        for member in range(first, GROUP, 2):
            column = left + SPACING * member
            patch = load_patch(pilot, row, column)
            patch = (patch - total(patch) * np.float32(1 / PIXELS)) * gain
            store_patch(out, row, column, fma(patch, load_patch(WINDOW, 0, 0), load_patch(out, row, column)))


@inlined
def _variance_of_band(pilot: Image, row: int, left: int) -> Any:
    """Of the pixels that a group's patches would hold if none strayed."""
    sums, squares, share = zeros(PATCH), zeros(PATCH), np.float32(1 / (PATCH * (TILE + PATCH)))
    for column in range(left, left + TILE + PATCH, PATCH):
        values = load_patch(pilot, row, column) - pilot[row, left]
        sums, squares = sums + dot(values, zeros(PIXELS) + 1), squares + dot(values, values)
    return max(total(squares) * share - (total(sums) * share) ** 2, np.float32(0))


@inlined
def _gather(pilot: Image, tops: Image, left: int, group: Image) -> None:
    """A patch in each row, less its mean."""
    for member in range(GROUP):
        top, column, sums = int(tops[0, member]), left + SPACING * member, zeros(PATCH)
        for line in range(PATCH):
            sums += load(pilot, top + line, column, PATCH)
        mean = total(sums) * np.float32(1 / PIXELS)
        for line in range(PATCH):
            store(group, member, PATCH * line, load(pilot, top + line, column, PATCH) - mean)


@inlined
def match_patches(pilot: Image, row: int, left: int, detour: np.float32, tops: Image) -> None:
    """In each of the group's columns, find the top of the patch that is nearest to the one in the middle column.

    The pilot is smooth, so one pixel in four is compared.
    """
    lines = local(_SEARCHED, TILE)  # in each row, the patches' columns 0, 2, 4 and 6
    for line in range(len(lines)):
        near = split(load_phases(pilot, row - REACH + line, left, SPACING), 4)
        far = split(load_phases(pilot, row - REACH + line, left + CELL, SPACING), 4)
        store(lines, line, 0, join((near[0], near[2], far[0], far[2])))
    nearest, best = zeros(GROUP) + np.inf, zeros(GROUP) + row
    for top in range(2 * REACH + 1):
        squares = zeros(TILE)
        for down in range(0, PATCH, 2):
            difference = load(lines, top + down, 0, TILE) - _middle_column(load(lines, REACH + down, 0, TILE))
            squares = fma(difference, difference, squares)
        a, b, c, d = split(squares, 4)
        distance = (a + b) + (c + d) + detour * np.float32(abs(top - REACH))
        best = where_less(distance, nearest, row - REACH + top, best)
        nearest = minimum(distance, nearest)
    store(tops, 0, 0, best)


@inlined
def shrink_singular_values(group: Image, strength: np.float32, knee: np.float32, change: Image) -> None:
    """Write what equation 5.3 takes from a group that has a patch in each row.

    Each singular value s loses the weight `strength * knee * s / (s**2 + knee)`. That falls as 1 / s, as the weight of
    equation 5.4 does, and in this form it needs no SVD: the loss is `strength * knee * inv(gram + knee) @ group`.
    """
    work, trace = local(GROUP, _TWICE), np.float32(0)
    for first in range(GROUP):
        patch = load(group, first, 0, PIXELS)
        for second in range(first + 1):
            work[first, second] = work[second, first] = total(dot(patch, load(group, second, 0, PIXELS)))
        trace += work[first, first]
    for member in range(GROUP):
        unit = load(_IDENTITY, member, 0, GROUP)
        store(work, member, 0, join((fma(unit, knee + _RIDGE * trace, load(work, member, 0, GROUP)), unit)))
    for pivot in range(GROUP):  # Gauss-Jordan elimination leaves the inverse in the right half
        line = load(work, pivot, 0, _TWICE) * (np.float32(1) / work[pivot, pivot])
        for member in range(GROUP):
            store(work, member, 0, fma(line, -work[member, pivot], load(work, member, 0, _TWICE)))
        store(work, pivot, 0, line)
    for member in range(GROUP):
        loss = zeros(PIXELS)
        for other in range(GROUP):
            loss = fma(load(group, other, 0, PIXELS), work[member, GROUP + other], loss)
        store(change, member, 0, loss * (-strength * knee))


@inlined
def aggregate(change: Image, tops: Image, left: int, out: Image) -> None:
    """Add each patch's change where the patch came from, under a window."""
    for turn in range(GROUP):
        member = 2 * turn % GROUP + 2 * turn // GROUP  # a patch that overlapped the last would wait for it
        top, column = int(tops[0, member]), left + SPACING * member
        patch = fma(load(change, member, 0, PIXELS), load_patch(WINDOW, 0, 0), load_patch(out, top, column))
        store_patch(out, top, column, patch)
