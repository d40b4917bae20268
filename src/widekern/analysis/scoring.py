"""How well a table's model predicts rows that it has not seen."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import norm
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.frames import Table, as_table, find, rows_of
from widekern.models.tables.model import TableModel

NORMAL_95 = float(special.ndtri(0.975))


class Outcomes(NamedTuple):
    """The rows of a table that have a target, with what the model says of them."""

    features: Array
    truth: Array
    predicted: Array
    std: Array | None
    """In regression: that of a new observation, with the row's own errors if the table has them."""
    scores: Array | None
    """In regression: each error in standard deviations."""


def outcomes(model: TableModel, table: Any) -> Outcomes:
    check_is_fitted(model)
    cells = model._cells(table)
    try:
        has_errors = bool(model._error_columns(cells.table))
    except InputError:
        has_errors = False
    rows, truth, errors = model._examples(cells, with_errors=has_errors)
    if not len(rows):
        raise InputError(f"no row has a value in {model.target!r}")
    X = model._features(cells)[rows]
    if model._classifies:
        return Outcomes(X, truth, model._predicted(X, std=False), None, None)
    mean, std = model._predicted(X, std=True)
    std = np.sqrt(std**2 + sum(np.sum(values.reshape(len(X), -1) ** 2, axis=1) for values in errors.values()))
    with np.errstate(divide="ignore", invalid="ignore"):
        return Outcomes(X, truth, mean, std, (np.log(truth / mean) * mean if model.log_target_ else truth - mean) / std)


def rmse(errors: Array) -> float:
    return float(norm(errors.ravel()) / errors.size**0.5)


def score_table(model: TableModel, train: Any, test: Any) -> dict[str, float]:
    """A fitted model's score on the table `test`, beside always guessing the mean or commonest class of `train`."""
    result, usual = outcomes(model, test), model._examples(model._cells(train), with_errors=False).y
    if result.scores is None:
        classes, counts = np.unique(usual, return_counts=True)
        errors = (float(np.mean(result.truth != guess)) for guess in (result.predicted, classes[counts.argmax()]))
        return {"n_test": len(result.truth), "test_error": next(errors), "baseline_error": next(errors)}
    return {
        "n_test": len(result.truth),
        "test_rmse": rmse(result.truth - result.predicted),
        "baseline_rmse": rmse(result.truth - usual.mean()),
        "coverage_95": float(np.mean(np.abs(result.scores) <= NORMAL_95)),
    }


def hold_out(model: TableModel, table: Any, fraction: float = 0.2) -> tuple[TableModel, Table, Table]:
    """Fit a copy of a fitted model afresh without a random share of the rows. Returns it, its rows, and the others."""
    check_is_fitted(model)
    if not 0 < fraction < 1:
        raise InputError(f"the share to hold out must lie between 0 and 1; got {fraction}")
    columns = as_table(table)
    rows, y, _ = model._examples(model._cells(columns), with_errors=False)
    order = check_random_state(model.random_state).permutation(len(rows))
    spare = (
        np.delete(order, np.unique(y[order], return_index=True)[1]) if model._classifies else order
    )  # keep every class
    held = np.sort(rows[spare[: max(min(round(fraction * len(rows)), len(rows) - 3), 0)]])
    if not len(held):
        raise InputError("there are too few rows to hold any out; pass --holdout 0")
    train, copy = rows_of(columns, np.setdiff1d(rows, held)), clone(model)
    # The copy reads cells as the whole table showed them to be, and has nothing new to warn of about the columns.
    kept = {find(columns, column.name): column for column in model.columns_}
    roles = {find(columns, model.target), *(name for names in model._error_columns(columns).values() for name in names)}
    labels = [find(columns, model.target)] if model.classes_ is not None and model.classes_.dtype.kind == "U" else []
    copy.set_params(
        task=model.task_,
        ignore=[name for name in columns if name not in kept and name not in roles],
        categorical=[*labels, *(name for name, column in kept.items() if column.kind == "category")],
    )
    copy._spellings = {name: column.spelling for name, column in kept.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "column .* looks like")
        return copy.fit(train), train, rows_of(columns, held)
