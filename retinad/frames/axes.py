"""What an array's axes mean: y and x are rows and columns, c is channels, z positions, t time and r repeats."""

from math import prod
from typing import Any

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError

FRAME_AXES = "tzr"  # in the order in which frames are numbered
NARROW = 16  # no image has fewer rows or columns than this


def parse_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"dtype {name!r} is unknown; use NumPy's names, such as uint8, float32 or >u2") from None


def name_axes(shape: tuple[int, ...], axes: str | None = None) -> str:
    """Check `axes` against `shape`, or name the axes of an unlabelled array.

    A t that lies nearer to the pixels than z does, as in "ztyx" or "yxtz", counts repeats, and is returned as r.
    """
    if axes is None:
        return _unlabelled(shape)
    axes = axes.lower()
    if not set("yx") <= set(axes) <= set("tzrcyx") or len(set(axes)) != len(axes):
        raise InputError(f"axes {axes!r:.20} must hold y and x, and may hold c, z, t and r, each once")
    if len(axes) != len(shape):
        raise InputError(f"axes {axes!r} do not fit shape {shape}")
    distance = {axis: min(abs(place - axes.index(side)) for side in "yx") for place, axis in enumerate(axes)}
    counts_repeats = "r" not in axes and "t" in axes and distance["t"] < distance.get("z", 0)
    return axes.replace("t", "r") if counts_repeats else axes


def _unlabelled(shape: tuple[int, ...]) -> str:
    """No image is only a few pixels wide, so a short last axis is not its columns."""
    if len(shape) not in (2, 3, 4):
        raise InputError(f"shape {shape} has {len(shape)} axes, but images have 2, 3 or 4")
    if len(shape) == 2:
        return "yx"
    if shape[-1] in (3, 4) or shape[-1] <= 2 < min(shape[-3:-1]):
        return "zyxc"[-len(shape) :]
    if shape[-1] < NARROW and min(shape[-3:-1]) >= 2 * NARROW:
        readings = "yxz for frames or yxc for channels" if len(shape) == 3 else "zyxc or yxcz"
        raise InputError(
            f"shape {shape} is ambiguous, as its last axis is too short for columns; give axes: {readings}"
        )
    if len(shape) == 4 and shape[2] <= 4 and min(shape[:2]) >= 2 * NARROW:
        raise InputError(
            f"shape {shape} is ambiguous, as its third axis is too short for rows; give axes, such as yxcz"
        )
    return "zcyx" if len(shape) == 4 else "zyx"


def frame_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    """The shape of one frame. A single channel has no axis."""
    sizes = dict(zip(axes, shape, strict=True))
    return (sizes["y"], sizes["x"]) if sizes.get("c", 1) == 1 else (sizes["c"], sizes["y"], sizes["x"])


def frame_count(shape: tuple[int, ...], axes: str) -> int:
    return prod(size for size, axis in zip(shape, axes, strict=True) if axis in FRAME_AXES)


def stack_order(axes: str) -> list[int]:
    """The transposition that puts frames first, then channels, rows and columns."""
    return [axes.index(axis) for axis in "tzrcyx" if axis in axes]


def as_stack(array: Pixels, axes: str) -> Pixels:
    return array.transpose(stack_order(axes)).reshape(-1, *frame_shape(array.shape, axes))
