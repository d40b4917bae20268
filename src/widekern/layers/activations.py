"""The built-in functions of each unit. Each has its dual in NumPy, and the factors of the compiled form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from widekern._checks import check_choice, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals, lane_duals
from widekern.compute.jets import Jet
from widekern.layers import hermite
from widekern.layers.activation import Activation, Dual, Family, correlation, ratio, size_of
from widekern.layers.base import Layer, LayerLike


def _standardised(mean: Array, spread: Array) -> Array:
    return mean / np.maximum(spread, 1e-150, dtype=np.float64)


def _both_positive(r: Array) -> Array:
    """Return the probability that two standard normal numbers of correlation r are both positive."""
    return np.arccos(-r) / math.tau


def _density_at_origin(r: Array) -> Array:
    """Return the derivative of `_both_positive`, and 0 where that is infinite."""
    return ratio(np.ones_like(r), math.tau * np.sqrt(1 - r**2))


@dataclass(frozen=True)
class Step(Activation):
    """The function that is 1 for z >= 0, and otherwise 0. A network that holds it has no NTK."""

    def __call__(self, z: Array) -> Array:
        return (z >= 0).astype(np.float64)

    def smoothed(self, mean: Array, spread: Array) -> Array:
        return special.ndtr(_standardised(mean, spread))

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        both_blank = (a == 0) & (b == 0)  # Units of zero variance count as one and the same direction.
        return _both_positive(correlation(a, b, g) + both_blank)

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return ratio(_density_at_origin(correlation(a, b, g)), size_of(a, b))

    @property
    def family(self) -> Family:
        return Family(duals.STEP, most_factors=3)

    def factorised(self, variance: Jet) -> Dual:
        return Dual(duals.STEP, variance**-0.5, Jet.of(1.0), Jet.of(1.0))


@dataclass(frozen=True)
class Relu(Activation):
    """The rectifier, max(z, 0)."""

    @property
    def _leak(self) -> float:
        """The slope for negative inputs."""
        return 0.0

    def __call__(self, z: Array) -> Array:
        return np.where(z >= 0, z, self._leak * z) if self._leak else np.maximum(z, 0)

    def slope_at(self, z: Array, spread: Array) -> Array:
        return np.where(z > 0, 1.0, self._leak)

    def smoothed(self, mean: Array, spread: Array) -> Array:
        score = _standardised(mean, spread)
        positive = mean * special.ndtr(score) + spread * np.exp(-(score**2) / 2) / math.sqrt(math.tau)
        return (1 - self._leak) * positive + self._leak * mean if self._leak else positive

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        r = correlation(a, b, g)
        rectified = size_of(a, b) * (np.sqrt(1 - r**2) / math.tau + r * _both_positive(r))
        return (1 - self._leak) ** 2 * rectified + self._leak * g

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return (1 - self._leak) ** 2 * _both_positive(correlation(a, b, g)) + self._leak

    @property
    def family(self) -> Family:
        return Family(lane_duals.LEAKY, self._leak) if self._leak else Family(duals.RELU, 1.0)

    def factorised(self, variance: Jet) -> Dual:
        inner = variance**-0.5
        return Dual(self.family.kind, inner, variance * inner, Jet.of(1.0), (), self.family.parameter)


@dataclass(frozen=True)
class LeakyRelu(Relu):
    """The function that is z for z >= 0, and otherwise slope * z.

    Parameters
    ----------
    slope : float, default=0.01
        The slope for negative inputs.
    """

    slope: float = 0.01

    def __post_init__(self) -> None:
        if isinstance(self.slope, str) or finite_array("slope", self.slope).ndim:
            raise InputError(f"slope must be a number; got {self.slope!r}")

    @property
    def _leak(self) -> float:
        return self.slope


@dataclass(frozen=True)
class Abs(Relu):
    """The absolute value, |z|."""

    @property
    def _leak(self) -> float:
        return -1.0


@dataclass(frozen=True)
class ReluSquared(Activation):
    """The square of the rectifier, max(z, 0)^2, which the arc-cosine kernel of order 2 is made of."""

    def __call__(self, z: Array) -> Array:
        return np.maximum(z, 0) ** 2

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        r = correlation(a, b, g)
        return a * b * (3 * r * np.sqrt(1 - r**2) / math.tau + (1 + 2 * r**2) * _both_positive(r))

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return 4 * Relu().dual(a, b, g)

    @property
    def family(self) -> Family:
        return Family(duals.RELU_SQUARED)

    def factorised(self, variance: Jet) -> Dual:
        return Dual(duals.RELU_SQUARED, variance**-0.5, 2 * variance, Jet.of(1.0))


@dataclass(frozen=True)
class Erf(Activation):
    """The error function, whose dual is (2 / pi) arcsin(2 g / sqrt((1 + 2 a)(1 + 2 b)))."""

    def __call__(self, z: Array) -> Array:
        return special.erf(z)

    def slope_at(self, z: Array, spread: Array) -> Array:
        return 2 / math.sqrt(math.pi) * np.exp(-(z**2))

    def smoothed(self, mean: Array, spread: Array) -> Array:
        return special.erf(mean / np.sqrt(1 + 2 * spread**2))

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        return 2 / math.pi * np.arcsin(correlation(a + 0.5, b + 0.5, g))

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return 4 * Step().dual_slope(a + 0.5, b + 0.5, g)

    @property
    def family(self) -> Family:
        return Family(duals.ARCSIN)

    def factorised(self, variance: Jet) -> Dual:
        inner = (variance + 0.5) ** -0.5
        return Dual(duals.ARCSIN, inner, Jet.of(2.0), inner * inner * variance)


@dataclass(frozen=True)
class Gelu(Activation):
    """The exact GELU, z Phi(z), where Phi is the normal distribution function."""

    def __call__(self, z: Array) -> Array:
        return z * special.ndtr(z)

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        size = size_of(1 + a, 1 + b)
        r = correlation(1 + a, 1 + b, g)
        return g * _both_positive(r) + (r**2 + a * b * (1 - r**2)) * _density_at_origin(r) / size

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        r = correlation(1 + a, 1 + b, g)
        bend = 1 / (1 + a) + 1 / (1 + b) + ratio(1 / ((1 + a) * (1 + b)), 1 - r**2)
        return _both_positive(r) + r * bend * _density_at_origin(r)

    @property
    def family(self) -> Family:
        return Family(lane_duals.GELU, most_factors=3)

    def factorised(self, variance: Jet) -> Dual:
        inner = (variance + 1) ** -0.5
        extra = variance.value * inner.value
        return Dual(lane_duals.GELU, inner, (variance + 1) * inner, inner * inner * variance, [extra])


@dataclass(frozen=True)
class Sin(Activation):
    """The sine, whose dual is exp(-(a + b) / 2) sinh(g)."""

    def __call__(self, z: Array) -> Array:
        return np.sin(z)

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        return -np.sign(g) * np.exp(np.abs(g) - (a + b) / 2) * np.expm1(-2 * np.abs(g)) / 2

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return (np.exp(g - (a + b) / 2) + np.exp(-g - (a + b) / 2)) / 2

    @property
    def family(self) -> Family:
        return Family(lane_duals.SINE)

    def factorised(self, variance: Jet) -> Dual:
        return Dual(lane_duals.SINE, Jet.of(1.0), 0.5 * variance, variance)


@dataclass(frozen=True)
class Tanh(Activation):
    """The hyperbolic tangent, whose dual is found by quadrature."""

    def __call__(self, z: Array) -> Array:
        return np.tanh(z)


@dataclass(frozen=True)
class Elementwise(Activation):
    """Any function of each unit, by quadrature. A bare function in a list of layers becomes one of these.

    Parameters
    ----------
    function : callable
        A function of an array, or of one number, that gives one finite number for each input.
    """

    function: Callable[[Array], Array]

    def __call__(self, z: Array) -> Array:
        return hermite.applied(self.function, z)


BY_NAME: dict[str, Activation] = {"relu": Relu(), "step": Step(), "erf": Erf()}
"""The activations that the dense engine and the sampled kernels have."""
ELEMENTWISE_BY_NAME = BY_NAME | {"abs": Abs(), "gelu": Gelu(), "leakyrelu": LeakyRelu(), "sin": Sin(), "tanh": Tanh()}


def activation_from(value: object, names: dict[str, Activation]) -> Activation:
    """Return an activation that is given as itself, as one of these names, or as a function."""
    if isinstance(value, str):
        check_choice("activation", value, names)
        return names[value]
    if isinstance(value, type) or not callable(value):
        raise InputError(f"activation must be a name, a function, or a layer such as Relu(); got {value!r}")
    return value if isinstance(value, Activation) else Elementwise(value)


def as_layers(values: Sequence[LayerLike], name: str = "layers") -> list[Layer]:
    """Check a list of layers, and turn the bare functions in it into activations."""
    if not isinstance(values, list | tuple):
        raise InputError(f"{name} must be a list of layers; got {values!r}")
    for index, value in enumerate(values):
        if isinstance(value, type) or not (isinstance(value, Layer) or callable(value)):
            raise InputError(f"{name}[{index}] must be a layer, such as layers.Relu(), or a function; got {value!r}")
    return [value if isinstance(value, Layer) else Elementwise(value) for value in values]
