"""The committee for classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.models.base import encode_labels
from widekern.models.committee.base import Committee
from widekern.models.committee.stacking import Link

_NUMBERS_AT_A_TIME = 2**17


class CommitteeClassifier(ClassifierMixin, Committee):
    """Classification of a table's rows by a committee of kernels with learned scales, with calibrated probabilities.

    The columns may be in any units, and NaN marks a blank. The kernels fit indicators of the classes by least squares,
    so all classes share one factorisation. `TableModel` reads a table and fits this by default.

    Parameters
    ----------
    effort : {"quick", "default", "best"}, default="default"
        How many members there are, how long each learns, and how many rows are solved together.
    categorical : sequence of int, default=()
        The positions of the columns whose numbers are only the codes of categories.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB". None allows most of the free memory. A tight limit makes the cells smaller.
    random_state : int, RandomState or None, default=0
        The source of the folds and the batches.

    Attributes
    ----------
    weights_ : dict of str to float
        Each member's share of the prediction.
    members_ : list
        The members, each with its `name` and its learned `kernel`.
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the probabilities.
    leave_one_out_ : ndarray of shape (n, n_classes)
        The probabilities for each training row from the other rows.
    report_ : Report
        How the rows were solved. `loo_error` and `loo_log_loss` are those of the `checked_rows`, from which no scale
        was learned either. `n_copies` counts any copies of rows, which were fitted as one row.
    X_train_, y_train_ : ndarray
        The training rows and their labels.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import CommitteeClassifier
    >>> X = np.random.default_rng(0).uniform(size=(200, 3))
    >>> model = CommitteeClassifier("quick").fit(X, np.where(X[:, 0] > 0.5, "high", "low"))
    >>> model.predict([[0.9, 0.5, 0.5]]).tolist()
    ['high']
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the members, and the link from their outputs to probabilities.

        Parameters
        ----------
        X : array-like of shape (n, n_columns)
            The rows, with NaN for blanks.
        y : array-like of shape (n,)
            The labels.

        Returns
        -------
        CommitteeClassifier
            This model.
        """
        self.classes_, labels = encode_labels(self._training_data(X, y))
        count = len(self.classes_)
        self._affordable_effort(count)  # before the indicators are allocated
        targets = (labels[:, None] == np.arange(1 if count == 2 else 0, count)).astype(float)
        with threads.team():
            left_out, report = self._fit_panel(targets, classify=True)
            checked = left_out.checked
            self._link = Link.of(left_out.outputs[:, checked], labels[checked], self._panel.additive.logistic)
            probabilities = self._combined(left_out.outputs)
        self.leave_one_out_ = self._repeats.spread(probabilities)
        report.loo_error = float(np.mean(probabilities[checked].argmax(axis=1) != labels[checked]))
        report.loo_log_loss = float(-np.log(probabilities[checked, labels[checked]].clip(1e-15)).mean())
        self._repeats.temper(self.X_train_, self._repeats.spread(labels), self.leave_one_out_)
        self.report_ = report
        return self

    def _weights(self) -> Array:
        return np.asarray(self._link.weights.sum(axis=1))

    def _combined(self, outputs: Array) -> Array:
        bands = tiles.split_rows(outputs.shape[1], len(self.classes_), _NUMBERS_AT_A_TIME)
        return np.vstack([self._link.probabilities(outputs[:, band]) for band in bands])

    def _known(self, positions: Array) -> Array:
        return np.asarray(self.y_train_[positions, None] == self.classes_, float)

    def predict_proba(self, X: ArrayLike, *, recall: bool = True) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of shape (m, n_columns)
            The rows, with NaN for blanks.
        recall : bool, default=True
            Whether a row that repeats a training row is taken for its copy, if the training rows had copies.

        Returns
        -------
        ndarray of shape (m, n_classes)
            The probabilities, in the order of `classes_`.
        """
        rows = self._test_rows(X)
        responses = self._responses(rows)
        return self._recalled(rows, responses) if recall else responses

    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like of shape (m, n_columns)
            The rows, with NaN for blanks.

        Returns
        -------
        ndarray of shape (m,)
            The classes.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_average(self, X: ArrayLike, columns: int | Sequence[int], values: ArrayLike) -> tuple[Array, Array]:
        """Average the probabilities for some rows, as chosen columns take other values. This is a partial dependence.

        Parameters
        ----------
        X : array-like of shape (m, n_columns)
            A few typical rows.
        columns : int or sequence of int
            The positions of the columns that are set.
        values : array-like of shape (n_values,) or (n_values, len(columns))
            What they are set to.

        Returns
        -------
        mean, std : ndarray of shape (n_values, n_classes)
            Each average, and its uncertainty from the smooth member's posterior and the members' disagreement.
        """
        mean, variance = self._averages(X, columns, values)
        return mean, np.sqrt(variance) * np.ones_like(mean)

    def __save_state__(self) -> State:
        return State(1, self._common_state() | {"classes_": self.classes_, "link": self._link})

    def __load_state__(self, state: State) -> None:
        state.check_version(1)
        self.classes_, self._link = state.take("classes_", np.ndarray), state.take("link", Link)
        if self.classes_.shape != np.shape(self._link.biases):
            raise InputError("the classes do not match the committee's outputs")
        self._load_common_state(state)
