"""Which inputs matter to a table's model, and what each one does to its prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import norm

from widekern._checks import check_level
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import tiles
from widekern.models.choice import is_committee
from widekern.models.gp.averages import average_predictions
from widekern.models.gp.base import GaussianProcess
from widekern.models.tables.cells import ColumnCells
from widekern.models.tables.columns import Column, feature_slices
from widekern.models.tables.frames import as_list, as_table, find
from widekern.models.tables.predictions import share_resources

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel

LEADING_INPUTS = 5
"""The number of inputs whose effects are shown unless some are named."""

_PAIRS_IN_ALL, _FEWEST_PAIRS = 3000, 64
_NUMBERS_AT_A_TIME = 2**20
_BACKGROUND_ROWS, _ROWS_TO_CHOOSE_FROM = 48, 512
_POINTS, _POINTS_OF_A_CURVE = 24, 200
_LEFT_OFF = 0.01  # of the rows, at each end of an input's range


class Effect(NamedTuple):
    """The average prediction at each value of one input. `TableModel.effect` makes one.

    Attributes
    ----------
    values : ndarray of shape (n_values,)
        The input's numbers in its own units, its dates as `datetime64`, or its categories.
    mean : ndarray of shape (n_values,) or (n_values, n_classes)
        The average prediction in the target's units, or the average probability of each class.
    low, high : ndarray, shaped like `mean`
        The ends of the band in which that average lies. They are NaN for a learner that has no error bars.
    """

    values: Array
    mean: Array
    low: Array
    high: Array


def most_moved_classes(effects: Sequence[Effect]) -> Array:
    """Order the classes by how far these effects move their probabilities. Of two, the second comes first."""
    ranges = np.sum([np.ptp(own.mean, axis=0) for own in effects], axis=0)
    return np.array([1, 0]) if len(ranges) == 2 else np.argsort(-ranges)


def _responses(model: TableModel, X: Array) -> Array:
    """Return the learner's prediction as one column, or a column with the probability of each class."""
    learner = model.model_
    options = {"recall": False} if is_committee(learner) else {}  # a row that is made up is no copy of another
    if model.classes_ is None:
        return learner.predict(X, **options)[:, None]
    if hasattr(learner, "predict_proba"):
        return learner.predict_proba(X, **options)
    return (learner.predict(X)[:, None] == model.classes_).astype(float)


def importances(model: TableModel) -> dict[str, float]:
    """Return the standard deviation of the prediction as each input varies alone, the largest first.

    A training row is predicted twice, with the input taken from two other rows. Neither copy is the row itself, at
    which a rough kernel would follow the noise and so make idle inputs seem to matter.
    """
    share_resources(model)
    X, columns, random = model.model_.X_train_, model.columns_, np.random.default_rng(0)
    rows, *donors = random.integers(len(X), size=(3, max(_PAIRS_IN_ALL // len(columns), _FEWEST_PAIRS)))
    pairs, donated, places = X[np.tile(rows, 2)], X[np.concatenate(donors)], feature_slices(columns)
    # Probability that one class gains is lost by another, so the sum over classes counts it twice.
    count, found = len(pairs) * (1 if model.classes_ is None else 2), []
    with track("Weighing the inputs") as update:
        for band in tiles.split_rows(len(columns), pairs.size, _NUMBERS_AT_A_TIME):
            changed = np.repeat(pairs[None], len(places[band]), axis=0)
            for own, place in zip(changed, places[band], strict=True):
                own[:, place] = donated[:, place]
            responses = _responses(model, np.concatenate(changed)).reshape(len(changed), 2, -1)
            for first, second in np.exp(responses) if model.log_target_ else responses:
                found.append(float(norm(first - second) / count**0.5))
            update(len(found) / len(columns))
    return {columns[k].name: found[k] for k in np.argsort(np.negative(found), kind="stable")}


def _background(model: TableModel) -> Array:
    """Return a few training rows that are spread evenly over the predictions, so that their average is typical."""
    X = model.model_.X_train_
    if len(model.columns_) == 1 and not model.columns_[0].coded:
        return X[:1]
    if len(X) <= _BACKGROUND_ROWS:
        return X
    X = X[np.random.default_rng(0).permutation(len(X))[:_ROWS_TO_CHOOSE_FROM]]
    responses = _responses(model, X)
    order = np.lexsort([responses.max(axis=1), responses.argmax(axis=1)])
    return X[order[((np.arange(_BACKGROUND_ROWS) + 0.5) * len(X) / _BACKGROUND_ROWS).astype(int)]]


def _usual_values(column: Column, trained: Array, *, is_only_input: bool) -> Array:
    """Return the commonest categories, or training values that cover both the range and the bulk of them all."""
    if column.kind == "category":
        return np.array(column.categories[:_POINTS], dtype=object)
    values = column.values_of(trained)
    values = values[~np.isnan(values)]
    if is_only_input:
        return (np.geomspace if column.log else np.linspace)(values.min(), values.max(), _POINTS_OF_A_CURVE)
    if len(distinct := np.unique(values)) <= _POINTS:
        return distinct
    quantiles = np.quantile(values, np.linspace(_LEFT_OFF, 1 - _LEFT_OFF, _POINTS // 2), method="nearest")
    low, high = quantiles[[0, -1]] if np.ptp(quantiles) else distinct[[0, -1]]
    return np.union1d(quantiles, distinct[np.searchsorted(distinct, np.linspace(low, high, _POINTS // 2))])


def _averages(model: TableModel, positions: list[int], settings: Array) -> tuple[Array, Array]:
    """Return the average response, and its standard deviation, when these features take each row of `settings`."""
    learner, background = model.model_, _background(model)
    if is_committee(learner):
        return learner.predict_average(background, positions, settings)
    groups = np.repeat(background[None], len(settings), axis=0)
    groups[:, :, positions] = settings[:, None]
    if isinstance(learner, GaussianProcess):
        return average_predictions(learner, groups)
    mean = _responses(model, np.concatenate(groups)).reshape(*groups.shape[:2], -1).mean(axis=1)
    if model.spread_model_ is None:
        return mean, np.full_like(mean, np.nan)
    return mean[:, 0], average_predictions(model.spread_model_, groups)[1]


def effect(model: TableModel, name: Any, values: Any, level: float) -> Effect:
    """Return the partial dependence on one input, at these cells or at its usual values."""
    check_level(level)
    share_resources(model)
    names = [column.name for column in model.columns_]
    index = names.index(find(dict.fromkeys(names, np.empty(0)), name))
    column, place = model.columns_[index], feature_slices(model.columns_)[index]
    if values is None:
        values = _usual_values(column, model.model_.X_train_[:, place], is_only_input=len(names) == 1)
    elif cells := as_list(values):
        values = column.read(ColumnCells(column.name, as_table({"": cells})[""], model.layout_.missing))
        if column.kind == "category" and (unknown := column.unknown(values)).any():
            raise InputError(f"no training row has {cells[np.argmax(unknown)]!r} in {column.name!r}")
    else:
        raise InputError("`values` is empty")
    width = column.width - column.weekly - column.daily  # weekdays and hours are averaged over, like other inputs
    mean, std = _averages(model, list(range(place.start, place.start + width)), column.features(values)[:, :width])
    margin = special.ndtri((1 + level) / 2) * std
    ends = np.array([mean, mean - margin, mean + margin])
    if model.classes_ is not None:
        ends = ends.clip(0, 1)
    return Effect(column.shown(values), *(np.exp(ends) if model.log_target_ else ends))
