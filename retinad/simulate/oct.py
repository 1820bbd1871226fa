"""A simulated macular OCT volume on a log scale, with and without its speckle.

Positions are shares of the image: `across` runs from -1 to 1 along a B-scan, `slow` from -0.3 to 0.3 through the
volume, and depths from 0 to 1 down an A-scan. The middle B-scan crosses the fovea and the drusen.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

SPECKLE_LEVEL = 30.0  # standard deviation, in grey levels
_VITREOUS = 52.0
# From the top: thickness in shares of the depth, the share of it that the fovea removes, and grey level.
LAYERS = np.array(
    [
        (0.022, 0.92, 188),  # nerve fibres
        (0.046, 0.97, 112),  # ganglion cells
        (0.040, 0.97, 142),  # inner plexiform
        (0.036, 0.97, 90),  # inner nuclear
        (0.026, 0.90, 136),  # outer plexiform
        (0.064, -0.55, 74),  # outer nuclear
        (0.006, 0.00, 146),  # external limiting membrane
        (0.016, -0.15, 84),  # myoid zone
        (0.012, 0.00, 222),  # ellipsoid zone
        (0.013, -0.70, 116),  # outer segments
        (0.011, 0.00, 192),  # interdigitation zone
        (0.005, 0.00, 160),
        (0.019, 0.00, 228),  # pigment epithelium
        (0.000, 0.00, 128),  # drusen
        (0.005, 0.00, 176),  # Bruch's membrane
    ]
)
OUTER_NUCLEAR, DRUSEN = 5, 13
_CHOROID = 138.0
_TEXTURE_PLANES = 24


def oct_volume(frames: int, rows: int = 450, columns: int = 900, seed: int = 0) -> Iterator[NDArray[np.uint8]]:
    """Yield the speckled B-scans of one eye, each made when it is asked for."""
    rng = np.random.default_rng([seed, 1])
    return (speckle(clean, rng) for clean in oct_truth(frames, rows, columns, seed))


def oct_truth(frames: int, rows: int = 450, columns: int = 900, seed: int = 0) -> Iterator[NDArray[np.float32]]:
    """Yield the B-scans of `oct_volume` without speckle. Each hyperreflective focus is in one B-scan only."""
    rng = np.random.default_rng([seed, 0])
    drusen = rng.uniform((0.25, -0.3, 0.025, 0.02), (0.8, 0.3, 0.05, 0.05), (14, 4))  # across, slow, radius, height
    drusen[::2, 0] *= -1
    drusen[:3, :2] = (-0.42, 0), (0.33, 0), (0.47, 0.01)
    vessels = rng.uniform((0.5, -0.3, 0.008), (0.95, 0.3, 0.016), (4, 3))  # across, slant, radius
    vessels[::2, 0] *= -1
    texture = rng.standard_normal((_TEXTURE_PLANES, 44, 56), np.float32)
    motion = np.zeros(3)  # lateral shift, axial shift and tilt
    for index in range(frames):
        motion = 0.9 * motion + rng.normal(0, (0.0015, 0.005, 0.003))
        across = np.linspace(-1, 1, columns) + motion[0]
        slow = 0.6 * (index - frames // 2) / max(frames, 100)
        boundaries = rows * (_boundaries(across, slow, drusen) + motion[1] + motion[2] * across)
        image = paint_layers(boundaries, np.r_[_VITREOUS, LAYERS[:, 2], _VITREOUS], rows)
        below = (np.arange(rows, dtype=np.float32)[:, None] - boundaries[-1].astype(np.float32)) / rows
        image += _choroid(below, texture, slow, motion)
        _add_vessels(image, boundaries, across, vessels[:, 0] + slow * vessels[:, 1], vessels[:, 2])
        _add_foci(image, boundaries, rng)
        yield np.asarray(cv2.GaussianBlur(image, (5, 5), sigmaX=0.9, sigmaY=0.8), np.float32)


def speckle(clean: Floats, rng: np.random.Generator, level: float = SPECKLE_LEVEL) -> NDArray[np.uint8]:
    """Add speckle as a log display shows it: skewed to the dark side, and a little correlated in depth."""
    rows, columns = clean.shape
    draws = _speckle_values().take(rng.integers(0, 2**16, (rows + 1, columns), np.uint16))
    noisy = clean + np.float32(0.99 * level) * draws[1:] + np.float32(0.14 * level) * draws[:-1]
    return np.asarray(np.clip(noisy + 0.5, 0, 255), np.uint8)


@cache
def _speckle_values() -> Floats:
    """The standardised logarithm of an intensity that sums a few fully developed speckles."""
    values = np.log(np.random.default_rng(0).gamma(3, size=2**16))
    return np.asarray((values - values.mean()) / values.std(), np.float32)


def _boundaries(across: Floats, slow: float, drusen: Floats) -> Floats:
    """The depth of the top of every layer, and last of the choroid, for each A-scan."""
    radius = np.hypot(across, slow)
    pit, rim = np.exp(-((radius / 0.17) ** 2)), 1 + 0.22 * np.exp(-(((radius - 0.36) / 0.25) ** 2))
    thickness = LAYERS[:, :1] * (1 - LAYERS[:, 1:2] * pit)
    thickness[0] *= 0.35 + 0.9 * radius * (1 + 0.6 * np.tanh(3 * across))  # thicker towards the disc
    thickness[1:OUTER_NUCLEAR] *= rim * (1 - 0.15 * radius**2)
    centre, centre_slow, width, height = drusen.T[:, :, None]
    distance = ((across - centre) ** 2 + (slow - centre_slow) ** 2) / width**2
    thickness[DRUSEN] = (height * np.exp(-np.minimum(distance, 30))).max(axis=0)
    thickness[OUTER_NUCLEAR] -= 0.8 * thickness[DRUSEN]
    floor = 0.56 - 0.07 * radius**2 + 0.015 * across
    return np.vstack([floor - np.cumsum(thickness[::-1], axis=0)[::-1], floor])


def paint_layers(boundaries: Floats, levels: Floats, rows: int) -> NDArray[np.float32]:
    """Sum a step at each boundary down the A-scans, shared between the two rows that it falls between.

    `levels` are those above the first boundary and below each: one number for a layer, or one for each A-scan.
    """
    columns = np.arange(boundaries.shape[1])
    steps = np.zeros((rows + 2, len(columns)), np.float32)
    steps[0] = levels[0]
    for depth, jump in zip(np.clip(boundaries, 0, rows), np.diff(levels, axis=0), strict=True):
        row = depth.astype(int)
        steps[row, columns] += jump * (1 - depth + row)
        steps[row + 1, columns] += jump * (depth - row)
    return np.cumsum(steps[:rows], axis=0)


def _choroid(below: Floats, texture: Floats, slow: float, motion: Floats) -> Floats:
    """The light from under Bruch's membrane: it fades with depth, and is mottled by dark vessels."""
    rows, columns = below.shape
    plane, share = divmod((slow + 0.3) / 0.6 * (_TEXTURE_PLANES - 2), 1)
    mixed = np.cos(share * np.pi / 2) * texture[int(plane)] + np.sin(share * np.pi / 2) * texture[int(plane) + 1]
    moved = cv2.warpAffine(
        mixed.astype(np.float32),
        np.array([[1, 0, -28 * motion[0]], [0, 1, 44 * motion[1]]]),
        (56, 44),
        borderMode=cv2.BORDER_REFLECT,
    )
    lumens = np.clip(cv2.resize(moved, (columns, rows), interpolation=cv2.INTER_CUBIC), 0, 1.3)
    fading = np.clip(below * rows + 1, 0, 1) / (1 + np.square(np.square(below * 7)))
    return np.asarray(fading * (_CHOROID - _VITREOUS - np.clip(below * 900, 0, 36) * lumens))


def _add_vessels(image: Floats, boundaries: Floats, across: Floats, centres: Floats, radii: Floats) -> None:
    """Brighten each vessel in the ganglion cell layer, and shade everything under it."""
    rows = np.arange(len(image))[:, None]
    for centre, radius in zip(centres, radii, strict=True):
        inside = np.flatnonzero(np.abs(across - centre) < radius)
        chord = np.sqrt(1 - ((across[inside] - centre) / radius) ** 2)
        under = (rows - boundaries[1:3, inside].mean(axis=0)) / (radius * len(image))
        image[:, inside] += 55 * (np.abs(under) < chord)
        image[:, inside] -= 0.45 * chord * np.clip(under - 1, 0, 1) * (image[:, inside] - _VITREOUS)


def _add_foci(image: Floats, boundaries: Floats, rng: np.random.Generator) -> None:
    rows, columns = image.shape
    for column in rng.integers(0, columns, 3):
        row = rng.uniform(0.2, 0.8) * np.diff(boundaries[OUTER_NUCLEAR : OUTER_NUCLEAR + 2, column])[0]
        centre = (int(column), int(boundaries[OUTER_NUCLEAR, column] + row))
        cv2.ellipse(image, centre, (round(columns / 260), round(rows / 130)), 0, 0, 360, (175,), -1)
