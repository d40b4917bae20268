"""The state-space solver gives what Cholesky factorisation gives, for every kernel and every question that it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widekern as wk
from quick import slow_except
from widekern import means
from widekern.kernels import RBF, SHO, Brownian, Columns, Matern, Periodic
from widekern.solvers import kalman

JULIAN = 2_459_000.0
SMOOTH = (0.7 * Matern(2.0, nu=2.5)).named("slow") + (0.4 * SHO(1.3, 6.0)).named("fast")
KERNELS = {
    "Matern 1/2": 1.3 * Matern(2.0, nu=0.5),
    "Matern 3/2 with a vector of one length": 1.3 * Columns(Matern([2.0], nu=1.5), 0),
    "the smoothest Matern": 1.3 * Matern(2.0, nu=7.5),
    "Brownian motion and a constant": 0.3 * Brownian() + 2.0,
    "an overdamped oscillator": 1.3 * SHO(2.0, 0.2),
    "a critical oscillator": 1.3 * SHO(2.0, 0.5),
    "a sum": SMOOTH,
    "a product of sums": (0.5 + 0.7 * SHO(3.0, 4.0)) * (Matern(4.0, nu=1.5) + 0.1 * Brownian()) * SHO(7.0, 0.4),
    "a product of Brownian motions": 0.1 * Brownian() * Brownian(),
}


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(kalman, "STRETCH_ROWS", 16)


def series(start=0.0, n=70):
    """Unsorted times with repeats, their values and errors, and new times that lie before, among, on and after them."""
    rng = np.random.default_rng(0)
    t = start + 1 + rng.uniform(0, 10, n).round(1)
    new = np.concatenate([start + rng.uniform(0, 13, 25), t[:3], t[:1], [t.max(), t.min()]])
    return t[:, None], np.sin(t) + 0.2 * (t - start) + rng.normal(0, 0.2, n), rng.uniform(0.1, 0.3, n), new[:, None]


def both(kernel, X, y, y_std=None, **settings):
    settings = {"noise_variance": 0.02, "optimize": False} | settings
    return [wk.GPRegressor(kernel, solver=name, **settings).fit(X, y, y_std) for name in ("state-space", "cholesky")]


def assert_agree(models, ask, tolerance=1e-8):
    ours, exact = map(ask, models)
    for mine, theirs in zip(ours, exact, strict=True):
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)


def likelihood_and_gradient(model):
    value, gradient = model.log_marginal_likelihood(eval_gradient=True)
    return [value, model.log_marginal_likelihood_, *(gradient[name] for name in model.hyperparameters_)]


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_agrees_with_cholesky(name):
    X, y, errors, new = series()
    models = both(KERNELS[name], X, y, errors)
    assert models[0].report_.exact
    assert models[0].report_.residual < 1e-9
    assert_agree(models, likelihood_and_gradient)
    assert_agree(models, lambda gp: gp.predict(new, return_std=True))
    assert_agree(models, lambda gp: gp.predict(new, return_cov=True))
    assert_agree(models, lambda gp: [*gp.leave_one_out(), gp.dual_coef_, gp.chi2_per_point_])


@pytest.mark.parametrize("mean", [None, means.Polynomial(2)])
def test_every_question_at_julian_dates(mean):
    X, y, errors, new = series(JULIAN)
    models = both(SMOOTH, X, y, errors, mean=mean)
    operator = np.random.default_rng(1).normal(size=(3, len(new)))
    for ask in [
        likelihood_and_gradient,
        lambda gp: gp.predict(new, return_cov=True, include_noise=True),
        lambda gp: gp.predict(new[5:6], return_std=True),
        lambda gp: gp.predict_gradient(new, return_std=True),
        lambda gp: gp.predict_linear(new, operator, return_cov=True),
        lambda gp: gp.predict_component(new, "fast", return_cov=True),
        lambda gp: gp.predict_component(new, "mean", return_std=True),
        lambda gp: gp.leave_one_out(),
        lambda gp: [*gp.mean_parameters_.values(), *gp.mean_parameters_std_.values()],
        lambda gp: gp.update(new, np.ones(len(new)), 0.5).predict(X, return_std=True),
    ]:
        assert_agree(models, ask, 1e-6)


def test_a_regular_grid_and_outputs_with_their_own_errors():
    X, rng = np.arange(50.0)[:, None] / 7, np.random.default_rng(0)
    Y = np.column_stack([np.sin(X), 5 * np.cos(X), np.ones(50)]) + rng.normal(0, [0.1, 0.5, 0], (50, 3))
    for errors in None, rng.uniform(0.1, 0.3, (50, 3)):
        models = both(SMOOTH, X, Y[:, : 3 if errors is None else 2], errors if errors is None else errors[:, :2])
        assert_agree(models, likelihood_and_gradient)
        assert_agree(models, lambda gp: gp.predict(X[::5] + 0.3, return_cov=True))


def test_a_search_ends_where_choleskys_does():
    X, y, _, new = series()
    models = both(1.0 * Matern(nu=1.5), X, y, optimize=True, noise_variance="auto", likelihood="heteroscedastic")
    assert_agree(models, lambda gp: [gp.log_marginal_likelihood_, *gp.predict(new, True, include_noise=True)], 0.02)


@pytest.mark.parametrize("kernel", [SMOOTH, 0.3 * Brownian()])
def test_draws_have_the_posteriors_and_the_priors_covariance(kernel):
    X, y, errors, new = series()
    gp, _ = both(kernel, X, y, errors, mean=means.Polynomial(1))
    posterior = gp.sample_y(new, 20_000), *gp.predict(new, return_cov=True)
    prior = gp.sample_prior(new, 20_000), gp.predict_component(new, "mean"), gp.y_scale_**2 * gp.kernel_(new)
    for draws, _, covariance in posterior, prior:
        stds = np.sqrt(np.diagonal(covariance))
        assert_allclose(np.cov(draws) / np.outer(stds, stds), covariance / np.outer(stds, stds), atol=0.05)
    assert_allclose(posterior[0].mean(axis=1), posterior[1], atol=0.04 * np.sqrt(posterior[2].max()))


def test_draws_on_a_grid_far_finer_than_the_kernel_are_smooth():
    X, y, errors, _ = series()
    gp, _ = both(SMOOTH.k1, X, y, errors)
    grid = np.linspace(4, 5, 2000)[:, None]
    draws, (mean, std) = gp.sample_y(grid, 200), gp.predict(grid, return_std=True)
    assert np.abs(np.diff(draws, 2, axis=0)).max() < 1e-4
    assert np.std((draws.T - mean) / std) == pytest.approx(1, abs=0.15)


def test_data_without_noise_are_interpolated_and_a_contradiction_warns():
    X = np.linspace(0, 5, 30)[:, None]
    gp = wk.GPRegressor(Matern(), noise_variance=0.0, optimize=False, solver="state-space").fit(X, np.sin(X[:, 0]))
    assert_allclose(gp.predict(X, return_std=True), [np.sin(X[:, 0]), np.zeros(30)], atol=1e-6)
    with pytest.warns(RuntimeWarning, match="numerically singular"):
        gp.fit(np.vstack([X, X[:1]]), np.append(np.sin(X), 1.0))
    assert gp.report_.jitter > 0


def test_a_saved_model_predicts_the_same(tmp_path):
    X, y, errors, new = series(JULIAN)
    gp, _ = both(SMOOTH, X, y, errors, mean=means.Polynomial(1))
    wk.save(gp, tmp_path / "series.wk")
    assert_agree([wk.load(tmp_path / "series.wk"), gp], lambda model: model.predict(new, return_std=True), 1e-12)


@pytest.mark.parametrize(
    ("kernel", "columns", "reason"),
    [
        (1.0 * RBF(), 1, "not RBF"),
        (Matern() + Periodic(), 1, "not Periodic"),
        (Matern(nu=2.0), 1, "not 2.0"),
        (Matern(), 2, "one input"),
        (Matern() * Matern() * Matern() * Matern(), 1, "64 states"),
    ],
)
def test_what_has_no_state_space_form_is_refused(kernel, columns, reason):
    X, y, *_ = series()
    with pytest.raises(wk.InputError, match=reason):
        wk.GPRegressor(kernel, solver="state-space").fit(np.tile(X, columns), y)


def test_bad_questions_are_refused():
    X, y, errors, new = series()
    gp, _ = both(0.3 * Brownian(), X, y, errors)
    with pytest.raises(wk.InputError, match="too rough"):
        gp.predict_gradient(new)
    with pytest.raises(wk.InputError, match="cannot be negative"):
        gp.predict(-new)
    with pytest.raises(wk.MemoryLimitError, match="draws"):
        gp.set_params(memory_limit="1MB").sample_y(new, 10**6)


@pytest.mark.parametrize("ask", ["predict", "predict_gradient"])
def test_many_predictions_are_made_in_bands_within_the_memory_limit(ask):
    X, y, errors, _ = series()
    outputs, errors = np.column_stack([y, y**2]), np.column_stack([errors, errors[::-1]])
    models = both(0.7 * Matern(2.0), X, outputs, errors)
    models[0].set_params(memory_limit="100kB")
    new = np.random.default_rng(1).uniform(0, 13, (1500, 1)).round(2)
    assert_agree(models, lambda gp: getattr(gp, ask)(new, return_std=True))


def test_fixed_may_be_a_set():
    X, y, *_ = series()
    X, y = np.vstack([X, X[:20]]), np.append(y, y[:20])
    fits = [wk.GPRegressor(noise_variance=0.1, fixed=kind(["noise_variance"])).fit(X, y) for kind in (set, list)]
    assert [gp.report_.copies_merged for gp in fits] == [False, False]


@pytest.mark.parametrize("solver", slow_except(["state-space", "vecchia"], "state-space"))
def test_evidence_and_comparison_agree_with_choleskys(solver):
    X, y, errors, new = series(n=40)
    rivals = {"rough": 1.0 * Matern(nu=0.5), "smooth": 1.0 * Matern(nu=2.5)}
    ours, exact = comparisons = [
        wk.compare({name: wk.GPRegressor(k, solver=own).fit(X, y, errors) for name, k in rivals.items()}, n_samples=30)
        for own in (solver, "cholesky")
    ]
    assert ours.evidences["rough"].model.report_.solver == solver
    assert ours.probabilities == pytest.approx(exact.probabilities, abs=0.01)
    assert_agree(comparisons, lambda own: [item.log_evidence for item in own.evidences.values()], 1e-3)
    assert_agree(comparisons, lambda own: own.predict_interval(new, n_draws=8), 0.01)
