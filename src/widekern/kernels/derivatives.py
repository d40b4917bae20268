"""The covariances between a function and its derivatives.

Each row carries a direction, and `directional` differentiates a kernel along the directions of its two arguments. Sums,
products and maps of the inputs then follow from the chain rule. A kernel with no formula here, such as a network's or a
user's, is differentiated numerically.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.algebra import Constant, Product, Sum
from widekern.kernels.base import BuiltIn, Kernel
from widekern.kernels.classic import RBF, Matern, Polynomial, Radial
from widekern.kernels.envelope import Envelope
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, like, warn_of_differences
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, hyperparameter_values, suggested_priors
from widekern.kernels.wrappers import Mapped

_ROWS_AT_A_TIME = 64
_TRIAL_STEPS = 10.0 ** np.arange(-12, 13)
_SMALL_CHANGE = 1e-8  # the share of its variance by which the function may change over a step
_ROUGH = 1.2  # the growth of a difference quotient's variance, on halving the step, that no derivative allows
_NO_FORMULA = "the covariance of its slopes has no formula for the derivative by its hyperparameters"


class Along(NamedTuple):
    """Rows, each with a direction in which to differentiate. A direction may be zero."""

    rows: Array
    directions: Array


class Slopes(NamedTuple):
    """A tile of a kernel, its derivatives along each argument's directions, and its derivative along both."""

    value: Any
    first: Any
    second: Any
    both: Any

    def times(self, other: Slopes) -> Slopes:
        """Apply the product rule."""
        return Slopes(
            self.value * other.value,
            self.first * other.value + self.value * other.first,
            self.second * other.value + self.value * other.second,
            self.both * other.value + self.first * other.second + self.second * other.first + self.value * other.both,
        )

    def back_through(self, factor: Slopes) -> Slopes:
        """Turn these weights of a product's parts into those of one factor's, given the other factor."""
        return Slopes(*Slopes(*self[::-1]).times(factor)[::-1])


def too_rough(kernel: Kernel) -> InputError:
    """Return the error for a kernel whose functions have no derivative."""
    return InputError(
        f"{kernel!r} is too rough to differentiate: its functions are continuous at best. Use a smoother kernel, such "
        "as Matern with nu above 1, or RBF."
    )


@singledispatch
def directional(kernel: Kernel, x: Along, y: Along) -> Slopes:
    """Differentiate a kernel along the directions of both arguments. By default this takes central differences."""
    first, second = (_step(kernel, along) for along in (x, y))
    if kernel._warns_of_differences:
        warn_of_differences(kernel, "the covariance of a function's slopes needs its second derivatives")

    def moved(ahead: int, other_ahead: int) -> Array:
        return kernel_tile(kernel, x.rows + ahead * first * x.directions, y.rows + other_ahead * second * y.directions)

    return Slopes(
        moved(0, 0),
        (moved(1, 0) - moved(-1, 0)) / (2 * first),
        (moved(0, 1) - moved(0, -1)) / (2 * second.T),
        (moved(1, 1) - moved(1, -1) - moved(-1, 1) + moved(-1, -1)) / (4 * first * second.T),
    )


def _step(kernel: Kernel, along: Along) -> Array:
    """Choose each row's step, as the longest over which the function barely changes. Refuse a rough kernel."""

    def change(steps: Array) -> Array:
        """Return the variance of f(x + step) - f(x - step), relative to that of f."""
        shares = []
        for start in range(0, len(steps), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            ahead, behind = (along.rows[part] + sign * steps[part] * along.directions[part] for sign in (1, -1))
            variances = kernel.unchecked_diag(ahead) + kernel.unchecked_diag(behind)
            shares.append(
                1 - 2 * np.diagonal(kernel_tile(kernel, ahead, behind)) / np.where(variances > 0, variances, np.nan)
            )
        return np.nan_to_num(np.concatenate(shares))[:, None]

    moves = along.directions.any(axis=1, keepdims=True)
    steps, growing = np.where(moves, _TRIAL_STEPS[0], 1.0), moves
    for trial in _TRIAL_STEPS[1:]:
        if not growing.any():
            break
        growing = growing & (change(np.where(growing, trial, 0.0)) < _SMALL_CHANGE)
        steps = np.where(growing, trial, steps)
    # Over twice the step, a function with a derivative changes by four times the variance.
    near, far = change(10 * steps * moves), change(20 * steps * moves)
    if np.any((near > _SMALL_CHANGE / 2) & (4 * near > _ROUGH * far)):
        raise too_rough(kernel)
    return steps


@directional.register
def _of_constant(kernel: Constant, x: Along, y: Along) -> Slopes:
    return Slopes(float(kernel.value), 0.0, 0.0, 0.0)


@directional.register
def _of_sum(kernel: Sum, x: Along, y: Along) -> Slopes:
    return Slopes(*map(np.add, directional(kernel.k1, x, y), directional(kernel.k2, x, y)))


@directional.register
def _of_product(kernel: Product, x: Along, y: Along) -> Slopes:
    return directional(kernel.k1, x, y).times(directional(kernel.k2, x, y))


def _pushed(kernel: Mapped, along: Along) -> Along:
    """Map some rows and their directions."""
    mapped = kernel._mapped(along.rows)
    units = (np.broadcast_to(unit, mapped.shape) for unit in np.eye(mapped.shape[1]))
    directions = [np.sum(kernel._pull_back(along.rows, unit)[1] * along.directions, axis=1) for unit in units]
    return Along(mapped, np.column_stack(directions))


@directional.register
def _of_mapped(kernel: Mapped, x: Along, y: Along) -> Slopes:
    return directional(kernel._inner(), _pushed(kernel, x), _pushed(kernel, y))


@directional.register
def _of_envelope(kernel: Envelope, x: Along, y: Along) -> Slopes:
    left, right = kernel._envelope(x.rows), kernel._envelope(y.rows)
    left_slope, right_slope = (np.sum(kernel._by_rows(rows, np.ones(len(rows))) * way, axis=1) for rows, way in (x, y))
    pairs = (left, right), (left_slope, right), (left, right_slope), (left_slope, right_slope)
    return directional(kernel.kernel, x, y).times(Slopes(*(np.outer(*pair) for pair in pairs)))


def of_function(value: Any, slope: Any, curvature: Any, inner: Slopes) -> Slopes:
    """Apply the chain rule to a function of a kernel, given that function and its first two derivatives."""
    both = slope * inner.both + curvature * inner.first * inner.second
    return Slopes(value, slope * inner.first, slope * inner.second, both)


def of_squared_distance(x: Along, y: Along, length_scale: Any) -> Slopes:
    """Differentiate |(x - y) / length_scale|^2."""
    centre, scale = y.rows.mean(axis=0), np.asarray(length_scale, float)
    u, v = (x.rows - centre) / scale, (y.rows - centre) / scale
    du, dv = x.directions / scale, y.directions / scale
    first = 2 * (np.sum(u * du, axis=1)[:, None] - du @ v.T)
    second = 2 * (np.sum(v * dv, axis=1) - u @ dv.T)
    return Slopes(cdist(u, v, "sqeuclidean"), first, second, -2 * du @ dv.T)


@directional.register
def _of_polynomial(kernel: Polynomial, x: Along, y: Along) -> Slopes:
    inner = Slopes(*(a @ b.T for b in y for a in x))
    base, degree = inner.value + kernel.offset, kernel.degree
    return of_function(
        base**degree, degree * base ** (degree - 1), degree * (degree - 1) * base ** max(degree - 2, 0), inner
    )


@directional.register
def _of_radial(kernel: Radial, x: Along, y: Along) -> Slopes:
    value = np.empty((len(x.rows), len(y.rows)))
    kernel._profile(x.rows, y.rows, value, slope=False)
    if not (x.directions.any() or y.directions.any()):
        return Slopes(value, 0.0, 0.0, 0.0)
    square = of_squared_distance(x, y, kernel.length_scale)
    slope, curvature = _profile_derivatives(kernel, x, y, square.value, 2)
    return of_function(value, slope, curvature, square)


def _profile_derivatives(kernel: Radial, x: Along, y: Along, square: Array, count: int) -> list[Array]:
    """Return the first two or three derivatives of a radial kernel by the squared distance."""
    nu, slope = getattr(kernel, "nu", math.inf), np.empty(square.shape)
    if nu <= 1:
        raise too_rough(kernel)
    kernel._profile(x.rows, y.rows, slope, slope=True)
    if nu == math.inf:
        return [slope * (-0.5) ** order for order in range(count)]
    z = np.sqrt(2 * nu * square)
    with np.errstate(all="ignore"):
        if nu in (1.5, 2.5):
            curvature = np.exp(-z) * (2.25 / z if nu == 1.5 else 25 / 12)
            higher = [curvature, -nu / z * curvature * (1 + 1 / z if nu == 1.5 else 1)][: count - 1]
        else:
            factor = 2 ** (1 - nu) / special.gamma(nu)
            higher = [(-nu) ** n * factor * z ** (nu - n) * special.kv(nu - n, z) for n in range(2, count + 1)]
    # At zero distance the higher ones may be infinite, but they then multiply factors that vanish faster.
    slope[z == 0] = -nu / (2 * (nu - 1))
    return [slope, *(np.where(np.isfinite(derivative), derivative, 0) for derivative in higher)]


@singledispatch
def _by_parameters(kernel: Kernel, x: Along, y: Along, weights: Slopes, wanted: Wanted) -> dict[str, Any]:
    """Differentiate the weighted sum of all four parts of `directional`, by the hyperparameters that have a formula."""
    if kernel._warns_of_differences and any(name in wanted for name in hyperparameter_values(kernel)):
        warn_of_differences(kernel, _NO_FORMULA)
    return {}


@_by_parameters.register
def _by_constant(kernel: Constant, x: Along, y: Along, weights: Slopes, wanted: Wanted) -> dict[str, Any]:
    return {"value": np.sum(weights.value)}


@_by_parameters.register(Sum)
@_by_parameters.register(Product)
def _by_parts(kernel: Sum | Product, x: Along, y: Along, weights: Slopes, wanted: Wanted) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, own, other in ("k1", kernel.k1, kernel.k2), ("k2", kernel.k2, kernel.k1):
        shares = weights.back_through(directional(other, x, y)) if isinstance(kernel, Product) else weights
        result |= nested(name, _by_parameters(own, x, y, shares, wanted.within(name)))
    return result


@_by_parameters.register
def _by_inner(kernel: Mapped, x: Along, y: Along, weights: Slopes, wanted: Wanted) -> dict[str, Any]:
    if any(name in wanted for name in kernel.hyperparameters):
        warn_of_differences(kernel, _NO_FORMULA)
    inner = _pushed(kernel, x), _pushed(kernel, y), weights, wanted.within(kernel._prefix)
    return nested(kernel._prefix, _by_parameters(kernel._inner(), *inner))


@_by_parameters.register(RBF)
@_by_parameters.register(Matern)
def _by_length_scale(kernel: Radial, x: Along, y: Along, weights: Slopes, wanted: Wanted) -> dict[str, Any]:
    if not (x.directions.any() or y.directions.any()):  # Even a rough kernel has this gradient.
        return kernel.weighted_gradient(x.rows, y.rows, weights.value, Wanted()).parameters
    square = of_squared_distance(x, y, kernel.length_scale)
    slope, curvature, third = _profile_derivatives(kernel, x, y, square.value, 3)
    by_square = weights.back_through(of_function(slope, curvature, third, square))
    scales = np.broadcast_to(np.asarray(kernel.length_scale, float), x.rows.shape[1:])
    by_feature = []
    for feature, scale in enumerate(scales):  # Each feature's terms are in proportion to 1 / scale^2.
        first, second = (Along(rows[:, [feature]], directions[:, [feature]]) for rows, directions in (x, y))
        terms = of_squared_distance(first, second, scale)
        by_feature.append(-2 / scale * sum(map(np.vdot, by_square, terms)))
    return {"length_scale": like(kernel.length_scale, np.array(by_feature))}


def _along(rows: Array) -> Along:
    """Split the rows of `Derivatives` into inputs and directions."""
    return Along(np.ascontiguousarray(rows[:, :-1], float), np.eye(rows.shape[1])[rows[:, -1].astype(int), 1:])


def _shares(X: Array, Y: Array) -> Slopes:
    """Tell which entries each part counts in. A value has no direction, so its derivatives are zero already."""
    x_is_value, y_is_value = X[:, -1:] == 0, Y[:, -1] == 0
    return Slopes(x_is_value & y_is_value, y_is_value, x_is_value, True)


class Derivatives(BuiltIn):
    """A function and its derivatives as one process. A row's last column is 0 for a value, or j + 1 for d / dx_j."""

    _warns_of_differences = False  # The kernel inside it does, under its own name.

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def named_subkernels(self) -> dict[str, Kernel]:
        return {"": self.kernel}

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> Derivatives:
        return Derivatives(subkernels[""])

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = sum(map(np.multiply, _shares(X, Y), directional(self.kernel, _along(X), _along(Y))))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        shares = Slopes(*(weights * share for share in _shares(X, Y)))
        by_name = _by_parameters(self.kernel, _along(X), _along(Y), shares, wanted)
        return Gradient({name: value for name, value in by_name.items() if name in wanted})

    def unchecked_diag(self, X: Array) -> Array:
        diagonal = np.array(self.kernel.unchecked_diag(np.ascontiguousarray(X[:, :-1])), float)
        derived = np.flatnonzero(X[:, -1])
        for start in range(0, len(derived), _ROWS_AT_A_TIME):
            rows = derived[start : start + _ROWS_AT_A_TIME]
            diagonal[rows] = np.diagonal(kernel_tile(self, X[rows], X[rows]))
        return diagonal

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return suggested_priors(self.kernel, np.ascontiguousarray(X[X[:, -1] == 0, :-1]), variance)
