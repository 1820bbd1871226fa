"""Measure how early or late each row starts, where the scanner's trigger wavers."""

import math

import numpy as np

from retinad.arrays import Image
from retinad.imaging.aoslo.canvas import Patch
from retinad.imaging.aoslo.comparison import SLOPES, XE, XX, row_sums
from retinad.imaging.aoslo.track import Numbers, Track
from retinad.kernels.compiler import kernel

_CENTRAL_DIFFERENCE = 1.6  # over the slope, for detail as fine as cones


def line_jitter(lines: Image, reference: Patch, track: Track) -> Image | None:
    """How far right of its track each row lies, from detail in which no row was mixed with another. None if none does.

    The halves of a row share its jitter but not its noise, so their agreement says how much of a lag to believe.
    """
    places, leans, half = (
        np.array([track.x, track.y], float),
        np.array([track.stretch, track.tilt]),
        lines.shape[1] // 16 * 8,
    )
    left, right = (row_sums(lines, reference, places, leans, 0.0, track.placed, part) for part in np.s_[:half, half:])
    jitter = np.empty(len(lines), np.float32)
    return jitter if _shared_lags(left, right, jitter) else None


@kernel
def _shared_lags(left: Numbers, right: Numbers, jitter: Image) -> bool:
    """Wiener's estimate of each row's lag from the sums of its halves. False if they agree no more than by chance."""
    rows, power, slopes = len(jitter), 0.0, 0.0
    for row in range(rows):
        power, slopes = power + left[XX, row] + right[XX, row], slopes + left[SLOPES, row] + right[SLOPES, row]
    scale, count, shared, scatter, noise = _CENTRAL_DIFFERENCE * power / slopes, 0, 0.0, 0.0, 0.0
    for row in range(rows):
        if min(left[XX, row], right[XX, row]) > 0.05 * power / rows:
            one, other = scale * left[XE, row] / left[XX, row], scale * right[XE, row] / right[XX, row]
            count, shared, scatter = count + 1, shared + one * other, scatter + (one * other) ** 2
            noise += (one - other) ** 2 / 4 * (left[XX, row] + right[XX, row])
    for row in range(rows):
        lag = scale * (left[XE, row] + right[XE, row]) / (left[XX, row] + right[XX, row] + noise / shared + 1e-9)
        jitter[row] = min(max(lag, -2.0), 2.0)
    return slopes > 0 and count >= 32 and shared > 4 * math.sqrt(scatter)
