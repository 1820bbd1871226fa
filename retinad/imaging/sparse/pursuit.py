"""Orthogonal matching pursuit, in batches and for several signals at once (section 2.1.1, equation 4.15)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.kernels.compiler import kernel

_INDEPENDENT = 1e-4  # an atom with less than this share of its energy outside the chosen ones adds nothing
_GROUPS_AT_ONCE = 256


class Codes(NamedTuple):
    chosen: NDArray[np.int64]  # (groups, count): which atoms
    coefficients: Image  # (groups, signals, count); 0 where the pursuit stopped early


class Dictionary:
    def __init__(self, atoms: Image) -> None:
        self.atoms = atoms

    @cached_property
    def gram(self) -> Image:
        return self.atoms @ self.atoms.T

    def code(self, groups: Image, count: int, least_gain: float = 0.0) -> Codes:
        """Give the signals of each group the same `count` atoms, with coefficients of their own.

        `groups` is (groups, signals, pixels); with one signal a group this is plain OMP. A group stops early at an
        atom that would take less energy than `least_gain` out of its signals.
        """
        total, signals, pixels = groups.shape
        codes = Codes(np.zeros((total, count), np.int64), np.zeros((total, signals, count), np.float32))
        for start in range(0, total, _GROUPS_AT_ONCE):
            part = slice(start, start + _GROUPS_AT_ONCE)
            correlations = (groups[part].reshape(-1, pixels) @ self.atoms.T).reshape(-1, signals, len(self.atoms))
            _pursue(correlations, self.gram, np.float32(least_gain), codes.chosen[part], codes.coefficients[part])
        return codes

    def rebuild(self, codes: Codes) -> Image:
        """Equation 4.16."""
        return codes.coefficients @ self.atoms[codes.chosen]


@kernel
def _pursue(
    correlations: Image, gram: Image, least_gain: np.float32, chosen: NDArray[np.int64], coefficients: Image
) -> None:
    """Keep each residual only as its correlations with the atoms, and orthogonalise through the Gram matrix."""
    groups, signals, atoms = correlations.shape
    count = chosen.shape[1]
    directions = np.empty((count, atoms), np.float32)  # each orthogonalised atom's correlations with all atoms
    scores = np.empty(atoms, np.float32)
    for group in range(groups):
        left, weights, steps = correlations[group], coefficients[group], 0
        while steps < count:
            best = _best_atom(left, scores)
            energy = _orthogonalise(gram[best], best, directions, steps)
            if energy < _INDEPENDENT or scores[best] <= least_gain * energy:
                break
            for signal in range(signals):
                weights[signal, steps] = left[signal, best] / np.sqrt(energy)
                _subtract(left[signal], weights[signal, steps], directions[steps])
            chosen[group, steps] = best
            steps += 1
        for step in range(steps - 1, -1, -1):  # from the orthogonalised atoms back to the atoms themselves
            for signal in range(signals):
                for later in range(step + 1, steps):
                    weights[signal, step] -= directions[step, chosen[group, later]] * weights[signal, later]
                weights[signal, step] /= directions[step, chosen[group, step]]


@kernel
def _best_atom(left: Image, scores: Image) -> int:
    """The atom with the most energy over the signals."""
    for atom in range(len(scores)):
        scores[atom] = left[0, atom] * left[0, atom]
    for signal in range(1, len(left)):
        for atom in range(len(scores)):
            scores[atom] += left[signal, atom] * left[signal, atom]
    bits, highest = scores.view(np.int32), np.int32(0)  # positive floats sort as their bits do, which vectorises
    for atom in range(len(bits)):
        highest = max(highest, bits[atom])
    best = np.int32(len(bits) - 1)
    for atom in range(len(bits)):
        best = min(best, np.int32(atom) if bits[atom] == highest else np.int32(len(bits)))
    return int(best)


@kernel
def _orthogonalise(alike: Image, atom: int, directions: Image, step: int) -> np.float32:
    """Fill `directions[step]`, and return the energy of the atom outside the earlier ones."""
    new = directions[step]
    for other in range(len(new)):
        new[other] = alike[other]
    for earlier in range(step):
        _subtract(new, directions[earlier, atom], directions[earlier])
    energy: np.float32 = new[atom]
    scale = np.float32(1) / np.sqrt(max(energy, np.float32(_INDEPENDENT)))
    for other in range(len(new)):
        new[other] *= scale
    return energy


@kernel
def _subtract(values: Image, factor: np.float32, others: Image) -> None:
    for index in range(len(values)):
        values[index] -= factor * others[index]
