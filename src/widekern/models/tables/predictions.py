"""Predicting from typed columns, a band of rows at a time, so that the features never outgrow the memory limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import memory, tiles
from widekern.models.choice import is_committee
from widekern.models.gp.intervals import widened
from widekern.models.resources import MACHINE_SETTINGS
from widekern.models.tables import advice
from widekern.models.tables.columns import Column, feature_slices, features

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel

_BYTES_IN_BAND = 2**25
_BANDS_IN_BUDGET = 32
_STAND_INS = 24


def resource_settings(model: TableModel) -> dict[str, Any]:
    """Return the settings that say where the model's learners work."""
    return {name: getattr(model, name) for name in ("memory_limit", *MACHINE_SETTINGS)}


def share_resources(model: TableModel) -> None:
    """Give the model's learners those of its present resources that they can use."""
    for learner in filter(None, (model.model_, model.spread_model_)):
        known = learner.get_params(deep=False)
        learner.set_params(**{name: value for name, value in resource_settings(model).items() if name in known})


def in_bands(
    model: TableModel,
    inputs: Sequence[Array],
    predict: Callable[[Array, list[Array], slice], Array],
) -> Array:
    """Call `predict` with the features, the typed values and the place of one band of rows after another."""
    share_resources(model)
    room = min(_BYTES_IN_BAND, memory.budget(model.memory_limit) // _BANDS_IN_BUDGET)
    results = []
    for band in tiles.split(len(inputs[0]), max(room // (8 * model.model_.n_features_in_), 1)):
        values = [own[band] for own in inputs]
        results.append(predict(features(model.columns_, values), values, band))
    return np.concatenate(results)


def predict_values(model: TableModel, inputs: Sequence[Array], exposure: Array | None = None) -> Array:
    """Return the class, or the target in its own units, for each row of these typed values."""
    predicted = in_bands(model, inputs, lambda X, *_: model.model_.predict(X))
    if exposure is not None:
        return predicted * exposure
    return np.exp(predicted) if model.log_target_ else predicted


def predict_probabilities(model: TableModel, inputs: Sequence[Array]) -> Array:
    """Return the probability of each class, for each row of these typed values."""
    if not hasattr(model.model_, "predict_proba"):
        raise InputError(f"a {type(model.model_).__name__} gives no probabilities")
    return in_bands(model, inputs, lambda X, *_: model.model_.predict_proba(X))


def predict_with_std(model: TableModel, inputs: Sequence[Array], exposure: Array | None = None) -> tuple[Array, Array]:
    """Return the target, and the standard deviation of a new observation, for each row of these typed values."""
    if model.classes_ is not None:
        raise InputError("classes have no standard deviation; use predict_proba")
    process = model.spread_model_ or model.model_

    def predict(X: Array, values: list[Array], band: slice) -> Array:
        if is_committee(process):
            return np.column_stack(process.predict(X, return_std=True))
        own = None if exposure is None else exposure[band]
        mean, std = process.predict(X, return_std=True, include_noise=True, exposure=own)
        if model.spread_model_ is not None:
            mean = model.model_.predict(X)
        return np.column_stack([mean, np.hypot(std, _spread_from_unknowns(model, X, values, own))])

    mean, std = in_bands(model, inputs, predict).T
    return (np.exp(mean), np.exp(mean) * std) if model.log_target_ else (mean, std)


def predict_bounds(
    model: TableModel, inputs: Sequence[Array], level: float, exposure: Array | None = None, errors: Array | None = None
) -> tuple[Array, Array]:
    """Return the ends of the interval of a new observation, which may have `errors` in the target's units."""
    if model.classes_ is not None:
        raise InputError("classes have no `interval`; they have probabilities")
    process = model.spread_model_ or model.model_

    def predict(X: Array, values: list[Array], band: slice) -> Array:
        if is_committee(process):
            return np.column_stack(process.predict_interval(X, level))
        own = None if exposure is None else exposure[band]
        low, high = process.predict_interval(X, level, exposure=own)
        if model.spread_model_ is not None:
            shift = model.model_.predict(X) - (low + high) / 2
            low, high = low + shift, high + shift
        spread = _spread_from_unknowns(model, X, values, own)
        if errors is not None:
            spread = np.hypot(spread, errors[band] / np.exp((low + high) / 2) if model.log_target_ else errors[band])
        return np.column_stack(widened(process, (low, high), level, spread))

    low, high = in_bands(model, inputs, predict).T
    return (np.exp(low), np.exp(high)) if model.log_target_ else (low, high)


def _stand_ins(column: Column, trained: Array) -> Array:
    """Return features that an unknown value could have: those of the categories, or of the training quantiles."""
    evenly = (np.arange(_STAND_INS) + 0.5) / _STAND_INS
    if column.kind == "category":
        return (evenly * column.width).astype(int)[:, None] == np.arange(column.width)
    return trained[np.argsort(trained[:, 0])[(evenly * len(trained)).astype(int)]]


def _spread_from_unknowns(model: TableModel, X: Array, values: Sequence[Array], exposure: Array | None) -> Array:
    """Return the root mean square change in each prediction when its unknown values are replaced by known ones."""
    unknown = np.array([column.unknown(own) for column, own in zip(model.columns_, values, strict=True)])
    rows = np.flatnonzero(unknown.any(axis=0))
    squares = np.zeros(len(X))
    if not len(rows):
        return squares
    changes = []
    for index, (column, place) in enumerate(zip(model.columns_, feature_slices(model.columns_), strict=True)):
        if unknown[index].any():
            stand_ins = _stand_ins(column, model.model_.X_train_[:, place])
            # Each column has an order of its own, so that several unknown values vary independently.
            changes.append((unknown[index, rows], place, np.random.default_rng(index).permutation(stand_ins)))
    filled = X[rows]
    mean = model.model_.predict(filled)
    for draw in range(_STAND_INS):
        for is_unknown, place, stand_ins in changes:
            filled[is_unknown, place] = stand_ins[draw]
        squares[rows] += (model.model_.predict(filled) - mean) ** 2
    return np.sqrt(squares / _STAND_INS) * (1.0 if exposure is None else exposure)


class Novelties:
    """Counts the cells that are unlike any in training: new categories, and blanks in columns that had none."""

    def __init__(self, model: TableModel) -> None:
        self._model = model
        self._cells: Counter[tuple[str, str]] = Counter()
        self._examples: dict[str, str] = {}
        self._n_rows = 0

    def count(self, inputs: Sequence[Array]) -> Novelties:
        """Add these typed values to the counts."""
        in_row = np.zeros(len(inputs[0]), bool)
        for column, values in zip(self._model.columns_, inputs, strict=True):
            if column.expects_unknowns:
                continue
            is_new = column.unknown(values)
            in_row |= is_new
            for value in values[is_new]:
                is_category = column.kind == "category" and value != ""
                self._cells[column.name, "unseen" if is_category else "blank"] += 1
                if is_category:
                    self._examples.setdefault(column.name, value)
        self._n_rows += int(in_row.sum())
        return self

    def warn(self) -> None:
        """Warn once of all that was counted, if anything was."""
        if not self._n_rows:
            return
        parts = [
            f"{advice.counted(count, 'blank')} in {name!r}"
            if kind == "blank"
            else f"{count:,} with an unseen category in {name!r}, such as {self._examples[name][:40]!r}"
            for (name, kind), count in self._cells.most_common()
        ]
        effect = "The intervals there are wider" if self._model.classes_ is None else "Trust those classes less"
        advice.warn(
            f"in {advice.counted(self._n_rows, 'row')}, an input is unlike any in training ({advice.listing(parts)}). "
            f"{effect}."
        )
