"""Kernel ridge regression and classification."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice, check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.kernels.operations import (
    checked_diag,
)
from widekern.models.base import KernelModel, encode_labels
from widekern.solvers import leave_one_out, low_rank
from widekern.solvers.factor import shifted_factor
from widekern.solvers.plan import DIRECT_ROWS, DTYPES, SOLVERS, choose_plan, float32_ridge, is_low_rank
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report
from widekern.solvers.system import System, warn_if_short

_TIGHT_TOLERANCE = {"float64": 1e-6, "float32": 1e-3}
_LOW_RANK_TOLERANCE = 1e-4  # nearly dependent landmarks leave rounding errors that a tighter one would meet
_LARGEST_FLOAT32 = 1e25  # diagonal that leaves room for sums and coefficients


class _KernelRidge(KernelModel):
    _state = (*KernelModel._state, "ridge_", "dtype_", "n_iter_")
    _occasional_state = ("landmarks_", "n_seen_")
    _large_job_tolerance: float

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        ridge: float | str = "auto",
        solver: str = "auto",
        tol: float | str = "auto",
        memory_limit: MemoryLimit = None,
        dtype: str = "auto",
        max_iter: int = 500,
        *,
        n_landmarks: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.ridge = ridge
        self.solver = solver
        self.tol = tol
        self.memory_limit = memory_limit
        self.dtype = dtype
        self.max_iter = max_iter
        self.n_landmarks = n_landmarks
        self.cache = cache
        self.client = client
        self.device = device

    def _check_settings(self) -> None:
        if self.ridge != "auto":
            check_positive('ridge, unless it is "auto",', self.ridge, zero=True)
        if self.tol != "auto":
            check_positive('tol, unless it is "auto",', self.tol)
            if float(self.tol) >= 1:
                raise InputError(f"tol is a relative residual, so it must be below 1; got {self.tol}")
        check_choice("solver", self.solver, SOLVERS)
        check_choice("dtype", self.dtype, DTYPES)
        check_integer("max_iter", self.max_iter, 1)

    def _fit(self, rows: Array, targets: Array) -> None:
        self._check_settings()
        columns = targets.reshape(len(targets), -1)
        approximate = is_low_rank(self.solver, self.n_landmarks, len(rows))
        kernel = self._fitting_kernel(rows, keep=not approximate)
        solution, self.report_ = (self._solve_low_rank if approximate else self._solve)(kernel, columns)
        self.n_iter_, self.dual_coef_ = self.report_.iterations, solution.reshape(-1, *targets.shape[1:])

    def _solve(self, kernel: Kernel, targets: Array) -> tuple[Array, Report]:
        (n, outputs), automatic = targets.shape, self.ridge == "auto"
        ridge = leave_one_out.LARGE_JOB_RIDGE if automatic else float(self.ridge)
        demanding = not automatic and ridge < float32_ridge(n)
        demanding |= self.tol != "auto" and float(self.tol) < _TIGHT_TOLERANCE["float32"]
        beyond_float32 = self.cache is not None and self.dtype == "auto" and demanding
        problem, wanted = self._problem(kernel, "float64" if beyond_float32 else self.dtype)
        diagonal = checked_diag(problem.kernel, problem.X, "float32" if wanted == "float32" else "float64")
        plan = choose_plan(problem, outputs, ridge, self.solver, wanted)
        if automatic:
            affordable = leave_one_out.bytes_needed(n, outputs) <= problem.resources.budget
            if affordable and (n <= DIRECT_ROWS or plan.solver == "cholesky"):
                # The matrix is needed twice, and for convolutional kernels it is nearly all of the work.
                problem = problem.in_memory(plan.dtype)
                ridge = leave_one_out.best_ridge(problem, targets)
            else:
                ridge = leave_one_out.ridge_from_sample(problem, targets)
            ridge = max(ridge, float32_ridge(n)) if wanted == "float32" else ridge
        for dtype in wanted, "float64":  # an automatic float32 that stalls gets a second try in float64
            if dtype == "auto" and diagonal.max() > _LARGEST_FLOAT32:
                continue
            plan = choose_plan(problem, outputs, ridge, self.solver, dtype)
            tol = self._tolerance(n, plan.solver, plan.dtype)
            system = System(problem, diagonal, ridge * (diagonal.mean(dtype=np.float64) or 1.0), plan)
            solution, report = system.solve(targets, tol, self.max_iter)
            self.ridge_, self.dtype_ = ridge, system.dtype
            del system
            if report.converged or report.iterations >= self.max_iter or (dtype, plan.dtype) != ("auto", "float32"):
                break
        warn_if_short(report, tol, self.max_iter)
        return solution, report

    def _solve_low_rank(self, kernel: Kernel, targets: Array) -> tuple[Array, Report]:
        (n, outputs), problem = targets.shape, Problem.of(kernel, self.X_train_, self._resources())
        count = low_rank.landmark_count(self.n_landmarks, n, outputs, problem.resources.budget)
        diagonal, weights = checked_diag(kernel, problem.X, np.float64), np.ones(n)
        ridge = leave_one_out.ridge_from_sample(problem, targets) if self.ridge == "auto" else float(self.ridge)
        model, shift = low_rank.LowRank(problem, diagonal, count, outputs), ridge * (diagonal.mean() or 1.0)
        factor = shifted_factor(model.estimated_precision(weights), shift)
        tol = self._tolerance(n, "low-rank", "float64")
        solution, report = model.solve(targets, weights, shift, factor, tol, self.max_iter)
        warn_if_short(report, tol, self.max_iter)
        self.X_train_, self.landmarks_, self.n_seen_ = model.basis.landmarks, model.choice.rows, n
        self.ridge_, self.dtype_ = ridge, "float64"
        return model.coefficients(solution), report

    def _tolerance(self, n: int, solver: str, dtype: str) -> float:
        if self.tol != "auto":
            return float(self.tol)
        if n > DIRECT_ROWS and solver != "cholesky":
            return self._large_job_tolerance
        return _LOW_RANK_TOLERANCE if solver == "low-rank" else _TIGHT_TOLERANCE[dtype]

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("dtype_", self.dtype_, _TIGHT_TOLERANCE)


class KernelRidgeRegressor(RegressorMixin, _KernelRidge):
    """Solves (K + ridge * mean(diag K) I) dual_coef_ = y for one or several outputs.

    Parameters
    ----------
    kernel : a kernel; "precomputed"; or None, for Matern 5/2 at the typical distance between training rows.
    ridge : relative to the mean of the Gram matrix's diagonal. "auto" minimises the exact leave-one-out
        error: on all rows where a direct solve is affordable, and otherwise on a sample of 2,000.
    solver : "cholesky" and "iterative" are exact, and "low-rank" approximates the kernel. "auto" is Cholesky up to
        5,000 rows and iterative up to 200,000; beyond that it is low-rank, with a warning.
    tol : the true relative residual to reach; a fit that misses it warns. "auto" is 1e-6 (1e-3 in float32, 1e-4
        at low rank). When iterating on more than 5,000 rows it is 1e-4 in regression and 1e-2 in classification.
    memory_limit : bytes, or a size such as "2GB". By default, most of the free memory.
    dtype : the precision in which the Gram matrix is held. "auto" is float64 unless the job is large.
    max_iter : the most iterations to run.
    center_y : whether to subtract the mean of y first, as `intercept_`. Use it when y is far from zero.
    n_landmarks : the low-rank solver's rank; a number selects that solver. "auto" is 2,000, or what memory allows.
    cache : a folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : a Dask client. Its workers compute and keep the tiles.
    device : "cpu" or "cuda".

    Attributes
    ----------
    kernel_, ridge_, dual_coef_, X_train_, n_iter_
    landmarks_ : after a low-rank fit, the positions of the training rows that `X_train_` keeps.
    dtype_ : the precision in which predictions compute the kernel.
    report_ : solver, dtype, exact, converged, residual, iterations and jitter.
    """

    _state = (*_KernelRidge._state, "intercept_")
    _large_job_tolerance = 1e-4

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        ridge: float | str = "auto",
        solver: str = "auto",
        tol: float | str = "auto",
        memory_limit: MemoryLimit = None,
        dtype: str = "auto",
        max_iter: int = 500,
        center_y: bool = False,
        *,
        n_landmarks: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        later: dict[str, Any] = {"n_landmarks": n_landmarks, "cache": cache, "client": client, "device": device}
        super().__init__(kernel, ridge, solver, tol, memory_limit, dtype, max_iter, **later)
        self.center_y = center_y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = self._training_rows(X, y, multi_output=True, y_numeric=True)
        targets = finite_array("y", targets)
        self.intercept_ = targets.mean(axis=0) if self.center_y else np.zeros(targets.shape[1:])
        self._fit(rows, targets - self.intercept_)
        return self

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self._weighted_sum(X, self.dtype_) + self.intercept_

    def _check_state(self) -> None:
        super()._check_state()
        if finite_array("intercept_", self.intercept_).shape != self.dual_coef_.shape[1:]:
            raise InputError("the intercept does not match the coefficients")


class KernelRidgeClassifier(ClassifierMixin, _KernelRidge):
    """Kernel ridge regression on centred class indicators; the largest output wins.

    With k classes the targets are 1 - 1/k for the right class and -1/k for the others. Two classes need only
    one output, with targets -1 and 1. The parameters and attributes are `KernelRidgeRegressor`'s, less
    `center_y`, and with `classes_`.
    """

    _state = (*_KernelRidge._state, "classes_")
    _large_job_tolerance = 1e-2

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = self._training_rows(X, y)
        self.classes_, labels = encode_labels(targets)
        count = len(self.classes_)
        self._fit(rows, 2.0 * labels - 1 if count == 2 else (labels[:, None] == np.arange(count)) - 1 / count)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """A score for each class; with two classes, one score that is positive for the second."""
        check_is_fitted(self)
        return self._weighted_sum(X, self.dtype_)

    def predict(self, X: ArrayLike) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _check_state(self) -> None:
        super()._check_state()
        if self.classes_.shape != (self.dual_coef_.shape[1:] or (2,)):
            raise InputError("the classes do not match the coefficients")
