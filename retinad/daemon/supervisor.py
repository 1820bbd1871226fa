"""Keep a restoring process alive, and know what it was doing if it dies."""

import ctypes
import logging
import multiprocessing
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retinad.daemon import worker
from retinad.daemon.config import Config
from retinad.daemon.health import Health
from retinad.daemon.metrics import Metrics
from retinad.daemon.tasks import Died, Forget, Reply, Task
from retinad.errors import RetinadError
from retinad.recipe import Recipe

log = logging.getLogger("retinad")

FAILED_START_WAIT_S = 5.0

Report = Callable[[Reply | RetinadError], None]


class Supervisor:
    """`report` gets the process's replies on another thread. Its owner passes each back to a `note_` method."""

    def __init__(self, config: Config, report: Report, metrics: Metrics, health: Health) -> None:
        self.ready = False
        self.recipes: dict[str, Recipe] = {}  # by modality
        self.running: dict[int, Task] = {}
        self.suspects: set[tuple[Path, int]] = set()  # outputs that were running at a death, so each must run alone
        self._config, self._report, self._metrics, self._health = config, report, metrics, health
        self._restart_at: float | None = None
        self._unsent: list[Task | Forget] = []
        self._process = WorkerProcess(config, report)

    def submit(self, task: Task) -> None:
        """The task counts as running at once, and goes out with the next `flush`."""
        self.running[task.number] = task
        self._unsent.append(task)

    def flush(self) -> None:
        if self._unsent:
            self._process.send(self._unsent)
            self._unsent = []

    def forget(self, result: Path) -> None:
        self._unsent.append(Forget(result))
        self.flush()

    def close(self) -> None:
        self._process.kill()

    def note_ready(self, recipes: dict[str, Recipe]) -> None:
        self.ready = True
        self.recipes.update(recipes)
        self._health.report("worker", None)
        self._metrics.processor.clear()
        for modality, recipe in recipes.items():
            self._metrics.processor.labels(modality, recipe.processor, recipe.device).set(1)
            log.info("%s frames go to %s, on the %s device", modality, recipe.processor, recipe.device)

    def note_failed_start(self, error: RetinadError) -> None:
        self._health.report("worker", f"restoration cannot start again: {error}", again=True)
        self._process.kill()

    def note_answer(self, number: int) -> Task:
        task = self.running.pop(number)
        self.suspects.discard((task.result, task.index))
        return task

    def note_death(self, cause: str) -> list[tuple[Task, int | None]]:
        """The tasks that were lost. One that ran alone comes with the frame to blame."""
        self._restart_at = time.monotonic() + (0 if self.ready else FAILED_START_WAIT_S)
        self.ready = False
        self._metrics.worker_restarts.inc()
        self._health.report("worker", f"the restoring process is being restarted, because {cause}")
        lost, self.running = list(self.running.values()), {}
        self.suspects.update((task.result, task.index) for task in lost)
        if len(lost) != 1:
            return [(task, None) for task in lost]
        task, last_begun = lost[0], self._process.working_on
        return [(task, last_begun if last_begun in task.window else task.index)]

    def clear_suspects(self, unless: Callable[[Path, int], bool]) -> None:
        self.suspects = {suspect for suspect in self.suspects if unless(*suspect)}

    def restart_if_due(self) -> None:
        if self._restart_at is not None and time.monotonic() >= self._restart_at:
            self._restart_at, self._process = None, WorkerProcess(self._config, self._report)


class WorkerProcess:
    """Starts at once. `report` gets each reply, or the error that kept the processors from loading, and last Died."""

    def __init__(self, config: Config, report: Report) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy the sockets and the folder's lock
        self._pipe, childs_end = context.Pipe()
        self._working_on = context.RawValue(ctypes.c_longlong, -1)
        self._process = context.Process(
            target=worker.main, args=(childs_end, config, self._working_on), name="retinad-worker"
        )
        self._process.start()
        childs_end.close()
        self._listener = threading.Thread(target=self._listen, args=(report,), name="worker-replies", daemon=True)
        self._listener.start()

    @property
    def working_on(self) -> int:
        """The frame that it last began on. This outlives the process, and names the culprit of a lone task."""
        return int(self._working_on.value)

    def send(self, requests: list[Task | Forget]) -> None:
        with suppress(OSError):  # its death is on its way as a reply
            self._pipe.send(requests)

    def kill(self) -> None:
        self._process.kill()
        self._listener.join()

    def _listen(self, report: Report) -> None:
        with suppress(EOFError, OSError):
            while True:
                for reply in self._pipe.recv():
                    report(reply)
        self._process.join()
        code = self._process.exitcode or 0
        report(Died(f"it was ended by signal {-code}" if code < 0 else f"it exited with status {code}"))
