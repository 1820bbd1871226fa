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
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import spsolve

from retinad.imaging.aoslo.track import Track, runs

_KNOT = 6  # rows of the reference between the places at which its distortion is solved
FLYBACK = 0.1  # of a frame's rows: the time from one frame to the next. It only sets a weight
SACCADE = 5.0  # times the median speed


def undistort(tracks: dict[int, Track], indices: Sequence[int]) -> None:
    """Move the tracks onto the retina as a still eye would have shown it."""
    knots, times, gaze = _crossings(tracks, indices)
    if len(np.unique(knots)) < 2:
        return
    first = int(knots.min())
    rows = len(next(iter(tracks.values())).x)
    offsets = _solve(knots - first, np.diff(times), np.diff(gaze), rows)
    heights = (first + np.arange(len(offsets))) * _KNOT
    spline = CubicSpline(heights, offsets, bc_type="natural")
    for position, track in tracks.items():
        right, down = spline(track.y.clip(heights[0], heights[-1])).T.astype(np.float32)
        tracks[position] = replace(track, x=track.x - right, y=track.y - down)


def _crossings(
    tracks: dict[int, Track], indices: Sequence[int]
) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.float32]]:
    """Each time that the scan crosses a knot: the knot, the time in rows, and the gaze that the track implies."""
    knots, times, gaze = [], [], []
    for position, track in tracks.items():
        rows = len(track.x)
        for start, stop in runs(track.placed):
            y = track.y[start:stop]
            crossed = np.arange(math.ceil(y[0] / _KNOT), math.floor(y[-1] / _KNOT) + 1, dtype=np.int32)
            row = np.interp(crossed * _KNOT, y, np.arange(start, stop))
            x = np.interp(crossed * _KNOT, y, track.x[start:stop]) + track.tilt * (row - rows / 2)
            knots.append(crossed)
            times.append(indices[position] * rows * (1 + FLYBACK) + row)
            gaze.append(np.array([x, crossed * _KNOT - row], np.float32))
    return np.concatenate(knots), np.concatenate(times), np.concatenate(gaze, axis=1)


def _solve(
    knots: NDArray[np.int32], spans: NDArray[np.float64], moves: NDArray[np.float32], rows: int
) -> NDArray[np.float64]:
    """The offsets of the knots that leave the eye the shortest random walk, microsaccades apart."""
    count, before, after = int(knots.max()) + 1, knots[:-1], knots[1:]
    is_step = after == before + 1
    chain = sparse.diags([-1.0, 1.0], [0, 1], (count - 1, count))
    weights = trust = (spans < rows) / np.maximum(spans, _KNOT)
    for _ in range(6):
        links = sparse.csr_matrix((weights, (before, after)), (count, count))
        links += links.T
        normal = sparse.diags(np.ravel(links.sum(axis=1)) + 1e-9) - links + 1e-3 * chain.T @ chain
        pulls = [
            np.bincount(after, weights * move, count) - np.bincount(before, weights * move, count) for move in moves
        ]
        offsets = spsolve(normal.tocsc(), np.transpose(pulls))
        size = np.hypot(*(move - offset[after] + offset[before] for move, offset in zip(moves, offsets.T, strict=True)))
        for kind in (is_step, ~is_step):
            if kind.any():
                size[kind] /= SACCADE * np.median(size[kind]) + 1e-3
        size = np.maximum(size, np.convolve(size.clip(0, 3), np.ones(9) / 9)[4:-4])
        weights = trust / (1 + size**2 * size**2 * 4) ** 2
    return np.asarray(offsets)
