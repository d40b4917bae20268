"""The infinite-width limit of any architecture, on the general engine."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute import spatial, tape
from widekern.compute.jets import Jet
from widekern.compute.vectors import VECTOR_BYTES, aligned, lane_count
from widekern.layers.activation import Activation, lifted
from widekern.layers.graph import Graph, Operation
from widekern.layers.precision import check_range
from widekern.layers.program import Program, compile_program, program_size
from widekern.layers.windows import tap_counts

PAIRS_PER_CALL = 2**26  # pixel pairs, or tens of milliseconds, between chances to be interrupted
_MOST_SUMS_BY_MATRIX = 256  # The matrix of a longer axis would grow with the square of its length.
_COMPILING = threading.Lock()  # Threads that need the same tables would otherwise each make them.


class Batch(NamedTuple):
    """One vector of inputs, with the lanes last."""

    pixels: Array
    images: Any
    """The pixels again, as a variable if the factors are traced."""
    factors: list[Array]
    """For each activation, indexed [pixel, factor, lane]."""


class Limit:
    """Computes a graph's NNGP and NTK for inputs of shape (n, pixels * channels)."""

    def __init__(self, graph: Graph, channels: int, *, keeps_nodes: bool = False) -> None:
        self._graph, self.channels = graph, channels
        self.is_flat, self._keeps_nodes = graph.shapes[0] == (1, 1), keeps_nodes
        # A pixel's variance after pooling needs the covariances of its window: a program of its own.
        self._poolings = {
            operation: [*graph.operations[:index], operation.without_activation()]
            for index, operation in enumerate(graph.operations)
            if operation.pooled and any(later.activation for later in graph.operations[index:])
        }
        self._size, *self._pooling_sizes = (
            program_size(graph.shapes, operations, keeps_nodes=keeps_nodes)
            for operations in (graph.operations, *self._poolings.values())
        )
        self.cost = self._size.cost
        self.table_bytes = sum(size.table_bytes for size in (self._size, *self._pooling_sizes))
        """The memory of the programs, which all threads share. They are made when they are first used."""
        self.rows_at_a_time = lane_count(np.dtype(np.float32))
        """A number of rows whose diagonal makes one task."""
        self.factors_per_row = sum(
            np.prod(graph.shapes[op.target]).item() * op.activation.family.most_factors
            for op in graph.operations
            if op.activation
        )

    @cached_property
    def _programs(self) -> dict[Operation | None, Program]:
        """The program of each pooling, and under None that of the whole graph."""
        with _COMPILING:
            return {
                key: compile_program(self._graph.shapes, operations, keeps_nodes=self._keeps_nodes)
                for key, operations in [(None, self._graph.operations), *self._poolings.items()]
            }

    @property
    def _program(self) -> Program:
        return self._programs[None]

    @property
    def positions(self) -> int:
        """The size of one plane of the work space, in vectors."""
        return self._program.vectors

    @cached_property
    def _sums(self) -> dict[Operation, list[Callable[[Array], Array]]]:
        """For each operation but the poolings, the functions that sum over its windows' rows and over their columns."""
        return {
            operation: list(map(_summation, operation.windows, self._graph.shapes[operation.source]))
            for operation in self._graph.operations
            if not operation.pooled
        }

    def work_bytes(self, planes: int) -> int:
        """Return the size of the work space and of the temporaries of one vector of inputs."""
        vectors = max(size.vectors for size in (self._size, *self._pooling_sizes))
        pixels = max(height * width for height, width in self._graph.shapes)
        return VECTOR_BYTES * (planes * vectors + 2 * self.factors_per_row + (24 + 3 * self.channels) * pixels)

    def _batch(self, rows: Array, *, to_the_end: bool = False, traced: bool = False) -> Batch:
        """Follow the variances of up to one vector of inputs through the graph, to find their factors.

        With `to_the_end`, the range of the variances is also checked beyond the last activation. A graph that needs
        no program for its poolings takes any number of vectors at once.
        """
        pixels = in_lanes(rows)
        batch = Batch(pixels, tape.variable(pixels) if traced else pixels, [])
        images = batch.images.reshape(*self._graph.shapes[0], self.channels, -1)
        variance = np.einsum("hwcn,hwcn->hwn", images, images, dtype=np.float64) / self.channels
        return self._with_factors(batch, variance, to_the_end=to_the_end)

    def _with_factors(self, batch: Batch, variance: Array, *, to_the_end: bool) -> Batch:
        """Fill in a batch's factors, given the variances of its pixels, indexed [row, column, lane]."""
        variances, dtype = {0: variance}, batch.pixels.dtype
        remaining = sum(operation.activation is not None for operation in self._graph.operations)
        last_use = {operation.source: operation for operation in self._graph.operations}
        for operation in self._graph.operations:
            if len(batch.factors) == remaining and not to_the_end:
                break
            variance = self._variance(operation, variances[operation.source], batch)
            if operation.multiplies:
                variance *= variances[operation.target]
            elif operation.target in variances:
                variance += variances[operation.target]
            check_range(tape.plain(variance), dtype)
            if operation.activation:
                table, variance = _activated(operation.activation, variance, dtype)
                batch.factors.append(table)
            variances[operation.target] = variance
            if last_use[operation.source] is operation:
                del variances[operation.source]
        return batch

    def _variance(self, operation: Operation, before: Array, batch: Batch) -> Array:
        """Return the variances of an operation's sums, or after the last activation an upper bound on them."""
        if operation in self._poolings:
            own = self._paired(self._programs[operation], batch, self._graph.shapes[operation.target], planes=1)
            return own[0].astype(np.float64)
        if operation.pooled:
            return np.broadcast_to(
                before.max(axis=(0, 1)), (*self._graph.shapes[operation.target], before.shape[2])
            ).copy()
        over_rows, over_columns = self._sums[operation]
        summed = over_columns(over_rows(before.reshape(len(before), -1)).reshape(-1, *before.shape[1:]))
        summed *= operation.weight
        summed += operation.bias
        return summed

    def _numbers(self, program: Program, *, own: bool) -> list[tuple[Any, ...]]:
        """Return the numbers of each of a program's steps. `own` says that each input will be paired with itself."""
        numbers = [(1 / self.channels, 0.0, 0.0, 0.0, 0.0)]
        for index in program.order:
            operation = self._graph.operations[index]
            parameter = operation.activation.family.parameter if operation.activation else 0.0
            weight = operation.weight if own or not operation.own_only else 0.0
            numbers.append((weight, operation.bias, parameter, operation.tangent_weight, operation.tangent_bias))
        return numbers

    def _tables(self, program: Program, dtype: np.dtype, counts: Sequence[int], *, own: bool = False) -> list[Array]:
        """Return the arrays of `spatial.Tables` in this precision, for factors with these counts."""
        numbers = [[*map(tape.plain, row)] for row in self._numbers(program, own=own)]
        pixels = [np.prod(self._graph.shapes[op.target]) for op in self._graph.operations if op.activation]
        starts = np.cumsum([0, *(n * count for n, count in zip(pixels, counts, strict=False))])
        layouts = np.column_stack([starts, [*counts, 0]]).astype(np.int64)
        return [*program.tables, program.tap_weights.astype(dtype), np.array(numbers, dtype), layouts]

    def _runner(
        self, program: Program, dtype: np.dtype, planes: int, counts: Sequence[int], *, own: bool = False
    ) -> Callable[..., None]:
        """Bind `spatial.run` to a work space and to everything that does not depend on the inputs."""
        work = aligned((planes, program.vectors, lane_count(dtype)), dtype)
        tables = self._tables(program, dtype, counts, own=own)
        run: Callable[..., None] = spatial.run
        return lambda out, *inputs: run(out, work, *tables, *inputs)

    def _paired(self, program: Program, batch: Batch, shape: tuple[int, int], planes: int) -> Array:
        """Return a program's result between each input and itself, indexed [plane, row, column, lane]."""
        counts = [table.shape[1] for table in batch.factors]
        pixels, factors = batch.pixels.reshape(1, -1), joined(batch, counts).reshape(1, -1)
        out = np.empty((planes, 1, shape[0] * shape[1], batch.pixels.shape[1]), pixels.dtype)
        run = self._runner(program, pixels.dtype, planes, counts, own=True)
        run(out, pixels, pixels, factors, factors, self.channels, True)
        return out.reshape(planes, *shape, -1)

    def diagonal(self, X: Array, planes: int) -> Array:
        """Return the NNGP, and with two planes the NTK, of each row with itself. It may raise as `check_range` does."""
        lanes = lane_count(X.dtype)
        batches = (self._batch(X[start : start + lanes], to_the_end=True) for start in range(0, len(X), lanes))
        parts = [self._paired(self._program, batch, (1, 1), planes).reshape(planes, -1) for batch in batches]
        return np.concatenate(parts, axis=1)[:, : len(X)]

    def factors_and_tables(self, X: Array, run: Callable[..., None]) -> tuple[Array, list[Array]]:
        """Return each row's factors, and the tables that go with them. `run` shares the rows out among threads."""
        lanes, batches = lane_count(X.dtype), list[Batch]()
        run(
            lambda start: self._batch(X[start : start + lanes]),
            range(0, len(X), lanes),
            lambda _, batch: batches.append(batch),
        )
        counts = most_factors(batches)
        return by_row(batches, len(X), counts), self._tables(self._program, X.dtype, counts)

    def tile(self, X: Array, Y: Array, planes: int, checkpoint: Callable[[], None]) -> Array:
        """Return the NNGP, and with two planes the NTK, between the rows of X and Y, indexed [plane, x, y]."""
        lanes = lane_count(X.dtype)
        if has_fewer_idle_lanes(Y, X):
            return self.tile(Y, X, planes, checkpoint).transpose(0, 2, 1)
        batches = []
        for rows in X, Y:
            for start in range(0, len(rows), lanes):
                checkpoint()
                batches.append(self._batch(rows[start : start + lanes]))
        counts = most_factors(batches)
        fx = by_row(batches, len(X), counts)
        out = np.zeros((planes, len(X), len(batches), lanes), X.dtype)
        run, step = self._runner(self._program, X.dtype, planes, counts), max(PAIRS_PER_CALL // (lanes * self.cost), 1)
        for b, batch in enumerate(batches):
            others, fy = batch.pixels.reshape(1, -1), joined(batch, counts).reshape(1, -1)
            for start in range(0, len(X), step):
                checkpoint()
                part = slice(start, start + step)
                run(out[:, part, b : b + 1], X[part], others, fx[part], fy, self.channels, False)
        return out.reshape(planes, len(X), -1)[:, :, : len(Y)]


def _summation(window: Array, length: int) -> Callable[[Array], Array]:
    """Return the function that sums an array over a window, along the last axis but one."""
    if len(window) <= _MOST_SUMS_BY_MATRIX:
        matrix = tap_counts(window, length)
        return lambda x: matrix @ x

    def by_taps(x: Array) -> Any:
        padded = np.pad(x, [*[(0, 0)] * (x.ndim - 2), (0, 1), (0, 0)])
        return sum(np.take(padded, tap, axis=x.ndim - 2) for tap in window.T)

    return by_taps


def has_fewer_idle_lanes(X: Array, Y: Array) -> bool:
    """Tell whether a tile wastes fewer lanes with Y across them than with X."""
    lanes = lane_count(X.dtype)
    return len(X) * (-len(Y) % lanes) < len(Y) * (-len(X) % lanes)


def in_lanes(rows: Array) -> Array:
    """Transpose rows into whole vectors. The last vector is filled up with copies."""
    width = len(rows) + -len(rows) % lane_count(rows.dtype)
    out = aligned((rows.shape[1], width), rows.dtype)
    out[...] = rows[np.arange(width) % len(rows)].T
    return out


def _activated(activation: Activation, variance: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """Return an activation's factors, indexed [pixel, factor, lane], and the variances of its outputs."""
    variance = lifted(variance, activation.family)
    dual = activation.factorised(Jet(variance))
    factors = [np.broadcast_to(factor, variance.shape) for factor in dual.factors(variance)]
    table = np.stack(factors, axis=2, dtype=dtype).reshape(-1, len(factors), variance.shape[2])
    after = activation.dual(variance, variance, variance) if tape.any_traced(variance) else dual.variance(variance)
    return table, np.broadcast_to(after, variance.shape)


def most_factors(batches: list[Batch]) -> list[int]:
    """Return, for each activation, the most factors that a pixel has in any batch."""
    return [max(table.shape[1] for table in tables) for tables in zip(*(b.factors for b in batches), strict=True)]


def by_row(batches: list[Batch], n: int, counts: Sequence[int]) -> Array:
    """Return the factors of the first n rows, indexed [row, place]. Their batches leave the list."""
    places, lanes = joined(batches[0], counts).shape
    out = np.empty((n + lanes, places), batches[0].pixels.dtype)
    for start in range(0, n, lanes):
        part = joined(batches.pop(0), counts).T
        out[start : start + len(part)] = part
    return out[:n]


def joined(batch: Batch, counts: Sequence[int]) -> Array:
    """Return all of a batch's factors, indexed [place, lane]. A series shorter than its count is padded with zeros."""
    sizes = [len(table) * count for table, count in zip(batch.factors, counts, strict=True)]
    out, start = aligned((max(sum(sizes), 1), batch.pixels.shape[1]), batch.pixels.dtype), 0
    for table, size in zip(batch.factors, sizes, strict=True):
        out[start : start + size].reshape(len(table), -1, out.shape[1])[:, : table.shape[1]] = tape.plain(table)
        start += size
    return out
