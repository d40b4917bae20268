"""Layers for `kernels.Network`. Each holds its infinite-width limit beside its finite form."""

from widekern.layers.activations import (
    Abs,
    Coupled,
    Elementwise,
    Erf,
    Gelu,
    LayerNorm,
    LeakyRelu,
    Relu,
    Sin,
    Step,
    Tanh,
)
from widekern.layers.pooling import AvgPool, Flatten, GlobalAvgPool, MaxPool
from widekern.layers.residual import Residual
from widekern.layers.weights import Conv, Dense

__all__ = [
    "Abs",
    "AvgPool",
    "Conv",
    "Coupled",
    "Dense",
    "Elementwise",
    "Erf",
    "Flatten",
    "Gelu",
    "GlobalAvgPool",
    "LayerNorm",
    "LeakyRelu",
    "MaxPool",
    "Relu",
    "Residual",
    "Sin",
    "Step",
    "Tanh",
]
