"""Cones as a split detector sees them."""

import numpy as np

from retinad.arrays import Image, Points
from retinad.simulate.cones import Shape, draw_spots
from retinad.simulate.photoreceptors import random_field


def split_detection(rng: np.random.Generator, shape: Shape, cones: Points, spacing: float) -> Image:
    """The slope, from left to right, of domed inner segments under uneven tissue. The cones' deviation is 1."""
    domes = draw_spots(rng, shape, cones, rng.lognormal(0, 0.2, len(cones)), 0.24 * spacing)
    slope = np.gradient(domes, axis=1)
    return np.asarray(slope / slope.std() + random_field(rng, shape, 4 * spacing), np.float32)
