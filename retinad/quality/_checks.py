"""What every measure asks of its images."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.errors import InputError

Plane = NDArray[np.float64]


def as_plane(image: ArrayLike, name: str = "image", smallest: int = 1, finite: bool = True) -> Plane:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or pixels.dtype.kind not in "buif":
        raise InputError(f"the {name} must be a 2-D array of real numbers, not {pixels.dtype} of shape {pixels.shape}")
    if min(pixels.shape) < smallest:
        raise InputError(f"the {name} has shape {pixels.shape}, and this measure needs {smallest} pixels a side")
    if finite and not np.isfinite(pixels).all():
        raise InputError(f"the {name} holds NaN or infinity")
    return np.ascontiguousarray(pixels, np.float64)


def as_pair(image: ArrayLike, reference: ArrayLike, smallest: int = 1) -> tuple[Plane, Plane]:
    first, second = as_plane(image, "image", smallest), as_plane(reference, "reference", smallest)
    if first.shape != second.shape:
        raise InputError(f"the image has shape {first.shape} but the reference has {second.shape}")
    return first, second
