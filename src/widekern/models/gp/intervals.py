"""The interval of a new measurement that has errors of its own, beyond the noise that a model has fitted."""

from typing import Any

import numpy as np
from scipy import stats

from widekern._types import Array
from widekern.models.gp.likelihoods.pointwise import DEGREES
from widekern.models.gp.regressor import GPRegressor


def has_counts(model: Any) -> bool:
    """Tell whether a fitted model has a Poisson likelihood, under which its process is the logarithm of a rate."""
    return isinstance(model, GPRegressor) and model.given_["likelihood"] == "poisson"


def widened(model: GPRegressor, interval: tuple[Array, Array], level: float, errors: Any) -> tuple[Array, Array]:
    """Add independent errors, in quadrature, to an interval from `predict_interval`.

    That is exact for Gaussian noise. Under Student-t noise the errors have its tails, as they do in the fit.
    """
    low, high = interval
    if not np.any(errors):
        return low, high
    quantile = stats.t.ppf((1 + level) / 2, model.hyperparameters_.get(DEGREES, np.inf))
    half_width = (high - low) / 2
    growth = np.hypot(half_width, quantile * np.asarray(errors)) - half_width
    return np.maximum(low - growth, 0 if has_counts(model) else -np.inf), high + growth
