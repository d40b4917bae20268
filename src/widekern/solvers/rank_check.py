"""Telling whether a low-rank fit has missed much that the whole kernel would have found.

What a fit leaves over should be noise. If the residuals of neighbouring rows agree, it is signal instead.
"""

import warnings

import numpy as np

from widekern._errors import FitWarning
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.jobs import itself
from widekern.kernels.operations import checked_diag
from widekern.solvers.problem import Problem, cross_job
from widekern.solvers.report import Report

_LEAST_UNEXPLAINED = 1e-3  # share of the kernel's trace; if the landmarks miss less, they are not to blame
_FEWEST_CHECKED, _MOST_CHECKED = 64, 200  # rows; in between, the check costs a third of a pass over the data
_STANDARD_ERRORS = 3  # by which the neighbours' agreement must exceed chance
_SAME_INPUT = 1e-9  # relative squared distance; copies of a row agree for another reason
_HELD_VECTORS = 12  # with a number for each row, that the model holds meanwhile
_TOLERATED, _TOLERATED_FOR_CLASSES = 0.02, 0.2  # a classifier needs only the order of its outputs to be right


def should_check_rank(report: Report) -> bool:
    """Tell whether a solver's approximation left out enough of the kernel for `missed_signal` to be worth its time."""
    return bool(report.converged and report.get("unexplained", 0) >= _LEAST_UNEXPLAINED)


def missed_signal(problem: Problem, targets: Array, residuals: Array, rank: int) -> float:
    """Estimate the share of the targets' variance that a fit left in its residuals, though it is not noise.

    It is the covariance between the residuals of some rows and those of their nearest neighbours, or 0 if chance
    could explain that. Both arrays have a row for each of the problem's rows, and a column for each output.
    """
    size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
    variance = float(np.var(targets / size, axis=0).sum())
    count = min(max(rank // 3, _FEWEST_CHECKED), _MOST_CHECKED)
    rows = np.random.default_rng(0).permutation(len(targets))[:count]
    neighbours = _nearest_neighbours(problem, rows)
    products = np.sum((residuals[rows] / size) * (residuals[neighbours] / size), axis=1) * (neighbours != rows)
    if not variance or products.sum() <= _STANDARD_ERRORS * np.linalg.norm(products):
        return 0.0
    return min(float(products.mean()) / variance, 1.0)


def _nearest_neighbours(problem: Problem, rows: Array) -> Array:
    """Return the nearest different input to each of these rows, in the kernel's metric, or else the row itself."""
    diagonal = checked_diag(problem.kernel, problem.X, np.float64)
    nearest, least = rows.copy(), np.full(len(rows), np.inf)
    held = _HELD_VECTORS * diagonal.nbytes
    job = cross_job(problem.kernel, problem.X[rows], problem.X, np.float64, problem.resources, held)

    def compare(tile: tiles.Tile, values: Array) -> None:
        own, others = tile
        sums = diagonal[rows[own], None] + diagonal[others]
        distances = sums - 2 * job.get(values)
        distances[distances <= _SAME_INPUT * sums] = np.inf
        closest = distances.min(axis=1)
        nearest[own] = np.where(closest < least[own], others.start + distances.argmin(axis=1), nearest[own])
        least[own] = np.minimum(closest, least[own])

    job.map(itself, tiles.all_tiles(len(rows), len(diagonal), job.grain), collect=compare)
    return nearest


def warn_if_rank_is_low(report: Report, *, classifies: bool = False) -> None:
    """Warn if the report's entry `missed_signal` is large."""
    if report.get("missed_signal", 0) > (_TOLERATED_FOR_CLASSES if classifies else _TOLERATED):
        warnings.warn(
            f"{report.n_landmarks:,} landmarks are too few for these data: they miss {report.unexplained:.1%} of the "
            f"kernel's trace, and the fit misses structure worth {report.missed_signal:.0%} of the variance of y. "
            'Raise `n_landmarks`, or use the whole kernel with `solver="iterative"`.',
            FitWarning,
            stacklevel=2,
        )
