"""Compare each row of a frame with the reference along its track. The other files decide from these sums alone."""

from typing import Any

import numpy as np

from retinad.arrays import Image, Mask
from retinad.imaging.aoslo.canvas import LONGEST_SPAN, PHASES, Patch, span_of, split_place
from retinad.imaging.aoslo.track import Numbers
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import Integer, fma, load, store, total, where_less, zeros

# F is the frame, M the reference, X and Y its slopes, E their difference, and U the distance from the row's middle.
# SLOPES is X times the frame's central difference.
PIXELS, FF, FM, MM, SLOPES, XE, YE, XX, YY, UXE, UYE, UXX, UYY, UUXX, UUYY = range(_SUMS := 15)
_MARGIN = 2 * LONGEST_SPAN  # keeps positive the place of a span that starts left of the reference


def _b_spline() -> Image:
    """Weights of the samples at -1 to 2, and those of the slope. Noise passes alike at every phase."""
    t = np.arange(PHASES) / PHASES
    s = 1 - t
    values = [s**3 / 6, 2 / 3 - t**2 + t**3 / 2, 2 / 3 - s**2 + s**3 / 2, t**3 / 6]
    slopes = [-(s**2) / 2, 1.5 * t**2 - 2 * t, 2 * s - 1.5 * s**2, t**2 / 2]
    return np.ascontiguousarray(np.transpose(values + slopes), np.float32)


_B_SPLINE = _b_spline()


def row_sums(
    frame: Image,
    reference: Patch,
    places: Numbers,
    leans: Numbers,
    gain: float,
    active: Mask,
    part: slice = slice(None),
) -> Numbers:
    """The sums over a part of the columns of each active row.

    `places` holds the x and y of the rows' middles, and `leans` the stretch and the tilt.
    """
    sums, corner = np.empty((_SUMS, len(frame))), (reference.top, reference.left)
    columns = part.indices(frame.shape[1])[:2]
    _sum_rows(frame, reference.pixels, corner, places, leans, gain, active, columns, _B_SPLINE, sums)
    return sums


@inlined
def _taps(lines: Image, line: Integer, at: int) -> tuple[Any, ...]:
    first, second = load(lines, line, at, 8), load(lines, line, at + 1, 8)
    return first, second, load(lines, line, at + 2, 8), load(lines, line, at + 3, 8)


@inlined
def _seen(reference: Any, values: Any) -> Any:
    """Zero where the reference is NaN."""
    return where_less(reference, np.inf, values, 0)


@inlined
def _blend(a: Any, b: Any, c: Any, d: Any, weights: Image, phase: int, at: Integer) -> Any:
    near = fma(b, weights[phase, at + 1], c * weights[phase, at + 2])
    return fma(a, weights[phase, at], fma(d, weights[phase, at + 3], near))


@kernel
def _sum_rows(
    frame: Image,
    reference: Image,
    corner: tuple[int, int],
    places: Numbers,
    leans: Numbers,
    gain: float,
    active: Mask,
    part: tuple[int, int],
    weights: Image,
    sums: Numbers,
) -> None:
    """Each span of a row is interpolated between the reference's rows first, and then along itself."""
    columns, (top, origin) = frame.shape[1], corner
    span = min(span_of(max(abs(leans[0]), abs(leans[1]))), max(columns // 64 * 8, 8))
    value, slope, lines = np.int64(0), np.int64(4), np.empty((2, LONGEST_SPAN + 8), np.float32)
    for row in range(len(frame)):
        pixels = ff = fm = mm = slopes = xe = ye = xx = yy = uxe = uye = uxx = uyy = uuxx = uuyy = zeros(8)
        for left in range(part[0], part[1] if active[row] else 0, span):
            width = min(span, part[1] - left)
            u = left + (width - columns) / 2
            x, across = split_place(places[0, row] - origin + (1 + leans[0]) * u - (width - 1) / 2 + _MARGIN)
            y, down = split_place(places[1, row] - top + leans[1] * u)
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
