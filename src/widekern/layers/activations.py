"""Activations: each function beside the factors that turn a compiled shape into its dual."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from widekern._checks import check_choice, check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals, lane_duals
from widekern.compute.jets import Jet
from widekern.layers import hermite
from widekern.layers.base import Layer, LayerLike, LayerState, Parameters
from widekern.layers.graph import Graph
from widekern.layers.trace import Trace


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
        blank = [np.sqrt(self.own.value) * (variance == 0)] if self.kind == duals.STEP else []
        return [self.inner.value, self.outer.value, *blank, *self.extras]

    def variance(self, before: Array) -> Array:
        if self.kind < lane_duals.LEAKY:
            return self.outer.value**2 * duals.evaluate(self.kind, self.own.value)
        return self.at(before, np.ones(before.shape))[0]

    def at(self, variance: Array, correlation: Array) -> tuple[Array, Array]:
        """The dual for two inputs of one variance, and its derivative by their covariance."""
        r = self.own.value * correlation
        value, slope = lane_duals.equal_variance_dual(self.kind, r, self.factors(variance), self.parameter)
        return value, slope * self.inner.value**2


def _standardised(mean: Array, spread: Array) -> Array:
    return mean / np.maximum(spread, 1e-150, dtype=np.float64)


class Activation(Layer):
    """A function of each unit."""

    kind: int
    most_factors = 2

    @property
    def parameter(self) -> float:
        return 0.0

    @abstractmethod
    def __call__(self, z: Array) -> Array: ...

    @abstractmethod
    def dual(self, variance: Jet) -> Dual: ...

    def smoothed(self, mean: Array, spread: Array) -> Array:
        """E f(mean + spread e), for a standard normal e. The closed forms also take a complex mean."""
        return hermite.expected(self, mean, spread)

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        """The activation of units z that are Gaussian with this standard deviation."""
        return self(z)

    def follow(self, units: LayerState) -> LayerState:
        if not units.gaussian:
            raise InputError("its input is not Gaussian, so it has no limit; put Dense or Conv before it")
        return units._replace(gaussian=False)

    def advance(self, trace: Trace) -> None:
        trace.activate(*self.dual(trace.variance)[:4])

    def build(self, graph: Graph) -> None:
        graph.activate(self)

    def finite(self, x: Array, parameters: Parameters) -> Array:
        return self(x)


@dataclass(frozen=True)
class Step(Activation):
    """1 for z >= 0, else 0. It has no NTK."""

    kind = duals.STEP
    most_factors = 3

    def __call__(self, z: Array) -> Array:
        return (z >= 0).astype(np.float64)

    def smoothed(self, mean: Array, spread: Array) -> Array:
        return special.ndtr(_standardised(mean, spread))

    def dual(self, variance: Jet) -> Dual:
        return Dual(self.kind, variance**-0.5, Jet.of(1.0), Jet.of(1.0))


@dataclass(frozen=True)
class Relu(Activation):
    """max(z, 0)."""

    kind = duals.RELU

    @property
    def parameter(self) -> float:
        return 1.0

    @property
    def leak(self) -> float:
        return self.parameter if self.kind == lane_duals.LEAKY else 0.0

    def __call__(self, z: Array) -> Array:
        return np.maximum(z, 0)

    def slope_at(self, z: Array) -> Array:
        return np.where(z > 0, 1.0, self.leak)

    def smoothed(self, mean: Array, spread: Array) -> Array:
        ratio = _standardised(mean, spread)
        positive = mean * special.ndtr(ratio) + spread * np.exp(-(ratio**2) / 2) / math.sqrt(math.tau)
        return (1 - self.leak) * positive + self.leak * mean if self.leak else positive

    def dual(self, variance: Jet) -> Dual:
        inner = variance**-0.5
        return Dual(self.kind, inner, variance * inner, Jet.of(1.0), (), self.parameter)


@dataclass(frozen=True)
class LeakyRelu(Relu):
    """z for z >= 0, else slope * z."""

    slope: float = 0.01
    kind = lane_duals.LEAKY

    def __post_init__(self) -> None:
        if isinstance(self.slope, str) or finite_array("slope", self.slope).ndim:
            raise InputError(f"slope must be a number; got {self.slope!r}")

    @property
    def parameter(self) -> float:
        return self.slope

    def __call__(self, z: Array) -> Array:
        return np.where(z >= 0, z, self.slope * z)


@dataclass(frozen=True)
class Abs(Relu):
    """|z|."""

    kind = lane_duals.LEAKY

    @property
    def parameter(self) -> float:
        return -1.0

    def __call__(self, z: Array) -> Array:
        return np.abs(z)


@dataclass(frozen=True)
class ReluSquared(Activation):
    """max(z, 0)^2."""

    kind = duals.RELU_SQUARED

    def __call__(self, z: Array) -> Array:
        return np.maximum(z, 0) ** 2

    def dual(self, variance: Jet) -> Dual:
        return Dual(self.kind, variance**-0.5, 2 * variance, Jet.of(1.0))


@dataclass(frozen=True)
class Erf(Activation):
    """The error function, whose dual is (2 / pi) arcsin(2 g / sqrt((1 + 2 a)(1 + 2 b)))."""

    kind = duals.ARCSIN

    def __call__(self, z: Array) -> Array:
        return special.erf(z)

    def slope_at(self, z: Array) -> Array:
        return 2 / math.sqrt(math.pi) * np.exp(-(z**2))

    def smoothed(self, mean: Array, spread: Array) -> Array:
        return special.erf(mean / np.sqrt(1 + 2 * spread**2))

    def dual(self, variance: Jet) -> Dual:
        inner = (variance + 0.5) ** -0.5
        return Dual(self.kind, inner, Jet.of(2.0), inner * inner * variance)


@dataclass(frozen=True)
class Gelu(Activation):
    """z Phi(z), with Phi the normal distribution function: the exact form."""

    kind = lane_duals.GELU
    most_factors = 3

    def __call__(self, z: Array) -> Array:
        return z * special.ndtr(z)

    def dual(self, variance: Jet) -> Dual:
        inner = (variance + 1) ** -0.5
        return Dual(self.kind, inner, (variance + 1) * inner, inner * inner * variance, [variance.value * inner.value])


@dataclass(frozen=True)
class Sin(Activation):
    """sin(z)."""

    kind = lane_duals.SINE

    def __call__(self, z: Array) -> Array:
        return np.sin(z)

    def dual(self, variance: Jet) -> Dual:
        return Dual(self.kind, Jet.of(1.0), 0.5 * variance, variance)


class _Series(Activation):
    kind = lane_duals.SERIES
    most_factors = 1 + hermite.MOST_TERMS

    def dual(self, variance: Jet) -> Dual:
        first, *others = hermite.coefficients(self, variance.value)
        return Dual(self.kind, variance**-0.5, Jet(first), Jet.of(1.0), others)


@dataclass(frozen=True)
class Tanh(_Series):
    """tanh(z), by quadrature."""

    def __call__(self, z: Array) -> Array:
        return np.tanh(z)


@dataclass(frozen=True)
class Elementwise(_Series):
    """Any function, by quadrature. A bare function in a list of layers becomes one of these."""

    function: Callable[[Array], Array]

    def __call__(self, z: Array) -> Array:
        return hermite.applied(self.function, z)


@dataclass(frozen=True)
class LayerNorm(Activation):
    """Divides by the standard deviation over channels, at each pixel. There is no epsilon: zeros stay zeros."""

    kind = duals.IDENTITY

    def __call__(self, z: Array) -> Array:
        spread = z.std(axis=-1, keepdims=True)
        return (z - z.mean(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1)

    def follow(self, units: LayerState) -> LayerState:
        super().follow(units)
        return units

    def dual(self, variance: Jet) -> Dual:
        return Dual(self.kind, variance**-0.5, Jet.of(1.0), Jet((variance.value > 0) * 1.0))


BY_NAME: dict[str, Activation] = {"relu": Relu(), "step": Step(), "erf": Erf()}
_MORE_BY_NAME = BY_NAME | {"abs": Abs(), "gelu": Gelu(), "sin": Sin(), "tanh": Tanh()}


def as_activation(value: object) -> Activation:
    """An activation from itself, its name, or a function."""
    if isinstance(value, str):
        check_choice("activation", value, _MORE_BY_NAME)
        return _MORE_BY_NAME[value]
    if isinstance(value, type) or not callable(value) or isinstance(value, LayerNorm | Coupled):
        raise InputError(f"activation must be a name, a function, or a layer such as Relu(); got {value!r}")
    return value if isinstance(value, Activation) else Elementwise(value)


def as_layers(values: Sequence[LayerLike], name: str = "layers") -> list[Layer]:
    if not isinstance(values, list | tuple):
        raise InputError(f"{name} must be a list of layers; got {values!r}")
    for index, value in enumerate(values):
        if isinstance(value, type) or not (isinstance(value, Layer) or callable(value)):
            raise InputError(f"{name}[{index}] must be a layer, such as layers.Relu(), or a function; got {value!r}")
    return [value if isinstance(value, Layer) else Elementwise(value) for value in values]


@dataclass(frozen=True)
class Coupled(Activation):
    """An activation whose outgoing weights are a Gaussian process over its incoming weights.

    For the covariance (1 + 2 alpha)^(d/2) exp(-alpha |w1 - w2|^2 / 2), the plain dual V(a, b, g) becomes
    V(s a, s b, s c g), with s = (1 + alpha) / (1 + 2 alpha) and c = alpha / (1 + alpha)
    (Hazan and Jaakkola 2015, Corollary 2). `activation` is a layer, its name in lower case, or a function.
    """

    activation: Activation | str | Callable[[Array], Array] = "relu"
    alpha: float | Jet = 10.0

    def __post_init__(self) -> None:
        for name in "kind", "most_factors":
            object.__setattr__(self, name, getattr(self._plain, name))
        if not isinstance(self.alpha, Jet):
            check_positive("alpha", self.alpha, zero=True, infinite=True)

    @property
    def _plain(self) -> Activation:
        return as_activation(self.activation)

    @property
    def parameter(self) -> float:
        shrink, coupling = self._shrink_and_coupling()
        return self._plain.parameter * (float((shrink * coupling).value) if self.kind == duals.RELU else 1.0)

    def _shrink_and_coupling(self) -> tuple[Jet, Jet]:
        alpha = Jet.of(self.alpha)
        if alpha.value == math.inf:
            return Jet.of(0.5), Jet.of(1.0)
        return (1 + alpha) * (1 + 2 * alpha) ** -1, alpha * (1 + alpha) ** -1

    def parts(self) -> Sequence[Layer]:
        return [self, self._plain]

    def __call__(self, z: Array) -> Array:
        return self.on_gaussian(z, np.sqrt(np.mean(z**2, axis=-1, keepdims=True)))

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        """E f(sqrt(s c) z + sqrt(s (1 - c)) spread e), whose plain dual is the coupled one."""
        shrink, coupling = (float(jet.value) for jet in self._shrink_and_coupling())
        if coupling == 1:
            return self._plain(shrink**0.5 * z)
        return self._plain.smoothed((shrink * coupling) ** 0.5 * z, (shrink * (1 - coupling)) ** 0.5 * spread)

    def dual(self, variance: Jet) -> Dual:
        shrink, coupling = self._shrink_and_coupling()
        plain = self._plain.dual(shrink * variance)
        return plain._replace(inner=plain.inner * (shrink * coupling) ** 0.5, own=plain.own * coupling)
