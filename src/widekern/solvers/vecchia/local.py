"""Solving small blocks of rows: by the compiled loop if the kernel is a sum of radial profiles, and else one by one."""

from collections.abc import Collection
from typing import Any

import numpy as np

from widekern._types import Array
from widekern.compute import blocks
from widekern.compute.blocks import DIFFERENTIATE, GRAIN, LANES, SOLVE, Solved
from widekern.kernels import Gradient, Kernel
from widekern.kernels.gradients import Wanted, tile_gradient
from widekern.kernels.operations import kernel_tile
from widekern.kernels.radial_terms import RadialTerms
from widekern.solvers.factor import add_to_diagonal, cholesky, inverse_factor, pivot_rounding, solve_lower

NO_DATA = 1e60
"""The noise variance of an absent slot, which so tells nothing about the others."""
LARGEST_COMPILED = 256
"""Sixteen larger blocks are too large for the cache, and LAPACK is then the faster."""


def table_of(X: Array, noise: Array, columns: Array) -> Array:
    """Put each row's inputs, noise variance and values side by side. A last row stands for the absent slots."""
    table = np.zeros((len(X) + 1, X.shape[1] + 1 + columns.shape[1]))
    table[:-1, : X.shape[1]], table[:-1, X.shape[1]], table[:-1, X.shape[1] + 1 :] = X, noise, columns
    table[-1, : X.shape[1]], table[-1, X.shape[1]] = X[0], NO_DATA
    return table


def covariance_factor(kernel: Kernel, X: Array, noise: Array) -> Array:
    """Return the Cholesky factor of the kernel's matrix on these rows, with their noise."""
    matrix = kernel_tile(kernel, X, X)
    add_to_diagonal(matrix, noise)
    return cholesky(matrix, pivot_rounding(np.diagonal(matrix), matrix.dtype))


def solve_blocks(
    kernel: Kernel, d: int, m: int, stage: int, count: float, names: Collection[str] | None, table: Array
) -> tuple[Solved, dict[str, Any]]:
    """Condition each block's targets on its first `m` slots and on each other, as `compute.blocks.solve` does.

    The first `d` fields are the inputs. The second result holds the log density's derivatives by the hyperparameters.
    """
    size, terms = table.shape[1], RadialTerms.of(kernel, d)
    if terms is None or size > LARGEST_COMPILED or m % GRAIN or size % GRAIN or len(table) < LANES // 8:
        return _one_by_one(kernel, d, m, stage, count, names, table)
    table = terms.with_coordinates(table)
    solved, *slopes = blocks.solve(table, m, terms.profiles, stage, count)
    return solved, terms.gradient(*slopes) if stage == DIFFERENTIATE else {}


def _one_by_one(
    kernel: Kernel, d: int, m: int, stage: int, count: float, names: Collection[str] | None, table: Array
) -> tuple[Solved, dict[str, Any]]:
    """Solve the blocks through the kernel's own tiles and gradients."""
    n_blocks, size, c = *table.shape[:2], table.shape[2] - d - 1
    out = Solved(np.empty((n_blocks, size - m, c)), np.empty((n_blocks, size - m)), np.empty((n_blocks, size, 2 + c)))
    gradient, wanted = Gradient(), Wanted(None if names is None else frozenset(names))
    for block, errors, variances, sums in zip(table, *out, strict=True):
        X = np.ascontiguousarray(block[:, :d])
        lower = covariance_factor(kernel, X, block[:, d])
        whitened, pivots = solve_lower(lower, block[:, d + 1 :]), np.diagonal(lower)[m:]
        errors[...], variances[...] = whitened[m:] * pivots[:, None], pivots**2
        if stage < SOLVE:
            continue
        inverse = inverse_factor(lower)
        of_targets, of_neighbours = inverse[m:].T, inverse[:m].T @ whitened[:m]
        added = of_targets @ whitened[m:]
        mixed = added @ (of_neighbours + added / 2).T
        weights = (mixed + mixed.T - count * of_targets @ of_targets.T) / 2
        sums[:, 0], sums[:, 1], sums[:, 2:] = np.diagonal(weights), np.sum(of_targets**2, axis=1), added
        if stage == DIFFERENTIATE and (names is None or names):
            gradient.add(tile_gradient(kernel, X, X, weights, wanted).parameters)
    return out, gradient.parameters
