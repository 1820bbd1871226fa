"""A B-scan made ready for a method, with all that can be measured on it alone; and the way back to its own units."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.oct.faults import (
    NO_HOT_PIXELS,
    Blanks,
    HotPixels,
    take_out_blanks,
    take_out_hot_pixels,
    without_floor,
)
from retinad.imaging.oct.grid import cell_means, pad, soften_margins
from retinad.imaging.oct.intensity import Intensity, Logarithm, cell_intensities, choose_logarithm, match_intensities
from retinad.imaging.oct.noise import UNSEEN, Noise, estimate_noise
from retinad.imaging.oct.registration import Landmarks, find_landmarks
from retinad.imaging.oct.rules import Fitted, LocalNoise, localise
from retinad.imaging.oct.shrinkage import Shrunk, shrink
from retinad.imaging.oct.skew import remove_skew
from retinad.imaging.oct.survey import STEPS, look_up
from retinad.imaging.planes import fill_missing
from retinad.kernels.backend import CPU, Backend
from retinad.kernels.vectors import PATCH
from retinad.memory import recycled


@dataclass(frozen=True)
class BScan:
    pixels: Image  # padded, on a log scale, and no larger than 1
    inside: tuple[slice, slice]  # where the frame lies in `pixels`
    unit: float  # the value of a pixel of 1
    highest: float  # of `pixels`, with the hot ones
    limits: tuple[float, float]  # the lowest and the highest input
    logarithm: Logarithm | None  # how linear input was brought to a log scale
    intensities: Image | None  # of the cells of linear input
    hot: HotPixels
    blanks: Blanks | None  # where nothing was measured
    measured: Image  # `pixels`, with NaN where they are blank
    estimated_level: float  # the typical standard deviation of the noise, in the units of `pixels`
    set_level: float | None  # what the user says that it is
    noise: Noise  # that of `pixels`, at the level that was set
    local: LocalNoise  # the same, for each cell
    landmarks: Landmarks

    def sent_to(self, backend: Backend) -> "BScan":
        """With the images that the kernels read in the backend's memory."""
        if backend is CPU:
            return self
        pixels, variance, cues = map(backend.send, (self.pixels, self.local.variance, self.local.cues))
        measured = backend.send(self.measured) if self.blanks else pixels
        return replace(self, pixels=pixels, measured=measured, local=self.local._replace(variance=variance, cues=cues))

    @property
    def noise_level(self) -> float:
        """The estimate in the input's units; for linear input, at the median intensity."""
        return self.estimated_level * self.unit * (self.logarithm.typical if self.logarithm else 1)


def prepare_b_scan(
    frame: NDArray[Any],
    fitted: Fitted,
    intensity: Intensity = "auto",
    noise_level: float | None = None,
    *,
    as_recorded: bool = False,
    step: int = PATCH,
) -> BScan:
    """`noise_level`, in the frame's units, replaces the estimate of the typical level.

    `as_recorded` leaves the speckle's skew and the hot pixels in, for methods that were made for such input.
    `step` is that of the patches whose estimate tells the skew.
    """
    values = fill_missing(without_floor(frame))
    limits = extremes = float(values.min()), float(values.max())
    if logarithm := choose_logarithm(values, intensity, limits[1]):
        values, extremes = logarithm.take(values), tuple(logarithm.take(np.array(limits)).tolist())
    unit = 2.0 ** max(math.frexp(max(-extremes[0], extremes[1]))[1], -100)  # a power of two, so that scaling is exact
    pixels, inside = pad(values, 1 / unit)
    black_and_white = extremes[0] / unit, extremes[1] / unit
    noise = estimate_noise(pixels, inside, black_and_white)
    steps = noise.steps(cells := cell_means(pixels))
    # Where a display's black cuts the noise off, its few bright pixels are as far out as the noise is elsewhere.
    deviations = np.sqrt(np.maximum(noise.variances, np.sort(noise.variances)[STEPS // 2]))
    hot = NO_HOT_PIXELS if as_recorded else take_out_hot_pixels(pixels, look_up(deviations[None], steps))
    blanks = take_out_blanks(pixels, cells)
    if blanks or len(hot.places):
        noise = estimate_noise(_marked(pixels, blanks, UNSEEN), inside, black_and_white)
        steps = noise.steps(cell_means(pixels))
    estimated = math.sqrt(noise.typical)
    level = noise_level and min(max(noise_level / unit / (logarithm.typical if logarithm else 1), 1e-7), 1e3)
    factor = ((level or estimated) / estimated) ** 2
    intensities = cell_intensities(_marked(pixels, blanks, np.nan), unit, extremes[1] / unit) if logarithm else None

    soften_margins(pixels, inside)
    work = CPU.workspace(Shrunk.of_size, *pixels.shape)
    first_estimate = shrink(pixels, localise(noise.times(min(factor, 1)), steps), fitted.first, step, work)
    if not as_recorded:
        measured_steps = np.where(blanks.cells, np.uint8(STEPS), steps) if blanks else steps
        remove_skew(pixels, first_estimate, measured_steps, noise.variances)
        noise = estimate_noise(_marked(pixels, blanks, UNSEEN), inside, black_and_white).at_most(noise)
    noise, steps = noise.times(factor), noise.steps(cell_means(first_estimate))
    return BScan(
        pixels=pixels,
        inside=inside,
        unit=unit,
        highest=extremes[1] / unit,
        limits=limits,
        logarithm=logarithm,
        intensities=intensities,
        hot=hot,
        blanks=blanks,
        measured=_marked(pixels, blanks, np.nan),
        estimated_level=estimated,
        set_level=level,
        noise=noise,
        local=localise(noise, steps),
        landmarks=find_landmarks(pixels, blanks.mask if blanks else None),
    )


def _marked(pixels: Image, blanks: Blanks | None, mark: float) -> Image:
    return np.where(blanks.mask, np.float32(mark), pixels) if blanks else pixels


def with_unrestored_parts(b_scan: BScan, estimate: Image) -> Image:
    """Give an estimate of `b_scan.pixels` the input's blank areas, hot pixels and mean intensity, in place."""
    if b_scan.intensities is not None:
        estimated = cell_intensities(estimate, b_scan.unit, b_scan.highest)
        match_intensities(estimate, b_scan.unit, b_scan.intensities, estimated)
    if b_scan.blanks:
        estimate[b_scan.blanks.mask] = b_scan.blanks.values
    estimate.flat[b_scan.hot.places] += b_scan.hot.excess
    return estimate


def in_input_units(b_scan: BScan, estimate: Image) -> Image:
    """A copy of any part of an estimate, within the input's range."""
    restored = np.multiply(estimate, np.float32(b_scan.unit), out=recycled(estimate.shape))
    if b_scan.logarithm:
        b_scan.logarithm.undo(np.minimum(restored, np.float32(b_scan.highest * b_scan.unit), out=restored))
    return np.asarray(restored.clip(*b_scan.limits, out=restored))
