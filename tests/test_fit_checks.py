"""The checks after a fit: a poor one warns with a remedy that works, and a good one stays quiet."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine

import widekern as wk
from helpers import assert_near
from widekern import kernels
from widekern.models import diagnostics
from widekern.models.gp import checks

pytestmark = pytest.mark.filterwarnings("error::widekern.FitWarning")


@pytest.fixture
def curve(rng):
    X = rng.uniform(0, 6, (80, 1))
    return X, np.sin(X[:, 0]) + 0.2 * rng.standard_normal(80)


def test_the_figures_are_those_of_leaving_each_row_out(curve):
    X, y = curve
    gp = wk.GPRegressor().fit(X, y)
    K, centred = gp.y_scale_**2 * gp.kernel_(X) + gp.noise_variance_ * np.eye(len(y)), y - y.mean()
    errors, variances = np.empty((2, len(y)))
    for row in range(len(y)):
        others = np.arange(len(y)) != row
        weights = np.linalg.solve(K[np.ix_(others, others)], K[others, row])
        errors[row], variances[row] = centred[row] - weights @ centred[others], K[row, row] - weights @ K[others, row]
    of_the_mean = [y[row] - np.delete(y, row).mean() for row in range(len(y))]
    assert gp.report_.loo_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert gp.report_.loo_skill == pytest.approx(1 - np.sum(errors**2) / np.sum(np.square(of_the_mean)))
    assert gp.report_.loo_coverage == np.mean(errors**2 < 1.96**2 * variances)
    assert gp.report_.n_outliers == 0


def test_neighbours_are_the_nearest_in_units_of_each_spread(rng, monkeypatch):
    monkeypatch.setattr(diagnostics, "_NUMBERS_AT_A_TIME", 500)
    X = rng.standard_normal((60, 3)) * [1, 1e6, 0] + 1e7
    standard = X[:, :2] / X[:, :2].std(axis=0)
    distances = np.linalg.norm(standard[:, None] - standard, axis=2) + 1e9 * np.eye(60)
    rows, nearest = diagnostics.nearest_neighbours(X)
    np.testing.assert_array_equal(nearest, distances.argmin(axis=1)[rows])


def test_ordinary_fits_are_quiet(rng):
    X, y = load_diabetes(return_X_y=True)
    assert wk.GPRegressor().fit(X[:150], y[:150]).report_.loo_skill > 0.3
    X, y = load_wine(return_X_y=True)
    assert wk.GPClassifier().fit(X[::2], y[::2]).report_.loo_error < 0.1
    x = rng.uniform(0, 6, (100, 1))
    for target in np.abs(x - 3), x > 3, np.exp(x), np.sin(x) * (1 + 0.2 * rng.standard_normal((100, 1))):
        assert wk.GPRegressor().fit(x, target.ravel() * 1.0).report_.loo_skill > 0.8
    wk.GPRegressor().fit(x, 5 + rng.standard_normal(100), y_std=1.0)  # a constant, measured with honest errors


@pytest.mark.parametrize("solver", ["cholesky", "iterative", "low-rank"])
def test_a_missed_cycle_warns_under_every_solver(solver, rng):
    x = np.arange(150.0)[:, None]
    y = np.sin(2 * np.pi * x[:, 0] / 9) + x[:, 0] / 40 + 0.1 * rng.standard_normal(150)
    with pytest.warns(wk.FitWarning, match="misses structure.*let the fit choose"):
        gp = wk.GPRegressor(kernels.RBF(100.0), 0.5, optimize=False, solver=solver).fit(x, y)
    assert gp.report_.neighbour_correlation == pytest.approx(np.cos(2 * np.pi / 9), abs=0.1)
    assert wk.GPRegressor(1.0 * kernels.RBF(2.0), solver=solver).fit(x, y).report_.loo_rmse < 0.2


@pytest.mark.parametrize("value", [999.0, -8.0])
def test_a_mistyped_target_is_named(curve, value):
    X, y = curve
    y[23] = value
    with pytest.warns(wk.FitWarning, match=r"row 23 \(counting from 0\) is far") as caught:
        wk.GPRegressor().fit(X, y)
    warning = pickle.loads(pickle.dumps(caught.pop(wk.FitWarning).message))
    assert "in row 25 is far" in str(diagnostics.reworded(warning, np.arange(80) + 2, ""))


def test_an_outlier_is_found_among_rows_that_are_not_sampled(curve, monkeypatch):
    monkeypatch.setattr(checks, "_ALL_ROWS", 40)
    monkeypatch.setattr(checks, "_SAMPLED_ROWS", 20)
    monkeypatch.setattr(checks, "_SUSPECTS", 3)
    X, y = curve
    row = np.random.default_rng(0).permutation(80)[-1]
    y[row] = 30
    with pytest.warns(wk.FitWarning, match=f"row {row} "):
        wk.GPRegressor(kernels.RBF(1.5), 1.0, optimize=False).fit(X, y)


def test_a_skewed_target_is_sent_to_its_logarithm(rng):
    X = rng.standard_normal((150, 2))
    y = np.exp(X[:, 0] + rng.standard_normal(150))
    with pytest.warns(wk.FitWarning, match=rf"rows {y.argmax()}, .*np\.log"):
        wk.GPRegressor().fit(X, y)
    assert wk.GPRegressor().fit(X, np.log(y)).report_.loo_skill > 0.3


def test_errors_of_zero_are_named(rng):
    x = np.arange(60.0)[:, None]
    counts = rng.poisson(np.where(x[:, 0] < 30, 3, 0.8))
    with pytest.warns(wk.FitWarning, match=rf"error is zero in rows {np.argmin(counts)}, .*sqrt\(n \+ 1\)"):
        wk.GPRegressor().fit(x, counts, y_std=np.sqrt(counts))
    assert wk.GPRegressor().fit(x, counts, y_std=np.sqrt(counts + 1)).predict(x, return_std=True)[1].min() > 0.1


def test_understated_errors_warn_and_extra_scatter_mends_them(curve):
    X, y = np.round(curve[0]), curve[1]
    with pytest.warns(wk.FitWarning, match="too narrow.*noise_variance"):
        wk.GPRegressor().fit(X, y, y_std=0.05)
    assert wk.GPRegressor(noise_variance=0.01).fit(X, y, y_std=0.05).report_.loo_coverage > 0.88


def test_inputs_that_say_nothing_warn(curve, rng):
    with pytest.warns(wk.FitWarning, match="no better than the mean"):
        wk.GPRegressor().fit(curve[0], rng.standard_normal(80))
    with pytest.warns(wk.FitWarning, match="no better than the frequencies"):
        wk.GPClassifier().fit(curve[0], rng.integers(2, size=80))


@pytest.mark.parametrize("extra", [np.arange(15), np.tile(np.arange(80), 2)], ids=["some twice", "all thrice"])
@pytest.mark.parametrize("solver", ["cholesky", "low-rank"])
def test_copies_give_the_fit_of_one_copy(curve, extra, solver, rng, tmp_path):
    X, y = curve
    rows, grid = rng.permutation(np.r_[np.arange(80), extra]), np.linspace(0, 6, 9)[:, None]
    once, gp = wk.GPRegressor().fit(X, y), wk.GPRegressor(solver=solver).fit(X[rows], y[rows])
    assert (gp.report_.n_copies, gp.report_.copies_merged) == (len(extra), True)
    wk.save(gp, tmp_path / "gp.wk")
    for model in gp, wk.load(tmp_path / "gp.wk"):
        for actual, expected in zip(*(m.predict(grid, return_std=True) for m in (model, once)), strict=True):
            assert_near(actual, expected, 0.03)
        assert_near(
            model.kernel_(grid, model.X_train_) @ model.dual_coef_ + model.y_mean_, gp.predict(grid)[:, None], 1e-6
        )
    if solver == "cholesky":
        assert_near(gp.leave_one_out()[0], once.leave_one_out()[0][rows], 0.01)
    else:
        np.testing.assert_array_equal(X[rows][gp.landmarks_], gp.X_train_)


def test_evidences_are_compared_on_the_same_rows(curve):
    X, y = (np.concatenate([part, part]) for part in curve)
    fixed = wk.GPRegressor(kernels.RBF(1.5), 0.04, optimize=False, fixed=["kernel", "noise_variance"])
    ranking = wk.compare({"fitted": wk.GPRegressor().fit(X, y), "fixed": fixed.fit(X, y)}, n_samples=20)
    assert not fixed.report_.copies_merged
    assert ranking.evidences["fixed"].log_evidence == pytest.approx(fixed.fit(*curve).log_marginal_likelihood_)


def test_repeated_counts_that_agree_by_chance_are_kept(rng):
    x = np.repeat(np.arange(10.0), 12)[:, None]
    gp = wk.GPRegressor().fit(x, rng.poisson(1 + x[:, 0]))
    assert gp.report_.n_copies > 30
    assert not gp.report_.copies_merged


def test_copies_that_differ_by_rounding_warn_and_rounding_all_mends_them(curve):
    X, y = (np.concatenate([part, part[:30].round(4)]) for part in curve)
    with pytest.warns(wk.FitWarning, match="equal another row to within rounding"):
        wk.GPRegressor().fit(X, y)
    assert wk.GPRegressor().fit(X.round(4), y.round(4)).noise_variance_ == pytest.approx(0.04, rel=0.3)
    assert wk.GPRegressor().fit(X, np.sin(X[:, 0])).report_.loo_skill > 0.999  # without noise, close pairs do no harm
