"""The shipped networks, through the processor."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ao_paper_test import li_roorda
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

import retinad
from retinad.models import network
from retinad.processors.registry import load_processor
from retinad.simulate import optics
from retinad.simulate.ao import ao_video
from retinad.simulate.cones import CONE_WIDTH, draw_spots, pack_cones

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
both_models = pytest.mark.parametrize("model", ["default", "fei2017"])


def restore(frame, **options):
    return retinad.restore(frame[None], "ao-cnn", **options)[0]


def photograph(rng, cones, spacing, rms_waves, noise, side=200):
    """A frame of `side` pixels, of cones placed on a canvas that is wider by the PSF's radius."""
    canvas = (side + 2 * optics.PSF_RADIUS,) * 2
    retina = 0.1 + draw_spots(rng, canvas, cones, rng.lognormal(0, 0.3, len(cones)), CONE_WIDTH * spacing)
    frame = optics.blur(retina, optics.point_spread(optics.loop_residual(rng, rms_waves), 0.35 * spacing))
    return frame + rng.normal(0, noise * frame.std(), frame.shape)


def share_found(image, places, spacing):
    places = places - optics.PSF_RADIUS
    places = places[((places > 6) & (places < len(image) - 7)).all(1)]
    found = li_roorda(image, min(4.5 / spacing, 1))
    return np.mean(KDTree(found).query(places)[0] < 0.3 * spacing)


@pytest.fixture(scope="module")
def frame():
    return next(ao_video(1, 120, 150))


@pytest.mark.parametrize("spacing", [5, 8, 12, 16])
def test_blurred_cones_come_back_and_lost_ones_do_not(spacing):
    rng, figures = np.random.default_rng(spacing), []
    for _ in range(4):
        sites = pack_cones(rng, (248, 248), spacing)
        lost = rng.random(len(sites)) < 0.06
        blurred = photograph(rng, sites[~lost], spacing, 0.16, 0.15)
        pairs = [(blurred, sites[~lost]), (restore(blurred), sites[~lost]), (restore(blurred), sites[lost])]
        figures.append([share_found(image, places, spacing) for image, places in pairs])
    before, after, refilled = np.mean(figures, 0)
    assert 1 - after < 0.5 * (1 - before)
    assert refilled < 0.15


@pytest.mark.parametrize("spacing", [4, 8, 14])
def test_a_band_without_cones_stays_smooth_in_a_noisy_frame(spacing):
    rng = np.random.default_rng(0)
    sites = pack_cones(rng, (248, 248), spacing)
    restored = restore(photograph(rng, sites[np.abs(sites[:, 0] - 124) > 35], spacing, 0.08, 0.5))
    texture = restored - ndimage.gaussian_filter(restored, spacing / 2)
    assert texture[85:115].std() < 0.1 * texture[:50].std()


def test_no_cones_are_drawn_from_pure_noise():
    noise = np.random.default_rng(0).normal(100, 10, (200, 200))
    assert restore(noise).std() < 0.1 * noise.std()


@settings(max_examples=20)
@given(st.integers(1, 130), st.integers(1, 130), st.sampled_from(["u1", "u2", "i2", "i4", "f4", "f8"]))
def test_any_size_and_depth_gives_a_finite_frame(rows, columns, dtype):
    frame = np.random.default_rng(rows).integers(0, 256, (rows, columns)).astype(dtype)
    restored = restore(frame)
    assert (restored.shape, restored.dtype) == (frame.shape, np.float32)
    assert np.isfinite(restored).all()
    np.testing.assert_array_equal(restored, restore(frame.astype(np.float32)))


@both_models
@settings(max_examples=5)
@given(st.floats(-8, 8), st.floats(-3, 10))
def test_the_output_is_in_the_inputs_units(model, frame, exponent, offset):
    gain, shift = 10.0**exponent, offset * 4000.5
    np.testing.assert_allclose(
        restore(gain * (frame + shift), model=model) / gain - shift, restore(frame, model=model), atol=2
    )


@both_models
def test_local_brightness_is_kept(model):
    frame = next(ao_video(1, 160, 320)) * np.linspace(0.3, 1.5, 320)
    before, after = (image.reshape(2, 80, 4, 80).mean((1, 3)) for image in (frame, restore(frame, model=model)))
    np.testing.assert_allclose(after, before, rtol=0.02)


@both_models
@pytest.mark.parametrize("level", [0, 255, np.nan])
def test_a_blank_frame_stays_as_it_is(model, level):
    np.testing.assert_array_equal(restore(np.full((40, 50), level), model=model), np.full((40, 50), level))


@pytest.mark.parametrize("filler", [0, np.nan])
def test_a_border_stays_blank_and_does_not_spoil_the_picture(frame, filler):
    rows, columns = np.indices(frame.shape)
    border = (columns < 30 + 0.2 * rows) | (rows == 119)
    restored = restore(np.where(border, filler, frame + 20_000.0))
    np.testing.assert_array_equal(restored[border], np.full(border.sum(), filler))
    assert np.corrcoef(restored[~border], restore(frame)[~border])[0, 1] > 0.97


@pytest.mark.parametrize(("model", "columns"), [("default", 2500), ("fei2017", 500)])
def test_tiling_changes_no_pixel(model, columns, monkeypatch):
    frame = next(ao_video(1, 48, columns))
    tiled = restore(frame, model=model)
    monkeypatch.setattr(network, "_MARGINS_PER_TILE", 5000)
    np.testing.assert_allclose(tiled, restore(frame, model=model), atol=0.02)


def test_threads_and_other_frames_change_no_pixel():
    frames = np.array(list(ao_video(6, 64, 80)))
    np.testing.assert_array_equal(retinad.restore(frames, "ao-cnn", threads=3), [restore(frame) for frame in frames])


def test_the_gauge_falls_when_the_focus_drifts(frame):
    processor = load_processor("ao-cnn", {})
    sharp, soft = (processor.gauges(processor.prepare(image)) for image in (frame, ndimage.gaussian_filter(frame, 2)))
    assert 0 < soft["sharpness"] < 0.7 * sharp["sharpness"]


@pytest.fixture(scope="module")
def paper_scores():
    """PSNR, SSIM and the negated cone error, on a small sample of the paper's test."""
    results = runpy.run_path(BENCHMARKS / "ao_paper_test.py")["paper_test"](["fei2017", "default"], 12, 2)
    return {name: rows.mean(0) * [1, 1, -1] for name, rows in results.items()}


@both_models
def test_each_model_improves_every_figure_of_the_papers_test(paper_scores, model):
    assert (paper_scores[model] > paper_scores["blurred"]).all()


def test_the_default_is_level_with_fei2017_on_the_papers_test(paper_scores):
    """`fei2017`, trained on this recipe alone, leads the full test by 0.0003 in SSIM and 0.03 in cone error."""
    psnr_db, ssim, cone_percent = paper_scores["default"] - paper_scores["fei2017"]
    assert psnr_db >= 0
    assert ssim >= -0.001
    assert cone_percent >= -0.2  # under one cone a frame; this small sample gives -0.14


def test_the_yardstick_figures_hold_on_real_images(data):
    scores = runpy.run_path(BENCHMARKS / "score_ao.py")["mean_score"](restore, data)
    assert scores["invented"] <= 0.10
    assert scores["refilled"] <= 0.15
    assert scores["raw_match"] >= 0.85
    assert scores["clean_dice"] >= 0.985
    assert scores["dice"] >= 0.945
    assert scores["count_error"] <= 6
