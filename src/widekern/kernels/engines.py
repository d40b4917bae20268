"""The ways in which a network's kernel is computed.

The dense engine takes chains of dense layers and plain activations, and the general engine takes any built-in layers.
A network that holds any other layer runs on the layers' own NumPy limits. Attention, graphs and sequences of
unequal length have the engine in `token_engine`. Each has gradients in reverse mode.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from widekern._types import Array
from widekern.compute import dense, dense_adjoint, tape
from widekern.gram import memory, threads, tiles
from widekern.kernels.general_gradient import general_gradient
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.rows import flat
from widekern.kernels.token_engine import TokenEngine, runs_on_tokens
from widekern.layers.architecture import Architecture
from widekern.layers.backward import traced_limit, with_variables
from widekern.layers.base import Layer, limit_all
from widekern.layers.covariance import Covariance, input_covariance
from widekern.layers.dropout import equal_pairs
from widekern.layers.flat_limit import fastest_limit
from widekern.layers.limit_gradient import LimitGradient
from widekern.layers.precision import UnderflowError
from widekern.layers.trace import SQUARED_NORM, Trace

_PAIRS_PER_TILE = 2**34  # pixel pairs: enough that preparing a tile's rows is a small part of its cost
_LONGEST_EDGE, _SHORTEST_EDGE = 1536, 96
_NUMBERS_PER_BLOCK = 2**14  # in one array of a NumPy limit
_BYTES_PER_DENSE_LAYER, _NUMBERS_PER_DENSE_LAYER = 2**14, 24  # that a gradient records, in all and for each row
_ARRAYS_PER_LAYER = 16
_TRACED_ARRAYS_PER_LAYER = 40
_QUADRATURE_BYTES = 2**21


class Engine(Protocol):
    """Computes one network's kernel. It may raise `OverflowError` or `UnderflowError`."""

    def fill(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        """Write a tile into `out`. If that is the NTK, the NNGP can go into `nngp` at no further cost."""

    def diagonal(self, X: Array) -> Array:
        """Return k(x, x) for each row."""

    def footprint(self, X: Array) -> tiles.Footprint:
        """Return the memory that one thread needs for a tile."""

    def gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        """Differentiate sum(weights * tile). `wanted` lists the layers' parameters, such as "0__bias_variance".

        It may raise `tape.UntraceableError`.
        """

    def gradient_footprint(self, X: Array) -> tiles.Footprint:
        """Return the memory that one thread needs for a tile's gradient."""


class DenseEngine:
    """One matrix product, and then all layers in one pass over it."""

    def __init__(self, layers: Sequence[Layer], *, averages_inputs: bool, ntk: bool, start: int = 0) -> None:
        self._layers = list(enumerate(layers))[start:]
        self._averages_inputs = averages_inputs
        self.ntk = ntk

    def _trace(self, *sets: Array, variables: Collection[str] = ()) -> Trace:
        """Follow the rows of all the sets, one after another, through the layers."""
        norms = np.concatenate([dense.squared_norms(rows) for rows in sets])
        input_scale = 1 / sets[0].shape[1] if self._averages_inputs else 1.0
        return Trace(norms, input_scale, self._layers, ntk=self.ntk, variables=variables)

    def operands(self, X: Array, Y: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Return the stage table, both sets as vectors, and their factors."""
        X, Y = flat(X), flat(Y)
        trace = self._trace(X, Y)
        fx, fy = np.split(trace.factors(), [len(X)], axis=2)
        return trace.stages(), X, Y, fx, fy

    def fill(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        dense.fill(out, *self.operands(X, Y), ntk=self.ntk, nngp=nngp)

    def diagonal(self, X: Array) -> Array:
        trace = self._trace(flat(X))
        if trace.has_underflowed():
            raise UnderflowError(np.dtype(np.float64))
        return trace.diagonal()

    def footprint(self, X: Array) -> tiles.Footprint:
        return tiles.Footprint.of_rows(X)

    def gradient_footprint(self, X: Array) -> tiles.Footprint:
        footprint = self.footprint(X)
        return footprint._replace(
            fixed_bytes=_BYTES_PER_DENSE_LAYER * len(self._layers),
            numbers_per_row=footprint.numbers_per_row + 2 * _NUMBERS_PER_DENSE_LAYER * len(self._layers),
        )

    def gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        rows, columns, names, inputs = flat(X), flat(Y), wanted.names or (), wanted.inputs
        trace = self._trace(rows, columns, variables={*names, SQUARED_NORM} if inputs else set(names))
        fx, fy = np.split(trace.factors(), [len(X)], axis=2)
        adjoint = dense_adjoint.adjoint(weights, trace.stages(), rows, columns, fx, fy, ntk=self.ntk)
        by_row = trace.pull_back(np.concatenate([adjoint.x_factors, adjoint.y_factors], axis=2))
        gradient = Gradient({name: by_row[name].sum() for name in names if name in by_row})
        if inputs:
            by_x_norms, by_y_norms = np.split(2 * by_row[SQUARED_NORM][:, None], [len(X)])
            gradient.x = (adjoint.products @ columns + by_x_norms * rows).reshape(X.shape)
            gradient.y = (adjoint.products.T @ rows + by_y_norms * columns).reshape(Y.shape)
        return gradient


class GeneralEngine:
    """Compiled sums over pairs of pixels, for examples of one shape."""

    def __init__(self, architecture: Architecture, shape: tuple[int, ...], *, ntk: bool) -> None:
        (*_, channels), _ = architecture.image_shape(shape)
        self.has_dropout = architecture.has_dropout
        self.limit = fastest_limit(architecture.graph(shape), channels)
        self.planes = 2 if ntk else 1
        """The NTK is computed beside the NNGP, in a second plane."""
        self._architecture = architecture

    def fill(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        planes = self.limit.tile(np.ascontiguousarray(flat(X)), flat(Y), self.planes, threads.checkpoint)
        if self.has_dropout:  # The loop takes every pair for two different inputs.
            i, j = equal_pairs(X, Y)
            if len(i):
                rows, repeated = np.unique(i, return_inverse=True)
                planes[:, i, j] = self.limit.diagonal(flat(X[rows]), self.planes)[:, repeated]
        out[...] = planes[-1]
        if nngp is not None:
            nngp[...] = planes[0]

    def diagonal(self, X: Array) -> Array:
        needed = self.limit.table_bytes + self.limit.work_bytes(self.planes)
        memory.require(needed, memory.budget(None), "this network", "use smaller images")
        out = np.empty(len(X))

        def compute(rows: slice) -> None:
            out[rows] = self.limit.diagonal(flat(X[rows]), self.planes)[-1]

        threads.run(compute, tiles.split(len(X), self.limit.rows_at_a_time))
        return out

    def footprint(self, X: Array) -> tiles.Footprint:
        edge = min(max(math.isqrt(_PAIRS_PER_TILE // self.limit.cost), _SHORTEST_EDGE), _LONGEST_EDGE)
        return tiles.Footprint(
            fixed_bytes=self.limit.work_bytes(self.planes) + self.limit.table_bytes // threads.thread_count(),
            numbers_per_row=3 * (self.limit.factors_per_row + X[0].size),
            longest_edge=tiles.round_edge(edge),
            shortest_edge=edge // 3,
        )

    def gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        return general_gradient(self._architecture, self.planes, X, Y, weights, wanted)

    def gradient_footprint(self, X: Array) -> tiles.Footprint:
        limit = LimitGradient(self._architecture.graph(X.shape[1:]), self.limit.channels, [], self.planes)
        numbers = 5 * limit.factors_per_row + 8 * X[0].size
        fixed = limit.gradient_bytes() + limit.table_bytes // threads.thread_count()
        return self.footprint(X)._replace(fixed_bytes=fixed, numbers_per_row=numbers)


class NumpyEngine:
    """The layers' own limits in float64, on small blocks of pairs of examples of one shape."""

    def __init__(self, architecture: Architecture, shape: tuple[int, ...], *, ntk: bool) -> None:
        self._layers = architecture.layers
        self._all_pairs = architecture.needs_all_pairs
        self._ntk, self._standard = ntk, architecture.standard
        self._shape, self._axes = architecture.image_shape(shape)
        self._numbers_per_pair = math.prod(self._shape[:-1]) ** (2 if self._all_pairs else 1)
        self._edge = max(math.isqrt(_NUMBERS_PER_BLOCK // self._numbers_per_pair), 2)

    def _start(self, examples: Array, n_rows: int | None) -> Covariance:
        images = examples.reshape(-1, *self._shape)
        return input_covariance(images, n_rows, self._axes, all_pairs=self._all_pairs, standard=self._standard)

    def _kernels(self, X: Array, Y: Array | None) -> tuple[Array, Array]:
        """Return the NNGP and NTK between X and Y, or without Y those of each row with itself."""
        threads.checkpoint()
        images = np.concatenate([X] if Y is None else [X, Y], dtype=np.float64)
        start = self._start(images, None if Y is None else len(X))
        with np.errstate(over="ignore", invalid="ignore"):  # Each layer's result is checked.
            end = limit_all(self._layers, start)
        if Y is None:
            return end.nngp.reshape(len(X)), end.ntk.reshape(len(X))
        return end.nngp[len(images) :].reshape(len(X), len(Y)), end.ntk[len(images) :].reshape(len(X), len(Y))

    def fill(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        for block in tiles.all_tiles(len(X), len(Y), self._edge):
            kernels = self._kernels(X[block[0]], Y[block[1]])
            out[block] = kernels[self._ntk]
            if nngp is not None:
                nngp[block] = kernels[0]

    def diagonal(self, X: Array) -> Array:
        memory.require(self.footprint(X).fixed_bytes, memory.budget(None), "this network", "use smaller images")
        return np.concatenate([self._kernels(X[rows], None)[self._ntk] for rows in tiles.split(len(X), 2 * self._edge)])

    def footprint(self, X: Array) -> tiles.Footprint:
        pairs = self._edge * (self._edge + 2)
        numbers = _ARRAYS_PER_LAYER * pairs * self._numbers_per_pair + 6 * self._edge * X[0].size
        return tiles.Footprint(
            fixed_bytes=8 * numbers + _QUADRATURE_BYTES,
            numbers_per_row=2 * X[0].size,
            longest_edge=tiles.round_edge(8 * self._edge),
            shortest_edge=self._edge,
        )

    def gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        layers, variables = with_variables(self._layers, wanted.names or ())
        gradient = Gradient(x=np.zeros(X.shape), y=np.zeros(Y.shape))
        for rows, columns in tiles.all_tiles(len(X), len(Y), self._edge):
            threads.checkpoint()
            examples, block = tape.variable(np.concatenate([X[rows], Y[columns]])), weights[rows, columns]
            end = traced_limit(layers, self._start(examples, len(block)), ntk=self._ntk)
            tile = (end.ntk if self._ntk else end.nngp)[len(examples) :].reshape(block.shape)
            by_examples, *by_variables = tape.pull_back([(tile, block)], [examples, *variables.values()])
            gradient.x[rows] += by_examples[: len(block)]
            gradient.y[columns] += by_examples[len(block) :]
            gradient.add(dict(zip(variables, by_variables, strict=True)))
        return gradient

    def gradient_footprint(self, X: Array) -> tiles.Footprint:
        footprint = self.footprint(X)
        arrays = 2 * len(self._layers) + _TRACED_ARRAYS_PER_LAYER * max(len(layer.parts()) for layer in self._layers)
        recorded = 8 * arrays * self._edge * (self._edge + 2) * self._numbers_per_pair
        return footprint._replace(fixed_bytes=footprint.fixed_bytes + recorded + 2 * _QUADRATURE_BYTES)


def fastest_engine(architecture: Architecture, shape: tuple[int, ...], *, ntk: bool) -> Engine:
    """Choose the engine for a network on examples of this shape."""
    if runs_on_tokens(architecture, shape):
        return TokenEngine(architecture, ntk=ntk)
    start = architecture.chain_start()
    if start is not None:
        return DenseEngine(architecture.layers, averages_inputs=True, ntk=ntk, start=start)
    return (GeneralEngine if architecture.is_compiled else NumpyEngine)(architecture, shape, ntk=ntk)
