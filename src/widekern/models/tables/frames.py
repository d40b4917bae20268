"""Tables as dictionaries of columns, with names matched as people type them."""

from __future__ import annotations

import difflib
import fnmatch
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.numbers import is_number

Table: TypeAlias = dict[str, Array]

MAX_COLUMNS = 2000
_NAMES_LISTED = 30
_TITLE_ROWS = 20


def key(text: object) -> str:
    """Return what is left of a name or a category once letter case, spacing and Unicode's variants are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def as_list(items: Any) -> list[Any]:
    """Return an argument that lists names or words as a list. It may also be a single one, or None."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def as_table(frame: Any) -> Table:
    """Return the columns of a pandas or Polars frame, or of a dictionary, as arrays of numbers or of objects."""
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise InputError(
            f"a table is a pandas or Polars frame, or a dictionary of columns; got a {type(frame).__name__}"
        )
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"the table has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    for name, count in Counter(str(name).strip() for name in names).items():
        if count > 1:
            raise InputError(f"the table has two columns named {name!r}; rename one")
    table = {str(name).strip(): _as_column(frame[name]) for name in names}
    if len({column.shape for column in table.values()}) != 1 or next(iter(table.values())).ndim != 1:
        raise InputError("a table needs at least one column, and all must have the same length")
    return table


def _as_column(values: Any) -> Array:
    array = values if isinstance(values, list | tuple) else np.asarray(values)
    if isinstance(array, list | tuple) or array.ndim > 1:  # a cell may itself be a list, in a column that is not used
        return np.fromiter(array, object, len(array))
    if array.dtype.kind == "M":
        return array.astype("datetime64[us]").astype(object)
    return array if array.dtype.kind in "iufO" else array.astype(object)


def length(table: Table) -> int:
    """Return the number of rows."""
    return len(next(iter(table.values())))


def rows_of(table: Table, rows: Any) -> Table:
    """Return the table with only these rows."""
    return {name: column[rows] for name, column in table.items()}


def names_like(table: Table, name: object) -> list[str]:
    """Return the column with exactly this name or, failing that, those that differ from it in case or spacing."""
    exact = str(name).strip()
    return [exact] if exact in table else [own for own in table if key(own) == key(name)]


def find(table: Table, name: object) -> str:
    """Return the table's own spelling of a column's name."""
    found = names_like(table, name)
    if len(found) > 1:
        raise InputError(f"{name!r} could be the column {' or '.join(map(repr, found))}; spell it exactly")
    if not found:
        raise InputError(f"the table has no column {name!r}. {_advice_on_name(table, key(name))}")
    return found[0]


def _advice_on_name(table: Table, wanted: str) -> str:
    names = {key(own): own for own in table}
    listing = ", ".join(map(repr, list(table)[:_NAMES_LISTED])) + (", ..." if len(table) > _NAMES_LISTED else "")
    tops = (cell for column in table.values() for cell in column[:_TITLE_ROWS])
    if not is_number(wanted) and any(key(cell) == wanted for cell in tops):
        return "That name is in a later row: if lines stand above the header, count them with `skip_rows`."
    if len(table) == 1 and wanted in next(iter(names)):
        return f"It has the one column {listing}. If that is several, name what separates them with `delimiter`."
    if near := difflib.get_close_matches(wanted, names, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(repr(names[match]) for match in near)}?"
    return f"It has {listing}."


def find_all(table: Table, patterns: Any) -> list[str]:
    """Return the columns with these names, each of which may be a list with commas and may hold wildcards."""
    found: list[str] = []
    for pattern in as_list(patterns):
        for part in [pattern] if names_like(table, pattern) else str(pattern).split(","):
            matches = [] if names_like(table, part) else _matches(table, key(part))
            found += matches or [find(table, part)]
    return list(dict.fromkeys(found))


def _matches(table: Table, pattern: str) -> list[str]:
    """Return the names that match. Brackets are tried as themselves, as around a unit, and then as a set of letters."""
    for attempt in pattern.replace("[", "[[]"), pattern:
        if matches := [name for name in table if fnmatch.fnmatchcase(key(name), attempt)]:
            return matches
    return []
