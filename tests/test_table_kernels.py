"""The kernels for tables have the values of their definitions. Their gradients are checked with all the others'."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import widekern as wk
from helpers import assert_near
from widekern import InputError, kernels


@given(st.integers(1, 140), st.integers(1, 40), st.integers(1, 5), st.integers(0, 99))
def test_laplacian_is_the_exponential_of_the_manhattan_distance(n, m, d, seed):
    rng = np.random.default_rng(seed)
    X, Y, scale = rng.normal(size=(n, d)), rng.normal(size=(m, d)), rng.uniform(0.5, 2, d)
    expected = np.exp(-cdist(X / scale, Y / scale, "cityblock"))
    assert_near(kernels.Laplacian(scale)(X, Y), expected, 1e-13)
    assert_near(kernels.Laplacian(scale)(X.astype(np.float32), Y.astype(np.float32)), expected, 1e-5)


def test_stretched_interpolates_its_knots_and_goes_on_straight(rng):
    slopes, X = rng.uniform(0.1, 3, (2, 5)), rng.uniform(-3, 6, (30, 2))
    knots = np.r_[-11, np.linspace(-1, 4, 6), 14]
    heights = [np.cumsum(np.r_[0, np.r_[own[0], own, own[-1]] * np.diff(knots)]) for own in slopes]
    warped = np.column_stack([np.interp(x, knots, own) for x, own in zip(X.T, heights, strict=True)])
    assert_near(kernels.Stretched(kernels.RBF(3.0), slopes, -1.0, 4.0)(X), kernels.RBF(3.0)(warped), 1e-12)


def test_projected_is_a_mahalanobis_distance(rng):
    matrix, X = rng.normal(size=(3, 2)), rng.normal(size=(20, 3))
    expected = np.exp(-(cdist(X, X, "mahalanobis", VI=matrix @ matrix.T) ** 2) / 2)
    assert_near(kernels.Projected(kernels.RBF(), matrix)(X), expected, 1e-12)


def test_a_process_finds_a_threshold_and_a_direction(rng):
    X = rng.uniform(size=(80, 2))
    noise = 0.02 * rng.normal(size=80)
    stretched = wk.GPRegressor(1.0 * kernels.Stretched(kernels.RBF(), np.ones((1, 5))))
    assert stretched.fit(X[:, :1], np.tanh(20 * (X[:, 0] - 0.5)) + noise).kernel_.k2.slopes.argmax() == 2
    projected = wk.GPRegressor(1.0 * kernels.Projected(kernels.RBF(), [[1.0], [0.2]]))
    first, second = projected.fit(X, np.sin(2 * X[:, 0] + 4 * X[:, 1]) + noise).kernel_.k2.matrix[:, 0]
    assert second / first == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.Stretched(kernels.RBF(), [1.0, 2.0]), "must be a matrix"),
        (lambda: kernels.Stretched(kernels.RBF(), [[1.0, 0.0]]), "above 0"),
        (lambda: kernels.Stretched(kernels.RBF(), [[1.0]], 1.0, 1.0), "low must be below high"),
        (lambda: kernels.Stretched(kernels.RBF(), [[1.0]], [0.0, 0.0]), "one entry for each of 1"),
        (lambda: kernels.Stretched(kernels.RBF(), [[1.0]])(np.ones((2, 3))), "1 rows, but the inputs have 3"),
        (lambda: kernels.Projected(kernels.RBF(), np.eye(2))(np.ones((2, 3))), "2 rows, but the inputs have 3"),
        (lambda: kernels.Projected(kernels.RBF(), np.eye(2), np.ones(3)), "origin"),
        (lambda: kernels.Laplacian([1.0, 2.0])(np.ones((2, 3))), "2 entries"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
