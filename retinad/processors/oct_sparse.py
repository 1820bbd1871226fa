"""Despeckle a B-scan by coding its patches together with its neighbours' (Thapa, 2015, section 4.3)."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from retinad.arrays import Image
from retinad.imaging.oct.alignment import registered
from retinad.imaging.oct.b_scan import BScan, in_input_units, prepare_b_scan, with_unrestored_parts
from retinad.imaging.oct.rules import load_fitted
from retinad.imaging.sparse.dictionaries import patch_dictionary
from retinad.imaging.sparse.learning import k_means, k_svd, nearest
from retinad.imaging.sparse.patches import map_patches, sample_patches
from retinad.imaging.sparse.pursuit import Dictionary
from retinad.kernels.compiler import kernel
from retinad.processors.b_scans import Neighbours, split_repeats, split_window
from retinad.processors.base import Processor, restore_noise
from retinad.settings import Settings

PATCH, STEP = (4, 16), (2, 4)
MOST_ALIKE = 0.8
CLUSTERS, TRAINING_PATCHES = 90, 30_000
NOISE_ATOM = (1.6, 10.0)  # noise variances that an atom must explain: for each B-scan, and once for being the best

Coder = Callable[[Image, float], Image]  # groups of patches and the least gain in, their rebuilt patches out


class OctSparseSettings(Settings):
    dictionary: Literal["nonlinear", "ksvd"] = "nonlinear"
    coefficients: int = Field(3, ge=1, le=16, description="L, the most atoms in each patch")
    neighbours: Neighbours = 2
    median: bool = Field(
        False, description="across the B-scans, as in the thesis; it erases what only one of them shows"
    )


@cache
def _nonlinear() -> Dictionary:
    return Dictionary(patch_dictionary("nonlinear", PATCH, MOST_ALIKE))


class OctSparse(Processor[BScan]):
    """Where the thesis is silent: a patch is 16 A-scans wide and 4 rows deep; its mean is kept apart from its L
    atoms; neighbours are registered first, and one that does not correlate is left out whole; and the pursuit
    stops before an atom that the estimated noise would explain.
    """

    settings_type = OctSparseSettings
    settings: OctSparseSettings
    timeout_s = 3600.0
    warm_up = restore_noise

    def __init__(self, settings: OctSparseSettings) -> None:
        super().__init__(settings)
        self.neighbours = settings.neighbours

    def prepare(self, frame: NDArray[Any]) -> BScan:
        return prepare_b_scan(frame, load_fitted(), as_recorded=True)

    def restore(self, window: Sequence[BScan | None]) -> Image:
        return self._despeckle(*split_window(window))

    def combine(self, repeats: Sequence[BScan]) -> Image:
        return self._despeckle(*split_repeats(repeats, repeats))

    def _despeckle(self, target: BScan, others: Sequence[BScan]) -> Image:
        images = [image for other in (target, *others) if (image := registered(target, other)) is not None]
        variance = target.noise.typical * target.noise.coarse
        least_gain = variance * (NOISE_ATOM[0] * len(images) + NOISE_ATOM[1])
        count = self.settings.coefficients
        code = _learned(images, count) if self.settings.dictionary == "ksvd" else _coder(_nonlinear(), count)

        def rebuild(groups: Image) -> Image:
            means = groups.mean(axis=2, keepdims=True)
            rebuilt = code(groups - means, least_gain) + means
            return _median(rebuilt) if self.settings.median else rebuilt[:, 0]

        restored = map_patches(rebuild, images, PATCH, STEP)
        return in_input_units(target, with_unrestored_parts(target, restored)[target.inside])


def _coder(dictionary: Dictionary, count: int) -> Coder:
    return lambda groups, least_gain: dictionary.rebuild(dictionary.code(groups, count, least_gain))


def _learned(images: list[Image], count: int) -> Coder:
    """One K-SVD dictionary for each cluster, learned from the mean of the registered B-scans."""
    examples = sample_patches(images, PATCH, min(TRAINING_PATCHES, images[0].size)).mean(axis=1)
    examples -= examples.mean(axis=1, keepdims=True)
    centres, start = k_means(examples, CLUSTERS), patch_dictionary("dct", PATCH, 0.5)[1:]
    labels = nearest(examples, centres)
    coders = [_coder(k_svd(examples[labels == cluster], start, count, 2), count) for cluster in range(len(centres))]

    def code(groups: Image, least_gain: float) -> Image:
        labels, rebuilt = nearest(groups.mean(axis=1), centres), np.empty_like(groups)
        for cluster in np.unique(labels):
            rebuilt[labels == cluster] = coders[cluster](groups[labels == cluster], least_gain)
        return rebuilt

    return code


@kernel
def _median(groups: Image) -> Image:
    """Across the B-scans of each group, which this sorts in place."""
    total, frames, pixels = groups.shape
    medians = np.empty((total, pixels), np.float32)
    for index in range(total):
        group = groups[index]
        for low in range(frames // 2 + 1):
            for high in range(low + 1, frames):
                for pixel in range(pixels):
                    first, second = group[low, pixel], group[high, pixel]
                    group[low, pixel], group[high, pixel] = min(first, second), max(first, second)
        for pixel in range(pixels):
            medians[index, pixel] = (group[(frames - 1) // 2, pixel] + group[frames // 2, pixel]) * np.float32(0.5)
    return medians
