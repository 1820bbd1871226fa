"""Undo what the scanners did to a frame: borders, odd and even rows that disagree, and a sinusoidal sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import fft, ndimage, sparse

from retinad.arrays import Image, Mask, Pixels
from retinad.imaging.aoslo.canvas import spare
from retinad.imaging.aoslo.desinusoid import Matrix, resampling
from retinad.imaging.aoslo.detail import filled
from retinad.imaging.aoslo.track import Numbers
from retinad.imaging.planes import LARGEST

_BLOCK = 32  # columns that share one measurement of the lag between odd and even rows
_LONGEST_LAG = 16
_NEGLIGIBLE_LAG = 0.1  # pixels


@dataclass(frozen=True)
class Raster:
    """The rows that show retina, and the columns that do once they are resampled, out of `width`."""

    rows: slice
    columns: slice
    width: int
    matrices: tuple[Any, Any] | None  # for even rows and odd ones
    levels: Image | None  # (channels, raw columns): half of what even rows are brighter by
    hidden: Mask | None = None  # raw pixels behind a mask of any other shape

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def straighten(self, frame: Pixels, channel: int) -> Image:
        """One channel of a (channels, rows, columns) frame."""
        if self.matrices is None and self.levels is None and self.hidden is None:
            return _mended(frame[channel, self.rows, self.columns])
        plane = _mended(frame[channel])
        if self.hidden is not None:
            plane[self.hidden] = np.nan
        if self.levels is not None:
            plane[::2] -= self.levels[channel]
            plane[1::2] += self.levels[channel]
        if self.matrices is None:
            return as_float(plane[self.rows, self.columns])
        out = spare(len(plane), self.shape[1])
        for parity, matrix in enumerate(self.matrices):
            with np.errstate(invalid="ignore"):
                out[parity::2] = cv2.transpose(matrix @ cv2.transpose(plane[parity::2]))
        return out[self.rows]


def _mended(pixels: Pixels) -> Image:
    """A copy in which specks of NaN take the mean around them. Interpolation would spread each over 36 pixels."""
    plane = as_float(pixels)
    if pixels.dtype.kind == "f" and not np.isfinite(plane).all():
        holes = cv2.morphologyEx((~np.isfinite(plane)).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        plane = filled(plane)
        plane[holes > 0] = np.nan
    return plane


def as_float(plane: Pixels) -> Image:
    """A copy, in which a value too large for float32 is infinite."""
    out = spare(*plane.shape)
    with np.errstate(over="ignore"):
        np.copyto(out, plane)
    return out


class Looks(NamedTuple):
    brightness: float
    texture: float  # the strength of the detail that nearby rows share, which noise lacks
    spread: float


def looks(plane: Pixels) -> Looks:
    step = max(len(plane) // 24, 3)
    lines = np.array([plane[:-2:step], plane[2::step]], float)
    known = np.abs(lines) < LARGEST
    if not known.all():
        lines[~known] = lines[known].mean() if known.any() else 0
    upper, lower = lines[..., 3:] - lines[..., :-3]
    return Looks(float(lines.mean()), float(np.sqrt(max(np.mean(upper * lower), 0))), float(lines.std()))


def survey(frames: Sequence[Pixels], channel: int, desinusoid: Matrix | None) -> Raster:
    """Measure the raster on a few (channels, rows, columns) frames that show retina."""
    planes = np.array([filled(as_float(frame[channel])) for frame in frames])
    rows, columns = _inside(planes.transpose(0, 2, 1)), _inside(planes)
    even_start = slice(rows.start + rows.start % 2, rows.stop)
    lags = _lags(planes[:, even_start, columns])
    levels = _levels(frames, even_start, columns)
    width = planes.shape[2]
    if desinusoid is None and lags is None:
        return Raster(rows, columns, width, None, levels)

    places = np.arange(width, dtype=float)
    lag = 0 if lags is None else np.interp(places, places[columns], lags)
    sources = [places - lag / 2, places + lag / 2]
    outside = np.any([(source < columns.start - 0.5) | (source > columns.stop - 0.5) for source in sources], axis=0)
    crop = sparse.eye(width, format="csr")[columns]
    matrices = [resampling(source - columns.start, crop.shape[0]) @ crop for source in sources]
    if desinusoid is not None:
        is_dense = np.count_nonzero(desinusoid) > 64 * len(desinusoid)
        matrices = [(desinusoid if is_dense else sparse.csr_matrix(desinusoid)) @ matrix for matrix in matrices]
        outside = np.abs(desinusoid) @ outside >= 0.05 * np.abs(desinusoid).sum(axis=1)
    kept = np.flatnonzero(~outside)
    columns = slice(int(kept[0]), int(kept[-1]) + 1) if len(kept) else slice(0, 0)
    even, odd = (matrix[columns].astype(np.float32) for matrix in matrices)
    return Raster(rows, columns, len(outside), (even, odd), levels)


def with_mask(raster: Raster, planes: Sequence[Pixels]) -> Raster:
    """Leave out the surround of a round field: what reaches a corner, and has its value in all these frames."""
    hidden = np.zeros(planes[0].shape, bool)
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)) if len(planes) >= 5 else ():
        value = planes[0][corner]
        if not hidden[corner] and all(plane[corner] == value for plane in planes):
            parts = ndimage.label(np.all([plane == value for plane in planes], axis=0))[0]
            hidden |= parts == parts[corner]
    return replace(raster, hidden=hidden) if 16 < hidden.sum() < 0.6 * hidden.size else raster


def _inside(planes: Image) -> slice:
    """The columns between the borders. In a rig that scans both ways, odd and even rows have their own."""
    width, step = planes.shape[2], 2 * (planes.shape[1] // 96 + 1)
    left, right = (max(_border(planes[:, parity::step, ::way]) for parity in (0, 1)) for way in (1, -1))
    return slice(left, width - right) if width - left - right >= width // 4 else slice(0, width)


def _border(lines: Image) -> int:
    """The width of the left border, which never changes, or ends in a sharp, straight step that stands still."""
    width = int(np.argmax(np.ptp(lines, axis=0).any(axis=0)))
    quarter = lines[..., : lines.shape[2] // 4 + 2].astype(float)
    steps, profile = quarter[..., 2:] - quarter[..., :-2], np.median(quarter.mean(axis=0), axis=0)
    heights = np.abs(np.median(steps.mean(axis=0), axis=0))
    for at in np.flatnonzero(heights > max(np.median(np.abs(steps[0, :, -16:])), 8 * np.median(heights))):
        within = np.median(lines[..., at + 2 : at + 10].mean(axis=0))
        if 0.6 < heights[at] / (abs(np.median(profile[max(at - 7, 0) : at + 1]) - within) + 1e-300) < 2:
            width = max(width, int(at) + 2)
    return width


def _lags(planes: Image) -> Numbers | None:
    """For each column, how far odd rows show the retina to the right of where even rows do. None if they agree.

    An error in the scanner's phase gives a lag that changes along the row once the rig has desinusoided it.
    """
    width, pairs = planes.shape[2], (planes.shape[1] - 1) // 2
    reach = min(_LONGEST_LAG, width // 8)
    chosen = 2 * np.arange(pairs)[:: len(planes) * pairs // 768 + 1]
    odd, even = planes[:, chosen + 1], planes[:, chosen] + planes[:, chosen + 2]
    odd, even = (_sharpened(lines.reshape(-1, width)) for lines in (odd, even))
    starts = np.linspace(0, width - min(_BLOCK, width), max(width // _BLOCK, 1)).astype(int)
    size = fft.next_fast_len(_BLOCK + 2 * reach)
    around = np.pad(odd, [(0, 0), (reach, reach)])
    wide = fft.rfft(np.array([around[:, start : start + _BLOCK + 2 * reach] for start in starts]), size)
    narrow = fft.rfft(np.array([even[:, start : start + _BLOCK] for start in starts]), size)
    fine = 16  # steps to a pixel. Four parts of the rows are measured apart, and their scatter shows the error
    cross = np.array([part.sum(axis=1) for part in np.array_split(wide * narrow.conj(), 4, axis=1)])
    scores = fft.irfft(cross, size * fine)[..., : 2 * reach * fine + 1]
    each = scores.argmax(axis=2) / fine - reach
    lags, errors = scores.sum(axis=0).argmax(axis=1) / fine - reach, each.std(axis=0) / np.sqrt(3) + 0.05
    centres = starts + min(_BLOCK, width) / 2 - 0.5
    sure = errors < 0.5
    if 2 * sure.sum() <= len(sure):
        return None
    centres, lags, errors = centres[sure], lags[sure], errors[sure]
    for degree in range(min(6, len(lags) // 2) + 1):
        fit = np.polynomial.Polynomial.fit(centres, lags, degree, w=1 / errors, domain=[0, width])
        if np.mean(((fit(centres) - lags) / errors) ** 2) < 1.5:
            break
    if np.abs(fit(centres)).max() < _NEGLIGIBLE_LAG or np.sum((fit(centres) / errors) ** 2) < 16 + 2 * degree:
        return None
    return np.asarray(fit(np.arange(width).clip(centres[0] - _BLOCK / 2, centres[-1] + _BLOCK / 2)))


def _sharpened(lines: Image) -> Image:
    lines = lines - cv2.blur(lines, (15, 1))
    lines -= lines.mean(axis=0)
    return np.asarray(cv2.GaussianBlur(lines / (np.abs(lines).max() + 1e-36), (5, 1), 0.8), np.float32)


def _levels(frames: Sequence[Pixels], rows: slice, columns: slice) -> Image | None:
    """For each channel and column, half of what even rows are brighter by. None if that is within its error."""
    levels = np.zeros((len(frames[0]), frames[0].shape[2]), np.float32)
    for channel, level in enumerate(levels):
        plane = np.mean([filled(as_float(frame[channel, rows, columns])) for frame in frames], axis=0)
        plane = plane[: (len(plane) - 1) // 2 * 2 + 1]
        excess = ((plane[:-1:2] + plane[2::2]) / 2 - plane[1::2]).astype(float)
        smooth = ndimage.gaussian_filter1d(excess.mean(axis=0), 16)
        error = excess.std() / np.sqrt(len(excess) * min(56, excess.shape[1]))
        if np.sqrt(np.mean(smooth**2)) > 4 * error:
            level[columns] = smooth / 2
    return levels if levels.any() else None
