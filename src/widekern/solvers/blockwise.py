"""Learners that update a block of examples at a time, with every example's scores kept current."""

from collections.abc import Callable

import numpy as np

from widekern._types import Array
from widekern.gram import threads
from widekern.gram.triangle import Triangle
from widekern.kernels.operations import checked_diag
from widekern.solvers.plan import Planner
from widekern.solvers.problem import Problem

_SPARSE = 0.04  # share of a block's rows below which gathering them beats reading the whole tile

BlockUpdate = Callable[[slice, Array, Array, Array], None]
"""update(rows, their Gram block, their scores indexed [class, example], their coefficients) changes the last two."""


class Blockwise:
    """Holds coefficients and scores = K coefficients + `start`, each with a row per example and a column per class."""

    def __init__(self, problem: Problem, start: Array, dtype: str) -> None:
        plan = Planner().plan(problem, start.shape[1], dtype, f"learning from {len(start):,} rows")
        self.diagonal = checked_diag(problem.kernel, problem.X, plan.dtype).astype(np.float64)
        self.dtype = plan.dtype
        self.scores = start
        self.coefficients = np.zeros_like(start)
        job = problem.resources.job(problem.kernel, problem.X, None, plan.dtype, plan.grain)
        self._gram = Triangle(job, plan.edge, plan.room)

    def sweep(self, update: BlockUpdate, random: np.random.RandomState | None) -> None:
        """Visit each block once, in random order if there is a generator."""
        gram = self._gram
        with threads.team():
            for index in range(len(gram.blocks)) if random is None else random.permutation(len(gram.blocks)):
                rows = gram.blocks[index]
                scores, before = self.scores[rows].T.copy(), self.coefficients[rows].copy()
                update(rows, gram.job.get(gram.diagonal_block(rows)), scores, self.coefficients[rows])
                self.scores[rows] = scores.T
                change = (self.coefficients[rows] - before).astype(self.dtype)
                if len(moved := np.flatnonzero(change.any(axis=1))):
                    chosen = moved if len(moved) < _SPARSE * len(change) else slice(None)
                    gram.spread(rows, chosen, change[chosen], self.scores)
