"""Any architecture: reference values, a dense recursion over all pixel pairs, and finite networks."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import widekern as wk
from helpers import assert_near, built, reference
from widekern import InputError, MemoryLimitError, kernels, layers
from widekern.layers import AvgPool, Conv, Coupled, Dense, Flatten, GlobalAvgPool, Relu, Residual
from widekern.layers.architecture import Architecture

NETWORKS = reference("networks")


@pytest.mark.parametrize("case", NETWORKS["cases"], ids=lambda case: case["name"])
def test_reference_values(case, dtype):
    X, Y = (np.array(NETWORKS["inputs"][case["inputs"]][name], dtype) for name in "XY")
    tolerance = 1e-10 if dtype == np.float64 else 3e-6
    both = kernels.Network(built(case["layers"])).nngp_and_ntk(X, Y)
    for kind, together in zip(("nngp", "ntk"), both, strict=True):
        network = kernels.Network(built(case["layers"]), kind)
        assert together.dtype == dtype
        assert_near(together, case[kind], tolerance)
        gram = network(np.concatenate([X, Y]))
        assert_near(gram[:3, 3:], case[kind], tolerance)
        assert_near(network.diag(X), np.diag(gram)[:3], tolerance)


def _tap_matrices(length, size, stride, padding):
    """For each tap, the 0-1 matrix that picks its pixel for each output, from the definition of the padding."""
    outputs = (length - size) // stride + 1 if padding == "valid" else math.ceil(length / stride)
    total = 0 if padding == "valid" else max((outputs - 1) * stride + size - length, 0)
    padded = np.pad(
        np.eye(length), [(total // 2, total - total // 2), (0, 0)], "wrap" if padding == "circular" else "constant"
    )
    return [padded[tap : tap + stride * (outputs - 1) + 1 : stride] for tap in range(size)]


def _brute_force(architecture, K, T, shape):
    """The textbook recursion on the covariance of all pixels of all images, indexed [image, pixel, image, pixel]."""

    def sandwich(matrices, C):
        return sum(np.einsum("pq,aqbr,sr->apbs", M, C, M, optimize=True) for M in matrices) / len(matrices)

    for layer in architecture:
        if isinstance(layer, Conv | AvgPool):
            stride = layer.stride or layer.size
            rows, columns = (
                _tap_matrices(n, k, s, layer.padding) for n, k, s in zip(shape, layer.size, stride, strict=True)
            )
            taps, shape = [np.kron(r, c) for r in rows for c in columns], (len(rows[0]), len(columns[0]))
            K, T = (sandwich(taps if isinstance(layer, Conv) else [np.mean(taps, axis=0)], C) for C in (K, T))
        if isinstance(layer, Flatten | GlobalAvgPool):
            taps = np.eye(K.shape[1])[:, None]
            K, T = (sandwich(taps if isinstance(layer, Flatten) else [taps.mean(axis=0)], C) for C in (K, T))
        if isinstance(layer, Conv | Dense):
            K = layer.weight_variance * K + layer.bias_variance
            T = K + layer.weight_variance * T
        if isinstance(layer, Relu):
            size = np.sqrt(np.multiply.outer(*[np.einsum("apap->ap", K)] * 2))
            angle = np.arccos(np.clip(K / size, -1, 1))
            K, T = (size * np.sin(angle) + (np.pi - angle) * K) / (2 * np.pi), T * (np.pi - angle) / (2 * np.pi)
        if isinstance(layer, Residual):
            (K1, T1, _), (K2, T2, shape) = (_brute_force(part, K, T, shape) for part in (layer.layers, layer.shortcut))
            K, T = K1 + K2, T1 + T2
    return K, T, shape


@st.composite
def architectures(draw):
    shape = original = (draw(st.integers(1, 7)), draw(st.integers(2, 9)))

    def window(kind, *variances):
        nonlocal shape
        padding = draw(st.sampled_from(["same", "same", "valid", "circular"]))
        size = tuple(draw(st.integers(1, n)) for n in shape)
        stride = tuple(draw(st.sampled_from([1, 1, 1, 2, 3])) for _ in shape)
        shape = tuple(len(_tap_matrices(*axis, padding)[0]) for axis in zip(shape, size, stride, strict=True))
        return kind(size, *variances, stride, padding)

    made = [window(Conv, 1.5, 0.1)]
    for block in draw(
        st.lists(st.sampled_from(["conv", "pool", "late pool", "residual", "pooling residual"]), max_size=3)
    ):
        if block == "conv":
            made += [Relu(), window(Conv, 2.0, 0.2)]
        elif block == "pool":
            made += [window(AvgPool)]
        elif block == "late pool":
            made += [Relu(), window(AvgPool), window(Conv, 1.0, 0.1)]
        elif block == "residual":
            made += [Residual([Relu(), Conv((1, min(3, shape[1])), 1.0, 0.1, (1, 1))])]
        else:
            pool = window(AvgPool)
            made += [
                Residual([Relu(), pool, Dense(1.0, 0.1), Relu(), Dense()], [pool, Dense(0.5, 0.1), Relu(), Dense()])
            ]
    return original, [*made, Relu(), draw(st.sampled_from([Flatten(), GlobalAvgPool()])), Dense(1.2, 0.3)]


@given(architectures())
def test_random_architectures_match_the_full_recursion(drawn):
    shape, architecture = drawn
    X = np.random.default_rng(0).standard_normal((3, *shape, 2))
    pixels = X.reshape(3, -1, 2)
    K = np.einsum("apc,bqc->apbq", pixels, pixels) / 2
    nngp, ntk, _ = _brute_force(architecture, K, 0 * K, shape)
    ours = kernels.Network(architecture).nngp_and_ntk(X)
    assert_near(ours[0], nngp[:, 0, :, 0], 1e-12)
    assert_near(ours[1], ntk[:, 0, :, 0], 1e-7)
    assert_near(kernels.Network(architecture)(X.astype(np.float32)), nngp[:, 0, :, 0], 3e-6)


EVERY_LAYER = [
    Conv((3, 2), 2.0, 0.1),
    Coupled("relu", 1.0),
    AvgPool(2),
    Conv(2, 3.0, 0.1, padding="circular"),
    layers.LayerNorm(),
    Residual([layers.Gelu(), Conv(2, 2.0, stride=2)], [Conv(1, stride=2)]),
    layers.LeakyRelu(0.3),
    Flatten(),
    Dense(2.0, 0.1),
    layers.Sin(),
    Dense(2.0),
]


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_monte_carlo_error_falls_as_the_root_of_the_width(kind, rng):
    X = rng.standard_normal((4, 4, 4, 1))
    network = kernels.Network([Conv(2, 2.0, 0.1), Relu(), GlobalAvgPool(), Dense(2.0), layers.Erf(), Dense()], kind)
    widths, limit = [8, 32, 128, 512], network(X)
    errors = [np.mean([(network.finite(width, seed).kernel(X) - limit) ** 2 for seed in range(25)]) for width in widths]
    assert np.polyfit(np.log(widths), np.log(errors) / 2, 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_finite_networks_confirm_every_layer(rng):
    X, network = rng.standard_normal((3, 4, 4, 2)), kernels.Network(EVERY_LAYER)
    estimates = [network.finite(256, seed).kernel(X) for seed in range(100)]
    standard_error = np.std(estimates, axis=0) / 10
    assert standard_error.max() < 0.02 * network(X).max()
    assert np.all(np.abs(np.mean(estimates, axis=0) - network(X)) < 3 * standard_error)


@pytest.mark.parametrize(
    "activation",
    [
        layers.Step(),
        layers.Abs(),
        layers.Tanh(),
        special.expit,
        *(Coupled(f, 0.5) for f in ("relu", "step")),
        *(pytest.param(Coupled(f, 0.5), marks=pytest.mark.slow) for f in ("gelu", "sin", "tanh")),
    ],
    ids=str,
)
def test_finite_networks_confirm_each_activation(activation, rng):
    X, network = rng.standard_normal((3, 2)), kernels.Network([Dense(2.0, 0.3), activation, Dense()])
    assert_near(np.mean([network.finite(400, seed).kernel(X) for seed in range(40)], axis=0), network(X), 0.04)


def test_a_finite_network_is_one_function(rng):
    X, finite = rng.standard_normal((5, 4, 4, 2)), kernels.Network(EVERY_LAYER).finite(16, random_state=3)
    assert finite(X).shape == (5, 16)
    assert_near(finite(X[2:]), finite(X)[2:], 1e-12)


@pytest.mark.parametrize(
    ("function", "closed", "tolerance"),
    [
        (math.erf, layers.Erf(), 1e-8),
        (np.sin, layers.Sin(), 1e-9),
        (lambda z: z * special.ndtr(z), layers.Gelu(), 1e-8),
        (Coupled(math.erf, 2.0), Coupled("erf", 2.0), 1e-8),
        (Coupled(np.sin, 2.0), Coupled("sin", 2.0), 1e-8),
        (Coupled(lambda z: np.maximum(z, 0), 2.0), Coupled("relu", 2.0), 1e-4),
    ],
)
@pytest.mark.parametrize("spatial", [False, True])
def test_quadrature_matches_closed_forms(function, closed, tolerance, spatial, rng):
    X = rng.standard_normal((40, 3, 2)) * rng.uniform(0, 1, (40, 1, 1))
    first, pool = (Conv(2, 1.5), [GlobalAvgPool()]) if spatial else (Dense(1.5), [])
    ours, theirs = (
        kernels.Network([first, f, *pool, Dense(1.5, 0.1), f, Dense()]).nngp_and_ntk(X) for f in (function, closed)
    )
    assert_near(ours, theirs, tolerance)


def test_a_function_too_sharp_for_its_series_warns():
    with pytest.warns(RuntimeWarning, match="too sharp"):
        assert kernels.Network([Dense(), np.sign, Dense()])([[1.0]]) == pytest.approx(1)


def test_the_convolutional_stochastic_kernel_of_one_pixel_is_the_dense_one(rng):
    X = rng.standard_normal((5, 1, 1, 3))
    for activation in "relu", "step", "erf":
        convolutional = kernels.conv_stochastic(activation, 2.0, 3, size=1, weight_variance=1.0)
        assert_near(convolutional(X), kernels.Stochastic(activation, 2.0, 3)(X / 3**0.5), 1e-12)


def test_blank_patches(dtype):
    X = np.zeros((2, 4, 4, 1), dtype)
    X[1, 0, 0] = 1
    nngp, ntk = kernels.Network([Conv(3, 2.0), Relu(), Flatten(), Dense()]).nngp_and_ntk(X)
    assert_near(nngp, [[0, 0], [0, 1 / 36]], 1e-6)
    assert_near(ntk, [[0, 0], [0, 1 / 18]], 1e-6)
    step = kernels.Network([Conv(3), layers.Step(), Conv(3), layers.Step(), Flatten(), Dense()])
    assert_near(np.diag(step(X)), [0.5, 0.5], 1e-6)


def test_overflow_is_an_error():
    X, network = (
        np.ones((2, 4, 4, 1), np.float32),
        kernels.Network([*[Conv(3, 200.0), Relu()] * 30, Flatten(), Dense()]),
    )
    with pytest.raises(InputError, match="overflows float32"):
        network(X)
    assert np.isfinite(network(X.astype(float))).all()


def test_pooled_images_within_a_memory_limit(rng):
    X, network = rng.standard_normal((20, 8, 8, 1)), kernels.myrtle5()
    expected = np.block([[network(X[i : i + 7], X[j : j + 11]) for j in (0, 11)] for i in (0, 7, 14)])
    tracemalloc.start()
    actual = network(X, memory_limit="5MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert_near(actual, expected, 1e-13)
    with pytest.raises(MemoryLimitError, match=r"needs [\d,]+ bytes"):
        network(X, memory_limit="1kB")


def test_only_needed_pairs_are_carried():
    X = np.zeros((1, 16, 16, 1))

    def cost(*middle):
        return Architecture([Conv(3), Relu(), *middle, Dense()]).cost(X.shape[1:])

    assert cost(Flatten()) == 2 * 16**2 + 2
    assert cost(Flatten()) < cost(AvgPool(2), Flatten()) < 20 * 16**2
    assert cost(GlobalAvgPool()) == 2 * 16**4 + 2


@pytest.mark.parametrize("name", ["myrtle5", "myrtle7", "myrtle10", "convnet", "resnet32", "conv_stochastic"])
def test_ready_made_networks_fit_and_save(name, rng, tmp_path):
    X, network = rng.uniform(size=(40, 8, 10)), getattr(kernels, name)()
    assert_near(network(X[:3]), network(X[:3, ..., None]), 1e-14)
    model = wk.KernelRidgeClassifier(network, ridge=1e-9).fit(X, np.arange(40) % 2)
    wk.save(model, tmp_path / "model.wk")
    np.testing.assert_array_equal(wk.load(tmp_path / "model.wk").predict(X), np.arange(40) % 2)


def test_a_network_with_a_python_function_is_passed_back(rng, tmp_path):
    X, network = rng.standard_normal((9, 2)), kernels.Network([Dense(), Coupled(np.cos), Dense()])
    model = wk.KernelRidgeRegressor(network).fit(X, X[:, 0])
    wk.save(model, tmp_path / "model.wk")
    with pytest.raises(InputError, match="own code"):
        wk.load(tmp_path / "model.wk")
    assert_near(wk.load(tmp_path / "model.wk", kernel=network).predict(X), model.predict(X), 1e-12)


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ([Dense(), Relu(), layers.Erf(), Dense()], r"layers\[2\], Erf: its input is not Gaussian"),
        ([Relu(), Dense()], r"layers\[0\], Relu"),
        ([Conv(), Flatten(), Relu(), Dense()], r"layers\[2\], Relu"),
        ([Conv(), layers.MaxPool(), Flatten(), Dense()], r"layers\[1\], MaxPool: the maximum"),
        ([Dense(), Relu()], r"layers\[1\], Relu: the read-out is missing"),
        ([Conv(), Relu(), Dense()], r"layers\[2\], Dense: the read-out is missing"),
        ([Conv(5, padding="valid"), Flatten(), Dense()], r"layers\[0\], Conv: .* larger than its input"),
        ([Conv(), AvgPool(4), Conv(), Flatten(), Dense()], r"layers\[2\], Conv: .* larger than its input"),
        ([Conv(), Flatten(), Conv(), Dense()], r"layers\[2\], Conv: it needs pixels"),
        ([Dense(), Residual([Dense(), Relu()]), Dense()], r"layers\[1\], Residual: its layers must end in"),
        ([Residual([Dense()]), Dense()], "raw input"),
        ([Conv(), Residual([Conv(stride=2)]), Flatten(), Dense()], "give it a shortcut"),
        ([Dense(), Relu, Dense()], r"layers\[1\] must be a layer"),
        ([], "needs from 1"),
    ],
)
def test_architectures_without_a_limit_are_refused(architecture, message):
    with pytest.raises(InputError, match=message):
        kernels.Network(architecture)(np.ones((1, 4, 4, 1)))


def test_the_step_has_no_tangent_kernel():
    with pytest.raises(InputError, match=r"layers\[1\], Coupled: the step has no derivative"):
        kernels.Network([Dense(), Coupled("step"), Dense()]).nngp_and_ntk([[1.0]])


def test_zca_whitens(rng):
    images = (rng.standard_normal((4000, 36)) @ (np.eye(36) + 0.5)).reshape(-1, 3, 4, 3) + 7
    white = wk.ZCA(1e-6).fit_transform(images)
    assert white.shape == images.shape
    assert_near(np.cov(white.reshape(4000, -1).T), np.eye(36), 0.05)
