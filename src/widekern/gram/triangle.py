"""A symmetric Gram matrix of any size, as the row panels of its lower triangle."""

from collections.abc import Callable, Iterator
from functools import partial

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
    The kernel is never asked for a tile longer than `grain`.
    No array is larger than a panel, so 32-bit indices in BLAS and LAPACK are never exceeded.
    """

    def __init__(self, fill: Fill, X: Array, dtype: DTypeLike, edge: int, room: int, grain: int) -> None:
        self.fill, self.X, self.dtype, self.edge, self.grain = fill, X, np.dtype(dtype), edge, grain
        self.blocks = tiles.split(len(X), edge)
        count = int(np.sum(np.cumsum(list(panel_sizes(len(X), edge))) * self.dtype.itemsize <= room))
        kept = self.blocks[:count]
        self._kept = {block.start: np.empty((block.stop - block.start, block.stop), dtype) for block in kept}
        with track("Kernel matrix") as update:
            jobs = [job for rows in kept for job in self._jobs(rows, slice(0, rows.stop), self._kept[rows.start])]
            threads.run(lambda job: job(), jobs, update=update)

    def _jobs(self, rows: slice, columns: slice, out: Array) -> Iterator[Callable[[], None]]:
        """Calls that fill `out` with one block's rows in these columns, a grain at a time."""
        for block in self.blocks:
            if columns.start <= block.start < columns.stop:
                part = out[:, block.start - columns.start : block.stop - columns.start]
                if block == rows:
                    for tile in tiles.lower_tiles(len(part), self.grain):
                        yield partial(tiles.write_with_mirror, self.fill, self.X[rows], part, tile)
                else:
                    for tile in tiles.all_tiles(part.shape[0], part.shape[1], self.grain):
                        yield partial(tiles.write, self.fill, self.X[rows], self.X[block], part, tile)

    def tile(self, rows: slice, columns: slice, dtype: DTypeLike) -> Array:
        """One block's rows in the columns of whole blocks up to its own, computed in `dtype`. Do not write to it.

        In a panel that is kept, and in its precision, the columns may be any.
        """
        if rows.start in self._kept and dtype == self.dtype:
            return self._kept[rows.start][:, columns]
        out = np.empty((rows.stop - rows.start, columns.stop - columns.start), dtype)
        threads.run(lambda job: job(), list(self._jobs(rows, columns, out)))
        return out

    def panel(self, rows: slice, stop: int) -> Array:
        """One block's rows, up to the column `stop`, which ends a block. Do not write to it."""
        return self.tile(rows, slice(0, stop), self.dtype)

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
