"""Zarr arrays and OME-Zarr images."""

from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any

import zarr

from retinad.errors import InputError
from retinad.formats.base import check_whole_read, frames_of
from retinad.formats.options import ReadOptions
from retinad.frames.axes import name_axes
from retinad.frames.geometry import read_multiscale, spacing_of
from retinad.frames.sequence import Frames


def open_zarr(path: Path, options: ReadOptions, resources: ExitStack) -> Frames:
    node: Any = zarr.open(path, mode="r")
    attributes = node.attrs.asdict()
    axes, steps = None, dict[str, float]()
    if multiscales := attributes.get("ome", attributes).get("multiscales"):
        axes, steps = read_multiscale(multiscales[0])
        node = node[multiscales[0]["datasets"][0]["path"]]
    elif isinstance(node, zarr.Group):
        names = sorted(node.array_keys())
        if len(names) != 1:
            raise InputError(f"it is a Zarr group with {len(names)} arrays; give the path of one")
        node = node[names[0]]
    if axes and attributes.get("retinad_export", {}).get("repeats") == node.shape[0] > 1:
        axes = axes.replace("t", "r")
    check_whole_read(prod(node.chunks) * node.dtype.itemsize, "a chunk")
    long_axes = {axis for axis, size in zip(axes or "", node.shape, strict=False) if size > 1}
    return frames_of(
        node,
        name_axes(node.shape, options.axes or axes),
        together=node.chunks,
        video=False if "z" in long_axes else True if "t" in long_axes else None,
        spacing_um=spacing_of(steps),
        interval_s=steps.get("t"),
    )
