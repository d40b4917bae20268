"""What a fit says about the measurements' own errors: chi-squared, the systematics' shifts, and the t0 iteration."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.models.gp.dense import DensePosterior
from widekern.models.gp.protocols import Solution

_T0_ROUNDS, _T0_TOLERANCE = 30, 1e-4
_Fit = TypeVar("_Fit")


def chi2_per_point(solution: Solution) -> Array:
    """Return r' N^-1 r / n for each output. The residuals r about the posterior mean are N times the coefficients."""
    process, coefficients = solution.posterior.process, solution.coefficients
    return np.sum(coefficients * process.noise_times(coefficients), axis=0) / len(process.data.observations.y)


def fitted_values(solution: Solution) -> Array:
    """Return the posterior mean of each measurement's true value, for a single output."""
    process = solution.posterior.process
    residuals = process.noise_times(solution.coefficients)[process.data.measured] * process.data.scales
    return (process.data.observations.columns - residuals)[:, 0]


def systematic_shifts(solution: Solution, resources: Resources) -> tuple[Array, Array]:
    """Return the posterior mean and standard deviation of each systematic, in units of its own size."""
    posterior = solution.posterior
    data = posterior.process.data
    sources = np.pad(data.observations.sources(), [(data.n_constraints, 0), (0, 0)])
    means = sources.T @ solution.coefficients / data.scales
    if not sources.size:
        return means, means.copy()
    assert isinstance(posterior, DensePosterior)  # no other inference takes correlated errors
    return means, np.sqrt(np.maximum(1 - posterior.quadratic_forms(sources, resources) / data.scales**2, 0))


def iterate_t0(fit: Callable[[Array | None, _Fit | None], _Fit], curve: Callable[[_Fit], Array]) -> _Fit:
    """Fit with the multiplicative errors scaled by the last fit's curve, until that curve no longer moves.

    `fit` takes the curve and the fit that gave it. The first round has neither, and leaves those errors out.
    """
    result = fit(None, None)
    t0 = curve(result)
    for _ in range(_T0_ROUNDS - 1):
        result = fit(t0, result)
        previous, t0 = t0, curve(result)
        if np.abs(t0 - previous).max() <= _T0_TOLERANCE * np.abs(t0).max():
            return result
    warnings.warn(f"the t0 iteration did not settle in {_T0_ROUNDS} rounds", ConvergenceWarning, stacklevel=4)
    return result
