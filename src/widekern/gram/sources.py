"""What this package needs of a kernel, and how much memory a kernel's tiles take."""

from functools import singledispatch
from typing import Protocol

from widekern._types import Array
from widekern.gram.tiles import Footprint


class Source(Protocol):
    """A kernel, as far as computing its matrix goes."""

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        """Write the kernel between the rows of X and those of Y into `out`."""

    def unchecked_diag(self, X: Array) -> Array:
        """Return k(x, x) for each row of X."""


@singledispatch
def footprint_of(kernel: Source, X: Array) -> Footprint:
    """Return the memory that one thread needs to compute a tile of this kernel on rows like these.

    A kernel is taken to hold a few copies of its inputs, unless its class registers another estimate.
    """
    return Footprint.of_rows(X)
