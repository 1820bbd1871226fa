"""Cone spacing from Yellott's ring, which needs no cone to be marked."""

import numpy as np

from retinad.arrays import Image, Mask
from retinad.quality._maps import TINY, blur, resize
from retinad.quality.survey import ROW_SPACING, cosine_frequencies

# Rings are 1% apart in frequency, and numbered so that the expected one is `_EXPECTED`.
_EXPECTED, _LAST, _SEARCH = 100, 170, 35


def ring_spacing(plane: Image, mosaic: Mask, expected: Image) -> float:
    """The spacing in pixels at which the mosaic's power stands highest above the spectrum's trend.

    `expected` is a coarse map of the spacing. The result is within about 35% of its mean.
    """
    from scipy import fft, ndimage  # slow to load, and the daemon imports this package for its gauge

    if not mosaic.any():
        return np.nan
    guess = float(np.average(expected, weights=resize(mosaic, expected.shape) + TINY))
    rows, columns = (int(5 * size / guess) + 1 for size in plane.shape)
    power = fft.dctn((plane - blur(plane, guess)) * mosaic)[:rows, :columns] ** 2
    frequency = np.hypot(*cosine_frequencies(power.shape, plane.shape)) * ROW_SPACING * guess
    ring = np.rint(_EXPECTED + 100 * np.log(frequency + TINY)).astype(np.intp)
    kept = (ring >= 0) & (ring <= _LAST)
    sums = [np.bincount(ring[kept], weights, _LAST + 1) for weights in (power[kept], None)]
    total, count = ndimage.gaussian_filter1d(np.array(sums, np.float64), 6, mode="nearest")
    level = np.log(total / (count + TINY) + TINY)
    bump = level - ndimage.gaussian_filter1d(level, 25, mode="nearest")
    top = _EXPECTED - _SEARCH + int(bump[_EXPECTED - _SEARCH : _EXPECTED + _SEARCH].argmax())
    before, after = bump[top] - bump[[top - 1, top + 1]]
    offset = np.clip(0.5 * (before - after) / (before + after + TINY), -0.5, 0.5)
    return float(guess * np.exp((_EXPECTED - top - offset) / 100))
