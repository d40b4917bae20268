"""Fitting, predicting, scoring and drawing with `TableModel`."""

import tracemalloc
import warnings
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import widekern as wk
from helpers import DATA, assert_near
from table_helpers import SALES, make_sales, quick
from widekern import FitWarning, InputError, analysis, plots
from widekern.models import choice
from widekern.models.choice import fitting
from widekern.models.tables import describe_table, predict_batches

pytestmark = pytest.mark.filterwarnings("error::widekern.FitWarning")


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(SALES)


def noisy_sine(rng, n=60, noise=0.3):
    x = rng.uniform(0, 10, n)
    return pd.DataFrame({"x": x, "y": np.sin(x) + noise * rng.standard_normal(n)})


def messages_of(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
    return [str(warning.message) for warning in caught]


def test_the_score_is_for_unseen_rows_beside_a_baseline():
    frame = make_sales(150)
    frame.loc[:4, "price"] = None
    model = quick().fit(frame)
    copy, train, test = analysis.hold_out(model, frame)
    scores = analysis.score_table(copy, train, test)
    assert (model.n_rows_, model.n_dropped_, copy.n_rows_, scores["n_test"]) == (145, 5, 116, 29)
    assert len(set(train["price"]) | set(test["price"])) == frame.price.nunique()
    assert 7 < scores["test_rmse"] < 14
    assert scores["baseline_rmse"] == pytest.approx(np.sqrt(np.mean((test["price"] - train["price"].mean()) ** 2)))
    assert scores["coverage_95"] > 0.85
    assert describe_table(model)["dropped"] == "5 rows with no value in 'price'"


def test_copies_are_counted_and_never_fall_on_both_sides(rng):
    once = noisy_sine(rng)
    frame = pd.concat([once] * 3)
    model = quick("y").fit(frame)
    _, train, test = analysis.hold_out(model, frame)
    assert describe_table(model)["n_copies"] == 120
    assert (len(test["x"]), set(train["x"]) & set(test["x"])) == (36, set())
    assert_near(model.predict(once), quick("y").fit(once).predict(once), 0.02)


def test_rows_that_agree_by_chance_are_not_copies(rng):
    kind = rng.integers(0, 3, 90)
    frame = {"kind": np.array(["a", "b", "c"])[kind], "y": np.where(kind == 0, "yes", "no")}
    model = quick("y", model="ridge").fit(frame)
    assert model.n_copies_ == 0
    assert analysis.score_table(*analysis.hold_out(model, frame))["test_error"] == 0


@pytest.mark.filterwarnings("ignore:noise_variance ended on its")
@pytest.mark.parametrize(
    "settings",
    [
        {"normalize_y": False},
        {"noise_variance": 400.0, "fixed": "noise_variance"},
        {"priors": {"noise_variance": (300, 500)}},
    ],
)
def test_settings_reach_the_search(settings):
    model = quick(settings=settings).fit(SALES)
    X = model.transform(SALES)
    priors = {"kernel__k2__length_scale": "pooled"} | settings.get("priors", {})
    direct = wk.GPRegressor(1.0 * wk.kernels.RBF(np.ones(5)), **settings | {"priors": priors}).fit(X, SALES.price)
    assert_near(model.predict(SALES, return_std=True)[1], direct.predict(X, True, include_noise=True)[1], 1e-6)
    automatic = wk.TableModel("price", settings=settings).fit(SALES).model_
    assert automatic.noise_variance_ == pytest.approx(direct.noise_variance_, rel=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "logistic"}, '`model="logistic"` classifies.*`task`'),
        ({"model": "gp", "settings": {"ridge": 1.0}}, '`ridge` does not apply to `model="gp"`'),
        ({"model": "ridge", "error": "size"}, 'error columns need `model="gp"`'),
        ({"ignore": ["size,town", "sold"]}, "no input column"),
        ({"task": "classification"}, "too many to be classes"),
        ({"memory_limit": 2000}, "60 rows and 5 features needs 2,400 bytes"),
    ],
)
def test_a_refused_fit_names_the_argument_and_leaves_no_model(options, message):
    model = quick(settings={"optimize": False}).fit(SALES[:10]).set_params(**{"settings": None} | options)
    with pytest.raises(InputError, match=message):
        model.fit(SALES)
    assert not hasattr(model, "model_")


def test_a_copy_of_the_target_is_refused():
    with pytest.raises(InputError, match="'cost' is a copy of the target"):
        quick().fit(SALES.assign(cost=SALES.price))


@pytest.mark.parametrize(
    "options",
    [
        {"target": 3, "ignore": [2], "missing": [-999]},
        {"target": np.int64(3), "ignore": 2, "missing": -999.0, "log": None},
        {"target": "3", "ignore": "2", "missing": "-999", "categorical": np.array([1])},
    ],
)
def test_whatever_saves_also_loads(options, tmp_path):
    frame = SALES.set_axis(range(4), axis=1)
    frame.loc[:5, 0] = -999
    model = quick(**options).fit(frame)
    model.file_format_ = {"delimiter": ";", "skip_rows": 2}
    wk.save(model, tmp_path / "model.wk")
    loaded = wk.load(tmp_path / "model.wk")
    assert (loaded.layout_, loaded.file_format_) == (model.layout_, model.file_format_)
    assert loaded.transform(frame)[:, 1].sum() == 6
    assert_near(loaded.predict(frame, return_std=True), model.predict(frame, return_std=True), 1e-9)


def test_a_fitted_model_reads_only_fitted_state(tmp_path):
    text = SALES.assign(size=SALES["size"].map("{:.3f}".format))
    model = quick().fit(text)
    before = model.predict(text), analysis.score_table(model, text, text)
    model.set_params(target="size", decimal=",", missing=["Oslo"], log=["price"], error="size", task="classification")
    wk.save(model, tmp_path / "model.wk")
    for changed in model, wk.load(tmp_path / "model.wk"):
        assert_near(changed.predict(text), before[0], 1e-12)
        assert analysis.score_table(changed, text, text) == pytest.approx(before[1])


def test_format_1_still_loads():
    model = wk.load(DATA / "format-1-table.wk")
    assert analysis.score_table(model, SALES, SALES)["test_rmse"] < 12
    assert [column.kind for column in model.columns_] == ["number", "category", "date"]


@pytest.mark.parametrize(
    ("change", "message", "spread"),
    [
        ({"size": None}, "60 blanks in 'size'", 90 * SALES["size"].std()),
        ({"town": "Rome"}, "60 with an unseen category in 'town', such as 'rome'", 200 * 2**0.5 / 3),
        ({"town": ""}, "60 blanks in 'town'", 200 * 2**0.5 / 3),
    ],
)
def test_an_unknown_input_widens_the_interval_by_its_effect(fitted, change, message, spread):
    with pytest.warns(UserWarning, match=f"in 60 rows.*{message}"):
        mean, std = fitted.predict(SALES.assign(**change), return_std=True)
    assert np.all((0.9 * spread < std) & (std < 1.5 * spread))
    assert np.mean(np.abs(SALES.price - mean) < 1.96 * std) > 0.95


def test_batches_give_a_row_for_each_row_and_one_warning(fitted):
    blank = {"size": [None], "town": [None], "sold": [None]}
    with pytest.warns(UserWarning, match="in 2 rows") as caught:
        outputs = [columns for _, columns in predict_batches(fitted, [blank, SALES, blank])]
    assert len(caught) == 1
    assert_near([outputs[1]["prediction"], outputs[1]["std"]], fitted.predict(SALES, return_std=True), 1e-12)
    assert outputs[2]["std"] == pytest.approx([SALES.price.std()], rel=0.25)


@pytest.mark.slow
def test_predicting_keeps_to_the_memory_limit(rng):
    def table(n):
        return {f"c{k}": np.array([f"k{code}" for code in rng.integers(0, 60, n)], object) for k in range(10)}

    train, new = table(600), table(5000)
    model = wk.TableModel("y", model="ridge").fit(train | {"y": rng.choice(["a", "b"], 600)})
    expected = model.model_.predict(model.transform(new))  # these features take 24 MB
    tracemalloc.start()
    predicted = model.set_params(memory_limit="12MB").predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    np.testing.assert_array_equal(predicted, expected)


def test_error_columns_reach_the_gaussian_process():
    errors = {"stat": 6.0, "extra": 8.0, "sys_1": SALES["size"], "sys_2": "3%", "sys_3": 0.01 * SALES.price}
    model = quick(error=["stat", "extra"], additive="sys_1", multiplicative="sys_[23]").fit(SALES.assign(**errors))
    data = model.model_.observations_
    assert_near(data.y_std, np.full(60, 10.0), 1e-12)
    assert_near(data.systematics, SALES[["size"]], 1e-12)
    assert_near(data.relative_systematics, [[0.03, 0.01]] * 60, 1e-12)


def test_a_target_on_a_log_scale(rng):
    x = rng.uniform(0, 10, 400)
    table = pd.DataFrame({"x": x, "y": np.exp(x + 0.1 * rng.standard_normal(400))})
    model = wk.TableModel("y", log=["y"]).fit(table[:100])
    assert np.ravel(model.predict({"x": [5]}, return_std=True)) == pytest.approx([np.exp(5), np.exp(5) / 10], rel=0.2)
    assert analysis.score_table(model, table[:100], table[100:])["coverage_95"] == pytest.approx(0.95, abs=0.05)
    measured = quick("y", log="y", error="e").fit(table[:100].assign(e=table.y / 10))
    assert_near(measured.model_.observations_.y_std, np.full(100, 0.1), 1e-12)


def test_findings_are_in_the_users_units(rng):
    frame = noisy_sine(rng, 80, 0.1).assign(e=0.1)
    model = quick("y", error="e").fit(frame)
    found = describe_table(model)
    assert found["chi2_per_point"] == pytest.approx(np.mean(((frame.y - model.predict(frame)) / 0.1) ** 2))
    direct = wk.GPRegressor(1.0 * wk.kernels.RBF()).fit(frame[["x"]], frame.y, y_std=0.1)
    assert found["length_scales"] == pytest.approx({"x": direct.kernel_.k2.length_scale}, rel=0.05)
    dated = frame.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.x, "D"))
    in_days = describe_table(quick("y", error="e").fit(dated))["length_scales"]
    assert in_days == pytest.approx({"x (days)": found["length_scales"]["x"]}, rel=0.01)


def test_counts_taken_for_classes_say_why():
    table = {"x": np.linspace(0, 7, 42), "n": np.arange(42) // 6}
    reason = describe_table(wk.TableModel("n", model="ridge").fit(table))["task_reason"]
    assert "only 7 different values" in reason
    assert '`task="regression"`' in reason
    assert "task_reason" not in describe_table(wk.TableModel("n", "classification", model="ridge").fit(table))


def test_a_poor_fit_warns_once_with_the_tables_own_rows(rng):
    frame = noisy_sine(rng)
    frame.loc[:2, "y"] = None
    frame.loc[20, "y"] = 999.5
    model = wk.TableModel("y")
    (message,) = [text for text in messages_of(lambda: model.fit(frame)) if "missing" not in text]
    assert "the target in row 21 is far" in message
    assert messages_of(lambda: analysis.score_table(*analysis.hold_out(model, frame))) == []


def test_remedies_suit_what_the_user_chose(rng):
    noise = {"x": np.arange(60) // 2, "y": np.repeat(rng.uniform(1, 2, 30), 2) * np.tile([1, -1], 30)}
    with pytest.warns(FitWarning, match="no better than the mean.*Try more rows"):
        wk.TableModel("y").fit(noise)
    with pytest.warns(FitWarning, match="Try leaving out `kernel`"):
        quick("y").fit(noise)
    repeated = {"x": np.arange(60) // 6, "y": np.arange(60) // 6 + rng.standard_normal(60), "e": np.full(60, 0.4)}
    with pytest.warns(FitWarning, match="too narrow.*move the error columns to `ignore`"):
        quick("y", error="e").fit(repeated)
    assert describe_table(quick("y", ignore="e").fit(repeated))["noise_std"] == pytest.approx(1, abs=0.3)


def test_a_skewed_target_is_told_of_log_which_helps(rng):
    x = rng.uniform(0, 10, 150)
    frame = {"x": x, "y": np.exp(np.sin(x) + 1.5 * rng.standard_normal(150))}
    with pytest.warns(FitWarning, match=r'`log=\["y"\]`'):
        quick("y").fit(frame)
    assert np.log(quick("y", log=["y"]).fit(frame).predict({"x": [1.6, 4.7]})) == pytest.approx([1, -1], abs=0.6)


@pytest.mark.parametrize("model", ["auto", "logistic", "ridge"])
def test_classes(model):
    frame = SALES.assign(price=np.where(SALES["size"] > 5, "High", "low"))
    frame.loc[frame.index[frame.price == "low"][-1], "price"] = " LOW"
    classifier = quick(model=model).fit(frame)
    ((_, outputs),) = predict_batches(classifier, [SALES[:2].assign(size=[8.5, 1.5])])
    assert list(outputs) == ["prediction", *([] if model == "ridge" else ["probability_High", "probability_low"])]
    assert list(outputs["prediction"]) == ["High", "low"]
    assert analysis.score_table(*analysis.hold_out(classifier, frame))["test_error"] <= 0.25


@pytest.mark.parametrize(
    ("settings", "learner"),
    [(None, wk.GPRegressor), ({"solver": "iterative"}, wk.GPRegressor), ({"tol": 1e-5}, wk.KernelRidgeRegressor)],
)
def test_large_tables_fit_hyperparameters_on_a_sample(monkeypatch, settings, learner):
    monkeypatch.setattr(fitting, "SEARCH_ROWS", 90)
    frame = make_sales(300)
    model = wk.TableModel("price", model="auto" if settings else "gp", settings=settings).fit(frame[:200])
    assert (type(model.model_), len(model.model_.X_train_), model.model_.report_.search_rows) == (learner, 200, 90)
    scores = analysis.score_table(model, frame[:200], frame[200:])
    assert scores["test_rmse"] < 14
    assert scores["coverage_95"] > 0.85


@pytest.mark.slow
def test_a_weekly_cycle_in_daily_dates_is_found(rng):
    cycle = np.sin(2 * np.pi * np.arange(400) / 7)
    days = [str(date(2021, 1, 1) + timedelta(day)) for day in range(400)]
    model = wk.TableModel("y").fit({"day": days, "y": cycle + 0.1 * rng.standard_normal(400)})
    assert np.std(model.predict({"day": days}) - cycle) < 0.12


def test_many_idle_columns_neither_blur_nor_overfit(rng):
    def table(n, width):
        X = rng.standard_normal((n, width))
        return pd.DataFrame(X).assign(y=np.sin(2 * X[:, 0]) + 0.1 * rng.standard_normal(n))

    train = table(150, 40)
    scores = analysis.score_table(wk.TableModel("y").fit(train), train, table(300, 40))
    assert scores["test_rmse"] < 0.2
    assert scores["coverage_95"] > 0.85


def test_columns_that_matter_alike_share_one_scale(rng):
    X = rng.standard_normal((80, 30))
    model = quick("y").fit(pd.DataFrame(X).assign(y=X.sum(axis=1) + 2 * rng.standard_normal(80)))
    assert np.ndim(model.model_.kernel_.k2.length_scale) == 0


def test_arrays_get_a_kernel_and_a_scaling_that_suit_them(rng):
    images, labels = rng.integers(0, 256, (40, 8, 8), np.uint8), np.arange(40) % 2
    for y, method, bias in (labels, "unit", 0), (labels + 0.5, "global", 1):
        model = choice.array_model(images, choice.array_recipe(images, choice.kind_of(images, y)))
        assert (model["scale"].method, model["model"].kernel.bias_variance) == (method, bias)
    assert isinstance(model["model"], wk.KernelRidgeRegressor)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [False, True])
def test_compare(classes, rng):
    frame = noisy_sine(rng, 50, 0.1)
    kernels = {"polynomial": wk.kernels.Polynomial(), "matern": wk.kernels.Matern()}
    comparison = wk.TableModel("y").compare(frame.assign(y=frame.y > 0) if classes else frame, kernels)
    assert comparison.probabilities["matern"] > 0.9


def test_pictures_of_a_regression(fitted):
    axes = {kind: plots.table(fitted, SALES, kind).axes[0] for kind in ("predicted", "calibration", "relevance")}
    assert [label.get_text() for label in axes["relevance"].get_yticklabels()] == ["sold", "town", "size"]
    assert_near(axes["predicted"].containers[0][0].get_ydata().astype(float), fitted.predict(SALES), 1e-9)
    with pytest.raises(InputError, match="does not suit"):
        plots.table(fitted, SALES, "confusion")
    moved = plots.table(fitted, SALES, "fit").axes[0].containers[0][0].get_ydata().astype(float)
    assert np.std(moved - 90 * SALES["size"]) < 15


def test_the_fit_shows_error_bars_and_test_rows(rng):
    frame = noisy_sine(rng).assign(e=0.3)
    model = quick("y", error="e").fit(frame[:40])
    drawn = plots.table(model, frame[:40], test=frame[40:]).axes[0].containers
    for (points, _, (bars,)), rows in zip(drawn, (frame[:40], frame[40:]), strict=True):
        assert_near(points.get_xydata(), rows[["x", "y"]], 1e-12)
        assert_near(np.ptp(bars.get_segments(), axis=1)[:, 1], np.full(len(rows), 0.6), 1e-12)


def test_pictures_of_classes():
    model = quick("town").fit(SALES)
    counts = plots.table(model, SALES).axes[0].images[0].get_array()
    assert list(counts.sum(axis=1)) == list(SALES.town.value_counts().sort_index())
    assert np.trace(counts) == np.sum(model.predict(SALES) == SALES.town)
    assert plots.table(model, SALES, "relevance").axes[0].get_yticklabels()[-1].get_text() in ("size", "price")
    assert plots.table(model, SALES, "calibration").axes[0].lines
