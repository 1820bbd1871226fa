"""Each cone's Voronoi cell, from the Delaunay triangles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Mask, Points
from retinad.quality._maps import cells_of


class Cells(NamedTuple):
    """One value for each cone. A cell is bound if it lies wholly in the area; others have NaN and no sides."""

    bound: Mask
    nearest: NDArray[np.float64]  # the distance to the nearest cone, which unbound cones have too
    inter_cell: NDArray[np.float64]  # the mean distance to the cones whose cells touch this one
    area: NDArray[np.float64]
    sides: NDArray[np.int64]


class _Triangles(NamedTuple):
    corners: NDArray[np.intp]  # (triangles, 3), the cones at their corners
    centres: Points  # of the circles through their corners, in pixels: the corners of the Voronoi cells
    hull: NDArray[np.intp]  # the cones whose cells have no end


def _triangulate(positions: Points, pixel: NDArray[np.float64]) -> _Triangles:
    """`pixel` is a pixel's height and width."""
    from scipy.spatial import Delaunay, QhullError  # slow to load, and the daemon imports this package for its gauge

    try:
        mesh = Delaunay(positions * pixel)
    except (QhullError, ValueError):  # too few cones, or all in a line
        return _Triangles(np.empty((0, 3), np.intp), np.empty((0, 2)), np.arange(len(positions)))
    first, second, third = (mesh.points @ [1, 1j])[mesh.simplices.T]
    side, other = second - first, third - first
    twice_area = (side.conj() * other).imag
    centres = first + (abs(side) ** 2 * other - abs(other) ** 2 * side) / (2j * np.where(twice_area, twice_area, 1e-12))
    return _Triangles(mesh.simplices, np.c_[centres.real, centres.imag] / pixel, mesh.convex_hull.ravel())


def measure_cells(positions: Points, area: Mask, pixel: NDArray[np.float64]) -> Cells:
    """The cells of cones in an `area`, in the units of `pixel`, a pixel's height and width."""
    count, (corners, centres, hull) = len(positions), _triangulate(positions, pixel)
    cone, centre = corners.ravel(), centres.repeat(3, 0)
    inside = (np.abs(centre + 0.5 - np.divide(area.shape, 2)) < np.divide(area.shape, 2)).all(1)
    for share in (0.5, 0.75, 1):  # on the way to a corner, a cell might cross a vessel
        inside &= area[cells_of(positions[cone] * (1 - share) + centre * share, area.shape, area.shape)]
    sides = np.bincount(cone, minlength=count)
    bound = (sides > 0) & (np.bincount(cone, ~inside, count) == 0)
    bound[hull] = False

    # In each triangle a cone's cell has a kite: the cone, the middles of its two edges, and the circle's centre.
    places = (positions * pixel) @ [1, 1j]
    ahead, behind = (places[np.roll(corners, turn, 1).ravel()] - places[cone] for turn in (-1, 1))
    spoke = (centre * pixel) @ [1, 1j] - places[cone]
    kites = ((ahead - behind).conj() * spoke).imag / 4 * np.sign((ahead.conj() * behind).imag)
    inter_cell = np.bincount(cone, abs(ahead), count) / sides.clip(1)
    return Cells(
        bound,
        nearest_distances(positions * pixel),
        np.where(bound, inter_cell, np.nan),
        np.where(bound, np.bincount(cone, kites, count), np.nan),
        (sides * bound).astype(np.int64),
    )


def cell_outlines(positions: Points, pixel: NDArray[np.float64]) -> list[Points]:
    """The corners of each cone's cell in order, in pixels. Only a bound cell's are complete."""
    corners, centres, _ = _triangulate(positions, pixel)
    cone, centre = corners.ravel(), centres.repeat(3, 0)
    order = np.lexsort((np.arctan2(*(centre - positions[cone]).T), cone))
    return np.split(centre[order], np.bincount(cone, minlength=len(positions)).cumsum()[:-1])


def nearest_distances(places: Points) -> NDArray[np.float64]:
    """From each place to the nearest other; NaN if there is none."""
    from scipy.spatial import KDTree

    if len(places) < 2:
        return np.full(len(places), np.nan)
    return np.asarray(KDTree(places, balanced_tree=False).query(places, 2)[0][:, 1])
