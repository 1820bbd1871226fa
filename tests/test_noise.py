import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from retinad.imaging.filters import blur, blurred_variance
from retinad.imaging.noise import FLOOR, _quantile, estimate_noise, measure_correlation
from retinad.simulate.oct import oct_truth


def white(shape=(256, 512), seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("level", [0.01, 0.03, 0.12])
def test_layers_do_not_pass_for_noise(level):
    image = next(oct_truth(1, 448, 896)) / 256 + level * white((448, 896))
    assert estimate_noise(image).typical ** 0.5 == pytest.approx(level, rel=0.06)
    assert measure_correlation(image).smooth < 1.5


def test_the_level_follows_the_brightness():
    brightness = np.linspace(0.2, 0.8, 256, dtype=np.float32)[:, None].repeat(512, axis=1)
    noise = estimate_noise(brightness + 0.1 * brightness * white())
    levels = np.sqrt(noise.variances[((brightness - noise.darkest) * noise.per_step).clip(0, 63).astype(int)])
    np.testing.assert_allclose(levels[20:-20], 0.1 * brightness[20:-20], rtol=0.08)


@pytest.mark.parametrize("sigmas", [(0, 0), (0.6, 0), (1, 0), (0, 1), (1, 1), (1.5, 1.5)])
def test_correlated_noise_is_rated_by_what_smoothing_leaves_of_it(sigmas):
    noise = 0.1 * ndimage.gaussian_filter(white(), sigmas)
    left = blur(noise, (2.5, 2.5), "test").var()
    predicted = estimate_noise(noise).typical * measure_correlation(noise).smooth * blurred_variance((2.5, 2.5))
    assert (predicted / left) ** 0.5 == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("sigmas", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_a_pixels_level_allows_for_correlation(sigmas):
    noise = 0.1 * ndimage.gaussian_filter(white(), sigmas)
    level = (estimate_noise(noise).typical * measure_correlation(noise).pixel) ** 0.5
    assert level == pytest.approx(noise.std(), rel=0.15)


def test_blank_areas_are_left_out():
    image = 0.5 + 0.05 * white()
    assert not estimate_noise(image).has_blanks
    image[:100], image[200:] = 0, 1
    noise = estimate_noise(image)
    assert noise.has_blanks
    assert noise.typical**0.5 == pytest.approx(0.05, rel=0.05)


def test_a_constant_image_has_no_noise():
    image = np.full((32, 64), 0.3, np.float32)
    assert (estimate_noise(image).typical, *measure_correlation(image)) == (FLOOR, 1, 1)


def test_the_expected_share_of_an_average_is_divided_out():
    share = np.ones((128, 256), np.float32)
    share[:, 64:] = 0.2
    image = 0.1 * white() * np.sqrt(share).repeat(2, axis=0).repeat(2, axis=1)
    assert estimate_noise(image, share).typical ** 0.5 == pytest.approx(0.1, rel=0.03)


@given(st.lists(st.integers(0, 20), min_size=1, max_size=200), st.sampled_from([0, 0.2, 0.5, 0.995]))
def test_quantile_equals_sorting(values, share):
    assert _quantile(np.array(values, np.float32), share) == sorted(values)[int(share * len(values))]
