"""The first level of inference: the function, given the hyperparameters."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.operations import (
    checked_diag,
    kernel_matrix,
)
from widekern.models.gp.likelihood import Factor, Group, Likelihood
from widekern.solvers.factor import inverse_factor, solve_lower
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

_ENTRIES_AT_A_TIME = 2**22
_COPIES = 8  # of a batch of cross covariances, with the tiles that fill it
_TOLERANCE = 1e-4
_LEAST_NOISE = 1e-14


class Posterior:
    """Means here are departures from the prior mean. Everything is in y's own units, with outputs on the last axis."""

    solver = "cholesky"

    def __init__(self, likelihood: Likelihood, kernel: Kernel, noise_variance: float) -> None:
        self.likelihood, self.kernel, self.noise_variance = likelihood, kernel, noise_variance
        self.resources = likelihood.resources

    def move_to(self, resources: Resources) -> None:
        self.resources, self.likelihood.resources = (
            Problem.of(self.kernel, self.likelihood.X, resources).resources,
            resources.here(),
        )

    def positive_noise(self, group: Group, diagonal: Array) -> Array:
        """Each row's noise variance, raised to where float64 can still divide by it."""
        noise = self.likelihood.independent_noise(group, self.noise_variance)
        return np.maximum(noise, _LEAST_NOISE * (diagonal.mean() or 1.0))

    @cached_property
    def factors(self) -> list[tuple[Group, Factor]]:
        return list(self.likelihood.factors(self.kernel, self.noise_variance, self.resources))

    @cached_property
    def coefficients(self) -> Array:
        """M^-1 times the residuals, for each output."""
        out = np.empty_like(self.likelihood.residuals)
        for group, factor in self.factors:
            out[:, group.outputs] = factor.coefficients
        return out

    def log_likelihood(self) -> float:
        return sum(self.likelihood.log_density(*pair) for pair in self.factors)

    def weights(self) -> Array:
        """The mean is K(X, grid) times these."""
        operator = self.likelihood.operator
        return (self.coefficients if operator is None else operator.T @ self.coefficients) * self.likelihood.scales

    def fitted(self) -> Array:
        """The mean's value for each constraint and datum."""
        kernel, X, resources, _ = Problem.of(self.kernel, self.likelihood.X, self.resources).cached(np.float64)
        job = resources.job(kernel, X, X, np.float64, self.likelihood.edge(self.kernel))
        return self.likelihood.observe(job.product(self.weights()))

    def _noise_times_coefficients(self) -> Array:
        out, rows = np.zeros_like(self.coefficients), self.likelihood.rows
        for group in self.likelihood.groups:
            own = self.coefficients[rows, group.outputs]
            out[rows, group.outputs] = self.likelihood.noise_times(group, self.noise_variance, own)
        return out

    def chi2_per_point(self) -> Array:
        """r' N^-1 r / n for the data's residuals r from the mean. These are N times the coefficients."""
        return np.sum(self.coefficients * self._noise_times_coefficients(), axis=0) / len(self.likelihood.data.y)

    def systematic_shifts(self) -> tuple[Array, Array]:
        """The mean and standard deviation of each systematic, in units of its own size."""
        likelihood = self.likelihood
        sources = np.pad(likelihood.data.sources(), [(likelihood.n_constraints, 0), (0, 0)])
        variances = np.empty((sources.shape[1], len(likelihood.scales)))
        for group, factor in self.factors if sources.size else ():
            variances[:, group.outputs] = (
                1 - np.sum(solve_lower(factor.lower, sources / group.scale) ** 2, axis=0)[:, None]
            )
        return sources.T @ self.coefficients / likelihood.scales, np.sqrt(np.maximum(variances, 0))

    def report(self) -> Report:
        """How well the coefficients solve the system as it was posed. It warns of jitter and of a poor solution."""
        residuals = self.likelihood.residuals
        left = residuals - self.fitted() / self.likelihood.scales - self._noise_times_coefficients()
        residual = float(np.linalg.norm(left) / (np.linalg.norm(residuals) or 1.0))
        jitter = max(factor.jitter for _, factor in self.factors)
        if residual > _TOLERANCE:
            warnings.warn(
                f"the covariance of the data is numerically singular: with a jitter of {jitter:g} of its diagonal, the "
                f"relative residual is {residual:.2g}. Are there repeated inputs with different targets and no noise?",
                RuntimeWarning,
                stacklevel=2,
            )
        return Report.of("cholesky", "float64", residual <= _TOLERANCE, residual, 1, jitter)

    def _with_data(self, X: Array) -> Array:
        """The prior covariance of each constraint and datum with g(X)."""
        edge = self.likelihood.edge(self.kernel, len(X), extra=24 * len(X) * len(self.likelihood.X))
        return self.likelihood.observe(self.resources.without_cache().matrix(self.kernel, X, self.likelihood.X, edge).T)

    def moments(self, X: Array) -> tuple[Array, Array]:
        """Means and variances at X, a batch of rows at a time."""
        prior_variances = checked_diag(self.kernel, X)
        means, variances = np.empty((2, len(X), len(self.likelihood.scales)))
        likelihood = self.likelihood
        room = (likelihood.budget - likelihood.held - 2 * means.nbytes) // (8 * _COPIES)
        for rows in tiles.split(len(X), max(min(_ENTRIES_AT_A_TIME, room) // len(likelihood.X), 1)):
            cross = self._with_data(X[rows])
            means[rows] = cross.T @ self.coefficients
            for group, factor in self.factors:
                explained = np.sum(solve_lower(factor.lower, cross) ** 2, axis=0)
                variances[rows, group.outputs] = np.maximum(prior_variances[rows] - explained, 0)[:, None]
        return means * self.likelihood.scales, variances * self.likelihood.scales**2

    def joint(self, X: Array, operator: Array | None = None, *, data: bool = True) -> tuple[Array, Array]:
        """The means and full covariance of f(X), or of operator f(X). Without `data`, given only the constraints."""
        scales, count = self.likelihood.scales, len(X if operator is None else operator)
        needed = 8 * (len(X) * (len(X) + 2 * len(self.likelihood.X)) + (len(scales) + 2) * count**2)
        require(
            needed, self.likelihood.budget, f"a covariance of {len(X):,} points", "ask for standard deviations only"
        )
        prior = kernel_matrix(self.kernel, X, None, self.resources.without_cache())
        prior = prior if operator is None else operator @ prior @ operator.T
        means, covariance = np.zeros((count, len(scales))), np.empty((count, count, len(scales)))
        if data:
            parts = self._conditioned(X, operator)
        elif self.likelihood.n_constraints:
            parts = self._from_factors(X, operator, self.likelihood.n_constraints)
        else:
            parts = ((group, np.zeros(1), np.zeros(1)) for group in self.likelihood.groups)
        for group, mean, explained in parts:
            means[:, group.outputs], left = mean, prior - explained
            left = (left + left.T) / 2
            np.fill_diagonal(left, np.maximum(np.diagonal(left), 0))
            covariance[:, :, group.outputs] = left[:, :, None] * scales[group.outputs] ** 2
        return means * scales, covariance

    def _conditioned(self, X: Array, operator: Array | None) -> Iterator[tuple[Group, Array, Array]]:
        """For each group, the means and the covariance that the data explain, in the kernel's units."""
        return self._from_factors(X, operator, None)

    def _from_factors(
        self, X: Array, operator: Array | None, count: int | None
    ) -> Iterator[tuple[Group, Array, Array]]:
        """The same, given only the first `count` rows of M. The constraints come first."""
        cross = self._with_data(X) if operator is None else self._with_data(X) @ operator.T
        for group, factor in self.factors:
            whitened, residuals = (
                solve_lower(factor.lower, part)[:count] for part in (cross, self.likelihood.residuals[:, group.outputs])
            )
            yield group, whitened.T @ residuals, whitened.T @ whitened

    def leave_one_out(self, rows: Array | None = None) -> tuple[Array, Array]:
        """For each datum, or those in `rows`, its error when predicted from the others, and that error's variance."""
        needed = self.likelihood.held + 8 * len(self.coefficients) ** 2
        require(needed, self.likelihood.budget, "leave-one-out", "fit fewer rows")
        variances, chosen = np.empty_like(self.coefficients), self.likelihood.rows if rows is None else rows
        for group, factor in self.factors:
            inverse = inverse_factor(factor.lower.copy())
            variances[:, group.outputs] = 1 / np.einsum("ij,ij->j", inverse, inverse)[:, None]
        scales = self.likelihood.scales
        return (self.coefficients * variances * scales)[chosen], (variances * scales**2)[chosen]


def gaussian_draws(mean: Array, covariance: Array, count: int, random: np.random.RandomState) -> Array:
    """Draws indexed [point, output, draw], for covariances indexed [point, point, output] that may be singular."""
    draws = np.empty((*mean.shape, count))
    for k in range(mean.shape[1]):
        values, vectors = np.linalg.eigh(covariance[:, :, k])
        draws[:, k] = mean[:, k, None] + vectors * np.sqrt(np.maximum(values, 0)) @ random.standard_normal(
            (len(mean), count)
        )
    return draws
