"""Register en-face frames by a shift and a rotation: in the frequency domain first, then to a fraction of a pixel."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from retinad.arrays import Image

RigidMap = NDArray[np.float64]  # 2x3: takes (column, row, 1) in the reference to (column, row) in the other frame
STILL: RigidMap = np.eye(2, 3)
SMALLEST_SIDE = 16
COARSE_SIDE = 256
ANGLES = 720  # over a half turn
MOST_DEGREES = 30
_INVERSE = cv2.WARP_INVERSE_MAP


def _texture(image: Image) -> Image:
    """Detail alone, with noise, aliasing and uneven illumination taken out."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 6), np.float32)


def _spectrum(detail: Image) -> NDArray[np.complex64]:
    window = np.outer(*(np.hanning(length + 2)[1:-1].astype(np.float32) for length in detail.shape))
    return np.asarray(fft.rfft2(detail * window))


def _correlation(first: Image, second: Image) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-30))


def _shift(reference: Image, other: Image) -> tuple[tuple[int, int], float]:
    """The peak of the half-whitened cross-correlation, and how alike the overlap is there."""
    cross = _spectrum(reference).conj() * _spectrum(other)
    scores = fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-30), reference.shape)
    peak = np.unravel_index(scores.argmax(), scores.shape)
    down, across = (
        (int(at) + length // 2) % length - length // 2 for at, length in zip(peak, scores.shape, strict=True)
    )

    def overlap(image: Image, rows: int, columns: int) -> Image:
        return image[max(rows, 0) : image.shape[0] + min(rows, 0), max(columns, 0) : image.shape[1] + min(columns, 0)]

    return (across, down), _correlation(overlap(reference, -down, -across), overlap(other, down, across))


def match_shift(reference: Image, other: Image) -> tuple[tuple[int, int], float]:
    """The whole columns and rows by which `other` has moved, and the correlation of their textures."""
    return _shift(_texture(reference), _texture(other))


def _rotation_degrees(reference: Image, other: Image) -> float:
    """A shift leaves the magnitude of a spectrum as it is, and a rotation turns it (Thapa, 2015, section 6.2.2)."""
    side = min(reference.shape)
    profiles = []
    for image in (reference, other):
        top, left = ((length - side) // 2 for length in image.shape)
        magnitude = fft.fftshift(np.abs(_spectrum(image[top : top + side, left : left + side])), 0)
        angles, radii = np.ix_(
            np.linspace(-np.pi / 2, np.pi / 2, ANGLES, endpoint=False), np.linspace(0.03, 0.3, 64) * side
        )
        across, down = np.array([radii * np.cos(angles), side // 2 + radii * np.sin(angles)], np.float32)
        rings = cv2.remap(magnitude, across, down, cv2.INTER_LINEAR)
        profiles.append(fft.rfft(rings / (rings.mean(axis=0) + 1e-30) - 1, axis=0))
    scores = fft.irfft((profiles[0].conj() * profiles[1]).sum(axis=1), ANGLES)
    steps = np.arange(-ANGLES * MOST_DEGREES // 180, ANGLES * MOST_DEGREES // 180 + 1)
    return float(steps[scores[steps].argmax()] * 180 / ANGLES)


def _coarse(reference: Image, other: Image) -> RigidMap:
    rows, columns = reference.shape
    candidates = []
    for degrees in (0.0, _rotation_degrees(reference, other)):
        turn = np.asarray(cv2.getRotationMatrix2D((columns / 2, rows / 2), -degrees, 1), float)
        unturned = np.asarray(
            cv2.warpAffine(other, turn, (columns, rows), flags=cv2.INTER_LINEAR | _INVERSE), np.float32
        )
        shift, correlation = _shift(reference, unturned)
        turn[:, 2] += turn[:, :2] @ shift
        candidates.append((correlation, turn))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def find_motion(reference: Image, other: Image) -> tuple[RigidMap, float]:
    """Register two band-passed frames, and give their correlation once aligned: 0 if they cannot be."""
    if min(reference.shape) < SMALLEST_SIDE:
        return STILL, 0.0
    levels = [(reference, other)]
    for _ in range(max(0, math.floor(math.log2(min(reference.shape) / COARSE_SIDE)))):
        first, second = (np.asarray(cv2.pyrDown(image), np.float32) for image in levels[-1])
        levels.append((first, second))
    motion, correlation = _coarse(*levels[-1]).astype(np.float32), 0.0
    motion[:, 2] /= 2
    for level, (first, second) in enumerate(reversed(levels)):
        motion[:, 2] *= 2
        limits = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5 if level else 30, 1e-6)
        inner = np.pad(np.ones(np.subtract(second.shape, 8), np.uint8), 4)
        try:
            correlation, found = cv2.findTransformECC(first, second, motion, cv2.MOTION_EUCLIDEAN, limits, inner, 1)
        except cv2.error:  # it does not converge
            return STILL, 0.0
        motion = np.asarray(found, np.float32)
    return motion.astype(float), float(correlation)
