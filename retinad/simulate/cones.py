"""Cone mosaics with known cone positions."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from retinad.arrays import Image, Points
from retinad.simulate.optics import Rig

Shape = tuple[int, int]

# Curcio et al. (1990), the mean of four meridians.
_ECCENTRICITY_MM = (0.2, 0.3, 0.5, 0.7, 1.0, 2.0)
_CONES_PER_MM2 = (73_026, 54_134, 35_235, 26_961, 19_532, 11_222)

_CELL_AREA = np.sqrt(3) / 2  # of one cell in a hexagonal packing of unit spacing
_PACKING_SIDE = 48  # in cone spacings
_SETTLING_STEPS = (7, 10, 16, 40)  # from loose packings to crystalline ones
CONE_WIDTH = 0.19  # a cone's Gaussian sigma over the spacing
_FINEST_SIGMA = 0.7  # pixels; a narrower spot would alias


@dataclass(frozen=True)
class Mosaic:
    """A sharp picture of the retina, its cones, the sites that have lost theirs, and their spacing in pixels."""

    image: Image
    cones: Points
    lost: Points
    spacing: float

    def crop(self, top: int, left: int, side: int) -> "Mosaic":
        cones, lost = (points - np.array([top, left]) for points in (self.cones, self.lost))
        cones, lost = (points[((points > -0.5) & (points < side - 0.5)).all(1)] for points in (cones, lost))
        return Mosaic(self.image[top : top + side, left : left + side], cones, lost, self.spacing)


def cone_spacing_um(eccentricity_mm: float) -> float:
    """The distance between neighbouring cones of an average eye."""
    density = np.exp(np.interp(np.log(eccentricity_mm), np.log(_ECCENTRICITY_MM), np.log(_CONES_PER_MM2)))
    return float(1000 / np.sqrt(density * _CELL_AREA))


@cache
def _packing(steps: int) -> Points:
    """Soft discs that push each other apart on a torus. They settle in hexagonal domains with faults, as cones do."""
    count = round(_PACKING_SIDE**2 / _CELL_AREA)
    points = np.random.default_rng(steps).uniform(0, _PACKING_SIDE, (count, 2))
    velocity, reach = np.zeros_like(points), 1.25
    for _ in range(steps):
        first, second = KDTree(points, boxsize=_PACKING_SIDE).query_pairs(reach, output_type="ndarray").T
        apart = (points[first] - points[second] + _PACKING_SIDE / 2) % _PACKING_SIDE - _PACKING_SIDE / 2
        push = apart * (reach / np.hypot(*apart.T) - 1)[:, None]
        force = [np.bincount(first, axis, count) - np.bincount(second, axis, count) for axis in push.T]
        velocity = 0.7 * velocity + 0.35 * np.transpose(force)
        points = (points + velocity) % _PACKING_SIDE
    return points


def pack_cones(
    rng: np.random.Generator, shape: Shape, spacing: float, jitter: tuple[float, float] = (0.03, 0.09)
) -> Points:
    """Centres that fill an image and reach one spacing beyond it. Their scatter is within `jitter`, in spacings."""
    reach = np.hypot(*shape) / 2 / spacing * 1.1 + 2
    tile = (_packing(int(rng.choice(_SETTLING_STEPS))) + rng.uniform(0, _PACKING_SIDE, 2)) % _PACKING_SIDE
    corners = np.arange(-reach, reach, _PACKING_SIDE)
    points = np.concatenate([tile + np.array([top, left]) for top in corners for left in corners])
    angle, stretch = rng.uniform(0, 2 * np.pi), rng.uniform(0.93, 1.07)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = points @ turn * [spacing * stretch, spacing / stretch]
    points = points[(np.abs(points) < np.divide(shape, 2) + spacing).all(1)] + np.divide(shape, 2)
    return np.asarray(points + rng.normal(0, spacing * rng.uniform(*jitter), points.shape))


def draw_spots(
    rng: np.random.Generator, shape: Shape, centres: Points, brightness: NDArray[np.floating], sigma: float
) -> Image:
    """Gaussian spots, each a little off the common size and off round."""
    sigma = max(sigma, _FINEST_SIGMA)
    reach = int(np.ceil(3.4 * sigma))
    offsets = np.arange(-reach, reach + 1)
    rows, columns = (np.rint(axis).astype(np.intp)[:, None] + offsets for axis in centres.T)
    size = sigma * np.exp(rng.normal(0, 0.06, (len(centres), 1)) + rng.normal(0, 0.06, (2, len(centres), 1)))
    down = ((rows - centres[:, :1]) / size[0]).astype(np.float32)[:, :, None]
    across = ((columns - centres[:, 1:]) / size[1]).astype(np.float32)[:, None, :]
    shear = rng.normal(0, 0.12, (len(centres), 1, 1)).astype(np.float32)
    spots = brightness[:, None, None] * np.exp(-0.5 * (down**2 + (across + shear * down) ** 2))
    # What falls outside the image lands on a rim, which is then cut off.
    height, width = shape[0] + 2, shape[1] + 2
    where = (rows + 1).clip(0, height - 1)[:, :, None] * width + (columns + 1).clip(0, width - 1)[:, None, :]
    canvas = np.bincount(where.ravel(), spots.ravel(), height * width).reshape(height, width)
    return canvas[1:-1, 1:-1].astype(np.float32)


def healthy_mosaic(rng: np.random.Generator, shape: Shape, eccentricity_mm: float, rig: Rig) -> Mosaic:
    """The ideal image of Fei et al.: cones alone, of varying reflectance, scaled to [0, 1]."""
    spacing = cone_spacing_um(eccentricity_mm) / rig.pixel_um
    cones = pack_cones(rng, shape, spacing)
    image = draw_spots(rng, shape, cones, rng.lognormal(0, 0.3, len(cones)), CONE_WIDTH * spacing)
    return Mosaic((image - image.min()) / np.ptp(image), cones, np.empty((0, 2)), spacing)
