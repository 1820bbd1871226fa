"""Šroubek and Milanfar, "Robust multichannel blind deconvolution via fast alternating minimization" (2012).

Both steps minimise  weight/2 * sum |blur_k * image - frame_k|^2  plus a prior, each with an augmented Lagrangian:
total variation for the image; positivity, and agreement between the frames' blurs, for the blurs.
"""

import cv2
import numpy as np
import scipy.linalg
from scipy import fft, ndimage

from retinad.arrays import Image

ESTIMATION_SIDE = 256  # the blur is estimated on a central square of this size
ALTERNATIONS = 6
IMAGE_STEPS, BLUR_STEPS = 12, 30
LEAST_NOISE = 0.02  # of the contrast; stands for what the model of one blur cannot explain
STEEPNESS = 3.5  # the sharp image's expected gradient, over that of a smoothed frame
DOUBT = 0.25  # how much of the image's uncertainty the blur step allows for
CLEAR_OF_NOISE = 10.0  # the ratio of signal to noise above which frames are asked to agree


class _Periodic:
    """Frames with a margin in which each edge fades into the opposite one, so that the FFT sees no jump."""

    def __init__(self, frames: Image, margin: int, noise_level: float) -> None:
        smooth = cv2.GaussianBlur(frames[0], (0, 0), 1)
        squares = (np.square(np.diff(smooth, axis=axis)).sum() / smooth.size for axis in (0, 1))
        self.steepness = STEEPNESS * float(np.sqrt(sum(squares))) + 1e-6
        self.noise_level = max(noise_level, LEAST_NOISE)
        self.weight = self.steepness / self.noise_level**2
        self.rows, self.columns = frames.shape[1:]
        for axis in (1, 2):
            extra = fft.next_fast_len(frames.shape[axis] + 2 * margin, real=True) - frames.shape[axis]
            margins = [(extra, extra) if each == axis else (0, 0) for each in range(3)]
            mirrored = np.moveaxis(np.pad(frames, margins, "symmetric"), axis, -1)
            fade = (1 + np.cos(np.linspace(0, np.pi, extra, dtype=np.float32))) / 2
            seam = fade * mirrored[..., -extra:] + (1 - fade) * mirrored[..., :extra]
            frames = np.concatenate([frames, np.moveaxis(seam, -1, axis)], axis)
        self.frames, self.shape = frames, frames.shape[1:]
        self.spectra = fft.rfft2(frames)
        waves = np.ix_(fft.fftfreq(self.shape[0]), fft.rfftfreq(self.shape[1]))
        self.slopes = np.asarray(sum(4 * np.sin(np.pi * wave) ** 2 for wave in waves), np.float32)  # |gradient|^2

    def transfer(self, blurs: Image) -> Image:
        side = blurs.shape[-1]
        spread = np.pad(blurs, ((0, 0), (0, self.shape[0] - side), (0, self.shape[1] - side)))
        return np.asarray(fft.rfft2(np.roll(spread, (-(side // 2), -(side // 2)), (1, 2))))

    def lags(self, spectra: Image, reach: int) -> Image:
        """A cross-spectrum's correlation, at lags of up to `reach`."""
        near = np.arange(-reach, reach + 1)
        return np.asarray(fft.irfft2(spectra, self.shape)[..., near[:, None], near], np.float32)


def image_step(data: _Periodic, blurs: Image, image: Image) -> Image:
    """Alternate between the least-squares image, in the Fourier domain, and its shrunken gradient."""
    transfer, penalty = data.transfer(blurs), 1 / data.steepness
    matched = data.weight / penalty * (transfer.conj() * data.spectra).sum(axis=0)
    gain = data.weight / penalty * np.square(np.abs(transfer)).sum(axis=0) + data.slopes
    multiplier = np.zeros((2, *data.shape), np.float32)
    for _ in range(IMAGE_STEPS):
        gradient = np.stack([np.roll(image, -1, axis) - image for axis in (0, 1)]) + multiplier
        size = np.sqrt(np.square(gradient).sum(axis=0))
        multiplier = gradient / np.maximum(size * penalty, 1)  # what shrinking by 1 / penalty takes away
        wanted = gradient - 2 * multiplier
        pull = sum(np.roll(wanted[axis], 1, axis) - wanted[axis] for axis in (0, 1))
        image = fft.irfft2((matched + fft.rfft2(pull)) / gain, data.shape)
    return image


def _toeplitz(lags: Image, side: int) -> Image:
    """The matrix that convolves a flattened blur with a correlation."""
    row, column = np.divmod(np.arange(side * side), side)
    return np.asarray(lags[row[:, None] - row + side - 1, column[:, None] - column + side - 1])


def _agreement(data: _Periodic, side: int) -> Image:
    """R, whose form is  sum |frame_i * blur_j - frame_j * blur_i|^2  on the frames' Laplacians. True blurs give 0."""
    power = ndimage.uniform_filter(np.square(np.abs(data.spectra)).mean(axis=0), 9)
    clean = np.square(power / (power + CLEAR_OF_NOISE * data.frames[0].size * data.noise_level**2))
    spectra = data.spectra * data.slopes * clean  # noise in R would favour wide blurs
    blocks = [[_toeplitz(data.lags(one * other.conj(), side - 1), side) for other in spectra] for one in spectra]
    own = np.sum([blocks[index][index] for index in range(len(blocks))], axis=0)
    return np.asarray(np.kron(np.eye(len(blocks), dtype=np.float32), own) - np.block(blocks))


def blur_step(data: _Periodic, image: Image, blurs: Image, agreement: Image) -> Image:
    """Alternate between the least-squares blurs, fitted to gradients, and their positive part."""
    count, side = blurs.shape[:2]
    spectrum = fft.rfft2(image)
    # Where the frames say little, the image is uncertain. Ignoring that makes the blurs fit the noise (Levin, 2011).
    known = data.weight * data.steepness * np.square(np.abs(data.transfer(blurs))).sum(axis=0) + data.slopes
    power = np.square(np.abs(spectrum)) + DOUBT * image.size * data.steepness**2 / known
    own = _toeplitz(data.lags(power * data.slopes, side - 1), side)
    matched = data.lags(spectrum.conj() * data.spectra * data.slopes, side // 2).ravel()
    penalty = 0.1 * float(own[0, 0]) + 1e-12
    system = np.kron(np.eye(count), own) + agreement + penalty * np.eye(len(matched))
    factors = scipy.linalg.cho_factor(system)
    positive, multiplier = blurs.ravel(), np.zeros(len(matched))
    for _ in range(BLUR_STEPS):
        free = scipy.linalg.cho_solve(factors, matched + penalty * (positive - multiplier), check_finite=False)
        positive = np.maximum(free + multiplier, 0)
        multiplier += free - positive
    found = positive.reshape(blurs.shape)
    sums = found.sum(axis=(1, 2), keepdims=True)
    return np.asarray(found / sums if sums.all() else blurs, np.float32)


def estimate_blurs(frames: Image, start: Image, noise_level: float) -> Image:
    """One blur for each of some aligned frames of mean 0 and contrast 1.

    `start` is a first guess. From no blur at all the alternation would not move, since that fits the noise best.
    """
    side, blurs = len(start), np.repeat(start[None], len(frames), axis=0)
    top, left = (max(0, length - ESTIMATION_SIDE) // 2 for length in frames.shape[1:])
    data = _Periodic(frames[:, top : top + ESTIMATION_SIDE, left : left + ESTIMATION_SIDE], side, noise_level)
    image, agreement = data.frames.mean(axis=0), _agreement(data, side)
    for _ in range(ALTERNATIONS):
        image = image_step(data, blurs, image)
        blurs = blur_step(data, image, blurs, agreement)
    return blurs


def fuse(frames: Image, blurs: Image) -> Image:
    """The least-squares image, blurred at each frequency as little as the sharpest frame is there.

    Frames show how their blurs differ, and not what they share. The image stays where the first frame has it.
    """
    data = _Periodic(frames, blurs.shape[-1], 0)
    transfer = data.transfer(blurs)
    gains = np.abs(transfer) + 1e-9
    spectrum = (transfer.conj() * data.spectra).sum(axis=0) * gains.max(axis=0) / np.square(gains).sum(axis=0)
    offset = np.subtract(ndimage.center_of_mass(blurs[0]), blurs.shape[-1] // 2)
    moved = fft.irfft2(ndimage.fourier_shift(spectrum, offset, data.shape[1]), data.shape)
    return np.asarray(moved[: data.rows, : data.columns], np.float32)
