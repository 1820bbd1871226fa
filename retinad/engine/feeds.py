"""What a step reads from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.sequence import Frames


class StoreTrouble(BaseException):
    """The disk failed, which is no frame's fault. It passes through a processor's own handlers."""

    def __init__(self, error: OSError) -> None:
        self.error = error


def read_stored(read: Callable[[int], Pixels], index: int) -> Pixels:
    try:
        return read(index)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and Path(error.filename).parent.exists():
            raise InputError(f"the chunk of frame {index} is missing") from None
        raise StoreTrouble(error) from None


class Feed:
    """The frames that steps read: a scan's raw ones, or a step's outputs."""

    geometry: Geometry
    present: Indices

    def __init__(self) -> None:
        self.listeners: list[Callable[[list[int], float], None]] = []

    def announce(self, indices: list[int], arrived: float) -> None:
        """These frames are new or have changed. `arrived` is when their raw frames did."""
        for index in indices:
            self.present.add(index)
        for listener in self.listeners:
            listener(indices, arrived)

    @property
    def complete(self) -> bool:
        """Whether nothing more is expected."""
        raise NotImplementedError

    @property
    def backlog(self) -> int:
        """The frames that are sure to come."""
        return 0

    @property
    def raw(self) -> "RawFeed":
        raise NotImplementedError

    @property
    def is_reduced(self) -> bool:
        """Whether it is one image for the whole scan."""
        return False

    def length_for(self, raw_length: int) -> int:
        """How many frames that many raw ones give."""
        return raw_length

    def may_change(self, index: int) -> bool:
        return False

    def fetch(self, index: int) -> Callable[[], Pixels]:
        """Called in rising order. The answer may be called on any thread."""
        raise NotImplementedError


class RawFeed(Feed):
    """`ended` and `count` follow a scan that is still arriving. A file's decoder needs to be read `in_order`."""

    def __init__(self, frames: Frames, *, in_order: bool = False) -> None:
        super().__init__()
        frames = frames.upright()
        self.geometry, self._read, self._in_order, self._length = frames.geometry, frames.read, in_order, len(frames)
        self.present = (
            Indices.from_ranges([(0, len(frames) - 1)] * bool(len(frames))) if frames.only is None else frames.only
        )
        self.ended, self.count = True, 0

    @property
    def complete(self) -> bool:
        return self.ended

    @property
    def raw(self) -> "RawFeed":
        return self

    @property
    def length(self) -> int:
        return max(self._length, self.present.stop)

    def fetch(self, index: int) -> Callable[[], Pixels]:
        if not self._in_order:
            return partial(read_stored, self._read, index)
        frame = self._read(index)
        return lambda: frame
