"""Why a part of an image shows no cones. A lesion counts towards the area; a vessel or a blur does not."""

from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask
from retinad.quality._maps import TINY, blur, distance_to, joined_to, local_mean, resize, rim, shrunk
from retinad.quality.survey import Survey

_SAMPLES = 2  # zones are found on a grid with this many cells to a cone spacing
_WIDEST_VESSEL, _SHORTEST_VESSEL, _STRAIGHT_RUN = 8, 36, 9  # in spacings
_DARK, _DIM = 0.6, 0.78  # of the brightness nearby
_NO_CONTRAST, _LOW_CONTRAST = 0.33, 0.6  # of the mosaic's


class Zone(IntEnum):
    OUTSIDE = 0  # no data, masked, or beyond the region
    MOSAIC = 1
    LESION = 2
    VESSEL = 3
    UNRESOLVED = 4


def _grown(mask: Mask, spacings: float) -> Mask:
    return distance_to(mask) <= spacings * _SAMPLES


def _wider_than(mask: Mask, spacings: float) -> Mask:
    return mask & _grown(~_grown(~mask, spacings / 2), spacings / 2 + 0.5)


def _against_mosaic(values: Image, mosaic: Mask, spacings: float) -> Image:
    """The values over their mean in the nearest mosaic."""
    return np.asarray(values / local_mean(values, mosaic, spacings * _SAMPLES).clip(TINY))


def _vessels(shadow: Mask, valid: Mask) -> Mask:
    """The shadows that are long and narrow, and run straight for a while."""
    narrow = (shadow & ~_grown(_wider_than(shadow, _WIDEST_VESSEL), 1)).view(np.uint8)
    straight, reach = np.zeros_like(shadow), _STRAIGHT_RUN * _SAMPLES // 2
    along = np.linspace(-reach, reach, 2 * reach + 1)
    for angle in np.linspace(0, np.pi, 16, endpoint=False):
        line = np.zeros((2 * reach + 1, 2 * reach + 1), np.uint8)
        line[tuple(reach + np.rint(np.outer([np.sin(angle), np.cos(angle)], along)).astype(int))] = 1
        straight |= cv2.morphologyEx(narrow, cv2.MORPH_OPEN, line, borderValue=0) > 0
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(straight.view(np.uint8))
    length = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT])
    slender = length**2 > 5 * boxes[:, cv2.CC_STAT_AREA]
    leaves_image = joined_to(straight, _grown(~valid | rim(valid.shape), 1))
    part = np.asarray(labels, np.intp)
    shortest = np.where(leaves_image, 0.5, 1) * _SHORTEST_VESSEL * _SAMPLES
    vessel = straight & slender[part] & (length[part] > shortest)
    if not vessel.any():
        return np.asarray(vessel)
    # A bulge may be a lesion that the vessel passes.
    depth = distance_to(~vessel)
    width = 2 * np.median(depth[vessel & (depth == cv2.dilate(depth, np.ones((3, 3), np.uint8)))]) / _SAMPLES
    return _grown(vessel & ~_wider_than(shadow, max(2.5 * width, 5)), 0.5)


def find_zones(light: Image | None, response: Image, valid: Mask, survey: Survey, vessels: bool) -> NDArray[np.uint8]:
    """The `Zone` of each pixel.

    `light` is a confocal image's brightness above black; a split detector has none. `response` is the image filtered
    for cones. Without `vessels`, no shadow is taken for one.
    """
    grid = shrunk(valid.shape, survey.usual / _SAMPLES)
    seen, mosaic = resize(valid, grid) > 0.5, resize(survey.resolved, grid) > 0.5
    texture = np.sqrt(local_mean(resize(response**2, grid), seen, 0.6 * _SAMPLES))
    contrast = _against_mosaic(texture, mosaic, 5)
    contrast = _against_mosaic(texture, mosaic & (contrast > _LOW_CONTRAST), 5)  # again, without the gaps just found
    faint, low = seen & (contrast < _NO_CONTRAST), seen & (contrast < _LOW_CONTRAST)
    bare, near_mosaic = seen & ~mosaic | faint, _grown(mosaic, _WIDEST_VESSEL)

    if light is None:
        vessel = _vessels((bare | low) & vessels, seen) & near_mosaic
        # Nothing tells lost cones from blur here, so a gap counts if cones enclose it.
        lesion = bare & ~joined_to(bare, _wider_than(bare, 3) & _grown(~seen | rim(grid), 1))
    else:
        black = np.percentile(blur(light, 0.2 * survey.usual)[valid][:: valid.sum() // 100_000 + 1], 0.1)
        level = local_mean(resize(light, grid), seen, 0.7 * _SAMPLES) - black
        side = 2 * _WIDEST_VESSEL * _SAMPLES + 1
        around = cv2.morphologyEx(blur(level, 1.5 * _SAMPLES), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
        around = np.minimum(around, 1.1 * local_mean(level, seen, _WIDEST_VESSEL * _SAMPLES))  # among sparse cones
        shade = _against_mosaic(level, seen & ~_grown(bare, 1) & ~low, 2.5)
        shadow = seen & (level < _DARK * around) | _wider_than(bare & (shade < _DARK), 4)
        vessel = _vessels(shadow & vessels, seen) & near_mosaic
        # A lesion is darker than the cones all along its edge. Blur keeps the brightness, and the fovea dims slowly.
        bare |= _wider_than(low & (shade < _DARK), 2)
        edge = bare & ~vessel & _grown(seen & ~bare & ~vessel, 2.5)
        dim = (local_mean(shade, edge, 4 * _SAMPLES) < _DIM) & (blur(shade, 1.5 * _SAMPLES) < 0.9) & edge.any()
        lesion = bare & _grown(dim & bare, 1.5)
    # A gap of a few cones always counts, whatever its brightness.
    small = bare & ~joined_to(bare, _wider_than(bare, 5))
    lesion = lesion & ~small | small & _grown(low, 0.5)
    # The filters spread a mosaic a little beyond its edge.
    bare = _grown(bare & ~small & ~lesion & ~vessel, 2)

    zones = np.select([vessel, lesion, bare], [Zone.VESSEL, Zone.LESION, Zone.UNRESOLVED], Zone.MOSAIC).astype(np.uint8)
    # Cells that are mostly without data still hold some, which goes with the cells beside them.
    zones = np.where(seen, zones, cv2.dilate(zones * seen, np.ones((3, 3), np.uint8)))
    return np.asarray(cv2.resize(zones, valid.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) * valid, np.uint8)
