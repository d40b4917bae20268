"""Random features for the dense network kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.utils import check_random_state

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute.jets import Jet
from widekern.gram import memory, tiles
from widekern.kernels import Kernel, Stochastic
from widekern.kernels.dense import DenseNetwork
from widekern.kernels.operations import checked_diag, hyperparameter_values
from widekern.layers.activations import Activation
from widekern.models.scaling import ExampleTransformer


def _gaussian(random: np.random.RandomState, rows: int, columns: int) -> Array:
    return random.standard_normal((rows, columns))


def _orthogonal(random: np.random.RandomState, rows: int, columns: int) -> Array:
    """Columns that are each standard normal, but orthogonal in blocks, and half of them the negatives of the others.

    Orthogonality (Yu et al. 2016) removes the noise in an activation's linear part. Pairing removes the noise that
    couples its odd and even parts.
    """
    blocks: list[Array] = []
    while (left := -(-columns // 2) - sum(block.shape[1] for block in blocks)) > 0:
        basis, triangle = qr(random.standard_normal((rows, min(rows, left))), mode="economic", check_finite=False)
        blocks.append(basis * np.sign(np.diag(triangle)) * np.sqrt(random.chisquare(rows, basis.shape[1])))
    return np.hstack([*blocks, *(-block for block in blocks)])[:, :columns]


_METHODS: dict[str, Callable[[np.random.RandomState, int, int], Array]] = {
    "gaussian": _gaussian,
    "orthogonal": _orthogonal,
}


class RandomFeatures(ClassNamePrefixFeaturesOutMixin, ExampleTransformer):
    """Features whose inner products approximate a dense network kernel, with an error that falls as n_components^-1/2.

    They are the last layer of a random network, so each layer after the first holds about n_components^2 weights.

    Parameters
    ----------
    kernel : `Stochastic` (the default), `ArcCosine`, `NNGP` or `NTK`.
    method : "gaussian" for independent weights, or "orthogonal", which takes longer to fit and has a smaller error.
    """

    _state = ("kernel_", "weights_", "shape_", "n_features_in_")

    def __init__(
        self, kernel: Kernel | None = None, n_components: int = 1024, method: str = "gaussian", random_state: Any = None
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.method = method
        self.random_state = random_state

    @property
    def _n_features_out(self) -> int:
        self.weights_  # noqa: B018  (scikit-learn takes an AttributeError here to mean "not fitted")
        return self.n_components

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        check_choice("method", self.method, _METHODS)
        check_integer("n_components", self.n_components, 1)
        if not isinstance(self.kernel, DenseNetwork | None):
            raise InputError(f"kernel must be Stochastic, ArcCosine, NNGP or NTK; got {self.kernel!r}")
        rows, random = self._rows(X, reset=True), check_random_state(self.random_state)
        self.kernel_ = Stochastic() if self.kernel is None else clone(self.kernel)
        count = self.n_components * (rows.shape[1] + (self.kernel_.depth - 1) * self.n_components)
        memory.require(24 * count, memory.budget(None), "these random features", "lower n_components")
        weights: list[Array] = []

        def draw(inputs: int, outputs: int) -> Array:
            weights.append(_METHODS[self.method](random, inputs, outputs))
            return weights[-1]

        self._forward(rows[:1], draw)
        self.weights_ = weights
        return self

    def _forward(self, x: Array, weights: Callable[[int, int], Array]) -> Array:
        """Carry features of the NNGP, and of the NTK if that is wanted, through the layers."""
        kernel = self.kernel_
        layers: list[Any] = kernel._layers(
            {name: Jet.of(value) for name, value in hyperparameter_values(kernel).items()}
        )
        biased = not isinstance(layers[-1], Activation) and Jet.of(layers[-1].bias_variance).value > 0
        width = (self.n_components - biased) // (2 if kernel._ntk else 1)
        if width < 1:
            raise InputError(f"n_components={self.n_components} is too few for this kernel")
        x, tangent = x * (x.shape[1] ** -0.5 if kernel._averages_inputs else 1.0), x[:, :0]
        for layer in layers:
            if hasattr(layer, "dual"):
                z, spread = (
                    x @ weights(x.shape[1], width).astype(x.dtype, copy=False),
                    np.linalg.norm(x, axis=1, keepdims=True),
                )
                if kernel._ntk:
                    tangent = layer.slope_at(z) * (tangent @ weights(tangent.shape[1], width)) / width**0.5
                x = (layer.on_gaussian(z, spread) / width**0.5).astype(x.dtype, copy=False)
            else:
                weight, bias = (
                    float(Jet.of(value).value) ** 0.5 for value in (layer.weight_variance, layer.bias_variance)
                )
                x = np.hstack([weight * x, np.full((len(x), int(bias > 0)), bias, x.dtype)])
                tangent = np.hstack([x, weight * tangent]) if kernel._ntk else tangent
        return tangent if kernel._ntk else x

    def transform(self, X: ArrayLike) -> Array:
        rows = self._rows(X, reset=False)
        checked_diag(self.kernel_, rows)
        out = np.zeros((len(rows), self.n_components), rows.dtype)
        for band in tiles.split(len(rows), 2048):
            stored = iter(self.weights_)
            features = self._forward(rows[band], lambda inputs, outputs, stored=stored: next(stored))  # type: ignore[misc]
            out[band, : features.shape[1]] = features
        return out

    def _check_state(self) -> None:
        super()._check_state()
        if not isinstance(self.kernel_, DenseNetwork) or not all(np.isfinite(matrix).all() for matrix in self.weights_):
            raise InputError("the random features' kernel or weights are not usable")
