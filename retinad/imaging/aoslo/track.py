"""Where the rows of a frame lie on the retina."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask
from retinad.kernels.compiler import kernel

Numbers = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Track:
    """The pixel that is `u` columns right of the middle of row `r` lies at `x[r] + (1 + stretch) * u, y[r] + tilt * u`.

    `tilt` is the eye's torsion, and `stretch` the wander of the fast scanner's amplitude.
    Only the rows in `placed` were matched. The others hold a guess.
    """

    x: Image
    y: Image
    tilt: float
    placed: Mask
    stretch: float = 0.0
    contrast: float = 0.0  # of the frame's fine detail, as far as the reference shows it too
    correlation: float = 0.0
    jitter: Image | None = None  # what the scanner, not the eye, adds to each `x`

    def only(self, rows: Mask) -> "Track":
        return replace(self, placed=rows)

    def gaze(self) -> tuple[float, float]:
        """Where the middle of the frame lies."""
        rows = self.placed.nonzero()[0]
        row = rows[len(rows) // 2]
        down = (len(self.x) - 1) / 2 - row
        return float(self.x[row] - self.tilt * down), float(self.y[row] + down)


def through(places: NDArray[Any], known: Mask, tilt: float, placed: Mask) -> Track:
    """The track that passes through the x and y of the known rows, of which there is at least one."""
    x, y = places = places.astype(np.float32)
    _bridge(places, known, tilt)
    return Track(x, y, tilt, placed)


@kernel
def _bridge(places: Image, known: Mask, tilt: float) -> None:
    """The eye moves evenly between known rows, and rests beyond them."""
    rows, before = len(known), -1
    for after in range(rows + 1):
        if after < rows and not known[after]:
            continue
        for axis in range(2):
            anchor, slope = before if before >= 0 else after, -tilt if axis == 0 else 1.0
            if before >= 0 and after < rows:
                slope = (places[axis, after] - places[axis, before]) / (after - before)
            for row in range(before + 1, after):
                places[axis, row] = places[axis, anchor] + slope * (row - anchor)
        before = after


def at_rest(rows: int, columns: int) -> Track:
    """The track that leaves each pixel where it is."""
    x = np.full(rows, (columns - 1) / 2, np.float32)
    return Track(x, np.arange(rows, dtype=np.float32), 0.0, np.ones(rows, bool))


def onwards(track: Track, reach: int) -> Track:
    """Carry each run of placed rows on by `reach` rows, at the speed that the eye had at its end."""
    x, y, placed = track.x.copy(), track.y.copy(), track.placed.copy()
    for start, stop in runs(track.placed):
        back = min(reach // 2, stop - start - 1)
        for end, step in ((start, -1), (stop - 1, 1)) if back else ():
            rows = end + step * np.arange(1, reach + 1)
            rows = rows[(rows >= 0) & (rows < len(x))]
            rows = rows[~placed[rows]]
            for places in (x, y):
                places[rows] = places[end] + (places[end] - places[end - step * back]) * abs(rows - end) / back
            placed[rows] = True
    return replace(track, x=x, y=y, placed=placed)


def runs(mask: Mask) -> list[tuple[int, int]]:
    """The start and stop of each stretch of True."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@kernel
def widen(mask: Mask, reach: int) -> Mask:
    """True within `reach` of a True."""
    wide, done = np.empty(len(mask), np.bool_), 0
    for row in range(len(mask)):
        wide[row] = False
    for row in range(len(mask)):
        if mask[row]:
            for near in range(max(row - reach, done), min(row + reach + 1, len(mask))):
                wide[near] = True
            done = row + reach + 1
    return wide
