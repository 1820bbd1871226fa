"""Use memory again. Fresh memory costs a page fault every thousand pixels, which is more than most passes over them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Held = TypeVar("Held")

_MOST_SPARE_BYTES = 2**26  # of one size of frame, or of one ended thread's scratch
_MOST_KEPT = 256


def recycled(shape: tuple[int, ...], dtype: type = np.float32) -> NDArray[Any]:
    """`np.empty` for an array that each frame needs. Its memory is handed out again once no view of it is left."""
    size = prod(shape) * np.dtype(dtype).itemsize
    spares = _spares(size)
    try:
        memory = spares.pop()
    except IndexError:
        memory = np.empty(size, np.uint8)
    array: NDArray[Any] = np.frombuffer(memory.data, dtype)  # the base of all its views
    weakref.finalize(array, spares.append, memory)
    return array.reshape(shape)


@lru_cache(maxsize=6)
def _spares(size: int) -> deque[NDArray[np.uint8]]:
    return deque(maxlen=_MOST_SPARE_BYTES // max(size, 2**20))


class PerThread(Generic[Held]):
    """Gives each thread its own value. A later thread inherits it, since each call of `restore` starts new threads."""

    def __init__(self, make: Callable[[], Held], is_worth_keeping: Callable[[Held], bool] = lambda _: True) -> None:
        self._make, self._is_worth_keeping = make, is_worth_keeping
        self._local = threading.local()
        self._spare: list[Held] = []

    def get(self) -> Held:
        try:
            held: Held = self._local.held
        except AttributeError:
            try:
                held = self._spare.pop()
            except IndexError:
                held = self._make()
            self._local.held, self._local.lease = held, threading.Event()  # any object that ends with the thread
            weakref.finalize(self._local.lease, self._hand_on, held)
        return held

    def _hand_on(self, held: Held) -> None:
        if self._is_worth_keeping(held):
            self._spare.append(held)


class Scratch:
    """2-D float32 arrays by name. Each holds what its last user left."""

    def __init__(self, empty: Callable[[int, type], NDArray[Any]] = np.empty) -> None:
        self.kept: dict[object, Any] = {}  # views of the arrays, and whatever else is of use until one of them moves
        self._empty = empty
        self._memory: dict[str, NDArray[Any]] = {}

    def __call__(self, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        view: NDArray[Any] | None = self.kept.get((name, shape))
        if view is None:
            size = shape[0] * shape[1]
            if name not in self._memory or self._memory[name].size < size:
                self._memory[name] = self._empty(size, np.float32)
                self.kept.clear()
            elif len(self.kept) > _MOST_KEPT:
                self.kept.clear()
            view = self.kept[name, shape] = self._memory[name][:size].reshape(shape)
        return view

    def is_small(self) -> bool:
        return sum(memory.nbytes for memory in self._memory.values()) <= _MOST_SPARE_BYTES
