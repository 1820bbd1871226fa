"""The newest scan of each modality, kept in memory so that an open live page costs no directory listing."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from retinad.arrays import Pixels
from retinad.frames.indices import Indices
from retinad.store.attributes import RawInfo
from retinad.store.omezarr import ENDING


class Activity:
    def __init__(self) -> None:
        self._recorded: dict[str, dict[str, Any]] = {}
        self._restored: dict[str, dict[str, Any]] = {}
        self._previews: dict[tuple[str, str], Pixels | None] = {}

    def note_recorded(self, folder: Path, info: RawInfo, stored: Indices, new: Collection[int]) -> None:
        before = self._recorded.get(info.modality, {"name": ""})
        if folder.name >= before["name"] and stored.stop:
            if folder.name != before["name"]:
                self._restored.pop(before["name"], None)
                self._restored[folder.name] = {"restored": 0}
            self._recorded[info.modality] = {
                "name": folder.name,
                "scan": info.scan,
                "modality": info.modality,
                "complete": info.complete,
                "expected": info.count,
                "received": len(stored),
                "missing": info.missing[:20],
                "newest_raw": max(new, default=stored.stop - 1),
                "is_restored": bool(info.steps),
                "labels": info.labels,
            }

    def note_preview(self, result: Path, image: Pixels | None) -> None:
        """A reducing step's image so far; None once its result is stored."""
        if result.parent.name in self._restored:
            self._previews = {key: each for key, each in self._previews.items() if key[0] in self._restored}
            self._previews[result.parent.name, result.name.removesuffix(ENDING)] = image

    def preview(self, scan: str, result: str) -> Pixels | None:
        return self._previews.get((scan, result))

    def note_restored(self, result: Path, index: int, count: int) -> None:
        if result.parent.name in self._restored:
            name = result.name.removesuffix(ENDING)
            self._restored[result.parent.name] = {"restored": count, "result": name, "newest_restored": index}

    def newest(self) -> list[dict[str, Any]]:
        scans = sorted(self._recorded.values(), key=lambda scan: scan["name"], reverse=True)
        return [scan | self._restored.get(scan["name"], {}) for scan in scans]
