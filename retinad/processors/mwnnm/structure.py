"""Find where the difference between two images is too orderly to be noise."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.processors.base import Image
from retinad.processors.mwnnm.backend import Backend, Namespace, array_form_of, sliding
from retinad.processors.vectors import clip, fma, kernel, load, store, where_less, zeros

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

    `variance` is that of one pixel's noise. The rows are laid end to end, so a window at the side reaches into the
    opposite side's margin.
    """
    found = backend.scratch("found", cells.shape)
    lines = cells.reshape(1, -1), variance.reshape(1, -1), found.reshape(1, -1)
    backend.run(_test_windows, *lines, *_taps(probe.windows, cells.shape[1]), np.float32(1 / (probe.certain**2 - 1)))
    return backend.blur(found, probe.spread, "structure")


@cache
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
    cells: Image,
    variance: Image,
    found: Image,
    offsets: NDArray[np.int64],
    taps: Image,
    bounds: NDArray[np.int64],
    slope: np.float32,
) -> None:
    last = cells.shape[1] - _LANES
    for start in range(0, cells.shape[1], _LANES):
        place = min(start, last)
        strongest = zeros(_LANES)
        for window in range(len(bounds) - 1):
            mean = zeros(_LANES)
            for tap in range(bounds[window], bounds[window + 1]):
                mean = fma(load(cells, 0, min(max(place + offsets[tap], 0), last), _LANES), taps[tap], mean)
            strongest = where_less(strongest, mean * mean, mean * mean, strongest)
        excess = clip((strongest / load(variance, 0, place, _LANES) - 1) * slope, 0, 1)
        store(found, 0, place, where_less(strongest, UNKNOWN, excess, UNKNOWN))


@array_form_of(_test_windows)
def _test_windows_arrays(
    xp: Namespace,
    cells: Image,
    variance: Image,
    found: Image,
    offsets: NDArray[np.int64],
    taps: Image,
    bounds: NDArray[np.int64],
    slope: np.float32,
) -> None:
    """Cells are read in the kernel's runs, because a window that leaves the image is moved back by whole runs."""
    last, tap = cells.size - _LANES, np.arange(len(taps))
    places = xp.minimum(xp.arange(0, cells.size, _LANES), last)
    shifted = sliding(xp, cells[0], (_LANES,))[xp.clip(xp.asarray(offsets)[:, None] + places, 0, last)]
    windows = taps * ((bounds[:-1, None] <= tap) & (tap < bounds[1:, None]))
    means = xp.asarray(windows) @ shifted.reshape(len(taps), -1)
    runs = (means * means).max(axis=0)
    strongest = xp.concatenate((runs[:last], runs[-_LANES:]))
    found[...] = xp.where(strongest < UNKNOWN, xp.clip((strongest / variance - 1) * slope, 0, 1), UNKNOWN)
