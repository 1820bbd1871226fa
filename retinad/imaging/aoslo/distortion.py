"""Take out the reference's own distortion: the eye moved while its rows were scanned too.

That motion appears, reversed, in every track that crosses the same rows, whereas the eye's own motion has no
preference for any place (Bedggood and Metha, PLoS One 12(4), 2017). The eye also does not jump between the last row of
one frame and the first of the next, which settles the shear and stretch that the rows of single frames leave open.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import spsolve

from retinad.imaging.aoslo.track import Numbers, Track, runs

_KNOT = 6  # rows of the reference between the places at which its distortion is solved
_FLYBACK = 0.1  # of a frame's rows: the time from one frame to the next. It only sets a weight
_SACCADE = 4.0  # times the median speed
_TAIL = 8  # knots on either side of a microsaccade, in which the eye gathers speed or settles


def scans_upwards(tracks: dict[int, Track], indices: Sequence[int]) -> bool:
    """Whether a frame's last row was scanned first, as in a video that was flipped: then frames join the other way."""
    ends = np.array([[track.x[[0, -1]], track.y[[0, -1]]] for track in tracks.values()])
    follows = np.diff([indices[position] for position in tracks]) == 1
    if follows.sum() < 6:
        return False
    down, up = (ends[1:, :, first] - ends[:-1, :, 1 - first] for first in (0, 1))
    down, up = (np.linalg.norm(jumps[follows] - np.median(jumps[follows], axis=0), axis=1) for jumps in (down, up))
    return bool(np.median(up) < 0.75 * np.median(down))


def undistort(tracks: dict[int, Track], indices: Sequence[int], upwards: bool) -> None:
    """Move the tracks onto the retina as a still eye would have shown it."""
    knots, times, gaze = _crossings(tracks, indices, -1 if upwards else 1)
    if not len(knots) or np.ptp(knots) < 2:
        return
    first, rows = int(knots.min()), len(next(iter(tracks.values())).x)
    offsets = _solve(knots - first, np.diff(times), np.diff(gaze), rows)
    heights = (first + np.arange(len(offsets))) * _KNOT
    spline = CubicSpline(heights, offsets, bc_type="natural")
    scale = 1 + float(np.median([track.stretch for track in tracks.values()]))
    for position, track in tracks.items():
        x = track.x if track.jitter is None else track.x + track.jitter
        right, down = spline(track.y.clip(heights[0], heights[-1])).T.astype(np.float32)
        tracks[position] = replace(
            track, x=(x - right) / scale, jitter=None, y=track.y - down, stretch=(1 + track.stretch) / scale - 1
        )


def _crossings(
    tracks: dict[int, Track], indices: Sequence[int], direction: int
) -> tuple[NDArray[np.int32], Numbers, NDArray[np.float32]]:
    """Each time that the scan crosses a knot: the knot, the time in rows, and the gaze that the track implies."""
    knots, times, gaze = [], [], []
    for position, track in tracks.items():
        rows = len(track.x)
        for start, stop in runs(track.placed)[::direction]:
            y = track.y[start:stop]
            crossed = np.arange(math.ceil(y[0] / _KNOT), math.floor(y[-1] / _KNOT) + 1, dtype=np.int32)[::direction]
            row = np.interp(crossed * _KNOT, y, np.arange(start, stop))
            x = np.interp(crossed * _KNOT, y, track.x[start:stop]) + track.tilt * (row - rows / 2)
            knots.append(crossed)
            times.append(indices[position] * rows * (1 + _FLYBACK) + direction * row)
            gaze.append(np.array([x, crossed * _KNOT - row], np.float32))
    return np.concatenate(knots), np.concatenate(times), np.concatenate(gaze, axis=1)


def _solve(knots: NDArray[np.int32], spans: Numbers, moves: NDArray[np.float32], rows: int) -> Numbers:
    """The offsets of the knots that leave the eye the shortest random walk, microsaccades apart."""
    count, before, after = int(knots.max()) + 1, knots[:-1], knots[1:]
    is_step = np.abs(after - before) == 1
    # Knots that no track links keep the distance that they have.
    chain = sparse.diags([-1.0, 1.0], [0, 1], (count - 1, count))
    # A move weighs by the inverse of its duration. One across a blink or a missing frame says nothing.
    weights = trust = (spans < rows) / np.where(is_step, _KNOT, np.maximum(spans, _KNOT))
    for _ in range(5):
        links = sparse.csr_matrix((weights, (before, after)), (count, count))
        links += links.T
        normal = sparse.diags(np.ravel(links.sum(axis=1)) + 1e-9) - links + 1e-4 * chain.T @ chain
        pulls = [np.bincount(after, pull, count) - np.bincount(before, pull, count) for pull in weights * moves]
        offsets = spsolve(normal.tocsc(), np.transpose(pulls))
        own = moves - (offsets[after] - offsets[before]).T
        speed = np.hypot(*ndimage.uniform_filter1d(own * is_step, _TAIL - 1))
        speed[~is_step] = np.hypot(*own[:, ~is_step])
        for kind in (is_step, ~is_step):
            if kind.any():
                speed[kind] /= _SACCADE * np.median(speed[kind]) + 1e-3
        speed = ndimage.maximum_filter1d(speed * (spans < rows), 2 * _TAIL + 1)
        weights = trust / (1 + speed**8)
    return np.asarray(offsets)
