"""What an adaptive-optics camera makes of a retina: the two training recipes, and a video."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.simulate.cones import CONE_WIDTH, Mosaic, Shape, cone_spacing_um, draw_spots, healthy_mosaic, pack_cones
from retinad.simulate.optics import (
    PSF_RADIUS,
    Rig,
    blur,
    inside,
    loop_residual,
    paper_residual,
    point_spread,
    smooth,
)
from retinad.simulate.photoreceptors import clinical_mosaic, log_uniform, random_field, vessel_shadows

PAPER_NOISE = 0.03  # the largest deviation of the paper's noise, on images that span [0, 1]
_ECCENTRICITY_MM = (0.3, 1.8)
_EVIDENCE_RATIOS = (2.0, 6.0)  # of signal to noise, between which single cones come into view
_RESOLVED_SPACINGS = (2.8, 4.5)  # in pixels, likewise


def paper_scene(rng: np.random.Generator, shape: Shape, rig: Rig | None) -> Mosaic:
    return healthy_mosaic(rng, shape, rng.uniform(*_ECCENTRICITY_MM), rig or Rig())


def paper_exposure(rng: np.random.Generator, scene: Mosaic, rig: Rig | None) -> tuple[Image, Image]:
    """A frame and its ideal image as in section 2.3 of Fei et al. (2017): one residual PSF, and Gaussian noise."""
    rig = rig or Rig()
    frame = blur(scene.image, point_spread(paper_residual(rng, rig), rig.core_width))
    return frame + rng.uniform(0, PAPER_NOISE) * rng.standard_normal(frame.shape, np.float32), inside(scene.image)


def clinical_scene(rng: np.random.Generator, shape: Shape, rig: Rig | None) -> Mosaic:
    """A retina as `rig` samples it, or as any rig might."""
    if rig:
        spacing = cone_spacing_um(log_uniform(rng, 0.2, 2)) * rng.uniform(0.8, 1.2) / rig.pixel_um
    else:
        spacing = float(np.exp(rng.triangular(np.log(3), np.log(8), np.log(20))))
    if rng.random() < 0.12:  # towards the fovea
        spacing = rng.uniform(2, 4.5)
    return clinical_mosaic(rng, shape, max(spacing, 2))


def _clinical_blur(rng: np.random.Generator, sharp: Image, spacing: float, rig: Rig | None) -> Image:
    if rng.random() < 0.06:
        return inside(sharp)
    core_width = rig.core_width if rig else float(np.clip(spacing * log_uniform(rng, 0.2, 0.55), 1.3, 6))
    rms_waves = rng.uniform(0, 0.1) if rng.random() < 0.25 else rng.uniform(0.09, 0.25)
    waves = loop_residual(rng, rms_waves)
    frame = blur(sharp, point_spread(waves, core_width))
    if rng.random() < 0.15:  # the correction holds only in part of the field
        other = blur(sharp, point_spread(waves + loop_residual(rng, 0.1), core_width))
        frame += (other - frame) * (0.5 + 0.5 * np.tanh(random_field(rng, (len(frame), len(frame.T)), 120)))
    if rng.random() < 0.75:  # the pinhole, eye motion, and the errors of registering an average
        jitter = spacing * rng.uniform(0.03, 0.2)
        frame = smooth(frame, jitter * rng.uniform(0.8, 1.2), jitter * rng.uniform(0.8, 1.2))
    return frame


def _clinical_noise(rng: np.random.Generator, frame: Image, contrast: float) -> Image:
    """Photon and read-out noise, from that of a long average to that of one raw frame."""
    level = rng.choice([log_uniform(rng, 0.01, 0.1), rng.uniform(0.05, 0.4), rng.uniform(0.4, 1.4)], p=[0.2, 0.5, 0.3])
    noise = rng.standard_normal(frame.shape, np.float32)
    if rng.random() < 0.3:  # the amplifier's bandwidth, desinusoiding and registration correlate neighbours
        noise = smooth(noise, rng.uniform(0.3, 0.75), rng.uniform(0.1, 0.6))
        noise *= noise.std() ** -0.5
    photon_share = float(np.clip(rng.uniform(-0.5, 1.5), 0, 1))
    variance = 1 - photon_share + photon_share * frame.clip(0) / (frame.mean() + 1e-9)
    return np.asarray(noise * np.sqrt(variance) * float(level * contrast), np.float32)


def _evidence(frame: Image, noise: Image, spacing: float) -> float:
    """How well the frame shows single cones, from 0 to 1, by signal over noise at the scale of a cone."""
    signal, doubt = ((smooth(part, 0.2 * spacing) - smooth(part, 0.4 * spacing)).std() for part in (frame, noise))
    return float(np.interp(signal / doubt, _EVIDENCE_RATIOS, (0, 1)) * np.interp(spacing, _RESOLVED_SPACINGS, (0, 1)))


def clinical_exposure(rng: np.random.Generator, scene: Mosaic, rig: Rig | None) -> tuple[Image, Image]:
    """A frame through any blur, noise and detector that a rig may have, and what a restorer should make of it.

    That is the sharp image only as far as the frame holds evidence of it. Otherwise it is the frame without its
    noise: a network that is asked for cones which the frame does not show learns to make them up.
    """
    blurred = _clinical_blur(rng, scene.image, scene.spacing, rig)
    noise = _clinical_noise(rng, blurred, max(blurred.std(), 0.05 * blurred.mean()))
    evidence = _evidence(blurred, noise, scene.spacing) if len(scene.cones) else 0
    frame, ideal = blurred + noise, blurred + evidence * (inside(scene.image) - blurred)
    if rng.random() < 0.15:  # a detector or a file format that compresses the highlights
        knee = np.float32(blurred.mean() * log_uniform(rng, 0.5, 3))
        frame, ideal = np.arcsinh(frame / knee), np.arcsinh(ideal / knee)
    if rng.random() < 0.1:  # saturation
        frame = np.minimum(frame, np.quantile(frame[::3, ::3], rng.uniform(0.95, 1)).astype(np.float32))
    return frame, ideal


def ao_video(frames: int, rows: int = 512, columns: int = 512, seed: int = 0) -> Iterator[NDArray[np.uint16]]:
    """Raw 12-bit frames of a cone mosaic, with residual blur that comes and goes, eye motion and photon noise."""
    rng, spacing, roam = np.random.default_rng(seed), 8.0, 40
    height, width = (size + 2 * (roam + PSF_RADIUS) for size in (rows, columns))
    cones = pack_cones(rng, (height, width), spacing)
    cones = cones[rng.random(len(cones)) > 0.02]
    retina = 0.08 + draw_spots(rng, (height, width), cones, rng.lognormal(0, 0.35, len(cones)), CONE_WIDTH * spacing)
    retina *= np.exp(0.15 * random_field(rng, (height, width), 90)) * vessel_shadows(rng, (height, width), 2 * spacing)
    first, second = (blur(retina, point_spread(loop_residual(rng, rms), 3)) for rms in (0.09, 0.15))
    gaze = np.zeros(2)
    for index in range(frames):
        jump = 12 if rng.random() < 0.03 else 1  # a microsaccade, or drift
        start, gaze = gaze, (0.97 * gaze + rng.normal(0, jump, 2)).clip(-roam, roam)
        # The eye moves while the rows are scanned, which shears the frame.
        down, across = (gaze - start) / rows
        motion = np.array([[1, across, roam + start[1]], [0, 1 + down, roam + start[0]]])
        drift = 0.5 - 0.5 * np.cos(index / 20)
        view = cv2.addWeighted(first, 1 - drift, second, drift, 0)
        light = cv2.warpAffine(view, motion, (columns, rows), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        noise = np.sqrt(light.clip(0)) * rng.standard_normal((rows, columns), np.float32)
        yield (100 + 2800 * light + 220 * noise).clip(0, 4095).astype(np.uint16)
