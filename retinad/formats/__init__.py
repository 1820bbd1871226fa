"""One reader for every format, a frame at a time. docs/files.md lists the formats."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.descriptions import describe
from retinad.formats.names import READERS, VENDORS, format_of, is_image, is_zarr, natural_order
from retinad.formats.options import ReadOptions
from retinad.frames import limits
from retinad.frames.geometry import Geometry
from retinad.frames.sequence import Frames

NO_OPTIONS = ReadOptions()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Each library fails in its own way on a damaged file. All become one error that names the file."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from error


@contextmanager
def open_frames(
    path: str | os.PathLike[str], options: ReadOptions = NO_OPTIONS, shown_path: str | None = None
) -> Iterator[Frames]:
    """Open a file, a Zarr store or a folder of single frames, with its labels. Failures are InputErrors."""
    path = Path(path)
    if path.is_dir() and not is_zarr(path):
        yield _open_folder(path, options)
        return
    description = describe(path, options, shown_path)
    with open_pixels(path, description.options) as frames:
        with _blaming(path):
            frames = description.applied_to(frames)
        yield frames


@contextmanager
def open_pixels(path: Path, options: ReadOptions) -> Iterator[Frames]:
    """A file as it is, without what is said of it from outside."""
    with ExitStack() as resources:
        with _blaming(path):
            frames = _open_file(path, options, resources)

        def read(index: int) -> Pixels:
            with _blaming(path):
                return frames.read(index)

        yield replace(frames, read=read)


def _open_file(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    kind = ".zarr" if path.is_dir() else format_of(path)
    is_empty = not path.stat().st_size and not path.is_dir()
    if kind in VENDORS:
        raise InputError(
            f"{kind} is {VENDORS[kind]}'s own format; export the scan as DICOM or TIFF from the instrument's"
            " software, or convert it with the Python package oct-converter or eyepy"
        )
    if kind not in READERS:
        raise InputError(f"its ending is none of {', '.join(READERS)}")
    if is_empty:
        raise cut_short("it is empty")
    module, opener = READERS[kind]
    frames: Frames = getattr(import_module(f"{__name__}.{module}"), opener)(path, options, resources)
    size = len(frames) * prod(frames.geometry.shape) * frames.geometry.dtype.itemsize
    if not len(frames.present):
        raise InputError("it holds no frames")
    if frames.only is None and (len(frames) > limits.SCAN_FRAMES or size > limits.FILE_BYTES):
        raise InputError(
            f"its {len(frames)} frames take {size // 2**30} GiB, past the limit of {limits.SCAN_FRAMES} frames"
            f" and {limits.FILE_BYTES // 2**30} GiB"
        )
    return frames


def _open_folder(folder: Path, options: ReadOptions) -> Frames:
    with _blaming(folder):
        names = sorted((path.name for path in folder.iterdir() if is_image(path)), key=natural_order)
    if not names:
        raise InputError(f"there are no image files in {folder}")
    frames = open_singles([folder / name for name in names], options)
    if frames is None:
        raise InputError(f"{folder} holds files with several frames, each a scan of its own; give their paths")
    return frames


def open_singles(paths: Sequence[Path], options: ReadOptions) -> Frames | None:
    """Single-frame files as one scan, in the given order. None if any of them is more than a single frame."""
    description, files = describe(paths[0], options), []
    for path in paths:
        with open_pixels(path, description.options) as frames:
            if len(frames) > 1:
                return None
            files.append((path, frames.geometry))
        if (labels := describe(path, options).labels) != description.labels:
            raise InputError(
                f"{path} has the labels {labels}, but {paths[0].name} has {description.labels}: they are not one scan"
            )
    return description.applied_to(as_one_scan(files, description.options))


def as_one_scan(files: Sequence[tuple[Path, Geometry]], options: ReadOptions) -> Frames:
    """Single-frame files as one scan. A grey frame among colour ones, such as a blink, is colour too."""
    widest, geometry = max(files, key=lambda file: len(file[1].shape))

    def fits(other: Geometry) -> bool:
        return other.dtype == geometry.dtype and other.shape in (geometry.shape, geometry.shape[-2:])

    for path, other in files:
        if not fits(other):
            raise InputError(
                f"{path} is {other.shape} {other.dtype}, but {widest.name} is {geometry.shape} {geometry.dtype}:"
                " the frames of one scan must be alike"
            )

    def read(index: int) -> Pixels:
        path = files[index][0]
        with open_pixels(path, options) as frames:
            if len(frames) > 1 or not fits(frames.geometry):
                raise InputError(f"{path} changed while it was being read")
            return np.broadcast_to(frames[0], geometry.shape)

    return Frames(geometry, len(files), read)
