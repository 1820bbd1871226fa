"""Run jobs on several threads, and write their outputs in batches that share their syncs."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from operator import attrgetter

from retinad.engine.calls import Calls, Product
from retinad.engine.feeds import Feed, RawFeed, StoreTrouble
from retinad.engine.job import Hooks, Job, Task, Work
from retinad.engine.recipes import LoadedStep
from retinad.engine.reducing import ReducingJob
from retinad.engine.sinks import Sink
from retinad.engine.windowed import WindowedJob
from retinad.errors import InputError, UsageError
from retinad.frames.geometry import Geometry
from retinad.frames.limits import MIB
from retinad.store.attributes import Maker, ResultInfo

log = logging.getLogger("retinad")

MOST_DEFAULT_THREADS = {"cpu": 12, "cuda": 6}  # more would only hold memory and wait for the GIL
REDUCING_THREADS = 3  # they mostly wait for the rig; the last is kept for scans that have ended
GATHER_S = 0.06  # behind a backlog, outputs wait this long for others to share their syncs
MOST_UNWRITTEN_BYTES, MOST_UNWRITTEN = 128 * MIB, 128

OpenSink = Callable[[LoadedStep, Geometry, ResultInfo], Sink]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None, chain: Sequence[LoadedStep] = (), cores: int | None = None) -> int:
    if threads is None:
        device = "cuda" if any(step.recipe.device == "cuda" for step in chain) else "cpu"
        return min(cores or usable_cores(), MOST_DEFAULT_THREADS[device])
    if threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    return threads


def chain_jobs(chain: Sequence[LoadedStep], raw: RawFeed, made_by: Maker, open_sink: OpenSink) -> Iterator[Job]:
    """A job for each step, made when it is asked for."""
    jobs: list[Job] = []
    for number, step in enumerate(chain):
        feed: Feed = raw if step.source is None else jobs[step.source]
        calls = Calls(step, feed.geometry, raw.geometry.dtype, is_live=made_by == "daemon")
        for channel in calls.unsuited:
            log.warning(
                "%s is not made for a channel like %r, and leaves it alone unless `channels` names it",
                step.name,
                channel,
            )
        info = ResultInfo(recipe=step.recipe, made_by=made_by, step=number, steps=len(chain))
        kind = ReducingJob if step.recipe.kind == "reducing" else WindowedJob
        jobs.append(kind(step, feed, calls, open_sink(step, calls.geometry, info)))
        yield jobs[-1]


class Runner:
    """Each free thread takes the next output of the job with the shortest backlog, so a live scan stays live.

    Its owner calls `advance` again and again, and changes jobs and their inputs only while it holds `lock`.
    """

    def __init__(
        self,
        threads: int,
        allowed: Callable[[], int | None] = lambda: None,
        note: Callable[[int, Job, Work | None], None] = lambda *_: None,
        show: Callable[[Job, Callable[[], Product]], None] = lambda *_: None,
    ) -> None:
        """`allowed` limits the tasks at a time. `note` hears what each thread is at, and `show` gets previews."""
        self.jobs: list[Job] = []
        mutex = threading.Lock()
        self.lock, self._has_news = threading.Condition(mutex), threading.Condition(mutex)
        self._has_reduction = threading.Condition(mutex)
        self._threads, self._allowed, self._note, self._show = threads, allowed, note, show
        self._performing: Counter[bool] = Counter()  # by whether they reduce
        self._unwritten: list[Task] = []
        self._unwritten_bytes = 0
        self._troubles: dict[Job, OSError | InputError] = {}
        self._is_woken = self._is_closed = False
        self._pools: dict[bool, list[threading.Thread]] = {}

    def wake(self) -> None:
        """Look at the jobs again. The caller holds `lock`."""
        self._offer_work()
        self._is_woken = True
        self._has_news.notify()

    def drop(self, jobs: Sequence[Job]) -> None:
        """What their running tasks make is not stored. The caller holds `lock`."""
        self.jobs = [job for job in self.jobs if job not in jobs]
        for job in jobs:
            job.cancel()
            job.input.listeners.clear()  # a circle would keep its frames in memory

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            self.drop(self.jobs)
            self.lock.notify_all()
            self._has_reduction.notify_all()
        for pool in self._pools.values():
            for thread in pool:
                thread.join()

    def _offer_work(self) -> None:
        for reduces in {isinstance(job, ReducingJob) for job in self.jobs if job.has_due}:
            if reduces not in self._pools:
                numbers = range(self._threads, self._threads + REDUCING_THREADS) if reduces else range(self._threads)
                self._pools[reduces] = [
                    threading.Thread(target=self._serve, args=(each, reduces), daemon=True) for each in numbers
                ]
                for thread in self._pools[reduces]:
                    thread.start()
            (self._has_reduction if reduces else self.lock).notify_all()

    def _is_full(self) -> bool:
        return self._unwritten_bytes >= MOST_UNWRITTEN_BYTES or len(self._unwritten) >= MOST_UNWRITTEN

    def _next_job(self, reduces: bool) -> Job | None:
        allowed = self._allowed()
        if self._is_full() or (allowed is not None and self._performing.total() >= allowed):
            return None
        may_wait = not reduces or (allowed is None and self._performing[True] < REDUCING_THREADS - 1)
        due = (job for job in self.jobs if isinstance(job, ReducingJob) == reduces and job.has_due)
        return min((job for job in due if may_wait or job.input.complete), key=attrgetter("backlog"), default=None)

    def _serve(self, number: int, reduces: bool) -> None:
        while True:
            with self.lock:
                while not self._is_closed and not (job := self._next_job(reduces)):
                    (self._has_reduction if reduces else self.lock).wait()
                if self._is_closed or job is None:
                    return
                task = job.start()
                self._performing[reduces] += 1
            self._perform(task, number)
            with self.lock:
                self._performing[reduces] -= 1
                self._unwritten.append(task)
                if task.product and task.product.image is not None:
                    self._unwritten_bytes += task.product.image.nbytes
                if len(self._unwritten) == 1 or not self._is_worth_gathering():
                    self._has_news.notify()
            del task, job

    def _perform(self, task: Task, number: int) -> None:
        started, note = time.perf_counter(), partial(self._note, number, task.job)
        make, task.make = task.make, lambda *_: None  # its frames are let go with it
        try:
            task.product = make(task, Hooks(self._threads, note, partial(self._show, task.job)))
        except StoreTrouble as trouble:
            self._troubles[task.job] = trouble.error
        except BaseException as error:
            task.error = error
        note(None)
        task.seconds = time.perf_counter() - started

    def _is_worth_gathering(self) -> bool:
        """Not if the threads would run dry meanwhile, nor for a job that has caught up with its rig."""
        return not self._is_full() and self._unwritten[-1].job.has_due

    def advance(self, timeout: float) -> tuple[list[Task], dict[Job, OSError | InputError]]:
        """Wait for outputs, and store them. Returns their tasks, and the jobs that the store has failed."""
        with self.lock:
            self._has_news.wait_for(lambda: self._unwritten or self._is_woken, timeout)
            if self._unwritten:
                self._has_news.wait_for(lambda: not self._is_worth_gathering(), GATHER_S)
            batch, self._unwritten, self._unwritten_bytes, self._is_woken = self._unwritten, [], 0, False
            jobs = list(self.jobs)
            self._offer_work()
        written = []
        for job in jobs:
            tasks = [task for task in batch if task.job is job]
            try:
                if tasks and job not in self._troubles:
                    job.write(tasks, self.lock)
                    written += [task for task in tasks if task.product or task.error]
                with self.lock:
                    job.stop_waiting(time.time())
                    if tasks:
                        self._offer_work()
                if job not in self._troubles:
                    job.save(self.lock)
            except (OSError, InputError) as error:
                self._troubles[job] = error
        with self.lock:
            self._offer_work()
            troubles = {job: self._troubles.pop(job) for job in list(self._troubles)}
        return written, {job: error for job, error in troubles.items() if job in jobs}


def run_job(job: Job, threads: int) -> Generator[Task, None, None]:
    """Run one job to its end, over a scan that has ended. Yields each task once its output is stored."""
    with closing(Runner(threads)) as runner:
        with runner.lock:
            runner.jobs.append(job)
            runner.wake()
        while not job.finished:
            tasks, troubles = runner.advance(0.5)
            for error in troubles.values():
                raise error
            yield from tasks


def raising(tasks: Iterable[Task]) -> Iterator[Task]:
    """Outside the store there is nowhere to mark a frame as failed, so the first failure ends the run."""
    for task in tasks:
        for error in (*task.left_out.values(), *filter(None, [task.error])):
            raise error
        yield task
