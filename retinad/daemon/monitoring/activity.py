"""What has just happened to each scan, kept in memory so that an open live page lists no folder."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from retinad.arrays import Pixels
from retinad.daemon.monitoring.scan_index import ScanIndex
from retinad.daemon.recording.recording import BURST_FRAMES
from retinad.frames.indices import Indices
from retinad.store.attributes import RawInfo
from retinad.store.layout import result_name

SCANS_KEPT = 200
TREND_POINTS = 600
STRAIN_LASTS_S = 0.4
FIRST_LOOK_S = 0.05  # a scan's first frames may begin a burst, which shows within this time


@dataclass
class Progress:
    """Of one result."""

    newest: int | None = None  # as the index of a raw frame
    made: int = 0
    preview: Pixels | None = None  # a reducing step's image so far
    previews: int = 0


@dataclass
class ScanActivity:
    info: RawInfo | None = None  # with `stored`, unknown for a scan that was recorded before this start
    stored: Indices | None = None
    newest: int | None = None
    results: dict[str, Progress] = field(default_factory=partial(defaultdict, Progress))
    trends: dict[str, deque[float]] = field(default_factory=partial(defaultdict, partial(deque, maxlen=TREND_POINTS)))
    changed_at: float = 0.0


class Activity:
    def __init__(self, output: Path) -> None:
        self.index = ScanIndex(output)
        self.scans: dict[str, ScanActivity] = {}
        self.version = 0
        self._strained_until = float("-inf")
        self._changed = threading.Condition()

    @property
    def is_strained(self) -> bool:
        """Whether the recorder has all that it can do."""
        return time.monotonic() < self._strained_until

    def wait_for_change(self, version: int, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.version != version, timeout)

    def _scan(self, folder: Path) -> ScanActivity:
        """The caller holds `_changed`."""
        if folder.name not in self.scans and len(self.scans) >= SCANS_KEPT:
            del self.scans[min(self.scans, key=lambda name: self.scans[name].changed_at)]
        scan = self.scans.setdefault(folder.name, ScanActivity())
        scan.changed_at, self.version = time.monotonic(), self.version + 1
        self._changed.notify_all()
        return scan

    def note_recorded(self, folder: Path, info: RawInfo, stored: Indices, new: Collection[int]) -> None:
        with self._changed:
            scan = self._scan(folder)
            if info is not scan.info:
                self.index.note(folder.name, info)
            strain_s = STRAIN_LASTS_S if len(new) >= BURST_FRAMES else FIRST_LOOK_S if scan.newest is None else 0
            self._strained_until = max(self._strained_until, scan.changed_at + strain_s)
            scan.info, scan.stored, scan.newest = info, stored, max(new, default=scan.newest)

    def note_made(self, result: Path, raw_frame: int | None, made: int, gauges: Mapping[str, float]) -> None:
        """`raw_frame` is None for an output that failed."""
        with self._changed:
            progress = self._note_gauges(result, gauges)
            progress.newest = progress.newest if raw_frame is None else max(raw_frame, progress.newest or 0)
            progress.made, progress.preview = made, None

    def note_preview(self, result: Path, image: Pixels | None, gauges: Mapping[str, float]) -> None:
        with self._changed:
            progress = self._note_gauges(result, gauges)
            progress.preview, progress.previews = image, progress.previews + 1

    def _note_gauges(self, result: Path, gauges: Mapping[str, float]) -> Progress:
        scan = self._scan(result.parent)
        for name in gauges.keys() & {"sharpness", "eye_x", "eye_y", "frames_kept"}:
            scan.trends[name].append(gauges[name])
        return scan.results[result_name(result)]
