"""blind-deconv improves a blurred mosaic, and holds back where a frame shows no blur."""

import ao_paper_test
import numpy as np
import pytest
import score_ao
from scipy import ndimage

import retinad
from retinad.quality import psnr
from retinad.simulate.ao import paper_exposure
from retinad.simulate.cones import healthy_mosaic
from retinad.simulate.fundus import fundus_scene
from retinad.simulate.oct import oct_truth, oct_volume
from retinad.simulate.optics import Rig


def restored(frames, **settings):
    return retinad.restore(frames, "blind-deconv", threads=1, **settings)


def mosaic(eccentricity_mm=1.0, side=128):
    return healthy_mosaic(np.random.default_rng(0), (side, side), eccentricity_mm, Rig())


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_it_beats_its_input_on_the_papers_test(seed, monkeypatch):
    monkeypatch.setattr(ao_paper_test, "SEED", seed)
    before, after = ao_paper_test.paper_test(["blind-deconv"], 5, 3).values()
    assert (after[:, :2] > before[:, :2]).all()
    assert after[:, 0].mean() > before[:, 0].mean() + 5
    assert after[:, 2].mean() <= before[:, 2].mean()


@pytest.mark.parametrize("sharp", [mosaic(0.5).image, mosaic(1.5).image, mosaic().image + 0.5, fundus_scene(side=128)])
def test_a_sharp_image_is_only_denoised(sharp):
    span = np.ptp(sharp)
    assert psnr(restored(sharp), sharp, span) > 40
    noisy = sharp + np.random.default_rng(0).normal(0, 0.02 * span, (3, *sharp.shape))
    for neighbours in (0, 1):
        assert psnr(restored(noisy, neighbours=neighbours)[1], sharp, span) > psnr(noisy[1], sharp, span)


def test_noise_grows_no_cones():
    rng = np.random.default_rng(0)
    noise = rng.normal(100, 10, (128, 128))
    assert score_ao.texture(restored(noise)).std() < 0.1 * noise.std()
    smoothed = ndimage.gaussian_filter(noise, 1.5)
    assert restored(smoothed).std() < 1.01 * smoothed.std()
    assert score_ao.invented(restored, mosaic(side=150).image + 0.2, rng) < 0.15


def test_a_b_scan_comes_no_further_from_its_truth():
    scan, truth = next(oct_volume(1, 160, 192)), next(oct_truth(1, 160, 192))
    assert psnr(restored(scan), truth, 255) > psnr(scan, truth, 255)


def test_a_blurred_photograph_is_sharpened():
    sharp = fundus_scene(side=128)
    frame = ndimage.gaussian_filter(sharp, 1.5) + np.random.default_rng(0).normal(0, 0.5, sharp.shape)
    assert psnr(restored(frame), sharp, 255) > psnr(frame, sharp, 255) + 2


def test_padding_stays_blank_and_does_not_hide_the_blur():
    frame, ideal = paper_exposure(np.random.default_rng(0), mosaic(side=176), Rig())
    result = restored(np.pad(frame, 20))
    assert not result[:20].any()
    assert psnr(result[20:-20, 20:-20], ideal, 1) > psnr(frame, ideal, 1) + 3
