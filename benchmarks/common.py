"""Timing helpers that the benchmarks share. They need only NumPy, so peers can use them too."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def best_time(function, repeats=3, clock=time.perf_counter):
    """The shortest of several timed calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def product_time(X):
    """Seconds for X @ X.T in full. Each band goes into one buffer, so this floor pays for no fresh memory."""
    bands = np.array_split(X, 20)
    buffer = np.ones((len(bands[0]), len(X)), X.dtype)
    return best_time(lambda: [np.matmul(band, X.T, out=buffer[: len(band)]) for band in bands], repeats=1)


def peak_gigabytes(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def peer(python, script, *arguments):
    """Run a script of `peers/` in the peer's own environment, and return the JSON that it prints."""
    command = [python, "-m", f"peers.{script}", *map(str, arguments)]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True).stdout)


def row(*cells):
    print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")
    sys.stdout.flush()


def header(*names):
    row(*names)
    print("|" + "---|" * len(names))
