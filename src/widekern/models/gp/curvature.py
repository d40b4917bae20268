"""The errors of fitted hyperparameters, from the curvature of what the search maximised."""

from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.models.gp.search.objective import Cost, Objective
from widekern.models.gp.search.space import Space

_STEP, _STEP_OF_PERIOD = 2e-3, 1e-5
_ON_BOUND = 1e-3  # in the search's coordinates
_VAGUE = 0.7  # of the default prior's width, which is what is left of it if the data know as much as it does


class Curvature(NamedTuple):
    """A Gaussian about the fit, in the search's coordinates. Each array has an entry for each coordinate."""

    space: Space
    covariance: Array
    on_bound: Array
    spreads: Array
    """The widths of the default priors."""

    def is_vague(self, direction: Array) -> bool:
        """Tell whether the data say hardly more about this sum of coordinates than the default priors do."""
        return bool(direction @ self.covariance @ direction > _VAGUE**2 * np.sum((direction * self.spreads) ** 2))


def curvature_at(objective: Objective, values: Array) -> Curvature:
    """Measure the curvature by differences of the gradient. Coordinates that lie on a bound are held there.

    A coordinate that the data leave free has no curvature to invert, so its default prior supplies one.
    """
    space, cost = objective.space, Cost(objective)
    point = space.coordinates(values)
    low, high = space.joined(free.low for free in space.free), space.joined(free.high for free in space.free)
    spreads = space.joined(np.broadcast_to(free.guess.spread, free.size) for free in space.free)
    steps = space.joined(np.full(free.size, _STEP_OF_PERIOD if free.guess.is_period else _STEP) for free in space.free)
    on_bound = np.minimum(np.abs(point - low), np.abs(point - high)) < _ON_BOUND
    inside = np.flatnonzero(~on_bound)
    hessian = np.empty((len(inside), len(inside)))
    for row, entry in enumerate(inside):
        move = steps * (np.arange(space.size) == entry)
        change = cost.value_and_gradient(point + move)[1] - cost.value_and_gradient(point - move)[1]
        hessian[row] = change[inside] / (2 * steps[entry])

    units = np.outer(spreads[inside], spreads[inside])
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 * units)
    precision = axes * np.maximum(curvatures, 0) @ axes.T
    with_priors = np.linalg.inv(precision + np.eye(len(inside)))
    needs_prior = np.diagonal(with_priors) > _VAGUE**2
    covariance = np.zeros((space.size, space.size))
    covariance[np.ix_(inside, inside)] = np.linalg.inv(precision + np.diag(np.where(needs_prior, 1.0, 1e-6))) * units
    return Curvature(space, covariance, on_bound, spreads)
