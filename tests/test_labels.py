"""Labels and channel names, from all that give them to all that show them. Two subjects never share a scan."""

import json
import time

import numpy as np
import pytest
import tifffile
import zarr
import zmq
from PIL import Image
from support import Daemon, Sender, cli, frames

import retinad
from retinad.daemon.local import free_ports
from retinad.errors import InputError
from retinad.store.inputs import open_input
from retinad.transport import publisher as publisher_module

STACK, VIDEO = frames(4), frames(4, shape=(2, 12, 20))
FEED = f"tcp://127.0.0.1:{free_ports(1)[0]}"
WATCH = r"""[[source]]
path = "incoming"
idle_s = 0.6
pattern = '(?P<subject>S\d+)_(?P<eye>O[DS])(_(?P<channel>confocal|split))?'
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("labels"), source=WATCH, more=f'[publish]\nbind = "{FEED}"') as daemon:
        yield daemon
    assert "Traceback" not in daemon.said()


def test_labels_reach_all_but_the_metrics(daemon, tmp_path):
    labels, names = {"subject": "Zoë <b>", "eye": "OD", "visit": 2}, ["confocal", "split"]
    with Sender(FEED, zmq.SUB) as display, retinad.Publisher(daemon.address) as publisher:
        display.socket.subscribe(b"")
        while not display.socket.poll(200):  # until the subscription has arrived
            publisher.send(STACK[:1], f"hello {time.time()}", count=1, labels={"subject": "other"})
        publisher.send(VIDEO, "all", count=4, axes="tcyx", labels=labels, channels=names)
        while (fields := display.socket.recv_json())["scan"] != "all":
            display.socket.recv()
    (scan,) = daemon.finished("all")
    assert (fields["labels"], fields["channels"]) == (scan.labels, scan.channels) == (labels, names)
    assert scan.restored.channels == names and "Zo" not in daemon.get("/metrics")[1]
    where = ["--where", "subject=Zoë <b>", "--where", "visit=2.0"]
    assert "subject=Zoë <b> eye=OD visit=2" in cli("ls", daemon.output, *where).stdout.splitlines()[-1]
    assert cli("ls", daemon.output, *where, "--modality", "ao", "--json").stdout == "[]\n"
    assert cli("reprocess", daemon.output, *where, "--modality", "OCT", "-p", "none").stdout.count("\n") == 1
    cli("export", scan.path, "-o", tmp_path / "eye.ome.tif")
    with tifffile.TiffFile(tmp_path / "eye.ome.tif") as tiff:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    assert json.loads(image["Description"])["labels"] == labels
    assert [channel["Name"] for channel in image["Pixels"]["Channel"]] == names
    cli("export", scan.path, "-o", tmp_path / "eye.zarr")
    assert zarr.open_group(tmp_path / "eye.zarr").attrs["retinad_export"]["labels"] == labels
    cli("send", scan.path, "--to", daemon.address, "--scan", "again", "--label", "eye=OS")
    (again,) = daemon.finished("again")
    assert (again.labels, again.channels) == (labels | {"eye": "OS"}, names)


@pytest.mark.parametrize("indices", [None, range(4)])
def test_other_labels_start_another_scan(daemon, indices):
    subjects = [{"subject": "A"}, None, {"subject": "B"}, None]
    with Sender(daemon.address) as sender, retinad.Publisher(daemon.address) as publisher:
        for frame, labels, index in zip(STACK, subjects, indices or [None] * 4, strict=True):
            assert sender.ask(frame, scan=f"bare {indices}", index=index, labels=labels)["ok"]
            publisher.send(frame, f"published {indices}", index, labels=labels)
    for name in ("bare", "published"):
        stored = [
            (scan.labels, scan.raw[list(scan.raw.present)].tobytes()) for scan in daemon.scans(f"{name} {indices}")
        ]
        assert stored == [(subjects[0], STACK[:2].tobytes()), (subjects[2], STACK[2:].tobytes())]


def test_a_long_pause_starts_another_scan_without_the_old_labels(daemon, monkeypatch):
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(STACK[:2], "reused", labels={"subject": "A"})
        publisher.send(STACK[0], "numbered", 0)
        monkeypatch.setattr(publisher_module, "LONGEST_PAUSE_S", 0)
        publisher.send(STACK[2:], "reused")
        publisher.send(STACK[1], "numbered", 1)
    assert [(len(scan.raw), scan.labels) for scan in daemon.scans("reused")] == [(2, {"subject": "A"}), (2, {})]
    assert [len(scan.raw) for scan in daemon.scans("numbered")] == [2]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"labels": {"where": {"x": 1}}}, "text or a finite number"),
        ({"labels": {str(number): 1 for number in range(65)}}, "at most 64"),
        ({"channels": ["a", "b"]}, "2 channels are named"),
        ({"repeats": 3, "frames_per_volume": 4}, "no whole volume"),
    ],
)
def test_a_wrong_description_is_refused_at_once(daemon, header, cause):
    with retinad.Publisher(daemon.address) as publisher, pytest.raises(InputError, match=cause):
        publisher.send(STACK[0], **header)


@pytest.mark.parametrize(
    ("text", "encoding", "labels"),
    [
        ('{"labels": {"subject": "Zoë"}, "exposure": {"ms": 3}}', "utf-8-sig", {"subject": "Zoë"}),
        ('{"Subject": "Zoë",\r\n"visit": 2, "galvo": [1, 2], "channels": 1}', "utf-16", {"Subject": "Zoë", "visit": 2}),
        ('{"axes": ["fast", "slow"], "patient": "a name"}', "utf-8", {}),
        ("[1, 2]", "utf-8", {}),
    ],
)
def test_a_json_file_as_people_and_rigs_save_it(tmp_path, text, encoding, labels):
    np.save(tmp_path / "v1.npy", STACK)
    (tmp_path / "v1.json").write_text(text, encoding)
    with open_input(tmp_path / "v1.npy") as opened:
        assert opened.labels == labels


def test_watched_files_get_labels_from_their_path_and_from_json_even_if_that_is_late(daemon):
    incoming = daemon.folder / "incoming"
    (incoming / "S01_OD.json").write_text('{"labels": {"eye": "OS", "visit": 1}, "channels": ["a", "b"]}')
    (incoming / "broken.json").write_text('{"labels": {"subject": "S03"')
    np.save(incoming / "S01_OD.npy", VIDEO)
    for name in ("late", "broken"):
        np.save(incoming / f"{name}.npy", STACK)
    (incoming / "singles").mkdir()
    for number, frame in enumerate(STACK):
        Image.fromarray(frame).save(incoming / "singles" / f"S0{number // 2}_OD {number}.png")
    (scan,) = daemon.finished("S01_OD.npy")
    assert (scan.labels, scan.channels) == ({"subject": "S01", "eye": "OS", "visit": 1}, ["a", "b"])
    assert {scan.labels["subject"]: scan.raw[:].tobytes() for scan in daemon.finished("singles", 2)} == {
        "S00": STACK[:2].tobytes(),
        "S01": STACK[2:].tobytes(),
    }
    assert daemon.finished("late.npy")[0].labels == {} and not daemon.scans("broken.npy")
    (incoming / "late.json").write_text('{"subject": "S02"}')
    (incoming / "broken.json").write_text('{"labels": {"subject": "S03"}}')
    daemon.wait_for(lambda: [scan.labels for scan in daemon.scans("late.npy")] == [{"subject": "S02"}])
    assert daemon.finished("broken.npy")[0].labels == {"subject": "S03"}
    (incoming / "late.json").write_text('{"subject": "S04"}')
    np.save(incoming / "late.npy", STACK + 1)
    assert [scan.labels["subject"] for scan in daemon.finished("late.npy", 2)] == ["S02", "S04"]


def test_files_are_paired_as_channels_by_a_pattern(daemon):
    incoming = daemon.folder / "incoming"
    for channel, name in ((1, "split"), (0, "confocal")):
        np.save(incoming / f"S07_OS_{name}.npy", VIDEO[:, channel])
        np.save(incoming / f"S08_OS_{name}.npy", VIDEO[channel:, channel])
    pattern = "pattern=_(?P<channel>confocal|split)"
    cli("send", *incoming.glob("S07*"), "--read", pattern, "--to", daemon.address)
    for name in ("S07_OS_*.npy", "S07_OS"):
        (scan,) = daemon.finished(name)
        assert scan.channels == ["confocal", "split"]
        np.testing.assert_array_equal(scan.raw[:], VIDEO)
    assert len(daemon.finished("S08_OS_split.npy")[0].raw) == 3 and "recorded apart" in daemon.said()
