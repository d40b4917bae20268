"""Where work runs, and what it may use."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.gram import memory
from widekern.gram.cache import Entry
from widekern.gram.cluster import ClusterJob
from widekern.gram.gpu import GpuJob, gpu
from widekern.gram.jobs import Job
from widekern.gram.sources import Source, footprint_of

DEVICES = ("cpu", "cuda")


class Resources:
    """A memory budget in bytes; a tile cache or None; and this machine's cores, a Dask client, or a GPU."""

    def __init__(
        self, memory_limit: MemoryLimit = None, cache: Folder = None, client: Any = None, device: str = "cpu"
    ) -> None:
        check_choice("device", device, DEVICES)
        if not (cache is None or (isinstance(cache, str | os.PathLike) and os.fspath(cache))):
            raise InputError(f"cache must be the path of a folder; got {cache!r}")
        self.budget, self.client, self.device = memory.budget(memory_limit), client, device
        self.cache = None if cache is None else Path(cache).expanduser()
        if self.cache is not None and self.cache.exists() and not self.cache.is_dir():
            raise InputError(f"the cache must be a folder, but {self.cache} is a file")
        # Whoever has a client has imported its package.
        if client is not None and not isinstance(client, getattr(sys.modules.get("distributed"), "Client", ())):
            raise InputError(f"client must be a dask.distributed.Client; got {client!r}")
        if device == "cuda":
            if client is not None:
                raise InputError("a job runs on a Dask cluster's cores or on this machine's GPU, not on both")
            self.budget = min(self.budget, gpu().budget())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}

    def _changed(self, **values: Any) -> "Resources":
        resources = object.__new__(Resources)
        vars(resources).update(vars(self) | values)
        return resources

    def less(self, held: int) -> "Resources":
        """The same place, once some of its memory is taken."""
        return self._changed(budget=self.budget - held)

    def here(self) -> "Resources":
        """For a matrix that this machine has already, or that is small and used once."""
        return self._changed(cache=None, client=None)

    def without_cache(self) -> "Resources":
        return self._changed(cache=None)

    def put(self, array: Array) -> Array:
        """An array, where factorisations run."""
        return gpu().put(array) if self.device == "cuda" else array

    def get(self, array: Array) -> Array:
        return gpu().get(array) if self.device == "cuda" else array

    def job(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int) -> Job:
        if self.client is not None:
            return ClusterJob(self.client, kernel, X, Y, dtype, grain)
        return (GpuJob if self.device == "cuda" else Job)(kernel, X, Y, dtype, grain)

    def sized_job(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, held: int = 0) -> Job:
        """A job with the fastest tiles that fit beside `held` bytes."""
        longest = max(len(X), 0 if Y is None else len(Y))
        return self.job(kernel, X, Y, dtype, footprint_of(kernel, X).choose_edge(longest, dtype, self.budget, held))

    def matrix(self, kernel: Source, X: Array, Y: Array | None, grain: int, *, mirrored: bool = True) -> Array:
        """The whole matrix in the precision of X. Unless `mirrored`, a Gram matrix may lack its upper triangle."""
        if self.cache is not None:
            return np.asarray(np.load(self.entry(kernel, X, Y, X.dtype).path))
        job = self.job(kernel, X, Y, X.dtype, grain)
        job.mirrors = mirrored
        return job.matrix()

    def entry(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike) -> Entry:
        """The kernel's matrix in the cache, complete."""
        assert self.cache is not None
        footprint = footprint_of(kernel, X)
        # Finished tiles wait for the disk, and take up to twice what the threads' own work does.
        grain = footprint.fitting_edge(footprint.longest_edge, dtype, self.budget // 3)
        return Entry(self.cache, self.job(kernel, X, Y, dtype, grain))
