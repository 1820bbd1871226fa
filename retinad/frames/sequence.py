"""Frames of one geometry, read one at a time: what a file, an array or a stored image gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from retinad.arrays import Pixels
from retinad.frames.geometry import Geometry, Spacing
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues


@dataclass(frozen=True)
class Frames:
    geometry: Geometry
    length: int
    read: Callable[[int], Pixels]
    stacked: bool = True  # False for a lone image, which has no axis for frames
    only: Indices | None = None  # the frames that exist, if some do not
    random_access: bool = True
    labels: LabelValues = field(default_factory=dict)

    @property
    def present(self) -> Indices | range:
        return range(self.length) if self.only is None else self.only

    @property
    def spacing_um(self) -> Spacing:
        return self.geometry.spacing_um

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Pixels:
        return self.read(range(self.length)[index])

    def __iter__(self) -> Iterator[Pixels]:
        return map(self.read, self.present)
