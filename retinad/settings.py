"""Typed settings that refuse unknown keys, and explain each refusal in one sentence."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from retinad.errors import UsageError

Device = Literal["auto", "cpu", "cuda"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SettingError(UsageError):
    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


SettingsT = TypeVar("SettingsT", bound=Settings)


def with_home(typed: str) -> Path:
    """A path whose ~ stands for the home. Path.expanduser would raise on a name such as ~draft."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Name a misspelt word and the nearest known one."""
    names = sorted(known)
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.5):
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; the known ones are {', '.join(names) or 'none'}"


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    if not problem["loc"]:
        return message
    key = problem["loc"][0]
    return (
        f"{key} is missing"
        if problem["loc"] == (key,) and problem["type"] == "missing"
        else (f"{key} = {problem['input']!r:.60}: {message}")
    )


def parse(model: type[SettingsT], values: Mapping[str, Any], where: str) -> SettingsT:
    """Validate `values`, or raise a SettingError that starts with `where`."""
    for key in values:
        if key not in model.model_fields:
            raise SettingError(f"{where}: {unknown('key', key, model.model_fields)}", key)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        raise SettingError(f"{where}: {first_problem(error)}", str(place[0]) if place else None) from None
