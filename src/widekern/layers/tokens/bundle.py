"""The tokens of several examples, laid end to end."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.aggregate import NEEDS_GRAPHS, Aggregate, aggregation_matrix
from widekern.layers.input_graph import Graph
from widekern.layers.ragged import Example

Shape = tuple[int, ...]


class Run(NamedTuple):
    """Consecutive examples of one shape."""

    shape: Shape
    tokens: Array
    """The places of their tokens in the bundle, indexed [example, token]."""


def runs(shapes: Sequence[Shape]) -> Iterator[Run]:
    """Group examples that follow each other and have the same shape."""
    start = 0
    for shape, members in itertools.groupby(shapes):
        count, size = len(list(members)), math.prod(shape)
        yield Run(shape, start + np.arange(count * size).reshape(count, size))
        start += count * size


def positions(shapes: Sequence[Shape]) -> Array:
    """Return the place of each token within its own example."""
    return np.concatenate([(tokens - tokens[:, :1]).ravel() for _, tokens in runs(shapes)])


class Bundle:
    """Examples whose tokens are the rows of `features`. Each has the shape of an image; a sequence has height 1."""

    def __init__(self, examples: Sequence[Example], shape: Shape | None = None, axes: int = 1) -> None:
        self.examples, self.axes = examples, axes
        self._matrices: dict[Aggregate, Any] = {}
        self.shapes: Sequence[Shape] = [shape or (1, len(example.features)) for example in examples]
        self.is_of_graphs = any(example.entries is not None for example in examples)

    @cached_property
    def features(self) -> Array:
        """A row for each token."""
        return np.concatenate([example.features for example in self.examples])

    @cached_property
    def _adjacency(self) -> Any:
        """The sparse matrix of all the graphs together, with a row for each node that receives."""
        if not self.is_of_graphs:
            raise InputError(NEEDS_GRAPHS)
        entries: list[Any] = [example.entries for example in self.examples]
        joined = np.concatenate(entries, axis=1, dtype=np.float64)
        starts = np.cumsum([0, *(len(example.features) for example in self.examples)])
        offsets = np.repeat(starts[:-1], [part.shape[1] for part in entries])
        return sparse.csr_array((joined[2], joined[:2].astype(np.int64) + offsets), (starts[-1],) * 2)

    def _whole_aggregation(self, layer: Aggregate) -> Any:
        if layer not in self._matrices:
            self._matrices[layer] = aggregation_matrix(layer, self._adjacency)
        return self._matrices[layer]

    def aggregation(self, layer: Aggregate, done: int, shapes: Sequence[Shape]) -> tuple[Any, Sequence[Shape]]:
        """Return the matrix of an `Aggregate` layer that comes after `done` others, and the shapes that it leaves."""
        return self._whole_aggregation(layer), shapes

    def identities(self, shapes: Sequence[Shape]) -> Array:
        """Give each token a number that it shares only with the same position in an equal example."""
        starts = []
        for features, entries in self.examples:  # Adding zero turns -0.0 into 0.0, which it equals.
            content = (features + 0.0).tobytes() + (b"" if entries is None else entries.tobytes())
            starts.append(int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) // 4)
        return np.repeat(starts, list(map(math.prod, shapes))) + positions(shapes)


class Surroundings(Bundle):
    """Some nodes of one graph, followed by the others that reach them in `depth` steps, nearest first.

    Each aggregation leaves out the farthest nodes that are left, since the chosen ones can no longer hear from them.
    `matrices` remembers the whole graph's aggregations, for other surroundings to use too.
    """

    def __init__(self, graph: Graph, chosen: Array, depth: int, dtype: np.dtype, matrices: dict[Any, Any]) -> None:
        super().__init__([])
        self._graph, self._nodes, self._dtype, self._matrices = graph, chosen, dtype, matrices
        self._adjacency = graph.adjacency
        self.counts = [len(chosen)]
        """The number of nodes at the start, and after each aggregation."""
        ring = chosen
        for _ in range(depth):
            ring = np.setdiff1d(graph.adjacency[ring].indices, self._nodes)
            self._nodes = np.append(self._nodes, ring)
            self.counts.insert(0, len(self._nodes))
        self.shapes, self.is_of_graphs = [(1, len(self._nodes))], True

    @cached_property
    def features(self) -> Array:
        return np.asarray(self._graph.features[self._nodes], self._dtype)

    def aggregation(self, layer: Aggregate, done: int, shapes: Sequence[Shape]) -> tuple[Any, Sequence[Shape]]:
        senders, receivers = self._nodes[: shapes[0][1]], self._nodes[: self.counts[done + 1]]
        return self._whole_aggregation(layer)[receivers][:, senders], [(1, len(receivers))]

    def identities(self, shapes: Sequence[Shape]) -> Array:
        return self._nodes[: shapes[0][1]]
