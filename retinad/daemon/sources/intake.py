"""Turn finished files into scans, each frame once, however often they are offered."""

import json
import os
import queue
import threading
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from retinad.arrays import Pixels, same_pixels
from retinad.daemon.config import WatchSource
from retinad.daemon.recording.inbox import Delivery, Inbox
from retinad.daemon.sources.finished import Stamp, stamp_of
from retinad.errors import InputError
from retinad.formats import as_one_scan
from retinad.formats.names import natural_order, numbering
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues
from retinad.frames.sequence import Frames
from retinad.store import durable, layout
from retinad.store.attributes import RawInfo, read_info
from retinad.store.omezarr import OmeImage
from retinad.transport.wire import Header, Message, Refusal

Files = dict[str, Stamp | None]  # by path within the watched folder, in frame order; None holds a frame's place


class Stopped(Exception):
    """The daemon is stopping. The next start takes the rest."""


@dataclass(frozen=True)
class Single:
    """A finished file that holds one frame."""

    stamp: Stamp
    geometry: Geometry
    labels: LabelValues


@dataclass(frozen=True)
class Taken:
    folder: Path
    run: str | None

    def files(self) -> Files:
        try:
            listed = json.loads((self.folder / layout.FILE_LIST).read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return {file["path"]: Stamp(*map(file.get, Stamp._fields)) if "size" in file else None for file in listed}

    def save_files(self, files: Files) -> None:
        listed = [{"path": path, **(stamp._asdict() if stamp else {})} for path, stamp in files.items()]
        durable.write_text(self.folder / layout.FILE_LIST, json.dumps(listed))


def _scan_id(path: str) -> str:
    """A name that is not valid text still needs an id that is."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Intake:
    def __init__(self, source: WatchSource, inbox: Inbox, stopping: threading.Event) -> None:
        self.seen: dict[str, Stamp] = {}
        self._source, self._inbox, self._stopping = source, inbox, stopping
        self._scans: dict[str | None, list[Taken]] = {}

    def remember(self, scans: Iterable[tuple[Path, RawInfo]]) -> None:
        for folder, info in scans:
            if info.watched_folder == str(self._source.path):
                self._scans.setdefault(info.scan, []).append(taken := Taken(folder, info.run))
                self._see(taken.files())

    def _see(self, files: Files) -> None:
        self.seen |= {path: stamp for path, stamp in files.items() if stamp}

    def take_files(self, scan: str, stamps: dict[str, Stamp], frames: Frames) -> None:
        """One file, or one for each channel. A file that has grown carries on its scan; other pixels start one."""

        def read(index: int) -> Pixels:
            frame = frames.read(index)
            for path, stamp in stamps.items():
                if not (file := self._source.path / path).is_dir() and stamp_of(file)[:2] != stamp[:2]:
                    raise InputError(f"{file} changed while it was being read")
            return frame

        checked = self._oriented(replace(frames, read=read))
        earlier = self._earlier(scan, checked.geometry, frames.labels, stamps)
        carries_on = earlier and self._carries_on(earlier[1], checked, unchanged=set())
        self._store(scan, checked, dict(stamps), earlier if carries_on else None)

    def take_singles(self, folder: str, new: dict[str, Single], held: list[str]) -> None:
        """Single frames of one kind. A `held` file that is numbered like them keeps its place as a gap."""
        widest = max(new.values(), key=lambda single: len(single.geometry.shape))
        geometry, labels = widest.geometry, widest.labels
        earlier = self._earlier(folder, self._turned(geometry), labels, new)
        before = earlier[0].files() if earlier else {}
        if earlier and len(earlier[1].geometry.shape) > len(geometry.shape):
            geometry = self._turned(earlier[1].geometry)
        patterns = set(map(numbering, new))
        files = {path: None for path in held if numbering(path) in patterns} | before
        files |= {path: single.stamp for path, single in new.items()}
        files = dict(sorted(files.items(), key=lambda item: natural_order(PurePosixPath(item[0]).name)))
        frames = self._singles(files, geometry)
        unchanged = {
            index for index, pair in enumerate(zip(files.items(), before.items(), strict=False)) if pair[0] == pair[1]
        }
        # If the last file taken is gone, the folder was emptied for another acquisition.
        last_is_there = not before or (self._source.path / next(reversed(before))).exists()
        if not (earlier and last_is_there and self._carries_on(earlier[1], frames, unchanged)):
            there = {path: stamp for path, stamp in files.items() if (self._source.path / path).exists()}
            files = {path: None if path in held else stamp for path, stamp in there.items()}
            earlier, frames = None, self._singles(files, geometry)
        self._store(folder, replace(frames, labels=labels), files, earlier)

    def _singles(self, files: Files, geometry: Geometry) -> Frames:
        frames = as_one_scan([(self._source.path / path, geometry) for path in files], self._source)
        return self._oriented(
            replace(frames, only=Indices(index for index, stamp in enumerate(files.values()) if stamp))
        )

    def _turned(self, geometry: Geometry) -> Geometry:
        return geometry.transposed() if self._source.depth_axis == "columns" else geometry

    def _oriented(self, frames: Frames) -> Frames:
        if self._source.depth_axis == "rows":
            return frames
        return replace(
            frames, geometry=frames.geometry.transposed(), read=lambda index: frames.read(index).swapaxes(-1, -2)
        )

    def _earlier(
        self, scan: str, geometry: Geometry, labels: LabelValues, offered: Collection[str]
    ) -> tuple[Taken, OmeImage] | None:
        """The latest scan of this file or folder with such frames, and these labels or none from a JSON file."""
        for taken in reversed(self._scans.get(_scan_id(scan), [])):
            with suppress(FileNotFoundError, InputError):
                image = OmeImage.open(taken.folder / layout.RAW)
                kinds = [(each.shape[-2:], each.dtype, each.attributes) for each in (image.geometry, geometry)]
                if kinds[0] == kinds[1] and (
                    read_info(RawInfo, image.path).labels == labels
                    or all(
                        path in offered and not (stamp and stamp.has_sidecar) for path, stamp in taken.files().items()
                    )
                ):
                    return taken, image
        return None

    def _carries_on(self, stored: OmeImage, frames: Frames, unchanged: set[int]) -> bool:
        if stored.geometry.shape != frames.geometry.shape:
            return False
        try:
            return all(
                index in unchanged or (index in frames.present and same_pixels(stored.read(index), frames.read(index)))
                for index in stored.indices()
            )
        except InputError:
            return False

    def _store(self, path: str, frames: Frames, files: Files, earlier: tuple[Taken, OmeImage] | None) -> None:
        scan, run = _scan_id(path), earlier[0].run if earlier else uuid.uuid4().hex
        stored = earlier[1].indices() if earlier else Indices()
        answers: queue.SimpleQueue[Refusal | None] = queue.SimpleQueue()
        header = Header(run=run, scan=scan, count=len(frames), labels=frames.labels)
        first, sent = None, 0
        try:
            if earlier and read_info(RawInfo, earlier[1].path).labels != frames.labels:
                self._inbox.put(Delivery(self._source, Message(header), 0, answers.put, relabels=True))
                self._wait(answers)
            for index in (index for index in frames.present if index not in stored):
                frame = frames.read(index)
                while not self._inbox.wait_for_room(self._source.name, 0.1) or self._stopping.is_set():
                    self._check_running()
                message = Message(header.model_copy(update={"index": index}), frame[None], frames.geometry)
                delivery = Delivery(self._source, message, frame.nbytes, answers.put)
                self._inbox.put(delivery)
                first, sent = first or delivery, sent + 1
        finally:
            for _ in range(sent):
                self._wait(answers)
            if first and first.stored_in and not earlier:
                self._scans.setdefault(scan, []).append(Taken(first.stored_in, run))
        (earlier[0] if earlier else self._scans[scan][-1]).save_files(files)
        self._see(files)

    def _wait(self, answers: queue.SimpleQueue[Refusal | None]) -> None:
        """The recorder holds a watched frame until the disk takes it, so any answer means stored."""
        while True:
            try:
                answers.get(timeout=0.5)
                return
            except queue.Empty:
                self._check_running()

    def _check_running(self) -> None:
        if self._stopping.is_set():
            raise Stopped
