"""The second and third levels of inference: the hyperparameters given the data, and the model given the data."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.kernels.named import short_names
from widekern.models.copies import Copies
from widekern.models.gp.averaging import Averaged
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.designs.design import Design
from widekern.models.gp.inference.selection import VECCHIA, Sizes, inference_of
from widekern.models.gp.integration.methods import METHODS, Integral, resampled
from widekern.models.gp.predictor import Predictor
from widekern.models.gp.protocols import LinearTimeMarginal, Process
from widekern.models.gp.regressor import GPRegressor
from widekern.models.gp.search.objective import Objective
from widekern.solvers.cholesky import CholeskySolver

_STATE_VERSION = 1
_HARMLESS_NATS = 1.0
_MARGIN = 5  # the loss is estimated for data that follow the model, and others can lose several times as much
_NEGLIGIBLE_MODEL = 1e-6
_NEGLIGIBLE_DRAW = 1e-9
_FEWEST_DRAWS = 64
_MOST_SAMPLES_OF_A_DRAW = 100
_CHEAP_ROWS = 500  # beyond this, a prediction takes fewer draws so that its time does not grow


class _Samples(dict[str, Array]):
    """Draws under the hyperparameters' nested names, which also answers to their short names."""

    def __init__(self, samples: Mapping[str, Array], short: Mapping[str, str]) -> None:
        super().__init__(samples)
        self._nested = {alias: name for name, alias in short.items()}

    def __missing__(self, alias: str) -> Array:
        return self[self._nested[alias]]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._nested

    def get(self, name: str, default: Any = None, /) -> Any:
        """Return the draws under a nested or a short name, or else the default."""
        return super().get(self._nested.get(name, name), default)


class Evidence(Averaged):
    """A model's evidence, and the posterior of its hyperparameters. `widekern.evidence` makes one.

    Attributes
    ----------
    log_evidence : float
        The logarithm of p(y | model), in the units of y.
    error : float
        The estimated error of `log_evidence`.
    samples : dict of ndarray
        For each free hyperparameter, equally weighted draws from its posterior. Short names work as keys too.
    short_names : dict of str
        The short name of each free hyperparameter that lies in a named part of the kernel, under its nested name.
    effective_sample_size : float
        The number of independent draws that the samples are worth.
    priors : dict of str
        A description of each free hyperparameter's prior.
    positive : dict of bool
        Whether each free hyperparameter is positive, and so is best shown on a logarithmic scale.
    method : str
        The method of integration.
    model : GPRegressor or GPClassifier
        The model as it was fitted.
    """

    def __init__(
        self, model: GaussianProcess, design: Design, objective: Objective, integral: Integral, method: str
    ) -> None:
        self._adopt(model, design, objective, integral, method)

    def _adopt(
        self, model: GaussianProcess, design: Design, objective: Objective, integral: Integral, method: str
    ) -> None:
        self.model = copy.copy(model)
        self._design = design
        self._objective = objective
        self._integral = integral
        self.log_evidence = integral.log_value
        self.error = integral.error
        self.method = method
        draws = [
            objective.space.named(point) for point in integral.points[resampled(integral.weights, integral.n_samples)]
        ]
        order = np.random.default_rng(0).permutation(len(draws))
        samples = {free.name: np.array([draws[k][free.name] for k in order]) for free in objective.space.free}
        short = {f"kernel__{name}": alias for name, alias in short_names(objective.kernel).items()}
        self.short_names = {name: short[name] for name in samples if name in short}
        self.samples = _Samples(samples, self.short_names)
        self.effective_sample_size = integral.effective_sample_size
        self.positive = {free.name: free.guess.positive for free in objective.space.free}
        self.priors = {free.name: free.describe() for free in objective.space.free}

    def __float__(self) -> float:
        return self.log_evidence

    def __repr__(self) -> str:
        return f"Evidence(log_evidence={self.log_evidence:.2f}, error={self.error:.2f}, method={self.method!r})"

    def _posteriors(self, X: ArrayLike, indices: Array) -> Iterator[tuple[int, Predictor, Array]]:
        """Condition on the data at each of these draws, once however often it is listed."""
        model, objective = self.model, self._objective
        if not isinstance(model, GPRegressor):
            raise InputError("predictions are averaged only in regression")
        rows, design, marginal = model._checked_rows(X), self._design, objective.marginal
        inference = model._fitted_inference(design)
        if not isinstance(marginal, LinearTimeMarginal):  # the evidence was of the exact likelihood
            inference = inference_of(CholeskySolver.name, Sizes(), design)
        for index, count in zip(*np.unique(indices, return_counts=True), strict=True):
            settings = objective.settings(objective.space.named(self._integral.points[index]))
            posterior = inference.condition(
                Process(marginal.data, marginal.likelihood, *settings), marginal.resources
            ).posterior
            yield int(count), Predictor(posterior, design, marginal.resources), rows

    def _weighted(self, X: ArrayLike, n_draws: int | None) -> Iterator[tuple[float, Predictor, Array]]:
        weights = self._integral.weights
        if n_draws is None:
            share = (_CHEAP_ROWS / len(self._objective.marginal.data.residuals)) ** 3
            n_draws = max(round(share * len(weights)), _FEWEST_DRAWS)
        if n_draws >= len(weights):  # resampling would lose the rare draws that can dominate an error band
            kept = np.flatnonzero(weights > _NEGLIGIBLE_DRAW)
            for weight, (_, predictor, rows) in zip(weights[kept], self._posteriors(X, kept), strict=True):
                yield weight, predictor, rows
        else:
            for count, predictor, rows in self._posteriors(X, resampled(weights, n_draws)):
                yield count / n_draws, predictor, rows

    def _drawn(self, X: ArrayLike, count: int, random: np.random.RandomState) -> Iterator[tuple[int, Predictor, Array]]:
        return self._posteriors(X, random.choice(len(self._integral.weights), count, p=self._integral.weights))

    def __save_state__(self) -> State:
        integral, merged = self._integral, self._design.merged
        entries = {
            "model": self.model,
            "t0": self._design.observations.t0,
            "copy_groups": None if merged is None else merged.group,
            "log_evidence": float(self.log_evidence),
            "error": float(self.error),
            "draws": {free.name: integral.points[:, free.entries] for free in self._objective.space.free},
            "weights": integral.weights,
            "effective_sample_size": float(self.effective_sample_size),
            "n_samples": integral.n_samples,
            "priors": self.priors,
            "method": self.method,
        }
        return State(_STATE_VERSION, entries)

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        model = state.take("model", GaussianProcess)
        t0, groups = (state.take(name, np.ndarray | None) for name in ("t0", "copy_groups"))
        design = _shared_design(model, t0, None if groups is None else Copies.from_groups(groups))
        objective = model._hyperparameter_objective(design)
        draws, weights = state.take("draws", dict), state.take_floats("weights")
        points = np.empty((len(weights), objective.space.size))
        for free in objective.space.free:
            points[:, free.entries] = draws[free.name]
        n_samples = state.take("n_samples", int)
        if not 1 <= n_samples <= len(weights) * _MOST_SAMPLES_OF_A_DRAW:
            raise ValueError("its number of samples does not match its draws")
        value, error, worth = (state.take(name, float) for name in ("log_evidence", "error", "effective_sample_size"))
        integral = Integral(value, error, points, weights, worth, n_samples)
        self._adopt(model, design, objective, integral, state.take("method", str))
        self.priors = state.take("priors", dict)


def _shared_design(model: GaussianProcess, t0: Array | None, merged: Copies | None) -> Design:
    """Return a model's design, with the curve t0 and the merged rows that all models of a comparison share."""
    return replace(model._design, observations=model._design.observations.with_t0(t0), merged=merged)


def _check_model(model: object) -> None:
    if not isinstance(model, GaussianProcess):
        raise InputError(f"evidence is defined for a GPRegressor or GPClassifier, not for a {type(model).__name__}")
    check_is_fitted(model)


def _evidence(model: GaussianProcess, design: Design, method: str, n_samples: int, random_state: Any) -> Evidence:
    check_choice("method", method, METHODS)
    check_integer("n_samples", n_samples, 20)
    objective = model._hyperparameter_objective(design)
    space = objective.space
    for free in space.free:
        if free.prior is not None and not free.is_proper:
            raise InputError(
                f"the prior of {free.name}, {free.prior!r}, is improper, so the evidence is not defined. "
                "Give it finite bounds (above zero, if it is positive) or a distribution, or fix it."
            )
    if space.size:
        random = np.random.default_rng(check_random_state(random_state).randint(2**31))
        integral = METHODS[method](objective, space.vector(model.hyperparameters_), n_samples, random)
    else:
        integral = Integral(
            objective.marginal.value(*objective.settings(space.given)), 0.0, np.zeros((1, 0)), np.ones(1)
        )
    return Evidence(model, design, objective, integral, method)


def evidence(model: GaussianProcess, method: str = "laplace", n_samples: int = 300, random_state: Any = 0) -> Evidence:
    """Integrate a fitted model's likelihood over the priors of all hyperparameters that are not fixed.

    Parameters
    ----------
    model : GPRegressor or GPClassifier
        A fitted model.
    method : {"laplace", "nested"}, default="laplace"
        "laplace" starts from a Gaussian at the mode and corrects it by importance sampling, so it sees one mode only.
        If those draws degenerate, Hamiltonian Monte Carlo takes over. "nested" runs dynesty, from the extra `bayes`.
    n_samples : int, default=300
        The number of samples, or of live points.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    Evidence
        The evidence with its error, and draws from the posterior of the hyperparameters.
    """
    _check_model(model)
    return _evidence(model, model._design, method, n_samples, random_state)


class Comparison(Averaged):
    """Models ranked by posterior probability. `widekern.compare` makes one, and printing it shows a table.

    Attributes
    ----------
    probabilities : dict of float
        The posterior probability of each model by name, the most probable first.
    evidences : dict of Evidence
        The evidence of each model, in the same order.
    best : str
        The name of the most probable model.
    """

    def __init__(self, evidences: dict[str, Evidence], log_priors: Array) -> None:
        scores = np.add([item.log_evidence for item in evidences.values()], log_priors)
        ranked = sorted(zip(evidences, scores, special.softmax(scores), strict=True), key=lambda row: -row[1])
        self.probabilities = {name: float(share) for name, _, share in ranked}
        names = list(self.probabilities)
        self.evidences = {name: evidences[name] for name in names}
        self.best = names[0]

    def _check_same_exposure(self) -> None:
        """Refuse to average a rate for each unit of exposure with what is not one."""
        given = [item.model.observations_.exposure for item in self.evidences.values()]
        first, *others = (1.0 if exposure is None else exposure for exposure in given)
        if any(np.any(other != first) for other in others):
            raise InputError(
                "these models were given different exposures, so their predictions are in different units and "
                "cannot be averaged. Predict from one of the comparison's evidences."
            )

    def _weighted(self, X: ArrayLike, n_draws: int | None) -> Iterator[tuple[float, Predictor, Array]]:
        self._check_same_exposure()
        for name, share in self.probabilities.items():
            for weight, predictor, rows in (
                self.evidences[name]._weighted(X, n_draws) if share > _NEGLIGIBLE_MODEL else ()
            ):
                yield share * weight, predictor, rows

    def _drawn(self, X: ArrayLike, count: int, random: np.random.RandomState) -> Iterator[tuple[int, Predictor, Array]]:
        self._check_same_exposure()
        counts = random.multinomial(count, list(self.probabilities.values()))
        for item, own_count in zip(self.evidences.values(), counts, strict=True):
            yield from item._drawn(X, own_count, random)

    def __save_state__(self) -> State:
        return State(_STATE_VERSION, {"evidences": self.evidences, "probabilities": list(self.probabilities.values())})

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self.evidences = state.take("evidences", dict)
        if not self.evidences or not all(isinstance(item, Evidence) for item in self.evidences.values()):
            raise ValueError("its evidences are of the wrong type")
        self.probabilities = dict(zip(self.evidences, map(float, state.take("probabilities", list)), strict=True))
        self.best = next(iter(self.evidences))

    def __repr__(self) -> str:
        width = max(len(str(name)) for name in ["model", *self.evidences])
        lines = [f"{'model':<{width}}  {'log evidence':>18}  probability"]
        for name, item in self.evidences.items():
            lines.append(
                f"{name!s:<{width}}  {item.log_evidence:>10.2f} +- {item.error:.2f}  {self.probabilities[name]:>11.3g}"
            )
        for name, item in self.evidences.items():
            lines += ["", f"priors of {name}:", *(f"  {key}: {text}" for key, text in item.priors.items())]
        return "\n".join(lines)


def compare(
    models: Mapping[str, GaussianProcess],
    method: str = "laplace",
    n_samples: int = 300,
    random_state: Any = 0,
    model_priors: Mapping[str, float] | None = None,
) -> Comparison:
    """Rank fitted models of the same data by their evidence.

    Multiplicative systematics are scaled by one curve for all models, that of the model with the highest marginal
    likelihood, so that every evidence is for the same noise covariance.

    Parameters
    ----------
    models : dict
        Fitted Gaussian processes, by name.
    method : {"laplace", "nested"}, default="laplace"
        The method of integration, as for `evidence`.
    n_samples : int, default=300
        The number of samples, or of live points, for each model.
    random_state : int, RandomState or None, default=0
        The seed.
    model_priors : dict of float, default=None
        The relative prior weight of each model, by name. By default they are equal.

    Returns
    -------
    Comparison
        The models' evidences and posterior probabilities.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("compare takes a dictionary of fitted models, by name")
    for model in models.values():
        _check_model(model)
    first, leader = max(models.items(), key=lambda item: item[1].log_marginal_likelihood_)
    for name, model in models.items():
        if not model.observations_.same_data(leader.observations_):
            raise InputError(
                f"{name!r} and {first!r} were fitted to different data, so their evidences cannot be compared"
            )
    weights = dict.fromkeys(models, 1.0) if model_priors is None else model_priors
    for name in models:
        check_positive(f"model_priors[{name!r}]", weights.get(name))
    # If any model took copied rows as one measurement, all must, or their evidences would be of different data.
    merged = next((model._design.merged for model in models.values() if model._design.merged is not None), None)
    evidences = {}
    for name, model in models.items():
        design = _shared_design(model, leader.observations_.t0, merged)
        evidences[name] = _evidence(model, design, method, n_samples, random_state)
    comparison = Comparison(evidences, np.log([weights[name] for name in models]))
    _warn_if_too_close(comparison)
    return comparison


def _warn_if_too_close(comparison: Comparison) -> None:
    """Warn if a rival is behind the best model by no more than Vecchia's approximation may have cost it."""
    best, *rivals = comparison.evidences.items()
    for name, rival in rivals:
        report, lead = rival.model.report_, best[1].log_evidence - rival.log_evidence
        lost = report.get("log_likelihood_error", 0.0) if report.solver == VECCHIA else 0.0
        if lost > max(lead / _MARGIN, _HARMLESS_NATS):
            warnings.warn(
                f"{best[0]!r} leads {name!r} by {lead:.1f} in log evidence, but Vecchia's approximation costs {name!r} "
                f"{lost:.1f} or more, so the ranking and the probabilities cannot be trusted. Raise `n_neighbours`, or "
                "use an exact solver.",
                RuntimeWarning,
                stacklevel=3,
            )
            return
