"""What a table's Gaussian process gives beyond predictions, in the units of the columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.models.choice import is_committee
from widekern.models.gp import parts
from widekern.models.gp.intervals import has_counts
from widekern.models.gp.quantities import Feature
from widekern.models.gp.regressor import GPRegressor
from widekern.models.gp.summary import Estimate, Summary, summarise
from widekern.models.tables.columns import Column, feature_slices, features
from widekern.models.tables.predictions import in_bands, predict_values
from widekern.models.tables.smooth import with_one_process

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel

_STEP_IN_YEARS = 1e-4
_ROWS_IN_DIFFERENCE = 128


def _process(model: TableModel, what: str) -> GPRegressor:
    if not isinstance(model.model_, GPRegressor):
        raise InputError(f'{what} need a regression with `model="gp"`, but this is a {type(model.model_).__name__}')
    return model.model_


def _is_logarithmic(model: TableModel) -> bool:
    return model.log_target_ or has_counts(model.model_)


def _slopes_with_seasons(process: GPRegressor, X: Array, column: Column, place: slice, years: Array) -> Array:
    """Return the derivative by a date that also moves the time of year, and its error, by a central difference."""
    results = []
    for band in tiles.split(len(X), _ROWS_IN_DIFFERENCE):
        count, grid = len(X[band]), np.tile(X[band], (2, 1))
        middle = np.where(np.isnan(years[band]), column.typical, years[band])
        grid[:, place] = column.features(np.concatenate([middle - _STEP_IN_YEARS, middle + _STEP_IN_YEARS]))
        difference = np.hstack([-np.eye(count), np.eye(count)]) / (2 * _STEP_IN_YEARS)
        slopes = np.array(process.predict_linear(grid, difference, return_std=True))
        results.append(slopes / process.predict(X[band]) if has_counts(process) else slopes)
    return np.hstack(results)


def derivatives(model: TableModel, inputs: Sequence[Array], exposure: Array | None) -> dict[str, tuple[Array, Array]]:
    """Return the prediction's derivative by each number and date, with its standard deviation."""
    names = [column.name for column in model.columns_ if column.kind != "category"]
    if not names:
        raise InputError("derivatives need an input that is a number or a date")
    found = _process_derivatives(*with_one_process(model, inputs), exposure)
    unknown = np.full(len(inputs[0]), np.nan)  # for a column that does not vary in a sample of the rows
    return {name: found.get(name, (unknown, unknown)) for name in names}


def _process_derivatives(
    model: TableModel, inputs: Sequence[Array], exposure: Array | None
) -> dict[str, tuple[Array, Array]]:
    process = _process(model, "derivatives")
    places = feature_slices(model.columns_)
    numeric = [k for k, column in enumerate(model.columns_) if column.kind != "category"]

    def predict(X: Array, values: list[Array], _: slice) -> Array:
        by_feature, by_column = np.array(process.predict_gradient(X, return_std=True)), []
        for k in numeric:
            column = model.columns_[k]
            if column.seasonal:
                by_column.append(_slopes_with_seasons(process, X, column, places[k], values[k]))
            else:
                stretch = np.nan_to_num(values[k], nan=column.typical) if column.log else 1.0
                by_column.append(by_feature[:, :, places[k].start] / (column.scale * stretch))
        return np.transpose(by_column, (2, 0, 1))

    slopes = in_bands(model, inputs, predict)
    if _is_logarithmic(model):
        slopes *= predict_values(model, inputs, exposure)[:, None, None]
    return {
        model.columns_[k].name: (own[:, 0], own[:, 1]) for k, own in zip(numeric, slopes.swapaxes(0, 1), strict=True)
    }


def components(model: TableModel, inputs: Sequence[Array]) -> dict[str, tuple[Array, Array]]:
    """Return the prior mean and each named term of the kernel, with their standard deviations."""
    if is_committee(model.model_):
        raise InputError(
            'a committee has no components. They are the terms of a formula such as `kernel="rbf + periodic"`.'
        )
    process = _process(model, "components")

    def component(name: str) -> tuple[Array, Array]:
        both = in_bands(model, inputs, lambda X, *_: np.column_stack(process.predict_component(X, name, True)))
        return both[:, 0], both[:, 1]

    return {name: component(name) for name in parts.component_names(process)}


def replicas(model: TableModel, inputs: Sequence[Array], exposure: Array | None, count: int, seed: Any) -> Array:
    """Draw whole functions, each with hyperparameters of its own, indexed [row, replica]."""
    smooth, own_inputs = with_one_process(model, inputs)
    process, X = _process(smooth, "replicas"), features(smooth.columns_, own_inputs)
    draws = parts.replicas(process, X, count, seed)
    if smooth is not model:  # the draws then scatter about the committee's own prediction
        draws += (model.model_.predict(features(model.columns_, inputs)) - process.predict(X))[:, None]
    if model.log_target_:
        return np.exp(draws)
    return draws if exposure is None else draws * exposure[:, None]


def _features_of(column: Column) -> list[Feature]:
    """Return the name and the unit of each of a column's features."""
    if column.kind == "category":
        return [Feature(f"{column.name}={name}", "") for name in [*column.categories, *["other"] * column.pooled]]
    name = f"ln {column.name}" if column.log else column.name
    extras = [f"{column.name} is missing"] * column.flags_missing
    extras += [f"cos({column.name})", f"sin({column.name})"] * column.seasonal
    own = Feature(name, "years" if column.kind == "date" else name, column.scale)
    return [own, *(Feature(extra, "") for extra in extras)]


def table_summary(model: TableModel, *, errors: bool) -> Summary:
    """Return the summary of the model's Gaussian process, in the names and units of the columns."""
    process = model.spread_model_ or model.model_
    if is_committee(process):
        weights = {f"{name}.weight": Estimate(float(weight)) for name, weight in process.weights_.items()}
        checks = {name: value for name, value in process.report_.items() if name.startswith(("loo_", "approximate"))}
        return Summary(weights, likelihood=None, log_marginal_likelihood=None, chi2_per_point=None, checks=checks)
    if not hasattr(process, "hyperparameters_"):
        raise InputError(f'a {type(process).__name__} fits no hyperparameters; those need `model="gp"`')
    own_features = [feature for column in model.columns_ for feature in _features_of(column)]
    target = "ln " * model.log_target_ + model.layout_.target.name
    return summarise(process, errors=errors, features=own_features, y_name=target)
