import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from retinad.imaging.registration import OUTSIDE, Motion, find_landmarks, register, similarity, subtract_aligned
from retinad.simulate.oct import SPECKLE_LEVEL, oct_truth, speckle

CLEAN = next(oct_truth(1, 320, 640))
ACROSS = np.linspace(-1, 1, 640)


def seen(clean, seed):
    return find_landmarks(speckle(clean, np.random.default_rng(seed)).astype(np.float32))


def moved(axial, lateral):
    """What lay at (row, column) comes to lie at (row + axial[column], column + lateral)."""
    rows, columns = np.indices(CLEAN.shape)
    source = np.clip(columns - lateral, 0, 639)
    return ndimage.map_coordinates(CLEAN, (rows - axial[source], source), order=1, mode="nearest")


@pytest.mark.parametrize("lateral", [0, 5, -12, 40])
@pytest.mark.parametrize(
    "axial",
    [0 * ACROSS, 0 * ACROSS - 45, 20 * ACROSS + 3, 6 * np.sin(7 * ACROSS)],
    ids=["still", "jump", "tilt", "tremor"],
)
def test_motion_is_recovered(axial, lateral):
    motion = register(seen(CLEAN, 0), seen(moved(axial, lateral), 1))
    assert abs(motion.lateral - lateral) <= 1
    error = (motion.axial - axial)[48:-48]
    assert np.sqrt(np.mean(error**2)) < 0.9
    assert np.abs(error).max() < 2.5


def alike(target, other, gain=1):
    return similarity(target, other, register(target, other), gain, 1.25 * SPECKLE_LEVEL**2)


def test_similarity_tells_a_neighbour_from_a_blink_or_another_scene():
    target, dark = seen(CLEAN, 0), np.full_like(CLEAN, 52)
    assert alike(target, seen(moved(9 * ACROSS, 0), 1)) > 0.9
    assert alike(target, find_landmarks(seen(CLEAN, 1).image / 4), gain=4) > 0.9
    assert alike(target, seen(dark, 1)) < 0.4
    assert alike(target, seen(CLEAN[::-1], 1)) < 0.65
    assert alike(seen(dark, 0), seen(dark, 1)) > 0.9


def test_frames_without_landmarks_stay_put():
    flat = find_landmarks(np.zeros((20, 48), np.float32))
    motion = register(flat, flat)
    assert motion.lateral == 0
    assert not motion.axial.any()


@given(st.integers(-12, 12), st.floats(-0.5, 0.5), st.integers(-30, 30))
def test_subtract_aligned_equals_plain_indexing(lateral, slope, offset):
    target, other = np.random.default_rng(0).random((2, 24, 64), np.float32)
    axial = np.rint(offset + slope * np.arange(64)).astype(np.int64)
    axial[36:] = axial[36]  # the last 16 columns that both frames have move as one
    difference, cells = np.full_like(target, np.nan), np.full((12, 32), np.nan, np.float32)
    subtract_aligned(other, Motion(axial, lateral, 0), 2, target, difference, cells)
    rows, columns = np.indices(target.shape)
    rows, columns = rows + axial, columns + lateral
    exists = (rows >= 0) & (rows < 24) & (columns >= 0) & (columns < 64)
    expected = np.where(exists, 2 * other[rows.clip(0, 23), columns.clip(0, 63)] - target, OUTSIDE)
    np.testing.assert_allclose(difference, expected, atol=1e-6)
    np.testing.assert_allclose(cells, expected.reshape(12, 2, 32, 2).mean(axis=(1, 3)), rtol=1e-6, atol=1e-6)
