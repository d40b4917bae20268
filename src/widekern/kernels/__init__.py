"""Kernels. `k(X)` is a Gram matrix, `k(X, Y)` a cross matrix and `k.diag(X)` a diagonal; `+` and `*` combine them."""

from widekern.kernels import fast_paths  # noqa: F401  (registers them with widekern.gram)
from widekern.kernels.algebra import Constant
from widekern.kernels.base import Kernel
from widekern.kernels.classic import RBF, Brownian, Matern, Polynomial
from widekern.kernels.coregional import Coregional
from widekern.kernels.dense import NNGP, NTK, ArcCosine, Stochastic
from widekern.kernels.envelope import Envelope
from widekern.kernels.gibbs import Gibbs
from widekern.kernels.globe import LonLat
from widekern.kernels.gradients import Gradient
from widekern.kernels.laplacian import Laplacian
from widekern.kernels.learned import Hermite
from widekern.kernels.learned_maps import Projected, Stretched
from widekern.kernels.linear import Linear
from widekern.kernels.network import Network
from widekern.kernels.nodes import Nodes
from widekern.kernels.oblique import Oblique
from widekern.kernels.oscillator import SHO
from widekern.kernels.parameters import Guess
from widekern.kernels.presets import conv_stochastic, convnet, myrtle5, myrtle7, myrtle10, resnet32
from widekern.kernels.rational import RationalQuadratic
from widekern.kernels.sampled import Bochner, MonteCarlo, RandomLayer
from widekern.kernels.space_time import SpaceTime
from widekern.kernels.spectral_mixture import SpectralMixture
from widekern.kernels.wrappers import Columns, Periodic, Scaled, Warped

__all__ = [
    "NNGP",
    "NTK",
    "RBF",
    "SHO",
    "ArcCosine",
    "Bochner",
    "Brownian",
    "Columns",
    "Constant",
    "Coregional",
    "Envelope",
    "Gibbs",
    "Gradient",
    "Guess",
    "Hermite",
    "Kernel",
    "Laplacian",
    "Linear",
    "LonLat",
    "Matern",
    "MonteCarlo",
    "Network",
    "Nodes",
    "Oblique",
    "Periodic",
    "Polynomial",
    "Projected",
    "RandomLayer",
    "RationalQuadratic",
    "Scaled",
    "SpaceTime",
    "SpectralMixture",
    "Stochastic",
    "Stretched",
    "Warped",
    "conv_stochastic",
    "convnet",
    "myrtle5",
    "myrtle7",
    "myrtle10",
    "resnet32",
]
