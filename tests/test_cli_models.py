"""Likelihoods, means and kernels' formulas from the command line and in `TableModel`, in the user's own units."""

import io
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import widekern as wk
from widekern.cli.kernel_spec import kernel_from, read_spec
from widekern.kernels.spelling import Call, Term, parse

RANDOM = np.random.default_rng(0)
DAYS = np.sort(RANDOM.choice(2190, 80, replace=False))
YEARS = DAYS / 365.25
NOISE = RANDOM.standard_normal(80)
SEASONS = pd.DataFrame(
    {
        "day": [date(2001, 1, 1) + timedelta(int(day)) for day in DAYS],
        "level": 300 + 20 * YEARS + 8 * np.sin(2 * np.pi * YEARS) + 0.3 * NOISE,
    }
)
X = np.linspace(100, 700, 80)
WAVE = pd.DataFrame({"x": X, "y": 50 * np.sin(X / 60) + NOISE})
HOURS = RANDOM.uniform(1, 6, 80)
RATE = np.exp(np.sin(X / 120) - 0.3)
COUNTS = pd.DataFrame({"x": X, "hours": HOURS, "y": RANDOM.poisson(HOURS * RATE)})


@pytest.fixture
def fit(run):
    def fit(frame, *flags, status=0, holdout=0):
        frame.to_csv("t.csv", index=False)
        usual = "--target", frame.columns[-1], "--holdout", holdout, "--out", "m.wk", *["--json"] * (status == 0)
        return run("fit", "t.csv", *usual, *flags, status=status)

    return fit


@pytest.fixture
def predict(run):
    return lambda *flags, data="t.csv": pd.read_csv(io.StringIO(run("predict", "m.wk", data, *flags)))


def test_formulas_are_parsed_in_either_spelling():
    periodic, rbf = Call("periodic", {"period": 1e3, "columns": ["T", "a + b"]}), Call("rbf", {})
    expected = [Term([periodic, rbf], 9.0), Term([[Term([rbf], None), Term([], 2.0)], rbf], None)]
    assert parse("3**2 * Periodic:period=1e+3,columns=[T,'a + b'] * rbf + (rbf: + 2) * RBF()") == expected
    assert parse("periodic(period=1000, columns=[T, 'a + b']) * 9 * rbf\n+ (rbf + 2) * rbf") == expected


def test_a_lone_kernel_keeps_its_meaning_and_a_file_may_hold_a_formula(tmp_path):
    assert read_spec(" RBF : length_scale=(1, 1e+2)") == ("rbf", {"length_scale": (1, 100)})
    assert read_spec("nngp:activation=Leaky-ReLU") == ("nngp", {"activation": "leaky-relu"})
    assert [read_spec(text) for text in ("1 * rbf", "rbf:name=a", "periodic")] == [None] * 3
    path = tmp_path / "k.toml"
    path.write_text('kernel = "periodic"\nperiod = 7\ncolumns = ["Day no"]')
    assert parse(kernel_from(str(path))) == parse("periodic(period=7, columns=['Day no'])")
    path.write_text('kernel = """\nrbf\n+ sho:name=Star"""')
    assert parse(kernel_from(str(path))) == parse("rbf + sho(name=Star)")


def test_a_formula_has_periods_components_and_derivatives_in_years(fit, predict):
    result = fit(SEASONS, "--kernel", "periodic(period=1.02, name=season)", "--mean", "linear")["hyperparameters"]
    assert result["season.period"]["unit"] == "years"
    assert result["season.period"]["value"] == pytest.approx(1, abs=4 * result["season.period"]["error"])
    assert result["mean.day"]["value"] == pytest.approx(20, abs=0.1)
    found = predict("--components", "--derivative")
    assert np.abs(found.component_mean + found.component_season - found.prediction).max() < 1e-3
    assert np.ptp(found.component_season - 8 * np.sin(2 * np.pi * YEARS)) < 0.8
    assert found.derivative_day.to_numpy() == pytest.approx(20 + 16 * np.pi * np.cos(2 * np.pi * YEARS), abs=3)


def test_a_derivative_by_a_date_includes_the_time_of_year():
    model = wk.TableModel("level", kernel=wk.kernels.RBF(), mean="linear").fit(SEASONS)
    assert model.columns_[0].seasonal
    slope, std = model.predict_gradient(SEASONS, return_std=True)["day"]
    misses = (slope - 20 - 16 * np.pi * np.cos(2 * np.pi * YEARS)) / std
    assert 0.2 < misses.std() < 2
    assert std.max() < 3
    assert list(model.summary(errors=False).parameters)[-2:] == ["mean.constant", "mean.day"]
    assert model.summary(errors=False).parameters["mean.day"].value == pytest.approx(20, abs=0.2)


def test_standardised_and_own_units_agree():
    plain, formula = (wk.TableModel("y", kernel=kernel).fit(WAVE) for kernel in (wk.kernels.RBF(), "rbf"))
    for name, own in plain.summary().parameters.items():
        other = formula.summary().parameters[name if name == "noise_std" else f"rbf.{name}"]
        assert (own[:2], own.unit) == (pytest.approx(other[:2], rel=0.05), other.unit)
    assert plain.predict_gradient(WAVE)["x"] == pytest.approx(50 / 60 * np.cos(X / 60), abs=0.12)


def test_terms_are_restricted_named_and_fixed(fit, predict):
    frame = WAVE.assign(y=WAVE.y + 30 * np.cos(2 * np.pi * HOURS / 2.5), Phase=HOURS)[["x", "Phase", "y"]]
    result = fit(frame, "--kernel", "rbf:columns=x + periodic:period=2.5,columns=phase,fixed=period")
    assert result["hyperparameters"]["periodic.period"] == {
        "value": 2.5,
        "error": None,
        "unit": "Phase",
        "note": "fixed",
    }
    assert np.ptp(predict("--components").component_periodic - 30 * np.cos(2 * np.pi * HOURS / 2.5)) < 2


def test_logarithms_are_undone():
    frame = pd.DataFrame({"x": X, "y": 3 * X**2 * np.exp(0.01 * NOISE)})
    model = wk.TableModel("y", log=["x", "y"], mean="linear", kernel="rbf").fit(frame)
    assert model.predict_gradient(frame)["x"] == pytest.approx(6 * X, rel=0.03)
    low, high = model.predict_interval(frame, 0.5)
    assert np.sqrt(low * high) == pytest.approx(model.predict(frame))
    assert np.log(high / low) == pytest.approx(2 * 0.6745 * 0.01, rel=0.25)
    far = wk.TableModel("y", log=["y"], mean=40, kernel="rbf").fit(WAVE.assign(y=WAVE.y + 100)).predict({"x": [1e6]})
    assert far == pytest.approx(40)


def test_counts_with_exposure(fit, predict):
    assert COUNTS.y.nunique() <= 20, "which would otherwise be taken for classes"
    result = fit(COUNTS, "--likelihood", "poisson", "--exposure", "hours", "--kernel", "rbf", holdout=0.4)
    assert (result["task"], result["inputs"]) == ("regression", ["x (number)"])
    assert result["coverage_95"] > 0.85
    assert result["test_rmse"] < 0.8 * result["baseline_rmse"]
    counts = predict("--interval", 0.9)
    COUNTS[["x"]].to_csv("rates.csv", index=False)
    rates = predict(data="rates.csv").prediction.to_numpy()
    assert np.median(np.abs(np.log(rates / RATE))) < 0.2
    assert counts.prediction.to_numpy() == pytest.approx(rates * HOURS)
    assert counts.high.to_numpy() == pytest.approx(stats.poisson.ppf(0.95, rates * HOURS), abs=1)


def test_the_remedy_for_outliers_works(run, fit, predict):
    spoilt = WAVE.assign(y=WAVE.y + 400 * (np.arange(80) == 30))
    spoilt.to_csv("t.csv", index=False)
    with warnings.catch_warnings(action="always"):
        said = run("fit", "t.csv", "--target", "y", "--kernel", "rbf", "--holdout", 0, messages=True)
    assert "--likelihood student-t" in said
    result = fit(spoilt, "--likelihood", "student-t", "--kernel", "rbf")
    assert result["hyperparameters"]["noise_scale"]["value"] == pytest.approx(1, abs=0.4)
    assert predict().prediction.to_numpy() == pytest.approx(50 * np.sin(X / 60), abs=1.5)


def test_replicas_include_the_uncertainty_of_the_hyperparameters(fit, predict):
    few = WAVE[::10]
    fit(few, "--kernel", "1 * rbf")
    pd.DataFrame({"x": [137.0, 138.0]}).to_csv("new.csv", index=False)
    draws = predict("--replicas", 100, "--seed", 3, data="new.csv").filter(like="replica_").to_numpy()
    process = wk.load("m.wk").model_
    assert draws == pytest.approx(wk.evidence(process, random_state=3).sample_y([[137.0], [138.0]], 100, 3))
    assert draws[0].std() > 1.2 * process.predict([[137.0]], return_std=True)[1][0]
    assert np.corrcoef(draws)[0, 1] > 0.9


@pytest.mark.parametrize("flags", [("--kernel", "1 * rbf"), ("--kernel", "rbf", "--mean", "constant")])
def test_arrays(run, predict, flags):
    np.savez("a.npz", x=WAVE[["x"]], y=WAVE.y)
    assert run("fit", "a.npz", *flags, "--out", "m.wk", "--json")["model"] == "GPRegressor"
    found = predict("--derivative", "--interval", 0.95, data="a.npz")
    assert found.derivative_1.to_numpy() == pytest.approx(50 / 60 * np.cos(X / 60), abs=0.12)
    assert (found.high - found.low).to_numpy() == pytest.approx(2 * 1.96 * found["std"].to_numpy(), rel=1e-3)


def test_formulas_are_compared(run):
    SEASONS[::2].to_csv("t.csv", index=False)
    rivals = "--kernel", "rbf", "--kernel", "periodic:period=1,fixed=period"
    best = run("compare", "t.csv", "--target", "level", "--mean", "linear", *rivals, "--json")["models"][0]
    assert (best["kernel"], round(best["probability"], 2)) == (rivals[-1], 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--exposure", "hours"], "--exposure needs --likelihood poisson"),
        (["--likelihood", "poisson", "--error", "hours"], "--likelihood poisson cannot be combined with error"),
        (["--likelihood", "poisson", "--exposure", "y"], "its own --exposure"),
        (["--likelihood", "poisson", "--mean", "zero"], "--mean must be above 0 for counts"),
        (["--likelihood", "student-t", "--model", "ridge"], "--likelihood needs --model gp, not --model ridge"),
        (["--mean", "linear", "--task", "classification"], "--mean is for regression"),
        (["--mean", "wavy"], "--mean must be zero, a number"),
        (["--kernel", "rbf + rbf", "--model", "ridge"], "a formula in --kernel needs --model gp"),
        (["--kernel", "rbf + periodic"], "say which column the periodic kernel runs along"),
        (["--kernel", "rbf:columns=hour"], "not among the inputs. They include 'hours'"),
        (["--kernel", "rbf:fixed=period"], "cannot fix 'period'; it fits length_scale"),
        (["--kernel", "rbf:name=a + matern:name=a"], "the name 'a' is taken"),
        (["--kernel", "rbf - matern"], "cannot understand --kernel"),
        (["--kernel", "rbf + magic"], "no kernel named 'magic'"),
    ],
)
def test_refusals(fit, flags, message):
    assert message in fit(COUNTS, *flags, status=2)
    assert not Path("m.wk").exists()


def test_what_a_model_cannot_give_is_refused(run, fit):
    fit(WAVE[::4], "--kernel", "matern:nu=0.5")
    assert "no components" in run("predict", "m.wk", "t.csv", "--components", status=2)
    assert "rough" in run("predict", "m.wk", "t.csv", "--derivative", status=2)
    assert "between 0 and 1" in run("predict", "m.wk", "t.csv", "--interval", 95, status=2)
    with pytest.raises(wk.InputError, match="`exposure` in row 3 of column 'hours' must be a number above 0"):
        wk.TableModel("y", likelihood="poisson", exposure="hours").fit(COUNTS.assign(hours=HOURS * (X[2] != X)))
