"""Receive frames over ZeroMQ, and send a `router` source's answers."""

import logging
import threading
import time
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from retinad.daemon.config import ZmqSource
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.inbox import Delivery, Inbox
from retinad.frames import limits
from retinad.transport import sockets, wire
from retinad.transport.header import Refusal
from retinad.transport.wakeup import Wakeup
from retinad.transport.wire import Message

log = logging.getLogger("retinad")

KINDS = {"router": zmq.ROUTER, "sub": zmq.SUB, "pull": zmq.PULL}
EVENTS = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
LAST_READS_S = 1.0
RECONNECT_S = 1.0


class ZmqReceiver:
    def __init__(self, source: ZmqSource, inbox: Inbox, metrics: Metrics, health: Health) -> None:
        self.source, self._inbox, self._metrics, self._health = source, inbox, metrics, health
        # ZeroMQ bounds its queues in messages, so they are kept short and the inbox, bounded in bytes, buffers.
        options: dict[int, int | bytes] = {zmq.RCVHWM: 4, zmq.SNDHWM: 100_000, zmq.MAXMSGSIZE: limits.MESSAGE_BYTES}
        if source.socket == "sub":
            options[zmq.SUBSCRIBE] = source.topic.encode()
        elif source.socket == "router":
            options[zmq.ROUTER_HANDOVER] = 1
            options[zmq.MAXMSGSIZE] = 2 * limits.MESSAGE_BYTES  # so that one which is too large can be told so
        self._socket = sockets.new_socket(KINDS[source.socket], source, options)
        self._monitor = self._socket.get_monitor_socket(EVENTS)
        self._answers: deque[list[bytes]] = deque()
        self._wakeup = Wakeup()
        self._stopping = threading.Event()
        self._peers = 0
        self._has_heard = False  # since it last had no peer
        self._dropped_at: float | None = None
        try:
            sockets.attach(self._socket, source)
        except Exception:
            self.close()
            raise
        self._count_peers(0)

    def stop(self) -> None:
        self._stopping.set()
        self._wakeup.set()

    def close(self) -> None:
        """Send the last answers. Call it once the recorder has stopped."""
        self._send_answers()
        self._socket.disable_monitor()
        self._monitor.close()
        sockets.close_socket(self._socket, linger_ms=1000)
        self._wakeup.close()

    def run(self) -> None:
        poller = zmq.Poller()
        for watched in (self._socket, self._monitor, self._wakeup.fileno()):
            poller.register(watched, zmq.POLLIN)
        while not self._stopping.is_set():
            self._health.beat(f"a ZeroMQ source: {self.source.name}", records=True)
            ready = dict(poller.poll(250))
            if self._wakeup.fileno() in ready:
                self._wakeup.clear()
            self._send_answers()
            if self._monitor in ready or self._dropped_at:
                self._follow_connections()
            if self._socket in ready and self._inbox.wait_for_room(self.source.name, 0.05):
                self._receive()
        deadline = time.monotonic() + LAST_READS_S  # a sender that gets no answers will not send these again
        while self.source.socket != "router" and time.monotonic() < deadline and self._socket.poll(50):
            if self._inbox.wait_for_room(self.source.name, 0.05):
                self._receive()

    def _receive(self) -> None:
        try:
            frames = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return
        self._has_heard = True
        parts = [frame.buffer for frame in frames]
        envelope = 0
        if self.source.socket == "router":  # the sender's identity, then up to an empty part from a REQ socket
            envelope = next((place + 1 for place, part in enumerate(parts[:-1][:3]) if not len(part)), 1)
        topic, fields = "", dict[str, Any]()
        content: Message | Refusal
        try:
            topic, fields, pixels = wire.split(parts[envelope:])
            content = self._oriented(wire.decode(fields, pixels))
        except Refusal as refusal:
            content = refusal
        answer = partial(self._answer, [bytes(part) for part in parts[:envelope]], wire.echo_of(fields))
        size = sum(map(len, parts))
        if isinstance(content, Message) and content.frames is not None:
            size = max(size, content.frames.nbytes)
        connection = sockets.connection_of(frames[-1])
        self._inbox.put(Delivery(self.source, content, size, answer if envelope else None, connection, topic))

    def _oriented(self, message: Message) -> Message:
        if self.source.depth_axis == "rows" or message.frames is None or message.geometry is None:
            return message
        return replace(message, frames=message.frames.swapaxes(-1, -2), geometry=message.geometry.transposed())

    def _answer(self, envelope: list[bytes], echo: dict[str, Any], refusal: Refusal | None) -> None:
        self._answers.append([*envelope, wire.answer(echo, refusal)])
        if len(self._answers) == 1:
            self._wakeup.set()

    def _send_answers(self) -> None:
        while self._answers:
            self._socket.send_multipart(self._answers.popleft())

    def _follow_connections(self) -> None:
        """ZeroMQ hangs up on an oversized message without a word, and a connecting socket then stays away."""
        name, limit = self.source.name, f"{limits.MESSAGE_BYTES // limits.MIB} MiB"
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            self._dropped_at = None
            if event in (zmq.EVENT_ACCEPTED, zmq.EVENT_CONNECTED):
                self._has_heard &= self._peers > 0
                self._count_peers(1)
            elif event == zmq.EVENT_DISCONNECTED:
                self._count_peers(-1)
                self._dropped_at = time.monotonic() if self.source.connect else None
                if not self._has_heard and not self._socket.poll(0):
                    log.info("a peer left %s with no message: it sent none, one past %s, or a wrong key", name, limit)
        if self._dropped_at and time.monotonic() > self._dropped_at + RECONNECT_S and not self._socket.poll(0):
            self._dropped_at = None
            cause = f"it was past the limit of {limit}, or the sender's key or socket type is wrong"
            self._inbox.put(Delivery(self.source, Refusal("limit", cause), 0))
            self._socket.disconnect(self.source.address)
            sockets.attach(self._socket, self.source)

    def _count_peers(self, change: int) -> None:
        self._peers = max(0, self._peers + change)
        name, lost = self.source.name, bool(self.source.connect) and not self._peers
        self._metrics.connections.labels(name).set(self._peers)
        self._metrics.source_up.labels(name).set(not lost)
        self._health.report(f"source {name}", f"no sender answers at {self.source.address}" if lost else None)
