"""DICOM, single- and multi-frame. The pixels, their geometry and the eye are read; nothing about the patient is."""

import hashlib
import logging
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import BufferedReader, BytesIO
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.datadict import tag_for_keyword
from pydicom.filereader import read_dataset
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short, damaged
from retinad.formats import dicom_codecs
from retinad.formats.base import FileArray, check_whole_read
from retinad.formats.grey import through_palette, without_false_colour
from retinad.formats.numbering import grouped
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import open_buffered
from retinad.formats.slices import arranged
from retinad.frames import limits
from retinad.frames.geometry import Geometry, inversion_of
from retinad.frames.indices import Indices
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames, Slot

logging.getLogger("pydicom").setLevel(logging.CRITICAL)  # its remarks on a file may quote the patient's name
warnings.filterwarnings("ignore", module="pydicom")

EYES = {"R": "OD", "L": "OS", "B": "OU"}
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
META_BYTES = 1024  # within which a file names its compression
PLUGIN = "retinad"
_SYNTAXES = {(True, True): uid.ImplicitVRLittleEndian, (False, True): uid.ExplicitVRLittleEndian}

for _syntax in dicom_codecs.DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(PLUGIN, (dicom_codecs.__name__, "decode_frame"))


def _value(dataset: Any, keyword: str) -> Any:
    """`dataset.get` is slow to find that there is none, which is the usual answer."""
    tag = tag_for_keyword(keyword)
    return dataset[tag].value if tag in dataset.keys() else None  # noqa: SIM118


class _Tags:
    """What is said of one frame: in its own functional groups, in the shared ones, or of the whole file."""

    def __init__(self, header: Any, frame: int) -> None:
        own, shared = (_value(header, f"{which}FunctionalGroupsSequence") or () for which in ("PerFrame", "Shared"))
        self._header, self._groups = (
            header,
            [groups[at] for groups, at in ((own, frame), (shared, 0)) if at < len(groups)],
        )

    def get(self, group: str, keyword: str) -> Any:
        holders = [items[0] for each in self._groups if (items := _value(each, f"{group}Sequence"))]
        for holder in (*holders, self._header):
            if (value := _value(holder, keyword)) is not None and value != "":
                return value
        return None

    def numbers(self, group: str, keyword: str) -> tuple[float, ...]:
        """None of them, unless all are proper."""
        if (given := self.get(group, keyword)) is None:
            return ()
        try:
            values = np.array(given, float, ndmin=1)
        except ValueError:
            return ()
        return tuple(values.tolist()) if np.isfinite(values).all() else ()

    def eye(self) -> str | None:
        sides = (self.get("FrameAnatomy", keyword) for keyword in ("FrameLaterality", "ImageLaterality", "Laterality"))
        return next((EYES[side] for side in map(str, sides) if side in EYES), None)

    def slot(self, series: str, number: int | None) -> Slot:
        position = self.numbers("PlanePosition", "ImagePositionPatient")
        return Slot(series, number, position, self.numbers("PlaneOrientation", "ImageOrientationPatient"))


def open_dicom(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    file = resources.enter_context(open_buffered(path))
    _check_deflated_size(file)
    header = pydicom.dcmread(file, defer_size=1024, force=True)  # old files have no preamble
    if not (keyword := next((each for each in PIXEL_KEYWORDS if each in header), None)):
        kind = header.file_meta.get("MediaStorageSOPClassUID") or _value(header, "SOPClassUID")
        if "Rows" in header or (kind and "Image" in kind.name):
            raise cut_short("it ends before its pixels")
        if not kind or not header:
            raise damaged("DICOM")
        return []
    length = int(_value(header, "NumberOfFrames") or 1)
    if length > 1 and length > min(limits.SCAN_FRAMES, path.stat().st_size * 1024):
        raise InputError(f"its header counts {length} frames, which is past the limit")
    frames = _all_frames(header, keyword, file, length)
    tags = [
        _Tags(header, frame) for frame in range(length if _value(header, "PerFrameFunctionalGroupsSequence") else 1)
    ]
    if series := _value(header, "ConcatenationUID") or (
        length == 1 and (_value(header, "SeriesInstanceUID") or "none")
    ):
        first = _value(header, "ConcatenationFrameOffsetNumber") if _value(header, "ConcatenationUID") else None
        first = next(map(int, tags[0].numbers("", "InstanceNumber")), None) if first is None else first
        # An anonymiser may give many patients one UID, and a real one leads back to its patient.
        digest = hashlib.sha256(f"{series} {_value(header, 'PatientID')}".encode()).hexdigest()[:16]
        numbers = [None if first is None else first + frame for frame in range(length)]
        slots = tuple(tags[frame % len(tags)].slot(digest, number) for frame, number in enumerate(numbers))
        is_placed = series != "none" or first is not None or slots[0].position_mm
        return [replace(_described(frames, header, tags[0]), slots=slots if is_placed else ())]
    if len(tags) == 1:
        return [_described(frames, header, tags[0])]
    stacks = grouped(range(length), lambda frame: (tags[frame].eye(), tags[frame].get("FrameContent", "StackID")))
    stacks = [list(range(length))] if len(stacks) == length and len({each.eye() for each in tags}) == 1 else stacks
    return [_stack(_described(frames, header, tags[stack[0]]), {at: tags[at] for at in stack}) for stack in stacks]


def _check_deflated_size(file: BufferedReader) -> None:
    """pydicom inflates a whole file before it reads any of it."""
    start = file.read(META_BYTES)
    file.seek(0)
    if uid.DeflatedExplicitVRLittleEndian.encode() in start and start[128:132] == b"DICM":
        file.seek(144 + int.from_bytes(start[140:144], "little"))  # past the meta information, by its stated length
        with suppress(zlib.error):  # then pydicom finds the cause
            inflated = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(limits.MIB), limits.MIB))
            tags = read_dataset(inflated, False, True, stop_when=lambda tag, *_: tag.group > 0x28)
            sizes = (tags.get(key) or 1 for key in ("NumberOfFrames", "Rows", "Columns", "SamplesPerPixel"))
            check_whole_read(prod(sizes) * tags.get("BitsAllocated", 8) // 8, "its deflated image")
        file.seek(0)


def _described(frames: Frames, header: Any, tags: _Tags) -> Frames:
    """A slice's thickness is not the pitch, and the time of a frame does not make a volume a video."""
    in_plane = tags.numbers("PixelMeasures", "PixelSpacing")
    pitches = (*(tags.numbers("PixelMeasures", "SpacingBetweenSlices") or (0,))[:1], *(in_plane * 2 or (0, 0))[:2])
    between, down, across = (round(abs(pitch) * 1000, 9) or None for pitch in pitches)
    interval_s = next(iter(tags.numbers("", "FrameTime")), 0) / 1000 or None
    is_tomography = (
        _value(header, "Modality") == "OPT" or _value(header, "SOPClassUID") == uid.OphthalmicTomographyImageStorage
    )
    video = False if interval_s and (between or is_tomography) else None
    geometry = replace(frames.geometry, video=video, spacing_um=(between, down, across), interval_s=interval_s)
    return replace(frames, geometry=geometry, labels={"eye": eye} if (eye := tags.eye()) else {})


def _stack(frames: Frames, tags: dict[int, _Tags]) -> Frames:
    """Some frames of a file, in the order of their positions."""
    numbers = [each.get("FrameContent", "InStackPositionNumber") for each in tags.values()]
    numbers = numbers if len(set(numbers) - {None}) == len(tags) else list(range(len(tags)))
    order = arranged([each.slot("", at) for each, at in zip(tags.values(), numbers, strict=True)], frames.geometry)
    assert order is not None
    stored = dict(zip(order[0], tags, strict=True))
    placed = replace(frames, geometry=order[1], length=max(stored) + 1, read=lambda index: frames.read(stored[index]))
    return placed.having(Indices(stored))


def _all_frames(header: Any, keyword: str, file: BufferedReader, length: int) -> Frames:
    """As they lie in the file."""
    samples = _value(header, "SamplesPerPixel") or 1
    *sides, bits = (int(_value(header, each)) for each in ("Rows", "Columns", "BitsAllocated"))
    check_frame((samples, *sides), np.dtype(f"u{max(1, bits // 8)}"))
    syntax = header.file_meta.get("TransferSyntaxUID") or _SYNTAXES.get(
        header.original_encoding, uid.ExplicitVRBigEndian
    )
    is_plain = syntax in _SYNTAXES.values() and keyword == "PixelData" and samples == 1 and bits in (8, 16)
    read = (
        _plain_reader(header, file, (length, *sides), bits)
        if is_plain
        else _reader(header, keyword, file, length, syntax)
    )
    try:
        last = read(length - 1)
    except (ValueError, EOFError, IndexError):
        raise cut_short(f"frame {length - 1} is not there") from None
    geometry = Geometry(last.shape, last.dtype.newbyteorder("="))
    if (photometric := _value(header, "PhotometricInterpretation")) == "MONOCHROME1":
        geometry = replace(geometry, inverted_from=inversion_of(geometry.dtype, _value(header, "BitsStored")))
    frames = Frames(
        geometry,
        length,
        lambda index: last if index == length - 1 else read(index),
        stacked=length > 1,
        preallocatable=not (syntax.is_encapsulated or syntax.is_deflated),
    )
    if photometric == "PALETTE COLOR":
        codes = np.arange(256**last.itemsize, dtype=f"u{last.itemsize}")
        return through_palette(frames, np.ascontiguousarray(apply_color_lut(codes, header).T[:3]))
    return without_false_colour(frames)


def _plain_reader(header: Any, file: BufferedReader, shape: tuple[int, ...], bits: int) -> Callable[[int], Pixels]:
    """pydicom takes longer to set up its decoder than a slice takes to read."""
    dtype = np.dtype(f"<{'ui'[_value(header, 'PixelRepresentation')]}{bits // 8}")
    element = header.get_item("PixelData", keep_deferred=True)
    if element.length < prod(shape) * dtype.itemsize:
        raise cut_short(f"frame {shape[0] - 1} is not there")
    array, unused = FileArray(file, element.value_tell, shape, dtype), max(0, bits - _value(header, "BitsStored"))

    def read(index: int) -> Pixels:
        frame: Pixels = array[(slice(index, index + 1),)][0]
        return frame << unused >> unused if unused else frame

    return read


def _reader(header: Any, keyword: str, file: BufferedReader, length: int, syntax: uid.UID) -> Callable[[int], Pixels]:
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        decoder = None
    if decoder is None or not decoder.is_available:
        raise InputError(f"retinad cannot decode its compression, {syntax.name}; export it uncompressed")
    element = header.get_item(keyword, keep_deferred=True)
    settings: Any = as_pixel_options(
        header, pixel_keyword=keyword, pixel_vr=element.VR or "OW", number_of_frames=length
    )
    if syntax in dicom_codecs.DECODER_DEPENDENCIES:
        settings["decoding_plugin"] = PLUGIN
    start = element.value_tell
    if syntax.is_deflated:
        file, start = BufferedReader(BytesIO(header[keyword].value)), 0
    fragments: list[int] = []
    if syntax.is_encapsulated:
        file.seek(start)
        encaps.parse_basic_offsets(file)
        fragments = encaps.parse_fragments(file)[1]

    def read(index: int) -> Pixels:
        if len(fragments) == length:  # or else pydicom would search for each frame from the start
            file.seek(fragments[index])
            alone = encaps.encapsulate([next(encaps.generate_fragments(file))])
            frame, _ = decoder.as_array(alone, index=0, **settings | {"number_of_frames": 1, "extended_offsets": None})
        else:
            file.seek(start)
            frame, _ = decoder.as_array(file, index=index, **settings)
        return frame if frame.ndim == 2 else frame.transpose(2, 0, 1)

    return read
