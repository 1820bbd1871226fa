import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinad.imaging.oct import low_rank
from retinad.imaging.oct.grid import pad
from retinad.imaging.oct.low_rank import GROUP, PIXELS, SPACING, match_patches, shrink_singular_values
from retinad.imaging.oct.rules import load_fitted
from retinad.kernels.compiler import kernel
from retinad.processors.mwnnm import thesis


def group_with(singular_values, rng):
    left, right = (np.linalg.qr(rng.standard_normal((size, len(singular_values))))[0] for size in (GROUP, PIXELS))
    return left * singular_values @ right.T


@kernel
def shrunk(group, strength, knee):
    change = np.empty_like(group)
    shrink_singular_values(group, strength, knee, change)
    return group + change


@kernel
def matched(pilot, row, left):
    tops = np.empty((1, GROUP), np.float32)
    match_patches(pilot, row, left, np.float32(0), tops)
    return tops[0]


def test_the_thesis_shrinks_each_singular_value_by_its_weight():
    group = group_with([100, 20, 9, 3], np.random.default_rng(0)).T
    weights = 2 * np.sqrt(2) * np.sqrt(64) / np.sqrt(np.array([100, 20, 9]) ** 2 - 64)
    expected = [*([100, 20, 9] - weights), 0]
    np.testing.assert_allclose(np.linalg.svdvals(thesis.shrink_singular_values(group, 1))[:4], expected, atol=1e-9)


@given(st.lists(st.floats(0, 30), min_size=1, max_size=GROUP), st.integers(0, 2**16), st.sampled_from([1, 0.01, 1e-6]))
def test_the_fast_shrinkage_agrees_with_an_exact_svd(singular_values, seed, scale):
    group, strength, knee = scale * group_with(singular_values, np.random.default_rng(seed)), 0.9, 4 * scale**2
    left, singular, right = np.linalg.svd(group, full_matrices=False)
    exact = left * (singular - strength * knee * singular / (singular**2 + knee)) @ right
    fast = shrunk(group.astype(np.float32), np.float32(strength), np.float32(knee))
    np.testing.assert_allclose(fast, exact, atol=0.005 * scale)


@pytest.mark.parametrize("slope", [0, 0.1, -0.25])
def test_a_group_follows_a_sloping_layer(slope):
    rows, columns = np.indices((40, 48))
    pilot = np.exp(-(((rows - 20 - slope * (columns - 20)) / 2) ** 2)).astype(np.float32)
    assert np.abs(matched(pilot, 16, 0) - 16 - slope * SPACING * (np.arange(GROUP) - GROUP // 2)).max() <= 0.65


def refined(image, variance):
    pixels, inside = pad(image)
    out, cells = np.empty_like(pixels), np.full(np.floor_divide(pixels.shape, 4), variance, np.float32)
    low_rank.refine(pixels, cells, load_fitted().low_rank, out)
    return out[inside]


def test_without_noise_nothing_changes():
    rows, columns = np.indices((64, 128))
    image = np.sin((rows + 0.3 * columns) / 2) + np.cos(columns / 3)
    np.testing.assert_allclose(refined(image, 1e-6), image, atol=1e-4)


def test_what_the_pilot_left_of_the_noise_goes_and_a_layer_stays():
    layer = np.exp(-(((np.indices((64, 128))[0] - 30) / 2) ** 2))
    left_over = 0.05 * np.random.default_rng(0).standard_normal(layer.shape)
    restored = refined(layer + left_over, 1)
    assert (restored - layer).std() < 0.5 * left_over.std()
    assert restored[30].mean() > 0.9
