"""What the Gaussian process estimators share: the steps of a fit, and the state that a model file holds."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.kernels import Kernel, Scaled
from widekern.kernels.coregional import sized_for
from widekern.kernels.named import nested_name, short_names
from widekern.kernels.nesting import nested
from widekern.kernels.operations import hyperparameter_values, subkernels
from widekern.kernels.precomputed import Precomputed
from widekern.models.base import KernelModel
from widekern.models.diagnostics import Findings, Remedies
from widekern.models.gp import checks
from widekern.models.gp.designs.design import Design
from widekern.models.gp.inference import selection
from widekern.models.gp.inference.dense import DenseInference, DensePosterior
from widekern.models.gp.inference.low_rank import ROWS_NOT_KEPT
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.likelihoods.varying_noise import NOISE_SHAPE, SHAPE_PRIOR
from widekern.models.gp.predictor import Predictor
from widekern.models.gp.protocols import Inference, LinearTimeMarginal, MarginalLikelihood, Posterior, Process, Solution
from widekern.models.gp.search import fitting
from widekern.models.gp.search.objective import Objective, hyperparameter_objective, settings
from widekern.models.gp.search.sampling import sample_rows
from widekern.models.gp.summary import Summary, summarise
from widekern.solvers.cholesky import CholeskySolver

STATE_VERSION = 2
"""Version 1 did not keep the prior mean, the likelihood or the pseudocount apart from the estimator's parameters."""


class Fit(NamedTuple):
    """One round of choosing hyperparameters and conditioning on the data."""

    design: Design
    inference: Inference
    solution: Solution
    hyperparameters: fitting.Hyperparameters
    fitted_names: Collection[str]
    """The hyperparameters that the search was free to move."""


class GaussianProcess(KernelModel):
    """A model whose hyperparameters maximise a marginal likelihood.

    A subclass turns its targets into a `Design`, and turns the posterior into predictions.
    """

    priors: Mapping[str, Any] | None
    fixed: Sequence[str]
    noise_variance: float | str
    optimize: bool
    n_restarts: int
    random_state: Any
    solver: str
    n_landmarks: int | str
    n_neighbours: int | str
    search_rows: int | str
    hyperparameters_: dict[str, Any]
    _design: Design
    _posterior: Posterior

    def _default_kernel(self, X: Array) -> Kernel:
        return fitting.default_kernel(X)

    def _remember_settings(self, **others: Any) -> None:
        """Keep the settings that define the prior as they are now, so that changing them later changes no result."""
        if np.ndim(self.noise_variance):
            raise InputError("noise_variance must be one number. To give each row its own error, pass y_std to fit.")
        if self.noise_variance != "auto":
            check_positive('noise_variance, unless it is "auto",', self.noise_variance, zero=True)
        self.given_ = {name: copy.deepcopy(getattr(self, name)) for name in ("kernel", NOISE, "priors", "fixed")}
        self.given_ |= {"optimize": bool(self.optimize)} | others

    def _search_inputs(self, design: Design, kernel: Any) -> tuple[Kernel, dict[str, Any]]:
        """Return the process's kernel, and the given settings with every hyperparameter under its nested name."""
        if design.observations.correlated_outputs:
            kernel = sized_for(kernel, design.observations.y.shape[1])
        kernel, given = design.process_kernel(kernel), dict(self.given_)
        if isinstance(given["fixed"], str | Collection):
            given["fixed"] = [_nested_to_fix(kernel, name) for name in as_list(given["fixed"])]
        if isinstance(given["priors"] or {}, Mapping):
            own = {} if design.noise_features is None else {NOISE_SHAPE: SHAPE_PRIOR}
            given["priors"] = own | {_nested(kernel, name): prior for name, prior in (given["priors"] or {}).items()}
        return kernel, given

    def _search_settings(self) -> fitting.SearchSettings:
        return fitting.SearchSettings(
            optimize=self.optimize,
            n_restarts=self.n_restarts,
            random=check_random_state(self.random_state),
            search_rows=self.search_rows,
            all_rows=self.solver == CholeskySolver.name,
        )

    def _chosen_inference(self, design: Design, kernel: Any, *, is_default: bool = False) -> Inference:
        """Return the inference method that `solver` asks for. `is_default` lets it suit the default regression."""
        sizes, kernel = selection.Sizes(self.n_landmarks, self.n_neighbours), self._search_inputs(design, kernel)[0]
        return selection.choose_inference(self.solver, sizes, design, kernel, self._resources(), is_default=is_default)

    def _fitted_inference(self, design: Design) -> Inference:
        """Return the inference method of the fit. A number of neighbours is the one that the fit used."""
        sizes = selection.Sizes(self.n_landmarks, self.report_.get("n_neighbours", "auto"))
        return selection.inference_of(self.report_.solver, sizes, design)

    def _fit_round(
        self, design: Design, kernel: Any, inference: Inference, start: Mapping[str, Any] | None = None
    ) -> Fit:
        """Choose the hyperparameters, by a climb from an earlier round's if those are given, and condition."""
        resources = self._resources()
        if inference.keeps_rows and design.X is self.X_train_:  # these are the caller's own, and perhaps a mapped file
            design = replace(design, X=np.array(design.X, np.float64, order="C"))
        data, likelihood = design.data_and_likelihood()
        kernel, given = self._search_inputs(design, kernel)
        chosen = fitting.fit_hyperparameters(
            inference.objective(data, likelihood, resources), kernel, given, self._search_settings(), start
        )
        process = Process(data, likelihood, *settings(kernel, chosen.values))
        fitted_names = [free.name for free in chosen.space.free] if self.optimize else []
        return Fit(design, inference, inference.condition(process, resources), chosen, fitted_names)

    def _condition_again(self, design: Design) -> Solution:
        """Condition the fitted process on a design with more rows, and adopt the result."""
        old, resources = self._posterior, self._resources()
        inference = self._fitted_inference(design)
        process = Process(*design.data_and_likelihood(), old.process.kernel, old.process.parameters)
        if isinstance(inference, DenseInference) and isinstance(old, DensePosterior) and design.layout.n_tags is None:
            solution = inference.extend(old, process, resources)
        else:
            solution = inference.condition(process, resources)
        inference.warn(solution)
        if "search_rows" in self.report_:
            solution.report.note_search(self.report_.search_rows)
        self._set_posterior(design, solution)
        return solution

    def _remedies(self, fit: Fit) -> Remedies:
        """Return the advice to give if the checks find the fit to be poor."""
        return checks.remedies_for(fit.solution, fit.fitted_names, kernel_was_given=self.kernel is not None)

    def _adopt(self, fit: Fit, findings: Findings) -> None:
        """Set the fitted attributes from the last round and its checks, and give their warnings."""
        solution, chosen = fit.solution, fit.hyperparameters
        fit.inference.warn(solution)
        if chosen.searched_rows is not None:
            solution.report.note_search(chosen.searched_rows)
        solution.report.update(findings.figures)
        for warning in findings.warnings:
            warnings.warn(warning, stacklevel=4)
        if not self._precomputed:
            self.kernel_: Any = fit.design.users_kernel(solution.posterior.process.kernel)
        self.hyperparameters_ = chosen.values
        self.log_prior_ = chosen.space.log_prior(chosen.values)
        self.priors_ = {free.name: free.describe() for free in chosen.space.free}
        self._set_posterior(fit.design, solution)

    def _set_posterior(self, design: Design, solution: Solution) -> None:
        posterior, merged = solution.posterior, design.merged
        self.dual_coef_ = posterior.weights
        if solution.support_rows is not None:
            self.n_seen_ = len(design.X)
            self.landmarks_ = solution.support_rows if merged is None else merged.first[solution.support_rows]
            design = replace(design, X=posterior.support, mean_values=design.training_mean(), merged=None)
        elif merged is not None:
            self.dual_coef_ = np.zeros((len(design.X), posterior.weights.shape[1]))
            self.dual_coef_[merged.first] = posterior.weights
        self.log_marginal_likelihood_ = solution.log_likelihood
        self.report_ = solution.report
        self._set_design(design)
        self._posterior = posterior

    def _set_design(self, design: Design) -> None:
        self._design = design
        self.X_train_ = design.X
        self.observations_ = design.observations
        self.y_mean_ = design.offsets
        self.y_scale_ = design.scales
        self.prior_mean_ = design.training_mean()

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._posterior, self._design, self._resources())

    def _check_rows_kept(self) -> None:
        check_is_fitted(self)
        if hasattr(self, "landmarks_"):
            raise InputError(ROWS_NOT_KEPT)

    def _marginal_likelihood(self, design: Design) -> MarginalLikelihood:
        """Return the marginal likelihood of all the training data."""
        self._check_rows_kept()
        inference = self._fitted_inference(design)
        marginal = inference.objective(*design.data_and_likelihood(), self._resources())
        marginal.check_size()
        if isinstance(marginal, LinearTimeMarginal):
            marginal.adapt(self._posterior.process.kernel, self._posterior.process.parameters)
        return marginal

    def _hyperparameter_objective(self, design: Design, marginal: MarginalLikelihood | None = None) -> Objective:
        """Return the objective that `fit` maximised. Its default priors depend on the kernel as it was given."""
        marginal, kernel = marginal or self._marginal_likelihood(design), self.given_["kernel"]
        if self._precomputed:
            kernel = self._posterior.process.kernel
        elif kernel is None:
            kernel = self._default_kernel(self.X_train_)
        return hyperparameter_objective(marginal, *self._search_inputs(design, kernel))

    def _searched_objective(self) -> Objective:
        """Return that objective on the rows that the search used."""
        if "search_rows" not in self.report_:
            return self._hyperparameter_objective(self._design)
        data, likelihood = self._design.data_and_likelihood()
        rows = sample_rows(data.X, data.residuals, self.report_.search_rows, check_random_state(self.random_state))
        inference = self._fitted_inference(self._design)
        marginal = inference.objective(data, likelihood, self._resources()).subset(rows)
        return self._hyperparameter_objective(self._design, marginal)

    def summary(self, errors: bool = True) -> Summary:
        """Summarise the fit: each hyperparameter with its error and unit, the likelihood, and the checks.

        Amplitudes and noise are standard deviations in the units of y, whatever `normalize_y` did, and lengths and
        periods are in the units of the inputs. The errors come from the curvature of the likelihood, with any `priors`,
        on the rows that the search used. `widekern.evidence` gives the whole posterior, which may be skewed.

        Parameters
        ----------
        errors : bool, default=True
            Whether to estimate the hyperparameters' errors, which takes two gradients of the likelihood for each. A
            low-rank model has none, since it does not keep its rows.

        Returns
        -------
        Summary
            A table to print. Its `parameters` give the `value`, `error`, `unit` and `note` of each row by name, and it
            also has the attributes `likelihood`, `log_marginal_likelihood`, `chi2_per_point` and `checks`.
        """
        check_is_fitted(self)
        return summarise(self, errors=errors)

    def log_marginal_likelihood(
        self, hyperparameters: Mapping[str, Any] | None = None, eval_gradient: bool = False
    ) -> Any:
        """Evaluate the log marginal likelihood of the training data.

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
        marginal = self._marginal_likelihood(self._design)
        kernel = self._posterior.process.kernel
        values = self.hyperparameters_ | {
            _nested(kernel, name): value for name, value in (hyperparameters or {}).items()
        }
        if unknown := values.keys() - self.hyperparameters_.keys():
            raise InputError(
                f"this model has no hyperparameter {min(unknown)!r}. It has: {', '.join(self.hyperparameters_)}"
            )
        chosen = settings(kernel, values)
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
        if not self._precomputed and not isinstance(self.given_["kernel"], Kernel | list | tuple | None):
            raise InputError("the kernel that it was given is of the wrong type")
        if state.version == 1 and self.given_["kernel"] is None:
            self.given_ |= _as_if_named(self.kernel_, self.given_["fixed"])

    def _restore(self, design: Design, state: State) -> None:
        """Rebuild the posterior, once every other entry has been read."""
        data, likelihood = design.data_and_likelihood()
        kernel = design.process_kernel(Precomputed(np.zeros((0, 0))) if self._precomputed else self.kernel_)
        self._check_arrays(kernel, len(data.X if design.merged is None else design.X))
        # A kernel may have gained hyperparameters since the file was written. They were not fitted, so they stay fixed.
        values = nested("kernel", hyperparameter_values(kernel))
        if gained := [name for name in values if name not in self.hyperparameters_]:
            self.given_["fixed"] = [*as_list(self.given_["fixed"]), *gained]
        self.hyperparameters_ = values | self.hyperparameters_
        if any(np.size(self.hyperparameters_[name]) != np.size(value) for name, value in values.items()):
            raise InputError("the hyperparameters do not match the kernel")
        inference = self._fitted_inference(design)
        if inference.keeps_rows == hasattr(self, "landmarks_"):
            raise InputError("the landmarks do not match the solver")
        process = Process(data, likelihood, kernel, settings(kernel, self.hyperparameters_)[1])
        if self.dual_coef_.shape[1:] != (sum(len(noise.outputs) for noise in process.noises),):
            raise InputError("the coefficients do not match the outputs")
        weights = self.dual_coef_ if design.merged is None else self.dual_coef_[design.merged.first]
        self._posterior = inference.restore(process, weights, self.report_, state)
        self._set_design(design)


def as_list(fixed: Any) -> list[Any]:
    """Return the names in the setting `fixed`, which may be one name, any collection of them, or None."""
    if fixed is None:
        return []
    return list(fixed) if isinstance(fixed, Collection) and not isinstance(fixed, str) else [fixed]


def _nested(kernel: Kernel, name: Any) -> Any:
    """Turn a short name, such as "season.period", into the estimator's nested one. Any other is left as it is."""
    found = nested_name(kernel, name) if isinstance(name, str) else None
    return name if found is None else f"kernel__{found}".removesuffix("__")


def _nested_to_fix(kernel: Kernel, name: Any) -> Any:
    """Do as `_nested` does, but also take the summary's "season.amplitude", which is fixed if its square is."""
    if isinstance(name, str) and name.endswith(".amplitude"):
        known = short_names(kernel).values()
        variance = name.removesuffix("amplitude") + "variance"
        if name not in known and variance in known:
            return _nested(kernel, variance)
    return _nested(kernel, name)


def _as_if_named(fitted: Any, fixed: Any) -> dict[str, Any]:
    """Return the settings that spell out version 1's default kernel, so that its evidence stays what it was."""
    held = as_list(fixed)
    if isinstance(subkernels(fitted)["k2"], Scaled):  # with many features, these scales only standardised them
        held.append("kernel__k2__length_scale")
    return {"kernel": fitted, "fixed": held}
