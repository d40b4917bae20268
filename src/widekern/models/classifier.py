"""What the classifiers with one function for each class share."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.base import KernelModel


class ScoringClassifier(ClassifierMixin, KernelModel):
    """Class k's score is sum_i dual_coef_[i, k] kernel(x, X_train_[i]), and the highest wins."""

    _state = (*KernelModel._state, "classes_", "dtype_", "n_iter_", "history_")

    classes_: Array
    dtype_: str

    def _scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self._weighted_sum(X, self.dtype_)

    def decision_function(self, X: ArrayLike) -> Array:
        """A score for each class; with two classes, one score that is positive for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("dtype_", self.dtype_, ("float32", "float64"))
        if self.classes_.shape != self.dual_coef_.shape[1:]:
            raise InputError("the classes do not match the coefficients")


def margins(scores: Array, labels: Array) -> Array:
    """Each example's score for its own class, less the best other score."""
    own = labels[:, None] == np.arange(scores.shape[1])
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)


def columns_of(records: list[dict[str, float]]) -> dict[str, Array]:
    return {name: np.array([record[name] for record in records]) for name in records[0]}
