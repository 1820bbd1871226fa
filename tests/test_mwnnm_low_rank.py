import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

from retinad.kernels.backend import CPU
from retinad.processors.mwnnm import low_rank, thesis
from retinad.processors.mwnnm.low_rank import GROUP, PIXELS


def group_with(singular_values, rng, orders=range(GROUP)):
    """From patch to patch, the components change like mixtures of the cosines of these orders."""
    cosines = scipy.fft.dct(np.eye(GROUP), axis=0, norm="ortho")[orders]
    left, right = (np.linalg.qr(rng.standard_normal((size, len(singular_values))))[0] for size in (len(orders), PIXELS))
    return cosines.T @ left * singular_values @ right.T


def shrink(group, noise_level):
    work, estimate = np.empty((low_rank.WORK_ROWS, GROUP), np.float32), np.zeros((GROUP, PIXELS), np.float32)
    rank = low_rank.shrink_singular_values(group.astype(np.float32), np.float32(noise_level**2), work, estimate)
    return rank, estimate


def test_the_thesis_shrinks_each_singular_value_by_its_weight():
    group = group_with([100, 20, 9, 3], np.random.default_rng(0)).T
    weights = 2 * np.sqrt(2) * np.sqrt(64) / np.sqrt(np.array([100, 20, 9]) ** 2 - 64)
    expected = [*([100, 20, 9] - weights), 0]
    np.testing.assert_allclose(np.linalg.svdvals(thesis.shrink_singular_values(group, 1))[:4], expected, atol=1e-9)


SMOOTH = st.tuples(st.lists(st.floats(12, 2000), min_size=1, max_size=4), st.just(range(4)))
STRONG = st.tuples(st.lists(st.floats(200, 2000), min_size=1, max_size=7), st.just(range(GROUP)))


@given(SMOOTH | STRONG, st.integers(0, 2**16), st.sampled_from([1, 0.01, 1e-6]))
def test_the_fast_shrinkage_agrees_with_an_exact_svd(components, seed, scale):
    (singular_values, orders), rng = components, np.random.default_rng(seed)
    group = scale * (group_with(singular_values, rng, orders) + 0.6 * rng.standard_normal((GROUP, PIXELS)))
    exact = thesis.shrink_singular_values(group.T, scale).T
    rank, estimate = shrink(group, scale)
    assert rank == len(singular_values)
    assert np.sqrt(np.mean((estimate - exact) ** 2)) < 0.1 * scale


def test_a_faint_comb_is_dropped_where_a_layer_as_faint_survives():
    rng = np.random.default_rng(0)
    assert [shrink(group_with([14], rng, [order]), 1)[0] for order in (0, GROUP - 1)] == [1, 0]


def test_noise_alone_has_rank_zero():
    rng = np.random.default_rng(0)
    assert {shrink(rng.standard_normal((GROUP, PIXELS)), 1.6)[0] for _ in range(50)} == {0}
    assert shrink(np.zeros((GROUP, PIXELS)), 1)[0] == 0


@pytest.mark.parametrize("slope", [0, 0.25, -0.375])
def test_a_group_follows_a_sloping_layer(slope):
    rows, columns = np.indices((40, 48))
    guide = np.exp(-(((rows - 20 - slope * (columns - 20)) / 2) ** 2)).astype(np.float32)
    tops = np.empty((1, GROUP), np.float32)
    low_rank.match_patches(guide, 16, 8, np.float32(0), tops)
    assert np.abs(tops[0] - 16 - slope * (np.arange(GROUP) - GROUP // 2)).max() <= 0.65


def test_without_noise_the_patches_add_up_to_the_image():
    rows, columns = np.indices((64, 128))
    image = (np.sin((rows + 0.3 * columns) / 2) + np.cos(columns / 3)).astype(np.float32)
    restored = low_rank.denoise(image.copy(), np.full((32, 64), 1e-6, np.float32), CPU)
    np.testing.assert_allclose(restored[12:-12, 16:-16], image[12:-12, 16:-16], atol=0.01)
