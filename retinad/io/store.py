"""A scan's folder: its name, its raw image, its results and its logs. docs/store.md has the format."""

import re
import shutil
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from retinad.errors import InputError
from retinad.io import durable
from retinad.io.geometry import Geometry
from retinad.io.indices import Ranges
from retinad.io.omezarr import ENDING, OmeImage, read_attributes
from retinad.recipe import Recipe
from retinad.settings import first_problem

RAW = f"raw{ENDING}"
FRAME_LOG = "frames.jsonl"
FILE_LIST = "files.json"

Ending = Literal["end message", "count", "idle", "new scan", "restart"]


class RawInfo(BaseModel, frozen=True):
    scan: str | None
    run: str | None = None
    topic: str = ""
    source: str
    watched_folder: str | None = None
    modality: str
    started: datetime
    recipe: Recipe | None
    loss: Literal["counted", "unknown"] = "counted"  # unknown: best-effort frames with no indices
    count: int | None = None
    complete: bool = False
    ended_by: Ending | None = None
    frames: int | None = None  # how many were stored, once complete
    missing: Ranges = []


class ResultInfo(BaseModel, frozen=True):
    recipe: Recipe
    made_by: Literal["daemon", "reprocess", "restore"]
    complete: bool = False
    superseded: bool = False  # left unfinished, because its model, device or retinad version is gone
    raw_frames: int | None = None  # how many raw frames it was made from; the daemon sets this last
    missing: Ranges = []
    failed: dict[int, str] = {}
    restored_without: Ranges = []  # raw frames whose neighbours are restored again if they arrive


Info = TypeVar("Info", RawInfo, ResultInfo)


def read_info(kind: type[Info], image: Path) -> Info:
    try:
        return kind.model_validate(read_attributes(image))
    except ValidationError as error:
        raise InputError(f"the attributes of {image} are damaged: {first_problem(error)}") from None


def save_info(image: OmeImage, info: RawInfo | ResultInfo) -> None:
    image.save_attributes(info.model_dump(mode="json"))


def folder_name(started: datetime, label: str) -> str:
    """A name that is safe on every file system. `started` makes it unique; the true id is in the attributes."""
    safe = re.sub(r"[^\w-]+", "_", label[:200]).strip("_")[:48] or "scan"
    return f"{started:%Y%m%dT%H%M%S}.{started.microsecond // 1000:03}Z_{safe}"


def create_scan(folder: Path, geometry: Geometry, info: RawInfo) -> OmeImage:
    """Make a scan with no frames. It appears whole or not at all."""
    if not folder.exists():
        draft = durable.partial_path(folder)
        try:
            draft.mkdir()
            (draft / FRAME_LOG).touch()
            OmeImage.create(draft / RAW, geometry, info.model_dump(mode="json"))
            durable.rename(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    durable.sync_folder(folder.parent)
    return OmeImage(folder / RAW, geometry, 0)


def create_result(folder: Path, raw: Geometry, info: ResultInfo) -> OmeImage:
    """Make the next free one of `mwnnm`, `mwnnm-2` and so on."""
    name = info.recipe.processor
    paths = (folder / f"{name}{f'-{number}' if number > 1 else ''}{ENDING}" for number in count(1))
    while True:
        path = next(path for path in paths if not path.exists())
        try:
            return OmeImage.create(path, raw.restored(info.recipe.upsample), info.model_dump(mode="json"))
        except OSError as error:
            if error.filename2 is None or not path.exists():  # otherwise another process has just taken the name
                raise


def result_paths(folder: Path) -> list[Path]:
    """A scan's results, each processor's oldest first."""
    paths = (path for path in folder.iterdir() if path.name.endswith(ENDING) and path.name != RAW)
    return sorted((path for path in paths if not path.name.startswith(".")), key=lambda path: (len(path.name), path))


def is_scan(folder: Path) -> bool:
    return (folder / RAW).is_dir()


def is_zarr(folder: Path) -> bool:
    """A Zarr array or group, of version 2 or 3. A scan's folder holds such groups, but is not one."""
    return any((folder / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def scan_folders(output: Path) -> Iterator[Path]:
    """The scans in an output folder, oldest first."""
    for name in sorted(path.name for path in output.iterdir()):
        if not name.startswith(".") and is_scan(output / name):
            yield output / name
