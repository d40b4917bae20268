"""The kernelised multiclass passive-aggressive learner (Crammer et al. 2006)."""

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
from widekern._types import Array, Folder, MemoryLimit
from widekern.compute import learners
from widekern.kernels import Kernel
from widekern.kernels.base import floats
from widekern.models.base import encode_labels
from widekern.models.classifier import ScoringClassifier, columns_of, margins
from widekern.solvers.blockwise import Blockwise
from widekern.solvers.plan import DTYPES
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report


class PassiveAggressiveClassifier(ScoringClassifier):
    """Takes examples one at a time, and changes just enough to give each a margin of 1 over the best wrong class.

    `fit` passes over the data until the learner separates it, and warns if it does not. Only the examples that
    caused a change are kept.

    Parameters
    ----------
    kernel, memory_limit, dtype, cache, client, device : as for `KernelRidgeClassifier`.
    C : the largest step (PA-I). A finite one is more robust to wrong labels.
    max_iter : the most passes.
    average : whether to predict with the mean of the learner's states after each pass, rather than the last.
    random_state : shuffles the examples in `fit`.

    Attributes
    ----------
    support_ : the positions, among all examples seen, of the rows that are kept in `X_train_`.
    mistakes_ : how often an example was misclassified, or tied, when its turn came.
    mistake_bound_ : max(2 R^2, 1 / C) sum_k |v_k|^2, with R^2 the largest k(x, x) and v the last state rescaled to
        margin 1. It is infinite if that does not separate the data, or after `partial_fit`, which forgets the data.
    history_ : for each pass, its "mistakes" and the last state's "training_error".
    report_ : `residual` is the last state's training error.
    """

    _state = (
        *ScoringClassifier._state,
        "support_",
        "mistakes_",
        "mistake_bound_",
        "last_coef_",
        "n_seen_",
        "n_visits_",
    )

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

    def _pass(self, learner: Blockwise, labels: Array, random: np.random.RandomState | None) -> dict[str, float]:
        counts = []

        def update(rows: slice, gram: Array, scores: Array, coefficients: Array) -> None:
            order = np.arange(len(gram)) if random is None else random.permutation(len(gram))
            caps = np.full(len(gram), float(self.C))
            counts.append(learners.passive_aggressive(gram, scores, coefficients, labels[rows], caps, order))

        learner.sweep(update, random)
        return {"mistakes": sum(counts), "training_error": float(np.mean(margins(learner.scores, labels) <= 0))}

    def _keep(
        self, X: Array, positions: Array, last: Array, mean: Array, learner: Blockwise, history: dict[str, Array]
    ) -> None:
        kept = np.flatnonzero(last.any(axis=1) | mean.any(axis=1)) if last.any() or mean.any() else np.array([0])
        self.X_train_, self.support_, self.last_coef_ = X[kept], positions[kept], last[kept]
        self.dual_coef_, self.dtype_ = (mean if self.average else last)[kept], learner.dtype
        self.history_, self.mistakes_, self.n_iter_ = history, int(history["mistakes"].sum()), len(history["mistakes"])
        error = float(history["training_error"][-1])
        self.report_ = Report.of("passive-aggressive", learner.dtype, error == 0, error, self.n_iter_)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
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
                records.append(self._pass(learner, labels, random))
                total += learner.coefficients
                update(len(records) / self.max_iter)
        margin, norm = margins(learner.scores, labels).min(), np.sum(learner.scores * learner.coefficients)
        factor = max(2 * learner.diagonal.max(), 1 / self.C)
        self.mistake_bound_ = float(factor * norm / margin**2) if margin > 0 else math.inf
        self.n_seen_, self.n_visits_ = len(rows), len(rows) * len(records)
        self._keep(rows, order, learner.coefficients, total / len(records), learner, columns_of(records))
        if not self.report_.converged:
            warnings.warn(
                f"after {self.max_iter} passes the learner still misclassifies {self.report_.residual:.3%} of the "
                "training set. Raise max_iter; or, for noisy labels, use a finite C or KernelLogisticClassifier.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """One pass over these examples, in their order. The first call needs all the `classes`."""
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
        empty = np.zeros((0, len(known)))
        scores = (
            self._product(kernel, rows, self.X_train_, self.last_coef_, self.dtype_)
            if fitted
            else np.zeros((len(rows), len(known)))
        )
        rows = floats(rows)
        learner = Blockwise(Problem.of(kernel, rows, self._resources()), scores, self.dtype)
        history = columns_of([self._pass(learner, np.searchsorted(known, targets).astype(np.int64), None)])
        if fitted:
            history = {name: np.append(self.history_[name], values) for name, values in history.items()}
        else:
            self.X_train_, self.support_, self.last_coef_, self.dual_coef_ = rows[:0], np.zeros(0, int), empty, empty
            self.n_seen_ = self.n_visits_ = 0
        last, mean = (
            np.vstack([self.last_coef_, learner.coefficients]),
            np.vstack([self.dual_coef_, np.zeros_like(scores)]),
        )
        positions = np.append(self.support_, self.n_seen_ + np.arange(len(rows)))
        self.n_seen_, self.n_visits_ = self.n_seen_ + len(rows), self.n_visits_ + len(rows)
        mean += (last - mean) * len(rows) / self.n_visits_
        self.classes_, self.mistake_bound_ = known, math.inf
        self._keep(np.concatenate([self.X_train_, rows]), positions, last, mean, learner, history)
        return self
