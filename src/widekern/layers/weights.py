"""The layers that have weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widekern._checks import check_positive
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Covariance
from widekern.layers.graph import Graph
from widekern.layers.trace import Trace
from widekern.layers.windows import Size, axes_of, check_axes, check_window, shifted_copies, windows

_WEIGHTS_AT_A_TIME = 2**22


def _check_variances(weight_variance: float, bias_variance: float) -> None:
    check_positive("weight_variance", weight_variance)
    check_positive("bias_variance", bias_variance, zero=True)


def _weighted(x: Array, variance: float, weights: Weights) -> Array:
    """Multiply x by random weights, whose variance is this one over the number of x's channels."""
    rows = x.reshape(-1, x.shape[-1])
    step = max(_WEIGHTS_AT_A_TIME // weights.width, 1)
    parts = (rows[:, start : start + step] for start in range(0, rows.shape[1], step))
    total = sum(part @ weights.normal(part.shape[1], weights.width) for part in parts)
    return np.reshape((variance / rows.shape[1]) ** 0.5 * total, (*x.shape[:-1], -1))


def _affine_limit(covariance: Covariance, weight_variance: float, bias_variance: float) -> Covariance:
    nngp = weight_variance * covariance.nngp + bias_variance
    return covariance.replace(nngp, nngp + weight_variance * covariance.ntk)


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer. On signals and images it acts on each pixel.

    It maps the kernel K to weight_variance K + bias_variance.

    Parameters
    ----------
    weight_variance : float, default=1.0
        The variance of each weight, times the fan-in.
    bias_variance : float, default=0.0
        The variance of each bias.
    """

    weight_variance: float = 1.0
    bias_variance: float = 0.0
    hyperparameters = ("weight_variance", "bias_variance")
    needs_all_pairs = False

    def __post_init__(self) -> None:
        _check_variances(self.weight_variance, self.bias_variance)

    def follow(self, state: LayerState) -> LayerState:
        return state._replace(gaussian=True, fresh=True, wide=True)

    def limit(self, covariance: Covariance) -> Covariance:
        return _affine_limit(covariance, self.weight_variance, self.bias_variance)

    def finite(self, x: Array, weights: Weights) -> Array:
        return _weighted(x, self.weight_variance, weights) + self.bias_variance**0.5 * weights.normal(weights.width)

    def _build(self, graph: Graph) -> None:
        graph.average(None, self.weight_variance, self.bias_variance, trainable=True)

    def _advance(self, trace: Trace) -> None:
        weight_variance = trace.parameter("weight_variance", self.weight_variance)
        trace.affine(weight_variance, trace.parameter("bias_variance", self.bias_variance))

    def _is_homogeneous(self) -> bool:
        return self.bias_variance == 0


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution over signals or images.

    Parameters
    ----------
    size : int or tuple of int, default=3
        The side of the window, or one for each spatial axis.
    weight_variance : float, default=1.0
        The variance of each weight, times the fan-in, which is the number of taps times the number of channels.
    bias_variance : float, default=0.0
        The variance of each bias.
    stride : int or tuple of int, default=1
        The step between windows, or one for each spatial axis.
    padding : {"same", "valid", "circular"}, default="same"
        "same" pads with zeros, and puts an odd pixel of padding at the end.
    """

    size: Size = 3
    weight_variance: float = 1.0
    bias_variance: float = 0.0
    stride: Size = 1
    padding: str = "same"
    hyperparameters = ("weight_variance", "bias_variance")
    needs_pixels = True
    needs_all_pairs = False

    def __post_init__(self) -> None:
        _check_variances(self.weight_variance, self.bias_variance)
        check_window(self.size, self.stride, self.padding)

    def windows(self, shape: tuple[int, ...], axes: int) -> tuple[Array, Array]:
        """Say which input pixels each output pixel reads.

        Parameters
        ----------
        shape : tuple of int
            The height and width of the input. A signal has height 1.
        axes : int
            1 for signals and 2 for images.

        Returns
        -------
        rows, columns : ndarray of int
            For each axis, a table with a row for each output pixel and a column for each tap. Padding is -1.
        """
        return windows(shape, axes, self.size, self.stride, self.padding)

    def follow(self, state: LayerState) -> LayerState:
        check_axes(state.spatial)
        return state._replace(gaussian=True, fresh=True, wide=True)

    def limit(self, covariance: Covariance) -> Covariance:
        averaged = covariance.averaged(*self.windows(covariance.shape, covariance.axes))
        return _affine_limit(averaged, self.weight_variance, self.bias_variance)

    def finite(self, x: Array, weights: Weights) -> Array:
        rows, columns = self.windows(x.shape[1:3], weights.axes)
        variance = self.weight_variance / (rows.shape[1] * columns.shape[1])
        total = sum(_weighted(part, variance, weights) for part in shifted_copies(x, rows, columns))
        return total + self.bias_variance**0.5 * weights.normal(weights.width)

    def _build(self, graph: Graph) -> None:
        graph.average(self.windows(graph.shape, graph.axes), self.weight_variance, self.bias_variance, trainable=True)

    def _is_homogeneous(self) -> bool:
        return self.bias_variance == 0

    def _spatial_axes(self) -> int | None:
        return axes_of(self.size)
