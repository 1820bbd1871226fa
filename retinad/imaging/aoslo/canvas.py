"""Lay frames on the retina along their tracks, and add them up."""

import math
from dataclasses import dataclass

import numpy as np

from retinad.arrays import Image, Mask
from retinad.imaging.aoslo.track import Track
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import fma, load, store, where_less
from retinad.memory import recycled

PHASES = 128  # the fractions of a pixel that have their own interpolation weights
LONGEST_SPAN = 64
_STRAY = 0.06  # pixels, at the ends of the columns that share a phase
_LARGEST = 1e33  # a pixel beyond it counts as missing, so that sums stay finite
_GROWTH = 32  # pixels; also keeps a canvas's corner on the grid of every binning


def _lanczos() -> Image:
    """Weights of the samples at -2 to 3 for each phase. A cubic would cost cones 4 pixels apart a tenth of contrast."""
    distance = np.arange(-2, 4) - np.arange(PHASES)[:, None] / PHASES
    weights = np.sinc(distance) * np.sinc(distance / 3)
    return np.asarray((weights / weights.sum(axis=1, keepdims=True)).round(8), np.float32)


LANCZOS = _lanczos()


@inlined
def span_of(lean: float) -> int:
    """How many columns may share one phase, in a row that strays by `lean` a column."""
    return 8 * min(max(int(_STRAY / 4 / (abs(lean) + 1e-9)), 1), LONGEST_SPAN // 8)


@inlined
def split_place(place: float) -> tuple[int, int]:
    """The pixel before a place that is not negative, and the phase from there."""
    steps = int(place * PHASES + 0.5)
    return steps // PHASES, steps % PHASES


@dataclass(frozen=True)
class Patch:
    """A piece of retina, NaN where it was not seen, and the place of its top left pixel."""

    pixels: Image
    top: int
    left: int


def spare(rows: int, columns: int) -> Image:
    """An empty image in memory that was used before. Patches differ in shape, so it comes in a few sizes only."""
    return recycled((1 << (rows * columns - 1).bit_length(),))[: rows * columns].reshape(rows, columns)


def lay(frame: Image, track: Track) -> Patch:
    """Resample the placed rows on the retina's grid: along each row first, and then across the rows."""
    top, left, height, width = _extent(track.x, track.y, track.placed, track.tilt, (1 + track.stretch) * frame.shape[1])
    shifted, pixels = spare(len(frame), width), spare(height, width)
    _shift_rows(frame, track.x, left, 1 + track.stretch, LANCZOS, shifted)
    _space_rows(shifted, track.x, track.y, track.placed, top, left, track.tilt, LANCZOS, pixels)
    return Patch(pixels, top, left)


@kernel
def _extent(x: Image, y: Image, placed: Mask, tilt: float, length: float) -> tuple[int, int, int, int]:
    """The top, left, height and width of a patch that holds the placed rows."""
    top, bottom, left, right = np.inf, -np.inf, np.inf, -np.inf
    for row in range(len(placed)):
        if placed[row]:
            top, bottom, left, right = min(top, y[row]), max(bottom, y[row]), min(left, x[row]), max(right, x[row])
    width = math.ceil((right - left + length + 2) / 8) * 8
    lean = abs(tilt) * width + 2
    return math.floor(top - lean), math.floor(left - length / 2), math.ceil(bottom - top + 2 * lean) + 2, width


@kernel
def _shift_rows(frame: Image, x: Image, origin: int, scale: float, weights: Image, out: Image) -> None:
    """Move each row's middle to its place, and scale the row about it."""
    columns, span = frame.shape[1], span_of(scale - 1)
    line = np.empty((1, columns + 16), np.float32)  # with 8 copies of each end pixel
    for row in range(len(frame)):
        for column in range(columns):
            line[0, column + 8] = frame[row, column]
        for column in range(8):
            line[0, column], line[0, columns + 8 + column] = frame[row, 0], frame[row, columns - 1]
        for column in range(out.shape[1]):
            out[row, column] = np.nan
        middle = x[row] - origin
        start = max(math.ceil(middle - scale * columns / 2), 0)
        stop = min(math.ceil(middle + scale * columns / 2), out.shape[1])
        for left in range(start, stop if stop - start >= 8 else start, span):
            first, last = min(left, stop - 8), min(left + span, stop) - 8
            centre = (first + last + 7) / 2
            whole, phase = split_place((centre - middle) / scale + columns / 2 + 5.5 - (centre - first))
            for column in range(first, last + 8, 8):
                at = whole + min(column, last) - first
                value = load(line, 0, at, 8) * weights[phase, 0]
                for tap in range(1, 6):
                    value = fma(load(line, 0, at + tap, 8), weights[phase, tap], value)
                store(out, row, min(column, last), value)


@kernel
def _space_rows(
    shifted: Image, x: Image, y: Image, placed: Mask, top: int, origin: int, tilt: float, weights: Image, out: Image
) -> None:
    """Each placed row fills the retina's rows from halfway to the one above it to halfway to the one below."""
    last, span = len(shifted) - 1, span_of(tilt)
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = np.nan
    for row in range(len(shifted)):
        up = y[row] - y[row - 1] if row > 0 and placed[row - 1] else 1.0
        down = y[row + 1] - y[row] if row < last and placed[row + 1] else 1.0
        if not (placed[row] and 0 < up < 3 and 0 < down < 3):
            continue
        for left in range(0, out.shape[1], span):
            right = min(left + span, out.shape[1])
            across = (left + right - 1) / 2 + origin
            height = y[row] + tilt * (across - x[row]) - top
            above = y[row - 1] + tilt * (across - x[row - 1]) - top if row > 0 and placed[row - 1] else height - 1
            below = y[row + 1] + tilt * (across - x[row + 1]) - top if row < last and placed[row + 1] else height + 1
            for target in range(
                max(math.ceil((above + height) / 2), 0), min(math.ceil((height + below) / 2), len(out))
            ):
                whole, phase = split_place(row + 1 + (target - height) / (up if target < height else down))
                for column in range(left, right, 8):
                    value = load(shifted, min(max(whole - 3, 0), last), column, 8) * weights[phase, 0]
                    for tap in range(1, 6):
                        source = min(max(whole - 3 + tap, 0), last)
                        value = fma(load(shifted, source, column, 8), weights[phase, tap], value)
                    store(out, target, column, value)


@kernel
def _accumulate(pixels: Image, top: int, left: int, gain: float, sums: Image, counts: Image) -> None:
    for row in range(len(pixels)):
        for column in range(0, pixels.shape[1], 8):
            value = load(pixels, row, column, 8) * gain
            size = where_less(value, 0, value * -1, value)
            y, x = top + row, left + column
            store(sums, y, x, load(sums, y, x, 8) + where_less(size, _LARGEST, value, 0))
            store(counts, y, x, load(counts, y, x, 8) + where_less(size, _LARGEST, 1, 0))


class Canvas:
    """The sum and the number of the patches at each pixel. It grows to hold them."""

    def __init__(self) -> None:
        self.sums = self.counts = np.zeros((0, 0), np.float32)
        self.top = self.left = 0

    def add(self, patch: Patch, gain: float = 1.0) -> None:
        self.cover(patch)
        _accumulate(patch.pixels, patch.top - self.top, patch.left - self.left, gain, self.sums, self.counts)

    def cover(self, patch: Patch) -> None:
        if not self.sums.size:
            self.top, self.left = patch.top // _GROWTH * _GROWTH, patch.left // _GROWTH * _GROWTH
        starts = patch.top - self.top, patch.left - self.left
        pads = [
            [-(-max(lack, 0) // _GROWTH) * _GROWTH for lack in (-start, start + size - held)]
            for start, size, held in zip(starts, patch.pixels.shape, self.sums.shape, strict=True)
        ]
        if any(pads[0] + pads[1]):
            self.sums, self.counts = np.pad(self.sums, pads), np.pad(self.counts, pads)
            self.top, self.left = self.top - pads[0][0], self.left - pads[1][0]

    def mean(self) -> Patch:
        with np.errstate(invalid="ignore"):
            return Patch(self.sums / self.counts, self.top, self.left)
