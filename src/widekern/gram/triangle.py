"""A symmetric Gram matrix of any size, as the row panels of its lower triangle."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.compute import skinny
from widekern.gram import tiles
from widekern.gram.jobs import Job
from widekern.gram.tiles import Tile

_PIECE_ENTRIES = 2**22


def panel_sizes(n: int, edge: int) -> Iterator[int]:
    """Yield the number of entries in each panel."""
    return ((block.stop - block.start) * block.stop for block in tiles.split(n, edge))


def _times_sparse(block: Array, change: Array, chosen: Array | slice, transposed: bool) -> Array:
    return (change.T @ block[chosen]).T if transposed else block[:, chosen] @ change


def _both_ways(block: Array, by_rows: Array, by_columns: Array) -> tuple[Array, Array]:
    """Multiply a tile by the vectors of its columns, and its transpose by those of its rows, in one pass."""
    down, across = np.empty_like(by_rows), np.zeros_like(by_columns.T, order="C")
    for band in tiles.bands(block):
        wide = block[band].astype(np.float64, copy=False)
        down[band] = wide @ by_columns
        across += by_rows[band].T @ wide
    return down, across.T


class Triangle:
    """The lower triangle of a Gram matrix, kept for many products.

    The rows are cut into `blocks`. Panel i is block i's rows, from column 0 through its diagonal block. The job keeps
    the tiles, `room` bytes of them in memory. No array is larger than a panel, so 32-bit indices in BLAS and LAPACK are
    never exceeded. Arrays are on the job's device, unless a method says otherwise.
    """

    def __init__(self, job: Job, edge: int, room: int) -> None:
        self.job = job
        self.dtype = job.dtype
        self.edge = edge
        self.blocks = tiles.split(len(job.X), edge)
        job.keep([[(rows, columns) for columns in self.blocks[: i + 1]] for i, rows in enumerate(self.blocks)], room)

    def diagonal_block(self, rows: slice) -> Array:
        """Return the square tile of one block with itself. It must not be written to."""
        return self.job.tile((rows, rows))

    def panel(self, rows: slice, stop: int) -> Array:
        """Return a copy of one block's rows up to the column `stop`, which must end a block."""
        out = self.job.empty((rows.stop - rows.start, stop), self.dtype)
        for columns in self.blocks:
            if columns.stop <= stop:
                out[:, columns] = self.job.tile((rows, columns))
        return out

    def _left_of_diagonal(self, rows: slice, start: int) -> list[Tile]:
        if not self.job.in_memory(rows):
            return [(rows, block) for block in self.blocks if start <= block.start < rows.start]
        width = max(_PIECE_ENTRIES // self.edge, self.edge)
        return [(rows, slice(start + part.start, start + part.stop)) for part in tiles.split(rows.start - start, width)]

    def left_times(self, rows: slice, start: int, vectors: Array) -> Array:
        """Return K[rows, start : rows.start] @ vectors[start : rows.start], for the rows of one block."""
        total = np.zeros_like(vectors[rows])

        def add(tile: Tile, part: Array) -> None:
            total[...] += part

        self.job.map(skinny.times, self._left_of_diagonal(rows, start), lambda tile: (vectors[tile[1]],), collect=add)
        return total

    def add_from_left(self, rows: slice, start: int, vectors: Array, sums: Array) -> None:
        """Add vectors @ K[rows, start : rows.start] to those columns of `sums`, for the rows of one block."""

        def add(tile: Tile, part: Array) -> None:
            sums[:, tile[1]] += part

        self.job.map(skinny.times_from_left, self._left_of_diagonal(rows, start), lambda tile: (vectors,), collect=add)

    def spread(self, rows: slice, chosen: Array | slice, change: Array, scores: Array) -> None:
        """Add K[:, rows][:, chosen] @ change to `scores`, outside this block. The arrays are on the host."""
        placed = self.job.put(change), chosen if isinstance(chosen, slice) else self.job.put(chosen)
        work = [(rows, other) if other.start < rows.start else (other, rows) for other in self.blocks if other != rows]

        def add(tile: Tile, part: Array) -> None:
            scores[tile[1] if tile[0] == rows else tile[0]] += self.job.get(part)

        self.job.map(_times_sparse, work, lambda tile: (*placed, tile[0] == rows), collect=add)

    def product(self, vectors: Array, dtype: DTypeLike) -> Array:
        """Return K @ vectors, with K's entries in `dtype` and every sum in float64. Both arrays are on the host."""
        placed = self.job.put(vectors)
        out = np.zeros_like(placed)

        def add(tile: Tile, parts: tuple[Array, Array]) -> None:
            out[tile[0]] += parts[0]
            if tile[0] != tile[1]:
                out[tile[1]] += parts[1]

        work = tiles.lower_tiles(len(vectors), self.edge)
        self.job.map(_both_ways, work, lambda tile: (placed[tile[0]], placed[tile[1]]), collect=add, dtype=dtype)
        return self.job.get(out)
