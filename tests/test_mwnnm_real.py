"""The figures of docs/mwnnm.md, on real B-scans."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import retinad

YARDSTICK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "score_oct.py"))


def score(data, upsample=(1, 1), contrast=70):
    return YARDSTICK["mean_score"](YARDSTICK["product"]("mwnnm", *upsample), data, contrast=contrast)


def test_speckle_goes_and_lesions_stay(data):
    figures = score(data)
    assert figures["psnr"] >= 28.35
    assert figures["retina"] >= 24.40
    assert 0.75 <= figures["kept"] <= 1.05
    assert abs(figures["ghost"]) <= 0.02


@pytest.mark.parametrize(("contrast", "least"), [(-70, 0.70), (35, 0.45)])
def test_dark_and_faint_lesions_stay(data, contrast, least):
    assert score(data, contrast=contrast)["kept"] >= least


def test_every_second_a_scan_is_enough(data):
    figures = score(data, upsample=(1, 2))
    assert figures["psnr"] >= 28.3
    assert figures["kept"] >= 0.55


def test_a_quarter_of_the_pixels_beats_the_published_interpolation(data):
    subjects = sorted(folder.name for folder in (data / YARDSTICK["SUBJECTS"]).iterdir() if folder.is_dir())
    windows = dict(zip(subjects, YARDSTICK["windows"](data), strict=True))
    for subject, least in (("03", 24.6), ("08", 29.6)):
        frames, reference = windows[subject]
        assert YARDSTICK["psnr"](YARDSTICK["product"]("mwnnm", 2, 2)(frames), reference) >= least


def test_another_instrument_comes_out_clean(data):
    frames = np.stack([Image.open(data / "oct-topcon-volume" / f"{index}.png") for index in range(48, 60)])
    restored = retinad.restore(frames)
    assert np.diff(restored[:, :30], axis=1).std() < 0.1 * np.diff(frames[:, :30].astype(float), axis=1).std()
    # What was removed holds no layers, even for frame 54, which is out of place. They span 100 grey levels.
    assert ndimage.gaussian_filter(frames - restored, (0, 3, 3)).std(axis=(1, 2)).max() < 2
