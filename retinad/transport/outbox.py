"""Deliver messages to a `router` source from a thread, again and again until each is answered."""

import json
import logging
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import zmq

from retinad.errors import NO_IPC, UsageError
from retinad.transport.wakeup import Wakeup

log = logging.getLogger("retinad")

MOST_IN_FLIGHT = 64
SILENCE_S = 10.0  # with no answer for this long, the connection counts as dead
RETRY_S = 0.5
OVERHEAD_BYTES = 1024

Key = tuple[str | None, int | None, bool]


def key_of(fields: dict[str, Any]) -> Key:
    """What pairs a header with its answer."""
    return fields.get("scan"), fields.get("index"), bool(fields.get("end"))


@dataclass
class Letter:
    key: Key
    parts: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts)) + OVERHEAD_BYTES


class Outbox:
    """`changed` guards `held_bytes`, `held`, `refusals` and `last_problem`, and is notified on every answer."""

    def __init__(self, address: str, bind: bool, options: dict[int, bytes]) -> None:
        self.changed = threading.Condition()
        self.held = 0
        self.held_bytes = 0
        self.refusals: list[str] = []
        self.last_problem: str | None = None  # why the daemon asked to try again
        self._address, self._bind, self._options = address, bind, options
        self._unsent: deque[Letter] = deque()
        self._in_flight: dict[Key, Letter] = {}
        self._to_retry: list[Letter] = []
        self._heard_at = self._resume_at = 0.0
        self._patience_s = SILENCE_S
        self._closing = False
        if address.startswith("ipc://") and sys.platform == "win32":
            raise UsageError(NO_IPC)
        try:
            self._connect()
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise UsageError(f"cannot use the address {address!r}: {error.strerror}") from None
        self._wakeup = Wakeup()
        self._thread = threading.Thread(target=self._run, name="retinad-publisher", daemon=True)
        self._thread.start()

    def put(self, letter: Letter) -> None:
        with self.changed:
            self.held += 1
            self.held_bytes += letter.size
        self._unsent.append(letter)
        self._wakeup.set()

    def close(self) -> None:
        self._closing = True
        self._wakeup.set()
        self._thread.join()
        self._wakeup.close()

    def _connect(self) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.immediate, self._socket.ipv6 = True, "[" in self._address
        for option, value in self._options.items():
            self._socket.set(option, value)
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        (self._socket.bind if self._bind else self._socket.connect)(self._address)

    def _start_over(self) -> None:
        """Send all unanswered messages again. A new socket keeps a late answer from passing for a new one's."""
        self._context.destroy(linger=0)
        time.sleep(0.05)
        self._connect()
        self._to_retry += self._in_flight.values()
        self._in_flight.clear()

    def _run(self) -> None:
        while not self._closing:
            blocked = self._send()
            poller = zmq.Poller()
            poller.register(self._socket, zmq.POLLIN | (zmq.POLLOUT if blocked else 0))
            poller.register(self._monitor, zmq.POLLIN)
            poller.register(self._wakeup.fileno(), zmq.POLLIN)
            ready = dict(poller.poll(100 if self.held else None))
            self._wakeup.clear()
            self._receive()
            if self._monitor in ready:
                self._start_over()
            elif self._in_flight and time.monotonic() > self._heard_at + self._patience_s:
                self._patience_s *= 2  # a huge message on a slow link needs longer
                self._start_over()
        self._context.destroy(linger=0)

    def _send(self) -> bool:
        """Send what may go now. True if the socket is what holds the next message back."""
        if self._to_retry:
            if self._in_flight or time.monotonic() < self._resume_at:
                return False
            self._unsent.extendleft(reversed(self._to_retry))
            self._to_retry.clear()
        while self._unsent and len(self._in_flight) < MOST_IN_FLIGHT and self._unsent[0].key not in self._in_flight:
            try:
                self._socket.send_multipart(self._unsent[0].parts, zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return True
            if not self._in_flight:
                self._heard_at = time.monotonic()
            letter = self._unsent.popleft()
            self._in_flight[letter.key] = letter
        return False

    def _receive(self) -> None:
        while self._socket.poll(0):
            reply = self._socket.recv_multipart()[-1]
            try:
                answer = json.loads(reply)
                letter = self._in_flight.pop(key_of(answer))
            except (ValueError, AttributeError, KeyError, TypeError):
                continue  # not an answer to anything in flight
            self._heard_at, self._patience_s = time.monotonic(), SILENCE_S
            with self.changed:
                self._settle(letter, answer)
                self.changed.notify_all()

    def _settle(self, letter: Letter, answer: dict[str, Any]) -> None:
        if answer.get("retry"):
            if not self.last_problem:
                log.warning("retinad cannot record now, so frames wait here: %s", answer.get("error"))
            self.last_problem = answer.get("error")
            self._to_retry.append(letter)
            self._resume_at = time.monotonic() + RETRY_S
            return
        if not answer.get("ok"):
            self.refusals.append(f"frame {letter.key[1]} of scan {letter.key[0]!r:.80}: {answer.get('error')}")
            log.error("retinad refused %s", self.refusals[-1])
        self.last_problem = None
        self.held -= 1
        self.held_bytes -= letter.size
