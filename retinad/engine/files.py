"""Run steps over a file, into another, with a few frames in memory at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from retinad.arrays import Pixels
from retinad.engine.feeds import RawFeed
from retinad.engine.in_memory import Attachments, check_whole
from retinad.engine.job import Job, Task
from retinad.engine.recipes import LoadedStep
from retinad.engine.runner import chain_jobs, raising, run_job, thread_count
from retinad.engine.sinks import MemorySink, Sink
from retinad.errors import UsageError
from retinad.formats.csv_tables import write_csv
from retinad.formats.writers import Outgoing, check_room, tiff_dtype, write_npy, write_tiff
from retinad.frames.geometry import Geometry
from retinad.frames.indices import Indices
from retinad.frames.sequence import Frames
from retinad.frames.tables import labelled
from retinad.processors.base import has_own
from retinad.store.attributes import ResultInfo
from retinad.store.export import Progress, export_dicom
from retinad.store.outputs import whole_or_nothing
from retinad.store.results import ResultWriter

ENDINGS = (".zarr", ".tif", ".tiff", ".npy", ".dcm", ".csv")


def check_ending(output: Path) -> None:
    if output.suffix.lower() not in ENDINGS:
        raise UsageError(
            f"the output {output} must end in .ome.zarr, .tif or .npy, for DICOM in .dcm, or for a table in .csv"
        )


def _in_order(tasks: Iterable[Task], indices: Iterable[int]) -> Iterator[tuple[int, Pixels]]:
    """The images of these indices, from tasks that finish slightly out of turn."""
    early: dict[int, Any] = {}
    tasks = iter(tasks)
    for index in indices:
        while index not in early:
            task = next(tasks)
            early[task.index] = task.product and task.product.image
        yield index, early.pop(index)


def process_file(
    frames: Frames,
    chain: Sequence[LoadedStep],
    output: Path,
    overwrite: bool,
    threads: int | None,
    progress: Progress,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> list[Path]:
    """Write the last image to `output`, or if that is a CSV file the last step's first table. Returns the files made.

    Other tables go beside it, as in eye.motion.csv for eye.ome.tif. `name` is the input's, for the output's metadata,
    and `tags` are for DICOM.
    """
    check_whole(frames)
    ending, last = output.suffix.lower(), next((step for step in reversed(chain) if step.makes_image), None)
    if last is None and ending != ".csv":
        raise UsageError(f"{chain[-1].name} makes only tables, so the output must end in .csv")
    if ending == ".dcm":  # before the work, not after it
        from retinad.formats.dicom_writer import checked_tags

        checked_tags(frames, tags or {})
    frames = replace(frames, geometry=frames.geometry.settled(volume_by_default=has_own(chain[0].processor, "combine")))
    attachments = Attachments()
    with ExitStack() as stack:
        draft = stack.enter_context(whole_or_nothing(output, overwrite))
        (scratch := draft.with_name("steps")).mkdir()

        def open_sink(step: LoadedStep, geometry: Geometry, info: ResultInfo) -> Sink:
            if step is last and ending == ".zarr":
                info = info.model_copy(update={"labels": frames.labels, "created": datetime.now(UTC)})
                return ResultWriter.create_at(draft, geometry, info)
            return (
                MemorySink(geometry, info)
                if step is chain[-1] and not (step is last and ending == ".dcm")
                else ResultWriter.create(scratch, step.name, geometry, info)
            )

        def noted(tasks: Iterable[Task]) -> Iterator[Task]:
            for task in tasks:
                attachments.add(task)
                yield task

        for job in chain_jobs(chain, RawFeed(frames, in_order=True), "restore", open_sink):
            if job.step is last and ending != ".csv":
                _check_room(job, frames, draft, ending)
            running = stack.enter_context(closing(run_job(job, thread_count(threads, chain))))
            tasks = iter(progress(noted(raising(running)), job.backlog))
            if job.step is last and ending in (".npy", ".tif", ".tiff"):
                _write_image(job, tasks, frames, draft, _description(job, chain, frames, name))
            for _ in tasks:
                pass
            if job.step is last and ending == ".dcm":  # whose range may be known only now
                made = Frames(
                    job.geometry, job.length_for(len(frames)), job.sink.read, only=job.present, labels=frames.labels
                )
                export_dicom(
                    made,
                    frames.geometry.dtype,
                    _description(job, chain, frames, name),
                    draft,
                    tags or {},
                    lambda each, _: each,
                )
        tables = {name: table for step in chain for name, table in attachments.tables(step.name).items()}
        if ending == ".csv":
            if not (own := attachments.tables(chain[-1].name)):
                raise UsageError(f"{chain[-1].name} made no table for {output}")
            write_csv(draft, labelled(tables.pop(next(iter(own))), frames.labels))
        beside = {table: output.with_name(f"{output.stem.removesuffix('.ome')}.{table}.csv") for table in tables}
        for table, path in beside.items():
            write_csv(stack.enter_context(whole_or_nothing(path, overwrite)), labelled(tables[table], frames.labels))
    return [output, *beside.values()]


def with_dtype(chain: Sequence[LoadedStep], dtype: str) -> list[LoadedStep]:
    """The chain with its last image in this dtype."""
    last = next((step for step in reversed(chain) if step.makes_image), None)
    return [
        replace(step, recipe=step.recipe.model_copy(update={"dtype": dtype})) if step is last else step
        for step in chain
    ]


def _recipes(chain: Sequence[LoadedStep], step: LoadedStep) -> list[dict[str, Any]]:
    """Of a step, after those of the steps that lead to it."""
    return [*([] if step.source is None else _recipes(chain, chain[step.source])), step.recipe.model_dump(mode="json")]


def _outputs(job: Job, frames: Frames) -> Indices:
    if frames.only is None:
        return Indices.from_ranges([(0, job.length_for(len(frames)) - 1)])
    return Indices(job.length_for(index + 1) - 1 for index in frames.present)


def _check_room(job: Job, frames: Frames, draft: Path, ending: str) -> None:
    geometry = (
        job.geometry if ending in (".zarr", ".npy") else replace(job.geometry, dtype=tiff_dtype(job.geometry.dtype))
    )
    check_room(
        draft,
        geometry,
        len(_outputs(job, frames)),
        None if ending in (".zarr", ".dcm") else job.length_for(len(frames)),
    )


def _description(job: Job, chain: Sequence[LoadedStep], frames: Frames, name: str | None) -> dict[str, Any]:
    """The last recipe's keys also stand alone, where programs for 0.1.0 look for them."""
    steps, missing = _recipes(chain, job.step), _outputs(job, frames).gaps(job.length_for(len(frames)))
    said = {"scan": name, "labels": frames.labels, "recipe": steps[-1], "steps": steps, "missing": missing}
    return steps[-1] | job.geometry.attributes | said


def _write_image(job: Job, tasks: Iterator[Task], frames: Frames, draft: Path, description: dict[str, Any]) -> None:
    ordered = _in_order(tasks, _outputs(job, frames))
    images = itertools.chain([next(ordered)], ordered)  # a reducing step's size is known only now
    image = Outgoing(images, job.geometry, job.length_for(len(frames)), description)
    if draft.suffix.lower() == ".npy":
        write_npy(draft, image, frames.stacked)
    else:
        write_tiff(draft, image)
