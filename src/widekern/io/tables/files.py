"""A table's file as columns, whole or a batch of rows at a time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern.io.tables.body import data_rows
from widekern.io.tables.dialect import Dialect, Expected, Source, cell_text
from widekern.io.tables.formats import read_arff, read_parquet, read_workbook
from widekern.io.tables.header import find_start
from widekern.io.tables.rows import Notes, check_width
from widekern.io.tables.text import COMPRESSIONS, read_text
from widekern.models.tables.frames import Table

_CELLS_AT_A_TIME = 200_000
_READERS: dict[str, Callable[[Path, Dialect, Expected], Source]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    ".arff": read_arff,
}
_SEPARATORS = " ,;"  # what a spreadsheet leaves behind when it saves a file that it split at the wrong delimiter


class TableFile:
    """A table in a file. Opening it reads as far as the header, and its rows can then be read once.

    Parameters
    ----------
    path : Path
        The file, whose ending gives its format.
    dialect : Dialect
        What the user has said about how it is written.
    expected : Expected
        Names that the header should have.

    Attributes
    ----------
    names : list of str
        The columns' names. One that has none is named by its position, as in "column0".
    categorical : list of str
        The columns that the file declares to hold categories.
    dialect : Dialect
        What was given and applies to the format. Without a header, it also has the delimiter that was found.
    notes : Notes
        What was left out or assumed. It is complete once the rows have been read.
    is_first_row_data : bool
        Whether the first line that is neither blank nor a comment is a row of data.
    """

    def __init__(self, path: Path, dialect: Dialect, expected: Expected) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        self.path = path
        self.notes = Notes()
        if dialect.header is False:
            expected = expected._replace(names=())
        with self._naming_the_file():
            source = _reader(path)(path, dialect, expected)
            if source.note:
                self.notes.add(source.note)
            if source.names is None:
                start = find_start(source.rows, source.delimiter, dialect.header, expected, self.notes)
                names = start.names
                self._rows = data_rows(start, source.delimiter, self.notes)
                self.dialect = dialect._replace(delimiter=source.delimiter) if dialect.header is False else dialect
                self.is_first_row_data = start.is_first_row_data
            else:
                names = [name.strip() for name in source.names]
                check_width(len(names))
                self._rows = (row.cells for row in source.rows)
                self.dialect = Dialect(encoding=dialect.encoding)
                self.is_first_row_data = True
        digits = len(str(len(names) - 1))
        self.names = [name if name.strip(_SEPARATORS) else f"column{k:0{digits}}" for k, name in enumerate(names)]
        self._unnamed = set(self.names) - set(names) - set(expected.names)
        self.categorical = [name.strip() for name in source.categorical]

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

    def check_distinct(self, used: Iterable[str]) -> None:
        """Refuse the file if any of the columns that will be used has the same name as another."""
        counts = Counter(self.names)
        for name in used:
            if counts[name] > 1:
                first, second, *_ = (k for k, other in enumerate(self.names, start=1) if other == name)
                raise InputError(f"{self.path} has two columns named {name!r} ({first} and {second}); rename one")

    def number_like(self, width: int, target: str) -> None:
        """Number the columns as in a training file of this width, of which this file may lack the target."""
        others = [str(number) for number in range(1, len(self.names) + 2) if str(number) != target]
        if len(self.names) + 1 == width and len(others) == len(self.names):
            if others != self.names:
                self.notes.add(f"it has one column fewer than the training file, which was taken to be column {target}")
            self.names = others
        elif len(self.names) != width:
            raise InputError(
                f"cannot read {self.path}: it has {len(self.names):,} columns and no header. It needs the training "
                f"file's {width} columns, or all of those but the target; or pass --header if it does name them."
            )

    def batches(self, *, keep_blank_rows: bool = True) -> Iterator[Table]:
        """Yield the rows in order, as tables of limited size. A blank cell is None."""
        rows = self._rows if keep_blank_rows else (row for row in self._rows if any(map(cell_text, row)))
        is_empty = True
        with self._naming_the_file():
            while batch := list(itertools.islice(rows, max(_CELLS_AT_A_TIME // len(self.names), 1))):
                is_empty = False
                yield {name: _column(cells) for name, cells in zip(self.names, zip(*batch, strict=True), strict=True)}
        if is_empty:
            raise InputError(f"{self.path} has no rows below its header")

    def read(self) -> Table:
        """Return the whole table, less blank rows and those columns that have neither a name nor a value."""
        batches = list(self.batches(keep_blank_rows=False))
        table = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        for name in self._unnamed:
            if not any(cell_text(cell).strip(_SEPARATORS) for cell in table[name]):
                del table[name]
        return table


def _reader(path: Path) -> Callable[[Path, Dialect, Expected], Source]:
    ending = path.suffix.lower()
    if ending in COMPRESSIONS and path.with_suffix("").suffix.lower() == ".arff":
        return read_arff
    if ending in (".zip", ".7z", ".tar", ".rar"):
        raise InputError("it is an archive; unpack it first")
    return _READERS.get(ending, read_text)


def _column(cells: tuple[Any, ...]) -> Any:
    return np.fromiter((None if isinstance(cell, str) and not cell else cell for cell in cells), object, len(cells))
