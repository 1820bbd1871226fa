"""A table is a dict of columns: one-dimensional arrays of one length, of numbers or text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retinad.arrays import Table
from retinad.errors import InputError


def as_table(name: str, columns: Any) -> Table:
    """Check a dict of columns or a pandas DataFrame. A lone value fills its column."""
    if not hasattr(columns, "keys") or not len(columns.keys()):
        raise InputError(f"the table {name!r} must be a dict of columns by name, with at least one")
    table = {str(key): np.asarray(columns[key]) for key in list(columns.keys())}
    table = {key: np.array(column.tolist()) if column.dtype == object else column for key, column in table.items()}
    for key, column in table.items():
        if column.ndim > 1 or column.dtype.kind not in "biufU":
            raise InputError(f"the column {key!r} of the table {name!r} must be a list of numbers or of text")
    if len(lengths := {len(column) for column in table.values() if column.ndim}) > 1:
        raise InputError(f"the columns of the table {name!r} differ in length: {sorted(lengths)}")
    length = max(lengths, default=1)
    return {key: column if column.ndim else np.full(length, column) for key, column in table.items()}


def length_of(table: Table) -> int:
    return len(next(iter(table.values())))


def with_first_column(table: Table, key: str, value: Any) -> Table:
    """A table that has such a column keeps its own."""
    return {key: np.full(length_of(table), value)} | table


def joined(parts: Sequence[Mapping[str, Table]]) -> dict[str, Table]:
    """The rows of the tables that share a name, in order. Where a part lacks a column, it has NaN or no text."""
    if len(parts) == 1:
        return dict(parts[0])
    tables = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        pieces = [part[name] for part in parts if name in part]
        pieces = [piece for piece in pieces if length_of(piece)] or pieces  # an empty list has no type of its own
        blanks = {key: "" if column.dtype.kind == "U" else np.nan for piece in pieces for key, column in piece.items()}
        tables[name] = {
            key: np.concatenate([piece[key] if key in piece else np.full(length_of(piece), blank) for piece in pieces])
            for key, blank in blanks.items()
        }
    return tables


def labelled(table: Table, labels: Mapping[str, Any]) -> Table:
    """With a column for each label, so that the tables of many scans can be put together."""
    for key, value in reversed(list(labels.items())):
        table = with_first_column(table, f"label_{key}" if key in table else key, value)
    return table
