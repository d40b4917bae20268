"""The Gaussian process that a picture shows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.base import is_precomputed, without_feature_names
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import literal


class Shown:
    """One output of a model, or of an average over models, and the row at which its other inputs are held.

    Attributes
    ----------
    model : GPRegressor
        The model or, of an average, the most probable one. It takes plain arrays.
    """

    def __init__(self, given: Any, at: ArrayLike | None, output: int) -> None:
        leader = given.evidences[given.best] if isinstance(given, Comparison) else given
        self.is_averaged = isinstance(leader, Evidence)
        model = leader.model if self.is_averaged else leader
        if isinstance(model, GPRegressor):
            check_is_fitted(model)
        if not isinstance(model, GPRegressor) or model.X_train_.ndim != 2 or is_precomputed(model):
            raise InputError("this plot needs a GPRegressor that was fitted on rows of features")
        self.model = without_feature_names(model)
        self._predicting = given if self.is_averaged else self.model
        X, data = model.X_train_, model.observations_
        check_integer("output", output, 0, (data.n_latent or data.y[0].size) - 1)
        self.output = output
        self.at = np.median(X, axis=0) if at is None else finite_array("at", at)
        if self.at.shape != X.shape[1:]:
            raise InputError(f"at must have one value for each of the {X.shape[1]} features")
        self.names = getattr(model, "feature_names_in_", None)

    def name_of(self, column: int) -> str:
        """Return the label of an input's axis."""
        return f"input {column}" if self.names is None else literal(self.names[column])

    def of_output(self, values: Array) -> Array:
        """Return the drawn output's part of some predictions or data."""
        return values.reshape(len(values), -1)[:, self.output]

    def moments(self, rows: Array) -> tuple[Array, Array]:
        """Return the drawn output's mean and standard deviation."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            mean, std = self._predicting.predict(rows, return_std=True)
        return self.of_output(mean), self.of_output(std)
