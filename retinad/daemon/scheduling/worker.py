"""A route's process. It runs the engine over the scans that it is assigned, and ends with the daemon."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from retinad.daemon.logs import log_in_background
from retinad.daemon.scheduling.board import Board
from retinad.daemon.scheduling.messages import (
    Assignment,
    Dropped,
    Loaded,
    NotLoaded,
    Outcome,
    Preview,
    Progress,
    Published,
    Reply,
    Setup,
    Warm,
)
from retinad.daemon.signals import STOP_SIGNALS
from retinad.engine.calls import Product
from retinad.engine.feeds import RawFeed
from retinad.engine.job import TRIES, Job, Task, Work
from retinad.engine.recipes import LoadedStep, check_trusted, load_chain
from retinad.engine.runner import Runner, thread_count
from retinad.engine.stored import open_raw, open_route
from retinad.errors import RetinadError, UsageError, cause_of, explain
from retinad.store.attributes import Step
from retinad.store.layout import ROUTE_REMOVED
from retinad.store.results import ResultWriter

log = logging.getLogger("retinad")

NICENESS = 5  # recording comes first
SWEEP_S = 0.2
PREVIEW_S = 0.25
SECOND_TRY_PATIENCE = 20  # times the timeout, for a frame that may only be slow
SLOWEST_TO_HUNG = 4


def main(pipe: Connection, setup: Setup, board: Board) -> None:
    for number in STOP_SIGNALS:  # a signal to the whole process group is the daemon's to act on
        signal.signal(number, signal.SIG_IGN)
    psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else min(os.nice(0) + NICENESS, 19))
    parent = multiprocessing.parent_process()
    assert parent is not None
    start = partial(_start, log_in_background())
    start(parent.join, status=0)
    try:
        chain = load_chain(setup.route.steps)
        pipe.send(Loaded(tuple(step.recipe for step in chain)))
        for step in chain:
            step.processor.warm_up()
    except Exception as error:
        pipe.send(NotLoaded(explain(error), isinstance(error, UsageError)))
        parent.join()
    else:
        worker = Worker(pipe, setup, board, chain)
        pipe.send(Warm())
        start(worker.listen)
        start(worker.run).join()


def _start(finish_log: Callable[[], None], part: Callable[[], None], status: int = 1) -> threading.Thread:
    """The process ends with any of its parts."""

    def guarded() -> None:
        try:
            part()
        except (EOFError, ConnectionError):
            pass  # the daemon is gone
        except Exception:
            log.exception("a route's process failed")
            finish_log()
        finally:
            os._exit(status)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


@dataclass
class _Scan:
    assignment: Assignment  # the latest
    raw: RawFeed
    jobs: list[Job]
    reported: tuple[int, int] | None = None


def _path_of(job: Job) -> Path:
    assert isinstance(job.sink, ResultWriter)
    return job.sink.path


class Worker:
    def __init__(self, pipe: Connection, setup: Setup, board: Board, chain: list[LoadedStep]) -> None:
        self._pipe, self._setup, self._board, self._chain = pipe, setup, board, chain
        self._runner = Runner(thread_count(setup.threads, chain, setup.cores), board.allowed, self._note, self._show)
        self._scans: dict[Path, _Scan] = {}
        self._slowest_s: dict[str, float] = defaultdict(float)  # by processor
        self._previewed_at = 0.0
        self._sending = threading.Lock()

    def _reply(self, reply: Reply | Published) -> None:
        with self._sending:
            self._pipe.send(reply)

    def listen(self) -> None:
        while True:
            assignment: Assignment = self._pipe.recv()
            recorded = assignment.recorded
            with self._runner.lock:
                if scan := self._scans.get(recorded.folder):
                    self._update(scan, assignment)
                    continue
            try:
                self._open(assignment)
            except (OSError, RetinadError) as error:
                self._reply(Dropped(recorded.folder, cause_of(error), isinstance(error, OSError)))

    def _update(self, scan: _Scan, assignment: Assignment) -> None:
        recorded, raw = assignment.recorded, scan.raw
        scan.assignment, raw.ended, raw.count = assignment, False, recorded.info.count or 0
        if new := [index for index in recorded.new if index not in raw.present]:
            raw.announce(new, recorded.arrived)
        raw.ended = recorded.info.complete
        self._runner.wake()

    def _open(self, assignment: Assignment) -> None:
        folder, info = assignment.recorded.folder, assignment.recorded.info
        raw = open_raw(folder)
        raw.ended = info.complete
        jobs = [] if (folder / ROUTE_REMOVED).exists() else open_route(folder, raw, self._chain_for(info.steps))
        for (step, work), causes in assignment.incidents.items():
            if len(causes) >= TRIES and step < len(jobs):
                jobs[step].give_up(work, causes[-1])
        with self._runner.lock:
            self._scans[folder] = scan = _Scan(assignment, raw, jobs)
            self._runner.jobs += jobs
            self._update(scan, assignment)

    def _chain_for(self, steps: tuple[Step, ...]) -> list[LoadedStep]:
        """A scan keeps the steps that it was recorded with, as long as they can be loaded."""
        if steps in (self._setup.route.steps, tuple(step.recipe for step in self._chain)):
            return self._chain
        try:
            check_trusted(steps, self._setup.trusted)
            return load_chain(steps)
        except RetinadError as error:
            if not self._chain:
                raise
            log.warning("a scan takes its route's present steps, because %s", error)
            return self._chain

    def _note(self, thread: int, job: Job, work: Work | None) -> None:
        scan = self._scans.get(_path_of(job).parent)
        if work is None or scan is None:
            self._board.rest(thread)
            return
        step, processor = job.sink.info.step, job.step.processor
        patience_s = self._setup.route.timeout_s or processor.timeout_s
        if (
            not self._setup.route.timeout_s
            and not job.present
            and any(tried == step for tried, _ in scan.assignment.incidents)
        ):
            patience_s *= SECOND_TRY_PATIENCE
        patience_s = max(patience_s, SLOWEST_TO_HUNG * self._slowest_s[job.step.recipe.processor])
        self._board.begin(thread, scan.assignment.number, step, work, patience_s)

    def _show(self, job: Job, make_preview: Callable[[], Product]) -> None:
        if not job.raw.ended and time.monotonic() > self._previewed_at + PREVIEW_S:
            preview, self._previewed_at = make_preview(), time.monotonic()
            self._reply(Preview(_path_of(job), preview.image, preview.gauges))

    def run(self) -> None:
        while True:
            self._board.beat()
            tasks, troubles = self._runner.advance(SWEEP_S)
            outcomes: dict[Path, list[Outcome]] = defaultdict(list)
            for task in tasks:
                outcomes[_path_of(task.job).parent].append(self._follow_up(task))
            errors = {_path_of(job).parent: error for job, error in troubles.items()}
            replies: list[Reply] = []
            with self._runner.lock:
                for folder, scan in list(self._scans.items()):
                    state = scan.assignment.recorded.stored, sum(job.backlog for job in scan.jobs)
                    finished = scan.raw.ended and all(job.finished for job in scan.jobs)
                    if finished or folder in outcomes or state != scan.reported:
                        scan.reported = state
                        replies.append(Progress(folder, *state, finished, outcomes[folder]))
                    if folder in errors:
                        replies.append(Dropped(folder, cause_of(errors[folder]), isinstance(errors[folder], OSError)))
                    if finished or folder in errors:
                        del self._scans[folder]
                        self._runner.drop(scan.jobs)
            for reply in replies:
                self._reply(reply)

    def _follow_up(self, task: Task) -> Outcome:
        job, product, result = task.job, task.product, _path_of(task.job)
        failure = explain(task.error) if task.error else None
        if product and job.step.recipe.kind != "reducing":  # whose time is that of the scan
            name = job.step.recipe.processor
            self._slowest_s[name] = max(self._slowest_s[name], task.seconds)
        if self._setup.publishes and product and product.image is not None:
            self._reply(Published(product.image, job.geometry, self._header(task)))
        gauges = product.gauges if product else {}
        raw_frame = task.index * job.raw.geometry.repeats // job.geometry.repeats
        return Outcome(
            result,
            task.index,
            raw_frame,
            failure,
            task.is_new,
            len(job.present),
            task.seconds,
            task.arrived,
            gauges,
        )

    def _header(self, task: Task) -> dict[str, Any]:
        """What subscribers are told about a frame."""
        job, folder = task.job, _path_of(task.job).parent
        info = self._scans[folder].assignment.recorded.info
        return {
            "msg": folder.name,
            "run": folder.name,
            "scan": info.scan or folder.name,
            "index": task.index,
            "count": info.count and job.length_for(info.count),
            "modality": info.modality,
            "labels": info.labels or None,
            "processor": job.step.recipe.processor,
            "step": job.step.name,
        }
