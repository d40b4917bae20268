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
from widekern.compute import skinny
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
_OMEGA = 0.6  # the relaxation of the sweeps
_LEADING = 128  # features whose products need float64
_SHARED_ENTRIES = 2**20 + 2**18  # in one thread's share of a product, so that the longest blocks split evenly
_QUADRATURE_RESIDUAL = 5e-3  # the quadrature's error goes as its square


class SchurConjugateGradients:
    """Solves (K + diag(shift)) x = y. The rows should be in `IterativeSolver.row_order`."""

    def __init__(self, gram: Triangle, diagonal: Array, shift: Array) -> None:
        self._gram, self._job = gram, gram.job
        landmarks, self._blocks = gram.blocks[:LANDMARK_BLOCKS], gram.blocks[LANDMARK_BLOCKS:]
        self._n_landmarks = m = landmarks[-1].stop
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
        """List each block's rows, its rows of E, and the inverse Cholesky factor of its diagonal block of S."""
        return list(zip(self._blocks, self._features, self._whiteners, strict=True))

    def _times(self, matrix: Array, vectors: Array) -> Array:
        """Compute matrix @ vectors on the threads that share a sweep."""
        parts: list[Array] = []
        self._job.run(
            lambda band: skinny.times(matrix[band], vectors), _shares(matrix), lambda _, part: parts.append(part)
        )
        return np.concatenate(parts)

    def _transposed_times(self, matrix: Array, vectors: Array) -> Array:
        """Compute matrix' @ vectors on the threads that share a sweep."""
        parts: list[Array] = []

        def multiply(band: slice) -> Array:
            return skinny.times_from_left(matrix[band], vectors[band].T)

        self._job.run(multiply, _shares(matrix), lambda _, part: parts.append(part))
        return sum(parts[1:], parts[0]).T

    def _sweep_down(self, right: Array) -> Array:
        """Solve with I / omega + L. Vectors have a row for every example, with zeros for the landmarks."""
        m = self._n_landmarks
        out = np.zeros_like(right)
        unscaled = np.zeros_like(right)  # the landmarks' rows gather E' times the others
        with threads.team():
            for rows, features, whitener in self._parts():
                left = self._gram.left_times(rows, m, unscaled) - self._times(features, unscaled[:m])
                out[rows] = _OMEGA * (right[rows] - self._times(whitener, left))
                unscaled[rows] = self._transposed_times(whitener, out[rows])
                unscaled[:m] += self._transposed_times(features, unscaled[rows])
        return out

    def _sweep_up(self, right: Array) -> tuple[Array, Array]:
        """Solve with I / omega + L'. Return the solution, and the same vector in the system's own scale."""
        m = self._n_landmarks
        out, unscaled = np.zeros_like(right), np.zeros_like(right)
        sums = np.zeros_like(right.T, order="C")
        with threads.team():
            for rows, features, whitener in reversed(self._parts()):
                below = sums[:, rows].T - self._times(features, sums[:, :m].T)
                out[rows] = _OMEGA * (right[rows] - self._times(whitener, below))
                unscaled[rows] = self._transposed_times(whitener, out[rows])
                sums[:, :m] += self._transposed_times(features, unscaled[rows]).T
                self._gram.add_from_left(rows, m, unscaled[rows].T, sums)
        return out, unscaled

    def _apply(self, direction: Array) -> tuple[Array, Array]:
        """Return the preconditioned matrix times a direction, and that direction in the system's own scale."""
        lifted, unscaled = self._sweep_up(direction.astype(self._gram.dtype))
        remainder = (direction + (1 - 2 / _OMEGA) * lifted).astype(self._gram.dtype)
        return lifted + self._sweep_down(remainder), unscaled

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """Iterate until `enough` accepts the estimate of the relative residual."""
        m, dtype = self._n_landmarks, self._gram.dtype
        right = self._job.put(right)
        head = solve_lower(self._root, right[:m])
        reduced, solution = np.zeros_like(right, dtype), np.zeros_like(right)
        with threads.team():
            for rows, features, whitener in self._parts():
                left_over = right[rows] - self._times(features, head.astype(dtype))
                reduced[rows] = self._times(whitener, left_over.astype(dtype))
        for step in krylov.steps(self._apply, self._sweep_down(reduced).astype(np.float64)):
            solution += step.move
            if enough(step.estimate):
                break

        def landmarks_share(part: tuple[slice, Array, Array]) -> Array:
            """Return one block's term of E' x, in float64: the largest eigenvalues magnify any error here."""
            rows, features, _ = part
            share = np.zeros_like(head)
            for band in tiles.bands(features):
                share += features[band].astype(np.float64, copy=False).T @ solution[rows][band]
            return share

        def subtract(part: tuple[slice, Array, Array], share: Array) -> None:
            head[...] -= share

        self._job.run(landmarks_share, self._parts(), subtract)
        solution[:m] = solve_lower(self._root, head, "T")
        return self._job.get(solution)

    def logdet(self) -> tuple[float, float]:
        """Estimate the log determinant, and return it with its standard error.

        The landmarks, the diagonal blocks and the sweeps have determinants that are known. What is left is that of the
        preconditioned matrix, whose logarithm's trace is the mean of z' log(A) z over random signs z.
        """
        rest = self._gram.blocks[-1].stop - self._n_landmarks
        known = log_determinant(self._root) - sum(map(log_determinant, self._whiteners)) - 2 * rest * math.log(_OMEGA)
        if not rest:
            return known, 0.0
        signs = np.zeros((self._n_landmarks + rest, _PROBES))
        signs[self._n_landmarks :] = np.random.default_rng(0).choice([-1.0, 1.0], (rest, _PROBES))
        coefficients = []
        for step in islice(krylov.steps(self._apply, self._job.put(signs)), _MOST_PROBE_STEPS):
            coefficients.append((self._job.get(step.length), self._job.get(step.turn)))
            if step.estimate < _QUADRATURE_RESIDUAL:
                break
        traces = [rest * krylov.log_quadrature(*column) for column in np.array(coefficients).transpose(2, 1, 0)]
        return known + float(np.mean(traces)), float(np.std(traces, ddof=1)) / math.sqrt(_PROBES)


def _shares(matrix: Array) -> list[slice]:
    """Cut a matrix's rows into bands for the threads to share. A GPU takes them all at once."""
    length = max(_SHARED_ENTRIES // matrix.shape[1], 1) if isinstance(matrix, np.ndarray) else len(matrix)
    return tiles.split(len(matrix), tiles.round_edge(length))


def _less_square(block: Array, features: Array) -> Array:
    """Return the lower triangle of block - features features', in float64.

    The first features nearly cancel the block, so only their products need float64.
    """
    leading, rest = features[:, :_LEADING].astype(np.float64), features[:, _LEADING:]
    remainder = block - square(leading)
    if rest.size:
        remainder -= square(rest)
    return remainder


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
