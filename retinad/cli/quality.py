import json
import math
import re
import sys
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from retinad.cli.common import ImageName, ReadAssignments, SeriesChoice, printable, read_options
from retinad.errors import UsageError

if TYPE_CHECKING:
    from retinad.arrays import Pixels
    from retinad.formats.options import ReadOptions

_BOX = "TOP:BOTTOM,LEFT:RIGHT"


def quality(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image file, a folder of frames, or a scan.")],
    image_name: ImageName = None,
    reference: Annotated[Path | None, typer.Option(help="Adds PSNR, SSIM and XCOR against this image.")] = None,
    data_range: Annotated[
        float | None, typer.Option(help="The peak for PSNR and SSIM. [default: 255 for 8 bits, else the reference's]")
    ] = None,
    region: Annotated[
        list[str] | None, typer.Option(metavar=_BOX, help="Adds MSR, and confines --cones; may be repeated.")
    ] = None,
    background: Annotated[str | None, typer.Option(metavar=_BOX, help="Adds the regions' CNR against it.")] = None,
    cones: Annotated[bool, typer.Option("--cones", help="Adds the cones' count, spacing and density.")] = False,
    detection: Annotated[
        str | None, typer.Option(metavar="confocal|split", help="[default: by the channel's name, or the picture]")
    ] = None,
    cutoff: Annotated[float | None, typer.Option(help="4.5 over the cone spacing in pixels. [default: found]")] = None,
    true_count: Annotated[int | None, typer.Option(min=1, help="Adds the cone count's error rate.")] = None,
    pixel_um: Annotated[float | None, typer.Option(help="The pixel size. [default: the file's]")] = None,
    overlay: Annotated[Path | None, typer.Option(metavar="PNG", help="Save a picture of the cones found.")] = None,
    spectrum: Annotated[Path | None, typer.Option(metavar="PNG", help="Save a plot of the power spectrum.")] = None,
    frame: Annotated[int, typer.Option(min=0, help="Which frame of a stack to measure.")] = 0,
    channel: Annotated[int | None, typer.Option(min=0, help="Which channel to measure, if there are several.")] = None,
    read: ReadAssignments = None,
    series: SeriesChoice = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure the quality of a frame.

    Example: retinad quality restored.tif --cones --overlay cones.png
    """
    import numpy as np

    from retinad import quality as measures
    from retinad.frames.labels import detection_for
    from retinad.quality.regions import region_mask
    from retinad.store.layout import is_scan
    from retinad.store.scan import open_scan

    if background and not region:
        raise UsageError("--background needs a --region to compare with it")
    if pixel_um is not None and not 0 < pixel_um < math.inf:
        raise UsageError(f"--pixel-um must be positive, not {pixel_um}")
    for picture in filter(None, (overlay, spectrum)):
        if picture.suffix.lower() != ".png" or picture.resolve() in (source.resolve(), (reference or source).resolve()):
            raise UsageError(f"a picture needs a name of its own that ends in .png, not {picture}")
    boxes = [_parse_box(text) for text in region or []]

    if image_name and not is_scan(source):
        raise UsageError(f"--image chooses among the images of a scan, and {source} is not a scan's folder")
    source = open_scan(source).image(image_name).path if is_scan(source) else source
    reference = open_scan(reference).raw.path if reference and is_scan(reference) else reference
    image, file_pixel, channel_name = _read_frame(source, frame, channel, read_options(read, series))
    known = np.isfinite(image)  # an average is NaN outside
    filled = image if known.all() else np.where(known, image, image[known].mean() if known.any() else 0)
    pixel = (pixel_um, pixel_um) if pixel_um else file_pixel
    images, figures = {"input": filled}, {"sharpness": measures.sharpness(filled)}
    if reference:
        truth = _read_frame(reference, frame, channel, read_options(read), lone_image_serves=True)[0]
        images["reference"] = truth
        figures["psnr_db"] = measures.psnr(image, truth, data_range)
        figures["ssim"] = measures.ssim(image, truth, data_range)
        figures["xcor"] = measures.xcor(image, truth)
    if boxes:
        figures["msr"] = fmean(measures.msr(filled, box) for box in boxes)
    if background:
        figures["cnr"] = fmean(measures.cnr(filled, box, _parse_box(background)) for box in boxes)
    if cones or overlay or true_count:
        within = np.any([region_mask(image.shape, box) for box in boxes], axis=0) if boxes else None
        detection = detection or detection_for(channel_name)
        found = measures.find_cones(image, cutoff, detection=detection, region=within)
        if found.reason:
            print(f"No cones: {found.reason}", file=sys.stderr)
        figures |= {"cone_count": found.count, "cone_spacing_px": found.spacing()}
        if pixel:
            figures |= {"cone_spacing_um": found.spacing(pixel), "cones_per_mm2": found.density(pixel)}
        if true_count:
            figures["cone_error_percent"] = found.error_rate(true_count)
        if overlay:
            measures.save_overlay(overlay, image, found)
    if spectrum:
        measures.save_spectra(spectrum, images, pixel[0] if pixel and pixel[0] == pixel[1] else None)

    print(printable(f"Measured frame {frame} of {source}"), file=sys.stderr)
    if as_json:
        print(json.dumps({name: value if math.isfinite(value) else None for name, value in figures.items()}))
    else:
        print("\n".join(f"{name:<20}{value:.6g}" for name, value in figures.items()))


def _parse_box(text: str) -> tuple[slice, slice]:
    match = re.fullmatch(r"(\d+):(\d+),(\d+):(\d+)", text.replace(" ", ""))
    if not match:
        raise UsageError(f"the region {text!r} is not of the form {_BOX}, such as 10:40,100:200")
    top, bottom, left, right = map(int, match.groups())
    return slice(top, bottom), slice(left, right)


def _read_frame(
    path: Path, index: int, channel: int | None, options: "ReadOptions", lone_image_serves: bool = False
) -> tuple["Pixels", tuple[float, float] | None, str]:
    """One 2-D frame, the height and width of its pixels in micrometres if they are known, and its channel's name."""
    from retinad.store.inputs import open_input

    with open_input(path, options) as frames:
        index = 0 if lone_image_serves and len(frames) == 1 else index
        if index not in frames.present:
            raise UsageError(f"{path} has no frame {index}; it has {len(frames)}, counted from 0")
        pixels = frames.upright()[index]
        (_, height, width), names = frames.spacing_um, frames.geometry.channels
    if pixels.ndim == 3:
        if channel is None or channel >= len(pixels):
            raise UsageError(f"{path} has {len(pixels)} channels; choose one with --channel, counted from 0")
        pixels = pixels[channel]
    return pixels, (height, width) if height and width else None, names[(channel or 0) % len(names)] if names else ""
