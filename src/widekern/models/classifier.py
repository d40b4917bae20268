"""What the classifiers with one function for each class share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.models.expansion import KernelExpansion


class ScoringClassifier(ClassifierMixin, KernelExpansion):
    """Class k's score is sum_i dual_coef_[i, k] kernel(x, X_train_[i]), and the highest wins.

    Two classes may instead share one score, which is positive for the second.
    """

    classes_: Array

    def decision_function(self, X: ArrayLike) -> Array:
        """Compute a score for each class.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel its values between them and the training rows.

        Returns
        -------
        ndarray of shape (n, n_classes), or (n,) with two classes
            The scores. With two classes there is one, which is positive for the second class.
        """
        scores = self._sums(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class that has the highest score.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples, or for a precomputed kernel its values between them and the training rows.

        Returns
        -------
        ndarray of shape (n,)
            One of `classes_` for each example.
        """
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _common_state(self) -> dict[str, Any]:
        return super()._common_state() | {"classes_": self.classes_}

    def _load_common_state(self, state: State) -> None:
        super()._load_common_state(state)
        self.classes_ = state.take("classes_", np.ndarray)
        if self.classes_.shape != (self.dual_coef_.shape[1:] or (2,)):
            raise InputError("the classes do not match the coefficients")


def margins(scores: Array, labels: Array) -> Array:
    """Return each example's score for its own class, less the best other score."""
    own = labels[:, None] == np.arange(scores.shape[1])
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)


def history_of(records: list[dict[str, float]]) -> dict[str, Array]:
    """Turn a record for each pass into an array for each quantity."""
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def take_history(state: State, n_passes: int, names: set[str]) -> dict[str, Array]:
    """Remove a learner's history from its saved state and return it. It must have at least these quantities."""
    history = state.take("history_", dict)
    if not names <= history.keys() or any(np.shape(values) != (n_passes,) for values in history.values()):
        raise InputError("the history does not match the number of passes")
    return dict(history)
