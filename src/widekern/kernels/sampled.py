"""Kernels whose first layer has no closed form, and is sampled.

Each is a closed-form kernel of a fixed vector of random features. So it is positive semi-definite, and the same in
every tile.
"""

from __future__ import annotations

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_choice, check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import tape
from widekern.gram import memory, tiles
from widekern.gram.identity import Fingerprinted
from widekern.kernels import spectra
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.classic import Polynomial
from widekern.kernels.dense import Stochastic
from widekern.kernels.evaluation import checked_diag, kernel_tile, planned
from widekern.kernels.gradients import Gradient, Wanted, tile_gradient
from widekern.kernels.precomputed import check_symmetric
from widekern.kernels.rows import as_rows, flat
from widekern.layers.activations import BY_NAME

_BATCHES = 64
_PROBED_DRAWS = 32  # by which a user's function is told from its former self
_FEWEST_EFFECTIVE = 30
NUMBERS_AT_A_TIME = 2**18


class Sampled(BuiltIn):
    """A closed-form kernel, by default a single infinite layer, of features that are drawn once."""

    activation: str
    n_samples: int
    random_state: int

    @abstractmethod
    def _draws(self, d: int) -> Any:
        """Return the random numbers behind the features of inputs of this dimension."""

    @abstractmethod
    def _sample(self, X: Array, draws: Any) -> Array:
        """Return features indexed [row, sample, part], whose inner products estimate the first layer's kernel."""

    def _outer(self) -> Kernel:
        return Stochastic(self.activation, depth=1)

    def validate_arguments(self) -> None:
        check_choice("activation", self.activation, BY_NAME)
        check_integer("n_samples", self.n_samples, 4)
        check_integer("random_state", self.random_state, 0, 2**32 - 1)

    def _features(self, X: Array) -> Array:
        bands = tiles.split_rows(len(X), self.n_samples, NUMBERS_AT_A_TIME)
        draws = self._draws(X[0].size)
        return np.concatenate([self._sample(flat(X[band]).astype(np.float64), draws) for band in bands], dtype=X.dtype)

    def _traced_draws(self, d: int, wanted: Wanted) -> tuple[Any, dict[str, tape.Traced]]:
        """Return the draws as functions of the hyperparameters that are wanted, and those as variables."""
        return self._draws(d), {}

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        draws, variables = self._traced_draws(X[0].size, wanted)
        if not (variables or wanted.inputs):
            return Gradient()
        rows = np.concatenate([flat(X), flat(Y)])
        bands = [rows[band] for band in tiles.split_rows(len(rows), self.n_samples, NUMBERS_AT_A_TIME)]
        inputs = [tape.variable(band) for band in bands] if wanted.inputs else []
        features = np.concatenate([tape.recomputed(partial(self._sample, band, draws)) for band in inputs or bands])
        left, right = np.split(flat(tape.plain(features)), [len(X)])
        outer = tile_gradient(self._outer(), left, right, weights, Wanted(frozenset(), inputs=True))
        by_features = np.concatenate([outer.x, outer.y]).reshape(features.shape)
        derivatives = tape.pull_back([(features, by_features)], [*variables.values(), *inputs])
        gradient = Gradient(dict(zip(variables, derivatives, strict=False)))
        if wanted.inputs:
            by_x, by_y = np.split(np.concatenate(derivatives[len(variables) :]), [len(X)])
            gradient.x, gradient.y = by_x.reshape(X.shape), by_y.reshape(Y.shape)
        return gradient

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self._outer().fill_tile(flat(self._features(X)), flat(self._features(Y)), out)

    def unchecked_diag(self, X: Array) -> Array:
        memory.require(32 * X[0].size * self.n_samples, memory.budget(None), "this kernel's samples", "lower n_samples")
        return np.concatenate(
            [self._outer().unchecked_diag(flat(self._features(X[band]))) for band in tiles.split(len(X), 256)]
        )


class _Averaged(Sampled):
    """A sampled kernel whose samples are independent, so that their scatter gives its error."""

    def standard_error(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Estimate the Monte Carlo error of each entry, by the jackknife over 64 groups of samples.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...) or None, default=None
            Other examples of the same shape. None stands for X.

        Returns
        -------
        ndarray of shape (n, m)
            The standard errors.
        """
        rows, columns, _ = planned(self, finite_array("X", X), Y, None, results=4)
        outer = self._outer()
        row_features, column_features = self._features(rows), self._features(columns)
        groups = np.array_split(np.arange(self.n_samples), min(_BATCHES, self.n_samples))
        whole = kernel_tile(outer, flat(row_features), flat(column_features))
        total, squares = np.zeros_like(whole), np.zeros_like(whole)
        for group in groups:
            rescale = math.sqrt(self.n_samples / (self.n_samples - len(group)))
            other_rows = rescale * flat(np.delete(row_features, group, axis=1))
            other_columns = rescale * flat(np.delete(column_features, group, axis=1))
            change = kernel_tile(outer, other_rows, other_columns) - whole
            total += change
            squares += change**2
        return np.sqrt(np.maximum(squares - total**2 / len(groups), 0) * (1 - 1 / len(groups)))

    def effective_sample_size(self, X: ArrayLike) -> Array:
        """Count how many equally weighted samples would be worth as much as those behind each row's variance.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.

        Returns
        -------
        ndarray of shape (n,)
            Numbers from 1 to `n_samples`. A small one means that a few samples decide that row's entries.
        """
        rows = as_rows("X", X).astype(np.float64)
        checked_diag(self, rows)
        return _effective(np.sum(self._features(rows) ** 2, axis=2))


def _effective(weights: Array) -> Array:
    """Return the effective sample size of weights that lie along the last axis."""
    top = weights.max(axis=-1, keepdims=True)
    relative = np.divide(weights, top, out=np.ones_like(weights), where=top > 0)
    return relative.sum(axis=-1) ** 2 / np.sum(relative**2, axis=-1)


class Bochner(_Averaged):
    """The two-layer stochastic kernel for a shift-invariant covariance C (Hazan and Jaakkola 2015, Corollary 1).

    C is divided by its mean over the first layer's weights, which would otherwise vanish in high dimension. For the
    squared exponential the kernel then converges to `Stochastic(activation, alpha=1 / length_scale**2)`.

    Parameters
    ----------
    covariance : str or callable, default="ornstein-uhlenbeck"
        The default is exp(-|w1 - w2|_1 / length_scale); the others are "squared-exponential" and "matern". A function
        sampler(random_state, n, d) draws n frequencies from your own covariance's spectral measure.
    activation : {"relu", "step", "erf"}, default="relu"
        The activation f.
    length_scale : float, default=1.0
        The distance between weight vectors over which C falls. Your own sampler's frequencies are divided by it.
    n_samples : int, default=4096
        The number of samples. The error falls as its square root grows.
    random_state : int, default=0
        The seed. It must be a whole number, so that every tile has the same samples.
    nu : float, default=1.5
        The smoothness of the Matern covariance.
    factorised : bool, default=False
        Whether your sampler's coordinates are independent. If they are not, it works only in low dimension.

    Examples
    --------
    >>> from widekern import kernels
    >>> X = [[1.0, 0.0], [0.6, 0.8]]
    >>> sampled = kernels.Bochner("squared-exponential", length_scale=0.5)
    >>> error = abs(sampled(X) - kernels.Stochastic(alpha=4.0)(X))
    >>> bool((error < 3 * sampled.standard_error(X)).all())
    True
    """

    hyperparameters = ("length_scale",)

    def __init__(
        self,
        covariance: str | spectra.Sampler = "ornstein-uhlenbeck",
        activation: str = "relu",
        length_scale: float = 1.0,
        n_samples: int = 4096,
        random_state: int = 0,
        nu: float = 1.5,
        factorised: bool = False,
    ) -> None:
        self.covariance = covariance
        self.activation = activation
        self.length_scale = length_scale
        self.n_samples = n_samples
        self.random_state = random_state
        self.nu = nu
        self.factorised = factorised
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if not callable(self.covariance):
            check_choice("covariance, unless it is a function,", self.covariance, spectra.COVARIANCES)
        check_positive("length_scale", self.length_scale)
        check_positive("nu", self.nu)

    def _frequencies(self, d: int) -> tuple[Array, Array]:
        assert callable(self.covariance)
        first, second = (self.covariance(np.random.RandomState(0), _PROBED_DRAWS, d) for _ in range(2))
        # A sampler that ignores its seed cannot be recognised by its draws, but must still give all tiles the same.
        sampler = Fingerprinted(self.covariance, first if np.array_equal(first, second) else ())
        return spectra.frequencies(
            sampler, self.factorised, float(self.length_scale), d, self.n_samples, self.random_state
        )

    def unchecked_diag(self, X: Array) -> Array:
        size = _effective(self._frequencies(X[0].size)[1]) if callable(self.covariance) else self.n_samples
        if size < min(_FEWEST_EFFECTIVE, self.n_samples / 2):
            warnings.warn(
                f"the {self.n_samples} spectral samples are worth only {size:.1f}, so this kernel is mostly noise. "
                "Raise length_scale, or pass factorised=True if the sampler's coordinates are independent.",
                RuntimeWarning,
                stacklevel=2,
            )
        return super().unchecked_diag(X)

    def _draws(self, d: int) -> Any:
        if callable(self.covariance):
            return self._frequencies(d)
        return spectra.mixture(self.covariance, float(self.length_scale), self.nu, d, self.n_samples, self.random_state)

    def _traced_draws(self, d: int, wanted: Wanted) -> tuple[Any, dict[str, tape.Traced]]:
        if "length_scale" not in wanted:
            return self._draws(d), {}
        length_scale = tape.variable(self.length_scale)
        draw: Any = spectra.mixture.__wrapped__  # A traced result is not to be remembered.
        draws = draw(self.covariance, length_scale, self.nu, d, self.n_samples, self.random_state)
        return draws, {"length_scale": length_scale}

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        if callable(self.covariance):  # Its features are complex, and its frequencies may be drawn by rejection.
            return Gradient()
        return super().weighted_gradient(X, Y, weights, wanted)

    def _sample(self, X: Array, draws: Any) -> Array:
        activation, norms = BY_NAME[self.activation], np.einsum("ij,ij->i", X, X)[:, None]
        if callable(self.covariance):
            # E_w f(w.x) exp(i v.w) is exp(-|v|^2 / 2) times the smoothed activation at the imaginary mean i v.x.
            vectors, weights = draws
            features = activation.smoothed(1j * (X @ vectors), np.sqrt(norms)) * np.sqrt(weights)
            return np.stack([features.real, features.imag], axis=2)
        directions, variances = draws
        spreads = np.sqrt((norms if len(variances) == 1 else X**2) @ variances)
        return activation.smoothed(X @ directions, spreads)[..., None] / math.sqrt(self.n_samples)


class RandomLayer(_Averaged):
    """The single-layer kernel E f(w.x) f(w.y), for independent weights of unit variance that need not be Gaussian.

    Parameters
    ----------
    distribution : {"laplace", "logistic", "uniform", "normal"}, default="laplace"
        The distribution of each weight.
    activation : {"relu", "step", "erf"}, default="relu"
        The activation f.
    n_samples : int, default=4096
        The number of samples. The error falls as its square root grows.
    random_state : int, default=0
        The seed. It must be a whole number, so that every tile has the same samples.

    Examples
    --------
    A ReLU keeps half of the variance under any symmetric distribution.

    >>> from widekern import kernels
    >>> kernels.RandomLayer("uniform")([[1.0, 0.0]]).round(1)
    array([[0.5]])
    """

    def __init__(
        self, distribution: str = "laplace", activation: str = "relu", n_samples: int = 4096, random_state: int = 0
    ) -> None:
        self.distribution = distribution
        self.activation = activation
        self.n_samples = n_samples
        self.random_state = random_state
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        check_choice("distribution", self.distribution, spectra.WEIGHTS)

    def _outer(self) -> Kernel:
        return Polynomial(1, 0.0)

    def _draws(self, d: int) -> Array:
        return spectra.weights(self.distribution, d, self.n_samples, self.random_state)

    def _sample(self, X: Array, draws: Array) -> Array:
        return BY_NAME[self.activation](X @ draws)[..., None] / math.sqrt(self.n_samples)


class MonteCarlo(Sampled):
    """The two-layer stochastic kernel for any covariance C, by the double sum of Theorem 1 (Hazan and Jaakkola 2015).

    Unlike `Bochner` it uses C as given, and works only in low dimension, where random weights come close to each
    other. Setting it up takes time in proportion to n_samples^3, so the parameters of C are never fitted.

    Parameters
    ----------
    covariance : Kernel or callable
        A kernel, or a function of two sets of weight vectors that returns their matrix.
    activation : {"relu", "step", "erf"}, default="relu"
        The activation f.
    n_samples : int, default=2048
        The number of samples. The error falls as its square root grows.
    random_state : int, default=0
        The seed. It must be a whole number, so that every tile has the same samples.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.MonteCarlo(kernels.RBF(), n_samples=256)([[1.0, 0.0], [0.0, 1.0]]).shape
    (2, 2)
    """

    def __init__(
        self,
        covariance: Kernel | Callable[[Array, Array], Array],
        activation: str = "relu",
        n_samples: int = 2048,
        random_state: int = 0,
    ) -> None:
        self.covariance = covariance
        self.activation = activation
        self.n_samples = n_samples
        self.random_state = random_state
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if isinstance(self.covariance, Kernel) or not callable(self.covariance):
            check_kernel("covariance, unless it is a function,", self.covariance)

    def named_subkernels(self) -> dict[str, Kernel]:
        return {}  # the covariance's own parameters would cost a factorisation for each step of a fit

    def _draws(self, d: int) -> tuple[Array, Array]:
        weights = spectra.weights("normal", d, self.n_samples, self.random_state)
        probed = weights.T[:_PROBED_DRAWS]
        covariance = Fingerprinted(self.covariance, _covariances(self.covariance, probed))
        return weights, _covariance_root(covariance, d, self.n_samples, self.random_state)

    def _sample(self, X: Array, draws: tuple[Array, Array]) -> Array:
        weights, root = draws
        return (BY_NAME[self.activation](X @ weights) @ root)[..., None]


def _covariances(covariance: Callable[[Array, Array], Array], weights: Array) -> Array:
    """Return the matrix C between these weight vectors. The user's function gets copies, as it might change them."""
    return finite_array("the covariance", covariance(weights.copy(), weights.copy()))


@lru_cache(2)
def _covariance_root(covariance: Fingerprinted, d: int, n_samples: int, seed: int) -> Array:
    """Return R with R R' = C / n_samples^2, where C is the covariance between the sampled weights."""
    memory.require(40 * n_samples**2, memory.budget(None), "the covariance of the samples", "lower n_samples")
    matrix = _covariances(covariance.function, spectra.weights("normal", d, n_samples, seed).T)
    if matrix.shape != (n_samples, n_samples):
        raise InputError(f"the covariance must return the shape {(n_samples,) * 2}, but returned {matrix.shape}")
    check_symmetric("the covariance", matrix)
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-8 * abs(values[-1]) or values[-1] <= 0:
        raise InputError(f"the covariance is not positive semi-definite: it has the eigenvalue {values[0]:.2g}")
    if (share := np.trace(matrix) / np.abs(matrix).sum()) > 0.1:
        warnings.warn(
            f"each weight's covariance with itself is {share:.0%} of the double sum, which biases the kernel. "
            "Use more samples, a wider covariance, or kernels.Bochner.",
            RuntimeWarning,
            stacklevel=2,
        )
    counted = values > 1e-14 * values[-1]
    return vectors[:, counted] * np.sqrt(values[counted]) / n_samples
