"""The importance and the effect of a table's inputs, under the learners that have one kernel."""

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from table_helpers import SALES, quick
from widekern import InputError, plots

FEW = SALES[:40]  # so few that effects are averaged over all of them


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(FEW)


def test_importances_are_standard_deviations_in_the_targets_units(fitted):
    days = np.array([day.toordinal() for day in FEW.sold])
    terms = {"size": 90 * FEW["size"], "town": 200 * (FEW.town == "Oslo"), "sold": 0.2 * days}
    assert list(fitted.importances()) == list(terms)
    assert fitted.importances() == pytest.approx({name: np.std(term) for name, term in terms.items()}, rel=0.15)


def test_an_effect_and_its_band_are_the_posterior_of_the_average(fitted):
    effect = fitted.effect("SIZE", ["2", 7.5], level=0.6826895)
    assert effect.values.tolist() == [2, 7.5]
    for value, mean, low, high in zip(*effect, strict=True):
        means, covariance = fitted.model_.predict(fitted.transform(FEW.assign(size=value)), return_cov=True)
        spread = np.sqrt(covariance.mean())
        assert (mean, mean - low, high - mean) == pytest.approx((means.mean(), spread, spread), rel=1e-4)


def test_categories_and_dates_are_given_as_the_table_writes_them(fitted):
    assert np.diff(fitted.effect("town", ["Köln", "OSLO"]).mean) == pytest.approx(200, abs=15)
    assert np.diff(fitted.effect("sold", ["2020-04-01", "2021-04-01"]).mean) == pytest.approx(73, abs=15)
    assert set(fitted.effect("town").values) == set(FEW.town)
    usual = fitted.effect("sold")
    assert set(usual.values.tolist()) < set(FEW.sold)
    assert_near(fitted.effect("sold", usual.values).mean, usual.mean, 1e-9)


def test_on_a_log_scale_the_average_is_geometric():
    model = quick(log=["price", "size"]).fit(FEW)
    expected = np.exp(np.log(model.predict(FEW.assign(size=4))).mean())
    assert model.effect("size", [4]).mean == pytest.approx(expected)
    assert_near(model.effect("size").values[[0, -1]], [FEW["size"].min(), FEW["size"].max()], 1e-9)


@pytest.mark.parametrize("learner", ["gp", "logistic"])
def test_classes_have_average_probabilities_and_a_band_where_the_learner_has_one(learner):
    table = FEW.assign(price=np.where(FEW.price > FEW.price.median(), "dear", "cheap"))
    model = quick(model=learner).fit(table)
    effect = model.effect("size", [5])
    assert_near(effect.mean[0], model.predict_proba(table.assign(size=5)).mean(axis=0), 1e-6)
    assert np.all(effect.low < effect.high) if learner == "gp" else np.isnan(effect.low).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sise"], "Did you mean 'size'"),
        (["size", []], "empty"),
        (["size", ["large"]], "not a finite number"),
        (["size", None, 95], "level"),
    ],
)
def test_mistakes(fitted, arguments, message):
    with pytest.raises(InputError, match=message):
        fitted.effect(*arguments)


def test_the_picture_shows_the_numbers(fitted):
    bars, size, town = plots.effects(fitted, ["size", "town"]).axes
    assert [bar.get_width() for bar in bars.patches][::-1] == list(fitted.importances().values())
    assert (size.get_xlabel(), size.get_ylabel()) == ("size", "average price")
    assert_near(size.lines[0].get_xydata().T, fitted.effect("size")[:2], 1e-9)
    assert [label.get_text() for label in town.get_xticklabels()] == fitted.effect("town").values.tolist()


def test_explain(run, fitted):
    wk.save(fitted, "m.wk")
    found = run("explain", "m.wk", "--column", "town,sold", "--json", "--plot", "effects.svg")
    assert found["effects"]["sold"]["values"][0] == str(min(FEW.sold))
    assert found["importances"] == pytest.approx(fitted.importances())
    assert found["effects"]["town"]["high"] == pytest.approx(fitted.effect("town").high.tolist())
    assert "Average price by size" in run("explain", "m.wk")
    wk.save(fitted.model_, "arrays.wk")
    assert "model of a table" in run("explain", "arrays.wk", status=2)
