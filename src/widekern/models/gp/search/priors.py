"""The priors of one hyperparameter. Each maps a standard normal z to the value at its own quantile Phi(z)."""

import math
import warnings
from typing import Any, Protocol

import numpy as np
from scipy import special, stats

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.parameters import Guess

_TAIL = 1e-100  # a search stays within these quantiles of a distribution
_INSIDE = 1e-12  # keeps rounding from carrying a bound out of a distribution's support


class Axis(Protocol):
    """What a prior needs to know of its hyperparameter. All the arrays are flat."""

    name: str
    shape: tuple[int, ...]
    guess: Guess
    centre: Array
    low: Array
    high: Array

    def coordinates(self, values: Array) -> Array:
        """Turn values into the coordinates in which a search moves."""

    def values(self, coordinates: Array) -> Array:
        """Turn coordinates into values."""


def _log_jacobian(axis: Axis, coordinates: Array) -> Array:
    """Return the logarithm of the derivative of the values by the coordinates."""
    return coordinates if axis.guess.positive else np.zeros_like(coordinates)


def _listed(axis: Axis, coordinates: Array) -> str:
    """Write out the values at these coordinates."""
    text = ", ".join(f"{value:.3g}" for value in axis.values(coordinates))
    return f"[{text}]" if axis.shape else text


class DefaultPrior:
    """A normal distribution of the coordinates about the kernel's guess, cut off at any range that it declares."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        ends = [(axis.coordinates(np.array(end)) - axis.centre) / axis.guess.spread for end in axis.guess.bounds]
        self._truncated = stats.truncnorm(*ends) if np.isfinite(ends).any() else None

    def _standardised(self, coordinates: Array) -> Array:
        return (coordinates - self._axis.centre) / self._axis.guess.spread

    def log_density(self, values: Array) -> Array:
        """Return the log density of each entry, in the hyperparameter's own units."""
        coordinates = self._axis.coordinates(values)
        standard = self._standardised(coordinates)
        density = self._truncated.logpdf(standard) if self._truncated else -(standard**2 + math.log(math.tau)) / 2
        return density - math.log(self._axis.guess.spread) - _log_jacobian(self._axis, coordinates)

    def from_normal(self, z: Array) -> Array:
        """Return the values at the quantiles Phi(z)."""
        standard = self._truncated.ppf(special.ndtr(z).clip(_INSIDE, 1 - _INSIDE)) if self._truncated else z
        return self._axis.values(self._axis.centre + self._axis.guess.spread * standard)

    def to_normal(self, values: Array) -> Array:
        """Return the z that `from_normal` would turn into these values."""
        standard = self._standardised(self._axis.coordinates(values))
        return special.ndtri(self._truncated.cdf(standard)) if self._truncated else standard

    def __str__(self) -> str:
        guess = self._axis.guess
        family = "log-normal" if guess.positive else "normal"
        text = f"{family}(median {_listed(self._axis, self._axis.centre)}, sigma {guess.spread:g})"
        return f"{text} from {guess.bounds[0]:g} to {guess.bounds[1]:g}" if self._truncated else text


class UniformPrior:
    """A uniform distribution of the coordinates between the bounds that the user gave."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def log_density(self, values: Array) -> Array:
        """Return the log density of each entry, in the hyperparameter's own units."""
        axis = self._axis
        return -np.log(axis.high - axis.low) - _log_jacobian(axis, axis.coordinates(values))

    def from_normal(self, z: Array) -> Array:
        """Return the values at the quantiles Phi(z)."""
        axis = self._axis
        return axis.values(axis.low + (axis.high - axis.low) * special.ndtr(z))

    def to_normal(self, values: Array) -> Array:
        """Return the z that `from_normal` would turn into these values."""
        axis = self._axis
        return special.ndtri(np.clip((axis.coordinates(values) - axis.low) / (axis.high - axis.low), 0, 1))

    def __str__(self) -> str:
        axis = self._axis
        family = "log-uniform" if axis.guess.positive else "uniform"
        return f"{family}({_listed(axis, axis.low)}, {_listed(axis, axis.high)})"


class DistributionPrior:
    """A frozen SciPy distribution that the user gave."""

    def __init__(self, axis: Axis, distribution: Any) -> None:
        self._axis = axis
        self._distribution = distribution

    def log_density(self, values: Array) -> Array:
        """Return the log density of each entry, in the hyperparameter's own units."""
        return np.ravel(self._distribution.logpdf(values.reshape(self._axis.shape)))

    def from_normal(self, z: Array) -> Array:
        """Return the values at the quantiles Phi(z)."""
        axis = self._axis
        tail = special.ndtr(-np.abs(z)).reshape(axis.shape)
        values = np.where(z > 0, np.ravel(self._distribution.isf(tail)), np.ravel(self._distribution.ppf(tail)))
        return np.clip(values, axis.values(axis.low), axis.values(axis.high))

    def to_normal(self, values: Array) -> Array:
        """Return the z that `from_normal` would turn into these values."""
        return special.ndtri(np.ravel(self._distribution.cdf(values.reshape(self._axis.shape))))

    def __str__(self) -> str:
        frozen = self._distribution
        arguments = [*map(repr, frozen.args), *(f"{key}={value!r}" for key, value in frozen.kwds.items())]
        return f"{frozen.dist.name}({', '.join(arguments)})"


Prior = DefaultPrior | UniformPrior | DistributionPrior


def is_distribution(given: Any) -> bool:
    """Tell whether a prior that the user gave is a frozen SciPy distribution."""
    return hasattr(given, "dist") and hasattr(given, "logpdf")


def ends_of(given: Any, axis: Axis) -> tuple[Array, Array]:
    """Check a distribution or a pair of bounds, and return the lowest and highest values that it allows."""
    try:
        ends = _far_quantiles(given, axis) if is_distribution(given) else given
        low, high = (np.broadcast_to(np.asarray(end, float), axis.shape).ravel() for end in ends)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"the prior of {axis.name} must be a frozen continuous SciPy distribution, such as "
            f'scipy.stats.lognorm(1), or a pair of bounds, or for length scales "pooled"; got {given!r}'
        ) from None
    if not np.all(low < high) or (axis.guess.positive and np.any(high <= 0)):
        raise InputError(f"the prior of {axis.name} leaves it no room: it runs from {low} to {high}")
    return low, high


def _far_quantiles(distribution: Any, axis: Axis) -> tuple[Array, Array]:
    """Return values just inside the two ends of a distribution's support."""
    lowest = _TAIL
    if axis.guess.positive:
        if np.any(distribution.cdf(0) > 1e-3):
            raise InputError(f"{axis.name} is positive, but its prior gives weight to negative values")
        lowest = np.maximum(_TAIL, 2 * distribution.cdf(0))
    with warnings.catch_warnings(action="ignore"):  # some families cannot reach so far
        tails = distribution.ppf(lowest), distribution.isf(_TAIL)
    low, high = np.where(np.isnan(tails), distribution.support(), tails)
    return low * (1 + _INSIDE * np.sign(low)), high * (1 - _INSIDE * np.sign(high))
