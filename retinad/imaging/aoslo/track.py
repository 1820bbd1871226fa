"""Where the rows of a frame lie on the retina."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from retinad.arrays import Image

Mask = NDArray[np.bool_]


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
        rows = np.flatnonzero(self.placed)
        row = rows[len(rows) // 2]
        down = (len(self.x) - 1) / 2 - row
        return float(self.x[row] - self.tilt * down), float(self.y[row] + down)


def through(rows: NDArray[Any], x: NDArray[Any], y: NDArray[Any], tilt: float, placed: Mask) -> Track:
    """The track that passes through some rows' places. The eye moves evenly between them, and rests beyond them."""
    every = np.arange(len(placed))
    x = np.interp(every, rows, x + tilt * rows) - tilt * every
    y = np.interp(every, rows, y - rows) + every
    return Track(x.astype(np.float32), y.astype(np.float32), tilt, placed)


def at_rest(rows: int) -> Track:
    return through(np.zeros(1), np.zeros(1), np.zeros(1), 0.0, np.ones(rows, bool))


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


def window_sums(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """The sum of each value and `reach` on either side, along the last axis."""
    return np.asarray(ndimage.uniform_filter1d(values, 2 * reach + 1, mode="constant") * (2 * reach + 1))


def widen(mask: Mask, reach: int) -> Mask:
    return np.asarray(ndimage.maximum_filter1d(mask, 2 * reach + 1, mode="constant"))
