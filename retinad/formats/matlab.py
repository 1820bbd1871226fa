"""MATLAB files. An array is rows x columns x frames, or rows x columns x channels x frames, as MATLAB has it."""

from contextlib import ExitStack
from math import prod
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from retinad.errors import InputError
from retinad.formats.base import check_whole_read, frames_of
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.frames.axes import name_axes
from retinad.frames.sequence import Frames
from retinad.settings import unknown

NUMERIC = {"single", "double", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
FEWEST_ROWS = 16  # no image has fewer rows than this, so a shorter first axis counts frames


def open_matlab(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    if h5py.is_hdf5(path):  # version 7.3, whose arrays are stored with their axes reversed
        file = resources.enter_context(h5py.File(path, "r", locking=False))
        arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        shapes = {
            name: array.shape[::-1]
            for name, array in arrays.items()
            if np.bytes_(array.attrs.get("MATLAB_class", "double")).decode() in NUMERIC
        }
        name = _choose(shapes, options.variable)
        chunks = arrays[name].chunks
        check_whole_read(prod(chunks or ()) * arrays[name].dtype.itemsize, "a chunk")
        frames = frames_of(arrays[name], _axes(shapes[name], options.axes)[::-1], together=chunks)
    else:
        listed = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(path) if kind in NUMERIC}
        name = _choose({name: shape for name, (shape, _) in listed.items()}, options.variable)
        shape, kind = listed[name]
        check_whole_read(prod(shape) * np.dtype(kind).itemsize, f"{name}, unless saved with -v7.3,")
        array = scipy.io.loadmat(path, variable_names=[name])[name]
        frames = frames_of(
            array if array.dtype.kind == "c" else array.astype(kind, copy=False), _axes(shape, options.axes)
        )
    return without_false_colour(frames) if frames.geometry.shape[:-2] == (3,) else frames


def _choose(shapes: dict[str, tuple[int, ...]], variable: str | None) -> str:
    if variable is not None:
        if variable not in shapes:
            raise InputError(unknown("variable", variable, shapes))
        return variable
    images = [name for name, shape in shapes.items() if sum(size > 4 for size in shape) >= 2]
    if not images:
        raise InputError("it holds no numeric array of images; one inside a struct or cell must be saved on its own")
    if len(images) > 1:
        raise InputError(f"it holds several arrays of images ({', '.join(images)}); name one with `variable`")
    return images[0]


def _axes(shape: tuple[int, ...], axes: str | None) -> str:
    if axes is None and len(shape) == 3:
        axes = "zyx" if shape[0] < FEWEST_ROWS <= min(shape[1:]) else "yxz"
    return name_axes(shape, axes or ("yxcz" if len(shape) == 4 else None))
