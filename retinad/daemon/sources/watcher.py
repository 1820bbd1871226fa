"""Find new files, wait until they are finished, and hand them to the intake."""

import logging
import os
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from retinad.daemon.config import WatchSource
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.inbox import Inbox
from retinad.daemon.recording.survey import Survey
from retinad.daemon.sources.events import Changes
from retinad.daemon.sources.finished import Stamp, is_open_for_writing, looks_preallocated, stamp_of, written_part
from retinad.daemon.sources.intake import Intake, Stopped
from retinad.daemon.sources.passed_over import PassedOver
from retinad.errors import InputError, cause_of
from retinad.formats.channel_files import as_channels, without_channel
from retinad.formats.descriptions import sidecar_names
from retinad.formats.names import is_hidden, is_image, natural_order
from retinad.formats.numbering import grouped
from retinad.formats.pieces import Piece, piece_of
from retinad.frames.sequence import Frames
from retinad.store.inputs import open_series

log = logging.getLogger("retinad")

SETTLE_S = 0.5  # a file is not opened until it has stayed the same for this long
REPORT_S = 3.0  # nor reported as unreadable until this long
DOUBT_S = 20.0  # one that can be read, but shows signs of being unfinished, is taken after this long
ABANDONED_S = 600.0  # after this long, nobody is expected to fill in the rest of a preallocated file
STALLED_S = 120.0  # a share that hangs, or a file that its library never finishes with
MOST_SHOWN = 20  # held files, on the live page
RESCAN_S = 0.7
RESCAN_SHARE = 0.1  # of a core, at most, goes to rescans that no event asked for
LONGEST_RETRY_S = 600.0


@dataclass
class Candidate:
    """A file that is new or has changed."""

    stamp: Stamp
    changed_at: float = field(default_factory=time.monotonic)
    examine_at: float = field(default_factory=lambda: time.monotonic() + SETTLE_S)
    piece: Piece | None = None  # set once it is known to be a finished part of a scan, which waits for its folder
    is_finished: bool = False  # a channel that waits for the others
    is_partly_taken: bool = False  # the rest of it may yet be filled in
    problem: str | None = None
    reported: bool = False

    @property
    def age(self) -> float:
        return time.monotonic() - self.changed_at

    def put_off(self, seconds: float) -> None:
        self.examine_at = time.monotonic() + seconds


def _is_subfolder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not is_hidden(entry.name) and not is_image(entry)


class Watcher:
    def __init__(
        self,
        source: WatchSource,
        output: Path,
        survey: Survey,
        inbox: Inbox,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self.source, self._output, self._metrics, self._health = source, output, metrics, health
        self._stopping = threading.Event()
        self._beat = partial(health.beat, f"a watched folder: {source.name}", STALLED_S)
        self._intake = Intake(source, output, inbox, self._stopping, self._beat)
        self._survey = survey
        self._changes = Changes(source.path)
        self._candidates: dict[str, dict[str, Candidate]] = {}  # by folder, then by path
        self._passed_over = PassedOver()
        self._folders: set[str] = set()
        self._unlisted: set[str] = set()
        self._channel_files: dict[str, set[str]] = defaultdict(set)  # by what their paths have in common
        self._root: tuple[int, int] | None = None
        with suppress(OSError):  # a share that is not there yet is waited for
            source.path.mkdir(exist_ok=True)

    def stop(self) -> None:
        self._stopping.set()
        self._changes.woken.set()

    def close(self) -> None:
        self._changes.stop()

    def run(self) -> None:
        while (earlier := self._survey.watched_scans(0.1)) is None:
            if self._stopping.is_set():
                return
        self._intake.remember(earlier)
        rescan_all_at = 0.0
        with suppress(Stopped):
            while not self._stopping.is_set():
                self._beat()
                started, changed = time.monotonic(), self._changes.take()
                if self._root_is_there():
                    if started >= rescan_all_at:
                        self._rescan("", deep=True)
                        rescan_all_at = time.monotonic() + max(RESCAN_S, (time.monotonic() - started) / RESCAN_SHARE)
                    else:
                        for folder in (changed & self._folders) | set(filter(self._is_due, self._candidates)):
                            self._rescan(folder, deep=False)
                    listing_s = time.monotonic() - started
                    for folder in sorted(filter(self._is_due, self._candidates), key=natural_order):
                        self._take_from(folder)
                    self._report_held()
                    self._stopping.wait(min(0.05 + listing_s, 1.0))
                self._changes.woken.wait(0.1)

    def _root_is_there(self) -> bool:
        problem = None
        try:
            status = self.source.path.stat()
            if self._root != (status.st_dev, status.st_ino):  # events do not follow a folder that was made anew
                self._root = (status.st_dev, status.st_ino)
                self._changes.start()
        except OSError as error:
            self._root, problem = None, f"the watched folder is gone, and is waited for: {cause_of(error)}"
        self._metrics.source_up.labels(self.source.name).set(problem is None)
        self._health.report(f"source {self.source.name}", problem)
        return problem is None

    def _rescan(self, folder: str, deep: bool) -> None:
        """List a folder, and its subfolders that are new, or with `deep` all of them."""
        before, now, subfolders = self._candidates.pop(folder, {}), {}, []
        self._folders.add(folder)
        self._beat()
        try:
            with os.scandir(self.source.path / folder) as listing:
                entries = {f"{folder}/{entry.name}" if folder else entry.name: entry for entry in listing}
            names = {entry.name for entry in entries.values()}
            subfolders = [path for path, entry in entries.items() if _is_subfolder(entry)]
            for path in subfolders:
                del entries[path]
            now = self._new_among(folder, entries, names, before)
            self._note_listing(folder, None)
        except FileNotFoundError:
            self._folders.discard(folder)
        except OSError as error:
            self._note_listing(folder, f"a watched folder cannot be listed: {cause_of(error)}")
        if now:
            self._candidates[folder] = now
        for subfolder in subfolders:
            if (deep or subfolder not in self._folders) and not self._is_output(subfolder):
                self._rescan(subfolder, deep)
        if deep and not folder:
            for gone in [each for each in self._candidates if not os.path.isdir(self.source.path / each)]:  # noqa: PTH112
                del self._candidates[gone]

    def _new_among(
        self, folder: str, entries: dict[str, os.DirEntry[str]], names: set[str], before: dict[str, Candidate]
    ) -> dict[str, Candidate]:
        """The images of a folder that are not taken as they now are. `before` has those of the last listing."""
        taken, now = self._intake.ledger.stamps, {}
        unknown = [entry for path, entry in entries.items() if path not in taken and path not in before]
        images = self._passed_over.images_among(folder, unknown, names)
        sidecars = {name for name in names if name.endswith(".json")}
        is_labelled = Path(f"{self.source.path / folder}.json").exists()
        for path, entry in entries.items():
            if path in taken or path in before or entry.name in images:
                has_sidecar = is_labelled or (bool(sidecars) and not sidecars.isdisjoint(sidecar_names(entry.name)))
                with suppress(OSError):
                    stamp = stamp_of(entry)._replace(has_sidecar=has_sidecar)
                    if not stamp.is_taken_as(taken.get(path)):
                        now[path] = before[path] if path in before and before[path].stamp == stamp else Candidate(stamp)
                if common := without_channel(path, self.source):
                    self._channel_files[common].add(path)
        return now

    def _is_output(self, folder: str) -> bool:
        return folder not in self._folders and (self.source.path / folder).resolve() == self._output.resolve()

    def _is_due(self, folder: str) -> bool:
        candidates, now = self._candidates[folder].values(), time.monotonic()
        return any(not each.piece and each.examine_at <= now for each in candidates) or self._is_quiet(folder)

    def _is_quiet(self, folder: str) -> bool:
        """Whether its pieces are ready to be put together. Only a file that may be another delays that."""
        candidates = self._candidates[folder].values()
        pieces = [each for each in candidates if each.piece]
        return (
            bool(pieces)
            and all(each.age >= self.source.idle_s and each.examine_at <= time.monotonic() for each in pieces)
            and all(
                each.piece or each.problem or each.is_partly_taken or each.stamp.size > 4 * pieces[0].stamp.size
                for each in candidates
            )
        )

    def _take_from(self, folder: str) -> None:
        candidates = self._candidates[folder]
        for path in sorted(candidates, key=lambda path: natural_order(path.rpartition("/")[2])):
            if self._stopping.is_set():
                raise Stopped
            candidate = candidates[path]
            if not candidate.piece and candidate.examine_at <= time.monotonic():
                self._examine(path, candidates)
        if self._is_quiet(folder):
            self._rescan(folder, deep=False)  # examining takes time, and more files may have landed
            if folder in self._candidates and self._is_quiet(folder):
                self._take_pieces(folder)
        left = {path: each for path, each in self._candidates.pop(folder, {}).items() if not self._is_taken(path, each)}
        if left:
            self._candidates[folder] = left

    def _is_taken(self, path: str, candidate: Candidate) -> bool:
        return candidate.stamp.is_taken_as(self._intake.ledger.stamps.get(path))

    def _examine(self, path: str, candidates: dict[str, Candidate]) -> None:
        file, candidate = self.source.path / path, candidates[path]
        candidate.put_off(min(max(SETTLE_S, candidate.age / 4), LONGEST_RETRY_S))
        try:
            if self._is_taken(path, candidate) or (file.is_dir() and candidate.age < self.source.idle_s):
                return
            if not candidate.is_finished:
                with open_series(file, self.source, path) as series:
                    candidate.problem = None
                    self._take_if_ready(path, series, candidates)
            if candidate.is_finished:
                candidate.put_off(SETTLE_S / 2)
                self._take_channels(str(without_channel(path, self.source)), candidates)
        except Stopped:
            raise
        except Exception as error:  # no file, however odd, may stop the recording
            if os.path.exists(file):  # noqa: PTH110, as this never raises
                self._hold(
                    candidate, cause_of(error) if isinstance(error, InputError) else f"{file}: {cause_of(error)}"
                )

    def _is_open(self, file: Path) -> bool:
        is_open = is_open_for_writing(file)
        return self._changes.is_unclosed(file) if is_open is None else is_open

    def _take_if_ready(self, path: str, series: list[Frames], candidates: dict[str, Candidate]) -> None:
        file, candidate = self.source.path / path, candidates[path]
        if not series:
            log.info("%r is passed over, because it holds no image", str(file))
            self._intake.ledger.note({path: candidate.stamp})
        elif candidate.age < DOUBT_S and (any(map(looks_preallocated, series)) or self._is_open(file)):
            candidate.put_off(SETTLE_S)
        elif (
            len(series[0]) == 1
            and candidate.age < ABANDONED_S
            and looks_preallocated(series[0])
            and self._is_open(file)
        ):
            raise InputError(f"{file} is partly blank, and its writer still has it open")
        elif series[0].files:
            self._take_spread(series, candidates)
        elif (piece := piece_of(file, series)) and ("/" in path or piece.slots):
            candidate.piece, candidate.examine_at = piece, 0.0
        elif without_channel(path, self.source):
            candidate.is_finished = True
        else:
            self._take_written(path, {path: candidate.stamp}, series, candidates)

    def _take_written(
        self, scan: str, stamps: dict[str, Stamp], series: list[Frames], candidates: dict[str, Candidate]
    ) -> None:
        """The frames that a preallocated file still lacks are missing. It is looked at again until it is abandoned."""
        unfilled = [len(frames) > 1 and looks_preallocated(frames) for frames in series]
        if any(unfilled):
            own = [candidates[path] for path in stamps if path in candidates]
            is_open = any(self._is_open(self.source.path / path) for path in stamps)
            still_s = min((max(each.age, time.time() - each.stamp.mtime_ns / 1e9) for each in own), default=ABANDONED_S)
            is_abandoned = still_s >= ABANDONED_S and not is_open
            series = [
                written_part(frames, is_open, is_abandoned) if lacks else frames
                for frames, lacks in zip(series, unfilled, strict=True)
            ]
            if not any(len(frames.present) for frames in series):
                raise InputError(f"{self.source.path / scan} holds no finished frame yet, only blank ones")
            is_whole = is_abandoned or all(frames.only is None for frames in series)
            stamps = {path: stamp._replace(is_whole=is_whole) for path, stamp in stamps.items()}
            for each in own:
                each.is_partly_taken = True
                each.put_off(min(each.age / 2, LONGEST_RETRY_S))
        self._intake.take_files(scan, stamps, series)

    def _take_spread(self, series: list[Frames], candidates: dict[str, Candidate]) -> None:
        """The files of one image are taken once all are there, or else once none has come for a while."""
        root = self.source.path
        paths = [Path(os.path.relpath(file, root)).as_posix() for file in series[0].files]
        own = {path: candidates[path] for path in paths if path in candidates}
        youngest = min((each.age for each in own.values()), default=DOUBT_S)
        is_whole = all(frames.only is None for frames in series)
        if (
            youngest < (SETTLE_S if is_whole else self.source.idle_s)
            or any(each.stamp[:2] != stamp_of(root / path)[:2] for path, each in own.items())
            or (youngest < DOUBT_S and any(self._is_open(root / path) for path in own))
        ):
            for each in own.values():
                each.put_off(SETTLE_S)
            return
        taken = self._intake.ledger.stamps
        stamps = {
            path: own[path].stamp if path in own else taken[path] for path in paths if path in own or path in taken
        }
        self._intake.take_files(paths[0].rpartition("/")[0] or paths[0], stamps, series)

    def _take_channels(self, common: str, candidates: dict[str, Candidate]) -> None:
        """The files of one scan are taken once all the `channels` are there, or else once none has come for a while."""
        paths = sorted(path for path in self._channel_files[common] if (self.source.path / path).exists())
        new = [candidates[path] for path in paths if path in candidates and not candidates[path].reported]
        are_all = len(paths) >= len(self.source.channels or ()) > 0
        if not all(each.is_finished and (are_all or each.age >= self.source.idle_s) for each in new):
            return
        stamps = {
            path: candidates[path].stamp if path in candidates else self._intake.ledger.stamps[path]
            for path in paths
            if path not in candidates or candidates[path].is_finished
        }
        with ExitStack() as stack:
            files = {
                path: stack.enter_context(open_series(self.source.path / path, self.source, path)) for path in stamps
            }
            try:
                scans = [(common, stamps, as_channels(list(files.values()), self.source))]
            except InputError as error:
                log.warning("the files %s are recorded apart, because %s", common, error)
                scans = [(path, {path: stamps[path]}, series) for path, series in files.items()]
            for scan in scans:
                self._take_written(*scan, candidates)

    def _take_pieces(self, folder: str) -> None:
        candidates = self._candidates[folder]
        pieces = [(path, (each.stamp, each.piece)) for path, each in candidates.items() if each.piece]
        held = [path for path, each in candidates.items() if each.problem]
        for alike in map(dict, grouped(pieces, lambda item: item[1][1].kind)):
            try:
                self._intake.take_pieces(folder, alike, held)
            except Stopped:
                raise
            except Exception as error:  # such as a file that has just vanished
                log.warning("the frames in %s are tried again: %s", self.source.path / folder, cause_of(error))
                candidates |= {path: Candidate(stamp) for path, (stamp, _) in alike.items()}

    def _hold(self, candidate: Candidate, problem: str) -> None:
        candidate.problem, candidate.is_finished = problem, False
        if candidate.age >= REPORT_S and not candidate.reported:
            candidate.reported = True
            self._metrics.rejected.labels(self.source.name, "file").inc()
            log.warning("%s (it is taken once it is mended)", problem)

    def _report_held(self) -> None:
        held = [
            each for folder in self._candidates.values() for each in folder.values() if each.reported and each.problem
        ]
        self._metrics.files_held.labels(self.source.name).set(len(held))
        more = [f"{len(held) - MOST_SHOWN} more files cannot be read; the log names them"] * (len(held) > MOST_SHOWN)
        problems = [*(each.problem for each in held[-MOST_SHOWN:]), *more]
        for number in range(MOST_SHOWN + 1):
            self._health.show(
                f"files {self.source.name} {number:02}", problems[number] if number < len(problems) else None
            )
        for folder in [folder for folder in self._unlisted if not os.path.lexists(self.source.path / folder)]:
            self._note_listing(folder, None)

    def _note_listing(self, folder: str, problem: str | None) -> None:
        (self._unlisted.add if problem else self._unlisted.discard)(folder)
        self._health.report(f"folder {self.source.name} {folder}", problem)
