"""Predictions as CSV."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from widekern._atomic import atomic_write
from widekern._types import Array
from widekern.models.base import probability_columns

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str):
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # the writer quotes only its own line end
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def class_columns(model: Any, X: Array) -> dict[str, Array]:
    """Return a classifier's predictions, with each class's probability if it has them."""
    if not hasattr(model, "predict_proba"):
        return {"prediction": model.predict(X)}
    return probability_columns(model.classes_, model.predict_proba(X))


def _write(stream: TextIO, batches: Iterable[dict[str, Array]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for index, columns in enumerate(batches):
        if index == 0:
            writer.writerow(map(_as_text, columns))
        writer.writerows(zip(*(map(_as_text, column.tolist()) for column in columns.values()), strict=True))


def write_predictions(batches: Iterable[dict[str, Array]], path: Path | None) -> None:
    """Write batches of rows to a file, atomically, or to standard output. Both get UTF-8, whatever the locale."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write(sys.stdout, batches)
        return
    with atomic_write(path) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
        _write(stream, batches)
        stream.detach()
