"""Where the kernels that work on pixels run.

Such a kernel takes two spans, of rows and of columns, and does the work at each place that they name. The CPU gives it
all places in one call. A GPU (cuda.py) runs the same kernel in one thread for each place.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from retinad.memory import PerThread, Scratch
from retinad.processors.base import Image

Span = tuple[int, int, int]  # the arguments of a range
Result = TypeVar("Result")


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

    def routine(self, steps: Callable[..., Result], *images: Image) -> Result:
        """Call `steps` with scratch images and this backend. Given the same ones, it must run the same kernels.

        A GPU then calls it only once.
        """
        return steps(*images, self)

    def for_routines(self, image: Image) -> Image:
        """An image that was sent, as one that can be given to `routine`."""
        return image


CPU = Backend()


def places(image: Image, lanes: int) -> tuple[range, range]:
    """The rows of an image, and the first column of each vector in a row."""
    rows, columns = image.shape
    return range(rows), range(0, columns, lanes)
