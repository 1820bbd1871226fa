import json
import sys
from datetime import datetime
from typing import Annotated, Any

import typer

from retinad.cli.common import ConfigFile, ScanPaths, printable, scan_folders
from retinad.errors import InputError, RetinadError, cause_of

HEADINGS = ("STARTED", "SCAN", "SHAPE", "RECEIVED", "MISSING", "RESULTS", "FOLDER")


def ls(
    paths: ScanPaths = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """List scans, with their frames and results. Times are local."""
    from retinad.io.summary import summarise

    scans, folders = [], scan_folders(paths, config)
    for folder in folders:
        try:
            scans.append(summarise(folder))
        except (InputError, OSError) as error:
            print(printable(cause_of(error)), file=sys.stderr)
    if as_json:
        print(json.dumps(scans, indent=2))
    else:
        rows = [HEADINGS, *map(_row, scans)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(scans) < len(folders):
        raise RetinadError(f"{len(folders) - len(scans)} of {len(folders)} scans cannot be read")


def _row(scan: dict[str, Any]) -> tuple[str, ...]:
    from retinad.io.indices import spell

    results = (
        result["name"]
        + ("" if result["complete"] else f" ({result['restored']} so far)")
        + (f" ({len(result['failed'])} failed)" if result["failed"] else "")
        for result in scan["results"]
    )
    return (
        f"{datetime.fromisoformat(scan['started']).astimezone():%Y-%m-%d %H:%M:%S}",
        printable(scan["scan"] or "-")[:40],
        f"{'x'.join(map(str, scan['shape']))} {scan['dtype']}",
        str(scan["received"]) + ("" if scan["complete"] else " so far"),
        "unknown" if scan["loss"] == "unknown" else spell(scan["missing"], 4) or "none",
        ", ".join(results) or "-",
        printable(scan["name"]),
    )
