"""Student-t, Poisson and heteroscedastic likelihoods, against quadrature and in simulation."""

import numpy as np
import pytest
from scipy import special, stats

import widekern as wk
from helpers import assert_near
from widekern import kernels

LIKELIHOODS = ["student-t", "poisson", "heteroscedastic"]
KERNEL = 0.8 * kernels.RBF(1.2)


def simulated(likelihood, x, rng):
    f = np.sin(x[:, 0])
    if likelihood == "poisson":
        return rng.poisson(np.exp(2 + f)) * 1.0
    if likelihood == "student-t":
        return f + 0.1 * rng.standard_t(3, len(f))
    return f + 0.03 * np.exp(x[:, 0] / 2.5) * rng.standard_normal(len(f))


def by_importance_sampling(X, X_new, log_density, rng):
    """The exact evidence, and the posterior's mean and standard deviation at new points, from draws of the prior."""
    prior = KERNEL(np.vstack([X, X_new]))
    normals = special.ndtri(stats.qmc.Sobol(len(prior), seed=rng).random(2**17).clip(1e-12, 1 - 1e-12))
    draws = normals @ np.linalg.cholesky(prior + 1e-10 * np.eye(len(prior))).T
    logs = log_density(draws[:, : len(X)]).sum(axis=1)
    return special.logsumexp(logs) - np.log(len(logs)), draws[:, len(X) :], special.softmax(logs)


@pytest.mark.parametrize("likelihood", ["student-t", "poisson"])
def test_small_cases_match_integration(likelihood, rng):
    X, X_new = np.linspace(0, 2, 6)[:, None], np.array([[0.5], [1.6], [2.8]])
    if likelihood == "poisson":
        y, exposure = np.array([0.0, 1, 4, 7, 2, 0]), np.array([1, 0.5, 2, 3, 1, 1])
        gp = wk.GPRegressor(KERNEL, optimize=False, normalize_y=False, likelihood=likelihood).fit(
            X, y, exposure=exposure
        )
        evidence, f, weights = by_importance_sampling(
            X, X_new, lambda f: stats.poisson.logpmf(y, exposure * np.exp(f)), rng
        )
        f = np.exp(f)
    else:
        y = np.array([0.1, 0.4, 3.0, 0.9, 0.7, 0.2])
        gp = wk.GPRegressor(KERNEL, 0.09, optimize=False, normalize_y=False, likelihood=likelihood).fit(X, y)
        evidence, f, weights = by_importance_sampling(X, X_new, lambda f: stats.t.logpdf(y, 4, f, 0.3), rng)
    mean, std = gp.predict(X_new, return_std=True)
    exact_std = np.sqrt(weights @ (f - weights @ f) ** 2)
    assert evidence - 0.06 < gp.log_marginal_likelihood_ < evidence + 0.005
    assert np.abs((mean - weights @ f) / exact_std).max() < 0.03
    np.testing.assert_allclose(std, exact_std, rtol=0.06)
    np.testing.assert_allclose(np.sqrt(np.diag(gp.predict(X_new, return_cov=True)[1])), std, rtol=1e-8)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_gradients_match_differences(likelihood, rng):
    X = rng.uniform(0, 6, (25, 1))
    y = simulated(likelihood, X, rng)
    y[3] += 4
    noise = "auto" if likelihood == "poisson" else 0.03
    gp = wk.GPRegressor(KERNEL, noise, optimize=False, likelihood=likelihood).fit(X, y)
    at = {
        name: value + 0.2 * rng.standard_normal(np.shape(value)) * (name == "noise_shape")
        for name, value in gp.hyperparameters_.items()
    }
    for name, slope in gp.log_marginal_likelihood(at, eval_gradient=True)[1].items():
        step = 1e-4 * rng.uniform(0.5, 1, np.shape(slope)) * np.abs(at[name])
        above, below = (gp.log_marginal_likelihood(at | {name: at[name] + sign * step}) for sign in (1, -1))
        assert np.sum(slope * step) == pytest.approx((above - below) / 2, rel=2e-3), name


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_intervals_cover_and_models_survive_a_file(likelihood, rng, tmp_path):
    X, X_new = rng.uniform(0, 6, (300, 1)), rng.uniform(0, 6, (1500, 1))
    gp = wk.GPRegressor(likelihood=likelihood).fit(X, simulated(likelihood, X, rng))
    (low, high), y = gp.predict_interval(X_new), simulated(likelihood, X_new, rng)
    inside = (low <= y) & (y <= high)
    assert 0.925 < inside.mean() < 0.975
    assert min(inside[X_new[:, 0] < 2].mean(), inside[X_new[:, 0] > 4].mean()) > 0.89

    draws = gp.sample_y(X_new[:4], 20_000, include_noise=True)
    np.testing.assert_allclose(np.mean((low[:4, None] <= draws) & (draws <= high[:4, None]), axis=1), 0.95, atol=0.025)
    wk.save(gp, tmp_path / "gp.wk")
    assert_near(wk.load(tmp_path / "gp.wk").predict_interval(X_new[:9]), (low[:9], high[:9]), 1e-8)


def test_the_interval_of_student_t_noise_alone_is_its_quantile():
    gp = wk.GPRegressor(1e-12 * kernels.RBF(), 4.0, optimize=False, normalize_y=False, likelihood="student-t")
    gp.fit([[0.0], [1.0]], [1.0, -1.0])
    for level in 0.5, 0.95, 0.999:
        assert gp.predict_interval([[9.0]], level)[1][0] == pytest.approx(2 * stats.t.ppf((1 + level) / 2, 4), rel=1e-4)


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_student_t_withstands_gross_outliers(rng):
    X, grid = rng.uniform(0, 6, (160, 1)), np.linspace(0.1, 5.9, 100)[:, None]
    clean = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(160)
    spoilt = clean + (np.arange(160) < 8) * rng.choice([-5, 8, 999], 160)
    fits = wk.GPRegressor().fit(X, clean), wk.GPRegressor(likelihood="student-t").fit(X, spoilt)
    best, robust = (np.linalg.norm(gp.predict(grid) - np.sin(grid[:, 0])) for gp in fits)
    assert robust < 1.3 * best


@pytest.mark.slow
def test_student_t_follows_a_steep_curve_with_little_noise(rng):
    X = rng.uniform(0, 6, (50, 1))
    gp = wk.GPRegressor(likelihood="student-t").fit(X, np.exp(1.5 * X[:, 0]) + rng.standard_normal(50))
    assert np.abs(gp.predict(X) - np.exp(1.5 * X[:, 0])).max() < 3


def test_exposure_scales_counts_and_not_the_rate(rng):
    X, exposure = rng.uniform(0, 6, (80, 1)), rng.uniform(50, 5000, 80)
    rate = 0.01 * np.exp(np.sin(X[:, 0]))
    gp = wk.GPRegressor(likelihood="poisson").fit(X, rng.poisson(rate * exposure), exposure=exposure)
    np.testing.assert_allclose(gp.predict(X), rate, rtol=0.25)
    np.testing.assert_allclose(gp.predict(X, exposure=exposure), exposure * gp.predict(X))
    assert 0.6 < gp.chi2_per_point_ < 1.3


def test_evidence_finds_the_likelihood(rng):
    X = rng.uniform(0, 6, (60, 1))
    y = simulated("heteroscedastic", X, rng)
    models = {name: wk.GPRegressor(likelihood=name).fit(X, y) for name in ("gaussian", "heteroscedastic")}
    assert wk.compare(models, n_samples=100).best == "heteroscedastic"


def test_the_evidence_of_counts_matches_quadrature(rng):
    X = rng.uniform(0, 6, (20, 1))
    gp = wk.GPRegressor(KERNEL, fixed=["kernel__k2"], priors={"kernel__k1__value": (0.01, 100)}, likelihood="poisson")
    gp.fit(X, simulated("poisson", X, rng))
    values = np.geomspace(0.01, 100, 81)[1::2]
    exact = special.logsumexp([gp.log_marginal_likelihood({"kernel__k1__value": value}) for value in values], b=1 / 40)
    evidence = wk.evidence(gp, n_samples=100)
    assert evidence.log_evidence == pytest.approx(exact, abs=0.1)
    assert evidence.sample_y(X, 3).min() > 0


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"likelihood": "cauchy"}, {}, "likelihood must be one of"),
        ({"likelihood": "poisson"}, {"y": [0.5, 1, 2]}, "needs counts"),
        ({"likelihood": "poisson"}, {"y_std": 1.0}, "poisson.*with y_std"),
        ({"likelihood": "poisson"}, {"exposure": [1, 0, 1]}, "exposure must be above zero"),
        ({"likelihood": "poisson", "solver": "low-rank"}, {}, "poisson.*cholesky"),
        ({"likelihood": "student-t"}, {"systematics": np.ones(3)}, "student-t.*with correlated errors"),
        ({"likelihood": "student-t"}, {"y": np.eye(3)}, "student-t.*with several outputs"),
        ({"likelihood": "heteroscedastic", "solver": "low-rank"}, {}, "low-rank.*heteroscedastic"),
        ({}, {"exposure": 2.0}, "exposure.*poisson"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, data, message):
    with pytest.raises(wk.InputError, match=message):
        wk.GPRegressor(**settings).fit(np.arange(3.0)[:, None], **{"y": [1.0, 0, 2]} | data)
