from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import ImageName, Overwrite, printable, with_progress
from retinad.errors import RetinadError, UsageError


class Format(StrEnum):
    OME_TIFF = "ome-tiff"
    ZARR2 = "zarr2"
    SHARDED = "sharded"
    CSV = "csv"


FORMATS = {".tif": Format.OME_TIFF, ".tiff": Format.OME_TIFF, ".zarr": Format.ZARR2, ".csv": Format.CSV}


def export(
    path: Annotated[Path, typer.Argument(metavar="SCAN", help="A scan's folder, or one of the images in it.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file or folder to make.")],
    kind: Annotated[
        Format | None, typer.Option("--format", help="[default: ome-tiff for .tif, zarr2 for .zarr, csv for .csv]")
    ] = None,
    image: ImageName = None,
    table: Annotated[str | None, typer.Option(help="For csv: the table, if there are several.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy a scan for Fiji, for MATLAB or for a backup.

    ome-tiff (Fiji) and zarr2 (MATLAB) hold one image, and csv one table. A sharded copy holds the whole scan in
    few files, and retinad opens it like the original. Example: retinad export scans/SCAN -o eye.ome.tif --image raw
    """
    from retinad.frames.indices import spell
    from retinad.store.export import export_sharded, export_table, export_tiff, export_zarr2
    from retinad.store.layout import result_name
    from retinad.store.outputs import whole_or_nothing
    from retinad.store.scan import open_scan

    kind = kind or FORMATS.get(output.suffix.lower())
    if kind is None:
        raise UsageError(f"the ending of {output} names no format; use .ome.tif, .zarr or .csv, or pass --format")
    scan, progress = open_scan(path), partial(with_progress, doing="Exporting")
    image = image or (None if path == scan.path else result_name(path))
    if kind is Format.CSV:
        with whole_or_nothing(output, overwrite) as draft:
            table = export_table(scan, image, table, output.stem, draft)
        print(printable(f"Exported the table {table} to {output}"))
        return
    frames = scan.image("raw" if kind is Format.SHARDED else image)
    if not frames.present:
        raise RetinadError(f"{frames.path} holds no frames yet")
    with whole_or_nothing(output, overwrite) as draft:
        if kind is Format.SHARDED:
            export_sharded(scan, draft, progress)
        else:
            (export_tiff if kind is Format.OME_TIFF else export_zarr2)(frames, scan.labels, draft, progress)
    notes = [f"missing frame {spell(frames.gaps)}"] * bool(frames.gaps) + ["unfinished"] * (not frames.complete)
    if scan.tables and kind is not Format.SHARDED:
        notes.append(f"export its tables ({', '.join(scan.tables)}) to files that end in .csv")
    what = "the scan" if kind is Format.SHARDED else frames.name
    print(printable("; ".join([f"Exported {what}, {len(frames.present)} frames, to {output}", *notes])))
