"""Making the design of a regression from its settings, and refining it where that depends on the fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import Kernel, Polynomial
from widekern.kernels.algebra import mean_diagonal
from widekern.kernels.precomputed import Precomputed
from widekern.models.copies import Copies, are_coincidences
from widekern.models.gp import measurements
from widekern.models.gp.designs.design import HETEROSCEDASTIC, LIKELIHOODS, POINTWISE, Design
from widekern.models.gp.designs.fitted_mean import LinearisedMean, ParametricMean
from widekern.models.gp.designs.prior_mean import default_offsets, output_scales
from widekern.models.gp.likelihoods.pointwise import Poisson
from widekern.models.gp.likelihoods.varying_noise import NoiseFeatures
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import Posterior, Query, Solution

_T0_TOLERANCE = 1e-4
_EXACT_FIT = 1e-4  # of the spread of y
_MEAN_TOLERANCE = 0.01  # standard deviations
_SHARE_FOR_DISTINCT_ROWS = 0.1  # of the memory limit, since merging copies of rows makes a new array of the others


def _check_combination(observations: Observations, kernel: Kernel, likelihood: str, mean: Any, noise: Any) -> None:
    """Refuse, by name, settings and data that cannot work together."""
    check_choice("likelihood", likelihood, LIKELIHOODS)
    if isinstance(mean, type):
        raise InputError(f"mean must be a number, a function or an instance such as {mean.__name__}(), not a class")
    has = {
        "several outputs": observations.y[0].size > 1,
        "several latent functions": bool(observations.n_latent),
        "a precomputed kernel": isinstance(kernel, Precomputed),
        "an operator": observations.operator is not None,
        "constraints": observations.constraint_operator is not None,
        "correlated errors": observations.covariance is not None or observations.is_correlated,
        "y_gradient": observations.y_gradient is not None,
        "y_std": observations.y_std is not None,
        "a noise_variance": noise != "auto",
    }
    of_one_row = "several outputs", "an operator", "constraints", "y_gradient"
    conflicts = {
        '`likelihood="student-t"`': (likelihood == "student-t", (*of_one_row, "correlated errors")),
        '`likelihood="poisson"`': (
            likelihood == "poisson",
            (*of_one_row, "correlated errors", "y_std", "a noise_variance"),
        ),
        '`likelihood="heteroscedastic"`': (likelihood == HETEROSCEDASTIC, (*of_one_row, "a precomputed kernel")),
        "a fitted `mean`": (isinstance(mean, ParametricMean), ("several outputs", "several latent functions")),
        "a mean function": (callable(mean) or isinstance(mean, ParametricMean), ("a precomputed kernel",)),
        "y_gradient": (has["y_gradient"], ("a precomputed kernel",)),
    }
    for name, (is_used, others) in conflicts.items():
        for other in others:
            if is_used and has[other]:
                raise InputError(f"{name} cannot be combined with {other}")
    if observations.exposure is not None and likelihood != "poisson":
        raise InputError('an `exposure` needs `likelihood="poisson"`')


def _observe(observations: Observations) -> Any:
    """Return the function that turns values at the training rows into those of the measurements."""
    return np.asarray if observations.operator is None else observations.operator.__matmul__


def _least_spread(observations: Observations, kernel: Kernel | None, X: Array) -> float:
    """Return a spread of the data about a fitted mean to expect, even if least squares happens to fit them exactly.

    A kernel counts only if it is in the units of y.
    """
    y, errors = observations.y, observations.y_std
    spreads = [_EXACT_FIT * (y.std() or np.abs(y).max()), 0.0 if errors is None else np.median(errors)]
    return float(max(*spreads, 0.0 if kernel is None else np.sqrt(mean_diagonal(kernel, X))))


def noise_settings(given: Any, observations: Observations, likelihood: str, scales: Array) -> dict[str, Any]:
    """Return a design's `noise` and `noise_shares`. A number is the same noise for every output."""
    if given != "auto":
        return {"noise": float(given), "noise_shares": np.ones_like(scales)}
    errors_suffice = observations.has_errors and likelihood != HETEROSCEDASTIC
    return {"noise": 0.0 if errors_suffice else None, "noise_shares": scales**2 / np.mean(scales**2)}


def regression_design(
    X: Array, observations: Observations, kernel: Kernel, *, likelihood: str, mean: Any, noise: Any, normalize: bool
) -> Design:
    """Choose the prior mean and the units of a regression."""
    _check_combination(observations, kernel, likelihood, mean, noise)
    if likelihood == "poisson" and observations.exposure is None:
        observations = replace(observations, exposure=np.ones(len(X)))
    pointwise, n_outputs = POINTWISE.get(likelihood), observations.y[0].size
    seen = observations if pointwise is None else replace(observations, y=pointwise.stand_in(observations))
    if np.isnan(seen.columns).all(axis=0).any():
        raise InputError("every column of y needs at least one value")
    least_spread = 0.0
    if isinstance(mean, ParametricMean):
        rows = np.asarray(X, np.float64)
        least_spread = _least_spread(seen, None if normalize else kernel, rows)
        mean = LinearisedMean.of(mean, rows, seen.y.ravel(), _observe(observations), least_spread)
    offsets = default_offsets(seen, kernel) if normalize and mean is None else np.zeros(n_outputs)
    if pointwise is Poisson and offsets.any():
        assert observations.exposure is not None
        offsets = np.log([max(observations.y.sum(), 0.5) / observations.exposure.sum()])

    ones = np.ones(n_outputs)
    design = Design(X, observations, offsets, ones, None, ones, likelihood, mean)
    mean_values = design.training_mean()
    scales = ones
    if normalize and pointwise is not Poisson:  # the logarithm of a rate has no unit
        by_column = mean_values.reshape(n_outputs, -1).T if observations.correlated_outputs else mean_values
        scales = output_scales(seen, by_column[: len(X)] if design.has_gradients else by_column)
        if observations.operator is None:
            scales = np.maximum(scales, least_spread)
    features = NoiseFeatures.of(X) if likelihood == HETEROSCEDASTIC else None
    settings = noise_settings(noise, observations, likelihood, scales)
    return replace(design, scales=scales, mean_values=mean_values, noise_features=features, **settings)


def with_copies_merged(design: Design, copies: Copies, budget: int) -> Design:
    """Take copied rows as one measurement, lest they convince the fit that there is no noise. Real repeats are kept."""
    given = design.observations
    is_plain = not given.has_errors and given.constraint_operator is None and design.layout.n_tags is None
    fits_in_memory = 8 * design.X.size < _SHARE_FOR_DISTINCT_ROWS * budget
    if not (copies.count and is_plain and fits_in_memory and design.noise != 0 and given.exposure is None):
        return design
    return design if are_coincidences(copies, copies.totals(), design.X, given.y) else replace(design, merged=copies)


def mean_posterior(design: Design, posterior: Posterior, resources: Resources) -> tuple[Array, Array]:
    """Return the posterior mean and covariance of a fitted mean's moves along its directions."""
    basis, unit = design.mean_basis(design.has_gradients), design.units[0]
    assert isinstance(design.mean, LinearisedMean)
    assert basis is not None
    moves = Query(Polynomial(1, 0.0), np.eye(design.mean.directions.shape[1]), basis)
    means, covariance = posterior.joint(moves, None, resources)
    return means[:, 0] / unit, covariance[:, :, 0] / unit**2


def refined(design: Design, solution: Solution, resources: Resources) -> Design | None:
    """Return the design for another round of fitting, or None if this one has settled.

    Multiplicative errors are scaled by the last fitted curve, and the first round leaves them out. A mean that is not
    linear in its parameters is expanded about their last estimate.
    """
    following, given = design, design.observations
    if given.relative_systematics is not None:
        t0 = measurements.fitted_values(solution)
        if given.t0 is None or np.abs(t0 - given.t0).max() > _T0_TOLERANCE * np.abs(t0).max():
            following = replace(following, observations=given.with_t0(t0))
    if isinstance(design.mean, LinearisedMean) and not design.mean.mean.is_linear:
        moves, covariance = mean_posterior(design, solution.posterior, resources)
        if np.any(np.abs(moves) > _MEAN_TOLERANCE * np.sqrt(np.diagonal(covariance)) + 1e-9):
            mean = design.mean.moved(moves, np.asarray(design.X, np.float64), _observe(given))
            following = replace(following, mean=mean, mean_values=None)
    return None if following is design else following


def with_more_rows(design: Design, X: Array, observations: Observations) -> Design:
    """Return the same design, in the same units, with more measurements after its own."""
    merged = design.merged
    if merged is not None:
        added = np.arange(len(X))
        merged = Copies(
            np.append(merged.first, len(design.X) + added), np.append(merged.group, len(merged.first) + added)
        )
    if design.likelihood_name == "poisson" and observations.exposure is None:
        observations = replace(observations, exposure=np.ones(len(X)))
    joined = design.observations.joined(observations)
    return replace(design, X=np.concatenate([design.X, X]), observations=joined, mean_values=None, merged=merged)
