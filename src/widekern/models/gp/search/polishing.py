"""The last steps to a minimum whose curvature is roughly known, where every evaluation is dear."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from widekern._types import Array
from widekern.models.gp.search.descent import Minimum

CostAndGradient: TypeAlias = Callable[[Array], tuple[float, Array]]
_MOST_STEPS, _MOST_SHORTENINGS = 60, 4
_DIFFERENCE = 1e-3  # of a sensible first move
_FLAT = 1e-3  # nats per squared unit; a direction with less curvature is given this much
_SETTLED = 30  # a step that gains more than this many times the tolerance is not yet the last


def curvature(function: CostAndGradient, point: Array, gradient: Array, bounds: Array, steps: Array) -> Array:
    """Return a positive definite stand-in for the Hessian, by differences of the gradient."""
    moves = _DIFFERENCE * steps * np.where(point + _DIFFERENCE * steps <= bounds[:, 1], 1, -1)
    rows = np.array([function(point + move)[1] - gradient for move in np.diag(moves)]) / moves[:, None]
    sizes = np.sqrt(np.abs(np.diagonal(rows)) + _FLAT)
    values, axes = np.linalg.eigh((rows + rows.T) / 2 / np.outer(sizes, sizes))
    return axes * np.abs(values) @ axes.T * np.outer(sizes, sizes) + _FLAT * np.eye(len(point))


def _newton_step(hessian: Array, gradient: Array, is_free: Array, reach: Array) -> Array:
    """Return Newton's step in the free coordinates, going no further than `reach` along any axis of the Hessian."""
    step, units = np.zeros_like(gradient), reach[is_free]
    values, axes = np.linalg.eigh(hessian[np.ix_(is_free, is_free)] * np.outer(units, units))
    slopes = gradient[is_free] * units @ axes
    step[is_free] = -units * (axes @ (slopes / np.maximum(np.maximum(values, _FLAT), np.abs(slopes))))
    return step


def polish(
    function: CostAndGradient, start: Minimum, hessian: Array, bounds: Array, reach: Array, enough: float
) -> tuple[Minimum, Array]:
    """Take quasi-Newton steps until the next promises less than `enough`. Return the end and its updated Hessian."""
    (point, cost, gradient, _), (low, high), gained = start, bounds.T, math.inf
    for _ in range(_MOST_STEPS):
        is_held = ((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0))
        step = _newton_step(hessian, gradient, ~is_held, reach)
        promised = -gradient @ step / 2
        if promised < (enough if gained < _SETTLED * enough else enough / _SETTLED):
            return Minimum(point, cost, gradient, True), hessian
        for _ in range(_MOST_SHORTENINGS):
            trial = np.clip(point + step, low, high)
            trial_cost, trial_gradient = function(trial)
            if trial_cost < cost:
                break
            slope = gradient @ step
            step *= np.clip(-slope / (2 * (trial_cost - cost - slope)), 0.1, 0.5)  # the minimum of a parabola
        else:  # the cost's own rounding hides whatever is left to gain
            return Minimum(point, cost, gradient, True), hessian
        move, change = trial - point, trial_gradient - gradient
        pushed = hessian @ move
        if (expected := move @ pushed) > 0:  # Powell's damping of the BFGS update keeps the Hessian positive
            if move @ change < expected / 10:
                change = pushed + (change - pushed) * 0.9 * expected / (expected - move @ change)
            hessian = hessian + np.outer(change, change) / (move @ change) - np.outer(pushed, pushed) / expected
        point, cost, gradient, gained = trial, trial_cost, trial_gradient, cost - trial_cost
    return Minimum(point, cost, gradient, False), hessian
