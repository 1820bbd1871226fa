"""The wire format: an optional topic, a JSON header, then the pixels. docs/wire-format.md describes it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.frames import limits
from retinad.frames.axes import FRAME_AXES, as_stack, frame_count, frame_shape, name_axes, parse_dtype
from retinad.frames.geometry import UNKNOWN_SPACING, Geometry
from retinad.frames.limits import check_frame
from retinad.transport.header import Header, Refusal, read_header

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
Part = bytes | memoryview


@dataclass(frozen=True)
class Message:
    header: Header
    frames: Pixels | None = None  # a stack of frames; None in a bare end message
    geometry: Geometry | None = None
    grey_from_colour: bool = False  # a colour picture whose channels were equal

    @property
    def stated(self) -> dict[str, Any]:
        """What this message says of its whole scan. A scan of which any of it is untrue is another scan."""
        header, geometry = self.header, self.geometry
        said: dict[str, Any] = {"labels": header.labels}
        if geometry:
            said |= geometry.attributes | {"frame": (geometry.shape, geometry.dtype)}
            said["repeats"] = geometry.repeats if geometry.repeats > 1 else header.repeats
        return {key: value for key, value in said.items() if value}


def split(parts: Sequence[Part]) -> tuple[str, dict[str, Any], Part]:
    """A message's topic, header fields and pixel bytes."""
    if not 1 <= len(parts) <= 3:
        raise Refusal(
            "header", f"a message has a topic (optional), a header and pixels, but this has {len(parts)} parts"
        )
    has_topic = len(parts) == 3 or (len(parts) == 2 and not _opens_object(parts[0]) and _opens_object(parts[1]))
    header, *pixels = parts[has_topic:]
    if len(header) > limits.HEADER_BYTES:
        raise Refusal("limit", f"a header of {len(header)} bytes is past the limit of {limits.HEADER_BYTES}")
    try:
        fields = json.loads(bytes(header).rstrip(b"\0"))
    except (ValueError, RecursionError) as error:
        raise Refusal("header", f"the header is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Refusal("header", "the header is not a JSON object")
    if _is_deeper(fields, limits.HEADER_DEPTH):
        raise Refusal("limit", f"the header is nested past the limit of {limits.HEADER_DEPTH} levels")
    topic = bytes(parts[0][:200]).decode(errors="backslashreplace") if has_topic else ""
    return topic, fields, pixels[0] if pixels else b""


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return not levels or any(
        _is_deeper(item, levels - 1) for item in (value.values() if isinstance(value, dict) else value)
    )


def _opens_object(part: Part) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*\{\s*["}]', part[:256]) is not None


def decode(fields: dict[str, Any], pixels: Part) -> Message:
    """Check a header against its pixels, and view them as frames. Raises Refusal."""
    header = read_header(fields)
    if header.end and not len(pixels):
        return Message(header)
    try:
        return _decode_frames(header, pixels)
    except Refusal:
        raise
    except InputError as error:
        raise Refusal("pixels", str(error)) from None


def _decode_frames(header: Header, pixels: Part) -> Message:
    grey_from_colour = False
    if header.dtype is None and header.shape is None and pixels[:2] in (b"\xff\xd8", b"\x89P"):
        from retinad.frames.pictures import decode_picture, plain_channels

        picture = decode_picture(bytes(pixels))
        array = picture if len(header.channels or ()) == len(picture) > 1 else picture[plain_channels([picture])]
        axes, grey_from_colour = "cyx"[-array.ndim :], picture.ndim > array.ndim
    else:
        array, axes = _view(header, pixels)
    frames = as_stack(array, axes)
    if (header.index or 0) + len(frames) > limits.SCAN_FRAMES:
        raise Refusal("limit", f"the last index is past the limit of {limits.SCAN_FRAMES} frames in a scan")
    video = None
    if header.axes and set(FRAME_AXES) & set(axes):
        video = "z" not in axes or ("t" in axes and array.shape[axes.index("z")] == 1)
    spacing_um = header.spacing_um or UNKNOWN_SPACING
    geometry = Geometry(frames.shape[1:], frames.dtype.newbyteorder("="), video, spacing_um, header.interval_s)
    geometry = geometry.arranged_as(array.shape, axes).described(
        header.channels, header.repeats, header.frames_per_volume, header.inverted_from
    )
    return Message(header, frames, geometry, grey_from_colour)


def _view(header: Header, pixels: Part) -> tuple[Pixels, str]:
    shape = header.shape
    if header.dtype is None or shape is None:
        raise Refusal("header", f"the header has no {'dtype' if header.dtype is None else 'shape'}")
    dtype = parse_dtype(header.dtype)
    axes = name_axes(shape, header.axes)
    check_frame(frame_shape(shape, axes), dtype)
    if min(shape) < 1:
        raise InputError(f"shape {shape} has no pixels")
    if frame_count(shape, axes) > limits.MESSAGE_FRAMES or prod(shape) * dtype.itemsize > limits.MESSAGE_BYTES:
        raise Refusal(
            "limit",
            f"shape {shape} is past the limit of {limits.MESSAGE_FRAMES} frames"
            f" and {limits.MESSAGE_BYTES // limits.MIB} MiB in a message",
        )
    if len(pixels) != prod(shape) * dtype.itemsize:
        raise InputError(f"shape {shape} of {dtype.name} takes {prod(shape) * dtype.itemsize} bytes, not {len(pixels)}")
    return np.frombuffer(pixels, dtype).reshape(shape, order="F" if header.order == "F" else "C"), axes


def encode(array: Pixels, fields: dict[str, Any]) -> list[bytes]:
    """The header and a copy of the pixels, so that the caller may reuse its buffer."""
    return [encode_header({**fields, "dtype": array.dtype.str, "shape": array.shape}), array.tobytes()]


def encode_header(fields: dict[str, Any]) -> bytes:
    return json.dumps({key: value for key, value in fields.items() if value is not None}, default=_plain).encode()


def _plain(value: Any) -> Any:
    """Let NumPy's numbers and arrays, dates and paths into a header."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def echo_of(fields: dict[str, Any]) -> dict[str, Any]:
    """The part of a header that its answer repeats."""
    if "scan" not in fields:
        return {}
    return {key: fields[key] for key in ("scan", "index", "end") if not isinstance(fields.get(key, []), list | dict)}


def answer(echo: dict[str, Any], refusal: Refusal | None) -> bytes:
    if refusal:
        return json.dumps({"ok": False, **echo, "error": str(refusal), "retry": refusal.retry}).encode()
    return json.dumps({"ok": True, **echo}).encode() if echo else b"OK"
