"""The command line, as a user runs it."""

import csv
import gzip
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

import widekern as wk
from helpers import assert_near, write_idx
from widekern.cli import console
from widekern.cli.flags import with_flags
from widekern.cli.kernel_spec import kernel_from
from widekern.cli.options import LOGISTIC_SOLVERS
from widekern.models import logistic
from widekern.solvers import solver_names

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:400].astype(np.uint8), DIGITS.target[:400]
SPLITS = {"x_train": IMAGES[:300], "y_train": LABELS[:300], "x_test": IMAGES[300:], "y_test": LABELS[300:]}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "digits").mkdir()
    names = (
        "train-images-idx3-ubyte.gz",
        "train-labels.idx1-ubyte",
        "T10K-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte.gz",
    )
    for name, array in zip(names, SPLITS.values(), strict=True):
        write_idx(path / name, array)
    return path


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "widekern", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--kernel" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "numba", "sklearn"}


def test_help_names_every_solver(run):
    text = "".join(run("fit", "--help").split())
    assert all(name in text for name in (*solver_names(), *logistic.SOLVERS))
    assert LOGISTIC_SOLVERS == logistic.SOLVERS  # the help has its own copy, so that it need not import the models


@pytest.mark.slow
def test_arrays_load_no_reader_of_tables(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(9.0), y=np.arange(9.0) / 2)
    for arguments in "fit data.npz --out model.wk", "predict model.wk data.npz", "gram data.npz --kernel rbf --out K":
        command = [sys.executable, "-X", "importtime", "-m", "widekern", *arguments.split()]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"duckdb", "clevercsv", "python_calamine"}


def test_demo(run):
    assert run("demo", "--json")["test_error"] < 0.025


def test_fit_info_predict(run, folder):
    result = run("fit", folder, "--kernel", "stochastic:alpha=5,depth=3", "--out", "model.wk", "--json")
    assert (result["n_train"], result["scaling"], result["report"]["converged"]) == (300, "unit", True)
    assert result["test_error"] < 0.15
    assert run("info", "model.wk", "--json").items() <= result.items()
    assert "Stochastic(alpha=5, depth=3)" in run("info", "model.wk")
    header, *rows = run("predict", "model.wk", folder).split()
    assert header == "prediction"
    assert np.mean(np.array(rows, int) != LABELS[300:]) == result["test_error"]


def test_forms_of_the_same_data_agree(run, folder):
    np.savez("plain.npz", **SPLITS)
    np.savez_compressed(
        "odd.npz", **{key.title(): np.asfortranarray(a.reshape(len(a), -1)) for key, a in SPLITS.items()}
    )
    np.savez("train.npz", X=IMAGES[:300] / 16, y=LABELS[:300].astype(float))
    np.savez("test.npz", x=IMAGES[300:].reshape(100, 64) / 16, y=LABELS[300:])
    sources = [folder], ["plain.npz"], ["odd.npz"], ["train.npz", "--test", "test.npz"]
    results = [run("fit", *source, "--kernel", "stochastic", "--scale", "unit", "--json") for source in sources]
    assert len({result["test_error"] for result in results}) == 1


@pytest.mark.parametrize("kernel", ["NNGP(activation='erf')", "ntk", "rbf:length_scale=[1,2]", "stochastic", "k.toml"])
def test_regression_in_any_units(run, kernel, rng, tmp_path):
    (tmp_path / "k.toml").write_text('\ufeffkernel = "Matern"\r\nnu = 1.5\r\n', encoding="utf-8")
    X = rng.uniform(-2, 2, (300, 2))
    Y = 1e4 + np.column_stack([np.sin(X[:, 0]), X[:, 1]])
    X = X * [1e6, 1e-6] + 50
    np.savez("data.npz", x_train=X[:250], y_train=Y[:250], x_test=X[250:], y_test=Y[250:])
    assert run("fit", "data.npz", "--kernel", kernel, "--out", "model.wk", "--json")["test_rmse"] < 0.05
    run("predict", "model.wk", "data.npz", "--out", "out.csv")
    assert_near(np.loadtxt("out.csv", delimiter=",", skiprows=1), wk.load("model.wk").predict(X[250:]), 1e-15)


def test_labels_stay_text_in_a_spreadsheet(run):
    np.savez(
        "data.npz", x=np.arange(4.0).repeat(3), y=np.char.encode(np.repeat(["=1+1", "a,b", "-3", "é"], 3), "utf-8")
    )
    run("fit", "data.npz", "--ridge", "1e-6", "--out", "model.wk")
    run("predict", "model.wk", "data.npz", "--out", "out.csv")
    with open("out.csv", encoding="utf-8") as file:
        assert list(csv.reader(file))[1::3] == [["'=1+1"], ["a,b"], ["-3"], ["é"]]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x_train": np.where(IMAGES[:300] == 16, np.nan, 0)}, [], "x_train in data.npz contains NaN"),
        ({"y_test": np.full(100, np.inf)}, [], "y_test in data.npz contains infinity"),
        ({"x_train": IMAGES[:0]}, [], "is empty"),
        ({"y_train": LABELS[:7]}, [], "300 train examples, but targets of shape (7,)"),
        ({"x_test": IMAGES[300:, :7]}, [], "these have shape (7, 8)"),
        ({"y_test": LABELS[300:].astype(str)}, [], "test targets differ"),
        ({"y_test": LABELS[300:] + 0.5}, [], "test targets are fractions"),
        ({"y_train": np.repeat([b"\xe9", b"a"], 150)}, [], "not UTF-8"),
        ({"y_train": np.ones(300, int)}, [], "only one class"),
        ({"y_train": LABELS[:300].astype(object)}, [], "pickled"),
        ({}, ["--kernel", "magic"], "no kernel named 'magic'"),
        ({}, ["--kernel", "nngp:dept=2"], "no parameter 'dept'"),
        ({}, ["--kernel", "nngp:depth"], "cannot understand"),
        ({}, ["--kernel", "missing.toml"], "missing.toml"),
        ({}, ["--memory-limit", "1kB"], "bytes"),
        ({}, ["--ridge", "-1"], "ridge"),
        ({}, ["--solver", "magic"], "choose from auto, cholesky"),
        ({}, ["--solver", "Cholesky", "--n-landmarks", "9"], "--n-landmarks is for --solver low-rank, not cholesky"),
        ({}, ["--no-header"], "--no-header is for tables"),
        ({}, ["--test", "nowhere"], "does not exist"),
        ({}, ["--out", "data.npz"], "overwrite"),
        ({}, ["--out", "no/folder.wk"], "folder does not exist"),
    ],
)
def test_a_mistake_gives_one_message_and_loses_nothing(run, arrays, options, message, tmp_path):
    np.savez("data.npz", **SPLITS | arrays)
    (tmp_path / "model.wk").write_text("earlier")
    error = run("fit", "data.npz", "--out", "model.wk", *options, status=2)
    assert message in error
    assert error.count("\n") == 1
    assert (tmp_path / "model.wk").read_text() == "earlier"


def test_truncated_files(run, folder, tmp_path):
    np.savez("data.npz", **SPLITS)
    run("fit", folder, "--out", "model.wk")
    packed = folder / "train-images-idx3-ubyte.gz"
    for path, command in [
        (tmp_path / "data.npz", ["fit", "data.npz"]),
        (tmp_path / "model.wk", ["info", "model.wk"]),
        (folder / "train-labels.idx1-ubyte", ["fit", folder]),
        (packed, ["fit", folder]),
    ]:
        path.write_bytes(path.read_bytes()[:200])
        error = run(*command, status=2)
        assert "truncated" in error
        assert path.name in error
    packed.write_bytes(gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12))
    assert "memory limit" in run("fit", folder, status=2)


def test_progress_in_a_log_gives_the_time_remaining(capsys, monkeypatch):
    clock = iter([0, 1, 30])
    monkeypatch.setattr(console.time, "monotonic", lambda: next(clock))
    with console.progress_bar("Solving") as update:
        update(0.1)
        update(0.25)
    assert capsys.readouterr().err == "Solving: 25%, about 90 s remaining\n"


def test_a_kernel_file_takes_every_built_in_layer_and_no_base_class(tmp_path):
    path = tmp_path / "net.toml"
    kinds = "Conv", "Exp", "GaussianPool", "Flatten", "Dense"
    path.write_text("".join(f'[[layers]]\ntype = "{kind}"\n' for kind in kinds))
    assert list(kernel_from(str(path)).layers[1:3]) == [wk.layers.Exp(), wk.layers.GaussianPool((2, 2))]
    path.write_text('layers = [{ type = "Layer" }]')
    with pytest.raises(wk.InputError, match="no layer named 'layer'"):
        kernel_from(str(path))


@pytest.mark.slow
def test_a_network_from_a_toml_file(run, folder, tmp_path):
    (tmp_path / "net.toml").write_text(
        """kind = "ntk"
        layers = [
            { type = "Conv", size = 3 },
            { type = "residual", layers = [{ type = "Relu" }, { type = "Conv", weight_variance = 2 }] },
            { type = "Relu" }, { type = "AvgPool" }, { type = "Flatten" }, { type = "Dense" },
        ]"""
    )
    result = run("fit", folder, "--kernel", "net.toml", "--scale", "zca", "--out", "model.wk", "--json")
    assert result["test_error"] < 0.15
    assert wk.load("model.wk")[-1].kernel_.layers[0] == wk.layers.Conv((3, 3))
    assert run("fit", folder, "--kernel", "convnet", "--json")["scaling"] == "max"
    (tmp_path / "net.toml").write_text('layers = [{ type = "Dense" }, { type = "Conv", colour = 3 }]')
    assert "layers[1]: the conv layer has no parameter 'colour'" in run("fit", folder, "--kernel", "net.toml", status=2)


@pytest.mark.parametrize(
    ("model", "kernel"),
    [("logistic", "stochastic"), ("passive-aggressive", "bochner:covariance=ornstein-uhlenbeck,length_scale=0.3")],
)
def test_the_papers_learners(run, folder, model, kernel):
    result = run("fit", folder, "--model", model, "--kernel", kernel, "--out", "model.wk", "--json")
    assert (result["n_train"], result["report"]["converged"]) == (300, True)
    assert result["test_error"] < 0.25
    header = run("predict", "model.wk", folder).split()[0]
    assert header.count("probability_") == (10 if model == "logistic" else 0)
    assert "--ridge does not apply" in run("fit", folder, "--model", model, "--ridge", 1, status=2)


@pytest.mark.parametrize(
    ("library", "shown"),
    [
        ("See `date_format` and `random_state`.", "See --date-format and --seed."),
        ('Pass `task="regression"` or `holdout=0`', "Pass --task regression or --holdout 0"),
        ("`date_format='%d %b %Y'`", "--date-format '%d %b %Y'"),
        ("`missing=[-200, 'tbd']`", "--missing -200 --missing tbd"),
        ("`return_std=True` has no flag", "`return_std=True` has no flag"),
    ],
)
def test_arguments_in_messages_become_flags(library, shown):
    assert with_flags(library) == shown
