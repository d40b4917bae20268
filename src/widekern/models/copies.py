"""Finding rows that were entered more than once.

A copy of a row predicts that row perfectly, so it fools any estimate of the noise that leaves one row out.
"""

from dataclasses import dataclass

import numpy as np

from widekern._types import Array
from widekern.gram import tiles

_ENTRIES_AT_A_TIME = 2**15
_CHANCE_SHARE = 0.1  # of the pairs of equal rows; columns that depend on each other coincide more often than counted


@dataclass(frozen=True)
class Copies:
    """Rows in groups of exact copies. The groups are in the order of their first rows."""

    first: Array
    """The position of each group's first row."""
    group: Array
    """The group of each row."""

    @classmethod
    def from_groups(cls, group: Array) -> "Copies":
        """Rebuild the groups from the group of each row."""
        return cls(*np.unique(group, return_index=True, return_inverse=True)[1:])

    @property
    def count(self) -> int:
        """The number of rows that repeat an earlier one."""
        return len(self.group) - len(self.first)

    def totals(self, weights: Array | None = None) -> Array:
        """Return the total weight of each group, which by default is the number of its rows."""
        return np.bincount(self.group, weights, len(self.first))


def find_copies(*arrays: Array) -> Copies:
    """Group the rows that are equal in every one of these numeric arrays, such as X and y.

    NaN equals NaN here. The arrays are read a band at a time and never copied whole, so they may be mapped files.
    """
    n = len(arrays[0])
    generator, hashes = np.random.default_rng(0), np.zeros(n, np.uint64)
    for array in arrays:
        factors = generator.integers(2**64, size=2 * array[0].size, dtype=np.uint64)
        for band in _bands(n, array):
            words = _words(array[band])
            hashes[band] += np.einsum("ij,j->i", words, factors[: words.shape[1]])
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    leader = first[group]
    suspects = np.flatnonzero(leader != np.arange(n))
    for array in arrays:  # equal hashes are only nearly a proof
        for band in _bands(len(suspects), array):
            rows = suspects[band]
            differs = rows[np.any(_words(array[rows]) != _words(array[leader[rows]]), axis=1)]
            leader[differs] = differs
    first, group = np.unique(leader, return_inverse=True)
    return Copies(first, group)


def are_coincidences(copies: Copies, counts: Array, *arrays: Array) -> bool:
    """Tell whether equal rows are separate observations, as they often are when every column has only a few values.

    It compares the number of pairs of equal rows with the number to expect if the columns were independent. One
    continuous column rules out chance. `counts` holds the number of observations in each group.
    """
    groups = np.flatnonzero(counts)
    rows, counts = copies.first[groups], counts[groups]
    total, squares = counts.sum(), np.sum(counts**2)
    equal_pairs, different_pairs = squares - total, total**2 - squares
    if equal_pairs <= 0 or different_pairs <= 0:
        return False
    expected_pairs = total * (total - 1)
    for array in arrays:
        for place in np.ndindex(array.shape[1:]):
            by_value = np.bincount(np.unique(array[rows, *place], return_inverse=True)[1], counts)
            expected_pairs *= (np.sum(by_value**2) - squares) / different_pairs
            if expected_pairs < _CHANCE_SHARE * equal_pairs:
                return False
    return True


def _bands(n: int, array: Array) -> list[slice]:
    return tiles.split_rows(n, array[0].size, _ENTRIES_AT_A_TIME) if n else []


def _words(rows: Array) -> Array:
    """Return the bits of each row as 32-bit words, with one spelling for zero and one for NaN."""
    values = np.array(rows, np.result_type(rows, np.float32), order="C").reshape(len(rows), -1)
    values += 0.0
    values[np.isnan(values)] = np.nan
    return values.view(np.uint32)
