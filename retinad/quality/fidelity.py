"""How close an image is to a reference."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from retinad.errors import InputError
from retinad.quality._checks import Plane, as_pair

_SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5


def _full_range(reference: ArrayLike, data_range: float | None) -> float:
    pixels = np.asarray(reference)
    if data_range is None:
        data_range = 255 if pixels.dtype == np.uint8 else float(pixels.max()) - float(pixels.min())
    if not 0 < data_range < np.inf:
        raise InputError(f"the data range must be positive, not {data_range}; a flat reference needs one to be given")
    return data_range


def psnr(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """Peak signal-to-noise ratio in dB; infinite for equal images.

    `data_range` is the peak. It defaults to 255 for a uint8 reference, and to any other's maximum less its minimum.
    """
    first, second = as_pair(image, reference)
    peak, error = _full_range(reference, data_range), float(np.mean((first - second) ** 2))
    return float(10 * np.log10(peak**2 / error)) if error else float("inf")


def ssim(image: ArrayLike, reference: ArrayLike, data_range: float | None = None) -> float:
    """Structural similarity (Wang et al., 2004), with its 11x11 Gaussian window. `data_range` is as for `psnr`."""
    first, second = as_pair(image, reference, _SSIM_WINDOW)
    peak, edge = _full_range(reference, data_range), _SSIM_WINDOW // 2

    def average(plane: Plane) -> Plane:
        blurred = cv2.GaussianBlur(plane, (_SSIM_WINDOW, _SSIM_WINDOW), _SSIM_SIGMA)
        return np.asarray(blurred[edge:-edge, edge:-edge], np.float64)

    first_mean, second_mean = average(first), average(second)
    product, squares = first_mean * second_mean, first_mean**2 + second_mean**2
    covariance, variances = average(first * second) - product, average(first**2 + second**2) - squares
    dim, flat = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return float(np.mean((2 * product + dim) / (squares + dim) * (2 * covariance + flat) / (variances + flat)))


def xcor(image: ArrayLike, reference: ArrayLike) -> float:
    """The sum of the images' products over both of their norms: 1 when one is a multiple of the other."""
    first, second = as_pair(image, reference)
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    if not norms:
        raise InputError("XCOR is undefined for an image that is all zero")
    return float(np.vdot(first, second) / norms)
