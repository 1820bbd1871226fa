import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from retinad.imaging.oct.b_scan import prepare_b_scan
from retinad.imaging.oct.cosines import BAND_MEANS
from retinad.imaging.oct.grid import cell_means, pad
from retinad.imaging.oct.noise import FLOOR, estimate_noise
from retinad.imaging.oct.rules import load_fitted
from retinad.imaging.oct.survey import quantile
from retinad.simulate.oct import oct_truth

LAYERS = next(oct_truth(1, 448, 896)) / 256


def white(shape=(256, 512), seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def noise_of(image):
    return estimate_noise(*pad(image))


@pytest.mark.parametrize("level", [0.01, 0.03, 0.12])
def test_layers_do_not_pass_for_noise(level):
    noise = noise_of(LAYERS + level * white(LAYERS.shape))
    assert noise.typical**0.5 == pytest.approx(level, rel=0.06)
    assert noise.coarse < 1.5


def test_texture_does_not_pass_for_noise():
    texture = ndimage.gaussian_filter(white(LAYERS.shape, 1), 1.3)
    noise = noise_of(LAYERS + 0.03 * texture / texture.std() + 0.02 * white(LAYERS.shape))
    assert noise.typical**0.5 == pytest.approx(0.02, rel=0.12)
    assert noise.coarse < 1.5


def test_the_level_follows_the_brightness():
    brightness = np.linspace(0.2, 0.8, 256, dtype=np.float32)[:, None].repeat(512, axis=1)
    noise = noise_of(brightness + 0.1 * brightness * white())
    levels = np.sqrt(noise.variances[noise.steps(cell_means(brightness))])
    np.testing.assert_allclose(levels[5:-5], 0.1 * cell_means(brightness)[5:-5], rtol=0.08)


@pytest.mark.parametrize("sigmas", [(0, 0), (0.6, 0), (1, 0), (0, 1), (1, 1), (1.5, 1.5)])
def test_the_spectrum_of_correlated_noise_is_measured_beside_layers(sigmas):
    grain = ndimage.gaussian_filter(white(LAYERS.shape), sigmas)
    grain *= 0.1 / grain.std()
    true = np.square(fft.dctn(grain.reshape(56, 8, 112, 8), axes=(1, 3), norm="ortho")).mean(axis=(0, 2)).ravel()
    noise = noise_of(LAYERS + grain)
    np.testing.assert_allclose(
        np.sqrt(noise.typical * noise.spectrum @ BAND_MEANS), np.sqrt(true @ BAND_MEANS), rtol=0.15
    )
    assert noise.typical**0.5 == pytest.approx(0.1, rel=0.1)


def test_blank_areas_are_left_out():
    image = 0.5 + 0.05 * white()
    assert prepare_b_scan(image, load_fitted()).blanks is None
    image[:100], image[200:] = 0, 1
    assert prepare_b_scan(image, load_fitted()).noise_level == pytest.approx(0.05, rel=0.05)


def test_a_constant_image_has_no_noise():
    noise = noise_of(np.full((32, 64), 0.3, np.float32))
    assert (noise.typical, noise.coarse) == (FLOOR, 1)


@pytest.mark.parametrize(("draw", "share_left"), [("standard_normal", 1), ("standard_exponential", 0.72)])
def test_taking_out_the_skew_lowers_speckle_and_keeps_the_brightness(draw, share_left):
    noise = getattr(np.random.default_rng(0), draw)(LAYERS.shape)
    noise = np.log(noise) if noise.min() > 0 else noise
    noise = 0.08 * (noise - noise.mean()) / noise.std()
    b_scan = prepare_b_scan(LAYERS + noise, load_fitted())
    left = b_scan.pixels[b_scan.inside] * b_scan.unit - LAYERS
    assert left.var() / noise.var() == pytest.approx(share_left, abs=0.04)
    for band in (LAYERS < 0.25, LAYERS > 0.5):
        assert left[band].mean() == pytest.approx(noise[band].mean(), abs=0.002)


@given(st.lists(st.integers(0, 20), min_size=1, max_size=200), st.sampled_from([0, 0.2, 0.5, 0.995]))
def test_quantile_equals_sorting(values, share):
    assert quantile(np.array(values, np.float32), share) == sorted(values)[int(share * len(values))]
