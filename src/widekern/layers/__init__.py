"""Layers for `kernels.Network`. Each holds its infinite-width limit beside its finite form.

To write a layer of your own, subclass `Layer`, or `Activation` for a function of each unit.
"""

from widekern.layers.activation import Activation
from widekern.layers.activations import Abs, Elementwise, Erf, Gelu, LeakyRelu, Relu, Sin, Step, Tanh
from widekern.layers.aggregate import Aggregate
from widekern.layers.attention import Attention
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.branches import Parallel, Residual
from widekern.layers.channelwise import Coupled, Exp, LayerNorm
from widekern.layers.convolutions import Conv, ConvTranspose, LocalConv
from widekern.layers.covariance import Covariance
from widekern.layers.dropout import Dropout
from widekern.layers.pooling import AvgPool, Flatten, GaussianPool, GlobalAvgPool, GlobalSumPool, MaxPool
from widekern.layers.weights import Dense

BUILT_IN: tuple[type[Layer], ...] = (
    Abs,
    Aggregate,
    Attention,
    AvgPool,
    Conv,
    ConvTranspose,
    Coupled,
    Dense,
    Dropout,
    Elementwise,
    Erf,
    Exp,
    Flatten,
    GaussianPool,
    Gelu,
    GlobalAvgPool,
    GlobalSumPool,
    LayerNorm,
    LeakyRelu,
    LocalConv,
    MaxPool,
    Parallel,
    Relu,
    Residual,
    Sin,
    Step,
    Tanh,
)
"""The layers that model files and kernel files can name."""

__all__ = [
    "Abs",
    "Activation",
    "Aggregate",
    "Attention",
    "AvgPool",
    "Conv",
    "ConvTranspose",
    "Coupled",
    "Covariance",
    "Dense",
    "Dropout",
    "Elementwise",
    "Erf",
    "Exp",
    "Flatten",
    "GaussianPool",
    "Gelu",
    "GlobalAvgPool",
    "GlobalSumPool",
    "Layer",
    "LayerNorm",
    "LayerState",
    "LeakyRelu",
    "LocalConv",
    "MaxPool",
    "Parallel",
    "Relu",
    "Residual",
    "Sin",
    "Step",
    "Tanh",
    "Weights",
]
