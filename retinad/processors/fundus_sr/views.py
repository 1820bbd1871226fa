"""Register a scan's frames, even out their illumination, and find what in them cannot be trusted."""

from collections.abc import Sequence

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.rigid import STILL, RigidMap, find_motion
from retinad.processors.fundus_sr.model import View

LEAST_CORRELATION = 0.6
ILLUMINATION = (25, 25)  # pixels, over which lighting may differ between frames
DARK = 0.12  # of the bright level; below it lie the surround of the camera's aperture, and filled corners
MOST_UNEVEN = 2.5  # a greater ratio than this to the usual one is a shadow or a filled corner, not illumination
OUTLIER = 5.0  # typical differences from the reference, beyond which a frame shows something else
TRIED_AS_REFERENCE = 3


def _local_mean(image: Image) -> Image:
    return np.asarray(cv2.blur(cv2.blur(image, ILLUMINATION), ILLUMINATION))


def _levelled(plane: Image, expected: Image, trust: Image) -> Image:
    """`plane` under the light of `expected`. A bowl is fitted first, because a local mean lags at the edges."""
    floor = np.float32(0.05 * np.abs(expected).mean() + 1e-12)
    ratio = np.log((np.abs(expected) + floor) / (np.abs(plane) + floor))
    plausible = np.abs(ratio - np.median(ratio[::4, ::4])) < np.log(MOST_UNEVEN)
    trust = trust * cv2.erode(plausible.view(np.uint8), np.ones((5, 5), np.uint8))
    down, across = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in plane.shape))
    terms = np.broadcast_arrays(np.ones_like(down), down, across, down * down, down * across, across * across)
    step = max(1, min(plane.shape) // 64)
    *basis, wanted = ((each[::step, ::step] * trust[::step, ::step]).ravel() for each in (*terms, ratio))
    bowl = sum(
        term * factor for term, factor in zip(terms, np.linalg.lstsq(np.transpose(basis), wanted)[0], strict=True)
    )
    gain = np.exp(bowl + _local_mean((ratio - bowl) * trust) / (_local_mean(trust) + 1e-3))
    return np.asarray((plane + floor) * gain - floor, np.float32)


def _features(frame: Image) -> Image:
    """Texture relative to the local brightness. An aperture's edge stays still while the eye moves, so it is out."""
    grey = frame.mean(axis=0)
    floor = DARK * max(float(np.percentile(grey[::4, ::4], 90)), 1e-9)
    lit = np.asarray(cv2.erode((grey > floor).view(np.uint8), np.ones((7, 7), np.uint8)), np.float32)
    lit = lit if lit.mean() > 0.1 else np.ones_like(grey)
    level = cv2.GaussianBlur(grey * lit, (0, 0), 4) / (cv2.GaussianBlur(lit, (0, 0), 4) + 1e-6)
    relative = cv2.GaussianBlur((grey - level) * lit / np.maximum(level, floor), (0, 0), 1)
    most = np.percentile(np.abs(relative[::2, ::2]), 97)  # a reflection must not outweigh the vessels
    return np.asarray(np.clip(relative, -most, most), np.float32)


def register_frames(frames: Sequence[Image]) -> dict[int, RigidMap]:
    """The motion of each usable frame, the reference first. That is the first frame that most of the others match."""
    features = [_features(frame) for frame in frames]
    best: dict[int, RigidMap] = {}
    for reference in range(min(len(frames), TRIED_AS_REFERENCE)):
        motions = {reference: STILL}
        for index in set(range(len(frames))) - {reference}:
            motion, correlation = find_motion(features[reference], features[index])
            if correlation >= LEAST_CORRELATION:
                motions[index] = motion
        best = max(best, motions, key=len)
        if 2 * len(best) > len(frames):
            break
    return best if len(best) > 1 else {int(np.argmax([frame.mean() for frame in frames])): STILL}


def views_of(planes: Sequence[Image], motions: dict[int, RigidMap], factor: int) -> list[View]:
    first, *others = motions
    reference = planes[first]
    views = [View(reference, np.ones_like(reference), STILL, factor)]
    for index in others:
        plane, motion = planes[index], motions[index]
        expected = View(plane, plane, motion, 1).observe(reference)
        trust = covered = np.asarray(cv2.warpAffine(views[0].trust, motion, plane.shape[::-1]) > 0.999, np.float32)
        for _ in range(2):  # the second time, what disagreed has no say in the illumination
            levelled = _levelled(plane, expected, trust)
            differences = np.abs(cv2.GaussianBlur((levelled - expected) * covered, (0, 0), 1.5))
            typical = float(np.percentile(differences[::2, ::2], 75))
            trust = covered * cv2.erode((differences <= OUTLIER * typical).view(np.uint8), np.ones((5, 5), np.uint8))
        views.append(View(levelled, trust, motion, factor))
    return views
