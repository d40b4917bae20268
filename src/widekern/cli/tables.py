"""The commands, for tables."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widekern._atomic import atomic_write
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import hold_out, score_table
from widekern.cli import console, resources
from widekern.cli.kernel_spec import make_kernel, read_spec
from widekern.cli.options import FitOptions, TableOptions
from widekern.cli.summary import describe
from widekern.io.datasets import Dataset
from widekern.io.model_file import save
from widekern.io.predictions import class_columns
from widekern.io.tables import Dialect, is_table, read_batches, read_table
from widekern.kernels import Kernel
from widekern.models.tables.cells import Cells, label
from widekern.models.tables.choice import SEARCH_ROWS
from widekern.models.tables.columns import features, fit_columns
from widekern.models.tables.frames import Table, find, find_all, length
from widekern.models.tables.model import TableModel

_PICTURES = ("png", "pdf", "svg")


def _dialect(options: TableOptions) -> Dialect:
    return Dialect(options.delimiter, options.skip_rows, options.encoding)


def _model(table: Table, options: TableOptions, **settings: Any) -> TableModel:
    if options.target is None:
        raise InputError(f"name the column to predict with --target; the table has {', '.join(list(table)[:30])}")
    names = TableModel("").get_params().keys() & options._fields
    return TableModel(**{name: getattr(options, name) for name in names}, random_state=options.seed, **settings)


def _kernel(spec: str) -> Any:
    return make_kernel(*read_spec(spec), bias=True)


def check_picture(path: Path) -> None:
    if path.suffix.lower()[1:] not in _PICTURES:
        raise InputError(f"--plot needs a name that ends in {', '.join(f'.{ending}' for ending in _PICTURES)}")


def _draw(figure: Any, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=130)
    console.say(f"Drew {path}")


def _check_no_scale(options: FitOptions) -> None:
    if options.scale != "auto":
        raise InputError("--scale is for arrays; a table's columns are standardised one by one, or see --log")


def table_features(data: Path, options: FitOptions, columns: TableOptions) -> tuple[Kernel, Array]:
    """The kernel, and the features of every row from all columns but the target and those ignored."""
    _check_no_scale(options)
    table = read_table(data, _dialect(columns))
    cells = Cells(table, columns.decimal, columns.date_format, columns.missing, 1)
    unused = {*find_all(table, columns.ignore), *([] if columns.target is None else [find(table, columns.target)])}
    names = [name for name in table if name not in unused]
    fitted = fit_columns(cells, names, find_all(table, columns.log), find_all(table, columns.categorical), {})
    return _kernel(options.kernel or ""), features(fitted, [column.read(cells) for column in fitted])


def fit_table(
    data: Path,
    test: Path | None,
    out: Path | None,
    options: FitOptions,
    columns: TableOptions,
    limit: str | None,
    place: dict[str, Any],
) -> dict[str, Any]:
    _check_no_scale(options)
    if not 0 <= columns.holdout < 1:
        raise InputError(f"--holdout is a share of the rows, from 0 to below 1; got {columns.holdout}")
    table, given = read_table(data, _dialect(columns)), options.learner_settings()
    others = None if test is None else read_table(test, _dialect(columns))
    model = _model(
        table,
        columns,
        task=options.task,
        model=options.model,
        kernel=_kernel(options.kernel) if options.kernel else None,
        memory_limit=resources.room(limit),
        settings=given or None,
        **place,
    )
    start = time.perf_counter()
    with console.interruptible():
        model.fit(table)
    result = describe(model) | {"fit_seconds": time.perf_counter() - start}
    if out is not None:
        save(model, out)
        console.say(f"Saved the model to {out}")
    with console.interruptible():
        scored, train = model, table
        if others is None and columns.holdout:
            scored, train, others = hold_out(model, table, columns.holdout)
        if others is not None:
            result |= score_table(scored, train, others)
    if columns.plot is not None:
        from widekern.plots import tables as plots

        kind = plots.suitable_kind(model, columns.plot_kind)
        _draw(
            plots.table(model, table, kind) if kind == "fit" or others is None else plots.table(scored, others, kind),
            columns.plot,
        )
    return result


def compare_kernels(
    data: Path, specs: list[str], task: str, memory_limit: str | None, columns: TableOptions
) -> dict[str, Any]:
    if is_table(data):
        table = read_table(data, _dialect(columns))
    else:
        X, y = Dataset(data).split("train", need_targets=True)
        table = {f"x{k}": values for k, values in enumerate(X.reshape(len(X), -1).T)} | {"y": np.asarray(y)}
        columns = columns._replace(target="y")
    model = _model(table, columns, task=task, memory_limit=resources.room(memory_limit))
    if length(table) > SEARCH_ROWS:
        console.say(f"Comparing on a random sample of {SEARCH_ROWS:,} rows.")
    with console.interruptible():
        comparison = model.compare(table, {spec: _kernel(spec) for spec in specs})
    if columns.plot is not None:
        from widekern.plots import model_evidence

        _draw(model_evidence(comparison), columns.plot)
    models = [
        {
            "kernel": name,
            "log_evidence": item.log_evidence,
            "error": item.error,
            "probability": comparison.probabilities[name],
            "priors": item.priors,
        }
        for name, item in comparison.evidences.items()
    ]
    return {"models": models, "text": str(comparison)}


def predict_table(model: TableModel, data: Path, keep: list[str], options: TableOptions) -> Iterator[dict[str, Array]]:
    """The output's columns, for one batch of rows after another."""
    first_row = 1
    for table in read_batches(data, _dialect(options)):
        cells = Cells(table, options.decimal, options.date_format, [*model.missing, *options.missing], first_row)
        X, first_row = model._features(cells), first_row + length(table)
        if model._classifies:
            columns = class_columns(model.model_.set_params(**model._resource_settings()), X)
        else:
            columns = dict(zip(("prediction", "std"), model._predicted(X, std=True), strict=True))
        kept = {
            name: np.array([c if isinstance(c, str) else label(c) for c in table[name]], object)
            for name in find_all(table, keep)
        }
        if clash := kept.keys() & columns.keys():
            raise InputError(f"cannot keep the column {min(clash)!r}: the output has one of that name")
        yield kept | columns
    if first_row == 1:
        raise InputError(f"{data} has no rows below its header")
