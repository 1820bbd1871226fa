"""What the scheduler hears from the recorder, and what it and the restoring process say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinad.io.store import RawInfo
from retinad.recipe import Recipe


@dataclass(frozen=True)
class Recorded:
    """News of a scan: frames now on disk, or its end."""

    folder: Path
    info: RawInfo
    indices: list[int]
    arrived: float


@dataclass(frozen=True)
class Task:
    number: int  # what a reply names it by
    result: Path
    recipe: Recipe
    index: int
    window: list[int | None]
    header: dict[str, Any]  # what subscribers are told about the frame


@dataclass(frozen=True)
class Forget:
    result: Path


@dataclass(frozen=True)
class Ready:
    recipes: dict[str, Recipe]


@dataclass(frozen=True)
class Done:
    task: int
    seconds: float
    gauges: dict[str, float]


@dataclass(frozen=True)
class Failed:
    task: int
    culprit: int  # the frame being worked on, which may be a neighbour
    cause: str


@dataclass(frozen=True)
class DiskFailed:
    task: int
    cause: str


@dataclass(frozen=True)
class RecipeGone:
    """The task's recipe cannot be followed any more: its model, device or retinad version has changed."""

    task: int
    nearest: Recipe | None


@dataclass(frozen=True)
class Died:
    cause: str


Reply = Ready | Done | Failed | DiskFailed | RecipeGone | Died
