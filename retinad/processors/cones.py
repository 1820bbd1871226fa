"""Find the cones of an image, and measure their mosaic."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from retinad.arrays import Pixels
from retinad.frames.geometry import Geometry
from retinad.frames.labels import detection_for, detection_of
from retinad.processors.array_settings import ArrayOrPath, load_array, sha256_of
from retinad.processors.base import Output, Processor
from retinad.quality import Cones, find_cones, pixel_size_um
from retinad.quality.cones import PixelSize
from retinad.settings import Settings


class ConesSettings(Settings):
    detection: Literal["auto", "confocal", "split"] = Field("auto", description="auto goes by the name, or the picture")
    pixel_um: PositiveFloat | None = Field(None, description="by default the scan's own spacing")
    pixels_per_degree: PositiveFloat | None = None
    axial_length_mm: float | None = Field(None, ge=1, le=60)
    region: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = Field(
        None, description="top, bottom, left and right"
    )
    mask: ArrayOrPath = Field(None, description="not 0 where pixels may be used")
    exclude_vessels: bool = True
    cutoff: float | None = Field(None, ge=0.05, le=1.5)

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if (self.pixels_per_degree is None) != (self.axial_length_mm is None):
            raise ValueError("pixels_per_degree and axial_length_mm give the scale only together")
        if self.pixel_um and self.pixels_per_degree:
            raise ValueError("give either pixel_um, or pixels_per_degree and axial_length_mm")
        return self


class ConeCounter(Processor[Any]):
    settings_type = ConesSettings
    settings: ConesSettings
    timeout_s = 300.0

    def __init__(self, settings: ConesSettings) -> None:
        super().__init__(settings)
        self._mask = None if settings.mask is None else load_array("mask", settings.mask) != 0
        self.model_sha256 = None if self._mask is None else sha256_of(self._mask)

    def takes_channel(self, name: str) -> bool:
        return detection_of(name) != "other"

    def pixel_um(self, geometry: Geometry) -> PixelSize | None:
        settings, (_, height, width) = self.settings, geometry.spacing_um
        if settings.pixels_per_degree and settings.axial_length_mm:
            return pixel_size_um(settings.pixels_per_degree, settings.axial_length_mm)
        return settings.pixel_um or ((height, width) if height and width else None)

    def find(self, image: Pixels, channel: str) -> Cones:
        settings, box = self.settings, self.settings.region
        return find_cones(
            image,
            settings.cutoff,
            detection=detection_for(channel) if settings.detection == "auto" else settings.detection,
            region=np.s_[box[0] : box[1], box[2] : box[3]] if box else None,
            mask=self._mask,
            exclude_vessels=settings.exclude_vessels,
        )

    def measure(self, image: Pixels, geometry: Geometry) -> Output:
        cones = self.find(image, "".join(geometry.channels))
        return Output(tables=cones.tables(self.pixel_um(geometry)), gauges={"cone_count": cones.count})
