"""The layers that have weights."""

from dataclasses import dataclass

import numpy as np

from widekern._checks import check_positive
from widekern._types import Array
from widekern.compute.jets import Jet
from widekern.layers.base import Layer, LayerState, Parameters
from widekern.layers.graph import Graph
from widekern.layers.trace import Trace
from widekern.layers.windows import Size, check_axes, check_window, shifted_copies, windows

_WEIGHTS_AT_A_TIME = 2**22


def _check_variances(weight_variance: float, bias_variance: float) -> None:
    check_positive("weight_variance", weight_variance)
    check_positive("bias_variance", bias_variance, zero=True)


def _weighted(x: Array, variance: float, parameters: Parameters) -> Array:
    """x times weights of this variance over the number of x's channels."""
    rows, step = x.reshape(-1, x.shape[-1]), max(_WEIGHTS_AT_A_TIME // parameters.width, 1)
    parts = (rows[:, start : start + step] for start in range(0, rows.shape[1], step))
    total = sum(part @ parameters.normal(part.shape[1], parameters.width) for part in parts)
    return np.reshape((variance / rows.shape[1]) ** 0.5 * total, (*x.shape[:-1], -1))


@dataclass(frozen=True)
class Affine:
    """A dense layer whose variances carry derivatives, for the dense engine."""

    weight_variance: Jet
    bias_variance: Jet

    def advance(self, trace: Trace) -> None:
        trace.affine(self.weight_variance, self.bias_variance)


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer, with weights of variance weight_variance / fan-in. On images it acts on each pixel.

    It maps the kernel K to weight_variance K + bias_variance.
    """

    weight_variance: float = 1.0
    bias_variance: float = 0.0

    def __post_init__(self) -> None:
        _check_variances(self.weight_variance, self.bias_variance)

    def follow(self, units: LayerState) -> LayerState:
        return units._replace(gaussian=True, fresh=True, wide=True)

    def advance(self, trace: Trace) -> None:
        trace.affine(Jet.of(self.weight_variance), Jet.of(self.bias_variance))

    def build(self, graph: Graph) -> None:
        graph.average(None, self.weight_variance, self.bias_variance, trainable=True)

    def finite(self, x: Array, parameters: Parameters) -> Array:
        return _weighted(x, self.weight_variance, parameters) + self.bias_variance**0.5 * parameters.normal(
            parameters.width
        )


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution over signals or images, with weights of variance weight_variance / (taps * channels).

    `size` and `stride` are one number, or one for each spatial axis. `padding` is "same" (zeros, with an odd
    pixel at the end), "valid" or "circular".
    """

    size: Size = 3
    weight_variance: float = 1.0
    bias_variance: float = 0.0
    stride: Size = 1
    padding: str = "same"

    def __post_init__(self) -> None:
        _check_variances(self.weight_variance, self.bias_variance)
        check_window(self.size, self.stride, self.padding)

    def follow(self, units: LayerState) -> LayerState:
        check_axes(units.spatial)
        return units._replace(gaussian=True, fresh=True, wide=True)

    def build(self, graph: Graph) -> None:
        check_axes(graph.axes, self.size, self.stride)
        taps = windows(graph.shape, graph.axes, self.size, self.stride, self.padding)
        graph.average(taps, self.weight_variance, self.bias_variance, trainable=True)

    def finite(self, x: Array, parameters: Parameters) -> Array:
        rows, columns = windows(x.shape[1:3], parameters.axes, self.size, self.stride, self.padding)
        variance = self.weight_variance / (rows.shape[1] * columns.shape[1])
        total = sum(_weighted(part, variance, parameters) for part in shifted_copies(x, rows, columns))
        return total + self.bias_variance**0.5 * parameters.normal(parameters.width)
