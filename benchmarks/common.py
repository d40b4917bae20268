"""Timing helpers that the benchmarks share. They need only the standard library, so peers can use them too."""

import json
import subprocess
import sys
import time
from pathlib import Path


def best_time(function, repeats=3):
    """The shortest of several timed calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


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
