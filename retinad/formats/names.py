"""Which files are images, and the order in which people number them."""

import os
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from retinad.formats.sharing import open_buffered


class Reader(NamedTuple):
    format: str
    module: str
    function: str


READERS = {
    **dict.fromkeys([".tif", ".tiff", ".btf", ".tf8"], Reader("TIFF", "tiff", "open_tiff")),
    **dict.fromkeys([".png", ".apng", ".jpg", ".jpeg", ".bmp"], Reader("a picture", "pictures", "open_picture")),
    **dict.fromkeys([".dcm", ".dicom", ".ima"], Reader("DICOM", "dicom", "open_dicom")),
    **dict.fromkeys([".raw", ".img"], Reader("bare pixels", "plain", "open_raw")),
    ".npy": Reader("a NumPy array", "plain", "open_npy"),
    ".avi": Reader("an AVI video", "avi", "open_avi"),
    ".mat": Reader("a MATLAB file", "matlab", "open_matlab"),
    ".vol": Reader("a Heidelberg export", "heidelberg", "open_vol"),
    ".zarr": Reader("Zarr", "zarrs", "open_zarr"),
}
VENDORS = {".e2e": "Heidelberg", ".fda": "Topcon", ".fds": "Topcon", ".oct": "Bioptigen"}


@lru_cache(maxsize=4096)
def ending(name: str) -> str:
    """In lower case. A number is no ending: DICOM files are often named by their UID."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122, as a rescan calls this for every name
    return "" if suffix[1:].isdecimal() else suffix


def format_of(path: Path | os.DirEntry[str]) -> str:
    """The ending, unless that names no format with a header and the file begins like DICOM."""
    named = ending(path.name)
    if (named in READERS and READERS[named].module != "plain") or path.name.upper() == "DICOMDIR":
        return named
    with suppress(OSError):
        if path.is_file():
            with open_buffered(path) as file:
                return ".dcm" if file.read(132)[128:] == b"DICM" else named
    return named


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX", "$RECYCLE", "@eaDir")) or name.lower().endswith((".tmp", ".part"))


def is_image(path: Path | os.DirEntry[str]) -> bool:
    """Vendors' formats count, so that they get their message."""
    kind = "" if is_hidden(path.name) else format_of(path)
    if path.is_dir():
        return kind == ".zarr" or (not is_hidden(path.name) and is_zarr(Path(path)))
    return kind != ".zarr" and (kind in READERS or kind in VENDORS) and path.is_file()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name[: len(name) - len(ending(name))]).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def is_zarr(folder: Path) -> bool:
    """A Zarr array or group, of version 2 or 3. A scan's folder holds such groups, but is not one."""
    return any(os.path.exists(f"{folder}/{name}") for name in ("zarr.json", ".zarray", ".zgroup"))  # noqa: PTH110
