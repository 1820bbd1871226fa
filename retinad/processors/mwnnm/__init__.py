"""Multi-frame weighted nuclear norm minimisation: despeckles a B-scan with the help of its neighbours."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from retinad.arrays import Image
from retinad.errors import UsageError
from retinad.imaging.b_scan import Frame, prepare_frame
from retinad.imaging.filters import enlarge
from retinad.imaging.planes import fill_missing
from retinad.memory import recycled
from retinad.processors.base import Processor
from retinad.processors.mwnnm import fast, intensity, thesis
from retinad.processors.mwnnm.device import choose_backend, try_out
from retinad.settings import Device, Settings

Factor = Annotated[int, Field(ge=1, le=8)]


class MwnnmSettings(Settings):
    preset: Literal["fast", "thesis"] = "fast"
    neighbours: int = Field(2, ge=0, le=8, description="B-scans used on each side")
    intensity: Literal["log", "linear"] = Field("log", description="the scale of the input, and so of the output")
    noise_level: float | None = Field(None, gt=0, description="the noise's standard deviation, in the input's units")
    upsample: tuple[Factor, Factor] = Field((1, 1), description="for rows and columns; one number is for columns")
    device: Device = "auto"

    @field_validator("upsample", mode="before")
    @classmethod
    def _one_factor_is_for_columns(cls, value: Any) -> Any:
        return (1, value) if isinstance(value, int) else value


class Prepared(NamedTuple):
    frame: Frame
    sent: Frame  # the same, in the backend's memory
    logarithm: intensity.Logarithm | None  # how linear input was brought to a log scale
    denoised: thesis.Floats | None  # the thesis denoises each frame alone, before it averages them


class Mwnnm(Processor[Prepared]):
    settings_type = MwnnmSettings
    settings: MwnnmSettings

    def __init__(self, settings: MwnnmSettings) -> None:
        super().__init__(settings)
        self.neighbours, self.upsample = settings.neighbours, settings.upsample
        if (settings.preset, settings.device) == ("thesis", "cuda"):
            raise UsageError("preset 'thesis' runs only on the CPU, so device cannot be 'cuda'")
        self.backend = choose_backend("cpu" if settings.preset == "thesis" else settings.device)
        self.device = self.backend.device

    def prepare(self, frame: NDArray[Any]) -> Prepared:
        values, logarithm, level = fill_missing(frame), None, self.settings.noise_level
        if self.settings.intensity == "linear":
            values, logarithm = intensity.take_logarithm(values)
            level = level and level / logarithm.typical
        prepared = prepare_frame(values, level)
        denoised = thesis.prepare(prepared) if self.settings.preset == "thesis" else None
        return Prepared(prepared, prepared.sent_to(self.backend), logarithm, denoised)

    def restore(self, window: Sequence[Prepared | None]) -> Image:
        target = window[self.neighbours]
        assert target is not None
        others = [other for place, other in enumerate(window) if other and place != self.neighbours]
        frame = target.frame
        if target.denoised is None:
            estimate = fast.restore(target.sent, [other.sent for other in others], self.backend)
        else:
            denoised = [(other.frame, other.denoised) for other in others if other.denoised is not None]
            estimate = thesis.restore(frame, target.denoised, denoised, register_frames=self.upsample != (1, 1))
        if target.logarithm:
            estimate += intensity.mean_correction(frame, estimate)
        if frame.blank is not None:
            np.copyto(estimate, frame.pixels, where=frame.blank)
        restored = enlarge(estimate, frame.inside, self.upsample)
        if target.denoised is not None and self.upsample != (1, 1):
            own = enlarge((target.denoised / frame.unit).astype(np.float32), frame.inside, self.upsample)
            restored = thesis.fuse_singular_values(own.astype(float), restored.astype(float)).astype(np.float32)
        restored = np.clip(restored, *frame.limits, out=recycled(restored.shape))
        restored *= frame.unit
        return target.logarithm.undo(restored) if target.logarithm else restored

    def gauges(self, prepared: Prepared) -> dict[str, float]:
        level = prepared.frame.estimated_level * prepared.frame.unit
        return {"noise_level": level * prepared.logarithm.typical if prepared.logarithm else level}

    def warm_up(self) -> None:
        try_out(self.backend)
