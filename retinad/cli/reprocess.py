import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import PROCESSORS, Assignments, Threads, printable, settings_from, with_progress
from retinad.errors import RetinadError, UsageError, cause_of


def reprocess(
    paths: Annotated[list[Path], typer.Argument(metavar="SCAN...", help="Scans, or folders of scans.")],
    processor: Annotated[
        str | None, typer.Option("--processor", "-p", help=f"{PROCESSORS} [default: the scan's own]")
    ] = None,
    assignments: Assignments = None,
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

    Old results stay, and the daemon may be running. After an interruption, the same command
    carries on where it stopped.
    """
    from retinad.cluster import map_on_cluster
    from retinad.io.scan import find_scans
    from retinad.reprocess import reprocess_scan

    folders = find_scans(paths)
    if not folders:
        raise RetinadError("there are no scans to reprocess there")
    work = partial(reprocess_scan, processor=processor, settings=settings_from(assignments), again=again)
    if cluster:
        outcomes = map_on_cluster(cluster, partial(work, threads=threads or 1), folders)
    else:
        progress = partial(with_progress, doing="Restoring")
        outcomes = ((folder, partial(work, folder, threads=threads, progress=progress)) for folder in folders)
    failures: list[Exception] = []
    for folder, outcome in outcomes:
        try:
            result, restored = outcome()
            print(printable(f"{result}: {f'{restored} frames restored' if restored else 'already done'}"), flush=True)
        except Exception as error:  # one damaged scan, or one killed worker, must not stop an archive
            if len(folders) == 1 and isinstance(error, RetinadError):
                raise
            failures.append(error)
            print(printable(f"{folder}: {cause_of(error)}"), file=sys.stderr)
    if failures:
        kind = UsageError if all(isinstance(error, UsageError) for error in failures) else RetinadError
        raise kind(f"{len(failures)} of {len(folders)} scans could not be reprocessed")
