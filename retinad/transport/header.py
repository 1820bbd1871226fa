"""A message's header. docs/wire-format.md describes each key."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from retinad.errors import InputError
from retinad.frames import limits
from retinad.frames.geometry import Spacing
from retinad.frames.labels import LabelValues, as_channel_names, as_labels
from retinad.frames.values import PastLimit, as_amount, as_flag, as_shape, as_text, as_whole

Reason = Literal["header", "pixels", "limit", "disk", "file"]


class Refusal(InputError):
    """Why frames were not stored. `reason` labels the metric; `retry` says that sending them again may work."""

    def __init__(self, reason: Reason, message: str, retry: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry = retry


@dataclass(frozen=True)
class Header:
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    scan: str | None = None
    index: int | None = None
    count: int | None = None
    run: str | None = None
    modality: str | None = None
    axes: str | None = None
    order: str | None = None
    spacing_um: Spacing | None = None
    interval_s: float | None = None
    labels: LabelValues | None = None
    channels: tuple[str, ...] | None = None
    repeats: int | None = None
    frames_per_volume: int | None = None
    inverted_from: int | None = None
    time: Any = None
    meta: Any = None
    end: bool | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # the keys that retinad does not know


def _as_order(value: Any) -> str:
    if value not in ("C", "F", "c", "f"):
        raise ValueError("it must be 'C' or 'F'")
    return str(value).upper()


def _as_spacing(value: Any) -> tuple[float | None, ...]:
    """0 and null both mean unknown."""
    if not isinstance(value, list) or len(value) not in (2, 3):
        raise ValueError("it must be a list of two or three numbers")
    return tuple(None if pitch is None else as_amount(pitch) for pitch in [None, *value][-3:])


READERS: dict[str, Callable[[Any], Any]] = {
    "dtype": partial(as_text, longest=32),
    "shape": as_shape,
    "scan": as_text,
    "index": partial(as_whole, lowest=0, highest=limits.SCAN_FRAMES - 1),
    "count": partial(as_whole, lowest=0, highest=limits.SCAN_FRAMES),
    "run": as_text,
    "modality": partial(as_text, longest=100),
    "axes": as_text,
    "order": _as_order,
    "spacing_um": _as_spacing,
    "interval_s": as_amount,
    "labels": as_labels,
    "channels": as_channel_names,
    "repeats": partial(as_whole, lowest=1, highest=limits.REPEATS),
    "frames_per_volume": partial(as_whole, lowest=1, highest=limits.SCAN_FRAMES),
    "inverted_from": partial(as_whole, lowest=-1, highest=2**64 - 1),
    "time": lambda value: value,
    "meta": lambda value: value,
    "end": as_flag,
}


def read_header(fields: dict[str, Any]) -> Header:
    known, extra = {}, {}
    for key, value in fields.items():
        if key not in READERS or (key == "channels" and isinstance(value, int)):  # a count of them names none
            extra[key] = value
        elif value is not None:
            try:
                known[key] = READERS[key](value)
            except ValueError as error:
                reason: Reason = "limit" if isinstance(error, PastLimit) else "header"
                raise Refusal(reason, f"in the header, {key} = {value!r:.60}: {error}") from None
    return Header(**known, extra=extra)
