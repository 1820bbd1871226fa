"""Pixels that hold no measurement of the eye: a far-off floor, hot pixels, and blank areas."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask
from retinad.imaging.oct.grid import CELL, MARGIN, add_cells, cell_means
from retinad.imaging.planes import LARGEST
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import fma, load, local, maximum, picker, store, total

_SAMPLE = 1536
_FLOOR_GAP = 0.5  # between a floor and the other pixels, in shares of their range
_LEAST_LEVELS = 32  # an image with fewer is a drawing, whose darkest level is no floor
_HOT_LEAD, _HOT_EXCESS = 2.5, 6.0  # in noise deviations: over all 8 pixels around, and at which it begins to count
_by_pixel = picker(*np.repeat(range(4), CELL).tolist())
_BLANK = np.ones((5, 9), np.uint8)  # an area of one value that holds this shape was filled in or saturated
_FILL_CELLS = ((31, 31), (15, 1), (3, 1))  # across and down; each later mean takes over where it has any pixel


class Blanks(NamedTuple):
    mask: Mask
    values: Image
    cells: Mask  # those with any blank pixel


class HotPixels(NamedTuple):
    places: NDArray[np.intp]  # in the flattened image
    excess: Image


NO_HOT_PIXELS = HotPixels(np.empty(0, np.intp), np.empty(0, np.float32))


def sample_pairs(values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Some pixels from all over a frame, and those two columns to their right."""
    flat = values.ravel()
    step = len(flat) // _SAMPLE | 1
    while math.gcd(step, values.shape[1]) > 1:  # or else some columns would never be seen
        step += 2
    return flat[:-2:step].astype(float), flat[2::step].astype(float)


def without_floor(values: NDArray[Any]) -> NDArray[Any]:
    """Put NaN for a lowest value that lies far below all others, such as the logarithm of zero plus an epsilon."""
    if values.dtype.kind not in "if":
        return values
    lowest, sample = np.fmin.reduce(values, axis=None), np.unique(sample_pairs(values)[0])
    if lowest == -np.inf:
        lowest = np.min(values, where=values > lowest, initial=np.inf)
    rest = sample[(sample > lowest) & (np.abs(sample) < LARGEST)]
    if lowest == 0 or len(rest) < _LEAST_LEVELS or rest[0] - lowest < _FLOOR_GAP * (rest[-len(rest) // 200] - rest[0]):
        return values
    return np.where(values == lowest, np.nan, values)


def take_out_hot_pixels(pixels: Image, deviations: Image) -> HotPixels:
    """Give each the mean of the two beside it, so that no filter spreads it. `deviations` are the noise's, by cell.

    The excess that is returned is 0 for a pixel that noise could explain, and nearly whole for one far beyond that.
    """
    hot = HotPixels(np.empty(pixels.size // 64, np.intp), np.empty(pixels.size // 64, np.float32))
    count = _take_out_hot(pixels, deviations, *hot)
    return HotPixels(hot.places[:count], hot.excess[:count])


def take_out_blanks(pixels: Image, cells: Image) -> Blanks | None:
    """Fill each blank area with the brightness beside it, so that its edge is not taken for anatomy.

    The search is made only if two rows of three `cells` have the same mean. Mirrored margins make two rows of two.
    """
    like_next = cells[:, 1:] == cells[:, :-1]
    threes = like_next[:, 1:] & like_next[:, :-1]
    if not (threes[1:] & threes[:-1] & (cells[1:, 2:] == cells[:-1, 2:])).any():
        return None
    level = cv2.dilate(pixels, _BLANK) == cv2.erode(pixels, _BLANK)
    if not level.any():
        return None
    mask = np.asarray(cv2.dilate(level.view(np.uint8), _BLANK)).view(np.bool_)
    known = np.logical_not(mask).astype(np.float32)
    sums, weights = cell_means(pixels * known), cell_means(known)
    blanks, fill = Blanks(mask, pixels[mask], weights < 1), np.zeros_like(pixels)
    beside = np.full_like(sums, sums.sum() / weights.sum() if weights.any() else pixels[0, 0])
    for size in _FILL_CELLS:
        beside = (cv2.blur(sums, size) + 0.01 * beside) / (cv2.blur(weights, size) + 0.01)
    add_cells(fill, beside)
    np.copyto(pixels, np.pad(fill[MARGIN:-MARGIN, MARGIN:-MARGIN], MARGIN, "edge"), where=mask)
    return blanks


@kernel
def _take_out_hot(pixels: Image, deviations: Image, places: NDArray[np.intp], excesses: Image) -> int:
    leads, count = local(1, 16), 0
    for row in range(MARGIN, len(pixels) - MARGIN):
        for left in range(MARGIN, pixels.shape[1] - 16, 16):
            highest = maximum(load(pixels, row, left - 1, 16), load(pixels, row, left + 1, 16))
            for column in range(left - 1, left + 2):
                highest = maximum(highest, load(pixels, row - 1, column, 16))
                highest = maximum(highest, load(pixels, row + 1, column, 16))
            noise = _by_pixel(load(deviations, row // CELL, left // CELL, 4))
            lead = maximum(fma(noise, -_HOT_LEAD, load(pixels, row, left, 16) - highest), 0)
            if not total(lead):
                continue
            store(leads, 0, 0, lead)
            for column in range(left, left + 16):
                if leads[0, column - left] and count < len(places):
                    beside = (pixels[row, column - 1] + pixels[row, column + 1]) / 2
                    excess, pixels[row, column] = pixels[row, column] - beside, beside
                    places[count] = row * pixels.shape[1] + column
                    excesses[count] = excess - (_HOT_EXCESS * deviations[row // CELL, column // CELL]) ** 2 / excess
                    count += excesses[count] > 0
    return count
