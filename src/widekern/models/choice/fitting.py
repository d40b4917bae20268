"""Choosing and fitting a learner for standardised features, with a kernel that the marginal likelihood picks."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import NNGP, RBF, Constant, Kernel, Matern, Scaled, Stochastic
from widekern.kernels.base import check_kernel
from widekern.kernels.operations import hyperparameter_values, is_network, with_hyperparameters
from widekern.models.choice.learners import automatic_model, make_learner, relative_c
from widekern.models.gp.sampling import sample_rows
from widekern.models.gp.space import POOLED

SEARCH_ROWS = 1200
"""Unless `search_rows` is set, hyperparameters are fitted on at most this many rows."""

_SCALES = "kernel__k2__length_scale"
_RANKING_SHARE = 2 / 3  # of SEARCH_ROWS. Ranking kernels takes fewer rows than fitting the best of them.
_AUTOMATIC_KERNELS = ("matern", "stochastic")
_SOLVER_SETTINGS = {"solver", "n_landmarks", "search_rows"}
_MOST_INTEGRATED_SCALES = 32  # an integral over more of them would be slow and unreliable


class Examples(NamedTuple):
    """Standardised features with their targets."""

    X: Array
    y: Array
    errors: dict[str, Array]
    """The arguments that give the targets' errors to `GPRegressor.fit`."""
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


def _gaussian_process(kernel: Kernel, examples: Examples, settings: Mapping[str, Any], *, each: bool = True) -> Any:
    """Return an unfitted Gaussian process that gives the kernel an amplitude, and a scale for `each` feature or all."""
    check_kernel("kernel", kernel)
    scales = np.ones(examples.X.shape[1]) if each else 1.0
    fixed, priors = settings.get("fixed") or [], settings.get("priors") or {}
    fixed = [fixed] if isinstance(fixed, str) else list(fixed)
    if is_network(kernel):
        if getattr(kernel, "activation", None) == "relu":
            # Between an amplitude and input scales, a ReLU network's weight variance has nothing left to do.
            redundant = [name for name in hyperparameter_values(kernel) if name.endswith("weight_variance")]
            fixed += [f"kernel__k2__kernel__{name}" for name in redundant]
        kernel = Scaled(kernel, scales)
        priors = {_SCALES: POOLED, **priors}
    elif isinstance(kernel, RBF | Matern) and np.ndim(kernel.length_scale) == 0:
        kernel = with_hyperparameters(kernel, {"length_scale": scales * np.asarray(kernel.length_scale)})
        priors = {_SCALES: POOLED, **priors}
    settings = {**settings, "fixed": fixed, "priors": priors}
    return make_learner("gp", Constant() * kernel, settings, classify=examples.classify)


class _Trial(NamedTuple):
    """A candidate kernel, the process that was fitted with it, and what that fit warned of."""

    kernel: Kernel
    process: Any
    warned: list[warnings.WarningMessage]


def _try_kernel(kernel: Kernel, examples: Examples, settings: Mapping[str, Any], *, each: bool = True) -> _Trial:
    """Fit a kernel to a few rows, which need neither a cache, a cluster nor an approximate solver."""
    unneeded = _SOLVER_SETTINGS | {"cache", "client", "device"}
    needed = {name: value for name, value in settings.items() if name not in unneeded}
    process = _gaussian_process(kernel, examples, needed, each=each)
    with warnings.catch_warnings(record=True, action="always") as warned:
        return _Trial(kernel, process.fit(examples.X, examples.y, **examples.errors), warned or [])


def _best_trial(kernels: list[Kernel], examples: Examples, settings: Mapping[str, Any]) -> _Trial:
    trials = (_try_kernel(kernel, examples, settings) for kernel in kernels)
    return max(trials, key=lambda trial: trial.process.log_marginal_likelihood_ + trial.process.log_prior_)


def fit_on_sample(kernels: Mapping[str, Kernel], examples: Examples, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fit a Gaussian process with each kernel to the same sample of at most `SEARCH_ROWS` rows, for their evidence."""
    each = examples.X.shape[1] <= _MOST_INTEGRATED_SCALES
    sample = examples.sample(SEARCH_ROWS, settings["random_state"])
    return {name: _try_kernel(kernel, sample, settings, each=each).process for name, kernel in kernels.items()}


def _fit_gaussian_process(kernels: list[Kernel], examples: Examples, settings: dict[str, Any]) -> Any:
    """Fit the best of the kernels to all rows. Only that fit warns."""
    kernel = kernels[0]
    if len(kernels) > 1:
        is_small = len(examples.y) <= SEARCH_ROWS
        sample = examples if is_small else examples.sample(int(_RANKING_SHARE * SEARCH_ROWS), settings["random_state"])
        kernel, process, warned = _best_trial(kernels, sample, settings)
        if is_small and not settings.keys() & _SOLVER_SETTINGS:
            for warning in warned:
                warnings.warn(warning.message, stacklevel=2)
            return process
        del process
    process = _gaussian_process(kernel, examples, {"search_rows": SEARCH_ROWS} | settings)
    return process.fit(examples.X, examples.y, **examples.errors)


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
    kernels = [usual_kernels()[name] for name in _AUTOMATIC_KERNELS] if kernel is None else [kernel]
    if model == "gp":
        return _fit_gaussian_process(kernels, examples, {"random_state": random_state} | settings), None
    if classify:
        if model == "logistic" and "C" not in settings:
            learner.set_params(C=relative_c(kernel, X))
        return learner.fit(X, y), None
    sample = examples.sample(SEARCH_ROWS, random_state)
    process = _best_trial(kernels, sample, {"memory_limit": settings["memory_limit"]}).process
    learner.set_params(kernel=process.kernel_).fit(X, y)
    if sample is not examples:
        learner.report_.note_search(len(sample.y))
    return learner, process
