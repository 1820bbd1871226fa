"""Put frames in order by their positions, or else by their numbers, as DICOM gives them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.formats.numbering import counted
from retinad.frames import limits
from retinad.frames.geometry import Geometry
from retinad.frames.sequence import Slot

Depths = NDArray[np.floating[Any]]
SLACK = 0.2  # of the pitch, by which a position may be off its grid
DECIMALS = 5  # of a millimetre, beyond which positions are the same


def arranged(slots: Sequence[Slot], geometry: Geometry) -> tuple[list[int], Geometry] | None:
    """Each frame's index, and the geometry with what the positions tell. None if the frames give no order."""
    numbers = [slot.number for slot in slots if slot.number is not None]
    is_numbered = len(set(numbers)) == len(slots)
    order = np.argsort(numbers) if is_numbered else np.arange(len(slots))
    depths = _depths([slots[row] for row in order])
    levels = np.unique([] if depths is None else depths)
    pitch_um = None
    if depths is not None and len(levels) == len(slots):
        if is_numbered and (np.diff(depths) < 0).all():  # acquired the other way round
            depths = -depths
        order = order[np.argsort(depths)]
        places, pitch_um = _on_grid(np.sort(depths))
    elif not is_numbered:
        return None
    else:
        places = counted(sorted(numbers)) or list(range(len(slots)))
        if depths is not None and len(levels) > 1 and places[-1] == len(slots) - 1:
            geometry, pitch_um = _with_groups(depths, len(levels), geometry)
    if depths is not None:
        spacing_um = (pitch_um, *geometry.spacing_um[1:])
        geometry = replace(geometry, spacing_um=spacing_um, video=geometry.video if len(levels) == 1 else False)
    return np.array(places)[np.argsort(order)].tolist(), geometry


def _depths(slots: Sequence[Slot]) -> Depths | None:
    """How far along their common normal the frames lie. None unless they are parallel, as a star's are not."""
    if len(slots) < 2 or any(len(slot.position_mm) != 3 for slot in slots):
        return None
    offsets = np.array([slot.position_mm for slot in slots]) - slots[0].position_mm
    if all(len(slot.orientation) == 6 for slot in slots):
        directions = np.array([slot.orientation for slot in slots])
        if np.ptp(directions, axis=0).max() > 1e-3:
            return None
        normal = np.cross(directions[0, :3], directions[0, 3:])
        if np.abs(offsets @ normal).max() > 10**-DECIMALS:
            return np.asarray(np.round(offsets @ normal, DECIMALS))
    farthest = offsets[np.argmax(np.linalg.norm(offsets, axis=1))]
    if not farthest.any():  # some writers fill in one position for all
        return None
    line = farthest / np.linalg.norm(farthest) * np.sign(farthest[np.argmax(np.abs(farthest))])
    is_straight = np.abs(offsets - np.outer(offsets @ line, line)).max() < 0.05 * np.linalg.norm(farthest)
    return np.round(offsets @ line, DECIMALS) if is_straight else None


def _on_grid(depths: Depths) -> tuple[list[int], float | None]:
    """The places of rising depths on an even grid, and its pitch in micrometres. Uneven ones have no pitch."""
    gaps = np.diff(depths)
    steps = gaps / gaps[gaps < 1.5 * gaps.min()].mean()
    whole = np.rint(steps)
    is_regular = 2 * (whole == 1).sum() >= len(gaps) or 2 * len(depths) > whole.sum()
    if (np.abs(steps - whole) > SLACK).any() or not is_regular or whole.sum() >= limits.SCAN_FRAMES:
        return list(range(len(depths))), None
    return [0, *np.cumsum(whole, dtype=int).tolist()], round(float(1000 * gaps.sum() / whole.sum()), 4)


def _with_groups(depths: Depths, positions: int, geometry: Geometry) -> tuple[Geometry, float | None]:
    """Positions that come again are repeats if they do so at once, and else volumes in time."""
    visits, rest = divmod(len(depths), positions)
    if not rest and visits <= limits.REPEATS and not np.ptp(depths.reshape(positions, visits), axis=1).any():
        geometry, sweep = replace(geometry, repeats=visits), depths[::visits]
    elif (depths == np.resize(depths[:positions], len(depths))).all() and not rest:
        geometry, sweep = replace(geometry, frames_per_volume=positions), depths[:positions]
    else:
        return geometry, None
    places, pitch_um = _on_grid(np.sort(sweep))
    is_in_order = abs(np.sign(np.diff(sweep)).sum()) == positions - 1
    return geometry, pitch_um if is_in_order and places[-1] == positions - 1 else None
