"""Maximising the marginal likelihood over hyperparameters."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from widekern._errors import InputError, MemoryLimitError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads
from widekern.kernels import Kernel
from widekern.kernels.gradients import within
from widekern.kernels.operations import (
    with_hyperparameters,
)
from widekern.models.gp.likelihood import NOISE
from widekern.models.gp.priors import Space
from widekern.models.gp.protocols import MarginalLikelihood

MAX_ITERATIONS = 300
_STARTS = ((1.0, 3.0), (0.2, 3.0), (0.04, 3.0), (1.0, 30.0))  # factors on the guessed lengths, and on the noise
_ENOUGH = 2e-3  # nats gained over the last few iterations
_ENOUGH_PER_ROW = 2e-4  # the same, for a sample
_LAST_FEW = 4
_STEP = 1e-6
_ONE_THREAD_ROWS = 1200


def settings(kernel: Kernel, named: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """Return the kernel and the likelihood's parameters at these hyperparameters."""
    others = {name: value for name, value in named.items() if not name.startswith("kernel__")}
    return with_hyperparameters(kernel, within("kernel", named)), others


class Objective:
    """The log likelihood as a function of the free hyperparameters.

    Where the kernel overflows or its matrix cannot be factorised, the value is minus infinity: no posterior
    mass lies there. The final fit does not go through this class, so such a failure there is an error.
    """

    def __init__(self, marginal: MarginalLikelihood, kernel: Kernel, space: Space) -> None:
        self.marginal, self.kernel, self.space = marginal, kernel, space

    def settings(self, named: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
        return settings(self.kernel, named)

    def evaluate(self, values: Array, *, gradient: bool) -> tuple[float, Array]:
        chosen, small = self.settings(self.space.named(values)), len(self.marginal.data.X) <= _ONE_THREAD_ROWS
        try:
            with np.errstate(all="ignore"), threads.alone() if small else nullcontext():
                if gradient:
                    value, slopes = self.marginal.value_and_gradient(*chosen)
                result = (value, self.space.vector(slopes)) if gradient else (self.marginal.value(*chosen), 0 * values)
        except MemoryLimitError:
            raise
        except InputError:
            return -math.inf, 0 * values
        return result if math.isfinite(result[0]) and np.isfinite(result[1]).all() else (-math.inf, 0 * values)


def descend(function: Any, start: Array, bounds: Array, enough: float = _ENOUGH) -> tuple[Array, float, bool]:
    """Minimise a function, in nats, that returns its value and gradient. Returns the point, value and convergence."""
    first = function(start)
    if not math.isfinite(first[0]):
        return start, math.inf, False
    unit = max(float(np.linalg.norm(first[1])), 1.0)  # L-BFGS-B's first step is the gradient itself
    history = [first[0]]

    def scaled(point: Array) -> tuple[float, Array]:
        value, slope = first if np.array_equal(point, start) else function(point)
        return (value if math.isfinite(value) else first[0] + unit) / unit, slope / unit

    def watch(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun * unit)
        if len(history) > _LAST_FEW and history[-1 - _LAST_FEW] - history[-1] < enough:
            raise StopIteration

    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-5 / unit, "maxcor": 30, "maxls": 10}
    result = minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options)
    return result.x, result.fun * unit, result.nit < MAX_ITERATIONS


def _starts(space: Space) -> Iterator[Array]:
    with np.errstate(divide="ignore"):
        given = space.apply("coordinates", space.vector(space.given))
    centre = space.joined(free.coordinates(free.from_normal(np.zeros(free.size))) for free in space.free)
    lengths = space.joined(free.guess.is_length and free.prior is None for free in space.free)
    noise = space.joined(free.name == NOISE and free.prior is None for free in space.free)
    yield np.where(np.isfinite(given), given, centre)
    for length_factor, noise_factor in _STARTS:
        yield centre + math.log(length_factor) * lengths + math.log(noise_factor) * noise


def maximise(
    objective: Objective,
    n_restarts: int,
    random: np.random.RandomState,
    start: Mapping[str, Any] | None,
    enough: float = _ENOUGH,
) -> dict[str, Any]:
    """The hyperparameters that maximise the likelihood times the user's own priors.

    It climbs from `start`, or else from the best of the given values and a few guessed from the data; then from
    `n_restarts` draws of the prior.
    """
    space = objective.space
    if not space.size:
        return space.given
    bounds = np.column_stack([space.joined(f.low for f in space.free), space.joined(f.high for f in space.free)])
    positive = space.joined(free.guess.positive for free in space.free) > 0
    counted = space.joined(free.is_distribution for free in space.free) > 0

    def log_priors(point: Array) -> Array:
        return (
            np.where(counted, space.apply("log_density", space.apply("values", point)), 0)
            if counted.any()
            else 0 * point
        )

    def cost(point: Array, gradient: bool = True) -> tuple[float, Array]:
        values = space.apply("values", point)
        value, slope = objective.evaluate(values, gradient=gradient)
        above, below = np.clip(point + _STEP, *bounds.T), np.clip(point - _STEP, *bounds.T)
        prior_slope = (log_priors(above) - log_priors(below)) / (above - below)
        return -value - log_priors(point).sum(), -slope * np.where(positive, values, 1) - prior_slope

    with track("Fitting hyperparameters"):
        if start is not None:
            starts = [space.apply("coordinates", space.vector(start))]
        else:
            candidates = np.unique([np.clip(point, *bounds.T) for point in _starts(space)], axis=0)
            starts = [min(candidates, key=lambda point: cost(point, gradient=False)[0])]
            starts += [
                space.apply("coordinates", space.apply("from_normal", z))
                for z in random.normal(0, 0.5, (n_restarts, space.size))
            ]
        point, _, converged = min(
            (descend(cost, np.clip(s, *bounds.T), bounds, enough) for s in starts), key=lambda end: end[1]
        )
    if not converged:
        warnings.warn("the search for hyperparameters stopped before it converged", ConvergenceWarning, stacklevel=2)
    return space.named(space.apply("values", point))


def maximise_on_sample(objective: Objective, n_restarts: int, random: np.random.RandomState) -> dict[str, Any]:
    """The same, where the likelihood is that of a random sample, in random order.

    The sample's own scatter makes a precise maximum pointless, and a quarter of it, at a 64th of the cost of a
    factorisation, leads most of the way there.
    """
    n, start = len(objective.marginal.data.X), None
    if n > _ONE_THREAD_ROWS:
        quarter = Objective(objective.marginal.subset(np.arange(n // 4)), objective.kernel, objective.space)
        start = maximise(quarter, n_restarts, random, None, _ENOUGH_PER_ROW * n / 4)
    return maximise(objective, n_restarts, random, start, _ENOUGH_PER_ROW * n)


def warn_on_bounds(space: Space, named: Mapping[str, Any]) -> None:
    for free, point in space.parts(space.apply("coordinates", space.vector(named))):
        margin = 1e-4 * np.minimum(free.high - free.low, 10)
        for side, bound in ("lower", free.low), ("upper", free.high):
            if (on_it := np.abs(point - bound) < margin).any():
                which = f"{free.name}{np.flatnonzero(on_it).tolist()}" if free.shape else free.name
                warnings.warn(
                    f"{which} ended on its {side} bound, {free.values(bound)[on_it][0]:.3g}. The data push it further: "
                    "fix it there, or give it a wider prior.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
