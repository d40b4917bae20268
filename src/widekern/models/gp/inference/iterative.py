"""Inference from solves and a log determinant alone: exact means, and variances whose error is measured.

This serves the iterative solver, and any other registered solver that has no inference method of its own.
"""

import warnings
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.resources import Resources
from widekern.kernels.operations import checked_diag
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.kernel_sum import KernelSumPosterior
from widekern.models.gp.inference.marginal import ExactMarginalLikelihood
from widekern.models.gp.noise import Noise, by_output
from widekern.models.gp.protocols import LeftOut, Likelihood, Process, Query, Solution
from widekern.solvers import neighbours
from widekern.solvers.base import PreparedSystem, Settings, Solver
from widekern.solvers.plan import DIRECT_ROWS
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report, warn_if_short

_MAX_ITER = 500
_TOLERANCE, _LARGE_JOB_TOLERANCE = 1e-6, 1e-4
_VECTORS = 8  # of the size of y, that the model itself holds
_CHECKED_ROWS = 24  # at which the variances are compared with exact ones
_CHECK_TOLERANCE = 3e-3  # the error of such a variance goes as the square of this
_POOR_ERROR = 0.5
_LEAST_VARIANCE = 1e-3  # of the noise's; an error below this is not counted as relative


def _tolerance(n: int) -> float:
    return _TOLERANCE if n <= DIRECT_ROWS else _LARGE_JOB_TOLERANCE


def _problem(process: Process, resources: Resources) -> Problem:
    X = process.data.X
    return Problem.of(process.kernel, X, resources.less(X.nbytes + _VECTORS * process.data.residuals.nbytes))


def _systems(
    solver: Solver, process: Process, resources: Resources, n_columns: int
) -> Iterator[tuple[Noise, PreparedSystem]]:
    """Prepare the system of each noise in turn, on one kernel matrix."""
    problem, system = _problem(process, resources).cached(np.float64), None
    for noise in process.noises:
        if system is None:
            system = solver.prepare(problem, noise.variances, Settings(n_outputs=n_columns, dtype="float64"))
        else:
            system = system.with_shift(noise.variances)
        if system.support is not None:
            raise InputError(f"the solver {solver.name!r} keeps only some rows, so it needs an inference of its own")
        yield noise, system


class NeighbourPosterior(KernelSumPosterior):
    """Means use the whole kernel, and variances come from landmarks and each point's nearest neighbours."""

    def __init__(self, process: Process, weights: Array, solver: Solver, n_landmarks: int, n_neighbours: int) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._solver = solver
        self._sizes = n_landmarks, n_neighbours
        self._prepared: neighbours.Neighbours | None = None

    @cached_property
    def _diagonal(self) -> Array:
        return checked_diag(self.process.kernel, self.support)

    @cached_property
    def noise_variances(self) -> Array:
        """The noise of each training row, indexed [row, noise]."""
        return np.column_stack([noise.positive_variances(self._diagonal) for noise in self.process.noises])

    def _neighbours(self, resources: Resources) -> neighbours.Neighbours:
        if self._prepared is None:
            problem, noises = _problem(self.process, resources), list(self.noise_variances.T)
            self._prepared = neighbours.Neighbours(problem, self._diagonal, noises, *self._sizes)
        return self._prepared

    def moments(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return exact means and approximate variances. Those of anything but the function's values take a solve."""
        if query.kernel is not self.process.kernel:
            return super().moments(query, resources)
        X, near = query.X, self._neighbours(resources)
        diagonal = checked_diag(query.kernel, X)
        means, variances = np.empty((2, len(X), self.weights.shape[1]))
        for rows in tiles.split(len(X), near.batch):
            cross = near.covariances(X[rows], resources)
            means[rows] = cross @ self.weights
            variances[rows] = by_output(self.process.noises, near.variances(X[rows], diagonal[rows], cross, resources))
        return means, variances * self.process.data.scales**2

    def explained(self, cross: Array, resources: Resources) -> Iterator[Array]:
        """Yield the exact covariance that the data explain, at the price of a solve with a column for each point."""
        for _, system in _systems(self._solver, self.process, resources, cross.shape[1]):
            solution, report = system.solve(cross, _TOLERANCE, _MAX_ITER)
            warn_if_short(report, _TOLERANCE, _MAX_ITER, adjustable=False)
            yield cross.T @ solution

    def left_out_variances(self, rows: Array, resources: Resources) -> Array:
        """Return the function's variance at each of these training rows given all the others, indexed [row, noise]."""
        near, parts = self._neighbours(resources), []
        resources = _problem(self.process, resources).resources
        for batch in tiles.split(len(rows), near.batch):
            X, diagonal = self.support[rows[batch]], self._diagonal[rows[batch]]
            parts.append(near.variances(X, diagonal, near.covariances(X, resources), resources, rows[batch]))
        return np.concatenate(parts)

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from the others, with approximate variances."""
        variances = self.left_out_variances(rows, resources) + self.noise_variances[rows]
        scales = self.process.data.scales
        return LeftOut.from_precisions(self.weights[rows] / scales, by_output(self.process.noises, variances), scales)


class SolverInference:
    """Conditions by a solver's `solve` and `logdet`. Hyperparameters are chosen exactly, on rows that fit in memory."""

    keeps_rows = True
    objective = ExactMarginalLikelihood

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    def check(self, data: TrainingData, likelihood: Likelihood, resources: Resources) -> None:
        """Accept any data, since a solver's needs depend on the kernel, and it checks them when it prepares."""

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Solve for the means, and compare the approximate variances with exact ones at a few rows."""
        data, n = process.data, len(process.data.X)
        checked = np.random.default_rng(0).permutation(n)[:_CHECKED_ROWS]
        coefficients = np.empty_like(data.residuals)
        log_likelihood = likelihood_error = 0.0
        reports, exact_variances = [], []
        for noise, system in _systems(self._solver, process, resources, max(_CHECKED_ROWS, len(data.scales))):
            residuals = data.residuals[:, noise.outputs]
            log_determinant, error = system.logdet()  # first, since it may need jitter
            solution, report = system.solve(residuals, _tolerance(n), _MAX_ITER)
            coefficients[:, noise.outputs] = solution
            log_likelihood += data.log_normal_density(noise.outputs, np.sum(residuals * solution), log_determinant)
            likelihood_error += len(noise.outputs) * error / 2  # the noises share their probes, so errors may add up
            reports.append(report)
            columns = system.solve(np.equal.outer(np.arange(n), checked) * 1.0, _CHECK_TOLERANCE, _MAX_ITER)[0]
            exact_variances.append(1 / columns[checked, np.arange(len(checked))])
        del system

        sizes = neighbours.sizes(n, len(process.noises), _problem(process, resources).resources.budget)
        posterior = NeighbourPosterior(process, coefficients * data.scales, self._solver, *sizes)
        report = Report(**max(reports, key=lambda report: report.residual))
        report.update(n_landmarks=sizes[0], n_neighbours=sizes[1])
        report.setdefault("approximate", "standard deviations, leave-one-out and log likelihood")
        report.update(
            std_error=_std_error(posterior, checked, np.column_stack(exact_variances), resources),
            log_likelihood_error=likelihood_error,
        )
        leave_one_out = partial(posterior.leave_one_out, resources=resources)
        return Solution(posterior, coefficients, log_likelihood, report, leave_one_out)

    def warn(self, solution: Solution) -> None:
        """Warn of a solve that stopped short, and of poor variances."""
        report = solution.report
        warn_if_short(report, _tolerance(len(solution.coefficients)), _MAX_ITER, adjustable=False)
        if report.std_error > _POOR_ERROR:
            warnings.warn(
                f"the function's standard deviations are approximate, and off by up to {report.std_error:.0%} "
                'where they were checked. With `solver="cholesky"` they are exact.',
                RuntimeWarning,
                stacklevel=2,
            )

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> NeighbourPosterior:
        """Rebuild the posterior with the numbers of landmarks and neighbours for which the report's errors hold."""
        check_integer("n_landmarks", report.n_landmarks, 1, len(weights))
        check_integer("n_neighbours", report.n_neighbours, 1, len(weights))
        return NeighbourPosterior(process, weights, self._solver, report.n_landmarks, report.n_neighbours)


def _std_error(posterior: NeighbourPosterior, rows: Array, exact: Array, resources: Resources) -> float:
    """Return the largest relative error in the function's standard deviation at these rows, each left out in turn."""
    noise = posterior.noise_variances[rows]
    floor = _LEAST_VARIANCE * noise
    ratios = np.maximum(posterior.left_out_variances(rows, resources), floor) / np.maximum(exact - noise, floor)
    return float(np.abs(np.sqrt(ratios) - 1).max())
