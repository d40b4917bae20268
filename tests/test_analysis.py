"""Depth, training and replica ensembles, against closed forms and simulation."""

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from widekern import analysis, kernels, layers


def test_relu_by_hand():
    ordered = analysis.signal_propagation("relu", 1.5, 0.1)
    assert ordered == pytest.approx((0.4, 1, 0.75, "ordered", -1 / np.log(0.75), -1 / np.log(0.75)))
    assert analysis.signal_propagation("relu", 2.0, 0.0)[:5] == pytest.approx((1, 1, 1, "critical", np.inf))
    assert analysis.signal_propagation("relu", 3.0, 0.1).variance == np.inf
    assert analysis.correlation_map([-1, 0, 1]) == pytest.approx([0, 1 / np.pi, 1])
    assert analysis.critical_line([0, 0.5], "relu") == pytest.approx([2, 2])


@pytest.mark.parametrize(
    ("activation", "weight", "bias", "expected"),
    [
        ("relu", 0.5, 0.0, (0, 1, 0.25, "ordered")),
        ("relu", 3.0, 0.0, (np.inf, 1, 1.5, "chaotic")),
        ("relu", 3.0, 0.2, (np.inf, 1, 1.5, "chaotic")),
        ("abs", 0.9, 0.0, (0, 1, 0.9, "ordered")),
        ("tanh", 0.5, 0.0, (0, 1, 0.5, "ordered")),
        ("erf", 0.5, 0.0, (0, 1, 2 / np.pi, "ordered")),
    ],
)
def test_chi_shows_a_signal_that_vanishes_or_explodes(activation, weight, bias, expected):
    assert analysis.signal_propagation(activation, weight, bias)[:4] == pytest.approx(expected)


def test_without_test_inputs_the_ensemble_is_given_at_the_training_inputs(rng):
    X, y = rng.standard_normal((6, 2)), rng.standard_normal(6)
    for actual, expected in zip(
        *(analysis.trained_ensemble(kernels.NTK(), X, y, Z, 3.0) for Z in (None, X)), strict=True
    ):
        assert_near(actual, expected, 1e-10)
    assert_near(analysis.trained_ensemble(kernels.NNGP(), X, y)[0], y, 1e-9)


def test_erf_critical_line_in_closed_form():
    q = np.array([0.3, 1.0, 4.0])
    weight = np.pi / 4 * np.sqrt(1 + 4 * q)
    assert analysis.critical_line(q - weight * 2 / np.pi * np.arcsin(2 * q / (1 + 2 * q)), "erf") == pytest.approx(
        weight
    )
    assert analysis.critical_line(0.05, "tanh") == pytest.approx(1.76, abs=0.005)


@pytest.mark.parametrize(
    "activation", [layers.Erf(), pytest.param(layers.Tanh(), marks=pytest.mark.slow), layers.Step()], ids=str
)
def test_a_deep_kernel_approaches_the_fixed_point_at_the_depth_scale(activation):
    state = analysis.signal_propagation(activation, 5.0, 0.1)

    def distance(depth):
        K = kernels.Network([*[layers.Dense(5.0, 0.1), activation] * depth, layers.Dense(5.0, 0.1)])(np.eye(2))
        assert K[0, 0] == pytest.approx(state.variance)
        return K[0, 1] / K[0, 0] - state.correlation

    depth = int(12 * state.correlation_depth)
    assert state.phase == "chaotic"
    assert 1 / np.log(distance(depth) / distance(depth + 1)) == pytest.approx(state.correlation_depth, rel=1e-3)


@pytest.mark.parametrize("kernel", [kernels.NNGP(200, "relu", 1.0, 0.5), kernels.NNGP(600, "erf", 9.0, 0.1)], ids=str)
def test_a_constant_kernel_warns(kernel, rng):
    X = rng.standard_normal((20, 3))
    with pytest.warns(RuntimeWarning, match="numerically constant"):
        kernel(X)
    with pytest.warns(RuntimeWarning, match="numerically constant"):
        wk.KernelRidgeRegressor(kernel, ridge=1.0).fit(X, X[:, 0])


@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_trained_ensemble_matches_gradient_descent_on_real_networks(ridge, rng):
    X, y, width, count, rate = np.array([[-1.0], [0.2], [1.0], [2.0]]), np.array([1.0, -1.0, 0.5]), 300, 500, 0.1
    kernel, inputs = kernels.NNGP(1, "relu", 1.0, 1.0), np.hstack([X, np.ones((4, 1))])
    start = first, second, bias = [rng.standard_normal((count, *shape)) for shape in [(2, width), (width, 1), (1, 1)]]
    decay = ridge * kernels.NTK(1, "relu", 1.0, 1.0).diag(X[:3]).mean() / 3
    for _ in range(61):
        hidden = np.maximum(inputs @ first, 0) / width**0.5
        outputs = hidden @ second + bias
        error = np.pad((outputs[:, :3] - y[:, None]) / 3, [(0, 0), (0, 1), (0, 0)])
        slopes = (
            inputs.T @ (error * second.mT * (hidden > 0)) / width**0.5,
            hidden.mT @ error,
            error.sum(axis=1, keepdims=True),
        )
        first, second, bias = (
            p - rate * (g + decay * (p - p0)) for p, g, p0 in zip((first, second, bias), slopes, start, strict=True)
        )
    mean, covariance = analysis.trained_ensemble(kernel, X[:3], y, X, 60 * rate, ridge)
    assert_near(outputs[..., 0].mean(axis=0), mean, 0.08)
    assert_near(np.cov(outputs[..., 0].T), covariance, 0.15)


def test_training_runs_from_the_prior_to_ntk_regression(rng):
    X, X_test, y = rng.standard_normal((8, 2)), rng.standard_normal((3, 2)), rng.standard_normal((8, 2))
    network = kernels.Network([layers.Dense(2.0, 0.1), layers.Gelu(), layers.Dense()], "ntk")
    means, covariances = analysis.trained_ensemble(network, X, y, np.vstack([X_test, X]), [0, np.inf])
    assert not means[0].any()
    assert_near(covariances[0, :3, :3], network.nngp_and_ntk(X_test)[0], 1e-12)
    assert_near(means[1, :3], wk.KernelRidgeRegressor(network, ridge=0).fit(X, y).predict(X_test), 1e-7)
    assert np.abs(covariances[1, 3:, 3:]).max() < 1e-9


def test_replicas_spread_like_the_data_and_a_penalty_narrows_them():
    X, X_test = np.repeat([[-1.0], [1.0]], 4, axis=0), [[1.0], [6.0]]
    loose, tight = (
        analysis.replica_ensemble(X, X[:, 0], 0.1, X_test, 8, p, n_replicas=40, max_iter=100) for p in (1e-6, 1.0)
    )
    assert (loose[:, 0].mean(), loose[:, 0].std()) == pytest.approx((1, 0.05), abs=0.02)
    assert tight[:, 1].std() < loose[:, 1].std() / 2
