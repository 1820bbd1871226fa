"""Place each row to a fraction of a pixel, and keep the rows that then match.

Gauss-Newton steps minimise the squared difference from the reference plus the eye's squared acceleration, so a row
borrows from as many neighbours as its noise calls for. The frame has one tilt, which is the eye's torsion.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.aoslo.canvas import PHASES
from retinad.imaging.aoslo.detail import Detail
from retinad.imaging.aoslo.search import View
from retinad.imaging.aoslo.track import Mask, Track, runs, through, widen, window_sums
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import fma, load, total, zeros

Numbers = NDArray[np.float64]

ACCELERATION = 0.006  # pixels a row squared: what tremor amounts to as white noise
FASTEST = 0.3  # pixels a row. Beyond it a microsaccade has torn the picture
_SETTLED = 0.08  # pixels
_STEPS = 8
_ROW_SURE = 3.5  # standard deviations
_WEAKEST = 0.6  # of the frame's usual match

# A row's sums. F is the frame, M the reference, X and Y its slopes, E the difference, U the distance from the middle.
PIXELS, FF, FM, MM, XE, YE, XX, YY, UYE, UYY, UUYY, SLOPES = range(12)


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
    origin = np.array([[view.patch.left + (columns - 1) / 2], [view.patch.top]])
    places, sums = np.array([track.x, track.y], float) - origin, np.zeros((12, rows))
    tilt, gain, grain = track.tilt, 1.0, view.passband.grain
    for _ in range(_STEPS):
        _compare(detail.pixels, view.patch.pixels, places, tilt, np.float32(gain), track.placed, _B_SPLINE, sums)
        whole = sums.sum(axis=1)
        if not whole[FM] > 0:
            return None
        gain = whole[FM] / whole[MM]
        noise = grain * max(whole[FF] - gain * whole[FM], 0.02 * whole[FF]) / whole[PIXELS]
        turn, moved = _step(sums, gain, noise / ACCELERATION**2, track.placed, places)
        tilt += turn
        if math.hypot(moved, turn * columns / 3) < _SETTLED:
            break

    x, y = places + origin
    matched = _matched_rows(sums, grain, columns) & (np.hypot(np.gradient(x), np.gradient(y) - 1) < FASTEST)
    for start, stop in runs(matched):
        matched[start:stop] = stop - start >= min(12, rows // 2)
    if not matched.any():
        return None
    whole = sums @ matched
    found = through(np.flatnonzero(matched), x[matched], y[matched], tilt, matched)
    contrast, correlation = detail.strength * whole[SLOPES] / whole[XX], whole[FM] / math.sqrt(whole[FF] * whole[MM])
    with np.errstate(invalid="ignore", divide="ignore"):
        each = (sums[FM] / np.sqrt(sums[FF] * sums[MM])).astype(np.float32)
    return replace(found, contrast=contrast, correlation=correlation), each


def _matched_rows(sums: Numbers, grain: float, columns: int) -> Mask:
    """Rows around which the match is beyond chance, and not far below the frame's usual one.

    A dark lesion lowers the correlation but not the gain, and a noisy edge of the reference the gain the most.
    """
    compared = sums[PIXELS] >= columns / 8
    if not compared.any():
        return np.asarray(compared)
    usual = max(sums[FM].sum() / math.sqrt(sums[FF].sum() * sums[MM].sum()), 0.01)
    reach = int(np.clip((2.5 * _ROW_SURE / usual) ** 2 * grain / sums[PIXELS, compared].mean() / 2, 3, 48))
    pixels, ff, fm, mm = (window_sums(sums[kind], reach) + 1e-9 for kind in (PIXELS, FF, FM, MM))
    correlation, gain = fm / np.sqrt(ff * mm), fm / mm
    sure = compared & (correlation * np.sqrt(pixels / grain) > _ROW_SURE)
    if not sure.any():
        return np.asarray(sure)
    usual_correlation, usual_gain = np.sort([correlation[sure], gain[sure]])[:, sure.sum() // 2]
    good = sure & ((correlation > _WEAKEST * usual_correlation) | (gain > _WEAKEST * usual_gain))
    return np.asarray(compared & ~widen(compared & ~good, reach))


@inlined
def _along_row(image: Image, row: int, left: int, weights: Image, phase: int) -> tuple[Any, Any]:
    """Eight interpolated pixels, and their slopes."""
    a, b = load(image, row, left - 1, 8), load(image, row, left, 8)
    c, d = load(image, row, left + 1, 8), load(image, row, left + 2, 8)
    return _blend(a, b, c, d, weights, phase, np.int64(0)), _blend(a, b, c, d, weights, phase, np.int64(4))


@inlined
def _blend(a: Any, b: Any, c: Any, d: Any, weights: Image, phase: int, at: int) -> Any:
    near = fma(b, weights[phase, at + 1], c * weights[phase, at + 2])
    return fma(a, weights[phase, at], fma(d, weights[phase, at + 3], near))


@kernel
def _compare(
    frame: Image,
    reference: Image,
    places: Numbers,
    tilt: float,
    gain: np.float32,
    active: Mask,
    weights: Image,
    sums: Numbers,
) -> None:
    """Each row's sums, with its first pixel at x = `places[0]` and its middle at y = `places[1]` on the reference."""
    middle, value_at, slope_at = (frame.shape[1] - 1) / 2, np.int64(0), np.int64(4)
    for row in range(len(frame)):
        pixels = ff = fm = mm = xe = ye = xx = yy = uye = uyy = uuyy = slopes = zeros(8)
        shift, across = divmod(int(np.rint(places[0, row] * PHASES)), PHASES)
        start, stop = max(0, (8 - shift) // 8 * 8), min(frame.shape[1], reference.shape[1] - 9 - shift)
        for column in range(start, stop if active[row] else start, 8):
            u = column + 3.5 - middle
            y, down = divmod(int((places[1, row] + tilt * u) * PHASES + 0.5), PHASES)
            if not 1 <= y < len(reference) - 2:
                continue
            a, ax = _along_row(reference, y - 1, column + shift, weights, across)
            b, bx = _along_row(reference, y, column + shift, weights, across)
            c, cx = _along_row(reference, y + 1, column + shift, weights, across)
            d, dx = _along_row(reference, y + 2, column + shift, weights, across)
            m = _blend(a, b, c, d, weights, down, value_at)
            if np.isnan(total(m)):
                continue
            mx, my = _blend(ax, bx, cx, dx, weights, down, value_at), _blend(a, b, c, d, weights, down, slope_at)
            f = load(frame, row, column, 8)
            e, uy = f - m * gain, my * u
            pixels, ff, fm, mm = pixels + 1, fma(f, f, ff), fma(f, m, fm), fma(m, m, mm)
            xe, ye, xx, yy = fma(mx, e, xe), fma(my, e, ye), fma(mx, mx, xx), fma(my, my, yy)
            uye, uyy, uuyy = fma(uy, e, uye), fma(uy, my, uyy), fma(uy, uy, uuyy)
            if 0 < column < frame.shape[1] - 8:
                slopes = fma(load(frame, row, column + 1, 8) - load(frame, row, column - 1, 8), mx, slopes)
        each = pixels, ff, fm, mm, xe, ye, xx, yy, uye, uyy, uuyy, slopes
        for kind in range(12):
            sums[kind, row] = total(each[kind])


@kernel
def _step(sums: Numbers, gain: float, stiffness: float, active: Mask, places: Numbers) -> tuple[float, float]:
    """Move `places` by one Gauss-Newton step. Returns the change of tilt, and the RMS of the move."""
    rows = len(active)
    bands, sides = np.zeros((3, 3, rows + 2)), np.zeros((3, rows + 2))  # of x, of y, and of how y answers to the tilt
    for system in range(3):
        axis = min(system, 1)
        for row in range(rows):
            bands[system, 0, row] += gain * gain * sums[XX + axis, row] + 1e-7 * stiffness
            sides[system, row] += gain * sums[XE + axis, row] if system < 2 else gain * gain * sums[UYY, row]
            if row < rows - 2 and active[row] and active[row + 1] and active[row + 2]:
                bend = places[axis, row] - 2 * places[axis, row + 1] + places[axis, row + 2] if system < 2 else 0.0
                for first in range(3):
                    pull = stiffness * (-2 if first == 1 else 1)
                    sides[system, row + first] -= pull * bend
                    for second in range(first, 3):
                        bands[system, second - first, row + first] += pull * (-2 if second == 1 else 1)
        _solve_banded(bands[system], sides[system])
    torque, inertia = 0.0, 1e-9
    for row in range(rows):
        torque += gain * sums[UYE, row] - gain * gain * sums[UYY, row] * sides[1, row]
        inertia += gain * gain * (sums[UUYY, row] - sums[UYY, row] * sides[2, row])
    turn, moved, pixels = min(max(torque / inertia, -0.01), 0.01), 0.0, 0.0
    for row in range(rows):
        right, down = min(max(sides[0, row], -1.5), 1.5), min(max(sides[1, row] - turn * sides[2, row], -1.5), 1.5)
        places[0, row] += right
        places[1, row] += down
        moved, pixels = moved + sums[PIXELS, row] * (right * right + down * down), pixels + sums[PIXELS, row]
    return turn, math.sqrt(moved / pixels)


@kernel
def _solve_banded(bands: Numbers, side: Numbers) -> None:
    """Solve in place, for a symmetric matrix with `bands[k, i]` at (i, i + k). Both end in two spare zeros."""
    for row in range(len(side) - 2):
        for lag in range(1, 3):
            factor = bands[lag, row] / bands[0, row]
            side[row + lag] -= factor * side[row]
            for other in range(lag, 3):
                bands[other - lag, row + lag] -= factor * bands[other, row]
    for row in range(len(side) - 3, -1, -1):
        side[row] = (side[row] - bands[1, row] * side[row + 1] - bands[2, row] * side[row + 2]) / bands[0, row]
