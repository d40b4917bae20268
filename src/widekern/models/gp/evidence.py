"""The second and third levels of inference: the hyperparameters given the data, and the model given the data."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.dense import DensePosterior
from widekern.models.gp.integration import METHODS, Integral, resampled
from widekern.models.gp.objective import Objective
from widekern.models.gp.protocols import Process
from widekern.models.gp.regressor import GPRegressor

_NEGLIGIBLE_MODEL = 1e-6


def _mixture(parts: Iterable[tuple[float, tuple[Array, Array]]], return_std: bool) -> Any:
    """Return the mean and standard deviation of a weighted mixture, by a running update that cancels nothing."""
    total, mean, squares = 0.0, np.zeros(()), np.zeros(())
    for weight, (part_mean, part_std) in parts:
        total += weight
        change = part_mean - mean
        mean = mean + weight / total * change
        squares = squares + weight * (part_std**2 + change**2 * (1 - weight / total))
    return (mean, np.sqrt(squares / total)) if return_std else mean


class Evidence:
    """A model's evidence, and the posterior of its hyperparameters. `widekern.evidence` makes one.

    Attributes
    ----------
    log_evidence : float
        The logarithm of p(y | model), in the units of y.
    error : float
        The estimated error of `log_evidence`.
    samples : dict of ndarray
        For each free hyperparameter, equally weighted draws from its posterior.
    effective_sample_size : float
        The number of independent draws that the samples are worth.
    priors : dict of str
        A description of each free hyperparameter's prior.
    positive : dict of bool
        Whether each free hyperparameter is positive, and so is best shown on a logarithmic scale.
    method : str
        The method of integration.
    """

    def __init__(self, model: GaussianProcess, objective: Objective, integral: Integral, method: str) -> None:
        self._model, self._objective, self._integral = copy.copy(model), objective, integral
        self.log_evidence, self.error, self.method = integral.log_value, integral.error, method
        draws = [
            objective.space.named(point)
            for point in integral.points[resampled(integral.weights, len(integral.weights))]
        ]
        order = np.random.default_rng(0).permutation(len(draws))
        self.samples = {free.name: np.array([draws[k][free.name] for k in order]) for free in objective.space.free}
        self.effective_sample_size = integral.effective_sample_size
        self.positive = {free.name: free.guess.positive for free in objective.space.free}
        self.priors = {free.name: free.describe() for free in objective.space.free}

    def __float__(self) -> float:
        return self.log_evidence

    def __repr__(self) -> str:
        return f"Evidence(log_evidence={self.log_evidence:.2f}, error={self.error:.2f}, method={self.method!r})"

    def predict(self, X: ArrayLike, return_std: bool = False, include_noise: bool = False, n_draws: int = 64) -> Any:
        """Predict with the uncertainty of the hyperparameters included.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation too.
        include_noise : bool, default=False
            Whether the standard deviation describes a new observation rather than the function.
        n_draws : int, default=64
            The number of draws of the hyperparameters to average over. Each costs a factorisation.

        Returns
        -------
        mean : ndarray
            The mean, shaped as by `GPRegressor.predict`.
        std : ndarray
            Only returned with `return_std`.
        """
        check_integer("n_draws", n_draws, 1)
        objective, model = self._objective, self._model
        if not isinstance(model, GPRegressor):
            raise InputError("predictions are averaged only in regression")
        fitted, rows = model._predictor(), model._checked_rows(X)

        def predicted(index: int) -> tuple[Array, Array]:
            settings = objective.settings(objective.space.named(self._integral.points[index]))
            process = Process(objective.marginal.data, objective.marginal.likelihood, *settings)
            posterior = DensePosterior(process, objective.marginal.resources)
            result = fitted._replace(posterior=posterior).predict(rows, return_std, False, include_noise)
            return result if return_std else (result, np.zeros(()))

        indices, counts = np.unique(resampled(self._integral.weights, n_draws), return_counts=True)
        return _mixture(zip(counts, map(predicted, indices), strict=True), return_std)


def _check_model(model: object) -> None:
    if not isinstance(model, GaussianProcess):
        raise InputError(f"evidence is defined for a GPRegressor or GPClassifier, not for a {type(model).__name__}")
    check_is_fitted(model)


def _evidence(model: GaussianProcess, t0: Array | None, method: str, n_samples: int, random_state: Any) -> Evidence:
    check_choice("method", method, METHODS)
    check_integer("n_samples", n_samples, 20)
    objective = model._hyperparameter_objective(t0)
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
    return Evidence(model, objective, integral, method)


def evidence(model: GaussianProcess, method: str = "laplace", n_samples: int = 300, random_state: Any = 0) -> Evidence:
    """Integrate a fitted model's likelihood over the priors of all hyperparameters that are not fixed.

    Parameters
    ----------
    model : GPRegressor or GPClassifier
        A fitted model.
    method : {"laplace", "nested"}, default="laplace"
        "laplace" starts from a Gaussian at the mode and corrects it by importance sampling, so it sees one mode only.
        "nested" runs dynesty, from the extra `bayes`.
    n_samples : int, default=300
        The number of importance samples, or of live points.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    Evidence
        The evidence with its error, and draws from the posterior of the hyperparameters.
    """
    _check_model(model)
    return _evidence(model, model.observations_.t0, method, n_samples, random_state)


class Comparison:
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

    def predict(self, X: ArrayLike, return_std: bool = False, include_noise: bool = False, n_draws: int = 64) -> Any:
        """Predict by averaging over the models and their hyperparameters.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation too.
        include_noise : bool, default=False
            Whether the standard deviation describes a new observation rather than the function.
        n_draws : int, default=64
            The number of draws of the hyperparameters to average over. Each costs a factorisation.

        Returns
        -------
        mean : ndarray
            The mean, shaped as by `GPRegressor.predict`.
        std : ndarray
            Only returned with `return_std`.
        """

        def predicted(name: str) -> tuple[Array, Array]:
            result = self.evidences[name].predict(X, return_std, include_noise, n_draws)
            return result if return_std else (result, np.zeros(()))

        counted = ((share, name) for name, share in self.probabilities.items() if share > _NEGLIGIBLE_MODEL)
        return _mixture(((share, predicted(name)) for share, name in counted), return_std)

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
        The number of importance samples, or of live points, for each model.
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
    models = {name: copy.copy(model) for name, model in models.items()}
    merged = next((model._merged for model in models.values() if model._merged is not None), None)
    for model in models.values():
        model._merged = merged
    evidences = {
        name: _evidence(model, leader.observations_.t0, method, n_samples, random_state)
        for name, model in models.items()
    }
    return Comparison(evidences, np.log([weights[name] for name in models]))
