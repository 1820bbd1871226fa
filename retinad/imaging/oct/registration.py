"""Register B-scans: one lateral shift for the frame, and an axial shift that varies along it.

A search over whole pixels aligns the layers and the shadows. Gauss-Newton steps on the two B-scans, halved and
smoothed, then find the fractions (Lucas and Kanade, 1981).
"""

import math
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from retinad.arrays import Floats, Image, Mask
from retinad.imaging.filters import gaussian
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import add_pairs, fma, join, load, split, store, total, where_less, zeros
from retinad.memory import recycled

STRIP = 16  # columns that are averaged into one depth profile; images are a whole number of strips wide
_MAX_AXIAL = 128
_MAX_LATERAL = 64
_MAX_STEP = 5  # rows between one strip's shift and the next
_LANES = 64
_THINNING = 3  # what is compared is smooth, so one row in so many tells
_FINE, _COARSE = (np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2) for sigma in (1, 12))  # by strip
_BAND_PASS = np.pad(gaussian(1), (len(gaussian(8)) - len(gaussian(1))) // 2) - gaussian(8)
_BAND_PASS_VARIANCE = float(np.square(_BAND_PASS).sum())
_BEND = 0.03  # the cost of a step of one row, in shares of a strip's best score
_JITTER = 0.7  # of white jitter, the power that the fine smoothing keeps over the power that it removes
_LATERAL_LEAD = 8.0  # what a lateral shift must gain over none, in standard errors of a white profile's score
_NEAR = 2  # columns of lateral shift that need no search
_MOST_STEPS, _SETTLED = 4, 0.06  # Gauss-Newton ends once a step is this small, in pixels of the halved image
_STRIDE = 1.9  # full-size pixels for each pixel of a step: under 2, because central differences understate a slope
_EDGE = 4  # rows of the halved image that are left out, being mirrored
_DAMPING = 0.02  # of the mean strip's evidence; keeps a strip without any where the search put it


@dataclass(frozen=True, eq=False)
class Landmarks:
    """What a frame is registered by."""

    image: Image
    trust: Floats  # in each strip: 1, or less where it is blank
    halved: Image  # and smoothed
    layers: Image  # a band-passed depth profile for each strip
    power: float  # the mean square of `layers`
    shadows: Image  # one row: the band-passed mean of each A-scan, which axial motion does not change; variance 1
    motions: "WeakKeyDictionary[Landmarks, Motion]" = field(default_factory=WeakKeyDictionary)  # those found so far


@dataclass(frozen=True)
class Motion:
    """The target's pixel (row, column) lies at (row + axial[column], column + lateral) in the other frame."""

    axial: Image
    lateral: float
    covariance: float  # of the two frames' `layers`, once aligned


def find_landmarks(image: Image, blank: Mask | None = None) -> Landmarks:
    halved = recycled((len(image) // 2, image.shape[1] // 2))
    _halve(image, halved)
    cv2.GaussianBlur(halved, (5, 5), 0, halved)
    trust = np.ones(image.shape[1] // STRIP)
    if blank is not None:
        trust = (1 - blank[::4].reshape(-1, len(trust), STRIP).mean(axis=(0, 2))) ** 2 + 1e-4
    layers = _layers(image, 0)
    return Landmarks(image, trust, halved, layers, _mean_square(layers), _shadows(image))


def register(target: Landmarks, other: Landmarks, gain: float = 1) -> Motion:
    """`gain` brings the other frame to the target's units.

    Two B-scans are each other's neighbours, so their motion is found once, from the one with the clearer layers.
    """
    if other.power * gain > target.power / gain:
        back, columns = register(other, target, 1 / gain), np.arange(target.image.shape[1])
        axial = np.interp(columns - back.lateral, columns, -back.axial).astype(np.float32)
        return Motion(axial, -back.lateral, back.covariance)
    if other not in target.motions:
        target.motions[other] = _find_motion(target, other, gain)
    return target.motions[other]


def _find_motion(target: Landmarks, other: Landmarks, gain: float) -> Motion:
    """Let the shadows propose a lateral shift, and take it if the layers then align better than without it."""
    lateral, path, trust = 0, np.empty(len(target.layers)), target.trust * other.trust
    covariance = _find_shifts(target.layers, other.layers, trust, path)
    if abs(proposed := _propose_lateral(target.shadows, other.shadows)) > _NEAR:
        shifted = np.empty_like(path)
        if (better := _find_shifts(target.layers, _layers(other.image, proposed), trust, shifted)) > covariance:
            lateral, path, covariance = proposed, shifted, better
    axial = np.empty(len(path) * STRIP, np.float32)
    return Motion(
        axial, _refine(target.halved, other.halved, np.float32(gain), trust, path, float(lateral), axial), covariance
    )


def similarity(target: Landmarks, other: Landmarks, motion: Motion, gain: float, noise_variance: float) -> float:
    """About 1 if the aligned layers differ only by noise, and about 0 if they have nothing in common.

    `gain` brings the other frame to the target's units, which are those of `noise_variance`.
    """
    noise = 2 * noise_variance / STRIP * _BAND_PASS_VARIANCE
    power = target.power + gain**2 * other.power
    return 1 - (power - 2 * gain * motion.covariance - noise) / max(power - noise, 2 * noise)


@kernel
def _halve(image: Image, halved: Image) -> None:
    for row in range(len(halved)):
        for column in range(0, halved.shape[1], 8):
            both = load(image, 2 * row, 2 * column, 16) + load(image, 2 * row + 1, 2 * column, 16)
            store(halved, row, column, add_pairs(both) * 0.25)


@kernel
def _shadows(image: Image) -> Image:
    sums = np.zeros((1, image.shape[1]), np.float32)
    for row in range(len(image)):
        for column in range(0, image.shape[1], STRIP):
            store(sums, 0, column, load(sums, 0, column, STRIP) + load(image, row, column, STRIP))
    shadows = _band_pass(sums)
    deviation = np.float32(math.sqrt(_mean_square(shadows) + 1e-30))
    for column in range(0, image.shape[1], STRIP):
        store(shadows, 0, column, load(shadows, 0, column, STRIP) / deviation)
    return shadows


@kernel
def _mean_square(profiles: Image) -> float:
    squares = 0.0
    for row in range(len(profiles)):
        for column in range(profiles.shape[1]):
            squares += profiles[row, column] ** 2
    return squares / profiles.size


@kernel
def _band_pass(profiles: Image) -> Image:
    """Along each row, repeating the values at its ends."""
    length, reach = profiles.shape[1], len(_BAND_PASS) // 2
    line, filtered = np.empty((2, length + 2 * reach + _LANES), np.float32), np.empty_like(profiles)
    for row in range(len(profiles)):
        for place in range(line.shape[1]):
            line[0, place] = profiles[row, min(max(place - reach, 0), length - 1)]
        for start in range(0, length, _LANES):
            sums = zeros(_LANES)
            for tap in range(len(_BAND_PASS)):
                sums = fma(load(line, 0, start + tap, _LANES), _BAND_PASS[tap], sums)
            store(line, 1, start, sums)
        for place in range(length):
            filtered[row, place] = line[1, place]
    return filtered


@kernel
def _layers(image: Image, lateral: int) -> Image:
    profiles = np.empty((image.shape[1] // STRIP, image.shape[0]), np.float32)
    for row in range(len(image)):
        for strip in range(len(profiles)):
            column = min(max(strip * STRIP + lateral, 0), image.shape[1] - STRIP)
            profiles[strip, row] = total(load(image, row, column, STRIP)) * np.float32(1 / STRIP)
    return _band_pass(profiles)


@kernel
def _propose_lateral(target: Image, other: Image) -> int:
    """The shift at which the shadows agree best, if they agree clearly better there than with none."""
    reach = min(_MAX_LATERAL, target.shape[1] // 4)
    scores, length = np.empty(2 * reach + 1, np.float32), target.shape[1] - 2 * reach
    for shift in range(len(scores)):
        sums = zeros(8)
        for column in range(0, length, 8):
            sums = fma(load(other, 0, shift + column, 8), load(target, 0, reach + column, 8), sums)
        scores[shift] = total(sums)
    best = _highest(scores)
    return best - reach if scores[best] - scores[reach] > _LATERAL_LEAD * math.sqrt(length) else 0


@kernel
def _find_shifts(target: Image, other: Image, trust: Floats, path: Floats) -> float:
    """Write the shift of each strip, and return the covariance of the profiles at their best shifts."""
    strips, rows = target.shape
    reach = min(_MAX_AXIAL, -(-rows // 128) * 32)  # a quarter of the depth, in whole vectors
    scores = np.empty((strips, 2 * reach), np.float32)
    peak = _correlate(target, other, scores)
    score = _best_path(scores, np.float32(_BEND * max(peak, 1e-30)), path)
    _smooth_path(path, trust)
    return float(score / (strips * len(range(0, rows, _THINNING))))


@kernel
def _correlate(target: Image, other: Image, scores: Image) -> float:
    """Score each strip at each shift, of which the middle one is 0. Return the mean of the strips' best scores."""
    strips, rows = target.shape
    shifts = scores.shape[1]
    padded, peaks = np.zeros((1, rows + shifts), np.float32), 0.0
    for strip in range(strips):
        for row in range(rows):
            padded[0, shifts // 2 + row] = other[strip, row]
        for shift in range(0, shifts, _LANES):
            sums = zeros(_LANES)
            for row in range(0, rows, _THINNING):
                sums = fma(load(padded, 0, row + shift, _LANES), target[strip, row], sums)
            store(scores, strip, shift, sums)
        peaks += scores[strip, _highest(scores[strip])]
    return float(peaks / strips)


@kernel
def _highest(values: Image) -> int:
    best = 0
    for index in range(len(values)):
        if values[index] > values[best]:
            best = index
    return best


@kernel
def _best_path(scores: Image, bend: np.float32, path: Floats) -> float:
    """Choose a shift for each strip, for the highest total score less `bend` times each squared step (Viterbi).

    Return the total score alone.
    """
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
    shift, score = _highest(best[strips]) - _MAX_STEP, 0.0
    for strip in range(strips - 1, -1, -1):
        path[strip] = shift - shifts // 2
        score += scores[strip, shift]
        shift += int(steps[strip, shift])
    return score


@kernel
def _smooth_path(path: Floats, trust: Floats) -> None:
    """Keep the path's coarse trend, and as much of its ripple as stands out from its jitter (Wiener's gain)."""
    fine, trend, ripple, jitter = _fit_lines(path, trust, _FINE), _fit_lines(path, trust, _COARSE), 1e-9, 0.0
    for strip in range(len(path)):
        ripple += trust[strip] * (fine[strip] - trend[strip]) ** 2
        jitter += trust[strip] * _JITTER * (path[strip] - fine[strip]) ** 2
    for strip in range(len(path)):
        path[strip] = trend[strip] + (fine[strip] - trend[strip]) * max(1 - jitter / ripple, 0.0)


@kernel
def _fit_lines(path: Floats, trust: Floats, weights: Floats) -> Floats:
    """Smooth by fitting a weighted line around each strip, so that a tilt passes unchanged even at the ends."""
    fitted, reach = np.empty(len(path)), len(weights) // 2
    for strip in range(len(path)):
        mass = first = second = level = tilt = 0.0
        for offset in range(max(-reach, -strip), min(reach + 1, len(path) - strip)):
            weight, value = weights[reach + offset] * trust[strip + offset], path[strip + offset]
            mass, first, second = mass + weight, first + weight * offset, second + weight * offset**2
            level, tilt = level + weight * value, tilt + weight * offset * value
        fitted[strip] = (second * level - first * tilt) / (mass * second - first**2)
    return fitted


@kernel
def _refine(
    target: Image, other: Image, gain: np.float32, trust: Floats, path: Floats, lateral: float, axial: Image
) -> float:
    """Write the shift of each column, and return the lateral one. The images are halved, and the shifts are not."""
    sums, across = np.empty((len(path), 5), np.float32), lateral
    for _ in range(_MOST_STEPS):
        mean_evidence = 1e-30
        for strip in range(len(path)):
            _sum_gradients(target, other, gain, strip * STRIP // 2, path[strip] / 2, across / 2, sums[strip])
            for term in range(sums.shape[1]):
                sums[strip, term] *= trust[strip]
            mean_evidence += sums[strip, 0] / len(path)
        damping = _DAMPING * mean_evidence
        pull, stiffness = 0.0, damping
        for down_down, down_across, across_across, down_error, across_error in sums:  # Schur's complement
            pull += across_error - down_across * down_error / (down_down + damping)
            stiffness += across_across - down_across**2 / (down_down + damping)
        step = min(max(pull / stiffness, -1.0), 1.0)
        across, moved = across + _STRIDE * step, step**2
        for strip in range(len(path)):
            down = min(max((sums[strip, 3] - sums[strip, 1] * step) / (sums[strip, 0] + damping), -1.0), 1.0)
            path[strip] += _STRIDE * down
            moved += down**2 / len(path)
        if moved < _SETTLED**2:
            break
    _smooth_path(path, trust)
    for column in range(len(axial)):
        place = min(max((column + 0.5) / STRIP - 0.5, 0.0), len(path) - 1.0)
        strip = min(int(place), len(path) - 2)
        axial[column] = path[strip] + (place - strip) * (path[strip + 1] - path[strip])
    return across


@kernel
def _sum_gradients(
    target: Image, other: Image, gain: np.float32, left: int, down: float, across: float, sums: Image
) -> None:
    """For one strip, the products of the target's two gradients with each other and with its error at that shift."""
    rows, columns = target.shape
    below, beside = math.floor(down), math.floor(across)
    lower, later = np.float32(down - below), np.float32(across - beside)
    products, errors = zeros(32), zeros(16)
    if min(left, left + beside) >= 1 and max(left, left + beside) + 9 <= columns:
        for row in range(_EDGE + max(-below, 0), rows - _EDGE - max(below + 1, 0), _THINNING):
            lines = _load_two(other, row + below, left + beside)
            upper, under = split(fma(_load_two(other, row + below, left + beside + 1) - lines, later, lines), 2)
            error = load(target, row, left, 8) - fma(under - upper, lower, upper) * gain
            vertical = (load(target, row + 1, left, 8) - load(target, row - 1, left, 8)) * 0.5
            horizontal = (load(target, row, left + 1, 8) - load(target, row, left - 1, 8)) * 0.5
            gradients, twice = join((vertical, horizontal)), join((vertical, vertical, horizontal, horizontal))
            products = fma(join((gradients, gradients)), twice, products)
            errors = fma(gradients, join((error, error)), errors)
    sums[0], sums[1], sums[2] = total(split(products, 4)[0]), total(split(products, 4)[1]), total(split(products, 4)[3])
    sums[3], sums[4] = total(split(errors, 2)[0]), total(split(errors, 2)[1])


@inlined
def _load_two(image: Image, row: int, left: int) -> Any:
    return join((load(image, row, left, 8), load(image, row + 1, left, 8)))
