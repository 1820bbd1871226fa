"""A stand-in for numba-cuda. Work waits on its stream, and a launch's threads run in a shuffled order."""

from types import SimpleNamespace

import numba
import numpy as np


class OnDevice:
    """An array that the host can cut, but not read."""

    def __init__(self, array):
        assert array.flags.c_contiguous
        self._array, self.shape, self.nbytes = array, array.shape, array.nbytes

    def __len__(self):
        return len(self._array)

    def __getitem__(self, part):
        assert isinstance(part, slice), "a device array was read on the host"
        return OnDevice(self._array[part])

    def copy_to_device(self, array, stream):
        staged = array.copy()
        stream.work.append(lambda: np.copyto(self._array, staged, casting="no"))

    def copy_to_host(self, stream):
        fetched = np.full_like(self._array, np.nan)
        stream.work.append(lambda: np.copyto(fetched, self._array))
        return fetched


class Stream:
    def __init__(self):
        self.work = []

    def synchronize(self):
        while self.work:
            self.work.pop(0)()


class Launcher:
    def __init__(self, cuda, function):
        self._cuda, self._function = cuda, function

    def __getitem__(self, configuration):
        blocks, block, stream = configuration

        def launch(places, arguments):
            assert not any(isinstance(argument, np.ndarray) for argument in arguments)
            arguments = tuple(getattr(argument, "_array", argument) for argument in arguments)
            self._cuda.programs.add((self._function.__globals__["kernel"], numba.typeof(arguments)))
            stream.work.append(lambda: self._cuda.run(self._function, blocks * block, places, arguments))

        return launch


class Cuda:
    stream = Stream

    def __init__(self):
        self.config, self.programs = SimpleNamespace(), set()

    def jit(self, cache):
        return lambda function: Launcher(self, function)

    def device_array(self, shape, dtype):
        return OnDevice(np.full(shape, np.nan, dtype))

    def to_device(self, array, stream):
        sent = self.device_array(array.shape, array.dtype)
        sent.copy_to_device(array, stream)
        return sent

    def run(self, function, threads, places, arguments):
        order = np.random.default_rng(0).permutation(threads).tolist()
        imitated = function.__globals__ | {"cuda": SimpleNamespace(grid=lambda _: order.pop())}
        thread = type(function)(function.__code__, imitated)
        while order:
            thread(places, arguments)
