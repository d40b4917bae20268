"""Kernel ridge regression and classification."""

from dataclasses import replace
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
from widekern.models.base import KernelModel, encode_labels, own_copy
from widekern.solvers import leave_one_out
from widekern.solvers.base import Settings, Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.plan import DIRECT_ROWS, DTYPES, float32_ridge
from widekern.solvers.problem import Problem
from widekern.solvers.registry import choose_solver
from widekern.solvers.report import warn_if_short
from widekern.solvers.system import TIGHT_TOLERANCE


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
        check_choice("dtype", self.dtype, DTYPES)
        check_integer("max_iter", self.max_iter, 1)

    def _fit(self, rows: Array, targets: Array) -> None:
        self._check_settings()
        n, columns = len(targets), targets.reshape(len(targets), -1)
        kernel = self._fitting_kernel(rows, keep=False)
        problem = Problem.of(kernel, self.X_train_, self._resources())
        settings = Settings(columns.shape[1], self.dtype, self.n_landmarks)
        beside_rows = problem._replace(resources=problem.resources.less(problem.X.nbytes))
        factorisation_fits = n <= DIRECT_ROWS and CholeskySolver().fits(beside_rows, settings)
        solver = choose_solver(self.solver, self.n_landmarks, n, factorisation_fits)
        if solver.exact:
            self.X_train_ = own_copy(self.X_train_)
            problem, dtype = self._problem(kernel, self._cached_dtype(n))
            settings = replace(settings, dtype=dtype)
        solver.check(problem, settings)
        solution, support = self._solve(solver, problem, columns, settings)
        if support is not None:
            self.X_train_, self.landmarks_, self.n_seen_ = np.asarray(self.X_train_[support], np.float64), support, n
        elif not solver.exact:
            self.X_train_ = own_copy(self.X_train_)
        self.n_iter_, self.dual_coef_ = self.report_.iterations, solution.reshape(-1, *targets.shape[1:])

    def _cached_dtype(self, n: int) -> str:
        """Return the `dtype` setting, or float64 if the matrix goes into a cache and float32 would not be enough."""
        demanding = self.ridge != "auto" and float(self.ridge) < float32_ridge(n)
        demanding |= self.tol != "auto" and float(self.tol) < TIGHT_TOLERANCE["float32"]
        return "float64" if self.cache is not None and self.dtype == "auto" and demanding else self.dtype

    def _solve(
        self, solver: Solver, problem: Problem, targets: Array, settings: Settings
    ) -> tuple[Array, Array | None]:
        (n, outputs), single = targets.shape, solver.exact and settings.dtype == "float32"
        diagonal = checked_diag(problem.kernel, problem.X, "float32" if single else "float64")
        if self.ridge == "auto":
            affordable = leave_one_out.bytes_needed(n, outputs) <= problem.resources.budget
            if solver.exact and affordable and (n <= DIRECT_ROWS or solver.direct):
                # The matrix is needed twice, and for convolutional kernels it is nearly all of the work.
                problem = problem.in_memory("float32" if single else "float64")
                ridge = leave_one_out.best_ridge(problem, targets)
            else:
                ridge = leave_one_out.ridge_from_sample(problem, targets)
            ridge = max(ridge, float32_ridge(n)) if single else ridge
        else:
            ridge = float(self.ridge)
        for dtype in settings.dtype, "float64":  # an automatic float32 that stalls gets a second try in float64
            shift = ridge * (diagonal.mean(dtype=np.float64) or 1.0)
            system = solver.prepare(problem, shift, replace(settings, dtype=dtype))
            tol = self._large_job_tolerance if n > DIRECT_ROWS and not solver.direct else system.tolerance
            tol = tol if self.tol == "auto" else float(self.tol)
            solution, report = system.solve(targets, tol, self.max_iter)
            self.ridge_, self.dtype_, support = ridge, system.dtype, system.support
            del system
            if report.converged or report.iterations >= self.max_iter or (dtype, report.dtype) != ("auto", "float32"):
                break
        warn_if_short(report, tol, self.max_iter)
        self.report_ = report
        return solution, support

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("dtype_", self.dtype_, TIGHT_TOLERANCE)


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
