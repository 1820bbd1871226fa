"""Tables as CSV in UTF-8, which pandas and spreadsheets open."""

import csv
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Table
from retinad.frames.tables import length_of

ROWS_AT_ONCE = 2**15
_FORMULA_START = re.compile(r"(?=\s*[=+\-@]|['\t\r])")  # a spreadsheet would run these; a quote mark keeps them text


def as_text(text: str) -> str:
    return f"'{text}" if _FORMULA_START.match(text) else text


def _cells(column: NDArray[Any]) -> Iterable[Any]:
    """A float gets the shortest digits that read back as the same number, in its own precision."""
    if column.dtype.kind == "U":
        return map(as_text, column.tolist())
    return map(str, column) if column.dtype.kind == "f" and column.itemsize < 8 else list(column.tolist())


def write_csv(path: Path, table: Table) -> None:
    """The byte order mark tells Excel that this is UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, table))
        for start in range(0, length_of(table), ROWS_AT_ONCE):
            writer.writerows(
                zip(*(_cells(column[start : start + ROWS_AT_ONCE]) for column in table.values()), strict=True)
            )


def read_csv(path: Path, dtypes: Mapping[str, str]) -> Table:
    """Read back what `write_csv` wrote, given each column's dtype."""
    kinds = [np.dtype(dtype) for dtype in dtypes.values()]
    readers = {"b": "True".__eq__, "U": lambda text: text.removeprefix("'")}
    converters: Any = {place: readers[kind.kind] for place, kind in enumerate(kinds) if kind.kind in readers}
    with path.open(newline="", encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):  # of no rows
        next(csv.reader(file))
        record = [(f"f{place}", kind) for place, kind in enumerate(kinds)]
        rows = np.loadtxt(file, record, comments=None, delimiter=",", converters=converters, ndmin=1, quotechar='"')
    return {key: rows[f"f{place}"] for place, key in enumerate(dtypes)}
