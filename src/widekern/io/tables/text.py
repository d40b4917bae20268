"""Tables in text files. CleverCSV finds the delimiter, and Python's `csv` module splits the lines."""

from __future__ import annotations

import bz2
import csv
import glob
import gzip
import itertools
import lzma
import re
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from clevercsv import Detector

from widekern._errors import InputError
from widekern.io.tables.dialect import Dialect, Expected, Row, Source, choose_sheet

WHITESPACE = "space"
"""The delimiter that stands for any run of spaces and tabs."""
ONE_COLUMN = "none"
"""The delimiter of a file whose lines are not split."""
DUCKDB_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1, "memory_limit": "512MB"}

_USUAL_DELIMITERS = (",", ";", "\t", "|", WHITESPACE)
_SPELLINGS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "whitespace": WHITESPACE}
_UNIT_SEPARATOR = "\x1f"  # stands in for the delimiters that the csv module cannot take
_HEAD_CHARACTERS = 2**18
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 30_000
_LONGEST_CELL = 2**21
_NOT_UTF_8 = "it is not UTF-8 text. Name its encoding: Windows programs use --encoding cp1252 or --encoding utf-16"


@contextmanager
def _open_zstandard(path: Path, mode: str, encoding: str) -> Iterator[IO[Any]]:
    """Open a copy that DuckDB has unpacked, as Python has no module for this compression before 3.14."""
    import duckdb

    whole_lines = "auto_detect = false, header = false, quote = '', escape = '', delim = chr(31)"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=DUCKDB_SETTINGS) as connection:
        copy = Path(folder, "table.txt")
        query = f"FROM read_csv(?, columns = {{'line': 'VARCHAR'}}, compression = 'zstd', {whole_lines})"
        try:
            lines = connection.sql(query, params=[glob.escape(str(path.resolve()))])
            lines.write_csv(str(copy), header=False, quotechar="", escapechar="", sep=_UNIT_SEPARATOR)
        except duckdb.Error as error:
            raise OSError(str(error).splitlines()[0]) from None
        with copy.open(mode, encoding=encoding) as file:
            yield file


COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstandard}


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield the lines of a text file, which may be compressed and may mix kinds of line end."""
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            first = file.readline()
            if "\0" in first:  # UTF-16 without a byte-order mark is valid UTF-8, in which every other byte is zero
                raise InputError("it holds zero bytes, so it is not text, or else needs --encoding utf-16-le")
            for line in itertools.chain([first], file):
                yield line.removeprefix("\ufeff")  # files that were joined each bring their own byte-order mark
    except (LookupError, UnicodeError) as error:
        raise InputError(f"--encoding {encoding} does not suit it: {error}" if encoding else _NOT_UTF_8) from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or f"it is truncated or damaged ({error})") from None


def is_utf_8(path: Path) -> bool:
    """Tell whether the whole file can be read as UTF-8."""
    try:
        for _ in read_lines(path, None):
            pass
    except InputError:
        return False
    return True


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of a line that is taken on its own."""
    return _cells([line.rstrip("\n")], delimiter)


def _cells(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> list[str]:
    """Parse one record, taking as many lines as its quotes span."""
    keeps_spaces = delimiter == " "
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        delimiter = " "
    elif len(delimiter) > 1:
        if delimiter != ONE_COLUMN:
            lines = map(str.replace, lines, itertools.repeat(delimiter), itertools.repeat(_UNIT_SEPARATOR))
        delimiter = _UNIT_SEPARATOR
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=not keeps_spaces, strict=strict), [])


def _is_comment(line: str) -> bool:
    return line.lstrip(" ").startswith("#")


def _rows(lines: Iterator[str], delimiter: str, first_line: int) -> Iterator[Row]:
    number = first_line
    for line in lines:
        further: list[str] = []
        try:
            if _is_comment(line):
                yield Row(number, split_line(line, delimiter), is_comment=True)
            elif line.strip() or delimiter in line:
                cells = _cells(itertools.chain([line], _recorded(lines, further)), delimiter)
                if further:  # a quote that is never closed would swallow the rows below it
                    _cells([line, *further], delimiter, strict=True)
                yield Row(number, cells)
            else:
                yield Row(number, [])
        except csv.Error:
            raise InputError(
                f"line {number:,} opens a quotation mark (\") that is not closed at a cell's end"
            ) from None
        number += 1 + len(further)


def _recorded(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _candidates(sample: list[str], expected: Expected) -> list[str]:
    """Return the usual delimiters that set apart most of the expected names."""
    counts = {}
    for delimiter in _USUAL_DELIMITERS:
        rows = [cells for line in sample if len(cells := split_line(line, delimiter)) > 1]
        if rows:
            counts[delimiter] = max(map(expected.count_in, rows))
    most = max(counts.values(), default=0)
    if not most and any(expected.count_in(split_line(line, ONE_COLUMN)) for line in sample):
        return []
    return [delimiter for delimiter, count in counts.items() if count == most]


def _uneven_rows(lines: list[str], delimiter: str) -> int:
    """Count the rows that do not have the commonest number of cells."""
    widths: Counter[int] = Counter()
    with suppress(InputError):  # the lines may end inside a quotation
        widths.update(len(row.cells) for row in _rows(iter(lines), delimiter, first_line=1))
    return widths.total() - max(widths.values(), default=0)


def _delimiter(head: list[str], given: str | None, expected: Expected) -> str:
    if given is not None and given != " ":
        if given in ("", '"', "\n", "\r"):
            raise InputError(f"--delimiter cannot be {given!r}")
        return _SPELLINGS.get(given, given)
    filled = [line for line in head if line.strip()]
    sample = ([line for line in filled if not _is_comment(line)] or filled)[:_SAMPLE_LINES]
    candidates = [WHITESPACE] if given else _candidates(sample, expected)
    if not candidates:
        return ONE_COLUMN
    delimiter = candidates[0]
    if len(candidates) > 1:
        characters = {" " if candidate == WHITESPACE else candidate: candidate for candidate in candidates}
        text = "\n".join(re.sub(" +", " ", line.strip(" \n")) for line in sample)[:_SAMPLE_CHARACTERS]
        detected = Detector().detect(text, delimiters=list(characters))
        delimiter = characters.get(detected.delimiter or "", delimiter) if detected else delimiter
    # One tab or space between cells allows empty cells. Runs of them line the columns up instead.
    alternatives = {"\t": ["\t", WHITESPACE], WHITESPACE: [WHITESPACE, " "]}.get(delimiter, [delimiter])
    return min(alternatives, key=lambda alternative: _uneven_rows(sample, alternative))


def _hepdata_tables(rows: Iterator[Row]) -> dict[str, list[Row]]:
    """Split HEPData's CSV, which has a table for each measured quantity, with an empty line after each."""
    blocks = (list(block) for _, block in itertools.groupby(rows, key=lambda row: bool(row.cells)))
    tables = [block for block in blocks if any(row.cells and not row.is_comment for row in block)]
    return {str(number): table for number, table in enumerate(tables or [[]], start=1)}


def read_text(path: Path, dialect: Dialect, expected: Expected) -> Source:
    """Open a table whose cells are separated by a delimiter or by whitespace. Every cell is text."""
    csv.field_size_limit(_LONGEST_CELL)
    skipped = min(max(dialect.skip_rows or 0, 0), sys.maxsize)
    lines: Iterator[str] = itertools.islice(read_lines(path, dialect.encoding), skipped, None)
    head, size = [], 0
    while size < _HEAD_CHARACTERS and (line := next(lines, None)) is not None:
        head.append(line)
        size += len(line)
    try:
        delimiter = _delimiter(head, dialect.delimiter, expected)
    except csv.Error:
        raise InputError(f"it has a cell of more than {_LONGEST_CELL:,} characters") from None
    rows = _rows(itertools.chain(head, lines), delimiter, first_line=skipped + 1)
    if head and head[0].startswith("#: "):
        return choose_sheet(_hepdata_tables(rows), dialect.sheet, expected)._replace(delimiter=delimiter)
    if dialect.sheet is not None:
        raise InputError("--sheet is for workbooks and HEPData's files, and this is plain text")
    return Source(rows, delimiter=delimiter)
