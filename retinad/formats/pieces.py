"""Put together the scans that are spread over the files of a folder: numbered pictures, and DICOM slices."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.formats.base import in_sequence
from retinad.formats.descriptions import describe
from retinad.formats.files import named, open_pixels
from retinad.formats.names import natural_order
from retinad.formats.numbering import grouped, numbered_series, series_name
from retinad.formats.options import ReadOptions
from retinad.formats.slices import arranged
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.labels import LabelValues
from retinad.frames.sequence import Frames, Slot


@dataclass(frozen=True, eq=False)
class Piece:
    """A file that may be only a part of its scan."""

    path: Path
    geometry: Geometry
    labels: LabelValues
    slots: tuple[Slot, ...] = ()
    pixels: Pixels | None = None  # of its one frame, if they were kept so that the file is opened only once

    @property
    def kind(self) -> Hashable:
        """What the pieces of one scan share. A grey frame among colour ones, such as a blink, is colour too."""
        geometry, series = self.geometry, self.slots[0].series if self.slots else None
        shape = geometry.shape if len(geometry.shape) == 3 else (3, *geometry.shape)
        described = (*geometry.attributes.values(), frozenset(self.labels.items()))
        return self.path.parent, series, shape, geometry.dtype, described


@dataclass(frozen=True)
class Assembly:
    frames: Frames
    indices: dict[Path, int]  # of each file's first frame, rising


def piece_of(path: Path, series: Sequence[Frames]) -> Piece | None:
    """None for a file that holds whole scans."""
    if len(series) != 1 or (len(series[0]) > 1 and not series[0].slots) or series[0].files or path.is_dir():
        return None
    return Piece(path, series[0].geometry, series[0].labels, series[0].slots)


def assemble(pieces: Sequence[Piece], options: ReadOptions, unreadable: Iterable[str] = ()) -> list[Assembly]:
    """The scans among pieces of one kind. An `unreadable` file that is numbered like them keeps its place as a gap."""
    pieces = sorted(pieces, key=lambda piece: natural_order(piece.path.name))
    if by_slots := _by_slots(pieces, options):
        return [by_slots]
    by_name, found = {piece.path.name: piece for piece in pieces}, []
    for indices in numbered_series({*by_name, *unreadable}):
        if members := [by_name[name] for name in indices if name in by_name]:
            places = {indices[piece.path.name]: (piece, 0) for piece in members}
            geometry, length = _widest(members), max(indices.values()) + 1
            joined = _by_slots(members, options) or _joined(places, length, geometry, members[0].labels, options)
            found.append(replace(joined, frames=replace(joined.frames, name=series_name(list(indices)))))
    return [replace(each, frames=named(each.frames, each.frames.name)) for each in found] if len(found) > 1 else found


def assemble_all(pieces: Sequence[Piece], options: ReadOptions) -> list[Assembly]:
    return [each for alike in grouped(pieces, lambda piece: piece.kind) for each in assemble(alike, options)]


def _widest(pieces: Sequence[Piece]) -> Geometry:
    return max((piece.geometry for piece in pieces), key=lambda geometry: len(geometry.shape))


def _spread(pixels: Pixels, shape: tuple[int, ...]) -> Pixels:
    return pixels if pixels.shape == shape else np.broadcast_to(pixels, shape)


def _by_slots(pieces: Sequence[Piece], options: ReadOptions) -> Assembly | None:
    slots = [slot for piece in pieces for slot in piece.slots]
    if not slots or not (order := arranged(slots, _widest(pieces))):
        return None
    indices, geometry = order
    frames = [(piece, frame) for piece in pieces for frame in range(len(piece.slots))]
    return _joined(dict(zip(indices, frames, strict=True)), max(indices) + 1, geometry, pieces[0].labels, options)


def _joined(
    places: dict[int, tuple[Piece, int]], length: int, geometry: Geometry, labels: LabelValues, options: ReadOptions
) -> Assembly:
    """`places` has the piece of each index, and the frame within it."""
    options = describe(next(iter(places.values()))[0].path, options).options
    rising = sorted(places)
    rank = {index: number for number, index in enumerate(rising)}

    def start_at(first: int) -> Iterator[Pixels]:
        for piece, run in groupby((places[rising[at]] for at in range(first, len(rising))), itemgetter(0)):
            if piece.pixels is not None:
                yield _spread(piece.pixels, geometry.shape)
                continue
            with open_pixels(piece.path, options) as series:
                for _, frame in run:
                    own = series[0].geometry if len(series) == 1 and frame in series[0].present else None
                    if not own or own.dtype != geometry.dtype or own.shape not in (geometry.shape, geometry.shape[-2:]):
                        raise InputError(f"{piece.path} changed while it was being read")
                    yield _spread(series[0].read(frame), geometry.shape)

    read = in_sequence(start_at)
    frames = Frames(geometry, length, lambda index: read(rank[index]), labels=labels).having(Indices(places))
    return Assembly(frames, {places[index][0].path: index for index in rising if not places[index][1]})
