import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import (
    Assignments,
    ConfigFile,
    Modality,
    Processors,
    RouteName,
    Threads,
    Where,
    chosen_scans,
    printable,
    settings_from,
    steps_from,
    with_progress,
)
from retinad.errors import RetinadError, UsageError, cause_of

MOST_PROBLEMS = 5  # that are printed for a result; `verify` lists all


def reprocess(
    paths: Annotated[list[Path], typer.Argument(metavar="SCAN...", help="Scans, or folders of scans.")],
    processors: Processors = None,
    assignments: Assignments = None,
    name: Annotated[str | None, typer.Option(help="The result's name. [default: its processor's]")] = None,
    route: RouteName = None,
    config: ConfigFile = None,
    where: Where = None,
    modality: Modality = None,
    threads: Threads = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS|local",
            help="A Dask scheduler whose workers see the scans at the same paths. Each task uses one thread.",
        ),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Also redo scans that were reprocessed this way.")] = False,
) -> None:
    """Restore stored scans again, into new results.

    Without --processor or --route it starts from each scan's own steps. Old results stay, and the daemon may be
    running. After an interruption, the same command carries on where it stopped.
    """
    from retinad.engine.cluster import map_on_cluster
    from retinad.engine.stored import reprocess_scan
    from retinad.store.scan import find_scans

    folders = chosen_scans(find_scans(paths), where, modality)
    if not folders:
        raise RetinadError("there are no such scans to reprocess there")
    keys = settings_from(assignments) | ({"name": name} if name else {})
    work = partial(reprocess_scan, steps=steps_from(processors, route, config), keys=keys, again=again)
    if cluster:
        outcomes = map_on_cluster(cluster, partial(work, threads=threads or 1), folders)
    else:
        progress = partial(with_progress, doing="Restoring")
        outcomes = ((folder, partial(work, folder, threads=threads, progress=progress)) for folder in folders)
    failures: list[Exception] = []
    for folder, outcome in outcomes:
        try:
            results = outcome()
        except Exception as error:  # one damaged scan, or one killed worker, must not stop an archive
            if len(folders) == 1 and isinstance(error, RetinadError):
                raise
            failures.append(error)
            print(printable(f"{folder}: {cause_of(error)}"), file=sys.stderr)
            continue
        for result in results:
            done = f"{result.made} frames restored" if result.made or result.problems else "already done"
            print(printable(f"{result.path}: {done}"), flush=True)
            for index, cause in list(result.problems.items())[:MOST_PROBLEMS]:
                print(printable(f"{result.path}: frame {index} failed: {cause}"), file=sys.stderr)
        if any(result.problems for result in results):
            failures.append(RetinadError())
    if failures:
        kind = UsageError if all(isinstance(error, UsageError) for error in failures) else RetinadError
        raise kind(f"{len(failures)} of {len(folders)} scans could not be reprocessed whole")
