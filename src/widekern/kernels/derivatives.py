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
from widekern.kernels.classic import Polynomial, Radial
from widekern.kernels.envelope import Envelope
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import warn_of_differences
from widekern.kernels.parameters import Guess, suggested_priors
from widekern.kernels.wrappers import Mapped

_ROWS_AT_A_TIME = 64
_TRIAL_STEPS = 10.0 ** np.arange(-12, 13)
_SMALL_CHANGE = 1e-8  # the share of its variance by which the function may change over a step
_ROUGH = 1.2  # the growth of a difference quotient's variance, on halving the step, that no derivative allows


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


@directional.register
def _of_mapped(kernel: Mapped, x: Along, y: Along) -> Slopes:
    def pushed(along: Along) -> Along:
        mapped = kernel._mapped(along.rows)
        units = (np.broadcast_to(unit, mapped.shape) for unit in np.eye(mapped.shape[1]))
        directions = [np.sum(kernel._pull_back(along.rows, unit)[1] * along.directions, axis=1) for unit in units]
        return Along(mapped, np.column_stack(directions))

    return directional(kernel._inner(), pushed(x), pushed(y))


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
    square, nu = of_squared_distance(x, y, kernel.length_scale), getattr(kernel, "nu", math.inf)
    value, slope = np.empty((2, *square.value.shape))
    kernel._profile(x.rows, y.rows, value, slope=False)
    if not (x.directions.any() or y.directions.any()):
        return Slopes(value, 0.0, 0.0, 0.0)
    if nu <= 1:
        raise too_rough(kernel)
    kernel._profile(x.rows, y.rows, slope, slope=True)
    if nu == math.inf:
        return of_function(value, slope, value / 4, square)
    z = np.sqrt(2 * nu * square.value)
    with np.errstate(all="ignore"):
        if nu in (1.5, 2.5):
            curvature = np.exp(-z) * (2.25 / z if nu == 1.5 else 25 / 12)
        else:
            curvature = nu**2 * 2 ** (1 - nu) / special.gamma(nu) * z ** (nu - 2) * special.kv(nu - 2, z)
    # At zero distance the curvature may be infinite, but it then multiplies a factor that vanishes faster.
    slope[z == 0] = -nu / (2 * (nu - 1))
    return of_function(value, slope, np.where(np.isfinite(curvature), curvature, 0), square)


class Derivatives(BuiltIn):
    """A function and its derivatives as one process. A row's last column is 0 for a value, or j + 1 for d / dx_j."""

    _warns_of_differences = False  # The manual says so, and a user who observes derivatives has no other choice.

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def named_subkernels(self) -> dict[str, Kernel]:
        return {"": self.kernel}

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> Derivatives:
        return Derivatives(subkernels[""])

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        x, y = (
            Along(np.ascontiguousarray(rows[:, :-1], float), np.eye(rows.shape[1])[rows[:, -1].astype(int), 1:])
            for rows in (X, Y)
        )
        slopes, x_is_value, y_is_value = directional(self.kernel, x, y), X[:, -1:] == 0, Y[:, -1] == 0
        # A value has no direction, so each derivative is already zero in the rows or columns that do not want it.
        out[...] = (
            slopes.value * (x_is_value & y_is_value)
            + slopes.first * y_is_value
            + slopes.second * x_is_value
            + slopes.both
        )

    def unchecked_diag(self, X: Array) -> Array:
        diagonal = np.array(self.kernel.unchecked_diag(np.ascontiguousarray(X[:, :-1])), float)
        derived = np.flatnonzero(X[:, -1])
        for start in range(0, len(derived), _ROWS_AT_A_TIME):
            rows = derived[start : start + _ROWS_AT_A_TIME]
            diagonal[rows] = np.diagonal(kernel_tile(self, X[rows], X[rows]))
        return diagonal

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return suggested_priors(self.kernel, np.ascontiguousarray(X[X[:, -1] == 0, :-1]), variance)
