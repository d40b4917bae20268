"""What a reader is told about a file, and the rows that it gives back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from widekern._errors import InputError
from widekern.models.tables.frames import key


class Dialect(NamedTuple):
    """How a file is written. The reader works out each field that is None."""

    delimiter: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None

    def given(self) -> dict[str, Any]:
        """Return the fields that are set."""
        return {name: value for name, value in self._asdict().items() if value is not None}


class Expected(NamedTuple):
    """What the command already knows of a table's contents."""

    names: Sequence[str] = ()
    """Names of columns, by which the header is told from a title."""
    missing: Sequence[str] = ()
    """Further words that stand for no value."""

    def count_in(self, cells: Sequence[Any]) -> int:
        """Return how many of the names are among these cells."""
        return len({key(name) for name in self.names} & {key(cell_text(cell)) for cell in cells})


class Row(NamedTuple):
    """One line of a text file, or one row of a sheet. An empty line has no cells."""

    line: int
    cells: list[Any]
    is_comment: bool = False
    """Whether it starts with #, which is then still part of its first cell."""


class Source(NamedTuple):
    """An open file's rows, with what its reader found out."""

    rows: Iterator[Row]
    names: list[str] | None = None
    """The columns' names, in a format that declares them. Every row is then data."""
    delimiter: str | None = None
    categorical: Sequence[str] = ()
    """The columns that the format declares to hold categories."""
    note: str | None = None
    """What the user should hear about the part of the file that was chosen."""


def cell_text(cell: Any) -> str:
    """Return a cell as text without surrounding spaces. A spreadsheet's 2020.0 gives "2020"."""
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def choose_sheet(sheets: Mapping[str, list[Row]], sheet: str | None, expected: Expected) -> Source:
    """Return the sheet of this name or number, or else the first one that has most of the expected names."""
    listed = ", ".join(map(repr, sheets))
    if sheet is not None:
        numbered = {str(number): name for number, name in enumerate(sheets, start=1)}
        name = (numbered | {key(name): name for name in sheets}).get(key(sheet))
        if name is None:
            raise InputError(f"it has no sheet {sheet!r}. Its sheets are {listed}.")
        return Source(iter(sheets[name]))

    def names_found(name: str) -> tuple[int, bool]:
        top = sheets[name][:100]
        return max((expected.count_in(row.cells) for row in top), default=0), bool(top)

    name = max(sheets, key=names_found)
    has_others = sum(bool(rows) for rows in sheets.values()) > 1
    note = f"read only sheet {name!r} of {listed}; choose another with `sheet`" if has_others else None
    return Source(iter(sheets[name]), note=note)
