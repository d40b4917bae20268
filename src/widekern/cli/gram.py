"""`widekern gram`."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from widekern._atomic import atomic_write, check_writable
from widekern._errors import InputError
from widekern._types import Array
from widekern.cli import console, resources
from widekern.cli.options import FitOptions, ResourceOptions, TableOptions
from widekern.cli.predict import check_no_table_options, check_not_input, in_shape
from widekern.cli.recipe import recipe
from widekern.cli.summary import kernel_text, scaling_text
from widekern.cli.tables import table_features
from widekern.gram.cache import Entry
from widekern.gram.resources import Resources
from widekern.io.datasets import Dataset
from widekern.io.tables import is_table
from widekern.kernels import Kernel
from widekern.kernels.base import as_rows
from widekern.kernels.operations import (
    checked_diag,
    warn_if_collapsed,
)


def _inputs(
    data: Path, options: FitOptions, columns: TableOptions, *, with_test: bool
) -> tuple[Kernel, list[Array], str]:
    """The kernel; the training examples and perhaps the test examples, scaled as `fit` scales them; and how."""
    if is_table(data):
        if with_test:
            raise InputError("--test-out is for arrays that include test examples, not for a table")
        kernel, X = table_features(data, options, columns)
        return kernel, [X], "standard"
    check_no_table_options(columns)
    dataset = Dataset(data)
    X, y = dataset.split("train", need_targets=False)
    sets = [X, in_shape(dataset.split("test", need_targets=False).X, X.shape[1:])] if with_test else [X]
    chosen, scaler, _ = recipe(X, y, options)
    assert chosen is not None
    if scaler is None:
        return chosen, sets, scaling_text([])
    scaler.fit(X)
    return chosen, [scaler.transform(rows) for rows in sets], scaling_text([scaler])


def _publish(entry: Entry, out: Path, *, move: bool) -> None:
    if move and entry.path.stat().st_dev == out.parent.stat().st_dev:
        with entry.path.open("r+b") as matrix:
            os.fsync(matrix.fileno())
        entry.path.replace(out)
    else:
        with entry.path.open("rb") as matrix, atomic_write(out) as copy:
            shutil.copyfileobj(matrix, copy)
    if move:
        shutil.rmtree(entry.folder)


def run_gram(
    data: Path, out: Path, test_out: Path | None, options: FitOptions, columns: TableOptions, where: ResourceOptions
) -> dict[str, Any]:
    if not options.kernel:
        raise InputError("--kernel is empty; give a kernel's name or a TOML file")
    outputs = [check_writable(path) for path in (out, test_out) if path is not None]
    for path in outputs:
        check_not_input(path, data, Path(options.kernel))
    if len(set(outputs)) < len(outputs):
        raise InputError("--out and --test-out name the same file")
    kernel, sets, scaling = _inputs(data, options, columns, with_test=test_out is not None)
    X, *others = (as_rows("X", rows) for rows in sets)
    dtype = X.dtype.name if options.dtype == "auto" else options.dtype
    for rows in X, *others:
        checked_diag(kernel, rows, dtype)
    warn_if_collapsed(kernel, X)
    cache, start = where.cache or outputs[0].with_name(f"{outputs[0].name}.tiles"), time.perf_counter()
    with resources.place(where._replace(cache=cache)) as place, console.interruptible():
        site = Resources(resources.room(where.memory_limit), **place)
        entries = [site.entry(kernel, X, None, dtype), *(site.entry(kernel, rows, X, dtype) for rows in others)]
    for entry, path in zip(entries, outputs, strict=True):
        _publish(entry, path, move=where.cache is None)
        console.say(f"Wrote {path.name}")
    if where.cache is None:
        with suppress(OSError):  # it still holds another run's tiles
            cache.rmdir()
    return {
        "kernel": kernel_text(kernel),
        "scaling": scaling,
        "n_train": len(X),
        **({"n_test": len(others[0])} if others else {}),
        "dtype": dtype,
        "tiles": sum(entry.tiles for entry in entries),
        "tiles_reused": sum(entry.tiles_reused for entry in entries),
        "seconds": time.perf_counter() - start,
    }
