"""Store what the sources deliver, in batches that share their syncs, and answer each message after that."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import RECORDING, Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.recording.catalogue import Catalogue
from retinad.daemon.recording.inbox import Delivery, Inbox
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recording import Recorded, Recording
from retinad.errors import InputError, cause_of
from retinad.frames.indices import spell
from retinad.store.layout import is_scan
from retinad.transport.header import Refusal

log = logging.getLogger("retinad")

TICK_S = 0.25
RESUMING_S = 0.05  # of each tick, at most
REFUSAL_SHOWN_S = 30.0


def _disk_refusal(error: OSError) -> Refusal:
    return Refusal("disk", f"frames cannot be recorded, because {cause_of(error)}", retry=True)


class Recorder:
    def __init__(
        self,
        inbox: Inbox,
        catalogue: Catalogue,
        output: OutputFolder,
        announce: Callable[[Recorded], None],
        metrics: Metrics,
        health: Health,
        activity: Activity,
    ) -> None:
        self._inbox, self._catalogue, self._output = inbox, catalogue, output
        self._announce, self._metrics, self._health, self._activity = announce, metrics, health, activity
        self._held: list[Delivery] = []  # from senders that cannot send again, so the trying is done here
        self._refused_at: dict[str, float] = {}
        self._to_resume: deque[Path] = deque()
        self._unsaved: dict[Recording, None] = {}  # tried again at each tick
        self._refused_bytes = 0
        self._stopping = threading.Event()
        metrics.recording_ok.set_function(lambda: health.ok)

    def stop(self) -> None:
        self._stopping.set()

    def resume(self, folder: Path) -> None:
        """Any thread may hand over a scan from before this start."""
        self._to_resume.append(folder)

    def _resume_some(self) -> None:
        deadline = time.monotonic() + RESUMING_S
        while self._to_resume and time.monotonic() < deadline:
            folder = self._to_resume.popleft()
            try:
                self._announce(self._catalogue.resume(folder))
            except (InputError, OSError) as error:
                log.warning("%s is left as it is: %s", folder.name, cause_of(error))

    def run(self) -> None:
        next_tick = 0.0
        while (batch := self._inbox.take(TICK_S / 2)) or not self._stopping.is_set():
            self._health.beat("the recorder", records=True)
            self.record(batch)
            if time.monotonic() >= next_tick:
                self.tick()
                next_tick = time.monotonic() + TICK_S
        self.record([])
        if self._held:
            log.error("%d messages could not be stored before the stop", len(self._held))

    def record(self, arrivals: list[Delivery]) -> None:
        batch, self._held = self._held + arrivals, []
        if not batch:
            return
        refusals: dict[Delivery, Refusal] = {}
        placed: dict[Delivery, list[Recording]] = {}
        room = -1.0
        blocked: dict[str, Refusal] = {}  # once a source's frame must wait, its later ones wait behind it
        for delivery in batch:
            if isinstance(delivery.content, Refusal):
                refusals[delivery] = delivery.content
            elif refusal := blocked.get(delivery.source.name):
                refusals[delivery] = refusal
            else:
                try:
                    if room < delivery.size:
                        staged = sum(each.size for each in placed)
                        room = self._output.check_for_raw(staged + delivery.size) - staged
                    room -= delivery.size
                    placed[delivery], duplicates = self._catalogue.place(delivery, delivery.content)
                    self._metrics.duplicates.labels(delivery.source.name).inc(duplicates)
                except Refusal as error:
                    refusals[delivery] = error
                except OSError as error:
                    refusals[delivery] = blocked[delivery.source.name] = _disk_refusal(error)
        failures = self._commit(batch[0].arrived)
        for delivery, recordings in placed.items():
            delivery.stored_in = recordings[0].folder if recordings else None
            if failed := failures.keys() & recordings:
                refusals[delivery] = failures[failed.pop()]
        self._answer(batch, refusals)

    def _commit(self, arrived: float) -> dict[Recording, Refusal]:
        failures = {}
        touched, self._catalogue.touched = self._catalogue.touched, {}
        for recording in touched:
            is_new = recording.image is None
            try:
                stored = recording.store_staged()
            except OSError as error:
                failures[recording] = _disk_refusal(error)
                continue
            source = recording.info.source
            self._metrics.received.labels(source).inc(len(stored))
            self._metrics.received_bytes.labels(source).inc(sum(frame.nbytes for frame in stored.values()))
            if is_new and stored:
                log.info("recording %s%s", recording.folder.name, "" if recording.info.steps else ", not restored")
            try:
                changed = recording.save_state()
            except OSError as error:  # the frames are safe, and the next tick tries the attributes again
                if is_scan(recording.folder) or not self._output.path.is_dir():
                    self._catalogue.touched[recording] = None
                if not stored:
                    failures[recording] = _disk_refusal(error)
                    continue
                changed = False
            if not recording.is_saved:
                self._unsaved[recording] = None
            if changed and not recording.is_open:
                self._note_end(recording)
            if stored or changed:
                self._activity.note_recorded(recording.folder, recording.info, recording.stored, stored)
                self._announce(Recorded(recording.folder, recording.info, list(stored), len(recording.stored), arrived))
        return failures

    def _note_end(self, recording: Recording) -> None:
        info = recording.info
        self._metrics.missing.labels(info.source).inc(recording.newly_missing())
        missing = f", missing {spell(info.missing)}" if info.missing else ""
        log.info("%s ended (%s): %d frames%s", recording.folder.name, info.ended_by, len(recording.stored), missing)

    def _answer(self, batch: list[Delivery], refusals: dict[Delivery, Refusal]) -> None:
        for_disk = [delivery for delivery, refusal in refusals.items() if refusal.reason == "disk"]
        if for_disk:
            self._refused_bytes, self._refused_at[RECORDING] = for_disk[0].size, time.monotonic()
            self._set_problem(refusals[for_disk[0]])
        elif len(refusals) < len(batch):
            self._refused_bytes = 0
            self._set_problem(None)
        for delivery in batch:
            refusal = refusals.get(delivery)
            if refusal and refusal.retry and not delivery.can_be_sent_again:
                self._held.append(delivery)
                continue
            if refusal:
                self._note_refusal(delivery.source.name, refusal)
            self._inbox.settle(delivery, refusal)

    def _note_refusal(self, source: str, refusal: Refusal) -> None:
        self._metrics.rejected.labels(source, refusal.reason).inc()
        if refusal.reason != "disk":
            self._refused_at[f"refused {source}"] = time.monotonic()
            self._health.report(f"refused {source}", f"refused a message on {source}: {refusal}", again=True)

    def _set_problem(self, refusal: Refusal | None) -> None:
        self._health.report(RECORDING, str(refusal) if refusal else None)

    def tick(self) -> None:
        """End idle scans, count lasting gaps and look at the disk."""
        self._resume_some()
        now = time.monotonic()
        self._catalogue.touched, self._unsaved = self._unsaved | self._catalogue.touched, {}
        for recording in list(self._catalogue.loaded.values()):
            if not self._health.ok:
                recording.last_heard = now  # a scan that cannot be written to is not idle
            self._metrics.missing.labels(recording.info.source).inc(recording.newly_missing())
            if now - recording.last_heard > recording.idle_s:
                if recording.is_open:
                    recording.end("idle")
                    self._catalogue.touched[recording] = None
                elif recording not in self._catalogue.touched:
                    self._catalogue.unload(recording)
        self._commit(time.time())
        for subject, refused_at in list(self._refused_at.items()):
            if subject != RECORDING and now - refused_at > REFUSAL_SHOWN_S:
                self._health.report(subject, None)
                del self._refused_at[subject]
        with suppress(OSError):
            self._metrics.disk_free.set(self._output.free_bytes())
        try:
            self._output.check_for_raw(self._refused_bytes)
        except OSError as error:
            self._set_problem(_disk_refusal(error))
        else:
            if now - self._refused_at.get(RECORDING, -TICK_S * 8) > TICK_S * 8:  # a failing write shows no other way
                self._set_problem(None)
