"""How a model reads a table: which column plays which part, and how each is spelt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.copies import Copies, are_coincidences, find_copies
from widekern.models.tables.cells import ColumnCells, label
from widekern.models.tables.columns import Column, positions_among
from widekern.models.tables.frames import Table, as_list, as_table, find, length, names_like
from widekern.models.tables.measurements import ErrorNames, read_errors
from widekern.models.tables.numbers import MARKS

_FEWEST_DIFFERENT_ROWS = 20


class Notation(NamedTuple):
    """What the user has said of the way in which numbers, dates and missing values are written."""

    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, decimal: str | None, date_format: str | None, missing: Any) -> Notation:
        """Check the arguments of the same names. `missing` may be one word or number, or several."""
        if decimal not in (None, *MARKS):
            raise InputError(f"`decimal` must be '.' or ','; got {decimal!r}")
        if not isinstance(date_format, str | None):
            raise InputError(f"`date_format` must be a format such as '%d/%m/%Y'; got {date_format!r}")
        return cls(decimal, date_format, tuple(map(label, as_list(missing))))


@dataclass(frozen=True)
class Layout:
    """The columns that a model uses."""

    target: Column
    """A number, or a category if its classes keep their spelling."""
    inputs: tuple[Column, ...]
    errors: ErrorNames = field(default_factory=ErrorNames)
    missing: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The reason for each column that is not used, though the user did not exclude it."""
    exposure: Column | None = None
    own_units: bool = False
    """Whether numbers and dates keep their units, for a kernel's formula, rather than being standardised."""
    lonlat: tuple[str, ...] = ()
    """The names of the inputs that are a longitude and a latitude, which stay in degrees."""


@dataclass(frozen=True)
class Rows:
    """The typed values in those rows of a table that have a target."""

    positions: Array
    """Their places in the table, from 0."""
    inputs: list[Array]
    """The values of each of the layout's inputs."""
    y: Array
    errors: dict[str, Array]
    """The sources of error, as `read_errors` gives them."""
    exposure: Array | None = None

    def copies(self) -> Copies:
        """Group the rows that were entered more than once.

        Where the columns have so few values that rows are bound to agree, none counts as a copy.
        """
        codes = np.column_stack([_codes(values) for values in (*self.inputs, self.y)])
        copies = find_copies(codes)
        are_few = len(copies.first) < min(_FEWEST_DIFFERENT_ROWS, len(codes) / 2)
        if are_few or are_coincidences(copies, copies.totals(), codes):
            return Copies(np.arange(len(codes)), np.arange(len(codes)))
        return copies


def _codes(values: Array) -> Array:
    """Number the different values. Text is looked up, which is much faster than sorting it."""
    if values.dtype.kind == "O":
        return positions_among(values, list(dict.fromkeys(values.tolist())))
    return np.unique(values, return_inverse=True)[1]


class Reader:
    """Reads a table, whole or in batches, as the training table was read. It never looks at an unused column.

    `notation` overrides the layout. Otherwise the first batch can show another decimal mark or date format, which is
    accepted only if the layout's own cannot read it.
    """

    def __init__(self, layout: Layout, notation: Notation | None = None) -> None:
        self._layout = layout
        self._notation = notation or Notation()
        self._inputs: list[Column] | None = None
        self.rows_read = 0

    def _cells(self, table: Table, name: str) -> ColumnCells:
        own = find(table, name)
        return ColumnCells(own, table[own], self._layout.missing + self._notation.missing, self.rows_read + 1)

    def _check_names(self, table: Table) -> None:
        """Refuse to let one column stand for another of the model's, as `T` could for `t`."""
        used = {self._layout.target.name, *(column.name for column in self._layout.inputs)}
        for column in self._layout.inputs:
            own = find(table, column.name)
            if own != column.name and own in used:
                raise InputError(f"the table has no column {column.name!r}, which the model tells apart from {own!r}")

    def _respelt(self, columns: Sequence[Column], cells: Sequence[ColumnCells]) -> list[Column]:
        """Return the columns with the spellings that this table needs."""
        numbers = [own for column, own in zip(columns, cells, strict=True) if column.kind == "number"]
        respelt = []
        for column, own in zip(columns, cells, strict=True):
            if column.kind == "number":
                column = replace(column, spelling=self._notation.decimal or _mark_for(own, column.spelling, numbers))
            elif column.kind == "date":
                form = own.date_format(self._notation.date_format, column.spelling) or column.spelling
                first_year = column.first_year if "%y" in column.spelling else int(column.typical) - 50
                column = replace(column, spelling=form, first_year=first_year)
            respelt.append(column)
        return respelt

    def inputs(self, frame: Any) -> list[Array]:
        """Return the typed values of each input, for every row of the next batch."""
        table = as_table(frame)
        if not length(table):
            raise InputError("the table has no rows")
        self._check_names(table)
        cells = [self._cells(table, column.name) for column in self._layout.inputs]
        if self._inputs is None:
            self._inputs = self._respelt(self._layout.inputs, cells)
        self.rows_read += length(table)
        return [column.read(own) for column, own in zip(self._inputs, cells, strict=True)]

    def exposure(self, frame: Any, positions: Array | None = None) -> Array | None:
        """Return the exposures in the next batch, or in some of its rows. Only a whole batch may lack the column."""
        table, column = as_table(frame), self._layout.exposure
        if column is None or (positions is None and not names_like(table, column.name)):
            return None
        cells = self._cells(table, column.name)
        rows = np.arange(length(table)) if positions is None else positions
        return read_exposure(self._respelt([column], [cells])[0], cells, rows, self.rows_read)

    def examples(self, frame: Any) -> Rows:
        """Return the rows of a whole table that have a target, with their errors if it has the error columns."""
        table, target = as_table(frame), self._layout.target
        target_name = find(table, target.name)
        try:
            errors = self._layout.errors.found_in(table, target_name)
        except InputError:
            errors = ErrorNames()
        columns = [replace(target, log=False)]
        columns += [Column(name, "number", target.spelling or ".") for name in errors.columns]
        cells = {name: self._cells(table, name) for name in (target_name, *errors.columns)}
        columns = self._respelt(columns, [cells[name] for name in (target_name, *errors.columns)])
        positions, y = read_targets(columns[0], cells[target_name])
        if not len(positions):
            raise InputError(f"no row has a value in {target_name!r}")
        marks = {column.name: column.spelling for column in columns[1:]}
        sources = read_errors(errors, cells, marks, target_name, positions, y)
        exposure = self.exposure(table, positions)
        return Rows(positions, [values[positions] for values in self.inputs(table)], y, sources, exposure)


def _mark_for(cells: ColumnCells, usual: str, all_numbers: Sequence[ColumnCells]) -> str:
    """Return the usual decimal mark, unless the column needs the other and no cell of the table could be misread."""
    shown = cells.shown_mark()
    if shown is None or shown == usual or any(own.ambiguous_number() for own in all_numbers):
        return usual
    return shown


def read_exposure(column: Column, cells: ColumnCells, positions: Array, rows_before: int = 0) -> Array:
    """Return the exposures in these rows, which must all be above zero."""
    values = column.read(cells)[positions]
    if not np.all(values > 0):
        row = rows_before + positions[np.argmin(values > 0)] + 1
        raise InputError(f"the `exposure` in row {row:,} of column {column.name!r} must be a number above 0")
    return values


def read_targets(target: Column, cells: ColumnCells) -> tuple[Array, Array]:
    """Return the positions of the rows that have a target, and those targets."""
    values = target.read(cells)
    if target.kind == "category":
        positions = np.flatnonzero(values != "")
        return positions, values[positions].astype(str)
    positions = np.flatnonzero(~np.isnan(values))
    return positions, values[positions]
