"""Kernel logistic regression, solved in the dual."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._progress import track
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.compute import learners
from widekern.kernels import Kernel
from widekern.kernels.rows import flat, floats
from widekern.models.base import encode_labels
from widekern.models.classifier import ScoringClassifier, history_of, margins, take_history
from widekern.models.weights import sample_weights, with_class_weights
from widekern.solvers.blockwise import Blockwise
from widekern.solvers.plan import DIRECT_ROWS
from widekern.solvers.report import Report

_STATE_VERSION = 1
SOLVERS = ("coordinate-ascent", "exponentiated-gradient")
_VISITS = 2  # of each example while its block is at hand, which costs less than spreading the change


class KernelLogisticClassifier(ScoringClassifier):
    """Minimises the mean log loss of a softmax plus (lambda / 2) sum_k |v_k|^2, with no intercept.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        The kernel. None is Matern 5/2 at the typical distance between training rows.
    C : float, default=1.0
        1 / (m lambda) for m examples, as in scikit-learn. With two classes it also follows scikit-learn, which
        penalises the one function v_2 - v_1: then C = 2 / (m lambda).
    solver : {"exponentiated-gradient", "coordinate-ascent"}, default="exponentiated-gradient"
        The first (Collins et al. 2008) is the paper's method and the faster on MNIST. The second (Shalev-Shwartz and
        Zhang 2013) has both primal and dual guarantees.
    tol : float or "auto", default="auto"
        The duality gap to reach, which bounds the objective's distance from its minimum. "auto" is 1e-6, or 1e-3
        beyond 5,000 rows.
    max_iter : int, default=1000
        The most passes over the examples.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies those of its examples. "balanced" gives all classes the same total.
    early_stopping : bool, default=False
        Whether to hold out some examples, stop when their log loss no longer improves, and keep the best pass.
    validation_fraction : float, default=0.1
        The share of the examples that early stopping holds out.
    n_iter_no_change : int, default=5
        The number of passes without improvement after which early stopping ends the fit.
    random_state : int, RandomState or None, default=0
        The seed for shuffling the examples.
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
        The distinct training rows. Repeated examples are merged into one with their total weight.
    dual_coef_ : ndarray of shape (m, n_classes)
        The coefficients of each row of `X_train_`.
    history_ : dict of ndarray
        For each pass, "primal", "dual", "gap", "training_loss", "training_error" and, with early stopping,
        "validation_loss".
    report_ : Report
        How the fit ended. Its `residual` is the duality gap.
    training_loss_ : float
        The mean log loss of the training examples.
    n_examples_ : float
        The total weight m of the training examples.
    penalty_ : float
        The penalty lambda.
    radius_ : float
        The square root of the largest k(x, x) among the training examples.
    weighted_ : bool
        Whether any example had another weight than 1.
    n_iter_ : int
        The number of passes.
    dtype_ : str
        The precision in which predictions compute the kernel.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import widekern as wk
    >>> model = wk.KernelLogisticClassifier(wk.kernels.RBF(), C=10.0).fit([[0.0], [1.0], [3.0], [4.0]], list("aabb"))
    >>> model.predict_proba([[2.0]]).round(2)
    array([[0.5, 0.5]])
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float = 1.0,
        solver: str = "exponentiated-gradient",
        tol: float | str = "auto",
        max_iter: int = 1000,
        class_weight: dict[Any, float] | str | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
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
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.dtype = dtype
        self.cache = cache
        self.client = client
        self.device = device

    def _check_settings(self) -> None:
        check_positive("C", self.C)
        check_choice("solver", self.solver, SOLVERS)
        if self.tol != "auto":
            check_positive('tol, unless it is "auto",', self.tol)
        check_integer("max_iter", self.max_iter, 1)
        check_integer("n_iter_no_change", self.n_iter_no_change, 1)
        check_positive("validation_fraction", self.validation_fraction)
        if self.validation_fraction >= 1:
            raise InputError(f"validation_fraction must be below 1; got {self.validation_fraction}")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Ascend the dual objective until the duality gap is within the tolerance.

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
        self._check_settings()
        rows, targets = self._training_rows(X, y)
        self.classes_, labels = encode_labels(targets)
        weights = with_class_weights(sample_weights(sample_weight, len(rows)), self.class_weight, self.classes_, labels)
        self.weighted_ = bool(np.any(weights != 1))
        self.n_seen_ = len(rows)
        random = check_random_state(self.random_state)
        kept, weights = (np.arange(len(rows)), weights) if self._precomputed else _merged(rows, labels, weights)
        order = random.permutation(len(kept))
        kept, weights = kept[order], weights[order]
        kernel = self._fitting_kernel(rows if self._precomputed else rows[kept])
        if not self._precomputed:
            self.X_train_ = floats(rows)  # a cache knows the rows in their own order
        problem, dtype = self._problem(kernel, self.dtype)
        problem = problem.rows(kept)
        self.X_train_ = problem.examples
        validation_weights = np.zeros_like(weights)
        if self.early_stopping:
            count = min(max(round(self.validation_fraction * len(kept)), 1), len(kept) - 1)
            validation_weights[:count] = weights[:count]
            weights[:count] = 0
        learner = Blockwise(problem, np.zeros((len(kept), len(self.classes_))), dtype)
        C = self.C / 2 if len(self.classes_) == 2 else self.C
        self._ascend(_Dual(learner, labels[kept], weights, C), validation_weights, random)
        return self

    def _ascend(self, dual: _Dual, validation_weights: Array, random: np.random.RandomState) -> None:
        """Run passes until one of the rules says stop, and set the fitted attributes from the best."""
        learner = dual.learner
        usual_tol = 1e-6 if len(learner.scores) <= DIRECT_ROWS else 1e-3
        tol = usual_tol if self.tol == "auto" else float(self.tol)
        records: list[dict[str, float]] = []
        best, stopped = 0, False
        with track("Learning") as progress:
            while not stopped and len(records) < self.max_iter:
                dual.sweep(random, exact=self.solver == "coordinate-ascent")
                records.append(record := dual.measure(validation_weights))
                if record.get("validation_loss", 0) <= records[best].get("validation_loss", 0):
                    best = len(records) - 1
                    self.dual_coef_ = learner.coefficients.copy()
                stopped = record["gap"] <= tol or len(records) - 1 - best >= self.n_iter_no_change
                if not stopped:
                    progress(max(np.log(record["gap"] / records[0]["gap"]) / np.log(tol / records[0]["gap"]), 0))
        gap = float(records[best]["gap"])
        self.history_ = history_of(records)
        self.n_iter_ = len(records)
        self.dtype_ = learner.dtype
        self.training_loss_ = float(records[best]["training_loss"])
        self.n_examples_ = float(dual.weights.sum())
        self.penalty_ = 1 / (dual.C * self.n_examples_)
        self.radius_ = float(np.sqrt(learner.diagonal.max()))
        self.report_ = Report.of(self.solver, learner.dtype, gap <= tol, gap, len(records))
        if not stopped:
            warnings.warn(
                f"after {self.max_iter} passes the duality gap is {gap:.2g}, short of the tolerance {tol:g}. "
                "Raise max_iter, lower C, or scale the inputs.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Compute the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel its values between them and the training rows.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The log probabilities, in the order of `classes_`.
        """
        return special.log_softmax(self._sums(X), axis=1)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Compute each class's probability.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel its values between them and the training rows.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def __save_state__(self) -> State:
        entries = self._common_state()
        names = "history_", "training_loss_", "n_examples_", "penalty_", "radius_", "weighted_"
        return State(_STATE_VERSION, entries | {name: getattr(self, name) for name in names})

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self._load_common_state(state)
        self.history_ = take_history(state, self.n_iter_, {"gap", "training_error"})
        self.training_loss_ = state.take("training_loss_", int | float)
        self.n_examples_ = state.take("n_examples_", int | float)
        self.penalty_ = state.take("penalty_", int | float)
        self.radius_ = state.take("radius_", int | float)
        self.weighted_ = state.take("weighted_", bool)
        if self.dual_coef_.ndim != 2:
            raise InputError("the classes do not match the coefficients")


class _Dual:
    """The dual variables, which are a distribution over the classes for each example."""

    def __init__(self, learner: Blockwise, labels: Array, weights: Array, C: float) -> None:
        self.learner, self.weights, self.C = learner, weights, C
        n_classes = learner.scores.shape[1]
        self._labels = labels
        self._is_own_class = labels[:, None] == np.arange(n_classes)
        self._costs = C * weights
        own_log_odds = np.log(2 + n_classes * self._costs * learner.diagonal)
        self._log_probabilities = special.log_softmax(self._is_own_class * own_log_odds[:, None], axis=1)
        self._learning_rates = np.ones(len(labels))

    def sweep(self, random: np.random.RandomState, *, exact: bool) -> None:
        """Update every example: to its best distribution if `exact`, and else by an exponentiated gradient step."""

        def update(rows: slice, gram: Array, scores: Array, coefficients: Array) -> None:
            order = np.concatenate([random.permutation(len(gram)) for _ in range(_VISITS)])
            logs, rates = self._log_probabilities[rows], self._learning_rates[rows]
            learners.logistic(
                gram, scores, coefficients, self._labels[rows], self._costs[rows], order, logs, rates, exact
            )

        self.learner.sweep(update, random)

    def measure(self, validation_weights: Array) -> dict[str, float]:
        """Return the objectives, the gap between them and the losses, as one record of the history."""
        scores, logs = self.learner.scores, self._log_probabilities
        predicted = special.log_softmax(scores, axis=1)
        losses = -predicted[self._is_own_class]
        loss = np.average(losses, weights=self.weights)
        primal = loss + np.sum(scores * self.learner.coefficients) / (2 * self.C * self.weights.sum())
        gap = max(np.average(np.sum(np.exp(logs) * (logs - predicted), axis=1), weights=self.weights), 0)
        error = np.average(margins(scores, self._labels) <= 0, weights=self.weights)
        record = {"primal": primal, "dual": primal - gap, "gap": gap, "training_loss": loss, "training_error": error}
        if validation_weights.any():
            record["validation_loss"] = np.average(losses, weights=validation_weights)
        return record


def _merged(X: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Return a position and a total weight for each distinct example, sorted so that the rows' order has no effect."""
    rows = flat(X)
    identities = np.unique(rows.view(np.dtype((np.void, rows[0].nbytes))).ravel(), return_inverse=True)[1]
    _, first, inverse = np.unique(identities * (labels.max() + 1) + labels, return_index=True, return_inverse=True)
    totals = np.bincount(inverse, weights)
    return first[totals > 0], totals[totals > 0]
