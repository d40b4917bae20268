"""The solvers, through the ridge estimators."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk
from helpers import Laplace, assert_near
from widekern import kernels
from widekern.models import ridge_choice, ridge_fit
from widekern.solvers import leave_one_out, system

SINE_X = np.linspace(0, 20, 200)[:, None]
SINE_Y = np.sin(SINE_X[:, 0])


def shifted(K, ridge):
    return K + ridge * np.diag(K).mean() * np.eye(len(K))


def true_residual(model, X, y):
    return np.linalg.norm(
        y - shifted(model.kernel_(X.astype(float)), model.ridge_) @ model.dual_coef_
    ) / np.linalg.norm(y)


@parametrize_with_checks(
    [
        wk.KernelRidgeClassifier(),
        wk.KernelRidgeRegressor(),
        wk.KernelRidgeRegressor(kernels.NNGP(), solver="iterative", ridge=1e-3, tol=1e-9, center_y=True),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["cholesky", "iterative"])
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("kernel", [kernels.RBF(), kernels.Matern(nu=0.5), Laplace()], ids=str)
def test_every_solver_gives_the_direct_answer(kernel, solver, precision):
    model = wk.KernelRidgeRegressor(kernel, 1e-3, solver, tol=1e-9, dtype=precision).fit(SINE_X, SINE_Y)
    expected = kernel(SINE_X + 0.03, SINE_X) @ np.linalg.solve(shifted(kernel(SINE_X), 1e-3), SINE_Y)
    assert_near(model.predict(SINE_X + 0.03), expected, 1e-7)
    assert (model.report_.solver, model.report_.dtype, model.report_.converged) == (solver, precision, True)


def test_a_capped_run_warns_and_reports_its_true_residual():
    model = wk.KernelRidgeRegressor(kernels.Matern(), 1e-3, "iterative", max_iter=2)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(SINE_X, SINE_Y)
    assert (model.report_.converged, model.report_.iterations) == (False, 2)
    assert model.report_.residual == pytest.approx(true_residual(model, SINE_X, SINE_Y), rel=1e-6)


@pytest.mark.parametrize("tol", [1e-2, pytest.param(1e-5, marks=pytest.mark.slow)])
def test_float32_with_near_duplicates_meets_its_tolerance_in_float64(tol, rng):
    X = np.repeat(rng.uniform(size=(400, 40)), 3, axis=0) + 1e-4 * rng.standard_normal((1200, 40))
    Y = rng.standard_normal((1200, 3))
    model = wk.KernelRidgeRegressor(kernels.Stochastic(), 1e-4, "iterative", tol, dtype="float32").fit(X, Y)
    assert true_residual(model, X, Y) <= tol
    assert model.report_.residual == pytest.approx(true_residual(model, X, Y), rel=0.2)


def test_blocked_cholesky_across_several_panels(rng):
    X, Y = rng.standard_normal((3200, 5)), rng.standard_normal((3200, 2))
    model = wk.KernelRidgeRegressor(kernels.NTK(), 1e-3).fit(X, Y)
    assert (model.report_.solver, model.n_iter_) == ("cholesky", 1)
    assert true_residual(model, X, Y) < 1e-11


def test_a_matrix_larger_than_the_limit_is_recomputed_within_it(rng):
    X = rng.standard_normal((1500, 6))
    y, model = np.sin(X[:, 0]), wk.KernelRidgeRegressor(kernels.Matern(2.0), 1e-1, memory_limit="6MB", tol=1e-3)
    kernels.Matern()(X[:2])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 6e6 < 8 * 1500**2 / 2
    assert model.report_.solver == "iterative"
    assert true_residual(model, X, y) <= 1e-3
    with pytest.raises(wk.MemoryLimitError, match=r"cholesky solver for 1,500 rows needs .* iterative"):
        model.set_params(solver="cholesky").fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("n", "ridge", "budget", "expected"),
    [
        (5000, 1e-4, 20e9, ("cholesky", "float64")),
        (20_000, 1e-4, 20e9, ("iterative", "float64")),
        (20_000, 1e-4, 2e9, ("iterative", "float32")),
        (60_000, 1e-4, 200e9, ("iterative", "float32")),
        (60_000, 1e-8, 20e9, ("iterative", "float64")),
    ],
)
def test_automatic_choices(n, ridge, budget, expected, monkeypatch):
    def stop(solver, problem, shift, settings, diagonal, plan):
        raise StopIteration((solver.name, plan.dtype))

    monkeypatch.setattr(system, "TriangleSystem", stop)
    with pytest.raises(StopIteration) as stopped:
        wk.KernelRidgeRegressor(kernels.RBF(), ridge, memory_limit=budget).fit(np.arange(n)[:, None], np.zeros(n))
    assert stopped.value.value == expected


@pytest.mark.parametrize("solver", ["cholesky", "iterative"])
def test_a_singular_system_reports_its_jitter(solver):
    model = wk.KernelRidgeRegressor(kernels.RBF(), 0, solver)
    with pytest.warns(ConvergenceWarning, match="singular"):
        model.fit([[0.0], [0.0]], [1, 3])
    assert model.report_.jitter > 0
    assert model.predict([[0.0]]) == pytest.approx(2, abs=1e-4)


def test_leave_one_out_equals_refitting(rng):
    X = rng.standard_normal((30, 2))
    Y = np.sin(X) + 0.2 * rng.standard_normal((30, 2))
    K = 3 * kernels.RBF()(X)

    def refitted(ridge):
        A, errors = shifted(K, ridge), []
        for i in range(30):
            rest = np.arange(30) != i
            errors.append(Y[i] - K[i, rest] @ np.linalg.solve(A[np.ix_(rest, rest)], Y[rest]))
        return np.mean(np.square(errors))

    expected = np.array([refitted(ridge) for ridge in leave_one_out.RIDGES])
    np.testing.assert_allclose(leave_one_out.squared_errors(K.copy(), Y, leave_one_out.RIDGES), expected, rtol=1e-4)
    chosen = wk.KernelRidgeRegressor(3 * kernels.RBF()).fit(X, Y).ridge_
    assert chosen == pytest.approx(leave_one_out.RIDGES[expected.argmin()], rel=1e-2)


@pytest.mark.slow
def test_a_large_noisy_problem_gets_its_ridge_from_a_sample(rng):
    X = rng.uniform(-3, 3, (5200, 2))
    model = wk.KernelRidgeRegressor().fit(X, np.sin(X[:, 0]) + 0.5 * rng.standard_normal(5200))
    assert model.report_.solver == "iterative"
    assert model.ridge_ > 1e-2
    assert np.std(model.predict(X[:500]) - np.sin(X[:500, 0])) < 0.07


def test_outputs_are_independent_and_may_be_zero_or_huge():
    Y = np.column_stack([SINE_Y, np.zeros(200), np.cos(SINE_X[:, 0])])
    model = wk.KernelRidgeRegressor(kernels.RBF(), 1e-2, "iterative", 1e-9)
    together = model.fit(SINE_X, 1e200 * Y).predict(SINE_X) / 1e200
    assert_near(together[:, 2], model.fit(SINE_X, Y[:, 2]).predict(SINE_X), 1e-7)
    assert not together[:, 1].any()
    assert not model.fit(SINE_X, Y[:, 1]).predict(SINE_X).any()


def test_grid_search_over_nested_parameters_and_images():
    digits = load_digits()
    X, y = digits.images[:450], digits.target_names[digits.target[:450]].astype(str)
    pipeline = make_pipeline(wk.InputScaler("unit"), wk.KernelRidgeClassifier(kernels.Stochastic()))
    search = GridSearchCV(pipeline, {"kernelridgeclassifier__kernel__alpha": [0.5, 5]}, cv=3).fit(X, y)
    assert search.best_estimator_[-1].kernel_.alpha == search.best_params_["kernelridgeclassifier__kernel__alpha"]
    assert search.best_score_ > 0.9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize("solver", ["cholesky", "iterative"])
def test_precomputed_matches_the_kernel(solver, rng):
    X, kernel = rng.standard_normal((90, 3)), kernels.NNGP()
    direct = cross_val_score(wk.KernelRidgeRegressor(kernel, 1e-3, solver, 1e-9), X, X[:, 0] ** 2)
    given = cross_val_score(wk.KernelRidgeRegressor("precomputed", 1e-3, solver, 1e-9), kernel(X), X[:, 0] ** 2)
    assert_near(given, direct, 1e-7)


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, [[0.0], [1.0]], [1, 1], "only one class"),
        ({}, [[0.0], [np.nan]], [0, 1], "NaN"),
        ({}, [[0.0], [1.0]], [0, 1, 0], "inconsistent numbers"),
        ({"ridge": -1}, [[0.0], [1.0]], [0, 1], "ridge"),
        ({"tol": 2}, [[0.0], [1.0]], [0, 1], "below 1"),
        ({"solver": "magic"}, [[0.0], [1.0]], [0, 1], "solver must be one of"),
        ({"kernel": "rbf"}, [[0.0], [1.0]], [0, 1], "kernel must be"),
        ({"kernel": "precomputed"}, [[1, 0.5], [0, 1]], [0, 1], "not symmetric"),
        ({"kernel": "precomputed", "ridge": 0}, [[1, 2], [2, 1]], [0, 1], "not positive semi-definite"),
    ],
)
def test_bad_input(settings, X, y, message):
    with pytest.raises(ValueError, match=message):
        wk.KernelRidgeClassifier(**settings).fit(X, y)


def noisy_sine(rng, n=60):
    X = rng.uniform(0, 10, (n, 1))
    return X, np.sin(X[:, 0]) + 0.3 * rng.standard_normal(n)


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_the_default_model_has_an_intercept(rng):
    X, y = noisy_sine(rng)
    near, far = (wk.KernelRidgeRegressor().fit(X, y + offset).predict(SINE_X) for offset in (0, 300))
    assert_near(far - 300, near, 1e-9)


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_a_given_kernel_has_no_intercept_and_warns_if_one_is_needed(rng):
    (X, y), kernel = noisy_sine(rng), kernels.RBF()
    with pytest.warns(wk.FitWarning, match="no intercept.*center_y=True"):
        model = wk.KernelRidgeRegressor(kernel, 0.1).fit(X, y + 300)
    assert_near(model.dual_coef_, np.linalg.solve(shifted(kernel(X), 0.1), y + 300), 1e-9)
    assert wk.KernelRidgeRegressor(kernel, 0.1, center_y=False).fit(X, y + 300).intercept_ == 0
    assert wk.KernelRidgeRegressor(kernel, 0.1).fit(X, y + 1).intercept_ == 0


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_the_fit_is_checked_by_its_leave_one_out_residuals(rng):
    (X, y), kernel = noisy_sine(rng), kernels.RBF()
    model = wk.KernelRidgeRegressor(kernel).fit(X, y)
    left_out = cross_val_predict(wk.KernelRidgeRegressor(kernel, model.ridge_), X, y, cv=60)
    assert model.report_.loo_rmse == pytest.approx(np.sqrt(np.mean((y - left_out) ** 2)))
    classifier = wk.KernelRidgeClassifier(kernel).fit(X, y > 0)
    left_out = cross_val_predict(wk.KernelRidgeClassifier(kernel, classifier.ridge_), X, y > 0, cv=LeaveOneOut())
    assert classifier.report_.loo_error == pytest.approx(np.mean(left_out != (y > 0)))
    with pytest.warns(wk.FitWarning, match="row 17"):
        wk.KernelRidgeRegressor().fit(X, np.where(np.arange(60) == 17, 999, y))
    with pytest.warns(wk.FitWarning, match="misses structure"):
        wk.KernelRidgeRegressor(kernels.Polynomial(1)).fit(SINE_X, SINE_Y + SINE_X[:, 0])


@pytest.mark.parametrize("solver", ["iterative", "low-rank"])
def test_detail_that_a_sample_takes_for_noise_lowers_the_ridge(solver, rng, monkeypatch):
    monkeypatch.setattr(ridge_choice, "_SAMPLE_ROWS", 40)
    monkeypatch.setattr(ridge_fit, "DIRECT_ROWS", 100)
    X, new = rng.uniform(0, 30, (2, 1200, 1))
    truth, y = (np.sin(x[:, 0] / 3) + 0.7 * np.sin(6 * x[:, 0]) for x in (new, X))
    model = wk.KernelRidgeRegressor(kernels.Matern(3.0), solver=solver, n_landmarks=200)
    y += 0.1 * rng.standard_normal(1200)
    assert np.std(model.fit(X, y).predict(new) - truth) < 0.07
    monkeypatch.setattr(ridge_fit, "lowered_ridge", lambda choice, error: choice.ridge)
    assert np.std(model.fit(X, y).predict(new) - truth) > 0.2


@pytest.mark.parametrize(
    "model",
    [
        wk.KernelRidgeRegressor(kernels.RBF()),
        wk.KernelRidgeClassifier(kernels.RBF()),
        wk.KernelLogisticClassifier(kernels.RBF()),
        wk.PassiveAggressiveClassifier(kernels.RBF(0.01)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fitted_model_ignores_later_settings(model, rng, tmp_path):
    X, y = noisy_sine(rng)
    model = clone(model).fit(X, y > 0)
    function = "decision_function" if is_classifier(model) else "predict"
    expected = getattr(model, function)(X)
    later = {"kernel": "precomputed", "ridge": 9.0, "C": 9.0, "dtype": "float32", "center_y": True, "average": True}
    model.set_params(kernel__length_scale=7.0)
    model.set_params(**{name: value for name, value in later.items() if name in model.get_params()})
    wk.save(model, tmp_path / "model.wk")
    for changed in model, wk.load(tmp_path / "model.wk"):
        np.testing.assert_array_equal(getattr(changed, function)(X), expected)


@pytest.mark.filterwarnings("error::widekern.FitWarning")
def test_a_weighted_fit_names_a_mistyped_target():
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(0, 6, (50, 1)), rng.uniform(1, 3, 50)
    weights[:3] = 0
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(50)
    wk.KernelRidgeRegressor().fit(X, y, sample_weight=weights)
    y[17] = 99
    with pytest.warns(wk.FitWarning, match="row 17 "):
        wk.KernelRidgeRegressor().fit(X, y, sample_weight=weights)
    for weight in 0, 1e-6:
        weights[17] = weight
        wk.KernelRidgeRegressor().fit(X, y, sample_weight=weights)
