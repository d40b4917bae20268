"""The Gaussian likelihood: the errors that came with the measurements, plus noise of one unknown variance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from widekern._checks import check_positive
from widekern._types import Array
from widekern.kernels.gradients import Guess
from widekern.models.gp.noise import Noise
from widekern.models.gp.observations import Observations

NOISE = "noise_variance"
_NOISE_SHARE, _NOISE_SPREAD = 0.01, 3.0  # the default prior's median as a share of the data's variance, and its width


class GaussianLikelihood:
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
        given, n = self._observations, len(self._observations.y)
        sources = given.sources()
        variances = 0.0 if given.y_std is None else given.y_std.reshape(n, -1) ** 2
        variances = np.broadcast_to(variances, (n, len(self._scales))) / self._scales**2
        correlated = given.covariance is not None or sources.size > 0
        groups: dict[tuple[Any, ...], list[int]] = {}
        for output, scale in enumerate(self._scales):
            gain = f"{self._shares[output] / scale**2:.12g}"
            groups.setdefault((scale if correlated else None, variances[:, output].tobytes(), gain), []).append(output)
        return [
            Noise(np.array(outputs), variances[:, outputs[0]], sources, given.covariance, self._scales[outputs[0]])
            for outputs in groups.values()
        ]

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the given noise variance, and a default prior that is a small share of the data's variance."""
        return {NOISE: self._given}, {NOISE: Guess(_NOISE_SHARE * variance / np.mean(self._gains), _NOISE_SPREAD)}

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the stated errors with the noise variance added."""
        check_positive(NOISE, parameters[NOISE], zero=True)
        return [
            noise._replace(variances=noise.variances + gain * parameters[NOISE])
            for noise, gain in zip(self._stated, self._gains, strict=True)
        ]

    def gradient(self, by_variances: list[Array]) -> dict[str, Any]:
        """Sum the derivatives by the rows' variances, since the parameter moves all of them alike."""
        return {NOISE: sum(gain * slopes.sum() for gain, slopes in zip(self._gains, by_variances, strict=True))}

    def scatter(self, parameters: Mapping[str, Any]) -> Array:
        """Return each output's noise variance. The stated errors belong to their own measurements, and are left out."""
        return np.asarray(parameters[NOISE] * self._shares)

    def subset(self, rows: Array) -> "GaussianLikelihood":
        """Return the likelihood of some of the measurements."""
        return GaussianLikelihood(self._observations.subset(rows), self._scales, self._shares, self._given)
