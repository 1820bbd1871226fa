"""Start a route's process, and talk to it without ever waiting for it."""

import multiprocessing
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from retinad.daemon.scheduling import worker
from retinad.daemon.scheduling.board import Board
from retinad.daemon.scheduling.messages import Assignment, Died, Published, Reply, Setup


class RouteProcess:
    """`hear` gets each of its replies on another thread, and last Died."""

    def __init__(self, name: str, setup: Setup, hear: Callable[["RouteProcess", Reply | Published], None]) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy the sockets and the folder's lock
        self.board = Board(context, setup.threads or setup.cores)
        self._pipe, childs_end = context.Pipe()
        self._process = context.Process(
            target=worker.main, args=(childs_end, setup, self.board), name=f"retinad-{name}"
        )
        self._process.start()
        childs_end.close()
        self.system = psutil.Process(self._process.pid)
        self._unsent: queue.SimpleQueue[Assignment | None] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, args=(hear,), name=f"route {name}", daemon=True)
        self._listener.start()

    def send(self, assignment: Assignment) -> None:
        self._unsent.put(assignment)

    def resident_bytes(self) -> int:
        try:
            return int(self.system.memory_info().rss)
        except psutil.Error:
            return 0

    def kill(self) -> None:
        """And the programs that a processor has started."""
        with suppress(psutil.Error):
            for child in self.system.children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        self._process.kill()

    def wait(self) -> None:
        self._listener.join()

    def _talk(self) -> None:
        with suppress(OSError):  # its death is on its way as a reply
            while assignment := self._unsent.get():
                self._pipe.send(assignment)

    def _listen(self, hear: Callable[["RouteProcess", Reply | Published], None]) -> None:
        talker = threading.Thread(target=self._talk, daemon=True)
        talker.start()
        with suppress(EOFError, OSError):
            while self._pipe.poll(1) or self._process.is_alive():  # a program that it started may hold the pipe open
                if self._pipe.poll():
                    hear(self, self._pipe.recv())
        self._process.join()
        self._unsent.put(None)
        code = self._process.exitcode or 0
        hear(self, Died(f"it was ended by signal {-code}" if code < 0 else f"it exited with status {code}"))
