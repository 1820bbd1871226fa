"""TIFF: multi-page, BigTIFF, OME, ImageJ and ScanImage."""

import logging
import struct
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import FileIO
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.base import FileArray, Key, check_whole_read, frames_of
from retinad.formats.grey import through_palette, without_false_colour
from retinad.formats.numbering import grouped
from retinad.formats.options import ReadOptions
from retinad.formats.pictures import oriented
from retinad.formats.sharing import open_buffered, open_unbuffered
from retinad.formats.tiff_checks import (
    DESCRIPTION,
    are_pages_alike,
    check_ome_description,
    check_page_chain,
    check_pixels_are_there,
    is_contiguous,
)
from retinad.formats.tiff_metadata import Pitches, interleaved_channels, ome_pitches, page_pitches, with_ome_names
from retinad.frames import limits
from retinad.frames.axes import FRAME_AXES, name_axes
from retinad.frames.geometry import Geometry, inversion_of
from retinad.frames.indices import Indices
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised here, with the file's name

MOST_CHANNELS = 4  # more than this on a lone channel axis are frames that their writer did not label
DESCRIBED = ("shaped", "ome", "imagej", "lsm", "stk", "fluoview", "sis", "nih", "scanimage")  # these state their axes
ORIENTATION, SOFTWARE, PRIVATE = 274, 305, 32768  # tags


def open_tiff(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    tiff = _open(path, resources)
    if tiff.is_ome and (pointer := ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")) is not None:
        path, tiff = _with_metadata_from(path.with_name(Path(pointer.attrib["MetadataFile"]).name), path, resources)
    check_page_chain(tiff)
    series = _described_series(tiff)
    check_ome_description(tiff, series)
    check_pixels_are_there(tiff, series)
    series = series or _uniform_series(tiff)
    if not series:
        pages = [each for page in tiff.pages for each in (page.aspage(), *(page.aspage().pages or ()))]
        runs = grouped(_originals(pages, pages), _kind_of) if len(pages) > 1 else [pages]
        return [_page_frames(run, options) for run in runs]
    file, found = resources.enter_context(open_unbuffered(path)), []
    if series[0].kind == "ome":
        return _ome_images(path, file, tiff, series, options)
    for alike in grouped(_originals(series, [each.keyframe for each in series]), _series_kind):
        if len(alike) > 1:  # pages that were saved one call at a time
            found.append(replace(_page_frames([each.keyframe for each in alike], options), name=alike[0].name))
        else:
            found.append(replace(_series_frames(file, tiff, alike[0], options), name=alike[0].name))
    return found


def _open(path: Path, resources: ExitStack, **overrides: Any) -> Any:
    """tifffile would guess the pages of an old ScanImage file, and hide which files a Micro-Manager stack is in."""
    file = resources.enter_context(open_buffered(path))
    tiff = resources.enter_context(tifffile.TiffFile(file, is_mmstack=False, is_scanimage=False, **overrides))
    if tiff.is_bigtiff and tiff.pages.first.is_scanimage:
        with suppress(ValueError):  # unless it has the settings that give its axes
            vars(tiff)["is_scanimage"] = bool(tifffile.read_scanimage_metadata(tiff.filehandle)[0])
    return tiff


def _with_metadata_from(holder: Path, path: Path, resources: ExitStack) -> tuple[Path, Any]:
    if not holder.exists() or not holder.stat().st_size:
        raise InputError(f"its description is in {holder.name}, which is empty or not beside it; copy that too")
    if holder.suffix.lower() in (".ome", ".xml"):
        check_whole_read(holder.stat().st_size, holder.name)
        return path, _open(path, resources, omexml=holder.read_text(encoding="utf-8-sig"))
    return holder, _open(holder, resources)


def _described_series(tiff: Any) -> list[Any]:
    """None, if the description does not fit the pages: a part of a split ImageJ stack has the header of the whole."""
    may_say = any(code in (DESCRIPTION, SOFTWARE) or code >= PRIVATE for code in tiff.pages.first.tags.keys())  # noqa: SIM118
    series = tiff.series if may_say and any(getattr(tiff, f"is_{kind}") for kind in DESCRIBED) else []
    fits = all(
        each.kind in DESCRIBED and (is_contiguous(tiff, each) or len(each) * each.keyframe.size == each.size)
        for each in series
    )
    if fits and series and series[0].kind == "imagej":
        fits = len(tiff.pages) * tiff.pages.first.size <= series[0].size
    return series if fits else []


def _uniform_series(tiff: Any) -> list[Any]:
    """A plain stack, which is read faster as one array than page by page."""
    if len(tiff.pages) == 1 or interleaved_channels(tiff.pages.first) > 1 or not are_pages_alike(tiff):
        return []
    return [series for series in tiff.series if series.kind == "uniform"]


def _originals(images: list[Any], pages: list[Any]) -> list[Any]:
    """Without those that the file marks as a reduced copy or a mask."""
    return [image for image, page in zip(images, pages, strict=True) if not (page.is_reduced or page.is_mask)] or images


def _kind_of(page: Any) -> Hashable:
    """What the pages of one scan share. Their compression may differ."""
    colours = page.photometric if page.samplesperpixel == 1 else None
    palette = page.colormap.tobytes() if colours == tifffile.PHOTOMETRIC.PALETTE else None
    pitches = None if page.parent.is_imagej else page_pitches(page)
    return page.shape, page.dtype, colours, palette, page.tags.valueof(ORIENTATION, 1), pitches


def _series_kind(series: Any) -> Hashable:
    is_one_frame = series.size == series.keyframe.size and not (series.axes == "SYX" and series.kind == "shaped")
    return (_kind_of(series.keyframe), series.name) if is_one_frame else id(series)


def _check_decodable(page: Any) -> None:
    check_whole_read(page.nbytes, "a page")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError("retinad cannot decode its kind of compression; save it uncompressed")


class _Pages:
    """Pages as an array that decodes only those asked for."""

    def __init__(self, pages: Sequence[Any], first: Any, shape: tuple[int, ...]) -> None:
        self._pages, self.shape, self.dtype = pages, shape, first.dtype
        _check_decodable(first)
        self._outer = next(axis for axis in range(len(shape)) if prod(shape[axis:]) == first.size)
        self._numbers = np.arange(len(pages)).reshape(shape[: self._outer])

    def __getitem__(self, key: Key) -> Pixels:
        numbers = self._numbers[key[: self._outer]]
        planes = [self._decoded(self._pages[int(number)]) for number in numbers.flat]
        decoded: Any = planes[0] if len(planes) == 1 else np.stack(planes)
        return np.asarray(decoded.reshape(numbers.shape + self.shape[self._outer :])[..., *key[self._outer :]])

    @staticmethod
    def _decoded(page: Any) -> Pixels:
        if not (file := page.parent.filehandle).closed:
            return np.asarray(page.asarray())
        file.open()  # another file of an OME image
        with file:
            return np.asarray(page.asarray())

    def present(self, axes: str) -> Indices:
        """The frames that have all their pages."""
        there: Any = np.array([page is not None for page in self._pages]).reshape(self._numbers.shape)
        outer = axes[: self._outer]
        order = [outer.index(axis) for axis in f"{FRAME_AXES}c" if axis in outer]
        there = there.transpose(order).all(axis=-1) if "c" in outer else there.transpose(order)
        return Indices(np.flatnonzero(there).tolist())


def _page_frames(pages: list[Any], options: ReadOptions) -> Frames:
    """Pages of one kind, in the order of the file."""
    first, channels = pages[0], max(1, interleaved_channels(pages[0]))
    channels = 1 if channels > MOST_CHANNELS and first.parent.is_imagej else channels
    if len(pages) % channels:
        raise cut_short(f"its last frame lacks some of its {channels} channels")
    outer = {axis: size for axis, size in (("z", len(pages) // channels), ("c", channels)) if size > 1}
    own = (
        "zyx" if first.axes == "SYX" and not outer and first.shape[0] > MOST_CHANNELS else first.axes.replace("S", "c")
    )
    spacing_um, interval_s = page_pitches(first)
    if not outer and own == "YX" and not options.axes:  # as each of a folder's thousands of files is
        _check_decodable(first)
        check_frame(first.shape, first.dtype)
        geometry = Geometry(first.shape, first.dtype, None, spacing_um, interval_s)
        return _as_shown(Frames(geometry, 1, lambda _: first.asarray(), stacked=False), first)
    array = _Pages(pages, first, (*outer.values(), *first.shape))
    axes = name_axes(array.shape, options.axes or "".join(outer) + own)
    return _as_shown(frames_of(array, axes, spacing_um=spacing_um, interval_s=interval_s), first)


def _series_frames(
    file: FileIO, tiff: Any, series: Any, options: ReadOptions, pitches: Pitches | None = None
) -> Frames:
    axes = name_axes(series.shape, options.axes or _axes(tiff, series))
    spacing_um, interval_s = pitches or page_pitches(series.keyframe)
    video = True if "T" in series.axes else False if "Z" in series.axes and spacing_um[0] else None
    described: dict[str, Any] = {"video": video, "spacing_um": spacing_um, "interval_s": interval_s}
    if is_contiguous(tiff, series):
        array = FileArray(file, series.dataoffset, series.shape, series.dtype.newbyteorder(tiff.byteorder))
        return _as_shown(array.frames(axes, **described), series.keyframe)
    pages = _Pages(list(series), series.keyframe, series.shape)
    frames = frames_of(pages, axes, **described)
    return _as_shown(frames.having(pages.present(axes)) if None in series.pages else frames, series.keyframe)


def _ome_images(path: Path, file: FileIO, tiff: Any, series: list[Any], options: ReadOptions) -> list[Frames]:
    """An image may be spread over files. The frames of one that is not there are missing."""
    root = ElementTree.fromstring(tiff.ome_metadata)
    names = {each.text: each.get("FileName", path.name) for each in root.iterfind(".//{*}TiffData/{*}UUID")}
    names |= {own: path.name} if (own := root.get("UUID")) in names else {}
    files = tuple(path.parent / name for name in dict.fromkeys(names.values())) if len(names) > 1 else ()
    if not files and any(None in each.pages for each in series):
        raise cut_short("a page that its header names is not there")
    for other in files:
        if other != path and other.exists() and other.stat().st_size:
            try:
                with ExitStack() as resources:
                    check_page_chain(_open(other, resources))
            except (InputError, ValueError, struct.error):
                raise cut_short(f"{other.name}, which holds a part of its image, breaks off") from None
    images, found = iter(root.findall("{*}Image")[: limits.SCAN_FRAMES]), []
    for each in series:  # tifffile leaves out an image that has no pixels
        image = next(image for image in images if _describes(image, each))
        pitches = ome_pitches(image.findall("{*}Pixels")[0])
        found.append(replace(with_ome_names(_series_frames(file, tiff, each, options, pitches), image), files=files))
    return _originals(found, [each.keyframe for each in series])


def _describes(image: ElementTree.Element, series: Any) -> bool:
    pixels = image.findall("{*}Pixels")[0]
    is_named = not image.get("Name") or image.get("Name") == series.name
    return bool(is_named and prod(int(pixels.attrib[f"Size{axis}"]) for axis in "XYZCT") == series.size)


def _axes(tiff: Any, series: Any) -> str | None:
    """None, if only the shape tells."""
    labels: str = series.axes
    # tifffile saves an unlabelled stack of 3 or 4 frames as planar RGB, and others as channels in ImageJ and OME files.
    unlabelled = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[tiff.series.index(series)]
    if (labels == "SYX" and unlabelled) or (labels in ("CYX", "SYX") and series.shape[0] > MOST_CHANNELS):
        return "zyx"
    if unlabelled and series.keyframe.samplesperpixel == 1:
        return None if series.ndim <= 4 else "tzcyx"
    channel = "S" if "S" in labels else "C"
    others = "".join(label for label in labels if label not in "YX" + channel)
    for_frames = iter("zt" if others == "ZT" else "tz" if len(others) > 1 else "z")
    return "".join("c" if label == channel else label if label in "YX" else next(for_frames, "?") for label in labels)


def _as_shown(frames: Frames, page: Any) -> Frames:
    """With what the page says of its colours and its orientation."""
    frames = replace(frames, preallocatable=page.compression == tifffile.COMPRESSION.NONE)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not page.parent.is_imagej:  # ImageJ's are for display
        frames = through_palette(frames, page.colormap)
    elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        inverted_from = inversion_of(frames.geometry.dtype, page.bitspersample)
        frames = replace(frames, geometry=replace(frames.geometry, inverted_from=inverted_from))
    elif page.samplesperpixel > 1:
        frames = without_false_colour(frames)
    return oriented(frames, int(page.tags.valueof(ORIENTATION, 1)))
