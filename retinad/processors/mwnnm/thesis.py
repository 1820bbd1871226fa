"""Multi-frame WNNM as sections 5.1 and 5.2 of Thapa's thesis (Waterloo, 2015) write it, in plain NumPy.

It is the readable reference, and takes minutes for a B-scan. The thesis leaves the step between patches, and how one
iteration feeds the next, to the WNNM code of Gu et al.; the constants for those are chosen here.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from retinad.arrays import Floats, Image
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.registration import register

Members = tuple[NDArray[np.intp], NDArray[np.intp]]  # the rows and columns of a group's patches

PATCH = 7
SEARCH = 30  # the side of the window searched for similar patches
GROUP = 70
WEIGHT_CONSTANT = 2 * np.sqrt(2)  # c of equation 5.4
SIMILARITY_CONSTANT = 80.0  # h of equation 5.7, for grey levels from 0 to 255
ITERATIONS = 4
STEP = 4
NOISE_MARGIN = 4 / 3  # times the estimated noise level, when none is set: the true level leaves much speckle
FEEDBACK = 0.1  # the share of the removed noise that each iteration puts back
NOISE_DECAY = 0.56  # scales the noise that is left after an iteration


def prepare(frame: BScan) -> Floats:
    """The frame denoised alone, in the input's units."""
    return denoise(frame.pixels.astype(float), frame.set_level or NOISE_MARGIN * frame.estimated_level) * frame.unit


def restore(target: BScan, own: Floats, others: Sequence[tuple[BScan, Floats]], *, register_frames: bool) -> Image:
    """The estimate of `target.pixels`, from prepared frames. The thesis registers them only to interpolate."""
    grey_level = max(float(np.ptp(target.pixels)), 1e-7) / 255
    frames = [own, *(_align(target, *other) if register_frames else other[1] for other in others)]
    frames = [frame / (target.unit * grey_level) for frame in frames]
    return (average_frames(frames[0], frames) * grey_level).astype(np.float32)


def denoise(frame: Floats, noise_level: float) -> Floats:
    """Apply WNNM to one frame."""
    estimate = frame
    for iteration in range(ITERATIONS):
        estimate = estimate + FEEDBACK * (frame - estimate)
        patches, removed = _patches(estimate), _patches((frame - estimate) ** 2).mean(axis=(2, 3))
        total, count = np.zeros(patches.shape), np.zeros(patches.shape[:2])
        for row, column in _grid(patches):
            left = np.sqrt(abs(noise_level**2 - removed[row, column]))
            members = match_patches(patches, row, column)
            group = patches[members].reshape(len(members[0]), -1)
            mean = group.mean(axis=0)
            low_rank = mean + shrink_singular_values(group - mean, left * (NOISE_DECAY if iteration else 1))
            total[members] += low_rank.reshape(-1, PATCH, PATCH)
            count[members] += 1
        estimate = aggregate(total, count)
    return estimate


def match_patches(patches: Floats, row: int, column: int) -> Members:
    """The patches nearest to one, itself included: the matrix Y of equation 5.3."""
    top, left = max(row - SEARCH // 2, 0), max(column - SEARCH // 2, 0)
    candidates = patches[top : row + SEARCH // 2 + 1, left : column + SEARCH // 2 + 1]
    distances = ((candidates - patches[row, column]) ** 2).sum(axis=(2, 3))
    distances[row - top, column - left] = -1
    rows, columns = np.unravel_index(np.argsort(distances, axis=None, kind="stable")[:GROUP], distances.shape)
    return rows + top, columns + left


def shrink_singular_values(group: Floats, noise_level: float) -> Floats:
    """Solve equation 5.3 for a group with one patch in each row."""
    left, singular, right = np.linalg.svd(group, full_matrices=False)
    clean = np.sqrt(np.maximum(singular**2 - len(group) * noise_level**2, 0))  # equation 5.5
    weights = WEIGHT_CONSTANT * np.sqrt(len(group)) / (clean + 1e-16)  # equation 5.4
    return np.asarray(left * np.maximum(singular - weights * noise_level**2, 0) @ right)


def average_frames(target: Floats, frames: Sequence[Floats]) -> Floats:
    """Average denoised frames, the target among them, patch by patch (equations 5.6 and 5.7).

    The distance between two patches is taken per pixel: summed, h = 80 would leave no weight to any neighbour.
    """
    weights = [np.exp(-_patches((frame - target) ** 2).mean(axis=(2, 3)) / SIMILARITY_CONSTANT) for frame in frames]
    shares = np.array(weights) / sum(weights)
    patches = sum(share[..., None, None] * _patches(frame) for share, frame in zip(shares, frames, strict=True))
    return aggregate(np.asarray(patches), np.ones(shares.shape[1:]))


def fuse_singular_values(own: Floats, fused: Floats) -> Floats:
    """Give each group of the fused image the larger of its singular values and the target's (equations 5.8 to 5.11)."""
    if min(fused.shape) < PATCH:
        return fused
    own_patches, patches = _patches(own), _patches(fused)
    total, count = np.zeros(patches.shape), np.zeros(patches.shape[:2])
    for row, column in _grid(patches):
        members = match_patches(patches, row, column)
        left, singular, right = np.linalg.svd(patches[members].reshape(-1, PATCH**2), full_matrices=False)
        larger = np.maximum(singular, np.linalg.svdvals(own_patches[members].reshape(-1, PATCH**2)))
        total[members] += (left * larger @ right).reshape(-1, PATCH, PATCH)
        count[members] += 1
    return aggregate(total, count)


def aggregate(total: Floats, count: Floats) -> Floats:
    """Average overlapping patches, given the sum and the number of the estimates at each position."""
    rows, columns, height, width = total.shape
    image, cover = np.zeros((2, rows + height - 1, columns + width - 1))
    for row, column in np.ndindex(height, width):
        image[row : row + rows, column : column + columns] += total[:, :, row, column]
        cover[row : row + rows, column : column + columns] += count
    return np.asarray(image / cover)


def _patches(image: Floats) -> Floats:
    return sliding_window_view(image, (PATCH, PATCH))


def _grid(patches: Floats) -> Iterator[tuple[int, ...]]:
    return product(*([*range(0, positions - 1, STEP), positions - 1] for positions in patches.shape[:2]))


def _align(target: BScan, other: BScan, denoised: Floats) -> Floats:
    motion = register(target.landmarks, other.landmarks, other.unit / target.unit)
    rows, columns = np.indices(denoised.shape)
    source = np.ravel_multi_index(
        (rows + np.rint(motion.axial).astype(int), columns + round(motion.lateral)), denoised.shape, mode="clip"
    )
    return np.asarray(denoised.take(source))
