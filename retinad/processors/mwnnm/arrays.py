"""The backend of whole-array operations, for NumPy or CuPy."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from retinad.errors import UsageError
from retinad.processors.base import Image
from retinad.processors.filters import gaussian
from retinad.processors.mwnnm.backend import ARRAY_FORMS, Arguments, Backend, Namespace, cell_pixels
from retinad.processors.mwnnm.frame import Frame
from retinad.processors.noise import Noise
from retinad.processors.registration import OUTSIDE, STRIP, Motion


class ArrayBackend(Backend):
    """Every result is a new array, since CuPy pools its memory."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    def send(self, frame: Frame) -> Frame:
        pixels = self.xp.asarray(frame.pixels)
        return replace(
            frame, pixels=pixels, measured=pixels if frame.blank is None else self.xp.asarray(frame.measured)
        )

    def fetch(self, image: Image) -> Image:
        return np.ascontiguousarray(image if self.xp is np else self.xp.asnumpy(image))

    def run(self, kernel: Callable[Arguments, None], *arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        with np.errstate(all="ignore"):  # where a kernel branches, its array form works out both sides
            ARRAY_FORMS[kernel](self.xp, *arguments, **named)

    def scratch(self, name: str, shape: tuple[int, ...], fill: float | None = None) -> Image:
        array: Image = self.xp.empty(shape, np.float32) if fill is None else self.xp.full(shape, fill, np.float32)
        return array

    def blur(self, image: Image, sigmas: tuple[float, float], name: str) -> Image:
        for sigma in sigmas:  # down, and then down the transpose
            taps, sources = _blur_tables(self.xp, sigma, image.shape[0])
            blurred = taps @ image[sources].reshape(taps.size, -1)
            image = self.xp.ascontiguousarray(blurred.reshape(image.shape).T)
        return image

    def halve(self, image: Image, name: str) -> Image:
        pixels = cell_pixels(image)
        pairs = pixels[:, 0] + pixels[:, 1]
        return (pairs[..., 0] + pairs[..., 1]) * np.float32(0.25)

    def noise_at(self, noise: Noise, brightness: Image, factor: float, name: str) -> Image:
        steps = self.xp.clip((brightness - noise.darkest) * noise.per_step, 0, len(noise.variances) - 1)
        variance: Image = self.xp.asarray(noise.variances * factor)[steps.astype(np.int32)]
        return variance

    def subtract_aligned(self, other: Image, motion: Motion, gain: float, target: Image) -> Image:
        xp, (rows, columns) = self.xp, target.shape
        across = np.arange(columns) + motion.lateral
        last_run = min(columns - motion.lateral, columns) - STRIP  # the columns from here on share one shift
        shifts = np.where((across >= 0) & (across < columns), motion.axial[np.arange(columns).clip(max=last_run)], rows)
        down = xp.arange(rows)[:, None] + xp.asarray(shifts)
        nearest = xp.clip(down, 0, rows - 1)
        moved = other[nearest, xp.asarray(across.clip(0, columns - 1))]
        difference: Image = xp.where(down == nearest, moved * gain - target, OUTSIDE)
        return difference


@lru_cache(maxsize=64)
def _blur_tables(xp: Namespace, sigma: float, length: int) -> tuple[Image, Any]:
    """The taps, and for each of them the line that it reads for each line of the result."""
    taps = gaussian(sigma)
    sources = np.arange(len(taps))[:, None] - len(taps) // 2 + np.arange(length)
    return xp.asarray(taps), xp.asarray(sources.clip(0, length - 1))


def open_cuda() -> ArrayBackend:
    try:
        import cupy

        backend = ArrayBackend(cupy)
        # CuPy imports without a GPU, and looks for its compiler and for cuBLAS only when they are first needed.
        backend.fetch(backend.blur(backend.scratch("trial", (2, 2), fill=1), (1, 1), "trial"))
    except Exception as error:  # CuPy's errors share no other base class
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UsageError(
            f"device 'cuda' is not available: it needs an NVIDIA GPU, its driver, and CuPy from retinad[gpu] ({reason})"
        ) from None
    return backend
