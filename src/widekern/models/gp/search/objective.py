"""The functions of the hyperparameters that a fit maximises and that the evidence integrates."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from widekern._errors import InputError, MemoryLimitError
from widekern._types import Array
from widekern.gram import threads
from widekern.kernels import Guess, Kernel
from widekern.kernels.nesting import nested, within
from widekern.kernels.operations import checked_diag, hyperparameter_values, suggested_priors, with_hyperparameters
from widekern.models.gp.data import TrainingData
from widekern.models.gp.protocols import MarginalLikelihood
from widekern.models.gp.search.pooling import pooling_penalty
from widekern.models.gp.search.space import POOLED, Space

_ONE_THREAD_ROWS = 1200
_STEP = 1e-6
_DEFAULT_SCALES = "kernel__k2__length_scale"


def settings(kernel: Kernel, named: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """Return the kernel and the likelihood's parameters at these hyperparameters."""
    others = {name: value for name, value in named.items() if not name.startswith("kernel__")}
    return with_hyperparameters(kernel, within("kernel", named)), others


class Objective:
    """The log likelihood as a function of the values of the free hyperparameters.

    Where the kernel overflows or its matrix cannot be factorised, the value is minus infinity: no posterior
    mass lies there. The final fit does not go through this class, so such a failure there is an error.
    """

    def __init__(self, marginal: MarginalLikelihood, kernel: Kernel, space: Space) -> None:
        self.marginal = marginal
        self.kernel = kernel
        self.space = space
        self._free_in_kernel = list(within("kernel", {free.name: None for free in space.free}))

    def settings(self, named: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
        """Return the kernel and the likelihood's parameters at these hyperparameters."""
        return settings(self.kernel, named)

    def _threads(self) -> AbstractContextManager[Any]:
        return threads.alone() if len(self.marginal.data.X) <= _ONE_THREAD_ROWS else nullcontext()

    def evaluate(self, values: Array, *, gradient: bool) -> tuple[float, Array]:
        """Return the log likelihood and its derivatives by the values, which are zero unless they are asked for."""
        kernel, parameters = self.settings(self.space.named(values))
        value, slopes = -math.inf, np.zeros_like(values)
        try:
            with np.errstate(all="ignore"), self._threads():
                if gradient:
                    value, by_name = self.marginal.value_and_gradient(kernel, parameters, self._free_in_kernel)
                    slopes = self.space.vector(by_name)
                else:
                    value = self.marginal.value(kernel, parameters)
        except MemoryLimitError:
            raise
        except InputError:
            pass
        if math.isfinite(value) and np.isfinite(slopes).all():
            return value, slopes
        return -math.inf, np.zeros_like(values)

    def coefficients(self, values: Array) -> Array:
        """Return M^-1 times the residuals, in which whatever the kernel fails to explain remains."""
        with np.errstate(all="ignore"), self._threads():
            return self.marginal.coefficients(*self.settings(self.space.named(values)))


class Cost:
    """What a search minimises, as a function of the coordinates.

    It is minus the log likelihood, minus the log density of the user's own distributions, plus the penalty on
    pooled length scales.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._space = space = objective.space
        self._is_positive = space.joined(free.guess.positive for free in space.free) > 0
        self._pools = []
        for free in space.free:
            if free.is_pooled and free.size > 1 and free.guess.inputs is not None:
                varying = np.flatnonzero(np.ptp(free.guess.inputs, axis=0))
                if len(varying) > 1:
                    self._pools.append((free.entries.start + varying, free.centre[varying]))

    def value(self, point: Array) -> float:
        """Return the cost alone."""
        return self._penalty(point)[0] - self._objective.evaluate(self._space.values(point), gradient=False)[0]

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """Return the cost and its gradient."""
        values = self._space.values(point)
        log_likelihood, slopes = self._objective.evaluate(values, gradient=True)
        penalty, penalty_slopes = self._penalty(point)
        return penalty - log_likelihood, penalty_slopes - slopes * np.where(self._is_positive, values, 1)

    def _penalty(self, point: Array) -> tuple[float, Array]:
        """Return the part of the cost that does not depend on the targets, and its gradient."""
        total, slopes = 0.0, np.zeros_like(point)
        data = self._objective.marginal.data
        rows, outputs = len(data.residuals), int(data.informative.sum())
        for entries, centre in self._pools:
            # Outputs may repeat each other, as two classes do, so each of them pays the penalty.
            penalty, gradient = pooling_penalty(point[entries] - centre, rows)
            total += outputs * penalty
            slopes[entries] = outputs * gradient
        for free in self._space.free:
            if free.is_distribution:
                here = point[free.entries]
                below, above = np.maximum(here - _STEP, free.low), np.minimum(here + _STEP, free.high)
                at_below, at_here, at_above = (free.density.log_density(free.values(x)) for x in (below, here, above))
                total -= float(at_here.sum())
                slopes[free.entries] = (at_below - at_above) / (above - below)
        return total, slopes


def _kernel_priors(kernel: Kernel, data: TrainingData, variance: float) -> dict[str, Guess]:
    """Suggest priors under which the measurements have about this variance."""
    if data.operator is None:
        return suggested_priors(kernel, data.X, variance)
    # An operator may barely see the part of the grid where the kernel is largest, so size the kernel by what it sees.
    reach = np.abs(data.operator[data.measured])
    on_grid = variance / (float(np.mean(reach.sum(axis=1) ** 2)) or 1.0)
    centres = {name: guess.centre for name, guess in suggested_priors(kernel, data.X, on_grid).items()}
    diagonal = checked_diag(with_hyperparameters(kernel, centres), data.X, np.float64)
    seen = float(np.mean((reach @ np.sqrt(diagonal)) ** 2))
    return suggested_priors(kernel, data.X, variance * diagonal.mean() / seen if seen else on_grid)


def hyperparameter_objective(marginal: MarginalLikelihood, kernel: Kernel, given: Mapping[str, Any]) -> Objective:
    """Return the likelihood as a function of the free hyperparameters.

    `given` holds the estimator's `kernel` (None for the default), `priors` and `fixed` as they were at the fit.
    """
    data = marginal.data
    checked_diag(kernel, data.X, np.float64)
    variance = float(np.mean(data.residuals[data.measured] ** 2)) or 1.0
    guesses = nested("kernel", _kernel_priors(kernel, data, variance))
    stated, own_guesses = marginal.likelihood.parameters(variance)
    values = nested("kernel", hyperparameter_values(kernel))
    values |= {name: own_guesses[name].centre if value is None else value for name, value in stated.items()}
    priors = given["priors"] or {}
    if given["kernel"] is None and isinstance(priors, Mapping):
        priors = {_DEFAULT_SCALES: POOLED, **priors}
    space = Space(values, guesses | own_guesses, priors, given["fixed"])
    for name, value in stated.items():
        if value is None and name not in (free.name for free in space.free):
            raise InputError(f'to fix {name}, give it as a number rather than "auto"')
    return Objective(marginal, kernel, space)
