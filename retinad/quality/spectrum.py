"""Measures of how an image's power is spread over spatial frequencies. They need no reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.quality._checks import Plane, as_plane

_GAUGE_SIDE = 256
_COARSEST, _FINE_FROM, _FINEST, _NOISE_FROM = 0.012, 0.07, 0.33, 0.38  # cycles a pixel


class Spectrum(NamedTuple):
    frequency: NDArray[np.float64]  # cycles a pixel, up to 0.5
    power: NDArray[np.float64]  # white noise gives its variance at every frequency


def _periodogram(image: Plane) -> tuple[Plane, Plane, Plane]:
    """The power under a Hann window, and its frequencies down and across, for half of the plane."""
    rows, columns = image.shape
    window = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1])
    amplitude = np.fft.rfft2((image - image.mean()) * window)
    power = (amplitude.real**2 + amplitude.imag**2) / np.square(window).sum()
    return power, np.abs(np.fft.fftfreq(rows))[:, None], np.fft.rfftfreq(columns).astype(np.float64)


def power_spectrum(image: ArrayLike) -> Spectrum:
    """The power, averaged over rings of equal frequency. A cone mosaic shows as a bump, Yellott's ring."""
    plane = as_plane(image, smallest=4)
    power, down, across = _periodogram(plane)
    side = min(plane.shape)
    ring = np.rint(np.sqrt(down**2 + across**2) * side).astype(int).ravel()
    rings = np.arange(1, side // 2 + 1)
    return Spectrum(rings / side, np.bincount(ring, power.ravel())[rings] / np.bincount(ring)[rings])


def sharpness(image: ArrayLike) -> float:
    """The share of the texture's power that lies in detail of 3 to 14 pixels, from 0 to 1. It falls with defocus.

    It is taken from the central 256x256 pixels. Gain and offset do not change it, and the noise's power is
    subtracted first. Compare it between frames of one place and one rig; detail lost in the noise gives 0.
    """
    pixels = np.asarray(image)
    centre = tuple(slice(max(0, (size - _GAUGE_SIDE) // 2), (size + _GAUGE_SIDE) // 2) for size in pixels.shape)
    plane = as_plane(pixels[centre])
    if min(plane.shape) < 16 or not np.ptp(plane):
        return 0.0
    power, down, across = _periodogram(plane)
    # A scanner's noise is independent between rows, so the finest vertical frequencies give it for each column.
    noise = np.broadcast_to(power[down[:, 0] > _NOISE_FROM].mean(0), power.shape)
    frequency = np.sqrt(down**2 + across**2)
    band = (frequency > _COARSEST) & (frequency < _FINEST)
    signal = power - noise
    doubt = 10 * np.sqrt(np.square(noise[band]).sum())  # what noise alone leaves over, at about 3 standard errors
    fine = signal[band & (frequency > _FINE_FROM)].sum()
    return float(fine / max(signal[band].sum(), fine)) if fine > doubt else 0.0
