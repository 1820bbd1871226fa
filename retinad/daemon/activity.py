"""The newest scan of each modality, kept in memory so that an open live page costs no directory listing."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from retinad.io.indices import Indices
from retinad.io.omezarr import ENDING
from retinad.io.store import RawInfo


class Activity:
    def __init__(self) -> None:
        self._recorded: dict[str, dict[str, Any]] = {}
        self._restored: dict[str, dict[str, Any]] = {}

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
                "is_restored": info.recipe is not None,
            }

    def note_restored(self, result: Path, index: int, count: int) -> None:
        if result.parent.name in self._restored:
            name = result.name.removesuffix(ENDING)
            self._restored[result.parent.name] = {"restored": count, "result": name, "newest_restored": index}

    def newest(self) -> list[dict[str, Any]]:
        scans = sorted(self._recorded.values(), key=lambda scan: scan["name"], reverse=True)
        return [scan | self._restored.get(scan["name"], {}) for scan in scans]
