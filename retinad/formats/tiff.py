"""TIFF: multi-page, BigTIFF, OME and ImageJ."""

import logging
import struct
from bisect import bisect_right
from contextlib import ExitStack
from dataclasses import replace
from io import FileIO
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.base import FileArray, Key, check_whole_read, frames_of
from retinad.formats.grey import without_false_colour
from retinad.formats.options import ReadOptions
from retinad.formats.tiff_spacing import read_spacing
from retinad.frames.axes import name_axes
from retinad.frames.sequence import Frames

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised here, with the file's name

MOST_CHANNELS = 4  # more than this on a lone channel axis are frames that their writer did not label
THUMBNAIL_SHARE = 0.25


def open_tiff(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    tiff, file = resources.enter_context(tifffile.TiffFile(path)), resources.enter_context(FileIO(path))
    _check_page_chain(tiff)
    _check_pixels_are_there(tiff)
    largest = max(series.keyframe.size for series in tiff.series)
    parts = [
        _series_frames(file, tiff, series, options)
        for series in tiff.series
        if series.keyframe.size > THUMBNAIL_SHARE * largest
    ]
    frames = _joined(parts)
    keyframe = max((series.keyframe for series in tiff.series), key=lambda page: page.size)
    if keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE and not tiff.is_imagej:  # ImageJ's palettes are for display
        return without_false_colour(_through_palette(frames, keyframe.colormap))
    return without_false_colour(frames) if keyframe.samplesperpixel > 1 else frames


def _check_page_chain(tiff: Any) -> None:
    """tifffile reads a broken chain of pages as a shorter file. Only a stray link into the pixels is harmless."""
    last = tiff.pages[len(tiff.pages) - 1].aspage()
    if not last.dataoffsets:
        raise cut_short(f"page {len(tiff.pages)} has no pixels")
    layout, file = tiff.tiff, tiff.filehandle
    file.seek(last.offset)
    (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    file.seek(tags * layout.tagsize, 1)
    (link,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
    if link and link >= _end_of_pixels(last):
        raise cut_short(f"its pages break off after page {len(tiff.pages)}")


def _end_of_pixels(page: Any) -> int:
    return int(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))


def _check_pixels_are_there(tiff: Any) -> None:
    first, last = tiff.pages.first, tiff.pages[len(tiff.pages) - 1].aspage()
    found = sum(series.size for series in tiff.series)
    promised = max(
        (tiff.imagej_metadata or {}).get("images", 1) * first.size,
        prod(tifffile.tifffile.shaped_description_metadata(first.shaped_description)["shape"])
        if first.is_shaped
        else 0,
    )
    ends = [_end_of_pixels(last), last.offset]
    ends += [series.dataoffset + series.nbytes for series in tiff.series if series.dataoffset is not None]
    if found < promised or max(ends) > tiff.filehandle.size:
        raise cut_short("it holds fewer pixels than its header says")
    ends += [tag.valueoffset + tag.valuebytecount for page in (first, last) for tag in page.tags]
    if not first.subifds and tiff.filehandle.size - max(ends) >= max(first.nbytes, 1024):
        raise cut_short("it holds more pixels than its header says")


class _Pages:
    """A series as an array that decodes only the pages asked for."""

    def __init__(self, series: Any) -> None:
        self._series, self.shape, self.dtype = series, series.shape, series.dtype
        check_whole_read(series.keyframe.nbytes, "a page")
        self._outer = next(axis for axis in range(len(self.shape)) if prod(self.shape[axis:]) == series.keyframe.size)
        self._numbers = np.arange(len(series)).reshape(self.shape[: self._outer])

    def __getitem__(self, key: Key) -> Pixels:
        numbers = self._numbers[key[: self._outer]]
        pages = [self._series[int(number)] for number in numbers.flat]
        if any(page is None for page in pages):
            raise cut_short("a page that its header names is not there")
        decoded: Any = pages[0].asarray() if len(pages) == 1 else np.stack([page.asarray() for page in pages])
        return np.asarray(decoded.reshape(numbers.shape + self.shape[self._outer :])[..., *key[self._outer :]])


def _series_frames(file: FileIO, tiff: Any, series: Any, options: ReadOptions) -> Frames:
    axes = name_axes(series.shape, options.axes or _axes(tiff, series))
    spacing_um, interval_s = read_spacing(tiff, series.keyframe)
    video = True if "T" in series.axes else False if "Z" in series.axes and spacing_um[0] else None
    described: dict[str, Any] = {"video": video, "spacing_um": spacing_um, "interval_s": interval_s}
    if series.dataoffset is None or series.keyframe.parent is not tiff:
        return frames_of(_Pages(series), axes, **described)
    return FileArray(file, series.dataoffset, series.shape, series.dtype.newbyteorder(tiff.byteorder)).frames(
        axes, **described
    )


def _axes(tiff: Any, series: Any) -> str:
    labels: str = series.axes
    # tifffile saves an unlabelled stack of 3 or 4 frames as planar RGB, and others as channels in ImageJ and OME files.
    unlabelled = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
    if (labels == "SYX" and unlabelled) or (labels in ("CYX", "SYX") and series.shape[0] > MOST_CHANNELS):
        return "zyx"
    if unlabelled and series.keyframe.samplesperpixel == 1:
        return {2: "yx", 3: "zyx", 4: "zyxc" if series.shape[-1] == 1 else "zcyx"}.get(series.ndim, "tzcyx")
    channel = "S" if "S" in labels else "C"
    others = "".join(label for label in labels if label not in "YX" + channel)
    for_frames = iter("zt" if others == "ZT" else "tz" if len(others) > 1 else "z")
    return "".join("c" if label == channel else label if label in "YX" else next(for_frames, "?") for label in labels)


def _joined(parts: list[Frames]) -> Frames:
    """Pages that were saved one call at a time are series of their own."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        if (part.geometry.shape, part.geometry.dtype) != (first.geometry.shape, first.geometry.dtype):
            kinds = " and ".join(f"{each.geometry.shape} {each.geometry.dtype}" for each in (first, part))
            raise InputError(f"it holds images of different kinds, {kinds}; save each kind in a file of its own")
    starts = [0, *accumulate(map(len, parts))]

    def read(index: int) -> Pixels:
        number = bisect_right(starts, index) - 1
        return parts[number].read(index - starts[number])

    return Frames(first.geometry, starts[-1], read)


def _through_palette(frames: Frames, colormap: Any) -> Frames:
    palette = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
    geometry = replace(frames.geometry, shape=(3, *frames.geometry.shape), dtype=palette.dtype)
    return replace(frames, geometry=geometry, read=lambda index: palette[:, frames.read(index)])
