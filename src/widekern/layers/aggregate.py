"""Passing values along the edges of a graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.activation import ratio
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Covariance

NEEDS_GRAPHS = "it needs edges: pass a list of widekern.Graph, or put the network in kernels.Nodes"


@dataclass(frozen=True)
class Aggregate(Layer):
    """Replaces each node of a `widekern.Graph` by a weighted sum of its neighbours. It has no weights of its own.

    With A for the matrix of that sum, the kernel between two graphs' nodes becomes A K A'^T, at a cost that follows
    the number of edges. With the defaults and a `Dense` layer after it, this is the graph convolution of Kipf and
    Welling (2017).

    Parameters
    ----------
    normalization : {"symmetric", "mean", "sum"}, default="symmetric"
        "symmetric" divides each edge's weight by the square roots of the degrees at its two ends. "mean" divides it by
        the degree of the node that receives, and "sum" leaves it as it is.
    self_loops : bool, default=True
        Whether each node first gets an edge of weight 1 to itself.
    """

    normalization: str = "symmetric"
    self_loops: bool = True
    needs_pixels = True

    def __post_init__(self) -> None:
        check_choice("normalization", self.normalization, ("symmetric", "mean", "sum"))
        check_choice("self_loops", self.self_loops, (False, True))

    def follow(self, state: LayerState) -> LayerState:
        if not state.spatial:
            raise InputError("the nodes have been pooled already")
        return state

    def limit(self, covariance: Covariance) -> Covariance:
        raise InputError(NEEDS_GRAPHS)  # A `Covariance` is of arrays. Graphs run on `widekern.layers.tokens`.

    def finite(self, x: Array, weights: Weights) -> Array:
        graph = getattr(weights, "graph", None)
        if graph is None:
            raise InputError(NEEDS_GRAPHS)
        return (aggregation_matrix(self, graph.adjacency) @ x.reshape(-1, x.shape[-1])).reshape(x.shape)


def aggregation_matrix(layer: Aggregate, adjacency: Any) -> Any:
    """Return the sparse matrix by which a layer multiplies the nodes' values."""
    count = adjacency.shape[0]
    matrix = adjacency + sparse.eye_array(count, format="csr") if layer.self_loops else adjacency.copy()
    receivers, senders = np.repeat(np.arange(count), np.diff(matrix.indptr)), matrix.indices
    arriving, leaving = (np.bincount(nodes, matrix.data, count) for nodes in (receivers, senders))
    if layer.normalization == "symmetric":
        matrix.data = ratio(matrix.data, np.sqrt(arriving[receivers] * leaving[senders]))
    elif layer.normalization == "mean":
        matrix.data = ratio(matrix.data, arriving[receivers])
    return matrix
