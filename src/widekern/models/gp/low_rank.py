"""The posterior under Nystrom's approximation Q of the kernel K.

It is Titsias's (2009) variational posterior: the variance that the landmarks cannot explain, K - Q, is added back at
each new point, so the error bars widen where landmarks are scarce.
"""

from collections.abc import Iterator

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.kernels.operations import (
    checked_diag,
)
from widekern.models.gp.likelihood import Group
from widekern.models.gp.posterior import Posterior
from widekern.solvers.factor import log_determinant, shifted_factor, solve_lower
from widekern.solvers.landmarks import Basis
from widekern.solvers.low_rank import LowRank, landmark_count
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report
from widekern.solvers.system import warn_if_short

ROWS_NOT_KEPT = "this needs the training rows, and a low-rank model keeps only its landmarks; use another solver"

_TOLERANCE, _MAX_ITER = 1e-3, 20  # the factor is exact: one iteration leaves only rounding error, which this bounds
_ENTRIES_AT_A_TIME = 2**22
_COPIES = 6  # of a batch of features


class LowRankPosterior(Posterior):
    """Call `solve` once, or `restore`. The likelihood's X is then the landmarks alone."""

    solver = "low-rank"
    landmarks: Array
    """Their positions among the training rows."""
    triangles: Array
    """The Cholesky factor of the landmarks' Gram matrix, and then for each group that of its weights' precision."""

    def solve(self, wanted: int | str, held_out: Array) -> None:
        """Afterwards, `leave_one_out` knows the rows `held_out`."""
        likelihood, problem = self.likelihood, Problem.of(self.kernel, self.likelihood.X, self.resources)
        (n, outputs), diagonal = likelihood.residuals.shape, checked_diag(self.kernel, likelihood.X, np.float64)
        count = landmark_count(wanted, n, outputs, self.resources.budget, 1 + len(likelihood.groups))
        model = LowRank(problem, diagonal, count, outputs, 1 + len(likelihood.groups))
        m = len(model.choice.rows)
        self.landmarks, self.triangles = model.choice.rows, np.empty((1 + len(likelihood.groups), m, m))
        self.triangles[0] = model.basis.root
        self.coefficients, self._weights = np.empty((n, outputs)), np.empty((m, outputs))
        self._log_likelihood, bound, reports = 0.0, 0.0, []
        self._held_out = held_out, np.empty((len(held_out), outputs))
        for group, factor in zip(likelihood.groups, self.triangles[1:], strict=True):
            residuals, noise = likelihood.residuals[:, group.outputs], self.positive_noise(group, diagonal)
            precision = model.precision(1 / noise)
            factor[...] = shifted_factor(precision, 1.0)
            solution, report = model.solve(residuals, 1 / noise, 1.0, factor, _TOLERANCE, _MAX_ITER)
            self._weights[:, group.outputs] = model.coefficients(solution) * likelihood.scales[group.outputs]
            left = residuals - model.fitted(solution)
            self.coefficients[:, group.outputs] = left / noise[:, None]
            squares = float(np.sum(left**2 / noise[:, None]) + np.sum(solution**2))
            self._log_likelihood += likelihood.log_density_from(
                group, squares, log_determinant(factor) + np.log(noise).sum()
            )
            # With t = trace((K - Q) / noise), Q + N <= K + N <= (1 + t)(Q + N), and log det grows by at most t.
            missed = max(float(np.sum(diagonal / noise) - np.trace(precision)), 0.0)
            bound += max(len(group.outputs) * missed, squares * missed / (1 + missed)) / 2
            report.jitter = float(
                np.max(noise - likelihood.independent_noise(group, self.noise_variance)) / (diagonal.mean() or 1.0)
            )
            reports.append(report)
            for batch in self._batches(len(held_out)):
                rows = held_out[batch]
                whitened = solve_lower(factor, model.basis.features(likelihood.X[rows], problem.resources).T)
                spare = np.maximum(1 - np.sum(whitened**2, axis=0) / noise[rows], np.finfo(float).eps)
                self._held_out[1][batch, group.outputs] = (noise[rows] / spare)[:, None]
        self._report = Report(**max(reports, key=lambda report: report.residual), log_likelihood_error=bound)
        likelihood.X = model.basis.landmarks

    def restore(self, triangles: Array, weights: Array) -> None:
        m = len(self.likelihood.X)
        if triangles.shape != (1 + len(self.likelihood.groups), m, m) or triangles.dtype != np.float64:
            raise InputError("the factors do not match the landmarks")
        if not (np.isfinite(triangles).all() and np.all(np.einsum("kii->ki", triangles) > 0)):
            raise InputError("the factors are not those of positive definite matrices")
        self.triangles, self._weights = triangles, weights

    def log_likelihood(self) -> float:
        return self._log_likelihood

    def weights(self) -> Array:
        return self._weights

    def report(self) -> Report:
        warn_if_short(self._report, _TOLERANCE, _MAX_ITER, adjustable=False)
        return self._report

    def _batches(self, n: int) -> list[slice]:
        room = (self.resources.budget - self.triangles.nbytes) // (8 * _COPIES)
        return tiles.split(n, max(min(_ENTRIES_AT_A_TIME, room) // self.triangles.shape[1], 1))

    def _features(self, X: Array) -> tuple[Array, Array]:
        """The features of these rows, and the weights whose products with them are the means."""
        features = Basis(self.kernel, self.likelihood.X, self.triangles[0]).features(X, self.resources.without_cache())
        return features, self.triangles[0].T @ self._weights / self.likelihood.scales

    def moments(self, X: Array) -> tuple[Array, Array]:
        prior, scales = checked_diag(self.kernel, X), self.likelihood.scales
        means, variances = np.empty((2, len(X), len(scales)))
        for rows in self._batches(len(X)):
            features, weights = self._features(X[rows])
            means[rows], unexplained = features @ weights, np.maximum(prior[rows] - np.sum(features**2, axis=1), 0)
            for group, factor in zip(self.likelihood.groups, self.triangles[1:], strict=True):
                of_weights = np.sum(solve_lower(factor, features.T) ** 2, axis=0)
                variances[rows, group.outputs] = (unexplained + of_weights)[:, None]
        return means * scales, variances * scales**2

    def _conditioned(self, X: Array, operator: Array | None) -> Iterator[tuple[Group, Array, Array]]:
        features, weights = self._features(X)
        features = features if operator is None else operator @ features
        for group, factor in zip(self.likelihood.groups, self.triangles[1:], strict=True):
            whitened = solve_lower(factor, features.T)
            yield group, features @ weights[:, group.outputs], features @ features.T - whitened.T @ whitened

    def leave_one_out(self, rows: Array | None = None) -> tuple[Array, Array]:
        if rows is None or not np.array_equal(rows, self._held_out[0]):
            raise InputError(ROWS_NOT_KEPT)
        variances, scales = self._held_out[1], self.likelihood.scales
        return self.coefficients[rows] * variances * scales, variances * scales**2
