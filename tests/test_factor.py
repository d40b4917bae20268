"""Factorisations of matrices that are too large for one call to BLAS or LAPACK."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.linalg import LinAlgError

from helpers import assert_near
from widekern.compute import lapack
from widekern.solvers import factor


@pytest.fixture
def small_blocks(monkeypatch):
    """Lower the limit to 40 rows, and fail any routine that is given more."""
    monkeypatch.setattr(factor, "LARGEST_CALL", 40)
    monkeypatch.setattr(factor, "_BLOCK", 23)

    def guarded(lookup):
        def find(names, arrays):
            assert len(arrays[0]) <= 40
            return lookup(names, arrays)

        return find

    def guarded_triangle(name, matrix):
        assert len(matrix) <= 40
        return lapack.on_lower_triangle(name, matrix)

    monkeypatch.setattr(factor, "get_blas_funcs", guarded(factor.get_blas_funcs))
    monkeypatch.setattr(factor, "on_lower_triangle", guarded_triangle)


def positive_definite(n, rng):
    rows = rng.standard_normal((n, 2 * n))
    return rows @ rows.T / n


@pytest.mark.parametrize("n", [40, 41, 150])
def test_blocked_factors_and_inverses_equal_numpys(n, dtype, small_blocks, rng):
    matrix, tolerance = positive_definite(n, rng), 200 * np.finfo(dtype).eps
    lower = factor.cholesky(np.where(np.tri(n, dtype=bool), matrix, np.nan).astype(dtype))
    assert_near(lower, np.linalg.cholesky(matrix), tolerance)
    assert_near(factor.inverse_factor(lower.copy()), np.linalg.inv(np.linalg.cholesky(matrix)), tolerance)
    assert_near(np.tril(factor.inverse_from_factor(lower)), np.tril(np.linalg.inv(matrix)), tolerance)


@pytest.mark.parametrize("n", [30, 100])
@pytest.mark.parametrize("order", ["C", "F"])
def test_blocked_squares(n, order, small_blocks, rng):
    rows = np.asarray(rng.standard_normal((n, 7)), order=order)
    expected = np.einsum("ik,jk->ij", rows, rows)
    assert_near(np.tril(factor.square(rows)), np.tril(expected), 1e-14)
    assert_near(factor.square(rows, mirrored=True), expected, 1e-14)


def test_a_pivot_lost_in_rounding_fails_in_any_block(small_blocks):
    diagonal = np.append(np.ones(99), 1e-12)
    assert factor.cholesky(np.diag(diagonal), np.append(np.full(99, 1e-3), 1e-13))[-1, -1] == pytest.approx(1e-6)
    with pytest.raises(LinAlgError):
        factor.cholesky(np.diag(diagonal), 1e-11)


def test_blocks_need_no_second_matrix(small_blocks, rng):
    matrix = positive_definite(400, rng)
    tracemalloc.start()
    inverse = factor.inverse_from_factor(factor.cholesky(matrix))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inverse is matrix
    assert peak < matrix.nbytes / 10


@pytest.mark.slow
def test_sixteen_thousand_rows_survive_two_threads():
    """Where the processor has AVX-512, each of these steps crashes if it is left to one call to OpenBLAS."""
    program = """
import numpy as np
from widekern.solvers import factor
generator = np.random.default_rng(0)
rows, x = generator.standard_normal((16_000, 800)), generator.standard_normal(16_000)
matrix = factor.square(rows)
factor.add_to_diagonal(matrix, 100.0)
last_row = factor.inverse_from_factor(factor.cholesky(matrix))[-1]
assert abs(last_row @ (rows @ (rows.T @ x) + 100 * x) - x[-1]) < 1e-8
"""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    subprocess.run([sys.executable, "-c", program], env=environment | {"OPENBLAS_NUM_THREADS": "2"}, check=True)
