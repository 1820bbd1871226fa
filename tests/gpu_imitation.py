"""A stand-in for CuPy. It reads each launch's arguments as a GPU would, and runs the threads in a shuffled order."""

import ctypes
import itertools
import struct
from contextlib import nullcontext
from types import SimpleNamespace

import numba
import numpy as np


class OnDevice:
    """An array that the host can cut and reshape, but not read."""

    def __init__(self, array):
        assert array.flags.c_contiguous
        self._array, self.data = array, SimpleNamespace(ptr=array.ctypes.data)
        self.shape, self.size, self.ndim, self.dtype = array.shape, array.size, array.ndim, array.dtype
        self.nbytes = array.nbytes

    def __len__(self):
        return len(self._array)

    def __getitem__(self, part):
        assert isinstance(part, slice), "a device array was read on the host"
        return OnDevice(self._array[part])

    def reshape(self, *shape):
        return OnDevice(self._array.reshape(*shape))


class Stream(nullcontext):
    """Work waits until the stream is synchronised."""

    def __init__(self, non_blocking):
        super().__init__()
        self.ptr, self.work = self, []

    def begin_capture(self):
        self._before, self.work = self.work, []

    def end_capture(self):
        graph, self.work = self.work, self._before
        return SimpleNamespace(launch=lambda stream: stream.work.extend(graph))

    def synchronize(self):
        while self.work:
            self.work.pop(0)()


def read_arguments(kinds, address):
    addresses = itertools.count(address, 8)

    def word(code="q"):
        return struct.unpack(code, ctypes.string_at(next(addresses), 8))[0]

    for kind in kinds:
        if isinstance(kind, numba.types.Array):
            start, shape, dtype = word(), [word() for _ in range(kind.ndim)], np.dtype(kind.dtype.name)
            yield np.ndarray(shape, dtype, (ctypes.c_char * int(np.prod(shape) * dtype.itemsize)).from_address(start))
        else:
            yield np.dtype(kind.name).type(word("d" if isinstance(kind, numba.types.Float) else "q"))


class Cupy:
    """`compile` takes the place of `ptx_of`."""

    ndarray = OnDevice

    def __init__(self):
        self.programs, self.rng = [], np.random.default_rng(0)
        runtime = SimpleNamespace(memcpyAsync=self._copy, memcpyDefault=4)
        self.cuda = SimpleNamespace(Stream=Stream, Module=self._module, runtime=runtime)
        self.empty_pinned = lambda shape, dtype: np.full(shape, np.nan, dtype)

    def empty(self, shape, dtype):
        return OnDevice(np.full(shape, np.nan, dtype))

    def compile(self, kernel, kinds):
        self.programs.append((kernel, kinds))
        return str(len(self.programs) - 1)

    def _copy(self, target, source, size, kind, stream):
        stream.work.append(lambda: ctypes.memmove(target, source, size))

    def _module(self):
        loaded = []

        def launch(grid, block, arguments, stream):
            assert 0 <= grid[0] * block[0] - arguments[2] * arguments[5] < block[0] <= 1024
            stream.work.append(lambda: self._run(*self.programs[int(loaded[0])], *arguments))

        return SimpleNamespace(load=loaded.append, get_function=lambda _: launch)

    def _run(self, kernel, kinds, top, down, rows, left, across, columns, words):
        arguments = list(read_arguments(kinds, words))
        for thread in self.rng.permutation(rows * columns).tolist():
            row, column = top + thread // columns * down, left + thread % columns * across
            kernel((row, row + 1, 1), (column, column + 1, 1), *arguments)
