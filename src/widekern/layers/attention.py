"""Self-attention."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Channels, Covariance
from widekern.layers.windows import check_axes


@dataclass(frozen=True)
class Attention(Layer):
    """Softmax self-attention over the positions of a sequence, the pixels of an image or the nodes of a graph.

    Keys and queries share their weights, and their products are divided by the width rather than by its square root
    (Hron et al. 2020). The attention weights of a wide layer are then not random: they are G = softmax(sharpness K),
    where K is an input's covariance with itself. The kernel between two inputs becomes
    weight_variance G K G'^T + bias_variance, for any number of heads.

    Parameters
    ----------
    weight_variance : float, default=1.0
        The variance of each output weight, times the fan-in. That of the values' weights is 1.
    bias_variance : float, default=0.0
        The variance of each output bias.
    sharpness : float, default=1.0
        The factor on the products of keys and queries. Near 0, every position gets the same weight.
    position_variance : float, default=0.0
        The variance of a random, trainable encoding of each position, which is added to the layer's inputs. Without
        one, the layer ignores the order of the positions.
    position_scale : float, default=0.0
        The encodings of positions d steps apart have the correlation exp(-d / position_scale). At 0 they are
        independent.
    positions_in_values : bool, default=True
        Whether the values get the encodings too, and not only the keys and queries.
    width : int, optional
        The number of channels in a finite network, as in `Dense`. The layer's own weights are in the NTK
        parameterisation, whichever the network has.
    """

    weight_variance: float = 1.0
    bias_variance: float = 0.0
    sharpness: float = 1.0
    position_variance: float = 0.0
    position_scale: float = 0.0
    positions_in_values: bool = True
    width: int | None = field(default=None, kw_only=True)
    hyperparameters = ("weight_variance", "bias_variance", "sharpness", "position_variance", "position_scale")
    needs_pixels = True

    def __post_init__(self) -> None:
        for name in self.hyperparameters:
            check_positive(name, getattr(self, name), zero=name != "weight_variance")
        check_choice("positions_in_values", self.positions_in_values, (False, True))
        if self.width is not None:
            check_integer("width", self.width, 1)

    def follow(self, state: LayerState) -> LayerState:
        check_axes(state.spatial)
        if self.position_variance and not state.wide:
            raise InputError("it adds an infinitely wide encoding to the raw input; put Dense or Conv before it")
        return state._replace(gaussian=True, fresh=True, wide=True, joined=False)

    def limit(self, covariance: Covariance) -> Covariance:
        shape, whole = covariance.grid, covariance.nngp.shape
        check_axes(covariance.axes)
        nngp, ntk = (kernel.reshape(len(kernel), math.prod(shape), -1) for kernel in (covariance.nngp, covariance.ntk))
        attended = attention_weights(self, nngp[: covariance.second.max() + 1], shape)
        if self.positions_in_values:
            encodings = self.position_variance * position_correlations(self, shape)
            nngp, ntk = nngp + encodings, ntk + encodings
        left, right = attended[covariance.first], attended[covariance.second].transpose(0, 2, 1)
        # The values and the outputs each have weights, and each set adds the NNGP to the NTK.
        nngp, ntk = (
            self.weight_variance * (left @ kernel @ right) + self.bias_variance for kernel in (nngp, ntk + 2 * nngp)
        )
        return replace(covariance, nngp=nngp.reshape(whole), ntk=ntk.reshape(whole), channels=Channels.of(self.width))

    def finite(self, x: Array, weights: Weights) -> Array:
        encoded = x
        if self.position_variance:
            factor = np.linalg.cholesky(self.position_variance * position_correlations(self, x.shape[1:-1]))
            encoded = x + (factor @ weights.normal(len(factor), x.shape[-1])).reshape(x.shape[1:])
        width = self.width or weights.width

        def projected(inputs: Array) -> Array:
            channels = inputs.shape[-1]
            rows = inputs.reshape(-1, channels) @ weights.normal(channels, width) / channels**0.5
            return rows.reshape(len(x), -1, width)

        keys, values = projected(encoded), projected(encoded if self.positions_in_values else x)
        attended = _softmax(self.sharpness / width * (keys @ keys.transpose(0, 2, 1)))
        outputs = self.weight_variance**0.5 * projected(attended @ values)
        if self.bias_variance:
            outputs = outputs + self.bias_variance**0.5 * weights.normal(width)
        return outputs.reshape(*x.shape[:-1], width)


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def position_correlations(layer: Attention, shape: tuple[int, ...]) -> Array:
    """Return the correlation between the encodings of any two positions of a grid, which are counted row by row."""
    if layer.position_scale == 0:
        return np.eye(math.prod(shape))
    distances = sum(np.abs(places[:, None] - places) for places in np.indices(shape).reshape(len(shape), -1))
    return np.exp(-distances / layer.position_scale)


def attention_weights(layer: Attention, own: Array, shape: tuple[int, ...]) -> Array:
    """Return the weights of an infinitely wide layer, given the covariance of each input with itself."""
    return _softmax(layer.sharpness * (own + layer.position_variance * position_correlations(layer, shape)))
