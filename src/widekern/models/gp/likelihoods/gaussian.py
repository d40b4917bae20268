"""The Gaussian likelihood: the errors that came with the measurements, plus noise of one unknown variance."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from widekern._checks import check_positive
from widekern._types import Array
from widekern.kernels import Guess
from widekern.models.gp.likelihoods.quantiles import Cdf, normal_cdf
from widekern.models.gp.noise import Noise
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import NewRows

NOISE = "noise_variance"
_NOISE_SHARE, _NOISE_SPREAD = 0.01, 3.0  # the default prior's median as a share of the data's variance, and its width


def noise_prior(variance: Any) -> Guess:
    """Return the default prior of a noise variance, for data that have this variance."""
    return Guess(_NOISE_SHARE * variance, _NOISE_SPREAD)


def stated_noise(observations: Observations, outputs: Array, scale: float) -> Noise:
    """Return the errors that came with the measurements of some outputs, which must be the same for all of them."""
    n, errors = len(observations.y), observations.y_std
    errors = (
        np.zeros(n)
        if errors is None
        else np.broadcast_to(errors.reshape(n, -1), observations.columns.shape)[:, outputs[0]]
    )
    return Noise(outputs, (errors / scale) ** 2, observations.sources(), observations.covariance, scale)


class GaussianScatter(ABC):
    """The intervals and draws of new observations, for any likelihood under which those are Gaussian."""

    has_log_link: ClassVar[bool] = False

    @abstractmethod
    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the variance of a new observation about these values."""

    def distribution(self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array) -> Cdf:
        """Return the distribution function of a new observation."""
        totals = variances + self.scatter(parameters, rows, means)
        return lambda values: normal_cdf(values - means, totals)

    def interval(
        self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the central interval of a new observation."""
        half = special.ndtri((1 + level) / 2) * np.sqrt(variances + self.scatter(parameters, rows, means))
        return means - half, means + half

    def draw(self, parameters: Mapping[str, Any], rows: NewRows, values: Array, random: np.random.RandomState) -> Array:
        """Add noise to each value."""
        stds = np.sqrt(self.scatter(parameters, rows, values[..., 0]))
        return values + stds[..., None] * random.standard_normal(values.shape)


class GaussianLikelihood(GaussianScatter):
    """Gaussian noise whose one parameter, `noise_variance`, adds to the stated errors.

    Parameters
    ----------
    observations : Observations
        The measurements, with their errors.
    scales : array of shape (n_outputs,)
        The kernel's unit for each output.
    shares : array of shape (n_outputs,)
        Each output's noise variance per unit of the parameter.
    given : float or None
        The parameter's value as the user gave it, or None to start from the data.
    """

    def __init__(self, observations: Observations, scales: Array, shares: Array, given: float | None) -> None:
        self._observations = observations
        self._scales = scales
        self._shares = shares
        self._given = given
        self._stated = self._stated_noises()
        self._gains = [shares[noise.outputs[0]] / noise.scale**2 for noise in self._stated]

    def _stated_noises(self) -> list[Noise]:
        """Group the outputs whose noise is the same in the kernel's units, and return each group's stated errors."""
        groups: dict[tuple[Any, ...], Noise] = {}
        for output, scale in enumerate(self._scales):
            noise = stated_noise(self._observations, np.array([output]), scale)
            is_correlated = noise.covariance is not None or noise.sources.size > 0
            key = scale if is_correlated else None, noise.variances.tobytes(), f"{self._shares[output] / scale**2:.12g}"
            groups[key] = (
                groups[key]._replace(outputs=np.append(groups[key].outputs, output)) if key in groups else noise
            )
        return list(groups.values())

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the given noise variance, and a default prior that is a small share of the data's variance."""
        return {NOISE: self._given}, {NOISE: noise_prior(variance / np.mean(self._gains))}

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the stated errors with the noise variance added."""
        check_positive(NOISE, parameters[NOISE], zero=True)
        return [
            noise._replace(variances=noise.variances + gain * parameters[NOISE])
            for noise, gain in zip(self._stated, self._gains, strict=True)
        ]

    def gradient(self, parameters: Mapping[str, Any], by_variances: list[Array]) -> dict[str, Any]:
        """Sum the derivatives by the rows' variances, since the parameter moves all of them alike."""
        return {NOISE: sum(gain * slopes.sum() for gain, slopes in zip(self._gains, by_variances, strict=True))}

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return each output's noise variance. The stated errors belong to their own measurements, and are left out."""
        return np.broadcast_to(parameters[NOISE] * self._shares, values.shape)

    def subset(self, rows: Array) -> "GaussianLikelihood":
        """Return the likelihood of some of the measurements."""
        return GaussianLikelihood(self._observations.subset(rows), self._scales, self._shares, self._given)
