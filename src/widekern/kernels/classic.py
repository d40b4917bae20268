"""The classic kernels: squared exponential, Matern, Brownian and polynomial."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from widekern._checks import check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import radial
from widekern.compute.dense import squared_norms
from widekern.kernels.base import BuiltIn
from widekern.kernels.gradients import Gradient, Wanted, like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import feature_variances, flat

_MAX_SMOOTHNESS = 30  # beyond this, Bessel's function overflows at distances that matter
_LONG_SPAN = 1e4  # length scales; the rounding error of a gradient grows with the square of this
_MATERN_PROFILES = {
    0.5: radial.MATERN_1,
    1.5: radial.MATERN_3,
    2.5: radial.MATERN_5,
    math.inf: radial.GAUSSIAN,
}


def scales(name: str, value: ArrayLike, X: Array | None = None) -> Array:
    """Return a positive scale as an array. Given X, it must be shared or have one entry for each feature."""
    array = finite_array(name, value)
    if array.ndim > 1 or array.min() <= 0:
        raise InputError(f"{name} must be a number above 0, or a vector of them; got {value!r}")
    if X is not None and array.size not in (1, X[0].size):
        raise InputError(f"{name} has {array.size} entries, but the inputs have {X[0].size} features")
    return array


def spreads(X: Array, like_scale: ArrayLike) -> Any:
    """Return each feature's standard deviation, or for a shared scale their root mean square. Constants count as 1."""
    variances = feature_variances(X)
    if scales("length_scale", like_scale, X).size == 1:
        return np.full(np.shape(like_scale), np.sqrt(variances.mean()) or 1.0)[()]
    return np.sqrt(np.where(variances > 0, variances, 1.0))


class Radial(BuiltIn):
    """A function of the distance |(x - y) / length_scale| that is 1 at zero."""

    hyperparameters = ("length_scale",)
    length_scale: ArrayLike

    def _profile(self, X: Array, Y: Array, out: Array, *, slope: bool) -> None:
        """Write the kernel, or its derivative by the squared distance, into `out`."""
        radial.fill(out, X, Y, np.asarray(self.length_scale, float), self._kind(), slope=slope)

    def validate_arguments(self) -> None:
        scales("length_scale", self.length_scale)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self._profile(flat(X), flat(Y), out, slope=False)

    def _kind(self) -> int:
        """Return the compiled engine's number for this profile, or that for the squared distance if it has none."""
        return radial.GAUSSIAN

    def unchecked_diag(self, X: Array) -> Array:
        scales("length_scale", self.length_scale, X)
        return np.ones(len(X))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        scale, slopes = np.asarray(self.length_scale, float), slopes_by_square(self, flat(X), flat(Y))
        slopes *= weights
        U, V = radial.centred(flat(X), flat(Y), scale)
        by_u = 2 * (slopes.sum(axis=1)[:, None] * U - slopes @ V)
        by_v = 2 * (slopes.sum(axis=0)[:, None] * V - slopes.T @ U)
        by_scale = -((by_u * U).sum(axis=0) + (by_v * V).sum(axis=0)) / scale
        # Those products cancel in a feature that spans very many length scales, so its differences are taken directly.
        spans = np.maximum(np.abs(U).max(axis=0), np.abs(V).max(axis=0))
        for feature in np.flatnonzero(spans > _LONG_SPAN):
            length = np.broadcast_to(scale, spans.shape)[feature]
            gaps = (flat(X)[:, feature, None] - flat(Y)[:, feature]) / length
            pulls = 2 * slopes * gaps
            by_u[:, feature], by_v[:, feature] = pulls.sum(axis=1), -pulls.sum(axis=0)
            by_scale[feature] = -np.vdot(pulls, gaps) / length
        return Gradient(
            {"length_scale": like(scale, by_scale)}, (by_u / scale).reshape(X.shape), (by_v / scale).reshape(Y.shape)
        )

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"length_scale": Guess(spreads(X, self.length_scale) * X[0].size ** 0.5, is_length=True, inputs=flat(X))}


def slopes_by_square(kernel: Radial, X: Array, Y: Array) -> Array:
    """Return the derivative of each entry by its squared scaled distance, in the precision of the flat rows."""
    slopes = np.empty((len(X), len(Y)), X.dtype)
    kernel._profile(X, Y, slopes, slope=True)
    return slopes


class RBF(Radial):
    """The squared exponential kernel, exp(-r^2 / 2) with r = |(x - y) / length_scale|. Its functions are very smooth.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The distance over which a function varies, shared or one for each feature.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.RBF(2.0)([[0.0], [2.0]]).round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])
    """

    def __init__(self, length_scale: ArrayLike = 1.0) -> None:
        self.length_scale = length_scale
        self.validate_arguments()


class Matern(Radial):
    """The Matern kernel in the distance |(x - y) / length_scale|. Its functions are rougher than those of `RBF`.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The distance over which a function varies, shared or one for each feature.
    nu : float, default=2.5
        The smoothness, which is not fitted. The values 0.5, 1.5, 2.5 and infinity (`RBF`) run in the compiled engine.
        Others, up to 30, need Bessel's function and are far slower.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Matern(nu=0.5)([[0.0]], [[1.0], [2.0]]).round(3)
    array([[0.368, 0.135]])
    """

    def __init__(self, length_scale: ArrayLike = 1.0, nu: float = 2.5) -> None:
        self.length_scale = length_scale
        self.nu = nu
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        check_positive("nu", self.nu, infinite=True)
        if _MAX_SMOOTHNESS < self.nu < math.inf:
            raise InputError(f"nu must be at most {_MAX_SMOOTHNESS}, or infinite; got {self.nu}")

    def _kind(self) -> int:
        return _MATERN_PROFILES.get(self.nu, radial.SQUARED_DISTANCE)

    def _profile(self, X: Array, Y: Array, out: Array, *, slope: bool) -> None:
        super()._profile(X, Y, out, slope=slope)
        if self._kind() == radial.SQUARED_DISTANCE:
            z = np.sqrt(2 * self.nu * np.minimum(out, 1e8, dtype=np.float64))
            order, factor = (self.nu - 1, -self.nu) if slope else (self.nu, 1.0)
            with np.errstate(all="ignore"):
                values = factor * 2 ** (1 - self.nu) / special.gamma(self.nu) * z**order * special.kv(order, z)
            out[...] = np.where(np.isfinite(values), values, 0.0 if slope else 1.0)


class Brownian(BuiltIn):
    """The kernel of Brownian motion, min(x, y). With several features it is the product over them.

    The motion starts at 0, so inputs cannot be negative.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Brownian()([[1.0], [3.0]])
    array([[1., 1.],
           [1., 3.]])
    """

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 1
        for x, y in zip(flat(X).T, flat(Y).T, strict=True):
            out *= np.minimum.outer(x, y)

    def unchecked_diag(self, X: Array) -> Array:
        if X.min() < 0:
            raise InputError(f"Brownian motion starts at 0, so its inputs cannot be negative; got {X.min():g}")
        return flat(X).prod(axis=1, dtype=np.float64)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        gradient = Gradient({}, np.zeros_like(X), np.zeros_like(Y))
        for k in range(X[0].size if wanted.inputs else 0):
            others = np.empty_like(weights)
            self.fill_tile(np.delete(flat(X), k, axis=1), np.delete(flat(Y), k, axis=1), others)
            x_is_less = np.heaviside(flat(Y)[:, k] - flat(X)[:, k, None], 0.5)
            flat(gradient.x)[:, k] = (weights * others * x_is_less).sum(axis=1)
            flat(gradient.y)[:, k] = (weights * others * (1 - x_is_less)).sum(axis=0)
        return gradient


class Polynomial(BuiltIn):
    """The kernel of polynomials, (x.y + offset)^degree. It works best on inputs that are centred on 0.

    Parameters
    ----------
    degree : int, default=2
        The highest power of the inputs.
    offset : float, default=1.0
        The weight of the lower powers. At 0 they are absent, and the offset is not fitted.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Polynomial(degree=2)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[144.]])
    """

    hyperparameters = ("offset",)

    def __init__(self, degree: int = 2, offset: float = 1.0) -> None:
        self.degree = degree
        self.offset = offset
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_integer("degree", self.degree, 1)
        check_positive("offset", self.offset, zero=True)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        np.matmul(flat(X), flat(Y).T, out=out)
        out += float(self.offset)
        out **= int(self.degree)

    def unchecked_diag(self, X: Array) -> Array:
        return (squared_norms(flat(X)) + self.offset) ** self.degree

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        slopes = weights * self.degree * (flat(X) @ flat(Y).T + self.offset) ** (self.degree - 1)
        return Gradient(
            {"offset": slopes.sum()}, (slopes @ flat(Y)).reshape(X.shape), (slopes.T @ flat(X)).reshape(Y.shape)
        )

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"offset": Guess(squared_norms(flat(X)).mean() or 1.0)}
