"""The backend for an NVIDIA GPU. CuPy holds the memory and launches the kernels."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import Any

import cupy
import cupyx
import numba
import numpy as np

from retinad.processors.backend import Backend, PerThread, Scratch
from retinad.processors.base import Image
from retinad.processors.ptx import ENTRY, ptx_of

_WARP, _LARGEST_BLOCK, _FEWEST_BLOCKS = 32, 128, 256


class _Stream:
    """One thread's queue of work on the GPU, with its memory there and the memory that it fetches into."""

    def __init__(self) -> None:
        self.queue = cupy.cuda.Stream(non_blocking=True)
        self.scratch, self.fetched = Scratch(self.empty), Scratch(cupyx.empty_pinned)
        self.table = lru_cache(maxsize=64)(lambda data, dtype: self.copy(np.frombuffer(data, dtype)))

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        with self.queue:  # CuPy reuses freed memory only on the same stream, where the order is certain
            return cupy.empty(shape, dtype)

    def copy(self, array: Any) -> Any:
        copied = self.empty(array.shape, array.dtype)
        copied.set(array, self.queue)
        return copied


class Cuda(Backend):
    device = "cuda"
    _streams = PerThread(_Stream)

    def scratch(self, name: str, shape: tuple[int, ...]) -> Image:
        return self._streams.get().scratch(name, shape)

    def send(self, image: Image) -> Image:
        stream = self._streams.get()
        sent: Image = stream.copy(image)
        stream.queue.synchronize()
        return sent

    def fetch(self, image: Any, name: str) -> Image:
        stream = self._streams.get()
        fetched: Image = image.get(stream.queue, out=stream.fetched(name, image.shape))
        return fetched

    def run(
        self, kernel: Callable[..., None], rows: range, columns: range, *arguments: Any, apart: tuple[int, int] = (1, 1)
    ) -> None:
        stream, values, kinds = self._streams.get(), [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray | cupy.ndarray):
                is_table = isinstance(argument, np.ndarray)
                values += [stream.table(argument.tobytes(), argument.dtype) if is_table else argument, *argument.shape]
                kinds.append((argument.dtype, argument.ndim))
            else:
                values.append(argument)
                kinds.append((type(argument), 0))
        launch = _load(kernel, tuple(kinds))
        for down, across in product(range(apart[0]), range(apart[1])):
            some, others = rows[down :: apart[0]], columns[across :: apart[1]]
            if threads := len(some) * len(others):
                block = min(max(threads // _FEWEST_BLOCKS // _WARP, 1) * _WARP, _LARGEST_BLOCK)
                spans = some.start, some.step, len(some), others.start, others.step, len(others)
                launch((-(-threads // block),), (block,), (*spans, *values), stream=stream.queue)


@cache
def _load(kernel: Callable[..., None], kinds: tuple[tuple[Any, int], ...]) -> Any:
    scalars = (numba.from_dtype(np.dtype(dtype)) for dtype, _ in kinds)
    types = [numba.types.Array(scalar, ndim, "C") if ndim else scalar for scalar, (_, ndim) in zip(scalars, kinds, strict=True)]
    module = cupy.cuda.Module()
    module.load(ptx_of(kernel, tuple(types)).encode())
    return module.get_function(ENTRY)
