"""What the Gaussian process estimators share."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Constant, Kernel, Matern, Scaled
from widekern.kernels.algebra import Product
from widekern.kernels.classic import spreads
from widekern.kernels.gradients import Guess, nested
from widekern.kernels.independent import Independent
from widekern.kernels.operations import (
    checked_diag,
    hyperparameter_values,
    suggested_priors,
)
from widekern.kernels.precomputed import Precomputed
from widekern.models.base import KernelModel
from widekern.models.gp import search, sizing
from widekern.models.gp.iterative import IterativePosterior
from widekern.models.gp.likelihood import NOISE, Likelihood
from widekern.models.gp.low_rank import ROWS_NOT_KEPT, LowRankPosterior
from widekern.models.gp.posterior import Posterior
from widekern.models.gp.priors import Space
from widekern.solvers.low_rank import landmark_count

MOST_LENGTH_SCALES = 32
_NOISE_SHARE, _NOISE_SPREAD = 0.01, 3.0
_POSTERIORS = {kind.solver: kind for kind in (Posterior, IterativePosterior, LowRankPosterior)}


class GaussianProcess(KernelModel):
    """A model whose hyperparameters maximise a Gaussian marginal likelihood."""

    _state = (*KernelModel._state, "log_marginal_likelihood_", "log_prior_", "hyperparameters_", "priors_", "given_")
    _occasional_state = ("landmarks_", "n_seen_", "triangles_")

    priors: Mapping[str, Any] | None
    fixed: Sequence[str]
    noise_variance: float | str
    optimize: bool
    n_restarts: int
    random_state: Any
    solver: str
    n_landmarks: int | str
    search_rows: int | str
    hyperparameters_: dict[str, Any]
    _posterior: Posterior

    def _default_kernel(self, X: Array) -> Kernel:
        """Matern 5/2 times a constant. It has a length scale for each feature, unless there are too many to fit."""
        features = X[0].size
        each = spreads(X, np.ones(features))
        if features <= MOST_LENGTH_SCALES:
            return Product(Constant(), Matern(each * features**0.5))
        if X.ndim > 2:
            return Product(Constant(), Matern(spreads(X, 1.0) * features**0.5))
        return Product(Constant(), Scaled(Matern(features**0.5), each))

    def _remember(self) -> None:
        """Keep the settings that define the prior as they are now, since the evidence may be asked for much later."""
        if self.noise_variance != "auto":
            check_positive('noise_variance, unless it is "auto",', self.noise_variance, zero=True)
        self.given_ = {name: copy.deepcopy(getattr(self, name)) for name in ("kernel", NOISE, "priors", "fixed")}

    @abstractmethod
    def _likelihood_for(self, t0: Array | None) -> tuple[Likelihood, float | None]:
        """That of the training data, with multiplicative systematics scaled by t0; and the noise to start from."""

    def _hyperparameter_objective(self, t0: Array | None) -> search.Objective:
        """The objective that `fit` maximised, with this t0. Default priors depend on the kernel as it was given."""
        self._check_rows_kept()
        kernel, given = self._posterior.kernel, self.given_["kernel"]
        if not self._precomputed:
            given = self._default_kernel(self.X_train_) if given is None else given
            kernel = Independent(given) if isinstance(kernel, Independent) else given
        likelihood, noise = self._likelihood_for(t0)
        likelihood.check_size()
        return self._objective(likelihood, kernel, noise)

    def _objective(self, likelihood: Likelihood, kernel: Kernel, noise: float | None) -> search.Objective:
        """The likelihood over this model's free hyperparameters. A noise of None starts from the data."""
        checked_diag(kernel, likelihood.X)
        rows, operator = likelihood.rows, likelihood.operator
        size = float(np.mean(likelihood.residuals[rows] ** 2)) or 1.0
        gain = 1.0 if operator is None else float(np.mean(np.abs(operator[rows]).sum(axis=1) ** 2)) or 1.0
        guesses = nested("kernel", suggested_priors(kernel, likelihood.X, size / gain))
        if self.given_["kernel"] is None and "kernel__k2__kernel__length_scale" in guesses:
            del guesses["kernel__k2__length_scale"]  # in the default kernel, this one only standardises the features
        weight = float(np.mean([group.noise_weight for group in likelihood.groups]))
        guesses[NOISE] = Guess(_NOISE_SHARE * size / weight, _NOISE_SPREAD)
        given = nested("kernel", hyperparameter_values(kernel)) | {
            NOISE: guesses[NOISE].centre if noise is None else noise
        }
        space = Space(given, guesses, self.given_["priors"], self.given_["fixed"])
        if noise is None and NOISE not in (free.name for free in space.free):
            raise InputError('to fix noise_variance, give it as a number rather than "auto"')
        return search.Objective(likelihood, kernel, space)

    def _condition(self, kernel: Kernel, t0: Array | None, start: Mapping[str, Any] | None = None) -> Space:
        """Choose the hyperparameters, and set the posterior."""
        check_integer("n_restarts", self.n_restarts, 0)
        (likelihood, noise), random = self._likelihood_for(t0), check_random_state(self.random_state)
        solver = sizing.solver_for(self.solver, self.n_landmarks, likelihood)
        if solver == "low-rank":
            n, outputs = likelihood.residuals.shape
            landmark_count(self.n_landmarks, n, outputs, likelihood.budget, 1 + len(likelihood.groups))
        else:
            likelihood.X = self._keep_rows()
        if solver == "cholesky":
            likelihood.check_size()
        rows = sizing.searched_rows(self.search_rows, self.solver, likelihood, random)
        if rows is None:
            likelihood.X = np.ascontiguousarray(likelihood.X, np.float64)
        objective = self._objective(likelihood if rows is None else likelihood.subset(rows), kernel, noise)
        named, self._searched_rows = objective.space.given, None
        if self.optimize and objective.space.size:
            objective.likelihood.check_size()
            if rows is None:
                named = search.maximise(objective, self.n_restarts, random, start)
            else:
                named, self._searched_rows = search.maximise_on_sample(objective, self.n_restarts, random), len(rows)
        self.hyperparameters_ = named
        self._posterior = posterior = _POSTERIORS[solver](likelihood, *objective.settings(named))
        posterior.move_to(self._resources())
        if isinstance(posterior, IterativePosterior):
            posterior.solve()
        elif isinstance(posterior, LowRankPosterior):
            self.n_seen_ = len(likelihood.X)
            posterior.solve(self.n_landmarks, self._calibration_rows())
            self.X_train_, self.landmarks_, self.triangles_ = likelihood.X, posterior.landmarks, posterior.triangles
        return objective.space

    def _keep_rows(self) -> Array:
        """Make the training rows the model's own. Returns the kernel's inputs."""
        self.X_train_ = np.array(self.X_train_, np.float64, order="C")
        return self.X_train_

    def _calibration_rows(self) -> Array:
        """The rows whose leave-one-out predictions the fit needs."""
        return np.zeros(0, int)

    def _finish(self, space: Space) -> None:
        posterior = self._posterior
        self.log_marginal_likelihood_ = posterior.log_likelihood()
        self.log_prior_ = space.log_prior(self.hyperparameters_)
        self.priors_ = {free.name: free.describe() for free in space.free}
        self.dual_coef_, report = posterior.weights(), posterior.report()
        if self.optimize:
            search.warn_on_bounds(space, self.hyperparameters_)
        if (count := self.__dict__.pop("_searched_rows")) is not None:
            report.note_search(count)
        self.report_ = report

    def _placed_posterior(self) -> Posterior:
        """The posterior, under the memory limit and in the place that are set now."""
        check_is_fitted(self)
        self._posterior.move_to(self._resources())
        return self._posterior

    def _restore_posterior(self, likelihood: Likelihood, kernel: Kernel) -> None:
        """From a model file's attributes. Whatever else it needs is computed at its first use."""
        posterior = _POSTERIORS[self.report_.solver](likelihood, kernel, float(self.hyperparameters_[NOISE]))
        if isinstance(posterior, LowRankPosterior) != ("landmarks_" in vars(self)):
            raise InputError("the landmarks do not match the solver")
        if isinstance(posterior, LowRankPosterior):
            posterior.restore(self.triangles_, self.dual_coef_)
        elif isinstance(posterior, IterativePosterior):
            posterior.restore(self.dual_coef_, self.report_)
        self._posterior = posterior

    def _check_rows_kept(self) -> None:
        if isinstance(self._posterior, LowRankPosterior):
            raise InputError(ROWS_NOT_KEPT)

    def _without_feature_names(self) -> Self:
        """The same model, taking plain arrays without a warning."""
        model = copy.copy(self)
        model.__dict__.pop("feature_names_in_", None)
        return model

    def _loaded_kernel(self) -> Any:
        return Precomputed(np.zeros((0, 0))) if self._precomputed else self.kernel_

    def log_marginal_likelihood(
        self, hyperparameters: Mapping[str, Any] | None = None, eval_gradient: bool = False
    ) -> Any:
        """The log likelihood of the training data, with some of `hyperparameters_` changed.

        With `eval_gradient`, it also returns a dictionary of the derivatives by each hyperparameter.
        """
        check_is_fitted(self)
        self._check_rows_kept()
        named = self.hyperparameters_ | dict(hyperparameters or {})
        if unknown := named.keys() - self.hyperparameters_.keys():
            raise InputError(
                f"this model has no hyperparameter {min(unknown)!r}. It has: {', '.join(self.hyperparameters_)}"
            )
        check_positive(NOISE, named[NOISE], zero=True)
        likelihood, settings = self._posterior.likelihood, search.settings(self._posterior.kernel, named)
        return likelihood.value_and_gradient(*settings) if eval_gradient else likelihood.value(*settings)
