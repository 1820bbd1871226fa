"""A scan's folder: its name, its raw image, its results and its logs."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from retinad.errors import InputError
from retinad.frames.geometry import Geometry
from retinad.store import durable
from retinad.store.attributes import RAW_INPUT, RawInfo, ResultInfo, is_foreign, read_info
from retinad.store.omezarr import ENDING, OmeImage

RAW = f"{RAW_INPUT}{ENDING}"
TABLES_ENDING = ".tables"  # of a result with no image
FRAME_LOG = "frames.jsonl"
FILE_LIST = "files.json"
REPROCESS_LOCK = ".reprocess.lock"
ROUTE_REMOVED = ".route-removed"  # tells the daemon not to make again what a user has removed


def safe_name(text: str, longest: int = 48) -> str:
    """A user's text, cut down to what every file system takes."""
    return re.sub(r"[^\w-]+", "_", text[:200]).strip("_")[:longest] or "scan"


def folder_name(started: datetime, scan_id: str) -> str:
    """`started` makes it unique; the true id is in the attributes."""
    return f"{started:%Y%m%dT%H%M%S}.{started.microsecond // 1000:03}Z_{safe_name(scan_id)}"


def create_scan(folder: Path, geometry: Geometry, info: RawInfo) -> OmeImage:
    """Make a scan with no frames. It appears whole or not at all."""
    if folder.exists():  # an earlier try got as far as this
        durable.sync_folder(folder.parent)
    else:
        with durable.new_folder(folder) as draft:
            (draft / FRAME_LOG).touch()
            OmeImage.create(draft / RAW, geometry, info.model_dump(mode="json"))
    return OmeImage(folder / RAW, geometry, 0)


def result_name(path: Path) -> str:
    return path.name.removesuffix(ENDING if path.name.endswith(ENDING) else TABLES_ENDING)


def result_paths(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.name.endswith((ENDING, TABLES_ENDING)) and path.name != RAW)
    return [path for path in paths if not path.name.startswith(".") and not is_foreign(path)]


def read_results(folder: Path) -> dict[Path, ResultInfo]:
    """A scan's results, oldest first. Those of format version 1 have no time but that of their files."""
    results = {path: read_info(ResultInfo, path) for path in result_paths(folder)}

    def age(path: Path) -> tuple[bool, float, int, str]:
        created = results[path].created
        return (
            bool(created),
            created.timestamp() if created else (path / "0").stat().st_mtime,
            len(path.name),
            path.name,
        )

    return {path: results[path] for path in sorted(results, key=age)}


def route_results(results: dict[Path, ResultInfo]) -> dict[int, Path]:
    """The results that the daemon makes, by step."""
    return {info.step: path for path, info in results.items() if info.made_by == "daemon" and not info.superseded}


def is_route_done(folder: Path, raw: RawInfo, results: dict[Path, ResultInfo] | None = None) -> bool:
    if not raw.steps or (folder / ROUTE_REMOVED).exists():
        return True
    results = read_results(folder) if results is None else results
    made = [results[path] for path in route_results(results).values()]
    whole = bool(made) and len(made) == made[-1].steps
    return raw.complete and whole and all(info.complete and info.raw_frames == raw.frames for info in made)


def remove_result(path: Path) -> None:
    """One of `result_paths`. It is gone at once, even if this is interrupted."""
    with suppress(InputError):  # a damaged one can be removed too
        info = read_info(ResultInfo, path)
        if info.made_by == "daemon" and not info.superseded:
            durable.write_text(path.with_name(ROUTE_REMOVED), "")
    shutil.rmtree(durable.partial_path(path), ignore_errors=True)
    durable.rename(path, leaving := durable.partial_path(path))
    shutil.rmtree(leaving)
    durable.sync_folder(path.parent)


def is_scan(folder: Path) -> bool:
    return (folder / RAW).is_dir()


def scan_folders(output: Path) -> Iterator[Path]:
    """The scans in an output folder, oldest first."""
    for name in sorted(path.name for path in output.iterdir()):
        if not name.startswith(".") and is_scan(output / name):
            yield output / name


def read_frame_log(folder: Path) -> dict[int, dict[str, Any]]:
    entries = {}
    with (folder / FRAME_LOG).open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # a line cut short by a crash; its frame was not acknowledged
                entry = json.loads(line)
                entries[entry["index"]] = entry
    return entries
