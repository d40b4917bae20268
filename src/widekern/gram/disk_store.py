"""Tiles that do not fit in memory, in a temporary file that goes with the process however that ends."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.tiles import Tile

DISK_BYTES_PER_SECOND = 1e9
"""What a solid-state disk is taken to deliver."""

_SHARE_OF_FREE = 0.8
_LONG_ENOUGH = 0.02  # seconds, for timing a kernel


def beats_computing(write: Callable[[Tile, Array], None], tile: Tile, dtype: np.dtype) -> bool:
    """Tell whether reading a tile would be faster than computing it on all threads, by timing ever larger corners."""
    height, width = tiles.shape(tile)
    count, edge = threads.thread_count(), 1
    with threads.alone():
        while True:
            out = np.zeros((min(edge, height), min(edge, width)), dtype)
            start = time.thread_time()
            write(tiles.shifted((slice(0, out.shape[0]), slice(0, out.shape[1])), tile[0].start, tile[1].start), out)
            seconds = time.thread_time() - start
            if edge > 1 and (seconds > _LONG_ENOUGH or out.size == height * width):  # the first call may compile
                return seconds / count > out.nbytes / DISK_BYTES_PER_SECOND
            edge = max(2 * edge, 32)


def free_bytes() -> int:
    """Return the room in the temporary folder, or 0 if that folder is itself held in memory."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    if mounts and max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs"):
        return 0
    return int(_SHARE_OF_FREE * shutil.disk_usage(folder).free)


class DiskStore:
    """Temporary disk storage for tiles. Only one thread writes, and afterwards any may read."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[tuple[int, ...], int] = {}
        weakref.finalize(self, self._file.close)

    def fitting(self, work: list[Tile]) -> list[Tile]:
        """Return as many of these tiles as the disk has room for."""
        sizes = np.cumsum([np.prod(tiles.shape(tile)) for tile in work]) * self._dtype.itemsize
        return work[: np.searchsorted(sizes, free_bytes(), side="right")]

    def put(self, tile: Tile, values: Array) -> None:
        """Append a tile to the file."""
        self._offsets[tiles.key(tile)] = self._file.tell()
        self._file.write(values.data)
        self._file.flush()

    def __contains__(self, tile: Tile) -> bool:
        return tiles.key(tile) in self._offsets

    def get(self, tile: Tile) -> Array:
        """Map this tile alone, so that its pages leave the process when the array does."""
        return np.asarray(np.memmap(self._file, self._dtype, "r", self._offsets[tiles.key(tile)], tiles.shape(tile)))
