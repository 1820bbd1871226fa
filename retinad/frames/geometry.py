"""The size, type, spacing and arrangement of a scan's frames, and their OME-Zarr 0.5 metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod
from operator import mul
from typing import Any

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.frames import limits

Spacing = tuple[float | None, float | None, float | None]  # micrometres between positions, rows and columns
UNKNOWN_SPACING: Spacing = (None, None, None)
_AXIS_TYPES = {"t": "time", "c": "channel"}


@dataclass(frozen=True)
class Geometry:
    """Frames are numbered in the order of their acquisition: by volume, then by position, then by repeat."""

    shape: tuple[int, ...]  # of one frame: (rows, columns) or (channels, rows, columns)
    dtype: np.dtype[Any]
    video: bool | None = None  # None where the input does not say whether it is a video or a volume
    spacing_um: Spacing = UNKNOWN_SPACING
    interval_s: float | None = None
    channels: tuple[str, ...] = ()  # their names, if they have any
    repeats: int = 1  # consecutive frames that show one position
    frames_per_volume: int | None = None  # for volumes in time
    inverted_from: int | None = None  # of an inverted grey scale: this minus a value is the right way up

    def __post_init__(self) -> None:
        if self.channels and len(self.channels) != self.channel_count:
            raise InputError(f"{len(self.channels)} channels are named, but a frame has {self.channel_count}")
        if not 1 <= self.repeats <= limits.REPEATS:
            raise InputError(f"repeats must be from 1 to the limit of {limits.REPEATS}, not {self.repeats}")
        if self.frames_per_volume is not None and (self.frames_per_volume < 1 or self.frames_per_volume % self.repeats):
            raise InputError(f"{self.frames_per_volume} frames are no whole volume with {self.repeats} repeats")
        if self.inverted_from and self.dtype.kind in "iu":
            span = np.iinfo(self.dtype)
            if not span.min <= self.inverted_from <= span.max:
                raise InputError(f"inverted_from is {self.inverted_from}, which {self.dtype.name} cannot hold")

    def arranged_as(self, shape: tuple[int, ...], axes: str) -> "Geometry":
        """With the repeats and the volumes of an array that has these axes."""
        sizes = dict(zip(axes, shape, strict=True))
        repeats, has_volumes = sizes.get("r", 1), "t" in sizes and sizes.get("z", 1) > 1
        return replace(self, repeats=repeats, frames_per_volume=sizes["z"] * repeats if has_volumes else None)

    def described(
        self,
        channels: Sequence[str] | None,
        repeats: int | None,
        frames_per_volume: int | None,
        inverted_from: int | None = None,
    ) -> "Geometry":
        """With what a sender or a user states, which must agree with the array's own axes."""
        if self.repeats > 1 and repeats not in (None, self.repeats):
            raise InputError(f"repeats is {repeats}, but the axes give {self.repeats}")
        if self.frames_per_volume and frames_per_volume not in (None, self.frames_per_volume):
            raise InputError(f"frames_per_volume is {frames_per_volume}, but the axes give {self.frames_per_volume}")
        return replace(
            self,
            channels=tuple(channels or self.channels),
            repeats=self.repeats if repeats is None else repeats,
            frames_per_volume=self.frames_per_volume if frames_per_volume is None else frames_per_volume,
            inverted_from=self.inverted_from if inverted_from is None else inverted_from,
        )

    def upright(self, frame: Pixels) -> Pixels:
        """The frame with bright as high values."""
        if self.inverted_from is None:
            return frame
        return ~frame if frame.dtype == bool else np.asarray(frame.dtype.type(self.inverted_from) - frame)

    def with_pitches(self, spacing_um: Sequence[float | None] | None, interval_s: float | None) -> "Geometry":
        """`spacing_um` is for the positions, rows and columns, or for the last two."""
        pitches = list(self.spacing_um if spacing_um is None else spacing_um)
        pitches = [None, *pitches] if len(pitches) == 2 else pitches
        if len(pitches) != 3 or not all(0 <= (each or 0) < inf for each in [*pitches, interval_s]):
            raise InputError("spacing_um needs two or three numbers and interval_s one, none of them negative")
        return replace(self, spacing_um=(pitches[0], pitches[1], pitches[2]), interval_s=interval_s or self.interval_s)

    def settled(self, volume_by_default: bool) -> "Geometry":
        """Decide between video and volume, where the input did not."""
        if self.is_grouped:
            return replace(self, video=False)
        if self.video is not None:
            return self
        return replace(self, video=bool(self.interval_s) or not (volume_by_default or self.spacing_um[0]))

    def transposed(self) -> "Geometry":
        (*channels, rows, columns), (between, down, across) = self.shape, self.spacing_um
        return replace(self, shape=(*channels, columns, rows), spacing_um=(between, across, down))

    @property
    def channel_count(self) -> int:
        return prod(self.shape[:-2])

    @property
    def frame_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_grouped(self) -> bool:
        """Whether the frames lie along both z and t."""
        return self.repeats > 1 or self.frames_per_volume is not None

    @property
    def group(self) -> int:
        """The frames that the stored array grows by at a time: a volume, a position's repeats, or one."""
        return self.frames_per_volume or self.repeats

    def whole(self, length: int) -> int:
        """`length`, with the rest of its last volume or position."""
        return length + -length % self.group

    def frame_sizes(self, length: int) -> dict[str, int]:
        """The sizes of the axes that hold `length` frames, in the order in which frames are numbered."""
        if not self.is_grouped:
            return {"t" if self.video else "z": length}
        groups, repeats = self.whole(length) // self.group, {"r": self.repeats} if self.repeats > 1 else {}
        return ({"t": groups, "z": self.group // self.repeats} if self.frames_per_volume else {"z": groups}) | repeats

    @cached_property
    def axes(self) -> str:
        """The stored axes, in the order that OME-Zarr demands. Its t holds both volumes and repeats."""
        held = ("tz" if self.is_grouped else "t" if self.video else "z") + "cyx"[-len(self.shape) :]
        return "".join(axis for axis in "tczyx" if axis in held)

    def stored_shape(self, length: int) -> list[int]:
        sizes = self.frame_sizes(length) | dict(zip("xyc", self.shape[::-1], strict=False))
        return [sizes.get("t", 1) * self.repeats if axis == "t" else sizes[axis] for axis in self.axes]

    @property
    def chunk_shape(self) -> list[int]:
        return [1 if axis in "tz" else size for axis, size in zip(self.axes, self.stored_shape(1), strict=True)]

    def place_of(self, index: int) -> list[int]:
        """Where a frame lies in the stored array."""
        volume, within = divmod(index, self.frames_per_volume) if self.frames_per_volume else (0, index)
        position, repeat = divmod(within, self.repeats)
        place = {"z": position, "t": volume * self.repeats + repeat if self.is_grouped else index}
        return [place.get(axis, 0) for axis in self.axes]

    def index_at(self, place: Sequence[int]) -> int:
        if not self.is_grouped:
            return place[self.axes == "czyx"]
        volume, repeat = divmod(place[0], self.repeats)
        return volume * self.group + place[-3] * self.repeats + repeat

    @property
    def steps(self) -> dict[str, float]:
        """The known step along each stored axis, in micrometres or seconds."""
        steps = dict(zip("tzyx", (self.interval_s, *self.spacing_um), strict=True))
        return {axis: step for axis in self.axes if (step := steps.get(axis))}

    @property
    def attributes(self) -> dict[str, Any]:
        """What OME-Zarr's own metadata does not hold, as `described` takes it."""
        return {key: getattr(self, key) for key in ("channels", "repeats", "frames_per_volume", "inverted_from")}

    def multiscale(self, name: str) -> dict[str, Any]:
        steps = self.steps
        axes = [
            {"name": axis, "type": _AXIS_TYPES.get(axis, "space")}
            | ({"unit": "second" if axis == "t" else "micrometer"} if axis in steps else {})
            for axis in self.axes
        ]
        scale = {"type": "scale", "scale": [steps.get(axis, 1.0) for axis in self.axes]}
        return {"name": name, "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}


def inversion_of(dtype: np.dtype[Any], bits: int | None) -> int:
    """The `inverted_from` that mirrors the range of values with so many bits. Floats are taken to end at 1."""
    return int(2 ** (bits or 8 * dtype.itemsize) - 1) if dtype.kind == "u" else -1 if dtype.kind == "i" else 1


_UNITS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "meter": 1e6, "millisecond": 1e-3, "second": 1.0}


def read_multiscale(multiscale: dict[str, Any]) -> tuple[str, dict[str, float]]:
    """The axes of an OME-Zarr image, and the steps that have a unit."""
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]  # before 0.4
    scale = [1.0] * len(axes)
    for holder in (multiscale["datasets"][0], multiscale):
        for transformation in holder.get("coordinateTransformations") or ():
            scale = list(map(mul, scale, transformation.get("scale", [1.0] * len(axes))))
    steps = {
        axis["name"].lower(): step * _UNITS[axis["unit"]]
        for axis, step in zip(axes, scale, strict=True)
        if axis.get("unit") in _UNITS
    }
    return "".join(axis["name"][0] for axis in axes).lower(), steps


def spacing_of(steps: dict[str, float]) -> Spacing:
    return steps.get("z"), steps.get("y"), steps.get("x")
