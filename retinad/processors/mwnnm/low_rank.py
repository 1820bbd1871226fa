"""One pass of weighted nuclear norm minimisation over an image (equations 5.3 to 5.5).

A group holds one 8x8 patch from each of 16 adjacent columns, each at the depth where it matches best, so it follows
the layers, needs no sorting, and its 16 searches run as one vector. Every column has a patch, which leaves no comb.
"""

import math

import numpy as np

from retinad.arrays import Image
from retinad.imaging.filters import blur
from retinad.kernels.backend import Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import (
    PATCH,
    fma,
    load,
    load_patch,
    local,
    store,
    store_patch,
    total,
    where_less,
    zeros,
)

GROUP = 16
PIXELS = PATCH * PATCH
_ROW_STEP = PATCH // 2
_REACH = 3  # rows searched above and below
_DOWN_STEP, _ACROSS_STEP = 2, 3  # between the pixels that are compared: the guide is smooth, so 12 of the 64 tell
_DETOUR = 0.02  # what a match must gain for each row that it strays, in noise variances
_FLAT = 0.03  # the guide's mean square, in noise variances, under which a group has rank 0
_NOISE_MARGIN = 1.9  # overlapping patches share noise, which lifts its singular values above equation 5.5's level
_WEIGHT_CONSTANT = 2 * math.sqrt(2)  # c of equation 5.4
_ROUGHNESS_COST = 3
_MAX_RANK = 8
_ITERATIONS = 4
_MIX, _AMOUNT = GROUP, GROUP + 1  # the rows of the work array that follow the Gram matrix
WORK_ROWS = GROUP + 2
_APART = (4, 2)  # steps down and across, at which the patches of two groups cannot meet
_SMOOTH = (1.1, 8.0)  # the blur that stands for the mean of a group, down and across
_GUIDE = (1.0, 1.5)
_LEAST_COVER = 0.01

_TAPER = np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH) ** 2
_WINDOW = np.outer(_TAPER, _TAPER / _TAPER.sum()).astype(np.float32)  # the windows over any pixel sum to 1


def denoise(image: Image, variance: Image, backend: Backend) -> Image:
    """`variance` is that of the noise, for each 2x2 cell. `image` is overwritten, and its margins are only blurred."""
    smooth, everywhere = blur(image, _SMOOTH, "smooth", backend), places(image, 16)
    sums, cover = backend.scratch("differences", image.shape), backend.scratch("cover", image.shape)
    backend.run(_leave_detail, *everywhere, image, smooth, sums, cover)
    guide = blur(image, _GUIDE, "guide", backend)
    corners = range(_ROW_STEP, len(image) - PATCH - _REACH + 1, _ROW_STEP), range(0, image.shape[1] - GROUP, GROUP)
    backend.run(_denoise_groups, *corners, image, guide, variance, sums, cover, apart=_APART)
    backend.run(_add_detail, *everywhere, sums, cover, smooth)
    return smooth


@kernel
def _leave_detail(rows: Span, columns: Span, image: Image, smooth: Image, sums: Image, cover: Image) -> None:
    """Take `smooth` out of `image`, and make `sums` and `cover` ready for `aggregate`."""
    for row in range(*rows):
        for column in range(*columns):
            store(image, row, column, load(image, row, column, 16) - load(smooth, row, column, 16))
            store(sums, row, column, zeros(16))
            store(cover, row, column, zeros(16) + 1)


@kernel
def _denoise_groups(
    rows: Span, columns: Span, detail: Image, guide: Image, variance: Image, sums: Image, cover: Image
) -> None:
    group, estimate, tops, work = local(GROUP, PIXELS), local(GROUP, PIXELS), local(1, GROUP), local(WORK_ROWS, GROUP)
    for row in range(*rows):
        for column in range(*columns):
            left = column + row // _ROW_STEP % 2 * GROUP // 2  # the groups are laid like bricks
            cells = load(variance, row // 2 + 1, left // 2 + 2, 8) + load(variance, row // 2 + 2, left // 2 + 2, 8)
            noise = total(cells * (_NOISE_MARGIN / 16))
            if _mean_square(guide, row, left) < _FLAT * noise:
                continue
            match_patches(guide, row, left, np.float32(_DETOUR * noise), tops)
            for member in range(GROUP):
                store(group, member, 0, load_patch(detail, int(tops[0, member]), left + member))
            if shrink_singular_values(group, noise, work, estimate):
                aggregate(estimate, tops, row, left, sums, cover)


@kernel
def _mean_square(guide: Image, top: int, left: int) -> float:
    squares = zeros(GROUP)
    for row in range(top, top + PATCH):
        values = load(guide, row, left + PATCH // 2, GROUP)
        squares = fma(values, values, squares)
    return float(total(squares * (1 / (PATCH * GROUP))))


@kernel
def match_patches(guide: Image, row: int, left: int, detour: np.float32, tops: Image) -> None:
    """In each of the group's columns, find the top of the patch that is nearest to the one in the middle column."""
    nearest, best = zeros(GROUP) + np.inf, zeros(GROUP) + row
    for top in range(row - _REACH, row + _REACH + 1):
        distance = zeros(GROUP) + detour * np.float32(abs(top - row))
        for across in range(1, PATCH, _ACROSS_STEP):
            squares = zeros(GROUP)
            for down in range(0, PATCH, _DOWN_STEP):
                own = total(load(guide, row + down, left + GROUP // 2 + across, 1))
                difference = load(guide, top + down, left + across, GROUP) - own
                squares = fma(difference, difference, squares)
            distance += squares
        best = where_less(distance, nearest, top, best)
        nearest = where_less(distance, nearest, distance, nearest)
    store(tops, 0, 0, best)


@kernel
def shrink_singular_values(group: Image, noise: np.float32, work: Image, estimate: Image) -> int:
    """Solve equation 5.3 for a group with a patch in each row, whose noise has the variance `noise`.

    Return the rank of the solution, which is written to `estimate` unless that is 0. Few singular values survive,
    so they are taken out of `group` one by one. They are measured in units that make n times the variance 1.
    """
    per_noise = np.float32(1 / (PIXELS * noise))
    for first in range(GROUP):
        patch = load(group, first, 0, PIXELS)
        for second in range(first + 1):
            work[first, second] = work[second, first] = total(patch * load(group, second, 0, PIXELS)) * per_noise
    for rank in range(_MAX_RANK):
        squared = _take_largest_component(work)
        if squared > 1:
            squared /= 1 + _ROUGHNESS_COST * _roughness(work) ** 2
        clean = max(squared - 1.0, 0.0) ** 0.5  # equation 5.5; np.sqrt calls a library that a GPU lacks
        kept = np.float32(1 - _WEIGHT_CONSTANT / PATCH / (clean * squared**0.5))  # under equation 5.4's weight
        if not kept > 0:
            return rank
        pattern = zeros(PIXELS)
        for member in range(GROUP):
            pattern = fma(load(group, member, 0, PIXELS), work[_MIX, member], pattern)
        for member in range(GROUP):
            amount = work[_AMOUNT, member]
            earlier = load(estimate, member, 0, PIXELS) if rank else zeros(PIXELS)
            store(estimate, member, 0, fma(pattern, kept * amount, earlier))
            store(group, member, 0, fma(pattern, -amount, load(group, member, 0, PIXELS)))
    return _MAX_RANK


@kernel
def _take_largest_component(work: Image) -> float:
    """Find the Gram matrix's largest eigenvalue by power iteration, and take its component out of the matrix.

    The component's pattern is a mix of the patches, and each patch holds an amount of it. Taking out exactly that
    amount loses nothing even if the iteration has not converged: what it missed stays for the next component.
    """
    start, trace = 0, np.float32(0)
    for member in range(GROUP):
        trace += work[member, member]
        if work[member, member] > work[start, start]:
            start = member
    if trace < 1:
        return 0.0
    scale = np.float32(1) / trace  # keeps the powers in range
    mix = product = load(work, start, 0, GROUP) * scale
    for _ in range(_ITERATIONS):
        mix = product
        store(work, _MIX, 0, mix)
        even, odd = zeros(GROUP), zeros(GROUP)
        for member in range(0, GROUP, 2):
            even = fma(load(work, member, 0, GROUP), work[_MIX, member], even)
            odd = fma(load(work, member + 1, 0, GROUP), work[_MIX, member + 1], odd)
        product = (even + odd) * scale
    amounts = product * (np.float32(1) / total(mix * product))
    store(work, _AMOUNT, 0, amounts)
    for member in range(GROUP):
        store(work, member, 0, fma(product, -trace * work[_AMOUNT, member], load(work, member, 0, GROUP)))
    return float(trace * total(product * amounts))


@kernel
def _roughness(work: Image) -> float:
    """0 for a component whose amount is the same in each column, and about 1 for one whose sign flips at each.

    Overlapping patches turn noise into ripples whose singular values stand out, and those would show as a comb.
    So a rough component has to be stronger to survive.
    """
    steps = np.float32(0)
    for member in range(1, GROUP):
        steps += (work[_AMOUNT, member] - work[_AMOUNT, member - 1]) ** 2
    amounts = load(work, _AMOUNT, 0, GROUP)
    return float(steps / (4 * total(amounts * amounts)))


@kernel
def aggregate(estimate: Image, tops: Image, row: int, left: int, sums: Image, cover: Image) -> None:
    """Add each patch to `sums` under a window. `cover` already counts every window as if it lay on `row`."""
    window = load_patch(_WINDOW, 0, 0)
    for member in range(GROUP):
        top, column = int(tops[0, member]), left + member
        store_patch(sums, top, column, fma(load(estimate, member, 0, PIXELS), window, load_patch(sums, top, column)))
        if top != row:
            store_patch(cover, row, column, load_patch(cover, row, column) - window)
            store_patch(cover, top, column, load_patch(cover, top, column) + window)


@kernel
def _add_detail(rows: Span, columns: Span, sums: Image, cover: Image, out: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            covered = load(cover, row, column, 16)
            detail = load(sums, row, column, 16) / where_less(covered, _LEAST_COVER, _LEAST_COVER, covered)
            store(out, row, column, load(out, row, column, 16) + detail)
