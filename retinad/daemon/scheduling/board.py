"""Memory that a route's process shares with the daemon, and that outlives it: what each of its threads is at."""

import ctypes
import time
from multiprocessing.context import BaseContext
from typing import NamedTuple

from retinad.engine.job import Work
from retinad.engine.runner import REDUCING_THREADS

_UNLIMITED = -1


class _Line(ctypes.Structure):
    _fields_ = (
        ("deadline", ctypes.c_double),  # 0 while the thread is idle
        ("patience_s", ctypes.c_double),
        ("scan", ctypes.c_longlong),
        ("step", ctypes.c_int),
        ("on_input", ctypes.c_bool),
        ("frame", ctypes.c_longlong),
    )


class Busy(NamedTuple):
    scan: int
    step: int
    work: Work
    patience_s: float
    is_overdue: bool


class Board:
    def __init__(self, context: BaseContext, most_threads: int) -> None:
        self._lines = context.RawArray(_Line, most_threads + REDUCING_THREADS)
        self._allowed = context.RawValue(ctypes.c_int, 0)
        self._beat_at = context.RawValue(ctypes.c_double, 0)

    def beat(self) -> None:
        """The thread that stores the outputs is still going."""
        self._beat_at.value = time.monotonic()

    def silent_s(self) -> float:
        return time.monotonic() - float(self._beat_at.value) if self._beat_at.value else 0.0

    def allow(self, tasks: int | None) -> None:
        """How many may run at a time; None sets no limit."""
        self._allowed.value = _UNLIMITED if tasks is None else tasks

    def allowed(self) -> int | None:
        tasks = int(self._allowed.value)
        return None if tasks == _UNLIMITED else tasks

    def begin(self, thread: int, scan: int, step: int, work: Work, patience_s: float) -> None:
        line = self._lines[thread]
        line.scan, line.step, line.on_input, line.frame, line.patience_s = scan, step, *work, patience_s
        line.deadline = time.monotonic() + patience_s

    def rest(self, thread: int) -> None:
        self._lines[thread].deadline = 0

    def busy(self) -> list[Busy]:
        now = time.monotonic()
        return [
            Busy(line.scan, line.step, Work(line.on_input, line.frame), line.patience_s, now > deadline)
            for line in self._lines
            if (deadline := line.deadline)
        ]
