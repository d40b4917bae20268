"""The posterior for more rows than a factorisation allows: exact means, and estimates of the rest."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from widekern._checks import check_integer
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.kernels.operations import (
    checked_diag,
    kernel_matrix,
)
from widekern.models.gp.likelihood import Group
from widekern.models.gp.posterior import Posterior
from widekern.solvers import neighbours
from widekern.solvers.plan import DIRECT_ROWS, choose_plan
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report
from widekern.solvers.system import System, warn_if_short

_MAX_ITER = 500
_TOLERANCE, _LARGE_JOB_TOLERANCE = 1e-6, 1e-4
_VECTORS = 8  # that the model itself holds, of the size of y
_PROBES = 12  # random vectors for the log determinant
_CHECKED_ROWS = 24  # at which the variances are compared with exact ones
_CHECK_TOLERANCE = 3e-3  # the error of such a variance goes as its square
_POOR_ERROR = 0.5
_LEAST_VARIANCE = 1e-3  # of the noise's; an error below this is not counted as relative


class IterativePosterior(Posterior):
    """Call `solve` once, or `restore`."""

    solver = "iterative"

    @property
    def _problem(self) -> Problem:
        X, held = self.likelihood.X, _VECTORS * self.likelihood.residuals.nbytes
        return Problem.of(self.kernel, X, self.resources.less(X.nbytes + held))

    @cached_property
    def _diagonal(self) -> Array:
        return checked_diag(self.kernel, self.likelihood.X)

    @property
    def _tolerance(self) -> float:
        return _TOLERANCE if len(self._diagonal) <= DIRECT_ROWS else _LARGE_JOB_TOLERANCE

    def _systems(self, outputs: int) -> Iterator[tuple[Group, System]]:
        """Each group's system in turn, on one kernel matrix."""
        problem, system = self._problem.cached(np.float64), None
        plan = choose_plan(problem, outputs, 0.0, "iterative", "float64")
        for group in self.likelihood.groups:
            noise = self.likelihood.independent_noise(group, self.noise_variance)
            if system is None:
                system = System(problem, self._diagonal, noise, plan)
            else:
                system.set_shift(noise)
            yield group, system

    def solve(self) -> None:
        likelihood, n = self.likelihood, len(self._diagonal)
        checked = np.random.default_rng(0).permutation(n)[:_CHECKED_ROWS]
        self.coefficients, self._log_likelihood = np.empty_like(likelihood.residuals), 0.0
        reports, exact, spread = [], [], 0.0
        for group, system in self._systems(max(_CHECKED_ROWS, len(likelihood.scales))):
            residuals = likelihood.residuals[:, group.outputs]
            log_determinant, error = system.log_determinant(_PROBES, _MAX_ITER)  # first, as it may need jitter
            coefficients, report = system.solve(residuals, self._tolerance, _MAX_ITER)
            self.coefficients[:, group.outputs] = coefficients
            self._log_likelihood += likelihood.log_density_from(
                group, np.sum(residuals * coefficients), log_determinant
            )
            spread += len(group.outputs) * error / 2  # the groups share their probes, so their errors may add up
            columns = system.solve((np.arange(n)[:, None] == checked).astype(float), _CHECK_TOLERANCE, _MAX_ITER)[0]
            exact.append(1 / columns[checked, np.arange(len(checked))])
            reports.append(report)
        del system
        self._report = Report(**max(reports, key=lambda report: report.residual))
        count, near = neighbours.sizes(n, len(likelihood.groups), self._problem.resources.budget)
        self._report.update(n_landmarks=count, n_neighbours=near)
        self._report.update(
            approximate="standard deviations, leave-one-out and log likelihood",
            std_error=self._std_error(checked, np.column_stack(exact)),
            log_likelihood_error=spread,
        )

    def restore(self, weights: Array, report: Report) -> None:
        """The report's errors hold for its numbers of landmarks and neighbours, so those are kept."""
        check_integer("n_landmarks", report.n_landmarks, 1, len(weights))
        check_integer("n_neighbours", report.n_neighbours, 1, len(weights))
        self.coefficients, self._report = weights / self.likelihood.scales, report

    def _std_error(self, rows: Array, exact: Array) -> float:
        """The largest relative error in the function's standard deviation at these rows, each left out in turn."""
        noises = np.column_stack([noise[rows] for noise in self._noises()])
        floor = _LEAST_VARIANCE * noises
        ratios = np.maximum(self._left_out(rows), floor) / np.maximum(exact - noises, floor)
        return float(np.abs(np.sqrt(ratios) - 1).max())

    def log_likelihood(self) -> float:
        return self._log_likelihood

    def report(self) -> Report:
        warn_if_short(self._report, self._tolerance, _MAX_ITER, adjustable=False)
        if self._report.std_error > _POOR_ERROR:
            warnings.warn(
                f"the function's standard deviations are approximate, and off by up to {self._report.std_error:.0%} "
                "where they were checked. The solver 'cholesky' gives exact ones.",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._report

    def _noises(self) -> list[Array]:
        return [self.positive_noise(group, self._diagonal) for group in self.likelihood.groups]

    @cached_property
    def _neighbours(self) -> neighbours.Neighbours:
        return neighbours.Neighbours(
            self._problem, self._diagonal, self._noises(), self._report.n_landmarks, self._report.n_neighbours
        )

    def _left_out(self, rows: Array) -> Array:
        """The function's variance at training rows given all the others, indexed [row, group]."""
        parts, resources = [], self._problem.resources
        for batch in tiles.split(len(rows), self._neighbours.batch):
            X, diagonal = self.likelihood.X[rows[batch]], self._diagonal[rows[batch]]
            cross = self._neighbours.covariances(X, resources)
            parts.append(self._neighbours.variances(X, diagonal, cross, resources, rows[batch]))
        return np.concatenate(parts)

    def _by_output(self, by_group: Array) -> Array:
        out = np.empty((len(by_group), len(self.likelihood.scales)))
        for group, values in zip(self.likelihood.groups, by_group.T, strict=True):
            out[:, group.outputs] = values[:, None]
        return out

    def moments(self, X: Array) -> tuple[Array, Array]:
        diagonal = checked_diag(self.kernel, X)
        means, variances = np.empty((2, len(X), len(self.likelihood.scales)))
        for rows in tiles.split(len(X), self._neighbours.batch):
            cross = self._neighbours.covariances(X[rows], self.resources)
            means[rows] = cross @ self.coefficients
            variances[rows] = self._by_output(
                self._neighbours.variances(X[rows], diagonal[rows], cross, self.resources)
            )
        return means * self.likelihood.scales, variances * self.likelihood.scales**2

    def _conditioned(self, X: Array, operator: Array | None) -> Iterator[tuple[Group, Array, Array]]:
        """Exact, at the price of a solve with a column for each point."""
        n, count = len(self._diagonal), len(X if operator is None else operator)
        require(3 * 8 * n * len(X), self.resources.budget, f"a covariance of {len(X):,} points", "ask for fewer points")
        cross = kernel_matrix(self.kernel, self.likelihood.X, X, self.resources.without_cache())
        cross = cross if operator is None else cross @ operator.T
        for group, system in self._systems(count):
            solution, report = system.solve(cross, _TOLERANCE, _MAX_ITER)
            warn_if_short(report, _TOLERANCE, _MAX_ITER, adjustable=False)
            yield group, cross.T @ self.coefficients[:, group.outputs], cross.T @ solution

    def leave_one_out(self, rows: Array | None = None) -> tuple[Array, Array]:
        rows = np.arange(len(self._diagonal)) if rows is None else rows
        variances = self._by_output(self._left_out(rows) + np.column_stack([noise[rows] for noise in self._noises()]))
        scales = self.likelihood.scales
        return self.coefficients[rows] * variances * scales, variances * scales**2
