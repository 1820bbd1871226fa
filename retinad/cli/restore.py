import gc
import time
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import (
    Assignments,
    ConfigFile,
    DtypeChoice,
    Eye,
    Failures,
    Overwrite,
    Processors,
    ReadAssignments,
    RouteName,
    SeriesChoice,
    Tags,
    Threads,
    clean_up_when_terminated,
    output_in,
    printable,
    read_options,
    settings_from,
    steps_from,
    tags_from,
    with_progress,
)
from retinad.errors import RetinadError, UsageError, explain


class Format(StrEnum):
    OME_TIFF = "ome-tiff"
    OME_ZARR = "ome-zarr"
    NPY = "npy"
    DICOM = "dicom"
    CSV = "csv"


ENDINGS = {
    Format.OME_TIFF: ".ome.tif",
    Format.OME_ZARR: ".ome.zarr",
    Format.NPY: ".npy",
    Format.DICOM: ".dcm",
    Format.CSV: ".csv",
}


def restore(
    sources: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Image files, folders of frames, or scans.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="Ends in .ome.zarr, .tif, .npy or .dcm; .csv for a table. Or a folder, for a file a series.",
        ),
    ],
    processors: Processors = None,
    assignments: Assignments = None,
    route: RouteName = None,
    config: ConfigFile = None,
    read: ReadAssignments = None,
    series: SeriesChoice = None,
    dtype: DtypeChoice = None,
    kind: Annotated[Format, typer.Option("--format", help="Of the files in an output folder.")] = Format.OME_TIFF,
    eye: Eye = None,
    tags: Tags = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Restore files, to the same pixels as the daemon.

    The processor is mwnnm unless you name another. The result is in the input's units, as float32 unless you give
    --dtype input, and tables are saved beside it. Example: retinad restore volume.tif -o clean.tif
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)  # the imports make many objects and no garbage
    from retinad.engine.files import ENDINGS as FILE_ENDINGS
    from retinad.engine.files import check_ending, process_file, with_dtype
    from retinad.engine.recipes import LoadedStep, load_chain, with_keys
    from retinad.frames.indices import spell
    from retinad.frames.sequence import Frames
    from retinad.store.attributes import Step
    from retinad.store.inputs import name_of, open_input, open_inputs

    into_folder = not output.suffix or (output.is_dir() and output.suffix.lower() not in FILE_ENDINGS)
    if not into_folder:
        check_ending(output)
    keys = settings_from(assignments)
    read = [*(read or []), *(f"{key}={keys.pop(key)}" for key in ("axes", "repeats") if key in keys)]
    steps = with_keys(steps_from(processors, route, config) or [Step(processor="mwnnm")], keys)
    options, progress = read_options(read, series), partial(with_progress, doing="Restoring")
    given = tags_from(tags, eye, (ENDINGS[kind] if into_folder else output.suffix.lower()) == ".dcm")
    clean_up_when_terminated()

    @cache
    def chain() -> list[LoadedStep]:
        loaded = load_chain(steps)
        gc.set_threshold(*usual)
        return with_dtype(loaded, dtype.value) if dtype else loaded

    def restore_one(name: str, frames: Frames, path: Path) -> None:
        names, count = ", ".join(step.name for step in chain()), len(frames.present)
        started = time.perf_counter()
        try:
            written = process_file(frames, chain(), path, overwrite, threads, progress, name, given)
        except (RetinadError, OSError, MemoryError):
            raise
        except Exception as error:  # a processor's own mistake
            raise RetinadError(explain(error)) from error
        seconds, gaps = time.perf_counter() - started, frames.only.gaps(len(frames)) if frames.only else []
        rate, missing = (
            f"{seconds:.1f} s ({count / seconds:.1f} a second)",
            f"; missing frame {spell(gaps)}" * bool(gaps),
        )
        print(printable(f"Restored {count} frames with {names} in {rate} into {', '.join(map(str, written))}{missing}"))

    _check_inputs_are_kept(sources, output, into_folder)
    if not into_folder:
        with open_input(sources, options) as frames:
            restore_one(name_of(sources[0]), frames, output)
        return
    chain()
    failures, used = Failures(), set[str]()
    for name, frames in open_inputs(sources, options, failures.report):
        try:
            restore_one(name, frames, output_in(output, name, ENDINGS[kind], used))
        except (RetinadError, OSError, MemoryError) as error:
            failures.report(error, name)
    failures.raise_any()


def _check_inputs_are_kept(sources: list[Path], output: Path, into_folder: bool) -> None:
    """The outputs in a folder have their inputs' names, and might replace them."""
    target = output.resolve()
    for source in map(Path.resolve, sources):
        if into_folder and target in (source, source.parent if source.suffix else None):
            raise UsageError(f"the output folder {output} holds an input, which is never replaced; choose another")
        if not into_folder and output.exists() and (source.is_relative_to(target) or target.parent == source):
            raise UsageError(f"the output {output} is the input, which is never replaced")
