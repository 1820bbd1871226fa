"""Open a file with its format's reader, and say in plain words why that failed."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from stat import S_ISDIR

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short, damaged
from retinad.formats.descriptions import describe
from retinad.formats.names import READERS, VENDORS, format_of
from retinad.formats.options import ReadOptions
from retinad.frames import limits
from retinad.frames.sequence import Frames

SERIES_LABEL = "series"


def _blame(path: Path, error: Exception) -> InputError:
    """Each library fails in its own words on a damaged file, and they mean nothing to a user."""
    if isinstance(error, InputError):
        cause = str(error)
    elif isinstance(error, MemoryError):
        cause = "there is not enough memory for it"
    elif isinstance(error, OSError) and error.errno in errno.errorcode and error.errno != errno.EINVAL:
        cause = str(error.strerror)
    else:
        reader = READERS.get(format_of(path))
        cause = str(damaged(reader.format if reader else "Zarr"))
    return InputError(f"cannot read {path}: {cause}")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _blame(path, error) from error


@contextmanager
def open_file(path: Path, options: ReadOptions, shown_path: str | None = None) -> Iterator[list[Frames]]:
    """The series of a file or a Zarr store, with their labels. A DICOM report has none. Failures are InputErrors."""
    description = describe(path, options, shown_path)
    with open_pixels(path, description.options) as series:
        with blaming(path):
            series = [description.applied_to(frames) for frames in series]
        yield series


@contextmanager
def open_pixels(path: Path, options: ReadOptions) -> Iterator[list[Frames]]:
    """A file as it is, without what is said of it from outside."""

    def read(frames: Frames, index: int) -> Pixels:
        try:
            return frames.read(index)
        except Exception as error:
            raise _blame(path, error) from error

    with ExitStack() as resources:
        with blaming(path):
            series = _list_series(path, options, resources)
        if len(series) > 1:
            series = [named(frames, frames.name or str(number)) for number, frames in enumerate(series, 1)]
        yield [replace(frames, read=partial(read, frames)) for frames in series]


def named(frames: Frames, name: str) -> Frames:
    """As one of several series, which a label tells apart."""
    name = name.encode(errors="backslashreplace").decode()[: limits.LABEL_LENGTH]
    return replace(frames, name=name, labels={SERIES_LABEL: name} | frames.labels)


def _list_series(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    status = path.stat()
    is_folder, size = S_ISDIR(status.st_mode), status.st_size
    kind = ".zarr" if is_folder else format_of(path)
    if kind in VENDORS:
        raise InputError(
            f"{kind} is {VENDORS[kind]}'s own format; export the scan as DICOM or TIFF from the instrument's"
            " software, or convert it with the Python package oct-converter or eyepy"
        )
    if kind not in READERS:
        raise InputError(f"it is not DICOM, and its ending is none of {', '.join(READERS)}")
    if not size and not is_folder:
        raise cut_short("it is empty")
    _, module, opener = READERS[kind]
    series: list[Frames] = getattr(import_module(f"retinad.formats.{module}"), opener)(path, options, resources)
    for frames in series:
        size = len(frames.present) * frames.geometry.frame_bytes
        if not size:
            raise InputError("it holds no frames")
        if len(frames) > limits.SCAN_FRAMES or size > limits.FILE_BYTES:
            raise InputError(
                f"its {len(frames)} frames take {size // 2**30} GiB, past the limit of {limits.SCAN_FRAMES} frames"
                f" and {limits.FILE_BYTES // 2**30} GiB"
            )
    return series
