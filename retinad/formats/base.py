"""What the readers share: frames from an array that is read in parts, and from a decoder that runs forwards."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BufferedReader, FileIO
from math import prod
from typing import Any, Protocol, TypeVar

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.frames import limits
from retinad.frames.axes import FRAME_AXES, frame_count, frame_shape, stack_order
from retinad.frames.geometry import UNKNOWN_SPACING, Geometry, Spacing
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames

BLOCK_BYTES = 256 * limits.MIB
SLAB_PIXELS = 2**22
Key = tuple[slice, ...]
Decoded = TypeVar("Decoded")


class LazyArray(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, key: Key, /) -> Any: ...


def check_whole_read(size: int, what: str) -> None:
    if size > limits.WHOLE_READ_BYTES:
        raise InputError(
            f"{what} takes {size // limits.MIB} MiB, past the limit of {limits.WHOLE_READ_BYTES // limits.MIB}"
        )


def frames_of(
    array: LazyArray,
    axes: str,
    *,
    together: tuple[int, ...] | None = None,
    video: bool | None = None,
    spacing_um: Spacing = UNKNOWN_SPACING,
    interval_s: float | None = None,
) -> Frames:
    """Read an array frame by frame. `together` is its chunk shape: the frames of a chunk are read in one go."""
    shape, dtype = tuple(array.shape), array.dtype
    geometry = Geometry(frame_shape(shape, axes), dtype.newbyteorder("="), video, spacing_um, interval_s)
    check_frame(geometry.shape, dtype)
    geometry = geometry.arranged_as(shape, axes)
    if geometry.frames_per_volume == frame_count(shape, axes):  # one time point
        geometry = replace(geometry, frames_per_volume=None)
    frame_axes = [axes.index(axis) for axis in FRAME_AXES if axis in axes]
    sizes = [shape[axis] for axis in frame_axes]
    step = together[frame_axes[-1]] if together and frame_axes else 1
    step = max(1, min(step, BLOCK_BYTES // (prod(geometry.shape) * dtype.itemsize)))
    order = stack_order(axes)
    blocks: dict[tuple[int, ...], Pixels] = {}

    def read(index: int) -> Pixels:
        outer, inner = divmod(index, sizes[-1] if sizes else 1)
        corner = (outer, inner - inner % step)
        block = blocks.pop(corner, None)
        blocks.clear()
        if block is None:
            key = [slice(None)] * len(shape)
            starts = [*map(int, np.unravel_index(outer, sizes[:-1]) if len(sizes) > 1 else ()), corner[1]]
            for axis, start in zip(frame_axes, starts, strict=False):
                key[axis] = slice(start, start + (step if axis == frame_axes[-1] else 1))
            block = np.asarray(array[tuple(key)]).transpose(order).reshape(-1, *geometry.shape)
        if inner % step < len(block) - 1:  # its later frames are likely to be next
            blocks[corner] = block
        frame: Pixels = block[inner % step]
        return frame

    return Frames(geometry, frame_count(shape, axes), read, stacked=bool(frame_axes))


class FileArray:
    """A C-ordered array in a file. It is read, not mapped: a mapped file that shrinks kills its reader."""

    def __init__(
        self, file: FileIO | BufferedReader, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.file, self.offset, self.shape, self.dtype = file, offset, shape, dtype
        needed, size = offset + prod(shape) * dtype.itemsize, file.seek(0, os.SEEK_END)
        if size < needed:
            raise cut_short(f"shape {shape} of {dtype.name} needs {needed} bytes, and it has {size}")

    def frames(self, axes: str, **described: Any) -> Frames:
        """Frames whose pixels are interleaved in the file are read many at a time."""
        interleaved = axes.strip("c")[-1] in FRAME_AXES or axes[-2] in FRAME_AXES
        frames = frames_of(self, axes, together=self.shape if interleaved else None, **described)
        return replace(frames, preallocatable=True)

    def __getitem__(self, key: Key) -> Pixels:
        return self._read(self.offset, self.shape, key)

    def _read(self, offset: int, shape: tuple[int, ...], key: Key) -> Pixels:
        rows, row_size = range(shape[0])[key[0]], prod(shape[1:])
        row_bytes = row_size * self.dtype.itemsize
        offsets = range(offset + rows.start * row_bytes, offset + rows.stop * row_bytes, row_bytes)
        if all(part == slice(None) for part in key[1:]):
            items = np.empty((len(rows), *shape[1:]), self.dtype)
            self.file.seek(offsets[0])
            if self.file.readinto(items.view(np.uint8).data) < items.nbytes:
                raise cut_short("it shrank while it was being read")
            return items
        if row_size > SLAB_PIXELS:
            return np.stack([self._read(start, shape[1:], key[1:]) for start in offsets])
        return np.stack([self._read(start, shape[1:], (slice(None),))[key[1:]].copy() for start in offsets])


def in_sequence(start_at: Callable[[int], Iterator[Decoded]]) -> Callable[[int], Decoded]:
    """Read by index from a decoder that runs forwards, starting it again only for an index out of turn."""
    decoder: Iterator[Decoded] = iter(())
    expected = -1

    def read(index: int) -> Decoded:
        nonlocal decoder, expected
        if index != expected:
            decoder = start_at(index)
        expected = -1  # a decoder that has failed gives no more
        frame = next(decoder, None)
        if frame is None:
            raise cut_short(f"frame {index} is not there")
        expected = index + 1
        return frame

    return read
