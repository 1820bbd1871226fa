"""Run steps over an array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from retinad.arrays import Image, Pixels, Table
from retinad.engine.feeds import Feed, RawFeed
from retinad.engine.job import Job, Task
from retinad.engine.recipes import LoadedStep, load_chain, step_from
from retinad.engine.runner import chain_jobs, raising, run_job, thread_count
from retinad.engine.sinks import MemorySink
from retinad.errors import InputError, UsageError
from retinad.frames.axes import FRAME_AXES, as_stack, frame_shape, name_axes
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames
from retinad.frames.tables import joined
from retinad.processors.base import has_own
from retinad.processors.registry import ProcessorLike, name_of
from retinad.store.attributes import Recipe
from retinad.store.scan import StoredFrames

StepLike = ProcessorLike | Mapping[str, Any]


@dataclass
class Result:
    """What `process` gives. Where the tables or maps of two steps share a name, the later step's is here."""

    image: Image | None  # the last that a step made
    tables: dict[str, Table]
    maps: dict[str, Pixels]
    recipe: Recipe  # of the last step
    steps: dict[str, "Result"] = field(default_factory=dict)  # each step's own, by its name


class Attachments:
    """Gathers the tables and maps of tasks, step by step."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, dict[str, Table]]] = {}
        self.maps: dict[str, dict[str, Pixels]] = {}

    def add(self, task: Task) -> None:
        assert task.product is not None
        if task.product.tables:
            self._rows.setdefault(task.job.step.name, {})[task.index] = task.product.tables
        self.maps[task.job.step.name] = task.product.maps

    def tables(self, step: str) -> dict[str, Table]:
        return joined([tables for _, tables in sorted(self._rows.get(step, {}).items())])


def check_whole(frames: Frames) -> None:
    geometry = frames.geometry
    if frames.only is None and len(frames) % geometry.group:
        unit = "volumes" if geometry.frames_per_volume else "positions"
        raise InputError(f"{len(frames)} frames are not a whole number of {unit}, of {geometry.group} frames each")


def _load(steps: StepLike | Sequence[StepLike], settings: dict[str, Any]) -> list[LoadedStep]:
    listed: list[Any] = list(steps) if isinstance(steps, list | tuple) else [steps]
    if not listed:
        raise UsageError("a chain needs a step")
    if settings and len(listed) > 1:
        raise UsageError(f"give each step of a chain its own settings, in a dict, and not {', '.join(settings)}")
    keys = [(dict(step) if isinstance(step, Mapping) else {"processor": step}) | settings for step in listed]
    if not all("processor" in each for each in keys):
        raise UsageError("a step that is a dict needs the key 'processor'")
    objects = [each.pop("processor") for each in keys]
    return load_chain([step_from(name_of(given), each) for given, each in zip(objects, keys, strict=True)], objects)


def _open(given: ArrayLike | Frames, axes: str | None) -> tuple[Frames, dict[str, int]]:
    """The frames, and the sizes of the caller's axes in the caller's order."""
    if isinstance(given, StoredFrames) and axes is None:
        given = Frames(given.image.geometry, len(given), given.image.read, only=given.present.union([]))
    if isinstance(given, Frames):
        shape = given.geometry.shape
        return given, dict(zip("z" + "cyx"[-len(shape) :], (len(given), *shape), strict=True))
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError("the frames of one scan must all have the same shape") from None
    axes = name_axes(array.shape, axes)
    check_frame(frame_shape(array.shape, axes), array.dtype)
    stack = as_stack(array, axes)
    geometry = Geometry(stack.shape[1:], array.dtype.newbyteorder("=")).arranged_as(array.shape, axes)
    return Frames(geometry, len(stack), stack.__getitem__), dict(zip(axes, array.shape, strict=True))


def _has_combined(feed: Feed) -> bool:
    return isinstance(feed, Job) and (has_own(feed.step.processor, "combine") or _has_combined(feed.input))


def _in_callers_axes(images: Image, job: Job, sizes: dict[str, int], keep_frame_axes: bool) -> Image:
    sizes, frame_axes = dict(sizes), [axis for axis in FRAME_AXES if axis in sizes]
    if job.is_reduced and keep_frame_axes:
        sizes |= dict.fromkeys(frame_axes, 1)
    elif job.is_reduced:
        sizes = {axis: size for axis, size in sizes.items() if axis not in frame_axes}
    elif "r" in sizes and _has_combined(job):
        del sizes["r"]
    elif frame_axes and images.size:
        sizes[frame_axes[-1]] = -1
    order = "".join(sizes)
    if "c" not in order and images.ndim == 4:
        side = min(map(order.index, "yx"))
        order = f"{order[:side]}c{order[side:]}"
    sizes |= {"c": job.geometry.channel_count, "y": images.shape[-2], "x": images.shape[-1]}
    stored = [axis for axis in f"{FRAME_AXES}cyx" if axis in order]
    return images.reshape([sizes[axis] for axis in stored]).transpose([stored.index(axis) for axis in order])


def _run(
    given: ArrayLike | Frames,
    steps: StepLike | Sequence[StepLike],
    keep_frame_axes: bool,
    *,
    axes: str | None = None,
    repeats: int | None = None,
    frames_per_volume: int | None = None,
    spacing_um: Sequence[float | None] | None = None,
    interval_s: float | None = None,
    threads: int | None = None,
    **settings: Any,
) -> Result:
    channels = settings.get("channels")
    are_names = isinstance(channels, list | tuple) and all(isinstance(each, str) for each in channels)
    names = settings.pop("channels") if are_names else None
    chain, (frames, sizes) = _load(steps, settings), _open(given, axes)
    geometry = frames.geometry.described(names, repeats, frames_per_volume).with_pitches(spacing_um, interval_s)
    check_whole(frames := replace(frames, geometry=geometry))
    result, attachments = Result(None, {}, {}, chain[-1].recipe), Attachments()
    for job in chain_jobs(
        chain,
        RawFeed(frames, in_order=isinstance(given, Frames)),
        "restore",
        lambda _, geometry, info: MemorySink(geometry, info),
    ):
        name, sink, image = job.step.name, job.sink, None
        assert isinstance(sink, MemorySink)
        if job.step.recipe.kind == "windowed":
            sink.images = np.empty((job.length_for(len(frames)), *job.geometry.shape), job.geometry.dtype)
        for task in raising(run_job(job, thread_count(threads, chain))):
            attachments.add(task)
        if job.step.makes_image:
            sink.images[list(Indices.from_ranges(job.present.gaps(len(sink.images))))] = np.nan
            result.image = image = _in_callers_axes(sink.images, job, sizes, keep_frame_axes)
        result.steps[name] = Result(image, attachments.tables(name), attachments.maps.get(name, {}), job.step.recipe)
        result.tables |= result.steps[name].tables
        result.maps |= result.steps[name].maps
    return result


def process(frames: ArrayLike | Frames, steps: StepLike | Sequence[StepLike], **keywords: Any) -> Result:
    """Run a step, or a chain of steps, over one scan, to the same results as the daemon.

    Parameters
    ----------
    frames
        As for `restore`.
    steps
        A processor, or a list of them. Each takes the last image, or at first the frames. A step may be a dict as in
        the config: its `processor`, that one's settings, and perhaps `name`, `input` and `channels`.
    **keywords
        As for `restore`. Only a lone step can take its settings here.

    Returns
    -------
    A Result, with `image`, `tables`, `maps`, and in `steps` the same for each step. The image of a reducing processor
    has no axis for frames. A frame that fails raises its error.
    """
    return _run(frames, steps, False, **keywords)


def restore(frames: ArrayLike, processor: ProcessorLike = "mwnnm", **keywords: Any) -> Image:
    """Restore one scan, to the same pixels as the daemon does.

    Parameters
    ----------
    frames
        (frames, rows, columns), or one (rows, columns) image, of any integer or float dtype; or a stored scan's `raw`.
        B-scan rows are depth.
    processor
        "mwnnm" or "oct-cnn" for OCT, "ao-cnn" for adaptive optics, or another of those in docs/processors.md. Or a
        function from one 2-D frame to one, a subclass of `Processor`, or the name of either as "module:name".
    axes : str
        What the axes are, such as "zyx", "yxc" or "tcyx". Without it, a last axis of 3 or 4 is colour.
        "ztyx" has repeats at each position, and "tzyx" volumes in time.
    repeats, frames_per_volume : int
        The same, for frames along one axis: how many in a row show one position, and how many make one volume.
    channels : list
        The names of the channels, in order; or the numbers of those to work on.
    spacing_um, interval_s
        As in the wire format, for processors that measure.
    threads : int
        How many frames to restore at once; by default the cores, up to 12, or 6 with a GPU. It changes no pixel.
    **keywords
        The processor's settings.

    Returns
    -------
    float32, in the input's units and order of axes. The OCT processors give one B-scan for each position, and a
    reducing processor one frame for the whole scan.
    """
    image = _run(frames, processor, True, **keywords).image
    if image is None:
        raise UsageError(f"processor {name_of(processor)} makes only tables; call retinad.process")
    return image
