"""What the layers with weights share, and the plainest of them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from widekern._checks import check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Channels, Covariance
from widekern.layers.graph import Graph
from widekern.layers.trace import Trace

_WEIGHTS_AT_A_TIME = 2**22
_WIDEST = 2**31
_SMALLEST_LIKELY_WIDTH = 8


class Affine(Layer):
    """A layer whose outputs are sums of some taps' channels with random weights, plus a random bias."""

    weight_variance: float
    bias_variance: float
    width: int | None
    hyperparameters = ("weight_variance", "bias_variance")
    needs_all_pairs = False

    def __post_init__(self) -> None:
        check_positive("weight_variance", self.weight_variance)
        check_positive("bias_variance", self.bias_variance, zero=True)
        if self.width is not None:
            check_integer("width", self.width, 1, _WIDEST)

    def follow(self, state: LayerState) -> LayerState:
        return state._replace(gaussian=True, fresh=True, wide=True, joined=False)

    def _tangent(self, inputs: Covariance | Graph, taps: int) -> tuple[float, float]:
        """Return (p, q), such that the layer's own parameters add p K + q to the NTK, for K averaged over the taps."""
        if not inputs.standard:
            return self.weight_variance, self.bias_variance
        if not inputs.channels.stated:
            raise InputError("the standard parameterisation needs the width of the layer with weights before it")
        return float(inputs.channels.number * taps), 1.0 if self.bias_variance > 0 else 0.0

    def _after_weights(self, averaged: Covariance, taps: int) -> Covariance:
        """Return the kernels of the outputs, given those of the inputs averaged over the taps."""
        slope, offset = self._tangent(averaged, taps)
        nngp = self.weight_variance * averaged.nngp + self.bias_variance
        own = slope * averaged.nngp + offset if averaged.standard else nngp
        ntk = own + self.weight_variance * averaged.ntk
        return replace(averaged, nngp=nngp, ntk=ntk, channels=Channels.of(self.width))

    def _add_weights(self, graph: Graph, windows: tuple[Array, Array] | None, taps: int) -> None:
        graph.average(windows, self.weight_variance, self.bias_variance, tangent=self._tangent(graph, taps))
        graph.channels = Channels.of(self.width)

    def _weighted(self, x: Array, weights: Weights, taps: int) -> Array:
        """Multiply the channels of one tap by random weights, which all pixels share."""
        rows, width = x.reshape(-1, x.shape[-1]), self.width or weights.width
        std = (self.weight_variance / (taps * rows.shape[1])) ** 0.5
        step = max(_WEIGHTS_AT_A_TIME // width, 1)
        parts = (rows[:, start : start + step] for start in range(0, rows.shape[1], step))
        total = sum(part @ weights.normal(part.shape[1], width, std=std) for part in parts)
        return np.reshape(total, (*x.shape[:-1], -1))

    def _bias(self, weights: Weights, *pixels: int) -> Array:
        return weights.normal(*pixels, self.width or weights.width, std=self.bias_variance**0.5)


class _TakesVarianceFirst:
    """Warns of a first argument that looks like a width. Only `__new__` sees whether it was given by position."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        first = arguments[0] if arguments else None
        if cls is Dense and isinstance(first, Integral) and int(first) >= _SMALLEST_LIKELY_WIDTH:
            warnings.warn(
                f"Dense({first}) has a weight variance of {first}; its first argument is not a width. Write "
                f"Dense(width={first}) for a width, or Dense(weight_variance={first}) if the variance is meant.",
                stacklevel=2,
            )
        return super().__new__(cls)


@dataclass(frozen=True)
class Dense(_TakesVarianceFirst, Affine):
    """A fully connected layer. On signals, images and volumes it acts on each pixel.

    It maps the kernel K to weight_variance K + bias_variance. Its first argument is not a width, so a call such as
    ``Dense(512)``, with a whole number of 8 or more, gives a warning.

    Parameters
    ----------
    weight_variance : float, default=1.0
        The variance of each weight, times the fan-in.
    bias_variance : float, default=0.0
        The variance of each bias. With 0, the layer has no bias.
    width : int, optional
        The number of outputs in a finite network. It matters to the kernel only in the standard parameterisation, and
        where branches are concatenated.
    """

    weight_variance: float = 1.0
    bias_variance: float = 0.0
    width: int | None = field(default=None, kw_only=True)

    def limit(self, covariance: Covariance) -> Covariance:
        return self._after_weights(covariance, taps=1)

    def finite(self, x: Array, weights: Weights) -> Array:
        return self._weighted(x, weights, taps=1) + self._bias(weights)

    def _build(self, graph: Graph) -> None:
        self._add_weights(graph, None, taps=1)

    def _advance(self, trace: Trace) -> None:
        weight_variance = trace.parameter("weight_variance", self.weight_variance)
        trace.affine(weight_variance, trace.parameter("bias_variance", self.bias_variance))
