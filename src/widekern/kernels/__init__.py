"""Kernels. `k(X)` is a Gram matrix, `k(X, Y)` a cross matrix and `k.diag(X)` a diagonal; `+` and `*` combine them."""

from widekern.kernels.base import Constant, Kernel
from widekern.kernels.classic import RBF, Brownian, Matern, Polynomial
from widekern.kernels.dense import NNGP, NTK, ArcCosine, Stochastic
from widekern.kernels.network import Network
from widekern.kernels.presets import conv_stochastic, convnet, myrtle5, myrtle7, myrtle10, resnet32

__all__ = [
    "NNGP",
    "NTK",
    "RBF",
    "ArcCosine",
    "Brownian",
    "Constant",
    "Kernel",
    "Matern",
    "Network",
    "Polynomial",
    "Stochastic",
    "conv_stochastic",
    "convnet",
    "myrtle5",
    "myrtle7",
    "myrtle10",
    "resnet32",
]
