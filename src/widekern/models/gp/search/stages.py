"""Fitting hyperparameters on all of very many rows, for the solvers whose time is proportional to them.

The search explores on a small sample, and then polishes its summit on ever more rows. Each stage hands its curvature
on to the next, so the last one takes only a few evaluations.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.models.gp.protocols import LinearTimeMarginal, MarginalLikelihood
from widekern.models.gp.search import climbing, polishing
from widekern.models.gp.search.descent import Minimum
from widekern.models.gp.search.objective import Cost, Objective, hyperparameter_objective
from widekern.models.gp.search.sampling import sample_rows

_GROWTH = 8  # of the rows, from the first stage to the second
_WORTH_A_STAGE = 2  # a sample is taken only if there are this many times more rows
_ENOUGH, _ENOUGH_ON_A_SAMPLE = 0.01, 0.1  # nats
_REACH = 1.5  # of one step, in the logarithm or in widths of the default prior
_MOST_ADAPTATIONS = 3


def stage_rows(marginal: MarginalLikelihood, random: np.random.RandomState) -> list[Array]:
    """Choose the rows of the stages that come before the one on all rows."""
    data, first = marginal.data, cast(LinearTimeMarginal, marginal).explored_rows
    counts = [count for count in (first, _GROWTH * first) if _WORTH_A_STAGE * count <= len(data.X)]
    return [sample_rows(data.X, data.residuals, count, random) for count in counts]


def stages_of(marginal: MarginalLikelihood, samples: list[Array]) -> list[MarginalLikelihood]:
    """Return the marginal likelihood of each sample, and last that of all the rows."""
    return [*map(marginal.subset, samples), marginal]


class Ascent:
    """One kernel's climb through the stages. Explore or take a start, and then `polish` for each stage in turn.

    Attributes
    ----------
    best : Minimum
        The summit of the latest stage.
    """

    def __init__(self, first: MarginalLikelihood, kernel: Kernel, given: Mapping[str, Any]) -> None:
        self._objective = hyperparameter_objective(first, kernel, given)
        self._space = space = self._objective.space
        self._search = climbing.Search(self._objective, is_sample=True)
        self._reach = _REACH * space.joined(1.0 if free.guess.positive else free.guess.spread for free in space.free)
        self._hessian_of_a_row: Array | None = None
        self.best: Minimum

    @property
    def values(self) -> dict[str, Any]:
        """Every hyperparameter at the summit, by name."""
        return self._space.named(self._space.values(self.best.point))

    def explore(self, n_restarts: int, random: np.random.RandomState) -> None:
        """Search the first stage widely."""
        self._search.explore(n_restarts, random)
        self.best = self._search.best

    def _point(self, values: Mapping[str, Any]) -> Array:
        return np.clip(self._space.coordinates(self._space.vector(values)), *self._search.starts.bounds.T)

    def explore_from(self, starts: Iterable[Mapping[str, Any]]) -> None:
        """Search the first stage from these hyperparameters, and towards any pattern that they leave."""
        self._search.race([self._point(values)] for values in starts)
        self._search.follow_up()
        self.best = self._search.best

    def start_from(self, values: Mapping[str, Any]) -> None:
        """Take these hyperparameters in place of a wide search."""
        point = self._point(values)
        self.best = Minimum(point, math.inf, np.zeros_like(point), False)

    def polish(self, marginal: MarginalLikelihood, *, is_last: bool) -> None:
        """Move to the summit of a stage, and again whenever that changes the stage's approximation."""
        objective, n = Objective(marginal, self._objective.kernel, self._space), len(marginal.data.X)
        function, starts = Cost(objective).value_and_gradient, self._search.starts
        linear, reached = cast(LinearTimeMarginal, marginal), False
        enough = max(_ENOUGH if is_last else _ENOUGH_ON_A_SAMPLE, linear.negligible_nats)
        for _ in range(_MOST_ADAPTATIONS):
            point = self.best.point
            if not linear.adapt(*objective.settings(self.values)) and reached:
                return
            self.best = Minimum(point, *function(point), False)
            if not math.isfinite(self.best.cost):
                return
            if self._hessian_of_a_row is None:
                steps = starts.steps(point) * self._reach
                hessian = polishing.curvature(function, point, self.best.gradient, starts.bounds, steps)
                self._hessian_of_a_row = hessian / n
            self.best, hessian = polishing.polish(
                function, self.best, n * self._hessian_of_a_row, starts.bounds, self._reach, enough
            )
            self._hessian_of_a_row, reached = hessian / n, True

    def finish(self, stages: list[MarginalLikelihood]) -> dict[str, Any]:
        """Polish on each of the stages, warn if the user should not trust the result, and return it."""
        for marginal in stages:
            self.polish(marginal, is_last=marginal is stages[-1])
        climbing.warn_if_unsettled(self._space, self.best, self._search.starts.bounds)
        return self.values
