"""Simulated B-scans as the OCT methods see them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.b_scan import BScan, prepare_b_scan
from retinad.imaging.oct.grid import CELL, MARGIN, add_cells, pad
from retinad.imaging.oct.pilot import estimate_pilot
from retinad.imaging.oct.rules import load_fitted
from retinad.models.pilot_inputs import CHANNELS, SKEW_STEP, inputs_of
from retinad.models.training.examples import EXAMPLES, SIDE, Scenes
from retinad.simulate.oct_rigs import random_exposure

NEIGHBOURS = 2
_SHAPE = (240, 248)
_FLOOR = 0.08, 0.7  # an error is no longer worth lowering at this factor times the noise's variance to this power


class Truth(NamedTuple):
    """On the target's padded grid and in its units."""

    pixels: Image
    precious: Image
    unit: np.float32  # an error that is no longer worth lowering


def random_window(
    rng: np.random.Generator, prepare: Callable[[Image], BScan], most: int
) -> tuple[BScan, list[BScan], Truth]:
    """A target and up to `most` neighbours on each side. Some windows have none, and some lie at a scan's end."""
    neighbours = min(int(rng.choice([0, 1, 2], p=[0.27, 0.08, 0.65])), most)
    frames, truth, precious = random_exposure(rng, _SHAPE, neighbours)
    target, others = (
        prepare(frames[neighbours]),
        np.delete(frames, neighbours, axis=0)[rng.choice([0, 0, 0, 0, neighbours]) :],
    )
    floor = _FLOOR[0] * np.mean(np.square(frames[neighbours] - truth)) ** _FLOOR[1] / target.unit**2
    padded = pad(truth, 1 / target.unit).pixels.copy(), pad(precious).pixels.copy()
    return target, [prepare(frame) for frame in others], Truth(*padded, np.float32(floor**0.5))


def crop_corner(rng: np.random.Generator, truth: Image, side: int) -> tuple[int, int]:
    """Of a square of whole cells. It is the more varied of two, so that the vitreous does not outnumber the retina."""
    corners = CELL * rng.integers((np.subtract(truth.shape, side) // CELL + 1), size=(2, 2))
    top, left = max(corners, key=lambda at: float(truth[at[0] : at[0] + side : 4, at[1] : at[1] + side : 8].std()))
    return int(top), int(left)


class BScanScenes(Scenes):
    """An example is the network's input; the pilot, the noise's deviation and the truth, in `unit`; and `precious`."""

    planes, is_isotropic = CHANNELS + 4, False

    def simulate(self, rng: np.random.Generator) -> list[Image]:
        target, neighbours, truth = random_window(
            rng, lambda frame: prepare_b_scan(frame, load_fitted(), "log", step=SKEW_STEP), NEIGHBOURS
        )
        pilot = estimate_pilot(target, neighbours, load_fitted())
        channels, deviations = inputs_of(target, pilot)
        deviation = np.zeros_like(pilot.estimate)
        add_cells(deviation, deviations)
        inner, scale = np.s_[:, MARGIN:-MARGIN, MARGIN:-MARGIN], 1 / truth.unit
        planes = np.stack([pilot.estimate * scale, deviation * scale, truth.pixels * scale, truth.precious])[inner]
        planes = np.concatenate([channels[:, : planes.shape[1]], planes])
        corners = (crop_corner(rng, planes[-2], SIDE) for _ in range(EXAMPLES))
        return [planes[:, top : top + SIDE, left : left + SIDE] for top, left in corners]
