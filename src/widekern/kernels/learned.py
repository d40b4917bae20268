"""A layer whose activation is learned from data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from numpy.typing import ArrayLike
from scipy import special

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute.dense import squared_norms
from widekern.kernels.base import BuiltIn
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat

_MOST_TERMS = 64


class Hermite(BuiltIn):
    """A layer with a learned activation: sum_k coefficients[k] r^k, where r is the correlation of two inputs.

    On inputs of unit variance every activation's dual has this form, with coefficients that are not negative. A
    Gaussian process fits them like any hyperparameter, and `activation` gives the function that they imply.

    Parameters
    ----------
    coefficients : array-like of shape (n_terms,), default=(0.125,) * 8
        Up to 64 numbers of at least 0, for the powers 0, 1, 2 and so on.
    bias_variance : float, default=0.0
        The correlation r is that under the covariance x.y / d + bias_variance.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Hermite([0.5, 0.0, 2.0])([[1.0, 0.0]], [[0.0, 1.0], [3.0, 0.0]])
    array([[0.5, 2.5]])
    """

    hyperparameters = ("coefficients", "bias_variance")

    def __init__(self, coefficients: Sequence[float] | Array = (0.125,) * 8, bias_variance: float = 0.0) -> None:
        self.coefficients = coefficients
        self.bias_variance = bias_variance
        self.validate_arguments()

    def validate_arguments(self) -> None:
        values = finite_array("coefficients", self.coefficients)
        if values.ndim != 1 or len(values) > _MOST_TERMS or values.min() < 0:
            raise InputError(f"coefficients must be a list of up to {_MOST_TERMS} numbers that are not negative")
        check_positive("bias_variance", self.bias_variance, zero=True)

    def activation(self, z: ArrayLike, signs: ArrayLike = 1.0) -> Array:
        """Evaluate an activation that has this kernel: sum_k signs[k] sqrt(coefficients[k] / k!) He_k(z).

        Parameters
        ----------
        z : array-like
            The pre-activations.
        signs : float or array-like of shape (n_terms,), default=1.0
            The sign of each term, 1 or -1. The kernel is the same for any choice.

        Returns
        -------
        ndarray with the shape of z
            The activation's values.
        """
        self.validate_arguments()
        values = np.asarray(self.coefficients, float)
        if np.shape(signs) not in ((), values.shape) or np.any(np.abs(signs) != 1):
            raise InputError(f"signs must be {len(values)} numbers, each 1 or -1")
        return np.asarray(
            hermite_e.hermeval(
                finite_array("z", z), np.sqrt(values / special.factorial(np.arange(len(values)))) * signs
            )
        )

    def _directions(self, X: Array) -> tuple[Array, Array]:
        """Return unit vectors whose last entry stands for the bias, and the lengths that they were divided by."""
        lifted = np.column_stack([flat(X), np.full(len(X), (self.bias_variance * X[0].size) ** 0.5)])
        lengths = np.sqrt(squared_norms(lifted))
        lifted[lengths == 0, -1] = 1  # rows of zero variance are parallel to each other, and orthogonal to the rest
        lengths = np.where(lengths > 0, lengths, 1)[:, None]
        return (lifted / lengths).astype(X.dtype), lengths

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        r = self._directions(X)[0] @ self._directions(Y)[0].T
        out[...] = 0
        for value in reversed(np.asarray(self.coefficients, out.dtype)):
            out *= r
            out += value

    def unchecked_diag(self, X: Array) -> Array:
        return np.full(len(X), np.sum(self.coefficients, dtype=np.float64))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        U, x_lengths = self._directions(X)
        V, y_lengths = self._directions(Y)
        r = U @ V.T
        term, by_coefficients = weights.copy(), []
        for _ in self.coefficients:
            by_coefficients.append(term.sum())
            term *= r
        slopes = weights * polynomial.polyval(r, polynomial.polyder(np.asarray(self.coefficients, float)))
        along = slopes * r
        by_x = (slopes @ V - along.sum(axis=1)[:, None] * U) / x_lengths
        by_y = (slopes.T @ U - along.sum(axis=0)[:, None] * V) / y_lengths
        # The bias raises each inner product, and also the two lengths by which that is divided.
        x_inverse, y_inverse = 1 / x_lengths[:, 0], 1 / y_lengths[:, 0]
        through_lengths = x_inverse**2 @ along.sum(axis=1) + along.sum(axis=0) @ y_inverse**2
        by_bias = X[0].size * (x_inverse @ slopes @ y_inverse - through_lengths / 2)
        parameters = {"coefficients": np.array(by_coefficients), "bias_variance": by_bias}
        return Gradient(parameters, by_x[:, :-1].reshape(X.shape), by_y[:, :-1].reshape(Y.shape))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        count = len(self.coefficients)
        size = squared_norms(flat(X)).mean() / X[0].size
        return {
            "coefficients": Guess(np.full(count, (variance or 1.0) / count), 3.0),
            "bias_variance": Guess(self.bias_variance * (size or 1.0)),
        }
