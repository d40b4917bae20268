"""Where work runs, and how much memory it may use there."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._progress import Update
from widekern._types import Array, Folder, MemoryLimit
from widekern.gram import memory, threads
from widekern.gram.cache import Entry
from widekern.gram.cluster import ClusterJob, results_of
from widekern.gram.gpu import GpuJob, gpu
from widekern.gram.jobs import Job
from widekern.gram.sources import Source, footprint_of

DEVICES = ("cpu", "cuda")


class Resources:
    """The memory, the tile cache and the processors that a computation may use.

    The processors are this machine's cores, the workers of a Dask client, or a GPU. The arguments are those of a
    kernel's call. `host_budget` is the number of bytes allowed in this process, and `budget` the number allowed for
    arrays that may be held both here and on the GPU.
    """

    def __init__(
        self, memory_limit: MemoryLimit = None, cache: Folder = None, client: Any = None, device: str = "cpu"
    ) -> None:
        check_choice("device", device, DEVICES)
        if not (cache is None or (isinstance(cache, str | os.PathLike) and os.fspath(cache))):
            raise InputError(f"cache must be the path of a folder; got {cache!r}")
        self.host_budget = memory.budget(memory_limit)
        self.cache = None if cache is None else Path(cache).expanduser()
        self.client = client
        self.device = device
        if self.cache is not None and self.cache.exists() and not self.cache.is_dir():
            raise InputError(f"the cache must be a folder, but {self.cache} is a file")
        # Whoever has a client has imported its package.
        if client is not None and not isinstance(client, getattr(sys.modules.get("distributed"), "Client", ())):
            raise InputError(f"client must be a dask.distributed.Client; got {client!r}")
        if device == "cuda" and client is not None:
            raise InputError("a job runs on a Dask cluster's cores or on this machine's GPU, not on both")
        self._gpu_budget = gpu().budget() if device == "cuda" else math.inf

    @property
    def budget(self) -> int:
        """The bytes that fit in this process's memory, and also in the GPU's if one is used."""
        return int(min(self.host_budget, self._gpu_budget))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}

    def _changed(self, **values: Any) -> "Resources":
        resources = object.__new__(Resources)
        vars(resources).update(vars(self) | values)
        return resources

    def less(self, held: int) -> "Resources":
        """Return a copy with smaller budgets, for arrays that may be held both here and on the GPU."""
        return self._changed(host_budget=self.host_budget - held, _gpu_budget=self._gpu_budget - held)

    def less_on_host(self, held: int) -> "Resources":
        """Return a copy with a smaller budget, for arrays that never leave this process."""
        return self._changed(host_budget=self.host_budget - held)

    def here(self) -> "Resources":
        """Return a copy with no cache or cluster, for a matrix that is in memory already, or is small and used once."""
        return self._changed(cache=None, client=None)

    def without_cache(self) -> "Resources":
        """Return a copy that keeps no tiles."""
        return self._changed(cache=None)

    def put(self, array: Array) -> Array:
        """Move an array to the device on which factorisations run."""
        return gpu().put(array) if self.device == "cuda" else array

    def get(self, array: Array) -> Array:
        """Bring an array back from that device into this process's memory."""
        return gpu().get(array) if self.device == "cuda" else array

    def run(
        self,
        call_for: Callable[[Any], Callable[[], Any]],
        tasks: Sequence[Any],
        collect: Callable[[Any, Any], None],
        update: Update = lambda fraction: None,
    ) -> None:
        """Make each task's call on this machine's threads or on the cluster, and collect the results in order.

        The call may travel to another machine, so it should carry just the data that it needs.
        """
        if self.client is None:
            threads.run(lambda task: call_for(task)(), tasks, collect, update)
        else:
            threads.hand_over(tasks, results_of(self.client, map(call_for, tasks)), collect, update)

    def job(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int) -> Job:
        """Return a job for the kernel's matrix, which computes tiles with an edge of at most `grain`."""
        if self.client is not None:
            return ClusterJob(self.client, kernel, X, Y, dtype, grain)
        if self.device == "cuda":
            return GpuJob(kernel, X, Y, dtype, grain, spare=int(self._gpu_budget) - self.budget)
        return Job(kernel, X, Y, dtype, grain)

    def sized_job(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, held: int = 0) -> Job:
        """Return a job with the fastest tiles that fit beside `held` bytes in this process."""
        longest = max(len(X), 0 if Y is None else len(Y))
        return self.job(
            kernel, X, Y, dtype, footprint_of(kernel, X).choose_edge(longest, dtype, self.host_budget, held)
        )

    def matrix(self, kernel: Source, X: Array, Y: Array | None, grain: int, *, mirrored: bool = True) -> Array:
        """Compute the whole matrix in the precision of X. Unless `mirrored`, a Gram matrix may lack its upper half."""
        if self.cache is not None:
            return np.asarray(np.load(self.entry(kernel, X, Y, X.dtype).path))
        job = self.job(kernel, X, Y, X.dtype, grain)
        job.mirrors = mirrored
        return job.matrix()

    def entry(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike) -> Entry:
        """Return the kernel's matrix in the cache, after computing any tiles that are missing from it."""
        assert self.cache is not None
        footprint = footprint_of(kernel, X)
        # Finished tiles wait for the disk, and take up to twice what the threads' own work does.
        grain = footprint.fitting_edge(footprint.longest_edge, dtype, self.host_budget // 3)
        return Entry(self.cache, self.job(kernel, X, Y, dtype, grain))
