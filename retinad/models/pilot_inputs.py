"""What the shipped OCT network sees of a B-scan and its neighbours, and what it gives. Training shares this.

It corrects the pilot estimate. Everything is measured in deviations of the local noise, so no instrument's units or
noise level reach the network, and as the noise goes to 0 so does the correction.
"""

from typing import NamedTuple

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.cosines import BANDS
from retinad.imaging.oct.grid import CELL, MARGIN, cell_means, inner_places, interpolate
from retinad.imaging.oct.pilot import Pilot
from retinad.imaging.oct.rules import CUES
from retinad.kernels.backend import CPU, Span
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, fma, load, maximum, store
from retinad.memory import recycled

CHANNELS = 4
SKEW_STEP = CELL  # for `prepare_b_scan`: a network can afford the better estimate
_LARGEST_CORRECTION, _LARGEST_RESIDUAL = 4.0, 8.0
_LOCAL_CUES = CUES + 1
# The numbers of the rules' context that fill the rest of a cell.
_CONTEXT = np.array([2, 3, 5, 8, 10, 11, 12, 15, BANDS + 3, BANDS + 5, BANDS + 10, BANDS + 12, BANDS + 15])
_DETAIL_SCALE, _DETAIL_LIMIT = 0.5, 8.0  # strong edges are compressed, smoothly, to the limit


class Inputs(NamedTuple):
    """The channels begin where the frame does, and their sides are multiples of 16."""

    channels: Image  # the pilot's detail; the fused B-scan less the pilot; the B-scan less the fused one; and the cues
    deviations: Image  # of the fused B-scan's noise, for each cell


def inputs_of(target: BScan, pilot: Pilot) -> Inputs:
    rows, columns = (length - 2 * MARGIN for length in pilot.estimate.shape)
    rows += -rows % 16
    channels, means = recycled((CHANNELS * rows, columns)), cv2.GaussianBlur(cell_means(pilot.estimate), (7, 7), 1.5)
    deviations, own = (np.sqrt(cv2.blur(variance, (3, 3))) for variance in (pilot.variance, target.local.variance))
    own *= np.float32(target.noise.coarse**0.5)
    channels.reshape(CHANNELS, rows, columns)[:, -MARGIN:] = 0
    images = target.pixels, pilot.fused, pilot.estimate
    CPU.run(_write_channels, *_places(pilot.estimate), *images, means, deviations, own, channels)
    context = np.zeros((CELL, CELL), np.float32)
    context.flat[_LOCAL_CUES:] = target.local.context[_CONTEXT] / 3
    share = np.log2(pilot.variance / (target.local.variance * np.float32(target.noise.coarse)))
    _write_cues(target.local.cues, share, np.tile(context, 4), channels[-rows:])
    return Inputs(channels.reshape(CHANNELS, rows, columns), deviations)


def add_correction(estimate: Image, correction: Image, deviations: Image) -> None:
    CPU.run(_add_correction, *_places(estimate), np.ascontiguousarray(correction), deviations, estimate)


def _places(padded: Image) -> tuple[range, range]:
    return range(MARGIN, len(padded) - MARGIN), inner_places(padded)[1]


@kernel
def _write_channels(
    rows: Span,
    columns: Span,
    pixels: Image,
    fused: Image,
    estimate: Image,
    means: Image,
    deviations: Image,
    own: Image,
    channels: Image,
) -> None:
    height = len(channels) // CHANNELS
    for row in range(*rows):
        for column in range(*columns):
            per_noise, mean = 1 / interpolate(deviations, row, column), load(fused, row, column, 8)
            pilot, top, left = load(estimate, row, column, 8), row - MARGIN, column - MARGIN
            detail = (pilot - interpolate(means, row, column)) * per_noise * _DETAIL_SCALE
            store(channels, top, left, detail / fma(maximum(detail, detail * -1), 1 / _DETAIL_LIMIT, 1))
            store(channels, height + top, left, clip((mean - pilot) * per_noise, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL))
            alone = (load(pixels, row, column, 8) - mean) / interpolate(own, row, column)
            store(channels, 2 * height + top, left, clip(alone, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL))


@kernel
def _write_cues(cues: Image, share: Image, context: Image, channel: Image) -> None:
    """A cell's 16 pixels hold numbers: its cues, the share of the noise left by the fusion, and some context."""
    first = MARGIN // CELL
    for row in range(len(channel)):
        for left in range(0, channel.shape[1], 16):
            store(channel, row, left, load(context, row % CELL, 0, 16))
        if row % CELL == 0:
            for cell in range(channel.shape[1] // CELL):
                for cue in range(CUES):
                    channel[row, CELL * cell + cue] = cues[cue * len(share) + first + row // CELL, first + cell] / 2
                channel[row, CELL * cell + CUES] = share[first + row // CELL, first + cell]


@kernel
def _add_correction(rows: Span, columns: Span, correction: Image, deviations: Image, estimate: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            change = clip(load(correction, row - MARGIN, column - MARGIN, 8), -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
            pilot = load(estimate, row, column, 8)
            store(estimate, row, column, fma(change, interpolate(deviations, row, column), pilot))
