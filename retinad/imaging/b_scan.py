"""A B-scan made ready: padded, with its noise and landmarks measured, and compared with its neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.noise import Noise, estimate_noise, measure_correlation
from retinad.imaging.registration import (
    OUTSIDE,
    STRIP,
    Landmarks,
    find_landmarks,
    register,
    similarity,
    subtract_aligned,
)
from retinad.kernels.backend import CPU, Backend
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import load, local, store, where_less, zeros
from retinad.memory import recycled

MARGIN = (8, 16)  # mirrored rows and columns on each side, at the least
_BLANK = np.ones((5, 9), np.uint8)  # an area of one value that holds this shape was filled in or saturated
_MIN_SIMILARITY = 0.7
_MAX_GAIN = 2.0**24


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

    def sent_to(self, backend: Backend) -> "Frame":
        """The frame with its `pixels` and `measured` in the backend's memory."""
        pixels = backend.send(self.pixels)
        return replace(self, pixels=pixels, measured=pixels if self.blank is None else backend.send(self.measured))


def prepare_frame(values: NDArray[Any], noise_level: float | None) -> Frame:
    """`values` are finite. `noise_level`, in their units, replaces the estimate of the typical level."""
    rows, columns = values.shape
    inside = slice(MARGIN[0], MARGIN[0] + rows), slice(MARGIN[1], MARGIN[1] + columns)
    pixels = recycled((rows + 2 * MARGIN[0] + -rows % 4, columns + 2 * MARGIN[1] + -columns % STRIP))
    pixels[inside] = values
    lowest, highest, unit = _mirror_and_scale(pixels, rows, columns)
    noise = estimate_noise(pixels)
    blank = _find_blanks(pixels) if noise.has_blanks else None
    correlation = measure_correlation(pixels)
    estimated = math.sqrt(noise.typical * correlation.pixel)
    level = noise_level and min(max(noise_level / unit, 1e-7), 1e3)
    return Frame(
        pixels=pixels,
        unit=unit,
        limits=(lowest / unit, highest / unit),
        inside=inside,
        blank=blank,
        measured=pixels if blank is None else np.where(blank, np.float32(OUTSIDE), pixels),
        noise=noise,
        estimated_level=estimated,
        set_level=level,
        noise_gain=correlation.smooth * ((level or estimated) / estimated) ** 2,
        landmarks=find_landmarks(pixels),
    )


def aligned_differences(target: Frame, neighbours: Sequence[Frame], backend: Backend = CPU) -> tuple[Image, Image]:
    """Each registered neighbour less the target, one below the other in scratch memory, and the means of 2x2 cells.

    A blink or an unrelated frame is left out.
    """
    usable = []
    for other in neighbours:
        gain, motion = other.unit / target.unit, register(target.landmarks, other.landmarks)
        alike = similarity(target.landmarks, other.landmarks, motion, gain, target.noise.typical * target.noise_gain)
        if alike >= _MIN_SIMILARITY and 1 / _MAX_GAIN < gain < _MAX_GAIN:
            usable.append((other.measured, motion, gain))
    rows, columns = target.pixels.shape
    differences = backend.scratch("differences", (len(usable) * rows, columns))
    cells = backend.scratch("cells", (len(usable) * rows // 2, columns // 2))
    for top, neighbour in zip(range(0, len(differences), rows), usable, strict=True):
        outputs = differences[top : top + rows], cells[top // 2 : (top + rows) // 2]
        subtract_aligned(*neighbour, target.pixels, *outputs, backend)
    return differences, cells


@kernel
def _mirror_and_scale(pixels: Image, rows: int, columns: int) -> tuple[float, float, float]:
    """Fill the margins around a frame of that size, and divide by its unit. Return its lowest, highest and unit."""
    top, left = MARGIN
    lows = highs = zeros(STRIP) + pixels[top, left]
    for row in range(top, top + rows):
        for margin in (range(left), range(left + columns, pixels.shape[1])):
            for column in margin:
                pixels[row, column] = pixels[row, left + _mirrored(column - left, columns)]
        for column in range(0, pixels.shape[1], STRIP):
            values = load(pixels, row, column, STRIP)
            lows, highs = where_less(values, lows, values, lows), where_less(highs, values, values, highs)
    limits = local(2, STRIP)
    store(limits, 0, 0, lows)
    store(limits, 1, 0, highs)
    lowest = highest = pixels[top, left]
    for lane in range(STRIP):
        lowest, highest = min(lowest, limits[0, lane]), max(highest, limits[1, lane])
    unit = 2.0 ** max(math.frexp(max(-lowest, highest))[1], -100)  # a power of two, so that scaling is exact
    for row in range(top, top + rows):
        for column in range(0, pixels.shape[1], STRIP):
            store(pixels, row, column, load(pixels, row, column, STRIP) * (1 / unit))
    for margin in (range(top), range(top + rows, len(pixels))):
        for row in margin:
            for column in range(0, pixels.shape[1], STRIP):
                store(pixels, row, column, load(pixels, top + _mirrored(row - top, rows), column, STRIP))
    return lowest, highest, unit


@kernel
def _mirrored(place: int, length: int) -> int:
    place %= 2 * length
    return min(place, 2 * length - 1 - place)


def _find_blanks(pixels: Image) -> NDArray[np.bool_]:
    level = cv2.dilate(pixels, _BLANK) == cv2.erode(pixels, _BLANK)
    return np.asarray(cv2.dilate(level.view(np.uint8), _BLANK)).view(np.bool_)
