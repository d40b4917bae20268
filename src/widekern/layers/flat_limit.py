"""The limit of a network on vectors, which has a faster loop than one on pixels."""

from collections.abc import Callable, Sequence

import numpy as np

from widekern._types import Array
from widekern.compute import flat, spatial
from widekern.compute.dense import squared_norms
from widekern.compute.vectors import VECTOR_BYTES, aligned, lane_count
from widekern.layers.graph import Graph
from widekern.layers.limit import PAIRS_PER_CALL, Batch, Limit, by_row, has_fewer_idle_lanes, in_lanes, most_factors

_FACTORS_PER_BATCH = 2**15  # of all its rows: enough that the interpreter takes a small part of the time
_NUMBERS_BESIDE_FACTORS = 24  # for each row of a batch


class FlatLimit(Limit):
    """Computes the NNGP and NTK of a graph in which every node is one pixel, and every window one tap."""

    def __init__(self, graph: Graph, channels: int) -> None:
        super().__init__(graph, channels)
        self._numbers_per_row = self.factors_per_row + _NUMBERS_BESIDE_FACTORS
        self.rows_at_a_time *= max(_FACTORS_PER_BATCH // (self.rows_at_a_time * self._numbers_per_row), 1)

    def work_bytes(self, planes: int) -> int:
        return VECTOR_BYTES * planes * flat.STRIP * self.positions + 16 * self.rows_at_a_time * self._numbers_per_row

    def _batches(self, norms: Array, dtype: np.dtype, *, to_the_end: bool = False) -> list[Batch]:
        """Find the factors of rows from their squared lengths, which is all that they depend on."""
        batches = []
        for start in range(0, len(norms), self.rows_at_a_time):
            part = norms[start : start + self.rows_at_a_time]
            blank = in_lanes(np.empty((len(part), 0), dtype))
            variance = np.resize(part / self.channels, (1, 1, blank.shape[1]))
            batches.append(self._with_factors(Batch(blank, blank, []), variance, to_the_end=to_the_end))
        return batches

    def _bound(self, out: Array, columns: list[Batch], counts: Sequence[int]) -> Callable[[Array, Array, bool], None]:
        """Bind `flat.run` to a work space, the tables and the factors of the columns of `out`."""
        lanes, tables = lane_count(out.dtype), spatial.Tables(*self._tables(self._program, out.dtype, counts))
        work = aligned((len(out), flat.STRIP * self.positions, lanes), out.dtype)
        factors = by_row(columns, out.shape[2], counts)
        fy = np.ascontiguousarray(factors.reshape(-1, lanes, factors.shape[1]).transpose(0, 2, 1))
        own = np.array(self._numbers(self._program, own=True), out.dtype)

        def run(block: Array, fx: Array, paired: bool) -> None:
            flat.run(block, work, tables.steps, tables.layouts, own if paired else tables.numbers, fx, fy, paired)

        return run

    def diagonal(self, X: Array, planes: int) -> Array:
        norms = squared_norms(np.ascontiguousarray(X))
        batches = self._batches(norms, X.dtype, to_the_end=True)
        out = _padded_tile(planes, 1, X)
        out[0, 0, : len(X)] = norms
        self._bound(out, batches, most_factors(batches))(out, out[0], True)
        return out[:, 0, : len(X)]

    def tile(self, X: Array, Y: Array, planes: int, checkpoint: Callable[[], None]) -> Array:
        if len(Y) < lane_count(X.dtype) and has_fewer_idle_lanes(Y, X):
            return self.tile(Y, X, planes, checkpoint).transpose(0, 2, 1)
        rows, columns = (self._batches(squared_norms(np.ascontiguousarray(part)), X.dtype) for part in (X, Y))
        counts, out = most_factors(rows + columns), _padded_tile(planes, len(X), Y)
        fx, run = by_row(rows, len(X), counts), self._bound(out, columns, counts)
        np.matmul(X, Y.T, out=out[0, :, : len(Y)])
        step = max(PAIRS_PER_CALL // (out.shape[2] * self.cost), 1)
        for start in range(0, len(X), step):
            checkpoint()
            run(out[:, start : start + step], fx[start : start + step], False)
        return out[:, :, : len(Y)]


def _padded_tile(planes: int, n_rows: int, Y: Array) -> Array:
    """Return zeros, with a column for each row of Y, and as many more as make whole vectors."""
    return np.zeros((planes, n_rows, len(Y) + -len(Y) % lane_count(Y.dtype)), Y.dtype)


def fastest_limit(graph: Graph, channels: int) -> Limit:
    """Choose the loop for a graph."""
    is_flat = graph.shapes[0] == (1, 1) and all(
        not operation.pooled and operation.windows[0].size == operation.windows[1].size == 1
        for operation in graph.operations
    )
    return (FlatLimit if is_flat else Limit)(graph, channels)
