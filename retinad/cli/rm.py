from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import printable
from retinad.errors import RetinadError, UsageError


def rm(
    path: Annotated[Path, typer.Argument(metavar="SCAN", help="A scan's folder, or one of the results in it.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[RESULT]...", help="Such as mwnnm-2.")] = None,
) -> None:
    """Remove results from a scan. Raw frames are never removed.

    Example: retinad rm scans/SCAN mwnnm-2
    """
    import filelock

    from retinad.settings import unknown
    from retinad.store.layout import REPROCESS_LOCK, remove_result, result_name, result_paths
    from retinad.store.scan import open_scan

    folder = open_scan(path).path
    results = {result_name(each): each for each in result_paths(folder)}
    names = [result_name(Path(name)) for name in names or ([] if path == folder else [path.name])]
    if not names or "raw" in names:
        raise UsageError(
            f"raw frames are never removed; name one of the results: {', '.join(results) or 'there are none'}"
        )
    for name in names:
        if name not in results:
            raise UsageError(unknown("result", name, results))
    try:
        with filelock.FileLock(folder / REPROCESS_LOCK, blocking=False):
            for name in dict.fromkeys(names):
                remove_result(results[name])
                print(printable(f"Removed {results[name]}"))
    except filelock.Timeout:
        raise RetinadError(f"{folder} is being reprocessed, so nothing is removed") from None
