"""The activations that also depend on the spread of a pixel's channels, which at infinite width is not random."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals, lane_duals
from widekern.compute.jets import Jet
from widekern.layers.activation import Activation, Dual, Family, correlation, ratio, size_of
from widekern.layers.activations import ELEMENTWISE_BY_NAME, activation_from
from widekern.layers.base import Layer, LayerState

if TYPE_CHECKING:
    from widekern.layers.trace import Trace


def _root_mean_square(z: Array) -> Array:
    return np.sqrt(np.mean(z**2, axis=-1, keepdims=True))


@dataclass(frozen=True)
class LayerNorm(Activation):
    """Divides by the standard deviation over channels, at each pixel. There is no epsilon: zeros stay zeros."""

    _is_elementwise = False

    def __call__(self, z: Array) -> Array:
        return self.on_gaussian(z - z.mean(axis=-1, keepdims=True), z.std(axis=-1, keepdims=True))

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        return ratio(z, spread)

    def follow(self, state: LayerState) -> LayerState:
        super().follow(state)
        return state

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        return correlation(a, b, g)

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return ratio(np.ones_like(g), size_of(a, b))

    @property
    def family(self) -> Family:
        return Family(duals.IDENTITY)

    def factorised(self, variance: Jet) -> Dual:
        return Dual(duals.IDENTITY, variance**-0.5, Jet.of(1.0), Jet((variance.value > 0) * 1.0))


@dataclass(frozen=True)
class Exp(Activation):
    """The activation whose dual is exponential in the correlation r: sqrt(a b) exp(sharpness (r - 1)).

    After a convolution, this is the patch kernel of convolutional kernel networks (Mairal 2016): the product of two
    patches' lengths and a Gaussian kernel between their directions. It keeps each pixel's variance as it is.

    With s for the spread of a pixel's channels and u = sqrt(sharpness) z / s, the function s exp(u - sharpness) has
    this dual, but its tails are so heavy that a network needs millions of channels to come near it. The finite form
    is therefore s (cos u + sin u), which has the same NNGP and the same NTK, and is bounded.

    Parameters
    ----------
    sharpness : float, default=3.0
        How fast the kernel falls as two inputs turn apart.
    """

    sharpness: float = 3.0
    hyperparameters = ("sharpness",)
    _is_elementwise = False

    def __post_init__(self) -> None:
        check_positive("sharpness", self.sharpness)

    def __call__(self, z: Array) -> Array:
        return self.on_gaussian(z, _root_mean_square(z))

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        phase = self.sharpness**0.5 * ratio(z, spread)
        return spread * (np.cos(phase) + np.sin(phase))

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        return size_of(a, b) * np.exp(self.sharpness * (correlation(a, b, g) - 1))

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        return self.sharpness * np.exp(self.sharpness * (correlation(a, b, g) - 1))

    @property
    def family(self) -> Family:
        return Family(lane_duals.EXPONENTIAL, self.sharpness)

    def factorised(self, variance: Jet) -> Dual:
        inner = variance**-0.5
        return Dual(lane_duals.EXPONENTIAL, inner, variance * inner, Jet.of(1.0), (), self.sharpness)


def _shrink_and_coupling(alpha: Jet) -> tuple[Jet, Jet]:
    """Return the factors s and c of a coupled activation."""
    if alpha.value == math.inf:
        return Jet.of(0.5), Jet.of(1.0)
    return (1 + alpha) * (1 + 2 * alpha) ** -1, alpha * (1 + alpha) ** -1


@dataclass(frozen=True)
class Coupled(Activation):
    """An activation whose outgoing weights are a Gaussian process over its incoming weights.

    For the covariance (1 + 2 alpha)^(d/2) exp(-alpha |w1 - w2|^2 / 2), the plain dual V(a, b, g) becomes
    V(s a, s b, s c g), with s = (1 + alpha) / (1 + 2 alpha) and c = alpha / (1 + alpha)
    (Hazan and Jaakkola 2015, Corollary 2).

    Parameters
    ----------
    activation : Activation, str or callable, default="relu"
        A function of each unit, given as a layer, as that layer's name in lower case, or as a function.
    alpha : float, default=10.0
        The inverse squared length scale of the process. Infinity gives independent weights.
    """

    activation: Activation | str | Callable[[Array], Array] = "relu"
    alpha: float = 10.0
    hyperparameters = ("alpha",)
    _is_elementwise = False

    def __post_init__(self) -> None:
        if not self._plain._is_elementwise:
            raise InputError(f"activation must be a function of each unit alone; got {self.activation!r}")
        check_positive("alpha", self.alpha, zero=True, infinite=True)

    @property
    def _plain(self) -> Activation:
        return activation_from(self.activation, ELEMENTWISE_BY_NAME)

    def _factors(self) -> tuple[float, float]:
        shrink, coupling = _shrink_and_coupling(Jet.of(self.alpha))
        return shrink.value, coupling.value

    def parts(self) -> Sequence[Layer]:
        return [self, self._plain]

    def __call__(self, z: Array) -> Array:
        return self.on_gaussian(z, _root_mean_square(z))

    def on_gaussian(self, z: Array, spread: Array) -> Array:
        # The mean of f(sqrt(s c) z + sqrt(s (1 - c)) spread e) over a normal e has the coupled dual as its plain one.
        shrink, coupling = self._factors()
        if coupling == 1:
            return self._plain(shrink**0.5 * z)
        return self._plain.smoothed((shrink * coupling) ** 0.5 * z, (shrink * (1 - coupling)) ** 0.5 * spread)

    def dual(self, a: Array, b: Array, g: Array) -> Array:
        shrink, coupling = self._factors()
        if self.family.kind == duals.STEP:  # Units of zero variance count as one and the same direction.
            both_blank = (a == 0) & (b == 0)
            a, b, g = a + both_blank, b + both_blank, g + both_blank
        return self._plain.dual(shrink * a, shrink * b, shrink * coupling * g)

    def dual_slope(self, a: Array, b: Array, g: Array) -> Array:
        shrink, coupling = self._factors()
        return shrink * coupling * self._plain.dual_slope(shrink * a, shrink * b, shrink * coupling * g)

    @property
    def family(self) -> Family:
        plain = self._plain.family
        return plain._replace(parameter=math.prod(self._factors())) if plain.kind == duals.RELU else plain

    def factorised(self, variance: Jet) -> Dual:
        return self._factorised_at(variance, Jet.of(self.alpha))

    def _factorised_at(self, variance: Jet, alpha: Jet) -> Dual:
        shrink, coupling = _shrink_and_coupling(alpha)
        plain = self._plain.factorised(shrink * variance)
        return plain._replace(inner=plain.inner * (shrink * coupling) ** 0.5, own=plain.own * coupling)

    def _advance(self, trace: Trace) -> None:
        trace.activate(self._factorised_at(trace.variance, trace.parameter("alpha", self.alpha)))


def as_activation(value: object) -> Activation:
    """Return an activation that is given as itself, as its name in lower case, or as a function."""
    return activation_from(value, ELEMENTWISE_BY_NAME | {"exp": Exp()})
