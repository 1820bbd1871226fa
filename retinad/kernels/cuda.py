"""The backend for an NVIDIA GPU. numba-cuda compiles the CPU's own kernels for it, and launches them."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import cuda

from retinad.arrays import Image
from retinad.kernels.backend import Backend
from retinad.kernels.workspace import Workspaces
from retinad.memory import PerThread

_MANY_THREADS = 2**14
_LARGE_BLOCK, _SMALL_BLOCK = 128, 8  # a few threads with much to do are spread over all of the GPU's processors

kernel: Any = None  # each copy of `_at_each_place` has its own

cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # small frames make small launches


class _Queue:
    """One thread's stream on the GPU, and its memory there."""

    def __init__(self) -> None:
        self.stream = cuda.stream()
        self.workspaces = Workspaces(lambda shape: cuda.device_array(shape, np.float32))
        self._table = lru_cache(maxsize=64)(lambda place, shape, dtype: cuda.device_array(shape, dtype))

    def on_device(self, place: int, argument: Any) -> Any:
        """The stream keeps its order, so a table's memory can be filled again while a kernel waits to read it."""
        if not isinstance(argument, np.ndarray):
            return argument
        table = self._table(place, argument.shape, argument.dtype)
        table.copy_to_device(np.ascontiguousarray(argument), self.stream)
        return table


class Cuda(Backend):
    device = "cuda"
    _queues = PerThread(_Queue)

    def _workspaces(self) -> Workspaces:
        return self._queues.get().workspaces

    def send(self, image: Image) -> Image:
        stream = self._queues.get().stream
        sent = cuda.to_device(image, stream)
        stream.synchronize()
        return cast(Image, sent)

    def run(
        self, kernel: Callable[..., None], rows: range, columns: range, *arguments: Any, apart: tuple[int, int] = (1, 1)
    ) -> None:
        queue = self._queues.get()
        sent = tuple(queue.on_device(*each) for each in enumerate(arguments))
        for top, left in np.ndindex(apart):
            down, across = rows[top :: apart[0]], columns[left :: apart[1]]
            if threads := len(down) * len(across):
                block = _LARGE_BLOCK if threads >= _MANY_THREADS else _SMALL_BLOCK
                places = down.start, down.step, across.start, across.step, len(across), threads
                _launcher(kernel)[-(-threads // block), block, queue.stream](places, sent)

    def fetch(self, *images: Any) -> Sequence[Image]:
        stream = self._queues.get().stream
        fetched = [image.copy_to_host(stream=stream) for image in images]
        stream.synchronize()
        return fetched


def _at_each_place(places: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    top, down, left, across, in_row, threads = places
    thread = cuda.grid(1)
    if thread < threads:
        row, column = top + thread // in_row * down, left + thread % in_row * across
        kernel((row, row + 1, 1), (column, column + 1, 1), *arguments)


@cache
def _launcher(of_kernel: Callable[..., None]) -> Any:
    """A closure could not be cached on disk. The kernel's name holds the checksum of its source."""
    function = FunctionType(_at_each_place.__code__, globals() | {"kernel": of_kernel})
    function.__qualname__ = f"at_each_place{of_kernel.__qualname__}"
    return cuda.jit(cache=True)(function)
