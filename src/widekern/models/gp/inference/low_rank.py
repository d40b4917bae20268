"""Inference under Nystrom's approximation Q of the kernel K.

The result is Titsias's (2009) variational posterior: the variance that the landmarks cannot explain, K - Q, is added
back at each new point, so the error bars widen where landmarks are scarce.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.resources import Resources
from widekern.kernels.operations import checked_diag
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.kernel_sum import KernelSumPosterior
from widekern.models.gp.inference.marginal import ExactMarginalLikelihood, count_noises
from widekern.models.gp.noise import by_output
from widekern.models.gp.protocols import LeftOut, Likelihood, Process, Solution
from widekern.solvers.factor import log_determinant, shifted_factor, solve_lower, square
from widekern.solvers.low_rank import LowRank, landmark_count
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report, warn_if_short

ROWS_NOT_KEPT = "this needs the training rows, and a low-rank model keeps only its landmarks; use another solver"
_TOLERANCE, _MAX_ITER = 1e-3, 20  # the factor is exact, so one iteration leaves only rounding error, which this bounds
_FEWEST_AT_A_TIME = 128  # rows to leave out; with more landmarks, as many rows take no more memory than those


class LowRankPosterior(KernelSumPosterior):
    """A posterior that keeps only its landmarks, which are its `support` and the X of its process's data.

    `triangles` holds the Cholesky factor of the landmarks' Gram matrix, and then, for each noise, that of the
    precision of the features' weights.
    """

    def __init__(self, process: Process, weights: Array, triangles: Array) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._triangles = triangles

    def held_bytes(self, resources: Resources) -> int:
        """Return the size of the factors."""
        return self._triangles.nbytes

    def _feature_variances(self, features: Array) -> Array:
        """Return the posterior variance of the part of the process that these features capture, for each noise."""
        return np.column_stack([np.sum(solve_lower(factor, features) ** 2, axis=0) for factor in self._triangles[1:]])

    def captured_variances(self, X: Array, resources: Resources) -> Array:
        """Return the posterior variance at X of the part of the process that the landmarks capture."""
        query = self.process.query(X)
        crosses = (self.cross(query, rows, resources) for rows in self.batches(len(X), resources))
        return np.concatenate([self._feature_variances(solve_lower(self._triangles[0], cross)) for cross in crosses])

    def variances(self, cross: Array, prior_variances: Array, resources: Resources) -> Array:
        """Return the variance of the captured part, plus all that the landmarks cannot explain."""
        features = solve_lower(self._triangles[0], cross)
        unexplained = np.maximum(prior_variances - np.sum(features**2, axis=0), 0)
        return self._feature_variances(features) + unexplained[:, None]

    def explained(self, cross: Array, resources: Resources) -> Iterator[Array]:
        """Yield the covariance that the data explain."""
        features = solve_lower(self._triangles[0], cross)
        for factor in self._triangles[1:]:
            yield square(features.T, mirrored=True) - square(solve_lower(factor, features).T, mirrored=True)

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Refuse, since the training rows are gone."""
        raise InputError(ROWS_NOT_KEPT)

    def saved_entries(self) -> dict[str, Any]:
        """Return the factors, which cannot be computed again without the training rows."""
        return {"triangles_": self._triangles}


class LowRankInference:
    """Conditions in time proportional to the rows. Hyperparameters are chosen exactly, on a sample of them."""

    keeps_rows = False
    objective = ExactMarginalLikelihood

    def __init__(self, n_landmarks: int | str) -> None:
        self._n_landmarks = n_landmarks

    def _landmark_count(self, data: TrainingData, n_noises: int, resources: Resources) -> int:
        n, n_outputs = data.residuals.shape
        return landmark_count(self._n_landmarks, n, n_outputs, resources.budget, 1 + n_noises)

    def check(self, data: TrainingData, likelihood: Likelihood, resources: Resources) -> None:
        """Refuse a number of landmarks that does not fit in memory."""
        self._landmark_count(data, count_noises(likelihood), resources)

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Choose landmarks, and regress on their features."""
        data, noises = process.data, process.noises
        problem = Problem.of(process.kernel, data.X, resources)
        diagonal = checked_diag(process.kernel, data.X, np.float64)
        count = self._landmark_count(data, len(noises), resources)
        model = LowRank(problem, diagonal, count, len(data.scales), 1 + len(noises))
        rank = len(model.choice.rows)
        triangles, weights = np.empty((1 + len(noises), rank, rank)), np.empty((rank, len(data.scales)))
        triangles[0] = model.basis.root
        coefficients = np.empty_like(data.residuals)
        log_likelihood = error_bound = 0.0
        reports = []
        for noise, factor in zip(noises, triangles[1:], strict=True):
            residuals, variances = data.residuals[:, noise.outputs], noise.positive_variances(diagonal)
            precision = model.precision(1 / variances)
            factor[...] = shifted_factor(precision, 1.0)
            solution, report = model.solve(residuals, 1 / variances, 1.0, factor, _TOLERANCE, _MAX_ITER)
            report.jitter = float(np.max(variances - noise.variances) / (diagonal.mean() or 1.0))
            reports.append(report)
            weights[:, noise.outputs] = model.coefficients(solution) * data.scales[noise.outputs]
            misfit = residuals - model.fitted(solution)
            coefficients[:, noise.outputs] = misfit / variances[:, None]

            quadratic_form = float(np.sum(misfit**2 / variances[:, None]) + np.sum(solution**2))
            log_det = log_determinant(factor) + np.log(variances).sum()
            log_likelihood += data.log_normal_density(noise.outputs, quadratic_form, log_det)
            # With t = trace((K - Q) / noise), Q + N <= K + N <= (1 + t)(Q + N), and log det grows by at most t.
            missed = max(float(np.sum(diagonal / variances) - np.trace(precision)), 0.0)
            error_bound += max(len(noise.outputs) * missed, quadratic_form * missed / (1 + missed)) / 2

        on_landmarks = replace(process, data=data.with_inputs(model.basis.landmarks))
        posterior = LowRankPosterior(on_landmarks, weights, triangles)

        def leave_one_out(rows: Array) -> LeftOut:
            noise_variances = np.column_stack([noise.positive_variances(diagonal)[rows] for noise in noises])
            bands = (data.X[rows[band]] for band in tiles.split(len(rows), max(rank, _FEWEST_AT_A_TIME)))
            leverages = np.concatenate([posterior.captured_variances(X, resources) for X in bands]) / noise_variances
            variances = by_output(noises, noise_variances / np.maximum(1 - leverages, np.finfo(float).eps))
            return LeftOut.from_precisions(coefficients[rows], variances, data.scales)

        report = Report(**max(reports, key=lambda report: report.residual), log_likelihood_error=error_bound)
        return Solution(posterior, coefficients, log_likelihood, report, leave_one_out, model.choice.rows)

    def warn(self, solution: Solution) -> None:
        """Warn of a solve that stopped short."""
        warn_if_short(solution.report, _TOLERANCE, _MAX_ITER, adjustable=False)

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> LowRankPosterior:
        """Rebuild the posterior from its factors."""
        triangles, rank = state.take_floats("triangles_"), len(process.data.X)
        if triangles.shape != (1 + len(process.noises), rank, rank) or triangles.dtype != np.float64:
            raise InputError("the factors do not match the landmarks")
        if not np.all(np.einsum("kii->ki", triangles) > 0):
            raise InputError("the factors are not those of positive definite matrices")
        return LowRankPosterior(process, weights, triangles)
