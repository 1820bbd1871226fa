"""The spots that may be cones, in an image whose spacing is known. Widths are in cone spacings."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask, Points
from retinad.quality._maps import TINY, blur, cells_of, local_mean, peaks, resize, shrunk
from retinad.quality.survey import Survey

_STEP = 2 ** (1 / 3)  # between the widths of filters
_FINEST_SIGMA = 0.45  # pixels
_CLOSEST = 0.5  # two spots nearer than this are one cone
_SPLIT_WIDTH = 0.155
# The further a split-detector spot is from a higher one, the lower it may be, over the filtered image's deviation.
_SPLIT_CLEARANCE, _SPLIT_HEIGHT = (0.5, 1.0), (1.25, 0.55)
_CLUTTER, _CONFOCAL_WIDTH = (0.45, 1.0), (0.09, 0.2)  # the filter widens with the clutter
_SURVIVOR = 0.45  # how high a cone in a lesion must stand, as a share of those around the lesion


class Filtered(NamedTuple):
    response: Image  # with a peak at each cone
    clutter: Image | None  # the strength of finer detail over that of the cones, on a coarse grid; confocal only


def _centre_less_surround(plane: Image, sigma: Image) -> Image:
    """A difference of Gaussians, whose width in pixels may differ from place to place."""

    @cache
    def smooth(index: int) -> Image:
        return np.asarray(
            cv2.GaussianBlur(plane, (0, 0), _FINEST_SIGMA * _STEP**index, borderType=cv2.BORDER_REPLICATE)
        )

    rung = np.log(sigma.clip(_FINEST_SIGMA) / _FINEST_SIGMA) / np.float32(np.log(_STEP))
    response = np.zeros_like(plane)
    for index in range(int(rung.min()), int(np.ceil(rung.max())) + 1):
        response += resize((1 - np.abs(rung - index)).clip(0), plane.shape) * (smooth(index) - smooth(index + 2))
    return response


def filter_for_cones(plane: Image, valid: Mask, survey: Survey) -> Filtered:
    if survey.slope:
        smooth = _centre_less_surround(plane, _SPLIT_WIDTH * survey.spacing)
        return Filtered(survey.slope.sign * np.gradient(smooth, axis=survey.slope.axis), None)
    # A narrow filter parts close cones, and a wide one passes over clutter: noise, and rods.
    grid = survey.spacing.shape
    fine, cones = (
        blur(
            resize(valid * _centre_less_surround(plane, width * survey.spacing) ** 2, grid),
            4 * survey.usual * grid[0] / len(plane),
        )
        for width in (0.07, 0.17)
    )
    clutter = np.sqrt(fine / (cones + TINY)) * np.minimum(0.07 * survey.spacing / _FINEST_SIGMA, 1)
    width = np.interp(clutter, _CLUTTER, _CONFOCAL_WIDTH).astype(np.float32)
    return Filtered(_centre_less_surround(plane, width * survey.spacing), clutter)


def pick_cones(
    plane: Image, filtered: Filtered, mosaic: Mask, lesion: Mask, survey: Survey, least_rise: float
) -> Points:
    """The peaks of the filtered `plane` that are cones."""
    (response, clutter), area, spacing = filtered, mosaic | lesion, survey.usual
    if not area.any():
        return np.empty((0, 2))
    deviation = np.sqrt(blur(response**2, 1.5 * spacing))
    least = least_rise * float(np.ptp(np.percentile(response[area][:: area.sum() // 100_000 + 1], [0.1, 99.9])))
    points, height = peaks(response, np.where(area, np.float32(least), np.float32(np.inf)))
    clearance = _distance_to_higher(points, height) / survey.spacing[cells_of(points, area.shape, survey.spacing.shape)]
    apart = clearance >= _CLOSEST
    points, height, clearance = points[apart], height[apart], clearance[apart]
    grid = shrunk(area.shape, spacing / 2)
    pixels, cells = (cells_of(points, area.shape, shape) for shape in (area.shape, grid))

    def nearby(values: NDArray[np.generic], among: Mask, spacings: float) -> Image:
        """The mean of the spots' values around each spot."""
        field, known = np.zeros(grid, np.float32), np.zeros(grid, bool)
        field[cells], known[cells] = values, among
        return np.asarray(local_mean(field, known, 2 * spacings)[cells])

    # In a lesion and at its edge, low spots are noise or debris.
    doubt = (2 * blur(resize(lesion, grid), 2)).clip(0, 1)[cells]
    kept = height > _SURVIVOR * doubt * nearby(height, mosaic[pixels], 4)
    if clutter is None:
        kept &= height > deviation[pixels] * np.interp(clearance, _SPLIT_CLEARANCE, _SPLIT_HEIGHT)
    else:
        # A weak spot is a dim cone where such spots are rare. Where they are common, or the image is
        # noisy, it is the gap of a lost one.
        strength = _brightness(plane, spacing)[pixels] + height / (1.5 * deviation[pixels] + TINY)
        common = np.interp(nearby(strength < 1, mosaic[pixels], 6), (0.06, 0.16), (0.3, 1))
        noisy = np.interp(clutter[cells_of(points, plane.shape, clutter.shape)], (0.45, 0.6), (0.3, 1))
        kept &= strength > np.maximum(common, noisy)
    return np.asarray(points[kept])


def _brightness(plane: Image, spacing: float) -> Image:
    """0 on the floor between the cones, and 1 at the local mean."""
    smooth, side = blur(plane, 0.15 * spacing), 2 * int(1.5 * spacing) + 1
    floor = blur(cv2.erode(smooth, np.ones((side, side), np.uint8)), spacing)
    return np.asarray((smooth - floor) / (blur(plane, 1.5 * spacing) - floor).clip(TINY))


def _distance_to_higher(points: Points, height: Image) -> NDArray[np.float64]:
    """From each point to the nearest higher one, among its five nearest. Of two equal ones the first is higher."""
    from scipy.spatial import KDTree  # slow to load, and the daemon imports this package for its gauge

    rank = np.argsort(np.argsort(-height, kind="stable"))
    distance, neighbour = KDTree(points, balanced_tree=False, compact_nodes=False).query(points, 6)
    higher = np.append(rank, len(rank))[neighbour] < rank[:, None]
    return np.asarray(np.where(higher, distance, np.inf).min(1))
