"""A B-scan made ready: on a log scale, padded, with its noise and landmarks measured."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.noise import Noise, estimate_noise, measure_correlation
from retinad.processors.registration import OUTSIDE, STRIP, Landmarks, find_landmarks

MARGIN = (8, 16)  # mirrored rows and columns on each side, at the least
_BLANK = np.ones((5, 9), np.uint8)  # an area of one value that holds this shape was filled in or saturated


@dataclass(frozen=True)
class Frame:
    pixels: Image  # padded, and no larger than 1
    unit: float  # the value of a pixel of 1
    limits: tuple[float, float]  # the lowest and the highest pixel
    inside: tuple[slice, slice]  # where the frame lies in `pixels`
    blank: NDArray[np.bool_] | None  # where nothing was measured
    measured: Image  # `pixels`, with OUTSIDE where they are blank
    noise: Noise
    estimated_level: float  # the typical standard deviation of a pixel's noise
    set_level: float | None  # what the user says that it is
    noise_gain: float  # turns the variances of `noise` into those of white noise that is as hard to smooth away
    landmarks: Landmarks


def prepare_frame(values: NDArray[Any], noise_level: float | None) -> Frame:
    """`values` are finite. `noise_level`, in their units, replaces the estimate of the typical level."""
    lowest, highest = float(values.min()), float(values.max())
    unit = 2.0 ** max(math.frexp(max(-lowest, highest))[1], -100)  # a power of two, so that scaling is exact
    rows, columns = values.shape
    margins = ((MARGIN[0], MARGIN[0] + -rows % 4), (MARGIN[1], MARGIN[1] + -columns % STRIP))
    pixels = np.pad(values, margins, "symmetric").astype(np.float32, copy=False)
    pixels *= 1 / unit
    noise = estimate_noise(pixels)
    blank = _find_blanks(pixels) if noise.has_blanks else None
    correlation = measure_correlation(pixels)
    estimated = math.sqrt(noise.typical * correlation.pixel)
    level = noise_level and min(max(noise_level / unit, 1e-7), 1e3)
    return Frame(
        pixels=pixels,
        unit=unit,
        limits=(lowest / unit, highest / unit),
        inside=(slice(MARGIN[0], MARGIN[0] + rows), slice(MARGIN[1], MARGIN[1] + columns)),
        blank=blank,
        measured=pixels if blank is None else np.where(blank, np.float32(OUTSIDE), pixels),
        noise=noise,
        estimated_level=estimated,
        set_level=level,
        noise_gain=correlation.smooth * ((level or estimated) / estimated) ** 2,
        landmarks=find_landmarks(pixels),
    )


def _find_blanks(pixels: Image) -> NDArray[np.bool_]:
    level = cv2.dilate(pixels, _BLANK) == cv2.erode(pixels, _BLANK)
    return np.asarray(cv2.dilate(level.view(np.uint8), _BLANK)).view(np.bool_)
