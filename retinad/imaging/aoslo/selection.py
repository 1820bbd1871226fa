"""Decide which frames and rows go into the average, and write down what became of each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retinad.arrays import Image, Mask, Table
from retinad.imaging.aoslo.search import STRIP, View
from retinad.imaging.aoslo.track import Numbers, Track, runs, widen

POOREST = 0.5  # of a good frame's contrast
_DRIFT = 0.05  # pixels a row; the eye is calm below it
_OVERHANG = 12  # rows past the reference's edge, for which the eye is taken to go on as it was


def select(tracks: dict[int, Track], row_matches: Numbers, view: View, count: int) -> Image:
    """Drop poor frames from `tracks`, and settle the rows of the others. Returns the quality of all `count` frames."""
    quality = np.zeros(count, np.float32)
    if not tracks:
        return quality
    contrasts = np.array([track.contrast for track in tracks.values()])
    quality[list(tracks)] = (contrasts / np.quantile(contrasts, 0.75, method="lower")).clip(0)
    for position in [position for position in tracks if quality[position] < POOREST]:
        del tracks[position]

    votes = sum(np.where(track.placed, 1.5, widen(view.is_blank(track), 4) - 1) for track in tracks.values())
    flyback = _flyback(row_matches, np.less(votes, 0)) | _flyback(row_matches[::-1], np.less(votes, 0)[::-1])[::-1]
    featureless, top = _featureless(list(tracks.values()))
    for position in list(tracks):
        track = tracks[position]
        rows = track.placed.copy()
        for start, stop in runs(~track.placed):
            if not _is_calm(track, start, stop):
                continue
            if start > 0 and stop < len(rows):
                rows[start:stop] = featureless[(track.y[start:stop] - top).astype(int)].mean() > 0.5
            elif widen(view.is_blank(track), 4)[start if start else stop - 1]:
                rows[start:stop] = widen(track.placed, _OVERHANG)[start:stop]
        if (rows & ~flyback).any():
            tracks[position] = track.only(rows & ~flyback)
        else:
            del tracks[position]
    return quality


def _flyback(row_matches: Numbers, seldom: Mask) -> Mask:
    """The first rows, if they match seldom or far worse than the next: the slow mirror was still turning."""
    poor = row_matches < 0.5 * np.quantile(np.nan_to_num(row_matches[: 4 * STRIP]), 0.75)
    poor = seldom | (poor & (np.arange(len(poor)) < STRIP // 2))  # so few rows hide among their neighbours
    evidence = np.cumsum(np.where(poor, 1, np.isnan(row_matches) * 0.5 - 0.5)[: len(poor) // 4])
    return np.arange(len(poor)) <= (evidence.argmax() + 1 if evidence.max() > 0 else -1)


def _is_calm(track: Track, start: int, stop: int) -> bool:
    """Whether the eye only drifts across these rows and a strip on either side."""
    first, last = max(start - STRIP, 0), min(stop + STRIP, len(track.x)) - 1
    moved = np.hypot(track.x[last] - track.x[first], track.y[last] - track.y[first] - (last - first))
    rows = last - first if start > 0 and stop < len(track.x) else STRIP
    return bool(moved < (_DRIFT + abs(track.tilt)) * rows)


def _featureless(tracks: Sequence[Track]) -> tuple[Mask, int]:
    """The rows of the retina that most frames cannot match, such as a lesion as wide as they are, and the first's y."""
    top = min(int(track.y.min()) for track in tracks) - 1
    size = max(int(track.y.max()) for track in tracks) + 2 - top
    votes = sum(np.bincount((track.y - top).astype(int), np.where(track.placed, 1, -1), size) for track in tracks)
    return np.asarray(np.less(votes, 0)), top


def frame_table(indices: Sequence[int], tracks: dict[int, Track], quality: Image, looks: Numbers, rows: int) -> Table:
    """`looks` holds each frame's brightness and texture, which tell why one that matched nothing did not."""
    used, correlation, torsion = np.zeros(len(indices), np.float32), *np.full((2, len(indices)), np.nan, np.float32)
    gaze = np.full((len(indices), 2), np.nan, np.float32)
    for position, track in tracks.items():
        gaze[position] = track.gaze()
        used[position], correlation[position] = track.placed.sum() / rows, track.correlation
        torsion[position] = np.degrees(track.tilt)
    brightness, texture, spread = looks.T
    usual_brightness, usual_texture, usual_spread = np.median(looks[used > 0], axis=0)
    reason = np.select(
        [
            used > 0,
            (brightness < usual_brightness - usual_spread / 2) | (spread < usual_spread / 10),
            (quality > 0) | ((texture < POOREST * usual_texture) & (spread < usual_spread)),
        ],
        ["", "blink", "defocus"],
        "no match",
    )
    table = {"frame": np.array(indices), "quality": quality, "correlation": correlation, "used": used}
    x, y = (gaze - np.nanmedian(gaze, axis=0)).T
    return table | {"x": x, "y": y, "torsion_deg": torsion, "dropped": reason}


def motion_table(
    indices: Sequence[int],
    tracks: dict[int, Track],
    first_row: int,
    corner: tuple[int, int],
    times: Numbers,
    interval_s: float | None,
) -> Table:
    """A line for each row used. It empties `tracks` as it goes, since a long video has millions of them.

    `times` holds when each raw row is scanned, as a share of the interval.
    """
    kinds: dict[str, Any] = {"frame": np.int32 if indices[-1] < 2**31 else np.int64, "row": np.int32}
    kinds |= {"x": np.float32, "y": np.float32} | ({"time_s": np.float64} if interval_s else {})
    lines, done = sum(int(track.placed.sum()) for track in tracks.values()), 0
    table = {name: np.empty(lines, kind) for name, kind in kinds.items()}
    for position in list(tracks):
        track, index = tracks.pop(position), indices[position]
        row = np.flatnonzero(track.placed)
        values = {"frame": index, "row": row + first_row, "x": track.x[row] - corner[0], "y": track.y[row] - corner[1]}
        values["time_s"] = (index + times[row + first_row]) * (interval_s or 0)
        for name, column in table.items():
            column[done : done + len(row)] = values[name]
        done += len(row)
    return table
