"""What has been taken from a watched folder: one list that outlasts the scans, and each scan's own."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from retinad.daemon.sources.finished import Stamp
from retinad.store import durable, layout


class Source(NamedTuple):
    """A file as a scan was made from it."""

    stamp: Stamp
    start: int = 0  # the index of its first frame
    series: str = ""  # which of the file's or the folder's series the scan is


Sources = dict[str, Source]  # by path within the watched folder, in frame order


@dataclass(frozen=True)
class Taken:
    """A scan that came from the watched folder."""

    folder: Path
    run: str | None

    def sources(self) -> Sources:
        """None are listed until all their frames are stored."""
        try:
            listed = json.loads((self.folder / layout.FILE_LIST).read_bytes())
        except (OSError, ValueError):
            return {}
        return {
            file["path"]: Source(_stamp(file), file.get("index", place), file.get("series", ""))
            for place, file in enumerate(listed)
            if "size" in file
        }

    def save(self, sources: Sources) -> None:
        listed = [
            {"path": path, **source.stamp._asdict(), "index": source.start, "series": source.series}
            for path, source in sources.items()
        ]
        durable.write_text(self.folder / layout.FILE_LIST, json.dumps(listed))


def _stamp(fields: Mapping[str, Any]) -> Stamp:
    return Stamp(**{key: fields[key] for key in Stamp._fields if key in fields})


def _line(path: str, stamp: Stamp) -> str:
    return json.dumps({"path": path, **stamp._asdict()})


class Ledger:
    """The files that are not taken again, even once their scans have been archived. The last line on a file counts."""

    def __init__(self, output: Path, watched: Path) -> None:
        self.stamps: dict[str, Stamp] = {}
        self._path = output / f".taken-{hashlib.sha256(os.fsencode(watched)).hexdigest()[:12]}.jsonl"
        self._unsaved: dict[str, Stamp] = {}

    def load(self, scans: Iterable[Taken]) -> None:
        """Without a list, as after an upgrade from 0.1.0, one is made from the scans."""
        if not self._path.exists():
            self.stamps = {path: source.stamp for scan in scans for path, source in scan.sources().items()}
            self.note({})
            return
        with self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # cut short by a crash
                    fields = json.loads(line)
                    self.stamps[fields["path"]] = _stamp(fields)

    def note(self, stamps: Mapping[str, Stamp]) -> None:
        """What the disk does not take now is written with the next."""
        self._unsaved |= {path: stamp for path, stamp in stamps.items() if self.stamps.get(path) != stamp}
        self.stamps |= stamps
        with suppress(OSError):
            if not self._path.exists():
                durable.write_text(self._path, "".join(f"{_line(*item)}\n" for item in self.stamps.items()))
            elif self._unsaved:
                durable.append_lines(self._path, [_line(*item) for item in self._unsaved.items()])
            self._unsaved = {}
