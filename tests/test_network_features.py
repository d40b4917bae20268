"""Layer-wise Nystrom features, against the exact engine."""

import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import widekern as wk
from helpers import assert_near
from widekern import FitWarning, InputError, MemoryLimitError, kernels
from widekern import layers as L
from widekern.models.sketch import features as features_module
from widekern.models.sketch.mirror import Mirror, principal_axes
from widekern.models.sketch.network import Sketch, SoftMaximum, Whitening, Width

DIGITS = load_digits().images / 16
CONV, READ_OUT = L.Conv(3, 2.0, 0.1), [L.Flatten(), L.Dense(1.5, 0.2)]
IMAGE, SIGNAL, VECTOR = (4, 5, 2), (9, 3), (6,)
ACTIVATIONS = [L.Relu(), L.Step(), L.Erf(), L.Gelu(), L.Sin(), L.Tanh(), L.Abs(), L.LeakyRelu(0.2), L.Exp(), np.cos]
CASES = {
    "myrtle5": (kernels.myrtle5().layers, (8, 8, 3)),
    "myrtle10": (kernels.myrtle10().layers, (8, 8)),
    "stochastic": (kernels.conv_stochastic(size=3).layers, IMAGE),
    "stochastic erf": (kernels.conv_stochastic("erf", size=3).layers, IMAGE),
    "gaussian pool": ([CONV, L.Exp(), L.GaussianPool(2), CONV, L.Exp(5.0), *READ_OUT], IMAGE),
    "pool first": ([L.AvgPool(2, 1, "same"), CONV, L.AvgPool(2), L.Relu(), L.GlobalAvgPool(), L.Dense()], IMAGE),
    "paddings": (
        [L.Conv(2, padding="circular"), L.Conv((1, 3), stride=2), L.Conv(2, padding="valid"), *READ_OUT],
        IMAGE,
    ),
    "layer norm": ([CONV, L.LayerNorm(), L.Gelu(), CONV, L.LayerNorm(), *READ_OUT], IMAGE),
    "residual": (
        [
            CONV,
            L.Residual([L.Relu(), CONV, L.Residual([L.Erf(), L.Dense()])]),
            L.Residual([L.Relu(), L.Conv(3, stride=2)], [L.Conv(1, stride=2)]),
            L.Relu(),
            *READ_OUT,
        ],
        IMAGE,
    ),
    "branches": (
        [L.Dense(), L.Parallel([[L.Relu(), L.ConvTranspose(2)], [], [np.tanh, L.Dense()]]), L.Relu(), *READ_OUT],
        IMAGE,
    ),
    "dense head": ([CONV, L.Relu(), *READ_OUT, L.Tanh(), L.Dense()], IMAGE),
    "signal": ([CONV, L.Relu(), L.AvgPool(2), CONV, L.Erf(), L.GlobalAvgPool(), L.Dense()], SIGNAL),
    **{f"dense {k}": ([L.Dense(1.5, 0.3), activation, L.Dense()], VECTOR) for k, activation in enumerate(ACTIVATIONS)},
}


def error_of(features, network, X):
    rows, exact = features.transform(X).astype(np.float64), network(X)
    return np.linalg.norm(rows @ rows.T - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("name", CASES)
def test_with_a_landmark_for_each_pixel_the_features_are_exact(name, rng):
    layers, shape = CASES[name]
    network, X = kernels.Network(layers), rng.standard_normal((3, *shape))
    X[0] = 0
    features = wk.NetworkFeatures(network, 200).fit(X)
    rows = features.transform(X)
    assert_near(rows @ rows.T, network(X), 1e-6)
    assert features.report_.kernel_error < 1e-6


@pytest.mark.parametrize("network", [kernels.myrtle5(), kernels.conv_stochastic(size=3)], ids=["myrtle", "stochastic"])
def test_the_error_on_new_images_falls_and_is_reported(network):
    errors = []
    for n_landmarks in 8, 32, 128:
        features = wk.NetworkFeatures(network, n_landmarks).fit(DIGITS[:80].astype(np.float32))
        errors.append(error_of(features, network, DIGITS[1000:1032]))
        assert features.report_.kernel_error == pytest.approx(errors[-1], rel=0.5)
    assert errors[0] > 1.3 * errors[1] > 1.3**2 * errors[2]
    assert errors[2] < 0.02


def test_the_step_keeps_blank_patches_apart(dtype):
    network, X = kernels.Network([L.Conv((3, 3)), L.Step(), *READ_OUT]), np.zeros((3, 5, 5), dtype)
    X[1, 0, 0], X[2, 3, 2] = 1, -2
    rows = wk.NetworkFeatures(network).fit_transform(X)
    assert rows.dtype == dtype
    assert_near(rows @ rows.T, network(X), 2e-3)


def test_widths_for_each_activation():
    network = kernels.Network([L.Conv((3, 3)), L.Relu(), L.AvgPool(2), L.Conv(3), L.Relu(), L.Flatten(), L.Dense()])
    features = wk.NetworkFeatures(network, [40, 70], n_channels=[12, 20]).fit(DIGITS[:60])
    assert features.transform(DIGITS[:3]).shape == (3, 4 * 4 * 20)
    assert len(features.get_feature_names_out()) == 4 * 4 * 20
    assert error_of(features, network, DIGITS[100:120]) < 0.03


def test_a_poor_or_unmeasured_error_warns(rng, monkeypatch):
    network, X = kernels.Network([L.Dense(9.0), L.Sin(), L.Dense()]), rng.standard_normal((200, 20))
    with pytest.warns(FitWarning, match="miss the exact kernel by .*raise `n_landmarks`"):
        wk.NetworkFeatures(network, 4).fit(X)
    monkeypatch.setattr(features_module, "_CHECKED_PIXEL_PAIRS", 0)
    with pytest.warns(FitWarning, match="was not measured"):
        assert np.isnan(wk.NetworkFeatures(network, 4).fit(X).report_.kernel_error)


def test_the_transform_streams_within_the_memory_limit():
    features = wk.NetworkFeatures(kernels.myrtle5(), 32).fit(DIGITS[:50].astype(np.float32))
    images = np.tile((16 * DIGITS).astype(np.uint8), (3, 1, 1))
    expected = features.transform(images[:40])
    tracemalloc.start()
    rows = features.set_params(memory_limit="12MB").transform(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6  # the second layer's patches alone take 400 MB
    assert_near(rows[:40], expected, 1e-4)
    with pytest.raises(MemoryLimitError, match=r"features needs [\d,]+ bytes"):
        features.set_params(memory_limit="100kB").transform(images)
    with pytest.raises(MemoryLimitError, match="finding the landmarks"):
        features.fit(images)


def test_a_saved_transformer_gives_the_same_features(tmp_path):
    features = wk.NetworkFeatures(kernels.Network(CASES["residual"][0]), 16).fit(DIGITS[:20, :, :, None])
    expected = features.transform(DIGITS[20:25, :, :, None])
    wk.save(features.set_params(n_landmarks=3, network=kernels.myrtle5()), tmp_path / "features.wk")
    loaded = wk.load(tmp_path / "features.wk")
    np.testing.assert_array_equal(loaded.transform(DIGITS[20:25, :, :, None]), expected)
    assert loaded.report_ == features.report_


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((kernels.RBF(),), "must be a kernels.Network"),
        ((kernels.myrtle5("ntk"),), "NNGP only"),
        ((kernels.Network([L.Parallel([[L.Dense()], [L.Dense()]], "concat"), L.Dense()]),), 'not for combine="concat"'),
        ((kernels.Network([L.Dense(), L.Relu(), L.Dropout(), L.Dense()]),), "holds Dropout"),
        ((kernels.myrtle5(), 0), "n_landmarks must be a whole number"),
        ((kernels.myrtle5(), [8, 8]), "has 2 entries, but the network has 4 activations"),
        ((kernels.Network([L.Conv((9, 9), padding="valid"), *READ_OUT]),), r"layers\[0\], Conv: its window"),
    ],
)
def test_bad_settings(arguments, message):
    features = wk.NetworkFeatures(*arguments)
    with pytest.raises(InputError, match=message):
        features.fit(DIGITS[:5])
    with pytest.raises(NotFittedError):
        features.transform(DIGITS[:5])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_transformer():
    check_estimator(wk.NetworkFeatures(kernels.Network([L.Dense(1.0, 0.1), L.Relu(), L.Dense()]), 8))


@pytest.mark.parametrize("top", [L.Exp(), SoftMaximum(14.0, 0.2)])
def test_a_symmetric_sketch_knows_the_features_of_mirrored_images(top, rng):
    first = [CONV, Whitening(0.5, 0.1), L.Exp(), L.GaussianPool(2)]
    layers = [*first, L.Conv(2, padding="valid"), top, L.GaussianPool(2), L.Flatten()]
    sketch, X = Sketch(layers, (8, 9, 3), 2, [Width(20, 9), Width(30, 11)], np.float64), rng.random((40, 8, 9, 3))
    mirror = sketch.fit(X, rng, symmetric=True)
    assert_near(mirror(sketch(X)), sketch(X[:, :, ::-1]), 1e-9)
    assert np.abs(sketch(X) - sketch(X[:, :, ::-1])).max() > 1e-3


def test_principal_axes_are_those_of_the_vectors_and_their_mirror_images(rng):
    mirror, vectors = Mirror(np.array([3, 1, 2, 0, 4]), np.array([-1, 1, -1, -1, 1])), rng.standard_normal((30, 5))
    both = np.vstack([vectors, mirror(vectors)])
    values, axes, parities = principal_axes(vectors, mirror, 5)
    assert_near(axes * values @ axes.T, both.T @ both / 60, 1e-12)
    assert_near(mirror(axes.T), parities[:, None] * axes.T, 1e-12)
