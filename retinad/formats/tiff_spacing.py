"""Pixel spacing and frame period from a TIFF's OME, ImageJ or resolution tags."""

from typing import Any
from xml.etree import ElementTree

from retinad.frames.geometry import Spacing

_MICROMETRES = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["um", "micron", "microns", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m"], 1.0
)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
_RESOLUTION_UNITS = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}
FINEST_PRINT_UM = 40.0  # 600 dots an inch and coarser are print settings, not measurements


def _scaled(value: Any, unit: float | None) -> float | None:
    step = float(value or 0) * (unit or 0)
    return step if 0 < step < float("inf") else None


def read_spacing(tiff: Any, page: Any) -> tuple[Spacing, float | None]:
    if tiff.is_ome and (pixels := ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")) is not None:
        between, down, across = (
            _scaled(pixels.get(f"PhysicalSize{axis}"), _MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "um")))
            for axis in "ZYX"
        )
        interval = _scaled(pixels.get("TimeIncrement"), _SECONDS.get(pixels.get("TimeIncrementUnit", "s")))
        return (between, down, across), interval
    width, height = (1 / dots if dots else 0 for dots in page.resolution)
    if imagej := tiff.imagej_metadata:
        units = [_MICROMETRES.get(imagej.get(key, imagej.get("unit"))) for key in ("zunit", "yunit", "unit")]
        interval = _scaled(imagej.get("finterval"), _SECONDS.get(imagej.get("tunit", "s")))
        return (_scaled(imagej.get("spacing"), units[0]), _scaled(height, units[1]), _scaled(width, units[2])), interval
    down, across = (_scaled(step, _RESOLUTION_UNITS.get(page.resolutionunit)) for step in (height, width))
    measured = down and across and min(down, across) < FINEST_PRINT_UM
    return ((None, down, across) if measured else (None, None, None)), None
