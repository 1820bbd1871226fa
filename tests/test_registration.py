import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from retinad.imaging.oct.b_scan import prepare_b_scan
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.registration import Motion, find_landmarks, register, similarity
from retinad.imaging.oct.rules import load_fitted
from retinad.imaging.oct.warp import subtract_aligned
from retinad.simulate.oct import SPECKLE_LEVEL, oct_truth, speckle

CLEAN = next(oct_truth(1, 320, 640))
ACROSS = np.linspace(-1, 1, 640)


def seen(clean, seed, level=SPECKLE_LEVEL):
    return prepare_b_scan(speckle(clean, np.random.default_rng(seed), level), load_fitted())


def moved(axial, lateral):
    """What lay at (row, column) comes to lie at (row + axial[column], column + lateral)."""
    rows, columns = np.indices(CLEAN.shape)
    source = np.clip(columns - lateral, 0, 639)
    return ndimage.map_coordinates(CLEAN, (rows - np.interp(source, columns[0], axial), source), mode="nearest")


def errors(axial, lateral, level):
    target, other = seen(CLEAN, 0, level), seen(moved(axial, lateral), 1, level)
    motion = register(target.landmarks, other.landmarks, other.unit / target.unit)
    return (motion.axial[target.inside[1]] - axial)[48:-48], motion.lateral - lateral


@pytest.mark.parametrize("lateral", [0, 5, -12, 40])
@pytest.mark.parametrize(
    "axial",
    [0 * ACROSS, 0 * ACROSS - 45, 20 * ACROSS + 3, 6 * np.sin(7 * ACROSS)],
    ids=["still", "jump", "tilt", "tremor"],
)
def test_motion_is_recovered(axial, lateral):
    axial_error, lateral_error = errors(axial, lateral, SPECKLE_LEVEL)
    assert abs(lateral_error) <= 1
    assert np.sqrt(np.mean(axial_error**2)) < 0.9
    assert np.abs(axial_error).max() < 2.5


@pytest.mark.parametrize(("axial", "lateral"), [(0.25, -0.5), (-3.6, 1.3), (7.45, -2.75), (0, 9.4)])
def test_motion_is_found_to_a_fraction_of_a_pixel(axial, lateral):
    axial_error, lateral_error = errors(axial + 1.5 * ACROSS, lateral, level=10)
    assert abs(lateral_error) < 0.2
    assert np.sqrt(np.mean(axial_error**2)) < 0.12


def alike(target, other):
    gain, noise = other.unit / target.unit, target.noise.typical * target.noise.coarse
    return similarity(target.landmarks, other.landmarks, register(target.landmarks, other.landmarks, gain), gain, noise)


def test_similarity_tells_a_neighbour_from_a_blink_or_another_scene():
    target, dark = seen(CLEAN, 0), np.full_like(CLEAN, 52)
    assert alike(target, seen(moved(9 * ACROSS, 0), 1)) > 0.9
    with_larger_unit = speckle(CLEAN, np.random.default_rng(1)).astype(float)
    with_larger_unit[5, 5] = 1000
    assert alike(target, prepare_b_scan(with_larger_unit, load_fitted())) > 0.9
    assert alike(target, seen(dark, 1)) < 0.4
    assert alike(target, seen(CLEAN[::-1], 1)) < 0.65
    assert alike(seen(dark, 0), seen(dark, 1)) > 0.9


def test_frames_without_landmarks_stay_put():
    flat = find_landmarks(np.zeros((24, 48), np.float32))
    motion = register(flat, flat)
    assert motion.lateral == 0
    assert not motion.axial.any()


@given(st.floats(-12, 12), st.floats(-0.12, 0.12), st.floats(-30, 30))
def test_subtract_aligned_is_exact_for_a_cubic_and_marks_what_it_did_not_see(lateral, slope, offset):
    def surface(rows, columns):
        return (rows / 20) ** 3 - (columns / 50) ** 3 + rows * columns / 900

    rows, columns = np.indices((24, 64))
    target, axial = np.random.default_rng(0).random((24, 64), np.float32), np.float32(offset + slope * columns[0])
    difference, sums = np.full_like(target, np.nan), np.full((6, 64), np.nan, np.float32)
    subtract_aligned(surface(rows, columns).astype(np.float32), Motion(axial, lateral, 0), 2, target, difference, sums)
    np.testing.assert_allclose(sums, difference.reshape(6, 4, 64).sum(axis=1), rtol=1e-6, atol=1e-5)
    rows, columns, was_seen = rows + axial, columns + lateral, difference != UNSEEN
    np.testing.assert_allclose(difference[was_seen], (2 * surface(rows, columns) - target)[was_seen], atol=1e-4)
    assert was_seen[(rows >= 3) & (rows <= 20) & (columns >= 9) & (columns <= 54)].all()
    assert not was_seen[(rows < 0) | (rows > 23) | (columns < 0) | (columns > 63)].any()
