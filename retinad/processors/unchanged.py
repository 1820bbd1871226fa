"""The processor "none". A route with it only records; elsewhere it converts frames to float32, and no more."""

from collections.abc import Sequence

from retinad.arrays import Image
from retinad.processors.base import Processor


class Unchanged(Processor[Image]):
    def restore(self, window: Sequence[Image | None]) -> Image:
        assert window[0] is not None
        return window[0]
