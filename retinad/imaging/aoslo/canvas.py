"""Lay frames on the retina along their tracks, and add them up."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.aoslo.track import Track, runs
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import fma, load, store, where_less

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


def lay(frame: Image, track: Track) -> Patch:
    """Resample the placed rows on the retina's grid: along each row first, and then across the rows."""
    rows, half = np.flatnonzero(track.placed), (1 + track.stretch) * frame.shape[1] / 2
    x, y = track.x[rows], track.y[rows]
    left = math.floor(x.min() - half)
    width = -(-(math.ceil(x.max() + half) + 1 - left) // 8) * 8
    shifted = np.empty((len(frame), width), np.float32)
    _shift_rows(frame, track.x - np.float32(left), 1 + track.stretch, LANCZOS, shifted)

    lean = abs(track.tilt) * width
    top = math.floor(y.min() - lean)
    heights = np.arange(top, math.ceil(y.max() + lean) + 2)
    source, middle = np.full(len(heights), np.nan), np.zeros(len(heights))
    for start, stop in runs(track.placed):
        run = track.y[start:stop]
        inside = slice(math.ceil(run[0] - 0.5) - top, math.floor(run[-1] + 0.5) + 1 - top)
        source[inside] = np.interp(
            heights[inside], [run[0] - 1, *run.tolist(), run[-1] + 1], np.arange(start - 1, stop + 1)
        )
        middle[inside] = np.interp(heights[inside], run, track.x[start:stop]) - left
    pixels = np.full((len(heights), width), np.nan, np.float32)
    _space_rows(shifted, source, middle, track.tilt, LANCZOS, pixels)
    return Patch(pixels, top, left)


@kernel
def _shift_rows(frame: Image, middles: Image, scale: float, weights: Image, out: Image) -> None:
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
        start = max(math.ceil(middles[row] - scale * columns / 2), 0)
        stop = min(math.ceil(middles[row] + scale * columns / 2), out.shape[1])
        for left in range(start, stop if stop - start >= 8 else start, span):
            first, last = min(left, stop - 8), min(left + span, stop) - 8
            centre = (first + last + 7) / 2
            whole, phase = split_place((centre - middles[row]) / scale + columns / 2 + 5.5 - (centre - first))
            for column in range(first, last + 8, 8):
                at = whole + min(column, last) - first
                value = load(line, 0, at, 8) * weights[phase, 0]
                for tap in range(1, 6):
                    value = fma(load(line, 0, at + tap, 8), weights[phase, tap], value)
                store(out, row, min(column, last), value)


@kernel
def _space_rows(
    shifted: Image, source: NDArray[np.float64], middle: NDArray[np.float64], tilt: float, weights: Image, out: Image
) -> None:
    """Fill `out` from the fractional row `source[y]` whose middle lies at `middle[y], y`."""
    last, span = len(shifted) - 1, span_of(tilt)
    for y in range(len(source) - 1):
        if np.isnan(source[y]):
            continue
        step = source[y + 1] - source[y]
        step = step if 0 < step < 3 else 1.0
        for left in range(0, out.shape[1], span):
            right = min(left + span, out.shape[1])
            height = y + tilt * ((left + right - 1) / 2 - middle[y])
            target = int(height + 0.999999)
            whole, phase = split_place(source[y] + (target - height) * step + 1)
            for column in range(left, right, 8):
                value = load(shifted, min(max(whole - 3, 0), last), column, 8) * weights[phase, 0]
                for tap in range(1, 6):
                    value = fma(
                        load(shifted, min(max(whole - 3 + tap, 0), last), column, 8), weights[phase, tap], value
                    )
                store(out, target, column, value)


@kernel
def _accumulate(pixels: Image, top: int, left: int, sums: Image, counts: Image) -> None:
    for row in range(len(pixels)):
        for column in range(0, pixels.shape[1], 8):
            value = load(pixels, row, column, 8)
            size = where_less(value, 0, value * -1, value)
            y, x = top + row, left + column
            store(sums, y, x, load(sums, y, x, 8) + where_less(size, _LARGEST, value, 0))
            store(counts, y, x, load(counts, y, x, 8) + where_less(size, _LARGEST, 1, 0))


class Canvas:
    """The sum and the number of the patches at each pixel. It grows to hold them."""

    def __init__(self) -> None:
        self.sums = self.counts = np.zeros((0, 0), np.float32)
        self.top = self.left = 0

    def add(self, patch: Patch) -> None:
        self.cover(patch)
        _accumulate(patch.pixels, patch.top - self.top, patch.left - self.left, self.sums, self.counts)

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
