"""Chains in the daemon and the commands, and routes that hang, hoard memory or cannot load."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lab
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support import Daemon, Sender, assert_same_tables, cli, frames, steps

import retinad
from retinad.daemon.scheduling.sharing import allot

STACK = frames(8)
CHAIN = ["lab:Smooth", {"processor": "lab:Mean", "input": "raw", "name": "mean"}, "lab:Peaks"]
ROUTES = steps("chain", "lab:Smooth", 'lab:Mean\ninput = "raw"\nname = "mean"', "lab:Peaks")


def publish(daemon, stack, scan, modality, **header):
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(stack, scan, count=len(stack), modality=modality, **header)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    more = ROUTES + steps("wrong", "lab:wrong_size", "lab:scale")
    with Daemon(tmp_path_factory.mktemp("routes"), source="idle_s = 60", more=more) as daemon:
        publish(daemon, STACK, "eye", "chain", labels={"subject": "=S01"})
        daemon.finished("eye")
        yield daemon
    assert "Traceback" not in daemon.said()


@pytest.fixture
def scan(daemon, tmp_path):
    (recorded,) = daemon.scans("eye")
    shutil.copy(lab.__file__, tmp_path)
    return retinad.open_scan(shutil.copytree(recorded.path, tmp_path / "scans" / recorded.path.name))


def test_each_result_of_a_chain_is_stored_and_equals_the_offline_one(daemon, scan):
    offline = retinad.process(STACK, CHAIN)
    assert list(scan.results) == ["Smooth", "mean", "Peaks"] and scan.restored is scan.results["mean"]
    np.testing.assert_array_equal(scan.results["Smooth"][:], offline.steps["Smooth"].image)
    np.testing.assert_array_equal(scan.restored[0], offline.image)
    np.testing.assert_array_equal(scan.restored.maps["counts"], offline.maps["counts"])
    assert_same_tables(scan.tables, offline.tables)
    assert pd.read_csv(scan.path / "Peaks.tables/peaks.csv").x.tolist() == offline.tables["peaks"]["x"].tolist()
    assert scan.results["Peaks"].metadata["recipe"]["code_sha256"] == offline.recipe.code_sha256
    assert daemon.metric("gauge", route="chain", name="own") == 7


def test_a_reducing_step_shows_a_preview_while_frames_arrive(daemon):
    with Sender(daemon.address) as sender:
        sender.send_scan(STACK, "live", [0], modality="chain")
        daemon.wait_for(lambda: daemon.metric("gauge", name="frames_so_far") == 1)
        (scan,) = daemon.scans("live")
        assert '"is_preview": true' in daemon.get(f"/api/update?scan={scan.path.name}")[1]
        assert len(scan.restored) == 0
        sender.send_scan(STACK, "live", modality="chain", count=len(STACK))
    np.testing.assert_array_equal(daemon.finished("live")[0].restored[0], retinad.process(STACK, CHAIN).image)


def test_a_result_of_the_wrong_size_fails_its_frame_and_nothing_else(daemon):
    publish(daemon, STACK, "wrong", "wrong")
    (scan,) = daemon.finished("wrong")
    assert "shape (11, 20), where (12, 20) is expected" in scan.results["wrong_size"].metadata["failed"]["2"]
    assert scan.restored.missing == [2] and daemon.metric("frames_failed_total", route="wrong") == 1
    np.testing.assert_array_equal(scan.restored[3:], 2.0 * STACK[3:])


def test_tables_are_exported_backed_up_and_verified(scan, tmp_path):
    cli("export", scan.path, "-o", tmp_path / "summary.csv")
    assert pd.read_csv(tmp_path / "summary.csv")[["subject", "note"]].values.tolist() == [["'=S01", '\'=1+1, "µm"']]
    assert "--table" in cli("export", scan.path, "-o", tmp_path / "which.csv", status=2).stderr
    cli("export", scan.path, "-o", tmp_path / "backup", "--format", "sharded")
    assert_same_tables(retinad.open_scan(tmp_path / "backup").tables, scan.tables)
    cli("verify", tmp_path / "backup")
    table = scan.path / "Peaks.tables/peaks.csv"
    table.write_bytes(table.read_bytes().replace(b"1", b"2"))
    (scan.path / "mean.ome.zarr/counts.tif").unlink()
    said = cli("verify", scan.path, status=1).stdout
    assert "Peaks: peaks.csv is damaged" in said and "mean: counts.tif is damaged" in said
    with pytest.raises(ValueError, match="checksum"):
        scan.tables["peaks"]


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr"])
def test_the_restore_command_runs_a_chain(scan, tmp_path, ending):
    chain = ["-p", "lab:scale", "-p", "lab:Mean", "-p", "lab:Peaks", "--set", "scale.gain=3"]
    cli("restore", scan.path, "-o", f"out{ending}", *chain, cwd=tmp_path)
    offline = retinad.process(STACK, [{"processor": lab.scale, "gain": 3}, lab.Mean, lab.Peaks])
    image = (
        tifffile.imread(tmp_path / "out.ome.tif") if ending == ".ome.tif" else zarr.open(tmp_path / "out.ome.zarr/0")[0]
    )
    np.testing.assert_array_equal(image, offline.image)
    assert pd.read_csv(tmp_path / "out.peaks.csv").y.tolist() == offline.tables["peaks"]["y"].tolist()
    assert not list(tmp_path.glob(".*"))


def test_code_is_never_loaded_because_a_scan_names_it(scan, tmp_path, make_daemon):
    with (tmp_path / "lab.py").open("a") as file:
        file.write(f"Path({str(tmp_path / 'imported')!r}).touch()\n")
    spy = (tmp_path / "lab.py").read_text()
    assert "never loaded" in cli("reprocess", scan.path, cwd=tmp_path, status=2).stderr
    shutil.rmtree(scan.path / "Peaks.tables")
    daemon = make_daemon(oct='processor = "none"')
    (tmp_path / "lab.py").write_text(spy)
    daemon.start().wait_for(lambda: "never loaded" in daemon.said())
    assert not (tmp_path / "imported").exists()


def test_results_have_names_and_times_and_can_be_removed(scan, tmp_path, make_daemon):
    for arguments in (["--set", "gain=5", "--name", "a rather long name"], ["--set", "gain=3"]):
        cli("reprocess", scan.path, "-p", "toy", *arguments)
    zarr.create_group(scan.path / "labels.ome.zarr").create_array("0", shape=(4, 4), dtype="u1")
    assert "a rather long name [gain=5.0], toy [gain=3.0]" in cli("ls", scan.path).stdout
    times = [result["created"] for result in json.loads(cli("ls", scan.path, "--json").stdout)[0]["results"]]
    assert len(times) == 5 and times == sorted(times)
    assert "never removed" in cli("rm", scan.path, "raw", status=2).stderr
    assert "never removed" in cli("rm", scan.raw.path, status=2).stderr
    assert "unknown result" in cli("rm", scan.path, "labels", status=2).stderr
    cli("rm", scan.path, "Smooth", "mean", "Peaks")
    assert "Exported toy" in cli("export", scan.path, "-o", tmp_path / "newest.tif").stdout
    daemon = make_daemon(more=ROUTES).start()
    publish(daemon, STACK, "next", "chain")
    daemon.finished("next")
    assert list(retinad.open_scan(scan.path).results) == ["a rather long name", "toy"]
    cli("verify", scan.path)


def test_a_damaged_raw_frame_fails_alone_in_reprocess(scan):
    (scan.path / "raw.ome.zarr/0/c.3.0.0").write_bytes(bytes(244))
    assert "frame 3 failed" in cli("reprocess", scan.path, "-p", "toy", status=1).stderr
    result = retinad.open_scan(scan.path).results["toy"]
    assert result.complete and result.missing == [3]
    np.testing.assert_array_equal(
        result[:],
        retinad.restore(STACK * (np.arange(8) != 3)[:, None, None], "toy")
        + np.where(np.arange(8) == 3, np.nan, 0)[:, None, None],
    )


def test_a_hung_route_is_ended_and_reported_and_holds_up_no_other(make_daemon):
    daemon = make_daemon(ao='processor = "lab:hang"\non = 1\nbusy = true\ntimeout_s = 1.5').start()
    publish(daemon, STACK, "hung", "ao")
    publish(daemon, STACK, "beside", "oct")
    daemon.finished("beside")
    daemon.wait_for(lambda: "route ao is restarted, because it hung" in daemon.get("/healthz")[1])
    assert daemon.metric("route_up", route="ao") == 0
    (scan,) = daemon.finished("hung")
    assert scan.restored.missing == [1] and "timeout_s" in scan.restored.metadata["failed"]["1"]
    assert (daemon.metric("worker_restarts_total"), daemon.metric("frames_failed_total")) == (2, 1)
    daemon.wait_for(lambda: daemon.get("/healthz") == (200, "ok\n"))


def test_an_idle_route_gives_back_its_memory(make_daemon):
    daemon = make_daemon(oct='processor = "lab:hoard"').start()
    publish(daemon, STACK[:3], "large", "oct")
    daemon.finished()
    hoarder = daemon.worker()
    assert hoarder.memory_info().rss > 450 * 2**20
    daemon.wait_for(lambda: not hoarder.is_running())
    publish(daemon, STACK[:1], "next", "oct")
    daemon.finished("next")
    assert daemon.worker().memory_info().rss < 400 * 2**20 and daemon.metric("worker_restarts_total") == 0


def test_frames_are_recorded_while_a_route_loads_or_cannot(make_daemon, tmp_path, monkeypatch):
    (order := tmp_path / "order").write_text("wait")
    monkeypatch.setenv("RETINAD_TEST_LOAD", str(order))
    daemon = make_daemon(ao='processor = "lab:Fragile"').start(wait_for_routes=False)
    publish(daemon, STACK, "early", "ao")
    order.write_text("fail")
    daemon.wait_for(lambda: "route ao cannot load" in daemon.get("/healthz")[1])
    assert "licence server" in daemon.said() and daemon.metric("backlog_frames", route="ao") == len(STACK)
    publish(daemon, STACK, "beside", "oct")
    daemon.finished("beside")
    order.write_text("work")
    np.testing.assert_array_equal(daemon.finished("early")[0].restored[:], STACK)


@given(st.integers(1, 16), st.dictionaries(st.text(max_size=2), st.floats(0, 100), max_size=5))
def test_the_route_with_the_least_time_has_every_core_and_the_others_an_equal_share(count, used_s):
    allotted = allot(list(range(count)), used_s)
    sizes = [len(set(allotted[name])) for name in sorted(used_s, key=used_s.get)]
    assert sizes == [count, *[max(1, count // max(1, len(used_s)))] * len(used_s)][: len(used_s)]


@pytest.mark.skipif(not psutil.LINUX or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_competing_routes_are_confined_and_then_set_free(make_daemon):
    spin = 'processor = "lab:hang"\nbusy = true'
    daemon = make_daemon(oct=spin, ao=spin).start()
    for modality in ("oct", "ao"):
        publish(daemon, frames(20), modality, modality)
    cores, workers = psutil.Process().cpu_affinity(), daemon.workers()
    daemon.wait_for(lambda: sum(worker.cpu_affinity() == cores for worker in workers) == 1)
    workers[0].suspend()
    daemon.wait_for(lambda: all(worker.cpu_affinity() == cores for worker in workers))


def test_the_example_package_works_once_installed(make_daemon, tmp_path, monkeypatch):
    example = shutil.copytree(Path(__file__).parents[1] / "examples/angiography", tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path / "site", example], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    rng = np.random.default_rng(0)
    volume = np.repeat(rng.exponential(50, (3, 1, 64, 48)), 4, axis=1)
    volume[:, :, 30:34, 20:24] = rng.exponential(50, (3, 4, 4, 4))
    volume[:, 2] = np.roll(volume[:, 2], 3, axis=1)
    daemon = make_daemon(oct='processor = "speckle-variance"').start()
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(volume, axes="ztyx", count=12)
    (scan,) = daemon.finished()
    flow = scan.restored[:][:, 8:-8] > 1e-3
    assert flow.shape == (3, 48, 48) and flow[:, 22:26, 20:24].all() and flow.sum() == 3 * 16
    assert scan.tables["bulk_motion"]["largest_shift"].tolist() == [3, 3, 3]
    assert scan.restored.metadata["recipe"]["code_version"] == "1.0"
    assert daemon.metric("gauge", name="mean_variance") > 0
