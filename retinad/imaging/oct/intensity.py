"""Tell linear input from input on a log scale, bring it to the log scale that the methods work on, and back."""

from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.oct.faults import sample_pairs
from retinad.imaging.oct.grid import add_cells, cell_means

Intensity = Literal["auto", "log", "linear"]

_FLOOR = 0.02  # of the typical intensity; keeps the logarithm of zero, and of the darkest speckles, in bounds
# For input to count as linear, the logarithm must even out its noise by a factor. That depends on the median relative
# difference of two pixels: raw speckle needs the least proof, and without noise there is nothing to tell by.
_LEAST_GAINS = ((0.3, 1.4), (0.05, 3.0), (0.0, 1e30))
_LEAST_PAIRS = 100
_MOST_RATIO = 4.0  # of a cell's mean intensity to its estimate; speckle stays under it
_LOCAL = (7.5, 2.5)  # cells across and down, over which the mean intensity is kept


class Logarithm(NamedTuple):
    """A pixel becomes log(pixel + offset)."""

    offset: float
    floor: float  # the least that the sum can be
    typical: float  # the median sum

    def take(self, values: NDArray[Any]) -> Image:
        shifted = np.add(values, np.float32(self.offset), dtype=np.float32, casting="unsafe")
        return np.asarray(np.log(np.maximum(shifted, np.float32(self.floor), out=shifted), out=shifted))

    def undo(self, values: Image) -> Image:
        return np.asarray(np.subtract(np.exp(values, out=values), np.float32(self.offset), out=values))


def choose_logarithm(values: NDArray[Any], intensity: Intensity, highest: float) -> Logarithm | None:
    """What makes speckle, which multiplies the intensity, add to it; or None for input on a log scale already.

    "auto" is the test of Box and Cox (1964): the likelihood of even noise with the logarithm, against that without.
    """
    if intensity == "log":
        return None
    pairs = np.stack(sample_pairs(values))
    ranked = np.sort(pairs[0]) if pairs.size else np.zeros(1)
    zero = min(float(ranked[len(ranked) // 200]), 0)  # a background that was subtracted leaves negative values
    lit = ranked[ranked > zero] - zero
    typical = max(float(lit[len(lit) // 2]) if len(lit) else 0, abs(highest) * 1e-28, 1e-30)
    logarithm = Logarithm(_FLOOR * typical - zero, _FLOOR * typical, typical)
    if intensity == "linear":
        return logarithm
    pairs = pairs.compress(np.minimum(*pairs) > zero, axis=1) + logarithm.offset  # a display's black is no measurement
    if pairs.shape[1] < _LEAST_PAIRS:
        return None
    logs = np.log(pairs)
    speckle = np.sort(np.abs(logs[0] - logs[1]))[pairs.shape[1] // 2]
    least_gain = next(gain for least_speckle, gain in _LEAST_GAINS if speckle >= least_speckle)
    return logarithm if _spread(pairs) > least_gain * _spread(logs) * np.exp(logs.mean()) else None


def _spread(pairs: NDArray[np.float64]) -> float:
    """The root mean square difference, without the few largest."""
    squares = np.sort(np.square(pairs[0] - pairs[1]))
    return float(squares[: -1 - len(squares) // 200].mean() ** 0.5)


def cell_intensities(logs: Image, unit: float, reference: float) -> Image:
    """The mean of each cell on the linear scale, over that of a pixel of `reference`. A log of 1 stands for `unit`."""
    return cell_means(np.exp(np.minimum((logs - np.float32(reference)) * np.float32(unit), 0)))


def match_intensities(estimate: Image, unit: float, measured: Image, estimated: Image) -> None:
    """Turn a mean of logarithms into the logarithm of the mean, which is 2.5 dB more for full speckle.

    `measured` and `estimated` are the `cell_intensities` of the raw frame and of its estimate. Cells that are NaN in
    the first are left out.
    """
    ratios = np.clip(measured / np.maximum(estimated, 1e-36), 1 / _MOST_RATIO, _MOST_RATIO)
    known = np.isfinite(ratios)
    ratios[~known] = ratios[known].mean() if known.any() else 1
    local = cv2.GaussianBlur(ratios, (0, 0), _LOCAL[0], sigmaY=_LOCAL[1])
    add_cells(estimate, np.asarray(np.log(local) / unit, np.float32))
