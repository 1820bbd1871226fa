"""Batches of simulated frames. Each depends only on the seed and the step, so a resumed run goes on unchanged."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retinad.models.normalise import Method, Picture, measure_levels
from retinad.simulate import ao
from retinad.simulate.cones import Mosaic
from retinad.simulate.optics import PSF_RADIUS, Rig

SIDE = 96  # of an example, in pixels
_SCENE_SIDE = 208
_EXPOSURES = 10  # of each scene
_POOLED_BATCHES = 128


class Scenes(Dataset[Tensor]):
    """For each number, the examples of one scene: normalised frames, their ideal images, and where cones are lost."""

    def __init__(self, paper_share: float, rig: Rig | None, normalisation: Method, seed: int) -> None:
        self._paper_share, self._rig, self._normalisation, self.seed = paper_share, rig, normalisation, seed

    def __getitem__(self, number: int) -> Tensor:
        rng = np.random.default_rng([self.seed, 0, number])
        paper = rng.random() < self._paper_share
        scene = (ao.paper_scene if paper else ao.clinical_scene)(rng, (_SCENE_SIDE, _SCENE_SIDE), self._rig)
        return torch.from_numpy(np.stack([self._expose(rng, scene, paper) for _ in range(_EXPOSURES)]))

    def _expose(self, rng: np.random.Generator, scene: Mosaic, paper: bool) -> Picture:
        side = SIDE + 2 * PSF_RADIUS
        top, left = rng.integers(_SCENE_SIDE - side + 1, size=2)
        scene = scene.crop(top, left, side)
        frame, ideal = (ao.paper_exposure if paper else ao.clinical_exposure)(rng, scene, self._rig)
        blank = None
        if not paper and rng.random() < 0.08:  # the empty border of a registered frame
            rows, columns = np.indices(frame.shape)
            blank = np.asarray(rows + rng.normal(0, 0.3) * (columns - SIDE / 2) < rng.uniform(1, SIDE / 2))
        levels = measure_levels(frame, self._normalisation, blank)
        gaps = np.zeros_like(frame)
        for row, column in (scene.lost - PSF_RADIUS) * 16:
            cv2.circle(gaps, (int(column), int(row)), int(0.33 * scene.spacing * 16), (scene.spacing,), -1, shift=4)
        pair = np.stack([levels.apply(frame), levels.apply(ideal), gaps])
        return pair if blank is None else pair * ~blank


def batches(scenes: Scenes, steps: range, size: int, device: str, processes: int) -> Iterator[Tensor]:
    """A batch of shape (size, 3, SIDE, SIDE) for each step. With no `processes`, this one simulates.

    Simulating costs more than learning, so batches are drawn from a pool of the latest examples, which renews slowly.
    """
    uses, pooled = max(math.isqrt(size), 3), _POOLED_BATCHES * size

    def pool_at(step: int) -> range:
        stop = 4 * size + step * size // uses
        return range(max(stop - pooled, 0), stop)

    numbers = range(pool_at(steps.start).start // _EXPOSURES, pool_at(steps.stop).stop // _EXPOSURES + 1)
    simulated = iter(DataLoader(scenes, None, sampler=numbers, num_workers=processes))
    pool = torch.empty((pooled // _EXPOSURES + 2) * _EXPOSURES, 3, SIDE, SIDE, device=device)
    made = numbers.start * _EXPOSURES
    for step in steps:
        while made < pool_at(step).stop:
            pool[made % len(pool) :][:_EXPOSURES] = next(simulated)
            made += _EXPOSURES
        rng = np.random.default_rng([scenes.seed, 1, step])
        batch = pool[torch.from_numpy(rng.integers(pool_at(step).start, pool_at(step).stop, size) % len(pool))]
        first, second, third = torch.from_numpy(rng.random((3, size, 1, 1, 1)) < 0.5).to(device)
        batch = torch.where(first, batch.flip(2), batch)  # together, one of the eight symmetries
        batch = torch.where(second, batch.flip(3), batch)
        yield torch.where(third, batch.mT, batch)
