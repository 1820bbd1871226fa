"""The default method. The thesis denoises five frames and then averages them; this averages, then denoises once."""

from collections.abc import Sequence

import numpy as np

from retinad.processors.base import Image
from retinad.processors.filters import blur, halve, scratch
from retinad.processors.mwnnm.frame import Frame
from retinad.processors.mwnnm.fusion import fuse
from retinad.processors.mwnnm.low_rank import denoise
from retinad.processors.mwnnm.residual import give_back
from retinad.processors.noise import Noise, estimate_noise

_MIRROR_GAIN = 1.8


def restore(target: Frame, neighbours: Sequence[Frame]) -> Image:
    """The estimate of `target.pixels`, in scratch memory."""
    cells = halve(target.pixels, "cells")
    brightness = blur(cells, (1, 2), scratch("brightness", cells.shape))
    variance = _noise_map(target, target.noise, brightness, "variance")

    fused = fuse(target, neighbours, variance)
    # Measured anew, because averaging does not lower the speckle that B-scans of the same place share.
    left = _noise_map(target, estimate_noise(fused.image, fused.noise_share), brightness, "variance left")
    np.minimum(np.multiply(left, fused.noise_share, out=left), variance, out=left)

    estimate = denoise(fused.image, left)
    give_back(target.pixels, estimate, variance, fused.dissent)
    return estimate


def _noise_map(target: Frame, noise: Noise, brightness: Image, name: str) -> Image:
    """The variance for each cell. Beside a mirrored margin, a window averages each pixel's noise twice."""
    variance = noise.at(brightness, target.noise_gain, scratch(name, brightness.shape))
    for lines, inside, reach in zip((variance, variance.T), target.inside, (1, 3), strict=True):
        first = inside.start // 2 + reach
        lines[:first] *= _MIRROR_GAIN
        lines[max(inside.stop // 2 - reach, first) :] *= _MIRROR_GAIN
    return variance
