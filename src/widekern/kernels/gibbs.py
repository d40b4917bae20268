"""Gibbs's kernel, whose length scale changes from place to place."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn
from widekern.kernels.classic import scales, spreads
from widekern.kernels.derivatives import Along, Slopes, directional, of_function
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, like, through_function
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat


class Gibbs(BuiltIn):
    """A smooth kernel whose length scale l(x) varies with the input (Gibbs 1997).

    It is sqrt(2 l(x) l(y) / s) exp(-(x - y)^2 / s) with s = l(x)^2 + l(y)^2, multiplied over the features. By default
    l(x) = length_scale * (x + offset), which resolves ever finer detail towards 0. A constant l gives `RBF`.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The factor of every local length scale, shared or one for each feature. A Gaussian process fits it.
    offset : float, default=1e-6
        It keeps the length scale above 0 at x = 0, and is not fitted. Inputs must be greater than ``-offset``.
    function : callable or None, default=None
        Your own replacement for x + offset. It takes rows, and returns a positive number for each row, or for each
        feature of each row. A model that holds a function cannot be saved in a model file.

    Examples
    --------
    The same gap is long near 0, and short further out.

    >>> from widekern import kernels
    >>> kernel = kernels.Gibbs(length_scale=0.5)
    >>> kernel([[0.01], [0.5]], [[0.06], [0.55]]).diagonal().round(3)
    array([0.038, 0.98 ])
    """

    hyperparameters = ("length_scale",)

    def __init__(
        self, length_scale: ArrayLike = 1.0, offset: float = 1e-6, function: Callable[[Array], Array] | None = None
    ) -> None:
        self.length_scale = length_scale
        self.offset = offset
        self.function = function
        self.validate_arguments()

    def validate_arguments(self) -> None:
        scales("length_scale", self.length_scale)
        check_positive("offset", self.offset, zero=True)
        if not (self.function is None or callable(self.function)):
            raise InputError(
                f"function must take rows and return their length scales, or be None; got {self.function!r}"
            )

    def _relative_lengths(self, X: Array) -> Array:
        """Return the local length scale of each feature of each row, before `length_scale` multiplies it."""
        if self.function is None:
            lengths = flat(X).astype(np.float64) + self.offset
            if lengths.min() <= 0:
                raise InputError(
                    f"Gibbs's length scale is proportional to x + {self.offset:g}, which is not positive at x = "
                    f"{X.min():g}. Raise its offset, or give it a function."
                )
            return lengths
        lengths = finite_array("the result of Gibbs's function", self.function(X))
        if lengths.size not in (len(X), X.size) or lengths.min() <= 0:
            raise InputError("Gibbs's function must return a positive number for each row, or for each of its features")
        return np.broadcast_to(lengths.reshape(len(X), -1), flat(X).shape)

    def _lengths(self, X: Array) -> Array:
        return self._relative_lengths(X) * scales("length_scale", self.length_scale, X)

    def _by_rows(self, X: Array, by_lengths: Array) -> Array:
        """Return the derivatives by X, as flat rows, given those by the local length scales."""
        if self.function is None:
            return by_lengths * self.length_scale
        return flat(through_function(self, self.function, X, by_lengths * self.length_scale))

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 1
        for x, y, left, right in zip(flat(X).T, flat(Y).T, self._lengths(X).T, self._lengths(Y).T, strict=True):
            total = np.add.outer(left**2, right**2)
            out *= np.sqrt(np.outer(2 * left, right) / total) * np.exp(-(np.subtract.outer(x, y) ** 2) / total)

    def unchecked_diag(self, X: Array) -> Array:
        return np.ones(len(self._lengths(X)))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        weighted = weights * kernel_tile(self, X, Y)
        left, right = self._lengths(X), self._lengths(Y)
        by_left, by_right = weighted.sum(axis=1)[:, None] / (2 * left), weighted.sum(axis=0)[:, None] / (2 * right)
        by_x, by_y = np.empty(left.shape), np.empty(right.shape)
        for k in range(left.shape[1]):
            total = np.add.outer(left[:, k] ** 2, right[:, k] ** 2)
            gaps = np.subtract.outer(flat(X)[:, k], flat(Y)[:, k])
            by_gaps = -2 * weighted * gaps / total
            by_total = weighted * (gaps**2 / total - 0.5) / total
            by_x[:, k], by_y[:, k] = by_gaps.sum(axis=1), -by_gaps.sum(axis=0)
            by_left[:, k] += 2 * left[:, k] * by_total.sum(axis=1)
            by_right[:, k] += 2 * right[:, k] * by_total.sum(axis=0)
        by_scale = (np.sum(by_left * left, axis=0) + np.sum(by_right * right, axis=0)) / self.length_scale
        gradient = Gradient({"length_scale": like(self.length_scale, by_scale)})
        if wanted.inputs:
            gradient.x = (by_x + self._by_rows(X, by_left)).reshape(X.shape)
            gradient.y = (by_y + self._by_rows(Y, by_right)).reshape(Y.shape)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        # `length_scale` is a distance in the integral of dx / (x + offset), or roughly so for another function.
        relative = self._relative_lengths(X)
        inputs = np.log(relative) if self.function is None else flat(X) / np.exp(np.log(relative).mean(axis=0))
        return {
            "length_scale": Guess(spreads(inputs, self.length_scale) * X[0].size ** 0.5, is_length=True, inputs=inputs)
        }


def _length_slopes(kernel: Gibbs, along: Along) -> Array:
    """Differentiate each feature's local length scale along the rows' directions."""
    units = (np.broadcast_to(unit, along.rows.shape) for unit in np.eye(along.rows.shape[1]))
    return np.column_stack([np.sum(kernel._by_rows(along.rows, unit) * along.directions, axis=1) for unit in units])


@directional.register
def _of_gibbs(kernel: Gibbs, x: Along, y: Along) -> Slopes:
    lengths, other_lengths = kernel._lengths(x.rows), kernel._lengths(y.rows)
    slopes, other_slopes = _length_slopes(kernel, x), _length_slopes(kernel, y)
    logarithm = Slopes(0.0, 0.0, 0.0, 0.0)
    for k in range(lengths.shape[1]):
        left, right, left_slope, right_slope = lengths[:, [k]], other_lengths[:, k], slopes[:, [k]], other_slopes[:, k]
        total = Slopes(left**2 + right**2, 2 * left * left_slope, 2 * right * right_slope, 0.0)
        gap = Slopes(x.rows[:, [k]] - y.rows[:, k], x.directions[:, [k]], -y.directions[:, k], 0.0)
        inverse = 1 / total.value
        terms = (
            Slopes(np.log(2 * left * right) / 2, left_slope / (2 * left), right_slope / (2 * right), 0.0),
            of_function(np.log(inverse) / 2, -inverse / 2, inverse**2 / 2, total),
            gap.times(gap).times(of_function(-inverse, inverse**2, -2 * inverse**3, total)),
        )
        logarithm = Slopes(*map(sum, zip(logarithm, *terms, strict=True)))
    value = np.exp(logarithm.value)
    return of_function(value, value, value, logarithm)
