"""Multi-frame weighted nuclear norm minimisation: despeckles a B-scan with the help of its neighbours."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from retinad.processors.base import Image, Processor
from retinad.settings import Settings


class MwnnmSettings(Settings):
    neighbours: int = Field(2, ge=0, le=8)


class Mwnnm(Processor[Image]):
    """A similarity-weighted mean of smoothed neighbours (equations 5.6 and 5.7), without the low-rank step."""

    settings_type = MwnnmSettings

    def __init__(self, settings: MwnnmSettings) -> None:
        super().__init__(settings)
        self.neighbours = settings.neighbours

    def prepare(self, frame: NDArray[Any]) -> Image:
        return np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)

    def gauges(self, prepared: Image) -> dict[str, float]:
        return {"noise_level": float(np.std(prepared - cv2.blur(prepared, (5, 5))))}

    def restore(self, window: Sequence[Image | None]) -> Image:
        target = window[self.neighbours]
        assert target is not None
        scale = (0.3 * self.gauges(target)["noise_level"]) ** 2 + 1e-20
        own = cv2.GaussianBlur(target, (0, 0), 1.5)
        frames = [cv2.GaussianBlur(frame, (0, 0), 1.5) for frame in window if frame is not None]
        weights = [np.exp(-cv2.blur((frame - own) ** 2, (7, 7)) / scale) for frame in frames]
        return np.asarray(sum(w * f for w, f in zip(weights, frames, strict=True)) / sum(weights), np.float32)
