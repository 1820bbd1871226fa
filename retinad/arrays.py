"""What an array's axes mean. Inside retinad a frame is (rows, columns) or (channels, rows, columns)."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad import limits
from retinad.errors import InputError

Pixels = NDArray[Any]
Image = NDArray[np.float32]
FRAME_AXES = "tz"


def name_axes(shape: tuple[int, ...], axes: str | None = None) -> str:
    """Check `axes` against `shape`, or name the axes of an unlabelled array."""
    if axes is None:
        if len(shape) not in (2, 3, 4):
            raise InputError(f"shape {shape} has {len(shape)} axes, but images have 2, 3 or 4")
        if len(shape) == 2:
            return "yx"
        return ("zyxc" if shape[-1] in (3, 4) else "zcyx" if len(shape) == 4 else "zyx")[-len(shape) :]
    axes = axes.lower()
    if not set("yx") <= set(axes) <= set("tzcyx") or len(set(axes)) != len(axes):
        raise InputError(f"axes {axes!r:.20} must hold y and x, and may hold c, z and t, each once")
    if len(axes) != len(shape):
        raise InputError(f"axes {axes!r} do not fit shape {shape}")
    return axes


def frame_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    """The shape of one frame. A single channel has no axis."""
    sizes = dict(zip(axes, shape, strict=True))
    return (sizes["y"], sizes["x"]) if sizes.get("c", 1) == 1 else (sizes["c"], sizes["y"], sizes["x"])


def frame_count(shape: tuple[int, ...], axes: str) -> int:
    return prod(size for size, axis in zip(shape, axes, strict=True) if axis in FRAME_AXES)


def stack_order(axes: str) -> list[int]:
    """The transposition that puts frames first, then channels, rows and columns."""
    return [axes.index(axis) for axis in "tzcyx" if axis in axes]


def as_stack(array: Pixels, axes: str) -> Pixels:
    return array.transpose(stack_order(axes)).reshape(-1, *frame_shape(array.shape, axes))


def check_frame(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse a frame that holds no real numbers, or is past the limits."""
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise InputError(f"dtype {dtype.name} is not supported: pixels are integers or floats of up to 64 bits")
    if min(shape) < 1:
        raise InputError(f"a frame of shape {shape} has no pixels")
    if max(shape) > limits.FRAME_SIDE or prod(shape) * dtype.itemsize > limits.FRAME_BYTES:
        raise InputError(
            f"a frame of shape {shape} is past the limit of {limits.FRAME_SIDE} pixels a side"
            f" and {limits.FRAME_BYTES // limits.MIB} MiB"
        )
    if prod(shape[:-2]) > limits.CHANNELS:
        raise InputError(f"a frame of shape {shape} is past the limit of {limits.CHANNELS} channels")


def native(pixels: Pixels) -> Pixels:
    """The same values, C-contiguous and in this machine's byte order."""
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def same_pixels(first: Pixels, second: Pixels) -> bool:
    """Compare bit for bit, so that NaN equals NaN."""
    first, second = native(first), native(second)
    return (first.shape, first.dtype) == (second.shape, second.dtype) and first.tobytes() == second.tobytes()
