"""Examples for the AO networks."""

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.models.normalise import Method, measure_levels
from retinad.models.training.examples import EXAMPLES, SIDE, Scenes
from retinad.simulate import ao
from retinad.simulate.cones import Mosaic
from retinad.simulate.optics import PSF_RADIUS, Rig

_SCENE_SIDE = 208


class ConeScenes(Scenes):
    """An example is a normalised frame, its ideal image, and where cones are lost."""

    planes, is_isotropic = 3, True

    def __init__(self, paper_share: float, rig: Rig | None, normalisation: Method | float, seed: int) -> None:
        super().__init__(seed)
        self._paper_share, self._rig, self._normalisation = paper_share, rig, normalisation

    def simulate(self, rng: np.random.Generator) -> list[Image]:
        paper = rng.random() < self._paper_share
        scene = (ao.paper_scene if paper else ao.clinical_scene)(rng, (_SCENE_SIDE, _SCENE_SIDE), self._rig)
        return [self._expose(rng, scene, paper) for _ in range(EXAMPLES)]

    def _expose(self, rng: np.random.Generator, scene: Mosaic, paper: bool) -> Image:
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
