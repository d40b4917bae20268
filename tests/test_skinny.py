"""The compiled products of a large block with a few vectors."""

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from widekern.compute import skinny


@pytest.fixture(autouse=True)
def for_any_size(monkeypatch):
    monkeypatch.setattr(skinny, "_FEWEST_ENTRIES", 1)


@pytest.mark.parametrize("shape", [(16, 128), (29, 203), (3, 200), (40, 5)])
@pytest.mark.parametrize("count", [2, 7])
def test_products_are_exact_on_whole_numbers(shape, count, dtype, rng):
    height, width = shape
    block = rng.integers(-9, 9, (height + 2, width + 4)).astype(dtype)[1:-1, 3:-1]
    right, left = (rng.integers(-9, 9, (size, count)).astype(dtype) for size in (width, height))
    np.testing.assert_array_equal(skinny.times(block, right), block @ right, strict=True)
    np.testing.assert_array_equal(skinny.times_from_left(block, left.T), left.T @ block, strict=True)


def test_the_iterative_solver_is_right_with_them(rng, monkeypatch):
    monkeypatch.setattr("widekern.solvers.iterative._SHARED_ENTRIES", 2000)
    X, Y, kernel = rng.standard_normal((1100, 4)), rng.standard_normal((1100, 3)), wk.kernels.Matern()
    model = wk.KernelRidgeRegressor(kernel, 0.1, "iterative", tol=1e-8, max_iter=30).fit(X, Y)
    assert_near(model.dual_coef_, np.linalg.solve(kernel(X) + 0.1 * np.eye(1100), Y), 1e-6)
