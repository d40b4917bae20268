"""The committees as a user meets them, on tables whose truth is known."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import special
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk
from widekern import InputError, MemoryLimitError
from widekern.models.committee import EFFORTS, assembly
from widekern.models.committee.repeats import Repeats


@pytest.fixture(scope="module", autouse=True)
def brief():
    """Give every member of the default committee a short lesson, and cells of a few hundred rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            EFFORTS, "brief", EFFORTS["default"]._replace(steps=30, batch_rows=96, cell_rows=400, checked_rows=1)
        )
        yield


def table(n, seed):
    """Return a threshold, a skewed number, an idle number and a category, with the mean and the noise's std."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(size=n), rng.lognormal(0, 2, n), rng.normal(size=n), rng.integers(30, size=n)])
    mean = 2 * (X[:, 0] > 0.6) + np.log(X[:, 1]) / 2 + X[:, 3] % 2
    return X, mean, np.where(X[:, 0] > 0.3, 0.15, 0.6), rng


@pytest.fixture(scope="module")
def regressor():
    X, mean, std, rng = table(1200, 0)
    return wk.CommitteeRegressor("brief", [3]).fit(X, mean + std * rng.normal(size=1200))


@pytest.fixture(scope="module")
def classifier():
    X, mean, _, rng = table(650, 0)
    return wk.CommitteeClassifier("brief", [3]).fit(X, np.where(rng.logistic(size=650) < 2 * mean - 3, "yes", "no"))


def test_intervals_cover_where_the_noise_is_large_and_where_it_is_small(regressor):
    X, mean, std, rng = table(2000, 1)
    y, (low, high), noisy = mean + std * rng.normal(size=2000), regressor.predict_interval(X), std > 0.5
    inside = (low < y) & (y < high)
    assert np.std(regressor.predict(X) - mean) < 0.25
    assert 0.92 < inside.mean() < 0.98
    assert min(inside[noisy].mean(), inside[~noisy].mean()) > 0.9
    assert np.median((high - low)[noisy]) > 2 * np.median((high - low)[~noisy])
    assert regressor.report_.loo_rmse == pytest.approx(np.std(regressor.predict(X) - y), rel=0.2)


@pytest.mark.parametrize("noises", [(1.0, 1.0), (0.01, 0.01, 1.0), (1.0,) * 7])
def test_intervals_cover_when_many_rows_are_alike(noises, rng):
    X = rng.integers(len(noises), size=(2400, 1))
    y = rng.normal(X, np.take(noises, X))[:, 0]
    low, high = wk.CommitteeRegressor("brief", [0]).fit(X[:400], y[:400]).predict_interval(X[400:])
    assert 0.91 < np.mean((low < y[400:]) & (y[400:] < high)) < 0.985


def test_what_is_unknown_widens_the_interval_by_how_much_it_matters(regressor):
    rows = np.tile([0.8, 1.0, 0.0, 4.0], (5, 1))
    rows[1, 1], rows[2, 2], rows[3, 3], rows[4, 1] = np.nan, np.nan, 99, 1e30
    known, blank, idle_blank, new_category, far = regressor.predict(rows, return_std=True)[1]
    assert min(blank, new_category) > 2 * known
    assert idle_blank < 1.3 * known
    assert far > 1.3 * known


def test_an_interval_beyond_the_range_reaches_the_straight_line_of_a_column_that_matters(rng):
    X = np.column_stack([rng.uniform(-1, 1, (200, 2)), np.arange(200) % 3 == 0])
    model = wk.CommitteeRegressor("brief", [2]).fit(X, X[:, 0] + 2 * X[:, 2] + rng.normal(0, 0.05, 200))
    low, high = model.predict_interval([[3, 0, 0], [30, 0, 0], [0, 3, 0]])
    assert 3 < high[0] < 6
    assert 30 < high[1] < 75
    assert high[2] - low[2] < 1
    assert model.predict([[0, 0, 7], [0, 0, np.nan]]) == pytest.approx(1, abs=0.3)  # between the two categories


def test_intervals_follow_how_well_a_category_is_known(rng):
    X = np.column_stack([rng.integers(500, size=2400), rng.normal(size=2400)])
    y = rng.normal(0, 2, 500)[X[:, 0].astype(int)] + X[:, 1] + rng.normal(0, 0.3, 2400)
    low, high = wk.CommitteeRegressor("brief", [0]).fit(X[:600], y[:600]).predict_interval(X[600:])
    inside, seen = (low < y[600:]) & (y[600:] < high), np.isin(X[600:, 0], X[:600, 0])
    assert 0.9 < min(inside[seen].mean(), inside[~seen].mean()) <= inside.mean() < 0.99  # 200 rows calibrate
    assert 2 * np.mean((high - low)[seen]) < np.mean((high - low)[~seen])


def test_copies_of_rows_change_nothing_for_new_rows_and_are_recalled(tmp_path):
    X, mean, std, rng = table(200, 5)
    y, new, twice = mean + std * rng.normal(size=200), table(50, 6)[0], np.r_[:200, :150]
    plain, copied = (wk.CommitteeRegressor("brief", [3]).fit(X[rows], y[rows]) for rows in (np.arange(200), twice))
    wk.save(copied, tmp_path / "model.wk")
    copied = wk.load(tmp_path / "model.wk")
    np.testing.assert_allclose(copied.predict_interval(new), plain.predict_interval(new))
    np.testing.assert_allclose(copied.leave_one_out_, plain.leave_one_out_[twice])
    np.testing.assert_allclose(copied.predict(X, recall=False), plain.predict(X))
    assert copied.report_.n_copies == 150
    assert np.std(copied.predict(X) - y) < 0.02 * np.std(plain.predict(X) - y)


def test_an_oversampled_class_does_not_look_predictable(rng):
    X, y = rng.normal(size=(400, 3)), rng.uniform(size=200) < 0.25
    rows = np.r_[:200, np.flatnonzero(y).repeat(2)]
    model = wk.CommitteeClassifier("brief").fit(X[rows], y[rows])
    assert model.report_.loo_log_loss > 0.45
    assert model.predict_proba(X[200:])[:, 1].mean() == pytest.approx(y.mean(), abs=0.05)
    assert model.predict(X[:200]).tolist() == y.tolist()


@pytest.mark.parametrize("share", [0.002, 0.5])
def test_rows_that_agree_by_chance_are_no_copies(share, rng):
    X = rng.integers(200, size=(3000, 1)).astype(float) * [1, 2]
    assert Repeats.of(X, rng.uniform(size=3000) < share).trust == 0


def test_a_rare_class_is_shared_among_the_folds(rng):
    targets = (np.arange(900) < 6)[:, None].astype(float)
    for _ in range(5):
        folds = assembly._folds(assembly.Job(targets, targets, (), True, EFFORTS["default"], rng), n_columns=1)
        assert [targets[fold.checked].sum() for fold in folds] == [2, 2, 2]


def test_amounts_that_pile_up_at_zero_are_not_predicted_below_it(rng):
    X = rng.normal(size=(300, 2))
    y = np.maximum(X[:, 0] + rng.normal(size=300), 0)
    lowest = [wk.CommitteeRegressor("brief").fit(X, own).predict_interval(X)[0].min() for own in (y, y - 1e-9)]
    assert lowest[0] == 0
    assert lowest[1] < -0.1


def test_an_average_follows_the_threshold_within_its_band(regressor):
    X = table(40, 2)[0]
    mean, std = regressor.predict_average(X, 0, [0.45, 0.8])
    truth = np.mean(np.log(X[:, 1]) / 2 + X[:, 3] % 2) + np.array([0, 2])
    assert np.all(np.abs(mean - truth) < 3 * std)
    assert std.max() < 0.25


def test_members_and_report(regressor, classifier):
    assert sum(regressor.weights_.values()) == pytest.approx(1)
    network = {member.name: member.kernel for member in regressor.members_}["network"]
    assert network.kernel.kernel.is_network_limit
    assert (regressor.report_.solver, regressor.report_.exact, regressor.report_.cell_rows) == ("local", False, 400)
    assert (classifier.report_.solver, classifier.report_.exact) == ("cholesky", True)


def test_probabilities_are_near_the_true_ones(classifier):
    X, mean, _, _ = table(1000, 1)
    assert classifier.classes_.tolist() == ["no", "yes"]
    assert np.abs(classifier.predict_proba(X)[:, 1] - special.expit(2 * mean - 3)).mean() < 0.08


def test_models_survive_files_and_pickles(regressor, classifier, tmp_path):
    X = table(20, 3)[0]
    for model, answer in (regressor, "predict_interval"), (classifier, "predict_proba"):
        wk.save(model, tmp_path / "model.wk")
        for copy in wk.load(tmp_path / "model.wk"), pickle.loads(pickle.dumps(model)):
            np.testing.assert_array_equal(getattr(copy, answer)(X), getattr(model, answer)(X))


def test_a_state_whose_parts_do_not_belong_together_is_refused(regressor):
    state = regressor.__save_state__()
    state.entries["weights"] = state.entries["weights"][:2]
    with pytest.raises(InputError, match="do not match"):
        wk.CommitteeRegressor().__load_state__(state)


def test_units_do_not_matter_and_a_skewed_target_keeps_its_mean():
    X, mean, _, rng = table(300, 4)
    y = np.exp(mean + 0.1 * rng.normal(size=300))
    first = wk.CommitteeRegressor("brief", [3]).fit(X, y)
    second = wk.CommitteeRegressor("brief", [3]).fit(X * 2.0**600, y * 2.0**-600)
    assert second.predict(X * 2.0**600) * 2.0**600 == pytest.approx(first.predict(X))
    assert first.leave_one_out_.mean() == pytest.approx(y.mean(), rel=0.1)


def test_a_number_that_is_really_a_code_is_found(rng):
    X = rng.integers(150, size=(900, 2))
    truth = rng.normal(size=150)[X[:, 0]] + X[:, 1] / 100
    model = wk.CommitteeRegressor("brief").fit(X[:700], rng.normal(truth, 0.2)[:700])
    assert np.mean(np.abs(model.predict(X[700:]) - truth[700:])) < 0.2
    assert [levels.column for levels in model._panel.encoding.categories] == [0]


def test_columns_chosen_from_pure_noise_do_not_look_predictive(rng, monkeypatch):
    monkeypatch.setattr(assembly, "MOST_COLUMNS", 10)
    model = wk.CommitteeClassifier("brief").fit(rng.normal(size=(150, 300)), rng.integers(3, size=150))
    assert model.report_.loo_log_loss > 1.0
    assert model.predict_proba(rng.normal(size=(100, 300))).max(axis=1).mean() < 0.55


@pytest.mark.parametrize("case", ["constant target", "constant inputs", "blank column", "only categories", "row names"])
def test_degenerate_tables_get_finite_answers(case, rng):
    X, y = rng.integers(3, size=(30, 2)).astype(float), rng.normal(size=30)
    X = {
        "constant inputs": 0 * X,
        "blank column": X + np.array([0, np.nan]),
        "row names": X + np.arange(30)[:, None] * 3,
    }.get(case, X)
    y = np.full(30, 7.0) if case == "constant target" else y
    model = wk.CommitteeRegressor("brief", [0, 1] if case in ("only categories", "row names") else []).fit(X, y)
    low, high = model.predict_interval(X + 1)
    assert np.all((low <= y.mean()) & (y.mean() <= high) & (high - low < 30))


@pytest.mark.slow
def test_predictions_for_many_wide_rows_with_blanks_hold_the_memory_limit(rng):
    X, new = rng.normal(size=(60, 300)), rng.normal(size=(3000, 300))
    new[:, 0] = np.nan
    model = wk.CommitteeRegressor("brief").fit(X, X[:, 0])
    expected = model.predict_interval(new[:5])
    tracemalloc.start()
    try:
        low, high = model.set_params(memory_limit="30MB").predict_interval(new)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose((low[:5], high[:5]), expected, atol=1e-3)


def test_bad_calls_are_refused(regressor):
    X, y = regressor.X_train_, regressor.y_train_
    with pytest.raises(InputError, match="effort"):
        wk.CommitteeRegressor("hard").fit(X, y)
    with pytest.raises(InputError, match="categorical"):
        wk.CommitteeRegressor(categorical=[4]).fit(X, y)
    with pytest.raises(MemoryLimitError, match="a committee on 1,200 rows"):
        wk.CommitteeRegressor(memory_limit="1MB").fit(X, y)
    with pytest.raises(InputError, match="below 1"):
        regressor.predict_interval(X, 95)
    with pytest.raises(InputError, match="values needs"):
        regressor.predict_average(X, [0, 1], [1.0, 2.0])
    with pytest.raises(NotFittedError):
        wk.CommitteeClassifier().predict(X)


@pytest.mark.slow
@parametrize_with_checks([wk.CommitteeRegressor("quick"), wk.CommitteeClassifier("quick")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
