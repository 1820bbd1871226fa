"""Neighbouring B-scans of random eyes, healthy and diseased, without noise. The OCT methods are fitted on these.

Lengths are in pixels, and levels in the grey levels of a log display. `slow` holds each B-scan's place in the volume.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from retinad.arrays import Image
from retinad.simulate.oct import DRUSEN, LAYERS, OUTER_NUCLEAR, Floats, paint_layers

_INNER_NUCLEAR, _OUTER_SEGMENTS = 3, 10
_FRACTION_BITS = 4  # of the coordinates that OpenCV draws with


class Eye(NamedTuple):
    b_scans: Image
    precious: Image  # 1 where one B-scan alone has a lesion, and up to 0.5 in the middle one's vessel shadows


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_eye(rng: Generator, slow: Floats, shape: tuple[int, int]) -> Eye:
    """The B-scans lie on one grid: the eye has not moved. Equal places in `slow` are repeats."""
    places, order = np.unique(slow, return_inverse=True)
    boundaries = _boundaries(rng, places, shape)
    b_scans, dark = _tissue(rng, places, boundaries, shape)
    if rng.random() < 0.5:
        _add_cysts(rng, places, boundaries, b_scans, dark)
    _add_foci(rng, places, boundaries, b_scans)
    precious = _add_shadows(rng, places, boundaries, b_scans, dark)[order[len(order) // 2]]
    b_scans += _grain(rng, places, b_scans, dark)
    b_scans = b_scans[order]
    if rng.random() < 0.5:
        precious = np.maximum(precious, _add_passing_lesions(rng, b_scans))
    if rng.random() < 0.8:  # the other optics are sharp to the pixel
        down, across = rng.uniform(0.4, 1.2) * np.exp(rng.normal(0, 0.15, 2))
        b_scans = np.stack([cv2.GaussianBlur(b_scan, (0, 0), across, sigmaY=down) for b_scan in b_scans])
    return Eye(b_scans, precious)


def _field(rng: Generator, slow: Floats, shape: tuple[int, int], size: tuple[float, float]) -> Image:
    """Smooth noise of about unit variance in each B-scan. Its blobs reach as far through the volume as across."""
    knots = [int(length / step) + 3 for length, step in zip(shape, size, strict=True)]
    kinship = np.exp(-((np.abs(slow[:, None] - slow) / size[1]) ** 1.5)) + 1e-6 * np.eye(len(slow))
    mixing = np.linalg.cholesky(kinship).astype(np.float32)
    planes = np.tensordot(mixing, rng.standard_normal((len(slow), *knots), np.float32), 1)
    larger = (cv2.resize(plane, None, fx=size[1], fy=size[0], interpolation=cv2.INTER_CUBIC) for plane in planes)
    return np.stack([plane[: shape[0], : shape[1]] for plane in larger])


def _ripples(rng: Generator, slow: Floats, count: int, columns: int, sizes: tuple[float, ...], slope: float) -> Image:
    """`count` rough lines in each B-scan, whose ripples grow with their length to the power `slope`."""
    lines = (_field(rng, slow, (count, columns), (1, size)) * (size / sizes[0]) ** slope for size in sizes)
    return np.asarray(sum(lines), np.float32)


def _domes(rng: Generator, slow: Floats, columns: int, count: int, radius: float, height: float) -> Floats:
    profile = np.zeros((len(slow), columns))
    for _ in range(count):
        size = np.exp(rng.normal(0, 0.4))
        offsets = np.arange(columns) - rng.uniform(0, columns), slow[:, None] - rng.normal(0, radius)
        profile += height * size * np.exp(-((np.hypot(*offsets) / (radius * size)) ** rng.uniform(2, 4)))
    return profile


def _boundaries(rng: Generator, slow: Floats, shape: tuple[int, int]) -> Floats:
    """For each B-scan, the depth of the top of every layer, and last of the choroid."""
    rows, columns = shape
    depth = log_uniform(rng, 55, 190)
    shares = LAYERS[:, 0] * np.exp(rng.normal(0, 0.3, len(LAYERS)))
    thickness = depth * (shares / shares.sum())[:, None] * np.ones((len(slow), 1, columns))
    thickness *= np.exp(rng.uniform(0.05, 0.3) * _ripples(rng, slow, len(LAYERS), columns, (120, 40), 0.7))
    pit = _domes(rng, slow, columns, int(rng.integers(2)), log_uniform(rng, 20, 70), 1).clip(0, 1)
    thickness *= 1 - LAYERS[:, 1:2] * pit[:, None]
    if rng.random() < 0.6:
        radius = log_uniform(rng, 5, 35)
        height = min(radius * rng.uniform(0.3, 1.5), 25)
        thickness[:, DRUSEN] = _domes(rng, slow, columns, int(rng.integers(1, 2 + int(100 / radius))), radius, height)
        thickness[:, OUTER_NUCLEAR] = np.maximum(thickness[:, OUTER_NUCLEAR] - 0.6 * thickness[:, DRUSEN], 1)
    for layer in (_INNER_NUCLEAR, OUTER_NUCLEAR, _OUTER_SEGMENTS + 1):  # oedema, and fluid under the retina
        thickness[:, layer] += _domes(rng, slow, columns, rng.random() < 0.25, log_uniform(rng, 25, 80), depth / 4)
    across = np.arange(columns) - columns / 2
    floor = rows * rng.uniform(0.3, 0.6) + depth / 2 + across * (rng.normal(0, 0.09) - rng.normal(0, 4e-4) * across)
    floor = floor + rng.uniform(0, 5) * _ripples(rng, slow, 1, columns, (150, 50), 1.5)
    boundaries = floor - np.cumsum(np.pad(thickness, ((0, 0), (0, 1), (0, 0)))[:, ::-1], axis=1)[:, ::-1]
    boundaries += log_uniform(rng, 0.1, 1.2) * _ripples(rng, slow, len(LAYERS) + 1, columns, (14, 6, 3), 0.5)
    return np.asarray(np.maximum.accumulate(boundaries, axis=1))


def _tissue(rng: Generator, slow: Floats, boundaries: Floats, shape: tuple[int, int]) -> tuple[Image, float]:
    """Textured layers over a choroid with its vessels, and the level of the empty vitreous."""
    rows, columns = shape
    dark, contrast = rng.uniform(5, 60), rng.uniform(0.45, 1.15)
    levels = np.r_[LAYERS[:, 2] - 52, 80] * np.exp(rng.normal(0, 0.17, len(LAYERS) + 1))
    levels += rng.uniform(0, 0.45) * (110 - levels).clip(0)
    levels[_OUTER_SEGMENTS + 1] *= rng.choice([0.1, 1])
    mottle = log_uniform(rng, 0.015, 0.1) * _ripples(rng, slow, len(levels), columns, (50, 16, 6, 3), 0.15)
    levels = np.pad(contrast * levels[:, None] * (1 + mottle), ((0, 0), (1, 0), (0, 0)))
    light = np.stack([paint_layers(*layers, rows) for layers in zip(boundaries, levels, strict=True)])
    if rng.random() < 0.7:  # most layers shade into each other
        softness, share = rng.uniform(0.8, 3), np.float32(rng.uniform(0.4, 1))
        light += share * np.stack([cv2.GaussianBlur(plane, (1, 0), 0, sigmaY=softness) - plane for plane in light])
    below = np.maximum(np.arange(rows, dtype=np.float32)[:, None] - boundaries[:, -1:].astype(np.float32), 0)
    size, reach = log_uniform(rng, 4, 13), log_uniform(rng, 20, 90)
    lumens = _field(rng, slow, shape, (size, size * rng.uniform(0.8, 2))) * rng.uniform(0.8, 3)
    choroid = np.clip(below / 8, 0, 1) * np.clip(2 - below / (0.7 * reach), 0, 1)
    light *= (1 - rng.uniform(0.2, 0.7) * choroid * lumens.clip(0, 1)) / (1 + np.square(below / reach))
    strength, stretch = log_uniform(rng, 0.025, 0.11), log_uniform(rng, 0.7, 2)
    for size in (2.5, 6, 16):
        light *= 1 + strength * log_uniform(rng, 0.5, 1.5) * _field(rng, slow, shape, (size, size * stretch))
    if rng.random() < 0.35:  # a membrane in the vitreous
        lift = rng.uniform(3, 40) + 8 * _ripples(rng, slow, 1, columns, (120, 40), 1.5)
        middle = (boundaries[:, :1].min(axis=2, keepdims=True) + boundaries[:, :1]) / 2 - lift
        distance = np.abs(np.arange(rows, dtype=np.float32)[:, None] - middle.astype(np.float32))
        light += log_uniform(rng, 12, 90) * np.clip(rng.uniform(1, 2) - distance, 0, 1)
    return light + np.float32(dark), dark


def _blob(rng: Generator, radii: tuple[float, float]) -> Floats:
    """The outline of an irregular ellipse about the origin, as (x, y). `radii` are down and across."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    reach = 1 + sum(rng.normal(0, 0.2 / order) * np.cos(order * angles + rng.uniform(0, 7)) for order in (2, 3, 5))
    down, across = radii[0] * reach * np.sin(angles), radii[1] * reach * np.cos(angles)
    return np.stack([across + rng.normal(0, 0.2) * down, down], axis=1)


def _paint(b_scan: Image, outline: Floats, level: float, opacity: float = 1) -> None:
    """Blend a polygon in, with its edge spread over a pixel."""
    low = np.floor(outline.min(axis=0)).astype(int).clip(0)
    high = np.ceil(outline.max(axis=0)).astype(int).clip(0) + 1
    part = b_scan[low[1] : high[1], low[0] : high[0]]
    if part.size:
        mask = np.zeros(np.multiply(part.shape, 4), np.uint8)
        corners = np.rint((4 * (outline - low) + 1.5) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.fillPoly(mask, [corners], (255,), shift=_FRACTION_BITS)
        part += cv2.resize(mask, part.shape[::-1], interpolation=cv2.INTER_AREA) * (opacity / 255) * (level - part)


def _add_body(
    rng: Generator,
    slow: Floats,
    b_scans: Image,
    centre: tuple[float, float],
    radii: tuple[float, float],
    level: float,
    wall: float = 0,
) -> None:
    """Cut an ellipsoid. A `wall` of that thickness is drawn around it, which leaves a septum between two."""
    outline, middle = _blob(rng, radii), rng.choice(slow) + rng.uniform(-0.7, 0.7) * radii[1]
    wall_level = level + rng.uniform(40, 110)
    for b_scan, place in zip(b_scans, slow, strict=True):
        if (section := 1 - ((place - middle) / radii[1]) ** 2) > 0:
            if wall:
                _paint(b_scan, outline * (section**0.5 + np.divide(wall, radii[::-1])) + centre[::-1], wall_level, 0.7)
            _paint(b_scan, outline * section**0.5 + centre[::-1], level)


def _add_cysts(rng: Generator, slow: Floats, boundaries: Floats, b_scans: Image, dark: float) -> None:
    """A row of them, side by side, where the retina is thickest."""
    thickness = boundaries[0, OUTER_NUCLEAR + 1] - boundaries[0, _INNER_NUCLEAR - 1]
    for _ in range(rng.integers(1, 4)):
        column, level = thickness.argmax() + rng.normal(-40, 40), dark + rng.uniform(0, 35)
        size, depth, wall = log_uniform(rng, 0.06, 0.45), rng.uniform(0.3, 0.7), rng.choice([0, rng.uniform(1, 3)])
        for _ in range(rng.integers(2, 12)):
            at = int(np.clip(column, 0, len(thickness) - 1))
            down = max(size * thickness[at] * rng.uniform(0.5, 1.2), 1.5)
            across = max(down * log_uniform(rng, 0.25, 1.2), 1.2)
            row = boundaries[0, _INNER_NUCLEAR - 1, at] + thickness[at] * (depth + rng.normal(0, 0.08))
            _add_body(rng, slow, b_scans, (row, column + across), (down, across), level, wall)
            column += 2 * across + rng.uniform(0.5, 5)


def _add_foci(rng: Generator, slow: Floats, boundaries: Floats, b_scans: Image) -> None:
    for _ in range(int(log_uniform(rng, 1, 40))):
        column, radius = int(rng.integers(b_scans.shape[2])), log_uniform(rng, 0.8, 4)
        row = rng.uniform(*boundaries[0, [0, -1], column])
        _add_body(
            rng, slow, b_scans, (row, column), (radius * log_uniform(rng, 0.7, 1.6), radius), rng.uniform(110, 240)
        )


def _add_shadows(rng: Generator, slow: Floats, boundaries: Floats, b_scans: Image, dark: float) -> Image:
    """Vessels that run through the volume at any slant and shade what lies under them, and streaks under the retina.

    Return where the vessels' shadows fall on bright tissue.
    """
    rows, columns = np.arange(b_scans.shape[1], dtype=np.float32)[:, None], np.arange(b_scans.shape[2])
    shadows = np.zeros_like(b_scans)
    for _ in range(rng.integers(0, 16)):
        radius, column, slant = log_uniform(rng, 0.5, 8), rng.uniform(0, len(columns)), np.tan(rng.uniform(-1.4, 1.4))
        shade, shine, depth = rng.uniform(0.1, 0.33) * radius**0.3, rng.uniform(0, 70), rng.uniform(0, 12)
        for b_scan, shadow, tops, place in zip(b_scans, shadows, boundaries[:, 1], slow, strict=True):
            offsets = (columns - column - slant * place) / (radius + 0.5)
            inside = np.flatnonzero(np.abs(offsets) < 1)
            chord, under = np.sqrt(1 - offsets[inside] ** 2), (rows - tops[inside] - depth) / (1.5 * radius)
            b_scan[:, inside] += shine * np.clip(2 * (chord - np.abs(under)), 0, 1)
            lost = shade * chord * np.clip(under - 1, 0, 1) * (b_scan[:, inside] - dark)
            b_scan[:, inside] -= lost
            shadow[:, inside] = np.clip(lost / 20, 0, 0.5)
    streaks = log_uniform(rng, 0.01, 0.12) * _ripples(rng, slow, 1, len(columns), (30, 9, 3), 0.3)
    b_scans += (b_scans - dark) * streaks * (rows > boundaries[:, DRUSEN : DRUSEN + 1])
    return shadows


def _grain(rng: Generator, slow: Floats, b_scans: Image, dark: float) -> Image:
    """Texture as fine as a pixel: of the tissue, where it grows with the light, and now and then of the vitreous."""
    strength = rng.choice([0, 1, 1, 1, 1]) * log_uniform(rng, 0.03, 0.2) * (b_scans - dark).clip(0)
    strength += rng.choice([0, 1]) * log_uniform(rng, 1.5, 14)
    rows, columns = b_scans.shape[1:]
    return np.asarray(strength * _field(rng, slow, (rows, columns), (rng.uniform(1, 1.6), rng.uniform(1, 1.6))))


def _add_passing_lesions(rng: Generator, b_scans: Image) -> Image:
    """Spots and threads that one B-scan shows, however near its neighbours are. Return where they lie."""
    lesions = np.zeros(b_scans.shape[1:], np.float32)
    for _ in range(rng.integers(3, 20)):
        radius, mask = log_uniform(rng, 1.5, 7), np.zeros_like(lesions)
        stretch = rng.choice([log_uniform(rng, 0.7, 1.5), log_uniform(rng, 0.12, 5)])
        outline = _blob(rng, (radius * stretch, radius / stretch))
        outline[:, 1] += rng.normal(0, 0.25) * outline[:, 0]
        _paint(mask, outline + rng.uniform(0, mask.shape[::-1]), 1)
        owner = rng.choice([len(b_scans) // 2, int(rng.integers(len(b_scans)))])
        b_scans[owner] += (
            np.maximum(rng.choice([-1, 1], p=[0.6, 0.4]) * rng.uniform(25, 100), -50 - b_scans[owner]) * mask
        )
        lesions += mask
    return np.asarray(cv2.dilate(lesions.clip(0, 1), np.ones((3, 3), np.uint8)))
