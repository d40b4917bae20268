"""A graph as the input of a network."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from widekern._checks import check_choice, finite_array
from widekern._errors import InputError
from widekern._types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes with features, and the edges between them. A network follows the edges with `layers.Aggregate`.

    A list of graphs is an input of a `kernels.Network` and of the models, and `kernels.Nodes` compares the nodes of one
    graph. A graph keeps its own copies of its arguments, and never changes.

    Parameters
    ----------
    features : array-like or sparse matrix of shape (n_nodes, n_features)
        A row for each node. If it is float32, kernels between whole graphs are too. If the nodes have no features, use
        a column of ones, or their degrees.
    edges : array-like of shape (n_edges, 2), or sparse matrix of shape (n_nodes, n_nodes)
        The numbers of each edge's two nodes, counted from 0. An edge that is listed again counts once. A sparse
        adjacency matrix gives the weights too.
    weights : array-like of shape (n_edges,), optional
        A weight of at least 0 for each edge. By default each is 1.
    directed : bool, default=False
        Whether the edge (i, j) only carries node i's values to node j. Otherwise it runs both ways.

    Examples
    --------
    >>> import widekern as wk
    >>> wk.Graph([[1.0], [2.0], [4.0]], edges=[(0, 1), (1, 2)])
    Graph(3 nodes, 1 features, 2 edges)
    """

    features: Any
    edges: Any
    weights: Any = None
    directed: bool = False

    def __post_init__(self) -> None:
        check_choice("directed", self.directed, (False, True))
        features = self.features.toarray() if sparse.issparse(self.features) else self.features
        features = finite_array("features", features, keep_float32=True)
        if features.ndim != 2:
            raise InputError(f"features must have a row for each node, but its shape is {features.shape}")
        edges, weights = _edge_list(self.edges, self.weights, len(features))
        edges, weights = _distinct(edges, weights, len(features), directed=self.directed)
        for name, array in ("features", features.copy()), ("edges", edges), ("weights", weights):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def _entries(self) -> tuple[Array, Array, Array]:
        """Return the receiver, the sender and the weight of each edge, in both directions if it has none."""
        (senders, receivers), weights = self.edges.T, self.weights
        if self.directed:
            return receivers, senders, weights
        back = senders != receivers
        return (
            np.append(receivers, senders[back]),
            np.append(senders, receivers[back]),
            np.append(weights, weights[back]),
        )

    @cached_property
    def adjacency(self) -> Any:
        """The sparse matrix whose row j holds the weights of the edges that arrive at node j."""
        receivers, senders, weights = self._entries()
        return sparse.csr_array((weights, (receivers, senders)), shape=(len(self.features),) * 2)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self

    def __repr__(self) -> str:
        n_nodes, n_features = self.features.shape
        return f"Graph({n_nodes} nodes, {n_features} features, {len(self.edges)} edges)"


def _edge_list(edges: Any, weights: Any, n_nodes: int) -> tuple[Array, Array]:
    """Return checked pairs of node numbers and their weights."""
    if sparse.issparse(edges):
        if edges.shape != (n_nodes, n_nodes) or weights is not None:
            raise InputError(f"an adjacency matrix must have the shape {n_nodes, n_nodes}, and no separate weights")
        entries = sparse.csr_array(edges).tocoo()
        edges, weights = np.column_stack([entries.row, entries.col]), entries.data
    if hasattr(edges, "__len__") and len(edges) == 0:
        return np.zeros((0, 2), np.int64), np.zeros(0)
    pairs = finite_array("edges", edges)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(
            f"edges must have a row of two node numbers for each edge, but its shape is {pairs.shape}. "
            "Transpose a list of two rows, and pass an adjacency matrix as scipy.sparse.csr_array(matrix)."
        )
    weights = np.ones(len(pairs)) if weights is None else finite_array("weights", weights)
    if weights.shape != (len(pairs),) or weights.min() < 0:
        raise InputError(f"weights must hold a number of at least 0 for each of the {len(pairs):,} edges")
    return node_numbers("edges", pairs, n_nodes), weights


def _distinct(edges: Array, weights: Array, n_nodes: int, *, directed: bool) -> tuple[Array, Array]:
    """Keep one copy of each edge."""
    edges = edges if directed else np.sort(edges, axis=1)
    _, first, inverse = np.unique(edges[:, 0] * n_nodes + edges[:, 1], return_index=True, return_inverse=True)
    conflicts = ~np.isclose(weights, weights[first][inverse], rtol=1e-6, atol=0)
    if conflicts.any():
        edge = tuple(edges[conflicts.argmax()].tolist())
        remedy = "list it once" if directed else "if its directions differ, pass directed=True"
        raise InputError(f"the edge {edge} has two different weights; {remedy}")
    return edges[first], weights[first]


def node_numbers(name: str, values: Array, n_nodes: int) -> Array:
    """Return floating-point numbers as integers, once each has proved to be the number of a node."""
    wrong = (values != np.floor(values)) | (values < 0) | (values >= n_nodes)
    if wrong.any():
        raise InputError(f"{name} must hold node numbers from 0 to {n_nodes - 1}, but it holds {values[wrong][0]:g}")
    return values.astype(np.int64)
