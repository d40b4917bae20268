"""The kernel of straight lines and planes."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn
from widekern.kernels.classic import scales
from widekern.kernels.derivatives import Along, Slopes, directional
from widekern.kernels.gradients import Gradient, Wanted, like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import feature_variances, flat

_SLOPE_SPREAD = 2.5
_ORIGIN_SPREAD = 2.0  # in standard deviations of the inputs


class Linear(BuiltIn):
    """The kernel sum_k slope_variance_k (x_k - origin_k) (y_k - origin_k). Its functions are lines, or planes.

    By default it is x.y. Multiplying another kernel by it makes that kernel's functions grow away from the origin.

    Parameters
    ----------
    slope_variance : float or array-like of shape (n_features,), default=1.0
        The variance of the slope, shared or one for each feature.
    origin : float or array-like of shape (n_features,), default=0.0
        The point at which every function is 0. A Gaussian process fits it too, so that inputs such as calendar years
        need no centring. Add a constant to the kernel for a free intercept.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Linear(origin=2000.0)([[2001.0], [2003.0]])
    array([[1., 3.],
           [3., 9.]])
    """

    hyperparameters: ClassVar[dict[str, str]] = {"slope_variance": "positive", "origin": "signed"}  # type: ignore[misc]

    def __init__(self, slope_variance: ArrayLike = 1.0, origin: ArrayLike = 0.0) -> None:
        self.slope_variance = slope_variance
        self.origin = origin
        self.validate_arguments()

    def validate_arguments(self) -> None:
        scales("slope_variance", self.slope_variance)
        if finite_array("origin", self.origin).ndim > 1:
            raise InputError(f"origin must be a number, or a vector of them; got {self.origin!r}")

    def _shifted(self, X: Array) -> Array:
        if np.size(self.origin) not in (1, X[0].size):
            raise InputError(f"origin has {np.size(self.origin)} entries, but the inputs have {X[0].size} features")
        return flat(X) - np.atleast_1d(np.asarray(self.origin, float))

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        weighted = self._shifted(X) * self.slope_variance
        np.matmul(weighted.astype(out.dtype), self._shifted(Y).astype(out.dtype).T, out=out)

    def unchecked_diag(self, X: Array) -> Array:
        return np.sum(scales("slope_variance", self.slope_variance, X) * self._shifted(X) ** 2, axis=1)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        U, V = self._shifted(X), self._shifted(Y)
        pulls = weights @ V
        by_x, by_y = pulls * self.slope_variance, weights.T @ U * self.slope_variance
        parameters = {
            "slope_variance": like(self.slope_variance, np.sum(U * pulls, axis=0)),
            "origin": like(self.origin, -by_x.sum(axis=0) - by_y.sum(axis=0)),
        }
        return Gradient(parameters, by_x.reshape(X.shape), by_y.reshape(Y.shape))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        means = flat(X).mean(axis=0, dtype=np.float64)
        origin = means if np.size(self.origin) > 1 else means.mean()
        squares = feature_variances(X) + (means - origin) ** 2
        squares = np.where(squares > 0, squares, 1.0)
        slope_variance = (variance or 1.0) / (
            len(means) * squares if np.size(self.slope_variance) > 1 else squares.sum()
        )
        return {
            "slope_variance": Guess(slope_variance, _SLOPE_SPREAD),
            "origin": Guess(origin, _ORIGIN_SPREAD * float(squares.max()) ** 0.5, positive=False, off_at_zero=False),
        }


@directional.register
def _of_linear(kernel: Linear, x: Along, y: Along) -> Slopes:
    left, right = ((kernel._shifted(along.rows), along.directions) for along in (x, y))
    return Slopes(*((a * kernel.slope_variance) @ b.T for b in right for a in left))
