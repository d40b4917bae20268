"""Finding where a table starts in a text file or a sheet, below any titles and comments.

A row that might be data is never passed over in silence: it is either refused by its line number, or listed in a note.
"""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from widekern._errors import InputError
from widekern.io.tables.dialect import Expected, Row, cell_text
from widekern.io.tables.rows import (
    Notes,
    Pattern,
    check_width,
    extent,
    filled,
    has_content,
    is_number,
    is_rule,
    name_lines,
)
from widekern.io.tables.text import WHITESPACE, split_line

_HEAD_ROWS = 200
_HEAD_CELLS = 50_000
_MOST_TITLES_WITH_NUMBERS = 10
_FEWEST_TELLING_NUMBERS = 5  # fewer could match the expected names, or be in order, by chance
_NAME_WITH_UNIT = re.compile(r"\S+(?: \(.*?\)| \[.*?\])?,?")
_UNIT = re.compile(r"[$\u20ac\u00a3%]|\u00b0[CF]?|\[\D+\]")


class Start(NamedTuple):
    """The start of a table."""

    names: list[str]
    """The header's cells, or the numbers from 1 if there is no header. Some may be blank or repeated."""
    header: Row | None
    pattern: Pattern
    rows: Iterator[Row]
    """Everything below the header or the titles."""
    is_first_row_data: bool
    """Whether no title stands above those rows, and the first of them has no word in a column of numbers."""


def find_start(
    rows: Iterator[Row], delimiter: str | None, header: bool | None, expected: Expected, notes: Notes
) -> Start:
    """Read as many rows as it takes to find the columns' names and the first row of data.

    Parameters
    ----------
    rows : iterator of Row
        Every row of the file.
    delimiter : str or None
        What the lines were split at, or None for a sheet.
    header : bool or None
        Whether a row names the columns. With None there must be one, and it must not look like data.
    expected : Expected
        Names that the header should have.
    notes : Notes
        Receives what is left out or assumed.

    Returns
    -------
    Start
    """
    head = _take_head(rows)
    if header is False:
        return _start_without_header(head, rows, delimiter, expected, notes)
    found = _find_header(head, delimiter, expected)
    names = [cell_text(cell) for cell in found.cells]
    check_width(len(names))
    below = [row for row in head if row.line > found.line]
    sample = [row.cells for row in below if has_content(row)]
    pattern = Pattern(sample, delimiter, expected.missing)
    if header is None and pattern.looks_like_data(found.cells):
        _accept_numbers_as_names(found, expected, notes)
    if _has_row_names(names, sample, delimiter):
        names.insert(0, "")
        notes.add("the header is one name short, so the first column was taken to hold the rows' names")
    titles = [row for row in head if row.line < found.line and has_content(row)]
    _check_titles(titles, found, pattern)
    notes.skip(titles, "a title")
    decorations = list(itertools.takewhile(lambda row: _is_decoration(row, pattern), below[:2]))
    notes.skip(decorations, "part of the header")
    return Start(names, found, pattern, itertools.chain(below[len(decorations) :], rows), is_first_row_data=False)


def _take_head(rows: Iterator[Row]) -> list[Row]:
    head: list[Row] = []
    n_rows = n_cells = 0
    while n_rows < _HEAD_ROWS and n_cells < _HEAD_CELLS and (row := next(rows, None)) is not None:
        head.append(row)
        n_rows += has_content(row)
        n_cells += 1 if row.is_comment else len(row.cells)
    if not any(filled(row.cells) for row in head):
        raise InputError("it is empty")
    return head


def _start_without_header(
    head: list[Row], rest: Iterator[Row], delimiter: str | None, expected: Expected, notes: Notes
) -> Start:
    plain = list(filter(has_content, head)) or [row for row in head if filled(row.cells)]
    width = statistics.mode(len(row.cells) for row in plain)
    check_width(width)
    pattern = Pattern([row.cells for row in plain], delimiter, expected.missing)
    titles = list(itertools.takewhile(lambda row: pattern.is_remark(row.cells, width), plain))
    notes.skip(titles, "a title")
    below = [row for row in head if not titles or row.line > titles[-1].line]
    names = [str(number) for number in range(1, width + 1)]
    is_first_row_data = not titles and not pattern.count_words(plain[0].cells)
    return Start(names, None, pattern, itertools.chain(below, rest), is_first_row_data)


def _find_header(head: list[Row], delimiter: str | None, expected: Expected) -> Row:
    """Choose the row with most of the expected names, or else the first one that is as wide as the data.

    A comment above that row is the header if it has a name for each column, and the row itself is data.
    """
    plain = list(filter(has_content, head))
    if not plain:
        return _uncommented(next(row for row in head if row.is_comment), delimiter, expected, width=0)
    width = statistics.median_low(extent(row.cells) for row in plain)
    check_width(width)
    usual_length = statistics.median_low(len(row.cells) for row in plain)

    def fits(row: Row) -> bool:
        return width <= extent(row.cells) <= usual_length

    if delimiter == WHITESPACE:
        plain = [_as_names(row, usual_length) for row in plain]
    words = _words(expected)
    ranks = [(words.count_in(row.cells), fits(row), extent(row.cells) >= width) for row in plain]
    best = ranks.index(max(ranks))
    if words.count_in(plain[best].cells):
        # Between blanks, a title has as many cells as it has words, and may well mention a column.
        is_title = delimiter == WHITESPACE and ranks[best + 1 : best + 2] == [ranks[best]]
        return plain[best + is_title]
    first = plain[best]
    pattern = Pattern([row.cells for row in plain if row.line > first.line], delimiter, expected.missing)
    above = [_uncommented(row, delimiter, expected, width) for row in head if row.is_comment and row.line < first.line]
    comments = [row for row in above if any(map(pattern.is_word, row.cells))]
    fitting = [row for row in comments if fits(row)]
    if with_names := [row for row in fitting if words.count_in(row.cells)]:
        return with_names[-1]
    if fitting and fitting[-1] is comments[-1] and pattern.looks_like_data(first.cells):
        return fitting[-1]
    return first


def _uncommented(row: Row, delimiter: str | None, expected: Expected, width: int) -> Row:
    """Return a comment as a header. The # stays where it is a name or part of one, as in "# of rooms"."""
    first, *others = row.cells
    bare = first.strip().lstrip("#").strip()
    if delimiter in (WHITESPACE, " "):
        return _as_names(Row(row.line, [bare, *others] if bare else others), width)
    if not others and width > 1:  # as numpy.savetxt writes a header with spaces above any delimiter
        return _as_names(Row(row.line, split_line(bare, WHITESPACE)), width)
    if not bare or bare.lower().startswith("of ") or expected.count_in([first]):
        return Row(row.line, row.cells)
    return Row(row.line, [bare, *others])


def _as_names(row: Row, width: int) -> Row:
    """Join words that were split at blanks into `width` names if possible, as in "columns: t (s), v (m / s)"."""
    text = " ".join(row.cells)
    if len(row.cells) > width:
        text = re.sub(r"^(\w+:|[%!;/]+) ", "", text)
    elif not any(cell.endswith(",") for cell in row.cells):
        return row
    names = [name.rstrip(",") for name in _NAME_WITH_UNIT.findall(text)]
    return Row(row.line, names) if len(names) == width else row


def _accept_numbers_as_names(header: Row, expected: Expected, notes: Notes) -> None:
    """Refuse a header that looks like data, unless it has the expected names and that is unlikely to be chance."""
    if _words(expected).count_in(header.cells):
        return
    found = expected.count_in(header.cells)
    if found >= _FEWEST_TELLING_NUMBERS:
        return
    if not (found and _is_sequence(filled(filter(is_number, header.cells)))):
        raise InputError(
            f"{name_lines([header])} looks like data, not like the columns' names. Pass --no-header to call the "
            f"columns 1 to {len(header.cells):,}, or --header if those are their names."
        )
    notes.add(f"took {name_lines([header])} for the header; if it is data, pass --no-header")


def _words(expected: Expected) -> Expected:
    """Leave out the expected names that are numbers, such as years, which any row of data might hold."""
    return Expected([name for name in expected.names if not is_number(name)])


def _is_sequence(numbers: list[str]) -> bool:
    """Tell whether numbers rise or fall throughout, and are whole or else too many for that to be chance."""
    try:
        values = [float(number.replace(",", ".")) for number in numbers]
    except ValueError:
        return False
    is_ordered = sorted(set(values)) in (values, values[::-1])
    return is_ordered and (len(values) >= _FEWEST_TELLING_NUMBERS or all(value.is_integer() for value in values))


def _has_row_names(names: list[str], sample: list[list[Any]], delimiter: str | None) -> bool:
    """Tell whether the rows start with names that have no heading, as R writes them.

    Between commas, a decimal comma is the likelier cause of one cell too many.
    """
    is_one_longer = len(sample) > 1 and all(extent(cells) == len(names) + 1 for cells in sample)
    return is_one_longer and delimiter != "," and len({cells[0] for cells in sample}) == len(sample)


def _check_titles(titles: list[Row], header: Row, pattern: Pattern) -> None:
    """Refuse the rows above the header if they could be data, or the rows of another table."""
    with_numbers = [row for row in titles if any(map(is_number, row.cells)) and len(filled(row.cells)) > 1]
    least_cells = max(extent(header.cells), 3)  # a pair of cells is more often a label and its value

    def could_be_data(row: Row) -> bool:
        fits = pattern.count_numbers(row.cells) > 0 and not pattern.count_words(row.cells)
        return (fits and extent(row.cells) >= least_cells) or all(map(is_number, filled(row.cells)))

    suspects = with_numbers if len(with_numbers) > _MOST_TITLES_WITH_NUMBERS else filter(could_be_data, with_numbers)
    for row in suspects:
        raise InputError(
            f"the header seems to be line {header.line:,}, but {name_lines([row])} above it looks like data. "
            f"To read only from the header on, pass --skip-rows {header.line - 1}"
        )


def _is_decoration(row: Row, pattern: Pattern) -> bool:
    """Tell whether a row right below the header is a rule, or gives the columns' units."""
    has_units = pattern.count_words(row.cells) > 1 or any(map(_UNIT.fullmatch, filled(row.cells)))
    is_units = has_units and pattern.count_numbers(row.cells) == 0 and pattern.has_numbers
    return has_content(row) and (is_units or is_rule(row.cells))
