"""Multi-frame weighted nuclear norm minimisation: despeckles a B-scan with the help of its neighbours."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Floats, Image
from retinad.errors import UsageError
from retinad.imaging.filters import enlarge
from retinad.imaging.oct.b_scan import BScan, in_input_units, prepare_b_scan, with_unrestored_parts
from retinad.imaging.oct.rules import load_fitted
from retinad.processors.b_scans import DespecklingSettings, split_repeats, split_window
from retinad.processors.base import Processor
from retinad.processors.mwnnm import fast, thesis
from retinad.processors.mwnnm.device import choose_backend, try_out


class MwnnmSettings(DespecklingSettings):
    preset: Literal["fast", "thesis"] = "fast"


class Prepared(NamedTuple):
    b_scan: BScan
    sent: BScan  # the same, in the backend's memory
    denoised: Floats | None  # the thesis denoises each frame alone, before it averages them


class Mwnnm(Processor[Prepared]):
    settings_type = MwnnmSettings
    settings: MwnnmSettings

    def __init__(self, settings: MwnnmSettings) -> None:
        super().__init__(settings)
        self.neighbours, self.upsample = settings.neighbours, settings.upsample
        self._as_published, self._fitted = settings.preset == "thesis", load_fitted()
        if self._as_published and settings.device == "cuda":
            raise UsageError("preset 'thesis' runs only on the CPU, so device cannot be 'cuda'")
        self.backend = choose_backend("cpu" if self._as_published else settings.device)
        self.device, self.timeout_s = self.backend.device, 3600.0 if self._as_published else self.timeout_s

    def prepare(self, frame: NDArray[Any]) -> Prepared:
        intensity, noise_level = self.settings.intensity, self.settings.noise_level
        b_scan = prepare_b_scan(frame, self._fitted, intensity, noise_level, as_recorded=self._as_published)
        return Prepared(b_scan, b_scan.sent_to(self.backend), thesis.prepare(b_scan) if self._as_published else None)

    def restore(self, window: Sequence[Prepared | None]) -> Image:
        return self._despeckle(*split_window(window))

    def combine(self, repeats: Sequence[Prepared]) -> Image:
        return self._despeckle(*split_repeats(repeats, [each.b_scan for each in repeats]), are_repeats=True)

    def _despeckle(self, target: Prepared, others: Sequence[Prepared], are_repeats: bool = False) -> Image:
        b_scan, sent, own = target
        if own is None:
            estimate = fast.restore(sent, [other.sent for other in others], self._fitted, self.backend)
        else:
            denoised = [(other.b_scan, other.denoised) for other in others if other.denoised is not None]
            estimate = thesis.restore(b_scan, own, denoised, register_frames=are_repeats or self.upsample != (1, 1))
        restored = enlarge(with_unrestored_parts(b_scan, estimate), b_scan.inside, self.upsample)
        if own is not None and self.upsample != (1, 1):
            enlarged = enlarge((own / b_scan.unit).astype(np.float32), b_scan.inside, self.upsample)
            restored = thesis.fuse_singular_values(enlarged.astype(float), restored.astype(float)).astype(np.float32)
        return in_input_units(b_scan, restored)

    def gauges(self, prepared: Prepared) -> dict[str, float]:
        return {"noise_level": prepared.b_scan.noise_level}

    def warm_up(self) -> None:
        try_out(self.backend)
