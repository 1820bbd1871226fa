"""The restoring process. It reads raw frames from the store, writes results to it, and ends with its parent."""

import logging
import os
import signal
import threading
import time
from ctypes import c_longlong
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from retinad.arrays import Image
from retinad.daemon.config import Config
from retinad.daemon.lane import Lane
from retinad.daemon.restored_feed import RestoredFeed
from retinad.daemon.signals import STOP_SIGNALS
from retinad.daemon.tasks import DiskFailed, Done, Failed, Forget, Ready, RecipeGone, Reply, Task
from retinad.errors import InputError, RetinadError, UsageError, cause_of
from retinad.io.omezarr import OmeImage
from retinad.io.store import RAW
from retinad.processors import RECORD_ONLY, load_processor, recipe_of
from retinad.processors.base import Processor
from retinad.processors.windows import Channels, check_whole_scan, prepare_frame, restore_window, thread_count
from retinad.recipe import Recipe

NICENESS = 5  # recording comes first
SCANS_CACHED = 3


def main(pipe: Connection, config: Config, working_on: c_longlong) -> None:
    # A signal to the whole process group is the parent's to act on.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    worker = Worker(pipe, working_on, config.restore.threads)
    threading.Thread(target=worker.start, args=(config,)).start()
    try:
        while True:
            for request in pipe.recv():
                if isinstance(request, Forget):
                    worker.forget(request.result)
                else:
                    worker.submit(request)
    finally:
        os._exit(0)  # the parent has closed the pipe, or is dead


def _failure(task: Task, culprit: int, error: Exception) -> Reply:
    lost_chunk = isinstance(error, FileNotFoundError) and (task.result / "0").exists()
    if isinstance(error, OSError) and not lost_chunk:
        return DiskFailed(task.number, cause_of(error))
    is_explained = isinstance(error, InputError | OSError)
    return Failed(task.number, culprit, cause_of(error) if is_explained else f"{type(error).__name__}: {error}")


class Slot:
    """The place for one prepared frame. The first thread that needs it fills it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.channels: Channels = []


class ScanCache:
    """A scan's images, and the prepared frames that its running windows share."""

    def __init__(self, result: Path) -> None:
        self.raw, self.result = OmeImage.open(result.parent / RAW), OmeImage.open(result)
        self.prepared: dict[int, Slot] = {}
        self.running: set[int] = set()


class Restored(NamedTuple):
    task: Task
    scan: ScanCache
    image: Image
    done: Done


class Worker:
    def __init__(self, pipe: Connection, working_on: c_longlong, threads: int | None) -> None:
        self._pipe, self._working_on, self._threads = pipe, working_on, threads
        self._processors: dict[str, tuple[Processor[Any], Recipe]] = {}  # with the recipe that each follows
        self._scans: dict[Path, ScanCache] = {}
        self._lanes: dict[str, Lane[Restored]] = {}  # by route
        self._feed: RestoredFeed | None = None
        self._lock, self._sending = threading.Lock(), threading.Lock()

    def _reply(self, *replies: Reply | RetinadError) -> None:
        with self._sending:
            self._pipe.send(replies)

    def start(self, config: Config) -> None:
        """Load and warm each route's processor. A wrong setting is found before the slow part."""
        try:
            recipes = {}
            for modality, route in config.routes.items():
                if route.processor != RECORD_ONLY:
                    try:
                        processor = load_processor(route.processor, route.settings)
                    except RetinadError as error:
                        kind = UsageError if isinstance(error, UsageError) else RetinadError
                        raise kind(f"{route.where}: {error}") from None
                    recipes[modality] = recipe_of(route.processor, processor)
                    self._processors[recipes[modality].model_dump_json()] = processor, recipes[modality]
            self._feed = RestoredFeed(config.publish) if config.publish else None
            for processor, _ in self._processors.values():
                processor.warm_up()
        except RetinadError as error:
            self._reply(error)
        except Exception as error:
            self._reply(RetinadError(f"the processors cannot start: {type(error).__name__}: {error}"))
        else:
            self._reply(Ready(recipes))

    def forget(self, result: Path) -> None:
        with self._lock:
            self._scans.pop(result, None)

    def submit(self, task: Task) -> None:
        route = task.header["modality"]
        if route not in self._lanes:
            self._lanes[route] = Lane(thread_count(self._threads, task.recipe.device), self._perform, self._store)
        self._lanes[route].submit(task)

    def _perform(self, task: Task) -> Restored | None:
        try:
            processor, recipe = self._processor(task.recipe)
        except Exception:
            recipe = None
        if recipe == task.recipe:
            return self._restore(task, processor)
        self._reply(RecipeGone(task.number, recipe))
        return None

    def _processor(self, recipe: Recipe) -> tuple[Processor[Any], Recipe]:
        key = recipe.model_dump_json()
        if key not in self._processors:
            processor = load_processor(recipe.processor, recipe.settings)
            self._processors[key] = processor, recipe_of(recipe.processor, processor)
        return self._processors[key]

    def _restore(self, task: Task, processor: Processor[Any]) -> Restored | None:
        started, culprit = time.perf_counter(), task.index
        try:
            if task.recipe.whole_scan:
                check_whole_scan(len(task.window))
            scan = self._enter(task)
            frames: dict[int | None, Channels] = {}
            # Newest first: that is the frame that no other running window is preparing.
            for culprit in (index for index in reversed(task.window) if index is not None):
                self._working_on.value = culprit
                frames[culprit] = self._prepared(scan, culprit, processor)
            culprit = self._working_on.value = task.index
            image = restore_window(processor, [frames.get(index) for index in task.window])
            gauges = processor.gauges(frames[task.index][0]) if task.index in frames else {}
            done = Done(task.number, time.perf_counter() - started, gauges)
            if self._feed:
                self._feed.send(image, scan.result.geometry, task.header)
        except Exception as error:
            self._finish([task], [_failure(task, culprit, error)])
            return None
        return Restored(task, scan, image, done)

    def _store(self, batch: list[Restored]) -> None:
        for scan in dict.fromkeys(each.scan for each in batch):
            own = [each for each in batch if each.scan is scan]
            replies: list[Reply] = [each.done for each in own]
            try:
                scan.result.write({each.task.index: each.image for each in own})
            except Exception as error:
                replies = [_failure(each.task, each.task.index, error) for each in own]
            self._finish([each.task for each in own], replies)

    def _finish(self, tasks: list[Task], replies: list[Reply]) -> None:
        with self._lock:
            for task in tasks:
                if scan := self._scans.get(task.result):
                    scan.running.discard(task.index)
        self._reply(*replies)

    def _enter(self, task: Task) -> ScanCache:
        """Mark the task as running, and drop the prepared frames that no window is near."""
        with self._lock:
            scan = self._scans.pop(task.result) if task.result in self._scans else ScanCache(task.result)
            self._scans[task.result] = scan
            scan.running.add(task.index)
            reach = task.recipe.neighbours + self._lanes[task.header["modality"]].threads - 1
            scan.prepared = {index: frame for index, frame in scan.prepared.items() if abs(index - task.index) <= reach}
            for result in list(self._scans)[:-SCANS_CACHED]:
                if not self._scans[result].running:
                    del self._scans[result]
            return scan

    def _prepared(self, scan: ScanCache, index: int, processor: Processor[Any]) -> Channels:
        with self._lock:
            slot = scan.prepared[index] = scan.prepared.get(index) or Slot()
        with slot.lock:  # a failure leaves it empty, so each that is held against a frame is a try of its own
            slot.channels = slot.channels or prepare_frame(processor, scan.raw.read(index))
            return slot.channels
