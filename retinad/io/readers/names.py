"""Which files are images, and the order in which people number them."""

import re
import unicodedata
from pathlib import PurePath

READERS = {
    **dict.fromkeys([".tif", ".tiff", ".btf", ".tf8"], ("tiff", "open_tiff")),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp"], ("pictures", "open_picture")),
    **dict.fromkeys([".dcm", ".dicom"], ("dicom", "open_dicom")),
    ".npy": ("plain", "open_npy"),
    ".raw": ("plain", "open_raw"),
    ".avi": ("avi", "open_avi"),
    ".mat": ("matlab", "open_matlab"),
    ".zarr": ("zarrs", "open_zarr"),
}
VENDORS = {".vol": "Heidelberg", ".e2e": "Heidelberg", ".fda": "Topcon", ".fds": "Topcon", ".oct": "Bioptigen"}


def ending(name: str) -> str:
    return PurePath(name).suffix.lower()


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX", "$RECYCLE", "@eaDir")) or name.lower().endswith((".tmp", ".part"))


def is_image(name: str) -> bool:
    """Vendors' formats count, so that they get their message."""
    return not is_hidden(name) and (ending(name) in READERS or ending(name) in VENDORS)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", PurePath(name).stem).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def numbering(name: str) -> str:
    """What the names in a numbered series have in common."""
    return re.sub(r"\d+", "#", name.lower())
