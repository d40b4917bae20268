"""Importance sampling with a proposal that learns the target's shape from the draws so far.

An error band may owe most of its width to hyperparameters far out in the posterior's tails. So the proposals are wider
than the target, their draws are spread evenly by Sobol's sequence, and the draws keep their weights.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, special, stats

from widekern._types import Array

_FEW_DIMENSIONS = 3  # beyond this the proposal narrows, as wide tails in every direction would waste most draws
_WIDENING = 0.6  # shared among the dimensions
_BATCHES = 2  # that make up at least the requested number of draws
_MOST_BATCHES = 4
_WANTED_SHARE = 1 / 2  # of the requested draws, which the effective sample size should reach
_DRAWS_PER_DIMENSION = 3  # that an estimate of the covariance should rest on
_EDGE = 1e-12  # keeps quantiles finite


class Proposal:
    """Independent Student's t distributions along the axes of a covariance, made somewhat wider than it."""

    def __init__(self, mean: Array, covariance: Array) -> None:
        dimension = max(len(mean), _FEW_DIMENSIONS)
        self.mean = mean
        self.axes = np.linalg.cholesky(covariance) * (1 + _WIDENING / dimension)
        self._shape = stats.t(dimension + 1)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Return at least `count` points. Their number is a power of two, at which Sobol's sequence is balanced."""
        quantiles = stats.qmc.Sobol(len(self.mean), seed=random).random_base2(math.ceil(math.log2(count)))
        return self.mean + self._shape.ppf(quantiles.clip(_EDGE, 1 - _EDGE)) @ self.axes.T

    def log_density(self, points: Array) -> Array:
        """Return the logarithm of the density at each row."""
        standard = linalg.solve_triangular(self.axes, (points - self.mean).T, lower=True)
        return self._shape.logpdf(standard).sum(axis=0) - np.log(np.diagonal(self.axes)).sum()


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
    """Sample a density that is roughly a standard normal, in batches.

    Each batch's proposal has the weighted mean and covariance of all earlier draws, and every draw is weighted as if it
    came from the mixture of them all (adaptive multiple importance sampling). Beyond `n_samples` draws, batches are
    added only while the effective sample size is small.
    """
    size = math.ceil(n_samples / _BATCHES)
    can_learn = _DRAWS_PER_DIMENSION * dimension <= size
    proposals = [Proposal(np.zeros(dimension), np.eye(dimension))]
    points, log_densities = np.zeros((0, dimension)), []
    for batch in range(1, 1 + (_MOST_BATCHES if can_learn else _BATCHES)):
        drawn = proposals[-1].draw(size, random)
        points = np.vstack([points, drawn])
        for point in drawn:
            log_densities.append(log_target(point))
            progress(len(log_densities) / (len(drawn) * max(batch, _BATCHES)))
        log_mixture = special.logsumexp([each.log_density(points) for each in proposals], axis=0) - math.log(batch)
        log_weights = np.array(log_densities) - log_mixture
        if batch >= _BATCHES and effective_sample_size(log_weights) >= _WANTED_SHARE * n_samples:
            break
        proposals.append(learned_proposal(Draws(points, log_weights)) if can_learn else proposals[-1])
    return Draws(points, log_weights)


def learned_proposal(draws: Draws) -> Proposal:
    """Match the target's mean and covariance, with weights flattened enough that no few draws decide them."""
    dimension, is_possible = draws.points.shape[1], np.isfinite(draws.log_weights)
    points, log_weights = draws.points[is_possible], draws.log_weights[is_possible]
    wanted, power = min(_DRAWS_PER_DIMENSION * dimension + 10, len(points) / 2), 1.0
    if effective_sample_size(log_weights) < wanted:
        power = optimize.brentq(lambda trial: effective_sample_size(trial * log_weights) - wanted, 0, 1)
    weights, worth = special.softmax(power * log_weights), effective_sample_size(power * log_weights)
    mean = weights @ points
    scatter = (weights * (points - mean).T) @ (points - mean)
    # The standard normal that the sampling started from counts for as many draws as there are dimensions.
    return Proposal(mean, (worth * scatter + dimension * np.eye(dimension)) / (worth + dimension))
