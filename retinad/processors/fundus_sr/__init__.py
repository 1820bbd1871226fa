"""Make one larger image from the frames of a fundus scan, grey or colour (Thapa, 2015, chapter 6)."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from retinad.arrays import Image
from retinad.errors import InputError
from retinad.imaging.blur import KEPT_BLUR, blurred, gaussian_blur, kept_of, measure_gaussian_blur
from retinad.imaging.planes import scaled, white_noise_level
from retinad.processors.base import Processor, Stream
from retinad.processors.blind_deconv.alternation import estimate_blurs
from retinad.processors.fundus_sr import reconstruction
from retinad.processors.fundus_sr.coupled import enlarge_sparsely
from retinad.processors.fundus_sr.model import View
from retinad.processors.fundus_sr.views import register_frames, views_of
from retinad.settings import Settings

Method = Literal["auto", "map", "interpolation", "back-projection", "robust", "pocs", "sparse", "bicubic"]
MOST_FRAMES = 100  # all are in memory together
MULTI_FRAME = {
    "interpolation": reconstruction.interpolate,
    "back-projection": reconstruction.back_project,
    "robust": reconstruction.robust,
    "pocs": reconstruction.project_onto_sets,
}


class FundusSrSettings(Settings):
    method: Method = Field("auto", description="auto is map for several frames, and sparse for one")
    prior: reconstruction.Prior = "sar"
    upsample: int = Field(2, ge=2, le=4)
    blur: Literal["auto", "blind"] | Annotated[float, Field(ge=0, le=4)] = Field(
        "auto",
        description="the blur to undo: a measured Gaussian, any shape, or a Gaussian's deviation in input pixels",
    )


class FundusSr(Processor[NDArray[Any]]):
    """All channels share one registration. "sparse" and "bicubic" enlarge the first frame alone."""

    settings_type = FundusSrSettings
    settings: FundusSrSettings
    channels_together = True
    timeout_s = 3600.0

    def __init__(self, settings: FundusSrSettings) -> None:
        super().__init__(settings)
        self.upsample = (settings.upsample, settings.upsample)

    def prepare(self, frame: NDArray[Any]) -> NDArray[Any]:
        return frame

    def reduce(self, frames: Stream[NDArray[Any]]) -> Image:
        raw = list(islice(frames, 1 if self.settings.method in ("sparse", "bicubic") else MOST_FRAMES + 1))
        if len(raw) > MOST_FRAMES:
            raise InputError(f"the scan is past the limit of {MOST_FRAMES} frames that fundus-sr makes one image from")
        return self._super_resolve(raw)

    def _super_resolve(self, planes: Sequence[NDArray[Any]]) -> Image:
        unit = max(scaled(plane)[1] for frame in planes for plane in frame)
        frames = [np.stack([scaled(plane, unit)[0] for plane in frame]) for frame in planes]
        motions = register_frames(frames)

        def enlarge(channel: int) -> Image:
            views = views_of([frame[channel] for frame in frames], motions, self.settings.upsample)
            blur = self._blur(views)
            large = self._reconstruct(views, blur) * np.float32(unit)
            return blurred(large, kept_of(blur)) if self.settings.blur == "blind" else large

        with ThreadPoolExecutor(3) as pool:
            return np.stack(list(pool.map(enlarge, range(len(frames[0])))))

    def _blur(self, views: list[View]) -> Image:
        blur, factor = self.settings.blur, self.settings.upsample
        if not isinstance(blur, str):
            return gaussian_blur(blur * factor)
        measured = factor * measure_gaussian_blur([view.pixels for view in views])
        sigma = np.sqrt(max(measured**2 - KEPT_BLUR**2, 0))
        if blur == "auto":
            return gaussian_blur(sigma)
        fused = reconstruction.mean_enlargement(views)
        contrast = float(fused.std()) + 1e-12
        noise_level = white_noise_level(views[0].pixels) / contrast
        start = gaussian_blur(sigma, 3 * factor)
        return np.asarray(estimate_blurs((fused[None] - fused.mean()) / contrast, start, noise_level)[0])

    def _reconstruct(self, views: list[View], blur: Image) -> Image:
        method = self.settings.method
        if method == "auto":
            method = "map" if len(views) > 1 else "sparse"
        if method == "map":
            return reconstruction.maximum_a_posteriori(views, blur, self.settings.prior)
        if method == "sparse":
            return enlarge_sparsely(views[0], blur)
        return MULTI_FRAME.get(method, reconstruction.interpolate)(views, blur)

    def warm_up(self) -> None:
        self._super_resolve([np.random.default_rng(0).random((1, 24, 24))])
