"""One pass of weighted nuclear norm minimisation over an image (equations 5.3 to 5.5).

A group holds one 8x8 patch from each of 16 adjacent columns, each at the depth where it matches best, so it follows
the layers, needs no sorting, and its 16 searches run as one vector. Every column has a patch, which leaves no comb.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.mwnnm.backend import Backend, Namespace, array_form_of, sliding
from retinad.processors.vectors import (
    PATCH,
    fma,
    kernel,
    load,
    load_patch,
    store,
    store_patch,
    total,
    where_less,
    zeros,
)

Indices = NDArray[np.int64]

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
WORK_SHAPE = (GROUP + 2, GROUP)
_SMOOTH = (1.1, 8.0)  # the blur that stands for the mean of a group, down and across
_GUIDE = (1.0, 1.5)
_LEAST_COVER = 0.01

_TAPER = np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH) ** 2
_WINDOW = np.outer(_TAPER, _TAPER / _TAPER.sum()).astype(np.float32)  # the windows over any pixel sum to 1


def denoise(image: Image, variance: Image, backend: Backend) -> Image:
    """`variance` is that of the noise, for each 2x2 cell. `image` is overwritten, and its margins are only blurred."""
    smooth = backend.blur(image, _SMOOTH, "smooth")
    detail = backend.xp.subtract(image, smooth, out=image)
    guide = backend.blur(detail, _GUIDE, "guide")
    sums, cover = backend.scratch("difference", image.shape, fill=0), backend.scratch("cover", image.shape, fill=1)
    backend.run(_denoise_groups, detail, guide, variance, _corners(*image.shape), sums, cover)
    backend.run(_add_detail, sums, cover, smooth)
    return smooth


@lru_cache(maxsize=16)
def _corners(rows: int, columns: int) -> Indices:
    """The row and the left column of each group. They are laid like bricks."""
    row, left = np.mgrid[_ROW_STEP : rows - PATCH - _REACH + 1 : _ROW_STEP, 0:columns:GROUP]
    left += row // _ROW_STEP % 2 * GROUP // 2
    fits = left <= columns - GROUP - PATCH
    return np.column_stack([row[fits], left[fits]])


@kernel
def _denoise_groups(detail: Image, guide: Image, variance: Image, corners: Indices, sums: Image, cover: Image) -> None:
    group, estimate = np.empty((GROUP, PIXELS), np.float32), np.empty((GROUP, PIXELS), np.float32)
    tops, work = np.empty((1, GROUP), np.float32), np.empty(WORK_SHAPE, np.float32)
    for index in range(len(corners)):
        row, left = corners[index, 0], corners[index, 1]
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
        clean = np.sqrt(max(squared - 1.0, 0.0))  # equation 5.5
        kept = np.float32(1 - _WEIGHT_CONSTANT / PATCH / (clean * np.sqrt(squared)))  # under equation 5.4's weight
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
def _add_detail(sums: Image, cover: Image, out: Image) -> None:
    for row in range(out.shape[0]):
        for column in range(0, out.shape[1], 16):
            covered = load(cover, row, column, 16)
            detail = load(sums, row, column, 16) / where_less(covered, _LEAST_COVER, _LEAST_COVER, covered)
            store(out, row, column, load(out, row, column, 16) + detail)


# The same pass in array form, for all groups at once. The first axis of each array runs over the groups.


@array_form_of(_denoise_groups)
def _denoise_groups_arrays(
    xp: Namespace, detail: Image, guide: Image, variance: Image, corners: Indices, sums: Image, cover: Image
) -> None:
    rows, lefts = (xp.asarray(corners[:, axis]) for axis in (0, 1))
    noise = sliding(xp, variance, (2, 8))[rows // 2 + 1, lefts // 2 + 2].mean(axis=(1, 2)) * _NOISE_MARGIN
    middles = sliding(xp, guide, (PATCH, GROUP))[rows, lefts + PATCH // 2]
    busy = xp.flatnonzero((middles * middles).mean(axis=(1, 2)) >= _FLAT * noise)  # waits for the device
    if not busy.size:
        return
    rows, columns, noise = rows[busy][:, None], lefts[busy][:, None] + xp.arange(GROUP), noise[busy][:, None, None]
    tops = match_patches_arrays(xp, guide, rows, columns, _DETOUR * noise)
    groups = sliding(xp, detail, (PATCH, PATCH))[tops, columns]
    estimates, ranks = shrink_singular_values_arrays(xp, groups.reshape(-1, GROUP, PIXELS), noise)
    windows = xp.where(ranks[..., None] > 0, xp.asarray(_WINDOW), 0)
    _add_patches(xp, estimates.reshape(groups.shape) * windows, rows, tops, columns, sums)
    _add_patches(xp, windows, rows, tops, columns, cover)
    _add_patches(xp, -windows, rows, rows, columns, cover)


def match_patches_arrays(xp: Namespace, guide: Image, rows: Indices, columns: Indices, detour: Image) -> Indices:
    shifts = xp.arange(-_REACH, _REACH + 1)
    samples = sliding(xp, guide, (PATCH, PATCH))[:, :, ::_DOWN_STEP, 1::_ACROSS_STEP]
    candidates = samples[rows[..., None] + shifts, columns[..., None]]  # by group, member and shift
    differences = candidates - candidates[:, GROUP // 2, _REACH][:, None, None]
    distances = (differences * differences).sum(axis=(3, 4)) + detour * xp.abs(shifts).astype(np.float32)
    tops: Indices = rows + distances.argmin(axis=2) - _REACH
    return tops


def shrink_singular_values_arrays(xp: Namespace, groups: Image, noise: Image) -> tuple[Image, Indices]:
    """The solutions and their ranks. A group that is done takes part in the remaining rounds with no weight."""
    gram = groups @ groups.swapaxes(1, 2) / (PIXELS * noise)
    estimates, ranks = xp.zeros_like(groups), xp.zeros(noise.shape, np.int64)
    for rank in range(_MAX_RANK):
        squared, mix, amounts = _take_largest_components(xp, gram)
        steps = amounts[:, 1:] - amounts[:, :-1]
        roughness = steps.swapaxes(1, 2) @ steps / (4 * (amounts.swapaxes(1, 2) @ amounts))
        squared /= 1 + _ROUGHNESS_COST * roughness * roughness
        clean = xp.sqrt(xp.maximum(squared - 1, 0))  # equation 5.5
        kept = 1 - _WEIGHT_CONSTANT / PATCH / (clean * xp.sqrt(squared))  # under equation 5.4's weight
        survives = (ranks == rank) & (kept > 0)
        components = xp.where(survives, amounts, 0) * xp.where(survives, mix @ groups, 0)
        estimates += xp.where(survives, kept, 0) * components
        groups = groups - components
        ranks += survives
    return estimates, ranks


def _take_largest_components(xp: Namespace, gram: Image) -> tuple[Image, Image, Image]:
    """For each Gram matrix, the eigenvalue, the mix as a row and the amounts as a column."""
    diagonal = gram.diagonal(0, 1, 2)
    trace = diagonal.sum(axis=1)[:, None, None]
    scaled = gram / trace
    mix = product = scaled[xp.arange(gram.shape[0]), diagonal.argmax(axis=1)][:, None]
    for _ in range(_ITERATIONS):
        mix, product = product, product @ scaled
    amounts = (product / (mix @ product.swapaxes(1, 2))).swapaxes(1, 2)
    gram -= trace * amounts * product
    return xp.where(trace < 1, 0, trace * (product @ amounts)), mix, amounts


def _add_patches(xp: Namespace, patches: Image, rows: Indices, tops: Indices, columns: Indices, out: Image) -> None:
    """Add overlapping patches in a fixed order, where a GPU's atomic additions would round differently in each run.

    Each row of groups has a band of lines. Its patches lie in different columns, so with one layer of the band for each
    column of a patch, no two pixels meet.
    """
    height, width, lines = out.shape[0] // _ROW_STEP, out.shape[1], PATCH + 2 * _REACH
    layers = xp.zeros((height, lines, width, PATCH), np.float32)
    layers[rows[..., None] // _ROW_STEP, (tops - rows + _REACH)[..., None] + xp.arange(PATCH), columns[..., None]] = (
        patches
    )
    bands = xp.zeros((height, lines, width + PATCH), np.float32)
    for across in range(PATCH):
        bands[:, :, across : across + width] += layers[..., across]
    for line in range(lines):
        added = out[_ROW_STEP - _REACH + line :: _ROW_STEP][: height - 1]
        added += bands[1 : 1 + added.shape[0], line, :width]


@array_form_of(_add_detail)
def _add_detail_arrays(xp: Namespace, sums: Image, cover: Image, out: Image) -> None:
    out += sums / xp.maximum(cover, _LEAST_COVER)
