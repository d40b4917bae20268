"""Choosing the ridge: by leave-one-out error where that is affordable, and otherwise on a sample and held-out rows.

Ridges are relative to the weighted mean of the kernel's diagonal.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widekern._progress import track
from widekern._types import Array
from widekern.gram.memory import require
from widekern.models.copies import Copies, are_coincidences, find_copies
from widekern.solvers import leave_one_out
from widekern.solvers.leave_one_out import RIDGES, LeaveOneOut
from widekern.solvers.plan import float32_ridge
from widekern.solvers.problem import Problem

_LARGE_JOB_RIDGE = 1e-4  # smaller ones slow the iteration and rule out float32, so a large job needs evidence for them
_SAMPLE_ROWS = 2000
_CLEAR_GAIN = 0.01
_HELD_OUT_ROWS, _HELD_OUT_SHARE = 4000, 0.125
_STEP = 10.0  # between the ridges that are tried on held-out rows


@dataclass(frozen=True)
class Examples:
    """The training targets and their weights, with copies of a row grouped as one distinct example."""

    targets: Array
    """A row for each training row, and a column for each output."""
    weights: Array
    copies: Copies
    counts: Array
    """The number of independent observations in each group. It is 1 where a row was merely entered again."""

    @classmethod
    def of(cls, rows: Array, targets: Array, weights: Array, sample_weight: Array, *, precomputed: bool) -> "Examples":
        """Group the rows. Whole numbers in `sample_weight` count as repeats, but other parts of `weights` do not."""
        inputs = find_copies(rows).group if precomputed else rows
        copies = find_copies(inputs, targets)
        repeats = sample_weight if np.all(sample_weight % 1 == 0) else np.sign(sample_weight)
        counts = copies.totals(repeats)
        if not are_coincidences(copies, counts, inputs, targets):
            counts = np.sign(counts)
        return cls(targets, weights, copies, counts)

    @property
    def groups(self) -> Array:
        """The groups that have some weight."""
        return np.flatnonzero(self.copies.totals(self.weights))

    @property
    def n_copies(self) -> int:
        """The number of rows that only repeat another one, and so are no new observation."""
        rows = self.copies.totals(np.sign(self.weights))
        return int(np.maximum(rows - self.counts, 0).sum())

    def held_out_rows(self) -> Array:
        """Return a mask of rows to validate on. It keeps the copies of a row together."""
        units = self.copies.group if self.counts.max() == 1 else np.arange(len(self.weights))
        candidates = np.unique(units[self.weights > 0])
        count = min(_HELD_OUT_ROWS, math.ceil(_HELD_OUT_SHARE * len(candidates)))
        return np.isin(units, np.random.default_rng(0).choice(candidates, count, replace=False))


@dataclass(frozen=True)
class RidgeChoice:
    """A ridge, and what was learned in choosing it."""

    ridge: float
    floor: float = math.inf
    """If this is below the ridge, all the rows may prefer a smaller ridge than their sample did, down to this one."""
    relative_error: float = 0.0
    """The sample's root-mean-square error, as a share of that of predicting zero."""
    residuals: Array | None = None
    """The leave-one-out residuals of the distinct examples, if all of them took part."""


class _Trial:
    """Leave-one-out on some groups. Weights are rescaled to a mean of 1, so that the candidates suit any scale."""

    def __init__(self, problem: Problem, examples: Examples, groups: Array) -> None:
        rows, weights = examples.copies.first[groups], examples.copies.totals(examples.weights)[groups]
        targets = examples.targets[rows]
        self.size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
        self.mean_weight = float(weights.mean())
        self.mean_square = float(np.average(np.square(targets / self.size).mean(axis=1), weights=weights))
        with track("Choosing the ridge"):
            gram = problem.rows(rows).matrix()
            self.left_out = LeaveOneOut(
                gram, targets / self.size, weights / weights.mean(), 1 / examples.counts[groups]
            )
            self.errors = self.left_out.squared_errors(RIDGES)


def ridge_from_all_rows(problem: Problem, examples: Examples) -> RidgeChoice:
    """Choose the candidate with the least leave-one-out error."""
    trial = _Trial(problem, examples, examples.groups)
    best = float(RIDGES[trial.errors.argmin()])
    return RidgeChoice(best * trial.mean_weight, residuals=trial.size * trial.left_out.residuals(best))


def ridge_from_sample(problem: Problem, examples: Examples) -> RidgeChoice:
    """Choose a ridge for a large job by leave-one-out error on a random sample of its distinct examples."""
    (n, outputs), groups, budget = examples.targets.shape, examples.groups, problem.resources.host_budget
    count = min(len(groups), _SAMPLE_ROWS, max(math.isqrt(budget // (16 * leave_one_out.MATRICES)), 2))
    require(leave_one_out.bytes_needed(count, outputs), budget, "choosing the ridge", "give `ridge` as a number")
    trial = _Trial(problem, examples, np.random.default_rng(0).permutation(groups)[:count])
    usual, best = np.searchsorted(RIDGES, max(_LARGE_JOB_RIDGE, float32_ridge(n))), trial.errors.argmin()
    if trial.errors[usual] <= (1 + _CLEAR_GAIN) * trial.errors[best]:
        best = usual
    ridges = RIDGES * trial.mean_weight
    floor = float(ridges[usual]) if len(groups) > 2 * count else math.inf
    return RidgeChoice(float(ridges[best]), floor, math.sqrt(trial.errors[best] / (trial.mean_square or 1.0)))


def lowered_ridge(choice: RidgeChoice, held_out_error: Callable[[float], float]) -> float:
    """Lower a sample's ridge for as long as that lowers the error of the real solve on held-out rows.

    To a sample, structure that is finer than its spacing looks like noise, which more rows can resolve.
    """
    ridges, errors = [choice.ridge], [held_out_error(choice.ridge)]
    while ridges[-1] > choice.floor and errors[-1] == min(errors):
        ridges.append(max(_rounded(ridges[-1] / _STEP), choice.floor))
        errors.append(held_out_error(ridges[-1]))
    best = int(np.argmin(errors))
    if best in (0, len(errors) - 1):
        return ridges[best]
    around = slice(best - 1, best + 2)
    curvature, slope, _ = np.polyfit(np.log(ridges[around]), errors[around], 2)
    return _rounded(math.exp(-slope / (2 * curvature)))


def _rounded(ridge: float) -> float:
    return float(f"{ridge:.3g}")
