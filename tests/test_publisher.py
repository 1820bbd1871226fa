"""The Publisher, against a router that the test plays."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zmq
from support import Sender, frames

import retinad
from retinad.daemon.local import free_ports
from retinad.errors import DeliveryError, InputError, UsageError
from retinad.transport import outbox


class Router(Sender):
    def __init__(self):
        self.address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
        super().__init__(self.address, zmq.ROUTER, bind=True)

    def take(self):
        peer, header, *pixels = self.socket.recv_multipart()
        return peer, json.loads(header), b"".join(pixels)

    def reply(self, message, **answer):
        echo = {key: value for key, value in message[1].items() if key in ("scan", "index", "end")}
        self.socket.send_multipart([message[0], json.dumps({"ok": True} | echo | answer).encode()])
        return message[1]


@pytest.fixture
def router():
    with Router() as router:
        yield router


def test_several_frames_are_in_flight_and_a_reused_buffer_is_safe(router):
    camera = np.empty((12, 20), np.uint8)
    with retinad.Publisher(router.address) as publisher:
        for frame in frames(10):
            camera[:] = frame
            publisher.send(camera)
        messages = [router.take() for _ in range(10)]
        assert publisher.pending == 10
        assert [router.reply(message)["index"] for message in messages] == list(range(10))
    assert b"".join(pixels for _, _, pixels in messages) == frames(10).tobytes()


def test_what_gets_no_answer_or_must_be_retried_is_sent_again(router, monkeypatch):
    monkeypatch.setattr(outbox, "SILENCE_S", 0.3)
    with retinad.Publisher(router.address) as publisher:
        publisher.send(frames(1)[0], "eye")
        ignored, again = router.take(), router.take()
        router.reply(again, ok=False, retry=True, error="the disk is full")
        last = router.take()
        router.reply(last)
    assert ignored[1:] == again[1:] == last[1:]


def test_a_refusal_is_raised(router):
    with pytest.raises(DeliveryError, match="no good"), retinad.Publisher(router.address) as publisher:
        publisher.send(frames(1)[0])
        router.reply(router.take(), ok=False, retry=False, error="no good")


def test_a_full_buffer_says_so(router, caplog):
    frame = np.ones((600, 1000), np.uint8)
    for block, cause in ((True, "nothing was acknowledged"), (False, "buffer is full")):
        publisher = retinad.Publisher(router.address, buffer_mb=1, timeout=0.1, block=block)
        publisher.send(frame)
        with pytest.raises(DeliveryError, match=cause):
            publisher.send(frame)
        assert publisher.pending == 1
        publisher.close(wait=False)
    assert caplog.text.count("send() waits") == 1


def test_an_id_in_use_again_is_another_scan(router):
    with retinad.Publisher(router.address) as publisher:
        publisher.send(frames(1)[0], "eye")
        publisher.end()
        publisher.send(frames(1)[0], "eye")
        publisher.send(frames(1, shape=(5, 6))[0], "eye")
        first, end, second, third = (router.reply(router.take()) for _ in range(4))
    assert (end["run"], end["count"]) == (first["run"], 1)
    assert len({first["run"], second["run"], third["run"]}) == 3
    assert first["index"] == second["index"] == third["index"] == 0


@pytest.mark.parametrize(
    ("axes", "first", "second", "index"),
    [(None, (5, 6, 3), (7, 6, 3), 0), ("cyx", (2, 5, 6), (3, 5, 6), 0), ("yxz", (5, 6, 2), (5, 6, 7), 2)],
)
def test_a_scan_goes_on_only_while_its_frames_keep_their_shape(router, axes, first, second, index):
    with retinad.Publisher(router.address) as publisher:
        for shape in (first, second):
            publisher.send(np.ones(shape, np.uint8), axes=axes)
        before, after = (router.reply(router.take()) for _ in range(2))
    assert (after["index"], after["run"] == before["run"]) == (index, index > 0)


def test_a_script_that_forgets_to_close_still_delivers(router):
    script = f"import retinad; retinad.Publisher({router.address!r}).send([[1, 2], [3, 4]])"
    with subprocess.Popen([sys.executable, "-c", script]) as rig:
        assert router.reply(router.take())["shape"] == [2, 2]
    assert rig.returncode == 0


def test_mistakes_are_raised_at_once(router):
    with pytest.raises(UsageError, match="address"):
        retinad.Publisher("127.0.0.1:5555")
    with retinad.Publisher(router.address) as publisher:
        for bad in (np.ones((3, 3), complex), np.ones(5), np.ones((0, 5))):
            with pytest.raises(InputError):
                publisher.send(bad)


def test_modalities_that_share_an_id_are_counted_apart_and_a_stated_count_stands(router):
    with retinad.Publisher(router.address) as publisher:
        for modality in ("oct", "ao", "oct", "ao"):
            publisher.send(frames(1)[0], "eye", modality=modality, count=5 if modality == "ao" else None)
        publisher.end()
        sent = [router.reply(router.take()) for _ in range(6)]
    assert [fields.get("index") for fields in sent] == [0, 0, 1, 1, None, None]
    assert [fields["run"] for fields in sent] == [sent[0]["run"], sent[1]["run"]] * 3
    assert [fields["count"] for fields in sent[4:]] == [2, 5]
