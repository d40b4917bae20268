"""The dense network kernels, against reference values, Monte Carlo and arbitrary precision."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from helpers import assert_near, reference
from widekern import InputError, kernels

STOCHASTIC, NETWORKS = reference("stochastic"), reference("networks")
ACTIVATIONS = {"relu": lambda z: np.maximum(z, 0), "step": lambda z: (z >= 0) * 1.0, "erf": special.erf}


@pytest.mark.parametrize("case", STOCHASTIC["cases"], ids=lambda c: f"{c['activation']}-{c['alpha']}-{c['depth']}")
def test_stochastic_matches_reference(case, dtype):
    kernel, X = kernels.Stochastic(case["activation"], case["alpha"], case["depth"]), np.array(STOCHASTIC["X"], dtype)
    tolerance = 1e-13 if dtype == np.float64 else 2e-6
    assert_near(kernel(X), case["K"], tolerance)
    assert_near(kernel(X, X.copy()), case["K"], tolerance)
    assert_near(kernel.diag(X), np.diag(case["K"]), tolerance)


@pytest.mark.parametrize("activation", ["relu", "erf"])
@pytest.mark.parametrize("recipe", [kernels.NNGP, kernels.NTK])
def test_perceptrons_match_reference(activation, recipe, dtype):
    (case,) = (c for c in NETWORKS["cases"] if c["name"] == f"dense-{activation}")
    X, Y = (np.array(NETWORKS["inputs"][case["inputs"]][name], dtype) for name in "XY")
    actual = recipe(3, activation, 1.5, 0.1)(X, Y)
    assert_near(actual, case[recipe.__name__.lower()], 1e-8 if dtype == np.float64 else 2e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_theorem_1_by_monte_carlo(activation, rng):
    """Average f(w1.x) C(w1, w2) f(w2.y) over independent weights, then f(z1) f(z2) over that covariance."""
    f, alpha, samples = ACTIVATIONS[activation], 0.8, 1_000_000
    X = np.array([[1.0, 0.3], [-0.4, 0.9], [0.2, -1.5]])
    first, second = rng.standard_normal((2, samples, 2))
    covariance = (1 + 2 * alpha) * np.exp(-alpha * np.sum((first - second) ** 2, axis=1) / 2)
    S = (f(first @ X.T).T * covariance) @ f(second @ X.T) / samples
    outputs = f(rng.multivariate_normal(np.zeros(3), (S + S.T) / 2, samples))
    estimate = outputs.T @ outputs / samples
    assert_near(kernels.Stochastic(activation, alpha)(X), estimate, 8e-3)
    assert np.abs(kernels.Stochastic(activation, 4 * alpha)(X) - estimate).max() > 0.02 * estimate.max()


def test_infinite_alpha_is_cho_and_sauls_composition(rng):
    X = rng.standard_normal((6, 3))
    assert_near(8 * kernels.Stochastic(alpha=np.inf)(X), kernels.ArcCosine(depth=2)(X), 1e-14)
    assert_near(kernels.Stochastic(alpha=1e12)(X), kernels.Stochastic(alpha=np.inf)(X), 1e-10)


def test_stochastic_applies_its_variances_before_every_layer(rng):
    X = rng.standard_normal((5, 3))

    def as_inputs(K):
        return np.linalg.cholesky(1.7 * K + 0.3 + 1e-13 * np.eye(5))

    plain, s = kernels.Stochastic("erf", depth=1), 0.5
    expected = plain(as_inputs(plain(np.sqrt(s) * as_inputs(X @ X.T))))
    assert_near(kernels.Stochastic("erf", np.inf, 2, 1.7, 0.3)(X), expected, 1e-10)


@pytest.mark.parametrize(
    ("order", "expected", "with_copy"),
    [(0, [1, 1, 0, 0.5], 1), (1, [25, 50, 0, 7.957747155], 3), (2, [1875, 7500, 0, 312.5], 27)],
)
def test_parallel_inputs(order, expected, with_copy, dtype):
    kernel, tolerance = kernels.ArcCosine(order), 1e-10 if dtype == np.float64 else 5e-7
    x, ones = np.array([[3, 4]], dtype), np.ones((1, 3), dtype)
    assert_near(kernel(x, np.array([[3, 4], [6, 8], [-3, -4], [-4, 3]], dtype))[0], expected, tolerance)
    assert_near(kernel(ones, ones.copy())[0], [with_copy], tolerance)
    assert_near(kernel.diag(ones), [with_copy], tolerance)


@pytest.mark.parametrize("factor", [1, 2, 3, 0.1])
def test_rounding_does_not_grow_with_depth(factor, dtype, rng):
    X = np.vstack([np.ones(30), rng.standard_normal((50, 30))]).astype(dtype)
    assert_near(np.diag(kernels.ArcCosine(order=0, depth=4)(X, factor * X)), np.ones(51), 1e-7)


def _exact_deep_kernel(x, y, activation, depth, weight, bias):
    """NNGP and NTK by the textbook recursion, at 80 digits."""
    with mp.workdps(80):
        a, b, g = (mp.fdot(map(float, p), map(float, q)) / len(x) for p, q in [(x, x), (y, y), (x, y)])
        tangent = 0
        for layer in range(depth + 1):
            a, b, g = (weight * value + bias for value in (a, b, g))
            tangent = g + weight * tangent
            if layer == depth:
                return float(g), float(tangent)
            angle = mp.acos(g / mp.sqrt(a * b))
            step = (mp.pi - angle) / (2 * mp.pi)
            if activation == "step":
                a, b, g = mp.mpf(0.5), mp.mpf(0.5), step
            else:
                a, b, g = a / 2, b / 2, mp.sqrt(a * b) * mp.sin(angle) / (2 * mp.pi) + step * g
                tangent *= step
    raise AssertionError


@pytest.mark.parametrize("bias", [0.0, 0.1, 1000.0])
@pytest.mark.parametrize("distance", [1.0, 1e-1, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("sign", [1, -1])
def test_nearly_parallel_inputs(sign, distance, bias, dtype, rng):
    x = rng.standard_normal(7).astype(dtype)
    y = (sign * x + 30 * distance * rng.standard_normal(7)).astype(dtype)
    tolerance = 1e-10 if dtype == np.float64 else 3e-6
    step, ntk = kernels.NNGP(4, "step", 2.0, bias), kernels.NTK(4, "relu", 2.0, bias)
    assert_near(step([x], [y])[0, 0], _exact_deep_kernel(x, y, "step", 4, 2, bias)[0], tolerance)
    assert_near(ntk([x], [y])[0, 0], _exact_deep_kernel(x, y, "relu", 4, 2, bias)[1], tolerance)


def test_zero_rows(dtype):
    X = np.array([[0, 0], [0, 0], [1, 2]], dtype)
    assert_near(kernels.ArcCosine(order=0)(X), [[1, 1, 0.5], [1, 1, 0.5], [0.5, 0.5, 1]], 1e-7)
    for kernel in kernels.Stochastic(), kernels.Stochastic("erf"), kernels.NTK(bias_variance=0):
        assert not kernel(X)[:2].any()


def test_overflow_in_depth_is_an_error():
    X = np.array([[1, 1], [1, -1]], np.float32)
    assert_near(kernels.NNGP(10, "relu", 200, 0)(X)[0], [2e22, 1.743071e22], 1e-6)
    deep = kernels.NNGP(30, "relu", 200, 0)
    with pytest.raises(InputError, match=r"overflows float32.*float64"):
        deep(X)
    assert deep(X.astype(float))[0, 0] == pytest.approx(2e62)
    with pytest.raises(InputError, match="overflows float64"):
        kernels.NNGP(300, "relu", 200, 0)(X.astype(float))


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_inputs_whose_products_leave_its_range(size, rng):
    X = rng.standard_normal((5, 3))
    kernel = kernels.ArcCosine(order=0, depth=2)
    assert_near(kernel((size * X).astype(np.float32)), kernel(X), 1e-6)


def test_erf_keeps_its_relative_accuracy_on_small_inputs(rng):
    X = 1e-4 * rng.standard_normal((5, 3))
    assert_near(kernels.Stochastic("erf", depth=1)(X.astype(np.float32)), 4 / np.pi * X @ X.T, 1e-6)


def test_chaos_does_not_magnify_rounding_between_identical_inputs(dtype, rng):
    X, kernel = rng.standard_normal((5, 3)).astype(dtype), kernels.NTK(40, "erf", 9.0, 0.1)
    assert_near(np.diag(kernel(X, X.copy())), kernel.diag(X), 1e-6)
