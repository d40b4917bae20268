"""Activations, each as the factors that turn a shape of `widekern.compute.duals` into its dual."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from widekern.compute import duals
from widekern.compute.jets import Jet
from widekern.layers.trace import Trace


class Dual(NamedTuple):
    """The dual outer(a) outer(b) shape(inner(a) inner(b) g), for inputs of variance a and b."""

    kind: int
    inner: Jet
    outer: Jet
    own: Jet
    """inner(a)^2 a, given apart so that it can be exactly 1."""


class Activation(ABC):
    @abstractmethod
    def dual(self, variance: Jet) -> Dual: ...

    def advance(self, trace: Trace) -> None:
        trace.activate(*self.dual(trace.variance))


class Step(Activation):
    """1 for z >= 0, else 0."""

    def dual(self, variance: Jet) -> Dual:
        return Dual(duals.STEP, variance**-0.5, Jet.of(1.0), Jet.of(1.0))


class Relu(Activation):
    """max(z, 0)."""

    def dual(self, variance: Jet) -> Dual:
        return Dual(duals.RELU, variance**-0.5, variance**0.5, Jet.of(1.0))


class ReluSquared(Activation):
    """max(z, 0)^2."""

    def dual(self, variance: Jet) -> Dual:
        return Dual(duals.RELU_SQUARED, variance**-0.5, 2 * variance, Jet.of(1.0))


class Erf(Activation):
    """The error function, whose dual is (2 / pi) arcsin(2 g / sqrt((1 + 2 a)(1 + 2 b)))."""

    def dual(self, variance: Jet) -> Dual:
        inner = (variance + 0.5) ** -0.5
        return Dual(duals.ARCSIN, inner, Jet.of(2.0), inner * inner * variance)


@dataclass(frozen=True)
class Coupled(Activation):
    """An activation whose outgoing weights are a Gaussian process over its incoming weights.

    For the covariance (1 + 2 alpha)^(d/2) exp(-alpha |w1 - w2|^2 / 2), the plain dual V(a, b, g) becomes
    V(s a, s b, s c g), with s = (1 + alpha) / (1 + 2 alpha) and c = alpha / (1 + alpha)
    (Hazan and Jaakkola 2015, Corollary 2).
    """

    activation: Activation
    alpha: float | Jet

    def dual(self, variance: Jet) -> Dual:
        alpha = Jet.of(self.alpha)
        if alpha.value == math.inf:
            shrink, coupling = Jet.of(0.5), Jet.of(1.0)
        else:
            shrink, coupling = (1 + alpha) * (1 + 2 * alpha) ** -1, alpha * (1 + alpha) ** -1
        kind, inner, outer, own = self.activation.dual(shrink * variance)
        return Dual(kind, inner * (shrink * coupling) ** 0.5, outer, own * coupling)


BY_NAME: dict[str, Activation] = {"relu": Relu(), "step": Step(), "erf": Erf()}
