"""Minimising a cost, measured in nats, within bounds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from widekern._types import Array

MAX_ITERATIONS = 300
_LAST_FEW = 4


class Minimum(NamedTuple):
    """Where a descent ended."""

    point: Array
    cost: float
    gradient: Array
    converged: bool


def descend(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Array,
    enough: float,
    steps: Array | float = 1.0,
    give_up: Callable[[Array, list[float]], bool] | None = None,
) -> Minimum:
    """Minimise a function that returns its value and gradient, until a few iterations gain less than `enough`.

    `steps` is the size of a sensible first move along each axis. `give_up` can end the descent sooner: it is given the
    point and the costs of all the iterations so far.
    """
    first_cost, first_gradient = function(start)
    if not math.isfinite(first_cost):
        return Minimum(start, math.inf, first_gradient, False)
    unit = max(float(np.linalg.norm(first_gradient * steps)), 1.0)  # L-BFGS-B's first move is the gradient itself
    costs = [first_cost]

    def position(offset: Array) -> Array:
        return np.clip(start + steps * offset, *bounds.T)

    def scaled(offset: Array) -> tuple[float, Array]:
        cost, gradient = function(position(offset)) if offset.any() else (first_cost, first_gradient)
        if not math.isfinite(cost):
            cost = first_cost + unit  # sends the line search back
        return cost / unit, gradient * steps / unit

    def watch(intermediate_result: Any) -> None:
        costs.append(intermediate_result.fun * unit)
        has_settled = len(costs) > _LAST_FEW and costs[-1 - _LAST_FEW] - costs[-1] < enough
        if has_settled or (give_up and give_up(position(intermediate_result.x), costs)):
            raise StopIteration

    result = minimize(
        scaled,
        np.zeros_like(start),
        jac=True,
        method="L-BFGS-B",
        bounds=((bounds.T - start) / steps).T,
        callback=watch,
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-5 / unit, "maxcor": 30, "maxls": 10},
    )
    return Minimum(position(result.x), result.fun * unit, result.jac * unit / steps, result.nit < MAX_ITERATIONS)
