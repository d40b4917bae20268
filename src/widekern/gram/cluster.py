"""A kernel matrix on a Dask cluster.

The kernel and its inputs are sent once. They go as a task's argument rather than by `scatter`: the scheduler then
holds them, and can compute again whatever a lost worker had.
"""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, cycle
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widekern._errors import InputError
from widekern._progress import Update, track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.jobs import Collect, Job, Operands, itself
from widekern.gram.sources import Source
from widekern.gram.tiles import Tile

WAIT_SECONDS = 60
"""How long to wait for a cluster's first worker."""

_TASKS_PER_THREAD = 4  # that are waiting, or among which the work is shared at the least
_LONGEST_BATCH = 16  # tiles in one task


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        raise InputError(f"the Dask cluster has had no worker for {WAIT_SECONDS} seconds") from None


def _submit(client: Any, name: str, function: Any, worker: str | None, *futures: Any) -> Any:
    """Submit a task. All arguments but futures are bound to the function, or Dask would search them for tasks."""
    place = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
    key = f"widekern_{name}-{np.random.default_rng().bytes(16).hex()}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *futures, key=key, **place)


def _worker_threads(client: Any) -> list[str | None]:
    """List each worker once for each of its threads."""
    counts = client.nthreads()
    return [name for k in range(max(counts.values(), default=0)) for name in counts if counts[name] > k] or [None]


def _in_order(client: Any, tasks: Iterable[Callable[..., Any]], *futures: Any) -> Iterator[Any]:
    """Yield the tasks' results in order. Few tasks are under way, so few results wait in memory."""
    slots = _worker_threads(client)
    pending: deque[Any] = deque()
    for task, worker in zip(tasks, cycle(slots)):
        pending.append(_submit(client, "pass", task, worker, *futures))
        if len(pending) > _TASKS_PER_THREAD * len(slots):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _alone(call: Callable[[], Any]) -> Any:
    with threads.alone():
        return call()


def results_of(client: Any, calls: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    """Make calls that carry their own data on the workers, and yield the results in order."""
    _wait_for_worker(client)
    return _in_order(client, (partial(_alone, call) for call in calls))


def _compute(job: Job, tile: Tile, dtype: DTypeLike | None = None) -> Array:
    with threads.alone():  # the worker's own threads share its cores
        return job.tile(tile, dtype)


def _assemble(tile: Tile, pieces: list[Tile], job: Job, *parts: Array) -> Array:
    out = np.empty(tiles.shape(tile), job.dtype)
    for piece, part in zip(pieces, parts, strict=True):
        job._place(tile, out, piece, part)
    return out


def _apply_to_new(
    function: Callable[..., Any], work: list[Tile], operands: list[Any], dtype: DTypeLike | None, job: Job
) -> list[Any]:
    return [function(_compute(job, tile, dtype), *own) for tile, own in zip(work, operands, strict=True)]


def _apply_to_kept(function: Callable[..., Any], operands: list[Any], *blocks: Array) -> list[Any]:
    return [function(block, *own) for block, own in zip(blocks, operands, strict=True)]


class ClusterJob(Job):
    """Tiles are computed on the workers, and those that are kept stay there."""

    def __init__(self, client: Any, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int) -> None:
        super().__init__(kernel, X, Y, dtype, grain)
        self._client = client
        _wait_for_worker(client)
        self._remote = _submit(self._client, "inputs", partial(itself, Job(kernel, X, Y, dtype, grain)), None)
        self._kept: dict[tuple[int, ...], Any] = {}
        self._diagonal_blocks: dict[tuple[int, ...], Array] = {}

    def keep(self, panels: list[list[Tile]], room: int) -> None:
        from distributed import as_completed

        work = [tile for panel in panels for tile in panel]
        slots = _worker_threads(self._client)
        turns = cycle(slots)
        few = len(work) < _TASKS_PER_THREAD * len(slots)  # then each tile is shared out in pieces

        def computed(tile: Tile) -> Any:
            return _submit(self._client, "tile", partial(_compute, tile=tile), next(turns), self._remote)

        def assembled(tile: Tile) -> Any:
            pieces = self.pieces(tile)
            parts = [computed(piece) for piece in pieces]
            return _submit(self._client, "join", partial(_assemble, tile, pieces), next(turns), self._remote, *parts)

        self._kept = {tiles.key(tile): assembled(tile) if few else computed(tile) for tile in work}
        with track("Kernel matrix") as update:
            for done, future in enumerate(as_completed(self._kept.values(), loop=self._client.loop), start=1):
                if future.status == "error":
                    future.result()
                update(done / len(work))

    def _is_kept(self, tile: Tile, dtype: DTypeLike | None) -> bool:
        return (dtype is None or dtype == self.dtype) and tiles.key(tile) in self._kept

    def tile(self, tile: Tile, dtype: DTypeLike | None = None) -> Array:
        if not self._is_kept(tile, dtype):
            out = np.empty(tiles.shape(tile), self.dtype if dtype is None else dtype)
            self._gather(tile, out, lambda fraction: None)
            return out
        key = tiles.key(tile)
        if not self.is_diagonal(tile):
            return np.asarray(self._kept[key].result())
        if key not in self._diagonal_blocks:  # a learner needs them here in every pass
            self._diagonal_blocks[key] = self._kept[key].result()
        return self._diagonal_blocks[key]

    def _write_here(self, tile: Tile, out: Array, update: Update) -> None:
        self._gather(tile, out, update)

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
        if not work:
            return
        kept = all(self._is_kept(tile, dtype) for tile in work)
        results = (
            self._map_kept_tiles(function, work, operands)
            if kept
            else self._map_new_tiles(function, work, operands, dtype)
        )
        threads.hand_over(work, results, collect, update)

    def _map_kept_tiles(self, function: Callable[..., Any], work: list[Tile], operands: Operands) -> Iterator[Any]:
        """Apply a function to kept tiles, with one task for each worker on the tiles that it holds now."""
        futures = [self._kept[tiles.key(tile)] for tile in work]
        shares = defaultdict(list)
        holders = self._client.who_has(futures)
        for index, future in enumerate(futures):
            shares[min(holders.get(future.key, ()), default=None)].append(index)
        tasks = [
            _submit(
                self._client,
                "product",
                partial(_apply_to_kept, function, [operands(work[index]) for index in share]),
                worker,
                *(futures[index] for index in share),
            )
            for worker, share in shares.items()
        ]
        results: dict[int, Any] = {}
        for share, values in zip(shares.values(), self._client.gather(tasks), strict=True):
            results |= dict(zip(share, values, strict=True))
        return (results[index] for index in range(len(work)))

    def _map_new_tiles(
        self, function: Callable[..., Any], work: list[Tile], operands: Operands, dtype: DTypeLike | None
    ) -> Iterator[Any]:
        """Compute tiles and apply a function to them, in batches."""
        ahead = _TASKS_PER_THREAD * len(_worker_threads(self._client))
        length = min(max(len(work) // (_TASKS_PER_THREAD**2 * ahead), 1), _LONGEST_BATCH)
        batches = (work[start : start + length] for start in range(0, len(work), length))
        tasks = (partial(_apply_to_new, function, batch, list(map(operands, batch)), dtype) for batch in batches)
        return chain.from_iterable(_in_order(self._client, tasks, self._remote))
