"""What is left to restore of one scan. All of it is derived from the store, so a restart is no special case."""

import math
import time
from collections import Counter
from pathlib import Path

from retinad.daemon.tasks import Recorded, Task
from retinad.io import store
from retinad.io.indices import Indices
from retinad.io.omezarr import OmeImage
from retinad.io.store import RawInfo, ResultInfo
from retinad.processors.windows import window_of
from retinad.recipe import Recipe

NEIGHBOUR_WAIT_S = 2.0
TRIES = 2


def live_result(folder: Path) -> tuple[Path, ResultInfo] | None:
    """The result that the daemon last began for a scan."""
    results = ((path, store.read_info(ResultInfo, path)) for path in store.result_paths(folder))
    live = [(path, info) for path, info in results if info.made_by == "daemon" and not info.superseded]
    return live[-1] if live else None


def is_restored(folder: Path, raw: RawInfo) -> bool:
    if raw.recipe is None:
        return True
    found = live_result(folder)
    return raw.complete and found is not None and found[1].complete and found[1].raw_frames == raw.frames


class Job:
    """A frame waits for its neighbours, is then due, and then runs. Each dict maps its index to its arrival time."""

    def __init__(self, folder: Path, raw: RawInfo, result: Path | None, info: ResultInfo, arrived: float) -> None:
        self.folder, self.raw = folder, raw
        self._raw_image = OmeImage.open(folder / store.RAW)
        self.result, self.info = result, info
        self.present = self._raw_image.indices()
        self.restored = OmeImage.open(self.result).recover() if self.result else Indices()
        self._without = Indices.from_ranges(self.info.restored_without)
        self._failed = dict(self.info.failed)
        self.seconds_a_frame = math.inf  # of one thread, as last measured
        self._strikes: Counter[int] = Counter()
        self.due: dict[int, float] = {}
        self.running: dict[int, float] = {}
        self._waiting: dict[int, float] = {}
        self._find_backlog(arrived)

    def _find_backlog(self, arrived: float) -> None:
        self._waiting = {index: arrived for index in self.present if index not in self.restored and self._usable(index)}
        for index in self._without:
            if index in self.present:
                self._redo_around(index, arrived)
        self._promote(list(self._waiting))

    @property
    def backlog(self) -> int:
        return len(self._waiting) + len(self.due) + len(self.running)

    def as_news(self) -> Recorded:
        """What it takes to open this job again."""
        return Recorded(self.folder, self.raw, [*self._waiting, *self.due, *self.running], time.time())

    def _usable(self, index: int) -> bool:
        return index in self.present and index not in self._failed

    def _around(self, index: int) -> range:
        reach = self.info.recipe.neighbours
        return range(max(0, index - reach), index + reach + 1)

    def add(self, raw: RawInfo, indices: list[int], arrived: float) -> None:
        self.raw = raw
        for index in indices:
            if index not in self.present:
                self.present.add(index)
                self._waiting[index] = arrived
                if index in self._without:
                    self._redo_around(index, arrived)
                self._promote(self._around(index))

    def _redo_around(self, index: int, arrived: float) -> None:
        for other in self._around(index):
            if (other in self.restored or other in self.running) and other not in self.due and self._usable(other):
                self._waiting.setdefault(other, arrived)

    def _promote(self, indices: list[int] | range) -> None:
        for index in indices:
            if index in self._waiting and all(other in self.present for other in self._around(index)):
                self.due[index] = self._waiting.pop(index)

    def stop_waiting(self, now: float) -> None:
        """Frames go without their missing neighbours once the scan has ended, or they have waited long enough."""
        for index, arrived in list(self._waiting.items()):
            if self.raw.complete or not 0 <= now - arrived < NEIGHBOUR_WAIT_S:
                self.due[index] = self._waiting.pop(index)

    def next_index(self) -> int | None:
        return next((index for index in self.due if index not in self.running), None)

    def start(self, number: int, index: int) -> Task:
        """What the window lacks is on disk before its output is, so a kill cannot hide that it is stale."""
        absent = [other for other in self._around(index) if other not in self.present]
        self._without = self._without.union(absent)
        result = self.result if self.result and not absent and not self.info.complete else self._save(complete=False)
        self.running[index] = self.due.pop(index)
        raw, recipe = self.raw, self.info.recipe
        header = {"msg": self.folder.name, "run": self.folder.name, "scan": raw.scan or self.folder.name}
        described = {"index": index, "count": raw.count, "modality": raw.modality, "processor": recipe.processor}
        return Task(number, result, recipe, index, self._window(index), header | described)

    def _window(self, index: int) -> list[int | None]:
        return window_of(index, self.info.recipe.neighbours, set(filter(self._usable, self._around(index))))

    def put_back(self, index: int) -> None:
        arrived = self.running.pop(index)
        if self._usable(index):
            self._waiting.pop(index, None)
            self.due = {index: arrived} | self.due

    def strike(self, index: int, cause: str) -> bool:
        """Hold a failure against a frame. True if that was its last try."""
        self._strikes[index] += 1
        if self._strikes[index] < TRIES or index in self._failed:
            return False
        self._failed[index] = cause
        self.due.pop(index, None)
        self._waiting.pop(index, None)
        return True

    def supersede(self, recipe: Recipe) -> None:
        """Leave the result as it is, and begin another with a recipe that can be followed."""
        if self.result:
            store.save_info(OmeImage.open(self.result), self.info.model_copy(update={"superseded": True}))
        store.create_result(self.folder, self._raw_image.geometry, ResultInfo(recipe=recipe, made_by="daemon"))

    def save(self) -> bool:
        """Bring the result's attributes up to date. True if it is finished."""
        finished = self.raw.complete and not self.backlog
        if finished:
            self._without = Indices(index for index in self._without if index not in self.present)
        if finished or self._failed != self.info.failed:
            self._save(complete=finished)
        return finished

    def _save(self, complete: bool) -> Path:
        length = self.info.recipe.length
        info = self.info.model_copy(
            update={
                "complete": complete,
                "raw_frames": len(self.present) if complete else None,
                "missing": self.restored.gaps(length(max(self.present.stop, self.raw.count or 0))) if complete else [],
                "failed": dict(self._failed),
                "restored_without": self._without.ranges(),
            }
        )
        if self.result is None:
            self.result = store.create_result(self.folder, self._raw_image.geometry, self.info).path
        if info != self.info:
            image = OmeImage.open(self.result)
            if complete:
                image.grow(length(self.present.stop))
            store.save_info(image, info)
            self.info = info
        return self.result


class WholeScanJob(Job):
    """The one output, frame 0, is due when the scan has ended, and again if frames come after that."""

    def _find_backlog(self, arrived: float) -> None:
        if self.present and not (self.info.complete and self.info.raw_frames == len(self.present)):
            self._waiting[0] = arrived

    def add(self, raw: RawInfo, indices: list[int], arrived: float) -> None:
        self.raw, before = raw, len(self.present)
        self.present = self.present.union(indices)
        if len(self.present) > before and 0 not in self.due and self._usable(0):
            self._waiting[0] = arrived

    def stop_waiting(self, now: float) -> None:
        if self.raw.complete:
            super().stop_waiting(now)

    def _usable(self, index: int) -> bool:
        return not self._failed

    def _window(self, index: int) -> list[int | None]:
        return list(self.present)

    def strike(self, index: int, cause: str) -> bool:
        return super().strike(0, cause)


def open_job(folder: Path, raw: RawInfo, recipe: Recipe, arrived: float) -> Job:
    result, info = live_result(folder) or (None, ResultInfo(recipe=recipe, made_by="daemon"))
    return (WholeScanJob if info.recipe.whole_scan else Job)(folder, raw, result, info, arrived)
