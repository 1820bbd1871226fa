"""The job of a windowed or measuring step: one output for each frame, or for each position's repeats."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from retinad.arrays import Pixels
from retinad.engine.calls import Calls, PreparedFrame, Product
from retinad.engine.feeds import Feed
from retinad.engine.job import MISTAKES, Hooks, Job, Task, Work, tried_twice
from retinad.engine.recipes import LoadedStep
from retinad.engine.sinks import Sink
from retinad.errors import RetinadError
from retinad.frames.tables import with_first_column


class _SharedFrame:
    """An input frame that several windows share. The first thread that needs it prepares it."""

    def __init__(self, read: Callable[[], Pixels] | None, error: BaseException | None = None) -> None:
        self._lock, self._read, self.error = threading.Lock(), read, error
        self.prepared: PreparedFrame | None = None

    def fill(self, calls: Calls, begin: Callable[[], None]) -> None:
        with self._lock:
            if read := self._read:
                begin()
                try:
                    self.prepared = tried_twice(lambda: calls.prepare(read()))
                except MISTAKES as error:
                    self.error = error
                self._read = None


class WindowedJob(Job):
    """An output waits for its window, is then due, and then runs. Each dict holds the time that its frame arrived."""

    def __init__(self, step: LoadedStep, feed: Feed, calls: Calls, sink: Sink) -> None:
        super().__init__(step, feed, calls, sink)
        self._repeats = feed.geometry.repeats if calls.combines else 1
        self._reach = step.recipe.neighbours if step.recipe.kind == "windowed" and not calls.combines else 0
        self._waiting: dict[int, float] = {}
        self._due: OrderedDict[int, float] = OrderedDict()
        self._shared: dict[int, _SharedFrame] = {}
        now = time.time()
        for index in feed.present:
            if (output := index // self._repeats) not in self.present and output not in self.failed:
                self._queue(output, now)
        if not self._was_finished:
            self.add([index for index in self._without if index in feed.present], now)

    def _window(self, output: int) -> range:
        """It never crosses from one volume, or from one position's repeats, to the next."""
        if self.calls.combines:
            return range(output * self._repeats, (output + 1) * self._repeats)
        given, start, stop = self.input.geometry, output - self._reach, output + self._reach + 1
        if span := given.repeats if given.repeats > 1 else given.frames_per_volume:
            first = output - output % span
            return range(max(start, first), min(stop, first + span))
        return range(max(start, 0), stop)

    def _own(self, output: int) -> range:
        """The input frames of which at least one is needed."""
        return range(output * self._repeats, (output + 1) * self._repeats)

    def _queue(self, output: int, arrived: float) -> None:
        if output not in self._due:
            arrived = self._waiting.pop(output, arrived)
            is_whole = self.input.complete or all(index in self.input.present for index in self._window(output))
            (self._due if is_whole else self._waiting)[output] = arrived

    def add(self, indices: list[int], arrived: float) -> None:
        for index in indices:
            self._shared.pop(index, None)
            self._note(self.left_out, index, None)
            for output in [index // self._repeats] if self.calls.combines else self._window(index):
                if any(own in self.input.present for own in self._own(output)):
                    self._queue(output, arrived)

    def stop_waiting(self, now: float) -> None:
        for output, arrived in list(self._waiting.items()):
            if self._has_waited(arrived, now):
                self._due[output] = self._waiting.pop(output)
        if not self.backlog:
            self._shared = {}

    def give_up(self, work: Work, cause: str) -> None:
        self._note(self.left_out if work.on_input else self.failed, work.frame, cause)
        if not work.on_input:
            self._due.pop(work.frame, None)
            self._waiting.pop(work.frame, None)

    @property
    def backlog(self) -> int:
        return len(self._waiting) + len(self._due) + len(self.running)

    @property
    def has_due(self) -> bool:
        return any(output not in self.running for output in self._due)

    def length_for(self, raw_length: int) -> int:
        return -(-self.input.length_for(raw_length) // self._repeats)

    def may_change(self, index: int) -> bool:
        return any(each in self._without for each in self._window(index))

    def start(self) -> Task:
        output = next(output for output in self._due if output not in self.running)
        window, feed = self._window(output), self.input
        for index in window:
            if (index not in feed.present or feed.may_change(index)) and index not in self._without:
                self._without.add(index)
                self._is_saved = False
        self._shared = {
            index: self._shared.get(index) or self._share(index) for index in window if index in feed.present
        }
        make = partial(self._make, self._fitted_calls(), dict(self._shared))
        self.running[output] = Task(self, output, self._due.pop(output), make)
        return self.running[output]

    def _share(self, index: int) -> _SharedFrame:
        try:
            if index in self.left_out:
                raise RetinadError(self.left_out[index])
            return _SharedFrame(self.input.fetch(index))
        except Exception as error:
            return _SharedFrame(None, error)

    def _make(self, calls: Calls, frames: dict[int, _SharedFrame], task: Task, hooks: Hooks) -> Product | None:
        for index in reversed(frames):  # the newest is the one that no other running window is preparing
            hooks.note(None)
            frames[index].fill(calls, partial(hooks.note, Work(True, index)))
        task.left_out = {index: frame.error for index, frame in frames.items() if frame.error}
        own = [index for index in self._own(task.index) if index in frames]
        if all(index in task.left_out for index in own):
            task.error = task.left_out[own[0]] if own else None
            return None
        places = (
            self._own(task.index) if calls.combines else range(task.index - self._reach, task.index + self._reach + 1)
        )
        hooks.note(Work(False, task.index))
        product = tried_twice(
            partial(calls.on_window, [frames[at].prepared if at in frames else None for at in places])
        )
        tables = product.tables
        if not self.is_reduced:
            tables = {name: with_first_column(table, "frame", task.index) for name, table in tables.items()}
        return replace(
            product, tables=tables, image=None if product.image is None else self.keep(task.index, product.image)
        )

    @property
    def is_reduced(self) -> bool:
        return self.input.is_reduced

    def _write(self, products: dict[int, Product]) -> None:
        images = {index: product.image for index, product in products.items() if product.image is not None}
        self.sink.write(self.geometry, images, {index: product.tables for index, product in products.items()})
