"""What a long series gets with no settings, from the library and from the command line."""

import numpy as np
import pytest

import widekern as wk
from widekern.kernels import RBF, SHO, Matern
from widekern.kernels.named import walk


def long_series(n, kernel, regular=False):
    """Times with a draw of a process, and noise of standard deviation 0.1."""
    rng = np.random.default_rng(0)
    t = np.arange(n)[:, None] / 10 if regular else rng.uniform(0, n / 10, (n, 1))
    prior = wk.GPRegressor(kernel, 1.0, optimize=False, normalize_y=False, solver="state-space").fit([[0.0]], [0.0])
    return t, prior.sample_prior(t)[:, 0] + rng.normal(0, 0.1, n)


def smoothnesses(model):
    return [part.nu for _, part in walk(model.kernel_) if isinstance(part, Matern)]


@pytest.mark.parametrize(
    ("kernel", "slope", "expected"),
    [
        (Matern(3.0, nu=0.5), 0.5, [0.5]),
        pytest.param(Matern(1.0, nu=2.5), 0.0, [2.5], marks=pytest.mark.slow),
        pytest.param(Matern(10.0, nu=2.5) + 0.3 * Matern(0.4, nu=2.5), 0.0, [2.5, 2.5], marks=pytest.mark.slow),
    ],
)
def test_the_default_finds_the_smoothness_the_scales_and_the_trend(kernel, slope, expected):
    t, y = long_series(2500, kernel)
    gp = wk.GPRegressor().fit(t, y + slope * t[:, 0])
    assert gp.report_.solver == "state-space"
    assert "search_rows" not in gp.report_
    assert smoothnesses(gp) == expected
    assert gp.mean_parameters_.get("x0", 0.0) == pytest.approx(slope, abs=0.01)
    assert gp.noise_variance_ == pytest.approx(0.01, rel=0.25)


@pytest.mark.parametrize(
    ("n", "settings", "solver"),
    [
        (1000, {}, "cholesky"),
        (1001, {"kernel": 1.0 * SHO() + 1.0}, "state-space"),
        (1001, {"kernel": RBF()}, "cholesky"),
        (1001, {"n_landmarks": 20}, "low-rank"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_auto_takes_the_filter_for_a_long_series_of_a_kernel_that_has_one(n, settings, solver):
    t = np.arange(n)[:, None] / 10
    assert wk.GPRegressor(optimize=False, **settings).fit(t, np.sin(t[:, 0])).report_.solver == solver


def test_the_commands_fit_and_compare_a_long_series_on_all_rows(run):
    t, y = long_series(1300, Matern(3.0, nu=0.5))
    np.savetxt("series.csv", np.column_stack([2_459_000 + t, y]), delimiter=",", header="jd,y", comments="")
    fitted = run("fit", "series.csv", "--target", "y", "--kernel", "1 * matern(nu=0.5)", "--holdout", 0, "--json")
    assert fitted["report"]["solver"] == "state-space"
    assert "search_rows" not in fitted["report"]
    length = fitted["hyperparameters"]["matern.length_scale"]
    assert abs(length["value"] - 3) < 3 * length["error"] < 4
    said = run("compare", "series.csv", "--target", "y", "--kernel", "matern:nu=0.5", messages=True)
    assert "all 1,300 rows, by the state-space solver" in said


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["state-space", "vecchia"])
def test_a_named_solver_compares_three_smoothnesses_on_all_rows(solver):
    t, y = long_series(1300, Matern(3.0, nu=1.5))
    comparison = wk.TableModel("y", settings={"solver": solver}).compare({"t": t[:, 0], "y": y})
    assert comparison.best == "matern:nu=1.5"
    models = [evidence.model for evidence in comparison.evidences.values()]
    assert [(model.report_.solver, len(model.X_train_)) for model in models] == [(solver, 1300)] * 3


@pytest.mark.slow
def test_arrays_that_are_a_long_series_get_the_filter_unless_ridge_is_implied(run):
    t, y = long_series(1300, Matern(3.0, nu=1.5))
    np.savez("series.npz", x_train=t, y_train=y)
    assert run("fit", "series.npz", "--json")["report"]["solver"] == "state-space"
    assert run("fit", "series.npz", "--solver", "vecchia", "--json")["report"]["solver"] == "vecchia"
    for flags in ("--ridge", 0.1), ("--kernel", "matern:nu=0.5"):
        assert run("fit", "series.npz", *flags, "--json")["model"] == "KernelRidgeRegressor"


@pytest.mark.slow
@pytest.mark.parametrize("height", [0.0, 8.0])
def test_a_long_dated_series_is_filtered_and_keeps_its_season(height):
    hours = np.arange(0, 6 * 8766, 3)
    _, weather = long_series(len(hours), Matern(0.5, nu=1.5), regular=True)
    dates = (np.datetime64("2001-01-01T00") + hours).astype(str)
    table = {"when": np.char.add(dates, ":00"), "warmth": weather + height * np.sin(2 * np.pi * hours / 8766)}
    model = wk.TableModel("warmth").fit(table)
    assert model.model_.report_.solver == "state-space"
    assert ("season.amplitude" in model.summary(errors=False).parameters) == bool(height)
    spring, autumn = model.predict({"when": ["2008-04-02T00:00", "2008-10-01T00:00"]})
    assert (spring - autumn) / 2 == pytest.approx(height, abs=1.0)
