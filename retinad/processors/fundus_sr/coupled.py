"""Enlarge one frame with coupled sparse dictionaries (section 6.3), learned from the frame itself."""

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.blur import blurred
from retinad.imaging.rigid import STILL
from retinad.imaging.sparse.dictionaries import patch_dictionary
from retinad.imaging.sparse.learning import k_svd
from retinad.imaging.sparse.patches import map_patches, sample_patches
from retinad.processors.fundus_sr.model import View
from retinad.processors.fundus_sr.reconstruction import back_project

PATCH, STEP = (6, 6), (2, 2)
COEFFICIENTS = 4
TRAINING_PATCHES = 20_000


def _features(enlarged: Image) -> Image:
    return np.asarray(cv2.Laplacian(enlarged, -1, borderType=cv2.BORDER_REFLECT), np.float32)


def enlarge_sparsely(view: View, blur: Image) -> Image:
    """The frame, put through the observation model once more, teaches which detail goes with which coarse patch.

    The coarse dictionary is learned by K-SVD and the fine one is fitted to the same codes (Zeyde et al., 2012).
    Back-projection then makes the result agree with the frame.
    """
    factor = view.factor
    small = np.ascontiguousarray(blurred(view.pixels, blur)[::factor, ::factor])
    rows, columns = view.pixels.shape
    coarse = View(small, small, STILL, factor).enlarged(small)[:rows, :columns]
    pairs = sample_patches([_features(coarse), view.pixels - coarse], PATCH, TRAINING_PATCHES)
    dictionary = k_svd(np.ascontiguousarray(pairs[:, 0]), patch_dictionary("dct", PATCH), COEFFICIENTS)
    chosen, coefficients = dictionary.code(pairs[:, :1], COEFFICIENTS)
    codes = np.zeros((len(pairs), len(dictionary.atoms)), np.float32)
    np.add.at(codes, (np.arange(len(pairs))[:, None], chosen), coefficients[:, 0])
    gram = (codes.T @ codes).astype(float)
    ridge = (1e-3 * gram.diagonal().mean() + 1e-20) * np.eye(len(gram))
    details = np.linalg.solve(gram + ridge, codes.T @ pairs[:, 1]).astype(np.float32)

    def rebuild(patches: Image) -> Image:
        chosen, coefficients = dictionary.code(patches, COEFFICIENTS)
        return np.asarray(coefficients @ details[chosen])

    large = view.enlarged(view.pixels)
    return back_project([view], blur, large + map_patches(rebuild, [_features(large)], PATCH, STEP))
