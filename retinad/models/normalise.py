"""Bring a frame's grey levels to the range that a network was trained on. Training and inference share this."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from retinad.arrays import Image, Mask

Method = Literal["local", "minmax", "zscore", "none"]

_BLOCK = 8  # local statistics are taken over blocks of this many pixels a side, and then smoothed
_SIGMA_BLOCKS = 3.0
_LEAST_LOCAL_CONTRAST = 0.05  # as a share of the frame's, so that flat areas are not blown up


@dataclass(frozen=True)
class Levels:
    """A network sees (frame - offset) / scale. Each is one number, or one for each pixel."""

    offset: Image | float
    scale: Image | float

    def apply(self, frame: Image) -> Image:
        normalised = frame - self.offset
        normalised /= self.scale
        return normalised

    def undo(self, normalised: Image) -> None:
        """In place."""
        normalised *= self.scale
        normalised += self.offset


def _smooth_blocks(image: Image) -> Image:
    rows, columns = image.shape
    if rows % _BLOCK or columns % _BLOCK:
        image = np.pad(image, ((0, -rows % _BLOCK), (0, -columns % _BLOCK)), "symmetric")
    blocks = cv2.resize(image, None, fx=1 / _BLOCK, fy=1 / _BLOCK, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(blocks, (0, 0), _SIGMA_BLOCKS, borderType=cv2.BORDER_REFLECT))


def local_mean(image: Image, blank: Mask | None = None) -> Image:
    """A wide Gaussian average of the pixels that are not blank."""
    if blank is None:
        blocks = _smooth_blocks(image)
    else:
        weight = (~blank).astype(np.float32)
        blocks = _smooth_blocks(image * weight) / _smooth_blocks(weight).clip(1e-12)
    enlarged = cv2.resize(blocks, None, fx=_BLOCK, fy=_BLOCK, interpolation=cv2.INTER_LINEAR)
    return np.asarray(enlarged[: image.shape[0], : image.shape[1]])


def measure_levels(frame: Image, method: Method | float, blank: Mask | None = None) -> Levels:
    """The levels of a finite frame, leaving out its blank pixels. A number as the method is a fixed full scale."""
    if not isinstance(method, str):
        return Levels(0.0, method)
    if method == "none":
        return Levels(0.0, 1.0)
    if method == "local":
        mean = local_mean(frame, blank)
        deviation = local_mean(np.abs(frame - mean), blank)
        least = _LEAST_LOCAL_CONTRAST * float(deviation[::_BLOCK, ::_BLOCK].mean(dtype=np.float64))
        return Levels(mean, np.maximum(deviation, np.float32(least) or np.float32(1)))
    pixels = frame if blank is None or blank.all() else frame[~blank]
    if method == "minmax":
        return Levels(float(pixels.min()), float(np.ptp(pixels)) or 1.0)
    return Levels(float(pixels.mean(dtype=np.float64)), float(pixels.std(dtype=np.float64)) or 1.0)
