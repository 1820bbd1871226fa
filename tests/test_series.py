"""Ordinary files become the scans that they hold, for the commands and in the watched folder alike."""

import json
from pathlib import Path

import formats
import numpy as np
import ordinary
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ordinary import CASES, SHAPE, A, B
from support import Daemon, Sender, cli

import retinad
from retinad.daemon.monitoring.activity import ScanActivity
from retinad.daemon.monitoring.panels import Choice, frame_panel
from retinad.daemon.monitoring.shown_scan import ShownScan
from retinad.errors import InputError, UsageError
from retinad.formats.numbering import numbered_series
from retinad.formats.options import ReadOptions
from retinad.formats.slices import arranged
from retinad.frames import limits
from retinad.frames.axes import name_axes
from retinad.frames.geometry import Geometry
from retinad.frames.sequence import Slot
from retinad.store.inputs import open_input, open_inputs

OPTIONS = ReadOptions(shape=SHAPE)


@pytest.fixture(scope="module")
def incoming(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("series") / "incoming").mkdir()
    return folder


@pytest.fixture(scope="module")
def expected(incoming):
    return {name: write(incoming / name) for name, write in CASES.items()}


@pytest.fixture(scope="module")
def daemon(incoming, expected):
    source = f'idle_s = 0.3\n[[source]]\npath = "incoming"\nidle_s = 0.5\nshape = {list(SHAPE)}'
    with Daemon(incoming.parent, source=source, ao='processor = "toy"\ndtype = "input"') as daemon:
        every = [each for scans in expected.values() for each in scans]
        daemon.finished(count=len(every), frames=sum(len(each.stack) - len(each.missing) for each in every))
        daemon.watched = daemon.scans()
        yield daemon
    assert "Traceback" not in daemon.said() and "WARNING" not in daemon.said()
    stored = b"".join(path.read_bytes() for path in daemon.output.rglob("*.json*")) + daemon.said().encode()
    assert formats.PATIENT.encode() not in stored and b"ller" not in stored


def check(frames, wanted):
    assert [index for index in range(len(frames)) if index not in frames.present] == list(wanted.missing)
    np.testing.assert_array_equal(list(frames), wanted.stack[list(frames.present)], strict=True)
    np.testing.assert_allclose(np.array(frames.spacing_um, float), np.array(wanted.spacing_um, float), rtol=1e-3)
    assert frames.labels == wanted.labels
    assert {key: getattr(frames.geometry, key) for key in wanted.more} == wanted.more


@pytest.mark.parametrize("name", CASES)
def test_for_the_commands(incoming, expected, name):
    count = 0
    for count, (_, frames) in enumerate(open_inputs([incoming / name], OPTIONS), 1):  # noqa: B007
        (wanted,) = [each for each in expected[name] if each.labels == frames.labels]
        check(frames, wanted)
        np.testing.assert_array_equal(frames[0], wanted.stack[0])  # out of turn
    assert count == len(expected[name])


@pytest.mark.parametrize("name", CASES)
def test_in_the_watched_folder(daemon, expected, name):
    scans = [scan for scan in daemon.watched if scan.id == name]
    assert len(scans) == len(expected[name])
    for wanted in expected[name]:
        (scan,) = [scan for scan in scans if scan.labels == wanted.labels]
        check(scan.raw.frames(scan.labels), wanted)


def test_a_command_that_needs_one_series_lists_them_and_takes_a_choice(incoming, expected, tmp_path):
    said = cli("quality", incoming / "series.ome.tif", status=2).stderr
    assert "3 series" in said and "--series" in said and "3: 'OS', 6x24x40 uint8" in said
    cli("restore", incoming / "series.ome.tif", "--series", 3, "-p", "none", "-o", tmp_path / "os.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "os.npy"), B)
    for name, choice in (("series.ome.tif", "OD"), ("slices", "OD"), ("detectors", 1), ("two.mat", "left")):
        with open_input(incoming / name, ReadOptions(series=choice)) as frames:
            np.testing.assert_array_equal(list(frames), A)
    with open_input(incoming / "volume.vol", ReadOptions(series="slo")) as frames:
        np.testing.assert_array_equal(list(frames), B[:1])
    with pytest.raises(UsageError, match="does not name one"), open_input(incoming / "two.mat", ReadOptions(series=3)):
        pass


def test_send_makes_a_scan_of_each_series_and_keeps_holes_and_inversion(daemon, incoming, expected):
    cli("send", incoming / "detectors", incoming / "monochrome1.dcm", "--to", daemon.address)
    for name, wanted in (
        ("detectors_f_split", expected["detectors"][1]),
        ("monochrome1", *expected["monochrome1.dcm"]),
    ):
        (scan,) = daemon.finished(name)
        check(scan.raw.frames(scan.labels), wanted)


def test_an_inverted_grey_scale_is_shown_restored_and_exported_the_right_way_up(daemon, tmp_path):
    (scan,), upright = daemon.scans("white is zero.tif"), 255 - A
    np.testing.assert_array_equal(scan.restored[:], retinad.restore(upright, "toy"))
    shown = ShownScan(scan.path, ScanActivity())
    np.testing.assert_array_equal(frame_panel(shown, Choice("raw", 0), 2).render()[0], upright[2])
    cli("export", scan.path, "--image", "raw", "-o", tmp_path / "raw.tif")
    with open_input(tmp_path / "raw.tif") as frames:
        np.testing.assert_array_equal(list(frames.upright()), upright)
        assert frames.geometry.inverted_from is None
    figures = cli("quality", daemon.folder / "incoming" / scan.id, "--reference", tmp_path / "raw.tif", "--json").stdout
    assert json.loads(figures)["xcor"] == pytest.approx(1)


def test_a_route_stores_its_result_in_the_dtype_of_the_input(daemon):
    with Sender(daemon.address) as sender:
        sender.send_scan(A // 2, "eight bits", count=6, modality="ao")
    exact = retinad.restore(A // 2, "toy")
    assert exact.max() > 255
    np.testing.assert_array_equal(
        daemon.finished("eight bits")[0].restored[:], exact.round().clip(0, 255).astype(np.uint8), strict=True
    )


def test_imagezmq_senders_on_one_connection_are_kept_apart_by_name(daemon):
    def unnamed():
        return [scan for scan in daemon.scans() if scan.id is None]

    with Sender(daemon.address) as sender:
        for confocal, split in zip(A, B, strict=True):
            assert sender.ask(confocal, msg="confocal") == sender.ask(split, msg="split") == b"OK"
    assert [scan.raw[:].tobytes() for scan in unnamed()] == [A.tobytes(), B.tobytes()]
    with Sender(daemon.address) as sender:  # a caption on each frame must not use up the open scans
        for number in range(limits.SENDER_NAMES + 20):
            sender.post(A[0], msg=f"frame {number}")
        assert {sender.answer() for _ in range(limits.SENDER_NAMES + 20)} == {b"OK"}
    assert [len(scan.raw) for scan in unnamed()[2:]] == [1] * limits.SENDER_NAMES + [20]


@pytest.mark.parametrize(
    "series",
    [
        ["z_-20um z_-10um z_0um z_+10um z_20um"],
        ["z_-30 z_-20 z_-10"],
        ["z-2 z-1 z0 z1"],
        ["-3 -2 -1"],
        ["frame-1 frame-2 . frame-4"],
        ["eye2-1 eye2-2 eye2-3"],
        ["t_0s t_0.25s t_0.5s . t_1.0s t_1.25s"],
        ["t_0,5 t_0,75 t_1,0"],
        ["z0 z10 . z30 z40"],
        ["1 2 4 8 16 32"],
        ["t0 t33 t67 t100"],
        ["Scan_9 scan_10 SCAN_011"],
        ["s.1.1 s.1.2 . . . . . . s.1.9 s.1.10"],
        ["s1.001 s1.002 s1.003", "s2.001 s2.002 s2.003"],
        ["f0_ch1 f1_ch1", "f0_ch2 f1_ch2"],
        ["0_1 1_1 2_1 3_1 4_1", "0_2 1_2 2_2 3_2 4_2"],
        ["OD1_1 OD1_2 OD1_3", "OD2_4 OD2_5 OD2_6"],
        ["f1_t0.03 f2_t0.07 . f4_t0.13"],
        ["2024-01-05_12-30-59 2024-01-05_12-31-00 2024-01-05_12-31-01"],
        ["123059_901 123059_934 123100_003 123100_036 123100_071"],
        ["123058 123059 123100"],
        ["123059_1 123059_2", "124512_1 124512_2"],
        ["0 . 2 3 . . . 7 . . . . 12"],
        ["f1 f2 f3", "f9999"],
        ["a1_b1 a1_b2", "a2_b1 a2_b2", "a3_b1 a3_b2"],
        ["f1_z90 f2_z70 f3_z55 f4_z30"],
        ["CNV-1016042-1", "CNV-103044-2", "CNV-999881-18"],
        ["JC_7_0.08 JC_7_0.31", "JC_138_0.08 JC_138_0.31", "JC_343_0.08 JC_343_0.31"],
        ["d0.5_1 d0.5_2 d0.5_3", "d1.5_4 d1.5_5 d1.5_6"],
        ["01 02", "001 002"],
        ["left", "right"],
    ],
    ids=lambda series: series[0],
)
def test_names_make_series(series):
    """A dot stands for a missing file."""
    wanted = [{f"{name}.png": index for index, name in enumerate(each.split()) if name != "."} for each in series]
    found = numbered_series(name for each in wanted for name in each)
    assert sorted(found, key=min) == sorted(wanted, key=min)


@given(
    st.sampled_from(["{}.png", "scan_{}_od.TIF", "S01 z={}um.png", "2024-01-05_{}.bmp"]),
    st.integers(-50, 500),
    st.sampled_from([1, 2, 10, 0.25, 1.5]),
    st.sets(st.integers(2, 11), max_size=3),
)
def test_any_regular_count_keeps_its_order_and_its_holes(pattern, first, step, holes):
    wanted = {pattern.format(first + index * step): index for index in range(13) if index not in holes}
    assert numbered_series(wanted) == [wanted]


@given(st.permutations(range(9)), st.sets(st.integers(1, 7), max_size=2), st.floats(0.005, 2), st.floats(-9, 9))
def test_positions_give_the_order_the_holes_and_the_pitch(order, holes, pitch, start):
    indices = [index for index in order if index not in holes]
    slots = [Slot("", None, (3, round(start + index * pitch, 4), 1), (1, 0, 0, 0, 0, -1)) for index in indices]
    found, geometry = arranged(slots, Geometry(SHAPE, A.dtype))
    assert (found, geometry.spacing_um[0]) == (indices, pytest.approx(1000 * pitch, abs=0.1))


def test_a_short_last_axis_is_channels_or_is_refused():
    shapes = {(512, 512, 2): "yxc", (512, 512, 1): "yxc", (9, 64, 64, 2): "zyxc", (2, 64, 64): "zyx"}
    assert {shape: name_axes(shape) for shape in shapes} == shapes
    for shape in ((512, 512, 8), (9, 64, 64, 6), (64, 64, 3, 20)):
        with pytest.raises(InputError, match=r"ambiguous.*give axes"):
            name_axes(shape)


@pytest.mark.parametrize(
    "name", ["SC_rgb_jpeg", "J2K_pixelrep_mismatch", "image_dfl", "SC_rgb_jpeg_gdcm", "MR_small_jpeg_ls_lossless"]
)
def test_pydicoms_own_samples(name):
    folder, twins = (
        Path(pydicom.__file__).parent / "data/test_files",
        {"SC_rgb_jpeg_gdcm": "SC_rgb_rle", "MR_small_jpeg_ls_lossless": "MR_small"},
    )
    with open_input(folder / f"{name}.dcm") as frames:
        pixels = pydicom.dcmread(folder / f"{twins.get(name, name)}.dcm").pixel_array
        np.testing.assert_array_equal(frames[0], np.moveaxis(pixels, -1, 0) if pixels.ndim == 3 else pixels)


@pytest.mark.parametrize(("name", "width_um"), [("line", 11.82), ("circle", 14.72)])
def test_real_heidelberg_files(data, name, width_um):
    from eyepy.io.he.vol_reader import HeVolReader

    with open_input(path := data / f"formats/heidelberg-{name}.vol") as frames:
        np.testing.assert_array_equal(list(frames), [HeVolReader(path).parsed_file.bscans[0].data])
        assert (frames.labels, frames.spacing_um) == (
            {"eye": "OD"},
            (None, *(pytest.approx(each, abs=0.01) for each in (3.87, width_um))),
        )


@pytest.mark.parametrize(
    "name",
    [
        "animated.png",
        "orientation 3.png",
        "orientation 4.jpg",
        "jpeg-ls.dcm",
        "deflated.dcm",
        "volume.vol",
        "two.mat",
        "series.ome.tif",
        "luma.avi",
    ],
)
def test_a_bad_file_gets_plain_words_and_advice(incoming, expected, name, tmp_path):
    whole = (incoming / name).read_bytes()
    for content in (whole[: len(whole) // 2], b"<html>Not found</html>" * 200):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=rf"{name}: it is (unfinished|damaged|not).*; (let|save|export) "):
            for _, frames in open_inputs([tmp_path / name], OPTIONS):
                list(frames)


def test_a_deflated_dicom_past_the_limit_is_refused_by_its_header(tmp_path):
    ordinary.dicom(tmp_path / "a.dcm", A, pydicom.uid.DeflatedExplicitVRLittleEndian)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    dataset.Rows = dataset.Columns = 30_000
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="deflated image takes 5149 MiB, past the limit"):
        list(open_inputs([tmp_path / "a.dcm"], OPTIONS))


def test_an_ome_tiff_without_the_end_of_its_description_is_not_read_as_one_stack(incoming, expected, tmp_path):
    whole = (incoming / "series.ome.tif").read_bytes()
    for content in (whole[:-500], whole[:-500] + bytes(500), whole[:-3000] + bytes(3000)):
        (tmp_path / "cut.ome.tif").write_bytes(content)
        with pytest.raises(InputError, match="unfinished"):
            list(open_inputs([tmp_path / "cut.ome.tif"], OPTIONS))


def test_dicom_slices_directly_in_the_watched_folder_and_files_that_come_late_join_their_scans(daemon, incoming):
    def slices(numbers):
        for n in numbers:
            ordinary.dicom(incoming / f"IM{(n * 5) % 7}", A[n], SeriesInstanceUID="1.7", InstanceNumber=n)

    slices([0, 1, 3])
    daemon.finished("IM0", frames=3)
    slices([2, 4, 5])
    ordinary.spread_ome(incoming / "ome without a file")
    for name in ("IM0", "ome without a file"):
        np.testing.assert_array_equal(daemon.finished(name, frames=6)[0].raw[:], A)
