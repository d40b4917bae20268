"""Choosing between the committee of kernels and a model with one kernel, and fitting the committee."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from widekern._errors import InputError
from widekern.models.choice.fitting import Examples
from widekern.models.choice.learners import COMMITTEE, MOST_GP_CLASSES
from widekern.models.committee import CommitteeClassifier, CommitteeRegressor
from widekern.models.committee.base import FEWEST_ROWS

_ENOUGH_ROWS = 200
_ENOUGH_ROWS_OF_MEASUREMENTS = 500
_MOST_INPUTS_OF_A_SURFACE = 3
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
    if shape.n_inputs <= _MOST_INPUTS_OF_A_SURFACE:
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
