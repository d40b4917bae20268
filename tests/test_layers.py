"""The layer protocol: built-in layers, users' own, and the check that is shipped for them."""

import runpy
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special

import widekern as wk
from helpers import Unchanged, assert_near, built, check_against_differences, reference, write_idx
from quick import slow_except
from widekern import InputError, MemoryLimitError, kernels, layers
from widekern.kernels.engines import NumpyEngine
from widekern.layers import Conv, Coupled, Dense, Exp, Flatten, GaussianPool, GlobalAvgPool, Relu, Residual
from widekern.layers.activations import ReluSquared
from widekern.layers.architecture import Architecture
from widekern.layers.convolutions import Windowed
from widekern.layers.program import compile_program
from widekern.layers.program_size import estimated_size
from widekern.testing import check_layer

Bilinear = runpy.run_path(Path(__file__).parents[1] / "docs" / "contributing" / "layer.py")["Bilinear"]
NETWORKS = reference("networks")
BUILT_IN = [
    layers.Abs(),
    layers.AvgPool(2, 1, "same"),
    Conv((2, 1), 1.5, 0.1, stride=(1, 2)),
    layers.ConvTranspose((1, 2), 1.5, 0.1, stride=(1, 2)),
    Coupled("relu", 1.0),
    Dense(1.5, 0.1),
    layers.Dropout(0.3),
    layers.Elementwise(special.expit),
    layers.Erf(),
    Exp(2.0),
    Flatten(),
    GaussianPool(),
    layers.Gelu(),
    GlobalAvgPool(),
    layers.LayerNorm(),
    layers.LeakyRelu(0.3),
    layers.LocalConv((2, 1), 1.5, 0.1, padding="valid"),
    layers.Parallel([[Dense(), layers.Erf()], []], "product"),
    Relu(),
    Residual([Relu(), Dense(2.0)]),
    layers.Sin(),
    layers.Step(),
    layers.Tanh(),
]


def numpy_limit(architecture, X, Y):
    nngp, ntk = np.empty((2, len(X), len(Y)))
    NumpyEngine(Architecture(architecture), X.shape[1:], ntk=True).fill(X, Y, ntk, nngp)
    return nngp, ntk


QUICK = [
    layer for layer in BUILT_IN if isinstance(layer, Conv | Dense | Relu | Residual | GaussianPool | layers.Dropout)
]


@pytest.mark.parametrize("layer", slow_except(BUILT_IN, *QUICK), ids=lambda layer: type(layer).__name__)
def test_built_in_layers_conform(layer):
    check_layer(layer, width=96, n_networks=60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer", [*BUILT_IN, ReluSquared(), *(Coupled(f, 0.5) for f in ("step", "erf", "gelu", "abs", "sin"))], ids=str
)
def test_built_in_layers_conform_closely_on_signals(layer, rng):
    check_layer(type(layer)(2, stride=2) if isinstance(layer, Windowed) else layer, rng.standard_normal((4, 3, 2)))


def test_every_built_in_layer_is_checked():
    exported = {getattr(layers, name) for name in layers.__all__}
    protocol = {layers.Layer, layers.Activation, layers.Covariance, layers.LayerState, layers.Weights}
    elsewhere = {layers.Aggregate, layers.Attention, layers.GlobalSumPool}  # in the tests of attention and of graphs
    assert set(layers.BUILT_IN) == exported - protocol == {*map(type, BUILT_IN), layers.MaxPool} | elsewhere


class WrongScale(Unchanged):
    def finite(self, x, weights):
        return 1.1 * x


class WrongTangent(Bilinear):
    def limit(self, covariance):
        right = super().limit(covariance)
        return right.replace(right.nngp, right.ntk / 2)


class CalledGaussian(Bilinear):
    def follow(self, state):
        return state


class InPlace(Unchanged):
    def limit(self, covariance):
        covariance.nngp[...] *= 1.0
        return covariance


class Forgetful(Unchanged):
    def limit(self, covariance):
        return covariance.nngp


class Shifted(Conv):
    def finite(self, x, weights):
        return np.roll(super().finite(x, weights), 1, axis=2)


class WrongFactors(layers.Erf):
    def factorised(self, variance):
        return super().factorised(1.01 * variance)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (WrongScale(), "the NNGP of its finite form"),
        (WrongTangent(), "the NTK of its finite form"),
        (CalledGaussian(), "calls its outputs Gaussian"),
        (InPlace(), "read-only"),
        (Forgetful(), "must return covariance.replace"),
        (Shifted(1), "the NNGP of its finite form"),
        (WrongFactors(), "the compiled engine"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_faulty_layers_are_caught(layer, message):
    with pytest.raises(AssertionError, match=message):
        check_layer(layer, width=128, n_networks=100)


@pytest.mark.parametrize("case", NETWORKS["cases"], ids=lambda case: case["name"])
def test_numpy_limits_give_the_reference_values(case):
    X, Y = (np.array(NETWORKS["inputs"][case["inputs"]][name]) for name in "XY")
    assert_near(numpy_limit(built(case["layers"]), X, Y), [case["nngp"], case["ntk"]], 1e-10)


@pytest.mark.parametrize(
    "activation", [layers.Step(), Coupled("step", 2.0), Relu(), Exp(), layers.LayerNorm()], ids=str
)
def test_numpy_limits_treat_blank_patches_as_the_engines_do(activation):
    X = np.zeros((3, 4, 4, 1))
    X[1, 0, 0], X[2, 1, 1] = 1, -2
    architecture = [Conv(2), activation, GlobalAvgPool(), Dense()]
    assert_near(numpy_limit(architecture, X, X)[0], kernels.Network(architecture)(X), 1e-12)


def test_the_guides_layer_conforms_and_has_the_kernel_found_by_hand(rng):
    check_layer(Bilinear(), width=128, n_networks=100)
    X = rng.standard_normal((150, 3))
    nngp, ntk = kernels.Network([Bilinear(2.0, 0.5), Dense(3.0)]).nngp_and_ntk(X)
    assert_near(nngp, 3 * (2 * X @ X.T / 3 + 0.5) ** 2, 1e-14)
    assert_near(ntk, 3 * nngp, 1e-14)


def test_the_guides_layer_works_in_the_models(rng, tmp_path):
    X = rng.standard_normal((60, 2))
    y = X[:, 0] * X[:, 1]
    network = kernels.Network([Bilinear(), Dense()])
    assert_near(wk.KernelRidgeRegressor(network, 1e-9).fit(X[:40], y[:40]).predict(X[40:]), y[40:], 1e-5)
    assert wk.KernelLogisticClassifier(network).fit(X.astype(np.float32), y > 0).score(X, y > 0) > 0.85
    model = wk.GPRegressor(network).fit(X[:40], y[:40] + 0.05 * rng.standard_normal(40))
    assert_near(model.predict(X[40:]), y[40:], 0.05)
    assert model.kernel_.layers[0] != Bilinear()
    wk.save(model, tmp_path / "model.wk")
    assert wk.load(tmp_path / "model.wk", kernel=network).kernel_.layers == model.kernel_.layers


def test_a_network_with_an_own_layer_keeps_within_the_memory_limit(rng):
    X = rng.standard_normal((24, 6, 6, 1))
    start, end = [Conv(3, 2.0), layers.Erf()], [GlobalAvgPool(), Dense()]
    network, expected = kernels.Network([*start, Unchanged(), *end]), kernels.Network([*start, *end])(X)
    tracemalloc.start()
    actual = network(X, memory_limit="12MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    assert_near(actual, expected, 1e-9)
    with pytest.raises(MemoryLimitError, match=r"needs [\d,]+ bytes"):
        network(np.zeros((2, 200, 200, 1)), memory_limit="1GB")


def test_the_tables_of_a_large_volume_are_refused_before_they_are_made():
    network = kernels.Network([Conv(3), Relu(), Conv(3), Relu(), GlobalAvgPool(), Dense()])
    X = np.ones((1, 32, 32, 32, 1))
    tracemalloc.start()
    for call in network, partial(network.input_gradient, weights=np.ones((1, 1))):
        with pytest.raises(MemoryLimitError):
            call(X, X, memory_limit="1GB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8


@pytest.mark.parametrize(
    ("hidden", "shape"),
    [
        ([Conv(3), Relu(), layers.AvgPool(2), Conv(3), Relu()], (6, 6, 4, 1)),
        ([Conv(3, stride=2, padding="circular"), Relu(), layers.ConvTranspose(3, stride=2), Relu()], (41, 1)),
        ([Conv(3), layers.Residual([layers.AvgPool(3, 1, "same"), Conv(3)]), Relu(), layers.LocalConv(3)], (9, 7, 1)),
    ],
)
def test_the_estimate_of_a_program_covers_its_real_size(hidden, shape):
    graph = Architecture([*hidden, GlobalAvgPool(), Dense()]).graph(shape)
    estimate = estimated_size(graph.shapes, graph.operations)
    tracemalloc.start()
    program = compile_program(graph.shapes, graph.operations, keeps_nodes=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert program.vectors <= estimate.vectors
    assert estimate.table_bytes / 3 < peak < estimate.table_bytes + 1e5


@pytest.mark.slow
def test_a_long_signal_takes_memory_in_proportion_to_its_length(rng):
    X, stack = rng.standard_normal((2, 4000, 1)), [Conv(3, 2.0), Relu(), Conv(2, stride=2), Relu(), Flatten(), Dense()]
    network = kernels.Network(stack)
    check_against_differences(network, X[:1, :600], X[1:, :600], rng)
    tracemalloc.start()
    actual = network(X, memory_limit="100MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8
    assert_near(actual, numpy_limit(stack, X, X)[0], 1e-7)


class Steeper(layers.Tanh):
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, z):
        return np.tanh(self.gain * z)


def test_subclasses_that_differ_in_an_attribute_have_their_own_kernels(rng):
    X = rng.standard_normal((4, 3))
    for gain in 0.5, 2.0:
        expected = kernels.Network([Dense(gain**2), layers.Tanh(), Dense()])(X)
        assert_near(kernels.Network([Dense(), Steeper(gain), Dense()])(X), expected, 1e-9)


@pytest.mark.parametrize("parent", [Relu, layers.Abs, layers.Step, layers.Erf, layers.Gelu, layers.Sin])
def test_a_subclass_with_its_own_function_has_its_own_kernel(parent, rng):
    class Square(parent):
        def __call__(self, z):
            return z**2

    X = rng.standard_normal((4, 3))
    K = X @ X.T / 3
    expected = np.outer(np.diag(K), np.diag(K)) + 2 * K**2
    assert_near(kernels.NNGP(1, Square(), 1.0, 0.0).nngp_and_ntk(X), [expected, expected + 4 * K**2], 1e-9)
    assert_near(kernels.Network([Dense(), Coupled(Square(), np.inf), Dense()])(X), expected / 4, 1e-9)
    assert_near(numpy_limit([Dense(), Square(), Dense()], X, X)[0], expected, 1e-9)


def test_an_own_dual_or_limit_is_used():
    class Sign(layers.Activation):
        def __call__(self, z):
            return np.sign(z)

        def dual(self, a, b, g):
            return 2 / np.pi * np.arcsin(np.clip(g / np.sqrt(a * b), -1, 1))

        def dual_slope(self, a, b, g):
            return np.zeros_like(g)

    class Doubled(Dense):
        def limit(self, covariance):
            return Dense(2 * self.weight_variance).limit(covariance)

    assert kernels.Network([Dense(), Sign(), Doubled()])([[1.0, 0.0]], [[1.0, 1.0]]) == pytest.approx(1, abs=1e-14)


def test_a_new_function_of_all_channels_is_not_given_its_parents_kernel():
    class Damped(layers.LayerNorm):
        def __call__(self, z):
            return z / (1 + z.std(axis=-1, keepdims=True))

    with pytest.raises(InputError, match="define its dual too"):
        kernels.Network([Dense(), Damped(), Dense()])


def test_the_exponential_activation_has_the_dual_of_the_exponential_function(dtype):
    x, y, sharpness = np.array([1.2, 0.0]), np.array([-0.4, 0.7]), 1.5

    def unit(w, v):
        length = np.linalg.norm(v)
        return length * np.exp(sharpness**0.5 * (w @ v) / length - sharpness)

    def integrand(*w):
        return unit(np.array(w), x) * unit(np.array(w), y) * np.exp(-(w[0] ** 2 + w[1] ** 2) / 2) / (2 * np.pi)

    expected = integrate.dblquad(integrand, -10, 10, -10, 10)[0]
    network = kernels.Network([Dense(2.0), Exp(sharpness), Dense()])
    assert network(np.array([x], dtype), np.array([y], dtype))[0, 0] == pytest.approx(expected, rel=1e-6)


def test_gaussian_pooling_by_hand():
    weights = np.exp(-(np.array([[0.5, 0.5, 1.5, 2.5], [2.5, 1.5, 0.5, 0.5]]) ** 2) / (2 * 1.1**2))
    rows, columns = GaussianPool().matrices((1, 4), axes=1)
    assert_near(rows, [[1]], 0)
    assert_near(columns, weights / weights.sum(axis=1, keepdims=True), 1e-15)
    assert_near(GaussianPool(2, 1e-3).matrices((2, 3), axes=2)[0], [[0.5, 0.5]], 0)


@pytest.mark.parametrize(
    "middle",
    [
        [GaussianPool(), Flatten()],
        [GaussianPool((3, 1), 0.8), Conv(2, 2.0, 0.1), Exp(), GaussianPool(9), GlobalAvgPool()],
        [Dense(), Residual([GaussianPool(), Relu(), Dense()], [GaussianPool(2, 0.3)]), Relu(), Flatten()],
    ],
    ids=["flattened", "twice", "in a block"],
)
def test_gaussian_pooling_on_the_compiled_engine(middle, dtype, rng):
    X, architecture = rng.standard_normal((3, 5, 8, 2)), [Conv(3, 1.5), Exp(2.0), *middle, Dense()]
    network = kernels.Network(architecture)
    tolerance = 1e-12 if dtype == np.float64 else 3e-6
    assert_near(network.nngp_and_ntk(X.astype(dtype)), numpy_limit(architecture, X, X), tolerance)


def test_gaussian_pooling_commutes_with_mirroring(rng):
    X = rng.standard_normal((3, 5, 8, 1))
    network = kernels.Network([Conv(3), Exp(), GaussianPool(3), Flatten(), Dense()])
    assert_near(network(X[:, ::-1, ::-1]), network(X), 1e-13)


@pytest.mark.slow
def test_new_layers_on_the_gpu(rng):
    X = rng.standard_normal((2, 2, 4, 1))
    for extra in [], [Unchanged()]:
        network = kernels.Network([Conv(2), Exp(), GaussianPool(), *extra, Flatten(), Dense()], "ntk")
        assert_near(network(X[:1], X[1:], device="cuda"), network(X[:1], X[1:]), 1e-12)


def test_new_layers_in_kernel_files_and_model_files(run, rng, tmp_path):
    X = rng.integers(0, 256, (6, 4, 6)).astype(float)
    for part in "train", "t10k":
        write_idx(tmp_path / f"{part}-images-idx3-ubyte", X)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte", np.arange(6) % 2)
    Path("kernel.toml").write_text(
        'layers = [{ type = "Conv" }, { type = "Exp", sharpness = 2 }, { type = "GaussianPool", stride = 3 },\n'
        '  { type = "Flatten" }, { type = "Dense" }]\n'
    )
    network = kernels.Network([Conv((3, 3)), Exp(2), GaussianPool(3), Flatten(), Dense()])
    run("gram", tmp_path, "--scale", "none", "--kernel", "kernel.toml", "--out", "gram.npy")
    assert_near(np.load("gram.npy"), network(X), 1e-6)
    wk.save(wk.KernelRidgeRegressor(network, 0.1).fit(X, X[:, 0, 0]), "model.wk")
    assert wk.load("model.wk").kernel_.layers == network.layers


@pytest.mark.parametrize(
    "activation", ["gelu", "tanh", "leakyrelu", "exp", layers.LeakyRelu(0.2), Coupled("erf"), np.arctan], ids=str
)
def test_perceptrons_take_every_activation(activation, rng):
    X = rng.standard_normal((4, 3))
    named = {"gelu": layers.Gelu(), "tanh": layers.Tanh(), "leakyrelu": layers.LeakyRelu(), "exp": Exp()}
    block = [Dense(1.5, 0.2), named.get(activation, activation)]
    nngp, ntk = numpy_limit([*block * 2, Dense(1.5, 0.2)], X, X)
    assert_near(kernels.NNGP(2, activation, 1.5, 0.2)(X), nngp, 1e-9)
    assert_near(kernels.NTK(2, activation, 1.5, 0.2)(X), ntk, 1e-9)
    assert_near(kernels.NNGP(2, activation, 1.5, 0.2).nngp_and_ntk(X), [nngp, ntk], 1e-9)


@pytest.mark.parametrize("kernel", [kernels.NNGP(1, "gelu"), kernels.NTK(1)], ids=str)
def test_perceptrons_have_finite_networks(kernel, rng):
    X = rng.standard_normal((3, 2))
    assert_near(np.mean([kernel.finite(128, seed).kernel(X) for seed in range(200)], axis=0), kernel(X), 0.07)


@pytest.mark.parametrize(
    "kernel",
    [kernels.NTK(1, "gelu"), kernels.NNGP(1, np.tanh), kernels.Network([Dense(2.0), Exp(), Dense(1.0, 0.5)], "ntk")],
    ids=str,
)
def test_random_features_take_every_activation(kernel, rng):
    X = rng.standard_normal((5, 3))
    features = wk.RandomFeatures(kernel, 40_000, random_state=0).fit_transform(X)
    assert_near(features @ features.T, kernel(X), 0.03)


def test_random_features_read_only_fitted_state(rng, tmp_path):
    X = rng.standard_normal((5, 3))
    transformer = wk.RandomFeatures(kernels.NTK(2), 9, random_state=0).fit(X)
    expected = transformer.transform(X)
    wk.save(transformer.set_params(n_components=20, kernel__depth=5), tmp_path / "features.wk")
    assert_near(wk.load(tmp_path / "features.wk").transform(X), expected, 0)
    with pytest.raises(InputError, match="alternates Dense"):
        wk.RandomFeatures(kernels.myrtle5()).fit(X)
