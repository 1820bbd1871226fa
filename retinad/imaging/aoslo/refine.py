"""Place each row to a fraction of a pixel, and keep the rows that then match.

Gauss-Newton steps minimise the squared difference from the reference plus the eye's squared acceleration, so a row
borrows from as many neighbours as its noise calls for. The frame has one tilt and one stretch.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.aoslo.canvas import LONGEST_SPAN, PHASES, span_of, split_place
from retinad.imaging.aoslo.detail import Detail
from retinad.imaging.aoslo.search import STRIP, View
from retinad.imaging.aoslo.track import Mask, Track, onwards, runs, through, widen, window_sums
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import fma, load, store, total, where_less, zeros

Numbers = NDArray[np.float64]

ACCELERATION = 0.006  # pixels a row squared: what tremor amounts to as white noise
FASTEST = 0.3  # pixels a row. Beyond it a microsaccade has torn the picture
_SETTLED = 0.15  # pixels
_STEPS = 8
_MARGIN = 2 * LONGEST_SPAN  # keeps positive the place of a span that starts left of the reference
_FAINT = 0.6  # of the power that the reference usually has
_CENTRAL_DIFFERENCE = 1.6  # over the slope, for detail as fine as cones
_STEEPEST = 0.1  # tilt or stretch
_ROW_SURE = 3.5  # standard deviations
_WEAKEST = 0.6  # of the frame's usual match

# A row's sums. F is the frame, M the reference, X and Y its slopes, E the difference, U the distance from the middle.
PIXELS, FF, FM, MM, SLOPES, XE, YE, XX, YY, UXE, UYE, UXX, UYY, UUXX, UUYY = range(_SUMS := 15)


def _b_spline() -> Image:
    """Weights of the samples at -1 to 2, and those of the slope. Noise passes alike at every phase, so none is favoured."""
    t = np.arange(PHASES) / PHASES
    s = 1 - t
    values = [s**3 / 6, 2 / 3 - t**2 + t**3 / 2, 2 / 3 - s**2 + s**3 / 2, t**3 / 6]
    slopes = [-(s**2) / 2, 1.5 * t**2 - 2 * t, 2 * s - 1.5 * s**2, t**2 / 2]
    return np.ascontiguousarray(np.transpose(values + slopes), np.float32)


_B_SPLINE = _b_spline()


def refine(detail: Detail, view: View, track: Track) -> tuple[Track, Image] | None:
    """Improve the rows in `track.placed`. Also returns each row's own correlation, NaN where it was not compared."""
    rows, columns = detail.pixels.shape
    origin = np.array([[view.patch.left], [view.patch.top]])
    places, leans = np.array([track.x, track.y], float) - origin, np.array([track.stretch, track.tilt])
    sums, gain, grain = np.zeros((_SUMS, rows)), 1.0, view.passband.grain
    for _ in range(_STEPS):
        _compare(detail.pixels, view.patch.pixels, places, leans, np.float32(gain), track.placed, _B_SPLINE, sums)
        whole = sums.sum(axis=1)
        if not whole[FM] > 0:
            return None
        gain = whole[FM] / whole[MM]
        noise = grain * max(whole[FF] - gain * whole[FM], 0.02 * whole[FF]) / whole[PIXELS]
        stiffness = noise / (ACCELERATION * gain) ** 2
        moves = [_step(sums, axis, gain, stiffness, columns, track.placed, places[axis], leans) for axis in (0, 1)]
        if math.hypot(*moves) < _SETTLED:
            break

    x, y = places + origin
    matched = _matched_rows(sums, grain, columns) & _is_slow(x, y)
    for start, stop in runs(matched):
        matched[start:stop] = stop - start >= min(12, rows // 2)
    if not matched.any() or np.abs(leans).max() > _STEEPEST:
        return None
    whole = sums @ matched
    found = through(np.flatnonzero(matched), x[matched], y[matched], float(leans[1]), matched)
    contrast, correlation = detail.strength * whole[SLOPES] / whole[XX], whole[FM] / math.sqrt(whole[FF] * whole[MM])
    with np.errstate(invalid="ignore", divide="ignore"):
        each = (sums[FM] / np.sqrt(sums[FF] * sums[MM])).astype(np.float32)
    return replace(found, stretch=float(leans[0]), contrast=contrast, correlation=correlation), each


def pursue(detail: Detail, view: View, rough: Track) -> tuple[Track, Image] | None:
    """Refine, and follow the eye on from the rows that match into those where it was too fast for whole strips."""
    found = refine(detail, view, rough)
    while found and (~found[0].placed & ~widen(view.is_blank(found[0]), 4)).sum() > STRIP:
        further = refine(detail, view, onwards(found[0], STRIP))
        if not further or further[0].placed.sum() < found[0].placed.sum() + STRIP // 4:
            break
        found = further
    return found


def line_jitter(lines: Detail, view: View, track: Track) -> Image | None:
    """How far right of its track each row lies, because the scanner's trigger wavers. None if it does not.

    The halves of a row share its jitter but not its noise, so their agreement says how much of a lag to believe.
    """
    rows, columns = lines.pixels.shape
    width, leans, lags, weights = columns // 16 * 8, np.array([track.stretch, track.tilt]), [], []
    for start in (0, columns - width):
        middle = start + (width - columns) / 2
        places = (
            np.array([track.x - view.patch.left, track.y - view.patch.top]) + (leans[:, None] + [[1], [0]]) * middle
        )
        half, sums = np.ascontiguousarray(lines.pixels[:, start : start + width]), np.zeros((_SUMS, rows))
        _compare(half, view.patch.pixels, places, leans, np.float32(0), track.placed, _B_SPLINE, sums)
        if not sums[SLOPES].sum() > 0:
            return None
        lags.append(sums[XE] * sums[XX].sum() / sums[SLOPES].sum() * _CENTRAL_DIFFERENCE)
        weights.append(sums[XX])
    both = np.min(weights, axis=0) > 0.1 * np.mean(weights)
    if both.sum() < 32:
        return None
    left, right = np.array(lags)[:, both] / np.array(weights)[:, both]
    shared = np.mean(left * right)
    if shared < 4 * np.sqrt(np.mean(left**2) * np.mean(right**2) / len(left)):
        return None
    weight = np.sum(weights, axis=0)
    noise = np.mean((left - right) ** 2 / 4 * weight[both])
    return np.asarray((np.sum(lags, axis=0) / (weight + noise / shared + 1e-9)).clip(-2, 2), np.float32)


def _is_slow(x: Numbers, y: Numbers) -> Mask:
    slow = np.hypot(x[1:] - x[:-1], y[1:] - y[:-1] - 1) < FASTEST
    return np.concatenate([slow[:1], slow[1:] & slow[:-1], slow[-1:]])


def _matched_rows(sums: Numbers, grain: float, columns: int) -> Mask:
    """Rows around which the match is beyond chance, and not far below the frame's usual one.

    A dark lesion lowers the correlation but not the gain. Where the reference itself shows little, a longer stretch of
    rows may prove the match, however weak it is.
    """
    compared = sums[PIXELS] >= columns / 8
    if not compared.any():
        return np.asarray(compared)
    usual = max(sums[FM].sum() / math.sqrt(sums[FF].sum() * sums[MM].sum()), 0.01)
    reach = int(np.clip((2.5 * _ROW_SURE / usual) ** 2 * grain / sums[PIXELS, compared].mean() / 2, 3, 48))
    near, far = (window_sums(sums[: MM + 1], rows) + 1e-6 for rows in (reach, reach + 24))
    is_sure = [each[FM] * np.sqrt(each[PIXELS] / (grain * each[FF] * each[MM])) > _ROW_SURE for each in (near, far)]
    sure = compared & is_sure[0]
    if not sure.any():
        return np.asarray(sure)
    measures = np.array([near[FM] / np.sqrt(near[FF] * near[MM]), near[FM] / near[MM], near[MM] / near[PIXELS]])
    correlation, gain, power = measures / np.sort(measures[:, sure])[:, [sure.sum() // 2]]
    good = (sure & (np.maximum(correlation, gain) > _WEAKEST)) | (is_sure[1] & (power < _FAINT) & (gain > 0))
    return np.asarray(compared & ~widen(compared & ~good, reach))


@inlined
def _taps(lines: Image, line: int, at: int) -> tuple[Any, ...]:
    return (
        load(lines, line, at, 8),
        load(lines, line, at + 1, 8),
        load(lines, line, at + 2, 8),
        load(lines, line, at + 3, 8),
    )


@inlined
def _seen(reference: Any, values: Any) -> Any:
    """Zero where the reference is NaN."""
    return where_less(reference, np.inf, values, 0)


@inlined
def _blend(a: Any, b: Any, c: Any, d: Any, weights: Image, phase: int, at: int) -> Any:
    near = fma(b, weights[phase, at + 1], c * weights[phase, at + 2])
    return fma(a, weights[phase, at], fma(d, weights[phase, at + 3], near))


@kernel
def _compare(
    frame: Image,
    reference: Image,
    places: Numbers,
    leans: Numbers,
    gain: np.float32,
    active: Mask,
    weights: Image,
    sums: Numbers,
) -> None:
    """Each row's sums. `places` holds the x and y of the rows' middles, and `leans` the stretch and the tilt."""
    columns = frame.shape[1]
    span = min(span_of(max(abs(leans[0]), abs(leans[1]))), max(columns // 64 * 8, 8))
    value, slope, lines = np.int64(0), np.int64(4), np.empty((2, LONGEST_SPAN + 8), np.float32)
    for row in range(len(frame)):
        pixels = ff = fm = mm = slopes = xe = ye = xx = yy = uxe = uye = uxx = uyy = uuxx = uuyy = zeros(8)
        for left in range(0, columns if active[row] else 0, span):
            width = min(span, columns - left)
            u = left + (width - columns) / 2
            x, across = split_place(places[0, row] + (1 + leans[0]) * u - (width - 1) / 2 + _MARGIN)
            y, down = split_place(places[1, row] + leans[1] * u)
            x -= _MARGIN
            start, stop = max((8 - x) // 8 * 8, 0), min(width, (reference.shape[1] - x - 7) // 8 * 8)
            if not 1 <= y < len(reference) - 2 or start >= stop:
                continue
            for at in range(start, stop + 8, 8):
                a, b = load(reference, y - 1, x + at - 1, 8), load(reference, y, x + at - 1, 8)
                c, d = load(reference, y + 1, x + at - 1, 8), load(reference, y + 2, x + at - 1, 8)
                store(lines, 0, at, _blend(a, b, c, d, weights, down, value))
                store(lines, 1, at, _blend(a, b, c, d, weights, down, slope))
            span_xe = span_ye = span_xx = span_yy = zeros(8)
            for at in range(start, stop, 8):
                a, b, c, d = _taps(lines, np.int64(0), at)
                m = _blend(a, b, c, d, weights, across, value)
                mx = _seen(m, _blend(a, b, c, d, weights, across, slope))
                a, b, c, d = _taps(lines, np.int64(1), at)
                my, f = _seen(m, _blend(a, b, c, d, weights, across, value)), _seen(m, load(frame, row, left + at, 8))
                pixels, m = pixels + _seen(m, zeros(8) + 1), _seen(m, m)
                e, ff, fm, mm = f - m * gain, fma(f, f, ff), fma(f, m, fm), fma(m, m, mm)
                span_xe, span_xx = fma(mx, e, span_xe), fma(mx, mx, span_xx)
                span_ye, span_yy = fma(my, e, span_ye), fma(my, my, span_yy)
                if 0 < left + at < columns - 8:
                    slopes = fma(load(frame, row, left + at + 1, 8) - load(frame, row, left + at - 1, 8), mx, slopes)
            xe, uxe, ye, uye = xe + span_xe, fma(span_xe, u, uxe), ye + span_ye, fma(span_ye, u, uye)
            xx, uxx, uuxx = xx + span_xx, fma(span_xx, u, uxx), fma(span_xx, u * u, uuxx)
            yy, uyy, uuyy = yy + span_yy, fma(span_yy, u, uyy), fma(span_yy, u * u, uuyy)
        each = pixels, ff, fm, mm, slopes, xe, ye, xx, yy, uxe, uye, uxx, uyy, uuxx, uuyy
        for kind in range(_SUMS):
            sums[kind, row] = total(each[kind])


@kernel
def _step(
    sums: Numbers, axis: int, gain: float, stiffness: float, width: int, active: Mask, places: Numbers, leans: Numbers
) -> float:
    """Move the places along an axis, and its lean, by one Gauss-Newton step. Returns the RMS of the move."""
    rows = len(active)
    bands, sides = np.zeros((3, rows + 2)), np.zeros((2, rows + 2))  # the step, and how it answers to the lean
    for row in range(rows):
        bands[0, row] += sums[XX + axis, row] + 1e-7 * stiffness
        sides[0, row] += sums[XE + axis, row] / gain
        sides[1, row] = sums[UXX + axis, row]
        if row < rows - 2 and active[row] and active[row + 1] and active[row + 2]:
            bend = places[row] - 2 * places[row + 1] + places[row + 2]
            for first in range(3):
                pull = stiffness * (-2 if first == 1 else 1)
                sides[0, row + first] -= pull * bend
                for second in range(first, 3):
                    bands[second - first, row + first] += pull * (-2 if second == 1 else 1)
    _solve_banded(bands, sides)
    torque, inertia = 0.0, 1e-9
    for row in range(rows):
        torque += sums[UXE + axis, row] / gain - sums[UXX + axis, row] * sides[0, row]
        inertia += sums[UUXX + axis, row] - sums[UXX + axis, row] * sides[1, row]
    turn, squares, pixels = min(max(torque / inertia, -3 / width), 3 / width), 0.0, 0.0
    leans[axis] += turn
    for row in range(rows):
        move = min(max(sides[0, row] - turn * sides[1, row], -1.5), 1.5)
        places[row] += move
        squares, pixels = squares + sums[PIXELS, row] * move * move, pixels + sums[PIXELS, row]
    return math.sqrt(squares / pixels + (turn * width) ** 2 / 12)


@kernel
def _solve_banded(bands: Numbers, sides: Numbers) -> None:
    """Solve in place, for a symmetric matrix with `bands[k, i]` at (i, i + k). Both end in two spare zeros."""
    for row in range(bands.shape[1] - 2):
        for lag in range(1, 3):
            factor = bands[lag, row] / bands[0, row]
            for side in range(2):
                sides[side, row + lag] -= factor * sides[side, row]
            for other in range(lag, 3):
                bands[other - lag, row + lag] -= factor * bands[other, row]
    for row in range(bands.shape[1] - 3, -1, -1):
        for side in range(2):
            known = bands[1, row] * sides[side, row + 1] + bands[2, row] * sides[side, row + 2]
            sides[side, row] = (sides[side, row] - known) / bands[0, row]
