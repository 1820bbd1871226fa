"""Contrast and smoothness in chosen regions. They need no reference."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.arrays import Mask
from retinad.errors import InputError
from retinad.quality._checks import Plane, as_plane

Region = tuple[slice, slice] | Mask  # such as np.s_[10:40, 100:200], or a mask


def region_mask(shape: tuple[int, ...], region: Region) -> Mask:
    """A region of an image of `shape`, as a mask."""
    if isinstance(region, tuple):
        if any((span.stop or 0) > size for span, size in zip(region, shape, strict=True)):
            spans = ",".join(f"{span.start}:{span.stop}" for span in region)
            raise InputError(f"the region {spans} reaches outside the image of shape {shape}")
    elif region.shape != shape or region.dtype != bool:
        raise InputError(f"a mask must be boolean and of the image's shape {shape}")
    mask = np.zeros(shape, bool)
    mask[region] = True
    return mask


def _pixels(plane: Plane, region: Region) -> NDArray[Any]:
    pixels = plane[region_mask(plane.shape, region)]
    if pixels.size < 2:
        raise InputError("a region must hold at least 2 pixels")
    return pixels


def _ratio(signal: float, noise: float) -> float:
    if not noise:
        raise InputError("the ratio is undefined, because every pixel of the region has the same value")
    return float(signal / noise)


def msr(image: ArrayLike, region: Region) -> float:
    """Mean-to-standard-deviation ratio of a region that should be uniform."""
    pixels = _pixels(as_plane(image), region)
    return _ratio(pixels.mean(), pixels.std())


def cnr(image: ArrayLike, region: Region, background: Region) -> float:
    """Contrast-to-noise ratio: the distance between two regions' means, over the root of their mean variance."""
    plane = as_plane(image)
    front, back = _pixels(plane, region), _pixels(plane, background)
    return _ratio(abs(front.mean() - back.mean()), np.sqrt((front.var() + back.var()) / 2))
