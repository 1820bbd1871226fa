from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from retinad.processors.filters import blur, enlarge, gaussian, halve, scratch


def white(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@given(st.integers(1, 40), st.integers(1, 200), st.tuples(*[st.sampled_from([0, 0.7, 2, 8])] * 2))
def test_blur_equals_scipys(rows, columns, sigmas):
    expected = image = white((rows, columns))
    for axis, sigma in enumerate(sigmas):
        expected = ndimage.correlate1d(expected, gaussian(sigma), axis, mode="nearest")
    np.testing.assert_allclose(blur(image, sigmas, np.empty_like(image)), expected, atol=1e-5)


@given(st.integers(1, 10), st.integers(8, 40))
def test_halve_averages_cells(rows, columns):
    image = white((2 * rows, 2 * columns))
    np.testing.assert_allclose(halve(image, "test"), image.reshape(rows, 2, columns, 2).mean(axis=(1, 3)), atol=1e-6)


@given(st.integers(1, 4), st.integers(1, 4))
def test_enlarge_is_exact_for_a_parabola(down, across):
    def surface(rows, columns):
        return 0.01 * rows**2 + 0.1 * columns

    enlarged = enlarge(surface(*np.indices((12, 14))).astype(np.float32), np.s_[2:10, 3:11], (down, across))
    rows, columns = np.indices((8 * down, 8 * across))
    np.testing.assert_allclose(enlarged, surface(2 + rows / down, 3 + columns / across), atol=1e-5)


def scratch_of_a_new_thread(shape):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(scratch, "test", shape).result()


def test_scratch_passes_from_a_thread_that_has_ended_to_the_next_unless_it_is_large():
    assert scratch_of_a_new_thread((4, 4)) is scratch_of_a_new_thread((4, 4))
    assert scratch_of_a_new_thread((4096, 4096)) is not scratch_of_a_new_thread((4096, 4096))


def test_running_threads_do_not_share_scratch():
    scratch_of_a_new_thread((4, 4))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(scratch, "test", (4, 4)).result() is not scratch_of_a_new_thread((4, 4))
