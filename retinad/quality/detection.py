"""Find cones: survey the spacing, filter for spots of that size, and keep those of the mosaic and its lesions."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from retinad.arrays import Image, Mask
from retinad.errors import UsageError
from retinad.quality._checks import Plane, as_plane
from retinad.quality._maps import TINY, blur, cells_of, joined_to, local_mean, rim
from retinad.quality.cones import Cones
from retinad.quality.regions import Region, region_mask
from retinad.quality.ring import ring_spacing
from retinad.quality.spots import filter_for_cones, pick_cones
from retinad.quality.survey import FEWEST_PEAKS, survey
from retinad.quality.zones import Zone, find_zones

_SMALLEST_SIDE = 16
_CONTEXT = 256  # pixels around a region that help to recognise what is in it
_SPOTS_SKEW = 0.6  # bright spots skew an image's detail by more
_BORDER_RUN = 17  # zeros in a line, which a black border has and a dark retina has not


def find_cones(
    image: ArrayLike,
    cutoff: float | None = None,
    least_rise: float = 0.003,
    *,
    detection: str = "confocal",
    region: Region | None = None,
    mask: ArrayLike | None = None,
    exclude_vessels: bool = True,
) -> Cones:
    """Find the cones, 3 to 30 pixels apart, of a `detection="confocal"` or a `"split"` image. `"auto"` tells which.

    Cones are counted in `region`, which is two slices or a boolean array. Pixels are ignored where they are NaN, in a
    black border, or false in `mask`. If there is no mosaic, the result has no cones and its `reason` says why.

    Turn `exclude_vessels` off where a lesion is as long and narrow as a vessel.
    `cutoff` sets the spacing to 4.5 / `cutoff` pixels, and counts without asking whether there is a mosaic.
    A cone must stand `least_rise` of the filtered image's range above its surroundings.
    """
    if detection not in ("confocal", "split", "auto"):
        raise UsageError(f"detection must be 'confocal', 'split' or 'auto', not {detection!r}")
    if isinstance(cutoff, str) or not ((cutoff is None or 0.05 <= cutoff <= 1.5) and 0 <= least_rise < 1):
        raise UsageError(f"cutoff must be from 0.05 to 1.5 and least_rise in [0, 1), not {cutoff!r} and {least_rise}")
    plane = as_plane(image, finite=False)
    valid = np.isfinite(plane) & ~_black_border(plane)
    if mask is not None:
        valid &= region_mask(plane.shape, np.asarray(mask))
    wanted = valid & ~rim(plane.shape)  # a cone on the outermost pixels cannot be told from a slope
    if region is not None:
        wanted &= region_mask(plane.shape, region)
    left, top, width, height = cv2.boundingRect(wanted.view(np.uint8))
    box = np.s_[max(top - _CONTEXT, 0) : top + height + _CONTEXT, max(left - _CONTEXT, 0) : left + width + _CONTEXT]
    plane, valid = plane[box], valid[box]

    zones, nothing = wanted * np.uint8(Zone.UNRESOLVED), np.empty((0, 2))
    if not wanted.any() or valid.sum() < _SMALLEST_SIDE**2 or min(plane.shape) < _SMALLEST_SIDE:
        return Cones(nothing, zones, reason="too few pixels hold data to show a mosaic")
    if not np.ptp(plane[valid]):
        return Cones(nothing, zones, reason="the image is flat")

    light = _normalised(plane, valid)
    kinds = [detection] if detection != "auto" else ["confocal"] if cutoff else _likely_detections(light, valid)
    unresolved = f"no {' or '.join(kinds)} mosaic can be resolved: there is only noise, blur or retina without cones"
    for kind in kinds:
        split = kind == "split"
        # The root evens out photon noise, and lets a dim cone show beside a bright one.
        evened = light if split else np.sqrt(light.clip(0) + 0.1 * light.clip(0).mean() + TINY)
        if surveyed := survey(evened, valid, split, cutoff and 4.5 / cutoff):
            break
    else:
        return Cones(nothing, zones, reason=unresolved)
    filtered = filter_for_cones(evened, valid, surveyed)
    found = find_zones(None if split else light, filtered.response, valid, surveyed, exclude_vessels)
    points = pick_cones(evened, filtered, found == Zone.MOSAIC, found == Zone.LESION, surveyed, least_rise)
    if len(points) < FEWEST_PEAKS and not cutoff:
        return Cones(nothing, zones, reason=unresolved)

    points = points[wanted[box][cells_of(points, plane.shape, plane.shape)]] + np.array([box[0].start, box[1].start])
    zones[box] = found * wanted[box]
    if not len(points):
        return Cones(points, zones, reason="the area has no cones" if Cones(points, zones).area.any() else unresolved)
    return Cones(points, zones, ring_spacing(evened, zones[box] == Zone.MOSAIC, surveyed.spacing), detection=kind)


def _likely_detections(light: Image, valid: Mask) -> list[str]:
    """A confocal image is bright spots, even if they are smeared. A split detector's is slopes along one axis."""
    detail = blur(light, 1.5) - blur(light, 5)
    skew = np.mean((detail / np.sqrt(blur(detail * detail, 12) + TINY))[valid] ** 3)
    down, across = (np.square(slope[valid]).mean() + TINY for slope in np.gradient(detail))
    return ["split", "confocal"] if skew < min(_SPOTS_SKEW, abs(np.log(down / across))) else ["confocal"]


def _black_border(plane: Plane) -> Mask:
    """The zeros with which other programs pad a registered image or a montage."""
    zeros, runs = plane == 0, np.zeros(plane.shape, bool)
    if zeros.all() or not zeros.any():
        return runs
    for line in ((1, _BORDER_RUN), (_BORDER_RUN, 1)):
        runs |= cv2.morphologyEx(zeros.view(np.uint8), cv2.MORPH_OPEN, np.ones(line, np.uint8), borderValue=0) > 0
    return joined_to(runs, rim(plane.shape))


def _normalised(plane: Plane, valid: Mask) -> Image:
    """The image with black at 0 and white at 1, and the local mean where it has no data."""
    values = plane[valid]
    black, white = np.percentile(values[:: len(values) // 500_000 + 1], [0.1, 99.9])
    scaled = (np.where(valid, plane, black) - black) / (white - black or np.ptp(values))
    light = scaled.clip(-1, 3).astype(np.float32)  # a hot pixel would ring through every filter
    return light if valid.all() else np.where(valid, light, local_mean(light, valid, 3))
