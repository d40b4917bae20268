"""From a table to predictions, by the command line and from Python."""

import csv
import io
import signal
import subprocess
import sys
import time
import tracemalloc
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import widekern as wk
from helpers import DATA, assert_near
from widekern import InputError, analysis, plots
from widekern.io import tables as reader
from widekern.models.choice import fitting


def make_frame(n=60):
    rng = np.random.default_rng(0)
    size, town = rng.uniform(1, 9, n).round(2), rng.choice(["Köln", "Nice, sud", "Oslo"], n)
    days = rng.integers(0, 600, n)
    price = (1000 + 90 * size + 200 * (town == "Oslo") + 0.2 * days + 10 * rng.standard_normal(n)).round(1)
    return pd.DataFrame(
        {"size": size, "town": town, "sold": [date(2020, 1, 1) + timedelta(int(d)) for d in days], "price": price}
    )


FRAME = make_frame()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
FAST = "--kernel", "rbf", "--json"


def predictions(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def fit(run, tmp_path):
    def fit(text, *options, target="price", status=0):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("fit", "table.csv", "--target", target, "--out", "model.wk", *FAST, *options, status=status)

    return fit


def dated(form):
    return FRAME.assign(sold=[day.strftime(form) for day in FRAME.sold]).to_csv(index=False)


@pytest.fixture(scope="module")
def expected():
    return wk.TableModel("price", kernel=wk.kernels.RBF()).fit(FRAME).predict(FRAME, return_std=True)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, []),
        (FRAME.to_csv(index=False, sep="\t"), []),
        (FRAME.to_csv(index=False, sep=";", decimal=","), []),
        (FRAME.assign(price=FRAME.price.map("${:,.1f}".format)).to_csv(index=False), []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        ("Sales report\n\n" + CLEAN.replace("\n", "\n\n,,,\n", 9), []),
        ("Sales report,,,\n,,,\n" + CLEAN, ["--skip-rows", 2]),
        (
            CLEAN.replace("size,town,sold,price", " Size ,TOWN,sold, Price")
            .replace("Oslo", " OSLO", 3)
            .replace("ö", "o\u0308", 2),
            [],
        ),
        *((dated(form), []) for form in ("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y%m%d", "%d %b %Y", "%B %d, %Y")),
    ],
    ids=range(16),
)
def test_files_as_people_save_them(fit, run, expected, text, options):
    result = fit(text, *options, "--holdout", 0)
    assert (result["task"], result["n_train"], result["n_dropped"]) == ("regression", 60, 0)
    assert_near(predictions(run("predict", "model.wk", "table.csv", *options)).to_numpy().T, expected, 1e-9)


def test_parquet_polars_and_dictionaries_agree(run, expected, tmp_path):
    frame = pl.DataFrame(FRAME.to_dict("list"))
    frame.write_parquet(tmp_path / "odd [name].parquet")
    run("fit", "odd [name].parquet", "--target", "price", "--out", "model.wk", *FAST)
    assert_near(predictions(run("predict", "model.wk", "odd [name].parquet")).to_numpy().T, expected, 1e-9)
    for table in frame, FRAME.to_dict("list"), FRAME.assign(sold=pd.to_datetime(FRAME.sold))[FRAME.columns[::-1]]:
        assert_near(wk.load("model.wk").predict(table, return_std=True), expected, 1e-9)
    with pytest.raises(ValueError, match="feature names"):
        wk.KernelRidgeRegressor().fit(frame[["size", "price"]], FRAME.price).predict(frame[["price", "size"]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.encode("cp1252"), [], "--encoding cp1252"),
        (CLEAN.encode("utf-16"), [], "--encoding"),
        ("Sales report,,,\n" + CLEAN, [], "--skip-rows"),
        (CLEAN + "1,2\n", [], "--delimiter"),
        (CLEAN + "large,Oslo,2020-01-01,5\n", [], "'large', in row 61 of column 'size', is not a finite number"),
        (CLEAN + "1,Oslo,2020-01-01,sold\n", [], "--missing"),
        (CLEAN + "inf,Oslo,2020-01-01,5\n", [], "not a finite number"),
        (CLEAN + "1,Oslo,2020-02-31,5\n", [], "is not a date"),
        ("sold,price\n01/02/2020,1.5\n03/04/2020,2\n05/06/2020,3\n", [], "--date-format %d/%m/%Y"),
        ("size;price\n1;1,250\n2;2,500\n3;3,125\n", [], "--decimal"),
        (CLEAN.replace("price", "prices"), [], "Did you mean 'prices'"),
        (CLEAN, ["--ignore", "tonw"], "Did you mean 'town'"),
        (CLEAN, ["--ignore", "size,town", "--ignore", "sold"], "no input column"),
        (CLEAN + "0,Oslo,2020-01-01,5\n", ["--log", "size"], "log scale"),
        (CLEAN, ["--model", "logistic"], "classifies"),
        (CLEAN, ["--plot", "figure.txt"], ".png"),
        ("size,price,price\n1,2.5,2.5\n2,3,3\n3,5,5\n", [], "a copy of the target"),
        (CLEAN.replace("\n", "\r\n", 5), [], "line ends"),
        ("size,price\n", [], "no rows"),
        ("", [], "table.csv"),
        (",".join(map(str, range(2001))) + "\n" + "1," * 2000 + "1\n", [], "limit is 2,000"),
    ],
    ids=range(21),
)
def test_what_is_wrong_or_ambiguous_is_named(fit, text, options, message, tmp_path):
    error = fit(text, *options, status=2)
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "model.wk").exists()


def test_flags_settle_ambiguity(fit):
    text = "sold;size;price\n" + "".join(f"0{k}/02/2020;{'tbd' if k == 1 else k};{k},250\n" for k in range(1, 9))
    result = fit(text, "--decimal", ",", "--date-format", "%d/%m/%Y", "--missing", "TBD")
    assert result["inputs"] == ["sold (date)", "size (number)"]
    assert wk.load("model.wk").predict({"sold": ["05/02/2020"], "size": [5]}) == pytest.approx(5.25, abs=0.05)


def test_the_score_is_for_unseen_rows_beside_a_baseline(fit):
    frame = make_frame(150)
    frame.loc[:4, "price"], frame.loc[5:7, "size"] = None, None
    result = fit(frame.to_csv(index=False))
    assert (result["n_train"], result["n_dropped"], result["n_test"]) == (145, 5, 29)
    assert 7 < result["test_rmse"] < result["baseline_rmse"] / 3
    assert result["coverage_95"] > 0.85
    copy, train, test = analysis.hold_out(wk.load("model.wk"), frame)
    assert (copy.n_rows_, len(set(train["price"]) | set(test["price"]))) == (116, frame.price.nunique())


@pytest.mark.parametrize(("name", "values", "message"), [
    ("price_err", FRAME.price / 100, "looks like an error"),
    ("houseId", np.arange(60) * 3, "looks like an identifier"),
    ("n", np.arange(60), "looks like an identifier"),
    ("owner", [f"p{k}" for k in range(60)], "left out"),
])  # fmt: skip
def test_columns_that_leak(name, values, message):
    with pytest.warns(UserWarning, match=f"{name}.*{message}"):
        wk.TableModel("price", kernel=wk.kernels.RBF()).fit(FRAME.assign(**{name: values}))


def test_error_columns_reach_the_gaussian_process(fit):
    frame = FRAME.assign(stat=10.0, sys_1=FRAME["size"], sys_2=0.03 * FRAME.price, sys_3=0.01 * FRAME.price)
    fit(
        frame.to_csv(index=False),
        "--error",
        "stat",
        "--additive",
        "sys_1",
        "--multiplicative",
        "sys_[23]",
        "--log",
        "size",
    )
    data = wk.load("model.wk").model_.observations_
    assert_near(np.column_stack([data.y_std, data.systematics]), frame[["stat", "sys_1"]], 1e-12)
    assert_near(data.relative_systematics, [[0.03, 0.01]] * 60, 1e-12)


def test_a_target_on_a_log_scale(rng):
    x = rng.uniform(0, 10, 400)
    table = pd.DataFrame({"x": x, "y": np.exp(x + 0.1 * rng.standard_normal(400))})
    model = wk.TableModel("y", log=["y"]).fit(table[:100])
    assert np.ravel(model.predict({"x": [5]}, return_std=True)) == pytest.approx(
        np.exp(5) * np.array([1, 0.1]), rel=0.2
    )
    assert analysis.score_table(model, table[:100], table[100:])["coverage_95"] == pytest.approx(0.95, abs=0.05)


@pytest.mark.parametrize("model", ["auto", "logistic", "ridge"])
def test_classes_kept_columns_and_new_categories(fit, run, model, tmp_path):
    frame = FRAME.assign(price=np.where(FRAME["size"] > 5, "=High", "low"))
    frame.loc[frame.index[frame.price == "low"][-1], "price"] = " LOW"
    result = fit(frame.to_csv(index=False), "--model", model)
    assert result["classes"] == ["=High", "low"]
    assert result["test_error"] <= 0.25
    (tmp_path / "new.csv").write_text("Sold,ref,SIZE,town\n2020-05-05,007,8.5,Rome\n,@cmd,1.5,\n")
    header, *rows = csv.reader(io.StringIO(run("predict", "model.wk", "new.csv", "--keep", "ref")))
    assert header[2:] == ([] if model == "ridge" else ["probability_=High", "probability_low"])
    assert [row[:2] for row in rows] == [["007", "'=High"], ["'@cmd", "low"]]


def test_large_tables_fit_hyperparameters_on_a_sample(monkeypatch):
    monkeypatch.setattr(fitting, "SEARCH_ROWS", 150)
    frame = make_frame(400)
    for settings, learner in (
        (None, wk.GPRegressor),
        ({"solver": "iterative"}, wk.GPRegressor),
        ({"tol": 1e-5}, wk.KernelRidgeRegressor),
    ):
        model = wk.TableModel("price", settings=settings).fit(frame[:300])
        assert (type(model.model_), len(model.model_.X_train_)) == (learner, 300)
        assert model.model_.report_.search_rows == 150
        scores = analysis.score_table(model, frame[:300], frame[300:])
        assert scores["test_rmse"] < 14
        assert scores["coverage_95"] > 0.85


def test_prediction_streams_in_order_and_a_late_fault_loses_nothing(fit, run, monkeypatch, tmp_path):
    fit(CLEAN, "--holdout", 0)
    monkeypatch.setattr(reader, "_CELLS_AT_A_TIME", 800)
    peaks = []
    for copies in 10, 100:
        (tmp_path / "long.csv").write_text(CLEAN + CLEAN.partition("\n")[2] * copies, encoding="utf-8")
        tracemalloc.start()
        run("predict", "model.wk", "long.csv", "--out", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    written = (tmp_path / "out.csv").read_text()
    assert_near(predictions(written).prediction, np.tile(wk.load("model.wk").predict(FRAME), 101), 1e-9)
    with (tmp_path / "long.csv").open("a") as file:
        file.write("big,Oslo,2020-01-01,5\n")
    assert "row 6,061" in run("predict", "model.wk", "long.csv", "--out", "out.csv", status=2)
    assert (tmp_path / "out.csv").read_text() == written


@pytest.mark.parametrize(
    ("target", "kinds"), [("price", "fit predicted calibration relevance"), ("town", "confusion calibration relevance")]
)
def test_pictures(fit, target, kinds, tmp_path):
    fit(CLEAN, "--plot", "picture.png", target=target)
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
    model = wk.load("model.wk")
    axes = {kind: plots.table(model, FRAME, kind).axes[0] for kind in kinds.split()}
    assert axes["relevance"].get_yticklabels()[-1].get_text() in ("size", "price")
    if target == "town":
        assert list(axes["confusion"].images[0].get_array().sum(axis=1)) == list(FRAME.town.value_counts().sort_index())
    with pytest.raises(InputError, match="does not suit"):
        plots.table(model, FRAME, "confusion" if target == "price" else "fit")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("target", ["y", "sign"])
def test_compare(run, target, rng):
    x = np.linspace(0, 12, 50)
    pd.DataFrame(
        {"x": x, target: np.sin(x) + 0.1 * rng.standard_normal(50) if target == "y" else np.sin(x) > 0}
    ).to_csv("t.csv", index=False)
    models = run("compare", "t.csv", "--target", target, "--kernel", "polynomial", "--kernel", "matern", "--json")[
        "models"
    ]
    assert [(model["kernel"], round(model["probability"])) for model in models] == [("matern", 1), ("polynomial", 0)]


def test_format_1_still_loads():
    model = wk.load(DATA / "format-1-table.wk")
    assert analysis.score_table(model, FRAME, FRAME)["test_rmse"] < 12
    assert [column.kind for column in model.columns_] == ["number", "category", "date"]


def test_ctrl_c_ends_a_fit_and_leaves_the_old_model(tmp_path, rng):
    np.savez(tmp_path / "data.npz", x=rng.standard_normal((5000, 3)), y=rng.standard_normal(5000))
    (tmp_path / "model.wk").write_text("earlier")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from widekern.solvers import leave_one_out as module; from widekern.cli.app import main\n"
        "eigh = module.eigh; module.eigh = lambda *a, **k: (print('started', flush=True), eigh(*a, **k))[1]; main()"
    )
    command = [sys.executable, "-c", code, "fit", "data.npz", "--out", "model.wk"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT  # by the signal itself, without waiting for LAPACK to return
    assert {path.name for path in tmp_path.iterdir()} == {"data.npz", "model.wk"}
    assert (tmp_path / "model.wk").read_text() == "earlier"


def test_plus_and_minus_are_classes():
    model = wk.TableModel("sign", model="ridge").fit({"x": range(8), "sign": ["-"] * 4 + ["+"] * 3 + ["?"]})
    assert (list(model.classes_), model.n_dropped_) == (["+", "-"], 1)
