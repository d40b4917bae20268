"""Gaussian process regression."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError, MissingCodeError
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Brownian, Envelope, Kernel
from widekern.kernels.base import as_rows, check_kernel
from widekern.kernels.independent import Independent, stacked
from widekern.kernels.operations import (
    checked_diag,
    subkernels,
)
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.likelihood import NOISE, Likelihood
from widekern.models.gp.observations import Observations, as_operator
from widekern.models.gp.posterior import Posterior, gaussian_draws

_T0_ROUNDS, _T0_TOLERANCE = 30, 1e-4
_NO_SPREAD = 1e-12  # the relative scale of a constant output among others


class GPRegressor(RegressorMixin, GaussianProcess):
    """Gaussian process regression, with hyperparameters that maximise the marginal likelihood.

    With `kernels.NTK` the mean is that of an infinite ensemble of trained networks, but the variance is not the
    ensemble's: `widekern.analysis.trained_ensemble` gives that.

    Parameters
    ----------
    kernel : a kernel; a list with one for each latent function of `fit_linear`; "precomputed"; or None, for a
        constant times Matern 5/2 with a length scale for each feature. To fit an amplitude, write `1.0 * kernel`.
    noise_variance : in y's units squared, added to any errors that `fit` is given. Like a kernel's numbers, a
        number is a starting value unless it is `fixed`. "auto" starts from the data, or is 0 if errors are given.
    mean : the prior mean: a number, or a function of X as an array. By default it is the mean of y; but it is 0
        without `normalize_y`, under an operator, with correlated errors, or with an `Envelope` or `Brownian`.
    priors : by hyperparameter name, a frozen SciPy distribution or a pair of bounds.
    fixed : names of hyperparameters to leave as they are. "kernel" stands for all of the kernel's.
    optimize : whether to fit the hyperparameters at all.
    normalize_y : whether the kernel describes y in units of its spread about the prior mean.
    n_restarts, random_state : further searches, from random draws of the priors.
    memory_limit : bytes, or a size such as "2GB". By default, most of the free memory.
    solver : "cholesky" is exact. "iterative" has exact means, and variances and a likelihood whose errors `report_`
        gives. "low-rank" approximates the kernel. "auto" is Cholesky up to 16,000 rows if that fits in memory, and
        iterative up to 200,000; beyond that it is low-rank, with a warning.
    search_rows : how many random rows the hyperparameters are fitted on. "auto" is all of them up to 5,000 rows or
        if `solver` is "cholesky", and otherwise 2,500.
    n_landmarks, cache, client, device : as for `KernelRidgeRegressor`.

    Attributes
    ----------
    kernel_, noise_variance_ : as fitted. `hyperparameters_` has every value by name, and `priors_` describes the
        priors of the free ones.
    log_marginal_likelihood_ : a total over the data, in y's own units. `log_prior_` is that of your own priors.
    chi2_per_point_ : of the data about the posterior mean, under the full noise covariance.
    systematic_shifts_, systematic_shifts_std_ : each systematic's posterior, in units of its own size, in
        y = f + S shifts + noise. The additive ones come first.
    y_mean_, y_scale_, prior_mean_, observations_, X_train_, dual_coef_, report_
    """

    _state = (
        *GaussianProcess._state,
        "noise_variance_",
        "chi2_per_point_",
        "systematic_shifts_",
        "systematic_shifts_std_",
        "prior_mean_",
        "y_mean_",
        "y_scale_",
        "observations_",
    )

    def __init__(
        self,
        kernel: Kernel | Sequence[Kernel] | str | None = None,
        noise_variance: float | str = "auto",
        mean: Callable[[Array], ArrayLike] | float | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Sequence[str] = (),
        optimize: bool = True,
        normalize_y: bool = True,
        n_restarts: int = 0,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        *,
        solver: str = "auto",
        n_landmarks: int | str = "auto",
        search_rows: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        self.kernel: Any = kernel
        self.noise_variance = noise_variance
        self.mean = mean
        self.priors = priors
        self.fixed = fixed
        self.optimize = optimize
        self.normalize_y = normalize_y
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.search_rows = search_rows
        self.cache = cache
        self.client = client
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        y_std: ArrayLike | None = None,
        systematics: ArrayLike | None = None,
        relative_systematics: ArrayLike | None = None,
    ) -> Self:
        """Fit to measurements of the function.

        `y_std` has each point's independent error. `systematics` has a column for each fully correlated, signed
        error, in y's units. `relative_systematics` has those that multiply the function, as fractions; they are
        scaled by the fitted curve and iterated (the t0 method), since scaling them by the data biases the fit low.
        """
        rows, targets = self._training_rows(X, y, multi_output=True, y_numeric=True)
        kernel = self._fitting_kernel(rows, keep=False)
        raw: list[Any] = [targets, y_std, None, systematics, relative_systematics]
        return self._fit(kernel, Observations(*raw).checked(len(rows)))

    def fit_linear(
        self,
        grid: ArrayLike,
        y: ArrayLike,
        operator: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        constraints: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        y_std: ArrayLike | None = None,
        systematics: ArrayLike | None = None,
        relative_systematics: ArrayLike | None = None,
    ) -> Self:
        """Fit to y = operator f(grid) + noise, subject to B f(grid) = c exactly, where constraints = (B, c).

        `operator` and B have the shape (rows, len(grid)), or (rows, latent functions, len(grid)) for several
        functions; by default the operator is the identity. `covariance` is the noise's; it adds to the errors that
        are given as in `fit`.
        """
        if constraints is not None and not (
            isinstance(constraints, tuple | list)
            and len(constraints) == 2
            and all(part is not None for part in constraints)
        ):
            raise InputError("constraints must be a pair (B, c), for B f(grid) = c")
        rows = self._training_rows(_as_grid(grid))
        count = len(self.kernel) if isinstance(self.kernel, list | tuple) else None
        if count is None:
            kernel = self._fitting_kernel(rows, keep=False)
        else:
            kernel, self.X_train_ = Independent(clone(list(self.kernel), safe=False)), rows
            check_kernel("kernel", kernel)
        raw: list[Any] = [
            y,
            y_std,
            covariance,
            systematics,
            relative_systematics,
            None,
            operator,
            *(constraints or (None, None)),
            count,
        ]
        data = Observations(*raw).checked(len(rows))
        if data.n_latent and (self._precomputed or data.operator is None):
            raise InputError("several latent functions need kernels, and an operator of shape (rows, functions, grid)")
        return self._fit(Independent(kernel) if data.n_latent and count is None else kernel, data)

    def _fit(self, kernel: Kernel, data: Observations) -> Self:
        self.observations_ = data
        self._remember()
        self._choose_units(kernel)
        start: dict[str, Any] | None = None
        t0: Array | None = None
        for _ in range(_T0_ROUNDS):  # the first round leaves the multiplicative systematics out
            self.observations_ = data.with_t0(t0)
            space = self._condition(kernel, t0, start)
            if data.relative_systematics is None:
                break
            likelihood, start = self._posterior.likelihood, self.hyperparameters_
            previous, t0 = t0, (likelihood.observe(self.prior_mean_) + self._posterior.fitted())[likelihood.rows, 0]
            if previous is not None and np.abs(t0 - previous).max() <= _T0_TOLERANCE * np.abs(t0).max():
                break
        else:
            warnings.warn(f"the t0 iteration did not settle in {_T0_ROUNDS} rounds", ConvergenceWarning, stacklevel=3)
        fitted: Any = self._posterior.kernel
        self.kernel_ = self.kernel_ if self._precomputed else fitted.parts if data.n_latent else fitted
        noises = self.hyperparameters_[NOISE] * self._noise_shares()
        self.noise_variance_ = float(noises[0]) if self.noise_variance != "auto" else self._per_output(noises)
        self.chi2_per_point_ = self._per_output(self._posterior.chi2_per_point())
        self.systematic_shifts_, self.systematic_shifts_std_ = map(
            self._per_output, self._posterior.systematic_shifts()
        )
        self._finish(space)
        return self

    def _choose_units(self, kernel: Kernel) -> None:
        data = self.observations_
        y = data.y.reshape(len(data.y), -1)
        self.y_mean_, self.y_scale_ = np.zeros(y.shape[1]), np.ones(y.shape[1])
        # The mean of y would be taken as exact. That hides an error which all the data share, and moves the value
        # at which an envelope or Brownian motion is pinned.
        if (
            self.normalize_y
            and self.mean is None
            and data.operator is None
            and not (data.is_correlated or _is_pinned(kernel))
        ):
            self.y_mean_ = np.where(np.ptp(y, axis=0) > 0, y.mean(axis=0), y[0])
        self.prior_mean_ = mean = self._prior_mean(self.X_train_)
        if self.normalize_y:
            operator = data.operator
            spread = np.sqrt(np.mean((y - (mean if operator is None else operator @ mean)) ** 2, axis=0))
            gain = 1.0 if operator is None else np.sqrt(np.mean(np.abs(operator).sum(axis=1) ** 2)) or 1.0
            constant = (np.abs(y).max(axis=0) + ~y.any(axis=0)) * (_NO_SPREAD if spread.any() else 1.0)
            self.y_scale_ = np.where(spread > 0, spread, constant) / gain

    def _noise_shares(self) -> Array:
        """A number is the same noise for every output; "auto" is the same share of each one's variance."""
        automatic = self.given_["noise_variance"] == "auto"
        return self.y_scale_**2 / np.mean(self.y_scale_**2) if automatic else np.ones_like(self.y_scale_)

    def _likelihood(self, data: Observations) -> Likelihood:
        rows = self._latent_rows(self.X_train_)
        return Likelihood(rows, data, self.prior_mean_, self.y_scale_, self._noise_shares(), self._resources())

    def _keep_rows(self) -> Array:
        return self._latent_rows(super()._keep_rows())

    def _likelihood_for(self, t0: Array | None) -> tuple[Likelihood, float | None]:
        data, noise = self.observations_.with_t0(t0), self.given_["noise_variance"]
        automatic = 0.0 if data.has_errors else None
        return self._likelihood(data), automatic if noise == "auto" else float(noise)

    def _latent_rows(self, X: Array) -> Array:
        return stacked(X, self.observations_.n_latent) if self.observations_.n_latent else X

    def _prior_mean(self, X: Array) -> Array:
        """The prior mean on the rows that `_latent_rows` gives, with outputs on the last axis."""
        latents, outputs = self.observations_.n_latent or 1, len(self.y_mean_)
        values = self._mean_values(X, latents * outputs).reshape(len(X), latents, outputs) + self.y_mean_
        return values.transpose(1, 0, 2).reshape(-1, outputs)

    def _mean_values(self, X: Array, count: int) -> Array:
        if not callable(self.mean):
            values = finite_array("mean", 0.0 if self.mean is None else self.mean).reshape(1, -1)
        elif self._precomputed:
            raise InputError("a precomputed kernel has no inputs to give to a mean function")
        else:
            values = finite_array("the prior mean", self.mean(np.asarray(X, np.float64)))
            values = values.reshape(len(values) if values.ndim else 1, -1)
        if len(values) not in (1, len(X)) or values.shape[1] not in (1, count):
            raise InputError(
                f"the prior mean must have a row for each input and 1 or {count} columns; it has shape {values.shape}"
            )
        return np.broadcast_to(values, (len(X), count))

    def _per_output(self, values: Array) -> Any:
        """Drop the last axis, the outputs', if y was a vector."""
        return values[..., 0][()] if self.observations_.y.ndim == 1 else values

    def _by_latent(self, values: Array, axes: int = 1) -> Array:
        """Split the leading axes over `_latent_rows` into (point, latent function)."""
        if not (count := self.observations_.n_latent):
            return values
        split = values.reshape(*(count, len(values) // count) * axes, *values.shape[axes:])
        return split.swapaxes(0, 1) if axes == 1 else split.swapaxes(0, 1).swapaxes(2, 3)

    def _inputs(self, X: ArrayLike) -> tuple[Array, Array]:
        """Checked rows for the posterior's kernel, and the prior mean on them."""
        self._placed_posterior()
        rows = np.ascontiguousarray(
            self._test_rows(X if self.observations_.operator is None else _as_grid(X)), np.float64
        )
        if self._precomputed:
            raise InputError("variances need k(x, x) at the new inputs, which a precomputed kernel does not give")
        return self._latent_rows(rows), self._prior_mean(rows)

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False, include_noise: bool = False
    ) -> Any:
        """The posterior mean, and with it the standard deviation or the full covariance.

        These describe the function. With `include_noise` they describe a new observation, by adding
        `noise_variance_`; errors that were given to `fit` belong to those measurements, and are not added.
        With several latent functions, each has a column.
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        check_is_fitted(self)
        return self._predict(self._posterior, X, return_std, return_cov, include_noise)

    def _predict(self, posterior: Posterior, X: ArrayLike, std: bool, cov: bool, include_noise: bool) -> Any:
        if not (std or cov):
            if self._precomputed:
                kernel, rows = self._test_data(X, "float64")
                prior_mean = self._prior_mean(rows)
            else:
                kernel, (rows, prior_mean) = posterior.kernel, self._inputs(X)
                checked_diag(kernel, rows)
            weights = self.dual_coef_ if posterior is self._posterior else posterior.weights()
            mean = self._product(kernel, rows, posterior.likelihood.X, weights, "float64")
            return self._by_latent(self._per_output(prior_mean + mean))
        rows, prior_mean = self._inputs(X)
        noise = include_noise * posterior.noise_variance * self._noise_shares()
        if std:
            mean, variance = posterior.moments(rows)
            spread = self._by_latent(self._per_output(np.sqrt(variance + noise)))
        else:
            mean, covariance = posterior.joint(rows)
            covariance[np.diag_indices(len(rows))] += noise
            spread = self._by_latent(self._per_output(covariance), axes=2)
        return self._by_latent(self._per_output(prior_mean + mean)), spread

    def predict_linear(
        self, grid: ArrayLike, operator: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """The posterior of operator f(grid), such as an integral. The operator is shaped as in `fit_linear`."""
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        rows, prior_mean = self._inputs(_as_grid(grid))
        count = self.observations_.n_latent or 1
        table, _ = as_operator("operator", operator, len(rows) // count, count)
        mean, covariance = self._posterior.joint(rows, table)
        mean = self._per_output(table @ prior_mean + mean)
        if return_std:
            return mean, self._per_output(np.sqrt(np.einsum("iik->ik", covariance)))
        return (mean, self._per_output(covariance)) if return_cov else mean

    def leave_one_out(self) -> tuple[Array, Array]:
        """The mean and standard deviation of each training observation, noise included, given all the others.

        The hyperparameters, and the units that `normalize_y` chose, stay as fitted.
        """
        errors, variances = self._placed_posterior().leave_one_out()
        return self.observations_.y - self._per_output(errors), self._per_output(np.sqrt(variances))

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0, include_noise: bool = False) -> Array:
        """Draws from the posterior, in the shape of `predict`'s mean with a last axis for the draws."""
        check_integer("n_samples", n_samples, 1)
        rows, prior_mean = self._inputs(X)
        mean, covariance = self._posterior.joint(rows)
        covariance[np.diag_indices(len(rows))] += include_noise * self._posterior.noise_variance * self._noise_shares()
        return self._shaped(gaussian_draws(prior_mean + mean, covariance, n_samples, check_random_state(random_state)))

    def sample_prior(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draws from the prior: with the fitted hyperparameters, units and constraints, or before a fit as given."""
        check_integer("n_samples", n_samples, 1)
        random = check_random_state(random_state)
        if self.__sklearn_is_fitted__():
            rows, prior_mean = self._inputs(X)
            mean, covariance = self._posterior.joint(rows, data=False)
            return self._shaped(gaussian_draws(prior_mean + mean, covariance, n_samples, random))
        rows, several = as_rows("X", X).astype(np.float64), isinstance(self.kernel, list | tuple)
        parts = self.kernel if several else [self._default_kernel(rows) if self.kernel is None else self.kernel]
        for part in parts:
            check_kernel("kernel", part)
        covariance = np.stack([part(rows, memory_limit=self.memory_limit) for part in parts], axis=2)
        draws = gaussian_draws(self._mean_values(rows, len(parts)), covariance, n_samples, random)
        return draws if several else draws[:, 0]

    def _shaped(self, draws: Array) -> Array:
        return self._by_latent(draws[:, 0] if self.observations_.y.ndim == 1 else draws)

    def _check_state(self) -> None:
        data = self.observations_ = self.observations_.checked(self._n_train)
        kernel = Independent(self._loaded_kernel()) if data.n_latent else self._loaded_kernel()
        self._check_arrays(kernel, len(self.X_train_) * (data.n_latent or 1))
        if not self.y_mean_.shape == self.y_scale_.shape == self.dual_coef_.shape[1:] == (data.y[0].size,):
            raise InputError("the units do not match the outputs")
        if not np.allclose(
            self._prior_mean(self.X_train_),
            self.prior_mean_[vars(self).get("landmarks_", slice(None))],
            rtol=1e-6,
            atol=1e-9 * self.y_scale_.min(),
        ):
            raise MissingCodeError("this is not the prior mean that the model was fitted with")
        self._restore_posterior(self._likelihood(data), kernel)


def _is_pinned(kernel: Kernel) -> bool:
    return isinstance(kernel, Envelope | Brownian) or any(map(_is_pinned, subkernels(kernel).values()))


def _as_grid(grid: ArrayLike) -> Any:
    return np.reshape(grid, (-1, 1)) if np.ndim(grid) == 1 else grid
