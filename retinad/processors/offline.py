"""Restore an array of frames."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from retinad.arrays import FRAME_AXES, Image, as_stack, check_frame, frame_shape, name_axes, stack_order
from retinad.errors import InputError
from retinad.processors import load_processor
from retinad.processors.windows import restore_each


def restore(
    frames: ArrayLike, processor: str = "mwnnm", *, axes: str | None = None, threads: int | None = None, **settings: Any
) -> Image:
    """Restore one scan, to the same pixels as the daemon does.

    Parameters
    ----------
    frames
        (frames, rows, columns), or one (rows, columns) image, of any integer or float dtype. B-scan rows are depth.
    processor
        "mwnnm" or "oct-cnn" for OCT, "ao-cnn" for adaptive optics, or another of those in docs/processors.md.
    axes
        What the axes are, such as "zyx", "yxc" or "tcyx". Without it, a last axis of 3 or 4 is colour.
        Channels are restored one by one.
    threads
        How many frames to restore at once; by default the cores, up to 12, or 6 with a GPU. It changes no pixel.
    **settings
        The processor's settings.

    Returns
    -------
    float32, in the input's units and order of axes. "fundus-sr" gives one frame for the whole scan.
    """
    restorer = load_processor(processor, settings)
    try:
        array = np.asarray(frames)
    except ValueError:
        raise InputError("the frames of one scan must all have the same shape") from None
    axes = name_axes(array.shape, axes)
    check_frame(frame_shape(array.shape, axes), array.dtype)
    stack = as_stack(array, axes)
    rows, columns = np.multiply(stack.shape[-2:], restorer.upsample)
    restored = np.empty((1 if restorer.whole_scan else len(stack), *stack.shape[1:-2], rows, columns), np.float32)
    indices = range(len(stack))
    for _ in restore_each(restorer, stack.__getitem__, indices, indices, threads, restored.__setitem__):
        pass
    order = stack_order(axes)
    leading = [1 if restorer.whole_scan and axes[axis] in FRAME_AXES else array.shape[axis] for axis in order[:-2]]
    return restored.reshape(*leading, rows, columns).transpose(np.argsort(order))
