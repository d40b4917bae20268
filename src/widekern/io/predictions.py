"""Predictions as CSV."""

import csv
import io
import re
import sys
from pathlib import Path
from typing import TextIO

from widekern._atomic import atomic_write
from widekern._types import Array

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _write(stream: TextIO, columns: dict[str, Array]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    writer.writerows(zip(*(map(_as_text, column.tolist()) for column in columns.values()), strict=True))


def write_predictions(columns: dict[str, Array], path: Path | None) -> None:
    """Write the columns to a file, atomically, or to standard output."""
    if path is None:
        _write(sys.stdout, columns)
        return
    with atomic_write(path) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
        _write(stream, columns)
        stream.detach()
