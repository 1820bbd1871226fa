"""What the daemon and a route's process say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinad.arrays import Image
from retinad.daemon.config import Route
from retinad.daemon.recording.recording import Recorded
from retinad.engine.job import Work
from retinad.frames.geometry import Geometry
from retinad.store.attributes import Recipe

Incidents = dict[tuple[int, Work], list[str]]  # by step and work: why each try at it ended its process


@dataclass(frozen=True)
class Setup:
    route: Route
    threads: int | None
    cores: int  # of the machine; the process itself may be confined to fewer
    publishes: bool
    trusted: frozenset[str]  # the processors that the config names


@dataclass(frozen=True)
class Assignment:
    number: int  # names the scan on the board
    recorded: Recorded
    incidents: Incidents


@dataclass(frozen=True)
class Loaded:
    recipes: tuple[Recipe, ...]


@dataclass(frozen=True)
class Warm:
    pass


@dataclass(frozen=True)
class NotLoaded:
    cause: str
    is_mistake: bool  # in the config


@dataclass(frozen=True)
class Outcome:
    """Of one output."""

    result: Path
    frame: int
    raw_frame: int  # the first that it stands for
    failure: str | None
    is_new: bool
    made: int  # how many outputs the result has now
    seconds: float
    arrived: float
    gauges: dict[str, float]


@dataclass(frozen=True)
class Progress:
    folder: Path
    known: int  # the raw frames that it has heard of
    backlog: int
    finished: bool
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Dropped:
    """The process has let go of a scan that is not finished."""

    folder: Path
    cause: str
    may_pass: bool  # the disk was the cause, so it is worth another try


@dataclass(frozen=True)
class Published:
    image: Image
    geometry: Geometry
    header: dict[str, Any]


@dataclass(frozen=True)
class Preview:
    result: Path
    image: Image | None
    gauges: dict[str, float]


@dataclass(frozen=True)
class Died:
    cause: str


Reply = Loaded | Warm | NotLoaded | Progress | Dropped | Preview | Died
