"""Pause restoration while its results would take the space that raw frames need."""

import time

from retinad.daemon.monitoring.health import RESTORATION, Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.output import OutputFolder
from retinad.errors import cause_of

TRUSTED_S = 0.05


class DiskGuard:
    def __init__(self, output: OutputFolder, metrics: Metrics, health: Health) -> None:
        self._output, self._metrics, self._health = output, metrics, health
        self._room_until = 0.0

    def has_room(self) -> bool:
        """As `check`, but a recent yes is trusted, so that it can be asked for every frame."""
        return time.monotonic() < self._room_until or self.check()

    def check(self) -> bool:
        """Look at the disk, and report a pause or its end. True if results may be written."""
        problem = None
        try:
            self._output.check_for_results()
        except OSError as error:
            problem = f"restoration is paused, because {cause_of(error)}"
        self._health.report(RESTORATION, problem)
        self._metrics.restoration_paused.set(problem is not None)
        self._room_until = 0.0 if problem else time.monotonic() + TRUSTED_S
        return problem is None
