"""Evidence and hyperparameter posteriors, against brute-force quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from helpers import assert_near
from quick import slow_except
from widekern import InputError, kernels

X = np.linspace(0, 6, 25)[:, None]
Y = np.sin(X[:, 0]) + 0.2 * np.random.default_rng(1).standard_normal(25)
X_TEST = np.array([[1.1], [7.0]])
LENGTH = "kernel__length_scale"


def quadrature(length_prior, noise_prior):
    """The log evidence, the mean log length, and the predictive mean and spread, from a grid and textbook formulas."""
    log_lengths = np.linspace(np.log(length_prior.ppf(1e-6)), np.log(length_prior.ppf(1 - 1e-6)), 300)
    log_noises = np.linspace(-6, 0, 80) if noise_prior else np.log([0.04])
    rows = []
    for length in np.exp(log_lengths):
        K, cross = (np.exp(-((A - X.T) ** 2) / (2 * length**2)) for A in (X, X_TEST))
        values, vectors = np.linalg.eigh(K)
        for noise in np.exp(log_noises):
            inverse = vectors / (values + noise) @ vectors.T
            weight = -Y @ inverse @ Y / 2 - np.log(2 * np.pi * (values + noise)).sum() / 2
            weight += length_prior.logpdf(length) + np.log(length * np.diff(log_lengths)[0])
            if noise_prior:
                weight += noise_prior.logpdf(noise) + np.log(noise * np.diff(log_noises)[0])
            mean = cross @ inverse @ Y
            rows.append([weight, np.log(length), *mean, *(1 - np.sum(cross @ inverse * cross, axis=1) + mean**2)])
    log_weights, *columns = np.transpose(rows)
    log_length, *moments = columns @ special.softmax(log_weights)
    mean, square = np.reshape(moments, (2, 2))
    return special.logsumexp(log_weights), log_length, mean, np.sqrt(square - mean**2)


@pytest.mark.parametrize(
    ("method", "given", "length_prior", "noise_prior"),
    [
        ("laplace", None, stats.lognorm(2, scale=X.std()), None),
        ("laplace", (0.2, 20), stats.loguniform(0.2, 20), None),
        pytest.param("laplace", stats.gamma(2), stats.gamma(2), stats.expon(scale=0.1), marks=pytest.mark.slow),
        pytest.param("nested", stats.gamma(2), stats.gamma(2), None, marks=pytest.mark.slow),
        pytest.param("nested", stats.lognorm(1), stats.lognorm(1), stats.expon(scale=0.1), marks=pytest.mark.slow),
    ],
)
def test_against_quadrature(method, given, length_prior, noise_prior):
    priors = {name: prior for name, prior in {LENGTH: given, "noise_variance": noise_prior}.items() if prior}
    fixed = [] if noise_prior else ["noise_variance"]
    model = wk.GPRegressor(kernels.RBF(), 0.04, priors=priors, fixed=fixed, normalize_y=False).fit(X, Y)
    evidence, (expected, log_length, mean, std) = wk.evidence(model, method), quadrature(length_prior, noise_prior)
    assert abs(evidence.log_evidence - expected) < 3 * evidence.error < 0.5
    assert np.log(evidence.samples[LENGTH]).mean() == pytest.approx(log_length, abs=0.05)
    assert_near(evidence.predict(X_TEST, return_std=True), [mean, std], 0.04)


def test_with_nothing_free_the_evidence_is_the_likelihood():
    model = wk.GPRegressor(kernels.RBF(), 0.04, fixed=["kernel", "noise_variance"]).fit(X, Y)
    evidence = wk.evidence(model)
    assert (evidence.log_evidence, evidence.error) == (model.log_marginal_likelihood_, 0)
    assert_near(evidence.predict(X_TEST, return_std=True), model.predict(X_TEST, return_std=True), 1e-12)


@pytest.mark.parametrize("bounds", [(0, 10), (0.1, np.inf)])
def test_an_improper_prior_is_refused(bounds):
    with pytest.raises(InputError, match=f"{LENGTH}.* is improper"):
        wk.evidence(wk.GPRegressor(kernels.RBF(), priors={LENGTH: bounds}).fit(X, Y))


def test_comparison_and_model_averaging():
    candidates = {"line": kernels.Polynomial(1), "rough": kernels.Matern(nu=0.5), "smooth": kernels.RBF()}
    models = {
        name: wk.GPRegressor(kernel, 0.04, fixed=["noise_variance"]).fit(X, Y) for name, kernel in candidates.items()
    }
    result = wk.compare(models, n_samples=64)
    assert list(result.probabilities) == ["smooth", "rough", "line"]
    odds = np.exp(float(result.evidences["smooth"]) - float(result.evidences["rough"]))
    assert result.probabilities["smooth"] / result.probabilities["rough"] == pytest.approx(odds)
    assert "kernel__length_scale: log-normal(median 1.8, sigma 2)" in str(result)
    even = wk.compare(models, n_samples=64, model_priors={"line": 1, "rough": odds, "smooth": 1})
    (m1, s1), (m2, s2) = (even.evidences[name].predict(X_TEST, return_std=True) for name in ("smooth", "rough"))
    assert_near(
        even.predict(X_TEST, return_std=True), [(m1 + m2) / 2, np.sqrt((s1**2 + s2**2) / 2 + (m1 - m2) ** 2 / 4)], 1e-6
    )
    with pytest.raises(InputError, match="different data"):
        wk.compare(models | {"other": wk.GPRegressor().fit(X, 2 * Y)})


def test_a_saved_comparison_ranks_and_predicts_the_same(tmp_path):
    errors, fractions = np.full(25, 0.2), np.linspace(0.1, 0.3, 25)
    models = {
        name: wk.GPRegressor(kernel, fixed=fixed).fit(X, 3 + Y, errors, relative_systematics=fractions)
        for name, kernel, fixed in [("smooth", 1.0 * kernels.RBF(), []), ("rough", kernels.Matern(), ["kernel"])]
    }
    result = wk.compare(models, n_samples=32, model_priors={"smooth": 1, "rough": 3})
    wk.save(result, tmp_path / "comparison.wk")
    loaded = wk.load(tmp_path / "comparison.wk")
    assert (str(loaded), loaded.best) == (str(result), result.best)
    for name, evidence in result.evidences.items():
        np.testing.assert_equal(dict(loaded.evidences[name].samples), dict(evidence.samples))
        assert_near(loaded.evidences[name].predict(X_TEST, True), evidence.predict(X_TEST, True), 1e-10)
    assert_near(loaded.sample_y(X_TEST, 5), result.sample_y(X_TEST, 5), 1e-8)


@pytest.mark.parametrize("model", [wk.GPRegressor(), wk.GPClassifier()], ids=["regressor", "classifier"])
def test_a_saved_evidence_of_copied_rows_keeps_its_draws(model, tmp_path):
    evidence = wk.evidence(model.fit(np.tile(X, (2, 1)), np.tile(Y.round(), 2)), n_samples=32)
    wk.save(evidence, tmp_path / "evidence.wk")
    loaded = wk.load(tmp_path / "evidence.wk")
    assert (repr(loaded), loaded.priors) == (repr(evidence), evidence.priors)
    np.testing.assert_equal(dict(loaded.samples), dict(evidence.samples))
    if isinstance(model, wk.GPRegressor):
        assert_near(loaded.predict(X_TEST), evidence.predict(X_TEST), 1e-10)


def test_a_comparison_holds_one_t0_covariance():
    errors, fractions = np.full(25, 0.2), np.linspace(0.1, 0.3, 25)
    models = {
        name: wk.GPRegressor(kernel, fixed=["kernel"]).fit(X, 3 + Y, errors, relative_systematics=fractions)
        for name, kernel in {"smooth": kernels.RBF(), "line": kernels.Polynomial(1)}.items()
    }
    shared = fractions * models["smooth"].observations_.t0
    expected = wk.GPRegressor(kernels.Polynomial(1), fixed=["kernel"]).fit(X, 3 + Y, errors, systematics=shared)
    actual = wk.compare(models).evidences["line"].log_evidence
    assert actual == pytest.approx(expected.log_marginal_likelihood_)
    assert abs(actual - models["line"].log_marginal_likelihood_) > 0.1


def test_evidence_belongs_to_the_model_as_it_was_fitted():
    model = wk.GPRegressor(kernel := 1.0 * kernels.Matern()).fit(X, Y)
    before = float(wk.evidence(model, n_samples=20))
    kernel.set_params(k2__nu=0.5)
    assert float(wk.evidence(model.set_params(fixed=["kernel"]), n_samples=20)) == before


def test_a_prior_in_conflict_with_the_data_warns():
    prior = stats.lognorm(0.5, scale=1e-5)
    model = wk.GPRegressor(kernels.RBF(1.5), fixed="kernel", priors={"noise_variance": prior}).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="into its prior's tail"):
        evidence = wk.evidence(model)
    logs = np.linspace(-10, 0, 1001)
    terms = [model.log_marginal_likelihood({"noise_variance": value}) + prior.logpdf(value) for value in np.exp(logs)]
    assert float(evidence) == pytest.approx(special.logsumexp(terms + logs) + np.log(0.01), abs=0.1)


@pytest.mark.parametrize("likelihood", slow_except(["gaussian", "student-t", "poisson"], "gaussian"))
def test_an_averaged_interval_has_the_quantiles_of_new_observations(likelihood):
    rng = np.random.default_rng(0)
    x, new = np.linspace(0, 6, 12)[:, None], [[2.2], [8.0]]
    counts = rng.poisson(20 * np.exp(np.sin(x[:, 0])))
    models = {
        name: wk.GPRegressor(1.0 * kernel, likelihood=likelihood).fit(x, counts)
        for name, kernel in {"rough": kernels.Matern(nu=0.5), "smooth": kernels.RBF()}.items()
    }
    comparison = wk.compare(models, n_samples=60)
    low, high = comparison.predict_interval(new, 0.8, n_draws=1000)
    draws = comparison.sample_y(new, 40_000, include_noise=True)
    assert_allclose(np.mean(draws < low[:, None], axis=1), 0.1, atol=0.015 if likelihood == "poisson" else 0.006)
    assert_allclose(np.mean(draws > high[:, None], axis=1), 0.1, atol=0.015 if likelihood == "poisson" else 0.006)

    fixed = clone(models["smooth"]).set_params(fixed=list(models["smooth"].hyperparameters_))
    fixed.set_params(noise_variance="auto" if likelihood == "poisson" else 30.0).fit(x, counts)
    assert_allclose(wk.evidence(fixed).predict_interval(new), fixed.predict_interval(new))
    with pytest.raises(wk.InputError, match="below 1"):
        comparison.predict_interval(new, 95)
