"""The free hyperparameters of a model: their priors and bounds, and the coordinates in which a search moves."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.parameters import Guess
from widekern.models.gp.search.priors import (
    DefaultPrior,
    DistributionPrior,
    Prior,
    UniformPrior,
    ends_of,
    is_distribution,
)

POOLED = "pooled"
_REACH = 6.0  # a search stays within this many standard deviations of a default prior


class Parameter:
    """One free hyperparameter, which may be a vector. Its coordinates are its logarithms if it is positive.

    Attributes
    ----------
    entries : slice
        Its place in a vector of all the free hyperparameters.
    prior : frozen SciPy distribution, pair of bounds, or None
        The prior as the user gave it. None stands for the default.
    density : Prior
        The distribution that this stands for.
    is_pooled : bool
        Whether a fit draws its entries towards a common level.
    is_proper : bool
        Whether the prior can be normalised.
    centre, low, high : array
        The coordinates of the default prior's median, and of the bounds.
    limits : list of two arrays
        The coordinates of the ends of the range that the kernel declares.
    """

    def __init__(self, name: str, shape: tuple[int, ...], guess: Guess, prior: Any, offset: int) -> None:
        self.name = name
        self.shape = shape
        self.guess = guess
        self.size = math.prod(shape)
        self.entries = slice(offset, offset + self.size)
        self.is_pooled = isinstance(prior, str) and prior == POOLED
        if self.is_pooled and not guess.is_length:
            raise InputError(f'only length scales can be "{POOLED}", and {name} is not one')
        self.prior = None if self.is_pooled else prior
        self.is_distribution = is_distribution(prior)
        self.is_proper = True

        self.centre = self.coordinates(np.broadcast_to(guess.centre, shape).ravel())
        self.low = self.centre - _REACH * guess.spread
        self.high = self.centre + _REACH * guess.spread
        self.density: Prior = DefaultPrior(self)
        if self.prior is not None:
            self._adopt_bounds_of_prior()
            self.density = DistributionPrior(self, prior) if self.is_distribution else UniformPrior(self)
        self.limits = [self.coordinates(np.full(self.size, end)) for end in guess.bounds]
        self.low = np.maximum(self.low, self.limits[0])
        self.high = np.minimum(self.high, self.limits[1])
        if not np.all(self.low < self.high):
            raise InputError(f"the prior of {name} lies outside its range, {guess.bounds[0]:g} to {guess.bounds[1]:g}")

    def _adopt_bounds_of_prior(self) -> None:
        """Take the bounds from the user's prior. Where it has no end, leave as much room as the default would."""
        low, high = map(self.coordinates, ends_of(self.prior, self))
        self.is_proper = self.is_distribution or bool(np.isfinite([low, high]).all())
        room = self.high - self.low
        self.low = np.where(np.isfinite(low), low, np.minimum(self.low, high - room))
        self.high = np.where(np.isfinite(high), high, np.maximum(self.high, low + room))

    def coordinates(self, values: Array) -> Array:
        """Turn values into coordinates. For a positive hyperparameter, zero and below are minus infinity."""
        if not self.guess.positive:
            return np.asarray(values, float)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0.0))

    def values(self, coordinates: Array) -> Array:
        """Turn coordinates into values."""
        values = np.exp(coordinates) if self.guess.positive else coordinates
        return np.clip(values, *self.guess.bounds)

    def describe(self) -> str:
        """Describe the prior in a line."""
        return str(self.density)


class Space:
    """All the free hyperparameters as one vector.

    Attributes
    ----------
    given : dict
        The value of every hyperparameter, free or not, before the search.
    free : list of Parameter
    size : int
        The length of the vector.
    """

    def __init__(self, given: Mapping[str, Any], guesses: Mapping[str, Guess], priors: Any, fixed: Any) -> None:
        priors = priors or {}
        fixed = [fixed] if isinstance(fixed, str) else fixed or ()
        if not isinstance(priors, Mapping) or not isinstance(fixed, Collection):
            raise InputError("priors must be a dictionary, and fixed a list, of hyperparameters' names")
        held = {name for prefix in fixed for name in _matching(prefix, given)}
        chosen = {name: prior for key, prior in priors.items() for name in _matching(key, given, whole=True)}
        self.given = dict(given)
        self.free: list[Parameter] = []
        self.size = 0
        for name, value in given.items():
            guess = guesses.get(name)
            if name not in held and (name in chosen or not _is_switched_off(value, guess)):
                self.free.append(Parameter(name, np.shape(value), _usable(guess), chosen.get(name), self.size))
                self.size += np.size(value)
        self._distributions = {name: prior for name, prior in chosen.items() if is_distribution(prior)}

    def joined(self, parts: Iterable[Any]) -> Array:
        """Make one vector from a number or an array for each free hyperparameter."""
        vector = np.empty(self.size)
        for free, part in zip(self.free, parts, strict=True):
            vector[free.entries] = np.ravel(part)
        return vector

    def vector(self, named: Mapping[str, Any]) -> Array:
        """Gather the entries of the free hyperparameters from a dictionary."""
        return self.joined(named[free.name] for free in self.free)

    def named(self, values: Array) -> dict[str, Any]:
        """Return every hyperparameter by name, with the free ones at these values."""
        named = dict(self.given)
        for free in self.free:
            part = values[free.entries]
            named[free.name] = part.reshape(free.shape) if free.shape else float(part[0])
        return named

    def _each(self, function: Callable[[Parameter, Array], Array], vector: Array) -> Array:
        return self.joined(function(free, vector[free.entries]) for free in self.free)

    def coordinates(self, values: Array) -> Array:
        """Turn values into the coordinates in which a search moves."""
        return self._each(Parameter.coordinates, values)

    def values(self, coordinates: Array) -> Array:
        """Turn coordinates into values."""
        return self._each(Parameter.values, coordinates)

    def from_normal(self, z: Array) -> Array:
        """Return the values at the priors' quantiles Phi(z), so that a standard normal z gives a draw of the priors."""
        return self._each(lambda free, part: free.density.from_normal(part), z)

    def to_normal(self, values: Array) -> Array:
        """Return the z that `from_normal` would turn into these values."""
        return self._each(lambda free, part: free.density.to_normal(part), values)

    def log_densities(self, values: Array) -> Array:
        """Return the log prior density of each entry, in its own units."""
        return self._each(lambda free, part: free.density.log_density(part), values)

    def log_prior(self, named: Mapping[str, Any]) -> float:
        """Return the log density of those priors that the user gave as distributions."""
        return float(sum(np.sum(prior.logpdf(named[name])) for name, prior in self._distributions.items()))


def _is_switched_off(value: Any, guess: Guess | None) -> bool:
    """Tell whether a value stays as it is: infinity does, and so does a zero that removes a part of the model."""
    return guess is None or not np.all(np.isfinite(value)) or (guess.off_at_zero and not np.all(value))


def _usable(guess: Guess | None) -> Guess:
    """Replace a guess that cannot centre a prior, as that of a switched-off hyperparameter cannot."""
    if guess is None or (guess.positive and not np.all(np.isfinite(guess.centre) & np.greater(guess.centre, 0))):
        return Guess(1.0)
    return guess


def _matching(key: object, names: Collection[str], *, whole: bool = False) -> list[str]:
    """Find the hyperparameter with this name or, unless `whole`, all those nested under it."""
    found = [name for name in names if name == key or (not whole and name.startswith(f"{key}__"))]
    if not found and (whole or key != "kernel"):
        near = difflib.get_close_matches(str(key), names, n=1, cutoff=0.5)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise InputError(f"this model has no hyperparameter {key!r}.{hint} It has: {', '.join(names)}")
    return found
