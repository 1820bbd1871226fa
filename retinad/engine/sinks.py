"""What a step writes to: a result in the store, or memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from retinad.arrays import Image, Pixels
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.store.attributes import ResultInfo
from retinad.store.results import ResultWriter


class MemorySink:
    """Stands in for a ResultWriter. It keeps the frames that `images` has room for; tables stay with the tasks."""

    def __init__(self, geometry: Geometry, info: ResultInfo) -> None:
        self.info, self.images = info, np.empty((0, *geometry.shape), geometry.dtype)

    def keep(self, index: int, image: Image) -> Image:
        if index >= len(self.images):
            return image
        self.images[index] = image
        return self.read(index)

    def recover(self) -> Indices:
        return Indices()

    def read(self, index: int) -> Image:
        return np.asarray(self.images[index])

    def write(self, geometry: Geometry, images: Mapping[int, Pixels], tables: object) -> None:
        if self.info.recipe.kind == "reducing":
            self.images = images[0][None]

    def attach(self, tables: object, maps: object) -> None:
        pass

    def finish(self, length: int) -> None:
        pass

    def save(self, **changes: Any) -> None:
        self.info = self.info.model_copy(update=changes)


Sink = ResultWriter | MemorySink
