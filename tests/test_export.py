"""Results leave in the forms that labs and clinics need, and other people's programs read them."""

import json
import re
import shutil
import signal
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import ngff_zarr
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from support import COMMAND, cli, frames

import retinad
from retinad.arrays import converted
from retinad.engine.stored import reprocess_scan
from retinad.errors import RetinadError, UsageError
from retinad.frames.geometry import Geometry
from retinad.store import layout
from retinad.store.attributes import RawInfo, Step
from retinad.store.export import Choices, export_image
from retinad.store.inputs import open_input
from retinad.store.outputs import whole_or_nothing

STACK, PRESENT, SPACING = frames(6, shape=(21, 33)) // 2, [0, 1, 3, 4, 5], (47.0, 3.9, 6.7)
ID, LABELS = 'Doe &amp; "Zoë" <1>', {"subject": "S017", "eye": "OS"}
IMAGEJ = Path("/usr/share/java/ij.jar")


def store(folder, stack=STACK, indices=PRESENT, labels=LABELS, spacing_um=SPACING, restore=False, **geometry):
    geometry = Geometry(stack.shape[1:], stack.dtype, False, spacing_um, **geometry)
    started = datetime.now(UTC)
    info = RawInfo(scan=ID, labels=labels, source="", modality="oct", started=started, steps=(), complete=True)
    folder.parent.mkdir(exist_ok=True)
    layout.create_scan(folder, geometry, info).write({index: stack[index % len(stack)] for index in indices})
    if restore:
        reprocess_scan(folder, [Step(processor="toy")], {})
    return retinad.open_scan(folder)


def export(scan, kind, name, **choices):
    path = scan.path.with_name(name)
    with whole_or_nothing(path, overwrite=True) as draft:
        export_image(scan, scan.image(), kind, draft, Choices(**choices), lambda frames, _: frames)
    return path


@pytest.fixture
def scan(tmp_path):
    return store(tmp_path / "scans" / "first", restore=True)


def rounded(scan):
    return np.nan_to_num(scan.restored[:]).round().clip(0, 255).astype(np.uint8)


@given(
    arrays.arrays(np.float32, 9, elements=st.floats(width=32)),
    arrays.integer_dtypes(endianness="=") | arrays.unsigned_integer_dtypes(endianness="="),
)
def test_any_float_is_rounded_and_clipped(values, dtype):
    span = np.iinfo(dtype)
    for value, found in zip(values.tolist(), converted(values, dtype).tolist(), strict=True):
        wanted = 0 if value != value else round(min(max(value, span.min), span.max))
        assert found == wanted or (dtype.itemsize == 8 and wanted == span.max and 0 < wanted - found <= 2048)


@pytest.mark.parametrize(("kind", "name"), [("ome-tiff", "eye.ome.tif"), ("zarr2", "eye.zarr"), ("png", "eye")])
def test_an_export_says_what_it_is_and_reads_back_with_its_gap(scan, kind, name):
    path = export(scan, kind, name, dtype="input")
    if kind == "ome-tiff":
        text = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]["Description"]
    elif kind == "zarr2":
        text = json.dumps(json.loads((path / ".zattrs").read_text())["retinad_export"])
        np.testing.assert_array_equal(ngff_zarr.from_ngff_zarr(path).images[0].data, rounded(scan))
    else:
        text = Image.open(path / "0003.png").info["Description"]
    said = json.loads(text)
    assert (said["scan"], said["labels"], said["recipe"]["processor"], said["missing"]) == (ID, LABELS, "toy", [[2, 2]])
    with open_input(export(scan, kind, name, dtype="input")) as opened:
        assert list(opened.present) == PRESENT
        np.testing.assert_array_equal(list(opened), rounded(scan)[PRESENT], strict=True)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float16", "bool", "int8", "float64"])
def test_tiff_takes_any_dtype(tmp_path, dtype):
    scan = store(tmp_path / "scan", STACK.astype(dtype), range(6))
    np.testing.assert_array_equal(tifffile.imread(export(scan, "ome-tiff", "eye.tif")), scan.raw[:])


def test_channels_keep_their_names(tmp_path):
    names, video = ("confocal", "split/é"), frames(2, shape=(2, 12, 20), dtype=np.uint16)
    scan = store(tmp_path / "scan", video, range(2), channels=names)
    for kind, name in (("ome-tiff", "eye.tif"), ("zarr2", "eye.zarr")):
        with open_input(export(scan, kind, name)) as opened:
            assert (opened.geometry.channels, opened.labels) == (names, LABELS)
    np.testing.assert_array_equal(Image.open(export(scan, "png", "pngs") / "0001_split_é.png"), video[1, 1])
    with pytest.raises(UsageError, match="--channel"):
        export(scan, "dicom", "eye.dcm")
    np.testing.assert_array_equal(
        pydicom.dcmread(export(scan, "dicom", "eye.dcm", channel="1")).pixel_array, video[:, 1]
    )


def test_dicom_is_derived_and_names_nobody_unless_told(scan):
    path = export(scan, "dicom", "eye.dcm")
    dataset = pydicom.dcmread(path)
    assert (dataset.SOPClassUID.name, dataset.ImageType[0]) == ("Ophthalmic Tomography Image Storage", "DERIVED")
    assert json.loads(dataset.ImageComments)["recipe"]["processor"] == "toy"
    assert b"Doe" not in path.read_bytes() and b"S017" not in path.read_bytes()
    with open_input(path) as opened:
        assert (list(opened.present), opened.spacing_um, opened.labels) == (PRESENT, SPACING, {"eye": "OS"})
        np.testing.assert_array_equal(list(opened), rounded(scan)[PRESENT], strict=True)
    cli("export", scan.path, "-o", path, "--overwrite", "--tag", "PatientName=Müller^Zoë", "--eye", "od")
    dataset = pydicom.dcmread(path)
    assert (dataset.PatientName, dataset.ImageLaterality) == ("Müller^Zoë", "R")
    assert json.loads(dataset.ImageComments)["labels"] == LABELS
    for tags, cause in (({"PatientNam": "x"}, "not a DICOM keyword"), ({"StudyDate": "1 May"}, "not valid")):
        with pytest.raises(UsageError, match=cause):
            export(scan, "dicom", "eye.dcm", tags=tags)
    with pytest.raises(UsageError, match="--eye"):
        export(store(scan.path.with_name("unlabelled"), labels={}), "dicom", "eye.dcm")


def test_restore_writes_dicom(scan, tmp_path):
    cli("restore", scan.path, "-p", "toy", "-o", tmp_path / "eye.dcm", "--tag", "PatientID=P1")
    dataset = pydicom.dcmread(tmp_path / "eye.dcm")
    assert (dataset.PatientID, dataset.ImageLaterality) == ("P1", "L")
    np.testing.assert_array_equal(dataset.pixel_array, rounded(scan)[PRESENT], strict=True)


def test_floats_are_spread_over_sixteen_bits(tmp_path):
    stack = (STACK / 100 - 0.3).astype(np.float32)
    dataset = pydicom.dcmread(export(store(tmp_path / "scan", stack, range(6)), "dicom", "eye.dcm"))
    said = json.loads(dataset.ImageComments)
    np.testing.assert_allclose(said["offset"] + said["scale"] * dataset.pixel_array, stack, atol=2e-5)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
@pytest.mark.parametrize(
    "scan_of",
    [
        {},
        {"stack": STACK.astype("f4"), "spacing_um": (None,) * 3},
        {"indices": [0], "spacing_um": (None, 4, 6)},
        {"indices": range(6), "repeats": 2},
    ],
)
def test_dciodvfy_finds_only_its_own_contradiction(tmp_path, scan_of):
    """It demands three attributes of this kind of image, and also forbids them outside a concatenation."""
    path = export(store(tmp_path / "scan", **scan_of), "dicom", "eye.dcm")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr.splitlines()
    errors = sorted(re.search(r"<(\w+)>|$", line)[1] or line for line in said if line.startswith("Error"))
    assert "OphthalmicTomographyImage" in said
    assert errors == ["ConcatenationFrameOffsetNumber", "InConcatenationNumber", "InConcatenationTotalNumber"]


@pytest.mark.skipif(not (IMAGEJ.exists() and shutil.which("javac")), reason="needs Debian's imagej and a JDK")
def test_imagej_opens_the_tiff(scan, tmp_path):
    (tmp_path / "Open.java").write_text("""class Open { public static void main(String[] paths) {
        for (String path : paths) {
            ij.ImagePlus image = new ij.io.Opener().openImage(path);
            ij.measure.Calibration size = image.getCalibration();
            System.out.println(image.getStackSize() + " " + image.getBitDepth() + " " + size.getUnit() + " "
                + size.pixelHeight + " " + size.pixelWidth + " " + image.getStack().getVoxel(7, 4, 3));
        }}}""")
    paths = [export(scan, "ome-tiff", f"{dtype}.ome.tif", dtype=dtype) for dtype in ("float32", "input")]
    command = [
        "java",
        "-Djava.awt.headless=true",
        "-Dfile.encoding=UTF-8",
        "-Dstdout.encoding=UTF-8",
        "-cp",
        IMAGEJ,
        tmp_path / "Open.java",
        *paths,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, bits, stack in zip(lines, ("32", "8"), (scan.restored[:], rounded(scan)), strict=True):
        assert line.split()[:3] == ["6", bits, "µm"]
        assert list(map(float, line.split()[3:])) == pytest.approx([3.9, 6.7, stack[3, 4, 7]])


def test_en_face_is_the_mean_of_each_a_scan_in_true_proportions(tmp_path):
    scan = store(tmp_path / "scan", spacing_um=(12, 4, 6))
    picture = np.asarray(Image.open(export(scan, "en-face", "eye.png")))
    assert picture.shape == (12, 33) and not picture[4:6].any()
    assert np.corrcoef(picture[::2][PRESENT].ravel(), STACK[PRESENT].mean(axis=1).ravel())[0, 1] > 0.995


def test_what_cannot_fit_is_refused_at_once(tmp_path):
    for name, shape in (("large", (2048, 2048)), ("small", (2, 2))):
        scan = store(tmp_path / name, frames(1, shape=shape), [9_999_999])
        for kind in ("ome-tiff", "en-face"):
            with pytest.raises(RetinadError, match="9999999 of its 10000000 frames are missing"):
                export(scan, kind, "out")
    assert "are missing" in cli("restore", scan.path, "-p", "toy", "-o", tmp_path / "out.npy", status=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["large", "small"]
    assert [path.name for path in export(scan, "png", "pngs").glob("*.png")] == ["9999999.png"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_draft_for_good(scan, tmp_path, how):
    slow = ["restore", scan.path, "-o", scan.path.with_name("slow.tif"), "-p", "toy", "--set", "delay_s=0.5"]
    with subprocess.Popen([*COMMAND, *slow, "--threads", "1"], stderr=subprocess.DEVNULL) as killed:
        while not list(scan.path.parent.glob(".*/drafts/steps")) and killed.poll() is None:
            time.sleep(0.01)
        export(scan, "ome-tiff", "other.tif")
        assert len(list(scan.path.parent.glob(".*.partial"))) == 1  # one that still runs keeps its draft
        killed.send_signal(how)
    if how == signal.SIGKILL:
        export(scan, "ome-tiff", "other.tif")
    assert sorted(path.name for path in scan.path.parent.iterdir()) == ["first", "other.tif"]


def test_many_scans_in_one_export(scan, tmp_path):
    store(scan.path.with_name("no eye"), labels={"subject": "S017"})
    store(scan.path.with_name("other"), labels={"subject": "S018", "eye": "OD"})
    store(scan.path.with_name("second"))
    arguments = ["-o", tmp_path / "out", "--format", "dicom", "--where", "subject=S017"]
    assert "no eye: DICOM must name the eye" in cli("export", scan.path.parent, *arguments, status=1).stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["first.dcm", "second.dcm"]


def test_many_files_in_one_restore(tmp_path):
    (tmp_path / "more").mkdir()
    for name, stack in (("eye.npy", STACK), ("more/EYE.npy", STACK[::-1])):
        np.save(tmp_path / name, stack)
    (tmp_path / "bad.tif").write_bytes(b"not a TIFF")
    arguments = ["restore", "bad.tif", "eye.npy", "more", "-p", "toy", "--dtype", "input", "-o"]
    assert "bad.tif: it is damaged" in cli(*arguments, "out", cwd=tmp_path, status=1).stderr
    for name, stack in (("eye", STACK), ("EYE-2", STACK[::-1])):
        wanted = retinad.restore(stack, "toy").round().clip(0, 255).astype(np.uint8)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / f"out/{name}.ome.tif"), wanted, strict=True)
    assert "never replaced" in cli(*arguments, ".", "--format", "npy", "--overwrite", cwd=tmp_path, status=2).stderr
