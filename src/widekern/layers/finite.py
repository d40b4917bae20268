"""Random networks of finite width."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.architecture import Architecture
from widekern.layers.attention import Attention
from widekern.layers.base import Layer, finite_all
from widekern.layers.convolutions import LocalConv
from widekern.layers.input_graph import Graph
from widekern.layers.pooling import Flatten
from widekern.layers.ragged import is_ragged, pack, unpack
from widekern.layers.weights import Dense

_NUDGE = 1e-6


class _SeededWeights:
    """Normal parameters, drawn in the order that the layers ask, and nudged along a random direction.

    Each example's dropout is seeded by its values, so that the network is one function, whatever the batch.
    """

    graph: Graph | None = None
    """The graph whose nodes the inputs are, for `Aggregate`."""
    follows_length = False
    """Whether some draws are longer for a longer sequence. Each draw then has a stream of its own."""

    def __init__(self, images: Array, width: int, axes: int, seed: int, nudge: float, *, standard: bool) -> None:
        self.width = width
        self.axes = axes
        self._images, self._seed = images, seed
        self._nudge, self._standard = nudge, standard
        self._values, self._directions = np.random.default_rng(seed).spawn(2)

    def normal(self, *shape: int, std: float = 1.0) -> Array:
        if self.follows_length:
            self._values, self._directions = self._values.spawn(2)
        values = self._values.normal(0.0, std, shape)
        step = self._nudge * (std > 0 if self._standard else std)
        return values + step * self._directions.standard_normal(shape) if self._nudge else values

    @cached_property
    def _maskers(self) -> list[np.random.Generator]:
        digests = (hashlib.sha256((image + 0.0).tobytes()).digest() for image in self._images)  # -0.0 + 0.0 is 0.0
        return [np.random.default_rng([self._seed, *digest]) for digest in digests]

    def dropout(self, x: Array, rate: float) -> Array:
        return x * np.array([masker.random(x.shape[1:]) >= rate for masker in self._maskers]) / (1 - rate)


def finite_outputs(
    layers: Sequence[Layer],
    images: Array,
    axes: int,
    width: int,
    seed: int,
    *,
    tangent: bool,
    standard: bool = False,
    graph: Graph | None = None,
) -> Array:
    """Return the outputs of random finite layers, whose covariance tends to the NNGP.

    With `tangent`, return their derivative along a standard normal direction in the space of the weights instead. Its
    covariance is the NTK, of the `standard` parameterisation if that is asked for.
    """

    def outputs(nudge: float) -> Array:
        weights = _SeededWeights(images, width, axes, seed, nudge, standard=standard)
        weights.graph = graph
        weights.follows_length = any(isinstance(part, Attention | LocalConv) for top in layers for part in top.parts())
        return finite_all(layers, images, weights)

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
        The number of channels in every layer that has no width of its own, the read-out included.
    seed : int
        The seed of the weights.
    """

    def __init__(self, architecture: Architecture, ntk: bool, width: int, seed: int) -> None:
        self._architecture = architecture
        self._ntk = ntk
        self._width = width
        self._seed = seed

    def _outputs(self, layers: Sequence[Layer], X: ArrayLike, *, tangent: bool) -> Array:
        standard = self._architecture.standard
        run = partial(finite_outputs, layers, width=self._width, seed=self._seed, tangent=tangent, standard=standard)
        if is_ragged(X):
            return np.concatenate([self._outputs_alone(run, example) for example in self._listed(X)])
        rows = finite_array("X", X)
        if rows.ndim < 2:
            raise InputError(f"X must have one row per example, but its shape is {rows.shape}")
        shape, axes = self._architecture.image_shape(rows.shape[1:])
        return run(rows.reshape(len(rows), *shape), axes).reshape(len(rows), -1)

    def _listed(self, X: Any) -> list[Any]:
        """Return one graph as a list, or check a list of graphs or of sequences."""
        if isinstance(X, Graph):
            return [X]
        lengths = {len(example.features) for example in unpack(pack("X", X))}
        parts = self._architecture.parts
        if len(lengths) > 1 and (not self._architecture.is_spatial or any(isinstance(part, Flatten) for part in parts)):
            raise InputError("examples of unequal size need a network that ends in GlobalAvgPool or GlobalSumPool")
        return list(X)

    @staticmethod
    def _outputs_alone(run: Callable[..., Array], example: Any) -> Array:
        """Return one row for a sequence or a graph, or if the network does not pool, one for each node."""
        graph = example if isinstance(example, Graph) else None
        features = np.asarray(example if graph is None else graph.features, np.float64)
        outputs = run(features[None, None], 1, graph=graph)
        return outputs.reshape(-1, outputs.shape[-1])

    def __call__(self, X: ArrayLike) -> Array:
        """Apply the network.

        Parameters
        ----------
        X : array-like
            The examples, along the first axis, or a list of sequences or graphs. A network that gives an output for
            each node takes one `widekern.Graph`, whose nodes are then the examples.

        Returns
        -------
        ndarray of shape (n_examples, width)
            The outputs. As the width grows, each column becomes a draw from the NNGP.
        """
        return self._outputs(self._architecture.layers, X, tangent=False)

    def kernel(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Estimate the network's kernel by Monte Carlo. The error falls as width^-1/2.

        Parameters
        ----------
        X : array-like
            The examples, along the first axis, or a list of sequences or graphs. A network that gives an output for
            each node takes one `widekern.Graph`, whose nodes are then the examples.
        Y : array-like, optional
            Other examples. By default they are those of X.

        Returns
        -------
        ndarray of shape (len(X), len(Y))
            The estimate of the NNGP or of the NTK, whichever the network was made from.
        """
        *hidden, last = self._architecture.layers
        # The read-out's width does not change the kernel, but each of its outputs is one sample of the estimate.
        layers = [*hidden, replace(last, width=None) if type(last) is Dense else last]
        features = self._outputs(layers, X, tangent=self._ntk)
        # The product of a large array with itself would take a routine that crashes in OpenBLAS, hence the copy.
        others = features.copy() if Y is None else self._outputs(layers, Y, tangent=self._ntk)
        return features @ others.T / features.shape[1]
