"""Maximising the marginal likelihood over hyperparameters.

The likelihood often has several summits: one on which a short cycle is noise and one on which it is signal, or one for
each period that roughly fits. The search climbs from the most promising start, and then races other starts against
that summit. Finally it looks for a pattern in the best summit's residuals, and climbs again only if there is one.
"""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widekern._progress import track
from widekern._types import Array
from widekern.models.gp.search.bounds import warn_on_bounds
from widekern.models.gp.search.descent import Minimum, descend
from widekern.models.gp.search.objective import Cost, Objective
from widekern.models.gp.search.sampling import PARTS
from widekern.models.gp.search.space import Space
from widekern.models.gp.search.starts import Group, Starts

_ENOUGH = 2e-3  # nats gained over a few iterations, below which a climb ends
_FEW_HYPERPARAMETERS = 6  # with more, that tolerance grows in proportion
_ENOUGH_PER_ROW = 2e-4  # the tolerance on a sample, whose own scatter makes a precise maximum pointless
_FEW_ROWS = 120  # up to here the residuals may be too few to reveal a wrong summit, but climbs are cheap
_LARGE_SAMPLE = 1200
_FOLLOW_UPS = 4
_CLEARLY_BETTER = 0.05  # nats
_BREAKTHROUGH = 10.0  # nats, after which the residuals have changed too much for their other hints to hold
_PACE_ITERATIONS = 3
_PATIENCE = 5.0  # a climb is given up if it needs this many times its recent gain to catch up


class Search:
    """The climbs on one objective, and the best summit so far. It works with costs, so a summit is a minimum."""

    def __init__(self, objective: Objective, *, is_sample: bool) -> None:
        self._objective = objective
        self._cost = Cost(objective)
        self._rows = len(objective.marginal.data.residuals)
        self._enough = _ENOUGH * max(objective.space.size / _FEW_HYPERPARAMETERS, 1)
        if is_sample:
            self._enough = max(self._enough, _ENOUGH_PER_ROW * self._rows)
        self._known_costs: dict[bytes, float] = {}
        self._summits: list[Minimum] = []
        self.starts = Starts(objective.space, objective.marginal.data)
        self.best: Minimum

    def _inside(self, point: Array) -> Array:
        return np.clip(point, *self.starts.bounds.T)

    def _cost_at(self, point: Array) -> float:
        point = self._inside(point)
        if point.tobytes() not in self._known_costs:
            self._known_costs[point.tobytes()] = self._cost.value(point)
        return self._known_costs[point.tobytes()]

    def climb(self, start: Array, *, racing: bool = False) -> None:
        """Climb from a start. In a race, give up once the climb is heading for a known summit or a lower one."""
        start = self._inside(start)
        steps, give_up = self.starts.steps(start), self._is_hopeless if racing and self._summits else None
        end = descend(self._cost.value_and_gradient, start, self.starts.bounds, self._enough, steps, give_up)
        if not self._summits or end.cost < self.best.cost - _CLEARLY_BETTER:
            self.best = end
            self._summits.append(end)

    def _is_hopeless(self, point: Array, costs: list[float]) -> bool:
        behind = costs[-1] - self.best.cost
        if behind < -_CLEARLY_BETTER:
            return False
        if any(self.starts.are_alike(point, summit.point) for summit in self._summits):
            return True
        return len(costs) > _PACE_ITERATIONS and behind > _PATIENCE * (costs[-1 - _PACE_ITERATIONS] - costs[-1])

    def race(self, groups: Iterable[Group], until: float = -math.inf) -> None:
        """Climb from the best start of each group, the most promising first, until the cost is below `until`."""
        leaders = [min(group, key=self._cost_at) for group in groups if group]
        for start in sorted({leader.tobytes(): leader for leader in leaders}.values(), key=self._cost_at):
            self.climb(start, racing=True)
            if self.best.cost < until:
                break

    def explore(self, n_restarts: int, random: np.random.RandomState) -> None:
        """Climb from the starts that the data suggest, and then from random draws of the priors."""
        space = self._objective.space
        self.race(self.starts.first(self._cost_at, thorough=self._rows <= _FEW_ROWS))
        for z in random.normal(0, 0.5, (n_restarts, space.size)):
            self.climb(space.coordinates(space.from_normal(z)))
        self.follow_up()

    def follow_up(self) -> None:
        """Climb towards any pattern in the residuals of the best summit, for as long as that finds a better one."""
        for _ in range(_FOLLOW_UPS):
            summit = self.best
            if self.starts.can_follow_up and math.isfinite(summit.cost):
                coefficients = self._objective.coefficients(self._objective.space.values(summit.point))
                self.race(self.starts.following(summit.point, coefficients), until=summit.cost - _BREAKTHROUGH)
            if self.best is summit:
                break


def warn_if_unsettled(space: Space, end: Minimum, bounds: Array) -> None:
    """Warn if a search ran out of iterations, or was held back by a bound."""
    if not end.converged:
        warnings.warn("the search for hyperparameters stopped before it converged", ConvergenceWarning, stacklevel=3)
    warn_on_bounds(space, end, bounds)


def maximise(
    objective: Objective,
    n_restarts: int,
    random: np.random.RandomState,
    start: Mapping[str, Any] | None = None,
    *,
    is_sample: bool = False,
) -> dict[str, Any]:
    """Return the hyperparameters that minimise `Cost`, and warn if the user should not trust them.

    With a `start`, only that is climbed. If the objective's rows are a large sample from `sample_rows`, the exploring
    is done on the first part of it, at a 64th of the cost of a factorisation.
    """
    space, rows = objective.space, len(objective.marginal.data.residuals)
    with track("Fitting hyperparameters"):
        search = Search(objective, is_sample=is_sample)
        if start is not None:
            search.climb(space.coordinates(space.vector(start)))
        elif is_sample and rows > _LARGE_SAMPLE:
            part = objective.marginal.subset(np.arange(rows // PARTS))
            scout = Search(Objective(part, objective.kernel, space), is_sample=True)
            scout.explore(n_restarts, random)
            search.climb(scout.best.point)
            search.follow_up()
        else:
            search.explore(n_restarts, random)
    warn_if_unsettled(space, search.best, search.starts.bounds)
    return space.named(space.values(search.best.point))
