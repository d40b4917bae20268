"""Predictions averaged over a weighted set of posteriors: the hyperparameters' draws, and the models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from widekern._checks import check_integer, check_level
from widekern._types import Array
from widekern.gram.memory import require
from widekern.models.gp.likelihoods.quantiles import mixture_interval
from widekern.models.gp.predictions import as_grid
from widekern.models.gp.predictor import Predictor, check_one_spread

_ARRAYS_OF_A_FORECAST = 6


def _outer(change: Array, covariance: Array) -> Array:
    """Return the outer product of a change of the mean with itself, in the shape of its covariance."""
    if covariance.ndim == 2 * change.ndim:
        return np.multiply.outer(change, change)
    by_output = change.reshape(-1, change.shape[-1])  # independent outputs lie along the last axis of both
    return np.einsum("ik,jk->ijk", by_output, by_output).reshape(covariance.shape)


def mixture(parts: Iterable[tuple[float, Any]], return_std: bool, return_cov: bool) -> Any:
    """Combine weighted predictions into those of their mixture, by a running update that cancels nothing."""
    total, mean, squares = 0.0, np.zeros(()), np.zeros(())
    for weight, part in parts:
        own_mean, spread = part if return_std or return_cov else (part, np.zeros(()))
        total += weight
        change = own_mean - mean
        mean = mean + weight / total * change
        if return_cov:
            squares = squares + weight * (spread + _outer(change, spread) * (1 - weight / total))
        elif return_std:
            squares = squares + weight * (spread**2 + change**2 * (1 - weight / total))
    if return_cov:
        return mean, squares / total
    return (mean, np.sqrt(squares / total)) if return_std else mean


class Averaged(ABC):
    """The predictions of a mixture of Gaussian processes."""

    @abstractmethod
    def _weighted(self, X: ArrayLike, n_draws: int | None) -> Iterator[tuple[float, Predictor, Array]]:
        """Yield posteriors that represent the mixture, each with its weight and with X as it has checked it."""

    @abstractmethod
    def _drawn(self, X: ArrayLike, count: int, random: np.random.RandomState) -> Iterator[tuple[int, Predictor, Array]]:
        """Yield `count` posteriors that are drawn at random, each with the number of times that it came up."""

    def _averaged(
        self,
        ask: Callable[[Predictor, Array], Any],
        X: ArrayLike,
        n_draws: int | None,
        return_std: bool,
        return_cov: bool,
    ) -> Any:
        if n_draws is not None:
            check_integer("n_draws", n_draws, 1)
        check_one_spread(return_std, return_cov)
        parts = ((weight, ask(predictor, rows)) for weight, predictor, rows in self._weighted(X, n_draws))
        return mixture(parts, return_std, return_cov)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        include_noise: bool = False,
        n_draws: int | None = None,
        *,
        return_cov: bool = False,
    ) -> Any:
        """Predict with the uncertainty of the hyperparameters, and for a comparison that of the model, included.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation too.
        include_noise : bool, default=False
            Whether the spread describes a new observation rather than the function.
        n_draws : int or None, default=None
            The most draws of the hyperparameters to average over. Each costs a factorisation. None takes them all, with
            their weights, for up to 500 measurements, and fewer beyond that, down to 64.
        return_cov : bool, default=False
            Whether to return the covariance between the inputs, rather than the standard deviation.

        Returns
        -------
        mean : ndarray
            The mean, shaped as by `GPRegressor.predict`.
        std or cov : ndarray
            Only returned if asked for.
        """

        def ask(predictor: Predictor, rows: Array) -> Any:
            return predictor.predict(rows, return_std, return_cov, include_noise)

        return self._averaged(ask, X, n_draws, return_std, return_cov)

    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, n_draws: int = 64, *, exposure: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Predict the interval in which a new observation will lie, averaged as in `predict`.

        Its ends are quantiles of the mixture, which may be skewed or have heavier tails than any of its parts.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        level : float, default=0.95
            The probability inside the interval. Half of the rest lies on each side.
        n_draws : int, default=64
            The most draws of the hyperparameters to average over. Each costs a factorisation. Rare draws hardly move a
            quantile, so this needs fewer than a standard deviation does.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a Poisson likelihood, the factor on each rate. None is 1.

        Returns
        -------
        low, high : ndarray
            The ends of each interval, as from `GPRegressor.predict_interval`.
        """
        check_level(level)
        check_integer("n_draws", n_draws, 1)
        weights, parts = [], []
        for weight, predictor, rows in self._weighted(X, n_draws):
            weights.append(weight)
            parts.append(predictor.forecast(rows, level, exposure))
            needed = _ARRAYS_OF_A_FORECAST * max(n_draws, len(parts)) * parts[0].low.nbytes
            job = f"intervals at {len(rows):,} points"
            require(needed, predictor.resources.budget, job, "ask for fewer at once, or lower n_draws")
        low, high = mixture_interval(weights, parts, level)
        return predictor.like_y(low), predictor.like_y(high)

    def predict_linear(
        self,
        grid: ArrayLike,
        operator: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        n_draws: int | None = None,
    ) -> Any:
        """Predict linear functionals of the function, such as its integral, averaged as in `predict`.

        Parameters
        ----------
        grid : array-like of shape (n_grid,) or (n_grid, n_features)
            The inputs at which the operator reads the function.
        operator : array-like of shape (n_rows, n_grid) or (n_rows, n_functions, n_grid)
            The weights of each functional.
        return_std : bool, default=False
            Whether to return the standard deviation of each functional.
        return_cov : bool, default=False
            Whether to return their covariance instead.
        n_draws : int or None, default=None
            The most draws of the hyperparameters to average over. Each costs a factorisation. None takes them all, with
            their weights, for up to 500 measurements, and fewer beyond that, down to 64.

        Returns
        -------
        mean : ndarray
            The mean, shaped as by `GPRegressor.predict_linear`.
        std or cov : ndarray
            Only returned if asked for.
        """

        def ask(predictor: Predictor, rows: Array) -> Any:
            return predictor.linear(rows, operator, return_std, return_cov)

        return self._averaged(ask, as_grid(grid), n_draws, return_std, return_cov)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0, include_noise: bool = False) -> Array:
        """Draw replicas of the function, each with hyperparameters, and for a comparison a model, of its own.

        Parameters
        ----------
        X : array-like of shape (n_inputs, ...)
            The inputs at which to draw.
        n_samples : int, default=1
            The number of replicas. Each costs a factorisation, unless it shares its hyperparameters with another.
        random_state : int, RandomState or None, default=0
            The seed.
        include_noise : bool, default=False
            Whether to draw new observations rather than the function.

        Returns
        -------
        ndarray
            The replicas, in the shape of the mean that `predict` returns, with a last axis of length `n_samples`.
        """
        check_integer("n_samples", n_samples, 1)
        random = check_random_state(random_state)
        draws = [
            predictor.sample(rows, count, random, include_noise=include_noise)
            for count, predictor, rows in self._drawn(X, n_samples, random)
        ]
        return np.concatenate(draws, axis=-1)[..., random.permutation(n_samples)]
