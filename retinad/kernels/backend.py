"""Where the kernels that work on pixels run.

Such a kernel takes two spans, of rows and of columns, and does the work at each place that they name. The CPU gives it
all places in one call. A GPU (cuda.py) runs the same kernel in one thread for each place.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from retinad.arrays import Image
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import load, store
from retinad.memory import PerThread, Scratch

Span = tuple[int, int, int]  # the arguments of a range
Result = TypeVar("Result")


class Backend:
    """The CPU."""

    device = "cpu"
    _scratches = PerThread(Scratch, Scratch.is_small)

    def _scratch(self) -> Scratch:
        return self._scratches.get()

    def scratch(self, name: str, shape: tuple[int, ...]) -> Image:
        """This thread's 2-D array of that name, which holds what its last user left."""
        return self._scratch()(name, shape)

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
        self.call(kernel, (rows.start, rows.stop, rows.step), (columns.start, columns.stop, columns.step), *arguments)

    def call(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel that is only for the CPU."""
        kernel(*arguments)

    def routine(self, steps: Callable[..., Result], *images: Image) -> Result:
        """Run the kernels that `steps` runs when it is given these scratch images and a backend.

        They must be the same each time, because the CPU calls `steps` only once. Threads then need the GIL for less.
        """
        kept, key = self._scratch().kept, (steps, *map(id, images))
        if key not in kept:
            recorder = _Recorder()
            kept[key] = recorder.calls, steps(*images, recorder), images
        calls, result, _ = kept[key]
        for call in calls:
            self.call(*call)
        return cast(Result, result)

    def for_routines(self, image: Image) -> Image:
        """An image that was sent, as one that `routine` takes. Its width is a multiple of 16."""
        copied = self.scratch("for routines", image.shape)
        self.run(_copy, *places(image, 16), image, copied)
        return copied


class _Recorder(Backend):
    def __init__(self) -> None:
        self.calls: list[tuple[Any, ...]] = []

    def call(self, kernel: Callable[..., None], *arguments: Any) -> None:
        self.calls.append((kernel, *arguments))


CPU = Backend()


def places(image: Image, lanes: int) -> tuple[range, range]:
    """The rows of an image, and the first column of each vector in a row."""
    rows, columns = image.shape
    return range(rows), range(0, columns, lanes)


@kernel
def _copy(rows: Span, columns: Span, image: Image, out: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(out, row, column, load(image, row, column, 16))
