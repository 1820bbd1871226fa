"""Register B-scans: one lateral shift for the frame, and an axial shift that varies along it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.filters import convolve, gaussian
from retinad.processors.vectors import fma, kernel, load, store, total, where_less, zeros

STRIP = 16  # columns that are averaged into one depth profile; images are a whole number of strips wide
OUTSIDE = 1e9  # stands for a pixel that a frame does not have
_MAX_AXIAL = 128
_MAX_LATERAL = 64
_MAX_STEP = 5  # rows between one strip's shift and the next
_LANES = 64
_BEND = 0.03  # the cost of a step of one row, in shares of a strip's best score
_JITTER = 0.8  # rows by which speckle and changing anatomy, rather than motion, move a strip's best shift
_LATERAL_LEAD = 8.0  # what a lateral shift must gain over none, in standard errors of a white profile's score


@dataclass(frozen=True)
class Landmarks:
    """What a frame is registered by."""

    image: Image
    layers: Image  # a band-passed depth profile for each strip
    power: float  # the mean square of `layers`
    shadows: Image  # the band-passed mean of each A-scan, which axial motion does not change


@dataclass(frozen=True)
class Motion:
    """The target's pixel (row, column) lies at (row + axial[column], column + lateral) in the other frame."""

    axial: NDArray[np.int64]
    lateral: int
    covariance: float  # of the two frames' `layers`, once aligned


def find_landmarks(image: Image) -> Landmarks:
    layers = _layers(image, 0)
    return Landmarks(image, layers, float(np.square(layers).mean()), _band_pass(image.mean(axis=0)[None])[0])


def register(target: Landmarks, other: Landmarks) -> Motion:
    """Let the shadows propose a lateral shift, and take it if the layers then align better than without it."""
    motion = _align_layers(target.layers, other.layers, 0)
    reach = min(_MAX_LATERAL, len(target.shadows) // 4)
    middle = target.shadows[reach:-reach]
    scores = np.correlate(other.shadows, middle)
    lateral = int(scores.argmax()) - reach
    chance = np.linalg.norm(middle) * other.shadows.std()
    if scores.max() - scores[reach] <= _LATERAL_LEAD * chance:
        return motion
    shifted = _align_layers(target.layers, _layers(other.image, lateral), lateral)
    return max(motion, shifted, key=lambda candidate: candidate.covariance)


def similarity(target: Landmarks, other: Landmarks, motion: Motion, gain: float, noise_variance: float) -> float:
    """About 1 if the aligned layers differ only by noise, and about 0 if they have nothing in common.

    `gain` brings the other frame to the target's units, which are those of `noise_variance`.
    """
    noise = 2 * noise_variance / STRIP * float(np.square(_band_pass_taps()).sum())
    power = target.power + gain**2 * other.power
    return 1 - (power - 2 * gain * motion.covariance - noise) / max(power - noise, 2 * noise)


def subtract_aligned(other: Image, motion: Motion, gain: float, target: Image, out: Image) -> Image:
    """`gain * other - target` on the target's grid, and OUTSIDE where `other` has no pixel.

    Shifts are whole pixels, so the noise keeps its strength and its correlation.
    """
    _subtract_runs(other, motion.axial, motion.lateral, np.float32(gain), target, out)
    return out


@cache
def _band_pass_taps() -> Image:
    fine, coarse = gaussian(1), gaussian(8)
    return np.pad(fine, (len(coarse) - len(fine)) // 2) - coarse


def _band_pass(profiles: Image) -> Image:
    out = np.empty_like(profiles)
    convolve(profiles, gaussian(0), _band_pass_taps(), out)
    return out


def _layers(image: Image, lateral: int) -> Image:
    profiles = np.empty((image.shape[1] // STRIP, image.shape[0]), np.float32)
    _average_strips(image, lateral, profiles)
    return _band_pass(profiles)


def _align_layers(target: Image, other: Image, lateral: int) -> Motion:
    strips, rows = target.shape
    reach = min(_MAX_AXIAL, -(-rows // 128) * 32)  # a quarter of the depth, in whole vectors
    padded = np.zeros((strips, rows + 2 * reach), np.float32)
    padded[:, reach:-reach] = other
    scores = np.empty((strips, 2 * reach), np.float32)
    _correlate(target, padded, scores)
    path = np.empty(strips, np.int64)
    _best_path(scores, np.float32(_BEND * max(scores.max(axis=1).mean(), 1e-30)), path)
    covariance = float(scores[np.arange(strips), path].mean()) / (rows // 2)
    fine, coarse = (_smoother(strips, sigma) @ (path - reach) for sigma in (1, 12))
    ripple = fine - coarse
    smooth = coarse + ripple * max(1 - _JITTER**2 / (np.mean(ripple**2) + 1e-9), 0)  # Wiener's gain
    axial = np.interp((np.arange(strips * STRIP) + 0.5) / STRIP - 0.5, np.arange(strips), smooth)
    return Motion(np.rint(axial).astype(np.int64), lateral, covariance)


@cache
def _smoother(strips: int, sigma: float) -> NDArray[np.float64]:
    """The matrix that fits a line around each strip with Gaussian weights, so that a tilt passes unchanged."""
    offsets = np.arange(strips) - np.arange(strips)[:, None]
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    first, second = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
    fit = weights * (second - offsets * first)
    return np.asarray(fit / fit.sum(axis=1, keepdims=True))


@kernel
def _average_strips(image: Image, lateral: int, profiles: Image) -> None:
    for row in range(len(image)):
        for strip in range(len(profiles)):
            column = min(max(strip * STRIP + lateral, 0), image.shape[1] - STRIP)
            profiles[strip, row] = total(load(image, row, column, STRIP)) * np.float32(1 / STRIP)


@kernel
def _correlate(target: Image, padded: Image, scores: Image) -> None:
    for strip in range(len(target)):
        for shift in range(0, scores.shape[1], _LANES):
            sums = zeros(_LANES)
            for row in range(0, target.shape[1], 2):  # the profiles are smooth, so every second row tells
                sums = fma(load(padded, strip, row + shift, _LANES), target[strip, row], sums)
            store(scores, strip, shift, sums)


@kernel
def _best_path(scores: Image, bend: np.float32, path: NDArray[np.int64]) -> None:
    """Choose a shift for each strip, for the highest total score less `bend` times each squared step (Viterbi)."""
    strips, shifts = scores.shape
    best = np.full((strips + 1, shifts + 2 * _MAX_STEP), -np.inf, np.float32)
    steps = np.empty((strips, shifts), np.float32)
    for shift in range(shifts):  # a tie goes to the smallest motion
        best[0, _MAX_STEP + shift] = -0.01 * bend * abs(shift - shifts // 2)
    for strip in range(strips):
        for shift in range(0, shifts, 16):
            highest, chosen = load(best, strip, _MAX_STEP + shift, 16), zeros(16)
            for step in range(-_MAX_STEP, _MAX_STEP + 1):
                candidate = load(best, strip, _MAX_STEP + shift + step, 16) - bend * np.float32(step * step)
                chosen = where_less(highest, candidate, step, chosen)
                highest = where_less(highest, candidate, candidate, highest)
            store(best, strip + 1, _MAX_STEP + shift, highest + load(scores, strip, shift, 16))
            store(steps, strip, shift, chosen)
    last = 0
    for shift in range(shifts):
        if best[strips, _MAX_STEP + shift] > best[strips, _MAX_STEP + last]:
            last = shift
    for strip in range(strips - 1, -1, -1):
        path[strip] = last
        last += int(steps[strip, last])


@kernel
def _subtract_runs(
    other: Image, axial: NDArray[np.int64], lateral: int, gain: np.float32, target: Image, out: Image
) -> None:
    """Work in runs of columns that share a shift. A run's vector may reach into the next run, which overwrites it."""
    rows, columns = target.shape
    first, stop = max(-lateral, 0), min(columns - lateral, columns) - STRIP + 1
    starts = np.empty(columns, np.int64)
    runs = 0
    for column in range(first, stop):
        if runs == 0 or axial[column] != axial[column - 1] or column in (starts[runs - 1] + STRIP, stop - 1):
            starts[runs] = column
            runs += 1
    for row in range(rows):
        for column in range(abs(lateral)):
            out[row, column if lateral < 0 else columns - 1 - column] = OUTSIDE
        for run in range(runs):
            column = starts[run]
            source = row + axial[column]
            if 0 <= source < rows:
                moved = load(other, source, column + lateral, STRIP) * gain
                store(out, row, column, moved - load(target, row, column, STRIP))
            else:
                store(out, row, column, zeros(STRIP) + OUTSIDE)
