"""Frames of one geometry, read one at a time: what a file, an array or a stored image gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from retinad.arrays import Pixels
from retinad.frames.geometry import Geometry, Spacing
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues


class Slot(NamedTuple):
    """Where a frame says that it belongs, as a DICOM slice does."""

    series: str
    number: int | None
    position_mm: tuple[float, ...] = ()
    orientation: tuple[float, ...] = ()  # the directions of its rows and its columns


@dataclass(frozen=True)
class Frames:
    geometry: Geometry
    length: int
    read: Callable[[int], Pixels]
    stacked: bool = True  # False for a lone image, which has no axis for frames
    only: Indices | None = None  # the frames that exist, if some do not
    random_access: bool = True
    labels: LabelValues = field(default_factory=dict)
    name: str = ""  # of this series, among those of its file or folder
    files: tuple[Path, ...] = ()  # all that its file's series are spread over, there or not
    slots: tuple[Slot, ...] = ()  # one for each frame, if other files may hold more of its series
    preallocatable: bool = False  # space that is not yet written reads as blank pixels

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

    def mapped(self, change: Callable[[Pixels], Pixels], geometry: Geometry) -> "Frames":
        """With each frame changed, into one of that geometry."""
        return replace(self, geometry=geometry, read=lambda index: change(self.read(index)))

    def having(self, present: Indices) -> "Frames":
        """With the others missing."""
        return replace(self, only=None if len(present) == self.length else present)

    def upright(self) -> "Frames":
        """With an inverted grey scale turned the right way up."""
        if self.geometry.inverted_from is None:
            return self
        return self.mapped(self.geometry.upright, replace(self.geometry, inverted_from=None))
