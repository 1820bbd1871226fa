"""What is said of a file from outside: by the read options, by its path, and by a JSON file beside it."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from retinad.errors import InputError, cause_of
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import read_whole
from retinad.frames import limits
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues, as_labels
from retinad.frames.sequence import Frames
from retinad.settings import SettingError, Settings, parse

CHANNEL_GROUP = "channel"  # the group of a pattern that names a file's one channel, and is no label
_OPTIONS = ("axes", "channels", "repeats", "frames_per_volume")
_USUAL_LABELS = {"subject", "eye", "location"}


class _Labelled(Settings):
    labels: Annotated[LabelValues, BeforeValidator(as_labels)]


@dataclass(frozen=True)
class Description:
    options: ReadOptions
    labels: LabelValues

    def applied_to(self, frames: Frames) -> Frames:
        options = self.options
        if not (self.labels or options.channels or options.repeats or options.frames_per_volume):
            return frames
        geometry = frames.geometry.described(options.channels, options.repeats, options.frames_per_volume)
        return replace(frames, geometry=geometry, labels=frames.labels | self.labels)


def as_exported(frames: Frames, described: dict[str, Any]) -> Frames:
    """An export of retinad's names its labels and its missing frames, which would otherwise be taken for black ones."""
    gaps = Indices.from_ranges(described.get("missing") or ())
    frames = frames.having(Indices.from_ranges(gaps.gaps(len(frames)))) if 0 < gaps.stop <= len(frames) else frames
    if len(names := described.get("channels") or ()) == frames.geometry.channel_count:
        frames = replace(frames, geometry=replace(frames.geometry, channels=tuple(names)))
    return replace(frames, labels=_Labelled(labels=described.get("labels") or {}).labels)


def sidecar_names(name: str) -> list[str]:
    """For v1.ome.tif: v1.json, v1.ome.json and v1.ome.tif.json."""
    stem = name.rpartition(".")[0] or name
    return [f"{each}.json" for each in dict.fromkeys([stem.removesuffix(".ome"), stem, name])]


def groups_in(shown_path: str, options: ReadOptions) -> dict[str, str]:
    """The named groups that the pattern finds in a path."""
    found = re.search(options.pattern, shown_path) if options.pattern else None
    return (
        {key: os.fsencode(value).decode(errors="backslashreplace") for key, value in found.groupdict().items() if value}
        if found
        else {}
    )


def describe(path: Path, options: ReadOptions, shown_path: str | None = None) -> Description:
    """A file's own JSON overrides its folder's, which overrides the pattern. That is matched against `shown_path`."""
    labels: LabelValues = groups_in(shown_path or path.as_posix(), options)
    if channel := labels.pop(CHANNEL_GROUP, None):
        options = options.model_copy(update={"channels": (channel,)})
    folder = os.path.dirname(path.absolute())  # noqa: PTH120
    beside = [f"{folder}.json", *(f"{folder}{os.sep}{name}" for name in sidecar_names(path.name))]
    for sidecar in map(Path, (name for name in beside if os.access(name, os.F_OK) and os.path.isfile(name))):  # noqa: PTH113
        try:
            stated, more = _read_sidecar(sidecar)
            checked = parse(ReadOptions, stated, str(sidecar))
            options = options.model_copy(update={key: getattr(checked, key) for key in stated})
            labels |= parse(_Labelled, {"labels": more}, str(sidecar)).labels
        except SettingError as error:
            raise InputError(str(error)) from None
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"the labels in {sidecar} are not valid JSON at {place}; mend or remove it") from None
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read the labels in {sidecar}: {cause_of(error)}") from None
    return Description(options, labels)


def _read_sidecar(path: Path) -> tuple[dict[str, Any], Any]:
    """Its read options and its labels. A JSON file that a rig saves for its own ends has neither."""
    fields = json.loads(read_whole(path)) if path.stat().st_size <= limits.HEADER_BYTES else None
    if not isinstance(fields, dict):
        return {}, {}
    others = {key: value for key, value in fields.items() if key not in _OPTIONS}
    if "labels" in fields:
        labels = fields["labels"] or {}
    elif _USUAL_LABELS & {key.lower() for key in others}:
        labels = {key: value for key, value in others.items() if not isinstance(value, dict | list)}
    elif others:
        return {}, {}
    else:
        labels = {}
    stated = {key: fields[key] for key in _OPTIONS if key in fields}
    if isinstance(stated.get("channels"), int):  # how many there are, which the file says too
        del stated["channels"]
    return stated, labels
