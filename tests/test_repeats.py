"""Repeats and volumes in time are axes: in the library, on the wire, in files, in the store and in its exports."""

import json

import lab
import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import Daemon, Sender, cli, frames

import retinad
from retinad.errors import InputError
from retinad.formats.options import ReadOptions
from retinad.frames.geometry import Geometry
from retinad.simulate.oct import oct_volume
from retinad.store.inputs import open_input

STACK = frames(12)
REPEATED, VOLUMES = STACK.reshape(4, 3, 12, 20), STACK.reshape(3, 4, 12, 20)


@given(st.integers(1, 4), st.none() | st.integers(1, 4), st.booleans(), st.integers(0, 40))
def test_each_frame_has_a_place_of_its_own_in_the_stored_array(repeats, positions, has_channels, length):
    shape = (2, 5, 6)[not has_channels :]
    geometry = Geometry(shape, np.dtype("u1"), repeats=repeats, frames_per_volume=positions and positions * repeats)
    places = [geometry.place_of(index) for index in range(length)]
    assert list(map(geometry.index_at, places)) == list(range(length))
    assert all(np.less(place, geometry.stored_shape(length)).all() for place in places)
    assert np.prod(geometry.stored_shape(length)) == geometry.whole(length) * np.prod(shape)


def test_no_window_crosses_from_one_volume_or_position_to_the_next():
    for array, axes in ((VOLUMES, "tzyx"), (REPEATED, "ztyx")):
        expected = np.stack([retinad.restore(part, "toy") for part in array])
        np.testing.assert_array_equal(retinad.restore(array, "toy", axes=axes), expected)
        np.testing.assert_array_equal(retinad.restore(array.T, "toy", axes=axes[::-1]), expected.T)
    np.testing.assert_array_equal(
        retinad.restore(STACK, "toy", frames_per_volume=4),
        retinad.restore(VOLUMES, "toy", axes="tzyx").reshape(STACK.shape),
    )


def test_repeats_are_combined_however_they_are_given():
    expected = np.ptp(REPEATED, axis=1)
    np.testing.assert_array_equal(retinad.restore(REPEATED, lab.Spread, axes="ztyx"), expected)
    np.testing.assert_array_equal(retinad.restore(STACK, lab.Spread, repeats=3), expected)
    np.testing.assert_array_equal(retinad.restore(REPEATED.swapaxes(0, 1), lab.Spread, axes="rzyx"), expected)
    np.testing.assert_array_equal(
        retinad.restore(STACK.reshape(2, 6, 12, 20), lab.Spread, axes="tzyx", repeats=3), expected.reshape(2, 2, 12, 20)
    )
    for keywords, cause in (({"repeats": 5}, "not a whole number"), ({}, "has none"), ({"repeats": 0}, "from 1")):
        with pytest.raises(InputError, match=cause):
            retinad.restore(STACK, lab.Spread, **keywords)
    with pytest.raises(InputError, match="the axes give 3"):
        retinad.restore(REPEATED, lab.Spread, axes="ztyx", repeats=2)


@pytest.fixture(scope="module")
def moving_repeats():
    """A sharp truth, and 8 noisy looks at it, of which the middle one has not moved."""
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(np.mean(list(oct_volume(1, 128, 192)), axis=0), 2)
    truth += 60 * ndimage.gaussian_filter(rng.normal(size=truth.shape), 1.5)
    shifts = rng.uniform(-3, 3, (8, 2)) * (np.arange(8) != 4)[:, None]
    return truth, np.stack(
        [ndimage.shift(truth, shift, mode="nearest") + rng.normal(0, 20, truth.shape) for shift in shifts]
    )


@pytest.mark.parametrize("name", ["mwnnm", "oct-cnn"])
def test_every_repeat_is_registered_and_used_and_a_blink_is_not(moving_repeats, name):
    truth, repeats = moving_repeats

    def error(looks):
        return np.std((retinad.restore(looks, name, axes="ryx") - truth)[8:-8, 8:-8])

    assert error(repeats) < 0.92 * error(repeats[2:6]) < 0.75 * error(repeats[4:5])
    blink = np.random.default_rng(1).normal(20, 20, truth.shape)
    assert error(np.stack([repeats[4], blink])) < 1.02 * error(repeats[4:5])
    both = retinad.restore(np.stack([repeats, repeats[:, ::-1]]), name, axes="ztyx")
    np.testing.assert_array_equal(both[0], retinad.restore(repeats, name, repeats=8)[0])


WRITERS = {
    "repeats.ome.tif": lambda path: tifffile.imwrite(
        path, REPEATED, photometric="minisblack", metadata={"axes": "ZTYX"}
    ),
    "volumes.ome.tif": lambda path: tifffile.imwrite(
        path, VOLUMES, photometric="minisblack", metadata={"axes": "TZYX"}
    ),
    "volumes imagej.tif": lambda path: tifffile.imwrite(path, VOLUMES, imagej=True, metadata={"axes": "TZYX"}),
    "repeats imagej.tif": lambda path: tifffile.imwrite(
        path, REPEATED.swapaxes(0, 1), imagej=True, metadata={"axes": "TZYX"}
    ),
    "repeats.npy": lambda path: np.save(path, np.asfortranarray(REPEATED)),
    "repeats flat.npy": lambda path: np.save(path, STACK),
}
BESIDE = {"repeats imagej": {"axes": "rzyx"}, "repeats flat": {"repeats": 3}, "repeats.npy": {"axes": "ztyx"}}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats")
    (folder / "incoming").mkdir()
    for name, write in WRITERS.items():
        write(folder / "incoming" / name)
    for stem, options in BESIDE.items():
        (folder / "incoming" / f"{stem}.json").write_text(json.dumps(options))
    more = '[[source]]\npath = "incoming"\n[route.spread]\nprocessor = "lab:Spread"\n'
    with Daemon(folder, more=more) as daemon:
        yield daemon
    assert "Traceback" not in daemon.said()


def check(scan, has_repeats):
    array, axes = (REPEATED, "ztyx") if has_repeats else (VOLUMES, "tzyx")
    assert (scan.raw.repeats, scan.raw.frames_per_volume) == ((3, None) if has_repeats else (1, 4))
    np.testing.assert_array_equal(scan.raw[:], STACK)
    for image, expected in ((scan.raw, array), (scan.restored, retinad.restore(array, "toy", axes=axes))):
        yaozarrs.validate_zarr_store(image.path)
        stored = zarr.open_array(image.path / "0", mode="r")
        assert stored.metadata.dimension_names == tuple("tzyx")
        np.testing.assert_array_equal(stored[:], expected.swapaxes(0, 1) if has_repeats else expected)


@pytest.mark.parametrize("name", WRITERS)
def test_from_a_watched_file(daemon, name):
    check(daemon.finished(name)[0], name.startswith("repeats"))


def test_from_a_publisher(daemon):
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(REPEATED, "at once", axes="ztyx", count=12)
        for index, frame in enumerate(STACK):
            publisher.send(frame, "one by one", count=12, repeats=None if index else 3)
        for volume in VOLUMES:
            publisher.send(volume[None], "volumes", axes="tzyx", count=12)
    for name in ("at once", "one by one", "volumes"):
        check(daemon.finished(name)[0], name != "volumes")


def test_a_position_is_made_from_the_repeats_that_came(daemon):
    with Sender(daemon.address) as sender:
        sender.send_scan(STACK, "gappy", [0, 1, 2, 6, 8, 9], repeats=3, modality="spread")
        assert zarr.open_array(daemon.scans("gappy")[0].raw.path / "0", mode="r").shape[:2] == (3, 3)
        sender.ask(scan="gappy", end=True)
    (scan,) = daemon.finished("gappy")
    assert (scan.missing, scan.restored.missing, scan.restored.repeats) == ([3, 4, 5, 7, 10, 11], [1], 1)
    assert {key: column.tolist() for key, column in scan.tables["used"].items()} == {
        "frame": [0, 2, 3],
        "repeats": [3, 2, 1],
    }
    cli("verify", scan.path)


@pytest.mark.parametrize("name", ["repeats.npy", "volumes.ome.tif"])
def test_the_axes_survive_export_and_send(daemon, name, tmp_path):
    (scan,) = daemon.finished(name)
    cli("export", scan.path, "-o", tmp_path / "backup", "--format", "sharded")
    check(retinad.open_scan(tmp_path / "backup"), name.startswith("repeats"))
    for output in ("out.ome.tif", "out.zarr"):
        cli("export", scan.path, "-o", tmp_path / output, "--image", "raw")
        with open_input(tmp_path / output, ReadOptions()) as exported:
            np.testing.assert_array_equal(list(exported), STACK)
            assert exported.geometry.attributes == scan.raw.image.geometry.attributes
    cli("send", tmp_path / "out.ome.tif", "--to", daemon.address, "--scan", f"sent {name}")
    check(daemon.finished(f"sent {name}")[0], name.startswith("repeats"))
    cli("restore", scan.path, "-o", tmp_path / "out.npy", "-p", "toy")
    np.testing.assert_array_equal(
        np.load(tmp_path / "out.npy"),
        scan.restored[:].reshape(REPEATED.shape if scan.raw.repeats > 1 else VOLUMES.shape),
    )
