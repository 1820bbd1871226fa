"""An OME-Zarr 0.5 image with one checksummed chunk for each frame.

The chunks are written as plain files, because zarr's own store never syncs and grows the shape before the data.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from math import prod
from operator import floordiv
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.frames.geometry import Geometry, read_multiscale, spacing_of
from retinad.frames.indices import Indices
from retinad.memory import recycled
from retinad.store import durable
from retinad.store.attributes import METADATA, read_attributes, read_metadata, write_attributes

ENDING = ".ome.zarr"
_CHECKSUM_BYTES = 4


def _checksum(data: Pixels) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(_CHECKSUM_BYTES, "little")


class OmeImage:
    def __init__(self, path: Path, geometry: Geometry, length: int) -> None:
        self.path = path
        self.geometry = geometry
        self.length = length  # frames in the array's shape
        self._chunks = path / "0"

    @classmethod
    def create(cls, path: Path, geometry: Geometry, attributes: Mapping[str, Any]) -> "OmeImage":
        """Make an image with no frames. It appears whole or not at all."""
        with durable.new_folder(path) as folder:
            draft = cls(folder, geometry, 0)
            draft._chunks.mkdir()
            durable.write_files(draft._chunks, {METADATA: partial(draft._array_metadata, 0)})
            draft.save_attributes(attributes, path.name)
        return cls(path, geometry, 0)

    @classmethod
    def open(cls, path: Path) -> "OmeImage":
        try:
            group, array = read_metadata(path), read_metadata(path / "0")
            own, (_, steps) = (
                group["attributes"]["retinad"],
                read_multiscale(group["attributes"]["ome"]["multiscales"][0]),
            )
            sizes = dict(zip(array["dimension_names"], array["shape"], strict=True))
            shape, dtype = tuple(sizes[axis] for axis in "cyx" if axis in sizes), np.dtype(array["data_type"])
            geometry = Geometry(shape, dtype, "z" not in sizes, spacing_of(steps), steps.get("t"))
            geometry = geometry.described(**{key: own.get(key) for key in geometry.attributes})
            is_sharded = array["codecs"][0]["name"] == "sharding_indexed"
        except (ValueError, KeyError, TypeError):
            raise InputError(f"the metadata of {path} is damaged") from None
        return (ShardedImage if is_sharded else cls)(path, geometry, sizes.get("t", 1) * sizes.get("z", 1))

    def save_attributes(self, attributes: Mapping[str, Any], name: str | None = None, may_wait: bool = False) -> bool:
        multiscale = self.geometry.multiscale((name or self.path.name).removesuffix(ENDING))
        ome = {"version": "0.5", "multiscales": [multiscale]}
        return write_attributes(self.path, {**attributes, **self.geometry.attributes}, ome, may_wait)

    def start_over(self, geometry: Geometry, attributes: Mapping[str, Any]) -> None:
        """Drop a result's frames, to make room for those of another size."""
        for chunk in list(self._chunks.glob("c.*")):
            chunk.unlink()
        self.geometry, self.length = geometry, 0
        durable.write_files(self._chunks, {METADATA: partial(self._array_metadata, 0)})
        self.save_attributes(attributes)

    def _array_metadata(self, length: int) -> list[bytes]:
        geometry = self.geometry
        array = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": geometry.stored_shape(length),
            "data_type": geometry.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": geometry.chunk_shape}},
            # Flat chunk names: one folder to sync, where nested ones would have three for each frame.
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"f": "NaN", "b": False}.get(geometry.dtype.kind, 0),
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
            "dimension_names": list(geometry.axes),
            "attributes": {},
        }
        return [json.dumps(array).encode()]

    def chunk_path(self, index: int) -> Path:
        return self._chunks / self._chunk_name(index)

    def _chunk_name(self, index: int) -> str:
        return ".".join(["c", *map(str, self.geometry.place_of(index))])

    def _chunk_places(self) -> Iterator[list[int]]:
        with os.scandir(self._chunks) as entries:
            keys = [entry.name.split(".")[1:] for entry in entries if entry.name.startswith("c.")]
        size = len(self.geometry.axes)
        return (list(map(int, key)) for key in keys if len(key) == size and all(map(str.isdecimal, key)))

    def indices(self) -> Indices:
        """The frames that have a chunk. The chunks are the truth, whatever the metadata says."""
        return Indices(map(self.geometry.index_at, self._chunk_places()))

    def _encode(self, frame: Pixels) -> list[bytes | memoryview]:
        data = np.ascontiguousarray(frame, self.geometry.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        return [data.data, _checksum(data)]

    def read(self, index: int) -> Pixels:
        return self._read_chunk(self.chunk_path(index), index)

    def _read_chunk(self, path: Path, index: int) -> Pixels:
        shape, dtype = self.geometry.shape, self.geometry.dtype
        size = prod(shape) * dtype.itemsize
        chunk = recycled((size + _CHECKSUM_BYTES + 1,), np.uint8)  # a byte more shows a file that is too long
        with durable.open_stored(path) as file:
            length = file.readinto(chunk.data)
        data = chunk[:size]
        if length != size + _CHECKSUM_BYTES or _checksum(data) != chunk[size:-1].tobytes():
            raise InputError(f"frame {index} of {self.path} is damaged: its checksum does not match")
        return data.view(dtype.newbyteorder("<")).reshape(shape)

    def write(
        self,
        frames: Mapping[int, Pixels],
        meanwhile: Callable[[], None] | None = None,
        *,
        read_soon: bool = False,
        is_awaited: bool = False,
    ) -> None:
        """Store frames durably, with shared syncs: the chunks first, the shape after, unless a viewer holds that."""
        files: dict[str, durable.Content] = {
            self._chunk_name(index): partial(self._encode, frame) for index, frame in frames.items()
        }
        length = self.whole_groups(max(frames) + 1)
        if length > self.length:
            files[METADATA] = partial(self._array_metadata, length)
        if durable.write_files(self._chunks, files, meanwhile, read_soon, METADATA, is_awaited):
            self.length = max(length, self.length)

    def whole_groups(self, length: int) -> int:
        """A plain reader would see the frames that a volume or a position still lacks as black."""
        return length - length % self.geometry.group

    def grow(self, length: int, may_wait: bool = False) -> bool:
        """Let the shape cover `length` frames. False if it `may_wait`, and a viewer holds its file."""
        if (length := self.geometry.whole(length)) > self.length:
            files = {METADATA: partial(self._array_metadata, length)}
            if not durable.write_files(self._chunks, files, may_wait=METADATA if may_wait else None):
                return False
            self.length = length
        return True

    def recover(self, is_logged: Callable[[int], bool] = lambda _: False) -> Indices:
        """After a crash: clear half-written files, make the chunks durable and let the shape cover them.

        A power cut can undo the rename of an acknowledged chunk. So one that is whole, and `is_logged`, is kept.
        """
        for leftover in list(self._chunks.glob(f".*{durable.PARTIAL}")):
            with suppress(InputError, ValueError, IndexError):
                index = self.geometry.index_at([int(part) for part in leftover.name.split(".")[2:-1]])
                if is_logged(index) and not self.chunk_path(index).exists():
                    self._read_chunk(leftover, index)
                    with durable.new_file(self.chunk_path(index)):
                        pass  # its draft is the leftover
            leftover.unlink(missing_ok=True)
        durable.sync_folder(self._chunks)
        indices = self.indices()
        self.grow(self.whole_groups(indices.stop), may_wait=True)
        return indices


class ShardedImage(OmeImage):
    """A backup made by `retinad export`: the same image, many frames to a file. It is only read."""

    @cached_property
    def _array(self) -> Any:
        import zarr

        return zarr.open_array(self._chunks, mode="r")

    def indices(self) -> Indices:
        missing = Indices.from_ranges(read_attributes(self.path)["missing"])
        shards = set(map(tuple, self._chunk_places()))
        return Indices(
            index
            for index in range(self.length)
            if index not in missing
            and tuple(map(floordiv, self.geometry.place_of(index), self._array.shards)) in shards
        )

    def read(self, index: int) -> Pixels:
        place = zip(self.geometry.axes, self.geometry.place_of(index), strict=True)
        try:
            return np.asarray(self._array[tuple(at if axis in "tz" else slice(None) for axis, at in place)])
        except (ValueError, RuntimeError):
            raise InputError(f"frame {index} of {self.path} is damaged: its checksum does not match") from None

    def recover(self, is_logged: Callable[[int], bool] = lambda _: False) -> Indices:
        raise InputError(f"{self.path} is a sharded backup, which takes no more frames")
