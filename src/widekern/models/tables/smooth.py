"""The single Gaussian process that answers for a committee where a smooth function is needed.

Some of a committee's kernels are too rough to have a derivative, and its members have no joint posterior.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from widekern._types import Array
from widekern.kernels import Matern
from widekern.models.choice import is_committee
from widekern.models.tables import advice
from widekern.models.tables.columns import feature_slices
from widekern.models.tables.layout import Rows

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel

_MOST_ROWS = 4000


def with_one_process(model: TableModel, inputs: Sequence[Array]) -> tuple[TableModel, list[Array]]:
    """Return the model or, for a regression by committee, a process on its rows; and the inputs which that takes."""
    if model.classes_ is not None or not is_committee(model.model_):
        return model, list(inputs)
    process = one_process(model)
    if process.n_rows_ < model.n_rows_:
        advice.warn(
            f"derivatives and replicas come from one Gaussian process on {process.n_rows_:,} of the "
            f'{model.n_rows_:,} rows. To use all of them, fit with `model="gp"`.'
        )
    by_name = {column.name: own for column, own in zip(model.columns_, inputs, strict=True)}
    return process, [by_name[column.name] for column in process.columns_]


def one_process(model: TableModel) -> TableModel:
    """Return a model with one smooth kernel, on all or some of a committee's rows. It is fitted once."""
    if model._smooth is None:
        model._smooth = _fit_process(model)
    return model._smooth


def _fit_process(model: TableModel) -> TableModel:
    X, y = model.model_.X_train_, model.model_.y_train_
    chosen = np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS])
    places = zip(model.columns_, feature_slices(model.columns_), strict=True)
    inputs = [column.values_of(X[chosen, place]) for column, place in places]
    rows = Rows(chosen, inputs, np.exp(y[chosen]) if model.log_target_ else y[chosen], {})
    process = type(model)(model.layout_.target.name, model="gp", kernel=Matern(), memory_limit=model.memory_limit)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they would advise on a model nobody chose
        return process._learn(model.layout_, rows, False, len(chosen), reason="it is to be smooth")
