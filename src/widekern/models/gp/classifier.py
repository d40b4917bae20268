"""Gaussian process classification, as regression on Dirichlet-transformed labels."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import minimize_scalar
from scipy.stats import qmc
from sklearn.base import ClassifierMixin

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.gram import tiles
from widekern.kernels import Kernel
from widekern.models.base import encode_labels
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.likelihood import NOISE, Likelihood
from widekern.models.gp.observations import Observations

_DRAWS = 512
_CALIBRATION_ROWS = 5000
_NUMBERS_AT_A_TIME = 2**20
_SHARPNESS_SPREAD = 0.7  # of the logarithm's prior, which keeps separable data from making it infinite


@cache
def _normal_draws(classes: int) -> Array:
    return special.ndtri(qmc.Sobol(classes, seed=0).random(_DRAWS).clip(1e-9, 1 - 1e-9))


def _probabilities(means: Array, stds: Array) -> Array:
    """The mean of the softmax of independent Gaussians, by quasi-Monte Carlo with fixed draws."""
    draws, out = _normal_draws(means.shape[1]), np.empty_like(means)
    for rows in tiles.split(len(means), max(_NUMBERS_AT_A_TIME // draws.size, 1)):
        out[rows] = special.softmax(means[rows, None] + stds[rows, None] * draws, axis=2).mean(axis=1)
    return out


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Multiclass classification with calibrated probabilities.

    Each label is an observation of a Dirichlet distribution, and so, approximately, of one Gaussian log-rate
    for each class with a known noise (Milios et al. 2018). That makes the fit a regression, in which the
    hyperparameter `noise_variance` adds the scatter of noisy labels. The scale of the
    log-rates is then calibrated on the leave-one-out predictions of up to 5,000 rows.

    Parameters
    ----------
    pseudocount : the Dirichlet prior's count for each class.
    noise_variance : the extra scatter of the log-rates.
    The others are `GPRegressor`'s.

    Attributes
    ----------
    classes_, kernel_, hyperparameters_, priors_, report_
    sharpness_ : the calibrated factor on the log-rates.
    log_marginal_likelihood_ : that of the transformed labels.
    """

    _state = (*GaussianProcess._state, "classes_", "labels_", "sharpness_")

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        pseudocount: float = 0.01,
        noise_variance: float | str = "auto",
        priors: Mapping[str, Any] | None = None,
        fixed: Sequence[str] = (),
        optimize: bool = True,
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
        self.kernel = kernel
        self.pseudocount = pseudocount
        self.noise_variance = noise_variance
        self.priors = priors
        self.fixed = fixed
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.search_rows = search_rows
        self.cache = cache
        self.client = client
        self.device = device

    def _likelihood(self) -> Likelihood:
        check_positive("pseudocount", self.pseudocount)
        counts = self.pseudocount + (self.labels_[:, None] == np.arange(len(self.classes_)))
        variances = np.log1p(1 / counts)
        targets = np.log(counts) - variances / 2
        ones = np.ones(len(self.classes_))
        data, scale = Observations(targets, np.sqrt(variances)), (targets - targets.mean(axis=0)).std()
        return Likelihood(self.X_train_, data, targets.mean(axis=0), scale * ones, ones, self._resources())

    @property
    def observations_(self) -> Observations:
        """The transformed labels."""
        return self._posterior.likelihood.data

    def _likelihood_for(self, t0: Array | None) -> tuple[Likelihood, float | None]:
        noise = self.given_["noise_variance"]
        return self._likelihood(), None if noise == "auto" else float(noise)

    def _calibration_rows(self) -> Array:
        return np.sort(np.random.default_rng(0).permutation(len(self.labels_))[:_CALIBRATION_ROWS])

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, targets = self._training_rows(X, y)
        kernel = self._fitting_kernel(rows, keep=False)
        self.classes_, self.labels_ = encode_labels(targets)
        self._remember()
        space = self._condition(kernel, None)
        self.kernel_ = self.kernel_ if self._precomputed else self._posterior.kernel
        self.sharpness_ = self._calibrated()
        self._finish(space)
        return self

    def _calibrated(self) -> float:
        """The factor on the log-rates that best predicts each training label from the others."""
        data, rows = self._posterior.likelihood.data, self._calibration_rows()
        errors, variances = self._posterior.leave_one_out(rows)
        assert data.y_std is not None
        means, stds = (
            data.y[rows] - errors,
            np.sqrt(np.maximum(variances - data.y_std[rows] ** 2 - self.hyperparameters_[NOISE], 0)),
        )
        stds *= not self._precomputed  # as at new inputs

        def cost(log_factor: float) -> float:
            factor = math.exp(log_factor)
            right = _probabilities(factor * means, factor * stds)[np.arange(len(means)), self.labels_[rows]]
            return float(-np.log(np.maximum(right, 1e-12)).sum() + (log_factor / _SHARPNESS_SPREAD) ** 2 / 2)

        return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded", options={"xatol": 0.02}).x)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability. With a precomputed kernel it rests on the posterior mean alone."""
        kernel, rows = self._test_data(X, "float64")
        if self._precomputed:
            means = self._product(kernel, rows, self.X_train_, self.dual_coef_, "float64")
            variances = np.zeros_like(means)
        else:
            means, variances = self._placed_posterior().moments(np.ascontiguousarray(rows, np.float64))
        means += self._posterior.likelihood.data.y.mean(axis=0)
        return _probabilities(self.sharpness_ * means, self.sharpness_ * np.sqrt(variances))

    def predict(self, X: ArrayLike) -> Array:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _check_state(self) -> None:
        super()._check_state()
        check_positive("sharpness_", self.sharpness_)
        if self.labels_.shape != (self._n_train,) or self.classes_.shape != self.dual_coef_.shape[1:]:
            raise InputError("the labels do not match the training rows")
        self._restore_posterior(self._likelihood(), self._loaded_kernel())
