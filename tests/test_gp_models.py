"""Derivatives, components, fitted means, correlated outputs, updates and averaged predictions."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import clone

import widekern as wk
from helpers import Laplace, assert_near
from widekern import kernels, means
from widekern.kernels.derivatives import Derivatives
from widekern.kernels.gradients import Gradient, Wanted, completed
from widekern.kernels.independent import stacked
from widekern.testing import check_kernel

AS_GIVEN = {"optimize": False, "normalize_y": False}
SMOOTH = [
    kernels.RBF([0.7, 1.3]),
    *(kernels.Matern(1.2, nu) for nu in (1.5, 2.5, 3.3)),
    0.5 + kernels.Periodic(2.0) * kernels.Polynomial(2),
    kernels.Envelope(kernels.Warped(kernels.RBF(), "log", 0), a=0.5, b=2.0),
    kernels.Scaled(kernels.Columns(kernels.RBF(), 1), 2.0).named("second"),
    kernels.NNGP(2, "erf"),
    kernels.NNGP(2),
]


@pytest.fixture
def surface(rng):
    X = rng.uniform(0.1, 0.9, (20, 2))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + 0.05 * rng.standard_normal(20)


def reloaded(model, tmp_path, **code):
    wk.save(model, tmp_path / "model.wk")
    return wk.load(tmp_path / "model.wk", **code)


def assert_same_predictions(first, second, X, tolerance=1e-8):
    for actual, expected in zip(*(gp.predict(X, return_std=True) for gp in (first, second)), strict=True):
        assert_near(actual, expected, tolerance)


@pytest.mark.parametrize("kernel", SMOOTH, ids=str)
def test_gradients_are_the_limit_of_differences_of_the_posterior(kernel, surface):
    X, y = surface
    gp = wk.GPRegressor(kernel, 0.01, mean=lambda X: X[:, 0] ** 2, optimize=False).fit(X, y)
    points, step = np.vstack([X[:1], [[0.4, 0.6]]]), 1e-4
    is_network = isinstance(kernel, kernels.NNGP)
    with pytest.warns(RuntimeWarning, match="finite differences") if is_network else nullcontext():
        mean, std = gp.predict_gradient(points, return_std=True)
    for row, column in np.ndindex(mean.shape):
        ends = points[row] + np.outer([step, -step], np.eye(2)[column])
        expected = gp.predict_linear(ends, [[0.5 / step, -0.5 / step]], return_std=True)
        assert mean[row, column] == pytest.approx(expected[0][0], rel=1e-3, abs=1e-6)
        assert std[row, column] == pytest.approx(expected[1][0], rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(
    "kernel",
    [kernels.Matern(nu=0.5), kernels.RBF() + kernels.Brownian(), kernels.NTK(), kernels.ArcCosine(0), Laplace()],
    ids=str,
)
def test_a_rough_kernel_says_so(kernel, surface):
    with pytest.raises(wk.InputError, match="too rough to differentiate"):
        wk.GPRegressor(kernel, 0.01, optimize=False).fit(*surface).predict_gradient(surface[0])


@pytest.mark.parametrize("nu", [1.5, 2.5, 3.3])
def test_the_covariance_of_slopes_has_exact_gradients(nu, rng):
    kernel = Derivatives(0.5 + 2.0 * kernels.Columns(kernels.RBF(1.1), 1) * kernels.Matern([0.7, 1.3], nu).named("m"))
    X = np.column_stack([np.repeat(rng.standard_normal((3, 2)), 3, axis=0), np.tile([0, 1, 2], 3)])
    arguments = X, X[2:], rng.standard_normal((9, 7)), Wanted()
    exact, numerical = kernel.weighted_gradient(*arguments), completed(Gradient(), kernel, *arguments)
    assert exact.parameters.keys() == numerical.parameters.keys()
    for name, value in numerical.parameters.items():
        assert_near(exact.parameters[name], value, 1e-6)
    with pytest.warns(RuntimeWarning, match="this RationalQuadratic is differentiated by finite differences"):
        Derivatives(kernels.RBF() * kernels.RationalQuadratic()).weighted_gradient(*arguments)


@pytest.mark.parametrize("solver", ["iterative", "low-rank"])
def test_large_solvers_give_the_same_gradients_and_components(solver, surface):
    kernel = kernels.Matern(2.0).named("wide") + 0.1 * kernels.Matern(0.3)
    exact, gp = (
        wk.GPRegressor(kernel, 0.01, optimize=False, solver=name).fit(*surface) for name in ("cholesky", solver)
    )
    X = surface[0][:5] + 0.03
    assert_near(gp.predict_gradient(X, True), exact.predict_gradient(X, True), 1e-4)
    assert_near(gp.predict_component(X, "wide", True), exact.predict_component(X, "wide", True), 1e-4)


def test_observed_gradients_are_the_limit_of_observed_differences(surface, rng, tmp_path):
    (X, y), step, kernel = surface, 1e-4, 2 * kernels.Matern([0.6, 0.9])
    G = np.where(rng.uniform(size=X.shape) < 0.5, np.nan, rng.standard_normal(X.shape))
    gp = wk.GPRegressor(kernel, **AS_GIVEN).fit(X, y, y_std=0.1, y_gradient=G, y_gradient_std=0.3)
    rows, columns = np.nonzero(~np.isnan(G))
    offsets, eye = step * np.eye(2)[columns], np.eye(len(rows))
    grid = np.vstack([X, X[rows] + offsets, X[rows] - offsets])
    operator = np.block(
        [[np.eye(20), np.zeros((20, 2 * len(rows)))], [np.zeros((len(rows), 20)), eye / (2 * step), -eye / (2 * step)]]
    )
    errors = np.r_[np.full(20, 0.1), np.full(len(rows), 0.3)]
    expected = wk.GPRegressor(kernel, **AS_GIVEN).fit_linear(grid, np.r_[y, G[rows, columns]], operator, y_std=errors)
    assert gp.log_marginal_likelihood_ == pytest.approx(expected.log_marginal_likelihood_, rel=1e-5)
    assert_same_predictions(reloaded(gp, tmp_path), expected, X + 0.05, 1e-5)
    assert_near(gp.predict_gradient(X, True), expected.predict_gradient(X, True), 1e-4)


def test_gradients_in_any_units_sharpen_a_fit(rng):
    X, grid = np.linspace(0, 9e3, 6)[:, None], np.linspace(0, 9e3, 50)[:, None]
    y, G = np.sin(X[:, 0] / 1e3), np.cos(X / 1e3) / 1e3
    errors = [
        np.abs(wk.GPRegressor().fit(X, y, **given).predict(grid) - np.sin(grid[:, 0] / 1e3)).max()
        for given in ({}, {"y_gradient": G})
    ]
    assert errors[1] < 0.02 < errors[0]


def test_components_add_up_and_match_their_formula(surface):
    X, y = surface
    first, second = 2 * kernels.RBF(2.0), kernels.Periodic(0.7) * kernels.RBF(3.0)
    kernel = 0.5 * (first.named("trend") + kernels.Periodic(0.7).named("season") * kernels.RBF(3.0))
    gp, new = wk.GPRegressor(kernel, 0.01, mean=1.5, **AS_GIVEN).fit(X, y), X[:6] + 0.1
    assert_near(sum(gp.predict_component(new, name) for name in ("trend", "season", "mean")), gp.predict(new), 1e-10)
    cross = 0.5 * second(new, X)
    expected = 0.5 * second(new) - cross @ np.linalg.solve(kernel(X) + 0.01 * np.eye(20), cross.T)
    assert_near(gp.predict_component(new, "season", return_cov=True)[1], expected, 1e-9)
    with pytest.raises(wk.InputError, match=r"no part named 'seasons'.*'trend', 'season'"):
        gp.predict_component(new, "seasons")


def test_short_names_stand_for_nested_ones(surface, tmp_path):
    kernel = (1.0 * kernels.RBF()).named("trend") + (1.0 * kernels.Periodic(0.7) * kernels.RBF(9.0)).named("season")
    settings = {"fixed": ["season.period", "trend"], "priors": {"season.rbf.length_scale": (8, 10)}}
    gp = reloaded(wk.GPRegressor(kernel, **settings).fit(*surface), tmp_path)
    assert gp.priors_.keys() == {
        "noise_variance",
        *(f"kernel__k2__{name}" for name in ("k1__k1__value", "k1__k2__length_scale", "k2__length_scale")),
    }
    assert gp.priors_["kernel__k2__k2__length_scale"] == "log-uniform(8, 10)"
    assert gp.log_marginal_likelihood({"season.variance": 2.0}) == gp.log_marginal_likelihood(
        {"kernel__k2__k1__k1__value": 2.0}
    )
    assert clone(kernel).set_params(k2__k1__k2__period=3.0).k2.k1.k2.period == 3.0
    with pytest.raises(wk.InputError, match=r"season\.periodic\.length_scale"):
        wk.GPRegressor(kernel, fixed=["season.length_scale"]).fit(*surface)
    check_kernel(kernel)


@pytest.mark.parametrize("solver", ["cholesky", "low-rank"])
def test_a_polynomial_mean_is_universal_kriging(solver, rng, tmp_path):
    X, new, kernel = rng.uniform(1990, 2020, (25, 1)), np.array([[2000.0], [2035.0]]), 0.3 * kernels.Matern(2.0)
    y = 0.02 * (X[:, 0] - 2000) ** 2 + np.sin(X[:, 0])
    gp = wk.GPRegressor(kernel, 0.01, mean=means.Polynomial(2), solver=solver, **AS_GIVEN).fit(X, y)
    H, H_new = (np.vander(x[:, 0] - 2000, 3, increasing=True) for x in (X, new))
    inverse, cross = np.linalg.inv(kernel(X) + 0.01 * np.eye(25)), kernel(new, X)
    covariance = np.linalg.inv(H.T @ inverse @ H)
    beta, R = covariance @ H.T @ inverse @ y, H_new - cross @ inverse @ H
    variance = np.diag(kernel(new) - cross @ inverse @ cross.T + R @ covariance @ R.T)
    mean, std = reloaded(gp, tmp_path).predict(new, return_std=True)
    assert_near(mean, H_new @ beta + cross @ inverse @ (y - H @ beta), 1e-4)
    np.testing.assert_allclose(std, np.sqrt(variance), rtol=1e-3)
    raw = [beta[0] - 2000 * beta[1] + 2000**2 * beta[2], beta[1] - 4000 * beta[2], beta[2]]
    assert gp.mean_parameters_ == pytest.approx(dict(zip(["constant", "x0", "x0^2"], raw, strict=True)), rel=1e-3)
    assert gp.mean_parameters_std_["x0^2"] == pytest.approx(covariance[2, 2] ** 0.5, rel=1e-3)


def test_a_mean_that_fits_exactly_keeps_the_uncertainty_of_the_stated_errors():
    X = np.arange(5.0)[:, None]
    gp = wk.GPRegressor(1e-9 * kernels.RBF(), mean=means.Polynomial(1), optimize=False).fit(X, 2 * X[:, 0], y_std=0.5)
    assert gp.mean_parameters_std_["x0"] == pytest.approx(0.5 / 10**0.5, rel=1e-3)
    with pytest.raises(wk.InputError, match="6 parameters, but there are only 5"):
        wk.GPRegressor(mean=means.Polynomial(5)).fit(X, X[:, 0])


def decay(X, height, rate):
    return height * np.exp(-rate * X[:, 0])


def test_a_mean_function_is_generalised_least_squares(rng, tmp_path):
    from scipy.optimize import curve_fit

    X, kernel = np.linspace(0, 6, 30)[:, None], 0.01 * kernels.RBF(0.5)
    y = decay(X, 5, 0.7) + 0.1 * np.sin(4 * X[:, 0])
    mean = means.Function(decay, height=1.0, rate=2.0)
    gp = wk.GPRegressor(kernel, 1e-3, mean=mean, **AS_GIVEN).fit(X, y)
    best, covariance = curve_fit(decay, X, y, [5, 0.7], kernel(X) + 1e-3 * np.eye(30), absolute_sigma=True)
    np.testing.assert_allclose(list(gp.mean_parameters_.values()), best, rtol=1e-3)
    np.testing.assert_allclose(list(gp.mean_parameters_std_.values()), np.sqrt(np.diag(covariance)), rtol=1e-2)
    assert_same_predictions(reloaded(gp, tmp_path, mean=mean), pickle.loads(pickle.dumps(gp)), X + 1)
    with pytest.raises(wk.InputError, match="not the prior mean"):
        wk.load(tmp_path / "model.wk", mean=np.exp)

    template = means.Function(lambda X: np.exp(-0.7 * X[:, 0]), amplitude=1.0)
    assert wk.GPRegressor(mean=template).fit(X, y).mean_parameters_["amplitude"] == pytest.approx(5, abs=0.3)


def test_correlated_outputs_fill_each_others_gaps(rng, tmp_path):
    X = np.sort(rng.uniform(0, 12, (50, 1)), axis=0)
    truth = np.sin(X) * [1, -300] + [0, 1000]
    Y = truth + rng.standard_normal((50, 2)) * [0.05, 5]
    Y[25:, 1] = Y[:3, 0] = np.nan
    gp = reloaded(wk.GPRegressor(kernels.Coregional(kernels.RBF())).fit(X, Y), tmp_path)
    mean, std = gp.predict(X, return_std=True)
    assert np.abs(mean - truth)[25:, 1].max() < 50
    np.testing.assert_allclose(np.sqrt(gp.noise_variance_), [0.05, 5], rtol=0.4)

    seen, B = ~np.isnan(Y.T.ravel()), gp.kernel_.output_covariance() * np.outer(gp.y_scale_, gp.y_scale_)
    K = np.kron(B, gp.kernel_.kernel(X))
    weights = np.linalg.solve((K + np.diag(gp.noise_variance_.repeat(50)))[np.ix_(seen, seen)], K[seen])
    assert_near(mean, (weights.T @ (Y - gp.y_mean_).T.ravel()[seen]).reshape(2, 50).T + gp.y_mean_, 1e-8)
    np.testing.assert_allclose(std, np.sqrt(np.diag(K - K[:, seen] @ weights)).reshape(2, 50).T, rtol=1e-5)
    np.testing.assert_array_equal(np.isnan(gp.leave_one_out()[0]), np.isnan(Y))


def test_gradients_of_correlated_outputs_and_of_derivatives_match_differences(surface, rng):
    X, y = surface
    fits = [
        wk.GPRegressor(kernels.Coregional(kernels.RBF(), 2), 0.1, optimize=False).fit(X, np.c_[y, y**2, 5 * X[:, 0]]),
        wk.GPRegressor(1.0 * kernels.RBF(), 0.1, optimize=False).fit(X, y, y_gradient=rng.standard_normal(X.shape) / 9),
    ]
    for gp in fits:
        for name, slope in gp.log_marginal_likelihood(eval_gradient=True)[1].items():
            step, value = 1e-6 * rng.uniform(size=np.shape(slope)), gp.hyperparameters_[name]
            above, below = (gp.log_marginal_likelihood({name: value + sign * step}) for sign in (1, -1))
            assert np.sum(slope * step) == pytest.approx((above - below) / 2, rel=1e-3), name
    assert np.linalg.eigvalsh(Derivatives(SMOOTH[2])(stacked(X, 3))).min() > 0


@pytest.mark.parametrize("settings", [{}, {"solver": "iterative"}, {"likelihood": "student-t"}], ids=str)
def test_an_update_is_a_fit_to_all_rows_with_the_same_hyperparameters(settings, surface, tmp_path):
    (X, y), errors = surface, np.linspace(0.02, 0.1, 20)
    gp, whole = (wk.GPRegressor(kernels.Matern(0.8), 0.01, **AS_GIVEN, **settings) for _ in range(2))
    gp.fit(X[:12], y[:12], errors[:12]).update(X[12:13], y[12:13], errors[12:13]).update(X[13:], y[13:], errors[13:])
    assert_same_predictions(reloaded(gp, tmp_path), whole.fit(X, y, errors), X + 0.1, 1e-6)
    assert gp.log_marginal_likelihood_ == pytest.approx(whole.log_marginal_likelihood_, rel=1e-6)
    with pytest.raises(wk.InputError, match="y_std must be given"):
        gp.update(X[:1], y[:1])
    assert len(gp.X_train_) == 20


def test_an_update_factorises_only_the_new_rows(surface, monkeypatch):
    X, y = surface
    gp = wk.GPRegressor().fit(X[:18], y[:18])
    before = gp.hyperparameters_, gp.y_mean_.copy()
    monkeypatch.setattr("widekern.models.gp.inference.marginal.cholesky", None)
    assert gp.update(X[18:], y[18:]).report_.residual < 1e-8
    assert gp.hyperparameters_ is before[0]
    assert gp.y_mean_ == before[1]


def test_averaged_covariances_functionals_and_replicas_agree(rng):
    X, new = rng.uniform(0, 6, (8, 1)), np.array([[1.0], [7.0], [8.0]])
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(8)
    models = {str(nu): wk.GPRegressor(1.0 * kernels.Matern(nu=nu)).fit(X, y, y_std=0.1) for nu in (1.5, np.inf)}
    comparison = wk.compare(models, n_samples=60)
    for mixture in comparison, comparison.evidences["1.5"]:
        mean, covariance = mixture.predict(new, return_cov=True, n_draws=60)
        assert_near(np.sqrt(np.diag(covariance)), mixture.predict(new, True, n_draws=60)[1], 1e-9)
        weights = np.array([[1, -2, 0.5]])
        assert_near(
            mixture.predict_linear(new, weights, return_cov=True, n_draws=60)[1], weights @ covariance @ weights.T, 1e-9
        )
        replicas = mixture.sample_y(new, 20_000)
        assert_near(np.cov(replicas), covariance, 0.08)
        assert np.abs((replicas.mean(axis=1) - mean) / np.sqrt(np.diag(covariance))).max() < 0.04
