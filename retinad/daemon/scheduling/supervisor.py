"""Keep one route at work: hand it its scans, and replace its process when that dies, hangs or holds memory in vain."""

import itertools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import ROUTE, Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.recording import Recorded
from retinad.daemon.scheduling.board import Busy
from retinad.daemon.scheduling.messages import (
    Assignment,
    Died,
    Dropped,
    Incidents,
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
from retinad.daemon.scheduling.process import RouteProcess
from retinad.engine.job import TRIES
from retinad.frames.limits import MIB
from retinad.store.attributes import Recipe, Step
from retinad.store.layout import is_scan

log = logging.getLogger("retinad")

RETRY_SCAN_S = 1.0
FIRST_RELOAD_S, LONGEST_RELOAD_S = 2.0, 60.0
LOAD_PATIENCE_S = WRITING_PATIENCE_S = 600.0
IDLE_S, SPARE_BYTES = 5.0, 300 * MIB  # an idle process that has grown by more is replaced by a fresh one
ALONE_OUTPUTS = 64  # that are made one at a time, to find which frame is to blame


@dataclass
class _Pending:
    """A scan whose route is not finished."""

    number: int
    recorded: Recorded  # the latest
    known: int = 0
    backlog: int = 0
    retry_at: float | None = None  # set while it is put aside
    incidents: Incidents = field(default_factory=dict)


class Supervisor:
    """All its methods run on the scheduler's thread."""

    def __init__(
        self,
        modality: str,
        setup: Setup,
        hear: Callable[[RouteProcess, Reply | Published], None],
        metrics: Metrics,
        health: Health,
        activity: Activity,
    ) -> None:
        self.modality = modality
        self.steps: tuple[Step, ...] = setup.route.steps  # they become recipes once they are loaded
        self.has_loaded = False
        self._setup, self._hear, self._metrics, self._health, self._activity = setup, hear, metrics, health, activity
        self._pending: dict[Path, _Pending] = {}
        self._numbers = itertools.count()
        self._alone = 0
        self._reload_s = FIRST_RELOAD_S
        self._start_at = 0.0
        self._start()

    def _start(self) -> None:
        self.process: RouteProcess | None = RouteProcess(self.modality, self._setup, self._hear)
        self._started_at = self._active_at = time.monotonic()
        self._warm_bytes: int | None = None
        for pending in self._pending.values():
            self._assign(pending)

    def _stop(self, wait_s: float = 0.0) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self._start_at = None, time.monotonic() + wait_s

    def close(self) -> None:
        self._stop()

    def _assign(self, pending: _Pending) -> None:
        pending.retry_at = None
        if self.process:
            incidents = {key: list(causes) for key, causes in pending.incidents.items()}
            self.process.send(Assignment(pending.number, pending.recorded, incidents))

    def take(self, recorded: Recorded) -> None:
        pending = self._pending.get(recorded.folder) or _Pending(next(self._numbers), recorded)
        self._pending[recorded.folder] = pending
        if pending.retry_at is None:
            pending.recorded = recorded
            self._assign(pending)
        else:
            pending.recorded = replace(recorded, new=pending.recorded.new + recorded.new)

    @property
    def backlog(self) -> int:
        return sum(each.backlog + max(0, each.recorded.stored - each.known) for each in self._pending.values())

    def allow(self, has_room: bool) -> None:
        if self.process:
            self.process.board.allow(0 if not has_room else 1 if self._alone > 0 else None)

    def _report(self, problem: str | None) -> None:
        self._health.report(f"{ROUTE}{self.modality}", problem and f"route {self.modality} {problem}", again=True)
        self._metrics.route_up.labels(self.modality).set(not problem and self._warm_bytes is not None)

    def handle(self, reply: Reply) -> None:
        match reply:
            case Loaded(recipes):
                self._note_recipes(recipes)
            case Warm() if self.process:
                self._warm_bytes, self._reload_s = self.process.resident_bytes(), FIRST_RELOAD_S
                self._active_at = time.monotonic()
                if not any(each.incidents for each in self._pending.values()):
                    self._report(None)
            case NotLoaded(cause):
                self._note_failed_load(cause)
            case Died(cause) if self._warm_bytes is None:
                self._note_failed_load(f"its process died while loading: {cause}")
            case Died(cause):
                busy = self.process.board.busy() if self.process else []
                self._restart(f"its process died: {cause}", busy if len(busy) == 1 else [])
            case Progress():
                self._note_progress(reply)
            case Dropped():
                self._note_dropped(reply)
            case Preview(result, image, gauges):
                self._activity.note_preview(result, image, gauges)
                self._set_gauges(gauges)

    def _note_recipes(self, recipes: tuple[Recipe, ...]) -> None:
        if recipes != self.steps:
            for old in self.steps if self.has_loaded else ():
                with suppress(KeyError):
                    self._metrics.processor.remove(self.modality, old.processor, getattr(old, "device", ""))
            for recipe in recipes:
                self._metrics.processor.labels(self.modality, recipe.processor, recipe.device).set(1)
                log.info("%s frames go to %s, on the %s device", self.modality, recipe.processor, recipe.device)
        self.steps, self.has_loaded = recipes, True

    def _note_failed_load(self, cause: str) -> None:
        self._stop(self._reload_s)
        self._reload_s = min(2 * self._reload_s, LONGEST_RELOAD_S)
        self._report(f"cannot load, so its frames are recorded and wait: {cause}")

    def _restart(self, cause: str, to_blame: list[Busy]) -> None:
        """One frame can stop those beside it, so if several were in hand the next are made one at a time."""
        in_hand = len(self.process.board.busy()) if self.process else 0
        self._alone = ALONE_OUTPUTS if in_hand > 1 else self._alone
        self._stop(0.0 if in_hand else FIRST_RELOAD_S)
        self._metrics.worker_restarts.inc()
        self._report(f"is restarted, because {cause}")
        for pending in self._pending.values():
            for busy in (busy for busy in to_blame if busy.scan == pending.number):
                causes = pending.incidents.setdefault((busy.step, busy.work), [])
                causes.append(cause)
                if len(causes) == TRIES and not busy.work.on_input:  # a failed input is reported with its output
                    self._note_failure(pending.recorded.folder, busy.work.frame, cause)

    def _note_failure(self, folder: Path, frame: int, cause: str) -> None:
        self._metrics.failed.labels(self.modality).inc()
        log.error("frame %d of %s is recorded, but could not be restored: %s", frame, folder.name, cause)

    def _set_gauges(self, gauges: dict[str, float]) -> None:
        for name, value in gauges.items():
            self._metrics.set_gauge(self.modality, name, value)

    def _note_progress(self, progress: Progress) -> None:
        pending, self._active_at = self._pending.get(progress.folder), time.monotonic()
        for outcome in progress.outcomes:
            self._note_outcome(progress.folder, outcome)
        self._alone -= len(progress.outcomes)
        if progress.finished or any(outcome.failure is None for outcome in progress.outcomes):
            self._report(None)
            self._health.report(f"scan {progress.folder}", None)
        if pending:
            pending.known, pending.backlog = progress.known, progress.backlog
            if progress.finished and pending.recorded.info.complete and progress.known >= pending.recorded.stored:
                log.info("%s is restored", progress.folder.name)
                del self._pending[progress.folder]

    def _note_outcome(self, folder: Path, outcome: Outcome) -> None:
        self._activity.note_made(
            outcome.result, None if outcome.failure else outcome.raw_frame, outcome.made, outcome.gauges
        )
        if outcome.failure:
            self._note_failure(folder, outcome.frame, outcome.failure)
            return
        self._set_gauges(outcome.gauges)
        self._metrics.restore_seconds.labels(self.modality).observe(outcome.seconds)
        if outcome.is_new:
            self._metrics.restored.labels(self.modality).inc()
            self._metrics.latency.labels(self.modality).observe(max(0.0, time.time() - outcome.arrived))

    def _note_dropped(self, dropped: Dropped) -> None:
        folder, pending = dropped.folder, self._pending.get(dropped.folder)
        is_gone = not is_scan(folder) and self._health.ok and folder.parent.is_dir()
        if pending and dropped.may_pass and not is_gone:
            self._health.report(f"scan {folder}", f"{folder.name} waits to be restored, because {dropped.cause}")
            pending.retry_at = time.monotonic() + RETRY_SCAN_S
        elif self._pending.pop(folder, None):
            self._health.report(f"scan {folder}", None)
            log.warning("%s is not restored: %s", folder.name, "it was moved or deleted" if is_gone else dropped.cause)

    def sweep(self, has_room: bool) -> None:
        now = time.monotonic()
        for pending in self._pending.values():
            if has_room and pending.retry_at is not None and now >= pending.retry_at:
                self._assign(pending)
        if self.process is None:
            if now >= self._start_at:
                self._start()
        elif self._warm_bytes is None:
            if now > self._started_at + LOAD_PATIENCE_S:
                self._note_failed_load(f"it did not load in {LOAD_PATIENCE_S:g} s")
        elif hung := [busy for busy in self.process.board.busy() if busy.is_overdue]:
            cause = f"it hung: a call took more than {hung[0].patience_s:.0f} s; if it needs that long, set timeout_s"
            self._restart(cause, hung)
        elif self.process.board.silent_s() > WRITING_PATIENCE_S:
            self._restart(f"it hung: it stored nothing for {WRITING_PATIENCE_S:g} s", [])
        elif not self._pending:
            self._alone = 0
            if now > self._active_at + IDLE_S and self.process.resident_bytes() > self._warm_bytes + SPARE_BYTES:
                self._stop()
                self._start()
