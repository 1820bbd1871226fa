"""Use memory again. Fresh memory costs a page fault every thousand pixels, which is more than most passes over them."""

import os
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

MOST_SPARE_BYTES = 2**26  # of one size of frame, or of one ended thread's workspaces
_CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> NDArray[Any]:
    """`np.empty` that starts on a cache line, so that no vector straddles two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def recycled(shape: tuple[int, ...], dtype: type = np.float32) -> NDArray[Any]:
    """`np.empty` for an array that each frame needs. Its memory is handed out again once no view of it is left."""
    size = prod(shape) * np.dtype(dtype).itemsize
    spares = _spares(size)
    try:
        memory = spares.pop()
    except IndexError:
        memory = aligned((size,), np.uint8)
    array: NDArray[Any] = np.frombuffer(memory.data, dtype)  # the base of all its views
    weakref.finalize(array, spares.append, memory)
    return array.reshape(shape)


@lru_cache(maxsize=6)
def _spares(size: int) -> deque[NDArray[np.uint8]]:
    return deque(maxlen=MOST_SPARE_BYTES // max(size, 2**20))


def leave_cache(descriptor: int) -> None:
    """Let later writes reuse a file's pages, which is quicker than taking fresh ones and pushes nothing else out."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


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
