"""Leave-one-out predictions, and what is learned from them.

With A = K + ridge I and coefficients c = A^-1 y, the prediction for row i from all the other rows is
y_i - c_i / (A^-1)_ii. A small problem gives that diagonal exactly. For a large one it is estimated on a sample of rows,
within the one solve that the fit needs anyway.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from widekern._types import Array
from widekern.solvers.factor import add_to_diagonal, cholesky, inverse_factor

_MOST_PROBED_ROWS = 3000
_MOST_PROBES = 256
_FREE_WORK = 1e9  # entries of the kernel matrix times probes, that take no time to speak of
_ROWS_PER_PROBED_ROW = 150  # in one probe; the diagonal's relative error is about the inverse root of this
_BYTES_PER_ROW = 1000  # of the budget, for each probe; the solver's vectors take a small part of that
_STEEPEST = 100.0


def left_out_predictions(gram: Array, targets: Array, ridge: float) -> Array:
    """Return each row's prediction from all the others, exactly."""
    shifted = gram.copy()
    add_to_diagonal(shifted, ridge)
    root = inverse_factor(cholesky(shifted))
    coefficients = root.T @ (root @ targets.astype(root.dtype))
    return np.asarray(targets - coefficients / np.einsum("ij,ij->j", root, root)[:, None])


class Probes(NamedTuple):
    """Right-hand sides whose solutions show the diagonal of A^-1 in the first rows, which should be random ones.

    Each probe has a random sign in a few rows, and zeros elsewhere. The entries of A^-1 between two random rows are
    tiny beside its diagonal, so those rows hardly disturb each other. With a probe for each row the result is exact.
    """

    signs: Array
    columns: int

    @classmethod
    def for_rows(cls, n: int, budget: int, random: np.random.Generator) -> Self:
        """Choose probes that add little to the time and the memory of a solve with n rows."""
        wanted, rows_in_each = min(n, _MOST_PROBED_ROWS), max(n // _ROWS_PER_PROBED_ROW, 1)
        count = max(-(-wanted // rows_in_each), int(_FREE_WORK / n**2))
        count = min(count, _MOST_PROBES, n, max(budget // (_BYTES_PER_ROW * n), 1))
        probed = min(wanted, count * max(rows_in_each, 2))
        return cls(random.choice([-1.0, 1.0], probed), count)

    def _places(self) -> tuple[Array, Array]:
        rows = np.arange(len(self.signs))
        return rows, rows % self.columns

    def beside(self, targets: Array) -> Array:
        """Return the targets with the probes as further columns."""
        probes = np.zeros((len(targets), self.columns))
        probes[self._places()] = self.signs
        return np.hstack([targets, probes])

    def left_out_predictions(self, targets: Array, solution: Array, ridge: float) -> Array:
        """Return the first rows' predictions from all the others, given the solution for the result of `beside`."""
        n = len(self.signs)
        coefficients, probed = solution[:n, : -self.columns], solution[:, -self.columns :]
        diagonal = np.maximum(probed[self._places()] * self.signs, 1 / (1 + ridge))  # a bound, as k(x, x) <= 1
        return np.asarray(targets[:n] - coefficients / diagonal[:, None])


def calibrated(scores: Array, labels: Array) -> tuple[float, Array]:
    """Return the slope at which softmax(slope * scores) predicts the labels best, and each example's log loss.

    As in Platt scaling, the labels are softened by one example's worth, so that no sample can justify certainty.
    """
    doubt = 1 / (len(labels) + 2)
    own = (1 - doubt) * scores[np.arange(len(labels)), labels] + doubt * scores.mean(axis=1)

    def losses(slope: float) -> Array:
        return np.asarray(special.logsumexp(slope * scores, axis=1) - slope * own)

    best = optimize.minimize_scalar(lambda slope: losses(slope).mean(), bounds=(1e-3, _STEEPEST), method="bounded")
    return float(best.x), losses(best.x)
