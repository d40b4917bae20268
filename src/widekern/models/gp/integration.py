"""Integrals over hyperparameters.

Both methods work in coordinates z in which the prior is a standard normal: h = F^-1(Phi(z)), for the prior's
distribution function F. That takes care of bounds and Jacobians, and gives a direction that the data leave free
a finite width.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

from widekern._errors import InputError
from widekern._progress import shown_on, track
from widekern._types import Array
from widekern.models.gp.search import Objective, descend

_REACH = 20.0
_CONFLICT = 6.0
_FARTHEST_START = 3.0
_HESSIAN_STEP = 2e-3
_LEAST_CURVATURE = 0.1
_DEGREES_OF_FREEDOM = 7


class Integral(NamedTuple):
    log_value: float
    error: float
    points: Array
    """Values of the free hyperparameters, one row for each of the `weights`, which add up to 1."""
    weights: Array


def _log_likelihood(objective: Objective, z: Array) -> float:
    return objective.evaluate(objective.space.apply("from_normal", np.clip(z, -_REACH, _REACH)), gradient=False)[0]


def _cost(objective: Objective, z: Array) -> tuple[float, Array]:
    """Minus the log of the likelihood times exp(-|z|^2 / 2), and its gradient."""
    space = objective.space
    values = space.apply("from_normal", z)
    value, slope = objective.evaluate(values, gradient=True)
    stretch = np.exp(stats.norm.logpdf(z) - space.apply("log_density", values))  # dh / dz
    return float(z @ z / 2 - value), z - slope * stretch


def _warn_of_conflict(objective: Objective, z: Array) -> None:
    for free, part in objective.space.parts(z):
        if np.abs(part).max() > _CONFLICT:
            warnings.warn(
                f"the data push {free.name} more than {_CONFLICT:g} standard deviations into its prior's tail, where "
                "the evidence and its error are not reliable. Widen that prior.",
                ConvergenceWarning,
                stacklevel=4,
            )


def laplace(objective: Objective, start: Array, n_samples: int, random: np.random.Generator) -> Integral:
    """A Gaussian fitted at the posterior's mode. Importance sampling from it gives the samples and the error."""
    size, bounds = objective.space.size, np.tile([-_REACH, _REACH], (objective.space.size, 1))
    z = np.clip(objective.space.apply("to_normal", start), -_FARTHEST_START, _FARTHEST_START)
    with track("Evidence") as update, shown_on(None):
        mode, cost, _ = descend(lambda point: _cost(objective, point), z, bounds, enough=1e-5)
        if not math.isfinite(cost):
            raise InputError("the likelihood is not finite where the priors have their weight")
        _warn_of_conflict(objective, mode)
        steps = _HESSIAN_STEP * np.eye(size)
        hessian = np.array([_cost(objective, mode + h)[1] - _cost(objective, mode - h)[1] for h in steps])
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / (4 * _HESSIAN_STEP))
        curvatures = np.maximum(curvatures, _LEAST_CURVATURE)
        log_value = float(-cost - np.log(curvatures).sum() / 2)

        proposal = stats.multivariate_t(np.zeros(size), np.eye(size), df=_DEGREES_OF_FREEDOM, seed=random)
        offsets = proposal.rvs(n_samples).reshape(n_samples, size)
        points, log_weights = mode + offsets / np.sqrt(curvatures) @ axes.T, np.empty(n_samples)
        for k, point in enumerate(points):
            log_weights[k] = _log_likelihood(objective, point) + stats.norm.logpdf(point).sum()
            update((k + 1) / n_samples)
    log_weights -= proposal.logpdf(offsets) + np.log(curvatures).sum() / 2
    weights, sampled = special.softmax(log_weights), special.logsumexp(log_weights) - math.log(n_samples)
    effective = 1 / np.sum(weights**2)
    if effective < 0.03 * n_samples:
        warnings.warn(
            f"the hyperparameter posterior is far from Gaussian: {n_samples} samples are worth {effective:.0f}. "
            "Use method='nested'.",
            ConvergenceWarning,
            stacklevel=3,
        )
    error = math.sqrt((sampled - log_value) ** 2 + max(1 / effective - 1 / n_samples, 0))
    values = [objective.space.apply("from_normal", np.clip(point, -_REACH, _REACH)) for point in points]
    return Integral(log_value, error, np.array(values), weights)


def nested(objective: Objective, start: Array, n_samples: int, random: np.random.Generator) -> Integral:
    """Nested sampling with `n_samples` live points. It needs no start, and finds separate modes."""
    try:
        import dynesty
    except ImportError:
        raise ImportError("nested sampling needs dynesty: install widekern with its extra 'bayes'") from None
    space = objective.space

    def log_likelihood(z: Array) -> float:
        return max(_log_likelihood(objective, z), -1e300)

    with track("Nested sampling"):
        sampler = dynesty.NestedSampler(
            log_likelihood, special.ndtri, space.size, nlive=n_samples, rstate=random, bootstrap=0, enlarge=1.5
        )
        sampler.run_nested(print_progress=False)
    results = sampler.results
    _warn_of_conflict(objective, results.samples[np.argmax(results.logwt)])
    values = [space.apply("from_normal", np.clip(point, -_REACH, _REACH)) for point in results.samples]
    return Integral(
        float(results.logz[-1]), float(results.logzerr[-1]), np.array(values), special.softmax(results.logwt)
    )


METHODS = {"laplace": laplace, "nested": nested}
