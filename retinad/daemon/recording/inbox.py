"""The queue from the sources to the recorder, bounded in bytes for each source."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from retinad.daemon.config import WatchSource, ZmqSource
from retinad.frames.limits import MIB
from retinad.transport.header import Refusal
from retinad.transport.wire import Message

BYTES_PER_SOURCE = 64 * MIB
OVERHEAD_BYTES = 4096
MOST_PER_BATCH = 64


@dataclass(eq=False)
class Delivery:
    """One message on its way to disk. A message that could not be read comes too, to keep answers in order."""

    source: ZmqSource | WatchSource
    content: Message | Refusal
    size: int
    answer: Callable[[Refusal | None], None] | None = None
    connection: str = ""
    topic: str = ""
    arrived: float = field(default_factory=time.time)
    relabels: bool = False  # it brings the labels that a watched file got late, and no frames
    stored_in: Path | None = None  # the scan, once the recorder has chosen it

    @property
    def can_be_sent_again(self) -> bool:
        return isinstance(self.source, ZmqSource) and self.source.socket == "router"


class Inbox:
    def __init__(self) -> None:
        self._queue: deque[Delivery] = deque()
        self._held: Counter[str] = Counter()
        lock = threading.Lock()
        self._has_mail, self._has_room = threading.Condition(lock), threading.Condition(lock)

    def wait_for_room(self, source: str, timeout: float) -> bool:
        with self._has_room:
            return self._has_room.wait_for(lambda: self._held[source] < BYTES_PER_SOURCE, timeout)

    def put(self, delivery: Delivery) -> None:
        with self._has_mail:
            self._held[delivery.source.name] += delivery.size + OVERHEAD_BYTES
            self._queue.append(delivery)
            self._has_mail.notify()

    def take(self, timeout: float) -> list[Delivery]:
        """What has arrived. It counts against its source until it is settled."""
        with self._has_mail:
            self._has_mail.wait_for(lambda: self._queue, timeout)
            return [self._queue.popleft() for _ in range(min(len(self._queue), MOST_PER_BATCH))]

    def settle(self, delivery: Delivery, refusal: Refusal | None) -> None:
        if delivery.answer:
            delivery.answer(refusal)
        with self._has_room:
            self._held[delivery.source.name] -= delivery.size + OVERHEAD_BYTES
            self._has_room.notify_all()
