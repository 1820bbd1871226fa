"""Deblur without a trained network or a known blur, from one frame or from several."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from retinad.arrays import Image
from retinad.imaging.blur import KEPT_BLUR, gaussian_blur
from retinad.imaging.planes import scaled, white_noise_level
from retinad.imaging.rigid import match_shift
from retinad.processors.base import Processor, restore_noise
from retinad.processors.blind_deconv.alternation import estimate_blurs, fuse
from retinad.processors.blind_deconv.wiener import deblur
from retinad.settings import Settings

LEAST_CORRELATION = 0.5


class BlindDeconvSettings(Settings):
    neighbours: int = Field(0, ge=0, le=3, description="frames used on each side; each has a blur of its own")
    blur_size: int = Field(15, ge=3, le=31, description="with neighbours, the side of each frame's blur, in pixels")

    @field_validator("blur_size")
    @classmethod
    def _is_odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("it must be odd")
        return size


class BlindDeconv(Processor[tuple[Image, float]]):
    """Neighbours are aligned by whole pixels, and their blurs take up the rest. One that does not match is left out."""

    settings_type = BlindDeconvSettings
    settings: BlindDeconvSettings
    timeout_s = 3600.0
    warm_up = restore_noise

    def __init__(self, settings: BlindDeconvSettings) -> None:
        super().__init__(settings)
        self.neighbours = settings.neighbours

    def prepare(self, frame: NDArray[Any]) -> tuple[Image, float]:
        return scaled(frame)

    def restore(self, window: Sequence[tuple[Image, float] | None]) -> Image:
        own = window[self.neighbours]
        assert own is not None
        image, unit = own
        mean, contrast = float(image.mean()), float(image.std())
        if contrast < 1e-7:
            return image * np.float32(unit)
        others = (_aligned(image, other[0]) for other in window if other and other is not own)
        frames = (np.stack([image, *(other for other in others if other is not None)]) - mean) / contrast
        if len(frames) > 1:
            start = gaussian_blur(KEPT_BLUR, self.settings.blur_size // 2)
            image = fuse(frames, estimate_blurs(frames, start, white_noise_level(frames[0]))) * contrast + mean
        return deblur(image) * np.float32(unit)


def _aligned(image: Image, other: Image) -> Image | None:
    """`other` on `image`'s grid and at its brightness. `image` fills in what `other` did not see."""
    (across, down), correlation = match_shift(image, other)
    if correlation < LEAST_CORRELATION or other.mean() * image.mean() <= 0:
        return None
    move, flags = np.array([[1, 0, across], [0, 1, down]], float), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    levelled = other * (image.mean() / other.mean())
    return np.asarray(cv2.warpAffine(levelled, move, image.shape[::-1], image.copy(), flags, cv2.BORDER_TRANSPARENT))
