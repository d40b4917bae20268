"""Exact inference by Cholesky factorisation, which alone takes operators, constraints and correlated errors."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import LinAlgError

from widekern._state import State
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels.operations import kernel_matrix
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.kernel_sum import KernelSumPosterior, prior_covariance
from widekern.models.gp.inference.marginal import ExactMarginalLikelihood, Factor, joined_coefficients
from widekern.models.gp.noise import Noise, by_output
from widekern.models.gp.protocols import LeftOut, NoiseLikelihood, Process, Query, Solution
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.factor import add_to_diagonal, cholesky, inverse_factor, pivot_rounding, solve_lower, square
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

RESIDUAL_TOLERANCE = 1e-4
_INVERTED_SHARE = 1 / 3  # of the rows; for more, inverting the whole factor is cheaper than solving for each


def warn_if_singular(report: Report) -> None:
    """Warn if a direct method could not solve the system as it was posed."""
    if not report.converged:
        warnings.warn(
            f"the covariance of the data is numerically singular: with a jitter of {report.jitter:g} of its "
            f"diagonal, the relative residual is {report.residual:.2g}. Are there repeated inputs with different "
            "targets and no noise?",
            RuntimeWarning,
            stacklevel=2,
        )


def _marginal(process: Process, resources: Resources) -> ExactMarginalLikelihood:
    return ExactMarginalLikelihood(process.data, cast(NoiseLikelihood, process.likelihood), resources)


def _factorised(process: Process, resources: Resources) -> list[Factor]:
    placed = Problem.of(process.kernel, process.data.X, resources).resources
    return list(_marginal(process, resources).factors(process.kernel, process.noises, placed))


class DensePosterior(KernelSumPosterior):
    """The exact posterior. Without `factors`, it factorises when a variance is first needed."""

    def __init__(self, process: Process, weights: Array, factors: list[Factor] | None = None) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._factors = factors

    @classmethod
    def from_factors(cls, process: Process, factors: list[Factor]) -> "DensePosterior":
        """Return the posterior whose covariance of the data has these factorisations."""
        operator, coefficients = process.data.operator, joined_coefficients(factors)
        weights = coefficients if operator is None else operator.T @ coefficients
        return cls(process, weights * process.data.scales, factors)

    def factors(self, resources: Resources) -> list[Factor]:
        """Return the factorisation for each noise."""
        if self._factors is None:
            self._factors = _factorised(self.process, resources)
        return self._factors

    def held_bytes(self, resources: Resources) -> int:
        """Return the size of the factorisations."""
        return _marginal(self.process, resources).bytes_needed

    def coefficients(self, resources: Resources) -> Array:
        """Return M^-1 times the residuals of each output."""
        return joined_coefficients(self.factors(resources))

    def relative_residual(self, resources: Resources) -> float:
        """Measure how well the coefficients solve the system as it was posed, without any jitter."""
        data, kernel = self.process.data, self.process.kernel
        problem = Problem.of(kernel, self.support, resources).cached(np.float64)
        edge = _marginal(self.process, resources).tile_edge(kernel)
        means = problem.resources.job(problem.kernel, problem.X, problem.X, np.float64, edge).product(self.weights)
        left = data.residuals - data.observe(means) / data.scales
        left -= self.process.noise_times(self.coefficients(resources))
        return float(np.linalg.norm(left) / (np.linalg.norm(data.residuals) or 1.0))

    def quadratic_forms(self, columns: Array, resources: Resources) -> Array:
        """Return v' M^-1 v for each of these columns v, indexed [column, noise]."""
        forms = [np.sum(solve_lower(factor.lower, columns) ** 2, axis=0) for factor in self.factors(resources)]
        return np.column_stack(forms)

    def variances(self, cross: Array, prior_variances: Array, resources: Resources) -> Array:
        """Return the variances that the data leave."""
        return prior_variances[:, None] - self.quadratic_forms(self.process.data.observe(cross), resources)

    def explained(self, cross: Array, resources: Resources) -> Iterator[Array]:
        """Yield the covariance that the data explain."""
        for factor in self.factors(resources):
            yield square(solve_lower(factor.lower, self.process.data.observe(cross)).T, mirrored=True)

    def prior(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Condition on the constraints alone, which are the first rows of M and have a single output."""
        data, count = self.process.data, self.process.data.n_constraints
        if not count:
            return super().prior(query, resources)
        before = prior_covariance(query, None, len(self.support), 1, resources)
        root = self.factors(resources)[0].lower[:count, :count]
        whitened = solve_lower(root, data.observe(self.cross(query, slice(None), resources))[:count])
        means = whitened.T @ solve_lower(root, data.residuals[:count]) * data.scales
        return means, self.remaining(before, [square(whitened.T, mirrored=True)])

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from the others, exactly, through the diagonal of M^-1."""
        data = self.process.data
        n, rows = len(data.residuals), rows + data.n_constraints
        fits = self.held_bytes(resources) + 8 * n**2 <= resources.budget
        if fits and len(rows) > _INVERTED_SHARE * n:
            inverses = (inverse_factor(factor.lower.copy()) for factor in self.factors(resources))
            diagonals = [np.einsum("ij,ij->j", inverse, inverse)[rows] for inverse in inverses]
            precisions = np.column_stack(diagonals)
        else:
            units = (np.equal.outer(np.arange(n), rows[batch]) * 1.0 for batch in self.batches(len(rows), resources))
            precisions = np.concatenate([self.quadratic_forms(columns, resources) for columns in units])
        return LeftOut.from_precisions(
            self.coefficients(resources)[rows], by_output(self.process.noises, 1 / precisions), data.scales
        )


class DenseInference:
    """Everything is exact, at the price of n^3 time and n^2 memory."""

    keeps_rows = True
    objective = ExactMarginalLikelihood

    def check(self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources) -> None:
        """Refuse data that cannot be factorised."""
        self.objective(data, likelihood, resources).check_size()

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Factorise the covariance of the data."""
        return self._solution(process, _factorised(process, resources), resources)

    def extend(self, posterior: DensePosterior, process: Process, resources: Resources) -> Solution:
        """Condition a process whose rows are those of a posterior and then more, in O(n^2) for each new row."""
        old, X = posterior.factors(resources), process.data.X
        marginal, count = _marginal(process, resources), len(posterior.support)
        marginal.check_size()
        if [noise.outputs.tolist() for noise in process.noises] != [factor.noise.outputs.tolist() for factor in old]:
            return self.condition(process, resources)
        columns = kernel_matrix(process.kernel, X, X[count:], resources.here())
        try:
            factors = [_extended(*pair, columns, process.data) for pair in zip(old, process.noises, strict=True)]
        except LinAlgError:  # the new rows need more jitter than the old ones had
            return self.condition(process, resources)
        return self._solution(process, factors, resources)

    def _solution(self, process: Process, factors: list[Factor], resources: Resources) -> Solution:
        posterior = DensePosterior.from_factors(process, factors)
        log_likelihood = sum(map(_marginal(process, resources).log_density, factors))
        residual, jitter = posterior.relative_residual(resources), max(factor.jitter for factor in factors)
        report = Report.of(CholeskySolver.name, "float64", residual <= RESIDUAL_TOLERANCE, residual, 1, jitter)
        leave_one_out = partial(posterior.leave_one_out, resources=resources)
        return Solution(posterior, posterior.coefficients(resources), log_likelihood, report, leave_one_out)

    def warn(self, solution: Solution) -> None:
        """Warn if the system could not be solved as it was posed."""
        warn_if_singular(solution.report)

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> DensePosterior:
        """Rebuild the posterior. A model file does not hold the factorisation."""
        return DensePosterior(process, weights)


def _extended(factor: Factor, noise: Noise, columns: Array, data: TrainingData) -> Factor:
    """Add rows to a factorisation, given the kernel between all rows and the new ones."""
    n, count = len(columns), len(factor.lower)
    lower = np.zeros((n, n))
    lower[:count, :count] = factor.lower
    lower[count:, :count] = solve_lower(factor.lower, columns[:count]).T
    diagonal = (np.diagonal(columns[count:]) + noise.variances[count:]) * (1 + factor.jitter)
    corner = columns[count:] - square(lower[count:, :count])
    add_to_diagonal(corner, diagonal - np.diagonal(columns[count:]))
    lower[count:, count:] = cholesky(corner, pivot_rounding(np.full(n, diagonal.max()), lower.dtype)[count:])
    coefficients = solve_lower(lower, solve_lower(lower, data.residuals[:, noise.outputs]), "T")
    return Factor(noise, lower, coefficients, factor.jitter)
