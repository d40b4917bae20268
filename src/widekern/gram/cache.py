"""Kernel matrices on disk that survive a kill, as described in docs/scaling.md.

An entry is a folder, named by a digest of the kernel and its inputs. It holds the matrix as one `.npy` file, and a
table with a checksum for each tile. A tile counts only if its checksum matches, so the order in which bytes reach the
disk does not matter.
"""

import hashlib
import io
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.identity import identity
from widekern.gram.jobs import Job, itself
from widekern.gram.memory import format_bytes
from widekern.gram.sources import footprint_of
from widekern.gram.tiles import Tile

VERSION = 1
"""Part of every entry's name. Raise it when a kernel's values are corrected."""

_MAPPED_BYTES = 2**24  # of the matrix, that one thread has in its address space at a time
_FEWEST_TILES = 8  # along an edge, where the kernel's shortest useful tile allows
_WRITTEN = 2**32  # is added to a checksum, so that a zero in the table matches nothing


def _entry_folder(cache: Path, job: Job) -> Path:
    """Make or find the folder of a job's matrix.

    Two kernels with a user's code may have one name, and yet differ in an attribute that is not among their arguments.
    The first to come records its attributes in the folder, and any other gets a folder of its own.
    """
    kernel = identity(job.kernel, job.X, None if job.symmetric else job.Y)
    folder = cache / _entry_name(job, kernel.digest)
    record = folder / "attributes"
    if kernel.other_attributes and not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(kernel.other_attributes)
    if record.exists() and record.read_text() != kernel.other_attributes:
        folder = folder.with_name(f"{folder.name}-{kernel.other_attributes[:16]}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _entry_name(job: Job, kernel_digest: bytes) -> str:
    digest = hashlib.sha256(repr((VERSION, job.dtype.name, job.symmetric, job.X.shape, job.Y.shape)).encode())
    digest.update(kernel_digest)
    for rows in (job.X,) if job.symmetric else (job.X, job.Y):
        for band in tiles.split(len(rows), 256):
            digest.update(np.ascontiguousarray(rows[band], job.dtype).data)
    return digest.hexdigest()[:40]


class Entry:
    """A job's matrix in a cache. Making one computes whatever is missing or damaged."""

    def __init__(self, cache: Path, job: Job) -> None:
        self.shape = len(job.X), len(job.Y)
        self.dtype = job.dtype
        self.folder = _entry_folder(cache, job)
        self.path = self.folder / "matrix.npy"
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        )
        self._header_size = header.tell()
        self._checksum_seed = zlib.crc32(self.folder.name.encode())  # so that another entry's files never match
        edge = self._edge(job)
        self._places = {tiles.key(tile): place for place, tile in enumerate(tiles.all_tiles(*self.shape, edge))}
        with _opened(self.path) as matrix, _opened(self.folder / f"checksums-{edge}") as table:
            matrix.write(header.getvalue())
            matrix.truncate(self._header_size + self.shape[0] * self.shape[1] * self.dtype.itemsize)
            work = tiles.lower_tiles(self.shape[0], edge) if job.symmetric else tiles.all_tiles(*self.shape, edge)
            missing = self._missing(job, work, table)
            self.tiles = len(work)
            self.tiles_reused = len(work) - len(missing)
            self._check_room(job, missing)

            def store(tile: Tile, values: Array) -> None:
                values = job.get(values)
                for copy, block in zip(_copies(job, tile), (values, values.T), strict=False):
                    self._write(matrix, table, copy, np.ascontiguousarray(block))

            with track("Kernel matrix") as update:
                if edge <= job.grain:
                    job.map(itself, missing, collect=store, update=update)
                else:  # the entry was begun with more memory: hold only one of its tiles at a time
                    threads.in_turn(job.tile, missing, store, update)

    def _edge(self, job: Job) -> int:
        """Choose the edge of the tiles.

        An entry that exists keeps its own. A new one's depends on memory only if that is short, and never on threads.
        """
        for table in sorted(self.folder.glob("checksums-[1-9]*")):
            if (edge := table.name.partition("-")[2]).isdecimal():
                return int(edge)
        footprint = footprint_of(job.kernel, job.X)
        shortest = max(max(self.shape) // _FEWEST_TILES, footprint.shortest_edge)
        return tiles.round_edge(min(job.grain, shortest))

    def _checksum(self, tile: Tile, rows: Iterable[Array]) -> int:
        checksum = self._checksum_seed ^ self._places[tiles.key(tile)]
        for row in rows:
            checksum = zlib.crc32(row.data, checksum)
        return checksum

    def _missing(self, job: Job, work: list[Tile], table: BinaryIO) -> list[Tile]:
        """Return the tiles whose bytes on disk do not match their recorded checksums."""
        size = 8 * len(self._places)
        recorded = np.frombuffer(table.read(size).ljust(size, b"\0"), "<u8").tolist()

        def is_sound(tile: Tile) -> bool:
            expected = recorded[self._places[tiles.key(tile)]] - _WRITTEN
            rows = (row for band in self._bands(tiles.shape(tile)[0]) for row in self._mapped()[tile][band])
            return expected >= 0 and expected == self._checksum(tile, rows)

        missing: list[Tile] = []
        with track("Checking the cache") as update:
            threads.run(
                lambda tile: all(map(is_sound, _copies(job, tile))),
                work,
                lambda tile, sound: None if sound else missing.append(tile),
                update,
            )
        return missing

    def _check_room(self, job: Job, missing: list[Tile]) -> None:
        entries = sum(int(np.prod(tiles.shape(copy))) for tile in missing for copy in _copies(job, tile))
        needed = entries * self.dtype.itemsize
        free = shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"the kernel matrix needs another {format_bytes(needed)} in {self.folder.parent}, "
                f"but that disk has {format_bytes(free)} free"
            )

    def _write(self, matrix: BinaryIO, table: BinaryIO, tile: Tile, block: Array) -> None:
        for row, values in enumerate(block, start=tile[0].start):
            matrix.seek(self._header_size + (row * self.shape[1] + tile[1].start) * self.dtype.itemsize)
            matrix.write(values.data)
        matrix.flush()
        table.seek(8 * self._places[tiles.key(tile)])
        table.write((_WRITTEN + self._checksum(tile, block)).to_bytes(8, "little"))
        table.flush()

    def _mapped(self) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self._header_size, self.shape))

    def _bands(self, n: int) -> list[slice]:
        return tiles.split(n, max(_MAPPED_BYTES // (self.shape[1] * self.dtype.itemsize), 1))

    def take(self, rows: Array, columns: Array) -> Array:
        """Read the entries in these rows and columns. Each band has its own mapping, whose pages then leave memory."""
        return np.concatenate([self._mapped()[rows[band, None], columns] for band in self._bands(len(rows))])

    def diagonal(self, rows: Array) -> Array:
        """Read the diagonal entries in these rows."""
        return np.concatenate([self._mapped()[rows[band], rows[band]] for band in self._bands(len(rows))])


def _copies(job: Job, tile: Tile) -> list[Tile]:
    """Return a tile, and also its mirror image if the matrix has one."""
    return [tile, (tile[1], tile[0])] if job.symmetric and not job.is_diagonal(tile) else [tile]


def _opened(path: Path) -> BinaryIO:
    """Open a file for reading and writing anywhere in it, and create it if it does not exist."""
    return open(path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666))
