"""Reverse-mode gradients on the general engine.

What costs one evaluation for each pair of inputs is reversed by `widekern.compute.spatial_adjoint`, down to the pixels,
the factors and the numbers of each step. What costs one evaluation for each input is traced, which carries the
derivatives by the factors back to the pixels, and all of them back to the layers' hyperparameters.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widekern._types import Array
from widekern.compute import spatial, spatial_adjoint, tape
from widekern.compute.vectors import VECTOR_BYTES, aligned, lane_count
from widekern.layers.graph import Graph
from widekern.layers.limit import (
    PAIRS_PER_CALL,
    Batch,
    Limit,
    by_row,
    has_fewer_idle_lanes,
    in_lanes,
    joined,
    most_factors,
)
from widekern.layers.program import Program

_FACTORS_PER_BATCH = 2**10  # in each lane: enough that the interpreter takes a small part of the time
_TRACED_ARRAYS = 24  # that are kept for each operation, and for each factor, while one vector of inputs is reversed


class _Reversal:
    """`spatial_adjoint.run`, bound to its work spaces and to everything that does not depend on the inputs."""

    def __init__(self, program: Program, tables: list[Array], numbers: list[Any], planes: int, dtype: np.dtype) -> None:
        lanes, steps = lane_count(dtype), program.tables[1]
        self._tables = tables
        self._work = [aligned((planes, program.vectors, lanes), dtype) for _ in range(2)]
        self._spare = aligned((planes, spatial_adjoint.SPARE_ROWS, program.longest_row, lanes), dtype)
        has_variable = [tape.any_traced(row[spatial.WEIGHT], row[spatial.TANGENT_WEIGHT]) for row in numbers]
        is_linear = (steps[:, spatial.KIND] == spatial.NO_ACTIVATION) & (steps[:, spatial.MERGE] != spatial.MULTIPLY)
        self._reads = ~is_linear | has_variable
        self.numbers = [number for row in numbers for number in row]
        self.by_numbers = np.zeros(np.shape(tables[-2]))

    def __call__(self, weights: Array, *inputs: Any) -> None:
        run: Callable[..., None] = spatial_adjoint.run
        run(weights, *self._work, self._spare, *self._tables, self._reads, self.by_numbers, *inputs)


class LimitGradient(Limit):
    """Differentiates a graph's kernel by the inputs, and by the `variables` from which its numbers were computed."""

    def __init__(self, graph: Graph, channels: int, variables: Sequence[tape.Traced], planes: int) -> None:
        super().__init__(graph, channels, keeps_nodes=True)
        self._variables, self._planes = list(variables), planes
        self._vectors_per_batch = 1 if self._poolings else max(_FACTORS_PER_BATCH // (self.factors_per_row + 16), 1)
        self.by_variables = np.zeros(len(variables))
        """The sum of the derivatives from all calls so far."""

    def gradient_bytes(self) -> int:
        """Return the size of the work spaces, and of what is traced for one vector of inputs."""
        pixels = sum(int(np.prod(self._graph.shapes[operation.target])) for operation in self._graph.operations)
        paired = max((size.vectors for size in self._pooling_sizes), default=0)
        traced = _TRACED_ARRAYS * (pixels + self.factors_per_row // 2) * self._vectors_per_batch
        vectors = self._planes * (self._size.vectors + paired) + traced
        return self.work_bytes(self._planes) + 2 * VECTOR_BYTES * vectors

    def _reversal(
        self, program: Program, dtype: np.dtype, planes: int, counts: Sequence[int], *, own: bool
    ) -> _Reversal:
        tables = self._tables(program, dtype, counts, own=own)
        return _Reversal(program, tables, self._numbers(program, own=own), planes, dtype)

    def _paired(self, program: Program, batch: Batch, shape: tuple[int, int], planes: int) -> Any:
        """Return the last plane of a program's result between each input and itself, as a traced array."""
        batch = batch._replace(factors=list(batch.factors))  # The caller's list goes on growing.
        numbers = [number for row in self._numbers(program, own=True) for number in row]

        def pull(by_result: Array) -> list[Any]:
            counts, dtype = most_factors([batch]), batch.pixels.dtype
            factors = joined(batch, counts)
            by_pixels, by_factors = aligned(batch.pixels.shape, dtype), aligned(factors.shape, dtype)
            weights = by_result.reshape(1, -1, factors.shape[1]).astype(dtype, order="C")
            reverse = self._reversal(program, dtype, planes, counts, own=True)
            sides = batch.pixels, batch.pixels, by_pixels, by_pixels, factors, factors, by_factors, by_factors
            reverse(weights, *(side.reshape(1, -1) for side in sides), self.channels, True, True, True)
            return [by_pixels, *_parted(by_factors, batch, counts), *reverse.by_numbers.flat]

        result = super()._paired(program, batch, shape, planes)[-1:]
        return tape.derived_jointly(result, [batch.images, *batch.factors, *numbers], pull)

    def _bands(self, rows: Array) -> list[slice]:
        """Cut rows into the batches whose factors are traced together."""
        step = self._vectors_per_batch * lane_count(rows.dtype)
        return [slice(start, start + step) for start in range(0, len(rows), step)]

    def _plain_batch(self, rows: Array, *, traced: bool) -> Batch:
        """Return the factors of some rows, as they will be found again on the way back, but keep no record."""
        batch = self._batch(rows, traced=traced)
        return Batch(batch.pixels, batch.pixels, [tape.plain(table) for table in batch.factors])

    def _pull_back(self, seeds: list[tuple[Any, Any]], batch: Batch, n_rows: int) -> Array:
        """Add to the derivatives by the variables, and return those by a traced batch's rows."""
        by_images, *by_variables = tape.pull_back(seeds, [batch.images, *self._variables])
        self.by_variables += by_variables
        return by_images.T[:n_rows]

    def _through_factors(self, rows: Array, by_factors: Array, counts: Sequence[int]) -> Array:
        """Turn the derivatives by some rows' factors, indexed [row, place], into those by the rows."""
        batch = self._batch(rows, traced=True)
        padded = np.pad(by_factors, [(0, batch.pixels.shape[1] - len(rows)), (0, 0)])
        return self._pull_back([*zip(batch.factors, _parted(padded.T, batch, counts), strict=True)], batch, len(rows))

    def of_diagonal(self, X: Array, weights: Array) -> Array:
        """Differentiate the weighted sum of each row's kernel with itself."""
        lanes, parts = lane_count(X.dtype), []
        for start in range(0, len(X), lanes):
            rows = X[start : start + lanes]
            batch = self._batch(rows, traced=True)
            own = self._paired(self._program, batch, (1, 1), self._planes)[..., : len(rows)]
            parts.append(self._pull_back([(own, weights[start : start + lanes])], batch, len(rows)))
        return np.concatenate(parts)

    def of_tile(
        self, X: Array, Y: Array, weights: Array, moves: tuple[bool, ...], checkpoint: Callable[[], None]
    ) -> list[Array]:
        """Differentiate sum(weights * tile) by X and by Y. The result for one that never `moves` may be zeros."""
        if has_fewer_idle_lanes(Y, X):
            return self.of_tile(Y, X, weights.T, moves[::-1], checkpoint)[::-1]
        wants = [moving or bool(self._variables) for moving in moves]
        batches: list[list[Batch]] = [[], []]
        for rows, wanted, own in zip((X, Y), wants, batches, strict=True):
            for band in self._bands(rows):
                checkpoint()
                own.append(self._plain_batch(rows[band], traced=wanted))
        counts = most_factors(batches[0] + batches[1])
        fx, fy = (by_row(own, len(rows), counts) for rows, own in zip((X, Y), batches, strict=True))
        by_x, by_y, by_fx, by_fy = self._through_pairs(X, Y, fx, fy, weights, counts, wants, checkpoint)
        for rows, wanted, by_rows, by_factors in (X, wants[0], by_x, by_fx), (Y, wants[1], by_y, by_fy):
            for band in self._bands(rows) if wanted else ():
                checkpoint()
                by_rows[band] += self._through_factors(rows[band], by_factors[band], counts)
        return [by_x, by_y]

    def _through_pairs(
        self,
        X: Array,
        Y: Array,
        fx: Array,
        fy: Array,
        weights: Array,
        counts: Sequence[int],
        wants: Sequence[bool],
        checkpoint: Callable[[], None],
    ) -> tuple[Array, ...]:
        """Return the derivatives by the first four arguments, each as if the others were fixed."""
        lanes, channels = lane_count(X.dtype), 0 if self.is_flat else self.channels
        reverse = self._reversal(self._program, X.dtype, self._planes, counts, own=False)
        by_x, by_y, by_fx, by_fy = np.zeros(X.shape), np.zeros(Y.shape), np.zeros_like(fx), np.zeros_like(fy)
        step = max(PAIRS_PER_CALL // (lanes * self.cost), 1)
        for columns in (slice(start, start + lanes) for start in range(0, len(Y), lanes)):
            y, factors, n_columns = in_lanes(Y[columns]), in_lanes(fy[columns]), len(Y[columns])
            block = np.zeros((len(X), 1, lanes), X.dtype)
            block[:, 0, :n_columns] = weights[:, columns]
            others = X @ y if self.is_flat else y.reshape(1, -1)
            by_own, by_others, by_factors = (aligned(array.shape, X.dtype) for array in (X, others, factors))
            for rows in (slice(start, start + step) for start in range(0, len(X), step)):
                checkpoint()
                part = rows if self.is_flat else slice(1)
                pixel_sides = X[rows], others[part], by_own[rows], by_others[part]
                factor_sides = fx[rows], factors.reshape(1, -1), by_fx[rows], by_factors.reshape(1, -1)
                reverse(block[rows], *pixel_sides, *factor_sides, channels, False, *wants)
            by_x += by_others @ y.T if self.is_flat else by_own
            by_y[columns] = (X.T @ by_others if self.is_flat else by_others.reshape(-1, lanes)).T[:n_columns]
            by_fy[columns] = by_factors.T[:n_columns]
        self.by_variables += tape.pull_back(zip(reverse.numbers, reverse.by_numbers.flat, strict=True), self._variables)
        return by_x, by_y, by_fx, by_fy


def _parted(table: Array, batch: Batch, counts: Sequence[int]) -> list[Array]:
    """Cut a table that is laid out like `joined` factors into the shapes of the batch's own."""
    sizes = [len(own) * count for own, count in zip(batch.factors, counts, strict=True)]
    parts = np.split(table.astype(np.float64), np.cumsum(sizes, dtype=int))
    return [
        part.reshape(len(own), -1, own.shape[2])[:, : own.shape[1]]
        for part, own in zip(parts, batch.factors, strict=False)
    ]
