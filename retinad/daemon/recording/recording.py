"""One scan while it is being recorded. Frames are staged in memory, and then stored together."""

import json
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from retinad.arrays import Pixels, same_pixels
from retinad.errors import InputError
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues
from retinad.store import durable, layout
from retinad.store.attributes import Ending, RawInfo, read_info
from retinad.store.omezarr import OmeImage

BURST_FRAMES = 8  # so many are stored at once only when the recorder is what holds a sender back


@dataclass(frozen=True)
class Recorded:
    """The state of a scan, after frames or its end have reached the disk."""

    folder: Path
    info: RawInfo
    new: list[int]
    stored: int  # how many frames it has in all
    arrived: float


class Recording:
    def __init__(self, folder: Path, geometry: Geometry, info: RawInfo, idle_s: float) -> None:
        self.folder, self.geometry, self.idle_s = folder, geometry, idle_s
        self.info = info  # as it will be once the staged frames are stored
        self.image: OmeImage | None = None
        self.stored = Indices()
        self.connection: str | None = None  # of the sender that is writing to it
        self.last_heard = time.monotonic()
        self.last_stored = time.time()
        self._staged: dict[int, Pixels] = {}
        self._log_lines: list[str] = []
        self._info_before_staging = self._info_on_disk = self._info_told = info
        self.is_saved = True  # its shape and attributes; its frames always are
        self._missing_counted = self._missing_before = 0

    @classmethod
    def load(cls, folder: Path, idle_s: float) -> "Recording":
        image = OmeImage.open(folder / layout.RAW)
        recording = cls(folder, image.geometry, read_info(RawInfo, image.path), idle_s)
        frame_log = cache(partial(layout.read_frame_log, folder))
        recording.image, recording.stored = image, image.recover(lambda index: index in frame_log())
        recording.last_stored = (image.path / "0").stat().st_mtime
        recording._missing_counted = recording._missing_now()
        return recording

    @property
    def is_open(self) -> bool:
        return not self.info.complete

    @property
    def length(self) -> int:
        return max(self.stored.stop, max(self._staged, default=-1) + 1)

    @property
    def _expected(self) -> int:
        return self.geometry.whole(max(self.stored.stop, self.info.count or 0))

    def holds(self, index: int) -> bool:
        return index in self._staged or index in self.stored

    def holds_same(self, index: int, frame: Pixels) -> bool:
        if index in self._staged:
            return same_pixels(self._staged[index], frame)
        try:
            return index in self.stored and self.image is not None and same_pixels(self.image.read(index), frame)
        except (InputError, FileNotFoundError):
            return False  # the stored one is damaged, so the new one must be kept

    def stage(self, first: int, frames: Pixels, count: int | None, log_entry: dict[str, Any]) -> int:
        """Take the frames that are new, and say how many those are."""
        new = {index: frame for index, frame in enumerate(frames, first) if not self.holds(index)}
        self.last_heard = time.monotonic()
        if not new:
            return 0
        self._staged |= new
        for index in new:
            self._log_lines.append(json.dumps({"index": index, **log_entry}))
            log_entry = {"arrived": log_entry["arrived"]}  # a stack's `time` and `meta` stay with its first frame
        ended_by = self.info.ended_by
        if ended_by or count:
            self._change(count=count or self.info.count, complete=False, ended_by=None)
        if self.info.count and len(self.stored) + len(self._staged) == self.length >= self.info.count:
            self.end(ended_by if ended_by == "end message" else "count")
        elif ended_by == "end message":
            self.end(ended_by)
        return len(new)

    def end(self, reason: Ending, count: int | None = None) -> None:
        """A sender's word that the scan is over replaces the daemon's own guess; nothing replaces that word."""
        if self.is_open or (reason == "end message" and self.info.ended_by not in ("end message", "count")):
            count = count or self.info.count
            self._change(
                complete=True, ended_by=reason, count=count or (self.length if reason == "end message" else None)
            )

    def relabel(self, labels: LabelValues) -> None:
        self._change(labels=labels)

    def _change(self, **values: Any) -> None:
        self.info = self.info.model_copy(update=values)

    def store_staged(self) -> dict[int, Pixels]:
        """Put the staged frames on disk, synced, and return them. After an OSError none of them count as stored."""
        staged, lines = self._staged, self._log_lines
        self._staged, self._log_lines = {}, []
        if staged:
            stored = self.stored.union(staged)
            # Until the chunks are there the scan reads as unfinished, which is what makes a restart look at it.
            unfinished = self.info.model_copy(
                update={"complete": False, "ended_by": None, "frames": None, "missing": stored.gaps()}
            )
            try:
                if self.image is None:
                    self.image = layout.create_scan(self.folder, self.geometry, unfinished)
                    self._info_on_disk = unfinished
                self._save(unfinished, may_wait=not self._info_on_disk.complete)
                log_them = partial(durable.append_lines, self.folder / layout.FRAME_LOG, lines)
                # A burst waits for its route, so filling the cache with it would only slow the rig.
                is_live = bool(self.info.steps) and len(staged) < BURST_FRAMES
                self.image.write(staged, log_them, read_soon=is_live, is_awaited=True)
            except OSError:
                self.info = self._info_before_staging
                raise
            self.stored, self.last_stored = stored, time.time()
            self.last_heard = time.monotonic()  # waiting for a slow disk is not being idle
        self._info_before_staging = self.info
        return staged

    def save_state(self) -> bool:
        """Bring the shape and the attributes up to date, unless a viewer holds them. True if its state has changed."""
        if self.is_open:
            self._change(frames=None, missing=self.stored.gaps())
        else:
            self._change(frames=len(self.stored), missing=self.stored.gaps(self._expected))
        if self.image is None:
            return False
        is_news, length = self.info != self._info_told, self.stored.stop
        # The attributes come last, because a scan that reads as complete is not looked at after a restart.
        has_grown = self.image.grow(self.image.whole_groups(length) if self.is_open else length, may_wait=True)
        self.is_saved, self._info_told = has_grown and self._save(self.info, may_wait=True), self.info
        return is_news

    def _save(self, info: RawInfo, may_wait: bool) -> bool:
        if self.image and info != self._info_on_disk:
            if not self.image.save_attributes(info.model_dump(mode="json"), may_wait=may_wait):
                return False
            self._info_on_disk = info
        return True

    def _missing_now(self) -> int:
        return (self.stored.stop if self.is_open else self._expected) - len(self.stored)

    def newly_missing(self) -> int:
        """Gaps not counted yet. While the scan is open, one counts only if it was there at the last call too."""
        now = self._missing_now()
        lasting, self._missing_before = min(now, self._missing_before) if self.is_open else now, now
        new = max(0, lasting - self._missing_counted)
        self._missing_counted += new
        return new
