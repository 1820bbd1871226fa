"""Collect the folders in which the operating system saw a change, and the files that it saw written to."""

import logging
import os
import sys
import threading
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from retinad.errors import cause_of

log = logging.getLogger("retinad")

CHANGES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.FileOpenedEvent, events.FileClosedEvent, events.DirCreatedEvent, events.DirMovedEvent),
]


class Changes(events.FileSystemEventHandler):
    def __init__(self, root: Path) -> None:
        self.woken = threading.Event()
        self._root = root
        self._folders: set[str] = set()
        self._observer: BaseObserver | None = None
        self._closed: set[str] = set()  # by a writer, and not opened since
        self._unclosed: set[str] = set()

    def is_unclosed(self, path: Path) -> bool:
        """Whether a file was written to, and its writer has not closed it since. Only Linux reports closing."""
        return str(path) in self._unclosed

    def _follow_writers(self, event: events.FileSystemEvent) -> None:
        """A change to a closed file is one of its times or its rights."""
        path = os.fsdecode(event.src_path)
        if isinstance(event, events.FileOpenedEvent):
            self._closed.discard(path)
        elif isinstance(event, events.FileModifiedEvent) and path not in self._closed:
            self._unclosed.add(path)
        elif isinstance(event, events.FileClosedEvent):
            self._closed.add(path)
            self._unclosed.discard(path)
        elif isinstance(event, events.FileMovedEvent | events.FileDeletedEvent):
            for paths in (self._closed, self._unclosed):
                paths.discard(target := os.fsdecode(event.dest_path))
                if path in paths:
                    paths.remove(path)
                    paths.update([target] if target else [])

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if sys.platform == "linux" and ".zarr/" not in os.fsdecode(event.src_path):
            self._follow_writers(event)
        if isinstance(event, events.FileOpenedEvent):
            return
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
