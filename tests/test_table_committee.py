"""`TableModel` and the command line with the committee: when it is chosen, what it is given, and what it gives."""

import io
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widekern as wk
from helpers import assert_near
from table_helpers import SALES, parse
from widekern import InputError, analysis
from widekern.models import choice
from widekern.models.tables import describe_table, fitting, training

TOWNS = {"Lyon": 0.0, "Oslo": 30.0, "Porto": -20.0}


def make_flats(n, seed=0):
    """The rent rises by 2 for each unit of size, and by 40 at the fourth floor. It ignores `door`."""
    rng = np.random.default_rng(seed)
    size, floor = rng.uniform(20, 120, n).round(1), rng.integers(0, 8, n)
    town = rng.choice(list(TOWNS), n, p=[0.5, 0.3, 0.2])
    rent = 300 + 2 * size + 40 * (floor >= 4) + np.array([TOWNS[own] for own in town]) + 5 * rng.standard_normal(n)
    return pd.DataFrame({"size": size, "floor": floor, "town": town, "door": rng.uniform(0, 1, n), "rent": rent})


FLATS, NEW_FLATS = make_flats(260), make_flats(2000, seed=1)


def with_bands(flats):
    return flats.assign(rent=np.array(["cheap", "middling", "dear"])[np.digitize(flats.rent, [430, 500])])


@pytest.fixture(scope="module")
def regression():
    return wk.TableModel("rent", effort="quick").fit(FLATS)


@pytest.fixture(scope="module")
def classification():
    return wk.TableModel("rent", effort="quick").fit(with_bands(FLATS))


def coded(table):
    layout, rows = parse(table)
    layout, examples = training.encode(layout, rows, None, classify=False, coded=True)
    return layout, examples.X


@pytest.mark.parametrize(
    ("rows", "inputs", "classes", "are_measurements", "reason"),
    [
        (199, 9, 0, False, "under 200 rows"),
        (199, 9, 2, False, "under 200 rows"),
        (199, 9, 11, False, None),
        (200, 2, 0, False, None),
        (499, 4, 0, True, "only numbers and dates"),
        (500, 4, 0, True, None),
        (10**6, 3, 0, True, "a curve or a map"),
        (300, 2, 2, True, None),
    ],
)
def test_the_tables_that_keep_one_process(rows, inputs, classes, are_measurements, reason):
    found = choice.reason_for_one_kernel(choice.TableShape(rows, inputs, classes, are_measurements))
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"kernel": "rbf"}, "kernel"),
        ({"model": "gp"}, "model"),
        ({"settings": {"solver": "cholesky"}}, "solver"),
        ({"error": "door"}, "error"),
        ({"mean": "linear"}, "mean"),
        ({"likelihood": "student-t"}, "likelihood"),
        ({"cache": "tiles"}, "cache"),
    ],
)
def test_an_argument_for_one_kernel_rules_the_committee_out(options, name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wk.TableModel, "_learn", lambda model, *arguments: arguments[-1])
    assert wk.TableModel("rent", **options).fit(FLATS) == f"`{name}` is given"
    if name != "model":
        with pytest.raises(InputError, match=f"`{name}` does not apply"):
            wk.TableModel("rent", model="committee", **options).fit(FLATS)


def test_an_effort_is_checked_and_never_ignored_in_silence():
    with pytest.raises(InputError, match="effort"):
        wk.TableModel("rent", effort="fast").fit(FLATS)
    with pytest.warns(UserWarning, match="`effort` has no effect.*under 200 rows"):
        model = wk.TableModel("price", effort="best").fit(SALES[:20])
    assert isinstance(model.model_, wk.GPRegressor)
    assert "under 200 rows" in describe_table(model)["model_reason"]


def test_a_committee_that_cannot_be_had_is_refused_only_if_it_was_asked_for():
    with pytest.raises(InputError, match="at least 10 rows"):
        wk.TableModel("rent", model="committee").fit(FLATS[:9])
    with pytest.raises(wk.MemoryLimitError, match="a committee"):
        wk.TableModel("rent", model="committee", memory_limit="20MB").fit(FLATS)
    model = wk.TableModel("rent", ignore="floor,door", memory_limit="20MB").fit(FLATS[:200])
    assert isinstance(model.model_, wk.GPRegressor)
    assert "memory" in model.model_reason_


@pytest.mark.slow
@pytest.mark.parametrize(("step", "learner", "error"), [(0, wk.GPRegressor, 1e-3), (3, wk.CommitteeRegressor, 0.2)])
def test_without_noise_the_smaller_leave_one_out_error_decides(step, learner, error, rng):
    X = rng.uniform(size=(700, 4))
    table = pd.DataFrame(X).assign(y=np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2 + step * (X[:, 3].round(1) > 0.5))
    table[3] = table[3].round(1)
    model = wk.TableModel("y").fit(table[:500])
    assert isinstance(model.model_, learner)
    assert analysis.score_table(model, table[:500], table[500:])["test_rmse"] < error


@pytest.mark.parametrize(("n_values", "noise", "is_survey"), [(12, 1.0, True), (12, 0.05, False), (600, 1.0, False)])
def test_a_survey_is_told_from_a_clean_grid_and_from_a_noisy_map(n_values, noise, is_survey, rng):
    first, second = rng.integers(n_values, size=600) / n_values, rng.uniform(size=600)
    layout, rows = parse({"first": first, "second": second, "y": rng.normal(first + np.sin(3 * second), noise)})
    assert (choice.reason_for_one_kernel(training.shape_of(layout, rows, classify=False)) is None) == is_survey


def test_the_committee_gets_raw_numbers_and_codes_by_frequency():
    table = {"size": [5, None, 700, 9, 1], "town": ["b", "a", "a", "", "A"], "y": [1.5, 2, 3, 4, 5]}
    layout, X = coded(table)
    np.testing.assert_array_equal(X, [[5, 1], [np.nan, 0], [700, 0], [9, np.nan], [1, 0]])
    assert training.code_features(layout) == (1,)


def test_any_number_of_categories_is_one_feature(rng):
    layout, X = coded({"shop": [f"shop {k % 400}" for k in range(2000)], "y": rng.standard_normal(2000)})
    assert (X.shape, len(np.unique(X)), layout.inputs[0].pooled) == ((2000, 1), 400, False)


def test_text_is_kept_for_a_committee_even_if_its_categories_are_all_rare(rng):
    table = {"family": [f"family {k // 2}" for k in range(600)], "y": rng.standard_normal(600)}
    layout = fitting.parse(wk.TableModel("y"), table, coded=True)[0]
    assert [len(column.categories) for column in layout.inputs] == [300]


def test_a_date_brings_its_weekday_and_its_hour(rng):
    moments = [datetime(2024, 2, 20) + timedelta(hours=7 * k) for k in range(100)]
    layout, X = coded({"when": moments, "y": rng.standard_normal(100)})
    assert training.code_features(layout) == (1,)
    assert len({(code, moment.weekday()) for code, moment in zip(X[:, 1], moments, strict=True)}) == 7
    assert_near(X[:, 2], [moment.hour for moment in moments], 1e-4)


def test_a_regression_is_accurate_and_its_intervals_hold(regression):
    scores = analysis.score_table(regression, FLATS, NEW_FLATS)
    assert scores["test_rmse"] < 7.5  # the noise is 5
    assert 0.9 < scores["coverage_95"] < 0.99
    assert (regression.task_, regression.n_rows_, regression.model_reason_) == ("regression", 260, None)
    assert regression.classes_ is regression.spread_model_ is None
    assert [column.name for column in regression.columns_] == ["size", "floor", "town", "door"]
    assert_near(regression.model_.predict(regression.transform(NEW_FLATS)), regression.predict(NEW_FLATS), 1e-6)
    weights = {name: estimate.value for name, estimate in regression.summary().parameters.items()}
    assert weights == {f"{name}.weight": weight for name, weight in regression.model_.weights_.items()}


def test_a_wild_target_is_named_by_its_row():
    rents = FLATS.rent.to_numpy().copy()
    rents[[0, 7]] = np.nan, 1e5
    with pytest.warns(UserWarning, match="'rent' is so far from its other values in 1 row, above all in row 8,"):
        wk.TableModel("rent", effort="quick").fit(FLATS.assign(rent=rents))


def test_a_category_that_was_never_seen_has_no_effect_to_show(regression):
    with pytest.raises(InputError, match="no training row has 'Olso' in 'town'"):
        regression.effect("town", ["Lyon", "Olso"])


def test_classes_get_probabilities(classification):
    scores = analysis.score_table(classification, with_bands(FLATS), with_bands(NEW_FLATS))
    assert classification.classes_.tolist() == ["cheap", "dear", "middling"]
    assert scores["test_error"] < 0.15
    assert scores["test_log_loss"] < 0.4


@pytest.mark.parametrize(("change", "factor"), [({"size": np.nan}, 4), ({"town": "Riga"}, 2), ({"town": ""}, 2)])
def test_an_unknown_input_widens_the_interval(regression, change, factor):
    rows = NEW_FLATS[:30]
    with pytest.warns(UserWarning, match="unlike any in training"):
        low, high = regression.predict_interval(rows.assign(**change))
    usual_low, usual_high = regression.predict_interval(rows)
    assert np.median((high - low) / (usual_high - usual_low)) > factor


def test_importances_and_effects_are_those_of_the_formula(regression):
    importances = regression.importances()
    assert next(iter(importances)) == "size"
    assert importances["size"] == pytest.approx(2 * FLATS["size"].std(), rel=0.1)
    assert importances["floor"] == pytest.approx(20, rel=0.15)
    assert importances["door"] < 3
    size = regression.effect("size", [40, 100])
    assert np.diff(size.mean) == pytest.approx(120, abs=6)
    assert np.all((size.low < size.mean) & (size.mean < size.high) & (size.high - size.low < 30))
    town = regression.effect("town")
    assert town.values.tolist() == list(TOWNS)
    assert town.mean - town.mean[0] == pytest.approx(list(TOWNS.values()), abs=4)


def test_the_effect_on_classes_is_in_probabilities(classification):
    effect = classification.effect("size", [25, 115])
    assert effect.mean.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert effect.mean.argmax(axis=1).tolist() == [0, 1]
    assert np.all((effect.low >= 0) & (effect.low <= effect.mean) & (effect.mean <= effect.high) & (effect.high <= 1))


@pytest.mark.slow
def test_derivatives_and_replicas_come_from_one_process(regression):
    rows = NEW_FLATS[:20]
    assert np.median(regression.predict_gradient(rows)["size"]) == pytest.approx(2, abs=0.2)
    assert_near(regression.sample_y(rows, 100).mean(axis=1), regression.predict(rows), 0.01)
    with pytest.raises(InputError, match="a committee has no components"):
        regression.predict_components(rows)


@pytest.mark.parametrize("name", ["regression", "classification"])
def test_a_saved_committee_predicts_alike(name, request, tmp_path):
    model = request.getfixturevalue(name)
    wk.save(model, tmp_path / "model.wk")
    loaded = wk.load(tmp_path / "model.wk")
    method = "predict_interval" if name == "regression" else "predict_proba"
    assert_near(getattr(loaded, method)(NEW_FLATS[:40]), getattr(model, method)(NEW_FLATS[:40]), 1e-6)
    assert (loaded.effort, loaded.model_.weights_) == ("quick", model.model_.weights_)
    assert_near(loaded.effect("town").high, model.effect("town").high, 1e-6)


def test_the_command_line_shows_weights_and_predicts_as_the_library_does(run, regression):
    FLATS.to_csv("flats.csv", index=False)
    NEW_FLATS[:20].to_csv("new.csv", index=False)
    summary = run("fit", "flats.csv", "--target", "rent", "--effort", "quick", "--out", "m.wk", "--json")
    assert (summary["model"], summary["effort"], summary["n_test"]) == ("CommitteeRegressor", "quick", 52)
    assert summary["weights"] == pytest.approx(regression.model_.weights_, abs=1e-3)
    assert next(iter(summary["importances"])) == "size"
    assert "Weight of each member" in run("info", "m.wk")
    written = pd.read_csv(io.StringIO(run("predict", "m.wk", "new.csv", "--interval", 0.9)))
    expected = [*regression.predict(NEW_FLATS[:20], return_std=True), *regression.predict_interval(NEW_FLATS[:20], 0.9)]
    assert_near(written[["prediction", "std", "low", "high"]].T, expected, 1e-4)


def test_explain_writes_a_row_for_each_value_and_class(run, classification):
    wk.save(classification, "m.wk")
    assert "Average probability of" in run("explain", "m.wk", "--column", "t*", "--out", "e.csv", "--plot", "e.png")
    written, effect = pd.read_csv("e.csv"), classification.effect("town")
    for part in "mean", "low", "high":
        by_class = written.pivot(index="value", columns="class", values=part).loc[effect.values]
        assert_near(by_class, getattr(effect, part), 1e-6)
    assert Path("e.png").stat().st_size > 10_000
