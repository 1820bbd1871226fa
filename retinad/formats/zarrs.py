"""Zarr arrays, OME-Zarr images, and groups of them such as bioformats2raw writes."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import zarr

from retinad.errors import InputError
from retinad.formats.base import check_whole_read, frames_of
from retinad.formats.descriptions import as_exported
from retinad.formats.names import natural_order
from retinad.formats.options import ReadOptions
from retinad.frames.axes import name_axes
from retinad.frames.geometry import read_multiscale, spacing_of
from retinad.frames.sequence import Frames


def open_zarr(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    if not (series := list(_series_in(zarr.open(path, mode="r"), options))):
        raise InputError("it is a Zarr group with no image in it")
    return series


def _series_in(node: Any, options: ReadOptions) -> Iterator[Frames]:
    """Of a pyramid, only the first level is no reduced copy."""
    attributes = node.attrs.asdict()
    if multiscales := attributes.get("ome", attributes).get("multiscales"):
        exported = attributes.get("retinad_export", {})
        for first, multiscale in {each["datasets"][0]["path"]: each for each in multiscales}.items():
            axes, steps = read_multiscale(multiscale)
            if exported.get("repeats") == node[first].shape[0] > 1:
                axes = axes.replace("t", "r")
            yield as_exported(replace(_frames(node[first], axes, steps, options), name=node.path), exported)
    elif isinstance(node, zarr.Group):
        for _, member in sorted(node.members(), key=lambda item: natural_order(item[0])):
            if isinstance(member, zarr.Group) or sum(size > 4 for size in member.shape) >= 2:
                yield from _series_in(member, options)
    else:
        yield replace(_frames(node, "", {}, options), name=node.path)


def _frames(array: Any, axes: str, steps: dict[str, float], options: ReadOptions) -> Frames:
    check_whole_read(prod(array.chunks) * array.dtype.itemsize, "a chunk")
    long_axes = {axis for axis, size in zip(axes, array.shape, strict=False) if size > 1}
    frames = frames_of(
        array,
        name_axes(array.shape, options.axes or axes or None),
        together=array.chunks,
        video=False if "z" in long_axes else True if "t" in long_axes else None,
        spacing_um=spacing_of(steps),
        interval_s=steps.get("t"),
    )
    return replace(frames, preallocatable=True)
