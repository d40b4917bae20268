"""Keeping the processes that run the tests from wasting time."""

import gc
import hashlib
from pathlib import Path

from filelock import FileLock


def take_turns_to_compile():
    """Make a worker wait for a loop that another is compiling, so that it then finds the loop in the cache."""
    from numba.core.registry import CPUDispatcher  # Numba must load after conftest has chosen the GPU simulator.

    compile_now = CPUDispatcher.compile

    def compile_in_turn(dispatcher, signature):
        folder = dispatcher.stats.cache_path
        if folder is None:
            return compile_now(dispatcher, signature)
        name = hashlib.sha256(f"{dispatcher.py_func.__qualname__}{signature}".encode()).hexdigest()[:16]
        with FileLock(Path(folder) / f"{name}.lock"):
            return compile_now(dispatcher, signature)

    CPUDispatcher.compile = compile_in_turn


def spare_the_garbage_collector():
    """Keep it from walking through all imported modules and collected tests again and again."""
    gc.collect()
    gc.freeze()
