"""What is stored about a scan and its results, beside the pixels. docs/store.md describes each key."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    StrictInt,
    ValidationError,
    computed_field,
    model_validator,
)

from retinad.errors import InputError
from retinad.frames.indices import Ranges
from retinad.frames.labels import LabelValues
from retinad.settings import first_problem
from retinad.store import durable

FORMAT_VERSION = 2
METADATA = "zarr.json"
RAW_INPUT = "raw"

Ending = Literal["end message", "count", "idle", "new scan", "restart"]
Kind = Literal["windowed", "reducing", "measuring"]
Maker = Literal["daemon", "reprocess", "restore"]


def checked_name(name: str) -> str:
    """The name of a result, a table or a map, which is also the name of its file."""
    if not re.fullmatch(r"\w[\w.=+ -]{0,47}", name) or name.lower() == RAW_INPUT:
        raise ValueError(
            "a name has up to 48 letters, digits, spaces and _.=+-, starts with a letter or digit, and is not 'raw'"
        )
    return name


def _listed(channels: Any) -> Any:
    return [channels] if isinstance(channels, str | int) else channels


ChannelChoice = Annotated[tuple[StrictInt | str, ...], BeforeValidator(_listed), Field(min_length=1)]


class Step(BaseModel, frozen=True):
    """What is asked for."""

    processor: str
    settings: dict[str, Any] = {}
    name: Annotated[str, AfterValidator(checked_name)] | None = None
    input: str | None = None  # "raw" or an earlier step's name; by default the last image
    channels: ChannelChoice | None = None  # by name or number; the others pass through
    dtype: Literal["float32", "input"] | None = None  # of its image; "input" is that of the raw frames


class Recipe(Step, frozen=True):
    """A step with its processor loaded: all that decides a result, apart from its input."""

    retinad_version: str
    device: str
    model_sha256: str | None = None
    code_version: str | None = None  # of the package that holds a lab's processor
    code_sha256: str | None = None  # of its source file
    kind: Kind = "windowed"
    neighbours: int = Field(ge=0)
    upsample: tuple[PositiveInt, PositiveInt]

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, values: Any) -> Any:
        return values | {"kind": "reducing"} if isinstance(values, dict) and values.get("whole_scan") else values


class RawInfo(BaseModel, frozen=True):
    scan: str | None
    labels: LabelValues = {}
    run: str | None = None
    topic: str = ""
    source: str
    watched_folder: str | None = None
    modality: str
    started: datetime
    steps: tuple[Annotated[Recipe | Step, Field(union_mode="left_to_right")], ...]  # the route, when the scan opened
    loss: Literal["counted", "unknown"] = "counted"  # unknown: best-effort frames with no indices
    count: int | None = None
    complete: bool = False
    ended_by: Ending | None = None
    frames: int | None = None  # how many were stored, once complete
    missing: Ranges = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recipe(self) -> Recipe | Step | None:
        """That of the first step."""
        return self.steps[0] if self.steps else None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, values: Any) -> Any:
        return {"steps": [values["recipe"]] if values.get("recipe") else []} | values


class StoredFile(BaseModel, frozen=True):
    """A table or a map."""

    sha256: str
    dtypes: dict[str, str] = {}  # of a table's columns


class ResultInfo(BaseModel, frozen=True):
    recipe: Recipe
    made_by: Maker
    created: datetime | None = None  # format version 1 has none
    step: int = 0  # its place in its chain
    steps: int = 1  # the length of that
    made_from: str = RAW_INPUT  # the result that was its input
    labels: LabelValues = {}  # only of a result that is saved apart from its scan
    complete: bool = False
    superseded: bool = False  # left for a newer one, because its code, model, device or retinad version is gone
    raw_frames: int | None = None  # how many raw frames it was made from, once complete
    missing: Ranges = []
    failed: dict[int, str] = {}  # the frames that could not be made, with the cause
    left_out: dict[int, str] = {}  # the input's frames that could not be used, with the cause
    restored_without: Ranges = []  # the input's frames that were absent, or may change: their neighbours are redone
    tables: dict[str, StoredFile] = {}
    maps: dict[str, StoredFile] = {}


Info = TypeVar("Info", RawInfo, ResultInfo)


def read_metadata(folder: Path) -> Any:
    with durable.open_stored(folder / METADATA) as file:
        return json.load(file)


def read_attributes(path: Path) -> dict[str, Any]:
    """retinad's own attributes of the group at `path`."""
    try:
        attributes: dict[str, Any] = read_metadata(path)["attributes"]["retinad"]
        is_newer = attributes["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path / METADATA} is damaged, or was not written by retinad") from None
    if is_newer:
        raise InputError(f"{path} has format version {attributes['format_version']}, which needs a newer retinad")
    return attributes


def read_info(kind: type[Info], path: Path) -> Info:
    try:
        return kind.model_validate(read_attributes(path))
    except ValidationError as error:
        raise InputError(f"the attributes of {path} are damaged: {first_problem(error)}") from None


def write_attributes(
    path: Path, attributes: Mapping[str, Any], ome: dict[str, Any] | None = None, may_wait: bool = False
) -> bool:
    """False if they `may_wait`, and another program holds the file."""
    held = ({"ome": ome} if ome else {}) | {"retinad": {**attributes, "format_version": FORMAT_VERSION}}
    return durable.write_text(
        path / METADATA, json.dumps({"zarr_format": 3, "node_type": "group", "attributes": held}), may_wait
    )


def is_foreign(path: Path) -> bool:
    """Whether another program saved this, as a viewer saves its annotations. A damaged one counts as retinad's."""
    try:
        return "retinad" not in read_metadata(path).get("attributes", {})
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (ValueError, AttributeError, TypeError):
        return False
