"""Find where the difference between two images is too orderly to be noise."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.filters import convolve, gaussian
from retinad.kernels.backend import Backend, Span
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, fma, load, store, where_less, zeros

UNKNOWN = 1e4  # marks the cells near a pixel that one image lacks; far above 1 even after a blur
_REACH = 8
_LANES = 64


class Window(NamedTuple):
    """A Gaussian window to average over. Its sizes are standard deviations, in 2x2 cells."""

    length: float
    thickness: float
    degrees: float  # from the lateral direction
    limit: float  # the largest mean that passes for noise, in standard errors


class Probe(NamedTuple):
    windows: tuple[Window, ...]
    certain: float  # the multiple of a limit at which no doubt is left
    spread: tuple[float, float]  # of a finding to the cells around it, down and across


def find_structure(cells: Image, variance: Image, probe: Probe, backend: Backend) -> Image:
    """For each cell of a difference, 0 if all its window means are within their limits, rising to 1 beyond them.

    `variance` is that of one pixel's noise. `cells` may hold several differences, one below the other. The rows of each
    are laid end to end, so a window at the side reaches into the opposite side's margin.
    """
    found = backend.scratch("found", cells.shape)
    lines = [image.reshape(-1, variance.size) for image in (cells, variance, found)]
    starts, slope = range(0, variance.size - _LANES + 1, _LANES), np.float32(1 / (probe.certain**2 - 1))
    backend.run(_test_windows, range(len(lines[0])), starts, *lines, *_taps(probe.windows, cells.shape[1]), slope)
    spread, rows = backend.scratch("structure", cells.shape), len(variance)
    down, across = map(gaussian, probe.spread)
    for top in range(0, len(cells), rows):
        convolve(found[top : top + rows], down, across, spread[top : top + rows], backend)
    return spread


@lru_cache(maxsize=16)
def _taps(windows: tuple[Window, ...], width: int) -> tuple[NDArray[np.int64], Image, NDArray[np.int64]]:
    """The offsets and weights of all windows in a row, and where each window's begin and end."""
    down, across = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    offsets, taps = [], []
    for length, thickness, degrees, limit in windows:
        turned = (across + 1j * down) * np.exp(-1j * np.radians(degrees))
        weights = np.exp(-0.5 * ((turned.real / length) ** 2 + (turned.imag / thickness) ** 2))
        used = weights > 0.25
        offsets.append((down * width + across)[used])
        taps.append(2 * weights[used] / (np.linalg.norm(weights[used]) * limit))  # a cell has half a pixel's noise
    return np.concatenate(offsets), np.concatenate(taps).astype(np.float32), np.cumsum([0, *map(len, taps)])


@kernel
def _test_windows(
    rows: Span,
    columns: Span,
    cells: Image,
    variance: Image,
    found: Image,
    offsets: NDArray[np.int64],
    taps: Image,
    bounds: NDArray[np.int64],
    slope: np.float32,
) -> None:
    """The last whole vector of a line also does the part of a vector that follows it."""
    last = cells.shape[1] - _LANES
    for row in range(*rows):
        for start in range(*columns):
            for place in range(start, last + 1 if start + _LANES > last else start + 1, max(last - start, 1)):
                strongest = zeros(_LANES)
                for window in range(len(bounds) - 1):
                    mean = zeros(_LANES)
                    for tap in range(bounds[window], bounds[window + 1]):
                        mean = fma(load(cells, row, min(max(place + offsets[tap], 0), last), _LANES), taps[tap], mean)
                    strongest = where_less(strongest, mean * mean, mean * mean, strongest)
                excess = clip((strongest / load(variance, 0, place, _LANES) - 1) * slope, 0, 1)
                store(found, row, place, where_less(strongest, UNKNOWN, excess, UNKNOWN))
