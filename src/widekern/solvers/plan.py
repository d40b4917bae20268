"""Choosing a solver, a precision and a block size that fit a memory budget."""

import warnings
from dataclasses import dataclass

import numpy as np

from widekern._types import Array
from widekern.gram.memory import require
from widekern.gram.tiles import Footprint, round_edge
from widekern.gram.triangle import panel_sizes
from widekern.kernels.operations import (
    footprint_of,
)
from widekern.solvers.iterative import LANDMARK_BLOCKS
from widekern.solvers.problem import Problem

SOLVERS = ("auto", "cholesky", "iterative", "low-rank")
DTYPES = ("auto", "float32", "float64")
DIRECT_ROWS = 5000
"""Up to this many rows, a factorisation, and the eigenvectors for leave-one-out, take seconds."""
EXACT_ROWS = 200_000
"""Beyond this many rows, each pass over the whole kernel takes minutes or more."""

_BLOCKWISE = "blockwise"
_LONGEST_BLOCK = 1536
_FEWEST_BLOCKS = 16
_SHORTEST_BLOCK = 16
_LARGE_FLOAT64_BYTES = 8e9  # a triangle beyond this is halved even where it fits, which also halves the time
_VECTORS = 18  # copies of the right-hand sides that the iteration and its refinement hold


@dataclass(frozen=True)
class Plan:
    solver: str
    dtype: str
    edge: int
    """Rows in a block."""
    room: int
    """Bytes for keeping the kernel matrix's lower triangle."""
    grain: int
    """The longest tile to ask the kernel for."""


def is_low_rank(solver: str, n_landmarks: int | str, n: int) -> bool:
    """Whether to approximate. Doing so without being asked warns."""
    if solver == "auto" and n_landmarks != "auto":
        return True
    if solver == "auto" and n > EXACT_ROWS:
        warnings.warn(
            f"with more than {EXACT_ROWS:,} rows the kernel is approximated. Ask for the solver 'low-rank' to accept "
            "that, or 'iterative' to use the whole kernel.",
            UserWarning,
            stacklevel=2,
        )
        return True
    return solver == "low-rank"


def float32_ridge(n: int) -> float:
    """The least relative ridge that stays above the spectrum of float32's rounding errors, for n rows."""
    return 2 * float(np.finfo(np.float32).eps) * n**0.5


def _working_bytes(X: Array, footprint: Footprint, outputs: int, solver: str, dtype: str, edge: int) -> int:
    """Everything but the kept triangle."""
    n, size = len(X), np.dtype(dtype).itemsize
    common = X.nbytes + 8 * _VECTORS * n * outputs + footprint.scratch_bytes(min(edge, footprint.longest_edge), dtype)
    if solver == "cholesky":
        return common + size * (sum(panel_sizes(n, edge)) + edge * n)
    if solver == _BLOCKWISE:
        return common
    landmarks = LANDMARK_BLOCKS * edge
    return common + size * n * (landmarks + edge) + 8 * 2 * landmarks**2


def _fit(X: Array, footprint: Footprint, outputs: int, solver: str, dtype: str, budget: int) -> Plan:
    """The plan with the longest blocks that fit. If even the shortest do not, its room is negative."""
    n = len(X)
    edge = min(_LONGEST_BLOCK, n if solver != "iterative" else max(round_edge(n // _FEWEST_BLOCKS), _SHORTEST_BLOCK))
    while (room := budget - _working_bytes(X, footprint, outputs, solver, dtype, edge)) < 0 and edge > _SHORTEST_BLOCK:
        edge = max(round_edge(edge * 3 // 4), _SHORTEST_BLOCK)
    return Plan(solver, dtype, edge, room, min(edge, footprint.longest_edge))


def choose_plan(problem: Problem, outputs: int, ridge: float, solver: str, dtype: str) -> Plan:
    """Settle "auto" choices with `ridge` relative to the diagonal. Refuses what cannot fit."""
    X, n, budget, footprint = (
        problem.X,
        len(problem.X),
        problem.resources.budget,
        footprint_of(problem.kernel, problem.X),
    )
    precision = "float64" if dtype == "auto" else dtype
    if solver == "auto":
        solver = (
            "cholesky"
            if n <= DIRECT_ROWS and _fit(X, footprint, outputs, "cholesky", precision, budget).room >= 0
            else "iterative"
        )
    plan = _fit(X, footprint, outputs, solver, precision, budget)
    too_large = _is_too_large(problem, plan) if solver == "iterative" else plan.room < 0
    if dtype == "auto" and n > DIRECT_ROWS and ridge >= float32_ridge(n) and too_large:
        plan = _fit(X, footprint, outputs, solver, "float32", budget)
    remedy = "use the iterative solver" if solver == "cholesky" else "use the low-rank solver"
    require(budget - plan.room, budget, f"the {solver} solver for {n:,} rows", remedy)
    return plan


def plan_blocks(problem: Problem, outputs: int, dtype: str) -> Plan:
    """The plan for a learner that needs only the triangle, and whose result float32's rounding does not disturb."""
    X, budget, footprint = problem.X, problem.resources.budget, footprint_of(problem.kernel, problem.X)
    plan = _fit(X, footprint, outputs, _BLOCKWISE, "float64" if dtype == "auto" else dtype, budget)
    if dtype == "auto" and len(X) > DIRECT_ROWS and _is_too_large(problem, plan):
        plan = _fit(X, footprint, outputs, _BLOCKWISE, "float32", budget)
    require(budget - plan.room, budget, f"learning from {len(X):,} rows", "fit fewer rows")
    return plan


def _is_too_large(problem: Problem, plan: Plan) -> bool:
    """Whether a plan's triangle is too large to hold in float64."""
    room = plan.room if problem.resources.client is None else _LARGE_FLOAT64_BYTES  # a cluster has its own memory
    return 8 * sum(panel_sizes(len(problem.X), plan.edge)) > min(room, _LARGE_FLOAT64_BYTES)
