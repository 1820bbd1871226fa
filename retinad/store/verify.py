"""Read every chunk and table of a scan, and say what is wrong with it."""

import os
from collections.abc import Iterator
from pathlib import Path

from retinad.errors import InputError, cause_of
from retinad.frames.indices import Indices, spell
from retinad.store.layout import is_route_done, route_results
from retinad.store.scan import Scan, Stored, StoredFrames


def find_faults(folder: Path) -> Iterator[str]:
    try:
        scan = Scan(folder)
        for stored in (scan.raw, *scan.results.values()):
            yield from (f"{stored.name}: {fault}" for fault in _faults(stored, stored is scan.raw))
        if scan.complete and not route_results(scan.result_infos) and not is_route_done(folder, scan.info):
            yield f"{scan.info.steps[0].processor}: unfinished, with no frame restored yet"
    except (InputError, OSError) as error:
        yield cause_of(error)


def _faults(stored: Stored, is_raw: bool) -> Iterator[str]:
    present = stored.present if isinstance(stored, StoredFrames) else Indices()
    if not stored.complete and not stored.metadata.get("superseded"):
        yield "unfinished" + (
            f", with {len(present)} frames, the last of them frame {present.stop - 1}" if present else ""
        )
    failed = stored.metadata.get("failed", {})
    yield from (f"frame {index} could not be restored: {cause}" for index, cause in failed.items())
    for index, cause in stored.metadata.get("left_out", {}).items():
        if failed.get(index) != cause:
            yield f"frame {index} of its input was left out: {cause}"
    for files in (stored.tables, stored.maps):
        for name in files:
            try:
                files.checked_path(name)
            except (InputError, OSError) as error:
                yield cause_of(error).removeprefix(f"{stored.path}{os.sep}")
    if isinstance(stored, StoredFrames):
        yield from _chunk_faults(stored, is_raw)


def _chunk_faults(frames: StoredFrames, is_raw: bool) -> Iterator[str]:
    if frames.complete or is_raw:
        known = Indices.from_ranges(frames.metadata["missing"])
        if lost := Indices(index for index in frames.missing if index < len(frames) and index not in known):
            yield f"the chunk of frame {spell(lost.ranges())} is missing"
    for index in frames.present:
        try:
            frames.image.read(index)
        except InputError:
            yield f"frame {index} is damaged: its checksum does not match"
        except OSError as error:
            yield f"frame {index} cannot be read: {cause_of(error)}"
