"""Choosing the ridge by exact leave-one-out error."""

import math

import numpy as np
from scipy.linalg import eigh

from widekern._progress import track
from widekern._types import Array
from widekern.gram.memory import require
from widekern.kernels.operations import (
    kernel_matrix,
)
from widekern.solvers.plan import float32_ridge
from widekern.solvers.problem import Problem

RIDGES = np.array([float(f"{ridge:.3g}") for ridge in np.logspace(-9, 3, 97)])
"""The candidates, relative to the mean of the diagonal."""
LARGE_JOB_RIDGE = 1e-4
"""Smaller ridges slow the iterative solver and rule out float32, so a large job needs evidence to use one."""

_SAMPLE_ROWS = 2000
_CLEAR_GAIN = 0.01
_MATRICES = 4  # the Gram matrix, its eigenvectors, and LAPACK's work space


def bytes_needed(n: int, outputs: int) -> int:
    return 8 * n * (_MATRICES * n + 4 * max(outputs, len(RIDGES)))


def squared_errors(gram: Array, targets: Array, ridges: Array) -> Array:
    """The mean squared leave-one-out error at each relative ridge. Overwrites `gram`.

    With G = (K + ridge)^-1, leaving out row i gives the error (G y)_i / G_ii. One eigendecomposition of K
    gives G for every ridge.
    """
    gram /= np.trace(gram) / len(gram) or 1.0
    values, vectors = eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")
    inverses = 1 / (np.maximum(values, 0)[:, None] + ridges)
    weights = (np.square(vectors) @ inverses) ** -2
    total = np.zeros(len(ridges))
    for target in (vectors.T @ targets).T:
        total += np.einsum("ij,ij->j", np.square(vectors @ (inverses * target[:, None])), weights)
    return total / targets.size


def _errors(problem: Problem, targets: Array) -> Array:
    with track("Choosing the ridge"):
        gram = kernel_matrix(problem.kernel, problem.X.astype(np.float64, copy=False), None, problem.resources)
        return squared_errors(gram, targets / (np.abs(targets).max() or 1.0), RIDGES)


def best_ridge(problem: Problem, targets: Array) -> float:
    """The candidate with the least leave-one-out error."""
    return float(RIDGES[np.argmin(_errors(problem, targets))])


def ridge_from_sample(problem: Problem, targets: Array) -> float:
    """A ridge for a large job. The best ridge is a ratio of noise to signal, so it carries over from a sample."""
    n, budget = len(targets), problem.resources.budget
    count = min(n, _SAMPLE_ROWS, max(math.isqrt(budget // (16 * _MATRICES)), 2))
    require(bytes_needed(count, targets.shape[1]), budget, "choosing the ridge", "give the ridge as a number")
    rows = np.random.default_rng(0).permutation(n)[:count]
    errors = _errors(problem.rows(rows), targets[rows])
    usual = np.searchsorted(RIDGES, max(LARGE_JOB_RIDGE, float32_ridge(n)))
    return float(RIDGES[usual if errors[usual] <= (1 + _CLEAR_GAIN) * errors.min() else errors.argmin()])
