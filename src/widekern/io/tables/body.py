"""The rows of data in a text file or a sheet, less comments and footers. A row of the wrong length is refused."""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from widekern._errors import InputError
from widekern.io.tables.dialect import Row, cell_text
from widekern.io.tables.header import Start
from widekern.io.tables.rows import Notes, extent, filled, is_mostly_numbers, is_number, name_lines
from widekern.io.tables.text import WHITESPACE

_FOOTER_ROWS = 50
_MOST_FOOTER_FIGURES = 2
_TOTALS = frozenset({"total", "totals", "total:", "grand total"})
_COMMENT_MARK = re.compile(r"\s*#[\s:#]")


def data_rows(start: Start, delimiter: str | None, notes: Notes) -> Iterator[list[Any]]:
    """Yield each row of data, with one cell for each name. A row of blank cells is among them."""
    recent: deque[Row] = deque()  # rows are held back until it is clear that they are not a footer
    n_totals = 0
    for row in _without_comments(start, delimiter, notes):
        recent.append(row)
        n_totals += _is_total(row)
        if len(recent) > _FOOTER_ROWS:
            yield _fitted(recent.popleft(), start, delimiter)
    while recent and not recent[-1].cells:
        recent.pop()

    def is_footer(row: Row) -> bool:
        is_sum = n_totals == 1 and _is_total(row)  # on several rows, "Total" is a category
        return is_sum or start.pattern.is_remark(row.cells, len(start.names))

    with_text = [row for row in recent if filled(row.cells)]
    footer = list(itertools.takewhile(is_footer, reversed(with_text)))[::-1]
    if sum(2 * sum(map(is_number, row.cells)) >= len(filled(row.cells)) for row in footer) > _MOST_FOOTER_FIGURES:
        footer = []  # these are the rows of another table
    while footer and recent and (recent[-1].line >= footer[0].line or not filled(recent[-1].cells)):
        recent.pop()
    for row in recent:
        yield _fitted(row, start, delimiter)
    notes.skip(footer, "a footer")


def _without_comments(start: Start, delimiter: str | None, notes: Notes) -> Iterator[Row]:
    """Leave out comments, copies of the header, and empty lines, except that those are blank cells of a lone column."""
    commented_out, copies = [], []
    header = None if start.header is None or is_mostly_numbers(start.header.cells) else start.header.cells
    for row in start.rows:
        if row.is_comment and not _is_data_with_hash(row, len(start.names), delimiter):
            cells = filled([row.cells[0].strip("# "), *row.cells[1:]])
            if is_mostly_numbers(cells) or (start.header is not None and len(row.cells) == len(start.names)):
                commented_out.append(row)
        elif row.cells == header:
            copies.append(row)
        elif row.cells or len(start.names) == 1:
            yield row
    notes.skip(commented_out, "commented out")
    notes.skip(copies, "a copy of the header")


def _is_data_with_hash(row: Row, width: int, delimiter: str | None) -> bool:
    """Tell a row whose first cell starts with #, such as "#12" or "#N/A", from a comment."""
    return delimiter != WHITESPACE and len(row.cells) == width and not _COMMENT_MARK.match(row.cells[0])


def _is_total(row: Row) -> bool:
    return next(filter(None, map(cell_text, row.cells)), "").lower() in _TOTALS


def _fitted(row: Row, start: Start, delimiter: str | None) -> list[Any]:
    """Return one cell for each name. Only blank cells, unnamed columns or a comment may make up a difference."""
    cells, width = row.cells, len(start.names)
    if len(cells) == width:
        return cells
    extra = filled(cells[width:])
    is_extra_harmless = not extra or (delimiter == WHITESPACE and extra[0].startswith("#"))
    if not filled(cells) or (len(cells) >= extent(start.names) and is_extra_harmless):
        return cells[:width] + [None] * (width - len(cells))
    usual = "the other rows have" if start.header is None else f"the header on line {start.header.line:,} has"
    separator = "tab" if delimiter == "\t" else delimiter
    raise InputError(
        f"{name_lines([row])} has {len(cells):,} cell{'' if len(cells) == 1 else 's'}, but {usual} {width:,}. "
        f"Correct that line, or pass --delimiter if the cells are not separated by {separator!r}."
    )
