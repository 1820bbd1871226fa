from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import Overwrite, printable, with_progress
from retinad.errors import RetinadError, UsageError


class Format(StrEnum):
    OME_TIFF = "ome-tiff"
    ZARR2 = "zarr2"
    SHARDED = "sharded"


def export(
    path: Annotated[Path, typer.Argument(metavar="SCAN", help="A scan's folder, or one of the images in it.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file or folder to make.")],
    kind: Annotated[
        Format | None, typer.Option("--format", help="[default: ome-tiff for .tif, zarr2 for .zarr]")
    ] = None,
    image: Annotated[
        str | None, typer.Option(help="raw, or a result such as mwnnm-2. [default: the scan's result, or else raw]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy a scan for Fiji, for MATLAB or for a backup.

    ome-tiff (Fiji) and zarr2 (MATLAB) hold one image. A sharded copy holds the whole scan in few files, and
    retinad opens it like the original. Example: retinad export scans/SCAN -o eye.ome.tif --image raw
    """
    from retinad.io.export import export_sharded, export_tiff, export_zarr2
    from retinad.io.indices import spell
    from retinad.io.omezarr import ENDING
    from retinad.io.scan import open_scan
    from retinad.io.writers import whole_or_nothing
    from retinad.settings import unknown

    kind = kind or {".tif": Format.OME_TIFF, ".tiff": Format.OME_TIFF, ".zarr": Format.ZARR2}.get(output.suffix.lower())
    if kind is None:
        raise UsageError(f"the ending of {output} names no format; use .ome.tif or .zarr, or pass --format")
    scan, progress = open_scan(path), partial(with_progress, doing="Exporting")
    images = {"raw": scan.raw, **scan.results}
    image = image or (path.name.removesuffix(ENDING) if path.name.endswith(ENDING) else None)
    if image is not None and image not in images:
        raise UsageError(unknown("image", image, images))
    frames = scan.raw if kind is Format.SHARDED else images[image] if image else scan.restored or scan.raw
    if not frames.present:
        raise RetinadError(f"{frames.path} holds no frames yet")
    with whole_or_nothing(output, overwrite) as draft:
        if kind is Format.SHARDED:
            export_sharded(scan, draft, progress)
        else:
            (export_tiff if kind is Format.OME_TIFF else export_zarr2)(frames, draft, progress)
    notes = [f"missing frame {spell(frames.gaps)}"] * bool(frames.gaps) + ["unfinished"] * (not frames.complete)
    what = "the scan" if kind is Format.SHARDED else frames.path.name.removesuffix(ENDING)
    print(printable("; ".join([f"Exported {what}, {len(frames.present)} frames, to {output}", *notes])))
