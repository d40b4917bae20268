"""Gaussian process regression and classification."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk
from helpers import DATA, Laplace, assert_near
from widekern import InputError, kernels

GIVEN = {"optimize": False, "normalize_y": False}


@pytest.fixture
def data(rng):
    X = rng.uniform(-3, 3, (40, 2))
    return X, 5 + 2 * np.sin(X[:, 0]) + np.cos(X[:, 1]) + 0.2 * rng.standard_normal(40), rng.uniform(-4, 4, (9, 2))


def conditioned(prior, mean, A, y, N):
    """The mean and covariance of f ~ N(mean, prior) given y = A f + N(0, N), and y's log density."""
    M = A @ prior @ A.T + N
    gain = np.linalg.solve(M, A @ prior).T
    return mean + gain @ (y - A @ mean), prior - gain @ A @ prior, stats.multivariate_normal(A @ mean, M).logpdf(y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([wk.GPRegressor(), wk.GPClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (2.0 * kernels.RBF([1.0, 2.0]), 2.0 * sk.RBF([1.0, 2.0])),
        (kernels.Matern(1.5, 1.5) + kernels.Polynomial(2), sk.Matern(1.5, nu=1.5) + sk.DotProduct() ** 2),
    ],
)
def test_matches_scikit_learn(ours, theirs, outputs, normalize, data):
    X, y, X_test = data
    y = y if outputs == 1 else np.column_stack([y, -y[::-1]])
    scale = y.std(axis=0).mean() if normalize else 1.0
    model = wk.GPRegressor(ours, 0.1, optimize=False, normalize_y=normalize).fit(X, y)
    peer = GaussianProcessRegressor(theirs, alpha=0.1 / scale**2, optimizer=None, normalize_y=normalize).fit(X, y)
    for option in "return_std", "return_cov":
        for a, b in zip(model.predict(X_test, **{option: True}), peer.predict(X_test, **{option: True}), strict=True):
            assert_near(a, b, 1e-10)
    assert_near(model.predict(X_test), peer.predict(X_test), 1e-10)
    assert model.log_marginal_likelihood_ == pytest.approx(
        peer.log_marginal_likelihood_value_ - y.size * np.log(scale), abs=1e-8
    )
    function, observation = (model.predict(X_test, return_std=True, include_noise=noise)[1] for noise in (False, True))
    assert_near(observation**2, function**2 + 0.1, 1e-12)


def test_finds_scikit_learns_optimum(data):
    X, y, _ = data
    model = wk.GPRegressor().fit(X, y)
    peer = GaussianProcessRegressor(1.0 * sk.Matern([1, 1], nu=2.5) + sk.WhiteKernel(0.1), normalize_y=True).fit(X, y)
    assert model.log_marginal_likelihood_ == pytest.approx(
        peer.log_marginal_likelihood_value_ - 40 * np.log(y.std()), abs=1e-3
    )


@pytest.mark.parametrize(
    "kernel", [None, 1.0 * kernels.RBF([1, 1]), 1.0 * kernels.Scaled(kernels.NNGP(2, "erf"), [1, 1])]
)
def test_defaults_work_in_any_units(kernel, data):
    X, y, X_test = data
    plain = wk.GPRegressor(kernel).fit(X, y)
    other = wk.GPRegressor(kernel).fit(X * [1e7, 1e-5], 1e-9 * y)
    assert_near(
        np.array(other.predict(X_test * [1e7, 1e-5], return_std=True)) / 1e-9,
        plain.predict(X_test, return_std=True),
        0.02,
    )
    assert other.log_marginal_likelihood_ + 40 * np.log(1e-9) == pytest.approx(plain.log_marginal_likelihood_, abs=0.1)


def test_a_fast_oscillation_is_not_mistaken_for_noise(rng):
    X = np.linspace(0, 100, 300)[:, None]
    model = wk.GPRegressor().fit(X, np.sin(X[:, 0]) + 0.1 * rng.standard_normal(300))
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.4)


def _models(rng, X, y):
    kernel, n = 1.5 * kernels.Scaled(kernels.Stochastic(bias_variance=0.5), [1.0, 2.0]) + Laplace(2.0), len(y)
    errors = {"y_std": rng.uniform(0.1, 0.3, n), "systematics": 0.2 * rng.standard_normal((n, 2))}
    A, B, two = rng.standard_normal((12, 2, n)), rng.standard_normal((2, 2, n)), np.column_stack([y, y**2])

    def model(kernel=kernel, noise=0.3):
        return wk.GPRegressor(kernel, noise, optimize=False)

    yield model().fit(X, y, **errors)
    yield model(noise="auto").fit(X, two)
    yield model().fit(X, two, **errors)
    yield model().fit_linear(X, y, constraints=(B[:, 0], [1, 2]))
    yield model().fit_linear(X, y[:12], A, 0.1 * np.eye(12))
    yield model([kernel, kernels.RBF()]).fit_linear(X, y[:12], A, constraints=(B, [1, 2]))
    yield wk.GPClassifier(kernel, optimize=False).fit(X, np.digitize(y, [4, 6]))


def test_likelihood_gradients(data, rng):
    for model in _models(rng, *data[:2]):
        point = model.hyperparameters_ | {"noise_variance": 0.3}
        for name, slope in model.log_marginal_likelihood(point, eval_gradient=True)[1].items():
            step = 1e-5 * rng.uniform(0.5, 1, np.shape(slope))
            up, down = (model.log_marginal_likelihood(point | {name: point[name] + h}) for h in (step, -step))
            assert np.sum(slope * step) == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-11), name


def test_the_gradient_needs_under_three_matrices(rng):
    X = rng.standard_normal((1500, 20))
    model = wk.GPRegressor(optimize=False).fit(X, X[:, 0])
    tracemalloc.start()
    value, gradient = model.log_marginal_likelihood(eval_gradient=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 1500**2
    nudged = model.log_marginal_likelihood({"kernel__k2__length_scale": model.kernel_.k2.length_scale + 1e-6})
    assert (nudged - value) / 1e-6 == pytest.approx(gradient["kernel__k2__length_scale"].sum(), rel=1e-4)


def test_intervals_cover_on_draws_from_the_prior(rng):
    X, kernel, inside = rng.uniform(0, 5, (45, 2)), kernels.NNGP() + kernels.Matern(), []
    truths = wk.GPRegressor(kernel).sample_prior(X, 3000)
    observed = truths + 0.3 * rng.standard_normal(truths.shape)
    model = wk.GPRegressor(kernel, 0.09, **GIVEN).fit(X[:30], observed[:30])
    for target, noise in (truths, False), (observed, True):
        mean, std = model.predict(X[30:], return_std=True, include_noise=noise)
        inside.append(np.mean(np.abs(target[30:] - mean) < 1.96 * std))
    assert inside == pytest.approx([0.95, 0.95], abs=0.005)


def test_samples_have_the_predicted_moments(data):
    X, y, X_test = data
    model = wk.GPRegressor(kernels.RBF(), 0.5, mean=lambda X: X[:, 0], optimize=False).fit(X, y)
    mean, covariance = model.predict(X_test, return_cov=True, include_noise=True)
    draws, prior = model.sample_y(X_test, 40_000, include_noise=True), model.sample_prior(X_test, 40_000)
    assert_near(draws.mean(axis=1), mean, 0.02)
    assert_near(np.cov(draws), covariance, 0.03)
    assert_near(prior.mean(axis=1), X_test[:, 0], 0.04)
    assert_near(np.cov(prior), model.y_scale_**2 * kernels.RBF()(X_test), 0.03)


def test_leave_one_out_equals_refitting(data):
    X, y, _ = data
    model = wk.GPRegressor(kernels.Matern(), 0.1, mean=5.0, **GIVEN)
    expected = [
        model.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]], True, include_noise=True) for i in range(40)
    ]
    assert_near(model.fit(X, y).leave_one_out(), np.squeeze(expected).T, 1e-10)


def test_repeated_inputs():
    model = wk.GPRegressor(kernels.RBF(), 0.01, **GIVEN).fit([[0.0], [0.0]], [1, 3])
    mean, std = model.predict([[0.0]], return_std=True)
    assert (mean[0], std[0] ** 2, model.log_marginal_likelihood_) == pytest.approx(
        (1.99004975, 0.00497512, -101.874409), rel=1e-6
    )
    with pytest.warns(RuntimeWarning, match="singular"):
        model.set_params(noise_variance=0).fit([[0.0], [0.0]], [1, 3])
    assert model.report_.jitter > 0
    assert not model.report_.converged


def test_variances_are_never_negative():
    X = np.linspace(0, 1, 60)[:, None]
    model = wk.GPRegressor(kernels.RBF(), 0, **GIVEN).fit(X, X[:, 0])
    assert model.predict(X, return_std=True)[1].min() >= 0
    assert np.diag(model.predict(X, return_cov=True)[1]).min() >= 0


def test_the_prior_is_counted_once():
    model = wk.GPRegressor(kernels.RBF(), 1.0, priors={"noise_variance": stats.expon()}, **GIVEN).fit(
        [[0], [100]], [2, 0]
    )
    assert (model.log_marginal_likelihood_, model.log_prior_) == pytest.approx((-3.531024, -1))


def test_fixed_bounded_and_prior(data):
    X, y, _ = data
    kernel, name = 1.0 * kernels.RBF(0.7), "kernel__k2__length_scale"
    assert wk.GPRegressor(kernel, fixed=[name]).fit(X, y).kernel_.k2.length_scale == 0.7
    held = wk.GPRegressor(kernel, 0.5, fixed=["kernel", "noise_variance"]).fit(X, y)
    assert (held.kernel_.k1.value, held.noise_variance_) == (1, 0.5)
    for bounds in (0.1, 0.8), stats.uniform(0.1, 0.7):
        with pytest.warns(ConvergenceWarning, match=f"{name} ended on its upper bound"):
            assert wk.GPRegressor(kernel, priors={name: bounds}).fit(X, y).kernel_.k2.length_scale == pytest.approx(0.8)
    prior = stats.lognorm(0.1)
    model = wk.GPRegressor(kernel, priors={name: prior}).fit(X, y)
    best = model.hyperparameters_[name]
    scores = [
        model.log_marginal_likelihood({name: value}) + prior.logpdf(value) for value in best * np.array([0.99, 1, 1.01])
    ]
    assert np.argmax(scores) == 1
    assert kernel.k2.length_scale == 0.7


def test_systematics_equal_their_covariance_and_their_nuisance_parameters(data, rng):
    X, y, _ = data
    std, S, kernel = rng.uniform(0.1, 0.3, 40), 0.3 * rng.standard_normal((40, 3)), 4 * kernels.RBF()
    model, N = wk.GPRegressor(kernel, **GIVEN).fit(X, y, std, S), np.diag(std**2) + S @ S.T
    prior = np.block([[kernel(X), np.zeros((40, 3))], [np.zeros((3, 40)), np.eye(3)]])
    mean, covariance, density = conditioned(prior, np.zeros(43), np.hstack([np.eye(40), S]), y, np.diag(std**2))
    assert model.noise_variance_ == 0
    assert_near(model.predict(X), mean[:40], 1e-10)
    assert_near(model.systematic_shifts_, mean[40:], 1e-9)
    assert_near(model.systematic_shifts_std_, np.sqrt(np.diag(covariance)[40:]), 1e-9)
    assert model.chi2_per_point_ == pytest.approx((y - mean[:40]) @ np.linalg.solve(N, y - mean[:40]) / 40)
    assert model.log_marginal_likelihood_ == pytest.approx(density)
    assert wk.GPRegressor(kernel, **GIVEN).fit_linear(X, y, covariance=N).log_marginal_likelihood_ == pytest.approx(
        density
    )


def test_t0_removes_the_normalisation_bias(rng):
    X = np.linspace(0, 1, 200)[:, None]
    truth = 2 + X[:, 0]
    y, std, normalisation = truth * (1 + 0.05 * rng.standard_normal(200)), 0.05 * truth, np.full((200, 1), 0.05)
    model = wk.GPRegressor(kernels.Polynomial(1, 1.0) * 10, **GIVEN)
    biased = model.fit(X, y, std, systematics=normalisation * y[:, None]).predict(X)
    assert np.median(biased / y) < 0.8
    fitted = model.fit(X, y, std, relative_systematics=normalisation).predict(X)
    assert np.median(fitted / y) == pytest.approx(1, abs=0.02)
    assert_near(model.observations_.t0, fitted, 1e-3)


def test_flavours_constraints_and_mean_match_direct_conditioning(rng):
    grid, parts = np.linspace(0.1, 1, 8)[:, None], [kernels.Matern(0.5), 2 * kernels.Brownian()]
    A, B, y, c = (
        rng.standard_normal((6, 2, 8)),
        rng.standard_normal((2, 2, 8)),
        rng.standard_normal(6),
        np.array([1.0, -2.0]),
    )
    model = wk.GPRegressor(parts, mean=lambda x: np.hstack([x, 1 - x]), **GIVEN).fit_linear(
        grid, y, A, 0.1 * np.eye(6), (B, c)
    )
    prior = np.block([[parts[0](grid), np.zeros((8, 8))], [np.zeros((8, 8)), parts[1](grid)]])
    mean, prior, _ = conditioned(prior, np.vstack([grid, 1 - grid])[:, 0], B.reshape(2, 16), c, 0)
    mean, covariance, density = conditioned(prior, mean, A.reshape(6, 16), y, 0.1 * np.eye(6))
    ours = model.predict(grid, return_cov=True)
    assert_near(ours[0], mean.reshape(2, 8).T, 1e-9)
    assert_near(ours[1], covariance.reshape(2, 8, 2, 8).transpose(1, 0, 3, 2), 1e-9)
    assert_near(model.predict(grid, return_std=True)[1], np.sqrt(np.diag(covariance)).reshape(2, 8).T, 1e-9)
    assert model.log_marginal_likelihood_ == pytest.approx(density)
    values, std = model.predict_linear(grid, B, return_std=True)
    assert_near(values, c, 1e-9)
    assert std.max() < 1e-6
    for draws in model.sample_y(grid, 3), model.sample_prior(grid, 3):
        assert_near(np.einsum("cfg,gfs->sc", B, draws), [c] * 3, 1e-5)


def test_closure_through_an_operator(rng):
    grid = np.linspace(0.01, 0.99, 50)
    truth, weights = 6 * grid**0.5 * (1 - grid) ** 3, np.full(50, 0.02)
    A = np.exp(-(((rng.uniform(0, 1, (60, 1)) - grid) / 0.08) ** 2)) * rng.uniform(10, 1000, (60, 1))
    std = 0.03 * A @ truth
    kernel = kernels.Envelope(1.0 * kernels.RBF(), 0.3, 2.0)
    model = wk.GPRegressor(kernel, fixed=["kernel__kernel__k2"]).fit_linear(
        grid, A @ truth + std * rng.standard_normal(60), A, np.diag(std**2), (weights * grid, weights * grid @ truth)
    )
    mean, spread = model.predict(grid[:, None], return_std=True)
    assert_near(mean, truth, 0.05)
    assert np.mean(np.abs(mean - truth) < 2.5 * spread) > 0.8
    integral, error = model.predict_linear(grid, weights, return_std=True)
    assert abs(integral[0] - weights @ truth) < 3 * error[0] < 0.03
    assert 0.6 < model.chi2_per_point_ < 1.4


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"covariance": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({}, {"covariance": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ({}, {"covariance": np.eye(3)}, r"must have shape \(2, 2\)"),
        ({}, {"y_std": [1, -1]}, "cannot be negative"),
        ({}, {"systematics": [[1, 2, 3]]}, "systematics must have shape"),
        ({}, {"operator": np.ones((2, 3))}, "operator must have shape"),
        ({}, {"operator": np.ones((3, 2))}, "y has 2 rows, but the operator has 3"),
        ({}, {"constraints": (np.ones((2, 2)), [1, 2])}, "not linearly independent"),
        ({"kernel": kernels.Brownian()}, {}, "cannot be negative"),
        ({"fixed": ["noise"]}, {}, "Did you mean 'noise_variance'"),
        ({"priors": {"noise_variance": stats.norm()}}, {}, "negative values"),
        ({"priors": {"noise_variance": "wide"}}, {}, "frozen continuous SciPy distribution"),
        ({"priors": {"noise_variance": stats.expon}}, {}, "frozen continuous SciPy distribution"),
        ({"priors": {"kernel": stats.expon()}}, {}, "no hyperparameter 'kernel'"),
        ({"fixed": ["noise_variance"]}, {}, "give it as a number"),
        ({}, {"constraints": (None, 1.0)}, "must be a pair"),
        ({"noise_variance": -1}, {}, "noise_variance"),
        ({"mean": lambda X: np.ones(5)}, {}, "prior mean must have a row"),
        ({"memory_limit": 10}, {}, "needs 32 bytes"),
    ],
)
def test_bad_input(settings, options, message):
    with pytest.raises(InputError, match=message):
        wk.GPRegressor(**settings).fit_linear([-1.0, 1.0], [1.0, 2.0], **options)


def test_precomputed(data):
    X, y, X_test = data
    kernel = kernels.Matern(3.0)
    given, direct = wk.GPRegressor("precomputed").fit(kernel(X), y), wk.GPRegressor(kernel, fixed="kernel").fit(X, y)
    assert_near(given.predict(kernel(X_test, X)), direct.predict(X_test), 1e-6)
    with pytest.raises(InputError, match="precomputed"):
        given.predict(kernel(X_test, X), return_std=True)


def test_saved_models_predict_the_same(data, rng, tmp_path):
    X, y, X_test = data
    path = tmp_path / "model.wk"
    for model in _models(rng, X, y):
        if isinstance(model.kernel, list):
            model.set_params(kernel=[kernels.RBF(), kernels.NNGP()]).fit_linear(
                X, y[:3], rng.standard_normal((3, 2, 40))
            )
        wk.save(model, path)
        loaded = wk.load(path, **({} if isinstance(model.kernel, list) else {"kernel": model.kernel}))
        for m in model, loaded:
            m.result = m.predict_proba(X_test) if hasattr(m, "classes_") else m.predict(X_test, return_std=True)
        assert_near(loaded.result, model.result, 1e-12)
    model = wk.GPRegressor(mean=np.sin, priors={"noise_variance": stats.lognorm(1, scale=0.1)}).fit(X[:, :1], y)
    wk.save(model, path)
    with pytest.raises(InputError, match=r"mean=\.\.\."):
        wk.load(path)
    with pytest.raises(InputError, match="not the prior mean"):
        wk.load(path, mean=np.cos)
    assert float(wk.evidence(wk.load(path, mean=np.sin))) == pytest.approx(float(wk.evidence(model)))


def _format_1_models():
    X = np.linspace(0.1, 0.9, 12)[:, None]
    kernel = kernels.Envelope(2 * kernels.Warped(kernels.RBF()), 0.5, 1.0) + kernels.Periodic(0.5)
    regressor = wk.GPRegressor(kernel, 0.01, priors={"noise_variance": stats.expon()}, optimize=False)
    regressor.fit(X, 2 + np.sin(5 * X[:, 0]), 0.1, systematics=X / 10, relative_systematics=np.full(12, 0.02))
    network = kernels.Network(
        [wk.layers.Dense(2.0, 0.5), wk.layers.Residual([wk.layers.Coupled("gelu"), wk.layers.Dense()])]
    )
    return X, regressor, wk.GPClassifier(network, optimize=False).fit(X, X[:, 0] > 0.4)


@pytest.mark.slow
def test_format_1_still_loads_in_a_new_process():
    X, regressor, classifier = _format_1_models()
    assert_near(wk.load(DATA / "format-1-gp-classifier.wk").predict_proba(X), classifier.predict_proba(X), 1e-2)
    code = f"import sys, widekern; print(*widekern.load(sys.argv[1]).predict({X.tolist()}, return_std=True)[1])"
    output = subprocess.run(
        [sys.executable, "-c", code, DATA / "format-1-gp.wk"], capture_output=True, check=True
    ).stdout
    assert_near(np.array(output.split(), float), regressor.predict(X, return_std=True)[1], 1e-6)


def test_class_probabilities_are_calibrated(rng):
    X = rng.uniform(-2, 2, (4400, 2))
    truth = special.softmax(2 * np.column_stack([np.sin(2 * X[:, 0]), X[:, 1], -X[:, 1]]), axis=1)
    y = (rng.uniform(size=(4400, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    probabilities = wk.GPClassifier().fit(X[:400], y[:400]).predict_proba(X[400:])
    assert log_loss(y[400:], probabilities) < log_loss(y[400:], truth[400:]) + 0.06
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y[400:]
    for group in np.array_split(np.argsort(confidence), 4):
        assert right[group].mean() == pytest.approx(confidence[group].mean(), abs=0.07)


def test_a_normalisation_error_reaches_the_error_bars(rng):
    X = np.linspace(0, 6, 40)[:, None]
    y = 10 + 0.1 * np.sin(X[:, 0]) + 0.02 * rng.standard_normal(40)
    model = wk.GPRegressor().fit(X, y, y_std=0.02, relative_systematics=np.full(40, 0.05))
    assert model.predict(X, return_std=True)[1] == pytest.approx(0.5, rel=0.05)


def test_an_envelope_pins_the_function_and_a_zero_exponent_stays_off(rng):
    X = np.linspace(0.05, 0.9, 30)[:, None]
    y = (2 + np.sin(4 * X[:, 0])) * X[:, 0] ** 0.5 + 0.01 * rng.standard_normal(30)
    model = wk.GPRegressor(kernels.Envelope(1.0 * kernels.RBF(), a=0.3)).fit(X, y, y_std=0.01)
    assert (model.predict([[0.0]])[0], model.kernel_.a, model.kernel_.b) == pytest.approx((0, 0.5, 0), abs=0.1)


def test_a_prior_far_from_the_start(data):
    prior = stats.lognorm(0.3, scale=10)
    model = wk.GPRegressor(kernels.RBF(), fixed="kernel", priors={"noise_variance": prior}).fit(*data[:2])
    grid = np.geomspace(0.5, 20, 300)
    scores = [model.log_marginal_likelihood({"noise_variance": value}) + prior.logpdf(value) for value in grid]
    assert model.noise_variance_ == pytest.approx(grid[np.argmax(scores)], rel=0.02)


def test_a_constant_output_leaves_the_others_alone(data):
    X, y, X_test = data
    mean, std = wk.GPRegressor().fit(X, np.column_stack([y, np.full(40, 0.1)])).predict(X_test, return_std=True)
    alone_mean, alone_std = wk.GPRegressor().fit(X, y).predict(X_test, return_std=True)
    assert_near(mean[:, 0], alone_mean, 2e-3)
    assert_near(std[:, 0], alone_std, 1e-2)
    assert_near([mean[:, 1], std[:, 1]], [[0.1] * 9, [0] * 9], 1e-9)


def test_a_bare_network_in_other_units_warns(data):
    with pytest.warns(RuntimeWarning, match="size near 1"):
        wk.GPRegressor(1.0 * kernels.NNGP(activation="erf"), optimize=False).fit(100 * data[0], data[1])


def test_predictions_follow_the_current_memory_limit(rng):
    X, X_test = rng.standard_normal((450, 1)), rng.standard_normal((5000, 1))
    model = wk.GPRegressor(optimize=False, memory_limit="2.5MB").fit(X, X[:, 0])
    tracemalloc.start()
    std = model.predict(X_test, return_std=True)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + 8 * 450**2 < 2.5e6
    with pytest.raises(wk.MemoryLimitError):
        model.predict(X_test[:400], return_cov=True)
    assert_near(
        np.diag(model.set_params(memory_limit="1GB").predict(X_test[:400], return_cov=True)[1]), std[:400] ** 2, 1e-7
    )
