"""Working out, from a training table, what each column is and how it is spelt."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.choice import are_few
from widekern.models.tables import advice, dates
from widekern.models.tables.categories import category_key, spelling_matters
from widekern.models.tables.cells import ColumnCells
from widekern.models.tables.columns import (
    MAX_CATEGORIES,
    MAX_FEATURES,
    Column,
    features,
    fit_encoding,
)
from widekern.models.tables.frames import Table, as_table, find, find_all, key
from widekern.models.tables.layout import Layout, Notation, Rows, read_exposure, read_targets
from widekern.models.tables.measurements import ErrorNames, pairs_among, read_errors
from widekern.models.tables.numbers import readings

_FEWEST_ROWS = 3
_FEWEST_WORDS_FOR_MIXTURE = 10  # fewer different words among numbers are taken for slips, or for missing values
_LEAST_SHARE_OF_WORDS = 0.05
_LEAST_SHARE_OUTSIDE_POOL = 0.2
_LIKE_A_DATE = re.compile(r"\w[-/:. ]\d\d")
_SPELT_LIKE_A_LABEL = re.compile(r"^[-+]?0\d|[^-+\d.,eE ]")


class Roles(NamedTuple):
    """The user's names or patterns for the columns that are not plain inputs."""

    target: Any = None
    ignore: Any = ()
    log: Any = ()
    categorical: Any = ()
    errors: ErrorNames = ErrorNames()
    exposure: Any = None


class _Survey:
    """The columns of one training table, with what has been decided about them so far."""

    def __init__(self, table: Table, roles: Roles, notation: Notation, *, coded: bool = False) -> None:
        self.notation = notation
        self.coded = coded
        self.cells = {name: ColumnCells(name, cells, notation.missing) for name, cells in table.items()}
        self.target = "" if roles.target is None else find(table, roles.target)
        self.errors = roles.errors.found_in(table, self.target)
        self.logs = find_all(table, roles.log)
        self.categorical = find_all(table, roles.categorical)
        self.left_out: dict[str, str] = {}
        self.exposure = [] if roles.exposure is None else [find(table, roles.exposure)]
        if self.target in self.exposure:
            raise InputError("the target cannot be its own `exposure`")
        excluded = {*find_all(table, roles.ignore), *self.errors.columns, *self.exposure}
        excluded |= set() if roles.target is None else {self.target}
        names = [name for name in table if name not in excluded]
        self._leave_out_error_pairs(names)
        self.inputs = list(filter(None, (self._input(name) for name in names if name not in self.left_out)))

    def _leave_out_error_pairs(self, names: Sequence[str]) -> None:
        """Leave out pairs such as `stat +` and `stat -`, which are errors although `error` does not name them."""
        found = []
        for stem, sides in pairs_among([*names, *self.errors.columns]).items():
            unnamed = [name for name in sides if name not in self.errors.columns]
            if len(unnamed) < len(sides) or self._are_errors(stem, *sides):
                found += unnamed
        self.left_out |= dict.fromkeys(found, "one side of an error")
        if found:
            advice.warn(
                f"a side of an error is not an input, which leaves out {advice.listing(list(map(repr, found)))}. "
                "To count such columns as errors, name them in `error`, which takes wildcards."
            )

    def _are_errors(self, stem: str, upper: str, lower: str) -> bool:
        """Tell whether a pair of columns holds numbers, and either has an error's name or has opposite signs."""
        if any(self.cells[name].numeric_share() < 0.5 for name in (upper, lower)):
            return False
        return advice.has_error_name(stem) or ("-" in lower[-2:] and _are_opposed(self.cells[upper], self.cells[lower]))

    def _input(self, name: str) -> Column | None:
        """Decide on the kind of an input. The decimal mark of a number is settled later."""
        cells = self.cells[name]
        if not cells.varies():
            self.left_out[name] = "the same in every row"
            return None
        if name in self.categorical:
            return _all_categories(cells)
        if name in self.logs:
            return Column(name, "number", log=True)
        if form := cells.date_format(self.notation.date_format):
            return Column(name, "date", form, first_year=dates.first_year_for(cells.distinct, form))
        share = cells.numeric_share()
        is_mixture = share < 1 - _LEAST_SHARE_OF_WORDS and len(cells.other_than_numbers()) >= _FEWEST_WORDS_FOR_MIXTURE
        if share >= 0.5 and not is_mixture:
            return Column(name, "number")
        return self._text_input(cells, is_mostly_numbers=share >= 0.5)

    def _text_input(self, cells: ColumnCells, *, is_mostly_numbers: bool) -> Column | None:
        column = _all_categories(cells)
        values = column.read(cells)
        values = values[values != ""]
        counts = Counter(values)
        if len(values) >= advice.FEWEST_FOR_IDENTIFIER and len(counts) > 0.9 * len(values):
            reason = "other text in nearly every row, like an identifier"
        elif not self.coded and _is_mostly_pooled(column, values):
            reason = f"{len(counts):,} categories, most of them rare"
        else:
            if is_mostly_numbers:
                advice.warn(
                    f"column {cells.name!r} mixes numbers with text such as {cells.other_than_numbers()[0][:60]!r}, so "
                    "it is read as categories. If such text means no value, name it in `missing`."
                )
            return column
        self.left_out[cells.name] = reason
        remedy = ". If it holds dates or times, pass `date_format`." if _LIKE_A_DATE.search(cells.distinct[0]) else ""
        advice.warn(f"column {cells.name!r} has {reason}, so it is left out{remedy}")
        return None

    def settle_marks(self, other_numbers: Sequence[str] = ()) -> dict[str, str]:
        """Give each numeric input its decimal mark. Returns the marks of those columns and of these others.

        A column's own cells decide or, where either mark would do, those of the other columns that are used.
        """
        names = [*(column.name for column in self.inputs if column.kind == "number"), *other_numbers]
        shown = {name: self.notation.decimal or self.cells[name].shown_mark() for name in names}
        in_table = set(filter(None, shown.values()))
        marks = {}
        for name, own in shown.items():
            if own is None and len(in_table) != 1 and "," in (unclear := self.cells[name].ambiguous_number() or ""):
                raise InputError(
                    f"{self.cells[name].place_of(unclear)} could have a decimal comma or a thousands separator. "
                    'Say which with `decimal=","` or `decimal="."`'
                )
            if not in_table:
                advice.warn_of_thousands_points(self.cells[name])
            marks[name] = own or (min(in_table) if len(in_table) == 1 else ".")
        self.inputs = [replace(column, spelling=marks.get(column.name, column.spelling)) for column in self.inputs]
        return marks

    def read_inputs(self, other_numbers: Mapping[str, Array]) -> list[Array]:
        """Return the typed values of each input, and warn of numbers, in them or these others, that look wrong."""
        values = [column.read(self.cells[column.name]) for column in self.inputs]
        numbers = {column.name: own for column, own in zip(self.inputs, values, strict=True) if column.kind == "number"}
        for name, own in numbers.items():
            advice.warn_of_leak(name, own, only_input=len(values) == 1)
        for name in *numbers, *other_numbers:
            advice.warn_of_currencies(self.cells[name])
        advice.warn_of_missing_codes({**other_numbers, **numbers})
        advice.warn_of_totals({**other_numbers, **numbers})
        return values

    def target_has_labels(self, task: str) -> bool:
        """Tell whether the target holds classes that must keep their spelling, rather than numbers."""
        cells = self.cells[self.target]
        if task == "regression":
            return False
        if self.target in self.categorical or cells.numeric_share() < 0.5:
            return True
        if task == "auto" and (self.errors.columns or self.target in self.logs or not cells.written_texts):
            return False
        if task == "auto" and not are_few(np.array(list(filter(None, cells.texts())))):
            return False
        if not all(any(value.is_integer() for value in readings(text).values()) for text in cells.distinct):
            return task == "classification" or spelling_matters(set(map(category_key, cells.distinct)))
        return any(map(_SPELT_LIKE_A_LABEL.search, cells.distinct))

    def labelled_target(self) -> Column:
        """Return the target with its classes, each in the spelling that it first has."""
        cells = self.cells[self.target]
        words = {word for word in cells.usual_missing_words() if any(map(str.isalpha, word))}
        kept = cells.words_that_are_values() | (words if self.target in self.categorical else set())
        if words - kept and (dropped := [text for text in cells.labels if key(text) in words - kept]):
            advice.warn(
                f"{dropped[0]!r} in {self.target!r} is taken for no value, which drops "
                f"{advice.counted(len(dropped), 'row')}. If it is a class, name the target in `categorical`."
            )
        spellings = {category_key(text): text for text in reversed(dict.fromkeys(cells.texts(kept))) if text}
        return Column(self.target, "category", categories=tuple(sorted(spellings.values())))


def _is_mostly_pooled(column: Column, values: Array) -> bool:
    """Tell whether nearly all of these categories would share the one feature that a kernel has for rare ones."""
    if len(set(values)) <= MAX_CATEGORIES:
        return False
    encoded = fit_encoding(column, values)
    return encoded is None or bool(np.isin(values, encoded.categories).mean() < _LEAST_SHARE_OUTSIDE_POOL)


def _are_opposed(upper: ColumnCells, lower: ColumnCells) -> bool:
    """Tell whether, in most of the rows in which either column is negative, the other is not."""
    above, below = (np.char.startswith(cells.labels, "-") for cells in (upper, lower))
    return bool(np.sum(above ^ below) > np.sum(above & below))


def _all_categories(cells: ColumnCells) -> Column:
    spellings: dict[str, str] = {}
    for text in dict.fromkeys(cells.texts(cells.words_that_are_values())):
        spellings.setdefault(category_key(text), text)
    labels = tuple(text for category, text in spellings.items() if text != category)
    return Column(cells.name, "category", categories=tuple(spellings), labels=labels)


def survey_table(
    frame: Any, roles: Roles, notation: Notation, task: str, *, coded: bool = False
) -> tuple[Layout, Rows]:
    """Parse a training table. Returns its layout, with inputs that are yet to be encoded, and its typed rows.

    `coded` says that the learner can take any number of categories, so no column is left out for having many.
    """
    survey = _Survey(as_table(frame), roles, notation, coded=coded)
    name, cells = survey.target, survey.cells[survey.target]
    has_labels = survey.target_has_labels(task)
    marks = survey.settle_marks([*([] if has_labels else [name]), *survey.errors.columns, *survey.exposure])
    target = survey.labelled_target() if has_labels else Column(name, "number", marks[name])
    target = replace(target, log=name in survey.logs)
    positions, y = read_targets(target, cells)
    if len(y) < _FEWEST_ROWS:
        raise InputError(f"only {len(y)} rows have a value in {name!r}; a fit needs at least {_FEWEST_ROWS}")
    for column in survey.inputs:
        if survey.cells[column.name].is_copy_of(cells):
            raise InputError(f"column {column.name!r} is a copy of the target; leave it out with `ignore`")
    errors = read_errors(survey.errors, survey.cells, marks, name, positions, y)
    values = survey.read_inputs({} if has_labels else {name: y})
    layout = Layout(target, tuple(survey.inputs), survey.errors, notation.missing, survey.left_out)
    rows = Rows(positions, [own[positions] for own in values], y, errors)
    for own in survey.exposure:
        exposure = Column(own, "number", marks[own])
        layout = replace(layout, exposure=exposure)
        rows = replace(rows, exposure=read_exposure(exposure, survey.cells[own], positions))
    return layout, rows


def encode_inputs(
    columns: Sequence[Column], values: Sequence[Array], *, coded: bool = False
) -> tuple[list[Column], list[Array]]:
    """Fit an encoding to each column's values. Returns those columns that vary, and their values."""
    encoded = [(fit_encoding(column, own, coded=coded), own) for column, own in zip(columns, values, strict=True)]
    kept = [column for column, _ in encoded if column]
    if not kept:
        raise InputError("no input column is left that varies from row to row")
    if (width := sum(column.width for column in kept)) > MAX_FEATURES:
        raise InputError(
            f"the columns make {width:,} features, and the limit is {MAX_FEATURES:,}. Leave some out with `ignore`."
        )
    return kept, [own for column, own in encoded if column]


def table_features(
    table: Any,
    *,
    target: Any = None,
    ignore: Any = (),
    log: Any = (),
    categorical: Any = (),
    decimal: str | None = None,
    date_format: str | None = None,
    missing: Any = (),
) -> Array:
    """Encode every row of a table as `TableModel` would, without fitting a model.

    Parameters
    ----------
    table : data frame or dict
        The rows to encode.
    target : str, optional
        A column to leave out, since it is to be predicted.
    ignore, log, categorical : list of str, default ()
        As for `TableModel`.
    decimal, date_format : str, optional
        As for `TableModel`.
    missing : list of str or numbers, default ()
        As for `TableModel`.

    Returns
    -------
    ndarray of shape (n_rows, n_features)
        The standardised features.
    """
    notation = Notation.of(decimal, date_format, missing)
    survey = _Survey(as_table(table), Roles(target, ignore, log, categorical), notation)
    survey.settle_marks()
    return features(*encode_inputs(survey.inputs, survey.read_inputs({})))
