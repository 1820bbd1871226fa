"""restore, ls, export, reprocess, doctor and demo, as users call them."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import tensorstore
import tifffile
import yaozarrs
import zarr
from PIL import Image
from support import COMMAND, Daemon, Sender, cli, frames

import retinad
from retinad.daemon.local import LocalDaemon, free_ports
from retinad.simulate.oct import oct_volume
from retinad.store.inputs import open_input

STACK = frames(6)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("recorded")) as daemon, Sender(daemon.address) as sender:
        sender.send_scan(STACK, "gappy", [0, 1, 3, 4, 5], spacing_um=[47, 3.9, 6.7])
        sender.ask(scan="gappy", end=True)
        return daemon.finished()[0].path


@pytest.fixture
def scan(recorded, tmp_path):
    return retinad.open_scan(shutil.copytree(recorded, tmp_path / "scans" / recorded.name))


def test_import_stays_light():
    script = "import retinad.cli, sys; print({'numba', 'numpy', 'onnxruntime', 'zarr'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("ending", [".npy", ".tif", ".ome.zarr"])
def test_restore_writes_the_librarys_pixels(tmp_path, ending):
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, resolution=(0.5, 0.25), metadata={"unit": "um"})
    said = cli("restore", "in.tif", "-o", f"out{ending}", "-p", "toy", "--set", "gain=2", cwd=tmp_path)
    assert "100%" in said.stderr
    with open_input(tmp_path / f"out{ending}") as written:
        np.testing.assert_array_equal(list(written), retinad.restore(STACK, "toy", gain=2), strict=True)
        assert ending == ".npy" or written.spacing_um == (None, 4, 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", f"out{ending}"]
    if ending == ".ome.zarr":
        yaozarrs.validate_zarr_store(tmp_path / "out.ome.zarr")


def test_restoring_a_stored_scan_gives_the_daemons_pixels_gaps_and_all(scan, tmp_path):
    cli("restore", scan.path, "-o", tmp_path / "out.npy", "-p", "toy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), scan.restored[:])


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("restore absent.tif -o out.npy", 1, "absent.tif: No such file"),
        ("restore in.npy -o out.png", 2, ".ome.zarr, .tif or .npy"),
        ("restore in.npy -o in.npy --overwrite", 2, "is the input"),
        ("restore in.npy -o kept.npy", 2, "exists already"),
        ("restore in.npy -o out.npy -p toy --set gian=2", 2, "did you mean 'gain'"),
        ("send in.npy --to tcp://127.0.0.1:{port} --timeout 0.2", 1, "nothing was acknowledged"),
        ("ls absent", 1, "no folder"),
        ("export in.npy -o out.tif", 1, "not a scan"),
    ],
)
def test_an_expected_failure_is_one_sentence(tmp_path, arguments, status, cause):
    for name in ("in", "kept"):
        np.save(tmp_path / name, STACK)
    said = cli(*arguments.format(port=free_ports(1)[0]).split(), cwd=tmp_path, status=status).stderr
    assert cause in said.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "kept.npy"]


def test_the_library_keeps_the_order_of_axes_and_no_thread_count_changes_a_pixel():
    colour = frames(5, shape=(12, 20, 3))
    restored = retinad.restore(colour, "toy", threads=3)
    np.testing.assert_array_equal(restored[..., 1], retinad.restore(colour[..., 1], "toy", threads=1))
    np.testing.assert_array_equal(retinad.restore(colour.T, "toy", axes="cxyt"), restored.T)
    np.testing.assert_array_equal(retinad.restore(colour, "none"), colour.astype(np.float32), strict=True)
    assert retinad.restore(STACK[0].astype(">u2"), "toy").tolist() == (3.0 * STACK[0]).tolist()


def test_ls(scan, tmp_path):
    assert cli("ls", cwd=tmp_path).stdout.splitlines()[1].split()[2:8] == ["gappy", "6x12x20", "uint8", "5", "2", "toy"]
    (listed,) = json.loads(cli("ls", tmp_path / "scans", "--json").stdout)
    assert (listed["missing"], listed["results"][0]["restored"]) == ([[2, 2]], 5)


def test_export_for_fiji_and_matlab(scan, tmp_path):
    assert "missing frame 2" in cli("export", scan.path, "-o", tmp_path / "eye.ome.tif").stdout
    with tifffile.TiffFile(tmp_path / "eye.ome.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), scan.restored[:])
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[key] for key in ("SizeZ", "PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")] == [6, 47, 3.9, 6.7]
    cli("export", scan.path, "-o", tmp_path / "eye.zarr", "--image", "raw")
    yaozarrs.validate_zarr_store(tmp_path / "eye.zarr")
    array = tensorstore.open({"driver": "zarr", "kvstore": f"file://{tmp_path}/eye.zarr/0"}).result()
    np.testing.assert_array_equal(array.read().result(), scan.raw[:], strict=True)
    assert "part of a scan" in cli("export", scan.path, "-o", scan.raw.path, "--overwrite", status=2).stderr


def test_a_sharded_backup_opens_and_verifies_like_the_original(scan, tmp_path):
    cli("export", scan.path, "-o", tmp_path / "backup", "--format", "sharded")
    backup, (shard,) = retinad.open_scan(tmp_path / "backup"), (tmp_path / "backup/raw.ome.zarr/0").glob("c*")
    assert (backup.missing, backup.frame_log(), backup.info) == ([2], scan.frame_log(), scan.info)
    np.testing.assert_array_equal(backup.restored[:], scan.restored[:])
    np.testing.assert_array_equal(zarr.open_array(backup.raw.path / "0")[:], scan.raw[:], strict=True)
    yaozarrs.validate_zarr_store(backup.raw.path)
    cli("verify", backup.path)
    shard.write_bytes(shard.read_bytes()[:20] + b"flip" + shard.read_bytes()[24:])
    assert "frame 0 is damaged" in cli("verify", backup.path, status=1).stdout


def test_reprocess_makes_a_new_result_and_resumes(scan):
    old, arguments = (
        scan.restored[:],
        ["reprocess", scan.path, "--set", "gain=2", "--set", "delay_s=0.4", "--threads", "1"],
    )
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as interrupted:
        while not (scan.path / "toy-2.ome.zarr/0/c.0.0.0").exists() and interrupted.poll() is None:
            time.sleep(0.01)
        interrupted.kill()
    assert "5 frames" not in cli(*arguments).stdout
    assert "already done" in cli(*arguments).stdout
    results = retinad.open_scan(scan.path).results
    assert list(results) == ["toy", "toy-2"] and results["toy-2"].complete
    np.testing.assert_array_equal(results["toy"][:], old)
    np.testing.assert_array_equal(results["toy-2"][:], 2 * old)


def test_reprocess_beside_a_daemon_that_is_still_restoring(make_daemon):
    daemon = make_daemon(oct='processor = "toy"\ndelay_s = 0.5').start()
    with Sender(daemon.address) as sender:
        sender.send_scan(frames(12), "eye", count=12)
    cli("reprocess", daemon.output, "-p", "toy", "--set", "gain=2")
    (scan,) = daemon.finished()
    assert {result.metadata["recipe"]["settings"]["gain"] for result in scan.results.values()} == {1, 2}
    for result in scan.results.values():
        np.testing.assert_array_equal(
            result[:], retinad.restore(frames(12), "toy", **result.metadata["recipe"]["settings"] | {"delay_s": 0})
        )


@pytest.fixture
def archive(make_daemon):
    daemon, volumes = (
        make_daemon(oct='processor = "none"').start(),
        [np.stack(list(oct_volume(n, 96, 128))) for n in (200, 201)],
    )
    with retinad.Publisher(daemon.address) as publisher:
        for volume in volumes:
            publisher.send(volume, count=len(volume))
    daemon.stop()
    yield daemon.output
    for scan, volume in zip(daemon.scans(), volumes, strict=True):
        assert list(scan.results) == ["mwnnm"]
        np.testing.assert_array_equal(scan.restored[:], retinad.restore(volume))


def test_a_cluster_gives_the_same_pixels_though_a_worker_is_killed(archive, tmp_path):
    port, quiet = free_ports(1)[0], {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    scheduler = subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], **quiet)
    worker = [*dask, "worker", f"127.0.0.1:{port}", "--nthreads", "1", "--no-nanny", *local]
    doomed, workers = subprocess.Popen(worker, **quiet), []
    try:
        with subprocess.Popen([*COMMAND, "reprocess", archive, "--cluster", f"tcp://127.0.0.1:{port}"]) as client:
            while not list(archive.glob("*/mwnnm.ome.zarr/0/c.8.0.0")) and client.poll() is None:
                time.sleep(0.005)
            doomed.kill()
            workers = [subprocess.Popen(worker, **quiet) for _ in range(2)]
        assert client.returncode == 0
    finally:
        for process in (scheduler, doomed, *workers):
            process.kill()
            process.wait()


def test_a_local_cluster_listens_on_loopback_only(archive):
    addresses = set()
    with psutil.Popen([*COMMAND, "reprocess", archive, "--cluster", "local"]) as client:
        while client.poll() is None:
            try:
                for process in (client, *client.children(recursive=True)):
                    addresses |= {socket.laddr.ip for socket in process.net_connections()}
            except psutil.Error:
                continue
            time.sleep(0.2)
    assert (client.returncode, addresses) == (0, {"127.0.0.1"})


def test_doctor(make_daemon):
    daemon = make_daemon(ao="")
    said = cli("doctor", cwd=daemon.folder).stdout
    assert "synced" in said and "ao-cnn on the" in said and "FAILED" not in said
    assert not [path for path in daemon.output.iterdir() if path.is_dir()]
    daemon.reconfigure(oct='processor = "none"')
    said = cli("doctor", cwd=daemon.start().folder, status=1).stdout
    assert said.count("FAILED") == 3 and "another retinad" in said


def test_the_demo_replaces_only_its_own_config(tmp_path):
    (tmp_path / "config.toml").write_text("# the rig's")
    assert "config.toml" in cli("demo", "--frames", 1, "-o", tmp_path, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# the rig's"]


def test_demo(tmp_path):
    LocalDaemon(tmp_path / "retinad-demo")  # as an earlier demo leaves it
    said = cli("demo", "--frames", 5, cwd=tmp_path).stdout
    assert "OCT volume: 5 frames" in said and "AO video: 5 frames" in said
    picture = np.asarray(Image.open(tmp_path / "retinad-demo/before-after.png"), float)
    raw, restored = (np.abs(np.diff(half[60:450])).mean() for half in np.hsplit(picture, 2))
    assert restored < raw / 5
