"""The daemon's handle on the restoring process."""

import ctypes
import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress

from retinad.daemon import worker
from retinad.daemon.config import Config
from retinad.daemon.tasks import Died, Forget, Reply, Task
from retinad.errors import RetinadError


class WorkerProcess:
    """Starts at once. `report` gets each reply, or the error that kept the processors from loading, and last Died."""

    def __init__(self, config: Config, report: Callable[[Reply | RetinadError], None]) -> None:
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

    def send(self, request: Task | Forget) -> None:
        with suppress(OSError):  # its death is on its way as a reply
            self._pipe.send(request)

    def kill(self) -> None:
        self._process.kill()
        self._listener.join()

    def _listen(self, report: Callable[[Reply | RetinadError], None]) -> None:
        with suppress(EOFError, OSError):
            while True:
                report(self._pipe.recv())
        self._process.join()
        code = self._process.exitcode or 0
        report(Died(f"it was ended by signal {-code}" if code < 0 else f"it exited with status {code}"))
