"""No acknowledged frame is lost, whatever happens to the processes or the disk."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import kills
import numpy as np
import psutil
import pytest
import zarr
import zmq
from support import Sender, cli, frames, not_on_windows

import retinad
from retinad.daemon.local import free_ports
from retinad.errors import DeliveryError
from retinad.frames import limits
from retinad.frames.geometry import Geometry
from retinad.store.omezarr import OmeImage

SLOW = 'processor = "toy"\ndelay_s = 0.2\n'


def publish(daemon, stack, scan="eye"):
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(stack, scan, count=len(stack))


def test_kills_at_random_moments(make_daemon):
    stored, _ = kills.trial(make_daemon(), "lab:Spread", kills=6, shape=(32, 48))
    assert stored >= 100


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_chunk_and_its_folder_are_synced_before_the_acknowledgement(make_daemon, tmp_path):
    daemon = make_daemon(oct='processor = "none"')
    calls = "trace=fsync,fdatasync,rename,renameat,renameat2,sendto,write"
    daemon.command = ["strace", "-f", "-y", "-s", "200", "-e", calls, "-o", str(tmp_path / "trace"), *daemon.command]
    daemon.start()
    with Sender(daemon.address) as sender:
        sender.send_scan(frames(3), "traced")
    psutil.Process(daemon.process.pid).children()[0].terminate()
    assert daemon.process.wait() == 0
    lines = (tmp_path / "trace").read_text().splitlines()

    def returns(pattern, after=0):
        """The line at which the first matching call after `after` has returned."""
        start = next(number for number in range(after, len(lines)) if re.search(pattern, lines[number]))
        thread = lines[start].split()[0]
        return next(n for n in range(start, len(lines)) if lines[n].split()[0] == thread and " = " in lines[n])

    for index in range(3):
        answer = next(n for n, line in enumerate(lines) if rf"\"traced\", \"index\": {index}}}" in line)
        data = returns(rf"fdatasync\(.*\.c\.{index}\.0\.0\.partial")
        name = returns(rf'rename.*/c\.{index}\.0\.0"', data)
        assert returns(r"fsync\(.*raw\.ome\.zarr/0>", name) < answer
        assert returns(r"fsync\(.*/scans>") < answer


def test_a_late_frame_is_followed_up_even_if_the_daemon_is_killed(make_daemon):
    daemon, stack = make_daemon(oct=SLOW).start(), frames(5)
    with Sender(daemon.address) as sender:
        sender.send_scan(stack, "eye", [0, 1, 3, 4])
        sender.ask(scan="eye", end=True)
        assert daemon.finished()[0].restored.missing == [2]
        sender.send_scan(stack, "eye", [2])
    daemon.kill()
    (scan,) = daemon.start().finished(frames=5)
    np.testing.assert_array_equal(scan.restored[:], retinad.restore(stack, "toy"))


@not_on_windows("it has no SIGTERM")
def test_sigterm_exits_cleanly_and_a_restart_keeps_the_old_recipe(make_daemon):
    daemon, stack = make_daemon(oct=SLOW + "gain = 2").start(), frames(20)
    publish(daemon, stack)
    worker = daemon.worker()
    worker.send_signal(signal.SIGTERM)  # as systemd sends it, to every process
    assert daemon.stop() == 0
    assert not worker.is_running() and not daemon.scans()[0].restored.complete
    daemon.reconfigure(oct='processor = "toy"\ngain = 3')
    publish(daemon.start(), stack, "later")
    old, new = daemon.finished(count=2)
    np.testing.assert_array_equal(old.restored[:], retinad.restore(stack, "toy", gain=2))
    np.testing.assert_array_equal(new.restored[:], retinad.restore(stack, "toy", gain=3))


def test_a_changed_model_starts_a_new_result(make_daemon, tmp_path):
    (tmp_path / "net.onnx").write_text("first")
    daemon = make_daemon(oct=SLOW + 'model = "net.onnx"').start()
    publish(daemon, frames(15))
    daemon.wait_for(lambda: daemon.metric("frames_restored_total"))
    daemon.kill()
    (tmp_path / "net.onnx").write_text("second")
    (scan,) = daemon.start().finished()
    hashes = {name: result.metadata["recipe"]["model_sha256"] for name, result in scan.results.items()}
    assert hashes == {"toy": "first", "toy-2": "second"}
    assert scan.results["toy"].missing or len(scan.results["toy"]) < 15
    np.testing.assert_array_equal(scan.restored[:], retinad.restore(frames(15), "toy"))


@pytest.mark.parametrize("death", ["raise", "exit"])
def test_a_fatal_frame_is_marked_and_the_rest_are_restored(make_daemon, death):
    daemon, stack = make_daemon(oct=f'processor = "toy"\npoison = 6\ndeath = "{death}"').start(), frames(12)
    publish(daemon, stack)
    (scan,) = daemon.finished()
    np.testing.assert_array_equal(scan.raw[:], stack)
    assert (scan.restored.missing, list(scan.restored.metadata["failed"])) == ([6], ["6"])
    assert daemon.metric("frames_failed_total") == 1
    assert "frame 6 could not be restored" in cli("verify", scan.path, status=1).stdout
    daemon.kill()
    publish(daemon.start(), frames(3), "next")
    daemon.finished(count=2)
    assert daemon.metric("worker_restarts_total") == daemon.metric("frames_failed_total") == 0


@not_on_windows("it has no limit of open files to lower")
def test_a_message_may_hold_more_frames_than_files_can_be_open(make_daemon):
    daemon = make_daemon().start()
    psutil.Process(daemon.process.pid).rlimit(psutil.RLIMIT_NOFILE, (256, 256))
    stack = frames(600)
    with Sender(daemon.address) as sender:
        assert sender.ask(stack, scan="eye", count=600)["ok"]
    np.testing.assert_array_equal(daemon.finished()[0].restored[:], retinad.restore(stack, "toy"))


def test_a_killed_worker_is_replaced_and_no_frame_is_blamed(make_daemon):
    daemon = make_daemon(oct=SLOW).start()
    publish(daemon, frames(10))
    daemon.worker().kill()
    np.testing.assert_array_equal(daemon.finished()[0].restored[:], retinad.restore(frames(10), "toy"))
    assert daemon.metric("worker_restarts_total") == 1


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "scans"
    disk.mkdir()
    if sys.platform != "linux" or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_pauses_restoration_then_refuses_then_resumes(small_disk, make_daemon):
    pull = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    daemon = make_daemon(source=f'[[source]]\nsocket = "pull"\nbind = "{pull}"').start()
    stack = frames(30, shape=(128, 256))
    (small_disk / "ballast").write_bytes(bytes(15 * 2**20))
    with Sender(daemon.address) as sender, Sender(pull, zmq.PUSH) as pusher:
        answers = [sender.ask(frame, scan="eye", index=index, count=30) for index, frame in enumerate(stack)]
        taken = [answer["index"] for answer in answers if answer["ok"]]
        assert 5 < len(taken) < 30 and taken == list(daemon.scans()[0].raw.present)
        assert answers[-1]["retry"] and "the disk is full" in answers[-1]["error"]
        status, text = daemon.get("/healthz")
        assert status == 503 and "the disk is full" in text and "restoration is paused" in text
        assert (daemon.metric("recording_ok"), daemon.metric("restoration_paused")) == (0, 1)
        assert daemon.metric("frames_restored_total") == 0
        pusher.post(stack[:4], scan="pushed", count=4)
        with retinad.Publisher(daemon.address) as publisher:
            publisher.send(stack[:4], "published", count=4)
            daemon.wait_for(lambda: daemon.metric("frames_rejected_total", reason="disk") > 31 - len(taken))
            (small_disk / "ballast").unlink()
        sender.send_scan(stack, "eye", count=30)
    for scan in daemon.finished(count=3, frames=38):
        np.testing.assert_array_equal(scan.restored[:], retinad.restore(stack[: len(scan.raw)], "toy"))
    daemon.wait_for(lambda: daemon.get("/healthz") == (200, "ok\n"))


@pytest.mark.parametrize("disk", ["tmp_path", "small_disk"])
def test_large_frames_are_written_whole_or_not_at_all(disk, request):
    """They go past the page cache, in whole blocks."""
    folder = request.getfixturevalue(disk)
    image = OmeImage.create(folder / "result.ome.zarr", Geometry((511, 513), np.dtype("f4"), False), {})
    stack = frames(24, shape=(511, 513), dtype=np.float32)
    image.write(dict(enumerate(stack[:3])))
    if disk == "small_disk":
        with pytest.raises(OSError, match="No space"):
            image.write(dict(enumerate(stack[3:], 3)))
    assert len(list((image.path / "0").iterdir())) == 4
    np.testing.assert_array_equal(zarr.open_array(image.path / "0", mode="r")[:], stack[:3])


def survives(daemon, harm, repair, cause):
    stack = frames(12)
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(stack[:6], "eye", count=12)
        publisher.flush()
        harm()
        publisher.send(stack[6:], "eye", count=12)
        daemon.wait_for(lambda: cause in daemon.get("/healthz")[1] and daemon.metric("frames_rejected_total") > 1)
        assert daemon.get("/healthz")[0] == 503 and publisher.pending == 1
        repair()
    np.testing.assert_array_equal(daemon.finished()[0].restored[:], retinad.restore(stack, "toy"))
    daemon.wait_for(lambda: daemon.get("/healthz") == (200, "ok\n"))


def test_an_output_folder_that_turns_read_only(small_disk, make_daemon):
    def run(*command):
        return lambda: subprocess.run([*command, small_disk], check=True)

    daemon = make_daemon(oct=SLOW).start()
    survives(daemon, run("mount", "--bind", "-o", "ro", small_disk), run("umount", "--lazy"), "read-only")


@not_on_windows("a folder cannot be renamed there while its lock is held")
def test_an_output_folder_that_vanishes(make_daemon, tmp_path):
    daemon, away = make_daemon(oct=SLOW).start(), tmp_path / "away"
    survives(daemon, lambda: daemon.output.rename(away), lambda: away.rename(daemon.output), "is gone")


def test_a_second_daemon_stops_with_a_clear_message(make_daemon, tmp_path):
    daemon, other = make_daemon().start(), tmp_path / "other.toml"
    quiet = '[route.oct]\nprocessor = "none"\n[route.ao]\nprocessor = "none"\n'
    for text, cause in [
        (f'[http]\nlisten = "127.0.0.1:{free_ports(1)[0]}"', "another retinad is already recording"),
        (f'output.path = "b"\nhttp.listen = "127.0.0.1:{daemon.http_port}"', "already in use"),
        (f'output.path = "b"\nhttp.listen = "127.0.0.1:0"\n[[source]]\nbind = "{daemon.address}"', "already in use"),
    ]:
        other.write_text(f"{text}\n{quiet}")
        assert cause in cli("run", "--config", other, status=1).stderr
    assert daemon.get("/healthz")[0] == 200


def test_nothing_listens_beyond_loopback_or_calls_out(make_daemon):
    daemon = make_daemon(oct="", ao="").start()
    processes = [psutil.Process(daemon.process.pid), *daemon.workers()]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address} == {"127.0.0.1"}


def test_curve_lets_in_only_the_allowed_keys(make_daemon, tmp_path):
    cli("keys", "retinad", "rig", "stranger", cwd=tmp_path)
    keys = tmp_path / "keys"
    assert (keys / "rig.key_secret").stat().st_mode & 0o077 == 0 or psutil.WINDOWS  # see test_windows.py
    daemon = make_daemon(source='secret_key = "keys/retinad.key_secret"\nallowed_keys = ["keys/rig.key"]').start()
    for name in ("stranger", None):
        secrets = {"server_key": keys / "retinad.key", "secret_key": keys / f"{name}.key_secret"} if name else {}
        with pytest.raises(DeliveryError), retinad.Publisher(daemon.address, timeout=0.7, **secrets) as publisher:
            publisher.send(frames(3), "intruder")
    with retinad.Publisher(daemon.address, server_key=keys / "retinad.key", secret_key=keys / "rig.key_secret") as rig:
        rig.send(frames(3), "eye", count=3)
    assert [scan.id for scan in daemon.finished()] == ["eye"]
    assert "not in allowed_keys" in daemon.said()


def test_an_oversized_message_is_reported_and_the_source_comes_back(make_daemon):
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    daemon = make_daemon(source=f'[[source]]\nsocket = "pull"\nconnect = "{address}"').start()
    with Sender(address, zmq.PUSH, bind=True) as pusher:
        pusher.socket.send_multipart([b"{}", np.zeros(limits.MESSAGE_BYTES + 1, np.uint8)], copy=False)
        daemon.wait_for(lambda: daemon.metric("frames_rejected_total", reason="limit"))
        assert psutil.Process(daemon.process.pid).memory_info().rss < 300 * 2**20
        daemon.wait_for(lambda: daemon.metric("source_connections", source=address))
        pusher.post(frames(3), scan="after", count=3)
        daemon.finished("after")


STORE_V1 = Path(__file__).parent / "store-v1"


def test_a_store_of_format_version_1_opens_whole():
    (folder,) = STORE_V1.iterdir()
    scan, stack = retinad.open_scan(folder), np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8)
    assert (scan.id, scan.missing, scan.complete, scan.raw.spacing_um) == ("left eye", [2], True, (47, 3.9, 6.7))
    np.testing.assert_array_equal(scan.raw[[0, 1, 3, 4]], stack[[0, 1, 3, 4]], strict=True)
    assert scan.restored.missing == [2] and scan.restored.metadata["recipe"]["processor"] == "toy"
    np.testing.assert_array_equal(scan.restored[0], 3 * stack[0] + 4 * stack[1])
    assert scan.frame_log()[3]["meta"] == {"line": 3}
    assert "frame 2 never arrived" in cli("verify", STORE_V1).stdout


def test_verify_names_a_flipped_bit_a_missing_chunk_and_an_unfinished_scan(tmp_path):
    (folder,) = shutil.copytree(STORE_V1, tmp_path / "scans").iterdir()
    chunk = folder / "raw.ome.zarr/0/c.1.0.0"
    chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 4]) + chunk.read_bytes()[1:])
    (folder / "raw.ome.zarr/0/c.4.0.0").unlink()
    (folder / "toy.ome.zarr/0/c.3.0.0").unlink()
    said = cli("verify", folder, status=1).stdout
    assert "raw: frame 1 is damaged" in said and "raw: the chunk of frame 4 is missing" in said
    assert "toy: the chunk of frame 3 is missing" in said
    group = json.loads((folder / "raw.ome.zarr/zarr.json").read_text())
    group["attributes"]["retinad"]["complete"] = False
    (folder / "raw.ome.zarr/zarr.json").write_text(json.dumps(group))
    assert "raw: unfinished" in cli("verify", folder, status=1).stdout
    with pytest.raises(ValueError, match=r"frame 1 .* damaged"):
        retinad.open_scan(folder).raw[1]
