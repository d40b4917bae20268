"""Warnings about columns that are read as they stand, but probably not as their author meant."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from widekern._types import Array
from widekern.models.tables.cells import ColumnCells, label
from widekern.models.tables.frames import key
from widekern.models.tables.numbers import currency_of

FEWEST_FOR_IDENTIFIER = 20

_ERROR_NAME = re.compile(
    r"(?<![a-z])(err|errors?|stat|sys|syst|systematic|sigma|unc|uncertainty|std|stdev|stderr)(?![a-z])"
)
_IDENTIFIER_NAME = re.compile(
    r"(?<![a-z])(id|uuid|identifier|key)$|^(index|idx|row|rowid|no\.?|#|unnamed: 0|column0+|)$"
)
_TIME_NAME = re.compile(r"(?<![a-z])(t|time|step|epoch|second|minute|hour|day|week|month|year)s?(?![a-z])")
_ROW_OF_NINES = re.compile(r"-?99+(\.9+)?|-9")
_ROUND_NEGATIVE = re.compile(r"-[1-9]0*")
_INTEGER_LIMITS = frozenset({-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1})
_FILL_VALUE_RATIO = 1e10  # to the range of the other values; gridded data are filled with numbers such as 1e20
_THREE_DIGITS = re.compile(r"[-+]?[1-9]\d\d")
_TOTAL_TOLERANCE = 1e-3  # published figures are rounded after they are added up
_LEAST_TOTAL_RATIO = 2.5  # to the largest other value; the last term of a doubling series is nearly a total too
_WILD_RATIO = 10  # of a target's distance from the median to the range of the middle 98% of them
_FEWEST_OTHER_VALUES = 5
_NAMES_LISTED = 4
_CURRENCY_PROBES = 1000


def warn(message: str) -> None:
    """Warn of something in a table."""
    warnings.warn(message, UserWarning, stacklevel=2)


def listing(items: Sequence[str]) -> str:
    """Join the first few items with commas, and count the others."""
    more = f" and {len(items) - _NAMES_LISTED:,} more" if len(items) > _NAMES_LISTED else ""
    return ", ".join(items[:_NAMES_LISTED]) + more


def counted(count: int, noun: str) -> str:
    """Return a phrase such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def has_error_name(name: str) -> bool:
    """Tell whether a column's name speaks of an error or an uncertainty."""
    return bool(_ERROR_NAME.search(key(name)))


def warn_of_leak(name: str, values: Array, *, only_input: bool) -> None:
    """Warn of a numeric input that looks like an error or an identifier."""
    counts_rows = len(values) >= FEWEST_FOR_IDENTIFIER and values[0] in (0, 1) and np.all(np.diff(values) == 1)
    is_axis = only_input or _TIME_NAME.search(key(name))
    if has_error_name(name):
        warn(
            f"column {name!r} looks like an error, which as an input leaks the target. "
            "See `error`, `additive`, `multiplicative` and `ignore`."
        )
    elif _IDENTIFIER_NAME.search(key(re.sub("(?<=[a-z])I[Dd]$", " id", name))) or (counts_rows and not is_axis):
        warn(f"column {name!r} looks like an identifier, which as an input can leak the target. See `ignore`.")


def warn_of_currencies(cells: ColumnCells) -> None:
    """Warn of amounts in several currencies, which are read as if they were in one."""
    found = sorted({currency for text in cells.written_texts[:_CURRENCY_PROBES] if (currency := currency_of(text))})
    if len(found) > 1:
        warn(f"column {cells.name!r} mixes the currencies {listing(found)}, and its amounts are not converted")


def warn_of_thousands_points(cells: ColumnCells) -> None:
    """Warn of numbers such as 1.250 beside 950, in a table that does not show its decimal mark."""
    whole = next(filter(_THREE_DIGITS.fullmatch, cells.written_texts), None)
    if whole and (unclear := cells.ambiguous_number()):
        warn(
            f"{cells.place_of(unclear)} is read as a number with a decimal point, although the column also has "
            f'{whole}. If the point separates thousands, pass `decimal=","`; otherwise `decimal="."`.'
        )


def _is_total(value: float, others: Array) -> bool:
    if len(others) < _FEWEST_OTHER_VALUES or abs(value) / _LEAST_TOTAL_RATIO <= np.abs(others).max():
        return False
    return bool(abs(np.sum(others / value) - 1) < _TOTAL_TOLERANCE)


def warn_of_totals(numbers: Mapping[str, Array]) -> None:
    """Warn if the first or the last number of any of these columns is the sum of its other numbers."""
    known = {name: values[~np.isnan(values)] for name, values in numbers.items()}
    for place, row in ("first", 0), ("last", -1):
        if names := [name for name, own in known.items() if len(own) and _is_total(own[row], np.delete(own, row))]:
            warn(
                f"the {place} number in {listing(list(map(repr, names)))} is the sum of the others. "
                "If it belongs to a row of totals, remove that row, which is now taken for data."
            )


def warn_of_wild_targets(name: str, y: Array, positions: Array) -> None:
    """Warn of a few targets so far from the others that they rule a fit by least squares. Rows are counted from 1."""
    low, middle, high = np.quantile(y, [0.01, 0.5, 0.99])
    distances = np.abs(y - middle)
    if high > low and (count := int(np.sum(distances / _WILD_RATIO > high - low))):
        warn(
            f"{name!r} is so far from its other values in {counted(count, 'row')}, above all in row "
            f"{positions[np.argmax(distances)] + 1}, that every prediction may suffer. Correct any slip, name the "
            'target in `log` if it has a long tail, or pass `likelihood="student-t"`.'
        )


def _continues_long_tail(value: float, others: Array) -> bool:
    """Tell whether a value exceeds the largest of the others by a smaller factor than that exceeds their middle one.

    Such a value is more likely a cap, as on incomes, than a code. The others are different and in rising order.
    """
    middle, largest = others[len(others) // 2], others[-1]
    return bool(0 < middle <= largest < value and value / largest < largest / middle)


def _likely_codes(values: Array) -> list[float]:
    """Return the smallest or largest value if it is written like a code, such as -999, and stands far from the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _FEWEST_OTHER_VALUES:
        return []
    codes = []
    for end, others in (0, distinct[1:]), (-1, distinct[:-1]):
        value, text = distinct[end], label(distinct[end])
        gap = np.abs(others - value).min()
        is_nines = _ROW_OF_NINES.fullmatch(text)
        is_repeated_round = _ROUND_NEGATIVE.fullmatch(text) and counts[end] > 1
        is_only_negative = value <= -99 and others[0] >= 0
        is_like_code = is_nines or is_repeated_round or value in _INTEGER_LIMITS
        is_fill_value = gap / _FILL_VALUE_RATIO > np.ptp(others)
        stands_apart = gap > np.ptp(others) and not _continues_long_tail(value, others)
        if is_fill_value or (is_like_code and (is_only_negative or stands_apart)):
            codes.append(float(value))
    return codes


def warn_of_missing_codes(numbers: Mapping[str, Array]) -> None:
    """Warn once of each number, such as -200, that seems to stand for no value in some of these columns."""
    columns_with = defaultdict(list)
    for name, values in numbers.items():
        for code in _likely_codes(values):
            columns_with[code].append(name)
    for code, names in columns_with.items():
        count = sum(int(np.sum(numbers[name] == code)) for name in names)
        warn(
            f"{label(code)} stands apart from the other values, in {counted(count, 'cell')} of "
            f'{listing(list(map(repr, names)))}. If it is a code for no value, pass `missing="{label(code)}"`.'
        )
