"""A symmetric Gram matrix of any size, as the row panels of its lower triangle."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.tiles import Fill, Tile

_BAND = 96  # rows of a float32 tile that are widened to float64 at a time, so that they stay in cache
_PIECE_ENTRIES = 2**22


def panel_sizes(n: int, edge: int) -> Iterator[int]:
    """The number of entries in each panel."""
    return ((block.stop - block.start) * block.stop for block in tiles.split(n, edge))


class Triangle:
    """The rows are cut into `blocks`. Panel i is block i's rows, from column 0 through its diagonal block.

    The first panels are kept, as far as `room` bytes allow. The others are computed again at each use.
    No array is larger than a panel, so 32-bit indices in BLAS and LAPACK are never exceeded.
    """

    def __init__(self, fill: Fill, X: Array, dtype: DTypeLike, edge: int, room: int) -> None:
        self.fill, self.X, self.dtype, self.edge = fill, X, np.dtype(dtype), edge
        self.blocks = tiles.split(len(X), edge)
        kept = int(np.sum(np.cumsum(list(panel_sizes(len(X), edge))) * self.dtype.itemsize <= room))
        self._kept = {
            block.start: np.empty((block.stop - block.start, block.stop), dtype) for block in self.blocks[:kept]
        }
        with track("Kernel matrix") as update:
            work = [(rows, columns) for i, rows in enumerate(self.blocks[:kept]) for columns in self.blocks[: i + 1]]
            threads.run(lambda tile: self._write(self._kept[tile[0].start], tile), work, update=update)

    def _write(self, panel: Array, tile: Tile) -> None:
        rows, columns = (self.X[part].astype(self.dtype, copy=False) for part in tile)
        self.fill(rows, columns, panel[:, tile[1]])

    def panel(self, rows: slice, stop: int) -> Array:
        """One block's rows, up to the column `stop`, which ends a block. Do not write to it."""
        if rows.start in self._kept:
            return self._kept[rows.start][:, :stop]
        panel = np.empty((rows.stop - rows.start, stop), self.dtype)
        threads.run(lambda tile: self._write(panel, tile), [(rows, c) for c in self.blocks if c.stop <= stop])
        return panel

    def tile(self, rows: slice, columns: slice, dtype: DTypeLike) -> Array:
        """One tile on or below the diagonal, computed in `dtype`. Do not write to it."""
        if rows.start in self._kept and dtype == self.dtype:
            return self._kept[rows.start][:, columns]
        return tiles.computed_tile(self.fill, self.X[rows], self.X[columns], dtype)

    def pieces(self, rows: slice, start: int) -> list[slice]:
        """One block's columns from `start` up to its diagonal block, cut into tasks for threads."""
        if rows.start not in self._kept:
            return [block for block in self.blocks if start <= block.start < rows.start]
        width = max(_PIECE_ENTRIES // self.edge, self.edge)
        return [slice(start + part.start, start + part.stop) for part in tiles.split(rows.start - start, width)]

    def product(self, vectors: Array, dtype: DTypeLike) -> Array:
        """K @ vectors, with K's entries in `dtype` and every sum in float64."""
        out = np.zeros_like(vectors)

        def compute(tile: Tile) -> tuple[Array, Array]:
            rows, columns = tile
            block = self.tile(rows, columns, dtype)
            down, across = np.empty_like(vectors[rows]), np.zeros_like(vectors[columns].T, order="C")
            for band in tiles.split(len(block), _BAND):
                wide = block[band].astype(np.float64, copy=False)
                down[band] = wide @ vectors[columns]
                across += vectors[rows][band].T @ wide
            return down, across.T

        def add(tile: Tile, parts: tuple[Array, Array]) -> None:
            out[tile[0]] += parts[0]
            if tile[0] != tile[1]:
                out[tile[1]] += parts[1]

        threads.run(compute, tiles.lower_tiles(len(self.X), self.edge), add)
        return out
