"""Opening the commands' tables as their flags say, and telling the user what was left out."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from widekern.cli import console
from widekern.cli.flags import with_flags
from widekern.cli.options import TableOptions
from widekern.io.tables.dialect import Dialect, Expected
from widekern.io.tables.files import TableFile
from widekern.io.tables.remembered import open_like, saved_format
from widekern.models.tables.frames import Table, as_list, find_all, key
from widekern.models.tables.model import TableModel


def dialect_of(options: TableOptions) -> Dialect:
    """Return what the flags say about how a file is written."""
    return Dialect(**{name: getattr(options, name) for name in Dialect._fields})


def read_training_table(path: Path, options: TableOptions) -> tuple[Table, TableFile]:
    """Read a whole table, of which every column that is not ignored may be used."""
    roles = options.ignore, options.log, options.categorical, options.error, options.additive, options.multiplicative
    names = [name for role in roles for name in role] + ([] if options.target is None else [options.target])
    file = TableFile(path, dialect_of(options), Expected(names, options.missing))
    table = file.read()
    ignored = set(find_all(table, options.ignore))
    file.check_distinct(name for name in table if name not in ignored)
    say_notes(file)
    return table, file


def read_test_table(path: Path, training_file: TableFile, training_table: Table, options: TableOptions) -> Table:
    """Read a whole table as the training file was read."""
    ignored = find_all(training_table, options.ignore)
    expected = Expected([name for name in training_table if name not in ignored], options.missing)
    file = _opened_like(path, saved_format(training_file), Dialect(), expected, target="")
    table = file.read()
    say_notes(file)
    return table


def open_for_model(path: Path, model: TableModel, options: TableOptions) -> TableFile:
    """Open further rows for a fitted model, to be read as its training file was unless the flags say otherwise."""
    missing = [*map(str, as_list(model.missing)), *options.missing]
    expected = Expected([column.name for column in model.columns_], missing)
    return _opened_like(path, model.file_format_, dialect_of(options), expected, str(model.target))


def _opened_like(path: Path, saved: dict[str, Any], given: Dialect, expected: Expected, target: str) -> TableFile:
    file = open_like(path, saved, given, expected, target)
    needed = set(map(key, expected.names))
    file.check_distinct(name for name in file.names if key(name) in needed)
    return file


def say_notes(file: TableFile) -> None:
    """Say which lines of a file were not read as data."""
    for note in file.notes.sentences:
        console.say(f"Note on {file.path}: {with_flags(note)}")
