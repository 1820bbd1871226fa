"""Where the default method's per-pixel work is done: in compiled kernels, or in whole-array operations.

The steps are written once, against a `Backend`. Each of their kernels has an array form beside it, which takes an
array namespace and then the kernel's own arguments. The array forms run on CuPy, and on NumPy as the reference.
"""

from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from retinad.processors import filters, registration
from retinad.processors.base import Image
from retinad.processors.mwnnm.frame import Frame
from retinad.processors.noise import Noise
from retinad.processors.vectors import Function

Namespace = Any  # numpy or cupy
Arguments = ParamSpec("Arguments")

ARRAY_FORMS: dict[Callable[..., None], Callable[..., None]] = {}


def array_form_of(kernel: Callable[..., None]) -> Callable[[Function], Function]:
    def register(form: Function) -> Function:
        ARRAY_FORMS[kernel] = form
        return form

    return register


def sliding(xp: Namespace, array: Image, window: tuple[int, ...]) -> Image:
    """A view of the window that starts at each place. CuPy's `sliding_window_view` would wait for the GPU."""
    places = tuple(size - reach + 1 for size, reach in zip(array.shape, window, strict=True))
    view: Image = xp.lib.stride_tricks.as_strided(array, places + window, array.strides * 2)
    return view


def cell_pixels(image: Image) -> Image:
    """A view of an image that `per_pixel` maps broadcast against."""
    return image.reshape(image.shape[0] // 2, 2, image.shape[1] // 2, 2)


def per_pixel(cells: Image) -> Image:
    return cells[:, None, :, None]


class Backend:
    """The compiled kernels, on the CPU. A `name` is that of the scratch array for the result."""

    xp: Namespace = np

    def send(self, frame: Frame) -> Frame:
        """The frame with its `pixels` and `measured` in this backend's memory."""
        return frame

    def fetch(self, image: Image) -> Image:
        """The image in the host's memory."""
        return image

    def run(self, kernel: Callable[Arguments, None], *arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        kernel(*arguments, **named)

    def scratch(self, name: str, shape: tuple[int, ...], fill: float | None = None) -> Image:
        return filters.scratch(name, shape, fill)

    def blur(self, image: Image, sigmas: tuple[float, float], name: str) -> Image:
        return filters.blur(image, sigmas, filters.scratch(name, image.shape))

    def halve(self, image: Image, name: str) -> Image:
        return filters.halve(image, name)

    def noise_at(self, noise: Noise, brightness: Image, factor: float, name: str) -> Image:
        return noise.at(brightness, factor, filters.scratch(name, brightness.shape))

    def subtract_aligned(self, other: Image, motion: registration.Motion, gain: float, target: Image) -> Image:
        return registration.subtract_aligned(other, motion, gain, target, filters.scratch("difference", target.shape))


KERNELS = Backend()
