"""One scan, in every format and from every sender, gives the same raw pixels and the same restoration."""

import json
import shutil
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path

import formats
import imagezmq
import numpy as np
import pytest
import scipy.io
import simplejpeg
import zmq
from PIL import Image
from support import Daemon, Sender, cli

import retinad
from retinad.daemon.local import free_ports
from retinad.simulate.oct import oct_volume

EXAMPLES = Path(__file__).parents[1] / "examples"
VOLUME = np.stack(list(oct_volume(5, 48, 64)))
SUB, PULL, SIDEWAYS = (f"tcp://127.0.0.1:{port}" for port in free_ports(3))
SOURCES = f"""idle_s = 0.4
[[source]]
socket = "sub"
connect = "{SUB}"
idle_s = 0.4
[[source]]
socket = "pull"
bind = "{PULL}"
idle_s = 0.4
[[source]]
bind = "{SIDEWAYS}"
depth_axis = "columns"
[[source]]
path = "incoming"
idle_s = 1
shape = [48, 64]
dtype = "uint8"
[[source]]
path = "sideways"
depth_axis = "columns"
"""
FILES = formats.LOSSLESS | formats.LOSSY


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("same")
    for name in ("incoming", "sideways"):
        (folder / name).mkdir()
    for name, write in FILES.items():
        write(folder / "incoming" / name, VOLUME)
    np.save(folder / "sideways" / "turned.npy", VOLUME.swapaxes(1, 2))
    with Daemon(folder, source=SOURCES, oct='processor = "mwnnm"') as daemon:
        daemon.finished(count=len(FILES) + 1)
        yield daemon
    assert "Traceback" not in daemon.said()
    assert formats.PATIENT not in daemon.said()


def check(scan, expected):
    np.testing.assert_array_equal(scan.raw[:], expected, strict=True)
    np.testing.assert_array_equal(scan.restored[:], retinad.restore(expected))


@pytest.mark.parametrize("name", [*FILES, "turned.npy"])
def test_from_a_watched_file(daemon, name):
    (scan,) = daemon.scans(name)
    pictures = [daemon.folder / "incoming" / name / f"b-scan {number}.jpg" for number in range(7, 12)]
    check(scan, np.stack([Image.open(path) for path in pictures]) if name in formats.LOSSY else VOLUME)
    if name in formats.WITH_SPACING:
        assert scan.restored.spacing_um == pytest.approx((50, 4, 12))
    stored = b"".join(path.read_bytes() for path in scan.path.rglob("*") if path.is_file())
    assert formats.PATIENT.encode() not in stored


def with_imagezmq(request_reply, jpeg):
    def send(daemon):
        with imagezmq.ImageSender(daemon.address if request_reply else SUB, request_reply) as sender:
            if not request_reply:
                daemon.wait_for(lambda: daemon.metric("source_connections", source=SUB))
                time.sleep(0.5)  # PUB drops what it sends before the subscription arrives
                sender.zmq_socket.poll(0, zmq.POLLOUT)
            jpegs = [simplejpeg.encode_jpeg(frame, colorspace="BGR") for frame in formats.as_rgb(VOLUME)]
            for frame, encoded in zip(VOLUME, jpegs, strict=True):
                reply = sender.send_jpg("rig", encoded) if jpeg else sender.send_image("rig", frame)
                assert reply == (b"OK" if request_reply else None)
        daemon.wait_for(lambda: not daemon.metric("source_connections", source=SUB))
        return np.stack([Image.open(BytesIO(encoded)).convert("L") for encoded in jpegs]) if jpeg else VOLUME

    return send


def pyzmq_recipe(daemon):
    with Sender(PULL, zmq.PUSH) as sender:
        for frame in VOLUME:
            sender.socket.send_json({"dtype": str(frame.dtype), "shape": frame.shape}, zmq.SNDMORE)
            sender.socket.send(frame, copy=True)


def by_hand(describe, address=None):
    def send(daemon):
        with Sender(address or daemon.address, zmq.REQ) as sender:
            for frame in VOLUME:
                header, pixels = describe(frame)
                header = {"dtype": "uint8", "shape": frame.shape, "count": len(VOLUME)} | header
                sender.socket.send_multipart([json.dumps(header).encode(), pixels.tobytes()])
                assert sender.answer() == b"OK"
        return VOLUME.astype(np.dtype(header["dtype"]).newbyteorder("="))

    return send


def whole_volume(daemon):
    with Sender(daemon.address) as sender:
        assert sender.ask(VOLUME) == b"OK"


def example(name):
    def send(daemon):
        np.save(daemon.folder / "volume.npy", VOLUME)
        subprocess.run([sys.executable, EXAMPLES / name, daemon.folder / "volume.npy", daemon.address], check=True)

    return send


def example_in_c(daemon):
    probe = shutil.which("cc") and subprocess.run(["cc", "-E", "-"], input=b"#include <zmq.h>", capture_output=True)
    if not probe or probe.returncode:
        pytest.skip("needs a C compiler and libzmq's headers")
    subprocess.run(["cc", "-Wall", "-Werror", EXAMPLES / "send.c", "-lzmq", "-o", daemon.folder / "send"], check=True)
    subprocess.run([daemon.folder / "send", daemon.address, "48", "64"], input=VOLUME.tobytes(), check=True)


def example_in_octave(daemon):
    if (
        not shutil.which("octave")
        or subprocess.run(["octave", "--eval", "pkg load zeromq"], capture_output=True).returncode
    ):
        pytest.skip("needs Octave and its zeromq package")
    scipy.io.savemat(daemon.folder / "volume.mat", {"volume": VOLUME.transpose(1, 2, 0).astype(np.uint16)})
    script = f"load volume.mat; send_from_matlab(volume, '{daemon.address}')"
    subprocess.run(["octave", "--no-history", "--path", EXAMPLES, "--eval", script], cwd=daemon.folder, check=True)
    return VOLUME.astype(np.uint16)


def send_command(daemon):
    cli("send", *sorted((daemon.folder / "incoming" / "tiffs").iterdir()), "--to", daemon.address, "--rate", 200)


SENDERS = {
    "imagezmq REQ": with_imagezmq(request_reply=True, jpeg=False),
    "imagezmq REQ JPEG": with_imagezmq(request_reply=True, jpeg=True),
    "imagezmq PUB": with_imagezmq(request_reply=False, jpeg=False),
    "imagezmq PUB JPEG": with_imagezmq(request_reply=False, jpeg=True),
    "pyzmq recipe": pyzmq_recipe,
    "LabVIEW big-endian": by_hand(lambda frame: ({"dtype": ">u2"}, frame.astype(">u2"))),
    "MATLAB column-major": by_hand(lambda frame: ({"order": "F", "dtype": "single"}, frame.T.astype("f4"))),
    "shape as a string": by_hand(lambda frame: ({"shape": "(48, 64)"}, frame)),
    "shape as strings": by_hand(lambda frame: ({"shape": ["48", "64"]}, frame)),
    "depth along the columns": by_hand(lambda frame: ({"shape": "64x48"}, frame.T), SIDEWAYS),
    "whole volume": whole_volume,
    "Publisher example": example("send_with_publisher.py"),
    "pyzmq example": example("send_with_pyzmq.py"),
    "C example": example_in_c,
    "MATLAB example": example_in_octave,
    "retinad send": send_command,
}


@pytest.mark.parametrize("name", SENDERS)
def test_from_a_sender(daemon, name):
    before = len(daemon.scans())
    expected = SENDERS[name](daemon)
    check(daemon.finished(count=before + 1)[-1], VOLUME if expected is None else expected)


def test_the_reading_example(daemon):
    command = [sys.executable, EXAMPLES / "read_scan.py", daemon.scans("stack.npy")[0].path]
    assert "(5, 48, 64) uint8, missing []" in subprocess.run(command, capture_output=True, text=True).stdout
