"""One kernel matrix, computed a tile at a time on this machine's cores.

Solvers reach a matrix only through a `Job`, so its subclasses move them to a cluster or a GPU.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from widekern._progress import Update, track
from widekern._types import Array
from widekern.gram import disk_store, threads, tiles
from widekern.gram.sources import Source
from widekern.gram.tiles import Tile

TileMaker: TypeAlias = Callable[[Tile], Array]
"""A function that returns one tile, as a new array, of a kernel whose inputs it holds."""
Operands: TypeAlias = Callable[[Tile], tuple[Any, ...]]
Collect: TypeAlias = Callable[[Tile, Any], None]


def itself(value: Any) -> Any:
    """Return the argument. Unlike a lambda, this can be sent to another machine by name."""
    return value


class Job:
    """The work of computing the kernel between X and Y, or with no Y the Gram matrix of X.

    The kernel is never asked for a tile longer than `grain`. A tile's slices have a start and a stop.
    """

    mirrors = True
    """Whether tiles on the diagonal get their upper triangles."""

    def __init__(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int) -> None:
        self.kernel = kernel
        self.X = X
        self.Y = X if Y is None else Y
        self.symmetric = Y is None
        self.dtype = np.dtype(dtype)
        self.grain = grain
        self._panels: dict[tuple[int, int], Array] = {}
        self._disk_store: disk_store.DiskStore | None = None

    def put(self, array: Array) -> Array:
        """Move an array to the device on which the matrix's products are taken."""
        return array

    def get(self, array: Array) -> Array:
        """Bring an array from the job's device into this process's memory."""
        return array

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Allocate an array on the job's device."""
        return np.empty(shape, dtype)

    def run(self, function: Callable[[Any], Any], tasks: Sequence[Any], *args: Any, **options: Any) -> None:
        """Run tasks that work on the device's arrays, with the arguments of `threads.run`."""
        threads.run(function, tasks, *args, **options)

    def is_diagonal(self, tile: Tile) -> bool:
        """Tell whether a tile lies on the diagonal of a Gram matrix."""
        return self.symmetric and tile[0] == tile[1]

    def pieces(self, tile: Tile) -> list[Tile]:
        """Cut a tile into pieces no longer than the grain. On the diagonal, they cover only the lower triangle."""
        height, width = tiles.shape(tile)
        own = (
            tiles.lower_tiles(height, self.grain)
            if self.is_diagonal(tile)
            else tiles.all_tiles(height, width, self.grain)
        )
        return [tiles.shifted(piece, tile[0].start, tile[1].start) for piece in own]

    def _write(self, piece: Tile, out: Array) -> None:
        tiles.write(self.kernel.fill_tile, self.X[piece[0]], self.Y[piece[1]], out)

    def _write_piece(self, tile: Tile, out: Array, piece: Tile) -> None:
        place = tiles.within(tile, piece)
        self._write(piece, out[place])
        if self.mirrors and self.is_diagonal(tile):
            tiles.mirror(out, place)

    def _write_all(self, targets: list[tuple[Tile, Array]], update: Update = lambda fraction: None) -> None:
        """Compute each tile into its array."""
        tasks = [(tile, out, piece) for tile, out in targets for piece in self.pieces(tile)]
        self.run(lambda task: self._write_piece(*task), tasks, update=update)

    def keep(self, panels: list[list[Tile]], room: int) -> None:
        """Prepare to use these tiles many times. Each list of them makes up some rows, from column 0 on.

        The first panels go into `room` bytes of memory. The others go to disk, or are computed at each use if that
        is faster.
        """
        targets, rest = [], []
        for panel in panels:
            rows, last_columns = panel[-1]
            shape = rows.stop - rows.start, last_columns.stop
            room -= shape[0] * shape[1] * self.dtype.itemsize
            if room >= 0:
                self._panels[rows.start, rows.stop] = held = self.empty(shape, self.dtype)
                targets += [(tile, held[:, tile[1]]) for tile in panel]
            else:
                rest += panel
        with track("Kernel matrix") as update:
            self._write_all(targets, update)
        if rest and self._is_costly(rest[0]):
            self._store_on_disk(rest)

    def keep_if_costly(self, panels: list[Tile], room: int) -> None:
        """Keep panels of one tile each, unless computing them is faster even than reading a disk."""
        if self._is_costly(panels[0]):
            self.keep([[panel] for panel in panels], room)

    def _is_costly(self, tile: Tile) -> bool:
        return disk_store.beats_computing(self._write, self.pieces(tile)[0], self.dtype)

    def _store_on_disk(self, work: list[Tile]) -> None:
        store = disk_store.DiskStore(self.dtype)
        with track("Kernel matrix, to disk") as update:
            self.map(itself, store.fitting(work), collect=store.put, update=update)
        self._disk_store = store

    def in_memory(self, rows: slice) -> bool:
        """Tell whether these rows are a panel that is held whole, so that any of its columns make a tile."""
        return (rows.start, rows.stop) in self._panels

    def tile(self, tile: Tile, dtype: DTypeLike | None = None) -> Array:
        """Return one tile, which must not be written to. In another precision than the job's it is computed afresh."""
        if dtype is None or dtype == self.dtype:
            if self.in_memory(tile[0]):
                return self._panels[tile[0].start, tile[0].stop][:, tile[1]]
            if self._disk_store is not None and tile in self._disk_store:
                return self._disk_store.get(tile)
        out = self.empty(tiles.shape(tile), self.dtype if dtype is None else dtype)
        self._write_all([(tile, out)])
        return out

    def map(
        self,
        function: Callable[..., Any],
        work: list[Tile],
        operands: Operands = lambda tile: (),
        *,
        collect: Collect,
        dtype: DTypeLike | None = None,
        update: Update = lambda fraction: None,
    ) -> None:
        """Call function(a tile's entries, *operands(tile)) where the tile is, and collect the results in order.

        The function may travel to another machine, so it should hold no data of its own.
        """
        self.run(lambda tile: function(self.tile(tile, dtype), *operands(tile)), work, collect, update)

    def matrix(self) -> Array:
        """Compute the whole matrix into this process's memory."""
        whole = slice(0, len(self.X)), slice(0, len(self.Y))
        out = np.empty(tiles.shape(whole), self.dtype)
        with track("Kernel matrix") as update:
            self._write_here(whole, out, update)
        return out

    def _write_here(self, tile: Tile, out: Array, update: Update) -> None:
        self._write_all([(tile, out)], update)

    def _gather(self, tile: Tile, out: Array, update: Update) -> None:
        """Fill an array of this process with a tile whose pieces are computed elsewhere."""
        self.map(itself, self.pieces(tile), collect=partial(self._place, tile, out), dtype=out.dtype, update=update)

    def _place(self, tile: Tile, out: Array, piece: Tile, values: Array) -> None:
        place = tiles.within(tile, piece)
        out[place] = self.get(values)
        if self.mirrors and self.is_diagonal(tile):
            tiles.mirror(out, place)

    def product(self, vectors: Array, dtype: DTypeLike | None = None, rows: list[slice] | None = None) -> Array:
        """Multiply the matrix by `vectors` without storing it. Given `rows`, the result is zero in all others."""
        out = self.put(np.zeros((len(self.X), vectors.shape[1])))
        placed = self.put(vectors)
        work = [
            tiles.shifted(tile, part.start, 0)
            for part in rows or [slice(0, len(self.X))]
            for tile in tiles.all_tiles(part.stop - part.start, len(self.Y), self.grain)
        ]

        def add(tile: Tile, part: Array) -> None:
            out[tile[0]] += part

        with track("Predicting") as update:
            self.map(tiles.times, work, lambda tile: (placed[tile[1]],), collect=add, dtype=dtype, update=update)
        return self.get(out)
