"""Give back what was removed from a B-scan, wherever it is too orderly to be noise.

Averaging and low rank both favour what repeats, and a lesion does not repeat. WNNM's own remedy is to feed a tenth of
the residual back everywhere and start again. This feeds all of it back, once, and only where it holds structure.
"""

import numpy as np

from retinad.arrays import Image
from retinad.imaging.filters import average_cells, blur, blurred_variance
from retinad.kernels.backend import Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, fma, load, repeat, store
from retinad.processors.mwnnm.structure import Probe, Window, find_structure

_PROBE = Probe(
    windows=(
        Window(0.7, 0.7, 0, 4.9),
        Window(1.5, 1.5, 0, 3.9),
        *(Window(5, 0.45, degrees, 4.2) for degrees in (-13, 0, 13)),
        Window(5, 0.4, 90, 4.4),
    ),
    certain=1.2,
    spread=(1.3, 1.1),
)
_FULL_WEIGHT = 0.2  # the finding at which the whole residual is given back
_TRUST = 0.8  # the share by which the neighbours' dissent lowers the variance that a finding must exceed
_BROAD = (4.5, 3.6)  # the window, in cells, for faint and wide differences such as a shadow
_BROAD_LIMIT = 2.1
_FINE = (0.9, 0.8)  # the blur, in pixels, of what is given back


def give_back(raw: Image, estimate: Image, variance: Image, dissent: Image, backend: Backend) -> None:
    """Correct `estimate` in place. `variance`, of the raw noise, and `dissent`, which is overwritten, are by cell."""
    residual, cells = backend.scratch("differences", raw.shape), backend.scratch("cells", variance.shape)
    backend.run(_find_residual, *places(cells, 8), raw, estimate, residual, cells)
    broad, limit = blur(cells, _BROAD, "broad", backend), np.float32(_BROAD_LIMIT**2 * blurred_variance(_BROAD) / 4)
    backend.run(_split_off_broad, *places(cells, 8), cells, broad, variance, limit, dissent)
    backend.run(_keep_findings, *places(raw, 16), residual, find_structure(cells, dissent, _PROBE, backend), broad)
    backend.run(_add, *places(raw, 16), blur(residual, _FINE, "guide", backend), estimate)


@kernel
def _find_residual(rows: Span, columns: Span, raw: Image, estimate: Image, residual: Image, cells: Image) -> None:
    for row in range(*rows):
        for line in range(2 * row, 2 * row + 2):
            for column in range(*columns):
                store(
                    residual, line, 2 * column, load(raw, line, 2 * column, 16) - load(estimate, line, 2 * column, 16)
                )
        average_cells((row, row + 1, 1), columns, residual, cells)


@kernel
def _split_off_broad(
    rows: Span, columns: Span, cells: Image, broad: Image, variance: Image, limit: np.float32, dissent: Image
) -> None:
    """Keep in `broad` only what exceeds the noise, and take that out of `cells`.

    `dissent` becomes the variance that what is left must exceed.
    """
    for row in range(*rows):
        for column in range(*columns):
            mean, noise = load(broad, row, column, 8), load(variance, row, column, 8)
            mean *= clip(mean * mean / (noise * limit) - 1, 0, 1)
            store(broad, row, column, mean)
            store(cells, row, column, load(cells, row, column, 8) - mean)
            store(dissent, row, column, (1 - load(dissent, row, column, 8) * _TRUST) * noise)


@kernel
def _keep_findings(rows: Span, columns: Span, residual: Image, found: Image, broad: Image) -> None:
    """Leave the residual as it is where structure was found, and only its broad part elsewhere."""
    for row in range(*rows):
        for column in range(*columns):
            weight = repeat(clip(load(found, row // 2, column // 2, 8) * (1 / _FULL_WEIGHT), 0, 1))
            smooth = repeat(load(broad, row // 2, column // 2, 8))
            store(residual, row, column, fma(load(residual, row, column, 16) - smooth, weight, smooth))


@kernel
def _add(rows: Span, columns: Span, correction: Image, estimate: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(estimate, row, column, load(estimate, row, column, 16) + load(correction, row, column, 16))
