"""The buffers that a method uses for one frame after another, as the fields of a typed record."""

from collections.abc import Callable
from typing import TypeVar, cast

from retinad.arrays import Image
from retinad.memory import MOST_SPARE_BYTES

Allocate = Callable[[tuple[int, int]], Image]  # gives a float32 array of a shape, with anything in it
Workspace = TypeVar("Workspace", bound=tuple[Image, ...])


class Workspaces:
    """One thread's workspace of each type. Each holds what its last user left."""

    def __init__(self, allocate: Allocate) -> None:
        self._allocate = allocate
        self._held: dict[object, tuple[tuple[int, ...], tuple[Image, ...]]] = {}

    def get(self, make: Callable[..., Workspace], *sizes: int) -> Workspace:
        """What `make(allocate, *sizes)` gives. It is made again only when the sizes change."""
        if make not in self._held or self._held[make][0] != sizes:
            self._held[make] = sizes, make(self._allocate, *sizes)
        return cast(Workspace, self._held[make][1])

    def is_small(self) -> bool:
        return sum(buffer.nbytes for _, buffers in self._held.values() for buffer in buffers) <= MOST_SPARE_BYTES
