"""Write frames as a folder of PNGs, and a volume's en-face projection as one."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from retinad.arrays import Pixels, converted
from retinad.errors import UsageError
from retinad.formats.writers import Outgoing, side_by_side

DESCRIPTION = "retinad-export.json"
CLIPPED_PERCENT = 0.5  # at each end of an en-face picture's range
LONGEST_STRETCH = 16_384  # rows, up to which it is stretched to its true proportions


def is_png_export(folder: Path) -> bool:
    """Whether it holds such an export, and nothing else."""
    others = [path.name for path in folder.iterdir() if not re.fullmatch(r"\d+(_.+)?\.png", path.name)]
    return others == [DESCRIPTION]


def _save(path: Path, pixels: Pixels, description: dict[str, Any]) -> None:
    text = PngInfo()
    text.add_text("Description", json.dumps(description))
    Image.fromarray(pixels).save(path, "PNG", pnginfo=text, compress_level=1)


def write_pngs(folder: Path, image: Outgoing) -> None:
    """Frames of 8 or 16 bits, named by their indices. Each channel has files of its own, unless they are colours."""
    geometry, digits = image.geometry, max(4, len(str(image.length - 1)))
    is_colour = geometry.channel_count == 3 and not geometry.channels and geometry.dtype == np.uint8
    names = [re.sub(r"[^\w-]+", "_", name)[:48] for name in geometry.channels]
    if len({name.casefold() for name in names}) < geometry.channel_count:
        names = [f"ch{number}" for number in range(geometry.channel_count)]

    def save(index: int, frame: Pixels) -> None:
        if frame.ndim == 2 or is_colour:
            planes = {"": frame.transpose(1, 2, 0) if is_colour else frame}
        else:
            planes = {f"_{name}": plane for name, plane in zip(names, frame, strict=True)}
        for suffix, plane in planes.items():
            _save(folder / f"{index:0{digits}}{suffix}.png", plane, image.description)

    folder.mkdir()
    (folder / DESCRIPTION).write_text(json.dumps(image.description, indent=1))
    side_by_side(partial(save, *each) for each in image.frames)


def write_en_face(path: Path, image: Outgoing) -> None:
    """The mean of each A-scan, a row for each position. Channels lie side by side, and volumes one below another."""
    geometry = image.geometry
    if geometry.video:
        raise UsageError("an en-face projection needs a volume, and this is a video")
    rows = geometry.whole(image.length) // geometry.repeats
    sums, counts = np.zeros((2, rows, geometry.channel_count * geometry.shape[-1]))
    for index, frame in image.frames:
        known = np.isfinite(frame)
        sums[index // geometry.repeats] += frame.sum(axis=-2, dtype=float, where=known).ravel()
        counts[index // geometry.repeats] += known.sum(axis=-2).ravel()
    means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    for channel in np.split(means, geometry.channel_count, axis=1):
        if not np.isnan(channel).all():
            black, white = np.nanpercentile(channel, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
            channel[:] = (channel - black) * 255 / (white - black or 1)
    between, _, across = geometry.spacing_um
    height = min(max(rows, round(rows * between / across)), max(rows, LONGEST_STRETCH)) if between and across else rows
    _save(path, converted(means, np.dtype(np.uint8))[np.arange(height) * rows // height], image.description)
