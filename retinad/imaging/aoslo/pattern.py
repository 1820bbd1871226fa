"""Find detail that stands still while the retina moves: a reflection, dirt, a stimulus or a detector's pattern."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.aoslo.detail import SURE, Passband, correlate, filled, peak, spectrum
from retinad.imaging.aoslo.reference import Mapper, Reference

_FEWEST_FRAMES = 4
_MISLEADING = 0.3  # of the retina's own correlation


def fixed_pattern(frames: Sequence[Image], passband: Passband, each: Mapper) -> Image | None:
    """The frames' common detail, if there is enough of it to mislead the search.

    Their differences from their mean show how far the retina moved. Frames between which it moved far can be alike
    without a shift only through the instrument. The retina's share of that likeness recurs at twice the shift.
    """
    if len(frames) < _FEWEST_FRAMES:
        return None
    coarse = list(each(lambda frame: passband.detail(frame).coarse, frames[:: -(-len(frames) // 8)]))
    spectra = [spectrum(one, one.shape) for one in coarse]
    mean, pairs = np.mean(spectra, axis=0), list(combinations(spectra, 2))

    def share_that_stands(pair: tuple[Image, Image]) -> float | None:
        score, down, right = peak(correlate(pair[0] - mean, pair[1] - mean))
        if score < SURE or np.hypot(down, right) * passband.binning < 8 * passband.blur:
            return None
        scores = correlate(*pair)
        still = scores[0, 0] - max(scores[2 * down % len(scores), 2 * right % scores.shape[1]], 0)
        is_peak = scores[0, 0] > scores[[0, 0, 1, -1], [1, -1, 0, 0]].max()
        return float(still / max(scores[down, right], SURE)) if is_peak and still > SURE / 2 else 0.0

    ratios = [share for share in each(share_that_stands, pairs[:: len(pairs) // 10 + 1]) if share is not None]
    if len(ratios) < 3 or np.median(ratios) < _MISLEADING:
        return None
    return np.asarray(np.mean([passband.filter(filled(frame)) for frame in frames], axis=0), np.float32)


def without_retina(reference: Reference, frames: dict[int, Image]) -> Passband:
    """Measure the pattern again as what the retina does not explain. A plain mean holds ghosts of the retina."""
    plain, patch = replace(reference.passband, pattern=None), reference.view().patch
    fines, retinas = [], []
    for position in sorted(frames.keys() & reference.tracks.keys()):
        fine, track = plain.filter(filled(frames[position])), reference.tracks[position]
        across = np.arange(fine.shape[1], dtype=np.float32) - (fine.shape[1] - 1) / 2
        x = track.x[:, None] - patch.left + np.float32(1 + track.stretch) * across
        y = track.y[:, None] - patch.top + np.float32(track.tilt) * across
        fines.append(fine)
        retinas.append(np.nan_to_num(cv2.remap(patch.pixels, x, y, cv2.INTER_CUBIC)))
    if len(fines) < _FEWEST_FRAMES:
        return reference.passband
    mean_fine, mean_retina = np.mean(fines, axis=0), np.mean(retinas, axis=0)
    moving = np.array(retinas) - mean_retina
    gain = (moving * fines).sum(dtype=float) / ((moving * moving).sum(dtype=float) + 1e-9)
    return replace(plain, pattern=(mean_fine - gain * mean_retina).astype(np.float32))
