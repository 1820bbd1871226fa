"""Arithmetic on maps of an image, which the steps of cone finding share."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.arrays import Image, Mask, Points

TINY = 1e-12


def resize(values: ArrayLike, shape: tuple[int, ...]) -> Image:
    """The same field on another grid."""
    plane = np.asarray(values, np.float32)
    method = cv2.INTER_AREA if shape[0] * shape[1] < plane.size else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (shape[1], shape[0]), interpolation=method), np.float32)


def shrunk(shape: tuple[int, ...], step: float) -> tuple[int, int]:
    """The shape of a grid whose cells are about `step` pixels wide."""
    return max(1, round(shape[0] / step)), max(1, round(shape[1] / step))


def blur(values: ArrayLike, sigma: float, border: int = cv2.BORDER_REFLECT) -> Image:
    """A Gaussian blur whose cost does not grow with `sigma`, in pixels."""
    plane = np.asarray(values, np.float32)
    step = min(sigma // 2, min(plane.shape) // 4)
    if step >= 2:
        return resize(blur(resize(plane, shrunk(plane.shape, step)), sigma / step, border), plane.shape)
    side = 2 * int(3.5 * sigma + 1) + 1
    return np.asarray(cv2.GaussianBlur(plane, (side, side), sigma, borderType=border), np.float32)


def local_mean(values: Image, known: Mask, sigma: float) -> Image:
    """The mean of the known values within about `sigma` pixels, or from further off where there are none."""
    total, weight = np.where(known, values, np.float32(0)), known.astype(np.float32)
    far = total.sum() / (weight.sum() + TINY)
    for reach in (5 * sigma, sigma):
        far = (blur(total, reach) + 1e-3 * far) / (blur(weight, reach) + 1e-3)
    return np.asarray(far, np.float32)


def distance_to(mask: Mask) -> Image:
    """Each pixel's distance to the nearest true one, in pixels."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5), np.float32)


def joined_to(mask: Mask, seeds: Mask) -> Mask:
    """The connected parts of `mask` that hold a seed."""
    labels = np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)
    seeded = np.zeros(labels.max() + 1, bool)
    seeded[labels[mask & seeds]] = True
    return np.asarray(seeded[labels])


def rim(shape: tuple[int, ...]) -> Mask:
    """The outermost pixels."""
    mask = np.ones(shape, bool)
    mask[1:-1, 1:-1] = False
    return mask


def cells_of(points: Points, shape: tuple[int, ...], grid: tuple[int, ...]) -> tuple[NDArray[np.intp], ...]:
    """The index of each point in a map of shape `grid`, which covers an image of `shape`."""
    return tuple(((points + 0.5) * np.divide(grid, shape)).astype(np.intp).clip(0, np.subtract(grid, 1)).T)


def peaks(response: Image, least: float | Image) -> tuple[Points, Image]:
    """The maxima above `least`, at the top of a parabola through their neighbours, and their heights.

    A slope that runs off the image is no peak.
    """
    highest = (response == cv2.dilate(response, np.ones((3, 3), np.uint8))) & (response > least)
    rows, columns = np.divmod(np.flatnonzero(highest & ~rim(response.shape)), response.shape[1])
    height = response[rows, columns]
    before = height - np.array([response[rows - 1, columns], response[rows, columns - 1]])
    after = height - np.array([response[rows + 1, columns], response[rows, columns + 1]])
    return (np.array([rows, columns]) + 0.5 * (before - after) / (before + after + TINY)).T, height
