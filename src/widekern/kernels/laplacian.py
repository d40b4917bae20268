"""The kernel of the Manhattan distance."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from widekern._types import Array
from widekern.compute import manhattan
from widekern.kernels.base import BuiltIn
from widekern.kernels.classic import scales, spreads
from widekern.kernels.gradients import Gradient, Wanted, like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat


class Laplacian(BuiltIn):
    """The L1 Laplace kernel, exp(-sum_k |x_k - y_k| / length_scale_k).

    It is the chance that two rows share a leaf of a random tree that cuts along the axes, so it suits tables, whose
    columns act by themselves and at thresholds. `Matern` with ``nu=0.5`` has the Euclidean distance instead.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The mean distance between cuts, shared or one for each feature.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Laplacian([1.0, 2.0])([[0.0, 0.0]], [[1.0, 0.0], [1.0, 2.0]]).round(3)
    array([[0.368, 0.135]])
    """

    hyperparameters = ("length_scale",)

    def __init__(self, length_scale: ArrayLike = 1.0) -> None:
        self.length_scale = length_scale
        self.validate_arguments()

    def validate_arguments(self) -> None:
        scales("length_scale", self.length_scale)

    def _rates(self, X: Array) -> Array:
        rates = np.ones(X[0].size) / np.asarray(self.length_scale, float)
        return np.asarray(np.minimum(rates, np.finfo(X.dtype).max), X.dtype)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        manhattan.fill(out, flat(X), flat(Y), self._rates(X))

    def unchecked_diag(self, X: Array) -> Array:
        scales("length_scale", self.length_scale, X)
        return np.ones(len(X))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        U, V, rates, weighted = flat(X), flat(Y), self._rates(X), np.empty(weights.shape)
        self.fill_tile(X, Y, weighted)
        weighted *= weights
        by_x = manhattan.pulls(V, U, np.ascontiguousarray(weighted.T)) * rates
        by_y = manhattan.pulls(U, V, weighted) * rates
        centre = V.mean(axis=0)
        by_scale = -((by_x * (U - centre)).sum(axis=0) + (by_y * (V - centre)).sum(axis=0)) * rates
        return Gradient(
            {"length_scale": like(self.length_scale, by_scale)}, by_x.reshape(X.shape), by_y.reshape(Y.shape)
        )

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"length_scale": Guess(spreads(X, self.length_scale) * X[0].size, is_length=True, inputs=flat(X))}
