"""The columns that give a measurement's errors: several sources, pairs of + and -, and percentages."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.cells import ColumnCells
from widekern.models.tables.frames import Table, as_list, find_all, key, names_like

_SIDE_OF_PAIR = re.compile(
    r"(?P<stem>.*?)[ _.]*(?:(?P<sign>[-+])|\((?P<bracketed>[-+])\)|(?<=[ _.])(?P<word>plus|minus|up|down|upper|lower"
    r"|high|low|hi|lo))"
)
_UPPER_SIDES = {"+", "plus", "up", "upper", "high", "hi"}


class ErrorNames(NamedTuple):
    """The names or patterns of a table's error columns, by the part that they play."""

    error: tuple[str, ...] = ()
    additive: tuple[str, ...] = ()
    multiplicative: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: Any, additive: Any, multiplicative: Any) -> ErrorNames:
        """Take the arguments of `TableModel`, each of which may be one name, several or None."""
        given = (error, additive, multiplicative)
        return cls(*(tuple(filter(None, map(str, as_list(names)))) for names in given))

    def found_in(self, table: Table, target: str) -> ErrorNames:
        """Return the table's own names for these columns. The stem of a pair stands for both of its sides."""
        others = {name: cells for name, cells in table.items() if name != target}
        error, additive, multiplicative = (_find_sources(others, patterns) for patterns in self)
        if both := set(additive) & set(multiplicative):
            raise InputError(f"column {min(both)!r} cannot be both `additive` and `multiplicative`")
        if len(error) > 1:  # a wildcard for all errors leaves those that are named as correlated
            error = tuple(name for name in error if name not in additive + multiplicative)
        return ErrorNames(error, additive, multiplicative)

    @property
    def columns(self) -> tuple[str, ...]:
        """All of the names."""
        return self.error + self.additive + self.multiplicative


def pairs_among(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return the upper and lower side of each pair of names such as `stat +` and `stat -`, by their stem."""
    upper: dict[str, str] = {}
    lower: dict[str, str] = {}
    for name in names:
        if match := _SIDE_OF_PAIR.fullmatch(key(name)):
            side = match["sign"] or match["bracketed"] or match["word"]
            (upper if side in _UPPER_SIDES else lower)[match["stem"]] = name
    return {stem: (upper[stem], lower[stem]) for stem in upper if stem in lower}


def _find_sources(table: Table, patterns: Sequence[str]) -> tuple[str, ...]:
    pairs = pairs_among(table)
    found: list[str] = []
    for pattern in patterns:
        is_whole_name = names_like(table, pattern) or key(pattern).rstrip(" _.") in pairs
        for part in [pattern] if is_whole_name else pattern.split(","):
            stem = key(part).rstrip(" _.")
            found += pairs[stem] if stem in pairs and not names_like(table, part) else find_all(table, [part])
    return tuple(dict.fromkeys(found))


def _in_percent(cells: ColumnCells) -> Array:
    return np.array(["%" in text for text in cells.labels])


def read_errors(
    names: ErrorNames, cells: Mapping[str, ColumnCells], marks: Mapping[str, str], target: str, rows: Array, y: Array
) -> dict[str, Array]:
    """Return the errors of the targets `y`, which stand in these rows, in their own units.

    The keys are the fields of `ErrorNames` that name any column. Each has a column for each source of error.
    """
    values = {}
    for name in names.columns:
        own = cells[name].numbers(marks[name])[rows]
        if np.isnan(own).any():
            raise InputError(f"the error in row {rows[np.isnan(own)][0] + 1:,} of column {name!r} is missing")
        is_relative = (_in_percent(cells[name]) & ~_in_percent(cells[target]))[rows]
        values[name] = np.where(is_relative, own * np.abs(y), own)
    if len(names.error) == 1 and np.ptp(np.sign(values[names.error[0]])) == 2:
        row = rows[values[names.error[0]] < 0][0]
        raise InputError(f"the error in row {row + 1:,} of column {names.error[0]!r} is negative")
    return {part: _sources(own, values) for part, own in names._asdict().items() if own}


def _sources(names: Collection[str], values: Mapping[str, Array]) -> Array:
    """Return a column for each source. A pair is the mean size of its two sides, with the sign of the upper one."""
    lower_side_of = dict(pairs_among(names).values())
    sources = []
    for name in names:
        if name in lower_side_of:
            upper, lower = values[name], values[lower_side_of[name]]
            sources.append(np.where(upper < 0, -1, 1) * (np.abs(upper) + np.abs(lower)) / 2)
        elif name not in lower_side_of.values():
            sources.append(values[name])
    return np.column_stack(sources)


def in_quadrature(sources: Iterable[Array]) -> Array:
    """Return the total of independent errors, which are the columns of these arrays."""
    return np.asarray(np.hypot.reduce(np.abs(np.column_stack(list(sources))), axis=1))
