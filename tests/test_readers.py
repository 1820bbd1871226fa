import tracemalloc
import warnings

import formats
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import frames

from retinad.errors import InputError, UsageError
from retinad.formats import base
from retinad.formats.names import natural_order
from retinad.formats.options import ReadOptions
from retinad.store.inputs import open_input

SHAPE = (24, 40)
RAW = ReadOptions(shape=SHAPE, dtype="uint8")


def read(path, options=RAW):
    with open_input(path, options) as opened:
        stack = np.stack(list(opened))
        assert (stack.shape[1:], stack.dtype.newbyteorder("=")) == (opened.geometry.shape, opened.geometry.dtype)
        return stack


@pytest.mark.parametrize("count", [3, 4, 6])
@pytest.mark.parametrize("name", formats.LOSSLESS)
def test_each_format_gives_the_frames_in_any_order(tmp_path, name, count):
    stack = frames(count, shape=SHAPE)
    formats.LOSSLESS[name](tmp_path / name, stack)
    np.testing.assert_array_equal(read(tmp_path / name), stack, strict=True)
    with open_input(tmp_path / name, RAW) as opened:
        np.testing.assert_array_equal([opened[2], opened[0], opened[-1]], stack[[2, 0, -1]])
        assert opened.spacing_um == (pytest.approx((50, 4, 12)) if name in formats.WITH_SPACING else (None,) * 3)


SIXTEEN_BIT = [
    name for name in formats.LOSSLESS if not name.lower().endswith(("avi", "raw", "a pngs", "e pngs", "bmps"))
]


@pytest.mark.parametrize("name", SIXTEEN_BIT)
def test_sixteen_bits_are_kept(tmp_path, name):
    stack = frames(5, shape=SHAPE, dtype=np.uint16) * 257
    formats.LOSSLESS[name](tmp_path / name, stack)
    np.testing.assert_array_equal(read(tmp_path / name), stack)


FILES = [name for name in formats.LOSSLESS if "." in name and not name.endswith(".zarr")]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0.01, 0.33, 0.57, 0.71])
def test_a_file_cut_short_is_refused_by_name(tmp_path, name, share):
    path = tmp_path / name
    formats.LOSSLESS[name](path, frames(9, shape=SHAPE))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=name):
        read(path)


def test_a_tiff_whose_writer_never_closed_it_is_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "open.tif") as writer:
        for frame in frames(5, shape=SHAPE):
            writer.write(frame, contiguous=True)
        writer.filehandle.flush()
        with pytest.raises(InputError, match="unfinished"):
            read(tmp_path / "open.tif")


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9])
def test_an_unlabelled_stack_is_not_mistaken_for_colour(tmp_path, count):
    with warnings.catch_warnings(action="ignore"):
        tifffile.imwrite(tmp_path / "a.tif", frames(count))
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), frames(count))


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
def test_a_long_stack_that_its_writer_called_channels_is_frames(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", frames(9), **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), frames(9))


def test_colour_and_channels_are_kept_whole(tmp_path):
    video = frames(4, shape=(3, *SHAPE))
    video[0] = 0  # a blink
    last = video.transpose(0, 2, 3, 1).copy()
    tifffile.imwrite(tmp_path / "rgb.tif", last, photometric="rgb", compression="zlib")
    tifffile.imwrite(tmp_path / "channels.tif", video, imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite(tmp_path / "first.ome.tif", video.swapaxes(0, 1), metadata={"axes": "CZYX"}, **formats.GREY)
    np.save(tmp_path / "rgb.npy", last)
    formats.avi(tmp_path / "rgb.avi", last, pixels="bgr24")
    formats.folder_of(".png")(tmp_path / "pngs", last)
    scipy.io.savemat(tmp_path / "rgb.mat", {"video": video.transpose(2, 3, 1, 0)})
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read(path), video, err_msg=path.name)


def test_sixteen_bit_colour_png(tmp_path):
    picture = frames(1, shape=(*SHAPE, 3), dtype=np.uint16)[0] * 200
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(picture))
    np.testing.assert_array_equal(read(tmp_path / "a.png")[0], picture.transpose(2, 0, 1))


def test_print_resolution_is_no_spacing(tmp_path):
    Image.fromarray(frames(1)[0]).save(tmp_path / "a.tif", dpi=(300, 300))
    with open_input(tmp_path / "a.tif") as opened:
        assert opened.spacing_um == (None, None, None)


def test_a_matlab_file_with_two_volumes_names_them(tmp_path):
    volume = frames(5, shape=SHAPE).transpose(1, 2, 0)
    scipy.io.savemat(tmp_path / "a.mat", {"left": volume, "right": volume + 1})
    with pytest.raises(UsageError, match=r"--series NUMBER\s+1: 'left', 5x24x40 uint8\s+2: 'right'"):
        read(tmp_path / "a.mat")
    np.testing.assert_array_equal(read(tmp_path / "a.mat", ReadOptions(variable="right")), frames(5, shape=SHAPE) + 1)


def test_headerless_big_endian_after_an_offset(tmp_path):
    stack = frames(3, dtype=">u2")
    (tmp_path / "a.raw").write_bytes(b"header" + stack.tobytes())
    np.testing.assert_array_equal(read(tmp_path / "a.raw", ReadOptions(shape="12x20", dtype=">u2", offset=6)), stack)
    with pytest.raises(InputError, match="`shape`"):
        read(tmp_path / "a.raw", ReadOptions())


@pytest.mark.parametrize(("name", "advice"), [("a.e2e", "Heidelberg"), ("a.E2E", "DICOM or TIFF"), ("a.fda", "Topcon")])
def test_a_vendors_format_says_how_to_convert_it(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"vendor")
    with pytest.raises(InputError, match=advice):
        read(tmp_path / name)


def test_a_small_file_that_claims_to_be_huge_is_refused_at_once(tmp_path):
    zarr.create_array(tmp_path / "long.zarr", shape=(10**6, 4096, 4096), chunks=(1, 4096, 4096), dtype="u1")
    zarr.create_array(tmp_path / "wide.zarr", shape=(2, 10**5, 10**5), chunks=(1, 64, 64), dtype="u1")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="past the limit"):
            read(path)


@pytest.mark.parametrize("name", [name for name in FILES if name != "v5.mat"])
def test_a_long_file_takes_the_memory_of_a_few_frames(tmp_path, name, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 2**20)
    stack = np.tile(frames(1, shape=(256, 512)), (80, 1, 1))
    if name == "v7.3.mat":
        with formats.h5py.File(tmp_path / name, "w") as file:
            file["volume"] = stack
    else:
        formats.LOSSLESS[name](tmp_path / name, stack)
    tracemalloc.start()
    with open_input(tmp_path / name, ReadOptions(shape=(256, 512), dtype="uint8")) as opened:
        assert sum(1 for _ in opened) == 80
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 2


@given(st.lists(st.integers(0, 10**6), unique=True), st.sampled_from(["{}.png", "scan_{}_od.TIF", "é{:03}.png"]))
def test_natural_order_is_the_order_of_the_numbers(numbers, pattern):
    assert sorted(map(pattern.format, numbers), key=natural_order) == list(map(pattern.format, sorted(numbers)))


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("formats/imagej-big-endian.tif", (2, 512, 1000), "uint16"),
        ("formats/slo-palette.avi", (9, 512, 512), "uint8"),
        ("formats/ao-16bit.tif", (1, 800, 800), "uint16"),
        ("fundus/retina.jpg", (1, 3, 1411, 1411), "uint8"),
    ],
)
def test_real_files(data, name, shape, dtype):
    stack = read(data / name)
    assert (stack.shape, stack.dtype.name) == (shape, dtype)
    assert np.corrcoef(stack[..., 1:, :].ravel(), stack[..., :-1, :].ravel())[0, 1] > 0.3  # a picture, not byte soup


def test_a_flipped_bit_in_a_png_is_never_read_as_other_pixels(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (24, 30), np.uint8)
    data = imagecodecs.png_encode(frame)
    for place in range(60, len(data) - 20, 37):
        (tmp_path / "flipped.png").write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(InputError, match="damaged"), open_input(tmp_path / "flipped.png") as frames:
            frames[0]
