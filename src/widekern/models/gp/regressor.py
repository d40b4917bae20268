"""Gaussian process regression."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.kernels.base import check_kernel
from widekern.kernels.coregional import has_outputs
from widekern.kernels.independent import Independent
from widekern.models.copies import find_copies
from widekern.models.gp import checks, measurements
from widekern.models.gp.base import as_list
from widekern.models.gp.designs import regression, storage
from widekern.models.gp.designs.design import GAUSSIAN, Design
from widekern.models.gp.designs.fitted_mean import LinearisedMean, ParametricMean, Polynomial
from widekern.models.gp.inference.selection import LINEAR_TIME, is_series_or_map
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.observations import Observations
from widekern.models.gp.predictions import RegressionPredictions, as_grid
from widekern.models.gp.protocols import Inference, Solution
from widekern.models.gp.search import default, fitting

_MOST_ROUNDS = 30
_SAVED_FIGURES: dict[str, Any] = {
    "noise_variance_": int | float | np.ndarray,
    "chi2_per_point_": int | float | np.ndarray,
    "systematic_shifts_": np.ndarray,
    "systematic_shifts_std_": np.ndarray,
}


class GPRegressor(RegressorMixin, RegressionPredictions):
    """Gaussian process regression, with hyperparameters that maximise the marginal likelihood.

    With `kernels.NTK` the mean is that of an infinite ensemble of trained networks, but the variance is not the
    ensemble's: `widekern.analysis.trained_ensemble` gives that.

    Parameters
    ----------
    kernel : Kernel, list of Kernel, "precomputed" or None, default=None
        The prior covariance. None is a constant times Matern 5/2 with a length scale for each feature. On a
        large series or map, None leaves the smoothness, a second scale and a trend to the likelihood. A kernel of
        your own has no amplitude unless you write `1.0 * kernel`. A list has one for each latent function of
        `fit_linear`.
    noise_variance : float or "auto", default="auto"
        The variance of the noise in the units of y squared, added to any errors that `fit` is given. Like a kernel's
        numbers, a number is a starting value unless it is `fixed`. "auto" starts from the data, or is 0 if errors are
        given.
    mean : float, callable, one of `widekern.means` or None, default=None
        The prior mean: a number, a function of X as an array, or a mean whose parameters are fitted. None is the
        mean of y, except that it is 0 without `normalize_y`, under an operator, with correlated errors, and with an
        `Envelope` or `Brownian` kernel.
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
    likelihood : {"gaussian", "student-t", "poisson", "heteroscedastic"}, default="gaussian"
        How measurements scatter about the function. "student-t" has heavy tails, and so ignores outliers. "poisson"
        is for counts, and makes the function the logarithm of their rate. "heteroscedastic" is Gaussian noise whose
        size varies smoothly with the inputs.
    solver : {"auto", "cholesky", "state-space", "vecchia", "iterative", "low-rank"}, default="auto"
        "cholesky" is exact. "iterative" has exact means, and variances and a likelihood whose errors `report_` gives.
        "low-rank" approximates the kernel. "state-space" is exact and linear in time, for one input and sums and
        products of half-integer `Matern`, `SHO` and `Brownian` kernels. "vecchia" conditions each row on its
        neighbours. "auto" takes those two for series beyond 1,000 rows and for two or three inputs beyond 5,000, if
        the kernel suits them. Otherwise it is Cholesky up to 16,000 rows if that fits in memory, and iterative up to
        200,000; beyond that it is low-rank, with a warning.
    n_landmarks : int or "auto", default="auto"
        The rank of the low-rank solver, which a number selects. "auto" is 2,000, or what memory allows.
    n_neighbours : int or "auto", default="auto"
        The number of earlier rows on which the Vecchia solver conditions each row. More are slower and more exact.
    search_rows : int or "auto", default="auto"
        How many rows the hyperparameters are fitted on. "auto" is all of them up to 5,000 rows, if `solver` is
        "cholesky", and under the state-space and Vecchia solvers. Otherwise it is 2,500, of which half are random and
        half lie in neighbourhoods.
    cache : str, path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client, default=None
        A cluster whose workers compute the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where kernels are computed and factorised.
    lonlat : bool, or pair of int or str, default=False
        The positions or the names of a longitude and a latitude in degrees, or True if they are the first two inputs.
        The default kernel then measures distance on the globe, in kilometres. A kernel of your own does so inside
        `kernels.LonLat`.

    Attributes
    ----------
    kernel_ : Kernel or list of Kernel
        The kernel with its fitted hyperparameters.
    noise_variance_ : float or ndarray of shape (n_outputs,)
        The fitted noise variance, in the units of y squared. It is the square of the scale for Student-t noise, the
        typical variance for heteroscedastic noise, and 0 for counts.
    mean_parameters_, mean_parameters_std_ : dict
        The posterior mean and standard deviation of each parameter of a fitted mean. Otherwise they are empty.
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
        The weights of the kernels on `X_train_` whose sum, added to the prior mean, is the posterior mean. The
        Vecchia solver predicts from neighbours instead, so its sum is only near that mean.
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
        mean: Callable[[Array], ArrayLike] | ParametricMean | float | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Sequence[str] = (),
        optimize: bool = True,
        normalize_y: bool = True,
        n_restarts: int = 0,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        *,
        likelihood: str = "gaussian",
        solver: str = "auto",
        n_landmarks: int | str = "auto",
        n_neighbours: int | str = "auto",
        search_rows: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
        lonlat: bool | Sequence[int | str] = False,
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.mean = mean
        self.priors = priors
        self.fixed = fixed
        self.optimize = optimize
        self.normalize_y = normalize_y
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.likelihood = likelihood
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.n_neighbours = n_neighbours
        self.search_rows = search_rows
        self.cache = cache
        self.client = client
        self.device = device
        self.lonlat = lonlat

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
        *,
        exposure: ArrayLike | None = None,
        y_gradient: ArrayLike | None = None,
        y_gradient_std: ArrayLike | None = None,
    ) -> Self:
        """Fit to measurements of the function.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs, or the Gram matrix for a precomputed kernel.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The measurements. With a `Coregional` kernel, NaN marks an output that was not measured.
        y_std : float or array-like, default=None
            Each measurement's independent error.
        systematics : array-like of shape (n_samples, n_systematics), default=None
            A column for each fully correlated, signed error, in the units of y.
        relative_systematics : array-like of shape (n_samples, n_systematics), default=None
            The correlated errors that multiply the function, as fractions. They are scaled by the fitted curve and
            iterated (the t0 method), since scaling them by the data biases the fit low.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a Poisson likelihood, the time, area or population of each count. None is 1.
        y_gradient : array-like of shape (n_samples, n_features), default=None
            Measured derivatives of the function, with NaN where there is none.
        y_gradient_std : float or array-like, default=None
            Their errors. If there are none, a noise variance is fitted for the derivative by each input.

        Returns
        -------
        self : GPRegressor
            The fitted model.
        """
        correlated = isinstance(self.kernel, Kernel) and has_outputs(self.kernel)
        if correlated:  # scikit-learn's checks of y do not allow its gaps
            rows, targets = self._training_rows(X), y
        else:
            rows, targets = self._training_rows(X, y, multi_output=True, y_numeric=True)
        observations = Observations.of(
            len(rows),
            y=targets,
            y_std=y_std,
            systematics=systematics,
            relative_systematics=relative_systematics,
            exposure=exposure,
            y_gradient=y_gradient,
            y_gradient_std=y_gradient_std,
            correlated_outputs=correlated,
        )
        if observations.y_gradient is not None and observations.y_gradient.shape[1:] != rows.shape[1:]:
            raise InputError(
                f"y_gradient must have the shape of X, {rows.shape}, but has {observations.y_gradient.shape}"
            )
        return self._fit(self._fitting_kernel(rows, keep=False), observations)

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
        rows = self._training_rows(as_grid(grid))
        n_kernels = len(self.kernel) if isinstance(self.kernel, list | tuple) else None
        if n_kernels is None:
            kernel = self._fitting_kernel(rows, keep=False)
        else:
            kernel = clone(list(self.kernel), safe=False)
            check_kernel("kernel", Independent(kernel))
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
            correlated_outputs=n_kernels is None and has_outputs(kernel),
        )
        if observations.n_latent and (self._precomputed or observations.operator is None):
            raise InputError("several latent functions need kernels, and an operator of shape (rows, functions, grid)")
        return self._fit(kernel, observations)

    def _default_kernel(self, X: Array, nu: float = 2.5) -> Kernel:
        return fitting.default_kernel(X, nu, self._lonlat_columns(X))

    def _lonlat_columns(self, X: Array) -> list[int]:
        return fitting.lonlat_columns(self.lonlat, X, list(getattr(self, "feature_names_in_", ())))

    def _fit(self, kernel: Any, observations: Observations) -> Self:
        mean = self.mean if callable(self.mean) else copy.copy(self.mean)
        self._remember_settings(mean=mean, likelihood=self.likelihood)
        if self._lonlat_columns(self.X_train_):
            if self.kernel is not None:
                raise InputError("`lonlat` is for the default kernel. Put a kernel of your own inside kernels.LonLat.")
            self.given_["kernel"] = kernel
        design = self._new_design(observations, kernel, mean)
        resources, copies = self._resources(), None
        if observations.operator is None and design.layout.n_tags is None and not self._precomputed:
            copies = find_copies(design.X, observations.y)
            if self.optimize and NOISE not in as_list(self.fixed):
                design = regression.with_copies_merged(design, copies, resources.budget)

        inference, start = self._chosen_inference(design, kernel, is_default=self.kernel is None), None
        if self._leaves_the_model_open(design, inference):
            design, kernel, start = self._choose_model(design, kernel, inference)
        fit = self._fit_round(design, kernel, inference, start)
        for _ in range(_MOST_ROUNDS):
            if (following := regression.refined(fit.design, fit.solution, resources)) is None:
                break
            fit = self._fit_round(following, kernel, inference, fit.hyperparameters.values)
        else:
            message = f"the t0 iteration did not settle in {_MOST_ROUNDS} rounds"
            if observations.relative_systematics is None:
                message = "the mean's parameters did not settle, so the data may not determine them all. Try fewer."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._adopt(fit, checks.check_fit(fit.solution, fit.design, copies, self._remedies(fit), fit.fitted_names))
        self._describe(fit.solution)
        return self

    def _new_design(self, observations: Observations, kernel: Any, mean: Any) -> Design:
        return regression.regression_design(
            self.X_train_,
            observations,
            kernel,
            likelihood=self.likelihood,
            mean=mean,
            noise=self.noise_variance,
            normalize=self.normalize_y,
        )

    def _leaves_the_model_open(self, design: Design, inference: Inference) -> bool:
        """Tell whether this is a large series or map, and no setting relies on the default kernel's usual form."""
        if not (self.kernel is None and self.optimize and self.search_rows == "auto"):
            return False
        names = [*as_list(self.fixed), *as_list(self.priors)]
        return (
            getattr(inference, "name", None) in LINEAR_TIME
            and is_series_or_map(len(design.X), design.X[0].size)
            and not any(str(name).startswith("kernel") for name in names)
        )

    def _choose_model(self, design: Design, kernel: Kernel, inference: Inference) -> default.Choice:
        """Choose the kernel, and a trend unless the mean was given. From then on, they count as given."""
        X, designs = design.X, [design]
        lonlat = self._lonlat_columns(X)
        # A trend in longitude would break where that wraps around.
        trend = Polynomial(columns=tuple(k for k in range(X.shape[1]) if k != lonlat[0]) if lonlat else None)
        if self.mean is None and self.normalize_y and design.observations.y[0].size == 1:
            designs.append(replace(self._new_design(design.observations, kernel, trend), merged=design.merged))
        marginals = {own: inference.objective(*own.data_and_likelihood(), self._resources()) for own in designs}
        self.given_["kernel"] = kernel
        kernel_of = partial(self._default_kernel, X)
        choice = default.choose_model(marginals, self._search_inputs, kernel_of, self._search_settings())
        self.given_["kernel"] = choice.kernel
        if choice.design is not design:
            self.given_["mean"] = trend
        return choice

    def _describe(self, solution: Solution) -> None:
        """Set the attributes that only a regression has."""
        design, resources = self._design, self._resources()
        like_y = design.layout.observations.like_y
        noise = self.hyperparameters_.get(NOISE, 0.0)
        shared = self.given_[NOISE] != "auto" or design.observations.correlated_outputs
        self.noise_variance_ = noise if shared else like_y(noise * design.noise_shares)
        self.chi2_per_point_ = like_y(measurements.chi2_per_point(solution, resources))
        self.systematic_shifts_, self.systematic_shifts_std_ = map(
            like_y, measurements.systematic_shifts(solution, resources)
        )
        self.mean_parameters_: dict[str, float] = {}
        self.mean_parameters_std_: dict[str, float] = {}
        if isinstance(design.mean, LinearisedMean):
            moves = regression.mean_posterior(design, solution.posterior, resources)
            self.mean_parameters_, self.mean_parameters_std_ = design.mean.report(*moves)

    def update(
        self,
        X: ArrayLike,
        y: ArrayLike,
        y_std: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        y_gradient: ArrayLike | None = None,
        y_gradient_std: ArrayLike | None = None,
    ) -> Self:
        """Add measurements, keeping the hyperparameters, the prior mean and the units as they were fitted.

        With Gaussian noise and the Cholesky solver this extends the factorisation, in O(n^2) for each new row.
        Otherwise it conditions on all the rows again. The checks of the fit are not repeated, and leave `report_`.

        Parameters
        ----------
        X : array-like of shape (n_new, ...)
            The new inputs.
        y : array-like of shape (n_new,) or (n_new, n_outputs)
            The new measurements.
        y_std : float or array-like, default=None
            Their errors, which are needed if `fit` was given any.
        exposure : float or array-like of shape (n_new,), default=None
            Under a Poisson likelihood, the exposure of each count. None is 1.
        y_gradient : array-like of shape (n_new, n_features), default=None
            Measured derivatives, if `fit` was given any.
        y_gradient_std : float or array-like, default=None
            Their errors, if `fit` was given any.

        Returns
        -------
        self : GPRegressor
            The updated model.
        """
        rows = self._checked_rows(X)
        if self._precomputed:
            raise InputError("a model with a precomputed kernel cannot be updated; fit again")
        observations = Observations.of(
            len(rows),
            y=y,
            y_std=y_std,
            exposure=exposure,
            y_gradient=y_gradient,
            y_gradient_std=y_gradient_std,
            correlated_outputs=self.observations_.correlated_outputs,
        )
        self._check_rows_kept()
        self._describe(self._condition_again(regression.with_more_rows(self._design, rows, observations)))
        return self

    def __save_state__(self) -> State:
        check_is_fitted(self)
        names = *_SAVED_FIGURES, "mean_parameters_", "mean_parameters_std_"
        return self._saved_state(
            **{name: getattr(self, name) for name in names}, **storage.design_entries(self._design)
        )

    def __load_state__(self, state: State) -> None:
        self._load_shared_state(state)
        if state.version == 1:
            self.given_ |= {"mean": self.mean, "likelihood": GAUSSIAN}
        for name, kind in _SAVED_FIGURES.items():
            setattr(self, name, state.take(name, kind))
        self.mean_parameters_ = state.take("mean_parameters_", dict, {})
        self.mean_parameters_std_ = state.take("mean_parameters_std_", dict, {})
        landmarks = getattr(self, "landmarks_", None)
        self._restore(storage.read_design(state, self.X_train_, self._n_train, landmarks, self.given_), state)


def _as_pair(constraints: Any) -> tuple[Any, Any]:
    if constraints is None:
        return None, None
    if not isinstance(constraints, tuple | list) or len(constraints) != 2 or any(part is None for part in constraints):
        raise InputError("constraints must be a pair (B, c), for B f(grid) = c")
    return constraints[0], constraints[1]
