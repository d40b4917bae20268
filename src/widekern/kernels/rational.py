"""The rational quadratic kernel, whose functions vary on many scales at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_positive
from widekern._types import Array
from widekern.compute import radial
from widekern.kernels.classic import Radial
from widekern.kernels.derivatives import Along, Slopes, directional, of_function, of_squared_distance
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat

_ALPHA_SPREAD = 1.5


class RationalQuadratic(Radial):
    """The kernel (1 + r^2 / (2 alpha))^-alpha, with r = |(x - y) / length_scale|: a mixture of `RBF` kernels.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The typical distance over which a function varies, shared or one for each feature.
    alpha : float, default=1.0
        How alike the mixture's length scales are. A small value mixes many, and a large one approaches `RBF`.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.RationalQuadratic(alpha=0.5)([[0.0]], [[1.0], [10.0]]).round(3)
    array([[0.707, 0.1  ]])
    """

    hyperparameters = ("length_scale", "alpha")  # type: ignore[assignment]

    def __init__(self, length_scale: ArrayLike = 1.0, alpha: float = 1.0) -> None:
        self.length_scale = length_scale
        self.alpha = alpha
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        check_positive("alpha", self.alpha)

    def _log_base(self, X: Array, Y: Array, out: Array) -> None:
        """Write log(1 + r^2 / (2 alpha)) into `out`."""
        radial.fill(out, X, Y, np.asarray(self.length_scale, float), radial.SQUARED_DISTANCE)
        out /= 2 * float(self.alpha)
        np.log1p(out, out=out)

    def _profile(self, X: Array, Y: Array, out: Array, *, slope: bool) -> None:
        self._log_base(X, Y, out)
        out *= -float(self.alpha + 1 if slope else self.alpha)
        np.exp(out, out=out)
        if slope:
            out *= -0.5

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        gradient = super().weighted_gradient(X, Y, weights, wanted)
        if "alpha" in wanted:
            log_base = np.empty(weights.shape)
            self._log_base(flat(X), flat(Y), log_base)
            by_alpha = -np.exp(-self.alpha * log_base) * (log_base + np.expm1(-log_base))
            gradient.parameters["alpha"] = np.vdot(weights, by_alpha)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return super().suggest_priors(X, variance) | {"alpha": Guess(1.0, _ALPHA_SPREAD)}


@directional.register
def _of_rational_quadratic(kernel: RationalQuadratic, x: Along, y: Along) -> Slopes:
    square, alpha = of_squared_distance(x, y, kernel.length_scale), kernel.alpha
    base = 1 + square.value / (2 * alpha)
    value = np.exp(-alpha * np.log1p(square.value / (2 * alpha)))
    return of_function(value, -value / (2 * base), value * (alpha + 1) / (4 * alpha * base**2), square)
