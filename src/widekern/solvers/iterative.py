"""The iterative solver: landmarks eliminated exactly, then block-SSOR conjugate gradients on the rest.

A kernel matrix has a few huge eigenvalues and a long tail. The first rows, taken as landmarks, account for
the huge ones: with A = [[A11, A12], [A21, A22]], A11 = R R' and E = A21 R'^-1, what is left to solve is the
Schur complement S = A22 - E E', which is never formed. Scaled by the Cholesky factors of its diagonal
blocks, S is I + L + L' with L strictly lower by blocks. Conjugate gradients run on

    (I / omega + L)^-1 S (I / omega + L')^-1,

whose product with a vector is one sweep up the triangle and one down (Eisenstat 1981): the price of an
iteration with no preconditioner at all.
"""

import math
from collections.abc import Callable
from itertools import islice

import numpy as np

from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.triangle import Triangle
from widekern.solvers import krylov
from widekern.solvers.factor import (
    add_to_diagonal,
    cholesky,
    inverse_factor,
    log_determinant,
    pivot_rounding,
    solve_lower,
    square,
)
from widekern.solvers.low_rank import LowRankSolver
from widekern.solvers.plan import LONGEST_BLOCK, SHORTEST_BLOCK
from widekern.solvers.system import TriangleSolver

LANDMARK_BLOCKS = 2
_FEWEST_BLOCKS = 16
_PROBES, _MOST_PROBE_STEPS = 12, 500  # random vectors for the log determinant, and iterations on them
_OMEGA = 0.6
_LEADING = 128
_SHARED_ENTRIES = 2**21
_QUADRATURE_RESIDUAL = 5e-3  # the quadrature's error goes as its square


class SchurConjugateGradients:
    """Solves (K + diag(shift)) x = y. The rows should be in `IterativeSolver.row_order`."""

    def __init__(self, gram: Triangle, diagonal: Array, shift: Array) -> None:
        self._gram, self._job = gram, gram.job
        landmarks, self._blocks = gram.blocks[:LANDMARK_BLOCKS], gram.blocks[LANDMARK_BLOCKS:]
        self._m = m = landmarks[-1].stop
        rounding, shift = pivot_rounding(diagonal + shift, gram.dtype), gram.job.put(shift)
        with track("Preconditioner") as update:
            corner = gram.job.put(np.zeros((m, m)))
            for rows in landmarks:
                corner[rows, : rows.stop] = gram.panel(rows, rows.stop)
            add_to_diagonal(corner, shift[:m])
            self._root = cholesky(corner, rounding[:m]).astype(gram.dtype, copy=False)
            del corner
            self._features: list[Array] = []
            self._whiteners: list[Array] = []
            for rows in self._blocks:
                features = solve_lower(self._root, gram.panel(rows, m).T).T
                block = _less_square(gram.diagonal_block(rows), features)
                add_to_diagonal(block, shift[rows])
                self._features.append(features)
                self._whiteners.append(inverse_factor(cholesky(block, rounding[rows])).astype(gram.dtype, copy=False))
                update(rows.stop / len(shift))

    def _parts(self) -> list[tuple[slice, Array, Array]]:
        return list(zip(self._blocks, self._features, self._whiteners, strict=True))

    def _times(self, matrix: Array, vectors: Array) -> Array:
        """matrix @ vectors, on the threads that share a sweep."""
        parts: list[Array] = []
        bands = tiles.split(len(matrix), max(_SHARED_ENTRIES // matrix.shape[1], 1))
        self._job.run(lambda band: matrix[band] @ vectors, bands, lambda band, part: parts.append(part))
        return np.concatenate(parts)

    def _down(self, right: Array) -> Array:
        """(I / omega + L)^-1 right. Vectors have a row for every example, with zeros for the landmarks."""
        m, out, unscaled = self._m, np.zeros_like(right), np.zeros_like(right)
        with threads.team():
            for rows, features, whitener in self._parts():  # the landmarks' rows gather E' times the others
                left = self._gram.left_times(rows, m, unscaled) - self._times(features, unscaled[:m])
                out[rows] = _OMEGA * (right[rows] - whitener @ left)
                part = out[rows].T @ whitener
                unscaled[rows] = part.T
                unscaled[:m] += (part @ features).T
        return out

    def _up(self, right: Array) -> tuple[Array, Array]:
        """(I / omega + L')^-1 right, and the same in the system's own scale."""
        m, out, unscaled = self._m, np.zeros_like(right), np.zeros_like(right)
        sums = np.zeros_like(right.T, order="C")
        with threads.team():
            for rows, features, whitener in reversed(self._parts()):
                below = sums[:, rows].T - self._times(features, sums[:, :m].T)
                out[rows] = _OMEGA * (right[rows] - whitener @ below)
                part = out[rows].T @ whitener
                unscaled[rows] = part.T
                sums[:, :m] += part @ features
                self._gram.add_from_left(rows, m, part, sums)
        return out, unscaled

    def _apply(self, direction: Array) -> tuple[Array, Array]:
        lifted, unscaled = self._up(direction.astype(self._gram.dtype))
        return lifted + self._down((direction + (1 - 2 / _OMEGA) * lifted).astype(self._gram.dtype)), unscaled

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """Iterate until `enough` accepts the estimate of the relative residual."""
        m, dtype, right = self._m, self._gram.dtype, self._job.put(right)
        head = solve_lower(self._root, right[:m])
        reduced, solution = np.zeros_like(right, dtype), np.zeros_like(right)
        for rows, features, whitener in self._parts():
            reduced[rows] = whitener @ (right[rows] - features @ head.astype(dtype)).astype(dtype)
        for step in krylov.steps(self._apply, self._down(reduced).astype(np.float64)):
            solution += step.move
            if enough(step.estimate):
                break
        for rows, features, _ in self._parts():  # in float64: the largest eigenvalues magnify any error here
            head -= features.T @ solution[rows]
        solution[:m] = solve_lower(self._root, head, "T")
        return self._job.get(solution)

    def logdet(self) -> tuple[float, float]:
        """An estimate, and its standard error.

        The landmarks, the diagonal blocks and the sweeps have determinants that are known. What is left is that of the
        preconditioned matrix, whose logarithm's trace is the mean of z' log(A) z over random signs z.
        """
        rest = self._gram.blocks[-1].stop - self._m
        known = log_determinant(self._root) - sum(map(log_determinant, self._whiteners)) - 2 * rest * math.log(_OMEGA)
        if not rest:
            return known, 0.0
        signs = np.zeros((self._m + rest, _PROBES))
        signs[self._m :] = np.random.default_rng(0).choice([-1.0, 1.0], (rest, _PROBES))
        coefficients = []
        for step in islice(krylov.steps(self._apply, self._job.put(signs)), _MOST_PROBE_STEPS):
            coefficients.append((self._job.get(step.length), self._job.get(step.turn)))
            if step.estimate < _QUADRATURE_RESIDUAL:
                break
        traces = [rest * krylov.log_quadrature(*column) for column in np.array(coefficients).transpose(2, 1, 0)]
        return known + float(np.mean(traces)), float(np.std(traces, ddof=1)) / math.sqrt(_PROBES)


def _less_square(block: Array, features: Array) -> Array:
    """The lower triangle of block - features features', in float64.

    The first features nearly cancel the block, so only their products need float64.
    """
    leading, rest = features[:, :_LEADING].astype(np.float64), features[:, _LEADING:]
    for part in (leading, rest) if rest.size else (leading,):
        block = block - square(part)
    return block


class IterativeSolver(TriangleSolver):
    """Iterates on the whole kernel matrix, which may be kept in memory, kept on disk or computed again at each pass."""

    name = "iterative"
    direct = False
    remedy = f"use the {LowRankSolver.name} solver"

    def longest_block(self, n: int) -> int:
        """Return a length that leaves most blocks to the iteration."""
        return min(LONGEST_BLOCK, max(tiles.round_edge(n // _FEWEST_BLOCKS), SHORTEST_BLOCK))

    def own_bytes(self, n: int, edge: int, itemsize: int) -> int:
        """Return the size of the preconditioner."""
        landmarks = LANDMARK_BLOCKS * edge
        return itemsize * n * (landmarks + edge) + 8 * 2 * landmarks**2

    def row_order(self, examples: Array, edge: int) -> Array:
        """Put random landmarks first, and then the other rows as they lie along a random direction.

        Rows that are nearly copies make the smallest eigenvalues. This puts them in one block, which is solved exactly.
        """
        n, generator = len(examples), np.random.default_rng(0)
        order = generator.permutation(n)
        position = examples.reshape(n, -1) @ generator.standard_normal(examples[0].size, dtype=np.float32)
        rest = order[tiles.split(n, edge)[:LANDMARK_BLOCKS][-1].stop :]
        rest[:] = rest[np.argsort(position[rest], kind="stable")]
        return order

    def method(self, gram: Triangle, diagonal: Array, shift: Array) -> SchurConjugateGradients:
        """Precondition the shifted triangle."""
        return SchurConjugateGradients(gram, diagonal, shift)
