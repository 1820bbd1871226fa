"""Log without ever waiting. A console that is paused, or a pipe that nobody reads, must not hold up a frame."""

import logging
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

FORMAT = "%(asctime)s %(levelname)s %(message)s"
MOST_WAITING = 10_000  # lines
LAST_WRITES_S = 2.0


class _WaitingLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(FORMAT))
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MOST_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.put(f"{self._dropped} lines are left out here, because the log was not being read")
        self._dropped = 0
        self._lines.put(self.format(record)[:20_000])

    def _write(self) -> None:
        """Through a file of its own: Python flushes sys.stderr at its exit, and would wait for this thread there."""
        with (
            suppress(OSError),
            open(2, "w", encoding=sys.stderr.encoding, errors="backslashreplace", closefd=False) as file,
        ):
            while line := self._lines.get():
                print(line, file=file, flush=True)

    def finish(self) -> None:
        self._lines.put(None)
        self._writer.join(LAST_WRITES_S)


def log_in_background() -> Callable[[], None]:
    """Returns what to call before the exit, which waits a moment for the last lines."""
    handler = _WaitingLines()
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("retinad").setLevel(logging.INFO)
    logging.captureWarnings(True)
    return handler.finish
