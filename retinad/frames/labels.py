"""What describes a scan beside its pixels: flat labels, such as the subject and the eye, and its channels' names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from retinad.frames import limits

LabelValues = dict[str, Any]  # each is text or a number


def _flat(labels: LabelValues) -> LabelValues:
    given = {key: value for key, value in labels.items() if value is not None}
    for key, value in given.items():
        if not isinstance(value, str | int | float) or value != value or value in (float("inf"), float("-inf")):
            raise ValueError(f"the label {key!r:.60} must be text or a finite number; other values belong in meta")
        if not 0 < len(key) <= limits.LABEL_LENGTH >= len(str(value)):
            raise ValueError(f"a label needs a name, and is limited to {limits.LABEL_LENGTH} characters")
    return given


def _listed(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("each channel needs a name of its own")
    return names


Labels = Annotated[LabelValues, Field(max_length=limits.LABELS), AfterValidator(_flat)]
ChannelName = Annotated[str, Field(min_length=1, max_length=limits.LABEL_LENGTH)]
ChannelNames = Annotated[tuple[ChannelName, ...], BeforeValidator(_listed), AfterValidator(_distinct)]


def matches(labels: Mapping[str, Any], wanted: Sequence[tuple[str, str]]) -> bool:
    """Whether each wanted key has one of the values that are typed for it. 7 equals 7.0, but "07" is not "7"."""

    def equals(value: Any, typed: str) -> bool:
        if isinstance(value, str):
            return unicodedata.normalize("NFC", value) == unicodedata.normalize("NFC", typed)
        try:
            return bool(value == float(typed))
        except ValueError:
            return isinstance(value, bool) and str(value).lower() == typed.lower()

    return all(
        key in labels and any(equals(labels[key], typed) for other, typed in wanted if other == key)
        for key, _ in wanted
    )


def detection_of(channel: str) -> Literal["confocal", "split", "other"]:
    """The kind of AO detector that a channel's name tells. A name that tells none is taken for confocal."""
    if re.search(r"split|offset|quad|^sd$", channel, re.IGNORECASE):
        return "split"
    is_other = re.search(r"dark|fluor|non.?confocal|phase|^(df|avg|direct|reflect|icg|af)$", channel, re.IGNORECASE)
    return "other" if is_other else "confocal"
