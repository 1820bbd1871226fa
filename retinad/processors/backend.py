"""Where the kernels that work on pixels run, and the working memory that they write to.

Such a kernel takes two spans, of rows and of columns, and does the work at each place that they name. The CPU gives it
all places in one call. A GPU (cuda.py) runs the same kernel in one thread for each place.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from retinad.processors.base import Image

Span = tuple[int, int, int]  # the arguments of a range
Held = TypeVar("Held")

_MOST_SPARE_BYTES = 2**25  # of one thread's arrays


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
    """Arrays by name. Fresh memory costs a page fault every thousand pixels, more than most passes over them cost."""

    def __init__(self, empty: Callable[[int, type], Image] = np.empty) -> None:
        self._empty = empty
        self._memory: dict[str, Image] = {}
        self._views: dict[str, Image] = {}

    def __call__(self, name: str, shape: tuple[int, ...]) -> Image:
        view = self._views.get(name)
        if view is None or view.shape != shape:
            size = shape[0] * shape[1]
            if view is None or self._memory[name].size < size:
                self._memory[name] = self._empty(size, np.float32)
            view = self._views[name] = self._memory[name][:size].reshape(shape)
        return view

    def is_small(self) -> bool:
        return sum(memory.nbytes for memory in self._memory.values()) <= _MOST_SPARE_BYTES


class Backend:
    """The CPU."""

    device = "cpu"
    _scratch = PerThread(Scratch, Scratch.is_small)

    def scratch(self, name: str, shape: tuple[int, ...]) -> Image:
        """This thread's 2-D array of that name, which holds what its last user left."""
        return self._scratch.get()(name, shape)

    def send(self, image: Image) -> Image:
        """The image in this backend's memory, for any thread to read."""
        return image

    def fetch(self, *images: Image) -> Sequence[Image]:
        """The images in the host's memory, once all that was run is done. They last until this thread's next fetch."""
        return images

    def run(
        self, kernel: Callable[..., None], rows: range, columns: range, *arguments: Any, apart: tuple[int, int] = (1, 1)
    ) -> None:
        """Run a kernel at each place. Places that are `apart` steps down or across from each other share no output.

        Images are in this backend's memory. Small tables that are only read may be in the host's.
        """
        kernel((rows.start, rows.stop, rows.step), (columns.start, columns.stop, columns.step), *arguments)


CPU = Backend()


def places(image: Image, lanes: int) -> tuple[range, range]:
    """The rows of an image, and the first column of each vector in a row."""
    rows, columns = image.shape
    return range(rows), range(0, columns, lanes)
