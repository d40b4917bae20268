"""Training dynamics, against gradient descent on explicit weights and against Gaussian processes."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg, special
from sklearn.exceptions import NotFittedError

import widekern as wk
from helpers import Counted, Laplace, assert_near
from widekern import analysis, kernels, layers
from widekern.analysis import TrainingDynamics


@pytest.fixture
def data(rng):
    return rng.standard_normal((7, 3)), rng.standard_normal((7, 2)), rng.standard_normal((4, 3))


def descend(jacobians, start, slope, steps, rate, penalty=0.0, momentum=0.0):
    """Train the weights of a linear model on its first 6 examples, and return its outputs on all."""
    weights = velocity = np.zeros(jacobians.shape[-1])
    for _ in range(steps):
        gradient = np.tensordot(slope(start[:6] + jacobians[:6] @ weights), jacobians[:6], 2) + penalty * weights
        velocity = momentum * velocity + gradient / 6
        weights = weights - rate * velocity
    return start + jacobians @ weights


SLOPES = {
    ("squared", 3): lambda outputs, y: outputs - y,
    ("cross-entropy", 3): lambda outputs, y: special.softmax(outputs, axis=1) - y,
    ("cross-entropy", 1): lambda outputs, y: special.expit(outputs) - y,
}


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
@pytest.mark.parametrize(("loss", "k"), SLOPES)
def test_one_model_follows_gradient_descent(loss, k, ridge, coupled, rng):
    features = rng.standard_normal((9, 4))  # fewer than the examples, so the Gram matrix is singular
    jacobians = rng.standard_normal((9, k, 5)) if coupled else np.kron(features, np.eye(k)).reshape(9, k, -1)
    rows = jacobians.reshape(9 * k, -1) if coupled else features
    n = 6 * k if coupled else 6
    K, start, y = rows @ rows[:n].T, rng.standard_normal((9, k)), rng.dirichlet(np.ones(3), 6)[:, :k]
    dynamics = TrainingDynamics("precomputed", loss=loss, ridge=ridge).fit(K[:n], y)
    expected = descend(jacobians, start, lambda f: SLOPES[loss, k](f, y), 500, 0.002, ridge * np.diag(K).mean())
    train = dynamics.predict(t=[1.0, 0.0], initial_train=start[:6])
    test = dynamics.predict(K[n:], 1.0, initial_train=start[:6], initial_test=start[6:])
    assert_near(np.vstack([train[0], test]) - start, expected - start, 3e-3)
    assert_near(train[1], start[:6], 1e-15)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_descent_diverges_just_above_the_largest_learning_rate(momentum, rng):
    features, y = rng.standard_normal((6, 4)), rng.standard_normal((6, 1))
    dynamics = TrainingDynamics("precomputed", ridge=0.5).fit(features @ features.T, y)
    penalty, largest = 0.5 * np.square(features).sum(axis=1).mean(), dynamics.max_learning_rate(momentum)
    below, above = (
        descend(features[:, None], 0 * y, lambda f: f - y, 600, factor * largest, penalty, momentum)
        for factor in (0.98, 1.02)
    )
    assert_near(below, dynamics.predict(), 1e-6)
    assert np.abs(above).max() > 1e6


@pytest.mark.parametrize("k", [1, 2])
def test_the_cross_entropy_s_rate_is_the_limit_where_classes_are_even(k, rng):
    features, y, start = rng.standard_normal((6, 8)), np.full((6, k), 0.5), 1e-6 * rng.standard_normal((6, k))
    largest = TrainingDynamics("precomputed", loss="cross-entropy").fit(features @ features.T, y).max_learning_rate()
    jacobians, slope = np.kron(features, np.eye(k)).reshape(6, k, -1), SLOPES["cross-entropy", 1 if k == 1 else 3]
    below, above = (descend(jacobians, start, lambda f: slope(f, y), 200, c * largest) for c in (0.95, 1.05))
    assert np.abs(below).max() < 1e-5 < 1e-2 < np.abs(above).max()


def test_both_integrators_agree_and_labels_are_classes(data):
    X, _, X_test = data
    labels = list("abcabca")
    by_labels = TrainingDynamics(Laplace(), loss="cross-entropy").fit(X, labels)
    by_rows = TrainingDynamics(Laplace(), loss="cross-entropy").fit(X, np.eye(3)[[0, 1, 2, 0, 1, 2, 0]])
    by_rows.set_params(memory_limit=12_000)  # too little for the implicit method's matrix
    assert_near(by_rows.predict(t=[5, 500]), by_labels.predict(t=[5, 500]), 1e-6)
    assert list(by_labels.classes_[by_labels.predict(t=1e12).argmax(axis=1)]) == labels
    assert not by_labels.predict(X_test, 0).any()


@pytest.mark.parametrize("ridge", [0.0, 0.2])
def test_the_spread_is_that_of_a_linear_map_of_the_random_start(ridge, data):
    X, y, X_test = data
    everything, driving, initial = np.vstack([X, X_test]), Laplace(3.0), 2.0 * kernels.RBF()
    shifted = driving(X) + ridge * np.eye(7)
    gain = driving(everything, X) @ np.linalg.solve(shifted, np.eye(7) - linalg.expm(-shifted * 5 / 7))
    left = np.eye(11) - np.pad(gain, [(0, 0), (0, 4)])
    expected = left @ initial(everything) @ left.T
    dynamics = TrainingDynamics(driving, ridge=ridge, initial_kernel=initial).fit(X, y)
    for rows, part in (None, slice(7)), (X_test, slice(7, None)):
        mean, covariance = dynamics.predict(rows, 5, return_cov=True)
        assert_near(mean, (gain @ y)[part], 1e-12)
        assert_near(covariance, expected[part, part], 1e-12)
        std = dynamics.predict(rows, [0, 5], return_std=True)[1]
        assert_near(std[1], np.sqrt(np.diag(expected))[part, None] * [1, 1], 1e-12)


def test_one_kernel_runs_from_the_prior_to_the_gaussian_process(data):
    X, y, X_test = data
    kernel = 2.0 * kernels.Matern()
    dynamics = TrainingDynamics(kernel, ridge=0.05).fit(X, y[:, 0])
    gp = wk.GPRegressor(kernel, noise_variance=0.1, optimize=False, normalize_y=False).fit(X, y[:, 0])
    for rows, points in (None, X), (X_test, X_test):
        means, covariances = dynamics.predict(rows, [0, np.inf], return_cov=True)
        assert_near(covariances[0], kernel(points), 1e-12)
        for actual, expected in zip((means[1], covariances[1]), gp.predict(points, return_cov=True), strict=True):
            assert_near(actual, expected, 1e-9)


@pytest.mark.parametrize(
    ("kernel", "initial"),
    [
        (kernels.NTK(2), kernels.NNGP(2)),
        (3.0 * kernels.NTK(2) + kernels.RBF(), 3.0 * kernels.NNGP(2) + kernels.RBF()),
        tuple(kernels.Network([layers.Dense(2.0), layers.Erf(), layers.Dense()], kind) for kind in ("ntk", "nngp")),
    ],
    ids=["NTK", "sum", "Network"],
)
def test_an_ntk_starts_from_its_nngp_and_matrices_do_as_well_as_kernels(kernel, initial, data):
    X, y, X_test = data
    given = TrainingDynamics("precomputed").fit((initial(X), kernel(X)), y)
    computed, cross = TrainingDynamics(kernel).fit(X, y), (initial(X_test, X), kernel(X_test, X))
    for option, prior in ("return_cov", initial(X_test)), ("return_std", initial.diag(X_test)):
        expected = computed.predict(X_test, [1, 30], **{option: True})
        for actual, wanted in zip(given.predict(cross, [1, 30], prior=prior, **{option: True}), expected, strict=True):
            assert_near(actual, wanted, 1e-10)
    assert_near(given.predict(cross[1]), computed.predict(X_test), 1e-10)


@pytest.mark.parametrize("graphs", [False, True], ids=["sequences", "graphs"])
def test_examples_of_unequal_size(graphs, rng, tmp_path):
    examples = [rng.standard_normal((length, 2)) for length in (3, 5, 2, 4, 9, 3)]
    examples = [wk.Graph(features, [(0, 1)]) for features in examples] if graphs else examples
    mixing = layers.Aggregate() if graphs else layers.Attention()
    ntk = kernels.Network([layers.Dense(), mixing, layers.Relu(), layers.GlobalAvgPool(), layers.Dense()], "ntk")
    X, y = examples[:4], rng.standard_normal(4)
    wk.save(TrainingDynamics(ntk).fit(X, y), tmp_path / "dynamics.wk")
    given = TrainingDynamics("precomputed").fit(ntk.nngp_and_ntk(X), y)
    for new in examples[4:], examples[5:]:
        expected = given.predict(ntk.nngp_and_ntk(new, X), 7, return_std=True, prior=ntk.nngp_and_ntk(new)[0])
        assert_near(wk.load(tmp_path / "dynamics.wk").predict(new, 7, return_std=True), expected, 1e-10)


def test_repeated_inputs_end_at_the_mean_of_their_targets(dtype, rng):
    X = np.repeat(rng.standard_normal((20, 3)), 2, axis=0)
    gram, y = Laplace()(X), rng.standard_normal(40)
    rounded = (gram * (1 + np.finfo(dtype).eps * np.diag(rng.random(40)))).astype(dtype)
    assert_near(TrainingDynamics("precomputed").fit(rounded, y).predict(), y.reshape(20, 2).mean(1).repeat(2), 1e-5)


def test_the_gram_matrix_is_computed_once_and_the_caller_s_is_left_alone(data):
    X, y, X_test = data
    dynamics = TrainingDynamics(Counted.reset()).fit(X, y)
    Counted.reset()
    dynamics.predict(X_test, np.arange(20), return_std=True), dynamics.predict(return_cov=True)
    assert sum(Counted.entries) == len(X_test) * len(X)
    gram = Laplace()(X)
    TrainingDynamics("precomputed").fit(gram, y)
    assert np.array_equal(gram, Laplace()(X))


def test_predictions_keep_within_the_memory_limit(rng):
    X, X_test = rng.standard_normal((150, 2)), rng.standard_normal((4000, 2))
    expected = TrainingDynamics(kernels.NTK()).fit(X, X[:, 0]).predict(X_test, [1, 50], return_std=True)
    tracemalloc.start()
    try:
        dynamics = TrainingDynamics(kernels.NTK(), memory_limit="2MB").fit(X, X[:, 0])
        actual = dynamics.predict(X_test, [1, 50], return_std=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2e6  # one matrix between the test and the training rows has 4.8 MB
    assert_near(actual, expected, 1e-10)
    with pytest.raises(wk.MemoryLimitError, match="ask for return_std"):
        dynamics.predict(X_test, return_cov=True)
    with pytest.raises(wk.MemoryLimitError, match="diagonalising 4,000 rows needs 640,000,000 bytes"):
        dynamics.fit(X_test, X_test[:, 0])
    with pytest.raises(NotFittedError):
        dynamics.predict()


@pytest.mark.parametrize("kernel", [kernels.NTK(), "precomputed", Laplace(2.0)], ids=str)
@pytest.mark.parametrize("loss", ["squared", "cross-entropy"])
def test_saving(kernel, loss, data, tmp_path):
    X, y, X_test = data
    if kernel == "precomputed":
        X, X_test = Laplace()(X), Laplace()(X_test, X)
    dynamics = TrainingDynamics(kernel, loss=loss, ridge=0.1).fit(X, y if loss == "squared" else list("abcabca"))
    wk.save(dynamics, tmp_path / "dynamics.wk")
    loaded = wk.load(tmp_path / "dynamics.wk", kernel=kernel if isinstance(kernel, Laplace) else None)
    assert_near(loaded.predict(X_test, 3), dynamics.predict(X_test, 3), 1e-12)
    assert np.array_equal(loaded.classes_, dynamics.classes_)
    if loss == "squared":
        assert_near(loaded.predict(t=3, return_cov=True)[1], dynamics.predict(t=3, return_cov=True)[1], 1e-12)


EYE, ONES = np.eye(3), np.ones(3)


@pytest.mark.parametrize(
    ("settings", "X", "y", "options", "message"),
    [
        ({"kernel": "rbf"}, EYE, ONES, {}, "kernel must be"),
        ({"loss": "hinge"}, EYE, ONES, {}, "loss must be"),
        ({"ridge": -1}, EYE, ONES, {}, "ridge must be"),
        ({"initial_kernel": Laplace()}, EYE, ONES, {}, "takes no initial_kernel"),
        ({}, EYE, ONES[:2], {}, "one row for each of the 3"),
        ({}, np.tri(3), ONES, {}, "not symmetric"),
        ({}, 1 - EYE, ONES, {}, "not positive semi-definite"),
        ({}, (EYE, np.eye(2)), ONES, {}, "differ in shape"),
        ({"loss": "cross-entropy"}, EYE, 2 * EYE, {}, "probabilities"),
        ({"loss": "cross-entropy"}, EYE, EYE, {}, "finite time"),
        ({"loss": "cross-entropy"}, EYE, EYE, {"t": 1, "return_std": True}, "under the squared error"),
        ({}, EYE, ONES, {"t": -1}, "t must be"),
        ({}, EYE, ONES, {"t": None}, "t must be"),
        ({}, EYE, ONES, {"X": np.eye(2)}, "3 columns"),
        ({}, EYE, ONES, {"X": EYE, "return_std": True}, "needs `prior`"),
        ({}, EYE, ONES, {"X": EYE, "return_cov": True, "prior": ONES}, "needs `prior`"),
        ({}, (EYE, EYE), ONES, {"X": EYE, "return_std": True, "prior": ONES}, "both be given the pair"),
        ({}, EYE, ONES, {"return_std": True, "return_cov": True}, "not both"),
        ({}, EYE, ONES, {"X": EYE, "initial_train": ONES}, "also initial_test"),
        ({}, EYE, ONES, {"initial_train": EYE}, "outputs' shape"),
        ({}, np.eye(6), np.ones((3, 2)), {"X": np.ones((3, 6))}, "2 rows for each"),
        ({"kernel": Laplace()}, EYE, ONES, {"X": np.eye(2)}, "examples of shape"),
        ({"kernel": Laplace()}, EYE, ONES, {"prior": ONES}, "only for a precomputed"),
    ],
)
def test_bad_input(settings, X, y, options, message):
    with pytest.raises(wk.InputError, match=message):
        TrainingDynamics(**{"kernel": "precomputed"} | settings).fit(X, y).predict(**options)


def test_trained_ensemble_trains_all_layers_whichever_kernel_it_is_given(data):
    expected = TrainingDynamics(kernels.NTK(2), ridge=0.1).fit(*data[:2]).predict(data[2], 4, return_cov=True)
    assert_near(analysis.trained_ensemble(kernels.NNGP(2), *data, 4, 0.1)[1], expected[1], 1e-12)
