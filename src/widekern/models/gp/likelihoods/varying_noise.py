"""Gaussian likelihoods whose noise differs from row to row: with the input, the output, or the kind of measurement."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Guess
from widekern.kernels.rows import flat
from widekern.models.gp.likelihoods.gaussian import NOISE, GaussianScatter, noise_prior, stated_noise
from widekern.models.gp.noise import Noise
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import NewRows

NOISE_SHAPE = "noise_shape"
SHAPE_PRIOR = stats.norm(0, 1)
GRADIENT_NOISE = "gradient_noise_variance"

_LANDMARKS, _KNOTS = 200, 9
_FEATURES, _MORE_FEATURES, _MOST_FEATURES = 8, 3, 32  # for one input, for each further one, and in all
_LOG_SPREAD = 2.0  # the prior standard deviation of the noise variance's logarithm
_LENGTH = 0.3  # of the noise's variation, as a share of an input's range
_SHORT_SHARE = 0.1  # of that prior variance, for variation over a third of that length


class RowNoise(GaussianScatter):
    """A single output whose noise variance is a function of the kernel's inputs X and of the parameters."""

    def __init__(self, observations: Observations, X: Array, scale: float, given: float | None) -> None:
        self._observations = observations
        self._X = X
        self._scale = scale
        self._given = given

    @abstractmethod
    def _variances(self, parameters: Mapping[str, Any], X: Array) -> Array:
        """Return the noise variance at each row, in the units of y."""

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the stated errors with each row's noise added."""
        variances = self._variances(parameters, self._X)
        if not np.all((variances >= 0) & np.isfinite(variances)):
            raise InputError("a noise variance must be finite and not negative")
        stated = stated_noise(self._observations, np.zeros(1, int), self._scale)
        return [stated._replace(variances=stated.variances + variances / self._scale**2)]

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the noise variance at new rows."""
        return self._variances(parameters, rows.X)[:, None]

    def subset(self, rows: Array) -> Self:
        """Return the likelihood of some of the measurements."""
        part = copy.copy(self)
        part._observations, part._X = self._observations.subset(rows), self._X[rows]
        return part


class NoiseFeatures(NamedTuple):
    """Smooth functions of the inputs, whose sum with standard normal weights is the prior of the noise's logarithm.

    They are the leading eigenfunctions of a kernel on the inputs' ranks, so the noise stays level beyond the data.
    """

    knots: Array
    """Evenly spaced quantiles of each input."""
    landmarks: Array
    projection: Array

    @classmethod
    def of(cls, X: Array) -> NoiseFeatures:
        """Make the features that suit these training inputs."""
        sample = flat(X[np.random.default_rng(0).permutation(len(X))[:_LANDMARKS]]).astype(np.float64)
        knots = np.quantile(flat(X), np.linspace(0, 1, _KNOTS), axis=0).astype(np.float64)
        values, vectors = np.linalg.eigh(cls(knots, sample, np.eye(len(sample)))(sample))
        count = min(_FEATURES + _MORE_FEATURES * (sample.shape[1] - 1), _MOST_FEATURES)
        leading = np.flatnonzero(values > 1e-6 * values[-1])[::-1][:count]
        return cls(knots, sample, _LOG_SPREAD * vectors[:, leading] / np.sqrt(values[leading]))

    def _ranks(self, X: Array) -> Array:
        levels = np.linspace(0, 1, len(self.knots))
        return np.column_stack([np.interp(x, knots, levels) for x, knots in zip(flat(X).T, self.knots.T, strict=True)])

    def __call__(self, X: Array) -> Array:
        """Return the features of each row. Half of their variance is additive over the inputs, and half is joint."""
        ranks, landmarks = self._ranks(X) / _LENGTH, self._ranks(self.landmarks) / _LENGTH

        def profile(squares: Array) -> Array:
            return (1 - _SHORT_SHARE) * np.exp(-squares / 2) + _SHORT_SHARE * np.exp(-9 * squares / 2)

        additive = sum(profile((x[:, None] - y) ** 2) for x, y in zip(ranks.T, landmarks.T, strict=True))
        joint = profile(cdist(ranks, landmarks, "sqeuclidean") / ranks.shape[1])
        return np.asarray((additive / ranks.shape[1] + joint) / 2 @ self.projection)


class Heteroscedastic(RowNoise):
    """Noise of variance noise_variance * exp(features(x) . noise_shape)."""

    def __init__(
        self, observations: Observations, X: Array, scale: float, given: float | None, features: NoiseFeatures
    ) -> None:
        super().__init__(observations, features(X), scale, given)
        self._features = features

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the typical noise variance, and the weights that shape it."""
        level = np.zeros(self._X.shape[1])
        shape_prior = Guess(level, 1.0, positive=False, off_at_zero=False)
        return {NOISE: self._given, NOISE_SHAPE: level}, {
            NOISE: noise_prior(variance * self._scale**2),
            NOISE_SHAPE: shape_prior,
        }

    def _variances(self, parameters: Mapping[str, Any], X: Array) -> Array:
        """Return the noise variance at rows that are given by their features."""
        return np.asarray(parameters[NOISE] * np.exp(X @ parameters[NOISE_SHAPE]))

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the noise variance at new rows."""
        return self._variances(parameters, self._features(rows.X))[:, None]

    def gradient(self, parameters: Mapping[str, Any], by_variances: list[Array]) -> dict[str, Any]:
        """Carry the derivatives by the rows' variances back to the parameters."""
        by_level = by_variances[0] * np.exp(self._X @ parameters[NOISE_SHAPE]) / self._scale**2
        return {NOISE: by_level.sum(), NOISE_SHAPE: parameters[NOISE] * by_level @ self._X}


class NoiseByOutput(RowNoise):
    """A noise variance for each of several correlated outputs. The last column of X is a row's output."""

    def __init__(self, observations: Observations, X: Array, scale: float, given: float | None, sizes: Array) -> None:
        super().__init__(observations, X, scale, given)
        self._sizes = sizes

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the noise variances, with priors that follow the size of each output."""
        given = None if self._given is None else np.full(len(self._sizes), self._given)
        return {NOISE: given}, {NOISE: noise_prior(variance * self._sizes**2)}

    def _variances(self, parameters: Mapping[str, Any], X: Array) -> Array:
        return np.broadcast_to(parameters[NOISE], self._sizes.shape)[X[:, -1].astype(int)]

    def gradient(self, parameters: Mapping[str, Any], by_variances: list[Array]) -> dict[str, Any]:
        """Sum the derivatives by the rows' variances over each output."""
        return {NOISE: np.bincount(self._X[:, -1].astype(int), by_variances[0], len(self._sizes)) / self._scale**2}


class NoiseOfGradients(RowNoise):
    """One noise variance for values, and one for the derivative by each input. The last column of X tells which."""

    def __init__(
        self, observations: Observations, X: Array, scale: float, given: float | None, sizes: Array, stated: bool
    ) -> None:
        """`sizes` are those of the values and of each derivative. Derivatives with `stated` errors get no noise."""
        super().__init__(observations, X, scale, given)
        self._sizes = sizes
        self._stated = stated

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return the noise variances, with priors that follow the size of each kind of measurement."""
        priors = {NOISE: noise_prior(self._sizes[0] ** 2), GRADIENT_NOISE: noise_prior(self._sizes[1:] ** 2)}
        of_gradients = priors[GRADIENT_NOISE].centre * (not self._stated)
        return {NOISE: self._given, GRADIENT_NOISE: of_gradients}, priors

    def _variances(self, parameters: Mapping[str, Any], X: Array) -> Array:
        return np.append(parameters[NOISE], parameters[GRADIENT_NOISE])[X[:, -1].astype(int)]

    def gradient(self, parameters: Mapping[str, Any], by_variances: list[Array]) -> dict[str, Any]:
        """Sum the derivatives by the rows' variances over each kind of measurement."""
        sums = np.bincount(self._X[:, -1].astype(int), by_variances[0], len(self._sizes)) / self._scale**2
        return {NOISE: sums[0], GRADIENT_NOISE: sums[1:]}
