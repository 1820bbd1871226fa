"""DICOM, single- and multi-frame. Only the pixels and their spacing are read; nothing about the patient is."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.utils import iter_pixels

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.base import in_sequence
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.frames.geometry import Geometry, Spacing
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames


def open_dicom(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise InputError("it holds no image")
    check_frame((header.Rows, header.Columns), np.dtype(np.uint16))
    length = int(header.get("NumberOfFrames") or 1)

    def start_at(index: int) -> Iterator[Pixels]:
        frames = iter_pixels(path, indices=range(index, length) if index else None)
        return (frame if frame.ndim == 2 else frame.transpose(2, 0, 1) for frame in frames)

    read = in_sequence(start_at)
    try:
        last = read(length - 1)
    except (ValueError, EOFError, AttributeError):
        raise cut_short(f"frame {length - 1} is not there") from None
    interval_s = float(header.get("FrameTime") or 0) / 1000 or None
    geometry = Geometry(last.shape, last.dtype.newbyteorder("="), None, _spacing(header), interval_s)
    return without_false_colour(Frames(geometry, length, read, stacked=length > 1))


def _spacing(header: Any) -> Spacing:
    """Ophthalmic tomography keeps its spacing in the functional groups."""
    holders = [header]
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in list(header.get(name) or [])[:1]:
            holders += group.get("PixelMeasuresSequence") or []

    def first(*keywords: str) -> Any:
        return next((value for keyword in keywords for holder in holders if (value := holder.get(keyword))), None)

    millimetres = [first("SpacingBetweenSlices", "SliceThickness"), *(first("PixelSpacing") or (None, None))]
    between, down, across = (abs(float(step or 0)) * 1000 or None for step in millimetres)
    return between, down, across
