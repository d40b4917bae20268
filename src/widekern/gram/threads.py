"""Threads over tiles.

Each thread runs its own single-threaded matrix products, then the compiled pass over the result while that
is still in its cache. The number of threads is the BLAS library's, so `OMP_NUM_THREADS` and
`threadpoolctl.threadpool_limits` govern both.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from widekern._progress import Update

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_owner = threading.Lock()  # BLAS's thread count belongs to the whole process: one caller changes it at a time
_local = threading.local()
_CORES = os.cpu_count() or 1
_THREAD_SETTINGS = "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
_AHEAD = 4  # tasks for each thread, so that a slow one holds up no other


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """Return the number of threads that BLAS may use, which is also the number that work on tiles."""
    counts = [library.num_threads for library in _blas().lib_controllers]
    if not counts:  # Apple's Accelerate cannot be asked. OpenMP's setting may list a number for each level of nesting.
        settings = [os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_SETTINGS]
        counts = [int(text) for text in settings if text.isdecimal() and int(text) > 0]
    return int(min(counts, default=_CORES))


@contextmanager
def team() -> Iterator[ThreadPoolExecutor | None]:
    """Confine BLAS to the calling thread, and start the threads that every `run` inside the block shares.

    While one thread leads a team, others (its members among them) get none, and work alone.
    """
    if (pool := getattr(_local, "pool", None)) is not None or not _owner.acquire(blocking=False):
        yield pool
        return
    ending = threading.Event()
    _local.size = thread_count()
    _local.pool = pool = ThreadPoolExecutor(_local.size, initializer=setattr, initargs=(_local, "ending", ending))
    try:
        with _blas().limit(limits=1):
            yield pool
    finally:
        _local.pool = None
        ending.set()
        try:
            pool.shutdown(cancel_futures=True)
        finally:
            _owner.release()


@contextmanager
def alone() -> Iterator[None]:
    """Work on one thread. On small matrices, BLAS's idle threads and ours would only get in each other's way."""
    with team():
        pool, _local.pool = getattr(_local, "pool", None), None
        try:
            yield
        finally:
            _local.pool = pool


def checkpoint() -> None:
    """Abandon a long task whose team has ended, after Ctrl-C or another task's error."""
    if (ending := getattr(_local, "ending", None)) is not None and ending.is_set():
        raise CancelledError


def run(
    function: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    collect: Callable[[_Task, _Result], None] = lambda task, result: None,
    update: Update = lambda fraction: None,
) -> None:
    """Run the tasks on all threads. `collect` gets the results in order, so that sums are reproducible."""
    with team() if len(tasks) > 1 else nullcontext() as pool:
        results = map(function, tasks) if pool is None else _in_order(pool, function, tasks)
        hand_over(tasks, results, collect, update)


def in_turn(
    function: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    collect: Callable[[_Task, _Result], None] = lambda task, result: None,
    update: Update = lambda fraction: None,
) -> None:
    """Run the tasks one after another on the calling thread, with the arguments of `run`."""
    hand_over(tasks, map(function, tasks), collect, update)


def hand_over(
    tasks: Sequence[_Task], results: Iterable[_Result], collect: Callable[[_Task, _Result], None], update: Update
) -> None:
    """Pass each task and its result to `collect`, and report the progress."""
    for done, (task, result) in enumerate(zip(tasks, results, strict=True), start=1):
        collect(task, result)
        update(done / len(tasks))


def _in_order(
    pool: ThreadPoolExecutor, function: Callable[[_Task], _Result], tasks: Sequence[_Task]
) -> Iterator[_Result]:
    """Yield the results in order like `pool.map`, but let only a few of them ever wait in memory."""
    pending: deque[Future[_Result]] = deque()
    for task in tasks:
        pending.append(pool.submit(function, task))
        if len(pending) > _AHEAD * _local.size:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
