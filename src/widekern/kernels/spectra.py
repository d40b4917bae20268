"""Random draws behind the sampled kernels. They use `RandomState`, whose streams NumPy never changes."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.identity import Fingerprinted

COVARIANCES = ("ornstein-uhlenbeck", "squared-exponential", "matern")
Sampler = Callable[[np.random.RandomState, int, int], Array]

_REMEMBERED = 2
_LOG_GRID = np.linspace(-60, 60, 240_001)
_LIGHTEST = 1e-200  # of the heaviest sample; a lighter one adds nothing, and its feature could overflow


class Mixture(NamedTuple):
    """A feature of x is E f(x . directions + e sqrt(x^2 . variances)), with e standard normal."""

    directions: Array
    variances: Array
    """One row for each input feature, or a single row that they share."""


def _tilted(log_density: Array, uniforms: Array) -> Array:
    """Return positive numbers at these quantiles of a density of their logarithm, given on the grid."""
    mass = np.cumsum(np.exp(log_density - log_density.max()))
    return np.exp(np.interp(uniforms * mass[-1], mass, _LOG_GRID + (_LOG_GRID[1] - _LOG_GRID[0]) / 2))


@lru_cache(_REMEMBERED)
def mixture(covariance: str, length_scale: float, nu: float, d: int, n_samples: int, seed: int) -> Mixture:
    """Draw the features of a built-in covariance.

    Each such covariance is a mixture of squared exponentials exp(-sum_j alpha_j (w1_j - w2_j)^2 / 2).
    Under standard normal weights such a term has the mean prod_j (1 + 2 alpha_j)^(-1/2), so drawing the alphas with
    that extra weight divides the covariance by its own mean, and leaves features of finite variance.
    """
    random = np.random.RandomState(seed)
    normals = random.standard_normal((d, n_samples))
    log_alpha = _LOG_GRID
    log_mean = -np.log1p(2 * np.exp(log_alpha)) / 2
    log_mixer = -log_alpha - 2 * np.log(length_scale)  # of g, where alpha = 1 / (g length_scale^2)

    def log_gamma(shape: float) -> Array:
        return shape * (log_mixer - np.exp(np.minimum(log_mixer, 600)))

    if covariance == "ornstein-uhlenbeck":  # each coordinate has its own g, the square of a standard normal
        alphas = _tilted(log_gamma(0.5) + log_mean, random.uniform(size=(d, n_samples)))
    elif covariance == "matern":
        alphas = _tilted(log_gamma(nu) + d * log_mean, random.uniform(size=(1, n_samples)))
    else:
        alphas = np.ones((1, n_samples)) * length_scale**-2.0
    return Mixture(np.sqrt(alphas / (1 + 2 * alphas)) * normals, 1 / (1 + 2 * alphas))


@lru_cache(_REMEMBERED)
def frequencies(
    sampler: Fingerprinted, factorised: bool, length_scale: float, d: int, n_samples: int, seed: int
) -> tuple[Array, Array]:
    """Draw frequencies v, indexed [feature, sample], and weights that make them follow p(v) exp(-|v|^2).

    If p is a product over coordinates, so is that, and each coordinate is resampled by itself. Otherwise whole
    vectors are weighted, which leaves few that count once d is large.
    """
    random = np.random.RandomState(seed)

    def draw(count: int) -> Array:
        values = finite_array("the spectral sampler's result", sampler.function(random, count, d))
        if values.shape != (count, d):
            raise InputError(f"the spectral sampler must return the shape {(count, d)}, but returned {values.shape}")
        return values / length_scale

    if not factorised:
        vectors = draw(n_samples)
        weights = special.softmax(-np.sum(vectors**2, axis=1))
        counted = weights > _LIGHTEST * weights.max()
        return vectors.T * counted, weights * counted
    kept, filled = np.empty((d, n_samples)), np.zeros(d, int)
    for _ in range(1000):  # rejection, so that the samples are independent
        for j, values in enumerate(draw(n_samples).T):
            accepted = values[random.uniform(size=n_samples) < np.exp(-(values**2))][: n_samples - filled[j]]
            kept[j, filled[j] : filled[j] + len(accepted)] = accepted
            filled[j] += len(accepted)
        if filled.min() == n_samples:
            return kept, np.full(n_samples, 1 / n_samples)
    raise InputError("nearly all of the spectral sampler's frequencies are too high to matter; raise length_scale")


WEIGHTS: dict[str, Callable[[np.random.RandomState, tuple[int, int]], Array]] = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "laplace": lambda random, shape: random.laplace(0, 0.5**0.5, shape),
    "logistic": lambda random, shape: random.logistic(0, 3**0.5 / np.pi, shape),
    "uniform": lambda random, shape: random.uniform(-(3**0.5), 3**0.5, shape),
}


@lru_cache(_REMEMBERED)
def weights(distribution: str, d: int, n_samples: int, seed: int) -> Array:
    """Draw first-layer weights of unit variance, indexed [feature, sample]."""
    return WEIGHTS[distribution](np.random.RandomState(seed), (d, n_samples))
