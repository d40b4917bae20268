"""Fitting kernel ridge regression with any solver.

The fit minimises sum_i w_i (y_i - f(x_i))^2 + penalty |f|^2, whose system has penalty / w_i added to row i's diagonal.
"""

from dataclasses import dataclass, replace

import numpy as np

from widekern._types import Array
from widekern.kernels.operations import checked_diag
from widekern.models.ridge_choice import Examples, RidgeChoice, lowered_ridge, ridge_from_all_rows, ridge_from_sample
from widekern.solvers import leave_one_out
from widekern.solvers.base import PreparedSystem, Settings, Solver
from widekern.solvers.factor import LARGEST_CALL
from widekern.solvers.landmarks import NEGLIGIBLE_TRACE
from widekern.solvers.plan import DIRECT_ROWS, float32_ridge
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report, warn_if_short

_HELD_OUT_SHIFT = 1e6  # relative to the diagonal; a row with this much noise has no say in the fit
_TRIAL_TOLERANCE = 0.05  # of the error that is to be measured
_NO_RIDGE = (
    1e-100  # an approximate kernel cannot interpolate, so even without a ridge the weights must reach the solver
)


@dataclass(frozen=True)
class Stopping:
    """When a solve ends. `tol` is a relative residual, or None to leave it to the solver and the size of the job."""

    tol: float | None
    large_job_tol: float
    max_iter: int

    def tolerance(self, system: PreparedSystem) -> float:
        """Return the relative residual for this system to reach."""
        if self.tol is not None:
            return self.tol
        is_large_iteration = len(system.shift) > DIRECT_ROWS and not system.solver.direct
        return self.large_job_tol if is_large_iteration else system.tolerance


@dataclass(frozen=True)
class RidgeFit:
    """The result of `fit_ridge`."""

    coefficients: Array
    support: Array | None
    """The rows to which the coefficients belong, if these are not all the rows."""
    ridge: float
    dtype: str
    report: Report
    residuals: Array | None = None
    """The targets less the fitted values, if the approximation of the kernel was rough enough to call for a check."""
    left_out_residuals: Array | None = None
    """The leave-one-out residuals of the distinct examples, if they were computed."""


class _WeightedSystem:
    """The system of the rows that have some weight, which is prepared once and then moved from ridge to ridge."""

    def __init__(self, solver: Solver, problem: Problem, settings: Settings, examples: Examples, unit: float) -> None:
        self._n_rows = len(examples.weights)
        self.rows = np.flatnonzero(examples.weights)
        self.problem, self.targets, self.weights = problem, examples.targets, examples.weights
        if not examples.weights.all():
            self.problem, self.targets, self.weights = (
                problem.rows(self.rows),
                self.targets[self.rows],
                self.weights[self.rows],
            )
        self._solver, self._settings, self._unit = solver, settings, unit
        self._system: PreparedSystem | None = None

    def at(self, ridge: float, held_out: Array | bool = False) -> PreparedSystem:
        """Return the system at a relative ridge, with the rows of a mask left out of the fit."""
        relative = (ridge if self._solver.exact else max(ridge, _NO_RIDGE)) / self.weights
        shift = self._unit * np.where(held_out, _HELD_OUT_SHIFT * (1 + relative), relative)
        if self._system is None:
            self._system = self._solver.prepare(self.problem, shift, self._settings)
        else:
            self._system = self._system.with_shift(shift)
        return self._system

    def solve(self, ridge: float, stopping: Stopping) -> RidgeFit:
        """Fit all the rows, and free the system. An automatic float32 that stalls gets a second try in float64."""
        system = self.at(ridge)
        self._system = None
        tol = stopping.tolerance(system)
        coefficients, report = system.solve(self.targets, tol, stopping.max_iter)
        dtype, support = system.dtype, system.support
        residuals = system.residuals(self.targets, coefficients) if _is_rough(report) else None
        del system
        stalled = not report.converged and report.iterations < stopping.max_iter
        if stalled and (self._settings.dtype, report.dtype) == ("auto", "float32"):
            self._settings = replace(self._settings, dtype="float64")
            return self.solve(ridge, stopping)
        warn_if_short(report, tol, stopping.max_iter)
        if support is not None:
            residuals = None if residuals is None else self._for_all_rows(residuals)
            return RidgeFit(coefficients, self.rows[support], ridge, dtype, report, residuals)
        return RidgeFit(self._for_all_rows(coefficients), None, ridge, dtype, report)

    def _for_all_rows(self, values: Array) -> Array:
        """Put zeros in for the rows that have no weight."""
        padded = np.zeros((self._n_rows, values.shape[1]))
        padded[self.rows] = values
        return padded

    def held_out_error(self, ridge: float, held_out: Array, stopping: Stopping, loosest_tol: float) -> float:
        """Fit the other rows, and return the weighted squared error of the held-out ones, on an arbitrary scale."""
        system, targets = self.at(ridge, held_out), self.targets / np.abs(self.targets).max()
        coefficients, _ = system.solve(targets, max(loosest_tol, stopping.tolerance(system)), stopping.max_iter)
        residuals = system.residuals(targets, coefficients)[held_out]
        return float(self.weights[held_out] @ np.square(residuals).sum(axis=1))


def _is_rough(report: Report) -> bool:
    return bool(report.converged and report.get("unexplained", 0) > NEGLIGIBLE_TRACE)


def _first_choice(solver: Solver, problem: Problem, examples: Examples, dtype: str) -> tuple[RidgeChoice, Problem]:
    """Choose the ridge by leave-one-out. Also return the problem, which may now read its matrix from memory."""
    n, outputs = examples.targets.shape
    most_rows = LARGEST_CALL if solver.direct else DIRECT_ROWS
    if solver.exact and n <= most_rows and leave_one_out.bytes_needed(n, outputs) <= problem.resources.host_budget:
        problem = problem.in_memory(dtype)  # it is needed twice, and for convolutional kernels it is most of the work
        choice = ridge_from_all_rows(problem, examples)
    else:
        choice = ridge_from_sample(problem, examples)
    if dtype == "float32":
        least = float32_ridge(n) * float(examples.weights.max())
        choice = replace(choice, ridge=max(choice.ridge, least), floor=max(choice.floor, least))
    return choice, problem


def fit_ridge(
    solver: Solver, problem: Problem, settings: Settings, examples: Examples, ridge: float | None, stopping: Stopping
) -> RidgeFit:
    """Solve at the given relative ridge, or choose one if that is None. A solve that stops short warns."""
    solver.check(problem, settings)
    dtype = "float32" if solver.exact and settings.dtype == "float32" else "float64"
    unit = float(np.average(checked_diag(problem.kernel, problem.X, dtype), weights=examples.weights)) or 1.0
    if ridge is None:
        choice, problem = _first_choice(solver, problem, examples, dtype)
    else:
        choice = RidgeChoice(ridge)
    weighted = _WeightedSystem(solver, problem, settings, examples, unit)
    ridge = choice.ridge
    if choice.floor < ridge:
        held_out, loosest_tol = examples.held_out_rows()[weighted.rows], _TRIAL_TOLERANCE * choice.relative_error
        ridge = lowered_ridge(choice, lambda trial: weighted.held_out_error(trial, held_out, stopping, loosest_tol))
    return replace(weighted.solve(ridge, stopping), left_out_residuals=choice.residuals)
