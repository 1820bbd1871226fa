"""Say once of each thing in a watched folder that is not recorded."""

import logging
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from retinad.daemon.sources.finished import Stamp
from retinad.formats.descriptions import sidecar_names
from retinad.formats.names import is_hidden, is_image

log = logging.getLogger("retinad")

LASTING_S = 3.0  # what is renamed or removed sooner is not worth a line


@dataclass
class _Other:
    stamp: Stamp | None = None
    since: float = field(default_factory=time.monotonic)
    is_reported: bool = False


class PassedOver:
    def __init__(self) -> None:
        self._others: dict[str, dict[str, _Other]] = {}  # by folder, then by name

    def images_among(self, folder: str, entries: Sequence[os.DirEntry[str]], names: Collection[str]) -> set[str]:
        """`entries` are the things of a folder that are neither taken nor its subfolders. `names` are of all."""
        before, others, images, sidecars = self._others.pop(folder, {}), {}, set(), None
        for entry in entries:
            other, stamp = before.get(entry.name), None
            with suppress(OSError):
                if other:  # a look inside is needed only after a change
                    stamp = Stamp((status := entry.stat()).st_size, status.st_mtime_ns)
                if not (other and stamp == other.stamp) and is_image(entry):
                    images.add(entry.name)
                    continue
            other = others[entry.name] = other or _Other()
            other.stamp = stamp
            if not other.is_reported and time.monotonic() > other.since + LASTING_S:
                sidecars = sidecars or {sidecar for name in names for sidecar in sidecar_names(name) if name != sidecar}
                other.is_reported = True
                if entry.name not in sidecars and not entry.name.endswith(".companion.ome"):
                    log.info("%r is passed over, because %s", entry.path, _cause(entry))
        if others:
            self._others[folder] = others
        return images


def _cause(entry: os.DirEntry[str]) -> str:
    if is_hidden(entry.name):
        return "its name marks it as hidden or unfinished"
    if os.path.isdir(entry):  # noqa: PTH112, as this never raises
        return "it is a link to a folder; to record what is there, make that folder a source of its own"
    return "it is not an image in a format that retinad reads"
