"""Signs that a file which can be read is nevertheless still being written."""

import os
import signal
import sys
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retinad.arrays import Pixels
from retinad.frames.indices import Indices
from retinad.frames.sequence import Frames


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    has_sidecar: bool | None = None  # whether a JSON file lay beside it; not known of what format version 1 took
    is_whole: bool = True  # false while some of its frames may yet be filled in

    def is_taken_as(self, taken: "Stamp | None") -> bool:
        """A JSON file that comes after its image brings its labels. One that changes may be the next subject's."""
        is_same = taken is not None and taken.is_whole and self[:2] == taken[:2]
        return is_same and not (self.has_sidecar and taken and taken.has_sidecar is False)


def stamp_of(path: Path | os.DirEntry[str]) -> Stamp:
    """For a Zarr store, the total size and the latest time of its files."""
    if path.is_dir():
        with os.scandir(path) as entries:
            stamps = [stamp_of(entry) for entry in entries]
        return Stamp(sum(stamp.size for stamp in stamps), max((stamp.mtime_ns for stamp in stamps), default=0))
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns)


def is_open_for_writing(path: Path) -> bool | None:
    """Linux refuses a read lease while a local writer has the file open. None for another owner's file."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a broken lease would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except PermissionError:
        return None
    except OSError:
        return False
    return False


def _blank_tail(frame: Pixels) -> int:
    """How many pixels at its end are 0, or NaN as in the unwritten chunks of a Zarr array."""
    flat = frame.reshape(-1)[::-1]
    filled = (flat != 0) & (flat == flat)
    return int(np.argmax(filled)) if filled.any() else frame.size


def looks_preallocated(frames: Frames) -> bool:
    """Whether the last frame ends in more blank rows than the first, as space that is not yet filled does."""
    if not frames.random_access or frames.only is not None:
        return False
    last = frames[-1]  # raises if the file is cut short
    if not frames.preallocatable:
        return False
    tail, row = _blank_tail(last), last.shape[-1]
    return tail >= row and (tail == last.size or len(frames) == 1 or tail >= _blank_tail(frames[0]) + row)


def written_part(frames: Frames, is_open: bool, is_abandoned: bool) -> Frames:
    """Of a file that looks preallocated, the frames that its writer has finished.

    A frame that ends in more blank pixels than all the others may be where the writer paused. It is held back too if it
    is followed by blank frames or the writer has the file open, until the file `is_abandoned`.
    """
    size = prod(frames.geometry.shape)
    tails = {index: tail for index in frames.present if (tail := _blank_tail(frames.read(index))) < size}
    if tails and not is_abandoned and (is_open or len(frames) - 1 not in tails):
        last, tail = tails.popitem()
        if tail <= max(tails.values(), default=0):
            tails[last] = tail
    return frames.having(Indices(tails))
