"""The committee for regression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import RegressorMixin

from widekern._checks import check_level
from widekern._state import State
from widekern._types import Array
from widekern.gram import threads
from widekern.models.committee.base import Committee
from widekern.models.committee.noise import Noise, Signs
from widekern.models.committee.novelty import Novelty
from widekern.models.committee.stacking import regression_weights

_USUAL_VARIANCES = 0.99
_ROWS_THAT_SHOW_A_FLOOR = 50  # whose intervals reach below 0, though no target does


class CommitteeRegressor(RegressorMixin, Committee):
    """Regression on a table by a committee of kernels with learned scales, with intervals that follow the noise.

    The columns may be in any units, and NaN marks a blank. `TableModel` reads a table and fits this by default.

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
    leave_one_out_ : ndarray of shape (n,)
        The prediction for each training row from the other rows.
    report_ : Report
        How the rows were solved. `loo_rmse` and `loo_coverage` are those of the `checked_rows`, from which no scale
        was learned either. The intervals are calibrated on those rows, so `loo_coverage` is always close to 95%.
        `n_copies` counts any copies of rows, which were fitted as one row.
    X_train_, y_train_ : ndarray
        The training rows and their targets.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import CommitteeRegressor
    >>> X = np.random.default_rng(0).uniform(size=(200, 3))
    >>> model = CommitteeRegressor("quick").fit(X, 10.0 * (X[:, 0] > 0.5))
    >>> model.predict([[0.9, 0.5, 0.5]]).round()
    array([10.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the members, their weights, and the model of the errors.

        Parameters
        ----------
        X : array-like of shape (n, n_columns)
            The rows, with NaN for blanks.
        y : array-like of shape (n,)
            The targets.

        Returns
        -------
        CommitteeRegressor
            This model.
        """
        given = self._training_data(X, y, y_numeric=True).astype(float)
        size = np.abs(given).max() or 1.0
        self._units = np.array([(given / size).mean(), (given / size).std()]) * size
        targets = self._standardised(given)
        with threads.team():
            left_out, report = self._fit_panel(targets[:, None], classify=False)
            checked = left_out.checked
            self._shares = regression_weights(left_out.outputs[:, checked, 0], targets[checked])
            predicted = self._combined(left_out.outputs)[:, 0]
            coded = self._panel.encoding.apply(self._rows)
            signs = Signs(
                predicted,
                left_out.variances,
                self._panel.rarities(coded, training=True),
            )
            self._noise, std = Noise.of(coded, signs, targets - predicted, left_out.folds)
        self._usual_variance = float(np.quantile(left_out.variances, _USUAL_VARIANCES))
        low, high = predicted + np.outer(self._noise.quantiles(0.95), std)
        n_below_zero = np.count_nonzero(low < self._standardised(np.zeros(1)))
        self._is_never_negative = bool(given.min() >= 0 and n_below_zero >= _ROWS_THAT_SHOW_A_FLOOR)
        self.leave_one_out_ = self._repeats.spread(self._in_units(predicted))
        report.loo_rmse = float(np.sqrt(np.mean((targets - predicted)[checked] ** 2)) * self._units[1])
        report.loo_coverage = float(np.mean(((low <= targets) & (targets <= high))[checked]))
        self.report_ = report
        return self

    def _weights(self) -> Array:
        return self._shares

    def _combined(self, outputs: Array) -> Array:
        return np.tensordot(self._shares, outputs, 1)

    def _known(self, positions: Array) -> Array:
        return self._standardised(self.y_train_[positions, None].astype(float))

    def _standardised(self, targets: Array) -> Array:
        return np.asarray((targets - self._units[0]) / (self._units[1] or 1.0))

    def _in_units(self, standardised: Array) -> Array:
        targets = np.asarray(self._units[0] + self._units[1] * standardised)
        return np.maximum(targets, 0) if self._is_never_negative else targets

    def _distribution(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return the standardised mean, the std of errors like those seen in training, and that of what is new."""
        parts = []
        with threads.team():
            for coded, outputs in self._bands(rows):
                variances = self._panel.variance(self._rows, coded)
                beyond = np.maximum(variances - self._usual_variance, 0) * self._panel.amplitudes
                mean = self._combined(outputs)[:, 0]
                signs = Signs(mean, variances, self._panel.rarities(coded))
                parts.append([mean, self._noise.std(coded, signs), beyond])
            mean, std, beyond = np.hstack(parts)
            novelty = Novelty(self._panel, self._rows, self._responses, self._split)
            return mean, std, np.sqrt(beyond + novelty.variance(rows, mean))

    def predict(self, X: ArrayLike, return_std: bool = False, *, recall: bool = True) -> Any:
        """Predict the mean of the target.

        Parameters
        ----------
        X : array-like of shape (m, n_columns)
            The rows, with NaN for blanks.
        return_std : bool, default=False
            Whether to return the standard deviation of a new observation too.
        recall : bool, default=True
            Whether a row that repeats a training row is taken for its copy, if the training rows had copies.

        Returns
        -------
        ndarray of shape (m,), or a pair of them
            The predictions, and perhaps their standard deviations.
        """
        rows = self._test_rows(X)
        mean, *spreads = self._distribution(rows) if return_std else (self._responses(rows)[:, 0],)
        mean = self._in_units(self._recalled(rows, mean[:, None])[:, 0] if recall else mean)
        return (mean, np.hypot(*spreads) * self._units[1]) if return_std else mean

    def predict_interval(self, X: ArrayLike, level: float = 0.95) -> tuple[Array, Array]:
        """Predict the central interval of a new observation. It has the skew and the tails of the residuals.

        Parameters
        ----------
        X : array-like of shape (m, n_columns)
            The rows, with NaN for blanks.
        level : float, default=0.95
            The probability that the observation lies inside.

        Returns
        -------
        low, high : ndarray of shape (m,)
            The ends of the intervals.
        """
        check_level(level)
        rows = self._test_rows(X)
        mean, std, new = self._distribution(rows)
        mean = self._recalled(rows, mean[:, None])[:, 0]
        low, high = np.outer(self._noise.quantiles(level), std)
        middle, margin = mean + (low + high) / 2, np.hypot((high - low) / 2, special.ndtri((1 + level) / 2) * new)
        return self._in_units(middle - margin), self._in_units(middle + margin)

    def predict_average(self, X: ArrayLike, columns: int | Sequence[int], values: ArrayLike) -> tuple[Array, Array]:
        """Average the predictions for some rows, as chosen columns take other values. This is a partial dependence.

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
        mean, std : ndarray of shape (n_values,)
            Each average, and its uncertainty from the smooth member's posterior and the members' disagreement.
        """
        mean, variance = self._averages(X, columns, values)
        return self._in_units(mean[:, 0]), np.sqrt(variance[:, 0]) * self._units[1]

    def __save_state__(self) -> State:
        entries = self._common_state()
        own = {
            "units": self._units,
            "weights": self._shares,
            "noise": self._noise,
            "usual_variance": self._usual_variance,
            "is_never_negative": self._is_never_negative,
        }
        return State(1, entries | own)

    def __load_state__(self, state: State) -> None:
        state.check_version(1)
        self._units, self._shares = state.take_floats("units"), state.take_floats("weights")
        self._noise, self._usual_variance = state.take("noise", Noise), state.take("usual_variance", float)
        self._is_never_negative = state.take("is_never_negative", bool)
        self._load_common_state(state)
