import io
import json
from contextlib import redirect_stdout

import numpy as np
import pytest
import tifffile
import typer
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import metrics

from retinad import quality
from retinad.cli.quality import quality as quality_command
from retinad.errors import InputError, UsageError
from retinad.simulate import optics
from retinad.simulate.cones import healthy_mosaic

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def mosaic():
    return healthy_mosaic(np.random.default_rng(0), (304, 304), 0.6, optics.Rig()).crop(0, 0, 304)


def inner_count(mosaic):
    """The cones that do not peak on the outermost pixels."""
    return len(mosaic.crop(1, 1, 302).cones)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@given(seeds, st.integers(11, 40), st.integers(11, 40))
def test_psnr_and_ssim_agree_with_scikit_image(seed, rows, columns):
    reference, other = np.random.default_rng(seed).integers(0, 256, (2, rows, columns), np.uint8)
    image = reference // 2 + other // 2
    assert quality.psnr(image, reference) == pytest.approx(metrics.peak_signal_noise_ratio(reference, image))
    expected = metrics.structural_similarity(image, reference, gaussian_weights=True, use_sample_covariance=False)
    assert quality.ssim(image, reference) == pytest.approx(expected)


@given(seeds, st.floats(0.01, 100))
def test_xcor_is_symmetric_and_ignores_gain(seed, gain):
    first, second = np.random.default_rng(seed).random((2, 9, 9))
    assert quality.xcor(gain * first, first) == pytest.approx(1)
    assert quality.xcor(gain * first, second) == pytest.approx(quality.xcor(second, first))
    assert quality.xcor(first, second) < 1


def test_msr_and_cnr_of_known_regions():
    image = np.array([[9, 11, 9, 11], [1, 7, 1, 7]], np.uint8)
    assert quality.msr(image, np.s_[:1, :]) == quality.msr(image, image > 8) == 10
    assert quality.cnr(image, np.s_[:1, :], np.s_[1:, :]) == pytest.approx(6 / np.sqrt(5))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: quality.psnr(noise((4, 4)), noise((4, 5))), "shape"),
        (lambda: quality.psnr(noise((4, 4)), np.ones((4, 4))), "data range"),
        (lambda: quality.ssim(noise((4, 4)), noise((4, 4))), "11 pixels"),
        (lambda: quality.xcor(np.zeros((4, 4)), noise((4, 4))), "all zero"),
        (lambda: quality.find_cones(noise((2, 9, 9))), "2-D"),
        (lambda: quality.power_spectrum(np.full((9, 9), np.nan)), "NaN"),
        (lambda: quality.msr(noise((4, 4)), np.s_[0:9, 0:2]), "outside"),
        (lambda: quality.msr(noise((4, 4)), np.s_[3:1, 0:2]), "2 pixels"),
        (lambda: quality.msr(np.ones((4, 4)), np.s_[:, :]), "same value"),
    ],
)
def test_what_cannot_be_measured_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_the_spectrum_of_white_noise_is_its_variance():
    assert np.median(quality.power_spectrum(3 * noise((200, 301))).power) == pytest.approx(9, rel=0.05)


def test_the_spectrum_of_a_mosaic_peaks_near_its_row_spacing(mosaic):
    frequency, power = quality.power_spectrum(mosaic.image)
    assert 0.8 < 1 / frequency[power.argmax()] / mosaic.spacing < 1  # the rows of a perfect lattice are 0.87 apart


def defocused(mosaic, rms_waves):
    return optics.blur(mosaic.image, optics.point_spread(optics.defocus(rms_waves), 2.9))


def test_sharpness_falls_with_defocus(mosaic):
    readings = [quality.sharpness(defocused(mosaic, rms) + 0.02 * noise((256, 256))) for rms in np.arange(5) * 0.06]
    assert np.all(np.diff(readings) < 0)
    assert readings[-1] < 0.7 * readings[0]


def test_sharpness_is_not_fooled_by_noise_or_brightness(mosaic):
    frame = defocused(mosaic, 0.18)
    reading = quality.sharpness(frame)
    assert quality.sharpness(900 * frame + 30_000) == pytest.approx(reading, abs=0.001)
    assert quality.sharpness(frame + frame.std() * noise(frame.shape)) == pytest.approx(reading, abs=0.03)


@pytest.mark.parametrize("seed", range(8))
def test_noise_does_not_pass_for_detail_in_a_frame_far_out_of_focus(mosaic, seed):
    frame = defocused(mosaic, 0.6)
    assert quality.sharpness(frame + 2.5 * frame.std() * noise(frame.shape, seed)) <= quality.sharpness(frame) + 0.1


@given(seeds, st.integers(1, 300), st.integers(1, 300))
def test_noise_alone_has_no_sharpness(seed, rows, columns):
    assert quality.sharpness(noise((rows, columns), seed)) == 0


def two_way_scan(view, seed):
    """Odd rows lag, each column has its own offset, and a slow amplifier spreads the noise along the rows."""
    frame = view.copy()
    frame[1::2] = np.roll(view[1::2], 6, 1)
    return frame + 0.003 * noise(256, 99) + 0.05 * ndimage.gaussian_filter1d(noise((256, 256), seed), 1.5)


@pytest.mark.parametrize("seed", range(4))
def test_sharpness_tells_a_blink_from_a_frame_whose_rows_disagree(mosaic, seed):
    assert quality.sharpness(two_way_scan(defocused(mosaic, 0.15), seed)) > 0.1
    assert quality.sharpness(two_way_scan(np.zeros((256, 256)), seed)) == 0


def test_sharpness_sees_no_blink_in_a_faint_real_video(data):
    frames = tifffile.imread(data / "ao-second-rig.tif")
    assert all(0.1 < quality.sharpness(frame) < 0.4 for frame in frames)
    shuffled = np.random.default_rng(0).permutation(frames, axis=1)  # keeps the noise and the scanner's pattern
    assert not any(map(quality.sharpness, shuffled))


def test_a_name_in_a_plot_is_not_read_as_mathematics(tmp_path, mosaic):
    quality.save_spectra(tmp_path / "spectra.png", {r"_eye $\nothing{$": mosaic.image})
    assert (tmp_path / "spectra.png").stat().st_size


def run_quality(*arguments):
    app = typer.Typer()
    app.command()(quality_command)
    with redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


@pytest.fixture
def files(tmp_path, mosaic):
    np.save(tmp_path / "stack.npy", [mosaic.image + 0.1 * noise(mosaic.image.shape), mosaic.image])
    np.save(tmp_path / "ideal.npy", mosaic.image)
    return tmp_path


def test_the_command_gives_every_figure_and_picture(files, mosaic):
    output = run_quality(
        *(files / "stack.npy", "--frame", 1, "--reference", files / "ideal.npy", "--json", "--pixel-um", 0.75),
        *("--true-count", inner_count(mosaic)),
        *("--overlay", files / "cones.png", "--spectrum", files / "spectrum.png"),
    )
    figures = json.loads(output)
    assert figures["psnr_db"] is None  # infinite, which JSON cannot say
    assert figures["ssim"] == figures["xcor"] == pytest.approx(1)
    in_regions = run_quality(files / "ideal.npy", "--json", "--region", "0:20,0:30", "--background", "50:90,50:90")
    assert json.loads(in_regions)["cnr"] == quality.cnr(mosaic.image, np.s_[:20, :30], np.s_[50:90, 50:90])
    assert figures["cones_per_mm2"] == quality.find_cones(mosaic.image).density(0.75)
    assert figures["cone_error_percent"] < 2
    with Image.open(files / "cones.png") as overlay, Image.open(files / "spectrum.png") as plot:
        row, column = np.rint(quality.find_cones(mosaic.image).positions[40] * overlay.height / 304).astype(int)
        assert overlay.getpixel((column, row)) == (255, 40, 40)
        assert plot.width > 500


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--frame", 2], "no frame 2"),
        (["--region", "1,2,3,4"], "not of the form"),
        (["--background", "0:5,0:5"], "needs a --region"),
        (["--overlay", "cones.doc"], "ends in .png"),
        (["--pixel-um", 0], "positive"),
        (["--cones", "--cutoff", 3], "cutoff"),
    ],
)
def test_the_command_names_a_wrong_option(files, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_quality(files / "stack.npy", *options)
