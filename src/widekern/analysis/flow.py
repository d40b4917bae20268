"""Gradient flow of a model that is linear in its weights, in the eigenvectors of its Gram matrix (Lee et al. 2019).

With K the Gram matrix of n examples, the outputs are f(x) = f0(x) + k(x, X) c, and the coefficients follow
n dc/dt = -(dloss/df + penalty c) from c = 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import integrate, linalg, special

from widekern._errors import InputError
from widekern._types import Array

_MOST_ROWS_FOR_DIVIDE_AND_CONQUER = 32_000  # beyond this, its work space overflows LAPACK's 32-bit indices
_NEGATIVE_SHARE = 1e-4  # a negative eigenvalue of this size, relative to the largest, is more than rounding
_MOST_IMPLICIT_UNKNOWNS = 1000


@dataclass
class Flow:
    """The modes of a Gram matrix, along each of which the squared error falls at a rate of its own.

    A matrix has a row for each example or, if it couples the outputs, for each output of each example. Arrays of
    outputs have the same rows, and a column for each output that is left.
    """

    eigenvalues: Array
    eigenvectors: Array
    initial_covariance: Array | None
    """The covariance of the modes before training, or None if it is the Gram matrix itself."""
    n_examples: int
    penalty: float
    rounding: float
    """The size up to which an eigenvalue cannot be told from 0. Repeated inputs leave such modes."""

    @classmethod
    def of(cls, gram: Array, initial: Array | None, n_examples: int, ridge: float, precision: float) -> Flow:
        """Diagonalise a float64 matrix, which may be overwritten. `precision` is the relative error of its entries."""
        size, scale = len(gram), float(np.diagonal(gram).mean())
        driver = "evd" if size <= _MOST_ROWS_FOR_DIVIDE_AND_CONQUER else "evr"
        values, vectors = linalg.eigh(gram.T, overwrite_a=initial is None, check_finite=False, driver=driver)
        if values[0] < -_NEGATIVE_SHARE * values[-1]:
            raise InputError(
                f"the Gram matrix is not positive semi-definite: its eigenvalues run from {values[0]:.3g} to "
                f"{values[-1]:.3g}"
            )
        rounding = max(size * np.finfo(float).eps * values[-1], np.sqrt(size) * precision * scale, -2 * values[0])
        covariance = None if initial is None else vectors.T @ initial @ vectors
        return cls(np.maximum(values, 0), vectors, covariance, n_examples, ridge * scale, float(rounding))

    def gains(self, times: Array) -> Array:
        """Return each mode's coefficient for a residual of 1 under the squared error, with a row for each time."""
        rates = self.eigenvalues + self.penalty
        moves = rates > self.rounding
        gains = np.zeros((len(times), len(rates)))
        gains[:, moves] = -np.expm1(-np.outer(times, rates[moves] / self.n_examples)) / rates[moves]
        return gains

    def under_squared_error(self, times: Array, targets: Array, start: Array) -> Array:
        """Return the modes' coefficients as [mode, time, column]."""
        return self.gains(times).T[:, :, None] * (self.eigenvectors.T @ (targets - start))[:, None]

    def under_cross_entropy(self, times: Array, targets: Array, start: Array, spare_bytes: int) -> Array:
        """Return the same for targets that are probabilities, by integrating the flow of the weights."""
        modes = np.zeros((len(targets), len(times), targets.shape[1]))
        largest = self.eigenvalues[-1]
        if not (times.any() and largest > 0):
            return modes
        # The largest eigenvalue is the unit, so that the tolerances mean the same for a kernel of any size.
        moves = self.eigenvalues > self.rounding
        roots = np.sqrt(np.where(moves, self.eigenvalues, 0) / largest)[:, None]
        probabilities = targets.reshape(self.n_examples, -1)

        def velocity(time: float, weights: Array) -> Array:
            weights = weights.reshape(targets.shape)
            logits = (start + self.eigenvectors @ (roots * weights)).reshape(probabilities.shape)
            predicted = special.expit(logits) if logits.shape[1] == 1 else special.softmax(logits, axis=1)
            pull = self.eigenvectors.T @ (probabilities - predicted).reshape(targets.shape)
            return (roots * pull - self.penalty / largest * weights).ravel()

        # Late in training the flow is stiff. LSODA then takes long steps, but holds a matrix over all unknowns.
        is_small = targets.size <= _MOST_IMPLICIT_UNKNOWNS and 16 * targets.size**2 < spare_bytes
        stops, order = np.unique(times * largest / self.n_examples, return_inverse=True)
        solution = integrate.solve_ivp(
            velocity,
            (0, stops[-1]),
            np.zeros(targets.size),
            "LSODA" if is_small else "RK45",
            t_eval=stops,
            rtol=1e-8,
            atol=1e-10,
        )
        if not solution.success:
            raise InputError(f"the training could not be followed to t = {times.max():g}: {solution.message}")
        weights = solution.y.reshape(*targets.shape, -1)[..., order].transpose(0, 2, 1)
        modes[moves] = weights[moves] / (largest * roots[moves, None])
        return modes

    def training_spread(self, time: float, *, full: bool) -> Array:
        """Return the covariance of the training outputs over random starts, or only its diagonal."""
        values, vectors = self.eigenvalues, self.eigenvectors
        if self.initial_covariance is None:
            left = values * (1 - values * self.gains(np.array([2 * time]))[0])
            return _inner(vectors * left, vectors, full)
        remaining = vectors * (1 - values * self.gains(np.array([time]))[0])
        return _inner(remaining @ self.initial_covariance, remaining, full)

    def spread_removed(self, time: float, cross: Array, initial_cross: Array | None, *, full: bool) -> Array:
        """Return how much training has taken from the covariance of other outputs, or from its diagonal.

        `cross` and `initial_cross` are the two kernels between those outputs and the modes.
        """
        if self.initial_covariance is None or initial_cross is None:
            return _inner(cross * self.gains(np.array([2 * time])), cross, full)
        gain = cross * self.gains(np.array([time]))  # each model ends at f0(x) + gain (y - f0(X))
        return _inner(gain, 2 * initial_cross - gain @ self.initial_covariance, full)


def _inner(first: Array, second: Array, full: bool) -> Array:
    """Return the symmetric part of first @ second.T, or only its diagonal."""
    if not full:
        return np.einsum("ij,ij->i", first, second)
    product = first @ second.T
    product += product.T
    product /= 2
    return product
