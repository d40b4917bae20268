"""Saving and loading."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import widekern as wk
from helpers import DATA, Laplace, assert_near
from widekern import kernels, layers

X = np.column_stack([np.linspace(-2, 2, 12), np.cos(np.arange(12))])
Y = np.sin(X[:, 0]) + X[:, 1]
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-0.5, 0.5])]


@pytest.fixture
def path(tmp_path):
    wk.save(wk.KernelRidgeClassifier(kernels.NNGP()).fit(X, LABELS), tmp_path / "model.wk")
    return tmp_path / "model.wk"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    change(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "model",
    [
        wk.KernelRidgeRegressor(center_y=True),
        wk.KernelRidgeRegressor(2 * kernels.RBF(np.array([1, 2])) + kernels.Stochastic(alpha=np.inf) * kernels.NTK()),
        make_pipeline(MinMaxScaler(), StandardScaler(), Normalizer(), wk.InputScaler(), wk.KernelRidgeRegressor()),
    ],
)
def test_round_trip(model, path):
    frame = pd.DataFrame(X, columns=["a", "é"])
    wk.save(model.fit(frame, Y), path)
    loaded = wk.load(path)
    np.testing.assert_array_equal(loaded.predict(frame + 0.1), model.predict(frame + 0.1))
    assert repr(loaded) == repr(model)
    assert list(loaded.feature_names_in_) == ["a", "é"]


@pytest.mark.slow
def test_a_new_process_predicts_the_same(path):
    code = f"import sys, widekern; print(*widekern.load(sys.argv[1]).decision_function({X.tolist()})[:, 0])"
    output = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    expected = wk.KernelRidgeClassifier(kernels.NNGP()).fit(X, LABELS).decision_function(X)[:, 0]
    assert_near(np.array(output.split(), float), expected, 1e-12)


def test_format_1_still_loads():
    model = wk.load(DATA / "format-1-ridge.wk")
    kernel, scaled = 2 * kernels.Stochastic(bias_variance=1.0) + kernels.Matern([1.0, 2.0]), model[0].transform(X)
    assert_near(scaled, (X - X.mean(axis=0)) / X.std(axis=0) / 2**0.5, 1e-12)
    expected = wk.KernelRidgeClassifier(kernel, ridge=1e-3).fit(scaled, LABELS)
    assert_near(model.decision_function(X), expected.decision_function(scaled), 1e-9)
    assert list(model.classes_) == ["high", "low", "mid"]


LARGE_SOLVERS = {
    "low-rank-ridge": (wk.KernelRidgeRegressor(None, 0.01, "low-rank", center_y=False, n_landmarks=12), X, Y),
    "low-rank-gp": (wk.GPRegressor(None, 0.01, optimize=False, solver="low-rank", n_landmarks=12), X[:, :1], Y),
    "iterative-gp": (wk.GPRegressor(None, 0.01, optimize=False, solver="iterative"), X[:, :1], Y),
}


@pytest.mark.parametrize("name", LARGE_SOLVERS)
def test_format_2_still_loads(name):
    model, rows, targets = LARGE_SOLVERS[name]
    loaded, options = wk.load(DATA / f"format-2-{name}.wk"), {} if "ridge" in name else {"return_std": True}
    assert_near(loaded.predict(rows + 0.1, **options), model.fit(rows, targets).predict(rows + 0.1, **options), 1e-6)
    assert loaded.report_.approximate == model.report_.approximate


@pytest.mark.parametrize("solver", ["iterative", "low-rank"])
def test_the_large_solvers_round_trip(solver, path):
    settings = {"optimize": False, "solver": solver, "n_landmarks": 5}
    wk.save(model := wk.GPRegressor(mean=np.cos, **settings).fit(X, np.column_stack([Y, -Y])), path)
    for option in "return_std", "return_cov":
        for actual, expected in zip(
            *(gp.predict(X + 0.1, **{option: True}) for gp in (wk.load(path, mean=np.cos), model)), strict=True
        ):
            assert_near(actual, expected, 1e-10)
    with pytest.raises(wk.InputError, match="not the prior mean"):
        wk.load(path, mean=np.sin)
    wk.save(model := wk.GPClassifier(**settings).fit(X, LABELS), path)
    assert_near(wk.load(path).predict_proba(X + 0.1), model.predict_proba(X + 0.1), 1e-10)


def test_a_file_cannot_choose_where_to_work(path):
    rewrite(path, lambda header: header["model"]["object"]["params"]["dict"].update(cache="somewhere"))
    with pytest.raises(wk.InputError, match="names a cache"):
        wk.load(path)


def test_own_kernels_are_passed_back(path):
    model = wk.KernelRidgeRegressor(2 * Laplace(3.0)).fit(X, Y)
    wk.save(model, path)
    np.testing.assert_array_equal(wk.load(path, kernel=1 * Laplace()).predict(X), model.predict(X))
    for wrong in None, Laplace(), 2 * kernels.RBF():
        with pytest.raises(wk.InputError, match=r"kernel=\.\.\."):
            wk.load(path, kernel=wrong)
    wk.save(wk.KernelRidgeRegressor(kernels.Warped(kernels.RBF(), np.tanh)).fit(X, Y), path)
    with pytest.raises(wk.InputError, match="its values differ"):
        wk.load(path, kernel=kernels.Warped(kernels.Matern(), np.tanh))


def test_a_kernel_with_an_own_layer_is_passed_back(path):
    class Squash(layers.Tanh):
        def __call__(self, z):
            return z / np.sqrt(1 + z**2)

    def network(activation, weight_variance=1.0):
        return kernels.Network([layers.Dense(weight_variance), activation, layers.Dense()])

    model = wk.KernelRidgeRegressor(network(Squash(), 0.3), 0.1).fit(X, Y)
    wk.save(model, path)
    assert_near(wk.load(path, kernel=network(Squash())).predict(X), model.predict(X), 1e-12)
    with pytest.raises(wk.InputError, match=r"kernel=\.\.\."):
        wk.load(path)
    with pytest.raises(wk.InputError, match="its values differ"):
        wk.load(path, kernel=network(layers.Tanh()))


class TwoLayers(kernels.Network):
    def __init__(self, gain=2.0):
        self.gain = gain
        super().__init__([layers.Dense(gain, 0.1), layers.Relu(), layers.Dense(gain, 0.1)])


class Rough(kernels.Matern):
    def __init__(self, reach=2.0):
        self.reach = reach
        super().__init__(reach, nu=0.5)


@pytest.mark.parametrize("kind", [TwoLayers, Rough])
def test_fitted_values_survive_a_subclass_with_other_arguments(kind, path):
    model = wk.GPRegressor(kind(), noise_variance=0.1).fit(X, Y)
    assert not np.allclose(model.kernel_(X), kind()(X))
    wk.save(model, path)
    assert_near(wk.load(path, kernel=kind()).kernel_(X), model.kernel_(X), 1e-12)
    assert kind().set_params(**kind(3.0).get_params()).get_params() == kind(3.0).get_params()


def test_scikit_learns_steps_keep_their_output_format(path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = make_pipeline(StandardScaler(with_mean=False), MinMaxScaler(), wk.KernelRidgeRegressor(kernels.RBF()))
    wk.save(model.set_output(transform="pandas").fit(frame, Y), path)
    pd.testing.assert_frame_equal(wk.load(path)[:-1].transform(frame), model[:-1].transform(frame))


@pytest.mark.parametrize(
    ("step", "part", "change"),
    [
        (StandardScaler(), "state", {"mean_": 0.5}),
        (MinMaxScaler(), "state", {"scale_": None}),
        (Normalizer(), "params", {"norm": "l7"}),
    ],
)
def test_damaged_scikit_learn_steps_are_refused_on_loading(step, part, change, path):
    wk.save(step.fit(X), path)
    assert_near(wk.load(path).transform(X), step.transform(X), 0)
    rewrite(path, lambda header: header["model"]["object"][part]["dict"].update(change))
    with pytest.raises(wk.InputError, match="damaged"):
        wk.load(path)


def test_settings_may_be_any_collection(path):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": Y**2, "y": Y})
    for ignore in frame.columns[2:3], {"c": None}.keys(), np.array(["c"]):
        model = wk.TableModel("y", ignore=ignore, kernel=kernels.RBF()).fit(frame)
        wk.save(model, path)
        assert list(wk.load(path).ignore) == ["c"]


def test_what_would_not_load_is_not_saved(path):
    before = path.read_bytes()
    model = wk.KernelRidgeRegressor(Laplace()).fit(X, Y)
    with pytest.raises(wk.InputError, match="only one kernel"):
        wk.save(model.set_params(kernel=kernels.Warped(kernels.RBF(), np.tanh)), path)
    model = wk.KernelRidgeRegressor(kernels.RBF()).fit(X, Y)
    model.dual_coef_ = model.dual_coef_[:3]
    with pytest.raises(wk.InputError, match="would not load"):
        wk.save(model, path)
    assert path.read_bytes() == before


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), wk.load(path)
    with pytest.raises(wk.InputError, match="not fitted"):
        wk.save(wk.KernelRidgeRegressor(), path)
    with pytest.raises(wk.InputError, match="cannot hold a PCA"):
        wk.save(make_pipeline(PCA(), model), path)

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        wk.save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_damage_is_refused_or_harmless(path, rng):
    whole, expected = path.read_bytes(), wk.load(path).decision_function(X)
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(wk.InputError, match="truncated"):
            wk.load(path)
    for position in rng.integers(len(whole), size=400):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ rng.integers(1, 256)]) + whole[position + 1 :])
        try:
            model = wk.load(path)
        except wk.InputError:
            continue
        np.testing.assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version=99), "upgrade widekern"),
        (lambda header: header["model"]["object"].update(state_version=0), "no valid version"),
        (
            lambda header: header["model"]["object"]["params"]["dict"]["kernel"]["object"].update(state_version=9),
            "upgrade",
        ),
        (lambda header: header.update(model=[1]), "holds no model"),
        (lambda header: header["model"]["object"].update({"class": "Popen"}), "unknown class"),
        (lambda header: header["model"]["object"]["state"]["dict"].update(predict=1), "wrong attributes"),
        (lambda header: header["model"]["object"]["state"]["dict"].update(dual_coef_=3), "damaged"),
    ],
)
def test_foreign_headers_are_refused(path, change, message):
    rewrite(path, change)
    with pytest.raises(wk.InputError, match=message):
        wk.load(path)
