"""The backend for an NVIDIA GPU. CuPy holds the memory and launches the kernels.

Each call into CUDA hands the GIL to another thread, and that costs more than most kernels do. So `run` only notes a
kernel and its arguments. `fetch` then launches all that was noted as one CUDA graph, which is kept for the next frame.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

import cupy
import cupyx
import numba
import numpy as np

from retinad.arrays import Image
from retinad.kernels.backend import Backend, Result
from retinad.kernels.ptx import ENTRY, ptx_of
from retinad.memory import PerThread, Scratch

_MANY_THREADS = 2**14
_LARGE_BLOCK, _SMALL_BLOCK = 128, 8  # a few threads with much to do are spread over all of the GPU's processors
_PAGE = 2**14  # arguments are copied in whole pages, so that a table's length seldom changes the graph


class _Launch(NamedTuple):
    function: Any
    rows: range
    columns: range
    apart: tuple[int, int]
    words_at: int


class _Copy(NamedTuple):
    target: int
    source: int
    size: int


class _Stream:
    """One thread's queue on the GPU, its memory there, and the work that it has noted."""

    def __init__(self) -> None:
        self.queue = cupy.cuda.Stream(non_blocking=True)
        self.scratch, self.pinned = Scratch(self.empty), Scratch(cupyx.empty_pinned)
        self.graph = lru_cache(maxsize=32)(self._capture)
        self.forget()

    def forget(self) -> None:
        self.launches: list[_Launch] = []
        self.words, self.tables = bytearray(), bytearray()
        self.table_words: list[int] = []  # those that hold a place in `tables`, and will hold its address
        self.in_use: list[object] = []  # keeps the arrays alive until their kernels have run

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        with self.queue:  # CuPy reuses freed memory only on the same stream
            return cupy.empty(shape, dtype)

    def _capture(self, upload: _Copy, launches: tuple[_Launch, ...], downloads: tuple[_Copy, ...]) -> Any:
        self.queue.begin_capture()
        try:
            self.copy(upload)
            for function, rows, columns, (down, across), words_at in launches:
                for top, left in np.ndindex(down, across):
                    self._launch(function, rows[top::down], columns[left::across], upload.target + words_at)
            for download in downloads:
                self.copy(download)
        finally:
            graph = self.queue.end_capture()
        return graph

    def copy(self, copy: _Copy) -> None:
        cupy.cuda.runtime.memcpyAsync(*copy, cupy.cuda.runtime.memcpyDefault, self.queue.ptr)

    def _launch(self, function: Any, rows: range, columns: range, words: int) -> None:
        if threads := len(rows) * len(columns):
            block = _LARGE_BLOCK if threads >= _MANY_THREADS else _SMALL_BLOCK
            arguments = rows.start, rows.step, len(rows), columns.start, columns.step, len(columns), words
            function((-(-threads // block),), (block,), arguments, stream=self.queue)

    def stage_arguments(self) -> _Copy:
        """Lay the words and then the tables in pinned memory, and say where they must go."""
        length = len(self.words) + len(self.tables)
        shape = -(-length // _PAGE), _PAGE // 4
        staged, on_device = self.pinned("arguments", shape), cast(Any, self.scratch("arguments", shape))
        target = on_device.data.ptr
        memory = staged.data.cast("B")
        memory[:length] = self.words + self.tables
        words = memory.cast("q")
        for index in self.table_words:
            words[index] += target + len(self.words)
        return _Copy(target, staged.ctypes.data, staged.nbytes)


class Cuda(Backend):
    device = "cuda"
    _streams = PerThread(_Stream)

    def _scratch(self) -> Scratch:
        return self._streams.get().scratch

    def routine(self, steps: Callable[..., Result], *images: Image) -> Result:
        return steps(*images, self)

    def for_routines(self, image: Image) -> Image:
        return image

    def send(self, image: Image) -> Image:
        stream = self._streams.get()
        sent = stream.empty(image.shape, image.dtype)
        stream.copy(_Copy(sent.data.ptr, image.ctypes.data, image.nbytes))
        stream.queue.synchronize()
        return cast(Image, sent)

    def run(
        self, kernel: Callable[..., None], rows: range, columns: range, *arguments: Any, apart: tuple[int, int] = (1, 1)
    ) -> None:
        stream = self._streams.get()
        values: list[Any] = []
        kinds: list[tuple[Any, int]] = []
        for argument in arguments:
            if isinstance(argument, cupy.ndarray):
                values += argument.data.ptr, *argument.shape
                kinds.append((argument.dtype, argument.ndim))
            elif isinstance(argument, np.ndarray):
                stream.table_words.append(len(stream.words) // 8 + len(values))
                values += len(stream.tables), *argument.shape
                kinds.append((argument.dtype, argument.ndim))
                stream.tables += argument.tobytes() + bytes(-argument.nbytes % 8)
            else:
                values.append(argument)
                kinds.append((type(argument), 0))
        function, layout = _load(kernel, tuple(kinds))
        stream.launches.append(_Launch(function, rows, columns, apart, len(stream.words)))
        stream.words += layout.pack(*values)
        stream.in_use.append(arguments)

    def fetch(self, *images: Any) -> Sequence[Image]:
        stream = self._streams.get()
        try:
            fetched = [stream.pinned(str(place), image.shape) for place, image in enumerate(images)]
            downloads = tuple(
                _Copy(copy.ctypes.data, image.data.ptr, copy.nbytes)
                for copy, image in zip(fetched, images, strict=True)
            )
            stream.graph(stream.stage_arguments(), tuple(stream.launches), downloads).launch(stream.queue)
            stream.queue.synchronize()
        finally:
            stream.forget()
        return fetched


@cache
def _load(kernel: Callable[..., None], kinds: tuple[tuple[Any, int], ...]) -> tuple[Any, struct.Struct]:
    """The kernel on the GPU, and the layout of its arguments."""
    types, layout = [], "="
    for dtype, ndim in kinds:
        scalar = numba.from_dtype(np.dtype(dtype))
        types.append(numba.types.Array(scalar, ndim, "C") if ndim else scalar)
        layout += "d" if not ndim and np.dtype(dtype).kind == "f" else "q" * (1 + ndim)
    module = cupy.cuda.Module()
    module.load(ptx_of(kernel, tuple(types)).encode())
    return module.get_function(ENTRY), struct.Struct(layout)
