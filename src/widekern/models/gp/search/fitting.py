"""Choosing a Gaussian process's hyperparameters: the default kernel and priors, and the rows to search on."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Constant, Kernel, Matern
from widekern.kernels.classic import spreads
from widekern.kernels.nesting import nested
from widekern.kernels.operations import checked_diag, hyperparameter_values, suggested_priors, with_hyperparameters
from widekern.kernels.parameters import Guess
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.marginal import SHARE_FOR_FACTORS
from widekern.models.gp.protocols import LinearTimeMarginal, MarginalLikelihood
from widekern.models.gp.search import climbing
from widekern.models.gp.search.objective import Objective
from widekern.models.gp.search.sampling import sample_rows
from widekern.models.gp.search.space import POOLED, Space
from widekern.solvers.plan import DIRECT_ROWS

SEARCH_ROWS = 2500
_INPUT_COPIES = 2
_DEFAULT_SCALES = "kernel__k2__length_scale"


class SearchSettings(NamedTuple):
    """How the estimator was asked to search."""

    optimize: bool
    n_restarts: int
    random: np.random.RandomState
    search_rows: int | str
    all_rows: bool
    """Whether the user named the exact solver, and so expects the search to use every row."""


class Hyperparameters(NamedTuple):
    """The outcome of a search."""

    values: dict[str, Any]
    space: Space
    searched_rows: int | None
    """How many rows the search used, if that was not all of them."""


def default_kernel(X: Array) -> Kernel:
    """Return Matern 5/2 times a constant, with a length scale for each column, or one for all of an image's pixels."""
    features = X[0].size
    return Constant() * Matern(spreads(X, np.ones(features) if X.ndim == 2 else 1.0) * features**0.5)


def _kernel_priors(kernel: Kernel, data: TrainingData, variance: float) -> dict[str, Guess]:
    """Suggest priors under which the measurements have about this variance."""
    if data.operator is None:
        return suggested_priors(kernel, data.X, variance)
    # An operator may barely see the part of the grid where the kernel is largest, so size the kernel by what it sees.
    reach = np.abs(data.operator[data.measured])
    on_grid = variance / (float(np.mean(reach.sum(axis=1) ** 2)) or 1.0)
    centres = {name: guess.centre for name, guess in suggested_priors(kernel, data.X, on_grid).items()}
    diagonal = checked_diag(with_hyperparameters(kernel, centres), data.X, np.float64)
    seen = float(np.mean((reach @ np.sqrt(diagonal)) ** 2))
    return suggested_priors(kernel, data.X, variance * diagonal.mean() / seen if seen else on_grid)


def hyperparameter_objective(marginal: MarginalLikelihood, kernel: Kernel, given: Mapping[str, Any]) -> Objective:
    """Return the likelihood as a function of the free hyperparameters.

    `given` holds the estimator's `kernel` (None for the default), `priors` and `fixed` as they were at the fit.
    """
    data = marginal.data
    checked_diag(kernel, data.X, np.float64)
    variance = float(np.mean(data.residuals[data.measured] ** 2)) or 1.0
    guesses = nested("kernel", _kernel_priors(kernel, data, variance))
    stated, own_guesses = marginal.likelihood.parameters(variance)
    values = nested("kernel", hyperparameter_values(kernel))
    values |= {name: own_guesses[name].centre if value is None else value for name, value in stated.items()}
    priors = given["priors"] or {}
    if given["kernel"] is None and isinstance(priors, Mapping):
        priors = {_DEFAULT_SCALES: POOLED, **priors}
    space = Space(values, guesses | own_guesses, priors, given["fixed"])
    for name, value in stated.items():
        if value is None and name not in (free.name for free in space.free):
            raise InputError(f'to fix {name}, give it as a number rather than "auto"')
    return Objective(marginal, kernel, space)


def _searched_rows(marginal: MarginalLikelihood, settings: SearchSettings) -> Array | None:
    """Choose a sample of the rows, or None for all of them."""
    data, budget = marginal.data, marginal.resources.budget
    n, room = len(data.residuals), SHARE_FOR_FACTORS * budget
    if settings.search_rows != "auto":
        check_integer('search_rows, unless it is "auto",', settings.search_rows, 2)
        count = int(settings.search_rows)
        if count < n and data.operator is not None:
            raise InputError("with an operator or constraints, search_rows cannot leave rows out")
    elif (
        isinstance(marginal, LinearTimeMarginal)
        or settings.all_rows
        or not data.is_plain
        or (n <= DIRECT_ROWS and marginal.bytes_needed <= room)
    ):
        count = n
    else:
        by_inputs = (budget - room) / (8 * _INPUT_COPIES * data.X[0].size)
        count = max(int(min(SEARCH_ROWS, n * math.sqrt(room / marginal.bytes_needed), by_inputs)), 2)
    return sample_rows(data.X, data.residuals, count, settings.random) if count < n else None


def fit_hyperparameters(
    marginal: MarginalLikelihood,
    kernel: Kernel,
    given: Mapping[str, Any],
    settings: SearchSettings,
    start: Mapping[str, Any] | None = None,
) -> Hyperparameters:
    """Maximise the marginal likelihood. With a `start`, the values of an earlier round, only that is climbed."""
    check_integer("n_restarts", settings.n_restarts, 0)
    rows = _searched_rows(marginal, settings)
    objective = hyperparameter_objective(marginal if rows is None else marginal.subset(rows), kernel, given)
    space = objective.space
    if not (settings.optimize and space.size):
        return Hyperparameters(space.given, space, None)
    objective.marginal.check_size()
    values = climbing.maximise(objective, settings.n_restarts, settings.random, start, is_sample=rows is not None)
    return Hyperparameters(values, space, None if rows is None else len(rows))
