"""Making a learner from its name, and choosing the name to suit the size of the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import memory
from widekern.kernels import Kernel
from widekern.kernels.algebra import mean_diagonal
from widekern.models.gp.classifier import GPClassifier
from widekern.models.gp.inference.selection import STATE_SPACE, VECCHIA, is_series_or_map
from widekern.models.gp.regressor import GPRegressor
from widekern.models.logistic import KernelLogisticClassifier
from widekern.models.passive_aggressive import PassiveAggressiveClassifier
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
from widekern.solvers import solver_names
from widekern.solvers.low_rank import LowRankSolver

_CLASSIFIERS = {
    "ridge": KernelRidgeClassifier,
    "logistic": KernelLogisticClassifier,
    "passive-aggressive": PassiveAggressiveClassifier,
    "gp": GPClassifier,
}
COMMITTEE = "committee"
MODELS = ("auto", *_CLASSIFIERS, COMMITTEE)
MOST_GP_CLASSES = 10

_ROWS_FOR_ONE_FACTORISATION = 12_000
_RELATIVE_C = 1000.0


def automatic_model(n_rows: int, n_classes: int, settings: Mapping[str, Any]) -> str:
    """Choose a Gaussian process, unless a setting rules it out or it would need a large factorisation for each class.

    In regression, `n_classes` is 0.
    """
    if not n_classes:
        return "gp" if settings.keys() <= GPRegressor().get_params().keys() else "ridge"
    if settings.get("solver") in (STATE_SPACE, VECCHIA):  # which only a Gaussian process has
        return "gp"
    few_classes = n_classes <= MOST_GP_CLASSES
    quick = n_classes * n_rows**3 <= _ROWS_FOR_ONE_FACTORISATION**3
    fits = 8 * (n_classes + 3) * n_rows**2 <= memory.budget(settings["memory_limit"])
    if few_classes and ((quick and fits) or settings.get("solver") == LowRankSolver.name):
        return "gp"
    return "ridge" if settings.get("solver") in solver_names() else "logistic"  # which has none of these solvers


def wants_linear_time(X: Array, settings: Mapping[str, Any]) -> bool:
    """Tell whether a linear-time solver is named or, if no solver is, whether these rows are a large series or map."""
    solver = settings.get("solver", "auto")
    return solver in (STATE_SPACE, VECCHIA) or (solver == "auto" and X.ndim == 2 and is_series_or_map(*X.shape))


def relative_c(kernel: Kernel | None, X: Array) -> float:
    """Return a default for logistic regression's C, which means nothing without the size of the kernel."""
    return _RELATIVE_C / (1.0 if kernel is None else mean_diagonal(kernel, X))


def make_learner(model: str, kernel: Kernel | None, settings: Mapping[str, Any], *, classify: bool) -> Any:
    """Return an unfitted learner, by its name in `MODELS`."""
    if model == COMMITTEE:
        raise InputError(f'`model="{COMMITTEE}"` is for tables')
    if classify:
        learner = _CLASSIFIERS[model](kernel)
    elif model == "gp":
        learner = GPRegressor(kernel)
    elif model == "ridge":
        learner = KernelRidgeRegressor(kernel, center_y=True)
    else:
        raise InputError(f'`model="{model}"` classifies, but these targets are for regression; see `task`')
    if unused := sorted(settings.keys() - learner.get_params().keys()):
        raise InputError(f'`{unused[0]}` does not apply to `model="{model}"`')
    return learner.set_params(**settings)
