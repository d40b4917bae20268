"""What a fit says about the measurements' own errors: chi-squared and the systematics' shifts."""

import numpy as np

from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.models.gp.inference.dense import DensePosterior
from widekern.models.gp.likelihoods.pointwise import PointwiseLikelihood
from widekern.models.gp.noise import by_output
from widekern.models.gp.protocols import Solution


def chi2_per_point(solution: Solution, resources: Resources) -> Array:
    """Return r' N^-1 r / n for each output. The residuals r about the posterior mean are N times the coefficients."""
    process, coefficients = solution.posterior.process, solution.coefficients
    if isinstance(process.likelihood, PointwiseLikelihood):
        values = process.data.prior_mean + solution.posterior.mean(process.query(process.data.X), resources)
        errors, variances = process.likelihood.errors(process.parameters, slice(None), values, np.zeros_like(values))
        return np.mean(errors**2 / variances, axis=0)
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
    explained = by_output(posterior.process.noises, posterior.quadratic_forms(sources, resources))
    return means, np.sqrt(np.maximum(1 - explained / data.scales**2, 0))
