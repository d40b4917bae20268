"""Choosing and fitting a learner for standardised features, with a kernel that the marginal likelihood picks."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import NNGP, RBF, Constant, Kernel, Matern, Scaled, Stochastic
from widekern.kernels.base import check_kernel
from widekern.kernels.operations import hyperparameter_values, is_network, with_hyperparameters
from widekern.models.choice.formulas import is_complete
from widekern.models.choice.learners import automatic_model, make_learner, relative_c, wants_linear_time
from widekern.models.gp.designs.design import POINTWISE
from widekern.models.gp.inference.selection import LINEAR_TIME, STATE_SPACE, linear_time_choice
from widekern.models.gp.search.pooling import pooling_penalty
from widekern.models.gp.search.sampling import sample_rows
from widekern.models.gp.search.space import POOLED

SEARCH_ROWS = 1200
"""Unless `search_rows` is set, hyperparameters are fitted on at most this many rows."""

_SCALES = "kernel__k2__length_scale"
_RANKING_SHARE = 2 / 3  # of SEARCH_ROWS. Ranking kernels takes fewer rows than fitting the best of them.
_AUTOMATIC_KERNELS = ("matern", "stochastic")
_SOLVER_SETTINGS = {"solver", "n_landmarks", "search_rows"}
_NAMING_SETTINGS = {"n_landmarks", "fixed", "priors"}  # which imply a solver, or name the parts of the usual kernels
_AMPLE_ROWS_PER_SCALE = 20
_CHARGE_PER_LOG_SCALES = 0.6
_SURCHARGE_FOR_CLASSES = 1.4  # a Gaussian likelihood of labels overstates what a closer fit is worth
_MOST_INTEGRATED_SCALES = 32  # an integral over more of them would be slow and unreliable


class Examples(NamedTuple):
    """Standardised features with their targets."""

    X: Array
    y: Array
    errors: dict[str, Array]
    """The arguments that give the targets' errors or exposures to `GPRegressor.fit`."""
    classify: bool

    def sample(self, count: int, random_state: Any) -> Examples:
        """Return about `count` of the examples, chosen as a search would, with every class among them."""
        if count >= len(self.y):
            return self
        _, firsts, codes = np.unique(self.y, return_index=True, return_inverse=True)
        rows = sample_rows(self.X, codes if self.classify else self.y, count, check_random_state(random_state))
        if self.classify:
            rows = np.union1d(rows, firsts)
        errors = {name: values[rows] for name, values in self.errors.items()}
        return Examples(self.X[rows], self.y[rows], errors, self.classify)


def usual_kernels() -> dict[str, Kernel]:
    """Return the kernels that a comparison ranks, by their names on the command line."""
    return {
        "matern": Matern(),
        "stochastic": Stochastic(bias_variance=1.0),
        "rbf": RBF(),
        "matern:nu=0.5": Matern(nu=0.5),
        "nngp": NNGP(),
        "nngp:activation=erf": NNGP(activation="erf"),
    }


USUAL_FORMULAS = "matern", "matern:nu=1.5", "matern:nu=0.5"
"""What a comparison ranks instead under a linear-time solver, or on the globe."""


class _Candidate(NamedTuple):
    """A kernel, and whether the features are to have a scale each rather than one in common."""

    kernel: Kernel
    each: bool


class _Trial(NamedTuple):
    """A candidate, the process that was fitted with it, and what that fit warned of."""

    candidate: _Candidate
    process: Any
    warned: list[warnings.WarningMessage]


def _takes_scales(kernel: Kernel) -> bool:
    return is_network(kernel) or (isinstance(kernel, RBF | Matern) and np.ndim(kernel.length_scale) == 0)


def _candidates(kernel: Kernel | None, examples: Examples, settings: Mapping[str, Any]) -> list[_Candidate]:
    """List the kernels to try. Where rows are few for the features, each is also tried with one scale for all."""
    if kernel is not None:
        check_kernel("kernel", kernel)
    kernels = [usual_kernels()[name] for name in _AUTOMATIC_KERNELS] if kernel is None else [kernel]
    n_rows, width = examples.X.shape
    is_crowded = min(n_rows, SEARCH_ROWS) < _AMPLE_ROWS_PER_SCALE * (width - 1)
    may_share = is_crowded and _SCALES not in (settings.get("priors") or {})
    shared = [_Candidate(own, each=False) for own in kernels if may_share and _takes_scales(own)]
    return [*(_Candidate(own, each=True) for own in kernels), *shared]


def _gaussian_process(candidate: _Candidate, examples: Examples, settings: Mapping[str, Any]) -> Any:
    """Return an unfitted Gaussian process that gives the kernel an amplitude and scales for the features."""
    kernel = candidate.kernel
    check_kernel("kernel", kernel)
    scales = np.ones(examples.X.shape[1]) if candidate.each else 1.0
    fixed, priors = settings.get("fixed") or [], settings.get("priors") or {}
    fixed = [fixed] if isinstance(fixed, str) else list(fixed)
    if is_network(kernel) and getattr(kernel, "activation", None) == "relu":
        # Between an amplitude and input scales, a ReLU network's weight variance has nothing left to do.
        redundant = [name for name in hyperparameter_values(kernel) if name.endswith("weight_variance")]
        fixed += [f"kernel__k2__kernel__{name}" for name in redundant]
    if _takes_scales(kernel):
        priors = {_SCALES: POOLED, **priors}
        if is_network(kernel):
            kernel = Scaled(kernel, scales)
        else:
            kernel = with_hyperparameters(
                kernel, {"length_scale": scales * hyperparameter_values(kernel)["length_scale"]}
            )
    settings = {**settings, "fixed": fixed, "priors": priors}
    return make_learner(
        "gp", kernel if is_complete(kernel) else Constant() * kernel, settings, classify=examples.classify
    )


def _try(candidate: _Candidate, examples: Examples, settings: Mapping[str, Any], solver: str = "auto") -> _Trial:
    """Fit a candidate without the cache, the cluster and the solver of the settings, which a few rows do not need."""
    unneeded = _SOLVER_SETTINGS | {"cache", "client", "device"}
    needed = {name: value for name, value in settings.items() if name not in unneeded}
    process = _gaussian_process(candidate, examples, needed | {"solver": solver})
    with warnings.catch_warnings(record=True, action="always") as warned:
        return _Trial(candidate, process.fit(examples.X, examples.y, **examples.errors), warned or [])


def _merit(trial: _Trial, examples: Examples) -> float:
    """Return the marginal likelihood, less a charge for the freedom that the features' scales have used.

    The search pays the pooling penalty once, and takes every gain that exceeds it. But the largest gains by chance grow
    with the logarithm of the number of scales, so a choice between fits charges a multiple of it that grows likewise.
    """
    process, spreads = trial.process, examples.X.std(axis=0)
    merit = float(process.log_marginal_likelihood_ + process.log_prior_)
    if examples.classify:  # the k log-rates of a label carry k - 1 numbers
        merit *= 1 - 1 / len(process.classes_)
    if trial.candidate.each and _takes_scales(trial.candidate.kernel) and spreads.any():
        relative_scales = process.hyperparameters_[_SCALES][spreads > 0] / spreads[spreads > 0]
        penalty, _ = pooling_penalty(np.log(relative_scales), len(examples.y))
        charge = max(1.0, _CHARGE_PER_LOG_SCALES * np.log(len(relative_scales)))
        merit -= penalty * charge * (_SURCHARGE_FOR_CLASSES if examples.classify else 1.0)
    return merit


def _best_trial(candidates: list[_Candidate], examples: Examples, settings: Mapping[str, Any]) -> _Trial:
    trials = (_try(candidate, examples, settings) for candidate in candidates)
    return max(trials, key=lambda trial: _merit(trial, examples))


def _has_independent_noise(examples: Examples, settings: Mapping[str, Any]) -> bool:
    """Tell whether this is a regression with the noise that the linear-time solvers need."""
    is_gaussian = settings.get("likelihood") not in POINTWISE
    return is_gaussian and not examples.classify and examples.errors.keys() <= {"y_std"}


def _linear_time_solver(kernel: Kernel, examples: Examples, settings: Mapping[str, Any]) -> str | None:
    """Name the linear-time solver that a process with this kernel will take, if it will take one."""
    solver = settings.get("solver", "auto")
    if solver == "auto" and "n_landmarks" not in settings and _has_independent_noise(examples, settings):
        return linear_time_choice(kernel, examples.X)
    return solver if solver in LINEAR_TIME else None


def can_compare_all_rows(kernels: Iterable[Kernel], examples: Examples, settings: Mapping[str, Any]) -> bool:
    """Tell whether evidences are to use every row. Vecchia's take long enough that they have to be asked for."""
    is_named = settings.get("solver") in LINEAR_TIME
    return is_named or all(_linear_time_solver(kernel, examples, settings) == STATE_SPACE for kernel in kernels)


def fit_for_evidence(kernel: Kernel, examples: Examples, settings: Mapping[str, Any]) -> Any:
    """Fit a Gaussian process with few enough hyperparameters to integrate over. Only a linear-time solver is kept."""
    each = examples.X.shape[1] <= _MOST_INTEGRATED_SCALES
    solver = settings["solver"] if settings.get("solver") in LINEAR_TIME else "auto"
    return _try(_Candidate(kernel, each), examples, settings, solver).process


def _fit_gaussian_process(candidates: list[_Candidate], examples: Examples, settings: dict[str, Any]) -> Any:
    """Fit the best of the candidates to all rows. Only that fit warns."""
    best = candidates[0]
    if len(candidates) > 1:
        is_small = len(examples.y) <= SEARCH_ROWS
        sample = examples if is_small else examples.sample(int(_RANKING_SHARE * SEARCH_ROWS), settings["random_state"])
        best, process, warned = _best_trial(candidates, sample, settings)
        if is_small and not settings.keys() & _SOLVER_SETTINGS:
            for warning in warned:
                warnings.warn(warning.message, stacklevel=2)
            return process
    sampling = {} if _linear_time_solver(best.kernel, examples, settings) else {"search_rows": SEARCH_ROWS}
    process = _gaussian_process(best, examples, sampling | settings)
    return process.fit(examples.X, examples.y, **examples.errors)


def _is_for_the_default(examples: Examples, kernel: Kernel | None, settings: Mapping[str, Any]) -> bool:
    """Tell whether to leave all choices to the process's own default, which fits a series or a map on every row."""
    if kernel is None and settings.get("lonlat"):
        return True
    if kernel is not None or not _has_independent_noise(examples, settings) or settings.keys() & _NAMING_SETTINGS:
        return False
    return wants_linear_time(examples.X, settings)


def fit_chosen(
    examples: Examples, model: str, kernel: Kernel | None, settings: Mapping[str, Any], random_state: Any
) -> tuple[Any, Any]:
    """Fit the learner that `model` names or, if it is "auto", the one that suits the examples.

    `settings` are the learner's parameters, `memory_limit` among them. Returns the learner, and a Gaussian process that
    supplies error bars if the learner is a regressor that has none, or else None.
    """
    X, y, errors, classify = examples
    settings = dict(settings)
    kernel = settings.pop("kernel", kernel)
    if model == "auto":
        model = "gp" if errors else automatic_model(len(y), len(np.unique(y)) if classify else 0, settings)
    if errors and model != "gp":
        raise InputError(f'error columns need `model="gp"`, not `model="{model}"`')
    learner = make_learner(model, kernel, settings, classify=classify)  # which refuses settings that do not apply
    if model == "gp":
        if _is_for_the_default(examples, kernel, settings):
            return learner.set_params(**{"random_state": random_state} | settings).fit(X, y, **errors), None
        candidates = _candidates(kernel, examples, settings)
        return _fit_gaussian_process(candidates, examples, {"random_state": random_state} | settings), None
    if classify:
        if model == "logistic" and "C" not in settings:
            learner.set_params(C=relative_c(kernel, X))
        return learner.fit(X, y), None
    sample = examples.sample(SEARCH_ROWS, random_state)
    process = _best_trial(_candidates(kernel, sample, {}), sample, {"memory_limit": settings["memory_limit"]}).process
    learner.set_params(kernel=process.kernel_).fit(X, y)
    if sample is not examples:
        learner.report_.note_search(len(sample.y))
    return learner, process
