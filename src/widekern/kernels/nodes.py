"""The kernel between the nodes of one graph."""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import panels
from widekern.compute.tape import UntraceableError
from widekern.gram import memory, threads, tiles
from widekern.gram.identity import Fingerprinted
from widekern.gram.sources import footprint_of
from widekern.kernels.base import BuiltIn
from widekern.kernels.gradients import Gradient, Wanted, completed, gradient_footprint_of, warn_of_differences
from widekern.kernels.layered import WithReadOut
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, hyperparameter_values
from widekern.kernels.token_engine import Piece, TokenEngine
from widekern.layers import BUILT_IN, Aggregate, Attention, Dense, Elementwise, Flatten
from widekern.layers.architecture import Architecture
from widekern.layers.input_graph import Graph, node_numbers
from widekern.layers.pooling import Pooling
from widekern.layers.token_rules import leading_aggregations
from widekern.layers.tokens.bundle import Surroundings

_MOST_NODES_KEPT = 4096  # The whole matrix of a graph up to this size is computed once, and kept.
_NODES_PER_PIECE = 1024
_USEFUL_SPLIT = 0.8  # Chosen nodes are halved only if each half has under this share of the surroundings.
_SAMPLE_NODES = 50


class NodeEngine(TokenEngine):
    """Computes a tile from the surroundings of its nodes, so its cost does not depend on the rest of the graph."""

    _gives_nodes = True

    def __init__(self, architecture: Architecture, graph: Graph, dtype: np.dtype, *, ntk: bool) -> None:
        super().__init__(architecture, ntk=ntk)
        self._graph, self._dtype = graph, dtype
        self._n_nodes = len(graph.features)
        self._matrices: dict[Any, Any] = {}
        self._depth = sum(isinstance(part, Aggregate) for part in architecture.parts)
        self._is_global = any(isinstance(part, Attention) for part in architecture.parts)

    def _nodes(self, X: Array) -> Array:
        if X.shape[1:] != (1,):
            raise InputError(f"Nodes takes node numbers in the shape (n, 1), but these have the shape {X.shape}")
        return node_numbers("X", X[:, 0], self._n_nodes)

    def _around(self, nodes: Array) -> Surroundings:
        return Surroundings(self._graph, nodes, self._depth, self._dtype, self._matrices)

    def _whole(self) -> Surroundings:
        self._require(self._n_nodes)
        return self._around(np.arange(self._n_nodes))

    def _reach(self, nodes: Array) -> int:
        """Count the nodes whose pairs are needed for the kernel between these."""
        if self._is_global:
            return self._n_nodes
        return self._around(nodes).counts[leading_aggregations(self._architecture.layers)]

    def _split(self, nodes: Array, reach: int) -> list[Array]:
        if reach > _NODES_PER_PIECE and len(nodes) > 1:
            halves = [(half, self._reach(half)) for half in np.array_split(nodes, 2)]
            if all(smaller < _USEFUL_SPLIT * reach for _, smaller in halves):
                return [group for half in halves for group in self._split(*half)]
        self._require(reach)
        return [nodes]

    def _require(self, reach: int) -> None:
        needed = self._matrix_bytes(reach, self._dtype, traced=False)
        memory.require(needed, memory.budget(None), f"a neighbourhood of {reach:,} nodes", "use fewer Aggregate layers")

    def _pieces(self, X: Array) -> list[Piece]:
        nodes = self._nodes(X)
        if self._is_global:
            return [Piece(np.arange(len(X)), self._whole(), nodes)]
        distinct = np.unique(nodes)
        groups = [distinct]
        if (reach := self._reach(distinct)) > _NODES_PER_PIECE:  # In this order, nodes with common neighbours are near.
            order = reverse_cuthill_mckee(self._graph.adjacency)
            groups = self._split(order[np.isin(order, distinct)], reach)
        pieces = []
        for group in map(np.sort, groups):
            rows = np.flatnonzero(np.isin(nodes, group))
            pieces.append(Piece(rows, self._around(group), np.searchsorted(group, nodes[rows])))
        return pieces

    def wants_whole(self, X: Array) -> bool:
        """Tell whether these nodes reach so much of the graph that its whole matrix is the cheaper way."""
        is_small = self._n_nodes <= _MOST_NODES_KEPT
        return self._is_global or (is_small and 2 * self._reach(np.unique(self._nodes(X))) > self._n_nodes)

    def whole_matrix(self) -> Array:
        """Return the kernel between all nodes."""
        return panels.from_panels(self._follow(self._whole(), self._planes)[1][-1:])[0]

    def _footprint(self, X: Array, *, traced: bool) -> tiles.Footprint:
        count, channels = self._graph.features.shape
        tokens = count if self._is_global else min(count, _NODES_PER_PIECE)
        fixed = self._matrix_bytes(tokens, self._dtype, traced=traced)
        if count <= _MOST_NODES_KEPT:  # Only one thread computes the whole matrix.
            fixed = max(fixed, self._matrix_bytes(count, self._dtype, traced=False) // threads.thread_count())
        return tiles.Footprint(fixed + 4 * count * channels * self._dtype.itemsize, 16, 2048, 2048)


_KEPT: WeakKeyDictionary[Nodes | Graph, tuple[Any, Array]] = WeakKeyDictionary()
"""Each kernel's whole matrix, with what it was computed from. A graph keeps the latest, for the kernel's copies."""
_KEPT_LOCK = threading.Lock()


class Nodes(BuiltIn):
    """The kernel between the nodes of one graph, under an infinitely wide graph network. Its inputs are node numbers.

    Every node's features and edges take part, whether or not it has a label. So a model that is fitted to a few nodes
    and predicts the others does semi-supervised learning.

    Parameters
    ----------
    network : Network
        Layers that give an output for each node: they hold `layers.Aggregate`, end in `Dense`, and do not pool. Its
        hyperparameters are fitted under names such as "network__layers__1__weight_variance".
    graph : Graph
        The graph. The kernel's inputs are the numbers of its nodes, counted from 0, in the shape (n, 1).

    Examples
    --------
    >>> import widekern as wk
    >>> from widekern.layers import Aggregate, Dense
    >>> graph = wk.Graph([[1.0], [2.0], [4.0]], edges=[(0, 1), (1, 2)])
    >>> network = wk.kernels.Network([Aggregate("sum"), Dense()])
    >>> wk.kernels.Nodes(network, graph)([[0], [2]])
    array([[ 9., 18.],
           [18., 36.]])
    """

    def __init__(self, network: WithReadOut, graph: Graph) -> None:
        self.network = network
        self.graph = graph
        self.validate_arguments()

    def validate_arguments(self) -> None:
        if not isinstance(self.network, WithReadOut):
            raise InputError(f"network must be a kernels.Network; got {self.network!r}")
        if not isinstance(self.graph, Graph):
            raise InputError(f"graph must be a widekern.Graph; got a {type(self.graph).__name__}")
        self.network.validate_arguments()
        for part in self.network._architecture().parts:
            if isinstance(part, Pooling | Flatten):
                raise InputError(f"Nodes needs an output for each node, so it cannot hold {type(part).__name__}")

    def _engine(self, X: Array) -> NodeEngine:
        return NodeEngine(self.network._architecture(), self.graph, X.dtype, ntk=self.network._recipe().ntk)

    def _settings(self) -> Any:
        """Return something that stays equal while the network is the same. A user's code is equal only to itself."""
        architecture = self.network._architecture()
        if {type(part) for part in architecture.parts} <= {*BUILT_IN} - {Elementwise}:
            return tuple(architecture.layers), architecture.standard, self.network._recipe().ntk
        return Fingerprinted(self.network, ())

    def _whole_matrix(self, engine: NodeEngine, *inputs: Array) -> Array | None:
        """Return the matrix of all nodes, if it is at hand or is worth computing for these inputs."""
        key = ref(self.graph), self._settings()
        with _KEPT_LOCK:
            for owner in self, self.graph:
                if owner in _KEPT and _KEPT[owner][0] == key and _KEPT[owner][1].itemsize >= inputs[0].itemsize:
                    _KEPT[self] = _KEPT[owner]
                    return _KEPT[self][1]
                _KEPT.pop(owner, None)
            if not any(map(engine.wants_whole, inputs)):
                return None
            _KEPT[self] = _KEPT[self.graph] = key, engine.whole_matrix()
            return _KEPT[self][1]

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        engine = self._engine(X)
        with self.network._within_range(out.dtype):
            if (matrix := self._whole_matrix(engine, X, Y)) is None:
                engine.fill(X, Y, out)
            else:
                out[...] = matrix[engine._nodes(X)].take(engine._nodes(Y), axis=1)

    def unchecked_diag(self, X: Array) -> Array:
        engine = self._engine(X)
        with self.network._within_range(X.dtype):
            matrix = self._whole_matrix(engine, X)
            return engine.diagonal(X) if matrix is None else matrix.diagonal()[engine._nodes(X)]

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        owners = {name: owner for name, owner in self.network._owners().items() if f"network__{owner}" in wanted}
        gradient = Gradient(x=np.zeros(X.shape), y=np.zeros(Y.shape))  # Node numbers cannot move.
        if owners:
            try:
                with self.network._within_range(X.dtype):
                    by_layer = self._engine(X).gradient(X, Y, weights, Wanted(frozenset(owners)))
            except UntraceableError as error:
                warn_of_differences(self, str(error))
                return completed(gradient, self, X, Y, weights, wanted)
            for name, derivative in by_layer.parameters.items():
                gradient.add({f"network__{owners[name]}": derivative})
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        values = hyperparameter_values(self.network)
        present = self.unchecked_diag(X[:: max(len(X) // _SAMPLE_NODES, 1)].astype(np.float64)).mean()
        if variance is not None and present > 0:  # Scaling the read-out alone keeps the correlations.
            last = len(self.network._architecture().layers) - 1
            names = {f"layers__{last}__{name}" for name in Dense.hyperparameters} & values.keys()
            values |= {name: values[name] * variance / present for name in names}
        return nested("network", {name: Guess(value) for name, value in values.items()})


@footprint_of.register
def _footprint_of_nodes(kernel: Nodes, X: Array) -> tiles.Footprint:
    return kernel._engine(X).footprint(X)


@gradient_footprint_of.register
def _gradient_footprint_of_nodes(kernel: Nodes, X: Array) -> tiles.Footprint:
    return kernel._engine(X).gradient_footprint(X)
