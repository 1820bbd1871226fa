"""Each scan's id and labels, in memory, so that a search among many thousands reads no file."""

import os
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from retinad.store.attributes import RawInfo
from retinad.store.summary import Summary, summary_or_error


class _Entry(NamedTuple):
    listed: dict[str, Any]
    words: str  # what a search looks through


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


class ScanIndex:
    def __init__(self, output: Path) -> None:
        self.version = 0  # rises when the list would change
        self._output = output
        self._entries: dict[str, _Entry] = {}
        self._newest: dict[str, str] = {}

    def note(self, name: str, info: RawInfo) -> None:
        """Of a scan that is being recorded. It is the newest, even if the clock has been set back."""
        if name not in self._entries:
            self._newest[info.modality] = name
        fields = {key: getattr(info, key) for key in ("scan", "labels", "modality", "complete", "missing")}
        self._enter(fields | {"name": name, "started": info.started.isoformat(), "received": info.frames})

    def note_stored(self, summary: Summary) -> None:
        """Of a scan that was found on disk. They come newest first."""
        if summary["name"] not in self._entries and "error" not in summary:
            self._newest.setdefault(summary["modality"], summary["name"])
            self._enter(summary)

    def _enter(self, scan: Summary) -> None:
        listed = {key: scan[key] for key in ("name", "scan", "labels", "modality", "started", "complete", "received")}
        listed["missing"] = scan["missing"][:5] if scan["complete"] else []
        if scan["name"] not in self._entries or self._entries[scan["name"]].listed != listed:
            labels = (f"{key}={value}" for key, value in scan["labels"].items())
            words = "\n".join([scan["name"], scan["scan"] or "", scan["modality"], *labels])
            self._entries[scan["name"]] = _Entry(listed, _folded(words))
            self.version += 1

    @property
    def newest(self) -> dict[str, str]:
        """The latest scan of each modality."""
        return dict(self._newest)

    def search(self, query: str, most: int) -> list[dict[str, Any]]:
        """The newest scans that hold every word. The folder is listed, since people move scans in and out."""
        words, found = _folded(query).split(), list[dict[str, Any]]()
        for name in sorted(os.listdir(self._output), reverse=True):  # noqa: PTH208, as paths take five times as long
            if name not in self._entries and not name.startswith("."):
                self.note_stored(summary_or_error(self._output / name))
            if (entry := self._entries.get(name)) and all(word in entry.words for word in words):
                found.append(entry.listed)
                if len(found) >= most:
                    break
        return found
