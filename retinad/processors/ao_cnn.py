"""Deblur adaptive-optics frames with an ONNX network, after Fei et al., Biomed. Opt. Express 8(12), 2017."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from retinad.arrays import Image
from retinad.errors import RetinadError
from retinad.models.network import Margin, Multiple, Normalisation, TiledNetwork, Usage
from retinad.models.normalise import Mask, local_mean, measure_levels
from retinad.models.session import open_session
from retinad.processors.base import Processor
from retinad.quality.spectrum import sharpness
from retinad.settings import Device, Settings

_BLANK_RUN = 17  # this many black pixels in a line are a border, and not a dark spot


class AoCnnSettings(Settings):
    model: str = "default"  # a shipped name, or the path of an ONNX file
    device: Device = "auto"
    # Each of these, if set, overrides the file's metadata.
    normalisation: Normalisation | None = None
    margin: Margin | None = None
    multiple: Multiple | None = None
    keep_brightness: bool | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, model: object) -> object:
        return str(model) if isinstance(model, Path) else model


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


def fill_window(window: Sequence[Frame | None]) -> list[Frame]:
    """Stand in for a missing neighbour with the one opposite, or else with the middle frame."""
    middle = window[len(window) // 2]
    assert middle is not None
    return [frame or opposite or middle for frame, opposite in zip(window, reversed(window), strict=True)]


class AoCnn(Processor[Frame]):
    """Normalise, run the network, and return to the input's units. Blank pixels are passed through."""

    settings_type = AoCnnSettings

    def __init__(self, settings: AoCnnSettings) -> None:
        super().__init__(settings)
        session = open_session(settings.model, settings.device)
        overrides = settings.model_dump(include=set(Usage.model_fields), exclude_none=True)
        self._network = TiledNetwork(session, settings.model, overrides)
        self.neighbours = self._network.frames // 2
        self.device, self.model_sha256 = session.device, session.sha256

    def prepare(self, frame: NDArray[Any]) -> Frame:
        pixels = frame.astype(np.float32)
        if frame.dtype.kind != "f" or (known := np.isfinite(pixels)).all():
            return Frame(pixels, pixels, find_black_areas(pixels))
        finite = np.where(known, pixels, np.float32(0))
        black = find_black_areas(finite)
        return Frame(pixels, finite, ~known if black is None else ~known | black)

    def restore(self, window: Sequence[Frame | None]) -> Image:
        frames = fill_window(window)
        middle, usage = frames[self.neighbours], self._network.usage
        picture = middle.finite if middle.blank is None else middle.finite[~middle.blank]
        if not picture.size or picture.min() == picture.max():
            return middle.pixels.copy()

        levels = measure_levels(middle.finite, usage.normalisation, middle.blank)
        normalised = np.stack([levels.apply(frame.finite) for frame in frames])
        for channel, frame in zip(normalised, frames, strict=True):
            if frame.blank is not None:
                channel[frame.blank] = 0
        restored = levels.undo(self._network(normalised))
        if usage.keep_brightness:
            restored += local_mean(middle.finite - restored, middle.blank)
        if not np.isfinite(restored).all():
            raise RetinadError("the network's output holds NaN or infinity; check the model's normalisation")
        return restored if middle.blank is None else np.where(middle.blank, middle.pixels, restored)

    def gauges(self, prepared: Frame) -> dict[str, float]:
        return {"sharpness": sharpness(prepared.finite)}
