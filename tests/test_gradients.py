"""Every analytic gradient, against finite differences."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from helpers import Laplace, assert_near
from widekern import InputError, kernels, layers
from widekern.kernels import Columns, Envelope, Periodic, Scaled, Warped

LENGTHS = np.array([0.7, 1.3, 2.0])
DENSE = layers.Dense(1.5, 0.2)
KERNELS = [
    *(Scaled(kernels.Stochastic(activation, 2.0, 3, 1.5, 0.2), LENGTHS) for activation in ("relu", "step", "erf")),
    *(Scaled(kernels.ArcCosine(order, 2), LENGTHS) for order in range(3)),
    *(Scaled(kernels.NNGP(2, activation), 1.5) for activation in ("relu", "step", "erf")),
    *(Scaled(kernels.NTK(3, activation), LENGTHS) for activation in ("relu", "erf")),
    Scaled(kernels.Network([DENSE, layers.Coupled("erf"), DENSE], "ntk"), LENGTHS),
    Scaled(kernels.Network([DENSE, layers.Gelu(), DENSE]), LENGTHS),
    kernels.RBF(LENGTHS),
    kernels.RBF(0.5),
    Scaled(kernels.Hermite([0.3, 1.0, 0.5, 0.2], 0.4), LENGTHS),
    *(kernels.Matern(LENGTHS, nu) for nu in (0.5, 1.5, 2.5, 3.3)),
    Scaled(kernels.Polynomial(3, 0.5), LENGTHS),
    Scaled(kernels.Brownian(), LENGTHS),
    Periodic(LENGTHS, 0.8),
    Columns(Periodic(0.4, 1.2), 1) * Columns(kernels.RBF([1.0, 2.0]), [2, 0]),
    *(Warped(kernels.RBF(LENGTHS), warp, [0, 2]) for warp in ("log", "log1p", "logit", "sqrt", np.arcsinh)),
    Envelope(2.0 * kernels.RBF(), -0.3, 2.0, column=1),
    Envelope(kernels.NNGP(), function=lambda X: np.exp(-X.sum(axis=1))),
    (2.0 * kernels.RBF() + 0.5) * kernels.NNGP() + Scaled(Laplace(2.0), LENGTHS) * 3.0,
]


def differences(function, value, step=1e-5):
    value = np.asarray(value, float)
    steps = step * np.eye(value.size).reshape(-1, *value.shape)
    return np.reshape(
        [(function((value + h)[()]) - function((value - h)[()])) / (2 * step) for h in steps], value.shape
    )


def check_hyperparameters(kernel, X, Y, weights):
    gradient = kernel.gradient(X, Y, weights)
    assert gradient
    for name, slope in gradient.items():

        def total(value, name=name):
            return np.sum(weights * clone(kernel).set_params(**{name: value})(X, Y))

        np.testing.assert_allclose(
            slope, differences(total, kernel.get_params()[name]), rtol=2e-6, atol=1e-7, err_msg=name
        )


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: " ".join(str(kernel).split())[:40])
def test_gradients(kernel, rng):
    X, Y = rng.uniform(0.1, 0.9, (5, 3)), rng.uniform(0.1, 0.9, (4, 3))
    check_hyperparameters(kernel, X, Y, weights := rng.standard_normal((5, 4)))
    assert_near(kernel.input_gradient(X, Y, weights), differences(lambda X: np.sum(weights * kernel(X, Y)), X), 1e-6)
    repeated = np.vstack([X, X[:2]])
    check_hyperparameters(kernel, repeated, None, rng.standard_normal((7, 7)))
    assert np.isfinite(kernel.input_gradient(repeated, repeated)).all()


def test_gradients_across_tiles_and_strips(rng):
    X, Y = rng.standard_normal((300, 3)), rng.standard_normal((2300, 3))
    check_hyperparameters(KERNELS[9], X, Y, rng.uniform(size=(300, 2300)))


@pytest.mark.parametrize(("recipe", "expected"), [(kernels.NNGP, (2.2, 2.05, 2)), (kernels.NTK, (4.3, 4.1, 3))])
@pytest.mark.parametrize("entry", [(0, 0), (0, 1)])
def test_identical_inputs(recipe, expected, entry):
    X, kernel, weights = np.ones((2, 2)), recipe(1, "relu", 2.0, 0.1), np.zeros((2, 2))
    weights[entry] = 1
    gradient = kernel.gradient(X, weights=weights)
    assert (kernel(X)[entry], gradient["weight_variance"], gradient["bias_variance"]) == pytest.approx(
        expected, rel=1e-12
    )


@pytest.mark.parametrize(
    "kernel", [kernels.NNGP(), kernels.NTK(), kernels.Stochastic(), kernels.NNGP(activation="step")]
)
def test_the_input_gradient_at_identical_inputs_is_half_the_diagonals(kernel, rng):
    x = rng.standard_normal((1, 3))
    np.testing.assert_allclose(kernel.input_gradient(x, x), differences(lambda x: kernel.diag(x)[0], x) / 2, atol=1e-8)


@pytest.mark.parametrize("length_scale", [0.3, [0.3, 0.3]])
def test_gradients_survive_a_range_of_millions_of_length_scales(length_scale, rng):
    X = rng.uniform(0, 1, (12, 2))
    X[:, 0] += np.repeat([0, 3e5, 1e7], 4)
    kernel, gaps = kernels.RBF(length_scale), (X[:, None] - X) / 0.3
    terms = np.exp(-np.sum(gaps**2, axis=2, keepdims=True) / 2) * gaps / 0.3
    by_scales = np.sum(terms * gaps, axis=(0, 1))
    assert_near(kernel.gradient(X)["length_scale"], by_scales if np.ndim(length_scale) else by_scales.sum(), 1e-9)
    assert_near(kernel.input_gradient(X, X), -terms.sum(axis=1), 1e-9)


def test_the_slope_at_zero_bias(rng):
    X = rng.standard_normal((4, 3))
    expected = (kernels.Stochastic(bias_variance=1e-7)(X) - kernels.Stochastic()(X)).sum() / 1e-7
    assert kernels.Stochastic().gradient(X)["bias_variance"] == pytest.approx(expected, rel=1e-5)


def test_wrappers_are_what_they_say(rng):
    X = rng.uniform(0.1, 0.9, (6, 2))
    x, rbf = X[:, :1], kernels.RBF()
    assert_near(Periodic(0.3, 0.8)(x), sk.ExpSineSquared(0.8, 0.3)(x), 1e-13)
    assert_near(Scaled(rbf, [2, 3])(X), rbf(X / [2, 3]), 1e-14)
    assert_near(Columns(rbf, [0])(X), rbf(x), 1e-14)
    assert_near(Warped(rbf, columns=0)(X), rbf(np.hstack([np.log(x), X[:, 1:]])), 1e-14)
    envelope = x**0.5 * (1 - x) ** 3
    assert_near(Envelope(rbf, 0.5, 3)(X), envelope * rbf(X) * envelope.T, 1e-14)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Warped(kernels.RBF()), "not finite at the input -1"),
        (Envelope(kernels.RBF(), 0.5), "not finite at x = -1"),
        (Columns(kernels.RBF(), [3]), "inputs have 1 features"),
    ],
)
def test_inputs_outside_a_domain(kernel, message):
    with pytest.raises(InputError, match=message):
        kernel([[-1.0]])


def test_an_envelopes_slope_at_its_zero():
    assert Envelope(kernels.RBF(), a=1.0).input_gradient([[0.0]], [[0.5]]) == pytest.approx(0.5 * np.exp(-0.125))
