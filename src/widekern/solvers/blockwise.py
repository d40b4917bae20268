"""Learners that update a block of examples at a time, with every example's scores kept current."""

from collections.abc import Callable

import numpy as np

from widekern._types import Array
from widekern.gram import threads
from widekern.gram.triangle import Triangle
from widekern.kernels import Kernel
from widekern.solvers.plan import plan_blocks

_SPARSE = 0.04  # share of a block's rows below which gathering them beats reading the whole tile

BlockUpdate = Callable[[slice, Array, Array, Array], None]
"""update(rows, their Gram block, their scores indexed [class, example], their coefficients) changes the last two."""


class Blockwise:
    """Holds coefficients and scores = K coefficients + `start`, each with a row per example and a column per class."""

    def __init__(self, kernel: Kernel, X: Array, start: Array, dtype: str, budget: int) -> None:
        plan = plan_blocks(kernel, X, start.shape[1], dtype, budget)
        self.diagonal = kernel._checked_diag(X, plan.dtype).astype(np.float64)
        self.dtype, self.scores, self.coefficients = plan.dtype, start, np.zeros_like(start)
        self._gram = Triangle(kernel._fill, X, plan.dtype, plan.edge, plan.room, plan.grain)

    def sweep(self, update: BlockUpdate, random: np.random.RandomState | None) -> None:
        """Visit each block once, in random order if there is a generator."""
        blocks = self._gram.blocks
        with threads.team():
            for index in range(len(blocks)) if random is None else random.permutation(len(blocks)):
                rows = blocks[index]
                scores, before = self.scores[rows].T.copy(), self.coefficients[rows].copy()
                update(rows, self._gram.tile(rows, rows, self.dtype), scores, self.coefficients[rows])
                self.scores[rows] = scores.T
                self._spread(rows, (self.coefficients[rows] - before).astype(self.dtype))

    def _spread(self, rows: slice, change: Array) -> None:
        """Add the effect of one block's change to all other blocks' scores."""
        moved = np.flatnonzero(change.any(axis=1))
        chosen = moved if len(moved) < _SPARSE * len(change) else slice(None)

        def add(others: slice) -> None:
            if others.start < rows.start:
                self.scores[others] += (change[chosen].T @ self._gram.tile(rows, others, self.dtype)[chosen]).T
            else:
                self.scores[others] += self._gram.tile(others, rows, self.dtype)[:, chosen] @ change[chosen]

        if len(moved):
            threads.run(add, [block for block in self._gram.blocks if block != rows])
