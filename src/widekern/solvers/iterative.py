"""The iterative solver: landmarks eliminated exactly, then block-SSOR conjugate gradients on the rest.

A kernel matrix has a few huge eigenvalues and a long tail. The first rows, taken as landmarks, account for
the huge ones: with A = [[A11, A12], [A21, A22]], A11 = R R' and E = A21 R'^-1, what is left to solve is the
Schur complement S = A22 - E E', which is never formed. Scaled by the Cholesky factors of its diagonal
blocks, S is I + L + L' with L strictly lower by blocks. Conjugate gradients run on

    (I / omega + L)^-1 S (I / omega + L')^-1,

whose product with a vector is one sweep up the triangle and one down (Eisenstat 1981): the price of an
iteration with no preconditioner at all.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError, get_blas_funcs, solve_triangular

from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.gram.triangle import Triangle
from widekern.solvers.factor import cholesky, inverse_factor, pivot_rounding

LANDMARK_BLOCKS = 2
_OMEGA = 0.6
_LEADING = 128


def row_order(X: Array, edge: int) -> Array:
    """Random landmarks first, then the other rows along a random direction.

    Near-duplicate rows make the smallest eigenvalues. This puts them in one block, which is solved exactly.
    """
    generator = np.random.default_rng(0)
    order = generator.permutation(len(X))
    position = X.reshape(len(X), -1) @ generator.standard_normal(X[0].size, dtype=np.float32)
    rest = order[tiles.split(len(X), edge)[:LANDMARK_BLOCKS][-1].stop :]
    rest[:] = rest[np.argsort(position[rest], kind="stable")]
    return order


class SchurConjugateGradients:
    """Solves (K + diag(shift)) x = y. The rows should be in `row_order`."""

    def __init__(self, gram: Triangle, diagonal: Array, shift: Array) -> None:
        self._gram = gram
        landmarks, self._blocks = gram.blocks[:LANDMARK_BLOCKS], gram.blocks[LANDMARK_BLOCKS:]
        self._m = m = landmarks[-1].stop
        rounding = pivot_rounding(diagonal + shift, gram.dtype)
        with track("Preconditioner") as update:
            corner = np.zeros((m, m))
            for rows in landmarks:
                corner[rows, : rows.stop] = gram.panel(rows, rows.stop)
            corner[np.diag_indices(m)] += shift[:m]
            self._root = cholesky(corner, rounding[:m]).astype(gram.dtype, copy=False)
            self._features: list[Array] = []
            self._whiteners: list[Array] = []
            for rows in self._blocks:
                features = solve_triangular(self._root, gram.panel(rows, m).T, lower=True, check_finite=False).T
                block = _less_square(gram.tile(rows, rows, gram.dtype), features)
                block[np.diag_indices_from(block)] += shift[rows]
                self._features.append(features)
                self._whiteners.append(inverse_factor(cholesky(block, rounding[rows])).astype(gram.dtype, copy=False))
                update(rows.stop / len(shift))

    def _parts(self) -> list[tuple[slice, Array, Array]]:
        return list(zip(self._blocks, self._features, self._whiteners, strict=True))

    def _left_times(self, rows: slice, features: Array, vectors: Array) -> Array:
        """One block's rows of S, left of the diagonal, times `vectors`, whose landmark rows hold E' times the rest."""
        total = np.zeros_like(vectors[rows])

        def multiply(columns: slice) -> Array:
            if columns.start == 0:
                return -(features @ vectors[columns])
            return self._gram.tile(rows, columns, vectors.dtype) @ vectors[columns]

        def add(columns: slice, part: Array) -> None:
            total[...] += part

        threads.run(multiply, [slice(0, self._m), *self._gram.pieces(rows, self._m)], add)
        return total

    def _add_transposed(self, rows: slice, features: Array, part: Array, sums: Array) -> None:
        """Add `part` times one block's rows of K to `sums`; in the landmarks' columns, times its rows of E."""

        def add(columns: slice) -> None:
            sums[:, columns] += part @ (self._gram.tile(rows, columns, part.dtype) if columns.start else features)

        threads.run(add, [slice(0, self._m), *self._gram.pieces(rows, self._m)])

    def _down(self, right: Array) -> Array:
        """(I / omega + L)^-1 right. Vectors have a row for every example, with zeros for the landmarks."""
        out, unscaled = np.zeros_like(right), np.zeros_like(right)
        with threads.team():
            for rows, features, whitener in self._parts():
                out[rows] = _OMEGA * (right[rows] - whitener @ self._left_times(rows, features, unscaled))
                part = out[rows].T @ whitener
                unscaled[rows] = part.T
                unscaled[: self._m] += (part @ features).T
        return out

    def _up(self, right: Array) -> tuple[Array, Array]:
        """(I / omega + L')^-1 right, and the same in the system's own scale."""
        m, out, unscaled = self._m, np.zeros_like(right), np.zeros_like(right)
        sums = np.zeros_like(right.T, order="C")
        with threads.team():
            for rows, features, whitener in reversed(self._parts()):
                out[rows] = _OMEGA * (right[rows] - whitener @ (sums[:, rows].T - features @ sums[:, :m].T))
                part = out[rows].T @ whitener
                unscaled[rows] = part.T
                self._add_transposed(rows, features, part, sums)
        return out, unscaled

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """Iterate until `enough` accepts the estimate of the relative residual."""
        m, dtype = self._m, self._gram.dtype
        head = solve_triangular(self._root, right[:m], lower=True, check_finite=False)
        reduced = np.zeros(right.shape, dtype)
        for rows, features, whitener in self._parts():
            reduced[rows] = whitener @ (right[rows] - features @ head.astype(dtype)).astype(dtype)
        residual = self._down(reduced).astype(np.float64)
        direction, solution = residual.copy(), np.zeros(right.shape)
        squares = _dots(residual, residual)
        start = squares.sum()
        while True:
            lifted, unscaled = self._up(direction.astype(dtype))
            image = lifted + self._down((direction + (1 - 2 / _OMEGA) * lifted).astype(dtype))
            curvature = _dots(direction, image)
            if not np.all(curvature >= 0):
                raise LinAlgError("the matrix is not numerically positive definite")
            length = _ratio(squares, curvature)
            solution += length * unscaled
            residual -= length * image
            previous, squares = squares, _dots(residual, residual)
            direction = residual + _ratio(squares, previous) * direction
            if enough(float(np.sqrt(_ratio(squares.sum(), start)))):
                break
        for rows, features, _ in self._parts():  # in float64: the largest eigenvalues magnify any error here
            head -= features.T @ solution[rows]
        solution[:m] = solve_triangular(self._root, head, lower=True, trans="T", check_finite=False)
        return solution


def _less_square(block: Array, features: Array) -> Array:
    """The lower triangle of block - features features', in float64.

    The first features nearly cancel the block, so only their products need float64.
    """
    leading, rest = features[:, :_LEADING].astype(np.float64), features[:, _LEADING:]
    for part in (leading, rest) if rest.size else (leading,):
        (syrk,) = get_blas_funcs(["syrk"], [part])
        block = block - syrk(1.0, part.T, trans=True).T
    return block


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


def _ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and 0 for an output that is already solved."""
    return top / np.where(bottom > 0, bottom, np.inf)
