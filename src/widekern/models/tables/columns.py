"""Turning typed columns into features."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.categories import category_key, match_categories
from widekern.models.tables.cells import ColumnCells
from widekern.models.tables.dates import STRPTIME_FIRST_YEAR, days_of, moments_of
from widekern.models.tables.numbers import MARKS

MAX_CATEGORIES = 200
MAX_FEATURES = 5000

_FEWEST_ROWS_OUTSIDE_POOL = 3
_OFTEN_MISSING = 0.05
YEARS_FOR_SEASONS = 2.0
_LAST_YEAR = 10_000


@dataclass(frozen=True)
class Column:
    """How one column is read, and how its values become features. Model files hold these fields by name."""

    name: str
    kind: str
    """One of "number", "date" and "category"."""
    spelling: str = ""
    """The decimal mark or date format of the training table."""
    log: bool = False
    typical: float = 0.0
    """The training median, which stands in for a missing number or date."""
    centre: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    """Whether a feature marks the missing values."""
    seasonal: bool = False
    """Whether two features give a date's time of year."""
    categories: tuple[str, ...] = ()
    """The categories that have a feature each, the commonest first. The empty one is for blank cells."""
    pooled: bool = False
    """Whether all other categories share one more feature."""
    n_blank: int | None = None
    """How many training rows had no number or date. Early model files do not say."""
    first_year: int = STRPTIME_FIRST_YEAR
    """A two-digit year is one of the hundred years from this one."""
    coded: bool = False
    """Whether the features are for a committee: a number as it stands or a category's position, and NaN for a blank."""
    weekly: bool = False
    """Whether a feature gives a coded date's day of the week."""
    daily: bool = False
    """Whether a feature gives a coded date's hour."""
    labels: tuple[str, ...] = ()
    """Those categories that the training table writes otherwise, as with a capital letter, in its first spelling."""

    @property
    def width(self) -> int:
        """The number of features."""
        if self.kind == "category":
            return 1 if self.coded else len(self.categories) + self.pooled
        return 1 + self.flags_missing + 2 * self.seasonal + self.weekly + self.daily

    @property
    def code_features(self) -> list[int]:
        """The positions, among its own features, of those that are codes rather than amounts."""
        return [0] if self.coded and self.kind == "category" else [1 + 2 * self.seasonal] * self.weekly

    def is_usable(self) -> bool:
        """Tell whether the fields, as read from a file, are of the right types and make sense."""
        texts = (self.name, self.kind, self.spelling, *self.categories, *self.labels)
        flags = (self.log, self.flags_missing, self.seasonal, self.pooled, self.coded, self.weekly, self.daily)
        return (
            all(isinstance(text, str) for text in texts)
            and all(isinstance(flag, bool) for flag in flags)
            and isinstance(self.n_blank, int | None)
            and isinstance(self.first_year, int)
            and abs(self.first_year) < _LAST_YEAR
            and math.isfinite(self.typical + self.centre + self.scale)
            and self.scale > 0
            and (self.kind in ("date", "category") or (self.kind == "number" and self.spelling in MARKS))
        )

    def read(self, cells: ColumnCells) -> Array:
        """Return the typed values: numbers or years with NaN for a blank, or the keys of categories."""
        if self.kind == "category":
            return np.array(match_categories(cells.texts(kept=self.categories), self.categories), dtype=object)
        if self.kind == "date":
            return cells.years(self.spelling, self.first_year)
        values = cells.numbers(self.spelling)
        if self.log and np.any(values <= 0):
            place = cells.place_of(cells.labels[np.argmax(values <= 0)])
            raise InputError(f"{place} is not positive, but `log` puts that column on a log scale")
        return values

    def _positions(self, values: Array) -> Array:
        """Return each value's position among `categories`, or their number for any other value."""
        return positions_among(values, self.categories)

    def features(self, values: Array) -> Array:
        """Return the features of typed values, with a row for each."""
        if self.kind == "category":
            positions = self._positions(values)[:, None]
            return (
                np.where(values[:, None] == "", np.nan, positions) if self.coded else positions == np.arange(self.width)
            )
        filled = values if self.coded else np.where(np.isnan(values), self.typical, values)
        parts = [((np.log(filled) if self.log else filled) - self.centre) / self.scale]
        if self.flags_missing:
            parts.append(np.isnan(values))
        if self.seasonal:
            parts += [np.cos(math.tau * filled), np.sin(math.tau * filled)]
        if self.weekly:
            parts.append(np.floor(days_of(values)) % 7)
        if self.daily:
            parts.append(days_of(values) % 1 * 24)
        return np.column_stack(parts)

    def values_of(self, features: Array) -> Array:
        """Return the typed values behind the features of training rows. A column of categories must be coded."""
        if self.kind == "category":
            return np.array([*self.categories, ""], dtype=object)[np.nan_to_num(features[:, 0], nan=-1).astype(int)]
        values = features[:, 0] * self.scale + self.centre
        return np.exp(values) if self.log else values

    def shown(self, values: Array) -> Array:
        """Return typed values as a reader knows them: dates as dates, and categories as the table spells them."""
        if self.kind != "category":
            return moments_of(values) if self.kind == "date" else values
        labels = {category_key(label): label for label in self.labels}
        return np.array([labels.get(value, value) for value in values], dtype=object)

    def unknown(self, values: Array) -> Array:
        """Mark the values that the features cannot express: new categories, and blanks that no feature flags."""
        if self.kind == "category":
            return (self._positions(values) == len(self.categories)) & (not self.pooled)
        return np.isnan(values) & (not self.flags_missing and self.n_blank is not None)

    @property
    def expects_unknowns(self) -> bool:
        """Whether unknown values are no surprise, since training had blanks or very many categories."""
        return bool(self.n_blank) or len(self.categories) > MAX_CATEGORIES

    def typical_values(self, count: int) -> Array:
        """Return `count` copies of the median, or of the commonest category."""
        if self.kind == "category":
            return np.full(count, self.categories[0], dtype=object)
        return np.full(count, self.typical)


def positions_among(values: Array, categories: Sequence[str]) -> Array:
    """Return each value's position among the categories, or their number for any other value."""
    positions = {category: position for position, category in enumerate(categories)}
    return np.fromiter(map(positions.get, values.tolist(), repeat(len(categories))), int, len(values))


def feature_slices(columns: Sequence[Column]) -> list[slice]:
    """Return the place of each column's features among all of them."""
    ends = np.cumsum([column.width for column in columns]).tolist()
    return [slice(end - column.width, end) for column, end in zip(columns, ends, strict=True)]


def features(columns: Sequence[Column], values: Sequence[Array]) -> Array:
    """Return the features of each row, given the typed values of each column."""
    X = np.empty((len(values[0]), sum(column.width for column in columns)))
    for column, own, place in zip(columns, values, feature_slices(columns), strict=True):
        X[:, place] = column.features(own)
    return X


def fit_encoding(column: Column, values: Array, *, coded: bool = False) -> Column | None:
    """Return the column with an encoding that suits these typed values, or None if they do not vary."""
    column = replace(column, coded=coded, weekly=False, daily=False)
    if column.kind == "category":
        return _fit_categories(column, values)
    if len(np.unique(values)) < 2:
        return None
    column = _fit_quantity(column, values)
    if not coded:
        return column
    column = replace(column, centre=0.0, scale=1.0, flags_missing=False)
    return _with_short_cycles(column, values) if column.kind == "date" else column


def is_seldom_blank(values: Array) -> bool:
    """Tell whether so few numbers or dates are blank that no feature need mark them."""
    return bool(np.mean(np.isnan(values)) <= _OFTEN_MISSING)


def _with_short_cycles(column: Column, years: Array) -> Column:
    """Give a date its day of the week and its hour, where the dates show each of those cycles at least twice."""
    moments = days_of(np.unique(years[~np.isnan(years)]))
    days = np.unique(np.floor(moments))
    weekly = np.ptp(days) >= 14 and np.median(np.diff(days)) < 7
    return replace(column, weekly=bool(weekly), daily=bool(np.ptp(moments) >= 2 and np.ptp(moments % 1) > 1e-6))


def _fit_categories(column: Column, values: Array) -> Column | None:
    counts = Counter(values)
    pooled = len(counts) > MAX_CATEGORIES and not column.coded
    kept = tuple(
        category
        for category, count in counts.most_common(MAX_CATEGORIES - 1 if pooled else None)
        if not pooled or count >= _FEWEST_ROWS_OUTSIDE_POOL
    )
    return replace(column, categories=kept, pooled=pooled) if len(kept) + pooled > 1 else None


def _fit_quantity(column: Column, values: Array) -> Column:
    known = values[~np.isnan(values)]
    scaled = np.log(known) if column.log else known
    size = np.abs(scaled).max() or 1.0  # dividing by it keeps the squares finite
    return replace(
        column,
        typical=float(np.median(known)),
        centre=float(size * np.mean(scaled / size)),
        scale=float(size * np.std(scaled / size)) if np.ptp(scaled) > 0 else float(size),
        flags_missing=not is_seldom_blank(values),
        seasonal=bool(column.kind == "date" and np.ptp(known) >= YEARS_FOR_SEASONS),
        n_blank=len(values) - len(known),
    )
