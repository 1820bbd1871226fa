"""Despeckle a B-scan and its registered neighbours with an ONNX network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.errors import UsageError
from retinad.imaging.filters import enlarge
from retinad.imaging.oct.alignment import registered
from retinad.imaging.oct.b_scan import BScan, in_input_units, prepare_b_scan, with_unrestored_parts
from retinad.imaging.oct.grid import pad
from retinad.imaging.oct.pilot import estimate_pilot
from retinad.imaging.oct.rules import load_fitted
from retinad.models.network import NetworkSettings, TiledNetwork, fill_window
from retinad.models.pilot_inputs import SKEW_STEP, add_correction, inputs_of
from retinad.processors.b_scans import DespecklingSettings, split_window, trial_frames
from retinad.processors.base import Processor


class OctCnnSettings(DespecklingSettings, NetworkSettings):
    pass


class OctCnn(Processor[BScan]):
    """The shipped network corrects a pilot estimate. A lab's own sees the registered B-scans, on the input's scale."""

    settings_type = OctCnnSettings
    settings: OctCnnSettings

    def __init__(self, settings: OctCnnSettings) -> None:
        super().__init__(settings)
        self._network = TiledNetwork("oct" if settings.model == "default" else settings.model, settings)
        self._corrects_pilot, self._fitted = self._network.usage.inputs == "pilot", load_fitted()
        self.neighbours, self.upsample = settings.neighbours, settings.upsample
        self.device, self.model_sha256 = self._network.device, self._network.sha256
        if not self._corrects_pilot:
            self.neighbours = min(settings.neighbours, self._network.frames // 2)
            if settings.noise_level:
                raise UsageError(f"model {settings.model} is not told the noise, so noise_level cannot be set")

    def prepare(self, frame: NDArray[Any]) -> BScan:
        intensity = self.settings.intensity
        if self._corrects_pilot:
            return prepare_b_scan(frame, self._fitted, intensity, self.settings.noise_level, step=SKEW_STEP)
        return prepare_b_scan(frame, self._fitted, "log" if intensity == "auto" else intensity, as_recorded=True)

    def restore(self, window: Sequence[BScan | None]) -> Image:
        target, neighbours = split_window(window)
        estimate = (
            self._correct_pilot(target, neighbours) if self._corrects_pilot else self._map_b_scans(target, window)
        )
        return in_input_units(target, enlarge(with_unrestored_parts(target, estimate), target.inside, self.upsample))

    def _correct_pilot(self, target: BScan, neighbours: Sequence[BScan]) -> Image:
        pilot = estimate_pilot(target, neighbours, self._fitted)
        channels, deviations = inputs_of(target, pilot)
        if target.set_level:  # the network sees the true noise, and would take out what the user wants left
            deviations *= np.float32(min(target.set_level / target.estimated_level, 1) ** 2)
        add_correction(pilot.estimate, self._network(channels), deviations)
        return pilot.estimate

    def _map_b_scans(self, target: BScan, window: Sequence[BScan | None]) -> Image:
        unused = [None] * (self._network.frames // 2 - self.neighbours)
        b_scans = fill_window([*unused, *(registered(target, other) if other else None for other in window), *unused])
        frames = [b_scan[target.inside] * np.float32(target.unit) for b_scan in b_scans]
        blank = target.blanks.mask[target.inside] if target.blanks and not target.blanks.mask.all() else None
        return pad(self._network.restore(frames, [blank] * len(frames)), 1 / target.unit).pixels

    def gauges(self, prepared: BScan) -> dict[str, float]:
        return {"noise_level": prepared.noise_level}

    def warm_up(self) -> None:
        b_scans = [self.prepare(frame) for frame in trial_frames()]
        self.restore([b_scans[place == self.neighbours] for place in range(2 * self.neighbours + 1)])
