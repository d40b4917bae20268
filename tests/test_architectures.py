"""Branches, dropout, transposed, local and 3-D convolutions, and the standard parameterisation."""

import pickle
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import widekern as wk
from helpers import Unchanged, assert_near, built, check_against_differences, reference
from widekern import InputError, kernels
from widekern.layers import (
    AvgPool,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Erf,
    Flatten,
    GaussianPool,
    Gelu,
    GlobalAvgPool,
    LocalConv,
    Parallel,
    Relu,
    Residual,
    Tanh,
)
from widekern.testing import check_layer

REFERENCE = reference("more-networks")
CASES = [case for case in REFERENCE["cases"] if not case["name"].startswith(("attention", "gradient"))]
EACH_CASE = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
ENGINES = pytest.mark.parametrize("first", [[], [Unchanged()]], ids=["compiled", "numpy"])


def network_of(case, kind="ntk", first=()):
    return kernels.Network([*first, *built(case["layers"])], kind, case["parameterization"])


def inputs_of(case, dtype=np.float64):
    return (np.array(REFERENCE["inputs"][case["inputs"]][name], dtype) for name in "XY")


@ENGINES
@EACH_CASE
def test_reference_values(case, first, dtype):
    (X, Y), tolerance = inputs_of(case, dtype), 1e-10 if dtype == np.float64 else 1e-5
    for kind in "nngp", "ntk":
        network = network_of(case, kind, first)
        assert_near(network(X, Y), case[kind], tolerance)
        if own := case.get(f"{kind}_own"):
            assert_near(network(X), own, max(tolerance, 1e-8))
            assert_near(network.diag(X), np.diag(own), max(tolerance, 1e-8))


@EACH_CASE
def test_gradients_of_the_reference_networks(case, rng):
    X, Y = (rng.standard_normal([min(n, 4) for n in examples.shape]) for examples in inputs_of(case))
    check_against_differences(network_of(case), X, Y, rng)


@EACH_CASE
def test_model_files(case, tmp_path):
    X, Y = inputs_of(case)
    model = wk.KernelRidgeRegressor(network_of(case), 0.1).fit(X, [1.0, -1.0, 2.0])
    wk.save(model, tmp_path / "model.wk")
    loaded = wk.load(tmp_path / "model.wk")
    assert_near(loaded.kernel_(X, Y), case["ntk"], 1e-10)
    assert_near(loaded.predict(Y), model.predict(Y), 0)


def toml(value):
    """Spell a reference case's layers, or one of their settings, as a kernel file does."""
    if not isinstance(value, list):
        return repr(value)
    if value and isinstance(value[0], str):
        fields = {"type": value[0]} | dict(*value[1:])
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in fields.items()) + " }"
    return "[" + ", ".join(map(toml, value)) + "]"


@EACH_CASE
def test_kernel_files(case, run):
    X, _ = inputs_of(case)
    np.savez("data.npz", X=X, y=np.arange(3) % 2)
    Path("kernel.toml").write_text(
        f"kind = 'ntk'\nparameterization = '{case['parameterization']}'\naxes = {max(X.ndim - 2, 1)}\n"
        f"layers = {toml(case['layers'])}\n"
    )
    run("gram", "data.npz", "--scale", "none", "--kernel", "kernel.toml", "--out", "gram.npy")
    assert_near(np.load("gram.npy"), network_of(case)(X), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (Parallel([[Conv(2, 1.5, 0.1)], [Relu(), Dense(2.0)], []]), (2, 3, 2)),
        (Parallel([[Conv(2), Relu()], [Erf()], [Parallel([[Dense(3.0)], [Dense()]], "concat")]], "concat"), (2, 3, 2)),
        (Parallel([[Dense(2.0), Relu()], [Conv(2, 1.5, 0.1)], [Erf()]], "product"), (2, 3, 2)),
        (Conv((2, 1, 2), 1.5, 0.1), (3, 2, 2, 2)),
        (ConvTranspose(2, 1.5, 0.1, stride=(2, 1, 1), padding="circular"), (2, 2, 2, 2)),
        (ConvTranspose(3, 1.5, 0.1, stride=2, padding="valid"), (3, 2)),
        (LocalConv((2, 1, 1), 1.5, 0.1), (2, 2, 2, 2)),
        (AvgPool((2, 1, 2), 1, "same"), (3, 2, 2, 2)),
        (GaussianPool(), (3, 3, 2, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_finite_forms(layer, shape, rng):
    check_layer(layer, rng.standard_normal((4, *shape)), width=128, n_networks=100)


@pytest.mark.parametrize("bias", [0.0, 0.3])
def test_the_standard_ntk_is_that_of_finite_networks(bias, rng):
    X, hidden = rng.standard_normal((3, 3, 2)), {"weight_variance": 1.5, "bias_variance": bias}
    branches = Parallel([[LocalConv(2, **hidden, width=16), Erf()], [Dense(**hidden, width=48), Relu()]], "concat")
    body = [Conv(2, **hidden, width=64), Relu(), Dropout(0.2), branches, Flatten(), Dense(**hidden)]
    network = kernels.Network(body, "ntk", "standard")
    assert_near(np.mean([network.finite(64, seed).kernel(X) for seed in range(150)], axis=0), network(X), 0.06)


def test_the_standard_ntk_of_a_linear_network_by_hand(rng):
    X = rng.standard_normal((4, 5))
    network = kernels.Network([Dense(2.0, 0.5, width=7), Dense(3.0)], "ntk", "standard")
    first_layer, second_layer = 3 * (X @ X.T + 1), 7 * (2 * X @ X.T / 5 + 0.5)
    assert_near(network(X), first_layer + second_layer, 1e-14)


def test_the_nngp_does_not_depend_on_the_parameterisation_or_the_widths(rng):
    X = rng.standard_normal((4, 5))
    expected = kernels.Network([Dense(2.0, 0.5), Relu(), Dense()])(X)
    for width in None, 3:
        assert_near(
            kernels.Network([Dense(2.0, 0.5, width=width), Relu(), Dense()], "nngp", "standard")(X), expected, 0
        )


def test_concatenated_branches_count_by_their_widths(rng):
    X, branches = rng.standard_normal((4, 5)), [[Dense(width=10), Relu()], [Dense(2.0, width=30), Erf()]]
    narrow, wide = (kernels.Network([*branch, Dense()], "ntk")(X[:2], X[2:]) for branch in branches)
    joined = kernels.Network([Parallel(branches, "concat"), Dense()], "ntk")
    assert_near(joined(X[:2], X[2:]), (narrow + 3 * wide) / 4, 1e-12)


def test_a_volume_of_one_slice_is_an_image(rng):
    X = rng.standard_normal((3, 4, 5, 2))
    image, volume = (
        kernels.Network([Conv((*one, 3, 2)), Relu(), AvgPool((*one, 2, 2)), Dense(), Erf(), Flatten(), Dense()], "ntk")
        for one in ((), (1,))
    )
    assert_near(volume(X[:, None]), image(X), 1e-13)


def test_the_axes_of_a_volume_are_alike(rng):
    X = rng.standard_normal((3, 2, 4, 6, 1))
    network = kernels.Network([Conv(3), Relu(), AvgPool(2), ConvTranspose(2, stride=2), Erf(), Flatten(), Dense()])
    assert_near(network(X.transpose(0, 3, 1, 2, 4)), network(X), 1e-12)


@ENGINES
def test_dropout_treats_equal_inputs_as_one_wherever_they_stand(first, rng):
    X = rng.standard_normal((40, 3))
    X[0, 0] = 0.0
    Y = np.array([X[37], X[0] * [-1, 1, 1], X[37], X[5] + 1e-9])
    plain, dropped = (kernels.Network([*first, Dense(), Relu(), *extra, Dense()]) for extra in ([], [Dropout(0.75)]))
    expected = plain(X, Y)
    expected[[37, 0, 37], [0, 1, 2]] *= 4
    assert_near(dropped(X, Y), expected, 1e-8)


def test_the_gradient_of_dropout_includes_its_raised_diagonal(rng):
    X, weights = rng.standard_normal((3, 4, 2)), rng.standard_normal((3, 3))

    def network(variance):
        return kernels.Network([Conv(2, variance, 0.1), Erf(), Dropout(0.4), Conv(2), Erf(), Flatten(), Dense()], "ntk")

    expected = np.vdot(weights, network(1.5 + 1e-6)(X) - network(1.5 - 1e-6)(X)) / 2e-6
    assert network(1.5).gradient(X, X, weights)["layers__0__weight_variance"] == pytest.approx(expected, rel=1e-6)


@st.composite
def blocks(draw, nested=False):
    """Layers that keep the number of pixels, and take Gaussian inputs to Gaussian outputs."""
    weighted = st.builds(
        lambda kind, size, bias, padding: kind(size, 1.4, bias, padding=padding, width=4),
        st.sampled_from([Conv, ConvTranspose, LocalConv]),
        st.integers(1, 3),
        st.sampled_from([0.0, 0.2]),
        st.sampled_from(["same", "circular"]),
    ) | st.just(Dense(1.2, 0.1, width=4))
    start = draw(st.sampled_from([[], [Relu()], [Erf(), Dropout(0.3)], [Dropout(0.1)], [AvgPool(2, 1, "same"), Erf()]]))
    if nested or draw(st.booleans()):
        return [*start, draw(weighted)]
    branches = draw(st.permutations([[], *draw(st.lists(blocks(nested=True), min_size=1, max_size=2))]))
    return [Parallel(branches, draw(st.sampled_from(["sum", "product", "concat"]))), draw(weighted)]


@settings(max_examples=25)
@given(
    body=st.lists(blocks(), min_size=1, max_size=3),
    shape=st.sampled_from([(5, 2), (3, 4, 1), (2, 3, 2, 2)]),
    read_out=st.sampled_from([Flatten(), GlobalAvgPool()]),
    parameterization=st.sampled_from(["ntk", "standard"]),
)
def test_the_compiled_engine_agrees_with_the_limits(body, shape, read_out, parameterization):
    X = np.random.default_rng(0).standard_normal((3, *shape))
    architecture = [Dense(1.0, 0.1, width=4), *(layer for block in body for layer in block), Erf(), read_out, Dense()]
    compiled, plain = (
        kernels.Network([*first, *architecture], "ntk", parameterization) for first in ([], [Unchanged()])
    )
    assert_near(compiled.nngp_and_ntk(X, X[1:]), plain.nngp_and_ntk(X, X[1:]), 1e-7)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_vectors_over_several_strips_and_batches(kind, dtype, rng):
    X = rng.standard_normal((300, 3)) * np.linspace(0.1, 2, 300)[:, None]
    gate = Parallel([[Tanh(), Dense(2.0)], [Relu(), Dropout(0.2), Dense(1.0, 0.3)], []], "product")
    body = [Dense(1.0, 0.1), gate, Dense(0.3), Residual([Gelu(), Dense()])]
    compiled, plain = (kernels.Network([*first, *body], kind) for first in ([], [Unchanged()]))
    expected, tolerance = plain(X[::30], X), 1e-8 if dtype == np.float64 else 1e-5
    X = X.astype(dtype)
    tile = np.empty((10, 300), dtype)
    compiled.fill_tile(X[::30], X, tile)
    assert_near(tile, expected, tolerance)
    assert_near(compiled(X, X[::100]), compiled(X[::100], X).T, tolerance)
    assert_near(compiled.diag(X)[::30], np.diag(expected[:, ::30]), tolerance)


@pytest.mark.parametrize("activation", [Relu(), pytest.param(Tanh(), marks=pytest.mark.slow)], ids=repr)
def test_vectors_keep_to_the_memory_limit(activation, rng):
    X = rng.standard_normal((600, 40))
    network = kernels.Network([Dense(), *[activation, Dropout(), Dense()] * 3], "ntk")
    expected = network(X)
    tracemalloc.start()
    actual = network(X, memory_limit="8MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert_near(actual, expected, 1e-8)


def test_an_image_can_grow_from_one_pixel(rng):
    X, body = rng.standard_normal((3, 1, 1, 4)), [ConvTranspose(4, stride=2), Erf(), GlobalAvgPool(), Dense()]
    assert_near(kernels.Network(body, "ntk")(X), kernels.Network([Unchanged(), *body], "ntk")(X), 1e-12)


@pytest.mark.slow
@EACH_CASE
def test_on_the_gpu(case, rng):
    X, Y = (rng.standard_normal([1, *(min(n, 3) for n in examples.shape[1:])]) for examples in inputs_of(case))
    X, Y = (examples[:, :2, :2, :2] if examples.ndim == 5 else examples for examples in (X, Y))
    network = network_of(case) if X.ndim < 5 else kernels.Network([Conv(2), Relu(), GlobalAvgPool(), Dense()], "ntk")
    assert_near(network(X, Y, device="cuda"), network(X, Y), 1e-12)


def shaped(*shape):
    return np.ones((2, *shape))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Dropout(1), "must be below 1"),
        (lambda: Dropout(-0.1), "rate"),
        (lambda: Dense(width=0), "width"),
        (lambda: Conv(width=2.5), "width"),
        (lambda: Conv((3, 3, 3, 3)), "size"),
        (lambda: Parallel([]), "at least one list of layers"),
        (lambda: Parallel([Dense(), Dense()]), r"branches\[0\]"),
        (lambda: Parallel([[Dense()]], "mean"), "combine"),
        (lambda: kernels.Network([Dense()], "ntk", "maximal"), "parameterization"),
        (lambda: kernels.Network([Dense(), Relu(), Dense()], "ntk", "standard"), r"layers\[0\].*Dense\(width=512\)"),
        (lambda: kernels.Network([Dropout(), Dense()]), "put Dense or Conv before it"),
        (lambda: kernels.Network([Dense(), Dropout(), Relu(), Dense()]), r"layers\[2\], Relu"),
        (lambda: kernels.Network([Dense(), Parallel([[Relu()], []]), Dense()]), "they are correlated"),
        (lambda: kernels.Network([Dense(), Parallel([[Relu()], []], "product"), Dense()]), "depend on each other"),
        (lambda: kernels.Network([Parallel([[Dense()], [Dense()]], "product"), Relu(), Dense()]), r"layers\[1\], Relu"),
        (lambda: kernels.Network([Parallel([[Dense()], [Dense(2.0)]], "concat"), Erf(), Dense()]), r"layers\[1\], Erf"),
        (lambda: kernels.Network([Parallel([[Dense()], []], "concat"), Dense()]), "raw input"),
        (lambda: kernels.Network([Parallel([[Conv(), Flatten()], [Conv()]], "concat"), Dense()]), "only some"),
        (lambda: kernels.Network([Parallel([[Conv(stride=2)], [Conv()]]), Flatten(), Dense()])(shaped(4, 1)), "pixels"),
        (lambda: kernels.Network([Dense(width=3), Residual([Dense(width=4)])])(shaped(2)), "4 and 3 channels"),
        (
            lambda: kernels.Network([Parallel([[Dense(width=3)], [Dense()]], "concat"), Dense()])(shaped(2)),
            "to all of them or to none",
        ),
        (lambda: kernels.Network([Conv(), Flatten(), Dense()])(shaped(3, 3, 3, 3, 1)), "at most three spatial axes"),
        (lambda: kernels.Network([Conv(), GlobalAvgPool(), Dense()])(shaped(40, 40, 2, 1)), "depth times the height"),
        (lambda: kernels.Network([ConvTranspose(stride=4096), Flatten(), Dense()])(shaped(9, 1)), "at most 16,384"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("number", [512, np.int64(64)])
def test_a_width_in_the_place_of_the_variance_is_warned_of(number):
    with pytest.warns(UserWarning, match=rf"Dense\(width={number}\)") as caught:
        layer = Dense(number)
    assert caught[0].filename == __file__
    assert layer.weight_variance == number
    with warnings.catch_warnings(action="error"):
        Dense(2), Dense(512.0), Dense(weight_variance=512), Dense(width=512), pickle.loads(pickle.dumps(layer))
        clone(kernels.Network([layer])).set_params(layers__0__bias_variance=1.0)


def test_a_named_variance_of_a_ready_made_network_is_not_warned_of():
    ready_made = kernels.NNGP, kernels.NTK, kernels.Stochastic, kernels.conv_stochastic
    with warnings.catch_warnings(action="error"):
        for make in (*ready_made, kernels.myrtle5, kernels.resnet32):
            make(weight_variance=20).diag(np.ones((1, 8, 8, 1)))
