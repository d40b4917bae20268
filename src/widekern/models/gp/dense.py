"""Exact inference by Cholesky factorisation, which alone takes operators, constraints and correlated errors."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from widekern._state import State
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.resources import Resources
from widekern.kernels.operations import checked_diag
from widekern.models.gp.data import TrainingData
from widekern.models.gp.marginal import ExactMarginalLikelihood, Factor, joined_coefficients
from widekern.models.gp.noise import by_output
from widekern.models.gp.protocols import LeftOut, Likelihood, Posterior, Process, Solution
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.factor import inverse_factor, solve_lower, square
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

_ENTRIES_AT_A_TIME = 2**22
_COPIES = 8  # of a batch of cross covariances, with the tiles that fill it
_TOLERANCE = 1e-4
_INVERTED_SHARE = 1 / 3  # of the rows; for more, inverting the whole factor is cheaper than solving for each


class DensePosterior(Posterior):
    """The exact posterior. Without `weights` it factorises at once, and otherwise when a variance is first needed."""

    def __init__(self, process: Process, resources: Resources | None = None, weights: Array | None = None) -> None:
        self.process = process
        self.support = process.data.X
        self._factors: list[Factor] | None = None
        if weights is None:
            assert resources is not None
            operator, coefficients = process.data.operator, self.coefficients(resources)
            weights = (coefficients if operator is None else operator.T @ coefficients) * process.data.scales
        self.weights = weights

    def _marginal(self, resources: Resources) -> ExactMarginalLikelihood:
        return ExactMarginalLikelihood(self.process.data, self.process.likelihood, resources)

    def _problem(self, resources: Resources) -> Problem:
        return Problem.of(self.process.kernel, self.support, resources)

    def factors(self, resources: Resources) -> list[Factor]:
        """Return the factorisation for each noise."""
        if self._factors is None:
            kernel, noises = self.process.kernel, self.process.noises
            self._factors = list(self._marginal(resources).factors(kernel, noises, self._problem(resources).resources))
        return self._factors

    def coefficients(self, resources: Resources) -> Array:
        """Return M^-1 times the residuals of each output."""
        return joined_coefficients(self.factors(resources))

    def relative_residual(self, resources: Resources) -> float:
        """Measure how well the coefficients solve the system as it was posed, without any jitter."""
        data, problem = self.process.data, self._problem(resources).cached(np.float64)
        edge = self._marginal(resources).tile_edge(self.process.kernel)
        means = problem.resources.job(problem.kernel, problem.X, problem.X, np.float64, edge).product(self.weights)
        left = data.residuals - data.observe(means) / data.scales
        left -= self.process.noise_times(self.coefficients(resources))
        return float(np.linalg.norm(left) / (np.linalg.norm(data.residuals) or 1.0))

    def _covariance_with_data(self, X: Array, resources: Resources) -> Array:
        """Return the prior covariance of each constraint and measurement with g(X)."""
        kernel = self.process.kernel
        edge = self._marginal(resources).tile_edge(kernel, len(X), other_bytes=24 * len(X) * len(self.support))
        return self.process.data.observe(resources.without_cache().matrix(kernel, X, self.support, edge).T)

    def _batches(self, count: int, resources: Resources) -> list[slice]:
        """Cut some points into batches whose covariances with the data fit beside the factors and the results."""
        results = 16 * count * len(self.process.data.scales)
        room = (resources.budget - self._marginal(resources).bytes_needed - results) // (8 * _COPIES)
        return tiles.split(count, max(min(_ENTRIES_AT_A_TIME, room) // len(self.support), 1))

    def moments(self, X: Array, resources: Resources) -> tuple[Array, Array]:
        """Return the mean and the variance at each row, computed a batch of rows at a time."""
        scales, prior_variances = self.process.data.scales, checked_diag(self.process.kernel, X)
        coefficients = self.coefficients(resources)
        means, variances = np.empty((2, len(X), len(scales)))
        for rows in self._batches(len(X), resources):
            cross = self._covariance_with_data(X[rows], resources)
            means[rows] = cross.T @ coefficients
            variances[rows] = np.maximum(prior_variances[rows, None] - self.quadratic_forms(cross, resources), 0)
        return means * scales, variances * scales**2

    def quadratic_forms(self, columns: Array, resources: Resources) -> Array:
        """Return v' M^-1 v for each of these columns v, indexed [column, output]."""
        forms = [np.sum(solve_lower(factor.lower, columns) ** 2, axis=0) for factor in self.factors(resources)]
        return by_output(self.process.noises, np.column_stack(forms))

    def explained(
        self, X: Array, operator: Array | None, resources: Resources, n_rows: int | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the means and the explained covariance for each noise, given all of M's rows or the first `n_rows`."""
        cross = self._covariance_with_data(X, resources)
        if operator is not None:
            cross = cross @ operator.T
        for factor in self.factors(resources):
            whitened = solve_lower(factor.lower, cross)[:n_rows]
            residuals = solve_lower(factor.lower, self.process.data.residuals[:, factor.noise.outputs])[:n_rows]
            yield whitened.T @ residuals, square(whitened.T, mirrored=True)

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from the others, exactly, through the diagonal of M^-1."""
        data = self.process.data
        n, rows = len(data.residuals), rows + data.n_constraints
        fits = self._marginal(resources).bytes_needed + 8 * n**2 <= resources.budget
        if fits and len(rows) > _INVERTED_SHARE * n:
            inverses = (inverse_factor(factor.lower.copy()) for factor in self.factors(resources))
            diagonals = [np.einsum("ij,ij->j", inverse, inverse)[rows] for inverse in inverses]
            precisions = by_output(self.process.noises, np.column_stack(diagonals))
        else:
            units = (np.equal.outer(np.arange(n), rows[batch]) * 1.0 for batch in self._batches(len(rows), resources))
            precisions = np.concatenate([self.quadratic_forms(columns, resources) for columns in units])
        return LeftOut.from_precisions(self.coefficients(resources)[rows], 1 / precisions, data.scales)


class DenseInference:
    """Everything is exact, at the price of n^3 time and n^2 memory."""

    keeps_rows = True
    objective = ExactMarginalLikelihood

    def check(self, data: TrainingData, likelihood: Likelihood, resources: Resources) -> None:
        """Refuse data that cannot be factorised."""
        self.objective(data, likelihood, resources).check_size()

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Factorise the covariance of the data."""
        posterior = DensePosterior(process, resources)
        factors = posterior.factors(resources)
        log_likelihood = sum(map(self.objective(process.data, process.likelihood, resources).log_density, factors))
        residual, jitter = posterior.relative_residual(resources), max(factor.jitter for factor in factors)
        report = Report.of(CholeskySolver.name, "float64", residual <= _TOLERANCE, residual, 1, jitter)
        leave_one_out = partial(posterior.leave_one_out, resources=resources)
        return Solution(posterior, posterior.coefficients(resources), log_likelihood, report, leave_one_out)

    def warn(self, solution: Solution) -> None:
        """Warn if the system could not be solved as it was posed."""
        report = solution.report
        if not report.converged:
            warnings.warn(
                f"the covariance of the data is numerically singular: with a jitter of {report.jitter:g} of its "
                f"diagonal, the relative residual is {report.residual:.2g}. Are there repeated inputs with different "
                "targets and no noise?",
                RuntimeWarning,
                stacklevel=2,
            )

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> DensePosterior:
        """Rebuild the posterior. A model file does not hold the factorisation."""
        return DensePosterior(process, weights=weights)
