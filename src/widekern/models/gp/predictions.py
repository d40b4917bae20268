"""What a fitted `GPRegressor` predicts. These methods check their input, and leave the work to a `Predictor`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_integer, check_level
from widekern._types import Array
from widekern.kernels.base import check_kernel
from widekern.kernels.rows import as_rows
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.designs.fitted_mean import Polynomial
from widekern.models.gp.designs.prior_mean import given_values
from widekern.models.gp.protocols import gaussian_draws


def as_grid(grid: ArrayLike) -> Any:
    """Take a vector as that many points of one input."""
    return np.reshape(grid, (-1, 1)) if np.ndim(grid) == 1 else grid


class RegressionPredictions(GaussianProcess):
    """The methods by which a regression predicts."""

    kernel: Any
    mean: Any

    def _checked_rows(self, X: ArrayLike) -> Array:
        """Check new inputs. Under an operator they are points of a grid, which may be given as a vector."""
        check_is_fitted(self)
        return np.ascontiguousarray(self._test_rows(X if self.observations_.operator is None else as_grid(X)), float)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = False,
        *,
        exposure: ArrayLike | None = None,
    ) -> Any:
        """Predict the function at new inputs.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation at each input.
        return_cov : bool, default=False
            Whether to return the covariance between the inputs instead.
        include_noise : bool, default=False
            Whether the spread describes a new observation rather than the function, by adding `noise_variance_`.
            Errors that were given to `fit` belong to those measurements, and are not added.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a Poisson likelihood, the factor on each rate. The mean is then the expected count. None is 1.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The posterior mean. With several latent functions or correlated outputs, each has a column.
        std : ndarray, shaped like the mean
            Only returned with `return_std`.
        cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_outputs)
            Only returned with `return_cov`. With several latent functions or correlated outputs, its axes are
            (sample, column, sample, column).
        """
        return self._predictor().predict(self._checked_rows(X), return_std, return_cov, include_noise, exposure)

    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, *, exposure: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Predict the interval in which a new observation will lie, under any likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        level : float, default=0.95
            The probability inside the interval. Half of the rest lies on each side.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a Poisson likelihood, the factor on each rate. None is 1.

        Returns
        -------
        low, high : ndarray, shaped like the mean that `predict` returns
            The ends of each interval. For counts they are whole numbers, both included, whose probability is as near
            to `level` as whole numbers allow.
        """
        check_level(level)
        return self._predictor().interval(self._checked_rows(X), level, exposure)

    def predict_gradient(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict the derivative of the function by each input. A kernel that is too rough to have one is refused.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation of each derivative.

        Returns
        -------
        mean : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
            The derivatives. Under a Poisson likelihood they are those of the rate's logarithm.
        std : ndarray, shaped like the mean
            Only returned with `return_std`.
        """
        return self._predictor().gradient(self._checked_rows(X), return_std)

    def predict_component(self, X: ArrayLike, name: str, return_std: bool = False, return_cov: bool = False) -> Any:
        """Predict one term of the function, such as a trend or a seasonal cycle.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        name : str
            The name that `Kernel.named` gave to a term of the kernel, or "mean" for the prior mean, fitted or not. The
            terms and the mean add up to the function, or under a Poisson likelihood to the rate's logarithm.
        return_std : bool, default=False
            Whether to return the standard deviation at each input.
        return_cov : bool, default=False
            Whether to return the covariance between the inputs instead.

        Returns
        -------
        mean : ndarray, shaped as by `predict`
            The posterior mean of the term.
        std or cov : ndarray, shaped as by `predict`
            Only returned if asked for.
        """
        return self._predictor().component(self._checked_rows(X), name, return_std, return_cov)

    def predict_linear(
        self, grid: ArrayLike, operator: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """Predict linear functionals of the function, such as its integral.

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

        Returns
        -------
        mean : ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The posterior mean of operator f(grid).
        std : ndarray, shaped like the mean
            Only returned with `return_std`.
        cov : ndarray of shape (n_rows, n_rows) or (n_rows, n_rows, n_outputs)
            Only returned with `return_cov`.
        """
        return self._predictor().linear(self._checked_rows(as_grid(grid)), operator, return_std, return_cov)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Predict each training observation from all the others.

        The hyperparameters, and the units that `normalize_y` chose, stay as fitted. Copies of a row that the fit
        merged are left out together.

        Returns
        -------
        mean : ndarray, shaped like y
            The prediction of each observation.
        std : ndarray, shaped like y
            Its standard deviation, with the noise included. Both are NaN in the gaps of correlated outputs.
        """
        check_is_fitted(self)
        design, given = self._design, self.observations_
        count = len(given.y) if design.has_gradients else len(self._posterior.process.data.observations.y)
        errors, variances = self._posterior.leave_one_out(np.arange(count), self._resources())
        if design.merged is not None:
            errors, variances = errors[design.merged.group], variances[design.merged.group]
        if given.correlated_outputs:
            by_output = np.full((2, given.y.size), np.nan)
            by_output[:, design.layout.measured] = errors[:, 0], variances[:, 0]
            errors, variances = by_output.reshape(2, -1, len(given.y)).swapaxes(1, 2)
        return given.y - given.like_y(errors), given.like_y(np.sqrt(variances))

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0, include_noise: bool = False) -> Array:
        """Draw functions from the posterior.

        Parameters
        ----------
        X : array-like of shape (n_inputs, ...)
            The inputs at which to draw.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=0
            The seed.
        include_noise : bool, default=False
            Whether to draw new observations rather than the function.

        Returns
        -------
        ndarray
            The draws, in the shape of the mean that `predict` returns, with a last axis of length `n_samples`.
        """
        check_integer("n_samples", n_samples, 1)
        random = check_random_state(random_state)
        return self._predictor().sample(self._checked_rows(X), n_samples, random, include_noise=include_noise)

    def sample_prior(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw functions from the prior.

        After a fit they have the fitted hyperparameters, units and constraints. Before one, the kernel is as given.

        Parameters
        ----------
        X : array-like of shape (n_inputs, ...)
            The inputs at which to draw.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=0
            The seed.

        Returns
        -------
        ndarray
            The draws, in the shape of the mean that `predict` returns, with a last axis of length `n_samples`.
        """
        check_integer("n_samples", n_samples, 1)
        random = check_random_state(random_state)
        if self.__sklearn_is_fitted__():
            return self._predictor().sample(self._checked_rows(X), n_samples, random, prior=True)
        rows, several = as_rows("X", X).astype(np.float64), isinstance(self.kernel, list | tuple)
        parts = self.kernel if several else [self._default_kernel(rows) if self.kernel is None else self.kernel]
        for part in parts:
            check_kernel("kernel", part)
        covariance = np.stack([part(rows, memory_limit=self.memory_limit) for part in parts], axis=2)
        draws = gaussian_draws(
            given_values(None if isinstance(self.mean, Polynomial) else self.mean, rows, len(parts)),
            covariance,
            n_samples,
            random,
        )
        return draws if several else draws[:, 0]
