"""One step over one scan: what is left to do, and what is done. All of it follows from what is stored."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from retinad.arrays import Image, Pixels
from retinad.engine.calls import Calls, Product
from retinad.engine.feeds import Feed, RawFeed, read_stored
from retinad.engine.recipes import LoadedStep
from retinad.engine.sinks import MemorySink, Sink
from retinad.errors import explain
from retinad.frames.indices import Indices

TRIES = 2
GAP_WAIT_S = 2.0  # for a frame that has not come, before its neighbours go on without it
Made = TypeVar("Made")
MISTAKES = (Exception, SystemExit)


class Work(NamedTuple):
    """What a thread is busy with, and so what is to blame if it hangs or its process dies."""

    on_input: bool  # reading and preparing an input frame, or else making an output
    frame: int


class Hooks(NamedTuple):
    """What the engine lends to a task."""

    threads: int
    note: Callable[[Work | None], None]  # None while the thread waits
    show: Callable[[Callable[[], Product]], None]


@dataclass(eq=False)
class Task:
    """The making of one output. It ends with a product or an error, or with neither if it was called off."""

    job: "Job"
    index: int
    arrived: float
    make: Callable[["Task", Hooks], Product | None]
    product: Product | None = None
    error: BaseException | None = None
    left_out: dict[int, BaseException] = field(default_factory=dict)
    seconds: float = 0.0
    is_new: bool = True  # false if it replaces an earlier output


def tried_twice(work: Callable[[], Made]) -> Made:
    for _ in range(TRIES - 1):
        try:
            return work()
        except MISTAKES:
            pass
    return work()


class Job(Feed):
    """The engine's lock guards a job, except in `write` and `save`, which take it themselves around the disk's work."""

    def __init__(self, step: LoadedStep, feed: Feed, calls: Calls, sink: Sink) -> None:
        super().__init__()
        self.step, self.input, self.calls, self.sink = step, feed, calls, sink
        self.geometry, self.present = calls.geometry, sink.recover()
        self.failed, self.left_out = dict(sink.info.failed), dict(sink.info.left_out)
        self.running: dict[int, Task] = {}
        self._without = Indices.from_ranges(sink.info.restored_without)
        self._is_saved = True
        self._was_finished = sink.info.complete and sink.info.raw_frames == len(self.raw.present)
        feed.listeners.append(self.add)

    def keep(self, index: int, image: Image) -> Image:
        """Where outputs stay in memory, this moves one to its place, on the thread that made it."""
        return self.sink.keep(index, image) if isinstance(self.sink, MemorySink) else image

    def add(self, indices: list[int], arrived: float) -> None:
        """Learn of input frames that are new, or have changed."""
        raise NotImplementedError

    def stop_waiting(self, now: float) -> None:
        """Go on without the input frames that have not come."""
        raise NotImplementedError

    @property
    def has_due(self) -> bool:
        raise NotImplementedError

    def start(self) -> Task:
        raise NotImplementedError

    def give_up(self, work: Work, cause: str) -> None:
        """Do not try this again: it has hung or killed its process."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Let its running tasks end soon."""

    @property
    def complete(self) -> bool:
        return self.input.complete and not self.backlog

    @property
    def finished(self) -> bool:
        """Complete, and saved as such."""
        info = self.sink.info
        return self.complete and self._is_saved and info.complete and info.raw_frames == len(self.raw.present)

    @property
    def raw(self) -> RawFeed:
        return self.input.raw

    def fetch(self, index: int) -> Callable[[], Pixels]:
        return partial(read_stored, self.sink.read, index)

    def _has_waited(self, since: float, now: float) -> bool:
        return self.input.complete or not (self.input.backlog or 0 <= now - since < GAP_WAIT_S)

    def _fitted_calls(self) -> Calls:
        """A reducing step's size is known only once it has run."""
        if self.calls.given != self.input.geometry:
            self.calls = Calls(self.step, self.input.geometry, self.raw.geometry.dtype, self.calls.is_live)
            self.geometry = self.calls.geometry
        return self.calls

    def _note(self, causes: dict[int, str], index: int, cause: str | None) -> None:
        if causes.get(index) != cause:
            self._is_saved = False
            causes.pop(index, None)
            causes.update({index: cause} if cause else {})

    def _write(self, products: dict[int, Product]) -> None:
        raise NotImplementedError

    def write(self, tasks: Iterable[Task], lock: threading.Condition) -> None:
        """What a window lacked is on disk before its output is, so a kill cannot hide that the output is stale."""
        if products := {task.index: task.product for task in tasks if task.product}:
            self.save(lock)
            self._write(products)
        with lock:
            for task in tasks:
                del self.running[task.index]
                for index, error in task.left_out.items():
                    self._note(self.left_out, index, explain(error))
                if task.product or task.error:
                    self._note(self.failed, task.index, explain(task.error) if task.error else None)
                if task.product:
                    task.is_new = task.index not in self.present
                    self.announce([task.index], task.arrived)

    def save(self, lock: threading.Condition) -> None:
        """Bring the result's attributes up to date."""
        with lock:
            complete, raw = self.complete, self.raw
            if self.finished or (self._is_saved and not complete and not self.sink.info.complete):
                return
            if complete:
                feed = self.input
                self._without = Indices(
                    each for each in self._without if each not in feed.present or feed.may_change(each)
                )
            expected = self.length_for(raw.geometry.whole(max(raw.length, raw.count)))
            changes: dict[str, Any] = {
                "complete": complete,
                "raw_frames": len(raw.present) if complete else None,
                "missing": self.present.gaps(expected) if complete else [],
                "failed": dict(self.failed),
                "left_out": dict(self.left_out),
                "restored_without": self._without.ranges(),
            }
            self._is_saved, length = True, self.length_for(raw.length)
        if complete:
            self.sink.finish(length)
        self.sink.save(**changes)
