"""The low-rank solver, against dense formulas on the landmarks that it chose."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from helpers import Counted, assert_near
from widekern import InputError, MemoryLimitError, kernels
from widekern.solvers import registry

KERNEL = kernels.Matern(1.5)
FIXED = {"optimize": False, "normalize_y": False, "solver": "low-rank"}


def data(rng, n=900):
    X = rng.standard_normal((n, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.standard_normal(n), rng.standard_normal((40, 3))


def nystrom(model, A, B):
    Z = model.X_train_
    return KERNEL(A, Z) @ np.linalg.solve(KERNEL(Z), KERNEL(Z, B))


@pytest.mark.parametrize("count", [1, 30, 300])
def test_ridge_is_ridge_with_nystroms_kernel(count, rng):
    X, y, new = data(rng, 1500)
    Y = np.column_stack([y, X[:, 0]])
    model = wk.KernelRidgeRegressor(KERNEL, 1e-3, "low-rank", tol=1e-9, n_landmarks=count).fit(X, Y)
    Q = nystrom(model, X, X)
    assert_near(model.predict(new), nystrom(model, new, X) @ np.linalg.solve(Q + 1e-3 * np.eye(len(X)), Y), 1e-7)
    assert np.array_equal(model.X_train_, X[model.landmarks_])
    report = model.report_
    assert (report.solver, report.exact, report.converged, report.n_landmarks) == ("low-rank", False, True, count)
    assert report.unexplained == pytest.approx(1 - np.trace(Q) / len(X), rel=0.35)


@given(st.integers(2, 40), st.integers(0, 10**6), st.sampled_from([1e-6, 1e-2, 10.0]))
def test_with_every_row_as_a_landmark_it_is_exact(n, seed, ridge):
    X, y, new = data(np.random.default_rng(seed), n)
    X[-1] = X[0]
    exact, low = (wk.KernelRidgeRegressor(KERNEL, ridge, solver).fit(X, y) for solver in ("cholesky", "low-rank"))
    assert_near(low.predict(new), exact.predict(new), 1e-5)
    assert low.report_.n_landmarks == n - 1


@pytest.mark.parametrize("kernel", [kernels.Polynomial(1), kernels.Constant(0.0)])
@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_it_stops_at_the_kernels_rank(kernel, ridge, rng):
    X, y, new = data(rng)
    model = wk.KernelRidgeRegressor(kernel, ridge, "low-rank").fit(X, y)
    linear = isinstance(kernel, kernels.Polynomial)
    A, B = (linear * np.column_stack([rows, np.ones(len(rows))]) for rows in (X, new))
    expected = B @ np.linalg.pinv(A.T @ A + ridge * kernel.diag(X).mean() * np.eye(4)) @ A.T @ y
    assert_near(model.predict(new), expected, 1e-6)
    assert model.report_.n_landmarks == (4 if linear else 1)


def test_landmarks_find_the_small_clusters_that_a_uniform_sample_misses(rng):
    centres = np.repeat(np.arange(20), [210] + [10] * 19)
    X = 20.0 * centres[:, None] + 0.01 * rng.standard_normal((400, 2))
    model = wk.KernelRidgeRegressor(kernels.RBF(), 1e-6, "low-rank", n_landmarks=40).fit(X, centres)
    assert len(set(centres[model.landmarks_])) >= 19 > len(set(rng.choice(centres, 40, replace=False)))


@pytest.mark.slow
def test_the_iterations_do_not_grow_with_the_rows(rng):
    settings = {"ridge": 1e-3, "solver": "low-rank", "tol": 1e-4, "n_landmarks": 400}
    counts = [wk.KernelRidgeRegressor(KERNEL, **settings).fit(*data(rng, n)[:2]).n_iter_ for n in (4000, 30_000)]
    assert counts[1] <= counts[0] + 6 <= 25


def test_a_capped_fit_warns(rng):
    with pytest.warns(ConvergenceWarning, match="low-rank solver stopped"):
        model = wk.KernelRidgeRegressor(KERNEL, 1e-3, "low-rank", max_iter=2, n_landmarks=400).fit(*data(rng, 3000)[:2])
    assert not model.report_.converged


@pytest.mark.parametrize(("limit", "disk"), [("14MB", 10**9), (None, 0)])
def test_a_costly_kernel_is_computed_once(limit, disk, rng, monkeypatch):
    monkeypatch.setattr("widekern.gram.disk_store.DISK_BYTES_PER_SECOND", np.inf)
    monkeypatch.setattr("widekern.gram.disk_store.free_bytes", lambda: disk)
    model = wk.KernelRidgeRegressor(Counted.reset(), 1e-2, "low-rank", memory_limit=limit, n_landmarks=300).fit(
        *data(rng, 4000)[:2]
    )
    assert model.n_iter_ > 3
    assert sum(Counted.entries) < 2.5 * 4000 * 300  # once, and the samples for landmarks and preconditioner


@pytest.mark.parametrize("count", [40, 400])
def test_the_gp_is_titsias_posterior(count, rng):
    X, y, new = data(rng)
    errors = rng.uniform(0.05, 0.3, len(y))
    model = wk.GPRegressor(KERNEL, 0.01, n_landmarks=count, **FIXED).fit(X, y, y_std=errors)
    N, cross = np.diag(errors**2 + 0.01), nystrom(model, new, X)
    M = nystrom(model, X, X) + N
    covariance = KERNEL(new) - cross @ np.linalg.solve(M, cross.T)
    mean, std = model.predict(new, return_std=True)
    for actual in mean, model.predict(new), model.predict(new, return_cov=True)[0]:
        assert_near(actual, cross @ np.linalg.solve(M, y), 1e-7)
    assert_near(std**2, np.diag(covariance), 1e-7)
    assert_near(model.predict(new, return_cov=True)[1], covariance, 1e-7)
    assert model.predict_linear(new, np.ones(40), return_std=True)[1] == pytest.approx(covariance.sum() ** 0.5)
    assert model.log_marginal_likelihood_ == pytest.approx(stats.multivariate_normal(cov=M).logpdf(y))
    exact = stats.multivariate_normal(cov=KERNEL(X) + N).logpdf(y)
    assert abs(model.log_marginal_likelihood_ - exact) <= model.report_.log_likelihood_error
    assert not model.report_.exact
    for needs_rows in model.leave_one_out, model.log_marginal_likelihood, lambda: wk.evidence(model):
        with pytest.raises(InputError, match="keeps only its landmarks"):
            needs_rows()


@pytest.mark.parametrize("kernel", [1e3 * kernels.Matern(20.0), 5.0 * kernels.RBF(2.5)])
def test_nearly_noiseless_data_get_honest_error_bars(kernel, rng):
    X, new = rng.uniform(-3, 3, (2, 400, 1))
    exact, model = (
        wk.GPRegressor(kernel, 1e-10, **FIXED | {"solver": s}).fit(X, np.sin(X[:, 0])) for s in ("cholesky", "low-rank")
    )
    mean, std = model.predict(new, return_std=True)
    assert np.mean(np.abs(mean - np.sin(new[:, 0])) < 2 * std) > 0.8
    assert abs(model.log_marginal_likelihood_ - exact.log_marginal_likelihood_) <= model.report_.log_likelihood_error


def test_a_gp_without_noise_reports_the_least_that_it_added(rng):
    X = rng.standard_normal((50, 3))
    model = wk.GPRegressor(KERNEL, 0.0, **FIXED).fit(X, X[:, 0])
    assert_near(model.predict(X), X[:, 0], 1e-6)
    assert model.report_.jitter == pytest.approx(1e-14, abs=0)


@pytest.mark.parametrize("kind", [wk.KernelRidgeClassifier, wk.GPClassifier])
def test_classifiers(kind, rng):
    X, y, new = data(rng, 300)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
    settings = {"optimize": False} if kind is wk.GPClassifier else {"ridge": 0.01}
    exact, full, low = (
        kind(KERNEL, solver=solver, n_landmarks=count, **settings).fit(X, labels)
        for solver, count in (("cholesky", "auto"), ("low-rank", 300), ("low-rank", 100))
    )
    scores = "predict_proba" if kind is wk.GPClassifier else "decision_function"
    assert_near(getattr(full, scores)(new), getattr(exact, scores)(new), 1e-5)
    assert np.mean(low.predict(new) == exact.predict(new)) > 0.8


def test_a_precomputed_kernel(rng):
    X, y, new = data(rng, 200)
    given, own = (wk.KernelRidgeRegressor(k, 0.01, "low-rank", n_landmarks=50) for k in ("precomputed", KERNEL))
    assert_near(given.fit(KERNEL(X), y).predict(KERNEL(new, X)), own.fit(X, y).predict(new), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "order"), [(np.float32, "C"), (np.uint8, "F")])
@pytest.mark.parametrize("kind", [wk.KernelRidgeRegressor, wk.GPRegressor])
def test_a_memory_mapped_file_is_never_loaded(kind, stored, order, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("widekern.kernels.rows._NUMBERS_AT_A_TIME", 2**16)
    np.save(tmp_path / "X.npy", np.asarray(rng.integers(0, 9, (20_000, 200)), stored, order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y, kernel = X[:, :3].sum(axis=1, dtype=float), kernels.Scaled(kernels.RBF(), 50.0)
    settings = {"optimize": False, "noise_variance": 1.0} if kind is wk.GPRegressor else {"ridge": 1.0}
    model = kind(kernel, solver="low-rank", n_landmarks=20, memory_limit="4MB", **settings)
    expected = model.fit(np.array(X, float), y).predict(X[:50])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert_near(model.predict(X[:50]), expected, 1e-9)


def test_an_automatic_approximation_warns(rng, monkeypatch):
    monkeypatch.setattr(registry, "EXACT_ROWS", 100)
    with pytest.warns(UserWarning, match="kernel is approximated"):
        assert not wk.KernelRidgeRegressor().fit(*data(rng, 101)[:2]).report_.exact


def rough_field(rng, n):
    X, waves = rng.uniform(0, 20, (n, 2)), rng.normal(size=(2, 200))
    return X, 0.1 * np.cos(X @ waves + rng.uniform(0, 7, 200)).sum(axis=1) + 0.1 * rng.standard_normal(n)


def test_too_few_landmarks_warn_of_what_they_miss(rng):
    X, y = rough_field(rng, 3000)
    with pytest.warns(wk.FitWarning, match="40 landmarks are too few"):
        model = wk.KernelRidgeRegressor(kernels.RBF(), 0.01, n_landmarks=40).fit(X, y)
    missed = (np.mean((y - model.predict(X)) ** 2) - 0.1**2) / y.var()
    assert model.report_.missed_signal == pytest.approx(missed, rel=0.4)


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_a_good_approximation_is_silent_even_if_it_misses_much_of_the_trace(rng):
    X = rng.standard_normal((2000, 3))
    y = np.sin(X[:, 0]) + 0.3 * rng.standard_normal(2000)
    report = wk.KernelRidgeRegressor(kernels.Matern(3.0, nu=0.5), 0.1, n_landmarks=100).fit(X, y).report_
    assert report.unexplained > 0.15
    assert report.missed_signal == 0
    assert wk.KernelRidgeRegressor(kernels.RBF(), 0.01, n_landmarks=500).fit(*rough_field(rng, 2000)).report_.converged
    digits, labels = load_digits(return_X_y=True)
    assert wk.KernelRidgeClassifier(ridge=1e-3, n_landmarks=200).fit(digits, labels).score(digits, labels) > 0.98


def test_a_refit_forgets_the_landmarks(rng):
    model = wk.KernelRidgeRegressor(KERNEL, n_landmarks=5).fit(*data(rng, 60)[:2])
    assert (len(model.landmarks_), model.n_seen_) == (5, 60)
    model.set_params(n_landmarks="auto").fit(*data(rng, 50)[:2])
    assert not {"landmarks_", "n_seen_"} & vars(model).keys()


@pytest.mark.parametrize("kind", [wk.KernelRidgeRegressor, wk.GPRegressor])
def test_refusals(kind, rng):
    X, y, _ = data(rng)
    with pytest.raises(MemoryLimitError, match=r"800 landmarks needs .* fewer landmarks"):
        kind(solver="low-rank", n_landmarks=800, memory_limit="10MB").fit(X, y)
    for count in 0, 2.5, "many", 20_001:
        with pytest.raises(InputError, match="n_landmarks"):
            kind(solver="low-rank", n_landmarks=count).fit(X, y)


@pytest.mark.parametrize("model", ["ridge", "gp"])
def test_the_commands_say_that_it_is_approximate(model, run, rng, capsys):
    X, y, new = data(rng, 200)
    np.savez("data.npz", x_train=X, y_train=y, x_test=new)
    arguments = "fit", "data.npz", "--model", model, "--n-landmarks", 30, "--out", "model.wk"
    for result in run(*arguments, "--json"), run("info", "model.wk", "--json"):
        assert (result["n_train"], result["report"]["exact"], result["report"]["n_landmarks"]) == (200, False, 30)
    assert ["approximate", "all", "results"] in [line.split() for line in run("info", "model.wk").splitlines()]
    assert "Approximate in this model: all results" in run("predict", "model.wk", "data.npz", messages=True)
    assert "is for --solver low-rank" in run(*arguments, "--solver", "cholesky", status=2)
