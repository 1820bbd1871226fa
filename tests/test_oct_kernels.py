"""The kernels that the OCT methods are built from, against plain NumPy and SciPy."""

import subprocess
import sys
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from retinad.imaging.filters import enlarge
from retinad.imaging.oct.cosines import LINE, add_inverse, transform, write_inverse
from retinad.imaging.oct.grid import MARGIN, TILE, add_cells, cell_means, left_edge, pad, tiles
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import load, rough_exp2, rough_log2, store


def white(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@given(st.integers(1, 40), st.integers(1, 70), st.sampled_from(["u1", "i2", "f4", "f8"]))
def test_padding_mirrors_and_scales_exactly(rows, columns, dtype):
    values = np.abs(50 * white((rows, columns))).astype(dtype)
    pixels, inside = pad(values, 1 / 256)
    margins = [(part.start, length - part.stop) for part, length in zip(inside, pixels.shape, strict=True)]
    np.testing.assert_array_equal(pixels * 256, np.pad(values, margins, "reflect").astype("f4"))
    assert np.min(margins) >= MARGIN
    assert tiles(pixels, 4)[1][-1] + TILE >= inside[1].stop


@given(st.integers(1, 40), st.integers(1, 70))
def test_cells_are_averaged_and_interpolated(rows, columns):
    image, inside = pad(white((rows, columns)))
    cells, smooth = cell_means(image), np.zeros_like(image)
    np.testing.assert_allclose(cells, image.reshape(len(cells), 4, -1, 4).mean(axis=(1, 3)), atol=1e-6)
    add_cells(smooth, cells)
    np.testing.assert_allclose(smooth[inside], cv2.resize(cells, None, fx=4, fy=4)[inside], atol=1e-6)


@kernel
def there_and_back(image, top, column, step, coefficients, out):
    work, left = np.empty((8, LINE), np.float32), left_edge(column, step, image)
    transform(image, top, left, step, work, coefficients)
    if step == 4:
        add_inverse(coefficients, work, out, top, left)
    else:
        write_inverse(coefficients, work, 0 * image, out, top, left)
    return left


@pytest.mark.parametrize("step", [4, 8])
def test_the_cosine_transform_is_scipys_and_its_patches_add_up_to_the_image(step):
    image, inside = pad(white((20, 70)))
    out, coefficients = np.zeros_like(image), np.empty((64, 8), np.float32)
    for top, column in product(*tiles(image, step)):
        left = there_and_back(image, top, column, step, coefficients, out)
        patches = [image[top : top + 8, left + step * lane :][:, :8] for lane in range(8)]
        expected = fft.dctn(patches, axes=(1, 2), norm="ortho").reshape(8, 64)
        np.testing.assert_allclose(coefficients.T, expected, atol=1e-5)
    np.testing.assert_allclose(out[inside], image[inside], atol=1e-5)


@kernel
def log_and_back(values):
    store(values, 1, 0, rough_log2(load(values, 0, 0, 8)))
    store(values, 2, 0, rough_exp2(load(values, 1, 0, 8)))


@given(st.lists(st.floats(-100, 100), min_size=8, max_size=8))
def test_the_rough_logarithm_is_near_the_true_one(exponents):
    values = np.exp2([exponents] * 3).astype(np.float32)
    log_and_back(values)
    np.testing.assert_allclose(values[1], exponents, atol=0.0435)
    np.testing.assert_allclose(values[2], values[0], rtol=1e-4)


@given(st.integers(1, 4), st.integers(1, 4))
def test_enlarge_is_exact_for_a_parabola(down, across):
    def surface(rows, columns):
        return 0.01 * rows**2 + 0.1 * columns

    enlarged = enlarge(surface(*np.indices((12, 14))).astype(np.float32), np.s_[2:10, 3:11], (down, across))
    rows, columns = np.indices((8 * down, 8 * across))
    np.testing.assert_allclose(enlarged, surface(2 + rows / down, 3 + columns / across), atol=1e-5)


def test_a_constant_that_changes_two_files_away_compiles_a_kernel_again(tmp_path):
    (tmp_path / "lab").mkdir()
    sources = {
        "__init__": "",
        "middle": "from lab.constants import GAIN\nDOUBLED = 2 * GAIN\n",
        "method": "from lab.middle import DOUBLED\nfrom retinad.kernels.compiler import kernel\n"
        "@kernel\ndef gain():\n    return DOUBLED\n",
    }
    for name, source in sources.items():
        (tmp_path / "lab" / f"{name}.py").write_text(source)

    def result_and_cache_hits(gain):
        (tmp_path / "lab" / "constants.py").write_text(f"GAIN = {gain}\n")
        program = "from lab.method import gain; print(gain(), len(gain.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    assert [result_and_cache_hits(gain) for gain in (1, 1, 3)] == [["2", "0"], ["2", "1"], ["6", "0"]]
