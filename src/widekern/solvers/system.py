"""One interface to every solver: prepare a system once, solve it, and measure the true residual."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError
from sklearn.exceptions import ConvergenceWarning

from widekern._progress import Update, track
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.triangle import Triangle
from widekern.solvers import krylov
from widekern.solvers.direct import Cholesky
from widekern.solvers.factor import with_jitter
from widekern.solvers.iterative import SchurConjugateGradients, row_order
from widekern.solvers.plan import Plan
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

_STALLED = 0.8  # a residual that shrinks by less than this has stalled
_PATIENCE = 100  # iterations
_CAUTION = 0.03  # after a stall, one more round aims this much lower, in case the estimate was to blame
_SHALLOWEST_ROUND = 0.3
_DEEPEST_ROUND = {"float32": 2e-3, "float64": 1e-10}  # beyond these, an estimate drifts from the truth
_CHECKED_RUNS, _CHECKED_RUN = 4, 64  # of consecutive rows
_HARMLESS_ROUNDING = 0.5  # of the tolerance


class Method(Protocol):
    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """An approximate solution. After each step it calls `enough` with an estimate of the relative residual."""


class System:
    """K(X, X) + diag(shift), ready to solve. `diagonal` is K's own."""

    def __init__(self, problem: Problem, diagonal: Array, shift: Array | float, plan: Plan) -> None:
        self._plan = plan
        self._order = row_order(problem.examples, plan.edge) if plan.solver == "iterative" else np.arange(len(diagonal))
        self._diagonal = diagonal.astype(np.float64)[self._order]
        job = problem.resources.job(problem.kernel, problem.X[self._order], None, plan.dtype, plan.grain)
        self._gram = Triangle(job, plan.edge, plan.room)
        self.dtype = plan.dtype
        """The precision of the kernel that the residual holds for, and so the one to predict in."""
        self.set_shift(shift)

    def set_shift(self, shift: Array | float) -> None:
        """Change the diagonal that is added. The kernel matrix is not computed again."""
        self._shift = np.broadcast_to(shift, len(self._order))[self._order]
        vars(self).pop("_method", None)
        self._method, self._jitter = with_jitter(self._prepare, self._plan.dtype)

    def log_determinant(self, probes: int, max_iter: int) -> tuple[float, float]:
        """The iterative solver's estimate, and its standard error."""
        assert isinstance(self._method, SchurConjugateGradients)
        with suppress(LinAlgError), track("Log determinant"):
            return self._method.log_determinant(probes, max_iter)
        self._add_jitter()
        return self.log_determinant(probes, max_iter)

    def _add_jitter(self) -> None:
        del self._method
        self._method, self._jitter = with_jitter(self._prepare, self._plan.dtype, above=self._jitter)

    def _prepare(self, jitter: float) -> Method:
        method = Cholesky if self._plan.solver == "cholesky" else SchurConjugateGradients
        return method(self._gram, self._diagonal, self._shift + jitter * (self._diagonal.mean() or 1.0))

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
        report = Report.of(self._plan.solver, self._plan.dtype, error <= tol, error, iterations, self._jitter)
        return size * x[np.argsort(self._order)], report

    def _round(self, residual: Array, goal: float, most: int, watch: Callable[[float], None]) -> tuple[Array, int]:
        """A correction that should shrink this residual by the factor `goal`, and the iterations that it took."""
        estimates: list[float] = []

        def enough(estimate: float) -> bool:
            estimates.append(estimate)
            watch(estimate)
            stuck = min(estimates) > _STALLED * min(estimates[:-_PATIENCE], default=math.inf)
            return estimate <= goal or len(estimates) == most or stuck

        with suppress(LinAlgError):
            return self._method.solve(residual, enough), len(estimates)
        self._add_jitter()
        return self._round(residual, goal, most, watch)

    def _residual(self, right: Array, x: Array, tol: float) -> tuple[Array, float]:
        """The residual of x and its relative size, for the kernel in float64.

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


def warn_if_short(report: Report, tol: float, max_iter: int, *, adjustable: bool = True) -> None:
    """`adjustable` says whether the model has `tol` and `max_iter` as parameters."""
    if not report.converged:
        remedy = f"The matrix is too close to singular for {report.dtype}: regularise more"
        if adjustable:
            remedy = f"{'Raise max_iter' if report.iterations >= max_iter else remedy}, or loosen tol"
        warnings.warn(
            f"the {report.solver} solver stopped at a relative residual of {report.residual:.2g}, short of the "
            f"tolerance {tol:g}. {remedy}.",
            ConvergenceWarning,
            stacklevel=2,
        )
