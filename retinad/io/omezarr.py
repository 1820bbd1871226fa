"""An OME-Zarr 0.5 image with one checksummed chunk for each frame.

The chunks are written as plain files, because zarr's own store never syncs and grows the shape before the data.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.io import durable
from retinad.io.geometry import Geometry, read_multiscale, spacing_of
from retinad.io.indices import Indices
from retinad.memory import recycled

FORMAT_VERSION = 1
ENDING = ".ome.zarr"
METADATA = "zarr.json"
_CHECKSUM_BYTES = 4


def read_attributes(path: Path) -> dict[str, Any]:
    """retinad's own attributes of the image at `path`."""
    try:
        attributes: dict[str, Any] = json.loads((path / METADATA).read_bytes())["attributes"]["retinad"]
        version = attributes["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path / METADATA} is damaged, or was not written by retinad") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which needs a newer retinad")
    return attributes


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
        draft = cls(durable.partial_path(path.with_name(uuid.uuid4().hex[:12])), geometry, 0)
        try:
            draft.path.mkdir()
            draft._chunks.mkdir()
            durable.write_files(draft._chunks, {METADATA: partial(draft._array_metadata, 0)})
            draft.save_attributes(attributes, path.name)
            durable.rename(draft.path, path)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)
        durable.sync_folder(path.parent)
        return cls(path, geometry, 0)

    @classmethod
    def open(cls, path: Path) -> "OmeImage":
        try:
            group, array = (json.loads((folder / METADATA).read_bytes()) for folder in (path, path / "0"))
            axes, steps = read_multiscale(group["attributes"]["ome"]["multiscales"][0])
            shape = array["shape"]
            length = shape.pop(int(axes == "czyx"))
            dtype, is_sharded = np.dtype(array["data_type"]), array["codecs"][0]["name"] == "sharding_indexed"
        except (ValueError, KeyError, TypeError):
            raise InputError(f"the metadata of {path} is damaged") from None
        geometry = Geometry(tuple(shape), dtype, "t" in axes, spacing_of(steps), steps.get("t"))
        return (ShardedImage if is_sharded else cls)(path, geometry, length)

    def save_attributes(self, attributes: Mapping[str, Any], name: str | None = None) -> None:
        multiscale = self.geometry.multiscale((name or self.path.name).removesuffix(ENDING))
        ome = {"version": "0.5", "multiscales": [multiscale]}
        own = {"format_version": FORMAT_VERSION, **attributes}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome, "retinad": own}}
        durable.write_text(self.path / METADATA, json.dumps(group))

    def _array_metadata(self, length: int) -> list[bytes]:
        geometry = self.geometry
        array = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": geometry.stored_shape(length),
            "data_type": geometry.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": geometry.stored_shape(1)}},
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
        place = ["0"] * len(self.geometry.axes)
        place[self.geometry.frame_axis] = str(index)
        return ".".join(["c", *place])

    def indices(self) -> Indices:
        """The frames that have a chunk. The chunks are the truth, whatever the metadata says."""
        with os.scandir(self._chunks) as entries:
            keys = (entry.name.split(".") for entry in entries if entry.name.startswith("c."))
            return Indices(
                int(key[1 + self.geometry.frame_axis])
                for key in keys
                if len(key) == 1 + len(self.geometry.axes) and all(part.isdecimal() for part in key[1:])
            )

    def _encode(self, frame: Pixels) -> list[bytes | memoryview]:
        data = np.ascontiguousarray(frame, self.geometry.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        return [data.data, _checksum(data)]

    def read(self, index: int) -> Pixels:
        shape, dtype = self.geometry.shape, self.geometry.dtype
        size = prod(shape) * dtype.itemsize
        chunk = recycled((size + _CHECKSUM_BYTES + 1,), np.uint8)  # a byte more shows a file that is too long
        with self.chunk_path(index).open("rb") as file:
            length = file.readinto(chunk.data)
        data = chunk[:size]
        if length != size + _CHECKSUM_BYTES or _checksum(data) != chunk[size:-1].tobytes():
            raise InputError(f"frame {index} of {self.path} is damaged: its checksum does not match")
        return data.view(dtype.newbyteorder("<")).reshape(shape)

    def write(
        self, frames: Mapping[int, Pixels], meanwhile: Callable[[], None] | None = None, *, read_soon: bool = False
    ) -> None:
        """Store frames durably, with shared syncs: the chunks first, the shape after."""
        files: dict[str, durable.Content] = {
            self._chunk_name(index): partial(self._encode, frame) for index, frame in frames.items()
        }
        self._write_and_grow(files, max(frames) + 1, meanwhile, read_soon)

    def grow(self, length: int) -> None:
        """Let the shape cover `length` frames."""
        self._write_and_grow({}, length, None, read_soon=True)

    def _write_and_grow(
        self, files: dict[str, durable.Content], length: int, meanwhile: Callable[[], None] | None, read_soon: bool
    ) -> None:
        if length > self.length:
            files[METADATA] = partial(self._array_metadata, length)
        durable.write_files(self._chunks, files, meanwhile, read_soon)
        self.length = max(length, self.length)

    def recover(self) -> Indices:
        """After a crash: clear half-written files, make the chunks durable and let the shape cover them."""
        for leftover in self._chunks.glob(f".*{durable.PARTIAL}"):
            leftover.unlink()
        indices = self.indices()
        self.grow(indices.stop)
        return indices


class ShardedImage(OmeImage):
    """A backup made by `retinad export`: the same image, many frames to a file. It is only read."""

    @cached_property
    def _array(self) -> Any:
        import zarr

        return zarr.open_array(self._chunks, mode="r")

    def indices(self) -> Indices:
        missing = Indices.from_ranges(read_attributes(self.path)["missing"])
        per_shard = self._array.shards[self.geometry.frame_axis]
        shards = super().indices()
        return Indices(index for index in range(self.length) if index not in missing and index // per_shard in shards)

    def read(self, index: int) -> Pixels:
        try:
            return np.asarray(self._array[(slice(None),) * self.geometry.frame_axis + (index,)])
        except (ValueError, RuntimeError):
            raise InputError(f"frame {index} of {self.path} is damaged: its checksum does not match") from None

    def recover(self) -> Indices:
        raise InputError(f"{self.path} is a sharded backup, which takes no more frames")
