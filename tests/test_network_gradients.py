"""Reverse-mode gradients of networks and of sampled kernels, against finite differences of their values."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special

from helpers import Unchanged, assert_near, check_against_differences
from quick import slow_except
from widekern import MemoryLimitError, kernels, layers
from widekern.layers import AvgPool, Conv, Dense, Flatten, GaussianPool, GlobalAvgPool, Parallel, Relu, Residual


@dataclass(frozen=True)
class Gate(layers.Layer):
    """A user's layer, which has only its limit and so puts a network on the NumPy engine."""

    variance: float = 0.7
    hyperparameters = ("variance",)

    def limit(self, covariance):
        gate = Dense(self.variance, 0.5).limit(covariance)
        return covariance.replace(gate.nngp * covariance.nngp, gate.ntk * covariance.nngp + gate.nngp * covariance.ntk)

    def finite(self, x, weights):
        raise NotImplementedError


@dataclass(frozen=True)
class Swish(layers.Activation):
    beta: float = 1.3
    hyperparameters = ("beta",)

    def __call__(self, z):
        return z * special.expit(self.beta * z)


ACTIVATIONS = [
    *(Relu(), layers.LeakyRelu(0.2), layers.Abs(), layers.Erf(), layers.Gelu(), layers.Sin(), layers.Tanh(), Swish()),
    *(layers.Exp(2.0), layers.LayerNorm(), layers.Step()),
    *(layers.Coupled(name, 2.0) for name in ("relu", "erf", "abs", "gelu", "sin", "tanh", "step")),
]
CONV, READ_OUT = Conv(3, 1.5, 0.1), Dense(1.2, 0.3)
ARCHITECTURES = {
    "myrtle": [CONV, Relu(), CONV, Relu(), AvgPool(2), CONV, Relu(), GlobalAvgPool()],
    "no pooling": [CONV, Relu(), Conv(2, 2.0, 0.2, stride=2), Relu(), Flatten()],
    "pool then flatten": [Conv(2, padding="circular"), Relu(), AvgPool(3, 2, "same"), Flatten(), READ_OUT, Relu()],
    "pool first": [GaussianPool(), Conv(2, padding="valid"), Relu(), GaussianPool(), Dense(), Relu(), GlobalAvgPool()],
    "blocks": [
        CONV,
        Residual([Relu(), CONV]),
        Residual([Relu(), AvgPool(2), Dense()], [AvgPool(2)]),
        Relu(),
        Flatten(),
    ],
    "products": [CONV, Parallel([[Relu(), CONV], [Dense()], [Conv(2)]], "product"), Dense(), Relu(), GlobalAvgPool()],
    "concatenation": [CONV, Parallel([[Relu(), CONV], [Dense()]], "concat"), Dense(), Relu(), AvgPool(2), Flatten()],
    "dropout": [CONV, Relu(), layers.Dropout(0.3), AvgPool(2), CONV, Relu(), GlobalAvgPool()],
    "other convolutions": [layers.ConvTranspose(2, 1.5, 0.1), Relu(), layers.LocalConv(2), Relu(), GlobalAvgPool()],
}
ENGINES = pytest.mark.parametrize("first", [[], [Unchanged()]], ids=["compiled", "numpy"])
KINDS = pytest.mark.parametrize("kind", ["nngp", "ntk"])


@ENGINES
@pytest.mark.parametrize("activation", slow_except(ACTIVATIONS, *ACTIVATIONS[:6]), ids=repr)
def test_each_activation(activation, first, rng):
    X, Y = rng.standard_normal((2, 4, 2)), rng.standard_normal((3, 4, 2))
    body = [*first, Conv(2, 0.8, 0.1), activation, AvgPool(2), Conv(2), activation, GlobalAvgPool(), READ_OUT]
    kind = "nngp" if "step" in repr(activation).lower() else "ntk"
    check_against_differences(kernels.Network(body, kind), X, Y, rng)


@ENGINES
@KINDS
@pytest.mark.parametrize("body", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_each_architecture(body, kind, first, rng):
    X, Y = rng.standard_normal((2, 4, 6, 2)), rng.standard_normal((3, 4, 6, 2))
    check_against_differences(kernels.Network([*first, *body, READ_OUT], kind), X, Y, rng)


@ENGINES
def test_volumes_in_the_standard_parameterisation(first, rng):
    body = [Conv(2, 1.5, 0.1, width=8), Relu(), AvgPool(2), Dense(0.7, 0.2, width=5), Relu(), GlobalAvgPool(), READ_OUT]
    network = kernels.Network([*first, *body], "ntk", parameterization="standard")
    check_against_differences(network, *rng.standard_normal((2, 2, 2, 2, 4, 3)), rng)


OTHERS = [
    kernels.Network([CONV, Gate(), Dense(), Relu(), GlobalAvgPool(), READ_OUT], "ntk"),
    kernels.NTK(2, "gelu"),
    kernels.Scaled(kernels.Network([CONV, Relu(), GlobalAvgPool(), READ_OUT]), 1.5),
    kernels.NNGP(2, "tanh"),
    kernels.Bochner(n_samples=64),
    kernels.Bochner("matern", "erf", n_samples=64),
    kernels.Bochner("squared-exponential", "step", n_samples=64),
    kernels.RandomLayer(activation="erf", n_samples=64),
    kernels.MonteCarlo(kernels.RBF(9.0), "erf", n_samples=64),
]


@pytest.mark.parametrize("kernel", slow_except(OTHERS, *OTHERS[:3]), ids=lambda k: " ".join(str(k).split())[:40])
def test_other_kernels_over_several_vectors_of_examples(kernel, rng):
    check_against_differences(kernel, rng.standard_normal((35, 3, 2)), rng.standard_normal((18, 3, 2)), rng, 1e-5)


@ENGINES
@KINDS
@pytest.mark.parametrize("name", ["myrtle", "dropout"])
def test_identical_images_get_half_the_diagonals_slope(name, kind, first, rng):
    network = kernels.Network([*first, *ARCHITECTURES[name], READ_OUT], kind)
    x, direction = rng.standard_normal((2, 1, 4, 4, 2))
    expected = (network.diag(x + 1e-6 * direction) - network.diag(x - 1e-6 * direction)) / 4e-6
    assert np.vdot(network.input_gradient(x, x), direction) == pytest.approx(expected[0], rel=1e-6)


@ENGINES
@pytest.mark.parametrize("activation", [Relu(), layers.Tanh()], ids=repr)
def test_a_blank_patch_gets_the_mean_of_its_slopes(activation, first, rng):
    network = kernels.Network([*first, Conv(3), activation, GlobalAvgPool(), Dense()])
    X, Y, direction = np.zeros((1, 8, 1)), *rng.standard_normal((2, 1, 8, 1))
    X[0, 0] = 1.0
    expected = (network(X + 1e-7 * direction, Y) - network(X - 1e-7 * direction, Y)) / 2e-7
    assert np.vdot(network.input_gradient(X, Y), direction) == pytest.approx(expected.item(), rel=1e-5)


@ENGINES
def test_parallel_inputs_have_a_slope_at_zero_bias(first):
    X, Y = np.array([[1.0]]), np.array([[3.0]])
    zero, small = (kernels.Network([*first, Dense(1.0, bias), layers.Abs(), Dense()]) for bias in (0.0, 1e-10))
    expected = (small(X, Y) - zero(X, Y)).sum() / 1e-10
    assert zero.gradient(X, Y)[f"layers__{len(first)}__bias_variance"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize("size", [1.0, 1e-25, 1e25])
def test_single_precision_agrees_with_double_even_beyond_its_range(size, kind, rng):
    network = kernels.myrtle5(kind)
    X, Y = (size * rng.standard_normal((count, 8, 8, 3), dtype=np.float32) for count in (3, 37))
    weights = rng.standard_normal((3, 37))
    expected = network.input_gradient(X.astype(float), Y.astype(float), weights)
    assert_near(network.input_gradient(X, Y, weights) / size, expected / size, 1e-4)


@pytest.mark.parametrize("first", [[], pytest.param([Unchanged()], marks=pytest.mark.slow)], ids=["compiled", "numpy"])
def test_a_gradient_keeps_to_the_memory_limit_or_is_refused(first, rng):
    kernel = 2.0 * kernels.Network([*first, *ARCHITECTURES["myrtle"], READ_OUT], "ntk")
    X, Y = rng.standard_normal((2, 3, 8, 8, 1))
    expected = kernel.input_gradient(X, Y)
    with pytest.raises(MemoryLimitError, match="needs") as refusal:
        kernel.input_gradient(X, Y, memory_limit="10kB")
    least = int(str(refusal.value).split("needs ")[1].split()[0].replace(",", ""))
    tracemalloc.start()
    found = kernel.input_gradient(X, Y, memory_limit=least + 20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < least
    assert_near(found, expected, 1e-12)


class Opaque(Gate):
    def limit(self, covariance):
        return covariance.replace(math.exp(self.variance) * covariance.nngp, np.asarray(covariance.ntk))


def test_a_kernel_that_needs_differences_says_so(rng):
    X, network = rng.standard_normal((3, 2)), kernels.Network([Opaque(), Dense()])
    with pytest.warns(RuntimeWarning, match="finite differences.*in the limit of Opaque, converting to a float"):
        assert network.gradient(X)["layers__0__variance"] == pytest.approx(network(X).sum())
    sampled = kernels.Bochner(lambda random, n, d: random.standard_normal((n, d)) / 3, n_samples=64)
    with pytest.warns(RuntimeWarning, match="finite differences.*by the inputs"):
        sampled.input_gradient(X, X)


WITH_FUNCTIONS = {
    "warp": lambda function: kernels.Warped(kernels.RBF(), function),
    "envelope": lambda function: kernels.Envelope(kernels.RBF(), function=lambda X: function(X[:, 0] * X[:, 1])),
    "one length": lambda function: kernels.Gibbs([0.5, 2.0], function=lambda X: function(X[:, 0] * X[:, 1])),
    "all lengths": lambda function: kernels.Gibbs(0.7, function=function),
}


@pytest.mark.parametrize("make", WITH_FUNCTIONS.values(), ids=WITH_FUNCTIONS)
def test_a_users_function_is_traced_or_else_differenced_with_a_warning(make, rng):
    X, Y = rng.uniform(-1, 1, (2, 4, 2))
    check_against_differences(make(np.exp), X, Y, rng)
    with pytest.warns(RuntimeWarning, match="finite differences.*its function cannot be traced"):
        found = make(np.vectorize(math.exp)).input_gradient(X, Y)
    assert_near(found, make(np.exp).input_gradient(X, Y), 1e-7)
