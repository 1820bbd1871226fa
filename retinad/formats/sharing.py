"""Open somebody's file for reading, without keeping its owner from renaming or deleting it, as Windows would."""

import os
import sys
from io import BufferedReader, FileIO

if sys.platform == "win32":
    from retinad.windows import open_shared as _opener
else:
    _opener = None


def open_unbuffered(path: str | os.PathLike[str]) -> FileIO:
    return FileIO(os.fspath(path), opener=_opener)


def open_buffered(path: str | os.PathLike[str]) -> BufferedReader:
    return BufferedReader(open_unbuffered(path))


def read_whole(path: str | os.PathLike[str]) -> bytes:
    with open_unbuffered(path) as file:
        return file.readall()
