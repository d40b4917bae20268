"""Likelihoods that are not Gaussian, in which each measurement depends on the function at its own input alone."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Guess
from widekern.models.gp.likelihoods.gaussian import NOISE, noise_prior
from widekern.models.gp.likelihoods.quantiles import Cdf, count_interval, normal_cdf, quantile
from widekern.models.gp.noise import Noise
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import LeftOut, NewRows

DEGREES = "degrees_of_freedom"
_DEGREES_PRIOR = Guess(4.0, 1.0, bounds=(2.1, 200.0))  # the lower bound keeps the variance finite
_NORMAL_RANGE = 2 * float(special.ndtri(0.9))  # between the deciles of a standard normal
_CLIPPED_SPREADS = 3.0
_LEVELS = 96  # of the quadrature behind an interval
_LARGEST_LOG_RATE = 300.0


class PointwiseLikelihood(ABC):
    """A density p(y | f) for a single output. Arrays of f have a row for each measurement, and any number of columns.

    The training data hold a Gaussian stand-in for the measurements, from which default priors and starts are taken.
    """

    has_log_link: ClassVar[bool] = False

    def __init__(self, observations: Observations, scale: float, given_noise: float | None) -> None:
        self._observations = observations
        self._scale = scale
        self._given_noise = given_noise

    @staticmethod
    @abstractmethod
    def stand_in(observations: Observations) -> Array:
        """Return values that are roughly the function plus Gaussian noise."""

    @abstractmethod
    def _stand_in_variances(self, parameters: Mapping[str, Any]) -> Array:
        """Return the variance of that noise, in the function's units."""

    @abstractmethod
    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return each parameter's given value (None if there is none) and its default prior."""

    @abstractmethod
    def log_density(self, f: Array, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return log p(y | f) and its derivative by f."""

    def reweighted(self, f: Array, added: float, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return stand-ins and their variances that suit a function near f, if the noise were larger by `added`."""
        return self.stand_in(self._observations).ravel(), self._stand_in_variances(parameters) + added

    def parameter_slopes(self, f: Array, parameters: Mapping[str, Any]) -> dict[str, Array]:
        """Return the derivative of log p(y | f) by each parameter."""
        return {}

    @abstractmethod
    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the variance of a new observation about these values."""

    @abstractmethod
    def distribution(self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array) -> Cdf:
        """Return the distribution function of a new observation, where the function has these means and variances."""

    @abstractmethod
    def interval(
        self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the central interval of a new observation, where the function has these means and variances."""

    @abstractmethod
    def draw(self, parameters: Mapping[str, Any], rows: NewRows, values: Array, random: np.random.RandomState) -> Array:
        """Draw a new observation about each of these values, which are indexed [point, output, draw]."""

    def errors(self, parameters: Mapping[str, Any], rows: Array | slice, means: Array, variances: Array) -> LeftOut:
        """Return the errors of some measurements, and their variances, given the process's moments at their inputs."""
        given = self._observations
        where = NewRows(means, None if given.exposure is None else given.exposure[rows])
        if self.has_log_link:
            means, variances = exponentiated(means, variances, where)
        stated = 0.0 if given.y_std is None else given.y_std.reshape(-1, 1)[rows] ** 2
        return LeftOut(given.columns[rows] - means, variances + stated + self.scatter(parameters, where, means))

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the Gaussian noise that stands in for the density."""
        variances = self._stand_in_variances(parameters) / self._scale**2
        return [Noise(np.zeros(1, int), variances, np.zeros((len(variances), 0)), None, self._scale)]

    def subset(self, rows: Array) -> Self:
        """Return the likelihood of some of the measurements."""
        part = copy.copy(self)
        part._observations = self._observations.subset(rows)
        return part


@cache
def _quadrature_levels() -> tuple[Array, Array]:
    """Return Gauss's rule for the mean of a function of a uniform number from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_LEVELS)
    return (nodes + 1) / 2, weights / 2


class StudentT(PointwiseLikelihood):
    """Noise with heavy tails, so that an outlier barely moves the fit.

    The square of its scale is `noise_variance` plus any stated y_std^2, and `degrees_of_freedom` sets its tails.
    """

    @staticmethod
    def stand_in(observations: Observations) -> Array:
        """Return the targets, with those far beyond the bulk pulled in."""
        low, middle, high = np.quantile(observations.y, [0.1, 0.5, 0.9])
        reach = _CLIPPED_SPREADS * (high - low) / _NORMAL_RANGE or np.inf
        return np.asarray(np.clip(observations.y, middle - reach, middle + reach))

    def _stand_in_variances(self, parameters: Mapping[str, Any]) -> Array:
        check_positive(NOISE, parameters[NOISE], zero=True)
        check_positive(DEGREES, parameters[DEGREES])
        stated = self._observations.y_std
        squares = parameters[NOISE] + (np.zeros(len(self._observations.y)) if stated is None else stated.ravel() ** 2)
        if not squares.all():
            raise InputError('`likelihood="student-t"` needs a noise_variance or a y_std above zero in every row')
        return np.asarray(squares)

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the squared scale and the degrees of freedom."""
        given = {NOISE: self._given_noise, DEGREES: _DEGREES_PRIOR.centre}
        return given, {NOISE: noise_prior(variance * self._scale**2), DEGREES: _DEGREES_PRIOR}

    def log_density(self, f: Array, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return log p(y | f) and its derivative by f."""
        nu, errors = parameters[DEGREES], self._observations.columns - f
        width = nu * self._stand_in_variances(parameters)[:, None]
        value = -special.betaln(nu / 2, 0.5) - np.log(width) / 2 - (nu + 1) / 2 * np.log1p(errors**2 / width)
        return value, (nu + 1) * errors / (width + errors**2)

    def reweighted(self, f: Array, added: float, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return the targets themselves, each with a variance that grows with its distance from f."""
        nu, y = parameters[DEGREES], self._observations.y.ravel()
        return y, (nu * (self._stand_in_variances(parameters) + added) + (y - f) ** 2) / (nu + 1)

    def parameter_slopes(self, f: Array, parameters: Mapping[str, Any]) -> dict[str, Array]:
        """Return the derivatives of log p(y | f) by the squared scale and by the degrees of freedom."""
        nu, squares = parameters[DEGREES], self._stand_in_variances(parameters)[:, None]
        ratios = (self._observations.columns - f) ** 2 / (nu * squares)
        by_log_width = ((nu + 1) * ratios / (1 + ratios) - 1) / 2
        by_shape = (special.digamma((nu + 1) / 2) - special.digamma(nu / 2) - np.log1p(ratios)) / 2
        return {NOISE: by_log_width / squares, DEGREES: by_log_width / nu + by_shape}

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the variance of the noise, which is larger than the square of its scale."""
        nu = parameters[DEGREES]
        return np.full(values.shape, parameters[NOISE] * nu / (nu - 2) if nu > 2 else math.inf)

    @staticmethod
    def _noise_mixture(parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return the variances and the weights of the Gaussians of which Student's t is a mixture."""
        nu, (levels, weights) = parameters[DEGREES], _quadrature_levels()
        # Squaring the levels puts more of them among the smallest precisions, which make the tails.
        return parameters[NOISE] * nu / 2 / special.gammaincinv(nu / 2, levels**2), 2 * levels * weights

    def distribution(self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array) -> Cdf:
        """Return the distribution function of a Gaussian plus Student's t."""
        noises, weights = self._noise_mixture(parameters)
        return lambda values: normal_cdf((values - means)[..., None], variances[..., None] + noises) @ weights

    def interval(
        self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the interval of a Gaussian plus Student's t."""
        share, centres = (1 + level) / 2, np.zeros_like(means)
        widest = special.ndtri(share) * np.sqrt(variances + self._noise_mixture(parameters)[0].max())
        half = quantile(self.distribution(parameters, rows, centres, variances), share, centres, widest)
        return means - half, means + half

    def draw(self, parameters: Mapping[str, Any], rows: NewRows, values: Array, random: np.random.RandomState) -> Array:
        """Add noise to each value."""
        return values + math.sqrt(parameters[NOISE]) * random.standard_t(parameters[DEGREES], values.shape)


class Poisson(PointwiseLikelihood):
    """Counts whose mean is their exposure times a rate. The Gaussian process is the logarithm of that rate."""

    has_log_link = True

    @staticmethod
    def stand_in(observations: Observations) -> Array:
        """Return the logarithm of each observed rate, with half a count added."""
        if observations.y.min() < 0 or np.any(observations.y != np.floor(observations.y)):
            raise InputError('`likelihood="poisson"` needs counts: whole numbers that are not negative')
        return np.log((observations.columns + 0.5) / _exposures(observations.exposure)).reshape(observations.y.shape)

    def _stand_in_variances(self, parameters: Mapping[str, Any]) -> Array:
        return 1 / (self._observations.y.ravel() + 0.5)

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return nothing, since the mean of a count sets its variance."""
        return {}, {}

    def log_density(self, f: Array, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return log p(y | f) and its derivative by f."""
        counts = self._observations.columns
        log_means = f + np.log(_exposures(self._observations.exposure))
        means = np.exp(np.minimum(log_means, _LARGEST_LOG_RATE))
        return counts * log_means - means - special.gammaln(counts + 1), counts - means

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the variance of a count, which is its mean."""
        return values

    def distribution(self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array) -> Cdf:
        """Return the distribution function of a count whose rate is log-normal."""
        levels, weights = _quadrature_levels()

        def cdf(counts: Array) -> Array:
            rates = _mean_counts(rows, means, variances, levels)
            return np.where(counts < 0, 0, special.pdtr(np.maximum(counts, 0)[..., None], rates) @ weights)

        return cdf

    def interval(
        self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Return whole numbers, both included, between which the probability is as near to `level` as can be."""
        largest = _mean_counts(rows, means, variances, _quadrature_levels()[0][-1:])[..., 0]
        top = np.ceil(largest + 10 * np.sqrt(largest) + 20)
        return count_interval(self.distribution(parameters, rows, means, variances), level, top)

    def draw(self, parameters: Mapping[str, Any], rows: NewRows, values: Array, random: np.random.RandomState) -> Array:
        """Draw a count with each of these means."""
        return random.poisson(values).astype(float)


def _mean_counts(rows: NewRows, means: Array, variances: Array, levels: Array) -> Array:
    """Return these quantiles, along a last axis, of exposure * exp(f)."""
    log_rates = means[..., None] + np.sqrt(variances)[..., None] * special.ndtri(levels)
    return _exposures(rows.exposure)[..., None] * np.exp(np.minimum(log_rates, _LARGEST_LOG_RATE))


def exponentiated(means: Array, covariance: Array, rows: NewRows) -> tuple[Array, Array]:
    """Return the mean of exposure * exp(f), and its variances or its covariance, whichever f is given with."""
    is_whole = covariance.ndim > means.ndim
    values = _exposures(rows.exposure) * np.exp(
        means + (np.einsum("iik->ik", covariance) if is_whole else covariance) / 2
    )
    return values, (values[:, None] * values if is_whole else values**2) * np.expm1(covariance)


def _exposures(exposure: Array | None) -> Array:
    return np.reshape(1.0 if exposure is None else exposure, (-1, 1))
