"""Learn dictionaries and clusters from patches."""

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.sparse.pursuit import Dictionary


def k_svd(signals: Image, start: Image, count: int, rounds: int = 6) -> Dictionary:
    """Equations 2.15 to 2.18, with one power iteration in place of each SVD (Rubinstein's approximate K-SVD)."""
    atoms = start.copy()
    for _ in range(rounds):
        dictionary = Dictionary(atoms)
        codes = dictionary.code(signals[:, None], count)
        errors, weights = signals - dictionary.rebuild(codes)[:, 0], codes.coefficients.ravel()
        uses = np.flatnonzero(weights)
        uses = uses[np.argsort(codes.chosen.ravel()[uses], kind="stable")]
        used, starts = np.unique(codes.chosen.ravel()[uses], return_index=True)
        for atom, own in zip(used, np.split(uses, starts[1:]), strict=False):
            without = errors[own // count] + np.outer(weights[own], atoms[atom])
            direction = weights[own] @ without
            if (length := np.linalg.norm(direction)) > 0:
                atoms[atom] = direction / length
            errors[own // count] = without - np.outer(without @ atoms[atom], atoms[atom])
    return Dictionary(atoms)


def nearest(signals: Image, centres: Image) -> NDArray[np.intp]:
    return np.asarray(np.argmax(signals @ centres.T - np.square(centres).sum(axis=1) / 2, axis=1))


def k_means(signals: Image, clusters: int, rounds: int = 6) -> Image:
    centres = signals[:clusters].copy()
    for _ in range(rounds):
        labels = nearest(signals, centres)
        for cluster in np.unique(labels):
            centres[cluster] = signals[labels == cluster].mean(axis=0)
    return centres
