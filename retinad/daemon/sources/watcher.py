"""Find new files, wait until they are finished, and hand them to the intake."""

import logging
import os
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retinad.daemon.config import WatchSource
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.inbox import Inbox
from retinad.daemon.sources.events import Changes
from retinad.daemon.sources.finished import Stamp, is_open_for_writing, looks_preallocated, stamp_of
from retinad.daemon.sources.intake import Intake, Single, Stopped
from retinad.errors import InputError, cause_of
from retinad.formats.channel_files import as_channels, without_channel
from retinad.formats.descriptions import sidecar_names
from retinad.formats.names import is_hidden, is_image, natural_order
from retinad.store.attributes import RawInfo
from retinad.store.inputs import open_input

log = logging.getLogger("retinad")

SETTLE_S = 0.5  # a file is not opened until it has stayed the same for this long
REPORT_S = 3.0  # nor reported as unreadable until this long
DOUBT_S = 20.0  # one that can be read, but shows signs of being unfinished, is taken after this long
RESCAN_S = 0.7
RESCAN_SHARE = 0.1  # of a core, at most, goes to rescans that no event asked for
LONGEST_RETRY_S = 600.0


@dataclass
class Candidate:
    """A file that is new or has changed."""

    stamp: Stamp
    changed_at: float = field(default_factory=time.monotonic)
    examine_at: float = field(default_factory=lambda: time.monotonic() + SETTLE_S)
    single: Single | None = None  # set once it is known to be a finished frame that waits for its folder
    is_finished: bool = False  # a channel that waits for the others
    problem: str | None = None
    reported: bool = False

    @property
    def age(self) -> float:
        return time.monotonic() - self.changed_at


class Watcher:
    def __init__(
        self,
        source: WatchSource,
        output: Path,
        scans: list[tuple[Path, RawInfo]],
        inbox: Inbox,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self.source, self._output, self._metrics, self._health = source, output, metrics, health
        self._stopping = threading.Event()
        self._intake = Intake(source, inbox, self._stopping)
        self._earlier_scans = scans
        self._changes = Changes(source.path)
        self._candidates: dict[str, dict[str, Candidate]] = {}  # by folder, then by path
        self._folders: set[str] = set()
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
        self._intake.remember(self._earlier_scans)
        self._earlier_scans = []
        rescan_all_at = 0.0
        with suppress(Stopped):
            while not self._stopping.is_set():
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
        try:
            with os.scandir(self.source.path / folder) as listing:
                entries = list(listing)
            sidecars = {entry.name for entry in entries if entry.name.endswith(".json")}
            is_labelled = Path(f"{self.source.path / folder}.json").exists()
            for entry in entries:
                path = f"{folder}/{entry.name}" if folder else entry.name
                seen = self._intake.seen.get(path)
                if seen or is_image(entry):
                    has_sidecar = is_labelled or (bool(sidecars) and not sidecars.isdisjoint(sidecar_names(entry.name)))
                    with suppress(OSError):
                        if not (stamp := stamp_of(entry)._replace(has_sidecar=has_sidecar)).is_taken_as(seen):
                            same = path in before and before[path].stamp == stamp
                            now[path] = before[path] if same else Candidate(stamp)
                    if common := without_channel(path, self.source):
                        self._channel_files[common].add(path)
                elif entry.is_dir(follow_symlinks=False) and not is_hidden(entry.name):
                    subfolders.append(path)
            self._health.report(f"folder {folder}", None)
        except FileNotFoundError:
            self._folders.discard(folder)
        except OSError as error:
            self._health.report(f"folder {folder}", f"a watched folder cannot be listed: {cause_of(error)}")
        if now:
            self._candidates[folder] = now
        for subfolder in subfolders:
            if (deep or subfolder not in self._folders) and not self._is_output(subfolder):
                self._rescan(subfolder, deep)
        if deep and not folder:
            for gone in [each for each in self._candidates if not (self.source.path / each).is_dir()]:
                del self._candidates[gone]

    def _is_output(self, folder: str) -> bool:
        return folder not in self._folders and (self.source.path / folder).resolve() == self._output.resolve()

    def _is_due(self, folder: str) -> bool:
        candidates, now = self._candidates[folder].values(), time.monotonic()
        return any(not each.single and each.examine_at <= now for each in candidates) or self._is_quiet(folder)

    def _is_quiet(self, folder: str) -> bool:
        """Whether its single frames are ready to be indexed. Only a file that is numbered among them delays that."""
        candidates = self._candidates[folder].values()
        singles = [each for each in candidates if each.single]
        return (
            bool(singles)
            and all(each.age >= self.source.idle_s and each.examine_at <= time.monotonic() for each in singles)
            and all(each.single or each.problem or each.stamp.size > 4 * singles[0].stamp.size for each in candidates)
        )

    def _take_from(self, folder: str) -> None:
        candidates = self._candidates[folder]
        for path in sorted(candidates, key=lambda path: natural_order(path.rpartition("/")[2])):
            if self._stopping.is_set():
                raise Stopped
            candidate = candidates[path]
            if not candidate.single and candidate.examine_at <= time.monotonic() and self._examine(path, candidate):
                del candidates[path]
        if self._is_quiet(folder):
            self._rescan(folder, deep=False)  # examining takes time, and more files may have landed
            if folder in self._candidates and self._is_quiet(folder):
                self._take_singles(folder)
        if not self._candidates.get(folder):
            self._candidates.pop(folder, None)

    def _examine(self, path: str, candidate: Candidate) -> bool:
        """True once the file is stored."""
        file = self.source.path / path
        candidate.examine_at = time.monotonic() + min(max(SETTLE_S, candidate.age / 4), LONGEST_RETRY_S)
        if candidate.stamp.is_taken_as(self._intake.seen.get(path)):  # along with another channel
            return True
        if file.is_dir() and candidate.age < self.source.idle_s:
            return False
        try:
            common = without_channel(path, self.source)
            if not candidate.is_finished:
                with open_input(file, self.source, path) as frames:
                    candidate.problem = None
                    if (looks_preallocated(file, frames) or is_open_for_writing(file)) and candidate.age < DOUBT_S:
                        candidate.examine_at = time.monotonic() + SETTLE_S
                        return False
                    if "/" in path and len(frames) == 1 and not file.is_dir():
                        candidate.single, candidate.examine_at = (
                            Single(candidate.stamp, frames.geometry, frames.labels),
                            0.0,
                        )
                        return False
                    if not common:
                        self._intake.take_files(path, {path: candidate.stamp}, frames)
                        return True
            candidate.is_finished, candidate.examine_at = True, time.monotonic() + SETTLE_S / 2
            return self._take_channels(str(common), self._candidates[path.rpartition("/")[0]])
        except Stopped:
            raise
        except Exception as error:  # no file, however odd, may stop the recording
            self._hold(candidate, cause_of(error) if isinstance(error, InputError) else f"{file}: {cause_of(error)}")
            return False

    def _take_channels(self, common: str, candidates: dict[str, Candidate]) -> bool:
        """The files of one scan are taken once all the `channels` are there, or else once none has come for a while."""
        paths = sorted(path for path in self._channel_files[common] if (self.source.path / path).exists())
        new = [candidates[path] for path in paths if path in candidates and not candidates[path].reported]
        are_all = len(paths) >= len(self.source.channels or ()) > 0
        if not all(each.is_finished and (are_all or each.age >= self.source.idle_s) for each in new):
            return False
        stamps = {
            path: candidates[path].stamp if path in candidates else self._intake.seen[path]
            for path in paths
            if path not in candidates or candidates[path].is_finished
        }
        with ExitStack() as stack:
            files = {
                path: stack.enter_context(open_input(self.source.path / path, self.source, path)) for path in stamps
            }
            try:
                scans = [(common, stamps, as_channels(list(files.values()), self.source))]
            except InputError as error:
                log.warning("the files %s are recorded apart, because %s", common, error)
                scans = [(path, {path: stamps[path]}, frames) for path, frames in files.items()]
            for scan in scans:
                self._intake.take_files(*scan)
        return True

    def _take_singles(self, folder: str) -> None:
        candidates = self._candidates[folder]
        kinds: dict[object, dict[str, Single]] = defaultdict(dict)
        for path, each in candidates.items():
            if each.single is not None:
                geometry, labels = each.single.geometry, frozenset(each.single.labels.items())
                count = geometry.shape[0] if len(geometry.shape) == 3 else 3  # grey frames may belong with colour ones
                kinds[count, geometry.shape[-2:], geometry.dtype, *geometry.attributes.values(), labels][path] = (
                    each.single
                )
        for files in kinds.values():
            try:
                self._intake.take_singles(folder, files, [path for path, each in candidates.items() if each.problem])
                for path in files:
                    del candidates[path]
            except (InputError, OSError) as error:
                log.warning("the frames in %s are tried again: %s", self.source.path / folder, cause_of(error))
                for path, single in files.items():
                    candidates[path] = Candidate(single.stamp)

    def _hold(self, candidate: Candidate, problem: str) -> None:
        candidate.problem, candidate.is_finished = problem, False
        if candidate.age >= REPORT_S and not candidate.reported:
            candidate.reported = True
            self._metrics.rejected.labels(self.source.name, "file").inc()
            log.warning("%s (it is taken if it changes for the better)", problem)

    def _report_held(self) -> None:
        held = [
            each for folder in self._candidates.values() for each in folder.values() if each.reported and each.problem
        ]
        self._metrics.files_held.labels(self.source.name).set(len(held))
        more = f" (and {len(held) - 1} more files)" if len(held) > 1 else ""
        self._health.show(f"files {self.source.name}", f"{held[-1].problem}{more}" if held else None)
