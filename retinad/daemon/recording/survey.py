"""Look through the output folder after a start, newest scan first, while frames are already being recorded."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from retinad.daemon.monitoring.scan_index import ScanIndex
from retinad.store.summary import summaries

log = logging.getLogger("retinad")


class WatchedScan(NamedTuple):
    folder: Path
    scan: str | None
    run: str | None
    watched_folder: str


class Survey:
    def __init__(self, output: Path, index: ScanIndex, resume: Callable[[Path], None]) -> None:
        """`resume` gets each scan that is unfinished, or whose route is."""
        self._output, self._index, self._resume = output, index, resume
        self._watched: list[WatchedScan] = []
        self._stopping, self._done = threading.Event(), threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._look()
                return
            except OSError:  # the recorder reports a folder that is gone
                self._stopping.wait(1)

    def _look(self) -> None:
        self._watched = []
        for summary in summaries(self._output):
            if self._stopping.is_set():
                return
            folder = self._output / summary["name"]
            if "error" in summary:
                log.warning("%s cannot be read whole: %s", folder.name, summary["error"])
            if not (summary.get("complete") and summary["route_done"]):
                self._resume(folder)
            if summary.get("watched_folder"):
                self._watched.append(WatchedScan(folder, summary["scan"], summary["run"], summary["watched_folder"]))
            self._index.note_stored(summary)
        self._done.set()

    def watched_scans(self, timeout: float) -> list[WatchedScan] | None:
        """Oldest first; None while it is still looking."""
        return self._watched[::-1] if self._done.wait(timeout) else None
