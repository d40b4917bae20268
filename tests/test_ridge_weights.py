"""Weighted examples in the ridge models."""

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from widekern.solvers.leave_one_out import LeaveOneOut

KERNEL = wk.kernels.NNGP()  # its diagonal varies, so the weights matter to the ridge's unit too


@pytest.fixture
def data(rng):
    X = rng.standard_normal((70, 3))
    return X, np.sin(2 * X[:, 0]) + 0.3 * rng.standard_normal(70), rng.standard_normal((20, 3))


@pytest.mark.parametrize("ridge", [0.05, "auto"])
@pytest.mark.parametrize("solver", ["cholesky", "iterative", "low-rank"])
@pytest.mark.parametrize("kernel", [KERNEL, None], ids=["given", "default"])
def test_whole_weights_equal_repeated_rows(kernel, solver, ridge, data, rng):
    (X, y, new), counts = data, rng.integers(0, 4, 70)
    model = wk.KernelRidgeRegressor(kernel, ridge, solver, tol=1e-8)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(new)
    assert_near(model.fit(X, y, sample_weight=counts).predict(new), expected, 1e-6)


@pytest.mark.parametrize("way", ["plain", "precomputed", "cached"])
def test_weights_divide_the_ridge(way, data, rng, tmp_path):
    (X, y, _), weights = data, np.append(np.zeros(5), rng.uniform(0.1, 5, 65))
    K, mean = KERNEL(X), np.average(y, weights=weights)
    penalty = 0.1 * np.average(np.diag(K), weights=weights)
    expected = np.linalg.solve(weights[:, None] * K + penalty * np.eye(70), weights * (y - mean))
    kernel, inputs = ("precomputed", K) if way == "precomputed" else (KERNEL, X)
    model = wk.KernelRidgeRegressor(kernel, 0.1, center_y=True, cache=tmp_path if way == "cached" else None)
    assert_near(model.fit(inputs, y, weights).dual_coef_, expected, 1e-9)
    assert_near(model.predict(inputs), K @ expected + mean, 1e-9)


def test_low_rank_without_a_ridge_is_weighted_least_squares(data, rng):
    (X, y, new), weights = data, np.append(np.zeros(30), rng.uniform(0.1, 5, 40))
    model = wk.KernelRidgeRegressor(wk.kernels.Polynomial(1), 0.0, "low-rank").fit(X[:, :1], y, weights)
    line = np.polyfit(X[:, 0], y, 1, w=np.sqrt(weights))
    assert_near(model.predict(new[:, :1]), np.polyval(line, new[:, 0]), 1e-6)
    assert model.landmarks_.min() >= 30


def test_weighted_leave_one_out_equals_refitting(data, rng):
    (X, y, _), weights, shares = data, rng.uniform(0.1, 5, 70), rng.choice([1, 0.5, 0.1], 70)
    K = KERNEL(X)
    penalty, expected = 0.02 * np.average(np.diag(K), weights=weights), np.empty(70)
    for row in range(70):
        left = weights * (1 - shares * (np.arange(70) == row))
        expected[row] = y[row] - K[row] @ np.linalg.solve(left[:, None] * K + penalty * np.eye(70), left * y)
    left_out = LeaveOneOut(K, y[:, None], weights, shares)
    assert_near(left_out.residuals(0.02)[:, 0], expected, 1e-9)
    assert left_out.squared_errors(np.array([0.02])) == pytest.approx(np.average(expected**2, weights=weights))


@pytest.mark.parametrize("kind", [wk.KernelRidgeClassifier, wk.KernelLogisticClassifier])
def test_class_weights_are_weights_of_their_examples(kind, data, tmp_path):
    X, y, new = data
    labels = np.where(y > 0.8, "rare", "common")
    share = np.mean(labels == "rare")
    by_class = {"rare": 0.5 / share, "common": 0.5 / (1 - share)}
    expected = kind(KERNEL).fit(X, labels, [by_class[label] for label in labels]).decision_function(new)
    for class_weight in "balanced", by_class:
        wk.save(kind(KERNEL, class_weight=class_weight).fit(X, labels), tmp_path / "model.wk")
        assert_near(wk.load(tmp_path / "model.wk").decision_function(new), expected, 1e-6)
    assert expected.mean() > kind(KERNEL).fit(X, labels).decision_function(new).mean()


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [1, 1], [1, np.nan, 1], [[1, 1, 1]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(wk.InputError, match="sample_weight"):
        wk.KernelRidgeRegressor().fit([[0], [1], [2]], [0, 1, 0], weights)


@pytest.mark.parametrize("class_weight", ["even", [1, 2], {0: -1}, {0: 0, 1: 0}])
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(wk.InputError, match=r"class.weight"):
        wk.KernelRidgeClassifier(class_weight=class_weight).fit([[0], [1], [2]], [0, 1, 0])
