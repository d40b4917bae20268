"""Gram matrices, and products with them, computed one tile at a time."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads
from widekern.gram.memory import require

Fill: TypeAlias = Callable[[Array, Array, Array], None]
"""fill(X, Y, out) writes the kernel between two sets of rows into `out`. All three have one precision."""
Tile: TypeAlias = tuple[slice, slice]

_LONGEST_EDGE = 2048  # a longer one makes matrix products no faster
_CACHED_EDGE = 768  # with few features, a tile that stays in cache matters more than the product
_SHORTEST_USEFUL_EDGE = 256  # below this, the interpreter's time per tile shows
_WIDE_ROW = 128
_TEMPORARIES = 4  # copies of a tile, and of its rows, that a kernel may hold at once


def split(n: int, edge: int) -> list[slice]:
    """Runs of nearly equal length, none longer than `edge`, that cover range(n)."""
    count = -(-n // edge)
    return [slice(n * k // count, n * (k + 1) // count) for k in range(count)]


def scratch_bytes(X: Array, edge: int, dtype: DTypeLike) -> int:
    """An allowance for the temporaries of all threads, with tiles of this edge."""
    return threads.thread_count() * _TEMPORARIES * edge * (edge + X[0].size) * np.dtype(dtype).itemsize


def choose_edge(X: Array, n: int, dtype: DTypeLike, budget: int, held: int = 0) -> int:
    """The fastest tile edge that fits in `budget` beside `held` bytes, for a matrix of up to n rows."""
    longest = _LONGEST_EDGE if X[0].size >= _WIDE_ROW else _CACHED_EDGE
    edge = min(n, longest, max(-(-n // (2 * threads.thread_count())), _SHORTEST_USEFUL_EDGE))
    while edge > 1 and held + scratch_bytes(X, edge, dtype) > budget:
        edge //= 2
    require(held + scratch_bytes(X, edge, dtype), budget, "this kernel matrix", "pass fewer rows at a time")
    return edge


def all_tiles(n_rows: int, n_columns: int, edge: int) -> list[Tile]:
    return [(rows, columns) for rows in split(n_rows, edge) for columns in split(n_columns, edge)]


def lower_tiles(n: int, edge: int) -> list[Tile]:
    """The tiles on and below the diagonal."""
    return [(rows, columns) for rows, columns in all_tiles(n, n, edge) if columns.start <= rows.start]


def mirror(block: Array) -> None:
    """Make a square block exactly symmetric, from its lower triangle."""
    np.copyto(block, block.T.copy(), where=~np.tri(len(block), dtype=bool))


def matrix(fill: Fill, X: Array, Y: Array, edge: int) -> Array:
    """The kernel between X and Y."""
    out = np.empty((len(X), len(Y)), X.dtype)
    with track("Kernel matrix") as update:
        tiles = all_tiles(len(X), len(Y), edge)
        threads.run(lambda tile: fill(X[tile[0]], Y[tile[1]], out[tile]), tiles, update=update)
    return out


def symmetric_matrix(fill: Fill, X: Array, edge: int) -> Array:
    """The kernel between X and itself. Only the lower triangle is computed."""
    out = np.empty((len(X), len(X)), X.dtype)

    def compute(tile: Tile) -> None:
        rows, columns = tile
        fill(X[rows], X[columns], out[tile])
        if rows == columns:
            mirror(out[tile])
        else:
            for band in split(rows.stop - rows.start, 64):  # a band's transpose stays in cache
                out[columns, rows][:, band] = out[tile][band].T

    with track("Kernel matrix") as update:
        threads.run(compute, lower_tiles(len(X), edge), update=update)
    return out


def computed_tile(fill: Fill, X: Array, Y: Array, dtype: DTypeLike) -> Array:
    out = np.empty((len(X), len(Y)), dtype)
    fill(X.astype(dtype, copy=False), Y.astype(dtype, copy=False), out)
    return out


def times(block: Array, vectors: Array) -> Array:
    """block @ vectors, summed in float64: a kernel's coefficients are large, and mostly cancel."""
    if block.dtype == np.float64:
        return block @ vectors
    return np.concatenate([block[band].astype(np.float64) @ vectors for band in split(len(block), 64)])


def product(fill: Fill, X: Array, Y: Array, vectors: Array, dtype: DTypeLike, edge: int) -> Array:
    """K(X, Y) @ vectors, with K computed in `dtype` and never stored."""
    out = np.zeros((len(X), vectors.shape[1]))

    def compute(tile: Tile) -> Array:
        rows, columns = tile
        return times(computed_tile(fill, X[rows], Y[columns], dtype), vectors[columns])

    def add(tile: Tile, part: Array) -> None:
        out[tile[0]] += part

    with track("Predicting") as update:
        threads.run(compute, all_tiles(len(X), len(Y), edge), add, update)
    return out
