"""What is particular to `oct-cnn`: a lab's own network, and the shipped one as a file."""

import numpy as np
import pytest
from test_models import convolution

import retinad
from retinad.errors import UsageError
from retinad.simulate.oct import oct_truth, speckle

CLEAN = next(oct_truth(1, 200, 256))


def mean_of(path, weights, **metadata):
    kernel = np.reshape(weights, (1, -1, 1, 1)).astype(np.float32)
    return convolution(path / "lab.onnx", kernel, shape=(1, len(weights), "height", "width"), **metadata)


def test_a_labs_network_gets_the_b_scans_registered_and_in_order(tmp_path):
    rng = np.random.default_rng(0)
    frames = np.stack([speckle(np.roll(CLEAN + 10 * step, 7 * step, axis=0), rng, 3) for step in (-1, 0, 1)])
    for weights, offset in (([1, 0, 0], -10), ([0, 0, 1], 10)):
        restored = retinad.restore(frames, "oct-cnn", model=mean_of(tmp_path, weights))[1]
        assert np.std((restored - CLEAN)[20:-20, 20:-20]) < 3.5
        assert np.mean((restored - CLEAN)[20:-20, 20:-20]) == pytest.approx(offset, abs=0.3)


@pytest.mark.parametrize("normalisation", ["minmax", "none", 255])
def test_a_labs_network_gets_the_pixels_as_they_came(tmp_path, normalisation):
    frames = 10 ** (CLEAN / 100) * np.random.default_rng(0).exponential(size=(2, *CLEAN.shape))
    restored = retinad.restore(frames, "oct-cnn", model=mean_of(tmp_path, [0, 1, 0], normalisation=normalisation))
    np.testing.assert_allclose(restored, frames, atol=1e-3)


def test_a_blink_and_a_neighbour_that_is_not_wanted_are_stood_in_for(tmp_path):
    rng, model = np.random.default_rng(0), mean_of(tmp_path, [1, 0, 0])
    frames = np.stack([speckle(clean, rng) for clean in (np.full_like(CLEAN, 52), CLEAN)])
    np.testing.assert_allclose(retinad.restore(frames, "oct-cnn", model=model)[1], frames[1], atol=1e-3)
    frames[0] = speckle(CLEAN, rng)
    np.testing.assert_allclose(retinad.restore(frames, "oct-cnn", model=model, neighbours=0), frames, atol=1e-3)


def test_a_labs_network_cannot_be_told_the_noise(tmp_path):
    with pytest.raises(UsageError, match="noise_level"):
        retinad.restore(CLEAN, "oct-cnn", model=mean_of(tmp_path, [1]), noise_level=3)


def test_the_oct_network_is_refused_for_ao():
    with pytest.raises(UsageError, match="for the processor oct-cnn"):
        retinad.restore(CLEAN, "ao-cnn", model="oct")


def test_tiles_leave_no_seam():
    wide = speckle(np.tile(CLEAN[80:150], (1, 7)), np.random.default_rng(0))
    np.testing.assert_allclose(
        retinad.restore(wide, "oct-cnn"), retinad.restore(wide, "oct-cnn", margin=512), atol=0.01
    )
