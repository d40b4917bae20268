"""Signal propagation in deep dense networks (Poole et al. 2016; Schoenholz et al. 2017).

One layer maps the variance q and correlation c of two inputs' pre-activations to

    q' = weight_variance V(q, q, q) + bias_variance,    c' = (weight_variance V(q, q, c q) + bias_variance) / q'.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals
from widekern.compute.jets import Jet
from widekern.layers.activations import Coupled, as_activation

_VARIANCE_DOUBLINGS = 40  # a variance that would go further than this, up or down from 1, counts as infinite or zero
_CRITICAL = 1e-6


class Propagation(NamedTuple):
    """Where depth takes a network."""

    variance: float
    """The fixed point of the pre-activations' variance, starting from 1. It may be 0 or infinite."""
    correlation: float
    """The correlation to which any two different inputs tend."""
    chi: float
    """The slope of the correlation map at 1."""
    phase: str
    """"ordered" (chi < 1), "chaotic" (chi > 1) or "critical"."""
    correlation_depth: float
    """The layers over which the distance to the fixed correlation shrinks by a factor e."""
    variance_depth: float
    """The same for the variance."""


class _Layer:
    def __init__(self, activation: Any, weight_variance: float, bias_variance: float) -> None:
        check_positive("weight_variance", weight_variance)
        check_positive("bias_variance", bias_variance, zero=True)
        self.activation = activation if isinstance(activation, Coupled) else as_activation(activation)
        self.weight, self.bias = weight_variance, bias_variance

    def covariance(self, variance: float, correlation: ArrayLike) -> tuple[Array, Array]:
        """The covariance after the layer, and its derivative by the covariance before."""
        q = np.array(variance, float)
        value, slope = self.activation.dual(Jet(q)).at(q, np.asarray(correlation, float))
        return self.weight * value + self.bias, self.weight * slope

    def next_variance(self, variance: float) -> float:
        return float(self.covariance(variance, 1.0)[0])

    def settled_variance(self) -> tuple[float, float]:
        """The fixed point that the variance reaches from 1, and a finite, positive variance that stands for it."""

        def growth(log_variance: float) -> float:
            change = self.next_variance(2**log_variance) / 2**log_variance - 1
            return change if abs(change) > 1e-14 else 0.0

        if (direction := int(np.sign(growth(0)))) == 0:
            return 1.0, 1.0
        for end in range(direction, direction * (_VARIANCE_DOUBLINGS + 1), direction):
            if growth(end) * direction < 0:
                return (2 ** brentq(growth, end - direction, end, xtol=1e-13),) * 2
        return (math.inf if direction > 0 else 0.0), 2.0**end

    def correlations(self, variance: float, correlation: ArrayLike) -> tuple[Array, Array]:
        """The correlation map and its slope."""
        covariance, slope = self.covariance(variance, correlation)
        after = self.next_variance(variance)
        return covariance / after, slope * variance / after


def _depth(slope: float) -> float:
    return 0.0 if slope <= 0 else math.inf if slope > 1 - _CRITICAL else -1 / math.log(slope)


def correlation_map(
    correlation: ArrayLike, activation: Any = "relu", weight_variance: float = 2.0, bias_variance: float = 0.0
) -> Array:
    """The correlation after one more layer, once the variance has settled.

    `activation` is a layer, its name in lower case, or a function.
    """
    values = finite_array("correlation", correlation)
    if np.abs(values).max() > 1:
        raise InputError("a correlation lies between -1 and 1")
    layer = _Layer(activation, weight_variance, bias_variance)
    return layer.correlations(layer.settled_variance()[1], values)[0]


def signal_propagation(
    activation: Any = "relu", weight_variance: float = 2.0, bias_variance: float = 0.0
) -> Propagation:
    """The fixed points of a deep network, and how fast it reaches them.

    Beyond a few times `correlation_depth` layers, its kernel is nearly constant.
    """
    layer = _Layer(activation, weight_variance, bias_variance)
    limit, q = layer.settled_variance()
    chi = slope = float(layer.correlations(q, 1.0)[1])
    if layer.activation.kind == duals.STEP and chi == 0:  # the engine's stand-in for an infinite slope
        chi = math.inf
    correlation = 1.0
    if chi > 1 + _CRITICAL:  # the map is convex on [0, 1], so there is one more fixed point, where it is below 1

        def gain(c: float) -> float:
            return float(layer.correlations(q, c)[0]) - c

        below = min(1 - np.logspace(-9, -0.1, 40), key=gain)
        correlation = brentq(gain, 0, below, xtol=1e-14) if gain(0) > 0 else 0.0
        slope = float(layer.correlations(q, correlation)[1])
    phase = "critical" if abs(chi - 1) <= _CRITICAL else "ordered" if chi < 1 else "chaotic"
    variance_slope = (layer.next_variance(1.0001 * q) - layer.next_variance(0.9999 * q)) / (0.0002 * q)
    return Propagation(limit, correlation, chi, phase, _depth(slope), _depth(abs(variance_slope)))


def critical_line(bias_variances: ArrayLike, activation: Any = "tanh") -> Array:
    """For each bias variance, the weight variance at which small differences between inputs neither grow nor shrink.

    For ReLU that is 2 at any bias, and beyond it the variance itself grows without bound.
    """

    def excess(weight: float, bias: float) -> float:
        layer = _Layer(activation, weight, bias)
        return float(layer.covariance(layer.settled_variance()[1], 1.0)[1]) - 1

    def critical(bias: float) -> float:
        for weight in 2.0 ** np.arange(-7.5, 12):
            if excess(weight, bias) > 0:
                return float(brentq(excess, weight / 2, weight, args=(bias,), xtol=1e-9))
        raise InputError(f"this activation has no critical weight variance at the bias variance {bias:g}")

    return np.vectorize(critical, otypes=[float])(finite_array("bias_variances", bias_variances))
