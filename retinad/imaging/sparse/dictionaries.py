"""Fixed dictionaries (sections 2.1.2 and 3.1). Each row is an atom of unit length."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.sparse.patches import Size

Atoms = NDArray[np.float64]
Fixed = Literal["dct", "haar", "nonlinear"]
IDENTICAL = 0.99999  # the correlation above which two atoms differ only by rounding


def cosines(length: int, count: int | None = None, phases: int = 1) -> Atoms:
    """Equations 2.5 and 3.1. A `count` above `length` spaces the frequencies more finely."""
    count = count or length
    angles = np.outer(np.arange(count), 2 * np.arange(length) + 1) * np.pi / (2 * count)
    return np.concatenate([np.cos(angles + 2 * np.pi * phase / phases) for phase in range(phases)])


def haar(length: int) -> Atoms:
    """The constant, and the wavelet at each width and at every place."""
    widths = [2**level for level in range(1, length.bit_length())]
    steps = (np.pad(np.repeat([1.0, -1.0], width // 2), (0, length - width)) for width in widths)
    return np.array([np.ones(length), *(np.roll(step, place) for step in steps for place in range(length))])


def polynomials(length: int) -> Atoms:
    """The 20 simple ones of table 3.3."""
    return np.linspace(-2, 2, length) ** np.arange(1, 21)[:, None]


def structured_polynomials(length: int, low: float, high: float) -> Atoms:
    """Equation 3.2. The thesis does not give its coefficients; these step from -2 to 2, in all five rotations."""
    times, coefficients = np.linspace(low, high, length), np.linspace(-2, 2, 5)
    rotations = [np.roll(coefficients, turn) for turn in range(5)]
    return np.array([np.polyval([1, *np.resize(each, order)], times) for order in range(1, 7) for each in rotations])


def boxcars(length: int) -> Atoms:
    """Equation 3.5, of widths 2 and 3."""
    return np.array([np.roll(np.arange(length) < width, place) for width in (2, 3) for place in range(length)], float)


def nonlinear(length: int) -> Atoms:
    """Table 3.3, in the order in which atoms are kept when near-duplicates are dropped."""
    exponentials = np.exp(structured_polynomials(length, 0, 1)[:11])
    families = [cosines(length, phases=5), boxcars(length), polynomials(length), exponentials]
    return np.concatenate([*families, structured_polynomials(length, -5, 5)])


def unit_atoms(atoms: Atoms, most_alike: float = IDENTICAL) -> Image:
    """Scale to unit length, and drop each atom that is empty or nearly repeats an earlier one."""
    lengths = np.linalg.norm(atoms, axis=1)
    atoms = atoms[lengths > 1e-9] / lengths[lengths > 1e-9, None]
    alike, kept = np.abs(atoms @ atoms.T), list[int]()
    for index in range(len(atoms)):
        if not kept or alike[index, kept].max() < most_alike:
            kept.append(index)
    return np.asarray(atoms[kept], np.float32)


_FAMILIES: dict[Fixed, Callable[[int], Atoms]] = {
    "dct": lambda length: cosines(length, 2 * length),
    "haar": haar,
    "nonlinear": nonlinear,
}


@cache
def patch_dictionary(kind: Fixed, size: Size, most_alike: float = IDENTICAL) -> Image:
    """Products of an atom down and an atom across, as section 2.1.2 extends the DCT to patches.

    The first atom is constant, and the others have no mean, so that one coefficient carries a patch's brightness.
    """
    sides = []
    for length in size:
        atoms = _FAMILIES[kind](length)
        sides.append(unit_atoms(np.vstack([np.ones(length), atoms - atoms.mean(axis=1, keepdims=True)]), most_alike))
    return np.asarray(np.kron(*sides), np.float32)
