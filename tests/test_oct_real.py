"""The figures of docs/mwnnm.md and of the card of oct-cnn, on real B-scans."""

import numpy as np
import pytest
import score_anatomy
import score_oct
from PIL import Image
from scipy import ndimage

import retinad
from retinad.processors.registry import load_processor

both = pytest.mark.parametrize("name", ["mwnnm", "oct-cnn"])
CASES = [f"{kind} {speckle}" for kind in ("single", "repeats", "volume") for speckle in score_anatomy.SPECKLE]
BEST_GAUSSIAN = [31.3, 33.3, 39.4, 35.3, 37.5, 43.6, 29.6, 31.6, 37.6]
BM3D = [32.5, 34.6, 41.2, 36.7, 39.1, 45.8, 30.0, 31.9, 38.6]


def middle_of(name, **settings):
    """The same as `score_oct.product` gives, without restoring the neighbours."""
    processor = load_processor(name, settings)

    def restore(frames):
        absent = [None] * (2 - len(frames) // 2)
        return processor.restore([*absent, *(processor.prepare(frame.copy()) for frame in frames), *absent])

    return restore


@pytest.mark.parametrize(
    ("name", "psnr", "peer", "detail", "specks"),
    [("mwnnm", 36.7, BEST_GAUSSIAN, 0.93, 1.5), ("oct-cnn", 37.4, BM3D, 0.95, 1)],
)
def test_diseased_eyes_keep_their_anatomy(data, name, psnr, peer, detail, specks):
    figures = score_anatomy.over_seeds(middle_of(name), data)
    assert figures["psnr"] >= psnr
    assert all(figures[case] > least for case, least in zip(CASES, peer, strict=True))
    assert figures["detail"] >= detail
    assert figures["specks"] <= specks
    assert figures["clean"] >= 0.93
    assert score_anatomy.shadows(middle_of(name), data) >= 0.85


@both
def test_speckle_goes_and_lesions_stay(data, name):
    figures = score_oct.mean_score(middle_of(name), data)
    assert figures["psnr"] >= 27.9
    assert figures["retina"] >= 23.7
    assert 0.75 <= figures["kept"] <= 1.05
    assert abs(figures["ghost"]) <= 0.02


@both
@pytest.mark.parametrize(("contrast", "least"), [(-70, 0.70), (35, 0.45)])
def test_dark_and_faint_lesions_stay(data, name, contrast, least):
    assert score_oct.mean_score(middle_of(name), data, contrast=contrast)["kept"] >= least


def test_every_second_a_scan_is_enough(data):
    figures = score_oct.mean_score(score_oct.product("mwnnm", 1, 2), data)
    assert figures["psnr"] >= 28.0
    assert figures["kept"] >= 0.55
    figures = score_anatomy.mean_score(score_oct.product("mwnnm", 1, 2), data)
    assert figures["psnr"] >= 34.5
    assert figures["detail"] >= 0.88


def test_a_quarter_of_the_pixels_still_restores_the_thesis_two_patients(data):
    subjects = sorted(folder.name for folder in (data / score_oct.SUBJECTS).iterdir() if folder.is_dir())
    windows = dict(zip(subjects, score_oct.windows(data), strict=True))
    for subject, least in (("03", 24.3), ("08", 29.6)):
        frames, reference = windows[subject]
        assert score_oct.psnr(score_oct.product("mwnnm", 2, 2)(frames), reference) >= least


@pytest.mark.parametrize(("median", "psnr", "kept"), [(False, 27.0, (0.5, 1.05)), (True, 28.0, (0, 0.2))])
def test_oct_sparse_keeps_what_one_b_scan_shows_unless_it_takes_the_median(data, median, psnr, kept):
    figures = score_oct.mean_score(middle_of("oct-sparse", median=median), data)
    assert figures["psnr"] >= psnr
    assert kept[0] <= figures["kept"] <= kept[1]


@both
def test_another_instrument_comes_out_clean(data, name):
    frames = np.stack([Image.open(data / "oct-topcon-volume" / f"{index}.png") for index in range(48, 60)])
    restored = retinad.restore(frames, name)
    assert np.diff(restored[:, :30], axis=1).std() < 0.1 * np.diff(frames[:, :30].astype(float), axis=1).std()
    # What was removed holds no layers, even for frame 54, which is out of place. They span 100 grey levels.
    assert ndimage.gaussian_filter(frames - restored, (0, 3, 3)).std(axis=(1, 2)).max() < 2
