"""A real daemon, a bare sender, and seeded frames."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import toy
import zmq

import retinad
from retinad.daemon.local import LocalDaemon
from retinad.store.layout import is_route_done, scan_folders

COMMAND = [sys.executable, toy.__file__]
STOPPED = 1 if psutil.WINDOWS else 0  # the status after `Daemon.stop`, which on Windows is a kill


def not_on_windows(because):
    return pytest.mark.skipif(psutil.WINDOWS, reason=because)


def frames(count, seed=0, shape=(12, 20), dtype=np.uint8):
    """Frames that all differ. The first pixel of each is its index."""
    stack = np.random.default_rng(seed).integers(1, 250, (count, *shape)).astype(dtype)
    stack.reshape(count, -1)[:, 0] = np.arange(count) % 250
    return stack


def cli(*arguments, cwd=None, status=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def config(source="", oct='processor = "toy"', ao='processor = "none"', more=""):
    return f"{source}\n{more}\n[route.oct]\n{oct}\n[route.ao]\n{ao}\n"


class Daemon(LocalDaemon):
    def __init__(self, folder, **parts):
        super().__init__(folder, config(**parts))
        self.command = COMMAND
        shutil.copy(Path(__file__).with_name("lab.py"), folder)

    def reconfigure(self, **parts):
        self.configure(config(**parts))

    def workers(self):
        return [child for child in psutil.Process(self.process.pid).children() if "spawn_main" in str(child.cmdline())]

    def worker(self):
        (only,) = self.workers()
        return only

    def kill(self):
        children = psutil.Process(self.process.pid).children()
        self.process.kill()
        self.process.wait()
        self.wait_until_gone(children)

    @staticmethod
    def wait_until_gone(processes):
        for _ in range(200):
            processes = psutil.wait_procs(processes, timeout=0.05)[1]
            try:
                if all(process.status() == psutil.STATUS_ZOMBIE for process in processes):
                    return
            except psutil.NoSuchProcess:
                continue
        raise AssertionError(f"{processes} outlived the daemon")

    def scans(self, id=None):
        scans = map(retinad.open_scan, scan_folders(self.output))
        return [scan for scan in scans if id is None or scan.id == id]

    def finished(self, id=None, count=1, frames=None):
        """Wait for `count` scans, ended and restored, and return them."""

        def done(scan):
            return scan.complete and is_route_done(scan.path, scan.info) and scan.info.frames == len(scan.raw.present)

        def all_done():
            scans = self.scans(id)
            enough = frames is None or sum(len(scan.raw.present) for scan in scans) >= frames
            return len(scans) >= count and enough and all(map(done, scans))

        self.wait_for(all_done, f"{count} finished scans")
        scans = self.scans(id)
        assert len(scans) == count
        return scans

    def said(self):
        return self.log.read_text()


class Sender:
    """A bare socket that sends the wire format."""

    def __init__(self, address, kind=zmq.DEALER, bind=False):
        self.socket = zmq.Context.instance().socket(kind)
        self.socket.rcvtimeo, self.socket.sndtimeo, self.socket.linger = 30_000, 30_000, 2_000
        (self.socket.bind if bind else self.socket.connect)(address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def post(self, frame=None, topic=None, **header):
        described = {} if frame is None else {"dtype": frame.dtype.str, "shape": frame.shape}
        parts = [json.dumps(described | header).encode()] + ([] if frame is None else [frame.tobytes()])
        self.socket.send_multipart([topic, *parts] if topic else parts)

    def answer(self):
        reply = self.socket.recv()
        return reply if reply == b"OK" else json.loads(reply)

    def ask(self, frame=None, **header):
        self.post(frame, **header)
        return self.answer()

    def send_scan(self, stack, scan, indices=None, **header):
        for index in range(len(stack)) if indices is None else indices:
            assert self.ask(stack[index], scan=scan, index=index, **header)["ok"]


def assert_same_tables(found, expected):
    assert {name: list(table) for name, table in found.items()} == {
        name: list(table) for name, table in expected.items()
    }
    for name, table in found.items():
        for key, column in table.items():
            np.testing.assert_array_equal(column, expected[name][key], strict=True)


def steps(route, *processors):
    """The config of a chain. A processor may be followed by further lines."""
    parts = (processor.partition("\n") for processor in processors)
    return "".join(f'[[route.{route}.step]]\nprocessor = "{name}"\n{more}\n' for name, _, more in parts)
