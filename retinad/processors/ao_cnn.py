"""Deblur adaptive-optics frames with an ONNX network, after Fei et al., Biomed. Opt. Express 8(12), 2017."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask
from retinad.errors import InputError, UsageError
from retinad.frames.labels import may_be_confocal
from retinad.models.network import NetworkSettings, TiledNetwork, enlarged, fill_window
from retinad.models.session import SHIPPED
from retinad.processors.base import Processor
from retinad.quality.spectrum import sharpness

_BLANK_RUN = 17  # this many black pixels in a line are a border, and not a dark spot


@dataclass(frozen=True)
class Plane:
    pixels: Image  # as they came
    finite: Image  # with 0 for NaN and infinity
    blank: Mask | None  # pixels that hold no picture

    @property
    def is_flat(self) -> bool:
        picture = self.finite if self.blank is None else self.finite[~self.blank]
        return not picture.size or bool(picture.min() == picture.max())


def find_black_areas(pixels: Image) -> Mask | None:
    """Lines and areas of 0, or of the frame's lowest value, such as the borders that registration leaves."""
    black = (pixels == 0) | (pixels == pixels.min())
    if np.count_nonzero(black) < _BLANK_RUN:
        return None
    down, across = (
        cv2.morphologyEx(black.view(np.uint8), cv2.MORPH_OPEN, np.ones(line, np.uint8), borderValue=(0,))
        for line in [(_BLANK_RUN, 1), (1, _BLANK_RUN)]
    )
    areas = (down > 0) | (across > 0)
    return areas if areas.any() else None


def _as_plane(frame: NDArray[Any]) -> Plane:
    pixels = frame.astype(np.float32)
    if frame.dtype.kind != "f" or (known := np.isfinite(pixels)).all():
        return Plane(pixels, pixels, find_black_areas(pixels))
    finite = np.where(known, pixels, np.float32(0))
    black = find_black_areas(finite)
    return Plane(pixels, finite, ~known if black is None else ~known | black)


class AoCnn(Processor[list[Plane]]):
    """Normalise, run the network, and return to the input's units. Blank pixels are passed through."""

    settings_type = NetworkSettings

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self._network = network = TiledNetwork(settings.model, settings)
        if network.inputs == "pilot":
            raise UsageError(f"model {settings.model} is for the processor oct-cnn")
        self._is_shipped = settings.model in SHIPPED
        self.channels_together = network.inputs == "channels"
        self.neighbours = 0 if self.channels_together else network.planes // 2
        self.upsample, self.output_channels = network.upsample, network.output_planes
        self.device, self.model_sha256 = network.device, network.sha256

    def prepare(self, frame: NDArray[Any]) -> list[Plane]:
        planes = frame.reshape(-1, *frame.shape[-2:])
        if self.channels_together and len(planes) != self._network.planes:
            raise InputError(f"the model takes {self._network.planes} channels together, and is given {len(planes)}")
        return list(map(_as_plane, planes))

    def restore(self, window: Sequence[list[Plane] | None]) -> Image:
        frames = fill_window(window)
        own, planes = frames[self.neighbours], [plane for frame in frames for plane in frame]
        if len(own) != self.output_channels or not self._network.usage.rescale:  # the outputs are not these pictures
            return self._network.restore([plane.finite for plane in planes], [plane.blank for plane in planes])
        if all(plane.is_flat for plane in own):
            return enlarged(np.stack([plane.pixels for plane in own]), self.upsample)
        restored = self._network.restore([plane.finite for plane in planes], [plane.blank for plane in planes])
        for image, plane in zip(restored, own, strict=True):
            if plane.blank is not None:
                np.copyto(image, enlarged(plane.pixels, self.upsample), where=enlarged(plane.blank, self.upsample))
        return restored

    def takes_channel(self, name: str) -> bool:
        """The shipped networks know only confocal cones, and would draw such spots on other kinds."""
        return not self._is_shipped or may_be_confocal(name)

    def gauges(self, prepared: list[Plane]) -> dict[str, float]:
        return {"sharpness": sharpness(prepared[0].finite)}

    def warm_up(self) -> None:
        self._network(np.zeros((self._network.planes, 64, 64), np.float32))
