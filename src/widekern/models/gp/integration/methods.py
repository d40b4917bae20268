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
from widekern.models.gp.integration.chains import bridged_integral, chain_sample_size, hamiltonian_chain
from widekern.models.gp.integration.importance import Draws, adaptive_draws, effective_sample_size, learned_proposal
from widekern.models.gp.search.descent import descend
from widekern.models.gp.search.objective import Objective

_REACH = 20.0
_CONFLICT = 6.0
_FARTHEST_START = 3.0
_PRECISE = 1e-5  # nats
_HESSIAN_STEP = 2e-3
_LEAST_CURVATURE = 0.1
_TRAJECTORIES = (3.0, 6.0)  # the reach of each chain
# Effective sample sizes, as shares of the samples that were asked for.
_DEGENERATE = 0.25
_TOO_FEW = 0.1


class Integral(NamedTuple):
    """The evidence, and weighted draws from the posterior of the hyperparameters."""

    log_value: float
    error: float
    points: Array
    """Values of the free hyperparameters, one row for each of the `weights`, which add up to 1."""
    weights: Array
    effective_sample_size: float = 1.0
    """How many independent draws these are worth."""
    n_samples: int = 1
    """How many equally weighted samples should stand for them."""


def resampled(weights: Array, count: int) -> Array:
    """Return `count` indices, each repeated as nearly in proportion to its weight as is possible."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count).clip(max=len(weights) - 1)


def _values(objective: Objective, z: Array) -> Array:
    return objective.space.from_normal(np.clip(z, -_REACH, _REACH))


def _log_likelihood(objective: Objective, z: Array) -> float:
    return objective.evaluate(_values(objective, z), gradient=False)[0]


def _cost(objective: Objective, z: Array) -> tuple[float, Array]:
    """Return minus the log of the likelihood times exp(-|z|^2 / 2), and its gradient."""
    values = objective.space.from_normal(z)
    value, slope = objective.evaluate(values, gradient=True)
    stretch = np.exp(stats.norm.logpdf(z) - objective.space.log_densities(values))  # dh / dz
    return float(z @ z / 2 - value), z - slope * stretch


def _warn_of_conflict(objective: Objective, z: Array) -> None:
    for free in objective.space.free:
        if np.abs(z[free.entries]).max() > _CONFLICT:
            warnings.warn(
                f"the data push {free.name} more than {_CONFLICT:g} standard deviations into its prior's tail, where "
                "the evidence and its error are not reliable. Widen that prior, or centre it on the fitted value.",
                ConvergenceWarning,
                stacklevel=5,
            )


def _find_mode(objective: Objective, fitted: Array) -> Array:
    """Return the posterior's mode.

    A fit may end far out in a direction where the likelihood is flat, so the climb starts nearer to the prior's
    centre. A period cannot be moved like that, since its peak is narrow.
    """
    space = objective.space
    is_period = space.joined(free.guess.is_period for free in space.free) > 0
    farthest = np.where(is_period, _REACH, _FARTHEST_START)
    start = np.clip(space.to_normal(fitted), -farthest, farthest)
    bounds = np.tile([-_REACH, _REACH], (space.size, 1))
    steps = np.ones(space.size)
    for entry in np.flatnonzero(is_period).tolist():
        steps[entry] = 1 / math.sqrt(max(_curvatures_along(objective, start, entry, _PRECISE)[entry], 1.0))
    mode = descend(lambda z: _cost(objective, z), start, bounds, _PRECISE, steps)
    if not math.isfinite(mode.cost):
        raise InputError("the likelihood is not finite where the priors have their weight")
    return mode.point


def _curvatures_along(objective: Objective, z: Array, entry: int, step: float) -> Array:
    """Return one row of the cost's Hessian, by central differences of its gradient."""
    move = step * (np.arange(len(z)) == entry)
    return (_cost(objective, z + move)[1] - _cost(objective, z - move)[1]) / (2 * step)


class _Whitened:
    """The posterior, in coordinates in which Laplace's approximation of it is a standard normal."""

    def __init__(self, objective: Objective, mode: Array) -> None:
        steps = objective.space.joined(
            _PRECISE if free.guess.is_period else _HESSIAN_STEP for free in objective.space.free
        )
        hessian = np.array([_curvatures_along(objective, mode, entry, step) for entry, step in enumerate(steps)])
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvatures = np.maximum(curvatures, _LEAST_CURVATURE)
        self._objective = objective
        self._mode = mode
        self._axes = axes / np.sqrt(curvatures)
        self._log_scale = float(-np.log(math.tau * curvatures).sum() / 2)

    def log_density(self, offset: Array) -> float:
        """Return the logarithm of the function whose integral is the evidence."""
        z = self._mode + self._axes @ offset
        return float(_log_likelihood(self._objective, z) - z @ z / 2 + self._log_scale)

    def cost(self, offset: Array) -> tuple[float, Array]:
        """Return minus `log_density`, and its gradient."""
        z = self._mode + self._axes @ offset
        if np.abs(z).max() > _REACH:
            return math.inf, np.zeros_like(z)
        with np.errstate(all="ignore"):
            cost, slope = _cost(self._objective, z)
        return cost - self._log_scale, slope @ self._axes

    def values(self, offsets: Array) -> Array:
        """Return the hyperparameters' values for each row."""
        return np.array([_values(self._objective, self._mode + self._axes @ offset) for offset in offsets])


def laplace(objective: Objective, start: Array, n_samples: int, random: np.random.Generator) -> Integral:
    """Fit a Gaussian at the posterior's mode, and correct it by importance sampling or, failing that, by a chain."""
    with track("Evidence") as update, shown_on(None):
        mode = _find_mode(objective, start)
        _warn_of_conflict(objective, mode)
        posterior = _Whitened(objective, mode)
        draws = adaptive_draws(posterior.log_density, len(mode), n_samples, random, update)
    worth, count = effective_sample_size(draws.log_weights), len(draws.points)
    if worth < _DEGENERATE * n_samples:
        return _by_chain(posterior, draws, n_samples, random)
    return Integral(
        log_value=float(special.logsumexp(draws.log_weights) - math.log(count)),
        error=math.sqrt(max(1 / worth - 1 / count, 0)),
        points=posterior.values(draws.points),
        weights=special.softmax(draws.log_weights),
        effective_sample_size=min(worth, n_samples),
        n_samples=n_samples,
    )


def _by_chain(posterior: _Whitened, draws: Draws, n_samples: int, random: np.random.Generator) -> Integral:
    """Sample by Hamiltonian Monte Carlo. A chain that mixes slowly shows the next one the posterior's shape."""
    start = np.zeros(draws.points.shape[1])
    with track("Sampling hyperparameters") as update, shown_on(None):
        for reach in _TRAJECTORIES:
            axes = learned_proposal(draws).axes
            points, log_densities = hamiltonian_chain(posterior.cost, start, axes, n_samples, reach, random, update)
            if (worth := chain_sample_size(points)) >= _DEGENERATE * n_samples:
                break
            start, draws = points[-1], Draws(points, np.zeros(n_samples))
        log_value, error = bridged_integral(posterior.log_density, points, log_densities, random)
    if worth < _TOO_FEW * n_samples:
        warnings.warn(
            f"the posterior of the hyperparameters is hard to sample: its samples have an effective sample size of "
            f'{worth:.0f}. Raise `n_samples`, fix hyperparameters that do not matter, or use `method="nested"`.',
            ConvergenceWarning,
            stacklevel=5,
        )
    return Integral(log_value, error, posterior.values(points), np.full(n_samples, 1 / n_samples), worth, n_samples)


def nested(objective: Objective, start: Array, n_samples: int, random: np.random.Generator) -> Integral:
    """Run nested sampling with `n_samples` live points. It needs no start, and finds separate modes."""
    try:
        import dynesty
    except ImportError:
        raise ImportError("nested sampling needs dynesty: install widekern with its extra 'bayes'") from None

    def log_likelihood(z: Array) -> float:
        return max(_log_likelihood(objective, z), -1e300)

    with track("Nested sampling"):
        sampler = dynesty.NestedSampler(
            log_likelihood,
            special.ndtri,
            objective.space.size,
            nlive=n_samples,
            rstate=random,
            bootstrap=0,
            enlarge=1.5,
        )
        sampler.run_nested(print_progress=False)
    results = sampler.results
    _warn_of_conflict(objective, results.samples[np.argmax(results.logwt)])
    return Integral(
        log_value=float(results.logz[-1]),
        error=float(results.logzerr[-1]),
        points=np.array([_values(objective, point) for point in results.samples]),
        weights=special.softmax(results.logwt),
        effective_sample_size=effective_sample_size(results.logwt),
        n_samples=len(results.samples),
    )


METHODS = {"laplace": laplace, "nested": nested}
