"""Pass what is recorded on to each route, and what the routes reply on to their supervisors."""

import queue
import threading
import time
from contextlib import suppress
from functools import partial

from retinad.daemon.config import Config, Route
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recording import Recorded
from retinad.daemon.scheduling.disk_guard import DiskGuard
from retinad.daemon.scheduling.messages import NotLoaded, Published, Reply, Setup
from retinad.daemon.scheduling.process import RouteProcess
from retinad.daemon.scheduling.restored_feed import RestoredFeed
from retinad.daemon.scheduling.sharing import CoreSharing
from retinad.daemon.scheduling.supervisor import Supervisor
from retinad.engine.runner import usable_cores
from retinad.errors import UsageError

SWEEP_S = 0.1


class Scheduler:
    def __init__(
        self, config: Config, output: OutputFolder, metrics: Metrics, health: Health, activity: Activity
    ) -> None:
        self._config, self._metrics, self._health, self._activity = config, metrics, health, activity
        self._disk, self._sharing = DiskGuard(output, metrics, health), CoreSharing()
        self._feed = RestoredFeed(config.publish) if config.publish else None
        self._events: queue.SimpleQueue[Recorded | tuple[str, RouteProcess, Reply] | None] = queue.SimpleQueue()
        self._supervisors: dict[str, Supervisor] = {}
        self._stopping = threading.Event()
        self._has_recorded = False
        self.steps = {modality: route.steps for modality, route in config.routes.items()}  # for new scans
        for modality in filter(self.steps.__getitem__, self.steps):
            metrics.route_up.labels(modality).set(0)

    def announce(self, recorded: Recorded) -> None:
        self._has_recorded |= bool(recorded.new)
        if recorded.info.steps:
            self._events.put(recorded)

    def stop(self) -> None:
        self._stopping.set()
        self._events.put(None)

    def run(self) -> None:
        """Raises a mistake in the config that a route finds on its first load, unless frames are arriving already."""
        try:
            for modality, route in self._config.routes.items():
                if route.steps:
                    self._supervisor(modality)
            next_sweep = 0.0
            while not self._stopping.is_set():
                with suppress(queue.Empty):
                    self._handle(self._events.get(timeout=SWEEP_S))
                if time.monotonic() >= next_sweep:
                    self._sweep()
                    next_sweep = time.monotonic() + SWEEP_S
        finally:
            for supervisor in self._supervisors.values():
                supervisor.close()

    def _supervisor(self, modality: str) -> Supervisor:
        """A modality that has no steps now gets a process too, if it has scans from when it had."""
        if modality not in self._supervisors:
            config = self._config
            trusted = frozenset(step.processor for route in config.routes.values() for step in route.steps)
            setup = Setup(
                config.routes.get(modality, Route()), config.restore.threads, usable_cores(), bool(self._feed), trusted
            )
            hear = partial(self._hear, modality)
            self._supervisors[modality] = Supervisor(modality, setup, hear, self._metrics, self._health, self._activity)
        return self._supervisors[modality]

    def _hear(self, modality: str, process: RouteProcess, reply: Reply | Published) -> None:
        if not isinstance(reply, Published):
            self._events.put((modality, process, reply))
        elif self._feed:
            self._feed.send(reply.image, reply.geometry, reply.header)

    def _handle(self, event: Recorded | tuple[str, RouteProcess, Reply] | None) -> None:
        if event is None or self._stopping.is_set():
            return
        if isinstance(event, Recorded):
            supervisor = self._supervisor(event.info.modality)
            supervisor.allow(self._disk.has_room())
            supervisor.take(event)
        else:
            modality, process, reply = event
            supervisor = self._supervisors[modality]
            may_stop = not (supervisor.has_loaded or self._has_recorded)
            if may_stop and isinstance(reply, NotLoaded) and reply.is_mistake:
                raise UsageError(f"{self._config.routes[modality].where}: {reply.cause}")
            if process is supervisor.process:  # and not one that has been replaced
                supervisor.handle(reply)
                self.steps[modality] = supervisor.steps
        self._metrics.backlog.labels(supervisor.modality).set(supervisor.backlog)

    def _sweep(self) -> None:
        self._health.beat("the scheduler")
        has_room = self._disk.check()
        for supervisor in self._supervisors.values():
            supervisor.sweep(has_room)
            supervisor.allow(has_room)
        running = {
            name: (each.process.system, each.backlog) for name, each in self._supervisors.items() if each.process
        }
        self._sharing.update(running)
