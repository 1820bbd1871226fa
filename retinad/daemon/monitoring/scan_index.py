"""Each scan's id and labels, in memory, so that a search among many thousands reads no file."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from retinad.errors import InputError
from retinad.store.attributes import RawInfo, read_info
from retinad.store.layout import RAW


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
        listed = {
            "name": name,
            "started": info.started.isoformat(),
            "missing": info.missing[:5] if info.complete else [],
        }
        listed |= {key: getattr(info, key) for key in ("scan", "labels", "modality", "complete", "frames")}
        if name not in self._entries or self._entries[name].listed != listed:
            words = [name, info.scan or "", info.modality, *(f"{key}={value}" for key, value in info.labels.items())]
            self._entries[name] = _Entry(listed, _folded("\n".join(words)))
            self._newest[info.modality] = max(name, self._newest.get(info.modality, ""))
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
                with suppress(InputError, OSError):
                    self.note(name, read_info(RawInfo, self._output / name / RAW))
            if (entry := self._entries.get(name)) and all(word in entry.words for word in words):
                found.append(entry.listed)
                if len(found) >= most:
                    break
        return found
