"""Batches of simulated frames. Each depends only on the seed and the step, so a resumed run goes on unchanged."""

from functools import lru_cache

import cv2
import numpy as np

from retinad.models.normalise import Method, Picture, measure_levels
from retinad.simulate import ao
from retinad.simulate.cones import Mosaic
from retinad.simulate.optics import PSF_RADIUS, Rig

SIDE = 96  # of an example, in pixels
_SCENE_SIDE = 208
# Simulating costs as much as learning, so both scenes and examples are drawn from a pool that renews slowly.
_EXPOSURES_PER_SCENE, _SCENE_POOL = 10, 128
_USES_PER_EXAMPLE, _EXAMPLE_POOL = 3, 1024


def _turned(rng: np.random.Generator, images: Picture) -> Picture:
    """One of the eight symmetries of the last two axes."""
    images = images[..., :: rng.choice([1, -1]), :: rng.choice([1, -1])]
    return images.swapaxes(-1, -2) if rng.random() < 0.5 else images


class Examples:
    def __init__(self, paper_share: float, rig: Rig | None, normalisation: Method, seed: int) -> None:
        self._paper_share, self._rig, self._normalisation, self._seed = paper_share, rig, normalisation, seed
        self._scene = lru_cache(3 * _SCENE_POOL)(self._make_scene)
        self._example = lru_cache(3 * _EXAMPLE_POOL)(self._make_example)

    def _make_scene(self, index: int) -> tuple[Mosaic, bool]:
        rng = np.random.default_rng([self._seed, 0, index])
        paper = self._paper_share == 1 or rng.random() < self._paper_share
        return (ao.paper_scene if paper else ao.clinical_scene)(rng, (_SCENE_SIDE, _SCENE_SIDE), self._rig), paper

    def _make_example(self, index: int) -> Picture:
        rng = np.random.default_rng([self._seed, 1, index])
        scene, paper = self._scene(index // _EXPOSURES_PER_SCENE + int(rng.integers(_SCENE_POOL)))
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

    def batch(self, step: int, size: int) -> Picture:
        """Normalised frames, their ideal images, and where cones are lost, of shape (size, 3, SIDE, SIDE)."""
        rng = np.random.default_rng([self._seed, 2, step])
        indices = step * size // _USES_PER_EXAMPLE + rng.integers(_EXAMPLE_POOL, size=size)
        return np.stack([_turned(rng, self._example(int(index))) for index in indices])
