"""Exact leave-one-out errors of kernel ridge regression, for many ridges at the price of one."""

import numpy as np
from scipy.linalg import eigh

from widekern._types import Array

RIDGES = np.array([float(f"{ridge:.3g}") for ridge in np.logspace(-9, 3, 97)])
"""The candidates, relative to the mean of the diagonal."""
MATRICES = 4
"""The n x n matrices that are held at once: the Gram matrix, its eigenvectors, and LAPACK's work space."""


def bytes_needed(n: int, outputs: int) -> int:
    """Return the memory that `LeaveOneOut` needs for n rows."""
    return 8 * n * (MATRICES * n + 4 * max(outputs, len(RIDGES)))


class LeaveOneOut:
    """The errors that ridge regression makes at each row when that row is left out.

    With G = (K + ridge)^-1, the fit to all rows misses row i by ridge (G y)_i, and the row's leverage is
    h = 1 - ridge G_ii. Taking away a share s of the row's weight divides that miss by 1 - s h. Weights enter as
    their square roots on both sides of K, and one eigendecomposition gives G for every ridge.

    `gram` is overwritten. `shares` says how much of each row's weight is left out.
    """

    def __init__(self, gram: Array, targets: Array, weights: Array | float = 1.0, shares: Array | float = 1.0) -> None:
        n = len(gram)
        self._roots = np.sqrt(np.broadcast_to(weights, n))[:, None]
        self._shares = np.broadcast_to(shares, n)[:, None]
        self._total_weight = float(np.sum(self._roots**2))
        gram *= self._roots
        gram *= self._roots.T
        gram /= np.trace(gram) / self._total_weight or 1.0
        values, self._vectors = eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")
        self._values = np.maximum(values, 0)[:, None]
        self._rotated_targets = self._vectors.T @ (self._roots * targets)

    def _filters(self, ridges: Array | float) -> tuple[Array, Array]:
        """Return the eigenvalues of ridge G, and 1 - s h for each row. Both have a column for each ridge."""
        shrinkages = ridges / (self._values + ridges)
        return shrinkages, 1 - self._shares + self._shares * (np.square(self._vectors) @ shrinkages)

    def squared_errors(self, ridges: Array) -> Array:
        """Return the weighted mean of the squared errors at each relative ridge."""
        shrinkages, divisors = self._filters(ridges)
        total = np.zeros(len(ridges))
        for target in self._rotated_targets.T:
            total += np.square(self._vectors @ (shrinkages * target[:, None]) / divisors).sum(axis=0)
        return total / (self._total_weight * self._rotated_targets.shape[1])

    def residuals(self, ridge: float) -> Array:
        """Return each target less its prediction from the other rows, at one relative ridge."""
        shrinkages, divisors = self._filters(ridge)
        return self._vectors @ (shrinkages * self._rotated_targets) / (divisors * self._roots)


def squared_errors(gram: Array, targets: Array, ridges: Array) -> Array:
    """Return the mean squared leave-one-out error at each relative ridge, for equal weights. Overwrites `gram`."""
    return LeaveOneOut(gram, targets).squared_errors(ridges)
