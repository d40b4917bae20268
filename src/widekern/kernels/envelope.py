"""A kernel under an envelope, which makes its functions vanish or grow towards the ends of an interval."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, through_function, tile_gradient
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, suggested_priors
from widekern.kernels.rows import column_positions, flat


class Envelope(BuiltIn):
    """The kernel e(x) kernel(x, y) e(y), with e(x) = x^a (1 - x)^b in one column.

    Parameters
    ----------
    kernel : Kernel
        The covariance of the function before the envelope multiplies it.
    a, b : float, default=0.0
        The exponents at 0 and at 1. A Gaussian process fits each one that is not 0. The column must lie in [0, 1],
        except that it may pass an end whose exponent is 0.
    column : int, default=0
        The position of the feature x.
    function : callable or None, default=None
        Your own envelope, which replaces the powers. It takes rows, and returns one number for each.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Envelope(kernels.RBF(), a=1.0, b=1.0).diag([[0.0], [0.5], [1.0]])
    array([0.    , 0.0625, 0.    ])
    """

    def __init__(
        self,
        kernel: Kernel,
        a: float = 0.0,
        b: float = 0.0,
        column: int = 0,
        function: Callable[[Array], Array] | None = None,
    ) -> None:
        self.kernel = kernel
        self.a = a
        self.b = b
        self.column = column
        self.function = function
        self.validate_arguments()

    @property
    def hyperparameters(self) -> dict[str, str]:  # type: ignore[override]
        """The exponents, unless a function has replaced them."""
        return {} if self.function else {"a": "signed", "b": "signed"}

    def validate_arguments(self) -> None:
        check_kernel("kernel", self.kernel)
        check_integer("column", self.column, 0)
        if finite_array("(a, b)", [self.a, self.b]).ndim > 1 or not (self.function is None or callable(self.function)):
            raise InputError("an envelope takes the numbers a and b, or a function")

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {"kernel": X}

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self.kernel.fill_tile(X, Y, out)
        out *= self._envelope(X)[:, None]
        out *= self._envelope(Y)

    def unchecked_diag(self, X: Array) -> Array:
        return self.kernel.unchecked_diag(X) * self._envelope(X) ** 2

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        x_envelope, y_envelope = self._envelope(X), self._envelope(Y)
        inner = tile_gradient(self.kernel, X, Y, weights * x_envelope[:, None] * y_envelope, wanted.within("kernel"))
        weighted = weights * kernel_tile(self.kernel, X, Y)
        by_x_envelope, by_y_envelope = weighted @ y_envelope, x_envelope @ weighted
        gradient = Gradient(nested("kernel", inner.parameters))
        if self.function is None:
            gradient.add(self._by_exponents(X, by_x_envelope * x_envelope))
            gradient.add(self._by_exponents(Y, by_y_envelope * y_envelope))
        if wanted.inputs:
            gradient.x = inner.x + self._by_rows(X, by_x_envelope)
            gradient.y = inner.y + self._by_rows(Y, by_y_envelope)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        size = float(np.mean(self._envelope(X) ** 2)) or 1.0
        guesses = nested("kernel", suggested_priors(self.kernel, X, None if variance is None else variance / size))
        if self.function is None:
            x = self._column(X)
            # An exponent must stay positive if an input lies on its zero, and cannot move if one lies beyond.
            for name, value, room in ("a", self.a, x.min()), ("b", self.b, 1 - x.max()):
                if room >= 0:
                    guesses[name] = Guess(value, 1.0, positive=bool(room == 0))
        return guesses

    def _column(self, X: Array) -> Array:
        return flat(X)[:, column_positions(self.column, X)[0]].astype(np.float64)

    def _envelope(self, X: Array) -> Array:
        if self.function:
            values = finite_array("the envelope", self.function(X))
            if values.size != len(X):
                raise InputError(f"the envelope gave {values.size} numbers for {len(X)} rows")
            return values.ravel()
        x = self._column(X)
        with np.errstate(all="ignore"):
            values = x**self.a * (1 - x) ** self.b
        if (undefined := ~np.isfinite(values)).any():
            raise InputError(f"the envelope x^{self.a:g} (1 - x)^{self.b:g} is not finite at x = {x[undefined][0]:g}")
        return values

    def _by_exponents(self, X: Array, by_log_envelope: Array) -> dict[str, Array]:
        """Return the derivatives by a and b, given those by the logarithm of each row's envelope."""
        x = self._column(X)
        return {
            "a": by_log_envelope @ np.log(np.where(x > 0, x, 1)),
            "b": by_log_envelope @ np.log(np.where(x < 1, 1 - x, 1)),
        }

    def _by_rows(self, X: Array, by_envelope: Array) -> Array:
        """Return the derivatives by X, given those by each row's envelope."""
        if self.function:
            return through_function(self, self.function, X, by_envelope[:, None])
        x, by_x = self._column(X), np.zeros_like(X)
        with np.errstate(all="ignore"):
            terms = [self.a * x ** (self.a - 1) * (1 - x) ** self.b, -self.b * x**self.a * (1 - x) ** (self.b - 1)]
        # An infinite slope at an end counts as 0, like a cusp's.
        flat(by_x)[:, self.column] = by_envelope * np.nan_to_num(terms, posinf=0, neginf=0).sum(axis=0)
        return by_x
