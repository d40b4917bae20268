"""Kernel logistic regression, solved in the dual."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight

from widekern._checks import check_choice, check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array, Folder, MemoryLimit
from widekern.compute import learners
from widekern.kernels import Kernel
from widekern.kernels.base import flat, floats
from widekern.models.base import encode_labels
from widekern.models.classifier import ScoringClassifier, columns_of, margins
from widekern.solvers.blockwise import Blockwise
from widekern.solvers.plan import DIRECT_ROWS
from widekern.solvers.report import Report

_SOLVERS = ("coordinate-ascent", "exponentiated-gradient")
_VISITS = 2  # of each example while its block is at hand, which costs less than spreading the change


class KernelLogisticClassifier(ScoringClassifier):
    """Minimises the mean log loss of a softmax plus (lambda / 2) sum_k |v_k|^2, with no intercept.

    Parameters
    ----------
    kernel, memory_limit, dtype, cache, client, device : as for `KernelRidgeClassifier`.
    C : 1 / (m lambda) for m examples, as in scikit-learn. With two classes it also follows scikit-learn, which
        penalises the one function v_2 - v_1: then C = 2 / (m lambda).
    solver : "exponentiated-gradient" (Collins et al. 2008), the paper's method and the faster on MNIST; or
        "coordinate-ascent" (Shalev-Shwartz and Zhang 2013), which has both primal and dual guarantees.
    tol : the duality gap to reach, which bounds the objective's distance from its minimum. "auto" is 1e-6, or
        1e-3 beyond 5,000 rows.
    max_iter : the most passes.
    class_weight : a dictionary by class, or "balanced".
    early_stopping : whether to hold out `validation_fraction` of the examples, stop when their log loss has not
        improved for `n_iter_no_change` passes, and keep the best pass.
    random_state : shuffles the examples.

    Attributes
    ----------
    history_ : for each pass, "primal", "dual", "gap", "training_loss", "training_error" and, with early stopping,
        "validation_loss".
    report_ : `residual` is the duality gap.
    training_loss_, n_examples_, penalty_, radius_ : the mean log loss, m, lambda and sqrt(max k(x, x)).
    X_train_ : the distinct training rows. Repeated examples are merged into one with their total weight.
    """

    _state = (*ScoringClassifier._state, "training_loss_", "n_examples_", "penalty_", "radius_", "weighted_", "n_seen_")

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
        check_choice("solver", self.solver, _SOLVERS)
        if self.tol != "auto":
            check_positive('tol, unless it is "auto",', self.tol)
        check_integer("max_iter", self.max_iter, 1)
        check_integer("n_iter_no_change", self.n_iter_no_change, 1)
        check_positive("validation_fraction", self.validation_fraction)
        if self.validation_fraction >= 1:
            raise InputError(f"validation_fraction must be below 1; got {self.validation_fraction}")

    def _weights(self, targets: Array, labels: Array, sample_weight: ArrayLike | None) -> Array:
        weights = finite_array("sample_weight", 1.0 if sample_weight is None else sample_weight)
        if weights.shape not in ((), labels.shape) or weights.min() < 0 or not weights.any():
            raise InputError(f"sample_weight must be {len(labels)} weights that are not negative, and not all zero")
        weights = weights * np.ones(len(labels))
        weights *= compute_class_weight(self.class_weight, classes=self.classes_, y=targets, sample_weight=weights)[
            labels
        ]
        if not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
            raise InputError(
                "class weights must be finite and not negative, and every class needs some weight to be balanced"
            )
        return weights

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        self._check_settings()
        rows, targets = self._training_rows(X, y)
        self.classes_, labels = encode_labels(targets)
        weights, random = self._weights(targets, labels, sample_weight), check_random_state(self.random_state)
        self.weighted_, self.n_seen_ = bool(np.any(weights != 1)), len(rows)
        kept, weights = (np.arange(len(rows)), weights) if self._precomputed else _merged(rows, labels, weights)
        order = random.permutation(len(kept))
        kept, weights = kept[order], weights[order]
        kernel = self._fitting_kernel(rows if self._precomputed else rows[kept])
        if not self._precomputed:
            self.X_train_ = floats(rows)  # a cache knows the rows in their own order
        problem, dtype = self._problem(kernel, self.dtype)
        problem = problem.rows(kept)
        self.X_train_ = problem.examples
        held_out = np.zeros_like(weights)
        if self.early_stopping:
            count = min(max(round(self.validation_fraction * len(kept)), 1), len(kept) - 1)
            held_out[:count], weights[:count] = weights[:count], 0
        self._ascend(
            Blockwise(problem, np.zeros((len(kept), len(self.classes_))), dtype),
            labels[kept],
            weights,
            held_out,
            random,
        )
        return self

    def _ascend(
        self, learner: Blockwise, labels: Array, weights: Array, held_out: Array, random: np.random.RandomState
    ) -> None:
        n, classes = len(labels), len(self.classes_)
        C = self.C / 2 if classes == 2 else self.C
        tol = (1e-6 if n <= DIRECT_ROWS else 1e-3) if self.tol == "auto" else float(self.tol)
        own, costs = labels[:, None] == np.arange(classes), C * weights
        logs = special.log_softmax(own * np.log(2 + classes * costs * learner.diagonal)[:, None], axis=1)
        rates, exact = np.ones(n), self.solver == "coordinate-ascent"

        def update(rows: slice, gram: Array, scores: Array, coefficients: Array) -> None:
            order = np.concatenate([random.permutation(len(gram)) for _ in range(_VISITS)])
            learners.logistic(
                gram, scores, coefficients, labels[rows], costs[rows], order, logs[rows], rates[rows], exact
            )

        def measured() -> dict[str, float]:
            predicted = special.log_softmax(learner.scores, axis=1)
            loss = np.average(-predicted[own], weights=weights)
            primal = loss + np.sum(learner.scores * learner.coefficients) / (2 * C * weights.sum())
            gap = max(np.average(np.sum(np.exp(logs) * (logs - predicted), axis=1), weights=weights), 0)
            error = np.average(margins(learner.scores, labels) <= 0, weights=weights)
            record = {
                "primal": primal,
                "dual": primal - gap,
                "gap": gap,
                "training_loss": loss,
                "training_error": error,
            }
            return record | (
                {"validation_loss": np.average(-predicted[own], weights=held_out)} if held_out.any() else {}
            )

        records: list[dict[str, float]] = []
        best, stopped = 0, False
        with track("Learning") as progress:
            while not stopped and len(records) < self.max_iter:
                learner.sweep(update, random)
                records.append(record := measured())
                if record.get("validation_loss", 0) <= records[best].get("validation_loss", 0):
                    best, self.dual_coef_ = len(records) - 1, learner.coefficients.copy()
                stopped = record["gap"] <= tol or len(records) - 1 - best >= self.n_iter_no_change
                if not stopped:
                    progress(max(np.log(record["gap"] / records[0]["gap"]) / np.log(tol / records[0]["gap"]), 0))
        gap = float(records[best]["gap"])
        self.history_, self.n_iter_, self.dtype_ = columns_of(records), len(records), learner.dtype
        self.training_loss_, self.n_examples_ = float(records[best]["training_loss"]), float(weights.sum())
        self.penalty_, self.radius_ = 1 / (C * self.n_examples_), float(np.sqrt(learner.diagonal.max()))
        self.report_ = Report.of(self.solver, learner.dtype, gap <= tol, gap, len(records))
        if not stopped:
            warnings.warn(
                f"after {self.max_iter} passes the duality gap is {gap:.2g}, short of the tolerance {tol:g}. "
                "Raise max_iter, lower C, or scale the inputs.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def predict_log_proba(self, X: ArrayLike) -> Array:
        return special.log_softmax(self._scores(X), axis=1)

    def predict_proba(self, X: ArrayLike) -> Array:
        return np.exp(self.predict_log_proba(X))


def _merged(X: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """An index and a total weight for each distinct example, in an order that the input's does not affect."""
    rows = flat(X)
    identities = np.unique(rows.view(np.dtype((np.void, rows[0].nbytes))).ravel(), return_inverse=True)[1]
    _, first, inverse = np.unique(identities * (labels.max() + 1) + labels, return_index=True, return_inverse=True)
    totals = np.bincount(inverse, weights)
    return first[totals > 0], totals[totals > 0]
