"""The photoreceptor layer as clinics meet it: cones among rods, vessels, lesions and uneven light."""

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Points
from retinad.simulate.cones import CONE_WIDTH, Mosaic, Shape, draw_spots, pack_cones
from retinad.simulate.optics import smooth


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def random_field(rng: np.random.Generator, shape: Shape, grain: float) -> Image:
    """Smooth noise of about unit deviation, with features about `grain` pixels across."""
    step = max(grain / 3, 1)
    rows, columns = (int(size / step) + 4 for size in shape)
    sigma = max(grain / step / 2.5, 0.4)
    coarse = smooth(rng.standard_normal((rows, columns), np.float32), sigma) * max(3.5 * sigma, 1)
    field = cv2.resize(coarse, None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC)
    return np.asarray(field[: shape[0], : shape[1]], np.float32)


def _sample(picture: Image, points: Points) -> NDArray[np.float32]:
    rows, columns = np.rint(points).astype(int).clip(0, np.subtract(picture.shape, 1)).T
    return np.asarray(picture[rows, columns])


def _mottling(rng: np.random.Generator, shape: Shape, finest: float) -> Image:
    """Texture at every scale from `finest` up, of about unit deviation."""
    weights = rng.uniform(0.2, 1, 4)
    weights /= np.linalg.norm(weights)
    layers = [float(weight) * random_field(rng, shape, finest * 2.2**octave) for octave, weight in enumerate(weights)]
    return np.asarray(np.sum(layers, 0))


def _patches(rng: np.random.Generator, shape: Shape, spacing: float) -> Image:
    """1 inside patches of any outline, from a few cones to dozens across, and 0 outside."""
    field = random_field(rng, shape, spacing * log_uniform(rng, 3, 20))
    outline = (field > np.quantile(field[::4, ::4], rng.uniform(0.45, 0.9))).astype(np.float32)
    return smooth(outline, spacing * log_uniform(rng, 0.1, 0.6))


def vessel_shadows(rng: np.random.Generator, shape: Shape, spacing: float) -> Image:
    """The share of the light that passes vessels, which wind along the zeros of a smooth field."""
    field = random_field(rng, shape, spacing * rng.uniform(12, 35))
    distance = np.abs(field) / (smooth(np.hypot(*np.gradient(field)), 3) + 1e-6)
    profile = np.exp(-np.square((distance / (spacing * log_uniform(rng, 0.5, 3))).clip(0, 5)))
    return np.asarray(1 - rng.uniform(0.25, 0.85) * profile, np.float32)


def _rods(rng: np.random.Generator, shape: Shape, sites: Points, spacing: float) -> Image:
    """Small dim spots in the gaps between the cone sites."""
    rods = pack_cones(rng, shape, spacing / rng.uniform(2.4, 3.2))
    rods = rods[_sample(draw_spots(rng, shape, sites, np.ones(len(sites)), 0.3 * spacing), rods) < 0.55]
    return draw_spots(rng, shape, rods, rng.lognormal(0, 0.4, len(rods)) * rng.uniform(0.1, 0.5), 0.075 * spacing)


def clinical_mosaic(rng: np.random.Generator, shape: Shape, spacing: float) -> Mosaic:
    """A random piece of retina. Below a spacing of about 3 pixels the cones merge into a texture."""
    sites = pack_cones(rng, shape, spacing, jitter=(0.01, 0.07))
    lost_share = rng.choice([0, rng.uniform(0.02, 0.12), rng.uniform(0.1, 0.5)], p=[0.25, 0.65, 0.1])
    dead = rng.random(len(sites)) < lost_share
    cones, lost = sites[~dead], sites[dead]
    neighbourhood = _sample(random_field(rng, shape, spacing * rng.uniform(1.5, 4)), cones)
    brightness = np.exp(rng.normal(0, rng.uniform(0.3, 0.7), len(cones)) + rng.uniform(0, 0.25) * neighbourhood)
    sigma = CONE_WIDTH * spacing * rng.uniform(0.92, 1.08)
    rods = _rods(rng, shape, sites, spacing) if spacing > 10 and rng.random() < 0.4 else np.float32(0)

    # Where the cones are lost, or too small to resolve, the retina is flat or mottled, and dark or bright.
    bare = _patches(rng, shape, max(spacing, 4)) if rng.random() < 0.4 else np.zeros(shape, np.float32)
    if rng.random() < 0.08:
        bare[:] = 1
    present = _sample(bare, cones) < 0.5
    if rng.random() < 0.5:  # the lesion's edge runs between cones, or else fades across them
        image = draw_spots(rng, shape, cones[present], brightness[present], sigma) + rods * (1 - bare)
    else:
        image = (draw_spots(rng, shape, cones, brightness, sigma) + rods) * (1 - bare)
    image += smooth(image, 0.5 * spacing) * rng.uniform(0, 0.5)  # light that leaks into the neighbours
    # A site without its cone is not black: what fills it reflects a little, without a peak.
    debris = draw_spots(rng, shape, lost, np.full(len(lost), rng.uniform(0, 0.12)), 0.4 * spacing)
    image += debris * (1 - bare)
    cone_light = float(2 * np.pi * CONE_WIDTH**2 / 0.866 * 1.4)
    roughness = rng.uniform(0.05, 0.5) if rng.random() < (0.8 if bare.all() else 0.5) else 0
    filling = np.exp(roughness * _mottling(rng, shape, log_uniform(rng, 2, 6)))
    image += bare * filling * (cone_light * rng.uniform(0, 1.3))

    # Light from deeper layers: faint in a confocal image, and most of the signal in a flood-lit one.
    depth = log_uniform(rng, 0.01, 0.06) if rng.random() < 0.7 else log_uniform(rng, 0.05, 0.25)
    image += depth * (3 + _mottling(rng, shape, max(0.7 * spacing, 2)) * (1 if roughness else 1 - bare)).clip(0)
    if rng.random() < 0.25:
        image *= vessel_shadows(rng, shape, max(spacing, 3))
    image *= np.exp(rng.uniform(0, 0.3) * random_field(rng, shape, rng.uniform(60, 200)))
    return Mosaic(image.astype(np.float32), cones[present], lost[_sample(bare, lost) < 0.5], spacing)
