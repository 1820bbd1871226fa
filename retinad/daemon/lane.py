"""The threads of one route. Each route has its own, so that a live stream does not queue behind another's backlog."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from retinad.daemon.tasks import Task

Result = TypeVar("Result")

LONGEST_GATHER_S = 0.06
YIELD_S = 0.005

_performing: set[int] = set()  # the tasks that have a thread, in all lanes


def short_queue(threads: int) -> int:
    """The tasks that keep a lane busy: more than its threads, because some are being written."""
    return 2 * threads + 2


class Lane(Generic[Result]):
    """Some threads perform tasks, and one stores their results in batches. A task whose result is None has none."""

    def __init__(
        self, threads: int, perform: Callable[[Task], Result | None], store: Callable[[list[Result]], None]
    ) -> None:
        self.threads = threads
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._seconds_a_task = 0.0  # with all threads at work
        for _ in range(threads):
            threading.Thread(target=self._perform_each, args=(perform,), daemon=True).start()
        threading.Thread(target=self._store_each, args=(store,), daemon=True).start()

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def _perform_each(self, perform: Callable[[Task], Result | None]) -> None:
        while True:
            task = self._tasks.get()
            while len(_performing) >= self.threads and self._tasks.qsize() > short_queue(self.threads):
                time.sleep(YIELD_S)  # a long queue is a backlog, which leaves the cores to a stream that has begun
            started = time.monotonic()
            _performing.add(task.number)
            result = perform(task)
            _performing.discard(task.number)
            if result is not None:
                self._seconds_a_task = (time.monotonic() - started) / self.threads
                self._results.put(result)

    def _store_each(self, store: Callable[[list[Result]], None]) -> None:
        """Behind a backlog, wait for more results to share the syncs, but not until the tasks run out."""
        while True:
            first = self._results.get()
            time.sleep(min(self._tasks.qsize() * self._seconds_a_task / 3, LONGEST_GATHER_S))
            store([first, *(self._results.get() for _ in range(self._results.qsize()))])
