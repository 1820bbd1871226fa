"""What a random OCT instrument records of an eye: B-scans at any spacing, moved, under speckle of any kind."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from retinad.arrays import Image
from retinad.simulate.oct_eyes import log_uniform, random_eye

_GREYS = np.arange(-64, 320, 8, dtype=np.float32)


class Exposure(NamedTuple):
    frames: Image  # the B-scan to restore is the middle one
    truth: Image  # of that B-scan: its mean over the noise
    precious: Image  # as in `Eye`


def random_exposure(rng: Generator, shape: tuple[int, int], neighbours: int) -> Exposure:
    spacing = rng.choice([0, log_uniform(rng, 0.3, 30)], p=[0.4, 0.6])
    b_scans, precious = random_eye(rng, spacing * np.arange(-neighbours, neighbours + 1.0), shape)
    moved = np.stack([b_scan if at == neighbours else _move(rng, b_scan) for at, b_scan in enumerate(b_scans)])
    shared = rng.choice([0, rng.uniform(0.1, 1), 1], p=[0.82, 0.15, 0.03]) if spacing < 1.5 else 0
    if shared:  # the same speckle moves with the eye, so nothing moves here
        moved = b_scans
    level, growth, grain = log_uniform(rng, 2, 45), 0.0, rng.choice([0, 1]) * log_uniform(rng, 0.45, 1.5)
    if rng.random() < 0.13:  # in the tissue, coarser speckle takes the place of some of the detector's noise
        share = np.float32(rng.uniform(0.3, 0.7)) * np.clip((moved - b_scans.min() - 20) / 80, 0, 1)
        noise = np.sqrt(1 - share) * _speckle(rng, moved.shape, shared, min(grain, 0.45))
        noise += np.sqrt(share) * _speckle(rng, moved.shape, shared, rng.uniform(0.6, 1.2))
    else:
        noise, growth = _speckle(rng, moved.shape, shared, grain), rng.choice([0, rng.normal(0.1, 0.3)])

    def deviation(clean: Image) -> Image:
        return np.asarray(level * np.exp(np.float32(growth / 100) * (clean - 100)), np.float32)

    if rng.random() < 0.2:  # stronger on one side, or at one depth
        down, across = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij", sparse=True)
        noise *= np.exp(rng.normal(0, 0.3) * down + rng.normal(0, 0.3) * across)
    frames, truth = moved + deviation(moved) * noise, b_scans[neighbours]
    if rng.random() < 0.3:  # an 8-bit display, whose black may cut into the noise
        black = rng.choice([0, rng.uniform(0, 60)])
        frames = np.rint(frames.clip(black, 255))
        draws = _GREYS[:, None] + deviation(_GREYS)[:, None] * noise[neighbours].ravel()[::5]
        truth = np.interp(truth, _GREYS, draws.clip(black, 255).mean(axis=1)).astype(np.float32)
    return Exposure(frames, truth, precious)


def _move(rng: Generator, b_scan: Image) -> Image:
    """A shift, a tilt and tremor. Some rigs have registered their B-scans by whole pixels already."""
    rows, columns = np.meshgrid(*(np.arange(length, dtype=np.float32) for length in b_scan.shape), indexing="ij")
    shift = rng.normal(0, (4, 2))
    if rng.random() < 0.3:
        shift = np.rint(shift)
    else:
        across = columns[0] - columns.shape[1] / 2
        rows += rng.normal(0, 0.008) * across + rng.normal(0, 0.4) * np.sin(across / rng.uniform(25, 90))
    rows, columns = rows + np.float32(shift[0]), columns + np.float32(shift[1])
    return np.asarray(cv2.remap(b_scan, columns, rows, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT))


def _speckle(rng: Generator, shape: tuple[int, ...], shared: float, grain: float) -> Image:
    """Noise of mean 0 and deviation 1, of which the frames have the share `shared` in common."""
    down, across = grain * np.exp(rng.normal(0, 0.3, 2))

    def blurred(fields: Image, sigmas: tuple[float, float]) -> Image:
        if not max(sigmas):
            return fields
        return np.stack([cv2.GaussianBlur(field, (0, 0), sigmas[1], sigmaY=sigmas[0]) for field in fields])

    def field() -> Image:
        fresh = rng.standard_normal(shape, np.float32)
        if shared:
            fresh *= np.float32((1 - shared) ** 0.5)
            fresh += np.float32(shared**0.5) * rng.standard_normal(shape[1:], np.float32)
        return blurred(fresh, (down, across))

    if rng.random() < 0.25:
        noise = field()
    else:
        intensity = np.sum([np.square(field()) for _ in range(2 * rng.choice([1, 1, 1, 2]))], axis=0)
        intensity = np.maximum(intensity, intensity.mean() * np.float32(log_uniform(rng, 3e-4, 0.2)))
        gamma = rng.choice([0, 0, 0, 0.25, 0.5])  # of the display; 0 is a log scale
        noise = np.power(intensity, np.float32(gamma)) if gamma else np.log(intensity)
    if rng.random() < 0.2:  # resampling
        noise = blurred(noise, (rng.uniform(0.1, 1), rng.uniform(0.1, 1)))
    return np.asarray((noise - noise.mean()) / noise.std(), np.float32)
