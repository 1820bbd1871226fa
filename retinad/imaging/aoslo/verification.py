"""Tell the rows that match the reference from those that only lie on it."""

import math

import numpy as np

from retinad.arrays import Image, Mask
from retinad.imaging.aoslo.comparison import FF, FM, MM, PIXELS, SLOPES, XX
from retinad.imaging.aoslo.track import Numbers
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import Integer

_ROW_SURE = 3.5  # standard deviations
_WEAKEST = 0.6  # of the frame's usual correlation or gain
_FAINT = 0.6  # of the power that the reference usually has
_FAINT_REACH = 24  # rows
_FASTEST = 0.3  # pixels a row. Beyond it a microsaccade has torn the picture
_SHORTEST_RUN = 12  # rows
_FEWEST_ROWS = 24  # that carry a match: any speck of noise matches any other


@kernel
def verify_rows(
    sums: Numbers, places: Numbers, grain: float, columns: int, matched: Mask, each: Image
) -> tuple[float, float]:
    """Mark the rows around which the match is beyond chance, and not far below the frame's usual one.

    A dark lesion lowers the correlation but not the gain. Where the reference itself shows little, a longer stretch of
    rows may prove the match, however weak it is. Returns the gain of the marked rows' slopes, and their correlation.
    `each` gets every row's own correlation.
    """
    rows, compared = len(matched), 0
    running = np.empty((MM + 1, rows + 1))
    for kind in range(MM + 1):
        running[kind, 0] = 0
        for row in range(rows):
            running[kind, row + 1] = running[kind, row] + sums[kind, row]
    for row in range(rows):
        each[row] = sums[FM, row] / math.sqrt(sums[FF, row] * sums[MM, row])
        compared += sums[PIXELS, row] > 0
    sureness = _match_around(running, np.int64(0), rows, grain)[0]
    reach = int(min(max((2.5 * _ROW_SURE / max(sureness, 1.0)) ** 2 * compared / 2, 3), 48))

    count = usual_correlation = usual_gain = usual_power = 0.0
    for row in range(rows):
        sureness, correlation, gain, power = _match_around(running, row, reach, grain)
        if sureness > _ROW_SURE:
            count, usual_correlation = count + 1, usual_correlation + correlation
            usual_gain, usual_power = usual_gain + gain, usual_power + power
    for row in range(rows):
        matched[row] = sums[PIXELS, row] >= columns / 8 and _speed(places, row) < _FASTEST
    for row in range(rows):
        sureness, correlation, gain, power = _match_around(running, row, reach, grain)
        if power < _FAINT * usual_power / count:
            is_good = _is_faint_match(running, row, reach + _FAINT_REACH, grain) or sureness > _ROW_SURE
        else:
            is_good = (
                sureness > _ROW_SURE and max(correlation / usual_correlation, gain / usual_gain) * count > _WEAKEST
            )
        if sums[PIXELS, row] >= columns / 8 and not is_good:
            for near in range(max(row - reach, 0), min(row + reach + 1, rows)):
                matched[near] = False

    start, ff, fm, mm, slopes, xx, squares = 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for stop in range(rows + 1):
        if stop == rows or not matched[stop]:
            for row in range(start, stop):
                matched[row] = stop - start >= min(_SHORTEST_RUN, rows // 2)
                if matched[row]:
                    ff, fm, mm = ff + sums[FF, row], fm + sums[FM, row], mm + sums[MM, row]
                    slopes, xx, squares = slopes + sums[SLOPES, row], xx + sums[XX, row], squares + sums[FM, row] ** 2
            start = stop + 1
    return slopes / xx, fm / math.sqrt(ff * mm) if fm * fm > min(_FEWEST_ROWS, rows / 2) * squares else 0.0


@inlined
def _is_faint_match(running: Numbers, row: int, reach: int, grain: float) -> bool:
    """Whether the rows on both sides add to a sure match. One side alone would carry it on into blank retina."""
    sureness, correlation, _, _ = _match_around(running, row, reach, grain)
    above = _match_around(running, row - reach // 2, reach // 2, grain)[1]
    below = _match_around(running, row + reach // 2, reach // 2, grain)[1]
    return sureness > _ROW_SURE and min(above, below) > correlation / 3


@inlined
def _match_around(running: Numbers, row: Integer, reach: int, grain: float) -> tuple[float, float, float, float]:
    """The correlation in standard deviations of chance, the correlation, the gain, and the reference's power."""
    start, stop = max(row - reach, 0), min(row + reach + 1, running.shape[1] - 1)
    pixels, ff = running[PIXELS, stop] - running[PIXELS, start], running[FF, stop] - running[FF, start]
    fm, mm = running[FM, stop] - running[FM, start], running[MM, stop] - running[MM, start]
    correlation = fm / math.sqrt(ff * mm + 1e-9)
    return correlation * math.sqrt(pixels / grain), correlation, fm / mm, mm / pixels


@inlined
def _speed(places: Numbers, row: int) -> float:
    """The faster of the eye's moves to the row and from it."""
    speed = 0.0
    for at in range(max(row, 1), min(row + 2, places.shape[1])):
        speed = max(speed, (places[0, at] - places[0, at - 1]) ** 2 + (places[1, at] - places[1, at - 1] - 1) ** 2)
    return math.sqrt(speed)
