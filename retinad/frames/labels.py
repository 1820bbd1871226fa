"""What describes a scan beside its pixels: flat labels, such as the subject and the eye, and its channels' names."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from retinad.frames import limits
from retinad.frames.values import as_text

LabelValues = dict[str, Any]  # each is text or a number


def as_labels(labels: Any) -> LabelValues:
    if not isinstance(labels, dict) or len(labels) > limits.LABELS:
        raise ValueError(f"it must be an object of at most {limits.LABELS} labels")
    given = {key: value for key, value in labels.items() if value is not None}
    for key, value in given.items():
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise ValueError(f"the label {key!r:.60} must be text or a finite number; other values belong in meta")
        if not as_text(key, limits.LABEL_LENGTH):
            raise ValueError("a label needs a name")
        as_text(str(value), limits.LABEL_LENGTH)
    return given


def as_channel_names(names: Any) -> tuple[str, ...]:
    """Also from "confocal, split"."""
    listed = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or len(listed) > limits.CHANNELS:
        raise ValueError(f"it must be a list of up to {limits.CHANNELS} names")
    checked = tuple(as_text(name, limits.LABEL_LENGTH) for name in listed)
    if len(set(checked) - {""}) < len(checked):
        raise ValueError("each channel needs a name of its own")
    return checked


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


def detection_of(channel: str) -> Literal["confocal", "split", "other", "auto"]:
    """The kind of AO detector that a channel's name tells. It is "auto" for a name that tells none."""
    if re.search(r"split|offset|quad|^sd$", channel, re.IGNORECASE):
        return "split"
    is_other = re.search(r"dark|fluor|non.?confocal|phase|^(df|avg|direct|reflect|icg|af)$", channel, re.IGNORECASE)
    return "other" if is_other else "confocal" if "confocal" in channel.lower() else "auto"


def detection_for(channel: str) -> str:
    """How to look for cones in a channel."""
    return kind if (kind := detection_of(channel)) != "other" else "auto"


def may_be_confocal(channel: str) -> bool:
    return detection_of(channel) in ("confocal", "auto")
