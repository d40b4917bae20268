"""Choosing the ridge by exact leave-one-out error."""

import math

import numpy as np
from scipy.linalg import eigh

from widekern._progress import track
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.solvers.plan import float32_ridge

RIDGES = np.logspace(-9, 3, 97)
"""The candidates, relative to the mean of the diagonal."""
LARGE_JOB_RIDGE = 1e-4
"""Smaller ridges slow the iterative solver and rule out float32, so a large job needs evidence to use one."""

_SAMPLE_ROWS = 2000
_CLEAR_GAIN = 0.01
_MATRICES = 3  # the eigenvectors, and LAPACK's work space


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


def choose_ridge(fill: tiles.Fill, X: Array, targets: Array, budget: int, *, all_rows: bool) -> float:
    """The candidate with the least leave-one-out error, on all rows or on a random sample of them.

    The best ridge is a ratio of noise to signal, so it carries over from a sample to the whole.
    """
    n = count = len(X)
    if not all_rows:
        count = min(n, _SAMPLE_ROWS, max(math.isqrt(budget // (16 * _MATRICES)), 2))
    held = bytes_needed(count, targets.shape[1])
    require(held, budget, f"leave-one-out on {count:,} rows", "give the ridge as a number")
    rows = np.random.default_rng(0).permutation(n)[:count] if count < n else slice(None)
    sample = X[rows].astype(np.float64, copy=False)
    with track("Choosing the ridge"):
        gram = tiles.symmetric_matrix(fill, sample, tiles.choose_edge(sample, count, np.float64, budget, 8 * count**2))
        errors = squared_errors(gram, targets[rows] / (np.abs(targets).max() or 1.0), RIDGES)
    best = int(np.argmin(errors))
    usual = int(np.searchsorted(RIDGES, 0.99 * max(LARGE_JOB_RIDGE, float32_ridge(n))))
    if count < n and errors[usual] <= (1 + _CLEAR_GAIN) * errors[best]:
        best = usual
    return float(f"{RIDGES[best]:.3g}")
