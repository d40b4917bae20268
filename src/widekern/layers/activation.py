"""What an activation is. The function alone is enough: its dual then comes from a Hermite series."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals, lane_duals, tape
from widekern.compute.jets import Jet
from widekern.layers import hermite
from widekern.layers.base import Layer, LayerState, Weights, redefines
from widekern.layers.covariance import Covariance

if TYPE_CHECKING:
    from widekern.layers.graph import Graph
    from widekern.layers.trace import Trace

_PARALLEL = 1 - 32 * np.finfo(np.float64).eps
_RELATIVE_STEP = 1e-6
_NEGLIGIBLE_VARIANCE = 1e-14
_CLOSED_FORMS = ("dual", "dual_slope", "factorised", "family", "smoothed", "slope_at")


class Family(NamedTuple):
    """Which of the compiled formulas gives an activation's dual."""

    kind: int
    """One of the constants in `widekern.compute.duals` or `widekern.compute.lane_duals`."""
    parameter: float = 0.0
    most_factors: int = 2
    """The most numbers that the formula needs for each pixel of each input."""


class Dual(NamedTuple):
    """The dual as a function of r = inner(a) inner(b) g, for inputs of variances a, b and covariance g.

    For a plain shape it is outer(a) outer(b) shape(r). The families of `widekern.compute.lane_duals` read
    `outer` and `extras` in their own ways.
    """

    kind: int
    inner: Jet
    outer: Jet
    own: Jet
    """inner(a)^2 a, given apart so that it can be exactly 1."""
    extras: Sequence[Array] = ()
    parameter: float = 0.0

    def factors(self, variance: Array) -> list[Any]:
        """List the numbers that the general engine reads for pixels of these variances."""
        blank = [np.sqrt(self.own.value) * (variance == 0)] if self.kind == duals.STEP else []
        return [self.inner.value, self.outer.value, *blank, *self.extras]

    def variance(self, before: Array) -> Array:
        """Return the mean square of the activation's outputs, given the variances of its inputs."""
        if self.kind < lane_duals.LEAKY:
            return self.outer.value**2 * duals.evaluate(self.kind, self.own.value)
        return self.at(before, np.ones(before.shape))[0]

    def at(self, variance: Array, correlation: Array) -> tuple[Array, Array]:
        """Return the dual for two inputs of one variance, and its derivative by their covariance."""
        r = self.own.value * correlation
        value, slope = lane_duals.equal_variance_dual(self.kind, r, self.factors(variance), self.parameter)
        return value, slope * self.inner.value**2


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, and give 0 where the denominator is 0."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0)


def size_of(a: Array, b: Array) -> Array:
    """Return sqrt(a b), without forming a product that could overflow."""
    return np.sqrt(a) * np.sqrt(b)


def correlation(a: Array, b: Array, g: Array) -> Array:
    """Return g / sqrt(a b). It is 0 where a variance is, and exactly +-1 where only rounding says otherwise."""
    r = ratio(g, size_of(a, b))
    return tape.linear(lambda r: np.where(np.abs(r) > _PARALLEL, np.sign(r), r), lambda by: by, r)


def lifted(variance: Array, family: Family) -> Array:
    """While a gradient is taken, raise variances of 0 to a negligible size, so that blank pixels have slopes too.

    The step and layer normalisation jump at 0, so their variances stay as they are.
    """
    if not isinstance(variance, tape.Traced) or family.kind in (duals.STEP, duals.IDENTITY) or variance.all():
        return variance
    return variance + (variance == 0) * _NEGLIGIBLE_VARIANCE * (variance.value.max() or 1.0)


class Activation(Layer):
    """A function of each unit.

    A subclass needs only `__call__`. Its kernel is then found by quadrature, and runs on the compiled engine. The same
    holds for a subclass of a built-in activation that has a `__call__` of its own. If you know the closed form, you
    can also supply `dual` and `dual_slope`, which then run in NumPy.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from scipy.special import expit
    >>> from widekern import kernels, layers
    >>> @dataclass(frozen=True)
    ... class Swish(layers.Activation):
    ...     beta: float = 1.0
    ...     hyperparameters = ("beta",)
    ...
    ...     def __call__(self, z):
    ...         return z * expit(self.beta * z)
    >>> kernels.NNGP(activation=Swish(2.0))([[1.0], [2.0]]).shape
    (2, 2)
    """

    needs_all_pairs = False
    _is_elementwise: ClassVar[bool] = True
    """False if each output also depends on the spread of the other channels."""
    _has_own_dual: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """Drop the closed forms that a subclass inherits if it is a different function."""
        super().__init_subclass__(**options)
        if any(redefines(cls, name, since="factorised") for name in ("dual", "dual_slope")):
            cls._has_own_dual = True
        if cls._is_elementwise:
            for name in _CLOSED_FORMS:
                if redefines(cls, "__call__", since=name) and getattr(cls, name) is not vars(Activation)[name]:
                    setattr(cls, name, vars(Activation)[name])

    @abstractmethod
    def __call__(self, z: Array) -> Array:
        """Apply the function.

        Parameters
        ----------
        z : ndarray
            The units, with the channels on the last axis.

        Returns
        -------
        ndarray
            The outputs, in the shape of `z`.
        """

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        """Return the mean of f(u) f(v) over centred Gaussian units u and v.

        Parameters
        ----------
        a, b : ndarray
            The variances of u and v.
        g : ndarray
            Their covariance. The three arrays are broadcast together.

        Returns
        -------
        ndarray
            The covariance that the next layer receives.
        """
        return hermite.series(self, a, b, correlation(a, b, g))

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        """Return the derivative of `dual` by the covariance, which is the mean of f'(u) f'(v).

        Parameters
        ----------
        a, b : ndarray
            The variances of u and v.
        g : ndarray
            Their covariance. The three arrays are broadcast together.

        Returns
        -------
        ndarray
            The factor by which the activation multiplies the NTK.
        """
        return ratio(hermite.series(self, a, b, correlation(a, b, g), slope=True), size_of(a, b))

    @property
    def family(self) -> Family:
        """The formula by which the compiled engines evaluate the dual."""
        return Family(lane_duals.SERIES, most_factors=1 + hermite.MOST_TERMS)

    def factorised(self, variance: Jet) -> Dual:
        """Return what the compiled engines need to know of each input, apart from its pairs.

        Parameters
        ----------
        variance : Jet
            The variance of each input's units.

        Returns
        -------
        Dual
            The factors that the `family` of the dual reads.
        """
        first, *others = hermite.coefficients(self, variance.value)
        return Dual(lane_duals.SERIES, variance**-0.5, Jet(first), Jet.of(1.0), others)

    def smoothed(self, mean: Array, spread: Array) -> Array:
        """Return the mean of f(mean + spread e) over a standard normal e.

        Parameters
        ----------
        mean : ndarray
            The centre of the noise. The closed forms also take complex numbers.
        spread : ndarray
            The standard deviation of the noise.

        Returns
        -------
        ndarray
            The smoothed function, in the shape of `mean`.
        """
        return hermite.expected(self, mean, spread)

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        """Apply the function to Gaussian units whose standard deviation is known.

        Parameters
        ----------
        z : ndarray
            The units, with the channels on the last axis.
        spread : ndarray
            Their standard deviation, for an activation that would otherwise estimate it from the channels.

        Returns
        -------
        ndarray
            The outputs, in the shape of `z`.
        """
        return self(z)

    def slope_at(self, z: Array, spread: Array) -> Array:
        """Return the derivative of `on_gaussian` by each unit. Without a formula, it is a central difference.

        Parameters
        ----------
        z : ndarray
            The units, with the channels on the last axis.
        spread : ndarray
            Their standard deviation.

        Returns
        -------
        ndarray
            The derivatives, in the shape of `z`.
        """
        step = _RELATIVE_STEP * np.asarray(spread, np.float64)
        return ratio(self.on_gaussian(z + step, spread) - self.on_gaussian(z - step, spread), 2 * step)

    def limit(self, covariance: Covariance) -> Covariance:
        a, b = (lifted(variance, self.family) for variance in covariance.variances())
        g = covariance.nngp
        return covariance.replace(self.dual(a, b, g), covariance.ntk * self.dual_slope(a, b, g))

    def finite(self, x: Array, weights: Weights) -> Array:
        return self(x)

    def follow(self, state: LayerState) -> LayerState:
        if not state.gaussian:
            raise InputError("its input is not Gaussian, so it has no limit; put Dense or Conv before it")
        if not self._is_elementwise and redefines(type(self), "__call__", since="dual") and self._is_compiled():
            raise InputError("it has its own __call__, which is not a function of each unit alone; define its dual too")
        return state._replace(gaussian=False)

    def _is_compiled(self) -> bool:
        return super()._is_compiled() and not self._has_own_dual

    def _build(self, graph: Graph) -> None:
        graph.activate(self)

    def _advance(self, trace: Trace) -> None:
        trace.activate(self.factorised(trace.variance))
