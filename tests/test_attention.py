"""Attention and sequences of unequal length: reference values, the layers' own limits, finite networks, and models."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import widekern as wk
from helpers import assert_near, built, reference
from quick import slow_except
from widekern import InputError, kernels, layers
from widekern.cli.kernel_spec import kernel_from
from widekern.kernels import token_engine
from widekern.kernels.engines import NumpyEngine
from widekern.kernels.gradients import Gradient, Wanted, completed
from widekern.layers import Attention, Conv, Dense, Erf, Flatten, GlobalAvgPool, Relu, Residual
from widekern.testing import check_kernel, check_layer

REFERENCE, TOKENS = reference("more-networks"), reference("tokens")
POSITIONAL = Attention(1.4, 0.1, sharpness=0.8, position_variance=0.6, position_scale=2.0)
TRANSFORMER = [
    Conv(3, 1.5, 0.1),
    Residual([layers.LayerNorm(), POSITIONAL]),
    Residual([Dense(2.0, 0.1), Relu(), Dense()]),
    GlobalAvgPool(),
    Dense(1.2, 0.1),
]


@dataclass(frozen=True)
class Square(layers.Layer):
    """The product of two dense layers, as a user would write it."""

    gain: float = 1.5
    hyperparameters = ("gain",)
    needs_all_pairs = False

    def follow(self, state):
        return state._replace(gaussian=False, wide=True)

    def limit(self, covariance):
        factor = Dense(self.gain).limit(covariance)
        return covariance.replace(factor.nngp**2, 2 * factor.nngp * factor.ntk)

    def finite(self, x, weights):
        return Dense(self.gain).finite(x, weights) * Dense(self.gain).finite(x, weights)


HIDDEN = {
    "transformer": TRANSFORMER[:-2],
    "keys only": [Dense(), Attention(position_variance=2.0, positions_in_values=False), layers.Gelu()],
    "windows": [Conv(3, stride=2), Relu(), POSITIONAL, Conv(2, padding="circular"), Erf(), layers.AvgPool(2)],
    "enlarged": [Attention(), layers.ConvTranspose(3, stride=2), layers.Tanh(), layers.LocalConv(3), layers.Exp()],
    "product": [Dense(), layers.Parallel([[Attention(), Erf()], [Dense(1.0, 0.2)]], "product")],
    "concat": [layers.Parallel([[Attention(width=3)], [Dense(width=9), Relu()]], "concat")],
    "dropout": [Dense(), Relu(), layers.Dropout(0.3), Attention(), layers.Coupled("erf", 3.0)],
    "own layer": [Attention(), Square(), Attention()],
}


def sequences(rng, lengths, channels=2):
    return [rng.standard_normal((length, channels)) for length in lengths]


def by_limits(network, X, Y):
    out = np.empty((len(X), len(Y)))
    NumpyEngine(network._architecture(), X.shape[1:], ntk=network.kind == "ntk").fill(X, Y, out)
    return out


@pytest.fixture
def small_bundles(monkeypatch):
    monkeypatch.setattr(token_engine, "_TOKENS_PER_BUNDLE", 20)


def check_reference(case, kind, X, Y):
    network = kernels.Network(built(case["layers"]), kind)
    assert_near(network(X, Y), case[kind], 1e-10)
    assert_near(network.nngp_and_ntk(X + Y)[kind == "ntk"][: len(X), len(X) :], case[kind], 1e-10)
    assert_near(np.concatenate(network.input_gradient(X, Y)), np.concatenate(case[f"{kind}_input_gradient"]), 1e-9)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("name", ["attention", "attention-twice"])
def test_reference_values(name, kind):
    (case,) = (case for case in REFERENCE["cases"] if case["name"] == name)
    check_reference(case, kind, *(REFERENCE["inputs"][case["inputs"]][side] for side in "XY"))


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("case", TOKENS["cases"], ids=lambda case: case["name"])
def test_reference_values_with_encodings_unequal_lengths_and_graphs(case, kind):
    inputs, make = TOKENS["inputs"][case["inputs"]], wk.Graph if case["inputs"] == "graphs" else np.array
    check_reference(case, kind, *([make(*example) for example in inputs[side]] for side in "XY"))


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.usefixtures("small_bundles")
def test_the_engine_gives_the_layers_limits(name, rng):
    network = kernels.Network([*HIDDEN[name], GlobalAvgPool(), Dense(1.1, 0.1)], "ntk")
    X = rng.standard_normal((5, 7, 2))
    assert_near(network(X, X[2:]), by_limits(network, X, X[2:]), 1e-7)
    assert_near(network.diag(X), np.diag(by_limits(network, X, X)), 1e-7)


@pytest.mark.parametrize("shape", [(4, 6, 2), (2, 4, 2, 3)], ids=["images", "volumes"])
def test_attention_over_patches_in_the_standard_parameterisation(shape, rng):
    hidden = [Conv(2, 1.5, 0.1, stride=2, width=4), Attention(position_variance=0.5, position_scale=1.0, width=6)]
    network = kernels.Network([*hidden, Relu(), Conv(1, width=3), Flatten(), Dense()], "ntk", "standard")
    X, Y = rng.standard_normal((2, 3, *shape))
    assert_near(network(X, Y), by_limits(network, X, Y), 1e-10)


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.usefixtures("small_bundles")
def test_each_sequence_is_as_if_it_stood_alone(name, rng):
    network = kernels.Network([*HIDDEN[name], layers.GlobalSumPool(), Dense()], "ntk")
    X = sequences(rng, [9, 4, 23, 4, 9])
    gram = network(X)
    for first, second in (0, 4), (1, 3), (2, 2):
        assert gram[first, second] == pytest.approx(by_limits(network, X[first][None], X[second][None]).item(), 1e-6)
    assert_near(network([X[1]], X[2][None]), gram[1:2, 2:3], 1e-10)
    assert_near(network.tile(X[:2], X[::-1]), gram[:2, ::-1], 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("padding", ["same", "circular"])
def test_a_sequence_may_be_shorter_than_a_padded_window(padding, rng):
    hidden = [Conv(5, 1.0, 0.1, padding=padding), Erf(), Conv(4, stride=2, padding=padding)]
    network, X = kernels.Network([*hidden, GlobalAvgPool(), Dense()], "ntk"), sequences(rng, [1, 2, 9])
    assert_near(np.diag(network(X)), [by_limits(network, x[None], x[None]).item() for x in X], 1e-10)
    assert_near(network(X)[:1, :1], network(X[0][None]), 1e-10)
    assert_near(network(X)[1:2, 1:2], network(X[1][None]), 1e-10)


def test_kernel_files_spell_attention_and_aggregation(tmp_path):
    (tmp_path / "kernel.toml").write_text("""
        layers = [
            { type = "Aggregate", normalization = "mean", self_loops = false },
            { type = "Dense" },
            { type = "Attention", sharpness = 2.0, position_variance = 0.5, positions_in_values = false },
            { type = "GlobalSumPool" },
            { type = "Dense" },
        ]""")
    attention = Attention(sharpness=2.0, position_variance=0.5, positions_in_values=False)
    expected = [layers.Aggregate("mean", self_loops=False), Dense(), attention, layers.GlobalSumPool(), Dense()]
    assert list(kernel_from(str(tmp_path / "kernel.toml")).layers) == expected


def test_positional_encodings_make_the_order_matter(rng):
    x, y = sequences(rng, [5, 8])
    for variance in 0.0, 1.0:
        hidden = [Dense(), Attention(sharpness=2.0, position_variance=variance), Relu()]
        forwards, backwards = kernels.Network([*hidden, GlobalAvgPool(), Dense()])([x, x[::-1]], [y]).ravel()
        assert (abs(forwards - backwards) > 1e-6) == (variance > 0)


@pytest.mark.parametrize("name", slow_except(HIDDEN, "transformer"))
@pytest.mark.usefixtures("small_bundles")
def test_gradients_match_differences(name, rng):
    network = kernels.Network([*HIDDEN[name], GlobalAvgPool(), Dense(1.1, 0.1)], "ntk")
    # At a bias of 0, a token of little variance bends the kernel too sharply for differences.
    network.set_params(**{key: 0.05 for key, value in network.get_params().items() if "bias" in key and value == 0})
    X, Y, weights = sequences(rng, [6, 17, 4]), sequences(rng, [5, 7]), rng.standard_normal((3, 2))
    rows, columns = (layers.ragged.pack("X", part) for part in (X, Y))
    expected = completed(Gradient(), network, rows, columns, weights, Wanted()).parameters
    assert network.gradient(X, Y, weights) == pytest.approx(expected, rel=1e-5, abs=1e-6)

    direction = sequences(rng, [6, 17, 4])
    ahead, behind = (network([x + step * d for x, d in zip(X, direction, strict=True)], Y) for step in (1e-5, -1e-5))
    slope = sum(map(np.vdot, network.input_gradient(X, Y, weights), direction))
    assert slope == pytest.approx(np.vdot(weights, ahead - behind) / 2e-5, rel=1e-6)


@pytest.mark.slow
def test_finite_attention_tends_to_its_limit(rng):
    check_layer(POSITIONAL, rng.standard_normal((4, 4, 2)), width=128, n_networks=100)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_finite_networks_on_unequal_sequences(kind, rng):
    network, X = kernels.Network(TRANSFORMER, kind), sequences(rng, [2, 7, 4])
    estimates = [network.finite(96, seed).kernel(X) for seed in range(60)]
    assert_near(np.mean(estimates, axis=0), network(X), 0.08)
    finite = network.finite(8, random_state=0)
    assert_near(finite(X)[1:2], finite(X[1][None]), 1e-12)


@pytest.mark.slow
def test_conformance_and_single_precision(rng):
    check_kernel(kernels.Network(TRANSFORMER), rng.standard_normal((6, 5, 2)))
    network, X = kernels.Network(TRANSFORMER, "ntk"), sequences(rng, [40, 3, 400])
    single = network([x.astype(np.float32) for x in X])
    assert single.dtype == np.float32
    assert_near(single, network(X), 1e-4)


@pytest.mark.slow
def test_the_memory_limit_is_kept(rng):
    network, X = kernels.Network(TRANSFORMER, "ntk"), sequences(rng, rng.integers(20, 60, 40))
    network(X[:2])
    tracemalloc.start()
    network(X, memory_limit="60MB")
    assert tracemalloc.get_traced_memory()[1] < 60e6
    tracemalloc.stop()
    with pytest.raises(wk.MemoryLimitError):
        network(X[:2], sequences(rng, [3, 3000]), memory_limit="60MB")


MODELS = {
    "ridge": wk.KernelRidgeRegressor,
    "ridge classifier": wk.KernelRidgeClassifier,
    "logistic": wk.KernelLogisticClassifier,
    "passive-aggressive": lambda kernel: wk.PassiveAggressiveClassifier(kernel, random_state=0),
    "gp": lambda kernel: wk.GPRegressor(2.0 * kernel.named("network") + 1.0, optimize=False, noise_variance=0.01),
    "gp classifier": lambda kernel: wk.GPClassifier(10.0 * kernel, optimize=False),
}


@pytest.mark.parametrize("equal", [False, True], ids=["fitted on unequal lengths", "fitted on one length"])
@pytest.mark.parametrize("name", slow_except(MODELS, "ridge"))
def test_models_take_sequences_of_any_length(name, equal, rng, tmp_path):
    labels, test_labels = np.arange(24) % 2, np.arange(6) % 2
    X, test = sequences(rng, [6] * 24 if equal else rng.integers(4, 9, 24)), sequences(rng, [5, 30, 6, 7, 12, 12])
    X, test = ([x + 3 * c - 1.5 for x, c in zip(*pair, strict=True)] for pair in ((X, labels), (test, test_labels)))
    model = MODELS[name](kernels.Network([Dense(0.5), Attention(), Erf(), GlobalAvgPool(), Dense(1.0, 1.0)])).fit(
        X, labels
    )
    predicted = model.predict(test)
    assert np.round(predicted).tolist() == test_labels.tolist()
    assert_near(model.predict(test[4:]), predicted[4:], 1e-5)
    wk.save(model, tmp_path / "model.wk")
    assert_near(wk.load(tmp_path / "model.wk").predict(test), predicted, 1e-12)
    with pytest.raises(ValueError, match="channels"):
        model.predict(sequences(rng, [3, 4], channels=5))


def test_a_gaussian_process_on_sequences_is_that_of_the_matrix(rng):
    network, X, test = kernels.Network(TRANSFORMER), sequences(rng, [3, 5, 4, 8, 2]), sequences(rng, [11, 2])
    y = rng.standard_normal(5)
    gp = wk.GPRegressor(network, noise_variance=0.1, optimize=False, normalize_y=False).fit(X[:4], y[:4])
    mean, covariance = gp.update(X[4:], y[4:]).predict(test, return_cov=True)
    gain = np.linalg.solve(network(X) + 0.1 * np.eye(5), network(X, test)).T
    assert_near(mean, gain @ y, 1e-8)
    assert_near(covariance, network(test) - gain @ network(X, test), 1e-8)
    assert np.isfinite(cross_val_score(wk.KernelRidgeRegressor(network), X + test, np.arange(7.0), cv=2)).all()


def test_what_needs_examples_of_one_shape_says_so(rng):
    network, X, y = kernels.Network([Attention(), GlobalAvgPool(), Dense()]), sequences(rng, [3, 5, 4]), [7.0, 7.1, 6.9]
    gp = wk.GPRegressor(network, 0.01, wk.means.Polynomial(degree=0), optimize=False).fit(X, y)
    assert gp.predict(sequences(rng, [9, 2])) == pytest.approx(7.0, abs=0.5)
    with pytest.raises(InputError, match="a derivative needs examples of one shape"):
        gp.predict_gradient(X)
    for mean in wk.means.Polynomial(degree=1), lambda X: X.sum():
        with pytest.raises(InputError, match="needs examples of one shape"):
            wk.GPRegressor(network, 0.01, mean, optimize=False).fit(X, y)


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        (kernels.RBF(), [np.ones((2, 1)), np.ones((3, 1))], "need a kernels.Network that pools"),
        (kernels.NTK(), [np.ones((2, 1)), np.ones((3, 1))], "need a kernels.Network that pools"),
        (kernels.Network([Attention(), Flatten(), Dense()]), [np.ones((2, 1)), np.ones((3, 1))], "2 and 3 positions"),
        (kernels.Network(TRANSFORMER), [np.ones((2, 1)), np.ones((3, 2))], r"X\[1\] has 2 channels"),
        (kernels.Network(TRANSFORMER), [np.ones((2, 1)), np.ones((0, 1))], r"X\[1\] is empty"),
        (kernels.Network(TRANSFORMER), [np.ones((2, 1)), np.full((3, 1), np.nan)], r"X\[1\] contains NaN"),
        (kernels.Network(TRANSFORMER), [np.ones((2, 1)), np.full((3, 1), 1e200)], "overflows"),
        (kernels.Network(TRANSFORMER), [np.ones(2), np.ones(3)], r"shape \(length, channels\)"),
        (kernels.Network(TRANSFORMER), np.ones((4, 3)), "it needs pixels"),
    ],
)
def test_bad_inputs_are_refused(kernel, X, message):
    with pytest.raises(InputError, match=message):
        kernel(X)


def test_bad_layers_are_refused():
    with pytest.raises(InputError, match="put Dense or Conv before it"):
        kernels.Network([POSITIONAL, GlobalAvgPool(), Dense()])
    with pytest.raises(InputError, match="sharpness"):
        Attention(sharpness=-1.0)
