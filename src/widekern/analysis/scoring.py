"""How well a table's model predicts rows that it has not seen."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import norm
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.frames import Table, as_table, rows_of
from widekern.models.tables.layout import Reader, Rows
from widekern.models.tables.measurements import in_quadrature
from widekern.models.tables.model import TableModel, refit, warn_of_novelties
from widekern.models.tables.predictions import predict_bounds, predict_probabilities, predict_values

NORMAL_95 = float(special.ndtri(0.975))

_FEWEST_ROWS_LEFT = 3


class Outcomes(NamedTuple):
    """The rows of a table that have a target, with what a model says of them."""

    rows: Rows
    predicted: Array


def outcomes(model: TableModel, table: Any) -> Outcomes:
    """Predict those rows of a table that have a target."""
    check_is_fitted(model)
    rows = Reader(model.layout_).examples(table)
    return Outcomes(rows, predict_values(model, rows.inputs, rows.exposure))


def intervals(model: TableModel, rows: Rows, level: float) -> tuple[Array, Array]:
    """Return the interval of each row's target, with the row's own errors or exposure if the table has them."""
    errors = in_quadrature(rows.errors.values()) if rows.errors else None
    return predict_bounds(model, rows.inputs, level, rows.exposure, errors)


def are_inside(y: Array, interval: tuple[Array, Array]) -> Array:
    """Mark the values that lie in their intervals, whose ends are included."""
    return (interval[0] <= y) & (y <= interval[1])


def rmse(errors: Array) -> float:
    """Return the root mean square of the errors, without overflow."""
    return float(norm(errors.ravel()) / errors.size**0.5)


def score_table(model: TableModel, train: Any, test: Any) -> dict[str, float]:
    """Score a model on a table, beside always guessing the mean or the commonest class.

    Parameters
    ----------
    model : TableModel
        A fitted model.
    train : data frame or dict
        The table that the model was fitted to, from which the guess is taken.
    test : data frame or dict
        The table to score on. Its rows that have no target are left out.

    Returns
    -------
    dict
        "n_test" is the number of rows scored. For classes, "test_error" and "baseline_error" are the shares that are
        wrong, and a model with probabilities has "test_log_loss", over the rows whose class it knows. In regression
        there are "test_rmse", "baseline_rmse", and "coverage_95", the share of the rows that lie inside their 95%
        intervals.
    """
    check_is_fitted(model)
    rows = Reader(model.layout_).examples(test)
    warn_of_novelties(model, rows.inputs)
    trained = Reader(model.layout_).examples(train)
    if model.classes_ is not None:
        return _score_classes(model, model.classes_, trained.y, rows)
    predicted = predict_values(model, rows.inputs, rows.exposure)
    guess = trained.y.mean()
    if trained.exposure is not None:
        guess *= rows.exposure / trained.exposure.mean()
    return {
        "n_test": len(rows.y),
        "test_rmse": rmse(rows.y - predicted),
        "baseline_rmse": rmse(rows.y - guess),
        "coverage_95": float(np.mean(are_inside(rows.y, intervals(model, rows, 0.95)))),
    }


def _score_classes(model: TableModel, classes: Array, trained: Array, rows: Rows) -> dict[str, float]:
    log_loss = {}
    if hasattr(model.model_, "predict_proba"):
        probabilities = predict_probabilities(model, rows.inputs)
        predicted = classes[probabilities.argmax(axis=1)]
        if len(of_truth := probabilities[rows.y[:, None] == classes]):
            log_loss["test_log_loss"] = float(-np.mean(np.log(np.maximum(of_truth, np.finfo(float).eps))))
    else:
        predicted = predict_values(model, rows.inputs)
    labels, counts = np.unique(trained, return_counts=True)
    return {
        "n_test": len(rows.y),
        "test_error": float(np.mean(rows.y != predicted)),
        "baseline_error": float(np.mean(rows.y != labels[counts.argmax()])),
    } | log_loss


def hold_out(model: TableModel, table: Any, fraction: float = 0.2) -> tuple[TableModel, Table, Table]:
    """Fit a copy of a model afresh, without a random share of the rows.

    Every class keeps a training row. Rows that were entered more than once stay together on one side.

    Parameters
    ----------
    model : TableModel
        A fitted model. Its `random_state` picks the rows.
    table : data frame or dict
        The table that it was fitted to.
    fraction : float, default 0.2
        The share of the rows to hold out.

    Returns
    -------
    copy : TableModel
        The new fit.
    train : dict of ndarray
        The rows that it was fitted to.
    test : dict of ndarray
        The rows that were held out.
    """
    check_is_fitted(model)
    if not 0 < fraction < 1:
        raise InputError(f"`fraction` is the share to hold out, so it must lie between 0 and 1; got {fraction}")
    columns = as_table(table)
    rows = Reader(model.layout_).examples(columns)
    copies = rows.copies()
    spare = check_random_state(model.random_state).permutation(len(copies.first))
    count = max(min(round(fraction * len(spare)), len(spare) - _FEWEST_ROWS_LEFT), 0)
    if model.classes_ is not None:
        spare = np.delete(spare, np.unique(rows.y[copies.first[spare]], return_index=True)[1])
    is_held = np.isin(copies.group, spare[:count])
    if not is_held.any():
        raise InputError("there are too few rows to hold any out; skip the score with `holdout=0`")
    train = rows_of(columns, rows.positions[~is_held])
    return refit(model, train), train, rows_of(columns, rows.positions[is_held])
