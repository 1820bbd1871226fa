"""Give back what was removed from a B-scan, wherever it is too orderly to be noise.

Averaging and low rank both favour what repeats, and a lesion does not repeat. WNNM's own remedy is to feed a tenth of
the residual back everywhere and start again. This feeds all of it back, once, and only where it holds structure.
"""

import numpy as np

from retinad.processors.base import Image
from retinad.processors.filters import blurred_variance
from retinad.processors.mwnnm.backend import Backend, Namespace, array_form_of, cell_pixels, per_pixel
from retinad.processors.mwnnm.structure import Probe, Window, find_structure
from retinad.processors.vectors import clip, fma, kernel, load, repeat, store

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
    residual = backend.xp.subtract(raw, estimate, out=backend.scratch("difference", raw.shape))
    cells = backend.halve(residual, "cells")
    broad = backend.blur(cells, _BROAD, "broad")
    backend.run(_split_off_broad, cells, broad, variance, np.float32(_BROAD_LIMIT**2 * blurred_variance(_BROAD) / 4))
    lowered = backend.xp.multiply(dissent, -_TRUST, out=dissent)
    lowered += 1
    lowered *= variance
    backend.run(_keep_findings, residual, find_structure(cells, lowered, _PROBE, backend), broad)
    estimate += backend.blur(residual, _FINE, "guide")


@kernel
def _split_off_broad(cells: Image, broad: Image, variance: Image, limit: np.float32) -> None:
    """Keep in `broad` only what exceeds the noise, and take that out of `cells`."""
    for row in range(cells.shape[0]):
        for column in range(0, cells.shape[1], 8):
            mean = load(broad, row, column, 8)
            mean *= clip(mean * mean / (load(variance, row, column, 8) * limit) - 1, 0, 1)
            store(broad, row, column, mean)
            store(cells, row, column, load(cells, row, column, 8) - mean)


@array_form_of(_split_off_broad)
def _split_off_broad_arrays(xp: Namespace, cells: Image, broad: Image, variance: Image, limit: np.float32) -> None:
    broad *= xp.clip(broad * broad / (variance * limit) - 1, 0, 1)
    cells -= broad


@kernel
def _keep_findings(residual: Image, found: Image, broad: Image) -> None:
    """Leave the residual as it is where structure was found, and only its broad part elsewhere."""
    for row in range(residual.shape[0]):
        for column in range(0, found.shape[1], 8):
            weight = repeat(clip(load(found, row // 2, column, 8) * (1 / _FULL_WEIGHT), 0, 1))
            smooth = repeat(load(broad, row // 2, column, 8))
            store(residual, row, 2 * column, fma(load(residual, row, 2 * column, 16) - smooth, weight, smooth))


@array_form_of(_keep_findings)
def _keep_findings_arrays(xp: Namespace, residual: Image, found: Image, broad: Image) -> None:
    weight, smooth = per_pixel(xp.clip(found / _FULL_WEIGHT, 0, 1)), per_pixel(broad)
    residual[...] = ((cell_pixels(residual) - smooth) * weight + smooth).reshape(residual.shape)
