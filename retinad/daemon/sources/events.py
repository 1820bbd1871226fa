"""Collect the folders in which the operating system saw a change."""

import logging
import os
import threading
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from retinad.errors import cause_of

log = logging.getLogger("retinad")

CHANGES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.FileClosedEvent, events.DirCreatedEvent, events.DirMovedEvent),
]


class Changes(events.FileSystemEventHandler):
    def __init__(self, root: Path) -> None:
        self.woken = threading.Event()
        self._root = root
        self._folders: set[str] = set()
        self._observer: BaseObserver | None = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._folders.add(os.fsdecode(event.dest_path or event.src_path).rpartition(os.sep)[0])
        self.woken.set()

    def take(self) -> set[str]:
        """The changed folders, as paths within the root. A change inside a Zarr store is one in its folder."""
        self.woken.clear()
        folders, self._folders = self._folders, set()
        inside = (
            Path(folder).relative_to(self._root).parts
            for folder in list(folders)
            if Path(folder).is_relative_to(self._root)
        )
        return {
            "/".join(parts[: next((at for at, part in enumerate(parts) if part.lower().endswith(".zarr")), None)])
            for parts in inside
        }

    def start(self) -> None:
        self.stop()
        observer = Observer()
        try:
            observer.schedule(self, str(self._root), recursive=True, event_filter=CHANGES)
            observer.start()
            self._observer = observer
        except OSError as error:
            log.warning("%s gives no events, so it is only rescanned: %s", self._root, cause_of(error))

    def stop(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
            self._observer = None
