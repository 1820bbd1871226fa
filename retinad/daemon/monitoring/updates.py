"""Answer the live page's one question: given this view, and what I have, what is new?

The page asks again once it has drawn an answer. So it gets the newest pictures at the rate that its link takes, and a
page that has stalled costs nothing.
"""

import json
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from retinad.daemon.monitoring.activity import Activity, ScanActivity
from retinad.daemon.monitoring.en_face import EnFace
from retinad.daemon.monitoring.panels import (
    Choice,
    NoPicture,
    Panel,
    difference_panel,
    en_face_panel,
    frame_panel,
    reduced_panel,
)
from retinad.daemon.monitoring.pictures import encode
from retinad.daemon.monitoring.shown_scan import ShownScan
from retinad.errors import InputError, cause_of
from retinad.frames import limits
from retinad.store.attributes import RAW_INPUT

HEARTBEAT_S = 1.0
FASTEST_S = 1 / 40
STRAINED_S = 2.0  # between answers, while the recorder has all that it can do
SLOWEST_S = {"right": 0.25, "difference": 0.5, "overview": 0.25, "trends": 0.5}  # between the changes of a moving part
EN_FACE_BUDGET_S = {True: 0.01, False: 0.1}
SCANS_CACHED = 6


class View(BaseModel):
    """What the page's address holds. Without a scan it follows a route, and without a frame the newest."""

    route: str | None = None
    scan: str | None = None
    frame: int | None = Field(None, ge=0, le=limits.SCAN_FRAMES)
    left: str | None = None
    right: str | None = None
    left_channel: int | None = None
    right_channel: int | None = None
    contrast: float = Field(0, ge=-10, le=10)
    brightness: float = Field(0, ge=-10, le=10)


class Known(BaseModel):
    """What the page was last told, which it hands back."""

    scan: str | None = None
    sent_at: float = 0.0
    parts: dict[str, tuple[int, float]] = {}  # each one's checksum, and when it was sent


def _checksum(value: Any) -> int:
    return zlib.crc32(json.dumps(value, default=str).encode())


def scan_folder(output: Path, name: str) -> Path:
    if Path(name).name != name or name.startswith(".") or "\0" in name or not (output / name).is_dir():
        raise InputError("there is no such scan in the output folder")
    return output / name


class Updates:
    def __init__(self, output: Path, activity: Activity, status: Callable[[], dict[str, Any]]) -> None:
        self._output, self._activity, self._status = output, activity, status
        self._scans: OrderedDict[str, ShownScan] = OrderedDict()
        self._en_faces: dict[str, EnFace] = {}
        self._lock = threading.Lock()

    def answer(self, view: View, known: Known) -> bytes:
        """The length of a JSON header as a little-endian uint32, that header, and then the pictures in its order."""
        activity, status_at = self._activity, known.parts.get("status", (0, 0.0))[1]
        status_due = min(status_at, time.monotonic()) + HEARTBEAT_S
        while True:
            self._pace(known.sent_at)
            version, now = activity.version, time.monotonic()
            answer = _Answer(view, known, now)
            self._fill(answer)
            if now >= status_due or not known.sent_at:
                answer.add("status", self._status(), 0)
            if answer.parts or answer.known.scan != known.scan:
                return answer.packed()
            activity.wait_for_change(version, min(status_due - now, 0.1 if answer.has_more else HEARTBEAT_S))
            known.sent_at = now

    def _pace(self, sent_at: float) -> None:
        time.sleep(min(max(0.0, sent_at + FASTEST_S - time.monotonic()), FASTEST_S))
        while self._activity.is_strained and 0 <= time.monotonic() - sent_at < STRAINED_S:
            time.sleep(FASTEST_S)

    def _shown(self, name: str) -> ShownScan:
        news = self._activity.scans.get(name) or ScanActivity()
        with self._lock:
            shown = self._scans.get(name)
            if shown:
                shown.news = news
            if not shown or shown.is_outdated:
                shown = self._scans[name] = ShownScan(scan_folder(self._output, name), news)
            self._scans.move_to_end(name)
            if len(self._scans) > SCANS_CACHED:
                self._en_faces.pop(self._scans.popitem(last=False)[0], None)
        return shown

    def _fill(self, answer: "_Answer") -> None:
        view, newest = answer.view, self._activity.index.newest
        name = view.scan or (newest.get(view.route) if view.route else max(newest.values(), default=None))
        answer.begin(name)
        try:
            shown = self._shown(name) if name else None
        except (InputError, OSError) as error:
            answer.keep_only("status", "scan")
            answer.offer("scan", {"name": name, "error": cause_of(error)})
            return
        if shown is None:
            answer.offer("scan", None)
            return
        answer.offer("scan", shown.describe())
        if answer.is_due("trends"):
            answer.offer("trends", shown.trends())
        for part, panel in self._panels(shown, view, answer).items():
            answer.offer_panel(part, panel, shown.is_moving and view.frame is None)

    def _panels(self, shown: ShownScan, view: View, answer: "_Answer") -> dict[str, Panel | None]:
        follows = view.frame is None and (view.scan is None or not shown.info.complete)
        last = shown.stored.stop - 1 if shown.news.newest is None else shown.news.newest
        index = view.frame if view.frame is not None else max(last, 0) if follows else shown.stored.stop // 2

        def index_in(image: str) -> int:
            newest = shown.progress(image).newest if follows and image != RAW_INPUT else None
            return index if newest is None else newest

        whole = shown.usual(reduced=True)
        left = Choice.fitted(
            shown, view.left if view.left and view.left in shown.images else RAW_INPUT, view.left_channel
        )
        name = view.right if view.right in shown.images else shown.usual(reduced=False) or whole
        channel = view.left_channel if view.right_channel is None else view.right_channel
        if name is None and shown.scan.raw.image.geometry.channel_count > 1:
            name, channel = RAW_INPUT, 1 if view.right_channel is None else channel
        right = Choice.fitted(shown, name, channel) if name else None
        panels: dict[str, Panel | None] = {"left": frame_panel(shown, left, index_in(left.image))}
        if not shown.info.complete or answer.is_due("right"):  # a backlog that drains needs no film
            panels["right"] = frame_panel(shown, right, index_in(right.image)) if right else None
        if answer.is_due("difference"):
            at = min(index_in(left.image), index_in(name or RAW_INPUT))
            panels["difference"] = difference_panel(shown, left, right, at) if right else None
        if answer.is_due("overview") and (whole or not self._activity.is_strained):  # an en-face view reads every frame
            panels["overview"] = self._overview(shown, whole if whole not in (name, left.image) else None, view, index)
        answer.offer("frame", {"index": index, "follows": follows})
        return panels

    def _overview(self, shown: ShownScan, whole: str | None, view: View, index: int) -> Panel | None:
        geometry = shown.scan.raw.image.geometry
        if whole:
            return reduced_panel(shown, Choice.fitted(shown, whole, view.left_channel))
        if geometry.video:
            return None
        first, name = (
            index - index % geometry.frames_per_volume if geometry.frames_per_volume else 0,
            shown.scan.path.name,
        )
        en_face = self._en_faces.get(name)
        if en_face is None or en_face.first != first:
            en_face = self._en_faces[name] = EnFace(shown.scan.raw.image, first)
        deadline = time.monotonic() + EN_FACE_BUDGET_S[shown.is_moving]
        choice = Choice.fitted(shown, RAW_INPUT, view.left_channel)
        return en_face_panel(shown, en_face, choice, lambda: time.monotonic() > deadline or self._activity.is_strained)


class _Answer:
    """The parts that differ from what the page has."""

    def __init__(self, view: View, known: Known, now: float) -> None:
        self.view, self.known = view, Known(scan=known.scan, sent_at=now, parts=dict(known.parts))
        self.parts: dict[str, Any] = {}
        self.has_more = False  # something is left for later, though nothing may happen
        self._pictures: list[bytes] = []

    def begin(self, scan: str | None) -> None:
        if scan != self.known.scan:
            self.known.scan = scan
            self.keep_only("status")

    def keep_only(self, *parts: str) -> None:
        """The page drops the others."""
        self.known.parts = {part: sent for part, sent in self.known.parts.items() if part in parts}

    def is_due(self, part: str) -> bool:
        is_due = not 0 <= self.known.sent_at - self.known.parts.get(part, (0, 0.0))[1] < SLOWEST_S[part]
        self.has_more |= not is_due
        return is_due

    def add(self, part: str, content: Any, checksum: int) -> None:
        self.parts[part], self.known.parts[part] = content, (checksum, self.known.sent_at)

    def _is_new(self, part: str, checksum: int) -> bool:
        return self.known.parts.get(part, (None,))[0] != checksum

    def offer(self, part: str, content: Any) -> None:
        if self._is_new(part, checksum := _checksum(content)):
            self.add(part, content, checksum)

    def offer_panel(self, part: str, panel: Panel | None, is_moving: bool) -> None:
        if panel is None:
            self.offer(part, None)
            return
        view = self.view
        self.has_more |= is_moving or bool(panel.about.get("is_unfinished"))
        if self._is_new(
            part, checksum := _checksum([panel.about, panel.version, is_moving, view.contrast, view.brightness])
        ):
            try:
                pixels, levels = panel.render()
            except NoPicture as reason:
                self.add(part, panel.about | {"message": str(reason)}, checksum)
            else:
                brightness = 0.0 if part == "difference" else view.brightness
                self._pictures.append(encode(pixels, levels.adjusted(view.contrast, brightness), is_moving))
                self.add(part, panel.about | panel.more() | {"bytes": len(self._pictures[-1])}, checksum)

    def packed(self) -> bytes:
        header = json.dumps({"known": self.known.model_dump(), "parts": self.parts}, allow_nan=False).encode()
        return b"".join([len(header).to_bytes(4, "little"), header, *self._pictures])
