"""Random features for the dense network kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.utils import check_random_state

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram import memory, tiles
from widekern.kernels import Kernel, Stochastic
from widekern.kernels.layered import Layered, recipe_of
from widekern.kernels.operations import checked_diag
from widekern.layers import Activation, Dense
from widekern.models.scaling import ExampleTransformer

_ROWS_AT_A_TIME = 2048


def _gaussian(random: np.random.RandomState, rows: int, columns: int) -> Array:
    return random.standard_normal((rows, columns))


def _orthogonal(random: np.random.RandomState, rows: int, columns: int) -> Array:
    """Draw standard normal columns that are orthogonal in blocks. Half of them are the negatives of the others.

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


class _StoredWeights:
    """Hands a finite layer the rows of a matrix as its weights. The bias is the last row, or zero if none is left."""

    axes = 0

    def __init__(self, matrix: Array, dtype: np.dtype) -> None:
        self.width = matrix.shape[1]
        self._left = matrix.astype(dtype, copy=False)

    def normal(self, *shape: int, std: float = 1.0) -> Array:
        count = shape[0] if len(shape) == 2 else 1
        rows, self._left = self._left[:count], self._left[count:]
        return float(std) * rows.reshape(shape) if len(rows) else np.zeros(shape, rows.dtype)

    def dropout(self, x: Array, rate: float) -> Array:
        raise InputError("there are no random features for a network with dropout")


def _inputs_with_bias(dense: Dense, fan_in: int) -> int:
    return fan_in + (dense.bias_variance > 0)


class _HiddenLayers:
    """The finite hidden layers of a kernel's network, at the width that gives a number of features."""

    def __init__(self, kernel: object, n_components: int) -> None:
        refusal = InputError(
            "kernel must be Stochastic, ArcCosine, NNGP, NTK, or a Network that alternates Dense layers with "
            f"activations; got {kernel!r}"
        )
        if not isinstance(kernel, Layered):
            raise refusal
        recipe = recipe_of(kernel)
        if recipe.ntk and recipe.standard:
            raise InputError('there are random features of the NTK only for parameterization="ntk"')
        self._ntk = recipe.ntk
        self._averages_inputs = recipe.averages_inputs
        layers: Any = recipe.layers
        if isinstance(layers[0], Activation):
            layers = [Dense(), *layers]
        if isinstance(layers[-1], Activation):
            layers = [*layers, Dense()]
        if {type(layer) for layer in layers[::2]} != {Dense} or len(layers) < 3 or len(layers) % 2 == 0:
            raise refusal
        if not all(isinstance(layer, Activation) for layer in layers[1::2]):
            raise refusal
        hidden = [replace(dense, width=None) for dense in layers[:-1:2]]  # The number of features sets the width.
        self._blocks: list[tuple[Dense, Activation]] = list(zip(hidden, layers[1::2], strict=True))
        self._read_out: Dense = layers[-1]
        self._width = (n_components - _inputs_with_bias(self._read_out, 0)) // (2 if self._ntk else 1)
        if self._width < 1:
            raise InputError(f"n_components={n_components} is too few for this kernel")

    def weight_shapes(self, n_inputs: int) -> list[tuple[int, int]]:
        """List the shapes of the random matrices. For the NTK, each layer's is followed by one for its tangents."""
        shapes = []
        for index, (dense, _) in enumerate(self._blocks):
            rows = _inputs_with_bias(dense, self._width if index else n_inputs)
            shapes.append((rows, self._width))
            if self._ntk:
                shapes.append((rows + (self._width if index else 0), self._width))
        return shapes

    def features(self, rows: Array, matrices: list[Array]) -> Array:
        """Return the last hidden layer, scaled so that its inner products estimate the kernel after the read-out."""
        x = rows[:, None, None] * (1.0 if self._averages_inputs else rows.shape[1] ** 0.5)
        tangent = None  # The change in x under a random change of the weights. Its covariance is the NTK so far.
        remaining = iter(matrices)
        for dense, activation in self._blocks:
            z = dense.finite(x, _StoredWeights(next(remaining), x.dtype))
            spread = np.sqrt(dense.weight_variance * np.mean(x**2, axis=-1, keepdims=True) + dense.bias_variance)
            if self._ntk:
                own, passed_on = np.split(next(remaining), [_inputs_with_bias(dense, x.shape[-1])])
                change = dense.finite(x, _StoredWeights(own, x.dtype))
                if tangent is not None:
                    change = change + replace(dense, bias_variance=0).finite(
                        tangent, _StoredWeights(passed_on, x.dtype)
                    )
                tangent = activation.slope_at(z, spread) * change
            x = activation.on_gaussian(z, spread).astype(rows.dtype, copy=False)

        scale = (self._read_out.weight_variance / self._width) ** 0.5
        bias = np.full((len(rows), _inputs_with_bias(self._read_out, 0)), self._read_out.bias_variance**0.5, rows.dtype)
        return np.hstack([scale * x[:, 0, 0], bias, *([] if tangent is None else [scale * tangent[:, 0, 0]])])


class RandomFeatures(ClassNamePrefixFeaturesOutMixin, ExampleTransformer):
    """Features whose inner products approximate a dense network kernel, with an error that falls as n_components^-1/2.

    They are the last layer of a random network, so each layer after the first holds about n_components^2 weights.

    Parameters
    ----------
    kernel : Kernel or None, default=None
        `Stochastic`, `ArcCosine`, `NNGP`, `NTK`, or a `Network` that alternates `Dense` layers with activations.
        None stands for ``Stochastic()``.
    n_components : int, default=1024
        The number of features.
    method : {"gaussian", "orthogonal"}, default="gaussian"
        How the weights are drawn. "orthogonal" takes longer to fit than independent weights, and has a smaller error.
    random_state : int, RandomState or None, default=None
        The source of the weights.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel that the features approximate.
    weights_ : list of ndarray
        The network's standard normal weights.
    shape_ : tuple of int
        The shape of one example.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import numpy as np
    >>> import widekern as wk
    >>> X, kernel = np.eye(3), wk.kernels.NNGP(depth=1)
    >>> features = wk.RandomFeatures(kernel, n_components=20000, random_state=0).fit_transform(X)
    >>> np.allclose(features @ features.T, kernel(X), atol=0.05)
    True
    """

    def __init__(
        self, kernel: Kernel | None = None, n_components: int = 1024, method: str = "gaussian", random_state: Any = None
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.method = method
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Draw the weights.

        Parameters
        ----------
        X : array-like of shape (n_examples, ...)
            Examples, of which only the shape is used.
        y : None, default=None
            It is ignored, and is accepted so that the transformer fits in a pipeline.

        Returns
        -------
        RandomFeatures
            This transformer.
        """
        check_choice("method", self.method, _METHODS)
        check_integer("n_components", self.n_components, 1)
        kernel = Stochastic() if self.kernel is None else self.kernel
        hidden = _HiddenLayers(kernel, self.n_components)
        shapes = hidden.weight_shapes(self._rows(X, reset=True).shape[1])
        count = sum(rows * columns for rows, columns in shapes)
        memory.require(24 * count, memory.budget(None), "these random features", "lower n_components")
        random = check_random_state(self.random_state)
        self.kernel_ = clone(kernel)
        self.weights_ = [_METHODS[self.method](random, *shape) for shape in shapes]
        self._n_features_out = self.n_components
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Compute the features.

        Parameters
        ----------
        X : array-like of shape (n_examples, ...)
            Examples of the shape that was fitted.

        Returns
        -------
        ndarray of shape (n_examples, n_components)
            The features, in float32 if X is and otherwise in float64.
        """
        rows = self._rows(X, reset=False)
        checked_diag(self.kernel_, rows)
        hidden = _HiddenLayers(self.kernel_, self._n_features_out)
        out = np.zeros((len(rows), self._n_features_out), rows.dtype)
        for band in tiles.split(len(rows), _ROWS_AT_A_TIME):
            features = hidden.features(rows[band], self.weights_)
            out[band, : features.shape[1]] = features
        return out

    def __save_state__(self) -> State:
        entries = self._common_state()
        return State(2, entries | {"kernel_": self.kernel_, "weights_": self.weights_, "n_out": self._n_features_out})

    def __load_state__(self, state: State) -> None:
        state.check_version(2)
        self._load_common_state(state)
        self.kernel_ = state.take("kernel_", Kernel)
        self.weights_ = state.take("weights_", list)
        self._n_features_out = self.n_components if state.version == 1 else state.take("n_out", int)
        check_integer("its n_components", self._n_features_out, 1)
        shapes = _HiddenLayers(self.kernel_, self._n_features_out).weight_shapes(int(np.prod(self.shape_)))
        usable = all(isinstance(matrix, np.ndarray) and np.isfinite(matrix).all() for matrix in self.weights_)
        if not usable or [matrix.shape for matrix in self.weights_] != shapes:
            raise InputError("the random features' weights do not suit their kernel")
