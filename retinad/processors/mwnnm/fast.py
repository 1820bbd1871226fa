"""The default method. The thesis denoises five frames and then averages them; this averages, then denoises once."""

from collections.abc import Sequence

import numpy as np

from retinad.arrays import Image
from retinad.imaging.b_scan import Frame, aligned_differences
from retinad.imaging.filters import blur, halve
from retinad.imaging.noise import Noise, estimate_noise
from retinad.kernels.backend import Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, load, local, store, where_less
from retinad.processors.mwnnm.fusion import fuse
from retinad.processors.mwnnm.low_rank import denoise
from retinad.processors.mwnnm.residual import give_back

_MIRROR_GAIN = np.float32(1.8)  # beside a mirrored margin, a window averages each pixel's noise twice
_MIRROR_REACH = (1, 3)  # in cells, down and across
_LANE = np.arange(8, dtype=np.float32)[None]


def restore(target: Frame, neighbours: Sequence[Frame], backend: Backend) -> Image:
    """The estimate of `target.pixels`, in the host's scratch memory. The frames have been sent to the backend."""
    raw = backend.for_routines(target.pixels)
    brightness = backend.routine(_brightness, raw)
    variance = _noise_map(target, target.noise, brightness, "variance", backend)
    fused = backend.routine(fuse, raw, *aligned_differences(target, neighbours, backend), variance)
    # Measured anew, because averaging does not lower the speckle that B-scans of the same place share.
    noise = estimate_noise(*backend.fetch(fused.image, fused.noise_share))
    left = _noise_map(target, noise, brightness, "variance left", backend)
    return backend.fetch(backend.routine(_denoise_and_give_back, raw, *fused, left, variance))[0]


def _brightness(raw: Image, backend: Backend) -> Image:
    return blur(halve(raw, "cells", backend), (1, 2), "brightness", backend)


def _denoise_and_give_back(
    raw: Image, mean: Image, noise_share: Image, dissent: Image, left: Image, variance: Image, backend: Backend
) -> Image:
    backend.run(_take_share, *places(left, 8), left, noise_share, variance)
    estimate = denoise(mean, left, backend)
    give_back(raw, estimate, variance, dissent, backend)
    return estimate


def _noise_map(target: Frame, noise: Noise, brightness: Image, name: str, backend: Backend) -> Image:
    """The variance for each cell."""
    variance, (rows, columns), (down, across) = backend.scratch(name, brightness.shape), target.inside, _MIRROR_REACH
    clear = rows.start // 2 + down, rows.stop // 2 - down, columns.start // 2 + across, columns.stop // 2 - across
    curve = noise.variances * target.noise_gain, np.float32(noise.darkest), np.float32(noise.per_step)
    backend.run(_look_up, *places(variance, 8), brightness, *curve, *clear, variance)
    return variance


@kernel
def _look_up(
    rows: Span,
    columns: Span,
    brightness: Image,
    variances: Image,
    darkest: np.float32,
    per_step: np.float32,
    top: int,
    bottom: int,
    left: int,
    right: int,
    out: Image,
) -> None:
    """`top` to `right` bound the cells that are clear of the margins."""
    steps = local(1, 8)
    for row in range(*rows):
        for column in range(*columns):
            store(steps, 0, 0, clip((load(brightness, row, column, 8) - darkest) * per_step, 0, len(variances) - 1))
            for lane in range(8):
                steps[0, lane] = variances[np.uint32(steps[0, lane])]
            variance = load(steps, 0, 0, 8) * (np.float32(1) if top <= row < bottom else _MIRROR_GAIN)
            across, mirrored = load(_LANE, 0, 0, 8) + column, variance * _MIRROR_GAIN
            store(out, row, column, where_less(across, left, mirrored, where_less(across, right, variance, mirrored)))


@kernel
def _take_share(rows: Span, columns: Span, variance: Image, share: Image, most: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            left = load(variance, row, column, 8) * load(share, row, column, 8)
            store(variance, row, column, clip(left, 0, load(most, row, column, 8)))
