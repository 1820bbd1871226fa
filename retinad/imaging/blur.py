"""Blurs: making a Gaussian one, applying any, and measuring a Gaussian one from the spectrum of a picture."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, optimize

from retinad.arrays import Image
from retinad.imaging.filters import gaussian

KEPT_BLUR = 0.7  # pixels; a well-sampled picture has about this much, and rings with less
_TILE = 128
_MOST_TILES = 32
_LOWEST_FREQUENCY = 0.06  # cycles a pixel; below it illumination and anatomy follow no power law
_SMALLEST_SIDE = 24


def gaussian_blur(sigma: float, reach: int | None = None) -> Image:
    taps = gaussian(sigma, int(np.ceil(3 * sigma)) if reach is None else reach)
    return np.outer(taps, taps)


def kept_of(blur: Image) -> Image:
    """The part of a blur that a picture should keep: KEPT_BLUR, or less of a narrower one."""
    return gaussian_blur(min(KEPT_BLUR, float(2 * np.pi * blur.max()) ** -0.5))  # a Gaussian's width, from its peak


def blurred(image: Image, blur: Image) -> Image:
    return blurred_back(image, blur[::-1, ::-1].copy())


def blurred_back(image: Image, blur: Image) -> Image:
    """The transpose of `blurred`, away from the edges."""
    return np.asarray(cv2.filter2D(image, -1, blur, borderType=cv2.BORDER_REFLECT))


def measure_gaussian_blur(images: Sequence[Image]) -> float:
    """Its standard deviation in pixels. The spectrum is fitted with a blurred, aliased power law and white noise."""
    side = min(_TILE, *images[0].shape)
    if side < _SMALLEST_SIDE:
        return 0.0
    details = [image - cv2.GaussianBlur(image, (0, 0), 8) for image in images[:4]]
    rows, columns = (range(0, length - side + 1, side) for length in images[0].shape)
    tiles = [detail[top : top + side, left : left + side] for detail in details for top in rows for left in columns]
    window = np.outer(np.hanning(side), np.hanning(side))
    powers = np.square(np.abs(fft.rfft2(np.array(tiles[:: -(-len(tiles) // _MOST_TILES)]) * window)))
    down, across = np.meshgrid(fft.fftfreq(side), fft.rfftfreq(side), indexing="ij")
    used = np.hypot(down, across) > _LOWEST_FREQUENCY
    totals = powers[:, used].mean(axis=1)
    if not totals.any():
        return 0.0
    power = powers[totals <= 3 * np.median(totals[totals > 0])].mean(axis=0)[used]  # not the edge of an aperture
    power /= power.mean()
    squares = np.array(
        [(down[used] + one) ** 2 + (across[used] + other) ** 2 for one in (-1, 0, 1) for other in (-1, 0)]
    )
    logs = np.log(squares)

    def unlikelihood(guess: NDArray[np.float64]) -> float:
        level, slope, variance, noise = guess
        model = np.exp(level - slope / 2 * logs - 4 * np.pi**2 * variance * squares).sum(axis=0) + np.exp(noise)
        return float(np.mean(np.log(model) + power / model))

    start = [np.log(1e-3), 3, 0.1, np.log(np.median(power) / 2 + 1e-8)]
    fit = optimize.minimize(unlikelihood, start, bounds=[(-30, 30), (1, 5), (0, 4), (-20, 5)])
    return float(np.sqrt(fit.x[2]))
