"""Each scan in a few fields. Those of finished scans are kept in one file, so that a long list opens no scan."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinad.errors import InputError, cause_of
from retinad.store.layout import RAW, is_route_done
from retinad.store.scan import Scan, Stored, StoredFrames
from retinad.version import __version__

Summary = dict[str, Any]

CACHE = ".summaries.json"
FEWEST_CACHED = 100
SETTLED_S = 2.5  # a change within this of another may not show in a folder's time


def _frame_count(stored: Stored) -> int | None:
    """Of what is complete, the attributes tell; `verify` is what compares them with the chunks."""
    if not isinstance(stored, StoredFrames):
        return None
    if not stored.complete:
        return len(stored.present)
    length = stored.image.length
    return length - sum(max(0, min(last + 1, length) - first) for first, last in stored.metadata["missing"])


def summarise(folder: Path) -> Summary:
    scan = Scan(folder)
    info, raw, restored = scan.info, scan.raw, scan.restored
    results = [
        {
            "name": result.name,
            "created": made.created and made.created.isoformat(),
            **made.recipe.model_dump(mode="json", exclude={"name", "input"}),
            "made_from": made.made_from,
            "restored": _frame_count(result),
            "tables": list(result.tables),
            "failed": sorted(made.failed),
            "complete": result.complete,
            "shown": result is restored,
        }
        for result, made in zip(scan.results.values(), scan.result_infos.values(), strict=True)
    ]
    return {
        "name": folder.name,
        "path": str(folder),
        "scan": info.scan,
        "run": info.run,
        "watched_folder": info.watched_folder,
        "labels": scan.labels,
        "channels": scan.channels,
        "repeats": raw.repeats,
        "frames_per_volume": raw.frames_per_volume,
        "started": info.started.isoformat(),
        "modality": info.modality,
        "shape": (raw.image.length if info.complete else len(raw), *raw.image.geometry.shape),
        "dtype": raw.dtype.name,
        "received": _frame_count(raw),
        "expected": info.count,
        "missing": info.missing if info.complete else raw.gaps,
        "loss": info.loss,
        "complete": info.complete,
        "route_done": is_route_done(folder, info, scan.result_infos),
        "results": results,
    }


def summary_or_error(folder: Path) -> Summary:
    try:
        return summarise(folder)
    except (InputError, OSError) as error:
        return {"name": folder.name, "error": cause_of(error)}


def summaries(output: Path) -> Iterator[Summary]:
    """The scans of an output folder, newest first. One that cannot be read has only its `name` and an `error`.

    The cache can be deleted at any time. A scan's line in it holds while its folder and its raw image keep their times:
    a result that is complete changes only if it is removed, or after the raw frames have.
    """
    try:
        cached = json.loads((output / CACHE).read_bytes())[__version__]
    except (OSError, ValueError, KeyError, TypeError):
        cached = {}
    kept, has_news = {}, False
    for name in sorted((name for name in os.listdir(output) if not name.startswith(".")), reverse=True):  # noqa: PTH208
        folder = f"{output}{os.sep}{name}"
        try:
            times = [os.stat(path).st_mtime_ns for path in (folder, f"{folder}{os.sep}{RAW}")]  # noqa: PTH116
        except OSError:
            continue  # not a scan
        if name in cached and cached[name][0] == times:
            kept[name], summary = cached[name], cached[name][1] | {"path": folder}
        else:
            is_settled, summary = time.time() > max(times) / 1e9 + SETTLED_S, summary_or_error(output / name)
            parts = [summary, *summary.get("results", ())]
            if is_settled and summary.get("route_done") and all(part["complete"] for part in parts):
                kept[name], has_news = (times, summary | {"path": None}), True
        yield summary
    if (has_news and len(kept) >= FEWEST_CACHED) or cached.keys() - kept.keys():
        _save(output, kept)


def _save(output: Path, kept: dict[str, Any]) -> None:
    """Two may do so at once, and the folder may be read-only."""
    draft = output / f"{CACHE}.{uuid.uuid4().hex[:8]}.partial"
    with suppress(OSError):
        draft.write_text(json.dumps({__version__: kept}, separators=(",", ":")))
        draft.replace(output / CACHE)
    with suppress(OSError):
        draft.unlink()
