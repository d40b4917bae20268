"""Gaussian process regression."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_integer
from widekern._errors import InputError, MissingCodeError
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.kernels.base import as_rows, check_kernel
from widekern.kernels.independent import Independent
from widekern.models.copies import Copies, are_coincidences, find_copies
from widekern.models.gp import checks, measurements
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.data import TrainingData
from widekern.models.gp.likelihood import NOISE, GaussianLikelihood
from widekern.models.gp.observations import Observations
from widekern.models.gp.predictor import Predictor, gaussian_draws, latent_rows
from widekern.models.gp.prior_mean import PriorMean, default_offsets, given_values, output_scales
from widekern.models.gp.protocols import Likelihood

_SHARE_FOR_DISTINCT_ROWS = 0.1  # of the memory limit, since merging copies of rows makes a new array of the others


class GPRegressor(RegressorMixin, GaussianProcess):
    """Gaussian process regression, with hyperparameters that maximise the marginal likelihood.

    With `kernels.NTK` the mean is that of an infinite ensemble of trained networks, but the variance is not the
    ensemble's: `widekern.analysis.trained_ensemble` gives that.

    Parameters
    ----------
    kernel : Kernel, list of Kernel, "precomputed" or None, default=None
        The prior covariance. None is a constant times Matern 5/2 with a length scale for each feature. A kernel of
        your own has no amplitude unless you write `1.0 * kernel`. A list has one for each latent function of
        `fit_linear`.
    noise_variance : float or "auto", default="auto"
        The variance of the noise in the units of y squared, added to any errors that `fit` is given. Like a kernel's
        numbers, a number is a starting value unless it is `fixed`. "auto" starts from the data, or is 0 if errors are
        given.
    mean : float, callable or None, default=None
        The prior mean: a number, or a function of X as an array. None is the mean of y, except that it is 0 without
        `normalize_y`, under an operator, with correlated errors, and with an `Envelope` or `Brownian` kernel.
    priors : dict, default=None
        For any hyperparameter's name, a frozen SciPy distribution or a pair of bounds. A vector of length scales may
        instead be "pooled", which draws them towards each other as the default kernel's are.
    fixed : sequence of str, default=()
        The names of hyperparameters to leave as they are. "kernel" stands for all of the kernel's.
    optimize : bool, default=True
        Whether to fit the hyperparameters at all.
    normalize_y : bool, default=True
        Whether the kernel describes y in units of its spread about the prior mean.
    n_restarts : int, default=0
        The number of further searches, each from a random draw of the priors.
    random_state : int, RandomState or None, default=0
        The seed for those draws, and for the choice of `search_rows`.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB". None is most of the free memory.
    solver : {"auto", "cholesky", "iterative", "low-rank"}, default="auto"
        "cholesky" is exact. "iterative" has exact means, and variances and a likelihood whose errors `report_` gives.
        "low-rank" approximates the kernel. "auto" is Cholesky up to 16,000 rows if that fits in memory, and iterative
        up to 200,000; beyond that it is low-rank, with a warning.
    n_landmarks : int or "auto", default="auto"
        The rank of the low-rank solver, which a number selects. "auto" is 2,000, or what memory allows.
    search_rows : int or "auto", default="auto"
        How many rows the hyperparameters are fitted on. "auto" is all of them up to 5,000 rows or if `solver` is
        "cholesky", and otherwise 2,500, of which half are random and half lie in neighbourhoods.
    cache : str, path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client, default=None
        A cluster whose workers compute the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where kernels are computed and factorised.

    Attributes
    ----------
    kernel_ : Kernel or list of Kernel
        The kernel with its fitted hyperparameters.
    noise_variance_ : float or ndarray of shape (n_outputs,)
        The fitted noise variance, in the units of y squared.
    hyperparameters_ : dict
        The value of every hyperparameter, by name.
    priors_ : dict
        A description of the prior of each free hyperparameter.
    log_marginal_likelihood_ : float
        The log marginal likelihood, as a total over the data and in the units of y.
    log_prior_ : float
        The log density of the priors that were given as distributions.
    chi2_per_point_ : float or ndarray of shape (n_outputs,)
        Chi-squared per measurement about the posterior mean, under the full covariance of the noise.
    systematic_shifts_, systematic_shifts_std_ : ndarray of shape (n_systematics,)
        The posterior mean and standard deviation of each systematic in y = f + S shifts + noise, in units of its own
        size. The additive ones come first.
    y_mean_, y_scale_ : ndarray of shape (n_outputs,)
        The offset and the unit that `normalize_y` chose.
    prior_mean_ : ndarray of shape (n_samples, n_outputs)
        The prior mean at the training inputs.
    observations_ : Observations
        The targets with their errors, operator and constraints.
    X_train_ : ndarray
        The training inputs, or a low-rank model's landmarks.
    dual_coef_ : ndarray of shape (len(X_train_), n_outputs)
        The weights of the kernels on `X_train_` whose sum, added to the prior mean, is the posterior mean.
    report_ : dict
        How the solve ended, what was approximated, and the checks of the fit. Its entries are also attributes.
    n_features_in_ : int
        The number of features.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import GPRegressor
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 30)
    >>> mean, std = GPRegressor().fit(X, y).predict([[1.5], [9.0]], return_std=True)
    >>> print(f"{mean[0]:.1f}, and the error bar grows beyond the data: {std[1] > 5 * std[0]}")
    1.0, and the error bar grows beyond the data: True
    """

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

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs, or the Gram matrix for a precomputed kernel.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The measurements.
        y_std : float or array-like, default=None
            Each measurement's independent error.
        systematics : array-like of shape (n_samples, n_systematics), default=None
            A column for each fully correlated, signed error, in the units of y.
        relative_systematics : array-like of shape (n_samples, n_systematics), default=None
            The correlated errors that multiply the function, as fractions. They are scaled by the fitted curve and
            iterated (the t0 method), since scaling them by the data biases the fit low.

        Returns
        -------
        self : GPRegressor
            The fitted model.
        """
        rows, targets = self._training_rows(X, y, multi_output=True, y_numeric=True)
        kernel = self._fitting_kernel(rows, keep=False)
        observations = Observations.of(
            len(rows), y=targets, y_std=y_std, systematics=systematics, relative_systematics=relative_systematics
        )
        return self._fit(kernel, observations)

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
        """Fit to linear functionals of the function, y = operator f(grid) + noise.

        Parameters
        ----------
        grid : array-like of shape (n_grid,) or (n_grid, n_features)
            The inputs at which the operator reads the function.
        y : array-like of shape (n_data,) or (n_data, n_outputs)
            The measurements.
        operator : array-like of shape (n_data, n_grid) or (n_data, n_functions, n_grid), default=None
            What each measurement is a sum of. A middle axis describes several independent latent functions. None is
            the identity.
        covariance : array-like of shape (n_data, n_data), default=None
            The covariance of the noise. It adds to the other errors.
        constraints : pair of array-like, default=None
            A pair (B, c), which imposes B f(grid) = c exactly. B is shaped like the operator.
        y_std : float or array-like, default=None
            Each measurement's independent error.
        systematics : array-like of shape (n_data, n_systematics), default=None
            A column for each fully correlated, signed error, in the units of y.
        relative_systematics : array-like of shape (n_data, n_systematics), default=None
            The correlated errors that multiply the function, as fractions. They are treated as in `fit`.

        Returns
        -------
        self : GPRegressor
            The fitted model.
        """
        constraint_operator, constraint_values = _as_pair(constraints)
        rows = self._training_rows(_as_grid(grid))
        n_kernels = len(self.kernel) if isinstance(self.kernel, list | tuple) else None
        if n_kernels is None:
            kernel = self._fitting_kernel(rows, keep=False)
        else:
            kernel = Independent(clone(list(self.kernel), safe=False))
            check_kernel("kernel", kernel)
            self.X_train_ = rows
        observations = Observations.of(
            len(rows),
            y=y,
            y_std=y_std,
            covariance=covariance,
            systematics=systematics,
            relative_systematics=relative_systematics,
            operator=operator,
            constraint_operator=constraint_operator,
            constraint_values=constraint_values,
            n_latent=n_kernels,
        )
        if observations.n_latent and (self._precomputed or observations.operator is None):
            raise InputError("several latent functions need kernels, and an operator of shape (rows, functions, grid)")
        if observations.n_latent and n_kernels is None:
            kernel = Independent(kernel)
        return self._fit(kernel, observations)

    def _fit(self, kernel: Kernel, observations: Observations) -> Self:
        if callable(self.mean) and self._precomputed:
            raise InputError("a precomputed kernel has no inputs to give to a mean function")
        self._remember_settings(mean=self.mean if callable(self.mean) else copy.copy(self.mean))
        self.observations_ = observations
        has_inputs = observations.operator is None and not self._precomputed
        copies = find_copies(self.X_train_, observations.y) if has_inputs else None
        self._merged = copies if copies is not None and self._should_merge(copies) else None
        n_outputs = observations.y[0].size
        centred = self.normalize_y and self.mean is None
        self.y_mean_ = default_offsets(observations, kernel) if centred else np.zeros(n_outputs)
        self.prior_mean_ = self._prior_mean(self.X_train_)
        self.y_scale_ = output_scales(observations, self.prior_mean_) if self.normalize_y else np.ones(n_outputs)

        if observations.relative_systematics is None:
            fit = self._fit_round(kernel)
        else:
            fit = measurements.iterate_t0(
                partial(self._fit_round, kernel), lambda fit: measurements.fitted_values(fit.solution)
            )
        process = fit.solution.posterior.process
        self.observations_ = observations.with_t0(process.data.observations.t0)
        scatter = process.likelihood.scatter(process.parameters)
        self.noise_variance_ = observations.like_y(scatter) if self.noise_variance == "auto" else float(scatter[0])
        self.chi2_per_point_ = observations.like_y(measurements.chi2_per_point(fit.solution))
        shifts = measurements.systematic_shifts(fit.solution, self._resources())
        self.systematic_shifts_, self.systematic_shifts_std_ = map(observations.like_y, shifts)
        findings = checks.check_fit(fit.solution, self.X_train_, copies, self._remedies(fit))
        self._adopt(fit, findings)
        return self

    def _should_merge(self, copies: Copies) -> bool:
        """Tell whether to take copied rows as one, lest they convince the fit that there is no noise."""
        observations, fixed = self.observations_, self.fixed or ()
        fits_noise = self.optimize and self.noise_variance != 0 and NOISE not in np.atleast_1d(fixed)
        is_plain = not observations.has_errors and observations.constraint_operator is None
        fits_in_memory = 8 * self.X_train_.size < _SHARE_FOR_DISTINCT_ROWS * self._resources().budget
        if not (copies.count and fits_noise and is_plain and fits_in_memory):
            return False
        return not are_coincidences(copies, copies.totals(), self.X_train_, observations.y)

    @property
    def _prior_mean(self) -> PriorMean:
        return PriorMean(self.given_["mean"], self.y_mean_, self.observations_.n_latent or 1)

    def _data_and_likelihood(self, t0: Array | None) -> tuple[TrainingData, Likelihood]:
        observations, noise, scales = self.observations_.with_t0(t0), self.given_[NOISE], self.y_scale_
        data = TrainingData(latent_rows(self.X_train_, observations.n_latent), observations, self.prior_mean_, scales)
        if self._merged is not None:
            data = data.subset(self._merged.first)
            observations = data.observations
        if noise != "auto":  # a number is the same noise for every output
            return data, GaussianLikelihood(observations, scales, np.ones_like(scales), float(noise))
        shares = scales**2 / np.mean(scales**2)
        return data, GaussianLikelihood(observations, scales, shares, 0.0 if observations.has_errors else None)

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._posterior, self._prior_mean, self._resources())

    def _checked_rows(self, X: ArrayLike) -> Array:
        """Check new inputs. Under an operator they are points of a grid, which may be given as a vector."""
        check_is_fitted(self)
        return np.ascontiguousarray(self._test_rows(X if self.observations_.operator is None else _as_grid(X)), float)

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False, include_noise: bool = False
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

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The posterior mean. With several latent functions, each has a column.
        std : ndarray, shaped like the mean
            Only returned with `return_std`.
        cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_outputs)
            Only returned with `return_cov`.
        """
        return self._predictor().predict(self._checked_rows(X), return_std, return_cov, include_noise)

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
        return self._predictor().predict_linear(self._checked_rows(_as_grid(grid)), operator, return_std, return_cov)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Predict each training observation from all the others.

        The hyperparameters, and the units that `normalize_y` chose, stay as fitted. Copies of a row that the fit
        merged are left out together.

        Returns
        -------
        mean : ndarray, shaped like y
            The prediction of each observation.
        std : ndarray, shaped like y
            Its standard deviation, with the noise included.
        """
        check_is_fitted(self)
        given = self.observations_
        measured = np.arange(len(self._posterior.process.data.observations.y))
        errors, variances = self._posterior.leave_one_out(measured, self._resources())
        if self._merged is not None:
            errors, variances = errors[self._merged.group], variances[self._merged.group]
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
        draws = gaussian_draws(given_values(self.mean, rows, len(parts)), covariance, n_samples, random)
        return draws if several else draws[:, 0]

    def __save_state__(self) -> State:
        check_is_fitted(self)
        entries = {name: getattr(self, name) for name in _OWN_STATE}
        return self._saved_state(**entries, copies_merged=self._merged is not None)

    def __load_state__(self, state: State) -> None:
        self._load_shared_state(state)
        if state.version == 1:
            self.given_["mean"] = self.mean
        for name, kind in _OWN_STATE.items():
            setattr(self, name, state.take(name, kind))
        self.observations_ = self.observations_.checked(self._n_train)
        if not self.y_mean_.shape == self.y_scale_.shape == (self.observations_.y[0].size,):
            raise InputError("the units do not match the outputs")
        if state.take("copies_merged", bool, False):
            self._merged = find_copies(self.X_train_, self.observations_.y)
        self._restore_posterior(state, self.observations_.t0, self.observations_.n_latent)
        saved = self.prior_mean_[getattr(self, "landmarks_", slice(None))]
        if not np.allclose(self._prior_mean(self.X_train_), saved, rtol=1e-6, atol=1e-9 * self.y_scale_.min()):
            raise MissingCodeError("this is not the prior mean that the model was fitted with")


_OWN_STATE: dict[str, Any] = {
    "noise_variance_": int | float | np.ndarray,
    "chi2_per_point_": int | float | np.ndarray,
    "systematic_shifts_": np.ndarray,
    "systematic_shifts_std_": np.ndarray,
    "prior_mean_": np.ndarray,
    "y_mean_": np.ndarray,
    "y_scale_": np.ndarray,
    "observations_": Observations,
}


def _as_pair(constraints: Any) -> tuple[Any, Any]:
    if constraints is None:
        return None, None
    if not isinstance(constraints, tuple | list) or len(constraints) != 2 or any(part is None for part in constraints):
        raise InputError("constraints must be a pair (B, c), for B f(grid) = c")
    return constraints[0], constraints[1]


def _as_grid(grid: ArrayLike) -> Any:
    return np.reshape(grid, (-1, 1)) if np.ndim(grid) == 1 else grid
