"""The default method. The thesis denoises five frames and then averages them; this averages, then denoises once."""

from collections.abc import Sequence

from retinad.processors.base import Image
from retinad.processors.mwnnm.backend import Backend
from retinad.processors.mwnnm.frame import Frame
from retinad.processors.mwnnm.fusion import fuse
from retinad.processors.mwnnm.low_rank import denoise
from retinad.processors.mwnnm.residual import give_back
from retinad.processors.noise import Noise, estimate_noise

_MIRROR_GAIN = 1.8


def restore(target: Frame, neighbours: Sequence[Frame], backend: Backend) -> Image:
    """The estimate of `target.pixels`, in the host's scratch memory. The frames have been sent to the backend."""
    brightness = backend.blur(backend.halve(target.pixels, "cells"), (1, 2), "brightness")
    variance = _noise_map(target, target.noise, brightness, "variance", backend)

    fused = fuse(target, neighbours, variance, backend)
    # Measured anew, because averaging does not lower the speckle that B-scans of the same place share.
    noise = estimate_noise(backend.fetch(fused.image), backend.fetch(fused.noise_share))
    left = _noise_map(target, noise, brightness, "variance left", backend)
    left *= fused.noise_share
    backend.xp.minimum(left, variance, out=left)

    estimate = denoise(fused.image, left, backend)
    give_back(target.pixels, estimate, variance, fused.dissent, backend)
    return backend.fetch(estimate)


def _noise_map(target: Frame, noise: Noise, brightness: Image, name: str, backend: Backend) -> Image:
    """The variance for each cell. Beside a mirrored margin, a window averages each pixel's noise twice."""
    variance = backend.noise_at(noise, brightness, target.noise_gain, name)
    for lines, inside, reach in zip((variance, variance.T), target.inside, (1, 3), strict=True):
        first = inside.start // 2 + reach
        lines[:first] *= _MIRROR_GAIN
        lines[max(inside.stop // 2 - reach, first) :] *= _MIRROR_GAIN
    return variance
