"""What the Gaussian process estimators share: the steps of a fit, and the state that a model file holds."""

from __future__ import annotations

import copy
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.kernels import Kernel, Scaled
from widekern.kernels.independent import Independent
from widekern.kernels.nesting import nested
from widekern.kernels.operations import hyperparameter_values, subkernels
from widekern.kernels.precomputed import Precomputed
from widekern.models.base import KernelModel
from widekern.models.copies import Copies
from widekern.models.diagnostics import Findings, Remedies
from widekern.models.gp import checks, fitting
from widekern.models.gp.data import TrainingData
from widekern.models.gp.likelihood import NOISE
from widekern.models.gp.low_rank import ROWS_NOT_KEPT
from widekern.models.gp.marginal import ExactMarginalLikelihood
from widekern.models.gp.objective import Objective, settings
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import Inference, Likelihood, Posterior, Process, Solution
from widekern.models.gp.selection import choose_inference, inference_for
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.registry import get_solver

STATE_VERSION = 2
"""Version 1 did not keep the prior mean or the pseudocount apart from the estimator's parameters."""


class Fit(NamedTuple):
    """One round of choosing hyperparameters and conditioning on the data."""

    inference: Inference
    hyperparameters: fitting.Hyperparameters
    solution: Solution


class GaussianProcess(KernelModel):
    """A model whose hyperparameters maximise a marginal likelihood.

    A subclass turns its targets into training data and a likelihood, and turns the posterior into predictions.
    """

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
    observations_: Observations
    _posterior: Posterior
    _merged: Copies | None = None
    """The groups of copied rows, if the posterior takes each group as one measurement."""

    def _default_kernel(self, X: Array) -> Kernel:
        return fitting.default_kernel(X)

    @abstractmethod
    def _data_and_likelihood(self, t0: Array | None) -> tuple[TrainingData, Likelihood]:
        """Return the training data and their likelihood, with any multiplicative errors scaled by the curve t0."""

    def _remember_settings(self, **others: Any) -> None:
        """Keep the settings that define the prior as they are now, so that changing them later changes no result."""
        if np.ndim(self.noise_variance):
            raise InputError("noise_variance must be one number. To give each row its own error, pass y_std to fit.")
        if self.noise_variance != "auto":
            check_positive('noise_variance, unless it is "auto",', self.noise_variance, zero=True)
        self.given_ = {name: copy.deepcopy(getattr(self, name)) for name in ("kernel", NOISE, "priors", "fixed")}
        self.given_ |= others

    def _fit_round(self, kernel: Kernel, t0: Array | None = None, previous: Fit | None = None) -> Fit:
        """Choose the hyperparameters, starting from those of a previous round if there is one, and condition."""
        resources = self._resources()
        data, likelihood = self._data_and_likelihood(t0)
        inference = choose_inference(self.solver, self.n_landmarks, data, likelihood, resources)
        inference.check(data, likelihood, resources)
        if inference.keeps_rows:  # until now they were the caller's own, and perhaps the mapping of a large file
            self.X_train_ = np.array(self.X_train_, np.float64, order="C")
            data, likelihood = self._data_and_likelihood(t0)
        search = fitting.SearchSettings(
            optimize=self.optimize,
            n_restarts=self.n_restarts,
            random=check_random_state(self.random_state),
            search_rows=self.search_rows,
            all_rows=self.solver == CholeskySolver.name,
        )
        marginal = inference.objective(data, likelihood, resources)
        start = None if previous is None else previous.hyperparameters.values
        chosen = fitting.fit_hyperparameters(marginal, kernel, self.given_, search, start)
        process = Process(data, likelihood, *settings(kernel, chosen.values))
        return Fit(inference, chosen, inference.condition(process, resources))

    def _remedies(self, fit: Fit) -> Remedies:
        """Return the advice to give if the checks find the fit to be poor."""
        given = self.given_
        was_fitted = bool(self.optimize and not given["fixed"])
        return checks.remedies_for(fit.solution, was_fitted=was_fitted, kernel_was_given=given["kernel"] is not None)

    def _adopt(self, fit: Fit, findings: Findings) -> None:
        """Set the fitted attributes from the last round and its checks, and give their warnings."""
        solution, chosen = fit.solution, fit.hyperparameters
        posterior, report = solution.posterior, solution.report
        fit.inference.warn(solution)
        if chosen.searched_rows is not None:
            report.note_search(chosen.searched_rows)
        report.update(findings.figures)
        for warning in findings.warnings:
            warnings.warn(warning, stacklevel=4)
        self.dual_coef_ = posterior.weights
        if solution.support_rows is not None:
            self.n_seen_ = len(self.X_train_)
            self.X_train_, self.landmarks_ = posterior.support, solution.support_rows
            if self._merged is not None:
                self.landmarks_, self._merged = self._merged.first[self.landmarks_], None
        elif self._merged is not None:
            self.dual_coef_ = np.zeros((len(self.X_train_), posterior.weights.shape[1]))
            self.dual_coef_[self._merged.first] = posterior.weights
        if not self._precomputed:
            kernel: Any = posterior.process.kernel
            self.kernel_: Any = kernel.parts if isinstance(kernel, Independent) else kernel
        self.hyperparameters_ = chosen.values
        self.log_marginal_likelihood_ = solution.log_likelihood
        self.log_prior_ = chosen.space.log_prior(chosen.values)
        self.priors_ = {free.name: free.describe() for free in chosen.space.free}
        self.report_ = report
        self._posterior = posterior

    def _marginal_likelihood(self, t0: Array | None) -> ExactMarginalLikelihood:
        """Return the exact marginal likelihood of all the training data."""
        check_is_fitted(self)
        if hasattr(self, "landmarks_"):
            raise InputError(ROWS_NOT_KEPT)
        marginal = ExactMarginalLikelihood(*self._data_and_likelihood(t0), self._resources())
        marginal.check_size()
        return marginal

    def _hyperparameter_objective(self, t0: Array | None) -> Objective:
        """Return the objective that `fit` maximised. Its default priors depend on the kernel as it was given."""
        marginal, kernel = self._marginal_likelihood(t0), self._posterior.process.kernel
        if not self._precomputed:
            given = self.given_["kernel"]
            if given is None:
                given = self._default_kernel(self.X_train_)
            kernel = Independent(given) if isinstance(kernel, Independent) else given
        return fitting.hyperparameter_objective(marginal, kernel, self.given_)

    def log_marginal_likelihood(
        self, hyperparameters: Mapping[str, Any] | None = None, eval_gradient: bool = False
    ) -> Any:
        """Evaluate the exact log marginal likelihood of the training data.

        Parameters
        ----------
        hyperparameters : dict, default=None
            Values that replace some of those in `hyperparameters_`.
        eval_gradient : bool, default=False
            Whether to return the gradient too.

        Returns
        -------
        value : float
            The log likelihood, as a total over the data and in the units of y.
        gradient : dict
            The derivative by each hyperparameter, under its name. Only returned with `eval_gradient`.
        """
        check_is_fitted(self)
        marginal = self._marginal_likelihood(self.observations_.t0)
        values = self.hyperparameters_ | dict(hyperparameters or {})
        if unknown := values.keys() - self.hyperparameters_.keys():
            raise InputError(
                f"this model has no hyperparameter {min(unknown)!r}. It has: {', '.join(self.hyperparameters_)}"
            )
        chosen = settings(self._posterior.process.kernel, values)
        return marginal.value_and_gradient(*chosen) if eval_gradient else marginal.value(*chosen)

    def _saved_state(self, **own_entries: Any) -> State:
        """Return the state that all Gaussian processes have, together with a subclass's own entries."""
        check_is_fitted(self)
        names = "log_marginal_likelihood_", "log_prior_", "hyperparameters_", "priors_", "given_"
        entries = self._common_state() | {name: getattr(self, name) for name in names}
        return State(STATE_VERSION, entries | own_entries | self._posterior.saved_entries())

    def _load_shared_state(self, state: State) -> None:
        """Read the entries that all Gaussian processes have."""
        state.check_version(STATE_VERSION)
        self._load_common_state(state)
        self.log_marginal_likelihood_ = state.take("log_marginal_likelihood_", int | float)
        self.log_prior_ = state.take("log_prior_", int | float)
        self.hyperparameters_ = state.take("hyperparameters_", dict)
        self.priors_ = state.take("priors_", dict)
        self.given_ = state.take("given_", dict)
        if state.version == 1 and self.given_["kernel"] is None:
            self.given_ |= _as_if_named(self.kernel_, self.given_["fixed"])

    def _restore_posterior(self, state: State, t0: Array | None, n_latent: int | None = None) -> None:
        """Rebuild the posterior, once every other entry has been read."""
        kernel: Any = Precomputed(np.zeros((0, 0))) if self._precomputed else self.kernel_
        kernel = Independent(kernel) if n_latent else kernel
        self._check_arrays(kernel, len(self.X_train_) * (n_latent or 1))
        # A kernel may have more hyperparameters than it had when the file was written.
        self.hyperparameters_ = nested("kernel", hyperparameter_values(kernel)) | self.hyperparameters_
        inference = inference_for(get_solver(self.report_.solver), self.n_landmarks)
        if inference.keeps_rows == hasattr(self, "landmarks_"):
            raise InputError("the landmarks do not match the solver")
        process = Process(*self._data_and_likelihood(t0), kernel, settings(kernel, self.hyperparameters_)[1])
        if self.dual_coef_.shape[1:] != (sum(len(noise.outputs) for noise in process.noises),):
            raise InputError("the coefficients do not match the outputs")
        weights = self.dual_coef_ if self._merged is None else self.dual_coef_[self._merged.first]
        self._posterior = inference.restore(process, weights, self.report_, state)


def _as_if_named(fitted: Any, fixed: Any) -> dict[str, Any]:
    """Return the settings that spell out version 1's default kernel, so that its evidence stays what it was."""
    held = [fixed] if isinstance(fixed, str) else list(fixed or ())
    if isinstance(subkernels(fitted)["k2"], Scaled):  # with many features, these scales only standardised them
        held.append("kernel__k2__length_scale")
    return {"kernel": fitted, "fixed": held}
