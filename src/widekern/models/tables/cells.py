"""Reading the cells of one column. What could be read in two ways is refused, with the argument that settles it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime, time
from functools import cached_property
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables import dates
from widekern.models.tables.frames import key
from widekern.models.tables.numbers import is_ambiguous, is_number, read_number, readings, sole_value

_MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", "-"})
_SHORT_CODE = re.compile(r"(?!YES$|TRUE$)[A-Z]{2,5}")
_TYPES_THAT_NEVER_COINCIDE = {str, float, type(None)}  # equal cells then have one label, unlike True and 1
_PROBES = 1000
_EARLIEST_COMPACT_DATE = 1800_01_01
_VOTES_ON_MARK = 50


def _holds_number(cell: Any) -> bool:
    return not isinstance(cell, str | bool) and isinstance(cell, Number)


def label(cell: Any) -> str:
    """Return a cell as text, with whole numbers written alike however they were stored."""
    if isinstance(cell, str):
        return " ".join(cell.split())
    if _holds_number(cell):
        return str(cell).removesuffix(".0")
    if isinstance(cell, date):
        return (cell if isinstance(cell, datetime) else datetime.combine(cell, time())).isoformat()
    return "" if cell is None else " ".join(str(cell).split())


class ColumnCells:
    """The cells of one column, which may be text, numbers or dates.

    `missing` has further words for "no value"; those that are numbers match in any spelling. Messages count rows from
    `first_row`.
    """

    def __init__(self, name: str, cells: Array, missing: Sequence[str] = (), first_row: int = 1) -> None:
        self.name = name
        self._cells = cells
        self._missing = missing
        self._first_row = first_row

    @cached_property
    def _types(self) -> set[type]:
        return set(map(type, self._cells.tolist()))

    @cached_property
    def labels(self) -> list[str]:
        """Each cell as text."""
        cells = self._cells.tolist()
        if not self._types <= _TYPES_THAT_NEVER_COINCIDE:
            return list(map(label, cells))
        return list(map({cell: label(cell) for cell in set(cells)}.__getitem__, cells))

    @cached_property
    def _different_labels(self) -> set[str]:
        return set(self.labels)

    @cached_property
    def written_texts(self) -> list[str]:
        """The different cells that are stored as text, rather than as numbers or dates."""
        cells = self._cells.tolist() if self._cells.dtype.kind == "O" else []
        if cells and self._types <= _TYPES_THAT_NEVER_COINCIDE:
            cells = list(dict.fromkeys(cells))
        return [label(text) for text in dict.fromkeys(cell for cell in cells if isinstance(cell, str))]

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """The column, if its cells are all numbers as Python writes them: the usual case, and much the fastest."""
        try:
            values = self._cells.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            return None
        if self._cells.dtype.kind == "O" and (self._types & {bool, np.bool_} or "_" in "".join(self.written_texts)):
            return None
        return None if np.isinf(values).any() else values

    def _codes(self, mark: str = ".") -> list[float]:
        """Return the numbers that stand for no value. They may be given as Python or as the column writes them."""
        found = (read_number(word, own) for word in self._missing for own in {".", mark})
        return [code for code in found if code is not None]

    def texts(self, kept: Collection[str] = ()) -> list[str]:
        """Return each cell as text, which is empty if it has no value. The words in `kept` are values."""
        words = _MISSING_WORDS.difference(map(key, kept)).union(map(key, self._missing))
        codes = self._codes()
        blank = {text for text in self._different_labels if key(text) in words or (codes and sole_value(text) in codes)}
        return ["" if text in blank else text for text in self.labels] if blank else list(self.labels)

    @cached_property
    def _usual_texts(self) -> list[str]:
        return self.texts()

    @cached_property
    def distinct(self) -> list[str]:
        """The different texts of the cells that have a value, in order."""
        return [text for text in dict.fromkeys(self._usual_texts) if text]

    def usual_missing_words(self) -> set[str]:
        """Return the keys of the words in the text that usually mean no value, and that `missing` does not name."""
        return set(map(key, self.written_texts)).intersection(_MISSING_WORDS).difference(map(key, self._missing))

    def words_that_are_values(self) -> set[str]:
        """Return the words for no value that are categories here: `-` beside `+`, and `NA` among codes like `EU`."""
        kept = {"-"} if "+" in self.distinct else set()
        are_codes = all(map(_SHORT_CODE.fullmatch, self.distinct))
        if are_codes and any(len(text) == 2 for text in self.distinct) and "NA" in self.labels:
            kept.add("na")
        return kept

    def varies(self) -> bool:
        """Tell whether any two cells differ. A blank differs from a value."""
        if self._plain_numbers is not None:
            return len(np.unique(self._plain_numbers)) > 1 or (bool(self.written_texts) and len(self.distinct) > 1)
        return len({key(text) for text in set(self.texts(self.words_that_are_values()))}) > 1

    def is_copy_of(self, other: ColumnCells) -> bool:
        """Tell whether two columns have the same text in every row."""
        return all(
            key(label(mine)) == key(label(theirs)) for mine, theirs in zip(self._cells, other._cells, strict=True)
        )

    def numeric_share(self) -> float:
        """Return the share of numbers among the cells that have a value, from a sample spread over the column."""
        if self._plain_numbers is not None:
            return 1.0
        texts = list(filter(None, self._usual_texts))
        counts = Counter(texts[:: max(len(texts) // _PROBES, 1)])
        return sum(count for text, count in counts.items() if is_number(text)) / max(counts.total(), 1)

    def other_than_numbers(self) -> list[str]:
        """Return the different texts that are neither numbers nor missing."""
        return [] if self._plain_numbers is not None else [text for text in self.distinct if not is_number(text)]

    @cached_property
    def _texts_with_marks(self) -> list[str]:
        return [text for text in self.written_texts if "." in text or "," in text]

    def shown_mark(self) -> str | None:
        """Return the decimal mark that the text needs in order to be numbers, or None if either will do."""
        words = set(map(key, self._missing))
        each = (readings(text) for text in self._texts_with_marks if key(text) not in words)
        votes = Counter(islice((next(iter(found)) for found in each if len(found) == 1), _VOTES_ON_MARK))
        return votes.most_common(1)[0][0] if votes else None

    def ambiguous_number(self) -> str | None:
        """Return the first text that is another number under each decimal mark, preferring one with a comma."""
        texts = sorted(self._texts_with_marks, key=lambda text: "," not in text)
        return next(filter(is_ambiguous, texts), None)

    def place_of(self, text: str) -> str:
        """Say where a text first stands, as the subject of a message."""
        return f"{text[:60]!r}, in row {self._first_row + self.labels.index(text):,} of column {self.name!r},"

    def numbers(self, mark: str) -> Array:
        """Return the column as floats, with NaN where a cell has no value."""
        if self._plain_numbers is not None and (mark == "." or not self.written_texts):
            values = self._plain_numbers.copy()
        else:
            stored = {text for text, cell in zip(self.labels, self._cells, strict=True) if _holds_number(cell)}
            values = self._converted(
                lambda text: read_number(text, "." if text in stored else mark), self._not_a_number
            )
        precision = self._cells.dtype if self._cells.dtype.kind == "f" else np.float64
        values[np.isin(values, np.array(self._codes(mark), precision))] = np.nan
        return values

    def _not_a_number(self, text: str) -> InputError:
        if marks := list(readings(text)):
            return InputError(
                f"{self.place_of(text)} has another decimal mark than was expected. "
                f'Correct it, or pass `decimal="{marks[0]}"`.'
            )
        return InputError(
            f"{self.place_of(text)} is not a finite number. Correct it, or pass `missing` with that text if it means "
            "no value, or `categorical` if the column holds categories."
        )

    def _converted(self, convert: Callable[[str], float | None], refusal: Callable[[str], InputError]) -> Array:
        values = {"": math.nan}
        for text in self.distinct:
            if (value := convert(text)) is None:
                raise refusal(text)
            values[text] = value
        return np.array(list(map(values.__getitem__, self._usual_texts)))

    def date_format(self, given: str | None = None, usual: str | None = None) -> str | None:
        """Return the one format of the column's dates, or None if most of its cells are not dates.

        The `given` format is taken if it reads the cells. The `usual` one, or its order of day and month, settles ties.
        """
        is_numeric = self.numeric_share() >= 0.5
        may_be_given = not is_numeric or (given or "").replace("%", "").isalpha()  # as %Y%m%d is all digits
        if given and may_be_given and dates.reads_some(self.distinct, given):
            return given
        if usual and all(dates.read_year(text, usual) is not None for text in self.distinct):
            return usual
        if is_numeric:
            too_small = self._plain_numbers is not None and np.any(self._plain_numbers < _EARLIEST_COMPACT_DATE)
            compact = (not too_small or self._missing) and all(map(dates.is_compact_date, self.distinct))
            return dates.ISO if compact else None
        best = dates.likely_formats(self.distinct)
        if usual in best:
            return usual
        best = [form for form in best if usual and dates.order_of(form) == dates.order_of(usual)] or best
        for other in best[1:]:
            for text in self.distinct:
                if dates.read_year(text, other) != dates.read_year(text, best[0]):
                    raise InputError(
                        f"{self.place_of(text)} is an ambiguous date. "
                        f'Pass `date_format="{best[0]}"` or `date_format="{other}"`'
                    )
        return best[0] if best else None

    def years(self, form: str, first_year: int) -> Array:
        """Return the column's dates as years with a fraction, with NaN where a cell has no value."""

        def refusal(text: str) -> InputError:
            return InputError(
                f"{self.place_of(text)} is not a date like the others. "
                "Correct it, or pass `date_format`, or `missing` with that text."
            )

        return self._converted(lambda text: dates.read_year(text, form, first_year), refusal)
