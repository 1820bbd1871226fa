"""The main job, over real sockets."""

import json
import time

import numpy as np
import pytest
import tensorstore
import yaozarrs
import zarr
import zmq
from support import STOPPED, Daemon, Sender, cli, frames

import retinad
from retinad.daemon.local import free_ports
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume
from retinad.store.inputs import open_input

PORTS = dict(zip(("pull", "sub", "push", "pub", "dealer", "feed"), free_ports(6), strict=True))


def address(name):
    return f"tcp://127.0.0.1:{PORTS[name]}"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    ends = [("pull", "bind", "pull"), ("sub", "bind", "sub"), ("pull", "connect", "push"), ("sub", "connect", "pub")]
    sources = "".join(
        f'[[source]]\nname = "{name}"\nsocket = "{socket}"\n{how} = "{address(name)}"\nidle_s = 0.7\n'
        for socket, how, name in [*ends, ("router", "connect", "dealer")]
    )
    more = f'[publish]\nbind = "{address("feed")}"\n[route.toy]\nprocessor = "toy"\n[route.raw]\nprocessor = "none"\n'
    with Daemon(tmp_path_factory.mktemp("daemon"), source="idle_s = 1\n" + sources, oct="", ao="", more=more) as daemon:
        yield daemon
    assert daemon.process.returncode == STOPPED
    assert "Traceback" not in daemon.said()


def read_independently(image):
    yaozarrs.validate_zarr_store(image)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(image / "0")}}
    pixels = tensorstore.open(spec).result().read().result()
    np.testing.assert_array_equal(zarr.open_array(image / "0", mode="r")[:], pixels)
    return pixels, zarr.open_group(image, mode="r").attrs["ome"]["multiscales"][0]


def test_a_volume_is_recorded_restored_and_counted(daemon):
    volume = np.stack(list(oct_volume(7, 96, 160)))
    before = daemon.metric("frames_restored_total", route="oct")
    with retinad.Publisher(daemon.address) as publisher:
        for index, frame in enumerate(volume):
            publisher.send(frame, "eye", spacing_um=(47, 3.9, 6.7), time=index / 2, meta={"line": index})
        publisher.end()
    (scan,) = daemon.finished("eye")
    raw, image = read_independently(scan.path / "raw.ome.zarr")
    assert raw.dtype == np.uint8
    np.testing.assert_array_equal(raw, volume)
    assert [(axis["name"], axis["unit"]) for axis in image["axes"]] == [(name, "micrometer") for name in "zyx"]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [47, 3.9, 6.7]
    np.testing.assert_array_equal(read_independently(scan.path / "mwnnm.ome.zarr")[0], retinad.restore(volume))
    assert scan.restored.metadata["recipe"]["retinad_version"] == retinad.__version__
    assert scan.frame_log()[4] | {"arrived": 0} == {"index": 4, "arrived": 0, "time": 2.0, "meta": {"line": 4}}
    daemon.wait_for(lambda: daemon.metric("backlog_frames") == 0)
    assert daemon.metric("frames_restored_total", route="oct") == before + 7
    assert daemon.metric("processor_info", route="oct", processor="mwnnm", device="cpu") == 1
    assert daemon.metric("noise_level", route="oct") > 10
    assert daemon.metric("disk_free_bytes") > 0
    assert "eye" not in daemon.get("/metrics")[1]


def test_an_ao_video_goes_through_the_network(daemon):
    video = np.stack(list(ao_video(3, 70, 90)))
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(video, "cones", count=3, modality="ao", interval_s=1 / 30)
    (scan,) = daemon.finished("cones")
    restored, image = read_independently(scan.path / "ao-cnn.ome.zarr")
    np.testing.assert_array_equal(restored, retinad.restore(video, "ao-cnn"))
    assert image["axes"][:2] == [{"name": "t", "type": "time", "unit": "second"}, {"name": "y", "type": "space"}]
    recipe = scan.restored.metadata["recipe"]
    assert len(recipe["model_sha256"]) == 64
    assert daemon.metric("processor_info", route="ao", device=recipe["device"]) == 1
    assert daemon.metric("sharpness", route="ao") > 0


def test_a_real_volume_sent_from_the_command_line_equals_the_offline_result(daemon, data, tmp_path):
    folder = data / "oct-topcon-volume"
    cli("send", folder, "--to", daemon.address)
    cli("restore", folder, "-o", tmp_path / "offline.npy")
    (scan,) = daemon.finished(folder.name)
    with open_input(folder / "10.png") as tenth:
        np.testing.assert_array_equal(scan.raw[10], tenth[0])
    np.testing.assert_array_equal(scan.restored[:], np.load(tmp_path / "offline.npy"))


@pytest.mark.parametrize("axes", ["zyxc", "tcyx"])
def test_channels_are_recorded_whole_and_restored_one_by_one(daemon, axes):
    planes = frames(4, shape=(2, 12, 20), dtype=np.uint16)
    with Sender(daemon.address) as sender:
        sent = np.moveaxis(planes, 1, axes.index("c"))
        assert sender.ask(sent, scan=axes, axes=axes, count=4, modality="toy")["ok"]
    (scan,) = daemon.finished(axes)
    stored, image = read_independently(scan.path / "raw.ome.zarr")
    assert "".join(axis["name"] for axis in image["axes"]) == {"zyxc": "czyx", "tcyx": "tcyx"}[axes]
    np.testing.assert_array_equal(stored, planes.swapaxes(0, 1) if axes == "zyxc" else planes)
    np.testing.assert_array_equal(scan.restored[:, 1], retinad.restore(planes[:, 1], "toy"))


def test_interleaved_scans_stay_apart(daemon):
    stacks = {"left": frames(6, 1), "right": frames(6, 2)}
    with Sender(daemon.address) as sender:
        for index in (0, 2, 1, 3, 5, 4):
            for name, stack in stacks.items():
                answer = sender.ask(stack[index], scan=name, index=index, count=6, modality="toy")
                assert answer == {"ok": True, "scan": name, "index": index}
        assert sender.ask(scan="left", end=True) == {"ok": True, "scan": "left", "end": True}
    for name, stack in stacks.items():
        np.testing.assert_array_equal(daemon.finished(name)[0].restored[:], retinad.restore(stack, "toy"))


@pytest.mark.parametrize(
    ("name", "kind", "bind"),
    [("pull", zmq.PUSH, False), ("sub", zmq.XPUB, False), ("push", zmq.PUSH, True), ("pub", zmq.XPUB, True)],
)
def test_best_effort_sources_count_their_gaps(daemon, name, kind, bind):
    stack = frames(6)
    with Sender(address(name), kind, bind) as sender:
        if kind == zmq.XPUB:
            sender.socket.recv()  # the subscription
        for index in (0, 1, 3, 4):
            sender.post(stack[index], topic=b"camera", scan=name, index=index, count=6, modality="toy")
        (scan,) = daemon.finished(name, frames=4)
    assert (scan.missing, scan.info.ended_by, scan.info.missing) == ([2, 5], "idle", [(2, 2), (5, 5)])
    np.testing.assert_array_equal(read_independently(scan.raw.path)[0][[0, 1, 3, 4]], stack[[0, 1, 3, 4]])
    assert np.isnan(read_independently(scan.restored.path)[0]).all(axis=(1, 2)).tolist() == [0, 0, 1, 0, 0]
    assert daemon.metric("frames_missing_total", source=name) == 2


def test_a_publisher_can_bind_for_a_router_that_connects(daemon):
    with retinad.Publisher(address("dealer"), bind=True) as publisher:
        publisher.send(frames(3), "bound", count=3, modality="raw")
    np.testing.assert_array_equal(daemon.finished("bound")[0].raw[:], frames(3))


def test_frames_without_ids_are_kept_apart_by_connection(daemon):
    stacks = [frames(4, 3, (9, 7)), frames(4, 4, (9, 7))]
    with Sender(address("pull"), zmq.PUSH) as first, Sender(address("pull"), zmq.PUSH) as second:
        for pair in zip(*stacks, strict=True):
            first.post(pair[0], modality="raw")
            second.post(pair[1], modality="raw")

    def unnamed():
        return [scan for scan in daemon.scans() if scan.raw.shape == (4, 9, 7) and scan.complete]

    daemon.wait_for(lambda: len(unnamed()) == 2)
    assert sorted(scan.raw[:].tobytes() for scan in unnamed()) == sorted(stack.tobytes() for stack in stacks)
    assert {scan.info.loss for scan in unnamed()} == {"unknown"}


def test_frames_beside_a_gap_do_not_wait_for_ever_and_are_restored_again(make_daemon):
    daemon, stack = make_daemon(source="idle_s = 600").start(), frames(9)
    with Sender(daemon.address) as sender:
        sender.send_scan(stack, "gap", [0, 1, 2, 3, 5, 6, 7, 8], count=9)
        daemon.wait_for(lambda: daemon.metric("frames_restored_total") == 8)
        assert daemon.metric("frames_missing_total") == 1
        sender.send_scan(stack, "gap", [4], count=9)
    np.testing.assert_array_equal(daemon.finished()[0].restored[:], retinad.restore(stack, "toy"))


def header(**fields):
    return json.dumps({"dtype": "uint8", "shape": [2, 2]} | fields).encode()


@pytest.mark.parametrize(
    ("parts", "reason", "cause"),
    [
        ([b"{not json", b"1234"], "header", "not valid JSON"),
        ([b"[1]", b"1234"], "header", "not a JSON object"),
        ([b"{}", b"1234"], "header", "no dtype"),
        ([b"a", b"b", b"c", b"d", b"e"], "header", "5 parts"),
        ([header(), b"123"], "pixels", "takes 4 bytes, not 3"),
        ([header()], "pixels", "takes 4 bytes, not 0"),
        ([header(dtype="object"), bytes(32)], "pixels", "dtype object"),
        ([header(dtype="complex64"), bytes(32)], "pixels", "dtype complex64"),
        ([header(dtype="pixel"), b"1234"], "pixels", "'pixel' is unknown"),
        ([header(shape=[10**9, 10**9]), b"1234"], "pixels", "past the limit"),
        ([header(shape=[-2, -2]), b"1234"], "pixels", "no pixels"),
        ([header(index=10**12, scan="far"), b"1234"], "limit", "index"),
        ([header(meta="x" * 2**20), b"1234"], "limit", "header of"),
        ([b'{"meta": ' + b"[" * 900 + b"]" * 900 + b"}", b"1234"], "limit", "nested"),
        ([b"{}", b"\xff\xd8\xff broken"], "pixels", "JPEG"),
    ],
)
def test_a_malformed_message_is_refused_and_the_next_is_served(daemon, parts, reason, cause):
    before = daemon.metric("frames_rejected_total", reason=reason)
    with Sender(daemon.address, zmq.REQ) as sender:
        sender.socket.send_multipart(parts)
        answer = sender.answer()
        assert (answer["ok"], answer["retry"]) == (False, False)
        assert cause in answer["error"]
        assert sender.ask(frames(1)[0], modality="raw") == b"OK"
    assert daemon.metric("frames_rejected_total", reason=reason) == before + 1


def test_odd_ids_stay_text_distinct_and_inside_the_output(daemon):
    ids = ["../../x", "CON", "<script>", "n" * 5000, "n" * 5001, "Case", "case", "網膜 é", "a\0\n/b", ".", "C:\\x"]
    with Sender(daemon.address) as sender:
        for seed, name in enumerate(ids):
            sender.send_scan(frames(1, seed), name, count=1, modality="raw", meta={"note": name})
    scans = {scan.id: scan for scan in daemon.scans()}
    for seed, name in enumerate(ids):
        assert scans[name].path.parent == daemon.output
        assert scans[name].frame_log()[0]["meta"] == {"note": name}
        np.testing.assert_array_equal(scans[name].raw[:], frames(1, seed))
    assert len({scans[name].path.name.lower() for name in ids}) == len(ids)
    assert {path.name for path in daemon.folder.iterdir()} == {"config.toml", "lab.py", "retinad.log", "scans"}
    assert "\0" not in cli("ls", daemon.output).stdout


def test_restored_frames_are_published_and_a_stalled_subscriber_delays_nothing(daemon):
    stack = frames(40, shape=(300, 400))
    with Sender(address("feed"), zmq.SUB) as stalled, Sender(address("feed"), zmq.SUB) as display:
        stalled.socket.rcvhwm = 1
        for subscriber in (stalled, display):
            subscriber.socket.subscribe(b"")
        with retinad.Publisher(daemon.address) as publisher:
            while not display.socket.poll(200):  # until the subscription has arrived
                publisher.send(frames(1), f"hello {time.time()}", count=1, modality="toy")
            publisher.send(stack, "shown", count=40, modality="toy")
        while (fields := display.socket.recv_json())["scan"] != "shown":
            display.socket.recv()
        shown = np.frombuffer(display.socket.recv(), fields["dtype"]).reshape(fields["shape"])
        (scan,) = daemon.finished("shown")
    np.testing.assert_array_equal(shown, scan.restored[fields["index"]])


def test_a_live_stream_overtakes_a_backlog(make_daemon):
    daemon = make_daemon(oct='processor = "toy"\ndelay_s = 0.5', ao='processor = "toy"').start()
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(frames(1000), "backlog", count=1000)
        publisher.send(frames(20), "live", count=20, modality="ao")
    daemon.finished("live")
    assert daemon.metric("backlog_frames", route="oct") > 800


def test_a_burst_of_large_frames_is_stored_bit_for_bit(daemon):
    volume = frames(24, shape=(451, 901))
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(volume, "burst", count=len(volume), modality="toy")
    (scan,) = daemon.finished("burst")
    np.testing.assert_array_equal(read_independently(scan.path / "raw.ome.zarr")[0], volume, strict=True)
    assert len(scan.restored.present) == len(volume)
