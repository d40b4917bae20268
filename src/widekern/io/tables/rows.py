"""What rows look like, as far as that tells data from the text around it, and the record of rows left out."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from widekern._errors import InputError
from widekern.io.tables.dialect import Row, cell_text
from widekern.io.tables.text import WHITESPACE
from widekern.models.tables.frames import MAX_COLUMNS, key

_SAMPLE_ROWS = 50
_QUOTED_CHARACTERS = 40
_NUMBER = re.compile(r"[^\w\s#]{0,3} ?\d[\d.,' ]*(e[-+]?\d+|d[-+]\d+)?\W{0,2}", re.IGNORECASE)
_NOT_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "inf", "-inf"})
_LABELLED = re.compile(r"(sources?|notes?): ", re.IGNORECASE)
_RULE = re.compile(r"[-=_+:|*`]{3,}")


def check_width(width: int) -> None:
    """Refuse a table that has more columns than a model takes."""
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")


def filled(cells: Iterable[Any]) -> list[str]:
    """Return the text of the cells that are not blank."""
    return [text for text in map(cell_text, cells) if text]


def has_content(row: Row) -> bool:
    """Tell whether a row is neither blank nor a comment."""
    return not row.is_comment and any(map(cell_text, row.cells))


def extent(cells: Sequence[Any]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return max((position for position, cell in enumerate(cells, start=1) if cell_text(cell)), default=0)


def is_number(cell: Any) -> bool:
    """Tell whether a cell looks like a number, with any decimal mark, sign of a currency or brackets."""
    return bool(_NUMBER.fullmatch(cell_text(cell)))


def is_mostly_numbers(cells: Sequence[Any]) -> bool:
    """Tell whether more than half of the cells that are not blank look like numbers."""
    return 2 * sum(map(is_number, cells)) > len(filled(cells))


def is_rule(cells: Sequence[Any]) -> bool:
    """Tell whether a row that is not blank is a line of dashes or the like."""
    return all(_RULE.fullmatch(text) for text in filled(cells))


class Pattern:
    """Which columns hold numbers in a sample of a table's data, by which other rows can be judged.

    Parameters
    ----------
    sample : list of list
        The cells of some rows of data.
    delimiter : str or None
        What the lines were split at, or None for a sheet.
    missing : list of str
        Further words that stand for no value.
    """

    def __init__(self, sample: Sequence[Sequence[Any]], delimiter: str | None, missing: Iterable[str]) -> None:
        self._sample = sample[:_SAMPLE_ROWS]
        self._delimiter = delimiter
        self._not_words = _NOT_WORDS | {key(word) for word in missing}
        columns = itertools.zip_longest(*self._sample)
        self._numeric = [position for position, cells in enumerate(columns) if is_mostly_numbers(cells)]

    @property
    def has_numbers(self) -> bool:
        """Whether any column holds numbers."""
        return bool(self._numeric)

    def is_word(self, cell: Any) -> bool:
        """Tell whether a cell has letters, and is neither a number nor a way of saying that there is no value."""
        text = cell_text(cell)
        return any(map(str.isalpha, text)) and not is_number(text) and key(text) not in self._not_words

    def count_numbers(self, cells: Sequence[Any]) -> int:
        """Count the numbers that a row has in the columns of numbers."""
        return sum(is_number(cells[position]) for position in self._numeric if position < len(cells))

    def count_words(self, cells: Sequence[Any]) -> int:
        """Count the words that a row has in the columns of numbers."""
        return sum(self.is_word(cells[position]) for position in self._numeric if position < len(cells))

    def looks_like_data(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row has no word in a column of numbers, and either has numbers or recurs in the sample."""
        if self.count_words(cells):
            return False
        columns = itertools.zip_longest(*(row for row in self._sample if row != cells))
        recurring = sum(bool(cell_text(cell)) and cell in column for cell, column in zip(cells, columns, strict=False))
        return any(map(is_number, cells)) or 2 * recurring > len(cells)

    def is_remark(self, cells: Sequence[Any], width: int) -> bool:
        """Tell whether a row above or below data of this width is prose or a rule."""
        texts = filled(cells)
        words = self.count_words(cells)
        if len(cells) == width and self._delimiter != WHITESPACE:  # a spreadsheet pads its remarks with separators
            is_prose = (words == 1 and " " in texts[0]) or bool(_LABELLED.match(cell_text(cells[0])))
            return width > 1 and len(texts) == 1 and is_prose
        if is_rule(cells):
            return True
        is_pushed_right = len(cells) > width and 0 < len(self._numeric) == self.count_numbers(cells[-width:])
        if is_number(texts[0]) or is_mostly_numbers(cells) or is_pushed_right:
            return False
        return (len(texts) == 1 and width > 1) or words > self.count_numbers(cells)


def name_lines(rows: Sequence[Row]) -> str:
    """Return the words by which a message names these rows, with the start of the first one."""
    text = " ".join(filled(rows[0].cells))
    if len(text) > _QUOTED_CHARACTERS:
        text = text[: _QUOTED_CHARACTERS - 3] + "..."
    first = f"line {rows[0].line:,} ({text!r})"
    return first if len(rows) == 1 else f"{len(rows):,} lines between {first} and line {rows[-1].line:,}"


class Notes:
    """What the user should hear about how a file was read.

    Attributes
    ----------
    sentences : list of str
        One for each thing that was left out or assumed.
    n_skipped : int
        The number of lines that they list as left out.
    """

    def __init__(self) -> None:
        self.sentences: list[str] = []
        self.n_skipped = 0

    def add(self, sentence: str) -> None:
        """Record an assumption."""
        self.sentences.append(sentence)

    def skip(self, rows: Sequence[Row], reason: str) -> None:
        """Record that these rows, if there are any, were not read as data."""
        if rows:
            self.add(f"left out {name_lines(rows)} as {reason}")
            self.n_skipped += len(rows)
