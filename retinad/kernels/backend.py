"""Where the kernels that work on pixels run.

Such a kernel takes two spans, of rows and of columns, and does the work at each place that they name. The CPU gives it
all places in one call. A GPU (cuda.py) runs the same kernel in one thread for each place.
"""

from collections.abc import Callable, Sequence
from typing import Any

from retinad.arrays import Image
from retinad.kernels.workspace import Workspace, Workspaces
from retinad.memory import PerThread, aligned

Span = tuple[int, int, int]  # the arguments of a range


class Backend:
    """The CPU."""

    device = "cpu"
    _of_thread = PerThread(lambda: Workspaces(aligned), Workspaces.is_small)

    def _workspaces(self) -> Workspaces:
        return self._of_thread.get()

    def workspace(self, make: Callable[..., Workspace], *sizes: int) -> Workspace:
        """This thread's workspace of that kind, in this backend's memory."""
        return self._workspaces().get(make, *sizes)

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
