"""Reading a later file as the training file was read, without misreading one that is saved in the usual way."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from widekern._errors import InputError
from widekern.io.tables.dialect import Dialect, Expected
from widekern.io.tables.files import TableFile
from widekern.io.tables.text import is_utf_8

_SAVED_TYPES = {"delimiter": str, "skip_rows": int, "encoding": str, "header": bool, "sheet": str}


def saved_format(file: TableFile) -> dict[str, Any]:
    """Return what a model should remember of the file that it was fitted on, for `open_like`."""
    return file.dialect.given() | ({"width": len(file.names)} if file.dialect.header is False else {})


def open_like(path: Path, saved: Mapping[str, Any], given: Dialect, expected: Expected, target: str) -> TableFile:
    """Open a file as the training file was opened, or else as a clean file, whichever gives the expected columns.

    Parameters
    ----------
    path : Path
        The file of further rows.
    saved : dict
        What `saved_format` returned for the training file.
    given : Dialect
        What the user has said about this file, which overrides what was saved.
    expected : Expected
        The names of the columns that the model needs.
    target : str
        The name of the model's target, which the file may lack.

    Returns
    -------
    TableFile
    """
    attempts = _dialects_to_try(path, saved, given, expected)

    def opened(dialect: Dialect) -> TableFile:
        file = TableFile(path, dialect, expected)
        if file.dialect.header is False and "width" in saved:
            file.number_like(saved["width"], target)
        return file

    for dialect in attempts[:-1]:
        with suppress(InputError):
            file = opened(dialect)
            if expected.count_in(file.names) == expected.count_in(expected.names):
                return file
    return opened(attempts[-1])


def _dialects_to_try(path: Path, saved: Mapping[str, Any], given: Dialect, expected: Expected) -> list[Dialect]:
    """Return the training file's dialect, and then one that keeps only what a reader cannot work out."""
    usual: dict[str, Any] = {name: saved[name] for name, kind in _SAVED_TYPES.items() if type(saved.get(name)) is kind}
    if "encoding" in usual and given.encoding is None and is_utf_8(path):
        del usual["encoding"]  # text in another encoding is almost never valid UTF-8, unless it is plain ASCII
    like_training = Dialect(**usual | given.given())
    clean = Dialect(encoding=like_training.encoding, header=like_training.header)._replace(**given.given())
    if like_training.header is False and like_training.skip_rows != clean.skip_rows:
        with suppress(InputError):  # with no names to go by, only the rows themselves show whether to skip any
            if TableFile(path, clean, expected).is_first_row_data:
                return [clean]
    return [like_training, clean]
