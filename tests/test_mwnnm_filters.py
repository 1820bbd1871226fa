import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from retinad.imaging.b_scan import prepare_frame
from retinad.imaging.filters import blur, enlarge, gaussian, halve
from retinad.kernels.backend import CPU


def white(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@given(st.integers(1, 40), st.integers(1, 200), st.tuples(*[st.sampled_from([0, 0.7, 2, 8])] * 2))
def test_blur_equals_scipys(rows, columns, sigmas):
    expected = image = white((rows, columns))
    for axis, sigma in enumerate(sigmas):
        expected = ndimage.correlate1d(expected, gaussian(sigma), axis, mode="nearest")
    np.testing.assert_allclose(blur(image, sigmas, "test"), expected, atol=1e-5)


@given(st.integers(1, 10), st.integers(8, 40))
def test_halve_averages_cells(rows, columns):
    image = white((2 * rows, 2 * columns))
    expected = image.reshape(rows, 2, columns, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(halve(image, "test", CPU), expected, atol=1e-6)


@given(st.integers(1, 4), st.integers(1, 4))
def test_enlarge_is_exact_for_a_parabola(down, across):
    def surface(rows, columns):
        return 0.01 * rows**2 + 0.1 * columns

    enlarged = enlarge(surface(*np.indices((12, 14))).astype(np.float32), np.s_[2:10, 3:11], (down, across))
    rows, columns = np.indices((8 * down, 8 * across))
    np.testing.assert_allclose(enlarged, surface(2 + rows / down, 3 + columns / across), atol=1e-5)


@given(st.integers(1, 40), st.integers(1, 70), st.sampled_from(["u1", "i2", "f4", "f8"]))
def test_a_prepared_frame_is_mirrored_and_scaled_exactly(rows, columns, dtype):
    values = np.abs(50 * white((rows, columns))).astype(dtype)
    frame = prepare_frame(values, None)
    margins = [(part.start, length - part.stop) for part, length in zip(frame.inside, frame.pixels.shape, strict=True)]
    np.testing.assert_array_equal(frame.pixels * frame.unit, np.pad(values, margins, "symmetric").astype("f4"))
    assert frame.limits == (frame.pixels.min(), frame.pixels.max())
    assert frame.limits[1] <= 1
