"""Place each row to a fraction of a pixel, and keep the rows that then match.

Gauss-Newton steps minimise the squared difference from the reference plus the eye's squared acceleration, so a row
borrows from as many neighbours as its noise calls for. The frame has one tilt and one stretch.
"""

import math
from dataclasses import replace

import numpy as np

from retinad.arrays import Image, Mask
from retinad.imaging.aoslo.comparison import FF, FM, MM, PIXELS, UUXX, UXE, UXX, XE, XX, row_sums
from retinad.imaging.aoslo.detail import Detail
from retinad.imaging.aoslo.search import STRIP, View
from retinad.imaging.aoslo.track import Numbers, Track, onwards, through, widen
from retinad.imaging.aoslo.verification import verify_rows
from retinad.kernels.compiler import inlined, kernel

_ACCELERATION = 0.006  # pixels a row squared: what tremor amounts to as white noise
_SETTLED = 0.15  # pixels
_STEPS = 8
_STEEPEST = 0.1  # tilt or stretch
_MOVE, _ANSWER = 3, 4  # the sides of the banded system: the rows' step, and how they answer to a change of lean


def refine(detail: Detail, view: View, track: Track) -> tuple[Track, Image] | None:
    """Improve the rows in `track.placed`. Also returns each row's own correlation, NaN where it was not compared."""
    rows, columns = detail.pixels.shape
    places, leans = np.array([track.x, track.y], float), np.array([track.stretch, track.tilt])
    grain, gain = view.passband.grain, 1.0
    for _ in range(_STEPS):
        sums = row_sums(detail.pixels, view.patch, places, leans, gain, track.placed)
        gain, moved = _step(sums, grain, columns, track.placed, places, leans)
        if not gain > 0 or max(abs(leans)) > _STEEPEST:
            return None
        if moved < _SETTLED:
            break

    matched, each = np.empty(rows, bool), np.empty(rows, np.float32)
    contrast, correlation = verify_rows(sums, places, grain, columns, matched, each)
    if not (correlation > 0 and contrast > 0):
        return None
    found = through(places, matched, float(leans[1]), matched)
    return replace(found, stretch=float(leans[0]), contrast=detail.strength * contrast, correlation=correlation), each


def pursue(detail: Detail, view: View, rough: Track) -> tuple[Track, Image] | None:
    """Refine, and follow the eye on from the rows that match into those where it was too fast for whole strips."""
    found = refine(detail, view, rough)
    while found and _has_rows_to_find(found[0], view):
        further = refine(detail, view, onwards(found[0], STRIP))
        if not further or further[0].placed.sum() < found[0].placed.sum() + STRIP // 4:
            break
        found = further
    return found


def _has_rows_to_find(track: Track, view: View) -> bool:
    if len(track.placed) - np.count_nonzero(track.placed) <= STRIP:
        return False
    return bool(np.count_nonzero(~(track.placed | widen(view.is_blank(track), 4))) > STRIP)


@kernel
def _step(
    sums: Numbers, grain: float, width: int, active: Mask, places: Numbers, leans: Numbers
) -> tuple[float, float]:
    """Take one Gauss-Newton step along each axis. Returns the frame's gain, and the RMS of the move."""
    rows, pixels, ff, fm, mm, squares = len(active), 0.0, 0.0, 0.0, 0.0, 0.0
    for row in range(rows):
        pixels, ff, fm, mm = pixels + sums[PIXELS, row], ff + sums[FF, row], fm + sums[FM, row], mm + sums[MM, row]
    gain = fm / mm
    stiffness = grain * max(ff - gain * fm, 0.02 * ff) / pixels / (_ACCELERATION * gain) ** 2
    for axis in range(2 if gain > 0 else 0):
        system = np.zeros((5, rows + 2))
        for row in range(rows):
            system[0, row] += sums[XX + axis, row] + 1e-7 * stiffness
            system[_MOVE, row] += sums[XE + axis, row] / gain
            system[_ANSWER, row] = sums[UXX + axis, row]
            if row < rows - 2 and active[row] and active[row + 1] and active[row + 2]:
                bend = places[axis, row] - 2 * places[axis, row + 1] + places[axis, row + 2]
                for first in range(3):
                    pull = stiffness * (-2 if first == 1 else 1)
                    system[_MOVE, row + first] -= pull * bend
                    for second in range(first, 3):
                        system[second - first, row + first] += pull * (-2 if second == 1 else 1)
        _solve_banded(system)
        torque, inertia = 0.0, 1e-9
        for row in range(rows):
            torque += sums[UXE + axis, row] / gain - sums[UXX + axis, row] * system[_MOVE, row]
            inertia += sums[UUXX + axis, row] - sums[UXX + axis, row] * system[_ANSWER, row]
        turn = min(max(torque / inertia, -3 / width), 3 / width)
        leans[axis] += turn
        for row in range(rows):
            move = min(max(system[_MOVE, row] - turn * system[_ANSWER, row], -1.5), 1.5)
            places[axis, row] += move
            squares += sums[PIXELS, row] * (move * move + (turn * width) ** 2 / 12)
    return gain, math.sqrt(squares / pixels)


@inlined
def _solve_banded(system: Numbers) -> None:
    """Solve in place. `system[k, i]` is a symmetric matrix at (i, i + k), then come two sides; all end in two zeros."""
    for row in range(system.shape[1] - 2):
        for lag in range(1, 3):
            factor = system[lag, row] / system[0, row]
            for side in range(_MOVE, _ANSWER + 1):
                system[side, row + lag] -= factor * system[side, row]
            for other in range(lag, 3):
                system[other - lag, row + lag] -= factor * system[other, row]
    for row in range(system.shape[1] - 3, -1, -1):
        for side in range(_MOVE, _ANSWER + 1):
            known = system[1, row] * system[side, row + 1] + system[2, row] * system[side, row + 2]
            system[side, row] = (system[side, row] - known) / system[0, row]
