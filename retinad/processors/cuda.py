"""The backend for an NVIDIA GPU. CuPy holds the memory and launches the kernels.

Python's time under the GIL, and not the GPU's, limits the rate. So `run` only notes a kernel and its arguments, the
notes of a routine are kept, and `fetch` launches all that was noted as one CUDA graph, which is kept too.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, cast

import cupy
import cupyx
import numba
import numpy as np

from retinad.memory import PerThread, Scratch
from retinad.processors.backend import Backend, Result
from retinad.processors.base import Image
from retinad.processors.ptx import ENTRY, ptx_of

_MANY_THREADS = 2**14
_LARGE_BLOCK, _SMALL_BLOCK = 128, 8  # a few threads with much to do are spread over all of the GPU's processors
_PAGE = 2**14  # arguments are copied in whole pages, so that a table's length seldom changes the graph
_MOST_GRAPHS = 32  # of each thread


class _Copy(NamedTuple):
    target: int
    source: int
    size: int


class _Launch(NamedTuple):
    function: Any
    rows: range
    columns: range
    apart: tuple[int, int]
    words_at: int


@dataclass(eq=False)
class _Notes:
    """Kernels to launch, with their arguments laid out as ptx.py says. A routine's notes are one step of a frame's."""

    steps: list["_Launch | _Notes"] = field(default_factory=list)
    words: bytearray = field(default_factory=bytearray)
    tables: bytearray = field(default_factory=bytearray)
    table_words: list[int] = field(default_factory=list)  # those that hold a place in `tables`
    in_use: list[object] = field(default_factory=list)  # keeps the arrays alive
    address: int = 0  # of the words on the GPU; the tables follow them

    def add(self, kernel: Any, rows: range, columns: range, apart: tuple[int, int], arguments: Sequence[Any]) -> None:
        values: list[Any] = []
        kinds: list[tuple[Any, int]] = []
        for argument in arguments:
            if isinstance(argument, cupy.ndarray):
                values += argument.data.ptr, *argument.shape
                kinds.append((argument.dtype, argument.ndim))
            elif isinstance(argument, np.ndarray):
                self.table_words.append(len(self.words) // 8 + len(values))
                values += len(self.tables), *argument.shape
                kinds.append((argument.dtype, argument.ndim))
                self.tables += argument.tobytes() + bytes(-argument.nbytes % 8)
            else:
                values.append(argument)
                kinds.append((type(argument), 0))
        function, layout = _load(kernel, tuple(kinds))
        self.steps.append(_Launch(function, rows, columns, apart, len(self.words)))
        self.words += layout.pack(*values)
        self.in_use.append(arguments)

    def stage(self, on_host: Callable[..., Any], on_device: Callable[..., Any]) -> _Copy:
        """Lay the arguments in memory from `on_host`, and return their copy into memory from `on_device`."""
        length = len(self.words) + len(self.tables)
        shape = length // _PAGE + 1, _PAGE // 4
        staged, target = on_host(shape), on_device(shape)
        self.in_use += staged, target
        self.address, memory = target.data.ptr, staged.data.cast("B")
        memory[:length] = self.words + self.tables
        words = memory.cast("q")
        for index in self.table_words:
            words[index] += self.address + len(self.words)
        return _Copy(self.address, staged.ctypes.data, staged.nbytes)


class _Stream:
    """One thread's queue on the GPU, its memory there, and the work that it has noted."""

    def __init__(self) -> None:
        self.queue = cupy.cuda.Stream(non_blocking=True)
        self.scratch, self.pinned = Scratch(self.empty), Scratch(cupyx.empty_pinned)
        self.graph = lru_cache(_MOST_GRAPHS)(self._capture)
        self.notes = _Notes()

    def empty(self, shape: int | tuple[int, ...], dtype: Any = np.float32) -> Any:
        with self.queue:  # CuPy reuses freed memory only on the same stream
            return cupy.empty(shape, dtype)

    def copy(self, copy: _Copy) -> None:
        cupy.cuda.runtime.memcpyAsync(*copy, cupy.cuda.runtime.memcpyDefault, self.queue.ptr)

    def _capture(self, upload: _Copy, steps: Sequence[_Launch | _Notes], downloads: Sequence[_Copy]) -> Any:
        self.queue.begin_capture()
        try:
            self.copy(upload)
            self._launch(steps, upload.target)
            for download in downloads:
                self.copy(download)
        finally:
            graph = self.queue.end_capture()
        return graph

    def _launch(self, steps: Sequence[_Launch | _Notes], address: int) -> None:
        for step in steps:
            if isinstance(step, _Notes):
                self._launch(step.steps, step.address)
                continue
            for top, left in np.ndindex(step.apart):
                rows, columns = step.rows[top :: step.apart[0]], step.columns[left :: step.apart[1]]
                if threads := len(rows) * len(columns):
                    block = _LARGE_BLOCK if threads >= _MANY_THREADS else _SMALL_BLOCK
                    spans = rows.start, rows.step, len(rows), columns.start, columns.step, len(columns)
                    grid = -(-threads // block)
                    step.function((grid,), (block,), (*spans, address + step.words_at), stream=self.queue)


class Cuda(Backend):
    device = "cuda"
    _streams = PerThread(_Stream)

    def _scratch(self) -> Scratch:
        return self._streams.get().scratch

    def send(self, image: Image) -> Image:
        stream = self._streams.get()
        sent = stream.empty(image.shape)
        stream.copy(_Copy(sent.data.ptr, image.ctypes.data, image.nbytes))
        stream.queue.synchronize()
        return cast(Image, sent)

    def run(
        self, kernel: Callable[..., None], rows: range, columns: range, *arguments: Any, apart: tuple[int, int] = (1, 1)
    ) -> None:
        self._streams.get().notes.add(kernel, rows, columns, apart, arguments)

    def _record(self, steps: Callable[..., Result], images: Sequence[Image]) -> tuple[_Notes, Result]:
        stream = self._streams.get()
        outer, notes = stream.notes, _Notes()
        try:
            stream.notes = notes
            result = steps(*images, self)
        finally:
            stream.notes = outer
        stream.copy(notes.stage(lambda shape: np.empty(shape, np.float32), stream.empty))
        return notes, result

    def _replay(self, notes: _Notes) -> None:
        self._streams.get().notes.steps.append(notes)

    def fetch(self, *images: Any) -> Sequence[Image]:
        stream = self._streams.get()
        notes, stream.notes = stream.notes, _Notes()
        upload = notes.stage(partial(stream.pinned, "arguments"), partial(stream.scratch, "arguments"))
        fetched = [stream.pinned(str(place), image.shape) for place, image in enumerate(images)]
        pairs = zip(fetched, images, strict=True)
        downloads = tuple(_Copy(copy.ctypes.data, image.data.ptr, copy.nbytes) for copy, image in pairs)
        stream.graph(upload, tuple(notes.steps), downloads).launch(stream.queue)
        stream.queue.synchronize()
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
