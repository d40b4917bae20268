"""The iterative Gaussian process, against the factorised one."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.linalg import logm

import widekern as wk
from helpers import assert_near
from widekern import InputError, kernels
from widekern.models.gp.search import fitting
from widekern.models.gp.search.sampling import sample_rows
from widekern.solvers import krylov, neighbours

KERNEL = kernels.Matern(1.5)


def data(rng, n):
    X = rng.standard_normal((n, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.standard_normal(n), rng.standard_normal((30, 4))


def both(kind=wk.GPRegressor, **settings):
    return (kind(KERNEL, optimize=False, solver=solver, **settings) for solver in ("cholesky", "iterative"))


def test_the_quadrature_converges_to_the_matrix_logarithm(rng):
    A, z = np.cov(rng.standard_normal((12, 40))), rng.standard_normal((12, 1))
    steps = krylov.steps(lambda direction: (A @ direction, direction), z.copy())
    lengths, turns = np.array([next(steps)[2:] for _ in range(12)])[:, :, 0].T
    assert krylov.log_quadrature(lengths, turns) == pytest.approx((z.T @ logm(A) @ z / (z.T @ z)).item())


@pytest.mark.parametrize("n", [1, 2, 20, 300])
def test_a_small_problem_has_the_same_answers(n, rng):
    X, y, new = data(rng, n)
    Y, errors = np.column_stack([y, 5 * X[:, 0]]), rng.uniform(0.1, 0.3, (n, 2))
    exact, model = (gp.fit(X, Y, y_std=errors) for gp in both())
    for method, options in (
        ("predict", {"return_std": True}),
        ("predict", {"return_cov": True}),
        ("leave_one_out", None),
    ):
        actual, expected = (getattr(gp, method)(*[new] * bool(options), **options or {}) for gp in (model, exact))
        assert_near(actual[0], expected[0], 1e-5)
        assert_near(actual[1], expected[1], 1e-5)
    assert_near(model.sample_prior(new), exact.sample_prior(new), 1e-9)
    assert model.chi2_per_point_ == pytest.approx(exact.chi2_per_point_, rel=1e-4)
    assert model.report_.std_error < 1e-3


@pytest.mark.parametrize(
    ("noise", "landmarks", "near"), [(0.01, 100, 64), pytest.param(1.0, 100, 64, marks=pytest.mark.slow), (0.01, 5, 4)]
)
def test_the_stated_errors_hold(noise, landmarks, near, rng, monkeypatch):
    monkeypatch.setattr(neighbours, "LANDMARKS", landmarks)
    monkeypatch.setattr(neighbours, "NEIGHBOURS", near)
    X, y, new = data(rng, 1200)
    with nullcontext() if near == 64 else pytest.warns(RuntimeWarning, match="off by up to"):
        exact, model = (gp.fit(X, y) for gp in both(noise_variance=noise))
    (mean, std), (true_mean, true_std), report = model.predict(new, True), exact.predict(new, True), model.report_
    assert_near(mean, true_mean, 1e-5)
    assert report.std_error / 2.5 < np.abs(std / true_std - 1).max() < 2.5 * report.std_error
    assert (report.std_error < 0.2) == (near == 64)
    assert abs(model.log_marginal_likelihood_ - exact.log_marginal_likelihood_) < 4 * report.log_likelihood_error < 20
    assert report.approximate == "standard deviations, leave-one-out and log likelihood"
    assert "approximate" not in exact.report_


def test_a_saved_model_keeps_the_approximation_that_its_report_describes(rng, tmp_path):
    X, y, new = data(rng, 400)
    model = wk.GPRegressor(KERNEL, 0.1, optimize=False, solver="iterative", memory_limit="4MB").fit(X, y)
    wk.save(model, tmp_path / "model.wk")
    assert model.report_.n_landmarks < 400
    assert_near(
        wk.load(tmp_path / "model.wk").set_params(memory_limit=None).predict(new, True), model.predict(new, True), 1e-9
    )
    with pytest.raises(wk.MemoryLimitError, match="fit again under this limit"):
        wk.load(tmp_path / "model.wk").set_params(memory_limit="1MB").predict(new, True)


@pytest.mark.filterwarnings("ignore:.*(stopped at|off by up to)")
@pytest.mark.slow
def test_a_singular_kernel_without_noise_gets_jitter():
    X = np.random.default_rng(3).uniform(-3, 3, (400, 2))
    model = wk.GPRegressor(kernels.RBF(), 0.0, optimize=False, solver="iterative").fit(X, np.sin(X[:, 0]))
    assert model.report_.jitter > 0
    assert_near(model.predict(X), np.sin(X[:, 0]), 1e-3)


def test_classification(rng):
    X, y, new = data(rng, 200)
    exact, model = (gp.fit(X, np.digitize(y, [-0.5, 0.5])) for gp in both(wk.GPClassifier))
    assert_near(model.predict_proba(new), exact.predict_proba(new), 1e-4)


@pytest.mark.slow
def test_a_gp_that_cannot_be_factorised_in_its_limit_iterates_within_it(rng):
    X, y, new = data(rng, 1500)
    model = wk.GPRegressor(KERNEL, 0.1, fixed=["noise_variance"], memory_limit="12MB")
    wk.GPRegressor(KERNEL, 0.1, fixed=["noise_variance"], solver="iterative").fit(X[:40], y[:40]).predict(
        new, return_std=True
    )  # loads the compiled code
    tracemalloc.start()
    mean, std = model.fit(X, y).predict(new, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    assert model.report_.solver == "iterative"
    assert model.report_.search_rows < 1500
    exact = wk.GPRegressor(model.kernel_, model.noise_variance_, optimize=False).fit(X, y).predict(new, True)
    assert_near(mean, exact[0], 1e-4)
    assert_near(std, exact[1], 0.1)


def test_hyperparameters_come_from_a_subset_and_the_posterior_from_all_rows(rng, monkeypatch):
    monkeypatch.setattr(fitting, "DIRECT_ROWS", 200)
    monkeypatch.setattr(fitting, "SEARCH_ROWS", 150)
    X, y, new = data(rng, 400)
    model = wk.GPRegressor(1.0 * KERNEL, normalize_y=False).fit(X, y)
    assert (model.report_.solver, model.report_.search_rows, model.report_.approximate) == (
        "cholesky",
        150,
        "hyperparameters",
    )
    rows = sample_rows(X, y, 150, np.random.RandomState(0))
    alone = wk.GPRegressor(1.0 * KERNEL, normalize_y=False).fit(X[rows], y[rows])
    assert model.hyperparameters_ == pytest.approx(alone.hyperparameters_, rel=0.02)
    given = wk.GPRegressor(model.kernel_, model.noise_variance_, optimize=False, normalize_y=False).fit(X, y)
    assert_near(model.predict(new), given.predict(new), 1e-10)
    assert "search_rows" not in given.report_ | wk.GPRegressor(1.0 * KERNEL, solver="cholesky").fit(X, y).report_


@pytest.mark.parametrize("settings", [{"solver": "iterative"}, {"solver": "low-rank"}])
def test_correlated_data_need_the_whole_factorisation(settings, rng):
    X, y, _ = data(rng, 30)
    with pytest.raises(InputError, match="search_rows cannot leave rows out"):
        wk.GPRegressor(search_rows=10).fit_linear(X, y, np.eye(30))
    with pytest.raises(InputError, match="correlated errors"):
        wk.GPRegressor(**settings).fit(X, y, systematics=np.ones(30))
    with pytest.raises(InputError, match="operators"):
        wk.GPRegressor(**settings).fit_linear(X, y, np.eye(30))
