"""Rebuild a frame from a few coefficients for each 8x8 patch (Thapa, 2015, chapter 3)."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from retinad.arrays import Image
from retinad.imaging.planes import scaled
from retinad.imaging.sparse.dictionaries import IDENTICAL, Fixed, patch_dictionary
from retinad.imaging.sparse.learning import k_svd
from retinad.imaging.sparse.patches import map_patches, sample_patches
from retinad.imaging.sparse.pursuit import Dictionary
from retinad.processors.base import Processor, restore_noise
from retinad.settings import Settings

PATCH = (8, 8)
MOST_ALIKE = 0.97  # thins the nonlinear dictionary to about 4,000 atoms
TRAINING_PATCHES = 8000


class SparseCodeSettings(Settings):
    dictionary: Literal["nonlinear", "dct", "haar", "ksvd"] = "nonlinear"
    coefficients: int = Field(6, ge=1, le=64, description="L, the atoms in each patch")


@cache
def _fixed(kind: Fixed) -> Dictionary:
    return Dictionary(patch_dictionary(kind, PATCH, MOST_ALIKE if kind == "nonlinear" else IDENTICAL))


class SparseCode(Processor[tuple[Image, float]]):
    """The patches do not overlap, and a patch's mean counts among its L coefficients.

    "ksvd" starts from the DCT and is learned from each frame itself.
    """

    settings_type = SparseCodeSettings
    settings: SparseCodeSettings
    timeout_s = 3600.0
    warm_up = restore_noise

    def prepare(self, frame: NDArray[Any]) -> tuple[Image, float]:
        return scaled(frame)

    def restore(self, window: Sequence[tuple[Image, float] | None]) -> Image:
        assert window[0] is not None
        (image, unit), count = window[0], self.settings.coefficients
        if self.settings.dictionary == "ksvd":
            examples = sample_patches([image], PATCH, min(TRAINING_PATCHES, image.size))[:, 0]
            dictionary = k_svd(examples, _fixed("dct").atoms, count)
        else:
            dictionary = _fixed(self.settings.dictionary)

        def rebuild(patches: Image) -> Image:
            return dictionary.rebuild(dictionary.code(patches, count))

        return map_patches(rebuild, [image], PATCH, PATCH) * np.float32(unit)
