"""Nothing around the daemon stops the recording unseen: its log, its peers, its install or a long archive."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import STOPPED, Sender, cli, frames, not_on_windows

import retinad
from retinad.daemon.config import Http
from retinad.daemon.local import free_ports
from retinad.daemon.monitoring.health import STALLED_S, Health
from retinad.frames import limits
from retinad.models import session
from retinad.store import durable, summary

RECORD_ONLY = 'processor = "none"'


def patched(daemon, *lines):
    daemon.command = [sys.executable, "-c", "\n".join([*lines, "from retinad.cli import main", "main()"])]
    return daemon


def test_a_log_that_nobody_reads_holds_up_no_frame(make_daemon):
    daemon = make_daemon()
    command = [*daemon.command, "run", "--config", daemon.folder / "config.toml"]
    daemon.log.touch()
    daemon.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with Sender(daemon.address) as sender:
        for number in range(700):  # each is logged, and together they are more than a pipe holds
            assert not sender.ask(frames(1)[0], scan="bad", dtype=f"{number:x>20}")["ok"]
        sender.send_scan(frames(5), "eye", count=5)
    np.testing.assert_array_equal(daemon.finished()[0].restored[:], retinad.restore(frames(5), "toy"))
    assert daemon.stop() == STOPPED
    assert 0 < daemon.process.communicate()[1].count(b"refused a message") < 700


def test_a_recorder_that_stalls_is_unhealthy_until_it_goes_on(make_daemon, tmp_path):
    (stuck := tmp_path / "stuck").touch()
    daemon = patched(
        make_daemon(oct=RECORD_ONLY),
        "import os, time; from retinad.store import durable; from retinad.daemon.monitoring.health import Health",
        "Health.beat.__defaults__, append = (1.5, False), durable.append_lines",
        "def hanging(*arguments):",
        f"    while os.path.exists({str(stuck)!r}): time.sleep(0.05)",
        "    append(*arguments)",
        "durable.append_lines = hanging",
    ).start()
    with Sender(daemon.address) as sender:
        sender.post(frames(1)[0], scan="eye", index=0)
        daemon.wait_for(lambda: "the recorder has stalled" in daemon.get("/healthz")[1])
        assert (daemon.get("/healthz")[0], daemon.metric("recording_ok")) == (503, 0)
        stuck.unlink()
        assert sender.answer()["ok"]
    daemon.wait_for(lambda: daemon.get("/healthz") == (200, "ok\n"))


def test_a_stalled_part_that_records_nothing_shows_without_its_path(monkeypatch):
    health, later = Health(), time.monotonic() + STALLED_S + 2
    health.listening = True
    health.beat("a route: /data/S01")
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert (health.ok, health.summary()) == (True, "a route has stalled for 12 s")


def test_a_sender_learns_that_its_message_is_too_large_and_may_leave_in_peace(make_daemon):
    daemon = make_daemon(oct=RECORD_ONLY).start()
    with Sender(daemon.address) as sender:
        header = b'{"dtype": "uint8", "shape": [2049, 512, 512]}'
        sender.socket.send_multipart([header, np.zeros(limits.MESSAGE_BYTES + 2**18, np.uint8)], copy=False)
        assert "512 MiB" in sender.answer()["error"]
        sender.send_scan(frames(1), "after", count=1)
    daemon.wait_for(lambda: daemon.metric("source_connections") == 0)
    assert daemon.said().count("512 MiB") == 1


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6 on loopback")
def test_a_publisher_reaches_an_ipv6_address(make_daemon):
    address = f"tcp://[::1]:{free_ports(1)[0]}"
    daemon = make_daemon(source=f'[[source]]\nbind = "{address}"', oct=RECORD_ONLY).start()
    with retinad.Publisher(address) as publisher:
        publisher.send(frames(2), count=2)
    np.testing.assert_array_equal(daemon.finished()[0].raw[:], frames(2))


def test_a_route_runs_below_the_recorder_and_says_why_it_died(make_daemon):
    daemon = make_daemon(oct='processor = "toy"\npoison = 0\ndeath = "exit"').start()
    lower = psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else min(psutil.Process().nice() + 5, 19)
    assert daemon.worker().nice() == lower
    with Sender(daemon.address) as sender:
        sender.send_scan(frames(1), "eye", count=1)
    daemon.wait_for(lambda: "its process died: it exited with status 13" in daemon.said())


def test_a_fault_in_a_routes_own_code_is_logged_and_is_no_clean_exit(make_daemon, tmp_path):
    (tmp_path / "broken.py").write_text(
        "from retinad.daemon.scheduling.worker import Worker\n"
        "Worker.run = lambda _: {}['the cause']\n"
        "def keep(frame): return frame\n"
    )
    daemon = make_daemon(oct='processor = "broken:keep"').start(wait_for_routes=False)
    daemon.wait_for(lambda: "it exited with status 1" in daemon.said())
    daemon.stop()
    assert "KeyError: 'the cause'" in daemon.said()
    daemon.log.write_text("")


@not_on_windows("stands in for macOS")
def test_macos_flushes_the_drives_own_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(durable.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(durable.fcntl, "fcntl", lambda descriptor, command: asked.append(command))
    durable.write_text(tmp_path / "file", "text")
    assert asked == [51, 51]  # the file, and its folder


def test_the_reason_for_a_fall_back_to_the_cpu_is_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(session, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(session.onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with caplog.at_level(logging.WARNING):
        assert session.open_session(shutil.copy(session.SHIPPED["default"], tmp_path), "auto").device == "cpu"
    assert "because the GPU cannot be used: this build of ONNX Runtime has no CUDA" in caplog.text


def test_telemetry_is_turned_off_by_the_call_that_windows_needs():
    script = (
        "import onnxruntime; onnxruntime.disable_telemetry_events = lambda: print('off'); import retinad.models.session"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "off\n"


@not_on_windows("each user there has a cache folder")
def test_kernels_are_kept_though_neither_the_install_nor_the_home_can_be_written(tmp_path):
    package = tmp_path / "retinad"
    shutil.copytree(Path(retinad.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "*.onnx"))
    (package / "kernels/__pycache__").touch()  # a file in a folder's place stops root too
    (package / "kernels/twice.py").write_text(
        "from retinad.kernels.compiler import kernel\n@kernel\ndef twice(x): return 2 * x"
    )
    (temporary := tmp_path / "tmp").mkdir()
    environment = {"HOME": os.devnull, "TMPDIR": str(temporary)}
    script = (
        "import logging; logging.basicConfig(level=20); from retinad.kernels.twice import twice; assert twice(2) == 4"
    )
    first, second = (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, check=True)
        for _ in range(2)
    )
    assert b"compiling the kernels" in first.stderr and second.stderr == b""
    (folder,) = temporary.iterdir()
    assert folder.stat().st_mode & 0o077 == 0


def test_a_long_archive_is_listed_without_opening_its_scans(make_daemon, monkeypatch):
    daemon = make_daemon().start()
    with Sender(daemon.address) as sender:
        sender.send_scan(frames(1), "eye", count=1)
    (scan,) = daemon.finished()
    daemon.stop()
    copies = [shutil.copytree(scan.path, f"{scan.path}{number}") for number in range(summary.FEWEST_CACHED)]
    monkeypatch.setattr(summary, "SETTLED_S", -1)
    listed = list(summary.summaries(daemon.output))
    cli("rm", Path(copies[0]) / "toy.ome.zarr")
    shutil.rmtree(copies[1])
    opened, summarise = [], summary.summarise
    monkeypatch.setattr(summary, "summarise", lambda folder: opened.append(str(folder)) or summarise(folder))
    again = list(summary.summaries(daemon.output))
    assert opened == copies[:1] and len(again) == len(listed) - 1
    assert [each["path"] for each in again if not each["results"]] == copies[:1]
    (daemon.output / summary.CACHE).write_text("{damaged")
    assert [each["name"] for each in summary.summaries(daemon.output)] == [each["name"] for each in again]


def test_frames_are_recorded_while_earlier_scans_are_still_being_listed(make_daemon):
    never_ends = "Survey._look = lambda survey: survey._stopping.wait()"
    daemon = patched(make_daemon(oct=RECORD_ONLY), "from retinad.daemon.recording.survey import Survey", never_ends)
    with Sender(daemon.start().address) as sender:
        sender.send_scan(frames(2), "eye", count=2)
    np.testing.assert_array_equal(daemon.finished()[0].raw[:], frames(2))


def test_the_logged_address_can_be_opened_when_the_page_listens_everywhere():
    urls = [Http(listen=f"{host}:80").url for host in ("0.0.0.0", "[::]", "rig")]
    assert urls == ["http://127.0.0.1:80/", "http://[::1]:80/", "http://rig:80/"]
