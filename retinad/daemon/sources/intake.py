"""Turn finished files into scans, each frame once, however often they are offered."""

import os
import queue
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from pathlib import Path

from retinad.arrays import Pixels, same_pixels
from retinad.daemon.config import WatchSource
from retinad.daemon.recording.inbox import Delivery, Inbox
from retinad.daemon.recording.survey import WatchedScan
from retinad.daemon.sources.finished import Stamp, stamp_of
from retinad.daemon.sources.taken import Ledger, Source, Sources, Taken
from retinad.errors import InputError
from retinad.formats.files import SERIES_LABEL, open_pixels
from retinad.formats.names import natural_order
from retinad.formats.pieces import Assembly, Piece, assemble
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues
from retinad.frames.sequence import Frames
from retinad.store import layout
from retinad.store.attributes import RawInfo, read_info
from retinad.store.omezarr import OmeImage
from retinad.transport.header import Header, Refusal
from retinad.transport.wire import Message


class Stopped(Exception):
    """The daemon is stopping. The next start takes the rest."""


@dataclass(frozen=True)
class Earlier:
    """A stored scan that new frames may carry on."""

    taken: Taken
    image: OmeImage
    labels: LabelValues
    sources: Sources

    def is_labelled_as(self, labels: LabelValues, offered: Collection[str]) -> bool:
        """Or lacked the JSON file that its files now have. The series gets its label once there is a second."""
        if not self.sources:
            return self.labels == labels
        return self.labels | {SERIES_LABEL: ""} == labels | {SERIES_LABEL: ""} or all(
            path in offered and not source.stamp.has_sidecar for path, source in self.sources.items()
        )


def _scan_id(path: str) -> str:
    """A name that is not valid text still needs an id that is."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Intake:
    def __init__(
        self, source: WatchSource, output: Path, inbox: Inbox, stopping: threading.Event, beat: Callable[[], None]
    ) -> None:
        self.ledger = Ledger(output, source.path)
        self._source, self._inbox, self._stopping = source, inbox, stopping
        self._scans: dict[str | None, list[Taken]] = defaultdict(list)  # by id, oldest first
        self._beat = beat

    def remember(self, scans: Iterable[WatchedScan]) -> None:
        for scan in scans:
            if scan.watched_folder == str(self._source.path):
                self._scans[scan.scan].append(Taken(scan.folder, scan.run))
        self.ledger.load(sorted((taken for each in self._scans.values() for taken in each), key=attrgetter("folder")))

    @cached_property
    def _root_series(self) -> dict[str, str]:
        """The id of each DICOM series that lies directly in the folder."""
        at_root = ((scan, taken) for scan, each in self._scans.items() if scan and "/" not in scan for taken in each)
        return {source.series: scan for scan, taken in at_root for source in islice(taken.sources().values(), 1)}

    def take_files(self, scan: str, stamps: Mapping[str, Stamp], series: Sequence[Frames]) -> None:
        """The series of one file, or of those that they are spread over.

        One that has grown or been filled in carries on its scan; other pixels start one.
        """
        for number, frames in enumerate(series if self._unarchived(scan, stamps) else ()):
            if not len(frames.present):
                continue
            key = (frames.files[0].name if frames.files else "") + (f"#{number + 1}" if number else "")
            frames = self._oriented(self._checked(frames, stamps))
            alike = self._alike(scan, key, frames.geometry)
            earlier = next((each for each in alike if each.is_labelled_as(frames.labels, stamps)), None)
            sources = {path: Source(stamp, 0, key) for path, stamp in stamps.items()}
            self._store(scan, frames, sources, earlier if earlier and _carries_on(earlier.image, frames) else None)
        self.ledger.note(stamps)

    def take_pieces(self, folder: str, new: Mapping[str, tuple[Stamp, Piece]], held: Collection[str]) -> None:
        """Pieces of one kind, with those taken before them. A `held` file among them keeps its place as a gap."""
        sample = max((piece for _, piece in new.values()), key=lambda piece: len(piece.geometry.shape))
        key = sample.slots[0].series if sample.slots else ""
        scan = folder or self._root_series.setdefault(key, min(new, key=natural_order))
        stamps = self._unarchived(scan, {path: stamp for path, (stamp, _) in new.items()})
        pieces, latest, known = {path: new[path][1] for path in stamps}, list[Earlier](), dict[str, Source]()
        for earlier in self._alike(scan, key, self._turned(sample.geometry), in_pieces=True) if stamps else ():
            if known.keys().isdisjoint(earlier.sources) and earlier.is_labelled_as(sample.labels, stamps):
                latest.append(earlier)
                known |= earlier.sources
                pieces = dict(self._pieces_of(earlier, sample, {*held, *stamps})) | pieces
        sources = known | {path: Source(stamp) for path, stamp in stamps.items()}
        names = [path.rpartition("/")[2] for path in held]
        for assembly in assemble(list(pieces.values()), self._source, names) if stamps else ():
            own = self._sources_of(assembly, sources, key)
            if stamps.keys().isdisjoint(own):
                continue
            frames = self._oriented(assembly.frames)
            unchanged = {source.start for path, source in own.items() if known.get(path) == source and not sample.slots}
            related = (each for each in latest if not each.sources or not each.sources.keys().isdisjoint(own))
            if before := next((each for each in related if _carries_on(each.image, frames, unchanged)), None):
                self._store(scan, frames, own, before)
                continue
            there = [pieces[path] for path in own if path in stamps or pieces[path].path.exists()]
            for whole in [assembly] if len(there) == len(own) else assemble(there, self._source, names):
                self._store(scan, self._oriented(whole.frames), self._sources_of(whole, sources, key), None)
        self.ledger.note(stamps)

    def _sources_of(self, assembly: Assembly, sources: Sources, key: str) -> Sources:
        indices = {path.relative_to(self._source.path).as_posix(): index for path, index in assembly.indices.items()}
        return {path: Source(sources[path].stamp, index, key) for path, index in indices.items()}

    def _pieces_of(self, earlier: Earlier, sample: Piece, but: Collection[str]) -> Iterator[tuple[str, Piece]]:
        """Files that were deleted once taken still count, unless the last is gone: then the folder was emptied."""
        root, geometry = self._source.path, replace(sample.geometry, shape=self._turned(earlier.image.geometry).shape)
        last_is_there = any((root / path).exists() for path in list(earlier.sources)[-1:])
        for path, source in earlier.sources.items():
            is_current = path not in but and self.ledger.stamps.get(path, source.stamp)[:2] == source.stamp[:2]
            if is_current and (last_is_there or (root / path).exists()):
                piece = replace(sample, path=root / path, geometry=geometry)
                if not sample.slots:
                    yield path, piece
                    continue
                with suppress(InputError), open_pixels(piece.path, self._source) as series:
                    yield from ((path, replace(piece, slots=frames.slots)) for frames in series[:1] if frames.slots)

    def _unarchived(self, scan: str, stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
        """Without the files that were taken as they are, into a scan that has left. Those are noted as taken."""
        same = {path for path, stamp in stamps.items() if self.ledger.stamps.get(path, ())[:2] == stamp[:2]}
        if same:
            same -= {path for taken in self._scans[_scan_id(scan)] for path in taken.sources()}
            self.ledger.note({path: stamps[path] for path in same})
        return {path: stamp for path, stamp in stamps.items() if path not in same}

    def _checked(self, frames: Frames, stamps: Mapping[str, Stamp]) -> Frames:
        """A frame of a file that has changed meanwhile may be torn. Of an image's many files, the first is watched."""
        files = [(self._source.path / path, stamp) for path, stamp in stamps.items()][: 1 if frames.files else None]

        def read(index: int) -> Pixels:
            frame = frames.read(index)
            for file, stamp in files:
                if not file.is_dir() and stamp_of(file)[:2] != stamp[:2]:
                    raise InputError(f"{file} changed while it was being read")
            return frame

        return replace(frames, read=read)

    def _turned(self, geometry: Geometry) -> Geometry:
        return geometry.transposed() if self._source.depth_axis == "columns" else geometry

    def _oriented(self, frames: Frames) -> Frames:
        if self._source.depth_axis == "rows":
            return frames
        return frames.mapped(lambda frame: frame.swapaxes(-1, -2), frames.geometry.transposed())

    def _alike(self, scan: str, key: str, geometry: Geometry, in_pieces: bool = False) -> Iterator[Earlier]:
        """The scans of this series that have such frames, newest first. Pieces do not tell of repeats or volumes."""

        def kind(each: Geometry) -> object:
            return each.shape[-2:], each.dtype, (each.channels, each.inverted_from) if in_pieces else each.attributes

        for taken in reversed(self._scans[_scan_id(scan)]):
            sources = taken.sources()
            if all(source.series == key for source in sources.values()):
                with suppress(OSError, InputError):
                    image = OmeImage.open(taken.folder / layout.RAW)
                    if kind(image.geometry) == kind(geometry):
                        yield Earlier(taken, image, read_info(RawInfo, image.path).labels, sources)

    def _store(self, path: str, frames: Frames, sources: Sources, earlier: Earlier | None) -> None:
        scan, run = _scan_id(path), earlier.taken.run if earlier else uuid.uuid4().hex
        stored = earlier.image.indices() if earlier else Indices()
        answers: queue.SimpleQueue[Refusal | None] = queue.SimpleQueue()
        header = Header(run=run, scan=scan, count=len(frames), labels=frames.labels)
        first, sent, taken = None, 0, earlier.taken if earlier else None
        try:
            if earlier and earlier.labels != frames.labels:
                self._inbox.put(Delivery(self._source, Message(header), 0, answers.put, relabels=True))
                self._wait(answers)
            for index in (index for index in frames.present if index not in stored):
                self._beat()
                frame = frames.read(index)
                while not self._inbox.wait_for_room(self._source.name, 0.1) or self._stopping.is_set():
                    self._check_running()
                message = Message(replace(header, index=index), frame[None], frames.geometry)
                delivery = Delivery(self._source, message, frame.nbytes, answers.put)
                self._inbox.put(delivery)
                first, sent = first or delivery, sent + 1
        finally:
            for _ in range(sent):
                self._wait(answers)
            if first and first.stored_in and not taken:
                self._scans[scan].append(taken := Taken(first.stored_in, run))
        with suppress(FileNotFoundError):  # it is archived already
            if taken and (sent or taken.sources() != sources):
                taken.save(sources)

    def _wait(self, answers: queue.SimpleQueue[Refusal | None]) -> None:
        """The recorder holds a watched frame until the disk takes it, so any answer means stored."""
        while True:
            try:
                answers.get(timeout=0.5)
                return
            except queue.Empty:
                self._check_running()

    def _check_running(self) -> None:
        self._beat()
        if self._stopping.is_set():
            raise Stopped


def _carries_on(stored: OmeImage, frames: Frames, unchanged: Collection[int] = ()) -> bool:
    """Whether these frames are the stored ones, and perhaps more. A pitch shows only once there are two positions."""
    old, new = stored.geometry, frames.geometry
    gains_pitch = new.spacing_um[0] and new.video is False and not old.spacing_um[0]
    if (old.shape, old.attributes) != (new.shape, new.attributes) or gains_pitch:
        return False
    try:
        return all(
            index in unchanged or (index in frames.present and same_pixels(stored.read(index), frames.read(index)))
            for index in stored.indices()
        )
    except InputError:
        return False
