"""How a matrix is cut into tiles, and what is done with one of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.gram import threads
from widekern.gram.memory import require

Fill: TypeAlias = Callable[[Array, Array, Array], None]
"""fill(X, Y, out) writes the kernel between two sets of rows into `out`. All three have one precision."""
Tile: TypeAlias = tuple[slice, slice]

_LONGEST_EDGE = 2048  # a longer one makes matrix products no faster
_CACHED_EDGE = 768  # with few features, a tile that stays in cache matters more than the product
_SHORTEST_USEFUL_EDGE = 256  # below this, the interpreter's time per tile shows
_MANY_FEATURES = 128
_LANES = 32  # an edge that is a multiple of this fills the processor's vectors in either precision
_CACHED_ROWS = 96
_TEMPORARIES = 4  # copies of a tile, and of its rows, that a kernel may hold at once


def split(n: int, edge: int) -> list[slice]:
    """Cover range(n) with slices of nearly equal length, none longer than `edge`."""
    count = -(-n // edge)
    if edge % _LANES == 0 and count > 1:  # whole vectors for the engine that has a pair of images in each lane
        return [slice(_LANES * part.start, min(_LANES * part.stop, n)) for part in _equal_parts(-(-n // _LANES), count)]
    return _equal_parts(n, count)


def split_rows(n: int, row_size: int, most: int) -> list[slice]:
    """Cover n rows of `row_size` numbers with slices of at most `most` numbers, or of one row if that is longer."""
    return split(n, max(most // max(row_size, 1), 1))


def round_edge(edge: int) -> int:
    """Return the longest edge up to this one that `split` cuts into whole vectors."""
    return edge // _LANES * _LANES or edge


def _equal_parts(n: int, count: int) -> list[slice]:
    return [slice(n * k // count, n * (k + 1) // count) for k in range(count)]


class Footprint(NamedTuple):
    """What one thread needs to compute a tile, beyond copies of the tile itself."""

    fixed_bytes: int
    numbers_per_row: int
    longest_edge: int
    shortest_edge: int = _SHORTEST_USEFUL_EDGE
    """Below this, preparing a tile's rows costs more than another thread gains."""

    @classmethod
    def of_rows(cls, X: Array) -> "Footprint":
        """Return the footprint of a kernel that holds nothing but a few copies of its inputs."""
        return cls(0, _TEMPORARIES * X[0].size, _LONGEST_EDGE if X[0].size >= _MANY_FEATURES else _CACHED_EDGE)

    def either(self, other: "Footprint") -> "Footprint":
        """Return a footprint that is enough for computing this kernel and then the other."""
        return Footprint(
            max(self.fixed_bytes, other.fixed_bytes),
            max(self.numbers_per_row, other.numbers_per_row),
            min(self.longest_edge, other.longest_edge),
            min(self.shortest_edge, other.shortest_edge),
        )

    def scratch_bytes(self, edge: int, dtype: DTypeLike) -> int:
        """Return an allowance for the temporaries of all threads, with tiles of this edge."""
        numbers = edge * (_TEMPORARIES * edge + self.numbers_per_row)
        return threads.thread_count() * (self.fixed_bytes + numbers * np.dtype(dtype).itemsize)

    def choose_edge(self, n: int, dtype: DTypeLike, budget: int, held: int = 0) -> int:
        """Return the fastest tile edge that fits in `budget` beside `held` bytes, for a matrix of up to n rows."""
        edge = min(n, self.longest_edge, max(-(-n // (2 * threads.thread_count())), self.shortest_edge))
        return self.fitting_edge(round_edge(edge) if edge < n else edge, dtype, budget, held)

    def fitting_edge(self, edge: int, dtype: DTypeLike, budget: int, held: int = 0) -> int:
        """Halve this edge until its tiles fit in `budget` beside `held` bytes, or refuse if none does."""
        while edge > 1 and held + self.scratch_bytes(edge, dtype) > budget:
            edge = round_edge(edge // 2)
        require(held + self.scratch_bytes(edge, dtype), budget, "this kernel matrix", "pass fewer or smaller examples")
        return edge


def all_tiles(n_rows: int, n_columns: int, edge: int) -> list[Tile]:
    """Cover a matrix with tiles, row by row."""
    return [(rows, columns) for rows in split(n_rows, edge) for columns in split(n_columns, edge)]


def lower_tiles(n: int, edge: int) -> list[Tile]:
    """Cover the diagonal of a square matrix, and all below it, with tiles."""
    return [(rows, columns) for rows, columns in all_tiles(n, n, edge) if columns.start <= rows.start]


def shape(tile: Tile) -> tuple[int, int]:
    """Return the number of a tile's rows and of its columns."""
    return tile[0].stop - tile[0].start, tile[1].stop - tile[1].start


def key(tile: Tile) -> tuple[int, int, int, int]:
    """Return a tile in a form that can be a dictionary's key."""
    return tile[0].start, tile[0].stop, tile[1].start, tile[1].stop


def shifted(tile: Tile, down: int, across: int) -> Tile:
    """Move a tile by some rows and columns."""
    return slice(tile[0].start + down, tile[0].stop + down), slice(tile[1].start + across, tile[1].stop + across)


def within(tile: Tile, piece: Tile) -> Tile:
    """Return the place of a piece, counted from the corner of the tile that holds it."""
    return shifted(piece, -tile[0].start, -tile[1].start)


def bands(block: Array) -> list[slice]:
    """Cut a block's rows into runs that stay in the processor's cache. A GPU does best with all at once."""
    return split(len(block), _CACHED_ROWS if isinstance(block, np.ndarray) else len(block))


def mirror(out: Array, tile: Tile) -> None:
    """Copy one tile of a square matrix, on or below its diagonal, across the diagonal."""
    rows, columns = tile
    block = out[tile]
    if rows != columns:
        for band in bands(block):
            out[columns, rows][:, band] = block[band].T
    elif isinstance(block, np.ndarray):
        np.copyto(block, block.T.copy(), where=~np.tri(len(block), dtype=bool))
    else:
        block[...] = np.tril(block) + np.tril(block, -1).T


def write(fill: Fill, X: Array, Y: Array, out: Array) -> None:
    """Compute the kernel between X and Y into `out`, in the precision of `out`."""
    fill(np.ascontiguousarray(X, out.dtype), np.ascontiguousarray(Y, out.dtype), out)


def computed_tile(fill: Fill, X: Array, Y: Array, dtype: DTypeLike) -> Array:
    """Compute the kernel between X and Y into a new array of this precision."""
    out = np.empty((len(X), len(Y)), dtype)
    write(fill, X, Y, out)
    return out


def times(block: Array, vectors: Array) -> Array:
    """Return block @ vectors, summed in float64, since a kernel's coefficients are large and mostly cancel."""
    if block.dtype == np.float64:
        return block @ vectors
    return np.concatenate([block[band].astype(np.float64) @ vectors for band in bands(block)])
