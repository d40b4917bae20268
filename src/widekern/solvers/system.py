"""What the exact solvers share: the kernel's lower triangle in blocks, and refinement against the true residual."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError

from widekern._progress import Update, track
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.triangle import Triangle
from widekern.kernels.operations import checked_diag
from widekern.solvers import krylov
from widekern.solvers.base import PreparedSystem, Settings, Solver
from widekern.solvers.factor import with_jitter
from widekern.solvers.plan import Plan, Planner, float32_ridge
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

TIGHT_TOLERANCE = {"float64": 1e-6, "float32": 1e-3}
"""The relative residual that each precision reaches with ease."""

_LARGEST_FLOAT32 = 1e25  # a diagonal up to this leaves room for sums and coefficients
_STALLED = 0.8  # a residual that shrinks by less than this has stalled
_PATIENCE = 100  # iterations
_CAUTION = 0.03  # after a stall, one more round aims this much lower, in case the estimate was to blame
_SHALLOWEST_ROUND = 0.3
_DEEPEST_ROUND = {"float32": 2e-3, "float64": 1e-10}  # beyond these, an estimate drifts from the truth
_CHECKED_RUNS, _CHECKED_RUN = 4, 64  # of consecutive rows
_HARMLESS_ROUNDING = 0.5  # of the tolerance


class Method(Protocol):
    """A factorisation, or a preconditioned iteration, of one shifted triangle."""

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """Return an approximate solution. After each step, call `enough` with an estimate of the relative residual."""

    def logdet(self) -> tuple[float, float]:
        """Return the log determinant and its standard error."""


class TriangleSolver(Planner, Solver):
    """A solver that keeps the lower triangle of the kernel matrix, and applies a `Method` to it."""

    @abstractmethod
    def method(self, gram: Triangle, diagonal: Array, shift: Array) -> Method:
        """Factorise or precondition the shifted triangle. Raise `LinAlgError` if it is not positive definite."""

    def row_order(self, examples: Array, edge: int) -> Array:
        """Return the order in which the rows make up the triangle."""
        return np.arange(len(examples))

    def _plan_for(self, problem: Problem, n_outputs: int, dtype: str) -> Plan:
        return self.plan(problem, n_outputs, dtype, f"the {self.name} solver for {len(problem.X):,} rows")

    def check(self, problem: Problem, settings: Settings) -> None:
        """Refuse a job that does not fit in memory."""
        self._plan_for(problem, settings.n_outputs, settings.dtype)

    def prepare(self, problem: Problem, shift: Array | float, settings: Settings) -> TriangleSystem:
        """Compute the triangle, and factorise or precondition it."""
        dtype = settings.dtype
        diagonal = checked_diag(problem.kernel, problem.X, "float32" if dtype == "float32" else "float64")
        is_delicate = np.min(shift) < float32_ridge(len(diagonal)) * diagonal.mean(dtype=np.float64)
        if dtype == "auto" and (is_delicate or diagonal.max() > _LARGEST_FLOAT32):
            dtype = "float64"
        plan = self._plan_for(problem, settings.n_outputs, dtype)
        return TriangleSystem(self, problem, shift, settings, diagonal, plan)


class TriangleSystem(PreparedSystem):
    """A shifted triangle whose solutions are refined until their true residual is small enough."""

    solver: TriangleSolver

    def __init__(
        self,
        solver: TriangleSolver,
        problem: Problem,
        shift: Array | float,
        settings: Settings,
        diagonal: Array,
        plan: Plan,
    ) -> None:
        super().__init__(solver, problem, shift, settings)
        self.dtype, self.tolerance = plan.dtype, TIGHT_TOLERANCE[plan.dtype]
        self._plan = plan
        self._order = solver.row_order(problem.examples, plan.edge)
        self._diagonal = diagonal.astype(np.float64)[self._order]
        job = problem.resources.job(problem.kernel, problem.X[self._order], None, plan.dtype, plan.grain)
        self._gram = Triangle(job, plan.edge, plan.room)
        self._prepare_method()

    def with_shift(self, shift: Array | float) -> TriangleSystem:
        """Change the diagonal that is added, in place. The kernel matrix is not computed again."""
        self.shift = np.broadcast_to(np.asarray(shift, np.float64), len(self._order))
        self._prepare_method()
        return self

    def logdet(self) -> tuple[float, float]:
        """Return the log determinant and its standard error. It may add jitter, so call it before `solve`."""
        with suppress(LinAlgError), track("Log determinant"):
            return self._method.logdet()
        self._prepare_method(above=self._jitter)
        return self.logdet()

    def _prepare_method(self, above: float = -1) -> None:
        """Prepare the method with the least jitter, beyond `above`, at which it succeeds."""
        vars(self).pop("_method", None)  # frees its memory for the next one
        self._shift = self.shift[self._order]
        unit = self._diagonal.mean() or 1.0

        def prepare(jitter: float) -> Method:
            return self.solver.method(self._gram, self._diagonal, self._shift + jitter * unit)

        self._method, self._jitter = with_jitter(prepare, self._plan.dtype, above)

    def solve(self, targets: Array, tol: float, max_iter: int) -> tuple[Array, Report]:
        """Solve for each column of `targets`, refining until the true relative residual is at most `tol`."""
        size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
        right = targets[self._order] / size
        x, residual, error, iterations = np.zeros_like(right), right, float(right.any()), 0
        caution, deepest = 1.0, _DEEPEST_ROUND[self._plan.dtype]
        with track("Solving") as update:
            while error > tol and iterations < max_iter:
                goal = max(caution * min(tol / error, _SHALLOWEST_ROUND), deepest)
                step, count = self._round(residual, goal, max_iter - iterations, partial(_show, update, error, tol))
                trial_residual, trial_error = self._residual(right, x + step, tol)
                stalled = iterations > 0 and not trial_error < _STALLED * error
                if trial_error < error or iterations == 0:
                    x, residual, error = x + step, trial_residual, trial_error
                iterations += count
                if stalled and (goal == deepest or count == 1 or caution < 1):
                    break
                caution = _CAUTION if stalled else 1.0
        report = Report.of(self.solver.name, self._plan.dtype, error <= tol, error, iterations, self._jitter)
        return size * x[np.argsort(self._order)], report

    def _round(self, residual: Array, goal: float, most: int, watch: Callable[[float], None]) -> tuple[Array, int]:
        """Return a correction that should shrink this residual by the factor `goal`, and its iterations."""
        estimates: list[float] = []

        def enough(estimate: float) -> bool:
            estimates.append(estimate)
            watch(estimate)
            stuck = min(estimates) > _STALLED * min(estimates[:-_PATIENCE], default=math.inf)
            return estimate <= goal or len(estimates) == most or stuck

        with suppress(LinAlgError):
            return self._method.solve(residual, enough), len(estimates)
        self._prepare_method(above=self._jitter)
        return self._round(residual, goal, most, watch)

    def _residual(self, right: Array, x: Array, tol: float) -> tuple[Array, float]:
        """Return the residual of x and its relative size, for the kernel in float64.

        A float32 matrix stands in for that kernel only while a sample of rows, computed again in float64,
        shows that the difference is well under the tolerance. That difference is then counted in.
        """
        norm = float(np.linalg.norm(right))
        product, rounding = self._gram.product(x, self.dtype), 0.0
        if self.dtype == "float32":
            runs = [
                slice(part.start, min(part.start + _CHECKED_RUN, part.stop))
                for part in tiles.split(len(x), -(-len(x) // _CHECKED_RUNS))
            ]
            difference = (self._gram.job.product(x, np.float64, runs) - product)[np.r_[*runs]]
            rounding = float(np.linalg.norm(difference)) * math.sqrt(len(x) / len(difference))
            if rounding > _HARMLESS_ROUNDING * tol * norm:
                self.dtype = "float64"
                return self._residual(right, x, tol)
        residual = right - product - self._shift[:, None] * x
        return residual, math.hypot(float(np.linalg.norm(residual)), rounding) / norm


def _show(update: Update, error: float, tol: float, estimate: float) -> None:
    update(krylov.progress(error * estimate, tol))
