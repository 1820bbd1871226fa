"""Measures of how an image's power is spread over spatial frequencies. They need no reference."""

from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.quality._checks import Plane, as_plane

_GAUGE_SIDE = 256
_COARSEST, _FINE_FROM, _FINEST = 0.012, 0.07, 0.33  # cycles a pixel
_NOISE_BANDS = ((0.38, 0.5), (0.22, 0.35))  # of vertical frequency


class Spectrum(NamedTuple):
    frequency: NDArray[np.float64]  # cycles a pixel, up to 0.5
    power: NDArray[np.float64]  # white noise gives its variance at every frequency


@lru_cache(maxsize=2)
def _window(rows: int, columns: int, dtype: np.dtype[Any]) -> Plane:
    """Hann's, with a total power of 1."""
    window = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1])
    return np.asarray(window / np.sqrt(np.square(window).sum()), dtype)


def _periodogram(image: Plane) -> Plane:
    """For half of the plane."""
    amplitude = np.fft.rfft2((image - image.mean()) * _window(*image.shape, image.dtype))
    return np.asarray(amplitude.real**2 + amplitude.imag**2)


def _frequencies(rows: int, columns: int) -> tuple[Plane, Plane]:
    """Of a periodogram: down, and in all."""
    down = np.abs(np.fft.fftfreq(rows))
    return down, np.sqrt(down[:, None] ** 2 + np.fft.rfftfreq(columns) ** 2)


@lru_cache(maxsize=2)
def _gauge_bands(rows: int, columns: int) -> tuple[Plane, Plane, Plane]:
    """The weights of the rows in each band of noise; and where the texture lies, and its fine detail."""
    down, frequency = _frequencies(rows, columns)
    # A scanner's noise is independent between rows, so fine vertical frequencies give it for each column. Where odd
    # and even rows disagree, the finest also hold a mirror image of the texture, and a lower band is the quieter.
    bands = _NOISE_BANDS[: 1 if rows < 64 else 2]  # among few rows, one would be quiet by chance
    noise = np.array([(low < down) & (down <= high) for low, high in bands])
    # What is the same in every row is the scanner's own pattern, which a blink shows too.
    texture = (frequency > _COARSEST) & (frequency < _FINEST) & (down[:, None] > 1.5 / rows)
    masks = noise / noise.sum(axis=1, keepdims=True), texture, texture & (frequency > _FINE_FROM)
    return cast(tuple[Plane, Plane, Plane], tuple(mask.astype(np.float32) for mask in masks))


def power_spectrum(image: ArrayLike) -> Spectrum:
    """The power, averaged over rings of equal frequency. A cone mosaic shows as a bump, Yellott's ring."""
    plane = as_plane(image, smallest=4)
    power, side = _periodogram(plane), min(plane.shape)
    ring = np.rint(_frequencies(*plane.shape)[1] * side).astype(int).ravel()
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
    if min(plane.shape) < 16 or not (span := np.ptp(plane)):
        return 0.0
    power = _periodogram(((plane - plane[0, 0]) / span).astype(np.float32))
    noise_bands, in_texture, in_detail = _gauge_bands(*plane.shape)
    noise = min(noise_bands @ power, key=np.sum)
    doubt = 14 * np.sqrt((in_texture @ noise**2).sum())  # what noise alone leaves over, at about 4 standard errors
    fine, texture = (np.vdot(power - noise, band) for band in (in_detail, in_texture))
    # Faint detail gives a fair share of a strong texture, though it would prove nothing alone.
    return float(max(fine, 0) / max(texture, fine)) if fine > doubt or texture > 2 * doubt else 0.0
