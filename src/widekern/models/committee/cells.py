"""Overlapping cells, in each of which a large table is solved exactly.

A tree cuts the rows across their longest direction until the cores are small. A cell is one core and the rows nearest
to its walls, so a row that is predicted there has neighbours on every side. Each member cuts in its own features, so
the small steps between one member's cells are blurred by the others.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widekern._types import Array
from widekern.gram import tiles

_CORE_SHARE = 0.4
_WHOLE_UP_TO = 1.75  # cells' rows; one solve of such a table is no dearer than those of its cells
_SAMPLE_ROWS, _POWER_STEPS = 1000, 8
_NUMBERS_AT_A_TIME = 2**20


def largest_solve(n_rows: int, cell_rows: int) -> int:
    """Return the number of rows that are factorised together."""
    return n_rows if n_rows <= _WHOLE_UP_TO * cell_rows else cell_rows


def _longest_direction(rows: Array) -> Array:
    sample = rows[:: max(len(rows) // _SAMPLE_ROWS, 1)].astype(float)
    sample -= sample.mean(axis=0)
    direction = sample.var(axis=0) + 1e-30
    for _ in range(_POWER_STEPS):
        direction = sample.T @ (sample @ direction) + 1e-30 * direction
        direction /= np.abs(direction).max()
    return np.asarray(direction / np.linalg.norm(direction))


@dataclass
class Cells:
    """The cuts of a tree, and the training rows of each cell."""

    directions: Array
    thresholds: Array
    sides: Array
    """Indexed [cell, cut]: 1 if the cell's core lies above the cut, -1 if below, and 0 if the cut is elsewhere."""
    rows: Array
    """Indexed [cell, row]. A cell's core comes last."""
    core_sizes: Array

    @classmethod
    def of(cls, mapped: Array, cell_rows: int) -> Cells:
        """Divide the training rows."""
        size = largest_solve(len(mapped), cell_rows)
        count = 1 if size == len(mapped) else int(np.ceil(len(mapped) / (_CORE_SHARE * size)))
        directions, thresholds = np.zeros((count - 1, mapped.shape[1]), np.float32), np.zeros(count - 1, np.float32)
        cells = cls(
            directions, thresholds, np.zeros((count, count - 1)), np.empty((count, size), int), np.empty(count, int)
        )
        cells._divide(mapped, np.arange(len(mapped)), slice(0, count), np.zeros(len(mapped), np.float32))
        return cells

    def _divide(self, mapped: Array, core: Array, cells: slice, outside: Array) -> None:
        """Share rows among a range of the cells. `outside` is each row's squared distance beyond the walls so far."""
        if cells.stop - cells.start == 1:
            outside[core] = -1
            self.rows[cells] = np.argsort(outside, kind="stable")[: self.rows.shape[1]][::-1]
            self.core_sizes[cells] = len(core)
            return
        middle = (cells.start + cells.stop) // 2
        cut, below, above = middle - 1, slice(cells.start, middle), slice(middle, cells.stop)
        self.directions[cut] = _longest_direction(mapped[core])
        heights = mapped @ self.directions[cut]
        core = core[np.argsort(heights[core], kind="stable")]
        n_below = len(core) * (middle - cells.start) // (cells.stop - cells.start)
        self.thresholds[cut] = heights[core[n_below - 1 : n_below + 1]].mean()
        self.sides[below, cut], self.sides[above, cut] = -1, 1
        heights -= self.thresholds[cut]
        self._divide(mapped, np.sort(core[:n_below]), below, outside + np.maximum(heights, 0) ** 2)
        self._divide(mapped, np.sort(core[n_below:]), above, outside + np.minimum(heights, 0) ** 2)

    def homes(self, mapped: Array) -> Array:
        """Return the cell in whose core each new row lies."""
        found, depths = np.empty(len(mapped), int), np.abs(self.sides).sum(axis=1)
        for band in tiles.split_rows(len(mapped), len(self.sides), _NUMBERS_AT_A_TIME):
            sides = np.where(mapped[band] @ self.directions.T > self.thresholds, 1.0, -1.0)
            found[band] = np.argmax(sides @ self.sides.T - depths, axis=1)
        return found
