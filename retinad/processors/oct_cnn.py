"""Despeckle a B-scan and its registered neighbours with an ONNX network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.errors import InputError, UsageError
from retinad.imaging.filters import enlarge
from retinad.imaging.oct.alignment import registered
from retinad.imaging.oct.b_scan import BScan, in_input_units, prepare_b_scan, with_unrestored_parts
from retinad.imaging.oct.grid import pad
from retinad.imaging.oct.pilot import estimate_pilot
from retinad.imaging.oct.rules import load_fitted
from retinad.models.network import NetworkSettings, TiledNetwork, fill_window
from retinad.models.pilot_inputs import SKEW_STEP, add_correction, inputs_of
from retinad.processors.b_scans import DespecklingSettings, split_repeats, split_window, trial_frames
from retinad.processors.base import Processor


class OctCnnSettings(DespecklingSettings, NetworkSettings):
    pass


class OctCnn(Processor[list[BScan]]):
    """The shipped network corrects a pilot estimate. A lab's own sees the registered B-scans, on the input's scale."""

    settings_type = OctCnnSettings
    settings: OctCnnSettings

    def __init__(self, settings: OctCnnSettings) -> None:
        super().__init__(settings)
        self._network = TiledNetwork("oct" if settings.model == "default" else settings.model, settings)
        self._corrects_pilot, self._fitted = self._network.inputs == "pilot", load_fitted()
        self.neighbours, self.upsample = settings.neighbours, settings.upsample
        self.device, self.model_sha256 = self._network.device, self._network.sha256
        if not self._corrects_pilot:
            self.channels_together = self._network.inputs == "channels"
            self.neighbours = 0 if self.channels_together else min(settings.neighbours, self._network.planes // 2)
            self.output_channels = self._network.output_planes
            if self._network.upsample != (1, 1):
                if settings.upsample not in ((1, 1), self._network.upsample):
                    raise UsageError(f"model {settings.model} enlarges by itself, so upsample cannot be set")
                self.upsample = self._network.upsample
            if settings.noise_level:
                raise UsageError(f"model {settings.model} is not told the noise, so noise_level cannot be set")

    def prepare(self, frame: NDArray[Any]) -> list[BScan]:
        """One B-scan, or for a network that takes channels together one for each."""
        intensity, planes = self.settings.intensity, frame.reshape(-1, *frame.shape[-2:])
        if self._corrects_pilot:
            return [prepare_b_scan(frame, self._fitted, intensity, self.settings.noise_level, step=SKEW_STEP)]
        if self.channels_together and len(planes) != self._network.planes:
            raise InputError(f"the model takes {self._network.planes} channels together, and is given {len(planes)}")
        intensity = "log" if intensity == "auto" else intensity
        return [prepare_b_scan(plane, self._fitted, intensity, as_recorded=True) for plane in planes]

    def restore(self, window: Sequence[list[BScan] | None]) -> Image:
        own, neighbours = split_window(window)
        if self._corrects_pilot:
            return self._finish(own[0], self._correct_pilot(own[0], [other[0] for other in neighbours]))
        if self.channels_together:
            return self._map_b_scans(own, [each.pixels for each in own])
        unused = [None] * (self._network.planes // 2 - self.neighbours)
        aligned = (registered(own[0], other[0]) if other else None for other in window)
        return self._map_b_scans(own * self._network.planes, fill_window([*unused, *aligned, *unused]))

    def combine(self, repeats: Sequence[list[BScan]]) -> Image:
        """A lab's network gets the registered repeats, averaged into as many frames as it takes."""
        own, others = split_repeats(repeats, [each[0] for each in repeats])
        if self._corrects_pilot:
            return self._finish(own[0], self._correct_pilot(own[0], [other[0] for other in others]))
        aligned = [
            [image for each in (own, *others) if (image := registered(target, each[channel])) is not None]
            for channel, target in enumerate(own)
        ]
        if self.channels_together:
            return self._map_b_scans(own, [np.mean(images, axis=0) for images in aligned])
        count, images = self._network.planes, aligned[0]
        turns = ((place - count // 2) % count for place in range(count))  # the middle frame holds the target
        return self._map_b_scans(own * count, [np.mean(images[turn::count] or images[:1], axis=0) for turn in turns])

    def _finish(self, target: BScan, estimate: Image) -> Image:
        return in_input_units(target, enlarge(with_unrestored_parts(target, estimate), target.inside, self.upsample))

    def _correct_pilot(self, target: BScan, neighbours: Sequence[BScan]) -> Image:
        pilot = estimate_pilot(target, neighbours, self._fitted)
        channels, deviations = inputs_of(target, pilot)
        if target.set_level:  # the network sees the true noise, and would take out what the user wants left
            deviations *= np.float32(min(target.set_level / target.estimated_level, 1) ** 2)
        add_correction(pilot.estimate, self._network(channels)[0], deviations)
        return pilot.estimate

    def _map_b_scans(self, targets: Sequence[BScan], images: Sequence[Image]) -> Image:
        """Run a lab's network on images that lie on the grids of `targets`."""
        planes = [image[each.inside] * np.float32(each.unit) for each, image in zip(targets, images, strict=True)]
        blanks = [
            each.blanks.mask[each.inside] if each.blanks and not each.blanks.mask.all() else None for each in targets
        ]
        made = self._network.restore(planes, blanks)
        are_b_scans = self._network.usage.rescale and len(made) == (len(targets) if self.channels_together else 1)
        pairs = zip(targets, made, strict=False)
        if self._network.upsample != (1, 1):
            return np.stack([in_input_units(each, plane / each.unit) for each, plane in pairs]) if are_b_scans else made
        if are_b_scans:
            return np.stack([self._finish(each, pad(plane, 1 / each.unit).pixels) for each, plane in pairs])
        return np.stack([enlarge(*pad(plane), self.upsample) for plane in made])

    def gauges(self, prepared: list[BScan]) -> dict[str, float]:
        return {"noise_level": prepared[0].noise_level}

    def warm_up(self) -> None:
        copies = self._network.planes if self.channels_together else 0
        b_scans = [self.prepare(np.stack([frame] * copies) if copies else frame) for frame in trial_frames()]
        self.restore([b_scans[place == self.neighbours] for place in range(2 * self.neighbours + 1)])
