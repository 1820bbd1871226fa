"""Register B-scans: one lateral shift for the frame, and an axial shift that varies along it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.filters import average_cells, convolve_rows, gaussian
from retinad.kernels.backend import CPU, Backend, Span
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import Integer, fma, load, store, total, where_less, zeros

Floats = NDArray[np.float64]

STRIP = 16  # columns that are averaged into one depth profile; images are a whole number of strips wide
OUTSIDE = 1e9  # stands for a pixel that a frame does not have
_MAX_AXIAL = 128
_MAX_LATERAL = 64
_MAX_STEP = 5  # rows between one strip's shift and the next
_LANES = 64
_FINE, _COARSE = (np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2) for sigma in (1, 12))  # by strip
_BAND_PASS = np.pad(gaussian(1), (len(gaussian(8)) - len(gaussian(1))) // 2) - gaussian(8)
_BAND_PASS_VARIANCE = float(np.square(_BAND_PASS).sum())
_BEND = 0.03  # the cost of a step of one row, in shares of a strip's best score
_JITTER = 0.8  # rows by which speckle and changing anatomy, rather than motion, move a strip's best shift
_LATERAL_LEAD = 8.0  # what a lateral shift must gain over none, in standard errors of a white profile's score


@dataclass(frozen=True)
class Landmarks:
    """What a frame is registered by."""

    image: Image
    layers: Image  # a band-passed depth profile for each strip
    power: float  # the mean square of `layers`
    shadows: Image  # one row: the band-passed mean of each A-scan, which axial motion does not change; variance 1


@dataclass(frozen=True)
class Motion:
    """The target's pixel (row, column) lies at (row + axial[column], column + lateral) in the other frame."""

    axial: NDArray[np.int64]
    lateral: int
    covariance: float  # of the two frames' `layers`, once aligned


def find_landmarks(image: Image) -> Landmarks:
    return Landmarks(image, *_find_landmarks(image))


def register(target: Landmarks, other: Landmarks) -> Motion:
    """Let the shadows propose a lateral shift, and take it if the layers then align better than without it."""
    motion = _align_layers(target.layers, other.layers, 0)
    if lateral := _propose_lateral(target.shadows, other.shadows):
        shifted = _align_layers(target.layers, _layers(other.image, lateral), lateral)
        return max(motion, shifted, key=lambda candidate: candidate.covariance)
    return motion


def similarity(target: Landmarks, other: Landmarks, motion: Motion, gain: float, noise_variance: float) -> float:
    """About 1 if the aligned layers differ only by noise, and about 0 if they have nothing in common.

    `gain` brings the other frame to the target's units, which are those of `noise_variance`.
    """
    noise = 2 * noise_variance / STRIP * _BAND_PASS_VARIANCE
    power = target.power + gain**2 * other.power
    return 1 - (power - 2 * gain * motion.covariance - noise) / max(power - noise, 2 * noise)


def subtract_aligned(
    other: Image, motion: Motion, gain: float, target: Image, out: Image, cells: Image, backend: Backend = CPU
) -> None:
    """Write `gain * other - target` on the target's grid, OUTSIDE where `other` has no pixel, and its 2x2 means.

    Shifts are whole pixels, so the noise keeps its strength and its correlation.
    """
    runs = _find_runs(motion.axial, motion.lateral)
    arguments = other, runs, motion.lateral, np.float32(gain), target, out, cells
    backend.run(_subtract_runs, range(len(cells)), range(1), *arguments)


def _align_layers(target: Image, other: Image, lateral: int) -> Motion:
    axial = np.empty(len(target) * STRIP, np.int64)
    return Motion(axial, lateral, _find_shifts(target, other, axial))


@kernel
def _find_landmarks(image: Image) -> tuple[Image, float, Image]:
    layers, sums = _layers(image, np.int64(0)), np.zeros((1, image.shape[1]), np.float32)
    for row in range(len(image)):
        for column in range(0, image.shape[1], STRIP):
            store(sums, 0, column, load(sums, 0, column, STRIP) + load(image, row, column, STRIP))
    shadows = _band_pass(sums)
    deviation = np.float32(math.sqrt(_mean_square(shadows) + 1e-30))
    for column in range(0, image.shape[1], STRIP):
        store(shadows, 0, column, load(shadows, 0, column, STRIP) / deviation)
    return layers, _mean_square(layers), shadows


@kernel
def _mean_square(profiles: Image) -> float:
    squares = 0.0
    for row in range(len(profiles)):
        for column in range(profiles.shape[1]):
            squares += profiles[row, column] ** 2
    return squares / profiles.size


@kernel
def _band_pass(profiles: Image) -> Image:
    out = np.empty_like(profiles)
    convolve_rows(profiles, np.ones(1, np.float32), _BAND_PASS.copy(), out)
    return out


@kernel
def _layers(image: Image, lateral: Integer) -> Image:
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
def _find_shifts(target: Image, other: Image, axial: NDArray[np.int64]) -> float:
    """Write the shift of each column, and return the covariance of the profiles at their best shifts."""
    strips, rows = target.shape
    reach = min(_MAX_AXIAL, -(-rows // 128) * 32)  # a quarter of the depth, in whole vectors
    scores, path = np.empty((strips, 2 * reach), np.float32), np.empty(strips, np.float64)
    peak = _correlate(target, other, scores)
    score = _best_path(scores, np.float32(_BEND * max(peak, 1e-30)), path)
    _smooth_path(path)
    for column in range(len(axial)):
        place = min(max((column + 0.5) / STRIP - 0.5, 0.0), strips - 1.0)
        strip = min(int(place), strips - 2)
        axial[column] = round(path[strip] + (place - strip) * (path[strip + 1] - path[strip]))
    return float(score / (strips * (rows // 2)))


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
            for row in range(0, rows, 2):  # the profiles are smooth, so every second row tells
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
def _smooth_path(path: Floats) -> None:
    """Keep the path's coarse trend, and as much of its ripple as stands out from the jitter (Wiener's gain)."""
    fine, trend, power = _fit_lines(path, _FINE), _fit_lines(path, _COARSE), 1e-9
    for strip in range(len(path)):
        power += (fine[strip] - trend[strip]) ** 2 / len(path)
    for strip in range(len(path)):
        path[strip] = trend[strip] + (fine[strip] - trend[strip]) * max(1 - _JITTER**2 / power, 0.0)


@kernel
def _fit_lines(path: Floats, weights: Floats) -> Floats:
    """Smooth by fitting a weighted line around each strip, so that a tilt passes unchanged even at the ends."""
    fitted, reach = np.empty(len(path)), len(weights) // 2
    for strip in range(len(path)):
        mass = first = second = level = tilt = 0.0
        for offset in range(max(-reach, -strip), min(reach + 1, len(path) - strip)):
            weight, value = weights[reach + offset], path[strip + offset]
            mass, first, second = mass + weight, first + weight * offset, second + weight * offset**2
            level, tilt = level + weight * value, tilt + weight * offset * value
        fitted[strip] = (second * level - first * tilt) / (mass * second - first**2)
    return fitted


@kernel
def _find_runs(axial: NDArray[np.int64], lateral: int) -> NDArray[np.int64]:
    """The first column and the shift of each run of up to STRIP columns that share their shift."""
    first, stop = max(-lateral, 0), min(len(axial) - lateral, len(axial)) - STRIP + 1
    runs, count = np.empty((len(axial), 2), np.int64), 0
    for column in range(first, stop):
        if count == 0 or axial[column] != axial[column - 1] or column in (runs[count - 1, 0] + STRIP, stop - 1):
            runs[count, 0], runs[count, 1] = column, axial[column]
            count += 1
    return runs[:count]


@kernel
def _subtract_runs(
    rows: Span,
    _: Span,
    other: Image,
    runs: NDArray[np.int64],
    lateral: int,
    gain: np.float32,
    target: Image,
    out: Image,
    cells: Image,
) -> None:
    """A place is a whole row of cells, because a run's vector may reach into the next run, which overwrites it."""
    for cell_row in range(*rows):
        for row in range(2 * cell_row, 2 * cell_row + 2):
            for column in range(abs(lateral)):
                out[row, column if lateral < 0 else out.shape[1] - 1 - column] = OUTSIDE
            for run in range(len(runs)):
                column, source = runs[run, 0], row + runs[run, 1]
                if 0 <= source < len(other):
                    moved = load(other, source, column + lateral, STRIP) * gain
                    store(out, row, column, moved - load(target, row, column, STRIP))
                else:
                    store(out, row, column, zeros(STRIP) + OUTSIDE)
        average_cells((cell_row, cell_row + 1, 1), (0, cells.shape[1], 8), out, cells)
