"""Deblur adaptive-optics frames with an ONNX network, after Fei et al., Biomed. Opt. Express 8(12), 2017."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.errors import UsageError
from retinad.models.network import NetworkSettings, TiledNetwork, fill_window
from retinad.models.normalise import Mask
from retinad.processors.base import Processor
from retinad.quality.spectrum import sharpness

_BLANK_RUN = 17  # this many black pixels in a line are a border, and not a dark spot


@dataclass(frozen=True)
class Frame:
    pixels: Image  # as they came
    finite: Image  # with 0 for NaN and infinity
    blank: Mask | None  # pixels that hold no picture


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


class AoCnn(Processor[Frame]):
    """Normalise, run the network, and return to the input's units. Blank pixels are passed through."""

    settings_type = NetworkSettings

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self._network = TiledNetwork(settings.model, settings)
        if self._network.usage.inputs == "pilot":
            raise UsageError(f"model {settings.model} is for the processor oct-cnn")
        self.neighbours = self._network.frames // 2
        self.device, self.model_sha256 = self._network.device, self._network.sha256

    def prepare(self, frame: NDArray[Any]) -> Frame:
        pixels = frame.astype(np.float32)
        if frame.dtype.kind != "f" or (known := np.isfinite(pixels)).all():
            return Frame(pixels, pixels, find_black_areas(pixels))
        finite = np.where(known, pixels, np.float32(0))
        black = find_black_areas(finite)
        return Frame(pixels, finite, ~known if black is None else ~known | black)

    def restore(self, window: Sequence[Frame | None]) -> Image:
        frames = fill_window(window)
        middle = frames[self.neighbours]
        picture = middle.finite if middle.blank is None else middle.finite[~middle.blank]
        if not picture.size or picture.min() == picture.max():
            return middle.pixels.copy()
        restored = self._network.restore([frame.finite for frame in frames], [frame.blank for frame in frames])
        return restored if middle.blank is None else np.where(middle.blank, middle.pixels, restored)

    def gauges(self, prepared: Frame) -> dict[str, float]:
        return {"sharpness": sharpness(prepared.finite)}
