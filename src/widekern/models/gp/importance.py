"""Importance sampling with a proposal that learns the target's shape from the draws so far."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from widekern._types import Array

_DEGREES_OF_FREEDOM = 7  # at least; in many dimensions, so heavy a tail would waste most draws
_BATCHES = 2  # that make up the requested number of draws
_MOST_BATCHES = 10
_WANTED_SHARE = 1 / 3  # of the requested draws, which the effective sample size should reach
_DRAWS_PER_DIMENSION = 3  # that an estimate of the covariance should rest on


class Draws(NamedTuple):
    """Points, and the logarithm of the target's unnormalised density over the proposal's at each."""

    points: Array
    log_weights: Array


def effective_sample_size(log_weights: Array) -> float:
    """Return how many equally weighted draws would give averages as precise as these do."""
    return float(1 / np.sum(special.softmax(log_weights) ** 2))


def adaptive_draws(
    log_target: Callable[[Array], float],
    dimension: int,
    n_samples: int,
    random: np.random.Generator,
    progress: Callable[[float], Any],
) -> Draws:
    """Sample a density that is roughly a standard normal, in batches from Student's t distributions.

    Each batch's distribution has the weighted mean and covariance of all earlier draws, and every draw is weighted as
    if it came from the mixture of them all (adaptive multiple importance sampling). Beyond `n_samples` draws, batches
    are added only while the effective sample size is small.
    """
    size, freedom = math.ceil(n_samples / _BATCHES), max(_DEGREES_OF_FREEDOM, dimension)
    can_learn = _DRAWS_PER_DIMENSION * dimension <= size
    mean, covariance = np.zeros(dimension), np.eye(dimension)
    points, log_densities, proposals = np.zeros((0, dimension)), [], []
    for batch in range(1, 1 + (_MOST_BATCHES if can_learn else _BATCHES)):
        proposals.append(stats.multivariate_t(mean, covariance, df=freedom, seed=random))
        points = np.vstack([points, proposals[-1].rvs(size).reshape(size, dimension)])
        for point in points[-size:]:
            log_densities.append(log_target(point))
            progress(len(log_densities) / (size * max(batch, _BATCHES)))
        log_mixture = special.logsumexp([proposal.logpdf(points) for proposal in proposals], axis=0) - math.log(batch)
        log_weights = np.array(log_densities) - log_mixture
        if batch >= _BATCHES and effective_sample_size(log_weights) >= _WANTED_SHARE * n_samples:
            break
        if can_learn:
            mean, covariance = _moments(points, log_weights)
    return Draws(points, log_weights)


def _moments(points: Array, log_weights: Array) -> tuple[Array, Array]:
    """Estimate the target's mean and covariance, with weights flattened enough that no few draws decide them."""
    dimension, is_possible = points.shape[1], np.isfinite(log_weights)
    points, log_weights = points[is_possible], log_weights[is_possible]
    wanted, power = min(_DRAWS_PER_DIMENSION * dimension + 10, len(points) / 2), 1.0
    if effective_sample_size(log_weights) < wanted:
        power = optimize.brentq(lambda trial: effective_sample_size(trial * log_weights) - wanted, 0, 1)
    weights, worth = special.softmax(power * log_weights), effective_sample_size(power * log_weights)
    mean = weights @ points
    scatter = (weights * (points - mean).T) @ (points - mean)
    # The standard normal that the sampling started from counts for as many draws as there are dimensions.
    return mean, (worth * scatter + dimension * np.eye(dimension)) / (worth + dimension)
