"""What a TIFF's OME, ImageJ, ScanImage and resolution tags say of its images."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

from retinad.formats.descriptions import as_exported
from retinad.frames import limits
from retinad.frames.geometry import Spacing
from retinad.frames.sequence import Frames

Pitches = tuple[Spacing, float | None]  # in space, and in time

_MICROMETRES = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["um", "micron", "microns", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m"], 1.0
)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
_RESOLUTION_UNITS = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}
FINEST_PRINT_UM = 40.0  # 600 dots an inch and coarser are print settings, not measurements


def _scaled(value: Any, unit: float | None) -> float | None:
    step = float(value or 0) * (unit or 0)
    return step if 0 < step < float("inf") else None


def ome_pitches(pixels: Element) -> Pitches:
    between, down, across = (
        _scaled(pixels.get(f"PhysicalSize{axis}"), _MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "um")))
        for axis in "ZYX"
    )
    return (between, down, across), _scaled(
        pixels.get("TimeIncrement"), _SECONDS.get(pixels.get("TimeIncrementUnit", "s"))
    )


def page_pitches(page: Any) -> Pitches:
    width, height = (1 / dots if dots else 0 for dots in page.resolution)
    if imagej := page.parent.imagej_metadata:
        units = [_MICROMETRES.get(imagej.get(key, imagej.get("unit"))) for key in ("zunit", "yunit", "unit")]
        interval = _scaled(imagej.get("finterval"), _SECONDS.get(imagej.get("tunit", "s")))
        return (_scaled(imagej.get("spacing"), units[0]), _scaled(height, units[1]), _scaled(width, units[2])), interval
    down, across = (_scaled(step, _RESOLUTION_UNITS.get(page.resolutionunit)) for step in (height, width))
    measured = down and across and min(down, across) < FINEST_PRINT_UM
    return ((None, down, across) if measured else (None, None, None)), None


def with_ome_names(frames: Frames, image: Element) -> Frames:
    """With the names of the image and of its channels, and what an export of retinad's says of itself."""
    names = tuple(channel.get("Name", "")[: limits.LABEL_LENGTH] for channel in image.iterfind("{*}Pixels/{*}Channel"))
    if len(set(names) - {""}) == len(names) == frames.geometry.channel_count > 1:
        frames = replace(frames, geometry=replace(frames.geometry, channels=names))
    with suppress(ValueError):
        described = json.loads(image.findtext("{*}Description") or "")
        if isinstance(described, dict) and "recipe" in described:
            frames = as_exported(frames, described)
    return replace(frames, name=image.get("Name", ""))


def interleaved_channels(page: Any) -> int:
    """How many pages in a row make one frame, in a file whose pages are read as they come."""
    if imagej := page.parent.imagej_metadata:
        return int(imagej.get("channels", 1)) if page.samplesperpixel == 1 else 1
    settings = f"{page.description}\n{page.software}"
    if count := re.search(r"state\.acq\.numberOfChannelsSave\s*=\s*(\d+)", settings):
        return int(count[1])
    saved = re.search(r"\bSI\d?\.(?:channelsSave|hChannels\.channelSave)\s*=([^\r\n]*)", settings)
    return len(re.findall(r"\d+", saved[1])) if saved else 1
