"""The pilot estimate of a B-scan: fused with its neighbours, and then shrunk at two scales."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retinad.arrays import Image
from retinad.imaging.oct.alignment import align
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.cosines import BANDS
from retinad.imaging.oct.fusion import fuse
from retinad.imaging.oct.grid import CELL, add_cells, cell_means, pad
from retinad.imaging.oct.noise import WHITE
from retinad.imaging.oct.rules import CUES, Fitted, LocalNoise, Rule
from retinad.imaging.oct.shrinkage import MIDDLE_BAND, UNFUSED, Shrunk, shrink
from retinad.kernels.backend import CPU, Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import load, picker, store, zeros
from retinad.kernels.workspace import Allocate
from retinad.memory import aligned

_by_cell = picker(0, 0, 1, 1)


class Pilot(NamedTuple):
    """All three are in the backend's memory, and last until this thread's next pilot."""

    estimate: Image
    fused: Image  # the weighted mean of the B-scan and its neighbours
    variance: Image  # for each cell, of the white noise that is as strong as that of `fused` at coarse scales


class _Cells(NamedTuple):
    means: Image
    variance: Image

    @staticmethod
    def of_size(allocate: Allocate, rows: int, columns: int) -> "_Cells":
        return _Cells(allocate((rows // CELL, columns // CELL)), allocate((rows // CELL, columns // CELL)))


def estimate_pilot(target: BScan, neighbours: Sequence[BScan], fitted: Fitted, backend: Backend = CPU) -> Pilot:
    """The B-scans have been sent to the backend."""
    shape, noise = target.pixels.shape, target.local
    work, cells = backend.workspace(Shrunk.of_size, *shape), backend.workspace(_Cells.of_size, *shape)
    neighbourhood, count = align(target, neighbours, backend)
    fused, shares = fuse(target, neighbourhood, count, fitted.fusion, backend) if count else (target.pixels, UNFUSED)
    estimate = shrink(fused, noise, fitted.fine, CELL, work, shares, backend)
    backend.run(
        _take_share, *places(cells.variance, 4), noise.variance, shares, np.float32(target.noise.coarse), cells.variance
    )
    means, variance = backend.fetch(cell_means(estimate, cells.means, backend), cells.variance)
    add_cells(estimate, _coarse_change(means, variance, noise.context, fitted.coarse), backend)
    return Pilot(estimate, fused, cells.variance)


def _coarse_change(means: Image, variance: Image, context: Image, rule: Rule) -> Image:
    """The patches' means were left as they are, so their noise is shrunk here, in patches of 8x8 cells."""
    (padded, inside), variance = pad(means), cell_means(pad(variance, 1 / CELL**2).pixels)
    noise = LocalNoise(variance, np.zeros((CUES * len(variance), variance.shape[1]), np.float32), WHITE, context)
    return np.asarray(shrink(padded, noise, rule, CELL, Shrunk.of_size(aligned, *padded.shape))[inside] - means)


@kernel
def _take_share(rows: Span, columns: Span, variance: Image, shares: Image, coarse: np.float32, out: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            share = (
                _by_cell(load(shares, row // 2 * BANDS + MIDDLE_BAND, column // 2, 2))
                if len(shares) > BANDS
                else zeros(4) + 1
            )
            store(out, row, column, load(variance, row, column, 4) * share * coarse)
