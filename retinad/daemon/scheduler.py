"""Hand the backlog to the restoring process, the shortest first, so that a live stream stays live."""

import itertools
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from retinad.daemon.activity import Activity
from retinad.daemon.config import Config
from retinad.daemon.disk_guard import DiskGuard
from retinad.daemon.health import Health
from retinad.daemon.job import Job, open_job
from retinad.daemon.lane import short_queue
from retinad.daemon.metrics import Metrics
from retinad.daemon.output import OutputFolder
from retinad.daemon.supervisor import Supervisor
from retinad.daemon.tasks import Died, DiskFailed, Done, Failed, Ready, RecipeGone, Recorded, Reply, Task
from retinad.errors import InputError, RetinadError, cause_of
from retinad.processors.windows import thread_count
from retinad.recipe import Recipe

log = logging.getLogger("retinad")

SWEEP_S = 0.2
RETRY_S = 1.0
STOP_PATIENCE_S = 3.0
QUEUED_S, MOST_QUEUED = 0.2, 48  # the work in hand behind a backlog, which bridges a slow sync


class Scheduler:
    def __init__(
        self, config: Config, output: OutputFolder, metrics: Metrics, health: Health, activity: Activity
    ) -> None:
        self._config, self._metrics, self._health, self._activity = config, metrics, health, activity
        self._disk = DiskGuard(output, metrics, health)
        self._events: queue.SimpleQueue[Recorded | Reply | RetinadError | None] = queue.SimpleQueue()
        self._jobs: dict[Path, Job] = {}
        self._unopened: dict[Path, Recorded] = {}  # scans set aside until their store can be used
        self._numbers = itertools.count()
        self._threads = thread_count(config.restore.threads)
        self._resume_at = 0.0
        self._stopping = threading.Event()
        self._worker = Supervisor(config, self._events.put, metrics, health)
        self.recipes = self._worker.recipes  # for new scans; filled once the processors are warm

    def wait_until_ready(self, stopping: threading.Event) -> None:
        """Wait for warm processors, and raise what kept them from loading."""
        while not self._worker.ready and not stopping.is_set():
            for event in self._take(SWEEP_S):
                if isinstance(event, Died):
                    raise RetinadError(f"the restoring process did not start: {event.cause}")
                if isinstance(event, RetinadError):
                    raise event
                self._handle(event)
        self._export_backlog()

    def announce(self, recorded: Recorded) -> None:
        if recorded.info.recipe:
            self._events.put(recorded)

    def stop(self) -> None:
        self._stopping.set()
        self._events.put(None)

    def close(self) -> None:
        self._worker.close()

    def run(self) -> None:
        next_sweep = 0.0
        while not self._stopping.is_set():
            for event in self._take(SWEEP_S):
                self._handle(event)
            if time.monotonic() >= next_sweep:
                self._sweep()
                next_sweep = time.monotonic() + SWEEP_S
            self._dispatch()
            self._export_backlog()
        deadline = time.monotonic() + STOP_PATIENCE_S
        while self._worker.running and time.monotonic() < deadline:
            for event in self._take(SWEEP_S):
                if isinstance(event, Died):  # stopped along with the daemon, which is no frame's fault
                    return
                self._handle(event)

    def _take(self, timeout: float) -> Iterator[Recorded | Reply | RetinadError]:
        try:
            events = [self._events.get(timeout=timeout)]
        except queue.Empty:
            return
        events += [self._events.get() for _ in range(self._events.qsize())]
        yield from (event for event in events if event is not None)

    def _handle(self, event: Recorded | Reply | RetinadError) -> None:
        match event:
            case Recorded():
                self._note_frames(event)
            case Ready(recipes):
                self._worker.note_ready(recipes)
            case Died(cause):
                self._note_death(cause)
            case RetinadError():
                self._worker.note_failed_start(event)
            case _:
                self._note_outcome(self._worker.note_answer(event.task), event)

    def _note_frames(self, recorded: Recorded) -> None:
        folder, info = recorded.folder, recorded.info
        if folder in self._jobs:
            self._jobs[folder].add(info, recorded.indices, recorded.arrived)
            if info.complete:
                self._advance(self._jobs[folder])
        elif earlier := self._unopened.get(folder):
            self._unopened[folder] = Recorded(folder, info, earlier.indices + recorded.indices, earlier.arrived)
        else:
            self._unopened[folder] = recorded
            self._open(recorded)

    def _open(self, recorded: Recorded) -> None:
        folder, info = recorded.folder, recorded.info
        if info.recipe and not any(task.result.parent == folder for task in self._worker.running.values()):
            with self._using_store(folder):
                self._jobs[folder] = job = open_job(folder, info, info.recipe, recorded.arrived)
                del self._unopened[folder]
                job.stop_waiting(time.time())

    def _note_death(self, cause: str) -> None:
        for task, culprit in self._worker.note_death(cause):
            if job := self._jobs.get(task.result.parent):
                job.put_back(task.index)
                if culprit is not None:
                    self._strike(job, culprit, f"the restoring process died: {cause}")
        self._worker.clear_suspects(unless=self._is_pending)

    def _is_pending(self, result: Path, index: int) -> bool:
        job = self._jobs.get(result.parent)
        return job is not None and (index in job.due or index in job.running)

    def _note_outcome(self, task: Task, outcome: Done | Failed | DiskFailed | RecipeGone) -> None:
        job = self._jobs.get(task.result.parent)
        if job is None:
            return
        if isinstance(outcome, Done):
            self._note_done(job, task, outcome)
        else:
            job.put_back(task.index)
        if isinstance(outcome, Failed):
            self._strike(job, outcome.culprit, outcome.cause)
        elif isinstance(outcome, DiskFailed):
            self._note_store_problem(job.folder, outcome.cause)
        elif isinstance(outcome, RecipeGone):
            self._change_recipe(job, outcome.nearest or self.recipes.get(job.raw.modality))
        if not job.backlog and job.folder in self._jobs:
            self._advance(job)

    def _note_done(self, job: Job, task: Task, done: Done) -> None:
        index, route = task.index, job.raw.modality
        arrived, job.seconds_a_frame = job.running.pop(index), done.seconds
        self._metrics.restore_seconds.labels(route).observe(done.seconds)
        for name, value in done.gauges.items():
            self._metrics.quality[name].labels(route).set(value)
        if index not in job.restored:
            job.restored.add(index)
            self._metrics.restored.labels(route).inc()
            self._metrics.latency.labels(route).observe(max(0.0, time.time() - arrived))
        self._activity.note_restored(task.result, index, len(job.restored))

    def _strike(self, job: Job, index: int, cause: str) -> None:
        if job.strike(index, cause):
            self._metrics.failed.labels(job.raw.modality).inc()
            log.error("frame %d of %s is recorded, but could not be restored: %s", index, job.folder.name, cause)
            self._advance(job)

    def _change_recipe(self, job: Job, recipe: Recipe | None) -> None:
        with self._using_store(job.folder):
            if recipe:
                job.supersede(recipe)
                self._unopened[job.folder] = job.as_news()
            then = "it starts a new result" if recipe else "it stays unfinished"
            log.warning("the model, device or retinad version of %s has changed, so %s", job.folder.name, then)
            self._drop(job.folder)

    def _drop(self, folder: Path) -> None:
        job = self._jobs.pop(folder, None)
        if job is not None and job.result:
            self._worker.forget(job.result)

    @contextmanager
    def _using_store(self, folder: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._note_store_problem(folder, cause_of(error))
        except InputError as error:
            log.error("%s is not restored: %s", folder.name, error)
            self._unopened.pop(folder, None)
            self._drop(folder)

    def _note_store_problem(self, folder: Path, cause: str) -> None:
        """One scan's trouble sets that scan aside for a while. The sweep pauses all if the disk is the cause."""
        if self._disk.check() and not folder.exists():
            log.warning("%s was moved or deleted before it was restored", folder.name)
            self._unopened.pop(folder, None)
            self._health.report(f"scan {folder}", None)
        else:
            self._health.report(f"scan {folder}", f"{folder.name} waits to be restored, because {cause}")
            if job := self._jobs.get(folder):
                self._unopened[folder] = job.as_news()
        self._resume_at = time.monotonic() + RETRY_S
        self._drop(folder)

    def _advance(self, job: Job) -> None:
        job.stop_waiting(time.time())
        with self._using_store(job.folder):
            if job.save():
                log.info("%s is restored", job.folder.name)
                self._health.report(f"scan {job.folder}", None)
                self._drop(job.folder)

    def _sweep(self) -> None:
        self._worker.restart_if_due()
        if self._disk.check() and time.monotonic() >= self._resume_at:
            for recorded in list(self._unopened.values()):
                self._open(recorded)
        for job in list(self._jobs.values()):
            self._advance(job)
        self._worker.clear_suspects(unless=self._is_pending)

    def _dispatch(self) -> None:
        while self._worker.ready and (choice := self._choose()) and self._disk.has_room():
            job, index = choice
            with self._using_store(job.folder):
                self._worker.submit(job.start(next(self._numbers), index))
        self._worker.flush()

    def _choose(self) -> tuple[Job, int] | None:
        if self._worker.suspects:
            result, index = min(self._worker.suspects)
            owner = self._jobs.get(result.parent)
            return (owner, index) if owner and index in owner.due and not self._worker.running else None
        runnable = [each for each in self._jobs.values() if each.due and each.next_index() is not None]
        if not runnable:
            return None
        job = min(runnable, key=attrgetter("backlog"))
        due = job.next_index()
        return (job, due) if due is not None and len(self._worker.running) < self._most_running(job) else None

    def _most_running(self, job: Job) -> int:
        other_routes = [other for other in self._jobs.values() if other.raw.modality != job.raw.modality]
        if any(other.running and other.backlog < job.backlog for other in other_routes):
            return self._threads  # beside a live stream, a backlog gets only the idle cores
        # Another route's backlog takes none of this one's places.
        most = short_queue(self._threads) + sum(len(other.running) for other in other_routes)
        if any(not other.raw.complete for other in self._jobs.values() if other is not job):
            return most  # frames of a scan that is arriving would wait behind a longer queue
        return most + int(min(QUEUED_S * self._threads / job.seconds_a_frame, MOST_QUEUED))

    def _export_backlog(self) -> None:
        backlog = Counter(dict.fromkeys(self._config.routes, 0))
        for job in self._jobs.values():
            backlog[job.raw.modality] += job.backlog
        for recorded in self._unopened.values():
            backlog[recorded.info.modality] += len(recorded.indices)
        for route, frames in backlog.items():
            self._metrics.backlog.labels(route).set(frames)
