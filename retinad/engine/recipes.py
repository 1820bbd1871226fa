"""From the steps that are asked for to a chain of loaded processors, each with its recipe."""

import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from retinad.errors import RetinadError, UsageError, explain
from retinad.frames import limits
from retinad.processors.base import Processor, kind_of
from retinad.processors.registry import BUILT_IN, ProcessorLike, defining_object, installed, load_processor, names_code
from retinad.settings import SettingError, first_problem, unknown
from retinad.store.attributes import RAW_INPUT, Recipe, Step
from retinad.version import __version__

STEP_KEYS = ("name", "input", "channels", "dtype")


@dataclass(frozen=True)
class LoadedStep:
    name: str  # within its chain; its result's too, unless that is taken
    recipe: Recipe
    processor: Processor[Any]
    source: int | None  # the step that makes its input; None for the raw frames

    @property
    def makes_image(self) -> bool:
        return self.recipe.kind != "measuring"


def step_from(processor: str, keys: Mapping[str, Any]) -> Step:
    """A step as the config writes it, where every key that is not the step's own is a setting of its processor."""
    own = {key: value for key, value in keys.items() if key in STEP_KEYS}
    try:
        return Step(processor=processor, settings={key: keys[key] for key in keys if key not in own}, **own)
    except ValidationError as error:
        raise SettingError(first_problem(error), str(error.errors()[0]["loc"][0])) from None


def with_keys(steps: Sequence[Step], keys: Mapping[str, Any]) -> list[Step]:
    """The steps with some keys changed. In a chain a key names its step, as in `ao-cnn.model`; `name` is the last's."""
    names = step_names(steps)
    changed = [step.settings | step.model_dump(include=set(STEP_KEYS), exclude_none=True) for step in steps]
    for both, value in keys.items():
        name, _, key = both.rpartition(".")
        if name and name not in names:
            raise UsageError(unknown("step", name, names))
        if not name and len(steps) > 1 and key != "name":
            raise UsageError(f"say which step {key!r} is for, as in {names[-1]}.{key}")
        changed[names.index(name) if name else -1][key] = value
    return [step_from(step.processor, each) for step, each in zip(steps, changed, strict=True)]


def step_names(steps: Sequence[Step]) -> list[str]:
    """Each step's own name, or else its processor's, numbered from the second use on."""
    names: list[str] = []
    for step in steps:
        if step.name and step.name in names:
            raise SettingError(f"two steps have the name {step.name!r}", "name")
        stem = step.name or re.sub(r"[^\w-]", "", re.split("[:.]", step.processor)[-1])[:40] or "result"
        numbered = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(steps) + 3))
        names.append(next(name for name in numbered if name not in names and name.lower() != RAW_INPUT))
    return names


def check_trusted(steps: Sequence[Step], trusted: Collection[str]) -> None:
    """Steps that come from a stored scan may name only the code that the user has named too."""
    for step in steps:
        if names_code(step.processor) and step.processor not in trusted:
            raise UsageError(
                f"it was recorded with the processor {step.processor!r:.200}, and code is never loaded because a scan"
                " names it; if you trust it, name it with --processor or in a route"
            )


def load_chain(steps: Sequence[Step], objects: Sequence[ProcessorLike] | None = None) -> list[LoadedStep]:
    """`objects` holds the processors, where a caller gave them and not their names."""
    chain: list[LoadedStep] = []
    for number, (step, name) in enumerate(zip(steps, step_names(steps), strict=True)):
        images = {each.name: place for place, each in enumerate(chain) if each.makes_image}
        if step.input not in (None, RAW_INPUT, *images):
            raise UsageError(f"step {name}: {unknown('input', str(step.input), [RAW_INPUT, *images])}")
        try:
            processor = load_processor(objects[number] if objects else step.processor, step.settings)
            recipe = _recipe(step, processor)
        except RetinadError:
            raise
        except (Exception, SystemExit) as error:
            raise RetinadError(f"processor {step.processor} cannot be loaded: {explain(error)}") from error
        source = images.get(step.input) if step.input else max(images.values(), default=None)
        chain.append(LoadedStep(name, recipe, processor, source))
    return chain


def _recipe(step: Step, processor: Processor[Any]) -> Recipe:
    if processor.output_channels not in (None, *range(1, limits.CHANNELS + 1)):
        raise UsageError(f"processor {step.processor}: output_channels must be from 1 to {limits.CHANNELS}")
    resolved = {
        "settings": to_jsonable_python(processor.settings.model_dump(), fallback=repr),
        "retinad_version": __version__,
        "kind": kind_of(processor),
        **{key: getattr(processor, key) for key in ("device", "model_sha256", "neighbours", "upsample")},
        **({} if step.processor in BUILT_IN else _identity_of_code(step.processor, defining_object(processor))),
    }
    try:
        return Recipe.model_validate(step.model_dump(include={"processor", *STEP_KEYS}) | resolved)
    except ValidationError as error:
        raise UsageError(f"processor {step.processor}: {first_problem(error)}") from None


def _identity_of_code(name: str, defined: Any) -> dict[str, str | None]:
    """The version of the package that holds a lab's code, and the hash of its source file, as far as it has them."""
    sha256 = None
    with suppress(TypeError, OSError):
        sha256 = hashlib.sha256(Path(inspect.getfile(inspect.unwrap(defined))).read_bytes()).hexdigest()
    if not names_code(name):
        package = installed()[name].dist
        return {"code_sha256": sha256, "code_version": package.version if package else None}
    top = sys.modules.get(str(getattr(defined, "__module__", "")).partition(".")[0])
    stated = getattr(top, "__version__", None)
    return {"code_sha256": sha256, "code_version": None if stated is None else str(stated)}
