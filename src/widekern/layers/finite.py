"""Random networks of finite width."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from widekern._types import Array
from widekern.layers.base import Layer, finite_all

_NUDGE = 1e-6


class _Weights:
    """Standard normal parameters, drawn in the order that the layers ask, and nudged along a random direction."""

    def __init__(self, width: int, axes: int, seed: int, nudge: float) -> None:
        self.width, self.axes, self._nudge = width, axes, nudge
        self._values, self._directions = np.random.default_rng(seed).spawn(2)

    def normal(self, *shape: int) -> Array:
        values = self._values.standard_normal(shape)
        return values + self._nudge * self._directions.standard_normal(shape) if self._nudge else values


class FiniteNetwork:
    """One random network. Every layer has `width` channels, the read-out included; `Network.finite` makes it."""

    def __init__(
        self,
        layers: Sequence[Layer],
        arrange: Callable[[ArrayLike], tuple[Array, int]],
        ntk: bool,
        width: int,
        seed: int,
    ) -> None:
        self._layers, self._arrange, self._ntk, self._width, self._seed = layers, arrange, ntk, width, seed

    def _outputs(self, X: ArrayLike, nudge: float) -> Array:
        images, axes = self._arrange(X)
        return finite_all(self._layers, images, _Weights(self._width, axes, self._seed, nudge)).reshape(len(images), -1)

    def __call__(self, X: ArrayLike) -> Array:
        """The outputs, of shape (n, width). As the width grows, each column becomes a draw from the NNGP."""
        return self._outputs(X, 0.0)

    def _features(self, X: ArrayLike) -> Array:
        if not self._ntk:
            return self(X)
        # The derivative along a standard normal direction in parameter space has the NTK as its covariance.
        return (self._outputs(X, _NUDGE) - self._outputs(X, -_NUDGE)) / (2 * _NUDGE)

    def kernel(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """The Monte Carlo estimate of the network's kernel, whose error falls as width^-1/2."""
        features = self._features(X)
        return features @ (features if Y is None else self._features(Y)).T / self._width
