"""The tile cache, and `widekern gram`."""

import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import widekern as wk
from helpers import DATA, Counted, Laplace, assert_near
from quick import slow_except
from widekern import InputError, kernels, layers
from widekern.gram.resources import Resources

PROBE = 4 * 256  # entries by which a user's kernel is recognised
WIDTH = 1.0


def computed():
    return sum(size for size in Counted.entries if size > PROBE)


@pytest.fixture
def X(rng):
    return rng.standard_normal((700, 3))


def test_an_interrupted_matrix_resumes_to_the_identical_result(X, tmp_path):
    whole = Counted.reset()(X, cache=tmp_path / "whole")
    total = computed()
    with pytest.raises(KeyboardInterrupt):
        Counted.reset(most=total / 2)(X, cache=tmp_path)
    assert np.array_equal(Counted.reset()(X, cache=tmp_path), whole)
    assert 0 < computed() < 0.7 * total
    assert np.array_equal(Counted.reset()(X, cache=tmp_path), whole)
    assert computed() == 0
    assert_near(whole, Laplace()(X), 1e-15)


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a bit below the diagonal": (lambda matrix, table: flip(matrix, -8 * 699), 5),
    "a bit above it": (lambda matrix, table: flip(matrix, 128 + 8 * 699), 5),
    "the header": (lambda matrix, table: flip(matrix, 20), 6),
    "a checksum": (lambda matrix, table: flip(table, 0), 5),
    "a short matrix": (lambda matrix, table: matrix.write_bytes(matrix.read_bytes()[:-4]), 5),
    "a short table": (lambda matrix, table: table.write_bytes(table.read_bytes()[:-5]), 5),
    "no matrix": (lambda matrix, table: matrix.unlink(), 0),
    "no table": (lambda matrix, table: table.unlink(), 0),
}


@pytest.mark.parametrize(("damage", "reused"), DAMAGE.values(), ids=DAMAGE)
def test_only_damaged_tiles_are_recomputed(damage, reused, X, tmp_path):
    resources, kernel = Resources(cache=tmp_path), kernels.NTK()
    entry = resources.entry(kernel, X, None, "float64")
    before = entry.path.read_bytes()
    damage(entry.path, next(entry.folder.glob("checksums-*")))
    again = resources.entry(kernel, X, None, "float64")
    assert (again.tiles, again.tiles_reused) == (6, reused)
    assert again.path.read_bytes() == before


class ReadsAGlobal(Laplace):
    def tile(self, X, Y):
        return super().tile(X / WIDTH, Y / WIDTH)


def network(activation):
    return kernels.Network([layers.Dense(), activation, layers.Dense()])


def test_nothing_is_reused_for_other_data_or_another_kernel(rng, tmp_path, monkeypatch):
    X = rng.standard_normal((9, 1200))
    nudged, scales = X.copy(), np.full(1200, 40.0)
    nudged[4, 600] += 1e-12
    jobs = [(kernels.NNGP(), rows) for rows in ((X,), (nudged,), (X[::-1],), (X.astype("f4"),), (X, X), (X[:3], X))]
    jobs += [(kernels.RBF(s), (X,)) for s in (scales, np.where(np.arange(1200) == 600, 40 + 1e-9, scales))]
    others = [kernels.NTK(), kernels.NNGP(bias_variance=0.1 + 1e-12), 2 * kernels.NNGP(), 2 + kernels.NNGP()]
    others += [network(f) for f in (layers.Relu(), layers.Erf(), np.tanh, np.sin, lambda z: z**2, lambda z: z**3)]
    others += [network(lambda z, p=p: np.tanh(p * z)) for p in (1, 2)]
    jobs += [(kernel, (X,)) for kernel in [*others, Laplace(900), Laplace(901), ReadsAGlobal(900), ReadsAGlobal(900)]]
    for count, (kernel, rows) in enumerate(jobs, start=1):
        if count == len(jobs):
            monkeypatch.setitem(globals(), "WIDTH", 2.0)
        assert_near(kernel(*rows, cache=tmp_path), kernel(*rows), 1e-13)
        assert len(list(tmp_path.iterdir())) == count
    kernels.NNGP(3, weight_variance=2)(X.tolist(), cache=str(tmp_path))
    assert len(list(tmp_path.iterdir())) == len(jobs)


def test_a_users_kernel_that_differs_on_one_row_is_another_kernel(X, tmp_path, monkeypatch):
    kernel, X[601] = kernels.Warped(kernels.RBF(20.0), lambda x: np.minimum(x, 10 * WIDTH)), 30
    for width in 1.0, 2.0:
        monkeypatch.setitem(globals(), "WIDTH", width)
        for rows in (X,), (X[600:], X[:600]):
            assert_near(kernel(*rows, cache=tmp_path), kernel(*rows), 1e-13)


def test_an_attribute_that_is_no_argument_makes_another_kernel(tmp_path):
    class Stretched(Counted):
        def tile(self, X, Y):
            self.calls = getattr(self, "calls", 0) + 1
            return super().tile(X, Y) ** self.power

    X, Y, kernel = np.zeros((1, 1)), np.ones((1, 1)), Stretched.reset()  # each set by itself tells nothing
    for power, count in (1, 1), (2, 2), (1, 2), (2, 2):
        kernel.power = power
        assert kernel(X, Y, cache=tmp_path)[0, 0] == pytest.approx(np.exp(-power))
        assert len(list(tmp_path.iterdir())) == count


def test_the_cache_stays_within_a_limit_and_resumes_under_another(X, tmp_path):
    kernel, rows = kernels.RBF(), np.concatenate([X, -X])
    entry = Resources(cache=tmp_path).entry(kernel, X, None, "float64")
    flip(entry.path, -1)
    tracemalloc.start()
    Resources("2MB", tmp_path).entry(kernel, X, None, "float64")
    other = Resources("2MB", tmp_path).entry(kernel, rows, None, "float64")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert_near(np.load(entry.path), kernel(X), 1e-14)
    assert_near(np.load(other.path), kernel(rows), 1e-14)


@pytest.mark.parametrize(
    ("settings", "dtype"), [({}, "float32"), ({"tol": 1e-6}, "float64"), ({"ridge": 1e-6}, "float64")]
)
def test_a_fit_that_float32_cannot_serve_caches_in_float64(settings, dtype, X, tmp_path):
    model = wk.KernelRidgeRegressor(kernels.RBF(2.0), **{"ridge": 0.01} | settings, cache=tmp_path)
    assert model.fit(X[:200].astype(np.float32), X[:200, 0]).report_.dtype == dtype


def test_another_entrys_files_are_not_trusted(X, tmp_path):
    first, second = (Resources(cache=tmp_path).entry(k, X, None, "float64") for k in (kernels.NTK(), kernels.NNGP()))
    shutil.copytree(first.folder, second.folder, dirs_exist_ok=True)
    assert_near(kernels.NNGP()(X, cache=tmp_path), kernels.NNGP()(X), 1e-14)


@pytest.mark.parametrize(
    "kernel",
    [kernels.Stochastic(), kernels.myrtle5("ntk"), 2 * kernels.Matern([1.0] * 64)],
    ids=["dense", "myrtle", "matern"],
)
def test_a_stored_cache_is_still_found_and_still_right(kernel, tmp_path):
    """If the values no longer agree because a kernel was corrected, raise `gram.cache.VERSION`."""
    X = (np.arange(5 * 64).reshape(5, 8, 8, 1) ** 2 % 17 - 8) / 32
    entry = Resources(cache=shutil.copytree(DATA / "cache-1", tmp_path / "cache")).entry(kernel, X, None, "float64")
    assert entry.tiles_reused == entry.tiles
    assert_near(np.load(entry.path), kernel(X), 1e-9)


MODELS = {
    "ridge": lambda k: wk.KernelRidgeClassifier(k),
    "iterative": lambda k: wk.KernelRidgeClassifier(k, 0.01, "iterative", memory_limit="2MB"),
    "logistic": lambda k: wk.KernelLogisticClassifier(k),
    "passive-aggressive": lambda k: wk.PassiveAggressiveClassifier(k),
    "gp": lambda k: wk.GPRegressor(k, 0.1, optimize=False),
    "iterative gp": lambda k: wk.GPRegressor(k, 0.1, optimize=False, solver="iterative"),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "ridge", "passive-aggressive", "gp"))
def test_every_model_reads_the_gram_matrix_from_the_cache(name, X, tmp_path):
    y, scores = (X[:, 0] * X[:, 1] > 0).astype(int), "predict" if "gp" in name else "decision_function"
    expected = getattr(MODELS[name](Counted.reset()).fit(X, y), scores)(X[:20])
    Counted.reset()(X, cache=tmp_path)
    model = MODELS[name](Counted.reset()).set_params(cache=tmp_path).fit(X, y)
    assert computed() == 0 or name == "iterative gp"  # its variances need the kernel anew
    assert len(list(tmp_path.iterdir())) == 1
    assert_near(getattr(model, scores)(X[:20]), expected, 1e-5)


def test_a_low_rank_fit_resumes(X, tmp_path):
    model = wk.KernelRidgeRegressor(Counted.reset(), solver="low-rank", n_landmarks=100, cache=tmp_path)
    first = model.fit(X, X[:, 0]).dual_coef_
    Counted.reset()
    assert np.array_equal(model.fit(X, X[:, 0]).dual_coef_, first)
    assert computed() == 0


def test_refusals(X, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for cache, message in (tmp_path / "file", "is a file"), (True, "path of a folder"), ("", "path of a folder"):
        with pytest.raises(InputError, match=message):
            kernels.RBF()(X, cache=cache)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 10**6}))
    with pytest.raises(InputError, match=r"needs another 3.92 MB .* has 1 MB free"):
        kernels.RBF()(X, cache=tmp_path)


@pytest.fixture
def images(rng, run):
    pixels, labels = rng.integers(0, 256, (130, 8, 8, 1), np.uint8), rng.integers(0, 3, 130)
    np.savez("images.npz", x_train=pixels[:100], y_train=labels[:100], x_test=pixels[100:], y_test=labels[100:])
    return pixels


def test_gram_writes_both_matrices_and_leaves_nothing_else(images, run):
    result = run("gram", "images.npz", "--kernel", "myrtle5", "--out", "K.npy", "--test-out", "T.npy", "--json")
    assert (result["n_train"], result["n_test"], result["dtype"], result["scaling"]) == (100, 30, "float32", "unit")
    expected = kernels.myrtle5()(*[wk.InputScaler("unit", 8).fit_transform(rows) for rows in (images, images[:100])])
    assert_near(np.concatenate([np.load("K.npy"), np.load("T.npy")]), expected, 1e-6)
    assert sorted(path.name for path in Path().iterdir()) == ["K.npy", "T.npy", "images.npz"]
    run("gram", "images.npz", "--kernel", "polynomial", "--out", "K.npy", "--scale", "none")
    assert np.array_equal(np.load("K.npy"), kernels.Polynomial()(images[:100]))


def test_fit_and_gram_share_a_cache(images, run):
    shared = "images.npz", "--kernel", "myrtle5", "--cache", "tiles", "--json"
    cached = run("fit", *shared, "--out", "model.wk")
    result = run("gram", *shared, "--out", "K.npy", "--test-out", "T.npy")
    assert result["tiles_reused"] == result["tiles"]
    assert cached["test_error"] == run("fit", *shared[:3], "--json")["test_error"]
    assert wk.load("model.wk")[-1].cache is None


def test_gram_of_a_table(run):
    Path("table.csv").write_text("id,a,b,y\n1,0,5,1\n2,1,3,0\n3,2,4,\n")
    run("gram", "table.csv", "--kernel", "rbf", "--out", "K.npy", "--target", "y", "--ignore", "id")
    table = {"a": [0, 1, 2], "b": [5, 3, 4], "y": ["u", "v", "u"]}
    features = wk.TableModel("y", model="ridge").fit(table).transform(table)
    assert_near(np.load("K.npy"), kernels.RBF()(features), 1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "images.npz"], "would overwrite"),
        (["--out", "K.npy", "--kernel", ""], "--kernel is empty"),
        (["--out", "K.npy", "--test-out", "K.npy"], "the same file"),
        (["--out", "absent/K.npy"], "folder does not exist"),
        (["--out", "K.npy", "--cache", "images.npz"], "is a file"),
        (["--out", "K.npy", "--workers", "1", "--device", "cuda"], "only one of"),
    ],
)
def test_gram_refusals(arguments, message, images, run):
    assert message in run("gram", "images.npz", "--kernel", "nngp", *arguments, status=2)
    assert [path.name for path in Path().iterdir()] == ["images.npz"]


@pytest.mark.slow
def test_gram_survives_a_kill(rng, run):
    np.savez("images.npz", x=rng.standard_normal((500, 12, 12, 1), np.float32))
    arguments = ["gram", "images.npz", "--kernel", "myrtle5", "--out"]
    run(*arguments, "whole.npy")
    with subprocess.Popen([sys.executable, "-m", "widekern", *arguments, "K.npy"]) as process:
        while process.poll() is None and not any(p.stat().st_size for p in Path().glob("K.npy.tiles/*/checksums-*")):
            time.sleep(0.005)
        process.kill()
    assert not Path("K.npy").exists()
    result = run(*arguments, "K.npy", "--json")
    assert 0 < result["tiles_reused"] < result["tiles"]
    assert Path("K.npy").read_bytes() == Path("whole.npy").read_bytes()
