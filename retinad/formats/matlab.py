"""MATLAB files. An array is rows x columns x frames, or rows x columns x channels x frames, as MATLAB has it."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
import scipy.io

from retinad.errors import InputError
from retinad.formats.base import check_whole_read, frames_of
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import open_buffered
from retinad.frames.axes import NARROW, name_axes
from retinad.frames.sequence import Frames
from retinad.settings import unknown

NUMERIC = {"single", "double", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def open_matlab(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    """Each array of images is a series."""
    file = resources.enter_context(open_buffered(path))
    series = _from_hdf5(file, options, resources) if h5py.is_hdf5(path) else _from_version_5(file, options)
    return [without_false_colour(frames) if frames.geometry.shape[:-2] == (3,) else frames for frames in series]


def _from_hdf5(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Iterator[Frames]:
    """Version 7.3, whose arrays are stored with their axes reversed."""
    arrays = {
        name: item
        for name, item in resources.enter_context(h5py.File(file, "r")).items()
        if isinstance(item, h5py.Dataset) and np.bytes_(item.attrs.get("MATLAB_class", "double")).decode() in NUMERIC
    }
    for name in _images({name: array.shape for name, array in arrays.items()}, options.variable):
        array = arrays[name]
        check_whole_read(prod(array.chunks or ()) * array.dtype.itemsize, "a chunk")
        frames = frames_of(array, _axes(array.shape[::-1], options.axes)[::-1], together=array.chunks)
        yield replace(frames, name=name, preallocatable=True)


def _from_version_5(file: BinaryIO, options: ReadOptions) -> Iterator[Frames]:
    listed = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file) if kind in NUMERIC}
    names = _images({name: shape for name, (shape, _) in listed.items()}, options.variable)
    size = sum(prod(shape) * np.dtype(kind).itemsize for shape, kind in map(listed.__getitem__, names))
    check_whole_read(size, f"{', '.join(names)}, unless saved with -v7.3,")
    arrays = scipy.io.loadmat(file, variable_names=names)
    for name in names:
        array = arrays[name] if arrays[name].dtype.kind == "c" else arrays[name].astype(listed[name][1], copy=False)
        yield replace(frames_of(array, _axes(array.shape, options.axes)), name=name)


def _images(shapes: dict[str, tuple[int, ...]], variable: str | None) -> list[str]:
    if variable is not None:
        if variable not in shapes:
            raise InputError(unknown("variable", variable, shapes))
        return [variable]
    images = [name for name, shape in shapes.items() if sum(size > 4 for size in shape) >= 2]
    if not images:
        raise InputError("it holds no numeric array of images; one inside a struct or cell must be saved on its own")
    return images


def _axes(shape: tuple[int, ...], axes: str | None) -> str:
    if axes is None and len(shape) == 3:
        axes = "zyx" if shape[0] < NARROW <= min(shape[1:]) else "yxz"
    return name_axes(shape, axes or ("yxcz" if len(shape) == 4 else None))
