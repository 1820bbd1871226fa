"""Find a frame on the reference to about a pixel: as a whole first, and then strip by strip from there."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask
from retinad.imaging.aoslo.canvas import Patch
from retinad.imaging.aoslo.detail import SURE, Detail, Passband, binned, correlate, peak, spectrum
from retinad.imaging.aoslo.track import Numbers, Track, through, widen
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import Integer, fma, load, total, zeros

STRIP = 16  # rows, unless noise calls for more
_REACH = 3  # binned pixels, around the neighbouring strip's shift
_STRIP_SURE = 4.0  # standard deviations, among the few shifts within that reach
_WEAKEST = 0.5  # of the neighbours' correlation. The next cone along gives less
PIECES = 3  # into which microsaccades may break a frame


@dataclass(frozen=True)
class View:
    """The reference as it stands while a batch of frames is matched to it."""

    patch: Patch
    passband: Passband
    _tiles: dict[tuple[int, int], Image] = field(default_factory=dict)

    @cached_property
    def coarse(self) -> Image:
        return binned(np.asarray(cv2.patchNaNs(self.patch.pixels.copy(), 0), np.float32), self.passband.binning)

    def tile(self, top: int, left: int, shape: tuple[int, ...]) -> Image:
        """The spectrum of a piece of `coarse`."""
        if (top, left) not in self._tiles:
            self._tiles[top, left] = spectrum(self.coarse[top : top + shape[0], left : left + shape[1]], shape)
        return self._tiles[top, left]

    def is_blank(self, track: Track) -> Mask:
        """For each row, whether the reference shows nothing at its middle."""
        pixels = self.patch.pixels
        y, x = np.rint(track.y - self.patch.top).astype(int), np.rint(track.x - self.patch.left).astype(int)
        inside = (y >= 0) & (y < len(pixels)) & (x >= 0) & (x < pixels.shape[1])
        return np.asarray(~inside | np.isnan(pixels[y * inside, x * inside]))


def search(detail: Detail, view: View, hint: Track, pieces: int = PIECES) -> Track | None:
    """`hint` is the track of a frame near in time. It says where to look first, and how far the eye is turned."""
    (rows, columns), binning, tilt = detail.pixels.shape, detail.binning, hint.tilt
    middle = np.array([columns - 1, rows - 1]) / 2
    coarse, corner = detail.coarse, np.array([view.patch.left, view.patch.top])
    if abs(tilt) * columns > binning:
        turn = cv2.getRotationMatrix2D(tuple(middle / binning), -math.degrees(tilt), 1)
        coarse = np.asarray(cv2.warpAffine(coarse, turn, coarse.shape[::-1]), np.float32)
    expected = (hint.gaze() - middle - corner) / binning

    score, down, right = _find(coarse, view, expected)
    if score < SURE:
        return None
    count = max(min(int((score / 7) ** 2), rows // STRIP), 1)
    edges = np.arange(count + 1, dtype=np.int64) * len(coarse) // count
    shifts, chance = np.full((count, 2), np.nan), max(view.passband.grain / binning**2, 1.0)
    for piece in range(pieces):
        _follow(coarse, view.coarse, edges, down, right, chance, shifts)
        lost = np.isnan(shifts[:, 0])
        if piece == pieces - 1 or lost.all() or not (lost[1:] & lost[:-1]).any():
            break
        rest = coarse * np.repeat(lost, np.diff(edges))[:, None]
        score, down, right = _find(rest, view, np.array([right, down]), widely=False)
        if score < SURE:
            break

    found = np.isfinite(shifts[:, 0])
    if not found.any():
        return None
    centres = ((edges[1:] + edges[:-1] - 1) * binning // 2)[found]
    places, known = np.zeros((2, rows)), np.zeros(rows, bool)
    straight = [middle[0] - tilt * (centres - middle[1]), centres]
    places[:, centres], known[centres] = (shifts[found] * binning + corner).T + straight, True
    return through(places, known, tilt, widen(known, STRIP + rows // count // 2 + 1))


def _find(coarse: Image, view: View, expected: Numbers, widely: bool = True) -> tuple[float, int, int]:
    """The score and the place of the frame's corner: near where it is expected, or else on the best of all tiles."""
    transform = spectrum(coarse, coarse.shape)
    room = [max(held - size, 0) for held, size in zip(view.coarse.shape, coarse.shape, strict=True)]

    def best_on(top: int, left: int) -> tuple[float, int, int]:
        score, down, right = peak(correlate(view.tile(top, left, coarse.shape), transform))
        places = product(_aliases(top, down, len(transform)), _aliases(left, right, transform.shape[1]))
        return score, *max(places, key=lambda place: _overlap(coarse, view.coarse, *place) if score > SURE else 0)

    top, left = (min(max(round(at / 8) * 8, 0), most) for at, most in zip(expected[::-1], room, strict=True))
    near = best_on(top, left)
    if near[0] > 1.5 * SURE or not widely:
        return near
    tops, lefts = (
        np.linspace(0, most, -(-2 * most // size) + 1) for most, size in zip(room, coarse.shape, strict=True)
    )
    return max(near, *(best_on(int(top), int(left)) for top in tops for left in lefts))


def _aliases(start: int, shift: int, size: int) -> list[int]:
    """A circular correlation cannot tell a long shift from one that goes the other way round."""
    return [start + shift, start + shift - size * int(np.sign(shift))][: 2 if 4 * abs(shift) > size else 1]


def _overlap(frame: Image, reference: Image, top: int, left: int) -> float:
    under = reference[max(top, 0) : max(top + len(frame), 0), max(left, 0) : max(left + frame.shape[1], 0)]
    return float(np.einsum("ij,ij", under, frame[max(-top, 0) :, max(-left, 0) :][: len(under), : under.shape[1]]))


@kernel
def _follow(
    frame: Image,
    reference: Image,
    edges: NDArray[np.int64],
    down: int,
    right: int,
    grain: float,
    shifts: Numbers,
) -> None:
    """Fill in the shifts of strips, upwards and downwards from the one that fits the frame's shift best."""
    scores = np.empty((2 * _REACH + 1, 2 * _REACH + 1), np.float32)
    first, best = -1, 0.0
    for strip in range(len(shifts)):
        if np.isnan(shifts[strip, 0]):
            pixels = _correlate_strip(
                frame, reference, edges[strip], edges[strip + 1], down, right, np.int64(0), scores
            )
            if scores[0, _REACH] * math.sqrt(pixels) > best:
                first, best = strip, scores[0, _REACH] * math.sqrt(pixels)
    for step in (1, -1):
        y, x, usual, strip = down, right, 0.0, first
        while 0 <= strip < len(shifts) and (strip == first or np.isnan(shifts[strip, 0])):
            pixels = _correlate_strip(frame, reference, edges[strip], edges[strip + 1], y, x, np.int64(_REACH), scores)
            row, column = 0, 0
            for i in range(2 * _REACH + 1):
                for j in range(2 * _REACH + 1):
                    if scores[i, j] > scores[row, column]:
                        row, column = i, j
            score = scores[row, column]
            is_peak = 0 < row < 2 * _REACH and 0 < column < 2 * _REACH
            if is_peak and score * math.sqrt(pixels / grain) > _STRIP_SURE and score > _WEAKEST * usual:
                y, x, usual = y + row - _REACH, x + column - _REACH, (usual + score) / 2 if usual else score
                shifts[strip, 0] = x + _vertex(scores[row, column - 1], score, scores[row, column + 1])
                shifts[strip, 1] = y + _vertex(scores[row - 1, column], score, scores[row + 1, column])
            elif strip == first:
                return
            strip += step


@kernel
def _vertex(before: float, top: float, after: float) -> float:
    return (after - before) / (2 * (2 * top - before - after) + 1e-9)


@kernel
def _correlate_strip(
    frame: Image, reference: Image, start: int, stop: int, down: int, right: int, reach: Integer, scores: Image
) -> int:
    """Correlations within `reach` rows and _REACH columns of a shift. Returns the number of pixels that overlap."""
    start, stop = max(start, int(reach) - down), min(stop, len(reference) - int(reach) - down)
    left, end = max(0, _REACH - right), min(frame.shape[1], reference.shape[1] - _REACH - right) - 7
    own, other, pixels = zeros(8), zeros(8), 0
    for row in range(start, stop):
        for column in range(left, end, 8):
            value, seen = load(frame, row, column, 8), load(reference, row + down, column + right, 8)
            if reference[row + down, column + right + 4] != 0:
                own, other, pixels = fma(value, value, own), fma(seen, seen, other), pixels + 8
    scale = 1 / math.sqrt(total(own) * total(other)) if pixels else 0.0
    for lag in range(2 * reach + 1):
        a = b = c = d = e = f = g = zeros(8)
        for row in range(start, stop):
            y = row + down + lag - reach
            for column in range(left, end, 8):
                value, x = load(frame, row, column, 8), column + right
                a = fma(value, load(reference, y, x - 3, 8), a)
                b = fma(value, load(reference, y, x - 2, 8), b)
                c = fma(value, load(reference, y, x - 1, 8), c)
                d = fma(value, load(reference, y, x, 8), d)
                e = fma(value, load(reference, y, x + 1, 8), e)
                f = fma(value, load(reference, y, x + 2, 8), f)
                g = fma(value, load(reference, y, x + 3, 8), g)
        sums = total(a), total(b), total(c), total(d), total(e), total(f), total(g)
        for column in range(7):
            scores[lag, column] = sums[column] * scale
    return pixels
