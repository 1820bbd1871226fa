import gc
import time
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import (
    PROCESSORS,
    Assignments,
    Overwrite,
    ReadAssignments,
    Threads,
    read_options,
    settings_from,
    with_progress,
)
from retinad.errors import UsageError


def restore(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image file, a folder of frames, or a scan.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .ome.zarr, .tif or .npy.")],
    processor: Annotated[str, typer.Option("--processor", "-p", help=PROCESSORS)] = "mwnnm",
    assignments: Assignments = None,
    read: ReadAssignments = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Restore a file, to the same pixels as the daemon.

    The result is float32, in the input's units. Example: retinad restore volume.tif -o clean.tif
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)  # the imports make many objects and no garbage
    from retinad.io.readers import open_frames
    from retinad.io.store import ResultInfo
    from retinad.io.writers import result_writer, whole_or_nothing
    from retinad.processors import load_processor, recipe_of
    from retinad.processors.windows import outputs_of, restore_each

    write = result_writer(output)
    if output.exists() and source.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"the output {output} is the input, which is never replaced")
    settings = settings_from(assignments)
    read = [*(read or []), *([f"axes={settings.pop('axes')}"] if "axes" in settings else [])]
    with open_frames(source, read_options(read)) as frames, whole_or_nothing(output, overwrite) as draft:
        restorer = load_processor(processor, settings)
        gc.set_threshold(*usual)
        recipe, wanted = recipe_of(processor, restorer), outputs_of(restorer, frames.present)
        started, count = time.perf_counter(), len(frames.present)
        restored = restore_each(restorer, frames.read, frames.present, wanted, threads)
        write(
            draft,
            with_progress(restored, len(wanted), "Restoring"),
            frames.geometry.settled(volume_by_default=processor in ("mwnnm", "oct-cnn", "oct-sparse")).restored(
                restorer.upsample
            ),
            recipe.length(len(frames)) if frames.stacked else None,
            ResultInfo(recipe=recipe, made_by="restore"),
        )
    seconds = time.perf_counter() - started
    print(f"Restored {count} frames in {seconds:.1f} s ({count / seconds:.1f} a second) into {output}")
