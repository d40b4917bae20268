"""The methods of `TableModel` that ask its learner for more than predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, cast

from sklearn.utils.validation import check_is_fitted

from widekern._types import Array
from widekern.models.gp.summary import Summary
from widekern.models.tables import effects, posterior, predictions

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel


class PosteriorMethods(ABC):
    """Intervals, effects, derivatives, components, replicas and the summary, all in the units of the table."""

    @abstractmethod
    def _new_rows(self, table: Any) -> tuple[list[Array], Array | None]:
        """Return the typed values of each input, and the exposures if the model and the table have them."""

    @property
    def _whole(self) -> TableModel:
        """The model that these methods are part of."""
        return cast("TableModel", self)

    def predict_interval(self, table: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Predict the interval in which a new observation will lie, under any likelihood and on any scale.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name.
        level : float, default 0.95
            The probability inside the interval.

        Returns
        -------
        low, high : ndarray of shape (n_rows,)
            The ends of each interval.
        """
        inputs, exposure = self._new_rows(table)
        return predictions.predict_bounds(self._whole, inputs, level, exposure)

    def importances(self) -> dict[str, float]:
        """Measure how much each input matters: the standard deviation of the prediction as that input alone varies.

        The input ranges over its training values, with the others held at those of a training row. The result counts
        interactions, and is estimated from a few thousand predictions. Inputs that stand in for each other share their
        importance.

        Returns
        -------
        dict
            For each input, the most important first, a number in the target's units or in probability.
        """
        check_is_fitted(self)
        return effects.importances(self._whole)

    def effect(self, column: str, values: Any = None, level: float = 0.95) -> effects.Effect:
        """Predict the target's average over typical training rows, as one input is set to each of several values.

        This is the partial dependence. The band is the model's doubt about that average, without the noise. On a log
        scale the average is geometric, and for counts it is of the rate.

        Parameters
        ----------
        column : str
            The input.
        values : list, optional
            Its values, written as in the table. By default, up to 24 that span the middle 98% of the training rows, or
            the 24 commonest categories. A model's only input gets 200, over its whole range.
        level : float, default 0.95
            The probability inside the band.

        Returns
        -------
        Effect
            The `values`, and at each the `mean` with its band from `low` to `high`.
        """
        check_is_fitted(self)
        return effects.effect(self._whole, column, values, level)

    def predict_gradient(self, table: Any, return_std: bool = False) -> dict[str, Any]:
        """Predict the derivative of the target by each input that is a number or a date. Dates are in years.

        For counts, and on a log scale, it is the prediction times the derivative of the logarithm. A committee is not
        smooth, so its derivatives are those of one Gaussian process, which is fitted at first use to up to 4,000 rows.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name.
        return_std : bool, default False
            Whether to return the standard deviations too.

        Returns
        -------
        dict
            For each column, the derivative in each row or, with `return_std`, a pair of that and its error.
        """
        found = posterior.derivatives(self._whole, *self._new_rows(table))
        return {name: pair if return_std else pair[0] for name, pair in found.items()}

    def predict_components(self, table: Any, return_std: bool = False) -> dict[str, Any]:
        """Predict the prior mean and each term of the kernel's formula.

        They add up to the prediction or, for counts and on a log scale, to the logarithm of the rate or the target.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name.
        return_std : bool, default False
            Whether to return the standard deviations too.

        Returns
        -------
        dict
            For "mean" and for each term's name, its value in each row or, with `return_std`, a pair of that and its
            standard deviation.
        """
        found = posterior.components(self._whole, self._new_rows(table)[0])
        return {name: pair if return_std else pair[0] for name, pair in found.items()}

    def sample_y(self, table: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw replicas of the fitted function, without noise. Each has hyperparameters from their own posterior.

        A committee's replicas scatter about its prediction as those of the process behind `predict_gradient` do.

        Parameters
        ----------
        table : data frame or dict
            The inputs, in at most 3,000 rows.
        n_samples : int, default 1
            The number of replicas.
        random_state : int, RandomState or None, default 0
            The seed.

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
            The replicas, in the target's units.
        """
        inputs, exposure = self._new_rows(table)
        return posterior.replicas(self._whole, inputs, exposure, n_samples, random_state)

    def summary(self, errors: bool = True) -> Summary:
        """Summarise the hyperparameters and the checks as `GPRegressor.summary` does, in the columns' names and units.

        A polynomial mean's coefficients are those of each input less the `centre` of its entry in `columns_`. For a
        committee, the parameters are its members' weights.

        Parameters
        ----------
        errors : bool, default True
            Whether to estimate the hyperparameters' errors, which takes two gradients of the likelihood for each.

        Returns
        -------
        Summary
            A table to print, whose `parameters` hold each value, error and unit by name.
        """
        check_is_fitted(self)
        return posterior.table_summary(self._whole, errors=errors)
