"""Kernels. `k(X)` is a Gram matrix, `k(X, Y)` a cross matrix and `k.diag(X)` a diagonal; `+` and `*` combine them."""

from widekern.kernels.base import Constant, Kernel
from widekern.kernels.classic import RBF, Brownian, Matern, Polynomial
from widekern.kernels.networks import NNGP, NTK, ArcCosine, Stochastic

__all__ = [
    "NNGP",
    "NTK",
    "RBF",
    "ArcCosine",
    "Brownian",
    "Constant",
    "Kernel",
    "Matern",
    "Polynomial",
    "Stochastic",
]
