"""The output folder: one daemon owns it, and checks before each write that it is there and has room."""

import errno
import os
import shutil
from pathlib import Path

import filelock

from retinad.errors import RetinadError, cause_of
from retinad.frames.limits import MIB

LOCK = ".retinad.lock"
METADATA_RESERVE = (16 * MIB, 0.02)  # bytes, or this share of a smaller disk
RAW_RESERVE = (2048 * MIB, 0.25)


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = filelock.FileLock(path / LOCK, blocking=False, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise RetinadError(f"another retinad is already recording into {path}") from None
        except OSError as error:
            raise RetinadError(f"cannot use the output folder: {cause_of(error)}") from None
        self._was_mount = os.path.ismount(path)

    def close(self) -> None:
        self._lock.release()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def _spare(self, reserve: tuple[int, float]) -> float:
        usage = shutil.disk_usage(self.path)
        return usage.free - min(reserve[0], reserve[1] * usage.total)

    def check_present(self) -> None:
        # A folder that is gone is not made again: it may be a share, whose return would hide the frames put there.
        if not self.path.is_dir() or (self._was_mount and not os.path.ismount(self.path)):
            raise OSError(errno.ENOENT, "the output folder is gone", str(self.path))
        if not os.access(self.path, os.W_OK):
            raise OSError(errno.EROFS, "the output folder is read-only", str(self.path))

    def check_for_raw(self, size: int) -> float:
        """Raise OSError unless `size` bytes of frames can be stored. Returns how many can."""
        self.check_present()
        if not (self.path / LOCK).exists():  # a new folder in the old one's place
            self._lock.release()
            self._lock.acquire()
        room = self._spare(METADATA_RESERVE)
        if room < size:
            raise OSError(errno.ENOSPC, "the disk is full", str(self.path))
        return room

    def check_for_results(self) -> None:
        """Raise OSError while results would take the space that raw frames need."""
        self.check_present()
        if self._spare(RAW_RESERVE) < 0:
            raise OSError(errno.ENOSPC, "the disk is nearly full, and the rest is kept for raw frames", str(self.path))
