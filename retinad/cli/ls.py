import json
import sys
from datetime import datetime
from typing import Annotated, Any

import typer

from retinad.cli.common import (
    ConfigFile,
    Modality,
    ScanPaths,
    Where,
    output_folder,
    pairs_from,
    printable,
)
from retinad.errors import RetinadError

HEADINGS = ("STARTED", "SCAN", "SHAPE", "RECEIVED", "MISSING", "RESULTS", "LABELS", "FOLDER")
IDENTITY = ("channels", "made_from", "retinad_version", "code_version", "code_sha256", "model_sha256")


def ls(
    paths: ScanPaths = None,
    config: ConfigFile = None,
    where: Where = None,
    modality: Modality = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """List scans, with their frames, results and labels.

    Times are local. Results of one processor are shown with the settings in which they differ.
    """
    from retinad.frames.labels import matches
    from retinad.store.layout import is_scan
    from retinad.store.scan import find_scans
    from retinad.store.summary import summaries, summary_or_error

    listed, wanted = list[dict[str, Any]](), pairs_from(where)
    for path in paths or [output_folder(config)]:
        is_output = path.is_dir() and not is_scan(path) and not is_scan(path.parent)
        listed += reversed(list(summaries(path))) if is_output else map(summary_or_error, find_scans([path]))
    errors = [scan["error"] for scan in listed if "error" in scan]
    for error in errors:
        print(printable(error), file=sys.stderr)
    scans = [
        scan
        for scan in {scan["path"]: scan for scan in listed if "error" not in scan}.values()
        if matches(scan["labels"], wanted)
    ]
    scans = [scan for scan in scans if (modality or scan["modality"]).lower() == scan["modality"]]
    if as_json:
        print(json.dumps(scans, indent=2))
    else:
        rows = [HEADINGS, *map(_row, scans)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if errors:
        raise RetinadError(f"{len(errors)} of {len(listed)} scans cannot be read")


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _differences(result: dict[str, Any], results: list[dict[str, Any]]) -> str:
    """The settings that tell a result from the others of its processor."""

    def settings(each: dict[str, Any]) -> dict[str, Any]:
        return dict(each["settings"]) | {key: each[key] for key in IDENTITY}

    if len(results) == 1:
        return ""
    own, others = settings(result), [settings(each) for each in results if each["processor"] == result["processor"]]
    differing = {key: value for key, value in own.items() if any(other.get(key) != value for other in others)}
    shown = (f"{key}={str(value)[:8] if key.endswith('sha256') else _spelt(value)}" for key, value in differing.items())
    return f" [{' '.join(shown)}]" if differing else ""


def _row(scan: dict[str, Any]) -> tuple[str, ...]:
    from retinad.frames.indices import spell

    results = (
        result["name"]
        + _differences(result, scan["results"])
        + ("" if result["complete"] else f" ({result['restored'] or 0} so far)")
        + (f" ({len(result['failed'])} failed)" if result["failed"] else "")
        for result in scan["results"]
    )
    return (
        f"{datetime.fromisoformat(scan['started']).astimezone():%Y-%m-%d %H:%M:%S}",
        printable(scan["scan"] or "-")[:40],
        f"{'x'.join(map(str, scan['shape']))} {scan['dtype']}",
        str(scan["received"]) + ("" if scan["complete"] else " so far"),
        "unknown" if scan["loss"] == "unknown" else spell(scan["missing"], 4) or "none",
        printable(", ".join(results)) or "-",
        printable(" ".join(f"{key}={value}" for key, value in scan["labels"].items())) or "-",
        printable(scan["name"]),
    )
