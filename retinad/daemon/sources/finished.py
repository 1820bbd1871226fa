"""Signs that a file which can be read is nevertheless still being written."""

import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retinad.arrays import Pixels
from retinad.formats.names import ending
from retinad.frames.sequence import Frames

SELF_CHECKING = (".png", ".jpg", ".jpeg")


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    has_sidecar: bool | None = None  # whether a JSON file lay beside it; not known of what format version 1 took

    def is_taken_as(self, taken: "Stamp | None") -> bool:
        """A JSON file that comes after its image brings its labels. One that changes may be the next subject's."""
        return taken is not None and self[:2] == taken[:2] and not (self.has_sidecar and taken.has_sidecar is False)


def stamp_of(path: Path | os.DirEntry[str]) -> Stamp:
    """For a Zarr store, the total size and the latest time of its files."""
    if path.is_dir():
        with os.scandir(path) as entries:
            stamps = [stamp_of(entry) for entry in entries]
        return Stamp(sum(stamp.size for stamp in stamps), max((stamp.mtime_ns for stamp in stamps), default=0))
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns)


def is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease while a local writer has the file open. Elsewhere this is not known."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a broken lease would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False


def _blank_tail(frame: Pixels) -> int:
    filled = frame.reshape(-1)[::-1] != 0
    return int(np.argmax(filled)) if filled.any() else frame.size


def looks_preallocated(path: Path, frames: Frames) -> bool:
    """Whether the last frame ends in more rows of zeros than the first, as space that is not yet filled does."""
    if not frames.random_access or frames.only is not None:
        return False
    last = frames[-1]  # raises if the file is cut short
    if ending(path.name) in SELF_CHECKING:
        return False
    tail, row = _blank_tail(last), last.shape[-1]
    return tail >= row and (tail == last.size or len(frames) == 1 or tail >= _blank_tail(frames[0]) + row)
