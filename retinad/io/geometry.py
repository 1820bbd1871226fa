"""The size, type and physical spacing of a scan's frames, and their OME-Zarr 0.5 metadata."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Spacing = tuple[float | None, float | None, float | None]  # micrometres between frames, rows and columns
UNKNOWN_SPACING: Spacing = (None, None, None)
_AXIS_TYPES = {"t": "time", "c": "channel"}


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]  # of one frame: (rows, columns) or (channels, rows, columns)
    dtype: np.dtype[Any]
    video: bool | None = None  # None where the input does not say whether it is a video or a volume
    spacing_um: Spacing = UNKNOWN_SPACING
    interval_s: float | None = None

    def settled(self, volume_by_default: bool) -> "Geometry":
        """Decide between video and volume, where the input did not."""
        if self.video is not None:
            return self
        return replace(self, video=bool(self.interval_s) or not (volume_by_default or self.spacing_um[0]))

    def transposed(self) -> "Geometry":
        (*channels, rows, columns), (between, down, across) = self.shape, self.spacing_um
        return replace(self, shape=(*channels, columns, rows), spacing_um=(between, across, down))

    def restored(self, upsample: tuple[int, int]) -> "Geometry":
        (*channels, rows, columns), (between, down, across) = self.shape, self.spacing_um
        return replace(
            self,
            shape=(*channels, rows * upsample[0], columns * upsample[1]),
            dtype=np.dtype(np.float32),
            spacing_um=(between, down and down / upsample[0], across and across / upsample[1]),
        )

    @property
    def axes(self) -> str:
        """The stored axes, in the order that OME-Zarr demands."""
        if len(self.shape) == 2:
            return "tyx" if self.video else "zyx"
        return "tcyx" if self.video else "czyx"

    @property
    def frame_axis(self) -> int:
        return int(self.axes == "czyx")

    def stored_shape(self, length: int) -> list[int]:
        return [*self.shape[: self.frame_axis], length, *self.shape[self.frame_axis :]]

    @property
    def steps(self) -> dict[str, float]:
        """The known step along each stored axis, in micrometres or seconds."""
        steps = dict(zip("tzyx", (self.interval_s, *self.spacing_um), strict=True))
        return {axis: step for axis in self.axes if (step := steps.get(axis))}

    def multiscale(self, name: str) -> dict[str, Any]:
        steps = self.steps
        axes = [
            {"name": axis, "type": _AXIS_TYPES.get(axis, "space")}
            | ({"unit": "second" if axis == "t" else "micrometer"} if axis in steps else {})
            for axis in self.axes
        ]
        scale = {"type": "scale", "scale": [steps.get(axis, 1.0) for axis in self.axes]}
        return {"name": name, "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}


_UNITS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "meter": 1e6, "millisecond": 1e-3, "second": 1.0}


def read_multiscale(multiscale: dict[str, Any]) -> tuple[str, dict[str, float]]:
    """The axes of an OME-Zarr image, and the steps that have a unit."""
    axes = multiscale["axes"]
    scale = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
    steps = {
        axis["name"].lower(): step * _UNITS[axis["unit"]]
        for axis, step in zip(axes, scale, strict=True)
        if axis.get("unit") in _UNITS
    }
    return "".join(axis["name"][0] for axis in axes).lower(), steps


def spacing_of(steps: dict[str, float]) -> Spacing:
    return steps.get("z"), steps.get("y"), steps.get("x")
