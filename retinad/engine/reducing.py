"""The job of a reducing step: one output for the whole scan, whose frames it reads as they arrive."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from retinad.arrays import Pixels
from retinad.engine.calls import Calls, Product
from retinad.engine.feeds import Feed
from retinad.engine.job import MISTAKES, Hooks, Job, Task, Work, tried_twice
from retinad.engine.recipes import LoadedStep
from retinad.engine.sinks import Sink
from retinad.frames.indices import Indices


class _CalledOff(BaseException):
    """Ends a reduction from within its loop over the frames. It passes through a processor's own handlers."""


class _Order:
    """The rising indices that a reduction may read. Reading past them waits for the next, or for the end."""

    def __init__(self) -> None:
        self.indices: list[int] = []
        self.ended = self.called_off = False
        self.changed = threading.Condition()

    @property
    def next_index(self) -> int:
        return self.indices[-1] + 1 if self.indices else 0

    def at(self, place: int) -> int | None:
        with self.changed:
            self.changed.wait_for(lambda: place < len(self.indices) or self.ended or self.called_off)
        if self.called_off:
            raise _CalledOff
        return self.indices[place] if place < len(self.indices) else None


class ReducingJob(Job):
    """A frame that comes out of turn, or after the end, starts it again once the scan has ended.

    So the processor always sees the same frames in the same order, live or not.
    """

    def __init__(self, step: LoadedStep, feed: Feed, calls: Calls, sink: Sink) -> None:
        super().__init__(step, feed, calls, sink)
        self._due: float | None = None  # when the newest frame arrived
        self._order: _Order | None = None
        self._held: dict[int, float] = {}  # the frames behind a gap
        if feed.present and not self._was_finished:
            self.add([], time.time())

    def add(self, indices: list[int], arrived: float) -> None:
        order = self._order
        if order and self.running and not order.ended and not order.called_off and min(indices) >= order.next_index:
            self._held |= dict.fromkeys(indices, arrived)
            self.running[0].arrived = arrived
            self.stop_waiting(time.time())
        else:
            self.cancel()
            self._due, self.present = arrived, Indices()

    def cancel(self) -> None:
        if order := self._order:
            with order.changed:
                order.called_off = True
                order.changed.notify_all()

    def stop_waiting(self, now: float) -> None:
        if (order := self._order) and not order.ended and not order.called_off:
            with order.changed:
                for index in sorted(self._held):
                    if index != order.next_index and not self._has_waited(self._held[index], now):
                        break
                    order.indices.append(index)
                    del self._held[index]
                order.ended = self.input.complete
                order.changed.notify_all()

    def give_up(self, work: Work, cause: str) -> None:
        self._note(self.failed, 0, cause)
        self._due = None

    @property
    def backlog(self) -> int:
        return (self._due is not None) + len(self.running)

    @property
    def has_due(self) -> bool:
        return self._due is not None and not self.running and (self.input.complete or self._order is None)

    @property
    def is_reduced(self) -> bool:
        return True

    def length_for(self, raw_length: int) -> int:
        return min(raw_length, 1)

    def may_change(self, index: int) -> bool:
        return True

    def start(self) -> Task:
        assert self._due is not None
        self._order, self._held, self.left_out = _Order(), dict.fromkeys(self.input.present, self._due), {}
        self.stop_waiting(time.time())
        self.running[0] = Task(self, 0, self._due, partial(self._make, self._fitted_calls(), self._order))
        self._due = None
        return self.running[0]

    def _make(self, calls: Calls, order: _Order, task: Task, hooks: Hooks) -> Product | None:
        def numbered(prepare: Callable[[Pixels], Any]) -> Iterator[tuple[int, Any]]:
            for place in itertools.count():
                hooks.note(None)
                index = order.at(place)
                hooks.note(Work(False, 0))
                if index is None:
                    return
                try:
                    frame = tried_twice(lambda: prepare(self.input.fetch(index)()))  # noqa: B023
                except MISTAKES as error:
                    task.left_out[index] = error
                else:
                    yield index, frame

        hooks.note(Work(False, 0))
        try:
            product = tried_twice(partial(calls.on_scan, numbered, hooks.threads, hooks.show))
        except _CalledOff:
            return None
        return None if order.called_off else product

    def _write(self, products: dict[int, Product]) -> None:
        product = products[0]
        assert product.image is not None
        self.geometry = self.calls.geometry_at(product.image.shape[-2:])
        self.sink.write(self.geometry, {0: product.image}, {})
        self.sink.attach(product.tables, product.maps)
