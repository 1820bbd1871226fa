"""Which files are images, and the order in which people number them."""

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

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
    """In lower case. A number is no ending: DICOM files are often named by their UID."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122, as a rescan calls this for every name
    return "" if suffix[1:].isdecimal() else suffix


def format_of(path: Path | os.DirEntry[str]) -> str:
    """The ending, or for a file with none ".dcm" if it begins like DICOM."""
    if (named := ending(path.name)) or path.name == "DICOMDIR" or not path.is_file():
        return named
    with suppress(OSError), Path(path).open("rb") as file:
        return ".dcm" if file.read(132)[128:] == b"DICM" else ""
    return ""


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX", "$RECYCLE", "@eaDir")) or name.lower().endswith((".tmp", ".part"))


def is_image(path: Path | os.DirEntry[str]) -> bool:
    """Vendors' formats count, so that they get their message."""
    kind = "" if is_hidden(path.name) else format_of(path)
    return path.is_dir() if kind == ".zarr" else (kind in READERS or kind in VENDORS) and path.is_file()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name[: len(name) - len(ending(name))]).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def numbering(name: str) -> str:
    """What the names in a numbered series have in common."""
    return re.sub(r"\d+", "#", name.lower())


def is_zarr(folder: Path) -> bool:
    """A Zarr array or group, of version 2 or 3. A scan's folder holds such groups, but is not one."""
    return any((folder / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))
