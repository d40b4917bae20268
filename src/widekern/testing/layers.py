"""The conformance check for layers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.engines import NumpyEngine
from widekern.kernels.network import Network
from widekern.kernels.rows import as_rows
from widekern.layers import Dense, Erf, Flatten, GlobalAvgPool, Layer, LayerState
from widekern.layers.architecture import Architecture
from widekern.layers.base import follow_all, limit_all
from widekern.layers.covariance import Covariance, input_covariance
from widekern.layers.finite import finite_outputs
from widekern.layers.windows import as_images
from widekern.testing.kernels import check_kernel

# Tolerances, as shares of the largest entry. An angle between nearly equal inputs loses half of float64's digits.
_ROUNDING = 1e-6
_STANDARD_ERRORS = 5.0
_BIAS_TIMES_WIDTH = 6.0  # A finite network's kernel is off by an amount that falls as 1 / width.


def check_layer(layer: Layer, X: ArrayLike | None = None, *, width: int = 256, n_networks: int = 200) -> None:
    """Check that a layer's limit is the limit of its finite form, and that networks which hold it are sound.

    The layer is put after a `Dense` layer. Its NNGP and NTK, between all pairs of pixels, must then agree with the
    average over random finite networks, to within that average's error, which is under 10% with the defaults. What the
    layer declares in `follow` and `needs_all_pairs` must be true, and a compiled engine must give the values of
    `limit`. Last, a network that holds the layer must pass `check_kernel`.

    Parameters
    ----------
    layer : Layer
        The layer, with typical settings.
    X : array-like of shape (n, ...) or None, default=None
        At least 4 small examples: vectors, signals of shape (length, channels), images of shape (height, width,
        channels), or volumes. The default is 4 vectors, or 4 images of 3 x 4 pixels if the layer works on pixels.
    width : int, default=256
        The width of the finite networks.
    n_networks : int, default=200
        The number of finite networks. More of them find smaller mistakes.

    Raises
    ------
    AssertionError
        At the first check that fails. The message says what is wrong.

    Examples
    --------
    >>> from widekern import layers
    >>> from widekern.testing import check_layer
    >>> check_layer(layers.Gelu())
    """
    if not isinstance(layer, Layer):
        raise InputError(f"layer must be an instance of a subclass of widekern.layers.Layer; got {layer!r}")
    check_integer("width", width, 1)
    check_integer("n_networks", n_networks, 10)
    if X is None:
        shape = (3, 4, 2) if Architecture([Dense(), layer]).is_spatial else (3,)
        X = np.random.default_rng(0).standard_normal((4, *shape))
    rows = as_rows("X", X).astype(np.float64)
    if len(rows) < 4 or rows.ndim > 5:
        raise InputError(f"X must hold at least 4 vectors, signals, images or volumes, but its shape is {rows.shape}")

    try:
        trial = _Trial(layer, rows)
        trial.check_equal_pixels()
        trial.check_finite_form(width, n_networks)
        trial.check_networks()
    except Exception as error:
        reason = error if isinstance(error, AssertionError | InputError) else f"it raised {error!r}"
        raise AssertionError(f"{type(layer).__name__} fails its checks: {reason}") from error


def _require_close(actual: Array, expected: Array, allowed: Array | float, problem: str) -> None:
    if actual.shape != expected.shape:
        raise AssertionError(f"{problem} The shapes are {actual.shape} and {expected.shape}.")
    excess = np.abs(actual - expected) - allowed
    worst = np.argmax(excess)  # This finds a NaN first.
    if not excess.flat[worst] <= 0:
        raise AssertionError(f"{problem} One entry is {actual.flat[worst]:.4g}, against {expected.flat[worst]:.4g}.")


class _Trial:
    """A layer inside a small network, with the inputs on which it is tried."""

    def __init__(self, layer: Layer, rows: Array) -> None:
        self._rows = rows
        self._axes = rows.ndim - 2
        self._images = rows.reshape(len(rows), *[1] * (2 - self._axes), *rows.shape[1:])
        self._layers = [Dense(1.3, 0.2), layer]
        self._state = follow_all(self._layers, LayerState(spatial=self._axes > 0))
        try:
            Architecture(self._layers).check_differentiable()
            self._kinds = ["nngp", "ntk"]
        except InputError:
            self._kinds = ["nngp"]

    def _limit(self, layers: list[Layer], *, all_pairs: bool = True) -> Covariance:
        """Return the kernels after some layers. The last pairs of the batch are those of every input with each."""
        images = np.concatenate([self._images, self._images])
        start = input_covariance(images, len(self._images), self._axes, all_pairs=all_pairs)
        before = limit_all(layers[:1], start)
        before.nngp.flags.writeable = before.ntk.flags.writeable = False
        return limit_all(layers[1:], before)

    def check_equal_pixels(self) -> None:
        """Check a layer's claim that the covariances of equal pixels are all that it needs."""
        if Architecture(self._layers).needs_all_pairs:
            return
        whole, alone = self._limit(self._layers), self._limit(self._layers, all_pairs=False)
        for kind in self._kinds:
            expected = np.einsum("pijij->pij", getattr(whole, kind))
            problem = f"needs_all_pairs is false, but its {kind.upper()} changes when only equal pixels are carried."
            _require_close(getattr(alone, kind), expected, _ROUNDING * np.abs(expected).max(), problem)

    def check_finite_form(self, width: int, n_networks: int) -> None:
        """Compare the limit with finite networks, and again after an activation if the outputs are called Gaussian."""
        for kind in self._kinds:
            problem = f"the {kind.upper()} of its finite form is not that of its limit."
            self._compare(self._layers, kind, width, n_networks, problem)
        if self._state.gaussian:
            problem = (
                "its follow method calls its outputs Gaussian, but an activation after it finds that they are not."
            )
            self._compare([*self._layers, Erf()], "nngp", width, n_networks, problem)

    def _compare(self, layers: list[Layer], kind: str, width: int, n_networks: int, problem: str) -> None:
        n = len(self._images)
        covariance = self._limit(layers)
        expected = getattr(covariance, kind)[-n * n :].reshape(n, n, *covariance.shape, *covariance.shape)
        estimates = []
        for seed in range(n_networks):
            x = finite_outputs(layers, self._images, self._axes, width, seed, tangent=kind == "ntk")
            x = as_images(x)
            estimates.append(np.tensordot(x, x, axes=(3, 3)).transpose(0, 3, 1, 2, 4, 5) / x.shape[3])
        noise = _STANDARD_ERRORS * np.std(estimates, axis=0, ddof=1) / n_networks**0.5
        bias = _BIAS_TIMES_WIDTH / width * np.abs(expected).max()
        _require_close(np.mean(estimates, axis=0), expected, noise + bias, problem)

    def check_networks(self) -> None:
        """Check whole networks against the NumPy limit, and as kernels."""
        read_outs: list[list[Layer]] = [[Flatten()], [GlobalAvgPool()]] if self._state.spatial else [[]]
        for read_out in read_outs:
            for kind in self._kinds:
                network = Network([*self._layers, *read_out, Dense(1.1, 0.1)], kind)
                expected = np.empty((len(self._rows), len(self._rows)))
                engine = NumpyEngine(Architecture(network.layers), self._rows.shape[1:], ntk=kind == "ntk")
                engine.fill(self._rows, self._rows, expected)
                problem = f"the {kind.upper()} that the compiled engine gives is not that of its limit."
                _require_close(network(self._rows), expected, _ROUNDING * np.abs(expected).max(), problem)
        check_kernel(Network([*self._layers, *read_outs[0], Dense(1.1, 0.1)]), self._rows)
