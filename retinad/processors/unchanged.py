"""The processor "none". A route with it only records; elsewhere it converts frames to float32, and no more."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.processors.base import Processor
from retinad.settings import Settings


class Unchanged(Processor[Image]):
    settings_type = Settings

    def prepare(self, frame: NDArray[Any]) -> Image:
        return frame.astype(np.float32)

    def restore(self, window: Sequence[Image | None]) -> Image:
        assert window[0] is not None
        return window[0]
