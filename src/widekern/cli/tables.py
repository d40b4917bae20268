"""What the commands do with tables."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import hold_out, score_table
from widekern.cli import console, outputs, reading, resources
from widekern.cli.kernel_spec import FORMULA_NEEDS_FIT, kernel_from, spec_text
from widekern.cli.options import FitOptions, Request, TableOptions
from widekern.cli.summary import describe
from widekern.io.tables.remembered import saved_format
from widekern.kernels import Kernel
from widekern.models.gp.parts import MOST_REPLICA_ROWS
from widekern.models.tables import predict_batches, table_features
from widekern.models.tables.batches import Extras
from widekern.models.tables.cells import label
from widekern.models.tables.frames import Table, find_all, length
from widekern.models.tables.model import TableModel

_LISTED_COLUMNS = 30


def table_model(
    table: Table, options: TableOptions, declared_categories: Sequence[str] = (), **more: Any
) -> TableModel:
    """Return the unfitted model that the flags describe, with `more` as its further arguments."""
    if options.target is None:
        names = ", ".join(list(table)[:_LISTED_COLUMNS])
        raise InputError(f"name the column to predict with --target; the table has {names}")
    errors = list(options.error)
    return TableModel(
        options.target,
        ignore=options.ignore,
        log=options.log,
        categorical=_categorical(table, options, declared_categories),
        error=errors[0] if len(errors) == 1 else errors or None,
        additive=options.additive,
        multiplicative=options.multiplicative,
        decimal=options.decimal,
        date_format=options.date_format,
        missing=options.missing,
        random_state=options.seed,
        exposure=options.exposure,
        lonlat=options.lonlat,
        **more,
    )


def _categorical(table: Table, options: TableOptions, declared: Sequence[str]) -> list[str]:
    """Return the columns that the flags or the file call categories. `--log` overrides the file."""
    logs = find_all(table, options.log)
    return [*options.categorical, *(name for name in declared if name not in logs)]


def _check_no_scale(options: FitOptions) -> None:
    if options.scale != "auto":
        raise InputError("--scale is for arrays; a table's columns are standardised one by one, or see --log")


def gram_inputs(request: Request) -> tuple[Kernel, Array]:
    """Return the kernel, and the features of every row from all columns but the target and those ignored."""
    _check_no_scale(request.options)
    options = request.table
    table, file = reading.read_training_table(request.data, options)
    X = table_features(
        table,
        target=options.target,
        ignore=options.ignore,
        log=options.log,
        categorical=_categorical(table, options, file.categorical),
        decimal=options.decimal,
        date_format=options.date_format,
        missing=options.missing,
    )
    kernel = kernel_from(request.options.kernel or "")
    if isinstance(kernel, str):
        raise InputError(FORMULA_NEEDS_FIT)
    return kernel, X


def fit_table(request: Request, place: dict[str, Any]) -> dict[str, Any]:
    """Fit, save, score and draw a table's model, and return its summary. `place` is from `resources.place`."""
    options = request.options
    _check_no_scale(options)
    if not 0 <= request.table.holdout < 1:
        raise InputError(f"--holdout is a share of the rows, from 0 to below 1; got {request.table.holdout}")
    table, file = reading.read_training_table(request.data, request.table)
    test = None if request.test is None else reading.read_test_table(request.test, file, table, request.table)
    model = table_model(
        table,
        request.table,
        file.categorical,
        task=options.task,
        model=options.model,
        kernel=(spec_text if request.table.lonlat else kernel_from)(options.kernel) if options.kernel else None,
        memory_limit=resources.room(request.resources.memory_limit),
        settings=options.learner_settings() or None,
        likelihood=options.likelihood,
        mean=options.mean,
        effort=options.effort or "default",
        **place,
    )
    start = time.perf_counter()
    with console.interruptible():
        model.fit(table)
    model.file_format_ = saved_format(file)
    result = describe(model) | ({"n_skipped_lines": file.notes.n_skipped} if file.notes.n_skipped else {})
    result["fit_seconds"] = time.perf_counter() - start
    outputs.save_model(model, request.out)
    return result | _score_and_draw(model, table, test, request.table)


def _score_and_draw(model: TableModel, table: Table, test: Table | None, options: TableOptions) -> dict[str, Any]:
    """Score the model on the test table, or else a second fit on rows that are held out from it."""
    scored, train, unseen = model, table, test
    with console.interruptible():
        if test is None and options.holdout:
            scored, train, unseen = hold_out(model, table, options.holdout)
        scores = {} if unseen is None else score_table(scored, train, unseen)
    if options.plot is not None:
        from widekern.plots import tables as plots

        kind = plots.suitable_kind(model, options.plot_kind)
        if kind in ("fit", "map", "effects") or unseen is None:
            figure = plots.table(model, table, kind, test=test)
        else:
            figure = plots.table(scored, unseen, kind)
        outputs.draw(figure, options.plot)
    return scores


def _as_one_batch(tables: Iterable[Table]) -> list[Table]:
    """Join the batches of a table, and stop reading once it is too long for replicas."""
    read: list[Table] = []
    for table in tables:
        read.append(table)
        if sum(map(length, read)) > MOST_REPLICA_ROWS:
            break
    return [{name: np.concatenate([table[name] for table in read]) for name in read[0]}] if read else []


def predict_table(model: TableModel, request: Request) -> Iterator[dict[str, Array]]:
    """Yield the output's columns for one batch of rows after another, with a row for each row of the file."""
    options = request.table
    file = reading.open_for_model(request.data, model, options)
    batches = predict_batches(
        model,
        _as_one_batch(file.batches()) if request.extras.replicas else file.batches(),
        decimal=options.decimal,
        date_format=options.date_format,
        missing=options.missing,
        extras=Extras(**request.extras._asdict(), seed=options.seed),
    )
    for table, predictions in batches:
        names = find_all(table, options.keep)
        file.check_distinct(names)
        if clashes := predictions.keys() & set(names):
            raise InputError(f"cannot keep the column {min(clashes)!r}: the output has one of that name")
        yield {name: _as_written(table[name]) for name in names} | predictions
    reading.say_notes(file)


def _as_written(column: Array) -> Array:
    return np.array([cell if isinstance(cell, str) else label(cell) for cell in column], dtype=object)
