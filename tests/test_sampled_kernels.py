"""Sampled kernels, random features and the learned activation."""

import numpy as np
import pytest
from scipy import special
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk
from helpers import assert_near
from quick import slow_except
from widekern import InputError, kernels, layers, plots
from widekern.gram.jobs import Job
from widekern.kernels import Bochner, MonteCarlo, RandomLayer, spectra

ACTIVATIONS = {"relu": lambda z: np.maximum(z, 0), "step": lambda z: (z >= 0) * 1.0, "erf": special.erf}


def unit_rows(rng, n, d):
    X = rng.standard_normal((n, d)) + 0.7
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def cauchy(random, n, d):
    return random.standard_cauchy((n, d))


def normal(random, n, d):
    return random.standard_normal((n, d))


def test_sampled_kernels_are_within_their_errors_of_the_closed_form(rng):
    X, kernel = unit_rows(rng, 4, 3), Bochner("squared-exponential", length_scale=0.5)
    errors = kernel.standard_error(X)
    assert errors.max() < 0.05 * kernel(X).max()
    assert np.all(np.abs(kernel(X) - kernels.Stochastic(alpha=4.0)(X)) < 4 * errors)


@pytest.mark.parametrize(("d", "activation"), [(3, "relu"), (3, "step"), (3, "erf"), (784, "relu")])
@pytest.mark.parametrize("alpha", [0.25, 100.0])
@pytest.mark.slow
def test_the_squared_exponential_converges_and_its_errors_cover(d, activation, alpha, rng):
    X = unit_rows(rng, 4, d)
    exact, errors, inside = kernels.Stochastic(activation, alpha)(X[:2], X[2:]), {64: [], 1024: []}, []
    for seed in range(60):
        for count, found in errors.items():
            kernel = Bochner("squared-exponential", activation, alpha**-0.5, count, seed)
            found.append(kernel(X[:2], X[2:]) - exact)
        inside.append(np.abs(found[-1]) < 1.96 * kernel.standard_error(X[:2], X[2:]))
    assert np.sqrt(np.mean(np.square(errors[64])) / np.mean(np.square(errors[1024]))) == pytest.approx(4, rel=0.3)
    assert 0.87 < np.mean(inside) <= 0.995


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("kernel", "covariance"),
    [
        (Bochner(length_scale=1.5), lambda gaps: np.exp(-np.abs(gaps).sum(axis=1) / 1.5)),
        (Bochner(cauchy, length_scale=1.5), lambda gaps: np.exp(-np.abs(gaps).sum(axis=1) / 1.5)),
        (Bochner(cauchy, length_scale=1.5, factorised=True), lambda gaps: np.exp(-np.abs(gaps).sum(axis=1) / 1.5)),
        (Bochner("matern", length_scale=0.8, nu=0.5), lambda gaps: np.exp(-np.linalg.norm(gaps, axis=1) / 0.8)),
    ],
)
@pytest.mark.slow
def test_against_the_direct_double_sum(kernel, covariance, activation, rng):
    X, f = unit_rows(rng, 3, 3) * [[1], [-1.5], [0.7]], ACTIVATIONS[activation]
    first, second = rng.standard_normal((2, 1_500_000, 3))
    weights = covariance(first - second)
    S = (f(first @ X.T).T * weights) @ f(second @ X.T) / weights.sum()
    expected = kernels.Stochastic(activation, depth=1)(np.linalg.cholesky((S + S.T) / 2))
    assert_near(kernel.set_params(activation=activation, n_samples=200_000)(X), expected, 0.015)


def test_own_samplers_in_high_dimension(rng):
    X = unit_rows(rng, 3, 784)
    kernel = Bochner(normal, length_scale=2.0, factorised=True)
    assert_near(kernel(X), kernels.Stochastic(alpha=0.25)(X), 0.03)
    assert kernel.effective_sample_size(X).min() > 1000
    assert Bochner().effective_sample_size(X).min() > 500
    with pytest.warns(RuntimeWarning, match="worth only 1"):
        assert Bochner(cauchy).effective_sample_size(X).max() < 2


@pytest.mark.parametrize(
    "kernel", [Bochner(n_samples=50), RandomLayer(n_samples=50), MonteCarlo(kernels.Matern(3.0), n_samples=50)], ids=str
)
def test_sampled_kernels_are_fixed_covariances(kernel, rng, tmp_path):
    X = np.vstack([rng.standard_normal((80, 4)), np.zeros(4)])
    K = kernel(X)
    assert np.linalg.eigvalsh(K).min() > -1e-12 * K.max()
    assert_near(Job(kernel, X, X, X.dtype, 7).matrix(), K, 1e-12)
    assert_near(kernel.diag(X), np.diag(K), 1e-12)
    assert_near(kernel(X.astype(np.float32)), K, 1e-5)
    wk.save(kernel, tmp_path / "kernel.wk")
    spectra.mixture.cache_clear()
    spectra.weights.cache_clear()
    np.testing.assert_array_equal(wk.load(tmp_path / "kernel.wk")(X), K)
    assert np.abs(wk.load(tmp_path / "kernel.wk").set_params(random_state=1)(X) - K).max() > 1e-3 * K.max()


def test_theorem_1_for_any_covariance(rng):
    X = unit_rows(rng, 4, 2)

    def covariance(first, second):
        return 3 * np.exp(-cdist(first, second, "sqeuclidean") / 2)

    estimates = [MonteCarlo(covariance, n_samples=600, random_state=seed)(X) for seed in range(20)]
    assert_near(np.mean(estimates, axis=0), kernels.Stochastic(alpha=1.0)(X), 0.05)
    with pytest.warns(RuntimeWarning, match="biases the kernel"):
        MonteCarlo(covariance, n_samples=100)(unit_rows(rng, 2, 30))
    with pytest.raises(InputError, match="not positive semi-definite"):
        MonteCarlo(cdist, n_samples=20)(X)


@pytest.mark.parametrize(
    ("distribution", "mean_size"),
    [
        pytest.param("normal", (2 / np.pi) ** 0.5, marks=pytest.mark.slow),
        ("laplace", 0.5**0.5),
        pytest.param("uniform", 3**0.5 / 2, marks=pytest.mark.slow),
        pytest.param("logistic", 2 * np.log(2) * 3**0.5 / np.pi, marks=pytest.mark.slow),
    ],
)
def test_other_weight_distributions(distribution, mean_size):
    kernel, between = RandomLayer(distribution, n_samples=200_000), mean_size**2 / 4
    assert np.all(np.abs(kernel(np.eye(2)) - [[0.5, between], [between, 0.5]]) < 4 * kernel.standard_error(np.eye(2)))
    assert kernel.standard_error(np.eye(2))[0, 1] < 0.002


@parametrize_with_checks([wk.RandomFeatures(n_components=20), wk.RandomFeatures(kernels.ArcCosine(), 9, "orthogonal")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", slow_except(["gaussian", "orthogonal"], "gaussian"))
@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Stochastic("relu", 1.0, 3, 2.0, 0.2),
        kernels.Stochastic("step"),
        kernels.ArcCosine(1, 2),
        kernels.NNGP(2, "erf"),
        kernels.NTK(2),
        kernels.NTK(2, "erf"),
    ],
    ids=str,
)
def test_random_features_converge(kernel, method, rng):
    X = rng.standard_normal((5, 3))
    draws = [wk.RandomFeatures(kernel, 400, method, seed).fit_transform(X) for seed in range(40)]
    assert draws[0].shape == (5, 400)
    assert_near(np.mean([F @ F.T for F in draws], axis=0), kernel(X), 0.07)


def test_orthogonal_features_have_the_smaller_error(rng, tmp_path):
    X, kernel = rng.standard_normal((20, 16)), kernels.Stochastic()

    def error(method):
        draws = (wk.RandomFeatures(kernel, 128, method, seed).fit_transform(X) for seed in range(30))
        return np.mean([(F @ F.T - kernel(X)) ** 2 for F in draws])

    assert error("orthogonal") < error("gaussian") / 2
    wk.save(model := wk.RandomFeatures().fit(X), tmp_path / "features.wk")
    np.testing.assert_array_equal(wk.load(tmp_path / "features.wk").transform(X), model.transform(X))


@pytest.mark.slow
def test_a_planted_dual_is_recovered(rng):
    X, planted = unit_rows(rng, 250, 4) - 0.3, kernels.Hermite([0, 1.0, 0, 0.5, 0.2])
    Y = wk.GPRegressor(planted).sample_prior(X, 30) + 0.05 * rng.standard_normal((250, 30))
    fitted = wk.GPRegressor(kernels.Hermite(), normalize_y=False).fit(X, Y).kernel_
    np.testing.assert_allclose(fitted.coefficients, [0, 1, 0, 0.5, 0.2, 0, 0, 0], atol=0.03, rtol=0.25)
    z, drawn = plots.learned_activation(fitted).axes[1].lines[0].get_data()
    assert_near(drawn, fitted.activation(z), 1e-12)


def test_the_implied_activation_has_this_dual(rng):
    X, kernel = rng.standard_normal((6, 3)), kernels.Hermite([0.3, 1.0, 0.2, 0.5], bias_variance=0.4)
    network = [
        layers.Dense(1.0, 0.4),
        layers.LayerNorm(),
        lambda z: kernel.activation(z, [1, -1, 1, -1]),
        layers.Dense(),
    ]
    assert_near(kernels.Network(network)(X), kernel(X), 1e-9)


def test_a_changed_covariance_is_not_remembered():
    X, scales = np.eye(2), np.array([2.0, 2.0])
    covariance = kernels.RBF(scales)
    kernel = kernels.MonteCarlo(covariance, n_samples=128)
    before = kernel(X)
    scales += 1e-9  # too little to show in a repr
    assert not np.array_equal(kernel(X), before)

    settings = {"scale": 2.0}
    kernel = kernels.MonteCarlo(lambda V, W: kernels.RBF(settings["scale"])(V, W), n_samples=128)
    assert_near(kernel(X), before, 1e-7)
    settings["scale"] = 4.0
    assert_near(kernel(X), kernels.MonteCarlo(kernels.RBF(4.0), n_samples=128)(X), 1e-7)


def test_a_changed_sampler_is_not_remembered():
    X, settings = np.eye(2), {"scale": 1.0}
    kernel = kernels.Bochner(lambda random, n, d: random.standard_normal((n, d)) / settings["scale"], n_samples=256)
    expected = kernel.set_params(length_scale=2.0)(X)
    kernel.set_params(length_scale=1.0)(X)
    settings["scale"] = 2.0
    assert_near(kernel(X), expected, 1e-12)


def test_a_sampler_that_ignores_its_seed_still_gives_one_kernel(rng):
    kernel = kernels.Bochner(lambda random, n, d: rng.standard_normal((n, d)), n_samples=256)
    np.testing.assert_array_equal(kernel(np.eye(2)), kernel(np.eye(2)))
