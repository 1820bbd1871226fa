"""What every restorer is: pure arithmetic from a window of frames to one frame."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.settings import Settings

Prepared = TypeVar("Prepared")


class Processor(ABC, Generic[Prepared]):
    """A restorer, built from its validated settings.

    Callers restore several frames at once on threads, so `prepare` and `restore` are thread-safe and release
    the GIL for their heavy work. An output depends only on its window and the settings.
    """

    settings_type: ClassVar[type[Settings]]

    neighbours: int = 0  # frames used on each side of the restored one
    upsample: tuple[int, int] = (1, 1)  # output size over input size, for rows and columns
    whole_scan: bool = False  # all frames, with their channels, make one window and one output
    device: str = "cpu"  # the device really in use
    model_sha256: str | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def prepare(self, frame: NDArray[Any]) -> Prepared:
        """Do the work that the windows around one frame share.

        `frame` is 2-D, C-contiguous, of any real dtype in native byte order, and may be read-only.
        """

    @abstractmethod
    def restore(self, window: Sequence[Prepared | None]) -> Image:
        """Restore the middle of `2 * neighbours + 1` frames, in the input's units.

        A neighbour that is missing, or lies beyond the scan, is None.
        """

    def gauges(self, prepared: Prepared) -> dict[str, float]:
        """Cheap measures of a raw frame's quality, by name: `noise_level` or `sharpness`."""
        return {}

    def warm_up(self) -> None:
        """Compile or load all that the first real frame would otherwise wait for."""
        frame = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
        self.restore([self.prepare(frame) for _ in range(2 * self.neighbours + 1)])
