"""Measures of how an image's power is spread over spatial frequencies. They need no reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.quality._checks import Plane, as_plane

_GAUGE_SIDE = 256
_COARSEST, _FINE_FROM, _FINEST = 0.012, 0.07, 0.33  # cycles a pixel
_NOISE_BANDS = ((0.38, 0.5), (0.22, 0.35))  # of vertical frequency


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
    subtracted first. Compare it between frames of one place and one rig; a frame lost in its noise gives 0.
    """
    pixels = np.asarray(image)
    centre = tuple(slice(max(0, (size - _GAUGE_SIDE) // 2), (size + _GAUGE_SIDE) // 2) for size in pixels.shape)
    plane = as_plane(pixels[centre])
    if min(plane.shape) < 16 or not np.ptp(plane):
        return 0.0
    power, down, across = _periodogram(plane)
    # A scanner's noise is independent between rows, so fine vertical frequencies give it for each column. Where odd
    # and even rows disagree, the finest also hold a mirror image of the texture, and a lower band is the quieter.
    bands = _NOISE_BANDS[: 1 if len(plane) < 64 else 2]  # among few rows, one would be quiet by chance
    floors = [power[(low < down[:, 0]) & (down[:, 0] <= high)].mean(0) for low, high in bands]
    noise = np.broadcast_to(min(floors, key=np.sum), power.shape)
    frequency = np.sqrt(down**2 + across**2)
    # What is the same in every row is the scanner's own pattern, which a blink shows too.
    band = (frequency > _COARSEST) & (frequency < _FINEST) & (down > 1.5 / len(plane))
    signal = power - noise
    doubt = 14 * np.sqrt(np.square(noise[band]).sum())  # what noise alone leaves over, at about 4 standard errors
    fine, texture = signal[band & (frequency > _FINE_FROM)].sum(), signal[band].sum()
    # Faint detail gives a fair share of a strong texture, though it would prove nothing alone.
    return float(max(fine, 0) / max(texture, fine)) if fine > doubt or texture > 2 * doubt else 0.0
