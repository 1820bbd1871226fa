"""A volume seen from the front: each B-scan's mean over depth is a row. It is filled a little at a time."""

import threading
from collections.abc import Callable

import numpy as np

from retinad.arrays import Image, Pixels
from retinad.errors import InputError
from retinad.frames.indices import Indices
from retinad.store.omezarr import OmeImage

MOST_ROWS = 2048  # positions beyond are thinned


class EnFace:
    def __init__(self, raw: OmeImage, first: int) -> None:
        """`first` is the first frame of the volume."""
        self.first, self._raw = first, raw
        self._rows: dict[int, Pixels | float] = {}  # by position
        self._lock = threading.Lock()

    def fill(self, present: Indices, positions: int, must_stop: Callable[[], bool]) -> bool:
        """True if there is more to read."""
        repeats = self._raw.geometry.repeats
        with self._lock:
            for position in range(0, positions, self.stride(positions)):
                start = self.first + position * repeats
                index = (
                    None
                    if position in self._rows
                    else next((at for at in range(start, start + repeats) if at in present), None)
                )
                if index is None:
                    continue
                if must_stop():
                    return True
                self._rows[position] = self._projection(index)
        return False

    def _projection(self, index: int) -> Pixels | float:
        try:
            frame = self._raw.geometry.upright(self._raw.read(index)[..., ::2, :])
        except (InputError, OSError):
            return np.nan
        if frame.dtype.kind != "f":
            return np.asarray(frame.mean(axis=-2, dtype=np.float32))
        return np.asarray(np.ma.masked_invalid(frame).mean(axis=-2).filled(np.nan))

    @staticmethod
    def stride(positions: int) -> int:
        return 1 << (max(positions - 1, 0) // MOST_ROWS).bit_length()

    def __len__(self) -> int:
        return len(self._rows)

    def image(self, positions: int) -> Image:
        """As a frame, with NaN for the B-scans that are not there."""
        shape, places = self._raw.geometry.shape, range(0, positions, self.stride(positions))
        image = np.full((*shape[:-2], len(places), shape[-1]), np.nan, np.float32)
        for row, position in enumerate(places):
            image[..., row, :] = self._rows.get(position, np.nan)
        return image
