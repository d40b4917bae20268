"""The kernelised multiclass passive-aggressive learner (Crammer et al. 2006)."""

from __future__ import annotations

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import column_or_1d

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._progress import track
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.compute import learners
from widekern.kernels import Kernel
from widekern.kernels.rows import floats
from widekern.models.base import encode_labels
from widekern.models.classifier import ScoringClassifier, history_of, margins, take_history
from widekern.solvers.blockwise import Blockwise
from widekern.solvers.plan import DTYPES
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report

_STATE_VERSION = 1


class PassiveAggressiveClassifier(ScoringClassifier):
    """Takes examples one at a time, and changes just enough to give each a margin of 1 over the best wrong class.

    `fit` passes over the data until the learner separates it, and warns if it does not. Only the examples that
    caused a change are kept.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        The kernel. None is Matern 5/2 at the typical distance between training rows.
    C : float, default=inf
        The largest step (PA-I). A finite one is more robust to wrong labels.
    max_iter : int, default=50
        The most passes over the examples.
    average : bool, default=False
        Whether to predict with the mean of the learner's states after each pass, rather than with the last.
    random_state : int, RandomState or None, default=0
        The seed for shuffling the examples in `fit`.
    memory_limit : int, str or None, default=None
        The most that a fit or a prediction may allocate, in bytes or as a size such as "2GB". None is most of the
        free memory.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision in which the Gram matrix is held. "auto" is float64 unless the job is large.
    cache : path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client or None, default=None
        A cluster whose workers compute and keep the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where the kernel and its products are computed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    kernel_ : Kernel or "precomputed"
        The kernel that was used.
    X_train_ : ndarray of shape (m, ...)
        The examples that caused a change.
    support_ : ndarray of shape (m,)
        Their positions among all the examples seen.
    dual_coef_ : ndarray of shape (m, n_classes)
        The coefficients that predictions use.
    last_coef_ : ndarray of shape (m, n_classes)
        The coefficients of the last state, from which `partial_fit` goes on.
    mistakes_ : int
        How often an example was misclassified, or tied, when its turn came.
    mistake_bound_ : float
        max(2 R^2, 1 / C) sum_k |v_k|^2, with R^2 the largest k(x, x) and v the last state rescaled to margin 1. It is
        infinite if that does not separate the data, or after `partial_fit`, which forgets the data.
    history_ : dict of ndarray
        For each pass, its "mistakes" and the last state's "training_error".
    report_ : Report
        How the fit ended. Its `residual` is the last state's training error.
    n_iter_ : int
        The number of passes.
    dtype_ : str
        The precision in which predictions compute the kernel.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import widekern as wk
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> model = wk.PassiveAggressiveClassifier(wk.kernels.RBF(0.5)).fit(X, y)
    >>> model.predict([[0.9, 0.1]]).tolist()
    ['differ']
    >>> model.mistakes_ <= model.mistake_bound_
    True
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float = math.inf,
        max_iter: int = 50,
        average: bool = False,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        dtype: str = "auto",
        *,
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.max_iter = max_iter
        self.average = average
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.dtype = dtype
        self.cache = cache
        self.client = client
        self.device = device

    def _check_settings(self) -> None:
        check_positive("C", self.C, infinite=True)
        check_integer("max_iter", self.max_iter, 1)
        check_choice("dtype", self.dtype, DTYPES)

    def _run_pass(self, learner: Blockwise, labels: Array, random: np.random.RandomState | None) -> dict[str, float]:
        """Visit every example once, and return the pass's record for the history."""
        counts = []

        def update(rows: slice, gram: Array, scores: Array, coefficients: Array) -> None:
            order = np.arange(len(gram)) if random is None else random.permutation(len(gram))
            caps = np.full(len(gram), float(self.C))
            counts.append(learners.passive_aggressive(gram, scores, coefficients, labels[rows], caps, order))

        learner.sweep(update, random)
        return {"mistakes": sum(counts), "training_error": float(np.mean(margins(learner.scores, labels) <= 0))}

    def _keep_support(self, X: Array, positions: Array, last: Array, mean: Array) -> None:
        """Keep the rows whose last or mean coefficients are not all zero, or one row if there are none."""
        is_used = last.any(axis=1) | mean.any(axis=1)
        kept = np.flatnonzero(is_used) if is_used.any() else np.array([0])
        self.X_train_ = X[kept]
        self.support_ = positions[kept]
        self.last_coef_ = last[kept]
        self.dual_coef_ = (mean if self.average else last)[kept]

    def _keep_history(self, history: dict[str, Array], dtype: str) -> None:
        self.history_ = history
        self.mistakes_ = int(history["mistakes"].sum())
        self.n_iter_ = len(history["mistakes"])
        self.dtype_ = dtype
        error = float(history["training_error"][-1])
        self.report_ = Report.of("passive-aggressive", dtype, error == 0, error, self.n_iter_)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Pass over the examples in random order until they are separated.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel their Gram matrix.
        y : array-like of shape (n,)
            The labels, as numbers or as text.

        Returns
        -------
        self
            The fitted model.
        """
        self._check_settings()
        kernel, rows, targets = self._training_data(X, y)
        self.classes_, labels = encode_labels(targets)
        random = check_random_state(self.random_state)
        order = random.permutation(len(rows))
        problem, dtype = self._problem(kernel, self.dtype)
        problem = problem.rows(order)
        self.X_train_ = rows = problem.examples
        labels = labels[order]
        records: list[dict[str, float]] = []
        learner = Blockwise(problem, np.zeros((len(rows), len(self.classes_))), dtype)
        total = np.zeros_like(learner.coefficients)
        with track("Learning") as update:
            while len(records) < self.max_iter and (not records or records[-1]["training_error"] > 0):
                records.append(self._run_pass(learner, labels, random))
                total += learner.coefficients
                update(len(records) / self.max_iter)
        margin, norm = margins(learner.scores, labels).min(), np.sum(learner.scores * learner.coefficients)
        factor = max(2 * learner.diagonal.max(), 1 / self.C)
        self.mistake_bound_ = float(factor * norm / margin**2) if margin > 0 else math.inf
        self.n_seen_, self.n_visits_ = len(rows), len(rows) * len(records)
        self._keep_support(rows, order, learner.coefficients, total / len(records))
        self._keep_history(history_of(records), learner.dtype)
        if not self.report_.converged:
            warnings.warn(
                f"after {self.max_iter} passes the learner still misclassifies {self.report_.residual:.3%} of the "
                "training set. Raise max_iter; or, for noisy labels, use a finite C or KernelLogisticClassifier.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Pass once over these examples, in their order, going on from any earlier fit.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples.
        y : array-like of shape (n,)
            The labels, as numbers or as text.
        classes : array-like, default=None
            Every label that will ever occur. The first call needs it.

        Returns
        -------
        self
            The fitted model.
        """
        if self._precomputed:
            raise InputError("partial_fit needs a kernel, not a precomputed matrix")
        self._check_settings()
        fitted = self.__sklearn_is_fitted__()
        if not fitted and classes is None:
            raise InputError("classes must be passed on the first call to partial_fit")
        known = self.classes_ if classes is None else encode_labels(np.asarray(classes))[0]
        if fitted and not np.array_equal(known, self.classes_):
            raise InputError(f"classes={known.tolist()} differs from the earlier {self.classes_.tolist()}")
        kernel, rows, targets = (*self._test_data(X, self.dtype_), y) if fitted else self._training_data(X, y)
        targets = column_or_1d(targets, warn=True)
        if len(targets) != len(rows) or not np.isin(targets, known).all():
            raise InputError(f"y must have one of the classes {known.tolist()} for each of the {len(rows)} rows of X")
        scores = np.zeros((len(rows), len(known)))
        if fitted:
            scores += self._product(kernel, rows, self.X_train_, self.last_coef_, self.dtype_)
        rows = floats(rows)
        learner = Blockwise(Problem.of(kernel, rows, self._resources()), scores, self.dtype)
        history = history_of([self._run_pass(learner, np.searchsorted(known, targets).astype(np.int64), None)])
        if fitted:
            history = {name: np.append(self.history_[name], values) for name, values in history.items()}
        else:
            self.X_train_ = rows[:0]
            self.support_ = np.zeros(0, int)
            self.last_coef_ = self.dual_coef_ = np.zeros((0, len(known)))
            self.n_seen_ = self.n_visits_ = 0
        positions = np.append(self.support_, self.n_seen_ + np.arange(len(rows)))
        self.n_seen_ += len(rows)
        self.n_visits_ += len(rows)
        last = np.vstack([self.last_coef_, learner.coefficients])
        mean = np.vstack([self.dual_coef_, np.zeros_like(scores)])
        mean += (last - mean) * len(rows) / self.n_visits_
        self.classes_ = known
        self.mistake_bound_ = math.inf
        self._keep_support(np.concatenate([self.X_train_, rows]), positions, last, mean)
        self._keep_history(history, learner.dtype)
        return self

    def __save_state__(self) -> State:
        entries = self._common_state()
        names = "history_", "support_", "last_coef_", "mistakes_", "mistake_bound_", "n_visits_"
        return State(_STATE_VERSION, entries | {name: getattr(self, name) for name in names})

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self.n_seen_ = state.take("n_seen_", int)
        self._load_common_state(state)
        self.history_ = take_history(state, self.n_iter_, {"mistakes", "training_error"})
        self.support_ = state.take("support_", np.ndarray)
        self.last_coef_ = state.take_floats("last_coef_")
        self.mistakes_ = state.take("mistakes_", int)
        self.mistake_bound_ = state.take("mistake_bound_", int | float)
        self.n_visits_ = state.take("n_visits_", int)
        if not self.last_coef_.shape == self.dual_coef_.shape == (*self.support_.shape, len(self.classes_)):
            raise InputError("the support does not match the coefficients")
