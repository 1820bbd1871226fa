"""Single-threaded filters for float32 images."""

import inspect
from functools import cache, lru_cache

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.kernels.compiler import kernel


@lru_cache(maxsize=64)
def gaussian(sigma: float, reach: int | None = None) -> Image:
    """The taps of a Gaussian, by default out to 2.5 standard deviations."""
    reach = round(2.5 * sigma) if reach is None else reach
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def enlarge(image: Image, inside: tuple[slice, slice], factors: tuple[int, int]) -> Image:
    """Interpolate a part of an image with Keys's cubic. Output sample `factor * i` lies on input sample `i`."""
    if factors == (1, 1):
        return image[inside]
    rows, columns = image[inside].shape
    out = np.empty((rows, factors[0], columns, factors[1]), np.float32)
    for down, across in np.ndindex(factors):
        shifted = cv2.sepFilter2D(image, -1, _cubic(across / factors[1]), _cubic(down / factors[0]))
        out[:, down, :, across] = shifted[inside]
    return out.reshape(rows * factors[0], columns * factors[1])


@kernel
def cubic_weights(fraction: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Keys's weights for the four samples around a place."""
    half, rest = np.float32(0.5), np.float32(1) - fraction
    before, after = -half * fraction * rest * rest, -half * fraction * fraction * rest
    return before, rest - before - before + after, fraction - after - after + before, after


@cache
def _cubic(fraction: float) -> Image:
    return np.array([0, *inspect.unwrap(cubic_weights)(np.float32(fraction))], np.float32)  # not worth compiling
