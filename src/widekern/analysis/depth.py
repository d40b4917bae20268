"""Signal propagation in deep dense networks (Poole et al. 2016; Schoenholz et al. 2017).

One layer maps the variance q and correlation c of two inputs' pre-activations to

    q' = weight_variance V(q, q, q) + bias_variance,    c' = (weight_variance V(q, q, c q) + bias_variance) / q'.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals
from widekern.layers.channelwise import as_activation

_VARIANCE_DOUBLINGS = 40  # a variance that would go further than this, up or down from 1, counts as infinite or zero
_CRITICAL = 1e-6


class Propagation(NamedTuple):
    """Where depth takes a network.

    Attributes
    ----------
    variance : float
        The fixed point of the pre-activations' variance, starting from 1. It is 0 if the signal vanishes, and infinite
        if it explodes.
    correlation : float
        The correlation to which any two different inputs tend.
    chi : float
        The weight variance times the mean square of the activation's derivative. Each layer multiplies the mean square
        of a gradient, or of a small difference between inputs, by it. Where the variance settles at a positive number,
        it is also the slope of the correlation map at 1.
    phase : str
        "ordered" if chi < 1, so that gradients vanish; "chaotic" if chi > 1, so that they explode; or "critical".
    correlation_depth : float
        The number of layers over which the distance to the fixed correlation shrinks by a factor e.
    variance_depth : float
        The number of layers over which the distance to the fixed variance shrinks by a factor e.
    """

    variance: float
    correlation: float
    chi: float
    phase: str
    correlation_depth: float
    variance_depth: float


class _Layer:
    """An activation and the dense layer after it, acting on two inputs of one variance."""

    def __init__(self, activation: Any, weight_variance: float, bias_variance: float) -> None:
        check_positive("weight_variance", weight_variance)
        check_positive("bias_variance", bias_variance, zero=True)
        self.activation = as_activation(activation)
        self.weight = weight_variance
        self.bias = bias_variance

    def covariance(self, variance: float, correlation: ArrayLike) -> Array:
        """Return the covariance after the layer."""
        q = np.array(variance, float)
        return self.weight * self.activation.dual(q, q, q * np.asarray(correlation)) + self.bias

    def slope(self, variance: float, correlation: float) -> float:
        """Return the derivative of the covariance after the layer by the covariance before it."""
        q = np.array(variance, float)
        return float(self.weight * self.activation.dual_slope(q, q, q * correlation))

    def next_variance(self, variance: float) -> float:
        """Return the variance after the layer."""
        return float(self.covariance(variance, 1.0))

    def settled_variance(self) -> tuple[float, float]:
        """Return the fixed point that the variance reaches from 1, and a finite, positive stand-in for it."""

        def growth(log_variance: float) -> float:
            change = self.next_variance(2**log_variance) / 2**log_variance - 1
            return change if abs(change) > 1e-14 else 0.0

        if (direction := int(np.sign(growth(0)))) == 0:
            return 1.0, 1.0
        for end in range(direction, direction * (_VARIANCE_DOUBLINGS + 1), direction):
            if growth(end) * direction < 0:
                return (2 ** brentq(growth, end - direction, end, xtol=1e-13),) * 2
        return (math.inf if direction > 0 else 0.0), 2.0**end

    def next_correlation(self, variance: float, correlation: ArrayLike) -> Array:
        """Return the correlation after the layer."""
        return self.covariance(variance, correlation) / self.next_variance(variance)


def _depth_scale(slope: float) -> float:
    """Return the number of layers over which a map of this slope shrinks a distance by a factor e."""
    if slope <= 0:
        return 0.0
    return math.inf if slope > 1 - _CRITICAL else -1 / math.log(slope)


def correlation_map(
    correlation: ArrayLike, activation: Any = "relu", weight_variance: float = 2.0, bias_variance: float = 0.0
) -> Array:
    """Return the correlation of two inputs after one more layer, once their variance has settled.

    Parameters
    ----------
    correlation : array-like
        Correlations before the layer, from -1 to 1.
    activation : str, Activation or callable, default="relu"
        An activation from `widekern.layers`, its name in lower case, or a function.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    ndarray
        The correlations after the layer, in the same shape.
    """
    values = finite_array("correlation", correlation)
    if np.abs(values).max() > 1:
        raise InputError("a correlation lies between -1 and 1")
    layer = _Layer(activation, weight_variance, bias_variance)
    return layer.next_correlation(layer.settled_variance()[1], values)


def signal_propagation(
    activation: Any = "relu", weight_variance: float = 2.0, bias_variance: float = 0.0
) -> Propagation:
    """Find the fixed points of a deep dense network, and how fast it reaches them.

    Beyond a few times `correlation_depth` layers, the network's kernel is nearly constant.

    Parameters
    ----------
    activation : str, Activation or callable, default="relu"
        An activation from `widekern.layers`, its name in lower case, or a function.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    Propagation
        The fixed variance and correlation, chi, the phase, and the two depth scales.

    Examples
    --------
    >>> from widekern import analysis
    >>> state = analysis.signal_propagation("relu", weight_variance=1.0)
    >>> state.variance, state.chi, state.phase
    (0.0, 0.5, 'ordered')
    """
    layer = _Layer(activation, weight_variance, bias_variance)
    limit, q = layer.settled_variance()
    chi = layer.slope(q, 1.0)
    if layer.activation.family.kind == duals.STEP and chi == 0:  # The dual's stand-in for an infinite slope.
        chi = math.inf
    growth = layer.next_variance(q) / q  # It is 1 unless the signal vanishes or explodes.
    correlation, slope = 1.0, chi / growth
    if slope > 1 + _CRITICAL:  # The map is convex on [0, 1], so it has one more fixed point, below 1.

        def gain(c: float) -> float:
            return float(layer.next_correlation(q, c)) - c

        below = min(1 - np.logspace(-9, -0.1, 40), key=gain)
        correlation = brentq(gain, 0, below, xtol=1e-14) if gain(0) > 0 else 0.0
        slope = layer.slope(q, correlation) / growth
    phase = "critical" if abs(chi - 1) <= _CRITICAL else "ordered" if chi < 1 else "chaotic"
    variance_slope = (layer.next_variance(1.0001 * q) - layer.next_variance(0.9999 * q)) / (0.0002 * q)
    return Propagation(limit, correlation, chi, phase, _depth_scale(slope), _depth_scale(abs(variance_slope)))


def critical_line(bias_variances: ArrayLike, activation: Any = "tanh") -> Array:
    """Find the weight variances at which small differences between inputs neither grow nor shrink with depth.

    For the ReLU that is 2 at any bias, and beyond it the variance itself grows without bound.

    Parameters
    ----------
    bias_variances : array-like
        The variances of the biases.
    activation : str, Activation or callable, default="tanh"
        An activation from `widekern.layers`, its name in lower case, or a function.

    Returns
    -------
    ndarray
        For each bias variance, the weight variance at which chi is 1.
    """

    def excess(weight: float, bias: float) -> float:
        layer = _Layer(activation, weight, bias)
        return layer.slope(layer.settled_variance()[1], 1.0) - 1

    def critical(bias: float) -> float:
        for weight in 2.0 ** np.arange(-7.5, 12):
            if excess(weight, bias) > 0:
                return float(brentq(excess, weight / 2, weight, args=(bias,), xtol=1e-9))
        raise InputError(f"this activation has no critical weight variance at the bias variance {bias:g}")

    return np.vectorize(critical, otypes=[float])(finite_array("bias_variances", bias_variances))
