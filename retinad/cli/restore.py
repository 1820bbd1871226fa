import gc
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import (
    Assignments,
    ConfigFile,
    Overwrite,
    Processors,
    ReadAssignments,
    RouteName,
    Threads,
    printable,
    read_options,
    settings_from,
    steps_from,
    with_progress,
)
from retinad.errors import RetinadError, UsageError, explain


def restore(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image file, a folder of frames, or a scan.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .ome.zarr, .tif or .npy; .csv for a table.")],
    processors: Processors = None,
    assignments: Assignments = None,
    route: RouteName = None,
    config: ConfigFile = None,
    read: ReadAssignments = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Restore a file, to the same pixels as the daemon.

    The processor is mwnnm unless you name another. The result is float32, in the input's units, and tables are saved
    beside it. Example: retinad restore volume.tif -o clean.tif
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)  # the imports make many objects and no garbage
    from retinad.engine.files import check_ending, process_file
    from retinad.engine.recipes import load_chain, with_keys
    from retinad.store.attributes import Step
    from retinad.store.inputs import open_input

    check_ending(output)
    if output.exists() and source.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"the output {output} is the input, which is never replaced")
    keys = settings_from(assignments)
    read = [*(read or []), *(f"{key}={keys.pop(key)}" for key in ("axes", "repeats") if key in keys)]
    steps = with_keys(steps_from(processors, route, config) or [Step(processor="mwnnm")], keys)
    with open_input(source, read_options(read)) as frames:
        chain = load_chain(steps)
        gc.set_threshold(*usual)
        started, count = time.perf_counter(), len(frames.present)
        try:
            written = process_file(frames, chain, output, overwrite, threads, partial(with_progress, doing="Restoring"))
        except (RetinadError, OSError, MemoryError):
            raise
        except Exception as error:  # a processor's own mistake
            raise RetinadError(explain(error)) from error
    seconds, names = time.perf_counter() - started, ", ".join(step.name for step in chain)
    rate = f"{seconds:.1f} s ({count / seconds:.1f} a second)"
    print(printable(f"Restored {count} frames with {names} in {rate} into {', '.join(map(str, written))}"))
