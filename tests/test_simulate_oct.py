import itertools

import numpy as np
import pytest
from scipy import ndimage, stats

from retinad.simulate.oct import SPECKLE_LEVEL, oct_truth, oct_volume, speckle


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (37, 53), (450, 900)])
def test_any_size_gives_uint8_frames(shape):
    frames = list(oct_volume(3, *shape))
    assert [(frame.shape, frame.dtype) for frame in frames] == [(shape, np.uint8)] * 3


def test_the_seed_decides_the_volume():
    first, again, other = (np.stack(list(oct_volume(3, 64, 64, seed))) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_frames_are_made_on_demand():
    assert len(list(itertools.islice(oct_volume(10**12, 32, 32), 2))) == 2


def test_the_volume_is_its_truth_plus_speckle():
    (noisy,), (clean,) = oct_volume(1), oct_truth(1)
    noise = (noisy - clean)[(clean > 90) & (clean < 170)]
    assert noise.mean() == pytest.approx(0, abs=0.5)
    assert noise.std() == pytest.approx(SPECKLE_LEVEL, rel=0.03)
    assert stats.skew(noise) < -0.3


def test_speckle_is_correlated_in_depth_only():
    noise = speckle(np.full((400, 400), 128.0), np.random.default_rng(0)) - 128.0
    assert (noise[1:] * noise[:-1]).mean() / noise.var() == pytest.approx(0.14, abs=0.02)
    assert (noise[:, 1:] * noise[:, :-1]).mean() / noise.var() == pytest.approx(0, abs=0.02)


def test_the_middle_b_scan_crosses_the_fovea():
    surface = (list(oct_truth(3))[1] > 65).argmax(axis=0)
    assert abs(ndimage.uniform_filter1d(surface, 21).argmax() - 450) < 20
    assert surface[450] - max(surface[250], surface[650]) > 40


def test_the_eye_moves():
    surfaces = [(frame[:, 20] > 65).argmax() for frame in oct_truth(30, 450, 64)]
    assert np.ptp(surfaces) >= 3
    assert np.abs(np.diff(surfaces)).max() <= 12
