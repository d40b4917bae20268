"""The spectral mixture kernel."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn
from widekern.kernels.classic import spreads
from widekern.kernels.derivatives import Along, Slopes, directional
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat
from widekern.kernels.separable import Profile, feature_gaps, slopes_of_product

_COMPONENTS = 3
_PER_COMPONENT = ("weight", "period", "length_scale")


class SpectralMixture(BuiltIn):
    """A kernel whose power spectrum is a sum of Gaussian peaks (Wilson and Adams 2013), so that a fit can learn it.

    Each component is weight * exp(-(x - y)^2 / (2 length_scale^2)) cos(2 pi (x - y) / period). With several features,
    its exponentials and cosines are multiplied over them. A Gaussian process fits all three for every component, and
    looks for the periods in the periodogram of the data.

    Parameters
    ----------
    n_components : int or None, default=None
        The number of peaks. By default it is the length of the other arguments, or 3 if none is a sequence.
    weight : float, array-like of shape (n_components,) or None, default=None
        Each component's variance. By default they are equal, and add up to 1.
    period : float, array-like of shape (n_components,) or (n_components, n_features), or None, default=None
        Each component's period, shared by the features or one for each. The default is 1, 1/2, 1/3 and so on.
    length_scale : float, array-like of shape (n_components,) or (n_components, n_features), default=1.0
        The distance over which each component keeps its phase.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernel = kernels.SpectralMixture(weight=[2.0, 1.0], period=[12.0, 6.0], length_scale=100.0)
    >>> kernel([[0.0]], [[0.0], [6.0], [12.0]]).round(2)
    array([[ 3.  , -1.  ,  2.98]])
    """

    hyperparameters = _PER_COMPONENT

    def __init__(
        self,
        n_components: int | None = None,
        weight: ArrayLike | None = None,
        period: ArrayLike | None = None,
        length_scale: ArrayLike = 1.0,
    ) -> None:
        if n_components is None:
            lengths = (len(np.asarray(value)) for value in (weight, period, length_scale) if np.ndim(value))  # type: ignore[arg-type]
            n_components = next(lengths, _COMPONENTS)
        check_integer("n_components", n_components, 1)

        def for_each(value: Any) -> Any:
            return value if np.ndim(value) else np.full(n_components, value)

        self.n_components = n_components
        self.weight = for_each(1 / n_components if weight is None else weight)
        self.period = for_each(1 / np.arange(1, n_components + 1) if period is None else period)
        self.length_scale = for_each(length_scale)
        self.validate_arguments()

    def set_params(self, **params: Any) -> Self:
        """Change arguments in place. A new number of components puts those that are not given back to their defaults.

        Parameters
        ----------
        **params : dict
            New values, under the names that `get_params` gives.

        Returns
        -------
        SpectralMixture
            This kernel.
        """
        is_resized = params.get("n_components", self.n_components) != self.n_components
        super().set_params(**params)
        self.__dict__.update(vars(SpectralMixture(**(params if is_resized else self.get_params()))))
        return self

    def validate_arguments(self) -> None:
        for name in _PER_COMPONENT:
            given, most_axes = getattr(self, name), 1 if name == "weight" else 2
            values = finite_array(name, given)
            if values.shape[:1] != (self.n_components,) or values.ndim > most_axes or values.min() <= 0:
                raise InputError(f"{name} must be above 0 in each of the {self.n_components} components; got {given!r}")

    def _table(self, name: str, X: Array) -> Array:
        """Return the periods or the length scales, with a row for each component and a column for each feature."""
        table = np.asarray(getattr(self, name), float).reshape(self.n_components, -1)
        if table.shape[1] not in (1, X[0].size):
            raise InputError(f"{name} has {table.shape[1]} columns, but the inputs have {X[0].size} features")
        return np.broadcast_to(table, (self.n_components, X[0].size))

    def _components(self, X: Array) -> Iterator[tuple[float, Array, Array]]:
        """Yield each component's weight, angular frequencies and length scales."""
        return zip(self.weight, 2 * np.pi / self._table("period", X), self._table("length_scale", X), strict=True)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 0
        for weight, frequencies, lengths in self._components(X):
            out += weight * _wave_packets(frequencies, lengths, X, Y)

    def unchecked_diag(self, X: Array) -> Array:
        return np.full(len(X), sum(float(weight) for weight, _, _ in self._components(X)))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        by_x, by_y = np.zeros(flat(X).shape), np.zeros(flat(Y).shape)
        by_weight = np.empty(self.n_components)
        by_period, by_length = np.empty((2, self.n_components, X[0].size))
        for q, (weight, frequencies, lengths) in enumerate(self._components(X)):
            weighted = weight * weights * _wave_packets(frequencies, lengths, X, Y)
            by_weight[q] = weighted.sum() / weight
            for k, gaps in enumerate(feature_gaps(X, Y)):
                # No float is an exact zero of the cosine, so its logarithmic derivative is always finite.
                by_phases = -weighted * np.tan(frequencies[k] * gaps)
                through_decay = -weighted * gaps / lengths[k] ** 2
                by_gaps = frequencies[k] * by_phases + through_decay
                by_x[:, k] += by_gaps.sum(axis=1)
                by_y[:, k] -= by_gaps.sum(axis=0)
                by_period[q, k] = -np.vdot(by_phases, gaps) * frequencies[k] ** 2 / (2 * np.pi)
                by_length[q, k] = -np.vdot(through_decay, gaps) / lengths[k]
        parameters = {
            "weight": by_weight,
            "period": _folded(by_period, self.period),
            "length_scale": _folded(by_length, self.length_scale),
        }
        return Gradient(parameters, by_x.reshape(X.shape), by_y.reshape(Y.shape))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        count, width = self._table("period", X).shape
        # The periods run from twice the inputs' standard deviation down to a few times their spacing.
        shortest = min(16 / len(X) ** (1 / width), 1.0)
        shares = np.geomspace(2.0, shortest, 2 * count + 1)[1::2]

        def guess(value: ArrayLike, factors: Array, **kind: Any) -> Guess:
            columns = np.size(value) // count
            centre = np.outer(factors, spreads(X, np.ones(columns))).reshape(np.shape(value))
            # Each entry gets the feature that it belongs to. Entries that the features share take them in turn.
            return Guess(centre, inputs=flat(X)[:, np.arange(np.size(value)) % width], **kind)

        return {
            "weight": Guess(np.full(count, (variance or 1.0) / count)),
            "period": guess(self.period, shares, is_period=True),
            "length_scale": guess(self.length_scale, np.ones(count), is_length=True),
        }


def _folded(table: Array, value: ArrayLike) -> Array:
    """Turn derivatives by component and feature into those by a parameter that the features may share."""
    return (table if np.size(value) == table.size else table.sum(axis=1)).reshape(np.shape(value))


def _wave_packets(frequencies: Array, lengths: Array, X: Array, Y: Array) -> Array:
    """Return a tile of one component of a spectral mixture, without its weight."""
    product = np.ones((len(X), len(Y)))
    for frequency, length, gaps in zip(frequencies, lengths, feature_gaps(X, Y), strict=True):
        product *= np.exp(-0.5 * (gaps / length) ** 2) * np.cos(frequency * gaps)
    return product


def _wave_packet_profile(frequencies: Array, lengths: Array, k: int, gaps: Array) -> Profile:
    frequency, precision = frequencies[k], lengths[k] ** -2
    wave = np.exp(1j * frequency * gaps - precision * gaps**2 / 2)
    rate = 1j * frequency - precision * gaps
    return Profile(wave.real, (rate * wave).real, ((rate**2 - precision) * wave).real)


@directional.register
def _of_spectral_mixture(kernel: SpectralMixture, x: Along, y: Along) -> Slopes:
    total = Slopes(0.0, 0.0, 0.0, 0.0)
    for weight, frequencies, lengths in kernel._components(x.rows):
        part = slopes_of_product(partial(_wave_packet_profile, frequencies, lengths), x, y)
        total = Slopes(*(so_far + weight * term for so_far, term in zip(total, part, strict=True)))
    return total
