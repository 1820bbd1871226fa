"""The video of a scanning ophthalmoscope, with the eye's motion known for every row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from retinad.arrays import Image
from retinad.simulate.cones import CONE_WIDTH, draw_spots, pack_cones
from retinad.simulate.optics import smooth
from retinad.simulate.photoreceptors import random_field, vessel_shadows

FLYBACK = 0.12  # the time between frames, as a share of a frame's rows
_SACCADE_ROWS = 50  # a microsaccade takes about four times this


@dataclass(frozen=True)
class Eye:
    """How the eye behaves. Distances are in pixels, and each of them is a typical size."""

    drift: float = 2.0  # from one frame to the next
    tremor: float = 0.3
    saccade: float = 20.0
    saccades_a_frame: float = 0.04
    roam: float = 30.0  # from the target, which draws the eye back
    torsion_deg: float = 0.1
    glide: tuple[float, float] = (0.0, 0.0)  # a steady x and y from one frame to the next, on top of the rest
    blinks: Sequence[int] = ()  # frames
    defocus: Mapping[int, float] = field(default_factory=dict)  # frames, and the deviation of their blur


@dataclass(frozen=True)
class Scanner:
    rows: int = 512
    columns: int = 512
    noise: float = 0.7  # over the retina's standard deviation
    odd_lag: float = 0.0  # pixels by which odd rows show the retina to the right of where even rows do
    jitter: float = 0.0  # pixels by which each row starts early or late
    sweep_deg: float = 0.0  # the phase of a resonant scanner across the frame; 0 is an even scan

    def beam(self) -> NDArray[np.float64]:
        """For each pixel of an even row and an odd one, how far right of the row's middle it looks."""
        columns = np.arange(self.columns) - (self.columns - 1) / 2 + np.array([[0.5], [-0.5]]) * self.odd_lag
        return np.asarray(columns * np.sinc(columns / self.columns * self.sweep_deg / 180))


@dataclass(frozen=True)
class Film:
    """Yields (index, 12-bit frame), the same each time. A retina with channels gives frames with channels."""

    retina: Image
    middles: NDArray[np.float32]  # (frames, rows, 2): the x and y on the retina of the middle of each row
    torsion: NDArray[np.float64]  # of each frame, in radians
    eye: Eye
    scanner: Scanner
    seed: int

    def __iter__(self) -> Iterator[tuple[int, NDArray[np.uint16]]]:
        return ((index, self.frame(index)) for index in range(len(self.middles)))

    def frame(self, index: int) -> NDArray[np.uint16]:
        rng, turn = np.random.default_rng([self.seed, index]), self.torsion[index]
        beam = self.scanner.beam()[np.arange(self.scanner.rows) % 2]
        x, y = (self.middles[index].T[..., None] + [np.cos(turn) * beam, np.sin(turn) * beam]).astype(np.float32)
        planes, gain = [], rng.uniform(0.95, 1.05)
        for retina in self.retina.reshape(-1, *self.retina.shape[-2:]):
            light = gain * np.asarray(cv2.remap(retina, x, y, cv2.INTER_LANCZOS4, None, cv2.BORDER_REFLECT), np.float32)
            if index in self.eye.defocus:
                light = smooth(light, self.eye.defocus[index])
            if index in self.eye.blinks:
                light[:] = 0.02
            mean, spread = float(retina[::3, ::3].mean()), float(retina[::3, ::3].std())
            noise = self.scanner.noise * spread * np.sqrt(light.clip(0) / mean + 0.05)
            planes.append(300 + 600 * (light + noise * rng.standard_normal(light.shape, np.float32)))
        return np.reshape(planes, (*self.retina.shape[:-2], *x.shape)).clip(0, 4095).round().astype(np.uint16)


def cone_retina(shape: tuple[int, int], spacing: float = 7.0, seed: int = 0) -> Image:
    """Cones under vessels, with a mean of 1, as two channels show them: confocal, and split-detector."""
    rng = np.random.default_rng(seed)
    cones = pack_cones(rng, shape, spacing)
    rows, columns = cones.astype(int).clip(0, np.subtract(shape, 1)).T
    for axis in cones.T:  # the packing repeats itself, as no retina does
        axis += 0.6 * spacing * random_field(rng, shape, 25 * spacing)[rows, columns]
    spots = draw_spots(rng, shape, cones, rng.lognormal(0, 0.35, len(cones)), 1.2 * CONE_WIDTH * spacing)
    confocal = (0.12 + spots) * np.exp(0.15 * random_field(rng, shape, 90)) * vessel_shadows(rng, shape, 2 * spacing)
    slopes = np.gradient(draw_spots(rng, shape, cones, rng.lognormal(0, 0.15, len(cones)), 0.3 * spacing), axis=1)
    return np.array([confocal / confocal.mean(), 1 + 0.15 * slopes / slopes.std()], np.float32)


def film(retina: Image, frames: int, eye: Eye | None = None, scanner: Scanner | None = None, seed: int = 0) -> Film:
    """Scan the middle of `retina`, which is mirrored where the eye leaves it."""
    eye, scanner, rng = eye or Eye(), scanner or Scanner(), np.random.default_rng(seed)
    period, down = round(scanner.rows * (1 + FLYBACK)), np.arange(scanner.rows) - (scanner.rows - 1) / 2
    gaze = _gaze(rng, eye, frames, period)[:, : scanner.rows] + (np.array(retina.shape[:-3:-1]) - 1) / 2
    torsion = np.radians(eye.torsion_deg) * np.sin(np.arange(frames) / 10 + rng.uniform(0, 2 * np.pi))
    middles = gaze + np.stack([-np.sin(torsion), np.cos(torsion)], axis=1)[:, None] * down[:, None]
    middles[..., 0] += rng.normal(0, scanner.jitter, middles.shape[:2])
    return Film(retina, middles.astype(np.float32), torsion, eye, scanner, seed)


def _gaze(rng: np.random.Generator, eye: Eye, frames: int, period: int) -> NDArray[np.float64]:
    lines = frames * period

    def wander(rows: float) -> NDArray[np.float64]:
        """Noise of unit deviation that changes over about so many rows."""
        white = rng.normal(0, np.sqrt(2 * np.sqrt(np.pi) * rows), (lines, 2))
        return np.asarray(ndimage.gaussian_filter1d(white, rows, axis=0, mode="wrap"))

    pull = min(eye.drift / eye.roam, 1) ** 2 / 2 / period
    place = signal.lfilter([1], [1, pull - 1], eye.drift / np.sqrt(140 * period) * wander(40), axis=0)
    jumps, aim = np.zeros((lines, 2)), np.zeros(2)
    for line in np.flatnonzero(rng.random(lines) < eye.saccades_a_frame / period):
        jumps[line] = rng.normal(0, eye.saccade, 2) - aim
        aim += jumps[line]
    place += ndimage.gaussian_filter1d(jumps.cumsum(axis=0), _SACCADE_ROWS, axis=0, mode="nearest")
    place += eye.tremor * wander(20) + np.outer(np.arange(lines) / period - frames / 2, eye.glide)
    return np.asarray(place.reshape(frames, period, 2))
