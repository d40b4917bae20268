"""Saying at the start how long an exact convolutional kernel will take."""

from __future__ import annotations

import time

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.cli import console
from widekern.gram import threads
from widekern.kernels import Kernel, Network, myrtle5
from widekern.layers.architecture import Architecture

_PAIRS_WORTH_A_WORD = 2e11  # pairs of pixels; about a minute on a few cores
_TIMED_SHAPE = (16, 16, 3)
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def _pixel_pairs(kernel: Kernel, shape: tuple[int, ...]) -> int:
    """Count the pairs of pixels in one entry of a kernel's convolutional networks."""
    if isinstance(kernel, Network):
        architecture = Architecture(kernel.layers)
        return architecture.cost(shape) if architecture.is_spatial else 0
    return sum(_pixel_pairs(part, shape) for part in kernel.named_subkernels().values())


def _seconds_per_pair(dtype: DTypeLike) -> float:
    """Time a small pooled network on one core. Its first call also compiles or loads the engine."""
    network, images = myrtle5(), np.random.default_rng(0).random((32, *_TIMED_SHAPE)).astype(dtype)
    network.tile(images[:1], images[:1])
    start = time.perf_counter()
    network.tile(images, images)
    return (time.perf_counter() - start) / (len(images) ** 2 * _pixel_pairs(network, _TIMED_SHAPE))


def duration_text(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two."""
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 2 * length), ("seconds", 1))
    return f"{float(f'{seconds / length:.2g}'):,.0f} {unit}"


def announce_cost(kernel: Kernel | None, X: Array, n_test: int, dtype: str) -> None:
    """State the time of a costly kernel matrix and its test rows, and name the faster way."""
    entries = len(X) * (len(X) + 1) // 2 + n_test * len(X)
    pairs = 0 if kernel is None else entries * _pixel_pairs(kernel, X.shape[1:])
    if pairs < _PAIRS_WORTH_A_WORD:
        return
    cores = threads.thread_count()
    seconds = pairs * _seconds_per_pair(np.promote_types(X.dtype, np.float32) if dtype == "auto" else dtype) / cores
    console.say(
        f"This exact kernel has {entries:,} entries, which will take about "
        f"{duration_text(seconds)} on {cores} of this machine's cores. "
        "'widekern fit' without --kernel uses the image model, which sketches its convolutions in linear time "
        "(see --effort). In Python, NetworkFeatures does so for this very network."
    )
