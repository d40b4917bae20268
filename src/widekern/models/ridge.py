"""Kernel ridge regression and classification."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, is_classifier

from widekern._checks import check_choice, check_integer, check_positive, finite_array
from widekern._errors import FitWarning, InputError
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.models.base import encode_labels, own_copy
from widekern.models.classifier import ScoringClassifier
from widekern.models.expansion import KernelExpansion
from widekern.models.ridge_checks import check_fit
from widekern.models.ridge_choice import Examples
from widekern.models.ridge_fit import Stopping, fit_ridge
from widekern.models.weights import sample_weights, with_class_weights
from widekern.solvers.base import Settings, Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.plan import DIRECT_ROWS, DTYPES, float32_ridge
from widekern.solvers.problem import Problem
from widekern.solvers.registry import choose_solver
from widekern.solvers.system import TIGHT_TOLERANCE

_STATE_VERSION = 1
_TYPICAL_ROWS = 5000  # that size the default kernel, when they have to be picked out of the others
_FAR_FROM_ZERO = 5  # standard deviations of y


class _KernelRidge(KernelExpansion):
    """The settings and the fit that the regressor and the classifier share."""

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

    def _fit(
        self, rows: Array, targets: Array, weights: Array, sample_weight: Array, intercept: Array | float = 0.0
    ) -> None:
        """Fit checked rows. `weights` is `sample_weight` times any weights of the classes."""
        self._check_settings()
        n, columns = len(targets), targets.reshape(len(targets), -1)
        examples = Examples.of(rows, columns - intercept, weights, sample_weight, precomputed=self._precomputed)
        distinct, typical = examples.copies.first[examples.groups], None
        if self.kernel is None and len(distinct) < n:
            typical = rows[distinct[:: -(-len(distinct) // _TYPICAL_ROWS)]]
        kernel = self._fitting_kernel(rows, keep=False, typical=typical)
        solver, problem, settings = self._solver_and_problem(kernel, columns.shape[1])
        stopping = Stopping(None if self.tol == "auto" else float(self.tol), self._large_job_tolerance, self.max_iter)
        ridge = None if self.ridge == "auto" else float(self.ridge)
        fit = fit_ridge(solver, problem, settings, examples, ridge, stopping)
        if fit.support is not None:
            self.X_train_ = np.ascontiguousarray(self.X_train_[fit.support], np.float64)
            self.landmarks_, self.n_seen_ = fit.support, n
        elif not solver.exact:
            self.X_train_ = own_copy(self.X_train_)
        if examples.n_copies:
            fit.report.n_copies = examples.n_copies
        findings = check_fit(rows, columns, examples, fit, classifies=is_classifier(self))
        fit.report.update(findings.figures)
        for warning in findings.warnings:
            warnings.warn(warning, stacklevel=3)
        self.dual_coef_ = fit.coefficients.reshape(-1, *targets.shape[1:])
        self.ridge_ = fit.ridge
        self.dtype_ = fit.dtype
        self.n_iter_ = fit.report.iterations
        self.report_ = fit.report

    def _solver_and_problem(self, kernel: Kernel, n_outputs: int) -> tuple[Solver, Problem, Settings]:
        """Choose the solver. An exact one gets the model's own copy of the rows, and its matrix from any cache."""
        n, settings = len(self.X_train_), Settings(n_outputs, self.dtype, self.n_landmarks)
        beside_rows = Problem.of(kernel, self.X_train_, self._resources().less_on_host(self.X_train_.nbytes))
        factorisation_fits = n <= DIRECT_ROWS and CholeskySolver().fits(beside_rows, settings)
        solver = choose_solver(self.solver, self.n_landmarks, n, factorisation_fits)
        if not solver.exact:
            return solver, Problem.of(kernel, self.X_train_, self._resources()), settings
        self.X_train_ = own_copy(self.X_train_)
        small_ridge = self.ridge != "auto" and float(self.ridge) < float32_ridge(n)
        tight_tol = self.tol != "auto" and float(self.tol) < TIGHT_TOLERANCE["float32"]
        cache_needs_float64 = self.cache is not None and self.dtype == "auto" and (small_ridge or tight_tol)
        problem, dtype = self._problem(kernel, "float64" if cache_needs_float64 else self.dtype)
        return solver, problem, replace(settings, dtype=dtype)

    def _common_state(self) -> dict[str, Any]:
        return super()._common_state() | {"ridge_": self.ridge_}

    def _load_common_state(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        super()._load_common_state(state)
        self.ridge_ = state.take("ridge_", int | float)


class KernelRidgeRegressor(RegressorMixin, _KernelRidge):
    """Kernel ridge regression for one or several outputs.

    It solves (K + ridge * mean(diag K) I) dual_coef_ = y - intercept_, and checks the true residual of the answer.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        The kernel. None is Matern 5/2 at the typical distance between training rows.
    ridge : float or "auto", default="auto"
        The penalty, relative to the mean of the Gram matrix's diagonal. "auto" minimises the leave-one-out error. On
        more than 5,000 rows it does so on a sample, and checks a large result on held-out rows of the whole job.
    solver : str, default="auto"
        "cholesky" and "iterative" are exact, and "low-rank" approximates the kernel. "auto" is Cholesky up to 5,000
        rows and iterative up to 200,000; beyond that it is low-rank, with a warning. A registered solver's name
        selects that solver.
    tol : float or "auto", default="auto"
        The true relative residual to reach; a fit that misses it warns. "auto" is 1e-6 (1e-3 in float32, 1e-4 at low
        rank), or 1e-4 when iterating on more than 5,000 rows.
    memory_limit : int, str or None, default=None
        The most that a fit or a prediction may allocate, in bytes or as a size such as "2GB". None is most of the
        free memory.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision in which the Gram matrix is held. "auto" is float64 unless the job is large.
    max_iter : int, default=500
        The most iterations of one solve.
    center_y : bool or "auto", default="auto"
        Whether to subtract the mean of y first, as `intercept_`. "auto" does so with the default kernel. With a kernel
        of your choice it does not, and warns if y is far from zero.
    n_landmarks : int or "auto", default="auto"
        The rank of the approximation; a number selects that solver. "auto" is 2,000, or what memory allows.
    cache : path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client or None, default=None
        A cluster whose workers compute and keep the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where the kernel and its products are computed.

    Attributes
    ----------
    intercept_ : float or ndarray of shape (n_outputs,)
        What was subtracted from y, which is 0 unless it was centred.
    kernel_ : Kernel or "precomputed"
        The kernel that was used.
    ridge_ : float
        The relative ridge that was used.
    X_train_ : ndarray of shape (m, ...)
        The training rows, or after an approximate fit its landmarks.
    dual_coef_ : ndarray of shape (m,) or (m, n_outputs)
        The coefficient of each row of `X_train_`.
    landmarks_ : ndarray of shape (m,)
        The positions of the landmarks among the training rows. Only an approximate fit has it.
    report_ : Report
        The solver, its true residual, and whatever was approximated or noticed in the data.
    n_iter_ : int
        The iterations of the final solve.
    dtype_ : str
        The precision in which predictions compute the kernel.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import numpy as np
    >>> import widekern as wk
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> model = wk.KernelRidgeRegressor().fit(X, 300 + np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(2)
    array([301.])
    """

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
        center_y: bool | str = "auto",
        *,
        n_landmarks: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            kernel,
            ridge,
            solver,
            tol,
            memory_limit,
            dtype,
            max_iter,
            n_landmarks=n_landmarks,
            cache=cache,
            client=client,
            device=device,
        )
        self.center_y = center_y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the ridge, unless it is given, and solve for the coefficients.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel their Gram matrix.
        y : array-like of shape (n,) or (n, n_outputs)
            The targets.
        sample_weight : array-like of shape (n,), default=None
            The weight of each example's loss. A whole number counts as that many copies, and 0 leaves it out.

        Returns
        -------
        self
            The fitted model.
        """
        rows, targets = self._training_rows(X, y, multi_output=True, y_numeric=True)
        targets, weights = finite_array("y", targets), sample_weights(sample_weight, len(rows))
        self.intercept_ = self._intercept(targets, weights)
        self._fit(rows, targets, weights, weights, self.intercept_)
        return self

    def _intercept(self, targets: Array, weights: Array) -> Array:
        mean = np.average(targets, axis=0, weights=weights)
        if not isinstance(self.center_y, str):
            return mean if self.center_y else np.zeros(mean.shape)
        check_choice("center_y", self.center_y, (True, False, "auto"))
        if self.kernel is None:
            return mean
        size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
        spread = size * np.sqrt(np.average(np.square((targets - mean) / size), axis=0, weights=weights))
        if np.any(is_far := (np.abs(mean) > _FAR_FROM_ZERO * spread) & (np.ptp(targets, axis=0) > 0)):
            warnings.warn(
                f"y is far from zero (its mean is {mean[is_far][0]:.4g} and its standard deviation "
                f"{spread[is_far][0]:.3g}), but this model has no intercept, so its predictions are pulled towards "
                "zero. Pass center_y=True to fit one, or center_y=False to accept this.",
                FitWarning,
                stacklevel=3,
            )
        return np.zeros(mean.shape)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel its values between them and the training rows.

        Returns
        -------
        ndarray of shape (n,) or (n, n_outputs)
            The predictions, shaped as y was.
        """
        return self._sums(X) + self.intercept_

    def __save_state__(self) -> State:
        return State(_STATE_VERSION, self._common_state() | {"intercept_": self.intercept_})

    def __load_state__(self, state: State) -> None:
        self._load_common_state(state)
        self.intercept_ = state.take("intercept_", int | float | np.ndarray)
        if finite_array("intercept_", self.intercept_).shape != self.dual_coef_.shape[1:]:
            raise InputError("the intercept does not match the coefficients")


class KernelRidgeClassifier(ScoringClassifier, _KernelRidge):
    """Kernel ridge regression on centred class indicators, of which the largest output wins.

    With k classes the targets are 1 - 1/k for the right class and -1/k for the others. Two classes need only one
    output, with targets -1 and 1.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        The kernel. None is Matern 5/2 at the typical distance between training rows.
    ridge : float or "auto", default="auto"
        The penalty, relative to the mean of the Gram matrix's diagonal. "auto" minimises the leave-one-out error. On
        more than 5,000 rows it does so on a sample, and checks a large result on held-out rows of the whole job.
    solver : str, default="auto"
        "cholesky" and "iterative" are exact, and "low-rank" approximates the kernel. "auto" is Cholesky up to 5,000
        rows and iterative up to 200,000; beyond that it is low-rank, with a warning. A registered solver's name
        selects that solver.
    tol : float or "auto", default="auto"
        The true relative residual to reach; a fit that misses it warns. "auto" is 1e-6 (1e-3 in float32, 1e-4 at low
        rank), or 1e-2 when iterating on more than 5,000 rows.
    memory_limit : int, str or None, default=None
        The most that a fit or a prediction may allocate, in bytes or as a size such as "2GB". None is most of the
        free memory.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision in which the Gram matrix is held. "auto" is float64 unless the job is large.
    max_iter : int, default=500
        The most iterations of one solve.
    n_landmarks : int or "auto", default="auto"
        The rank of the approximation; a number selects that solver. "auto" is 2,000, or what memory allows.
    cache : path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client or None, default=None
        A cluster whose workers compute and keep the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where the kernel and its products are computed.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies those of its examples. "balanced" gives all classes the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    kernel_ : Kernel or "precomputed"
        The kernel that was used.
    ridge_ : float
        The relative ridge that was used.
    X_train_ : ndarray of shape (m, ...)
        The training rows, or after an approximate fit its landmarks.
    dual_coef_ : ndarray of shape (m, n_classes), or (m,) with two classes
        The coefficient of each row of `X_train_`.
    landmarks_ : ndarray of shape (m,)
        The positions of the landmarks among the training rows. Only an approximate fit has it.
    report_ : Report
        The solver, its true residual, and whatever was approximated or noticed in the data.
    n_iter_ : int
        The iterations of the final solve.
    dtype_ : str
        The precision in which predictions compute the kernel.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import widekern as wk
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = wk.KernelRidgeClassifier(wk.kernels.Stochastic()).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.9
    True
    """

    _large_job_tolerance = 1e-2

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
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        super().__init__(
            kernel,
            ridge,
            solver,
            tol,
            memory_limit,
            dtype,
            max_iter,
            n_landmarks=n_landmarks,
            cache=cache,
            client=client,
            device=device,
        )
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the ridge, unless it is given, and solve for the coefficients.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel their Gram matrix.
        y : array-like of shape (n,)
            The labels, as numbers or as text.
        sample_weight : array-like of shape (n,), default=None
            The weight of each example's loss. A whole number counts as that many copies, and 0 leaves it out.

        Returns
        -------
        self
            The fitted model.
        """
        rows, targets = self._training_rows(X, y)
        self.classes_, labels = encode_labels(targets)
        given = sample_weights(sample_weight, len(rows))
        weights = with_class_weights(given, self.class_weight, self.classes_, labels)
        count = len(self.classes_)
        indicators = 2.0 * labels - 1 if count == 2 else (labels[:, None] == np.arange(count)) - 1 / count
        self._fit(rows, indicators, weights, given)
        return self

    def __save_state__(self) -> State:
        return State(_STATE_VERSION, self._common_state())

    def __load_state__(self, state: State) -> None:
        self._load_common_state(state)
