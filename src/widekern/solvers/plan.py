"""Choosing a precision and a block size at which the kernel matrix fits a memory budget."""

from dataclasses import dataclass

import numpy as np

from widekern.gram.memory import require
from widekern.gram.tiles import round_edge
from widekern.gram.triangle import panel_sizes
from widekern.kernels.operations import footprint_of
from widekern.solvers.problem import Problem

DTYPES = ("auto", "float32", "float64")
DIRECT_ROWS = 5000
"""Up to this many rows, a factorisation, and the eigenvectors for leave-one-out, take seconds."""
LONGEST_BLOCK, SHORTEST_BLOCK = 1536, 16

_LARGE_FLOAT64_BYTES = 8e9  # a triangle beyond this is halved even where it fits, which also halves the time
_VECTORS = 18  # copies of the right-hand sides that the iteration and its refinement hold


def float32_ridge(n: int) -> float:
    """Return the least relative ridge that stays above the spectrum of float32's rounding errors, for n rows."""
    return 2 * float(np.finfo(np.float32).eps) * n**0.5


@dataclass(frozen=True)
class Plan:
    """How the lower triangle of a kernel matrix is cut up and held."""

    dtype: str
    edge: int
    """The number of rows in a block."""
    room: int
    """The bytes that are left for keeping the triangle. If the method's own arrays do not fit, this is negative."""
    grain: int
    """The longest tile to ask the kernel for."""


class Planner:
    """Plans for a method that reads the triangle a block at a time. A subclass adds the needs of its own method."""

    remedy = "fit fewer rows"
    """What the user can do when the job does not fit."""

    def longest_block(self, n: int) -> int:
        """Return the number of rows in a block when memory is plentiful."""
        return min(LONGEST_BLOCK, n)

    def own_bytes(self, n: int, edge: int, itemsize: int) -> int:
        """Return the memory that the method needs beside the triangle, with blocks of `edge` rows."""
        return 0

    def wants_float32(self, problem: Problem, plan: Plan) -> bool:
        """Tell whether a plan in float64 is so large that float32 is worth its rounding errors."""
        room = plan.room if problem.resources.client is None else _LARGE_FLOAT64_BYTES  # a cluster has its own memory
        return 8 * sum(panel_sizes(len(problem.X), plan.edge)) > min(room, _LARGE_FLOAT64_BYTES)

    def plan(self, problem: Problem, n_outputs: int, dtype: str, job: str) -> Plan:
        """Settle a `dtype` of "auto" and choose the blocks. If nothing fits, refuse with `job` as the subject."""
        plan = self._fitting_plan(problem, n_outputs, "float64" if dtype == "auto" else dtype)
        if dtype == "auto" and len(problem.X) > DIRECT_ROWS and self.wants_float32(problem, plan):
            plan = self._fitting_plan(problem, n_outputs, "float32")
        budget = problem.resources.budget
        require(budget - plan.room, budget, job, self.remedy)
        return plan

    def _fitting_plan(self, problem: Problem, n_outputs: int, dtype: str) -> Plan:
        """Return the plan with the longest blocks that fit, or else the one with the shortest blocks."""
        n, footprint = len(problem.X), footprint_of(problem.kernel, problem.X)
        available = problem.resources.budget - problem.X.nbytes - 8 * _VECTORS * n * n_outputs
        edge = self.longest_block(n)
        while True:
            grain = min(edge, footprint.longest_edge)
            room = available - footprint.scratch_bytes(grain, dtype) - self.own_bytes(n, edge, np.dtype(dtype).itemsize)
            if room >= 0 or edge <= SHORTEST_BLOCK:
                return Plan(dtype, edge, room, grain)
            edge = max(round_edge(edge * 3 // 4), SHORTEST_BLOCK)
