"""Choosing between the committee of kernels and a model with one kernel, and fitting the committee."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.choice.fitting import Examples
from widekern.models.choice.learners import COMMITTEE, MOST_GP_CLASSES
from widekern.models.committee import CommitteeClassifier, CommitteeRegressor
from widekern.models.committee.base import FEWEST_ROWS

_ENOUGH_ROWS = 200
_ENOUGH_ROWS_OF_MEASUREMENTS = 500
_MOST_INPUTS_OF_A_SURFACE = 3
_SURVEYED_ROWS, _COARSE, _SKEWED = 10_000, 30, 1.5
_NOISY = 0.25  # of the target's variance
_NEARLY_EXACT = 0.05  # an error, as a share of the target's standard deviation
_CLEAR_GAIN = 0.9  # a process has fitted its scales to the rows that it leaves out, so its error looks a little small


class TableShape(NamedTuple):
    """What the choice of a model needs to know of a table."""

    n_rows: int
    n_inputs: int
    n_classes: int
    """It is 0 in regression."""
    are_measurements: bool
    """Whether every input is a number or a date that is seldom blank."""
    is_survey: bool = False
    """Whether it is a few measurements that `is_like_a_survey`."""


def is_like_a_survey(inputs: Sequence[Array], y: Array) -> bool:
    """Tell whether two or three columns of numbers describe cases, such as people, rather than places on a surface.

    In a survey, some input is coarse or skewed, as a coordinate seldom is, and the nearest rows disagree widely.
    """
    if not 2 <= len(inputs) <= _MOST_INPUTS_OF_A_SURFACE:
        return False
    table = np.column_stack([*inputs, y])[np.random.default_rng(0).permutation(len(y))[:_SURVEYED_ROWS]]
    table = table[~np.isnan(table).any(axis=1)]
    table = table / np.abs(table).max(axis=0, initial=1e-300)
    if len(table) < _ENOUGH_ROWS or not np.ptp(table, axis=0).all():
        return False
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    X, targets = table[:, :-1], table[:, -1]
    if not any(len(np.unique(x)) <= _COARSE or abs(np.mean(x**3)) > _SKEWED for x in X.T):
        return False
    pairs = KDTree(X).query(X, k=2)[1]
    nearest = np.where(pairs[:, 0] == np.arange(len(X)), pairs[:, 1], pairs[:, 0])
    return bool(np.mean((targets - targets[nearest]) ** 2) / 2 > _NOISY)


def argument_for_one_kernel(model: str, given: Sequence[str], settings: Mapping[str, Any]) -> str | None:
    """Return the first argument that asks for something other than the committee, or None if none does.

    `given` names those of the caller's arguments that describe a single kernel's model, and `settings` are the
    learner's parameters. Beside `model="committee"`, such an argument is refused.
    """
    if model not in ("auto", COMMITTEE):
        return "model"
    names = [*given, *sorted(settings.keys() - CommitteeRegressor().get_params().keys())]
    if names and model == COMMITTEE:
        raise InputError(f'`{names[0]}` does not apply to `model="{COMMITTEE}"`')
    return names[0] if names else None


def reason_for_one_kernel(shape: TableShape) -> str | None:
    """Say why a table is better served by one Gaussian process, or return None if it is for the committee.

    A committee needs rows from which to learn its scales and weights. One process needs fewer, is as accurate on smooth
    functions of a few inputs, finds their periods, and has hyperparameters that mean something.
    """
    if shape.n_classes > MOST_GP_CLASSES:
        return None
    if shape.n_rows < _ENOUGH_ROWS:
        return f"the table has under {_ENOUGH_ROWS} rows"
    if shape.n_classes or not shape.are_measurements:
        return None
    if shape.n_inputs <= _MOST_INPUTS_OF_A_SURFACE and not shape.is_survey:
        return f"the target depends on at most {_MOST_INPUTS_OF_A_SURFACE} numbers or dates, as a curve or a map does"
    if shape.n_rows < _ENOUGH_ROWS_OF_MEASUREMENTS:
        return f"the table has only numbers and dates, in under {_ENOUGH_ROWS_OF_MEASUREMENTS} rows"
    return None


def is_beaten_by_one_process(committee: Any, shape: TableShape, fit_process: Callable[[], Any]) -> bool:
    """Tell whether one process has clearly smaller leave-one-out errors than a fitted committee.

    That happens on a smooth function with little noise, such as a simulation's output, where double precision and a
    smoother kernel pay. So the process is fitted only if the committee's own errors are small.
    """
    if shape.n_classes or not shape.are_measurements or committee.effort == "quick":
        return False
    error = committee.report_.loo_rmse
    if not error < _NEARLY_EXACT * committee.y_train_.std():
        return False
    with warnings.catch_warnings(action="ignore"):  # if the process wins, its own fit gives its warnings
        return bool(fit_process().report_.get("loo_rmse", error) < _CLEAR_GAIN * error)


def is_committee(learner: Any) -> bool:
    """Tell a committee from the learners that have one kernel."""
    return isinstance(learner, CommitteeRegressor | CommitteeClassifier)


def fit_committee(examples: Examples, settings: Mapping[str, Any]) -> CommitteeRegressor | CommitteeClassifier:
    """Fit the committee that suits the examples, whose features are raw numbers and the codes of categories."""
    if len(examples.y) < FEWEST_ROWS:
        raise InputError(f'a committee needs at least {FEWEST_ROWS} rows, and has {len(examples.y)}; try `model="gp"`')
    committee = CommitteeClassifier if examples.classify else CommitteeRegressor
    return committee(**settings).fit(examples.X, examples.y)
