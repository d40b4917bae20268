"""Reading CSV, TSV and Parquet files, a batch of rows at a time. DuckDB works out the dialect."""

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from widekern._errors import InputError
from widekern.models.tables.frames import MAX_COLUMNS, Table, key

_CELLS_AT_A_TIME = 200_000
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1, "memory_limit": "512MB"}
_CSV = {"all_varchar": True, "header": True, "comment": "", "quote": '"', "escape": '"', "buffer_size": 2**23}


class Dialect(NamedTuple):
    """What to tell the reader where it cannot work it out."""

    delimiter: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None


def is_table(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() != ".npz"


def _as_utf8(path: Path, encoding: str, stack: ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table.csv"
    try:
        with path.open(encoding=encoding, newline="") as source, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot read {path} with --encoding {encoding}: {error}") from None
    return copy


def _explained(path: Path, error: Exception) -> InputError:
    lines = [line.strip()[:200] for line in str(error).split("Possible ")[0].splitlines() if line.strip()]
    if "unicode" in str(error).lower() or "utf-16" in " ".join(lines).lower():
        remedy = "it is not UTF-8 text. Name its encoding: Windows programs use --encoding cp1252 or --encoding utf-16"
    elif "sniffing" in str(error):
        remedy = "its rows differ in length, quoting or line ends. See --delimiter and --skip-rows."
    else:
        remedy = " ".join(lines[:3]) + " See --delimiter, --skip-rows and --encoding."
    return InputError(f"cannot read {path}: {remedy}")


def _names(path: Path, names: list[str]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    return names


def read_batches(path: Path, dialect: Dialect) -> Iterator[Table]:
    """The table's rows, less the empty ones. Text files give text; the model decides what is a number."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"cannot read {path}: save the sheet as CSV")
    with ExitStack() as stack:
        parquet = path.suffix.lower() in (".parquet", ".pq")
        source = _as_utf8(path, dialect.encoding, stack) if dialect.encoding and not parquet else path
        given = {"delim": {"tab": "\t"}.get(dialect.delimiter or "", dialect.delimiter), "skip": dialect.skip_rows}
        options = {} if parquet else _CSV | {name: value for name, value in given.items() if value is not None}
        arguments = "".join(f", {name} = ${name}" for name in options)
        query = f"SELECT * FROM read_{'parquet' if parquet else 'csv'}($path, hive_partitioning = false{arguments})"
        try:
            connection = stack.enter_context(duckdb.connect(config=_SETTINGS))
            connection.execute(query, options | {"path": glob.escape(str(source.resolve()))})
            names = _names(path, [column[0] for column in connection.description or ()])
            while rows := connection.fetchmany(_CELLS_AT_A_TIME // len(names)):
                rows = [row for row in rows if any(cell is not None and key(cell) for cell in row)]
                if rows:
                    columns = (np.fromiter(cells, object, len(rows)) for cells in zip(*rows, strict=True))
                    yield dict(zip(names, columns, strict=True))
        except (duckdb.Error, UnicodeError) as error:
            raise _explained(path, error) from None


def read_table(path: Path, dialect: Dialect) -> Table:
    batches = list(read_batches(path, dialect))
    if not batches:
        raise InputError(f"{path} has no rows below its header")
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
