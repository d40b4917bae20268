"""Numbers and dates from cells. What could be read in two ways is refused, with the option that settles it."""

import calendar
import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.frames import Table, key

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", "-"})
_MARKS = {".": ",", ",": "."}  # each decimal mark, and the thousands mark that goes with it
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    )
    for mark, group in _MARKS.items()
}
_DAYS = (
    "%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y",
    *(mark.join(order) for mark in "/-" for year in ("%Y", "%y") for order in (("%d", "%m", year), ("%m", "%d", year))),
)  # fmt: skip
_DATE_FORMATS = (
    "iso",
    *(day + clock for day in _DAYS for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")),
)
_COMPACT_DATE = re.compile(r"(18|19|20|21)\d{6}")
_DATE_PROBES = 8
_MARK_PROBES = 1000


def _number(text: str, mark: str) -> float | None:
    bare = text.replace("\u2212", "-").strip("$\u20ac\u00a3% ").replace("-$", "-")
    if not _NUMBERS[mark].fullmatch(bare):
        return None
    value = float(re.sub(rf"[{_MARKS[mark]} '\u2019]", "", bare).replace(",", "."))
    return (value / 100 if text.endswith("%") else value) if math.isfinite(value) else None


def _moment(text: str, form: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text.upper()) if form == "iso" else datetime.strptime(text, form)
    except (ValueError, re.error):
        return None


def _year(moment: datetime) -> float:
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return moment.year + (moment - datetime(moment.year, 1, 1)).total_seconds() / (
        86400 * (365 + calendar.isleap(moment.year))
    )


def label(cell: Any) -> str:
    """A cell as text, with whole numbers written alike however they were stored."""
    if isinstance(cell, Number) and not isinstance(cell, bool):
        return str(cell).removesuffix(".0")
    if isinstance(cell, date):
        return (cell if isinstance(cell, datetime) else datetime.combine(cell, time())).isoformat()
    return "" if cell is None else " ".join(str(cell).split())


class Cells:
    """Reads the columns of one table. Rows are counted from `first_row` in messages."""

    def __init__(
        self, table: Table, decimal: str | None, date_format: str | None, missing: Iterable[str], first_row: int = 1
    ) -> None:
        if decimal not in (None, *_MARKS):
            raise InputError(f"the decimal mark must be '.' or ','; got {decimal!r}")
        self.table, self._decimal, self._date_format, self._first_row = table, decimal, date_format, first_row
        self._missing = _MISSING | {key(word) for word in ([missing] if isinstance(missing, str) else missing)}
        self._texts: dict[str, list[str]] = {}

    def texts(self, name: str) -> list[str]:
        """Each cell in lower case, and empty if it is missing."""
        if name not in self._texts:
            texts = [key(label(cell)) for cell in self.table[name].tolist()]
            missing = self._missing - {"-"} if "+" in texts else self._missing  # beside "+", it is a category
            self._texts[name] = ["" if text in missing else text for text in texts]
        return self._texts[name]

    def distinct(self, name: str) -> list[str]:
        return [text for text in dict.fromkeys(self.texts(name)) if text]

    def _marks_shown_by(self, texts: Iterable[str]) -> set[str]:
        """The decimal marks that some text needs in order to be a number."""
        readings = (
            [mark for mark in _MARKS if _number(text, mark) is not None] for text in texts if "." in text or "," in text
        )
        return {marks[0] for marks in readings if len(marks) == 1}

    @cached_property
    def _table_marks(self) -> set[str]:
        texts = (
            cell.strip().lower()
            for column in self.table.values()
            for cell in column[:_MARK_PROBES]
            if isinstance(cell, str)
        )
        return self._marks_shown_by(texts)

    def decimal_mark(self, name: str, usual: str | None = None) -> str:
        """The mark that the column shows, or else the table, or else the `usual` one."""
        if not any(isinstance(cell, str) for cell in self.table[name]):
            return "."
        if self._decimal:
            return self._decimal
        own = self._marks_shown_by(key(label(cell)) for cell in self.table[name][:_MARK_PROBES])
        if len(marks := own if len(own) == 1 else self._table_marks) == 1:
            return next(iter(marks))
        texts = self.distinct(name)
        if len(marks := self._marks_shown_by(texts)) == 1:
            return next(iter(marks))
        unclear = next(
            (
                text
                for text in texts
                if "," in text and _number(text, ".") is not None and _number(text, ",") is not None
            ),
            None,
        )
        if unclear and usual is None:
            raise InputError(
                f"{self._place(name, unclear)} could have a decimal comma or a thousands separator. "
                "Say which with --decimal , or --decimal ."
            )
        return usual or "."

    def _place(self, name: str, text: str) -> str:
        row = self.texts(name).index(text)
        return f"{label(self.table[name][row])[:60]!r}, in row {self._first_row + row:,} of column {name!r},"

    def _converted(self, name: str, convert: Callable[[str], float | None], what: str, remedy: str) -> Array:
        values: dict[str, float] = {"": math.nan}
        for text in self.distinct(name):
            if (value := convert(text)) is None:
                raise InputError(f"{self._place(name, text)} is not {what}. Correct it, or pass {remedy}.")
            values[text] = value
        return np.array([values[text] for text in self.texts(name)])

    def _plain_numbers(self, name: str) -> Array | None:
        """The column, if every cell is a finite number as Python writes them: the usual case, and much the fastest."""
        column = self.table[name]
        try:
            values = column.astype(np.float64)
        except (TypeError, ValueError):
            return None
        has_words = column.dtype.kind == "O" and any(isinstance(cell, bool) or "_" in str(cell) for cell in column)
        return values if np.isfinite(values).all() and self._missing == _MISSING and not has_words else None

    def numeric_share(self, name: str) -> float:
        texts = [text for text in self.texts(name)[:_MARK_PROBES] if text] or self.distinct(name)
        return sum(any(_number(text, mark) is not None for mark in _MARKS) for text in texts) / max(len(texts), 1)

    def numbers(self, name: str, mark: str) -> Array:
        """The column as floats, with NaN where a cell is missing."""
        if mark == "." and (plain := self._plain_numbers(name)) is not None:
            return plain
        remedy = "--missing with that text if it means no value, or --categorical if the column holds categories"
        return self._converted(name, lambda text: _number(text, mark), "a finite number", remedy)

    def date_format(self, name: str, usual: str | None = None) -> str | None:
        """The one format of the column's dates, or None if most of its cells are not dates."""
        texts = self.distinct(name)
        if self.numeric_share(name) >= 0.5 and not (self._date_format or "").replace("%", "").isalpha():
            return "iso" if all(_COMPACT_DATE.fullmatch(text) and _moment(text, "iso") for text in texts) else None
        if self._date_format and any(_moment(text, self._date_format) for text in texts[:_DATE_PROBES]):
            return self._date_format
        forms = [
            form
            for form in _DATE_FORMATS
            if any(_moment(text, form) for text in texts[:_DATE_PROBES] if not text.isalpha())
        ]
        readings = {form: [_moment(text, form) for text in texts] for form in forms}
        counts = {form: sum(moment is not None for moment in moments) for form, moments in readings.items()}
        best = [form for form in forms if counts[form] == max(counts.values()) >= len(texts) / 2]
        if usual in best:
            return usual
        for other in best[1:]:
            if readings[other] != readings[best[0]]:
                text = next(t for t, a, b in zip(texts, readings[best[0]], readings[other], strict=True) if a != b)
                raise InputError(
                    f"{self._place(name, text)} is an ambiguous date. "
                    f"Pass --date-format {best[0]} or --date-format {other}"
                )
        return best[0] if best else None

    def years(self, name: str, form: str) -> Array:
        """The column's dates as years with a fraction, with NaN where a cell is missing."""

        def convert(text: str) -> float | None:
            moment = _moment(text, form) or _moment(text, "iso")
            return None if moment is None else _year(moment)

        return self._converted(name, convert, "a date like the others", "--date-format, or --missing with that text")
