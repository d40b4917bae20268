"""Where a command works, and within how much memory."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil

from widekern._errors import InputError
from widekern.cli import console
from widekern.cli.options import ResourceOptions
from widekern.gram import memory
from widekern.gram.resources import Resources

CONNECT_SECONDS = 10

_LOADED_LATER = 150 * 10**6  # compiled code, and the buffers of BLAS and the allocator
_STEP = 50 * 10**6  # so that runs whose own memory differs a little still make the same plan
_LEAST_ROOM = 100 * 10**6


def room(limit: str | None, coming: int = 0) -> int | None:
    """Return the bytes that the limit leaves for the work, beside this process as it is and `coming` bytes of data."""
    if limit is None:
        return None
    whole = memory.budget(limit)
    used = psutil.Process().memory_info().rss + coming + _LOADED_LATER
    used += -used % _STEP
    least = min(whole, _LEAST_ROOM)
    if whole - used < least == _LEAST_ROOM:  # a smaller limit cannot have been meant for the process
        console.say(
            f"Warning: the program and its data take about {memory.format_bytes(used)}, so the process will pass the "
            f"memory limit. The work itself is held to {memory.format_bytes(least)}."
        )
    return max(whole - used, least)


@contextmanager
def place(options: ResourceOptions) -> Iterator[dict[str, Any]]:
    """Yield an estimator's `cache`, `client` and `device`, checked. A local cluster lasts as long as the block."""
    if sum([options.scheduler is not None, options.workers is not None, options.device == "cuda"]) > 1:
        raise InputError("give only one of --scheduler, --workers and --device cuda")
    Resources(options.memory_limit, options.cache, None, options.device)  # refuses a wrong value before the work
    with ExitStack() as stack:
        client = None if options.scheduler is None and options.workers is None else _client(options, stack)
        yield {"cache": options.cache, "client": client, "device": options.device}


def _client(options: ResourceOptions, stack: ExitStack) -> Any:
    try:
        from distributed import Client, LocalCluster
        from distributed.comm import resolve_address
    except ImportError:
        raise InputError("--scheduler and --workers need Dask: install widekern with its extra 'dask'") from None
    address: Any = options.scheduler
    if address is None:
        cluster = LocalCluster(
            n_workers=options.workers, threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=logging.ERROR
        )
        address = stack.enter_context(cluster)
    try:
        if options.scheduler is not None:
            resolve_address(address)  # a client that fails on a malformed address is slow to close
        return stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {options.scheduler}: {error}") from None
