from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinad.cli.common import (
    Dtype,
    DtypeChoice,
    Eye,
    Failures,
    ImageName,
    Modality,
    Overwrite,
    Tags,
    Where,
    chosen_scans,
    clean_up_when_terminated,
    output_in,
    printable,
    tags_from,
    with_progress,
)
from retinad.errors import RetinadError, UsageError

if TYPE_CHECKING:
    from retinad.store.export import Choices


class Format(StrEnum):
    OME_TIFF = "ome-tiff"
    ZARR2 = "zarr2"
    DICOM = "dicom"
    PNG = "png"
    EN_FACE = "en-face"
    CSV = "csv"
    SHARDED = "sharded"


ENDINGS = {
    Format.OME_TIFF: ".ome.tif",
    Format.ZARR2: ".zarr",
    Format.DICOM: ".dcm",
    Format.EN_FACE: ".png",
    Format.CSV: ".csv",
}
FORMATS = {ending.removeprefix(".ome"): kind for kind, ending in ENDINGS.items()} | {".tiff": Format.OME_TIFF}


def export(
    paths: Annotated[list[Path], typer.Argument(metavar="SCAN...", help="Scans, images in them, or folders of scans.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file or folder to make; for many scans, the folder for them.")
    ],
    kind: Annotated[
        Format | None,
        typer.Option("--format", help="[default: by the ending .tif, .zarr, .dcm, .csv, or .png for en-face]"),
    ] = None,
    image: ImageName = None,
    dtype: DtypeChoice = None,
    channel: Annotated[str | None, typer.Option(help="Only this channel, by name or by number from 0.")] = None,
    table: Annotated[str | None, typer.Option(help="For csv: the table, if there are several.")] = None,
    eye: Eye = None,
    tags: Tags = None,
    where: Where = None,
    modality: Modality = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy scans for Fiji, for MATLAB, for a clinic or for a backup.

    ome-tiff (Fiji), zarr2 (MATLAB), dicom and png (a folder) hold one image, en-face its projection, and csv one table.
    A sharded copy holds the whole scan in few files, and retinad opens it like the original.
    Example: retinad export scans/SCAN -o eye.ome.tif --image raw
    """
    from retinad.store.export import Choices
    from retinad.store.layout import is_scan, scan_folders

    holders = [path for path in paths if path.is_dir() and not is_scan(path) and any(scan_folders(path))]
    are_many, named = len(paths) > 1 or bool(holders), FORMATS.get(output.suffix.lower())
    if are_many and named:
        raise UsageError(f"many scans need a folder as the output, not {output}, and --format")
    if not (kind := kind or (Format.OME_TIFF if are_many else named)):
        raise UsageError(f"the ending of {output} names no format; use .ome.tif, .zarr, .dcm or .csv, or pass --format")
    if kind in (Format.SHARDED, Format.CSV) and (dtype or channel):
        raise UsageError(f"--format {kind} copies the values as they are, so it takes neither --dtype nor --channel")
    if kind in (Format.DICOM, Format.PNG) and dtype is Dtype.FLOAT32:
        raise UsageError(f"--format {kind} holds only integers")
    choices = Choices(dtype, channel, tags_from(tags, eye, kind is Format.DICOM))
    scans = [each for path in paths for each in (scan_folders(path) if path in holders else [path])]
    if not (scans := chosen_scans(list(dict.fromkeys(scans)), where, modality)):
        raise UsageError("no scan has these labels and this modality")
    clean_up_when_terminated()
    if not are_many:
        _export_one(scans[0], output, kind, image, table, choices, overwrite)
        return
    failures, used = Failures(), set[str]()
    for path in scans:
        name = path.resolve().name if is_scan(path) else f"{path.resolve().parent.name}_{path.name.partition('.')[0]}"
        try:
            _export_one(
                path, output_in(output, name, ENDINGS.get(kind, ""), used), kind, image, table, choices, overwrite
            )
        except (RetinadError, OSError) as error:
            failures.report(error, name)
    failures.raise_any()


def _export_one(
    path: Path, output: Path, kind: Format, image: str | None, table: str | None, choices: "Choices", overwrite: bool
) -> None:
    from retinad.frames.indices import spell
    from retinad.store.export import export_image, export_sharded, export_table
    from retinad.store.layout import result_name
    from retinad.store.outputs import whole_or_nothing
    from retinad.store.scan import open_scan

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
            export_image(scan, frames, kind, draft, choices, progress)
    notes = [f"missing frame {spell(frames.gaps)}"] * bool(frames.gaps) + ["unfinished"] * (not frames.complete)
    if scan.tables and kind is not Format.SHARDED:
        notes.append(f"export its tables ({', '.join(scan.tables)}) to files that end in .csv")
    what = "the scan" if kind is Format.SHARDED else frames.name
    print(printable("; ".join([f"Exported {what}, {len(frames.present)} frames, to {output}", *notes])))
