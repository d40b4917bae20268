"""The settings that only a Gaussian process has: its likelihood and its prior mean, and what they imply."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.models.gp.designs.design import GAUSSIAN, LIKELIHOODS
from widekern.models.gp.designs.fitted_mean import Polynomial

_DEGREES = {"constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}
_POLYNOMIAL = re.compile(r"polynomial\s*(?::\s*degree\s*=\s*(\d+)|\(\s*degree\s*=\s*(\d+)\s*\))")


def _prior_mean(mean: Any, *, on_log_scale: bool) -> Any:
    """Return the `mean` of a Gaussian process from its text. A number is in the target's own units."""
    if isinstance(mean, str):
        text = mean.strip().lower()
        if polynomial := _POLYNOMIAL.fullmatch(text):
            return Polynomial(int(polynomial[1] or polynomial[2]))
        if text in _DEGREES:
            return Polynomial(_DEGREES[text])
        try:
            mean = 0.0 if text == "zero" else float(text)
        except ValueError:
            choices = f"zero, a number, {', '.join(_DEGREES)} or polynomial:degree=N"
            raise InputError(f"`mean` must be {choices}; got {mean!r}") from None
    if not isinstance(mean, int | float):
        return mean
    if not math.isfinite(mean) or (on_log_scale and mean <= 0):
        needed = "above 0 for counts, or for a target on a log scale" if on_log_scale else "finite"
        raise InputError(f"`mean` must be {needed}; got {mean:g}")
    return math.log(mean) if on_log_scale else mean


def regression_settings(likelihood: str, mean: Any, *, log_target: bool) -> dict[str, Any]:
    """Return these two as parameters of a `GPRegressor`, leaving out those that are at their defaults."""
    check_choice("likelihood", likelihood, LIKELIHOODS)
    are_counts = likelihood == "poisson"
    if are_counts and log_target:
        raise InputError(
            '`likelihood="poisson"` models the logarithm of the rate already, so leave the target out of `log`'
        )
    settings: dict[str, Any] = {} if likelihood == GAUSSIAN else {"likelihood": likelihood}
    return settings | ({} if mean is None else {"mean": _prior_mean(mean, on_log_scale=are_counts or log_target)})


def task_for(task: str, settings: Mapping[str, Any]) -> str:
    """Return the task. With any of `regression_settings`, whole numbers are quantities however few they are."""
    if settings and task == "classification":
        raise InputError(f'`{min(settings)}` is for regression, so it cannot be combined with `task="classification"`')
    return "regression" if settings else task


def model_for(model: str, settings: Mapping[str, Any], *, has_formula: bool) -> str:
    """Return the learner's name. Any of `regression_settings`, or a kernel's formula, needs a Gaussian process."""
    if not (settings or has_formula):
        return model
    if model not in ("auto", "gp"):
        given = f"`{min(settings)}`" if settings else "a formula in `kernel`"
        raise InputError(f'{given} needs `model="gp"`, not `model="{model}"`')
    return "gp"
