"""Which scan a frame belongs to. docs/wire-format.md states these rules for senders."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from retinad.arrays import Pixels
from retinad.daemon.config import WatchSource
from retinad.daemon.recording.inbox import Delivery
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recording import Recorded, Recording
from retinad.errors import InputError
from retinad.frames import limits
from retinad.store import layout
from retinad.store.attributes import RawInfo, Step, read_info
from retinad.transport.header import Header, Refusal
from retinad.transport.wire import Message

log = logging.getLogger("retinad")

LATE_S = 120.0  # how long an ended scan takes late frames from a sender that names no `run`
EARLIER_SCANS_READ = 200
CLOCK_STEP = timedelta(seconds=2)
SCANS_SEARCHED = 3  # how many scans that share an id are searched for a frame sent twice

Key = tuple[str | None, ...]
_UNNAMED = 4  # the length of a key without a scan's id, before its sender's name


def _key(run: str | None, scan: str | None, source: str, topic: str, connection: str = "") -> Key:
    if scan is None:
        return (run, source, topic, connection)
    return (run, scan) if run else (source, topic, scan)


class Catalogue:
    def __init__(
        self, output: OutputFolder, routes: Mapping[str, tuple[Step, ...]], idle_s: Mapping[str, float]
    ) -> None:
        self.loaded: dict[Path, Recording] = {}  # the open scans, and those that ended a moment ago
        self.touched: dict[Recording, None] = {}  # those with something to store
        self._output, self._routes, self._idle_s = output, routes, idle_s
        self._scans: dict[Key, dict[Path, str]] = {}  # each scan's modality, oldest scan first
        self._unnamed: dict[Path, Key] = {}
        self._names: dict[Key, set[str | None]] = {}  # of the senders that share a connection
        self._last_start = datetime.fromtimestamp(0, UTC)
        self._unread: dict[str, list[str]] = defaultdict(list)  # the folders from before this start, by their ids' part
        for name in sorted(os.listdir(output.path)):  # noqa: PTH208, as paths take five times as long
            self._unread[name.partition("_")[2]].append(name)

    def _read_earlier(self, scan: str) -> None:
        """Learn of the scans from before this start that may have this id. A sender repeats only its latest."""
        for name in self._unread.pop(layout.safe_name(scan), [])[-EARLIER_SCANS_READ:]:
            with suppress(InputError, OSError):
                info = read_info(RawInfo, self._output.path / name / layout.RAW)
                if info.scan is not None:
                    key = _key(info.run, info.scan, info.source, info.topic)
                    self._scans.setdefault(key, {})[self._output.path / name] = info.modality

    def resume(self, folder: Path) -> Recorded:
        """The state of a scan on disk. An unfinished one carries on, if its frames can be recognised."""
        if folder not in self.loaded:
            info = read_info(RawInfo, folder / layout.RAW)
            if info.complete:
                return Recorded(folder, info, [], info.frames or 0, time.time())
            self.loaded[folder] = Recording.load(folder, self._idle_s.get(info.source, 0.0))
            self.touched[self.loaded[folder]] = None
            if info.scan is None:
                self.loaded[folder].end("restart")
        return Recorded(folder, self.loaded[folder].info, [], len(self.loaded[folder].stored), time.time())

    def unload(self, recording: Recording) -> None:
        del self.loaded[recording.folder]
        if key := self._unnamed.pop(recording.folder, None):
            self._scans[key].pop(recording.folder, None)
            if not self._scans[key]:
                del self._scans[key]
                self._names.get(key[:_UNNAMED], set()).difference_update(key[_UNNAMED:])
                if not self._names.get(key[:_UNNAMED], True):
                    del self._names[key[:_UNNAMED]]

    def place(self, delivery: Delivery, message: Message) -> tuple[list[Recording], int]:
        """Stage a message. Returns the scans that it concerns, and how many of its frames were there already."""
        header = message.header
        if header.scan is not None:
            self._read_earlier(header.scan)
        key = _key(header.run, header.scan, delivery.source.name, delivery.topic, delivery.connection)
        key += self._sender_name(key, header)
        same_id = self._with_same_id(key, header, delivery)
        alike = [each for each in same_id if delivery.relabels or _is_described_by(each, message)]
        if message.frames is None:
            # One end message closes the OCT and the AO scan that share an id.
            concerned, duplicates = list({each.info.modality: each for each in reversed(alike)}.values()), 0
        else:
            frames = _widened(message, message.frames, alike)
            recording = _find(alike, header, frames, delivery.connection) or self._open(key, delivery, message)
            for other in same_id:
                if other is not recording and other.connection == delivery.connection:
                    other.connection = None
                    if other.info.modality == recording.info.modality:
                        other.end("new scan")
                        self.touched[other] = None
            recording.connection = delivery.connection
            frames = frames if frames.shape[1:] == recording.geometry.shape else message.frames
            first = recording.length if header.index is None else header.index
            entry = {"arrived": delivery.arrived, "time": header.time, "meta": header.meta, "extra": header.extra}
            entry = {name: value for name, value in entry.items() if value is not None and value != {}}
            concerned, duplicates = [recording], len(frames) - recording.stage(first, frames, header.count, entry)
        for recording in concerned:
            if delivery.relabels:
                recording.relabel(header.labels or {})
            if header.end:
                recording.end("end message", header.count)
            self.touched[recording] = None
        return concerned, duplicates

    def _sender_name(self, key: Key, header: Header) -> Key:
        """imagezmq names its sender. Where that is a caption of each frame, the names soon cease to count."""
        name = header.extra.get("msg")
        if header.scan is not None or not isinstance(name, str | int):
            return ()
        names = self._names.setdefault(key, set())
        if len(names) < limits.SENDER_NAMES:
            names.add(str(name))
        return (str(name),) if str(name) in names else ()

    def _with_same_id(self, key: Key, header: Header, delivery: Delivery) -> list[Recording]:
        """The latest scans under a key: first the one that this connection is writing to, then the newest."""
        known = self._scans.get(key, {})
        found: list[Recording] = []
        for folder, modality in reversed(known.items()):
            if len(found) == SCANS_SEARCHED:
                break
            if (header.modality or modality).lower() == modality and (recording := self._load(folder, delivery)):
                found.append(recording)
        return sorted(found, key=lambda recording: recording.connection != delivery.connection)

    def _load(self, folder: Path, delivery: Delivery) -> Recording | None:
        recording = self.loaded.get(folder)
        if recording and (recording in self.touched or recording.image is None):
            return recording
        if not layout.is_scan(folder):
            self._output.check_present()  # then the scan alone was moved or deleted
            self.loaded.pop(folder, None)
            return None
        if not recording:
            try:
                recording = self.loaded[folder] = Recording.load(folder, delivery.source.idle_s)
            except (InputError, FileNotFoundError) as error:
                log.warning("%s; frames with its id start a new scan", error)
        return recording

    def _open(self, key: Key, delivery: Delivery, message: Message) -> Recording:
        if len(self.loaded) >= limits.OPEN_SCANS <= sum(each.is_open for each in self.loaded.values()):
            raise Refusal("limit", f"{limits.OPEN_SCANS} scans are open, which is the limit", retry=True)
        header, source = message.header, delivery.source
        modality = (header.modality or source.modality).lower()
        started, after_last = datetime.now(UTC), self._last_start + timedelta(milliseconds=1)
        # Scans that open together get names of their own, in order. A clock that is set back is believed.
        self._last_start = started = after_last if timedelta(0) < after_last - started < CLOCK_STEP else started
        best_effort = not isinstance(source, WatchSource) and source.socket != "router"
        info = RawInfo(
            scan=header.scan,
            labels=header.labels or {},
            run=header.run,
            topic=delivery.topic,
            source=source.name,
            watched_folder=str(source.path) if isinstance(source, WatchSource) else None,
            modality=modality,
            started=started,
            steps=self._routes.get(modality, ()),
            loss="unknown" if best_effort and header.index is None else "counted",
        )
        folder = self._output.path / layout.folder_name(started, header.scan or delivery.topic or modality)
        assert message.geometry is not None
        geometry = message.geometry.settled(volume_by_default="oct" in modality)
        recording = self.loaded[folder] = Recording(folder, geometry, info, source.idle_s)
        self._scans.setdefault(key, {})[folder] = modality
        if header.scan is None:
            self._unnamed[folder] = key
        return recording


def _is_described_by(recording: Recording, message: Message) -> bool:
    """A message need not repeat its scan's labels, channels or repeats, but other ones mean another scan."""
    own = recording.geometry.attributes | {"labels": recording.info.labels}
    return all(own.get(key, value) == value for key, value in message.stated.items())


def _widened(message: Message, frames: Pixels, candidates: list[Recording]) -> Pixels:
    """A colour JPEG that happens to be grey, such as a blink, stays in its colour scan."""
    if message.grey_from_colour and candidates and candidates[0].geometry.shape[1:] == frames.shape[1:]:
        return np.broadcast_to(frames, (1, *candidates[0].geometry.shape))
    return frames


def _find(candidates: list[Recording], header: Header, frames: Pixels, connection: str) -> Recording | None:
    if not candidates:
        return None
    current = candidates[0]
    if header.index is None:
        has_room = current.length + len(frames) <= limits.SCAN_FRAMES
        return current if current.is_open and has_room and _fits(current, frames) else None
    takes = _takes(current, header, header.index, frames)
    if takes and (current.connection == connection or len(candidates) == 1):
        return current
    # A sender that has reconnected may repeat an earlier scan's frame. A blank frame proves no such thing.
    for other in candidates[1:]:
        if all(other.holds_same(*item) for item in enumerate(frames, header.index)) and frames.min() != frames.max():
            return other
    return current if takes else None


def _fits(recording: Recording, frames: Pixels) -> bool:
    return (frames.shape[1:], frames.dtype.newbyteorder("=")) == (recording.geometry.shape, recording.geometry.dtype)


def _takes(recording: Recording, header: Header, first: int, frames: Pixels) -> bool:
    held = [(index, frame) for index, frame in enumerate(frames, first) if recording.holds(index)]
    if not _fits(recording, frames) or not all(recording.holds_same(*item) for item in held):
        return False
    info = recording.info
    if recording.is_open or len(held) == len(frames):
        return True
    if info.ended_by in ("end message", "count") and first >= max(info.count or 0, header.count or 0):
        return False
    # Without `run`, a frame that comes before all the others, or long after them, may be a restarted rig's.
    return bool(header.run) or (
        first > next(iter(recording.stored), 0) and time.time() - recording.last_stored < LATE_S
    )
