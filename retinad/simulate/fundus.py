"""A patch of fundus: winding dark vessels on a mottled ground."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def fundus_scene(side: int = 200, seed: int = 0) -> NDArray[np.float64]:
    """In grey levels of about 100 to 170, with no noise."""
    rng = np.random.default_rng(seed)
    mottle, wide, narrow = (ndimage.gaussian_filter(rng.normal(size=(side, side)), sigma) for sigma in (1.5, 14, 7))
    vessels = sum(np.exp(-((field / field.std() / width) ** 2)) for field, width in ((wide, 0.12), (narrow, 0.15)))
    return np.asarray(150 + 25 * mottle - 30 * ndimage.gaussian_filter(vessels, 0.6))
