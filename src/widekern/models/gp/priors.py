"""The free hyperparameters of a model: their priors, bounds and coordinates."""

import difflib
import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.gradients import Guess

_REACH = 6.0  # a search stays within this many standard deviations of a default prior
_TAIL = 1e-100  # and within these quantiles of the user's own
_INSIDE = 1e-12  # keeps rounding from carrying a bound out of a distribution's support


@dataclass
class Parameter:
    """One free hyperparameter, which may be a vector. A search moves its logarithm if it is positive."""

    name: str
    shape: tuple[int, ...]
    guess: Guess
    prior: Any
    """A frozen SciPy distribution, a pair of bounds, or None for the default."""

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)
        self.centre = self.coordinates(np.broadcast_to(self.guess.centre, self.shape).ravel())
        self.low, self.high = self.centre - _REACH * self.guess.spread, self.centre + _REACH * self.guess.spread
        self.is_distribution = hasattr(self.prior, "dist") and hasattr(self.prior, "logpdf")
        if self.prior is not None:
            low, high = self._ends()
            with np.errstate(divide="ignore"):
                low, high = self.coordinates(np.maximum(low, 0) if self.guess.positive else low), self.coordinates(high)
            self.is_proper = self.is_distribution or bool(np.isfinite(low).all() and np.isfinite(high).all())
            span = 2 * _REACH * self.guess.spread
            self.low = np.where(np.isfinite(low), low, np.minimum(self.low, high - span))
            self.high = np.where(np.isfinite(high), high, np.maximum(self.high, low + span))

    def _ends(self) -> tuple[Array, Array]:
        try:
            if self.is_distribution:
                if self.guess.positive and np.any(self.prior.cdf(0) > 1e-3):
                    raise InputError(f"{self.name} is positive, but its prior gives weight to negative values")
                lowest = np.maximum(_TAIL, 2 * self.prior.cdf(0)) if self.guess.positive else _TAIL
                with warnings.catch_warnings(action="ignore"):  # some families cannot reach so far
                    tails = np.array([self.prior.ppf(lowest), self.prior.isf(_TAIL)])
                ends = np.where(np.isnan(tails), self.prior.support(), tails)
                ends *= 1 + _INSIDE * np.sign(ends) * np.reshape([1, -1], (2, *[1] * (ends.ndim - 1)))
            else:
                ends = self.prior
            low, high = (np.broadcast_to(np.asarray(end, float), self.shape).ravel() for end in ends)
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError):
            raise InputError(
                f"the prior of {self.name} must be a frozen continuous SciPy distribution, such as "
                f"scipy.stats.lognorm(1), or a pair of bounds; got {self.prior!r}"
            ) from None
        if not np.all(low < high) or (self.guess.positive and np.any(high <= 0)):
            raise InputError(f"the prior of {self.name} leaves it no room: it runs from {low} to {high}")
        return low, high

    def coordinates(self, values: Array) -> Array:
        return np.log(values) if self.guess.positive else np.asarray(values, float)

    def values(self, coordinates: Array) -> Array:
        return np.exp(coordinates) if self.guess.positive else coordinates

    def log_density(self, values: Array) -> Array:
        """The prior's log density at each entry, in the hyperparameter's own units."""
        if self.is_distribution:
            return np.ravel(self.prior.logpdf(values.reshape(self.shape)))
        coordinates = self.coordinates(values)
        jacobian = coordinates if self.guess.positive else 0 * coordinates
        if self.prior is not None:
            return -np.log(self.high - self.low) - jacobian
        standard = (coordinates - self.centre) / self.guess.spread
        return -(standard**2) / 2 - math.log(self.guess.spread * math.sqrt(math.tau)) - jacobian

    def from_normal(self, z: Array) -> Array:
        """The values at the prior's quantiles Phi(z), so that a standard normal z is a draw from the prior."""
        if self.prior is None:
            return self.values(self.centre + self.guess.spread * z)
        if not self.is_distribution:
            return self.values(self.low + (self.high - self.low) * special.ndtr(z))
        tail = special.ndtr(-np.abs(z)).reshape(self.shape)
        values = np.where(z > 0, np.ravel(self.prior.isf(tail)), np.ravel(self.prior.ppf(tail)))
        return np.clip(values, self.values(self.low), self.values(self.high))

    def to_normal(self, values: Array) -> Array:
        if self.prior is None:
            return (self.coordinates(values) - self.centre) / self.guess.spread
        if self.is_distribution:
            return stats.norm.ppf(np.ravel(self.prior.cdf(values.reshape(self.shape))))
        return stats.norm.ppf(np.clip((self.coordinates(values) - self.low) / (self.high - self.low), 0, 1))

    def describe(self) -> str:
        def numbers(coordinates: Array) -> str:
            return ", ".join(f"{value:.3g}" for value in self.values(coordinates)).join(
                "[]" if self.shape else ("", "")
            )

        if self.is_distribution:
            arguments = [*map(repr, self.prior.args), *(f"{key}={value!r}" for key, value in self.prior.kwds.items())]
            return f"{self.prior.dist.name}({', '.join(arguments)})"
        family = "log-" if self.guess.positive else ""
        if self.prior is None:
            return f"{family}normal(median {numbers(self.centre)}, sigma {self.guess.spread:g})"
        return f"{family}uniform({numbers(self.low)}, {numbers(self.high)})"


class Space:
    """All free hyperparameters as one vector."""

    def __init__(self, given: Mapping[str, Any], guesses: Mapping[str, Guess], priors: Any, fixed: Any) -> None:
        priors, fixed = priors or {}, [fixed] if isinstance(fixed, str) else fixed or ()
        if not isinstance(priors, Mapping) or not isinstance(fixed, Collection):
            raise InputError("priors must be a dictionary, and fixed a list, of hyperparameters' names")
        held = {name for prefix in fixed for name in _matching(prefix, given)}
        chosen = {name: prior for key, prior in priors.items() for name in _matching(key, given, whole=True)}
        self.given, self.free = dict(given), []
        for name, value in given.items():
            guess = guesses.get(name)
            # Zero and infinity switch a part of a model off. They stay, unless a prior asks otherwise.
            off = guess is None or not np.all((np.asarray(value) != 0) & np.isfinite(value))
            if name not in held and (name in chosen or not off):
                if guess is None or (
                    guess.positive and not np.all(np.isfinite(guess.centre) & (np.asarray(guess.centre) > 0))
                ):
                    guess = Guess(1.0)
                self.free.append(Parameter(name, np.shape(value), guess, chosen.get(name)))
        self.held_priors = {name: prior for name, prior in chosen.items() if name in held and hasattr(prior, "logpdf")}
        self.size = sum(free.size for free in self.free)

    def joined(self, parts: Any) -> Array:
        """One vector from a part for each free hyperparameter."""
        return np.concatenate(
            [np.zeros(0), *(np.broadcast_to(np.ravel(p), f.size) for p, f in zip(parts, self.free, strict=True))]
        )

    def parts(self, vector: Array) -> list[tuple[Parameter, Array]]:
        pieces = np.split(vector, np.cumsum([free.size for free in self.free])[:-1]) if self.free else []
        return list(zip(self.free, pieces, strict=True))

    def named(self, values: Array) -> dict[str, Any]:
        """Every hyperparameter, with the free ones at these values."""
        return self.given | {
            free.name: part.reshape(free.shape) if free.shape else float(part[0]) for free, part in self.parts(values)
        }

    def vector(self, named: Mapping[str, Any]) -> Array:
        return self.joined(named[free.name] for free in self.free)

    def apply(self, method: str, vector: Array) -> Array:
        """One of `Parameter`'s methods, on each hyperparameter's part of a vector."""
        return self.joined(getattr(free, method)(part) for free, part in self.parts(vector))

    def log_prior(self, named: Mapping[str, Any]) -> float:
        """The log density of the priors that the user gave as distributions."""
        priors = self.held_priors | {free.name: free.prior for free in self.free if free.is_distribution}
        return float(sum(np.sum(prior.logpdf(named[name])) for name, prior in priors.items()))


def _matching(key: object, names: Collection[str], *, whole: bool = False) -> list[str]:
    """The hyperparameter with this name or, unless `whole`, all those nested under it."""
    found = [name for name in names if name == key or (not whole and name.startswith(f"{key}__"))]
    if not found and (whole or key != "kernel"):
        near = difflib.get_close_matches(str(key), names, n=1, cutoff=0.5)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise InputError(f"this model has no hyperparameter {key!r}.{hint} It has: {', '.join(names)}")
    return found
