"""Tables as dictionaries of columns, with names matched as people type them."""

import difflib
import fnmatch
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

Table: TypeAlias = dict[str, Array]

MAX_COLUMNS = 2000
_LISTED = 30
_TITLE_ROWS = 20


def key(text: object) -> str:
    """What is left of a name or a category once letter case, spacing and Unicode's variants are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def as_table(frame: Any) -> Table:
    """The columns of a pandas or Polars frame, or of a dictionary: numbers as floats, anything else as objects."""
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise InputError(
            f"a table is a pandas or Polars frame, or a dictionary of columns; got a {type(frame).__name__}"
        )
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"the table has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    seen: dict[str, object] = {}
    for name in names:
        if key(name) in seen:
            raise InputError(f"the table has two columns named {seen[key(name)]!r} and {name!r}; rename one")
        seen[key(name)] = name
    table = {str(name).strip(): _column(frame[name]) for name in names}
    if len({column.shape for column in table.values()}) != 1 or next(iter(table.values())).ndim != 1:
        raise InputError("a table needs at least one column, and all must have the same length")
    return table


def _column(values: Any) -> Array:
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.dtype.kind == "M":
        return array.astype("datetime64[us]").astype(object)
    return array if array.dtype.kind in "iuf" else array.astype(object)


def length(table: Table) -> int:
    return len(next(iter(table.values())))


def rows_of(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def find(table: Table, name: str) -> str:
    """The table's own spelling of a column's name."""
    names = {key(own): own for own in table}
    if key(name) in names:
        return names[key(name)]
    if any(key(cell) == key(name) for column in table.values() for cell in column[:_TITLE_ROWS]):
        hint = "That name is in a later row: if lines stand above the header, count them with --skip-rows."
    elif len(table) == 1 and key(name) in next(iter(names)):
        hint = (
            "The file was read as one column, so its rows differ in length. Pass --delimiter to find the faulty line."
        )
    elif near := difflib.get_close_matches(key(name), names, n=3, cutoff=0.6):
        hint = f"Did you mean {' or '.join(repr(names[match]) for match in near)}?"
    else:
        hint = f"It has {', '.join(map(repr, list(table)[:_LISTED]))}{', ...' if len(table) > _LISTED else ''}."
    raise InputError(f"the table has no column {name!r}. {hint}")


def find_all(table: Table, patterns: str | Iterable[str]) -> list[str]:
    """The columns with these names, which may be lists with commas and may hold the wildcards * and ?."""
    found: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        parts: Sequence[str] = [pattern] if key(pattern) in map(key, table) else str(pattern).split(",")
        for part in parts:
            matches = [name for name in table if key(name) == key(part) or fnmatch.fnmatchcase(key(name), key(part))]
            found += matches or [find(table, part)]
    return list(dict.fromkeys(found))
