"""Tables in workbooks, ARFF files and Parquet files. Each format's library is imported when it is needed."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from widekern._errors import InputError
from widekern.io.tables.dialect import Dialect, Expected, Row, Source, choose_sheet
from widekern.io.tables.text import DUCKDB_SETTINGS, read_lines

_ATTRIBUTE = re.compile(r"""@attribute\s+(?P<name>'[^']*'|"[^"]*"|[^\s{]+)\s*(?P<kind>\S.*)""", re.IGNORECASE)
_PARQUET_CELLS_AT_A_TIME = 100_000


def read_workbook(path: Path, dialect: Dialect, expected: Expected) -> Source:
    """Open one sheet of an Excel or OpenDocument workbook. Numbers and dates keep their types."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets = {}
    try:
        with CalamineWorkbook.from_path(str(path)) as workbook:
            for sheet in workbook.sheets_metadata:
                is_wanted = sheet.visible == SheetVisibleEnum.Visible or sheet.name == dialect.sheet
                if is_wanted and sheet.typ == SheetTypeEnum.WorkSheet:
                    cells = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                    sheets[sheet.name] = [_sheet_row(line, row) for line, row in enumerate(cells, start=1)]
    except CalamineError as error:
        raise InputError(
            f"it is damaged, has a password, or is not the workbook that its name says ({error})"
        ) from None
    if not sheets:
        raise InputError("it has no visible sheet of cells")
    below = {name: rows[dialect.skip_rows :] for name, rows in sheets.items()}
    return choose_sheet(below, dialect.sheet, expected)


def _sheet_row(line: int, cells: list[Any]) -> Row:
    """Give whole numbers as integers, as a sheet shows them, although it stores every number as a float."""
    return Row(line, [int(cell) if isinstance(cell, float) and _is_whole(cell) else cell for cell in cells])


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53


def read_arff(path: Path, dialect: Dialect, expected: Expected) -> Source:
    """Open a file in Weka's ARFF format. Its nominal attributes are categories, even if they look like numbers."""
    import arff

    try:
        contents = arff.load(map(_arff_line, read_lines(path, dialect.encoding)))
    except InputError:
        raise
    except arff.ArffException as error:
        raise InputError(f"it is not valid ARFF: {_arff_message(error)}") from None
    except ValueError as error:
        raise InputError(f"it is not valid ARFF: {error}") from None
    return Source(
        (Row(number, cells) for number, cells in enumerate(contents["data"], start=1)),
        names=[name for name, _ in contents["attributes"]],
        categorical=[name for name, kind in contents["attributes"] if isinstance(kind, list)],
    )


def _arff_line(line: str) -> str:
    """Rewrite the declarations that are valid ARFF, but that the library refuses or misreads.

    It has no date type, so dates are read as text. It would truncate a fraction in an integer attribute, which the
    format defines as another name for a numeric one. It also needs a space, not a tab, after a keyword.
    """
    if declaration := _ATTRIBUTE.fullmatch(line.strip()):
        kind = {"date": "string", "integer": "numeric"}.get(declaration["kind"].split()[0].lower(), declaration["kind"])
        return f"@attribute {declaration['name']} {kind}"
    return re.sub(r"^(\s*@\w+)\t", r"\1 ", line)


def _arff_message(error: Any) -> str:
    """Fill in the line number. The library's own `str` fails if the faulty line holds a percent sign."""
    return str(error.message).replace("%d", str(error.line))[:300]


def read_parquet(path: Path, dialect: Dialect, expected: Expected) -> Source:
    """Open a Parquet file, whose rows are fetched as they are needed."""
    rows = _parquet_rows(path)
    return Source(rows, names=next(rows).cells)


def _parquet_rows(path: Path) -> Iterator[Row]:
    """Yield the columns' names, and then the data."""
    import duckdb

    pattern = [glob.escape(str(path.resolve()))]
    try:
        with duckdb.connect(config=DUCKDB_SETTINGS) as connection:
            # The schema has the names as they were written. A query would rename t if it stood beside T.
            schema = connection.execute("SELECT name, num_children FROM parquet_schema(?)", pattern).fetchall()
            names = _top_level_names(schema[1:])
            yield Row(0, names)
            connection.execute("SELECT * FROM read_parquet(?, hive_partitioning = false)", pattern)
            number = 0
            while batch := connection.fetchmany(max(_PARQUET_CELLS_AT_A_TIME // len(names), 1)):
                for cells in batch:
                    number += 1
                    yield Row(number, list(cells))
    except duckdb.Error as error:
        raise InputError(f"it is damaged, or is not a Parquet file ({str(error).splitlines()[0][:200]})") from None


def _top_level_names(fields: list[tuple[str, int | None]]) -> list[str]:
    """Return the columns of a schema that lists each nested field right after its parent."""
    names, nested = [], 0
    for name, children in fields:
        if nested:
            nested -= 1
        else:
            names.append(name)
        nested += children or 0
    return names
