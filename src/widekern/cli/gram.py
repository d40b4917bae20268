"""`widekern gram`."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from widekern._atomic import atomic_copy, atomic_move
from widekern._errors import InputError
from widekern._types import Array
from widekern.cli import arrays, console, resources
from widekern.cli.estimate import announce_cost
from widekern.cli.options import Request, is_table
from widekern.cli.outputs import check_outputs
from widekern.cli.summary import kernel_text
from widekern.gram.cache import Entry
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.operations import checked_diag, warn_if_collapsed
from widekern.kernels.rows import as_rows


def run_gram(request: Request, test_out: Path | None) -> dict[str, Any]:
    """Write the training examples' Gram matrix, and to `test_out` their kernel with the test examples."""
    if not request.options.kernel:
        raise InputError("--kernel is empty; give a kernel's name or a TOML file")
    check_outputs({"--out": request.out, "--test-out": test_out}, [request.data], [request.options.kernel])
    paths = [path for path in (request.out, test_out) if path is not None]
    kernel, examples, scaling = _inputs(request, with_test=test_out is not None)
    X, *tests = (as_rows("X", rows) for rows in examples)
    dtype = X.dtype.name if request.options.dtype == "auto" else request.options.dtype
    for rows in X, *tests:
        checked_diag(kernel, rows, dtype)
    warn_if_collapsed(kernel, X)
    announce_cost(kernel, X, sum(map(len, tests)), dtype)
    start = time.perf_counter()
    with ExitStack() as stack:
        for path in paths:
            stack.enter_context(_reserved(path))
        entries = _write_matrices(kernel, X, tests, dtype, paths, request)
    return {
        "kernel": kernel_text(kernel),
        "scaling": scaling,
        "n_train": len(X),
        **({"n_test": len(tests[0])} if tests else {}),
        "dtype": dtype,
        "tiles": sum(entry.tiles for entry in entries),
        "tiles_reused": sum(entry.tiles_reused for entry in entries),
        "seconds": time.perf_counter() - start,
    }


def _inputs(request: Request, *, with_test: bool) -> tuple[Kernel, list[Array], str]:
    if not is_table(request.data):
        return arrays.gram_inputs(request, with_test=with_test)
    if with_test:
        raise InputError("--test-out is for arrays that include test examples, not for a table")
    from widekern.cli import tables

    kernel, X = tables.gram_inputs(request)
    return kernel, [X], "standard"


@contextmanager
def _reserved(path: Path) -> Iterator[None]:
    """Keep other runs from writing this file. The system releases the lock of a run that is killed."""
    target = path.resolve()
    lock_file = target.with_name(f".{target.name}.lock")
    try:
        lock = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing {path}; wait for it, or choose another name") from None
    try:
        with lock:
            yield
    finally:
        lock_file.unlink(missing_ok=True)


def _write_matrices(
    kernel: Kernel, X: Array, tests: list[Array], dtype: str, paths: list[Path], request: Request
) -> list[Entry]:
    """Compute each matrix in the cache, which without `--cache` is a folder beside the output until the end."""
    keeps_cache = request.resources.cache is not None
    out = paths[0].resolve()
    cache = request.resources.cache or out.with_name(f"{out.name}.tiles")
    with resources.place(request.resources._replace(cache=cache)) as place, console.interruptible():
        available = Resources(resources.room(request.resources.memory_limit), **place)
        entries = [available.entry(kernel, X, None, dtype)]
        entries += [available.entry(kernel, rows, X, dtype) for rows in tests]
    for entry, path in zip(entries, paths, strict=True):
        if keeps_cache:
            atomic_copy(entry.path, path)
        else:
            atomic_move(entry.path, path)
            shutil.rmtree(entry.folder)
        console.say(f"Wrote {path.name}")
    if not keeps_cache:
        with suppress(OSError):  # it still holds the tiles of an interrupted run with another kernel
            cache.rmdir()
    return entries
