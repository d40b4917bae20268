"""The Gaussian that is closest to the posterior under a likelihood that is not Gaussian.

The best Gaussian q(g) has the covariance (K^-1 + diag(precisions))^-1 and the mean K coefficients, with one precision
and one coefficient for each measurement (Opper and Archambeau 2009). They maximise a lower bound on the evidence,

    sum_i E_q log p(y_i | g_i) - KL(q | prior).

An outlier under heavy tails has a negative precision: it makes the function less certain than no measurement would.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError

from widekern._errors import InputError
from widekern._types import Array
from widekern.solvers.factor import (
    add_to_diagonal,
    cholesky,
    inverse_factor,
    inverse_from_factor,
    log_determinant,
    solve_lower,
    square,
)

_LEAST_PRECISION = 1e-6  # times the prior variance; a site any weaker has no effect, and its reciprocal loses digits
_MOST_ROUNDS, _MOST_MEAN_STEPS, _MOST_HALVINGS = 40, 15, 12
_SHORTEST_STEP = 0.02

Expectations = Callable[[Array, Array], tuple[float, Array, Array]]
"""From the means and variances of g, gives the expected log likelihood and its derivatives by each of them."""


class SiteFactor:
    """The matrix M = K + diag(1 / precisions), as L diag(signs) L' with the rows of negative precision last.

    Raises `LinAlgError` unless the precisions belong to a positive definite covariance.
    """

    def __init__(self, gram: Array, precisions: Array) -> None:
        least = _LEAST_PRECISION / (np.diagonal(gram) + ~gram.any(axis=1))
        self.precisions = np.where(np.abs(precisions) < least, least, precisions)
        self.order = np.argsort(self.precisions < 0, kind="stable")
        self._signs = np.sign(self.precisions[self.order])
        count = int(np.sum(self._signs > 0))
        lower = gram.copy() if count == len(gram) else gram.take(self.order, axis=0).take(self.order, axis=1)
        add_to_diagonal(lower, 1 / self.precisions[self.order])
        if count == len(gram):
            lower = cholesky(lower)
        elif count == 0:
            lower = cholesky(-lower)
        else:
            head = cholesky(np.ascontiguousarray(lower[:count, :count]))
            below = solve_lower(head, lower[:count, count:]).T
            corner = cholesky(np.ascontiguousarray(square(below) - lower[count:, count:]))
            lower[:count, :count], lower[:count, count:] = head, 0
            lower[count:, :count], lower[count:, count:] = below, corner
        self._lower = lower
        self._n_positive = count

    def log_determinant(self) -> float:
        """Return log det(I + K diag(precisions))."""
        return log_determinant(self._lower) + float(np.log(np.abs(self.precisions)).sum())

    def solve(self, vector: Array) -> Array:
        """Return M^-1 vector."""
        out = np.empty_like(vector)
        out[self.order] = solve_lower(self._lower, self._signs * solve_lower(self._lower, vector[self.order]), "T")
        return out

    def whitened(self, columns: Array) -> tuple[Array, Array]:
        """Return P and N such that columns' M^-1 columns = P' P - N' N."""
        whitened = solve_lower(self._lower, columns[self.order])
        return whitened[: self._n_positive], whitened[self._n_positive :]

    def variances(self) -> Array:
        """Return the variance of q at each measurement."""
        inverse, diagonal = inverse_factor(self._lower.copy()), np.empty(len(self.order))
        positive, negative = inverse[: self._n_positive], inverse[self._n_positive :]
        diagonal[self.order] = np.einsum("ij,ij->j", positive, positive) - np.einsum("ij,ij->j", negative, negative)
        return np.maximum((1 - diagonal / self.precisions) / self.precisions, 0)

    def inverse(self) -> Array:
        """Return the lower triangle of M^-1, with its rows in `order`. The factor cannot be used afterwards."""
        n, count = len(self.order), self._n_positive
        negative = solve_lower(self._lower, np.eye(n, n - count, -count), "T")
        inverse = inverse_from_factor(self._lower)
        if count < n:
            inverse -= square(2**0.5 * negative)
        return inverse


class Sites(NamedTuple):
    """A Gaussian approximation to the posterior at the measurements, and its bound on the log evidence."""

    factor: SiteFactor
    coefficients: Array
    means: Array
    variances: Array
    bound: float
    best_precisions: Array
    """The precisions at which the bound would be stationary, if the means and variances stayed as they are."""

    @property
    def shortfall(self) -> float:
        """An estimate of how far the bound is below its maximum."""
        return float(np.sum((self.variances * (self.best_precisions - self.factor.precisions)) ** 2) / 4)


def _with_best_mean(gram: Array, factor: SiteFactor, coefficients: Array, expect: Expectations, tol: float) -> Sites:
    """Maximise the bound over the mean, by conjugate gradients with q's covariance as the preconditioner.

    Each step costs n^2 where a new factor costs n^3, so this is where most of the progress is made.
    """
    variances, means = factor.variances(), gram @ coefficients
    value, slopes, by_variances = expect(means, variances)
    value -= coefficients @ means / 2
    direction = moved = last_residual = np.zeros_like(means)
    last_gain = np.inf
    for _ in range(_MOST_MEAN_STEPS):
        residual = slopes - coefficients
        newton = factor.solve(residual / factor.precisions)
        newton_moved = gram @ newton
        gain = residual @ newton_moved
        if not gain > tol / 10:
            break
        turn = max((residual - last_residual) @ newton_moved / last_gain, 0)
        if turn * (residual @ moved) < -gain / 2:  # the last direction would undo most of this one
            turn = 0
        direction, moved = newton + turn * direction, newton_moved + turn * moved
        last_residual, last_gain = residual, gain
        rise, curvature = residual @ moved, direction @ moved - 2 * by_variances @ moved**2
        step = min(rise / curvature, 4.0) if curvature > 0 else 1.0
        for _ in range(_MOST_HALVINGS):
            trial_coefficients, trial_means = coefficients + step * direction, means + step * moved
            trial, *derivatives = expect(trial_means, variances)
            if (trial := trial - trial_coefficients @ trial_means / 2) > value:
                break
            step /= 2
        else:
            break
        coefficients, means, value, (slopes, by_variances) = trial_coefficients, trial_means, trial, derivatives
    bound = value - (factor.log_determinant() - factor.precisions @ variances) / 2
    return Sites(factor, coefficients, means, variances, float(bound), -2 * by_variances)


def fit_sites(gram: Array, precisions: Array, targets: Array, expect: Expectations, tol: float) -> Sites:
    """Maximise the bound, starting from the posterior given Gaussian measurements with these targets and precisions."""
    try:
        factor = SiteFactor(gram, precisions)
    except LinAlgError:  # negative precisions that suited another kernel may be too strong for this one
        try:
            factor = SiteFactor(gram, np.abs(precisions))
        except LinAlgError:
            raise InputError("the kernel matrix is not numerically positive definite beside so little noise") from None
    sites, step = _with_best_mean(gram, factor, factor.solve(targets), expect, tol), 1.0
    for _ in range(_MOST_ROUNDS):
        if not sites.shortfall > tol or step < _SHORTEST_STEP:
            break
        current = sites.factor.precisions
        try:
            factor = SiteFactor(gram, current + step * (sites.best_precisions - current))
            trial = _with_best_mean(gram, factor, sites.coefficients, expect, tol)
        except LinAlgError:
            trial = sites
        if trial.bound > sites.bound:
            # A step that overshoots shows in a shortfall that does not shrink.
            step = min(1.5 * step, 1.0) if trial.shortfall < sites.shortfall / 2 else max(0.7 * step, min(step, 0.5))
            sites = trial
        else:
            step /= 2
    return sites
