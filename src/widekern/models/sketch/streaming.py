"""Computing features for many examples, a band at a time, on all cores or on a Dask cluster."""

from typing import Protocol, cast

import numpy as np

from widekern._progress import track
from widekern._types import Array
from widekern.gram import memory, threads, tiles
from widekern.gram.jobs import itself
from widekern.gram.resources import Resources
from widekern.gram.sources import Source

_LONGEST_BAND = 256
_BANDS_PER_THREAD = 8  # that are being computed, or are waiting to be collected


class FeatureMap(Protocol):
    """A function from examples to rows of features, which knows how much memory it takes."""

    @property
    def dtype(self) -> np.dtype:
        """The precision in which it works."""

    def work_bytes(self, n: int) -> int:
        """Return the memory that a call with n examples needs."""

    def __call__(self, examples: Array, /) -> Array: ...


class _FeatureTable:
    """Presents features to a job as a matrix between examples and feature numbers, of which tiles are whole rows."""

    def __init__(self, function: FeatureMap) -> None:
        self.function = function

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.function(X)


def stream_features(function: FeatureMap, X: Array, out: Array, resources: Resources) -> None:
    """Write function(X) into `out`, with a work space that fits the resources' budget."""
    width, dtype, thread_count = out.shape[1], function.dtype, threads.thread_count()

    def needed(band: int) -> int:
        rows = band * dtype.itemsize * (X[0].size + _BANDS_PER_THREAD * width)
        return thread_count * (function.work_bytes(band) + rows)

    band = min(_LONGEST_BAND, -(-len(X) // (2 * thread_count)))
    while band > 1 and needed(band) > resources.budget:
        band //= 2
    memory.require(needed(band), resources.budget, "computing features", "use fewer landmarks or smaller examples")
    source, columns = cast(Source, _FeatureTable(function)), np.empty((width, 0), dtype)
    job = resources.job(source, X, columns, dtype, max(width, band))

    def collect(tile: tiles.Tile, features: Array) -> None:
        out[tile] = features

    with track("Features") as update:
        job.map(itself, [(rows, slice(0, width)) for rows in tiles.split(len(X), band)], collect=collect, update=update)
