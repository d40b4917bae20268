"""Random networks of finite width."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.architecture import Architecture
from widekern.layers.base import Layer, finite_all

_NUDGE = 1e-6


class _SeededWeights:
    """Standard normal parameters, drawn in the order that the layers ask, and nudged along a random direction."""

    def __init__(self, width: int, axes: int, seed: int, nudge: float) -> None:
        self.width = width
        self.axes = axes
        self._nudge = nudge
        self._values, self._directions = np.random.default_rng(seed).spawn(2)

    def normal(self, *shape: int) -> Array:
        values = self._values.standard_normal(shape)
        return values + self._nudge * self._directions.standard_normal(shape) if self._nudge else values


def finite_outputs(layers: Sequence[Layer], images: Array, axes: int, width: int, seed: int, *, tangent: bool) -> Array:
    """Return the outputs of random finite layers, whose covariance tends to the NNGP.

    With `tangent`, return their derivative along a standard normal direction in the space of the weights instead. Its
    covariance is the NTK.
    """

    def outputs(nudge: float) -> Array:
        return finite_all(layers, images, _SeededWeights(width, axes, seed, nudge))

    return (outputs(_NUDGE) - outputs(-_NUDGE)) / (2 * _NUDGE) if tangent else outputs(0.0)


class FiniteNetwork:
    """One random network, as the `finite` method of a network's kernel makes it.

    Parameters
    ----------
    architecture : Architecture
        The layers.
    ntk : bool
        Whether `kernel` estimates the tangent kernel rather than the NNGP.
    width : int
        The number of channels in every layer, the read-out included.
    seed : int
        The seed of the weights.
    """

    def __init__(self, architecture: Architecture, ntk: bool, width: int, seed: int) -> None:
        self._architecture = architecture
        self._ntk = ntk
        self._width = width
        self._seed = seed

    def _outputs(self, X: ArrayLike, *, tangent: bool) -> Array:
        rows = finite_array("X", X)
        if rows.ndim < 2:
            raise InputError(f"X must have one row per example, but its shape is {rows.shape}")
        shape, axes = self._architecture.image_shape(rows.shape[1:])
        images = rows.reshape(len(rows), *shape)
        outputs = finite_outputs(self._architecture.layers, images, axes, self._width, self._seed, tangent=tangent)
        return outputs.reshape(len(rows), -1)

    def __call__(self, X: ArrayLike) -> Array:
        """Apply the network.

        Parameters
        ----------
        X : array-like
            The examples, along the first axis.

        Returns
        -------
        ndarray of shape (n_examples, width)
            The outputs. As the width grows, each column becomes a draw from the NNGP.
        """
        return self._outputs(X, tangent=False)

    def kernel(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Estimate the network's kernel by Monte Carlo. The error falls as width^-1/2.

        Parameters
        ----------
        X : array-like
            The examples, along the first axis.
        Y : array-like, optional
            Other examples. By default they are those of X.

        Returns
        -------
        ndarray of shape (len(X), len(Y))
            The estimate of the NNGP or of the NTK, whichever the network was made from.
        """
        features = self._outputs(X, tangent=self._ntk)
        # The product of a large array with itself would take a routine that crashes in OpenBLAS, hence the copy.
        others = features.copy() if Y is None else self._outputs(Y, tangent=self._ntk)
        return features @ others.T / self._width
