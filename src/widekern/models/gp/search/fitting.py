"""Choosing a Gaussian process's hyperparameters: the default kernel and priors, and the rows to search on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.kernels import Columns, Constant, Kernel, LonLat, Matern, SpaceTime
from widekern.kernels.classic import spreads
from widekern.kernels.globe import on_globe
from widekern.models.gp.inference.marginal import SHARE_FOR_FACTORS
from widekern.models.gp.protocols import LinearTimeMarginal, MarginalLikelihood
from widekern.models.gp.search import climbing
from widekern.models.gp.search.objective import hyperparameter_objective
from widekern.models.gp.search.sampling import sample_rows
from widekern.models.gp.search.space import Space
from widekern.models.gp.search.stages import Ascent, stage_rows, stages_of
from widekern.solvers.plan import DIRECT_ROWS

SEARCH_ROWS = 2500
_INPUT_COPIES = 2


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


def _matern(X: Array, nu: float) -> Matern:
    """Return a Matern with a length scale for each column, or one for all of an image's pixels."""
    features = X[0].size
    return Matern(spreads(X, np.ones(features) if X.ndim == 2 else 1.0) * features**0.5, nu)


def default_kernel(X: Array, nu: float = 2.5, lonlat: Sequence[int] = ()) -> Kernel:
    """Return a Matern times a constant. `lonlat` are two columns that share one length scale, on the globe."""
    if not lonlat:
        return Constant() * _matern(X, nu)
    others = [column for column in range(X.shape[1]) if column not in lonlat]
    length, columns = float(spreads(on_globe(X[:, lonlat]), 1.0)) * 3**0.5, [*lonlat, *others]
    kernel = LonLat(SpaceTime(length, _matern(X[:, others], nu).length_scale, nu) if others else Matern(length, nu))
    return Constant() * (kernel if columns == sorted(columns) else Columns(kernel, columns))


def lonlat_columns(lonlat: Any, X: Array, names: list[str]) -> list[int]:
    """Return the positions of the longitude and the latitude from the setting `lonlat`, or none if it is off."""
    if isinstance(lonlat, bool | np.bool_ | None):
        if not lonlat:
            return []
        lonlat = 0, 1
    given = np.asarray(lonlat)
    if given.ndim == 1 and set(given.tolist()) <= set(names):
        given = np.array([names.index(name) for name in given])
    is_pair = given.dtype.kind in "iu" and given.shape == (2,) and given[0] != given[1]
    if not (is_pair and X.ndim == 2 and 0 <= given.min() <= given.max() < X.shape[1]):
        raise InputError(
            f"`lonlat` must be True or the positions of a longitude and a latitude among the {X[0].size} features, "
            f"counted from 0, or their names in a data frame; got {lonlat!r}"
        )
    return list(map(int, given))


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


def _in_stages(
    marginal: MarginalLikelihood,
    kernel: Kernel,
    given: Mapping[str, Any],
    settings: SearchSettings,
    start: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Maximise a likelihood whose time is proportional to the rows."""
    with track("Fitting hyperparameters"):
        stages = stages_of(marginal, stage_rows(marginal, settings.random))
        ascent = Ascent(stages[0], kernel, given)
        if start is None:
            ascent.explore(settings.n_restarts, settings.random)
        else:
            ascent.start_from(start)
        return ascent.finish(stages if start is None else stages[-2:])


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
    searched = marginal if rows is None else marginal.subset(rows)
    objective = hyperparameter_objective(searched, kernel, given)
    space = objective.space
    if not (settings.optimize and space.size):
        return Hyperparameters(space.given, space, None)
    searched.check_size()
    if isinstance(searched, LinearTimeMarginal):
        values = _in_stages(searched, kernel, given, settings, start)
    else:
        values = climbing.maximise(objective, settings.n_restarts, settings.random, start, is_sample=rows is not None)
    return Hyperparameters(values, space, None if rows is None else len(rows))
