"""NPY and headerless files."""

from contextlib import ExitStack
from math import prod
from pathlib import Path

import numpy as np

from retinad.errors import InputError
from retinad.formats.base import FileArray
from retinad.formats.grey import without_false_colour
from retinad.formats.names import ending
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import open_unbuffered
from retinad.frames.axes import frame_shape, name_axes, parse_dtype
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames


def open_npy(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    npy = np.lib.format
    file = resources.enter_context(open_unbuffered(path))
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    axes = name_axes(shape, options.axes)
    check_frame(frame_shape(shape, axes), dtype)
    flip = -1 if column_major else 1
    frames = FileArray(file, file.tell(), shape[::flip], dtype).frames(axes[::flip])
    return [without_false_colour(frames) if axes.endswith("c") and shape[-1] > 2 and not options.axes else frames]


def open_raw(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    """`shape` is one frame's, or the whole stack's. Zeiss's .img has 8 bits."""
    name = options.dtype or ("uint8" if ending(path.name) == ".img" else None)
    if options.shape is None or name is None:
        raise InputError("a headerless file needs `shape` (rows, columns) and `dtype` to be given")
    shape, dtype = options.shape, parse_dtype(name)
    axes = name_axes(shape, options.axes)
    check_frame(frame_shape(shape, axes), dtype)
    size, unit = path.stat().st_size - options.offset, prod(shape) * dtype.itemsize
    if size <= 0 or unit <= 0 or size % unit:
        raise InputError(
            f"its {size} bytes are not a whole number of {shape} {dtype.name} arrays, of {unit} bytes each:"
            " it is unfinished, or `shape`, `dtype` or `offset` is wrong"
        )
    if size > unit:
        shape, axes = (size // unit, *shape), ("z" + axes if "z" not in axes else "t" + axes)
    return [FileArray(resources.enter_context(open_unbuffered(path)), options.offset, shape, dtype).frames(axes)]
