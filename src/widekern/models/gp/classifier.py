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
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, tiles
from widekern.kernels import Kernel
from widekern.models.base import encode_labels
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.likelihood import NOISE, Likelihood
from widekern.models.gp.observations import Observations
from widekern.models.gp.posterior import Posterior
from widekern.models.gp.search import Objective

_DRAWS = 512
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
    log-rates is then calibrated on exact leave-one-out predictions.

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

    def _likelihood(self) -> Likelihood:
        check_positive("pseudocount", self.pseudocount)
        counts = self.pseudocount + (self.labels_[:, None] == np.arange(len(self.classes_)))
        variances = np.log1p(1 / counts)
        targets = np.log(counts) - variances / 2
        ones = np.ones(len(self.classes_))
        data, scale = Observations(targets, np.sqrt(variances)), (targets - targets.mean(axis=0)).std()
        return Likelihood(
            self.X_train_, data, targets.mean(axis=0), scale * ones, ones, memory.budget(self.memory_limit)
        )

    @property
    def observations_(self) -> Observations:
        """The transformed labels."""
        return self._posterior.likelihood.data

    def _objective_for(self, kernel: Kernel, t0: Array | None) -> Objective:
        noise = self.given_["noise_variance"]
        return self._objective(self._likelihood(), kernel, None if noise == "auto" else float(noise))

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        kernel, rows, targets = self._training_data(X, y)
        self.X_train_ = rows.astype(np.float64, copy=False)
        self.classes_, self.labels_ = encode_labels(targets)
        self._remember()
        objective = self._objective_for(kernel, None)
        self._condition(objective)
        self.kernel_ = self.kernel_ if self._precomputed else self._posterior.kernel
        self.sharpness_ = self._calibrated()
        self._finish(objective.space)
        return self

    def _calibrated(self) -> float:
        """The factor on the log-rates that best predicts each training label from the others."""
        data, (errors, variances) = self._posterior.likelihood.data, self._posterior.leave_one_out()
        assert data.y_std is not None
        means, stds = data.y - errors, np.sqrt(np.maximum(variances - data.y_std**2 - self.hyperparameters_[NOISE], 0))
        stds *= not self._precomputed  # as at new inputs

        def cost(log_factor: float) -> float:
            factor = math.exp(log_factor)
            right = _probabilities(factor * means, factor * stds)[np.arange(len(means)), self.labels_]
            return float(-np.log(np.maximum(right, 1e-12)).sum() + (log_factor / _SHARPNESS_SPREAD) ** 2 / 2)

        return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded", options={"xatol": 0.02}).x)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability. With a precomputed kernel it rests on the posterior mean alone."""
        kernel, rows = self._test_data(X, "float64")
        if self._precomputed:
            means = self._product(kernel, rows, self.X_train_, self.dual_coef_, "float64")
            variances = np.zeros_like(means)
        else:
            self._posterior.likelihood.budget = memory.budget(self.memory_limit)
            means, variances = self._posterior.moments(rows.astype(np.float64, copy=False))
        means += self._posterior.likelihood.data.y.mean(axis=0)
        return _probabilities(self.sharpness_ * means, self.sharpness_ * np.sqrt(variances))

    def predict(self, X: ArrayLike) -> Array:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _check_state(self) -> None:
        super()._check_state()
        check_positive("sharpness_", self.sharpness_)
        if self.labels_.shape != (len(self.X_train_),) or self.classes_.shape != self.dual_coef_.shape[1:]:
            raise InputError("the labels do not match the training rows")
        self._posterior = Posterior(self._likelihood(), self._loaded_kernel(), float(self.hyperparameters_[NOISE]))
