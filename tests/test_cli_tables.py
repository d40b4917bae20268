"""From a table's file to predictions, by the command line."""

import csv
import io
import tracemalloc
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import widekern as wk
from helpers import assert_near
from widekern.io.tables import files


def make_frame(n=40):
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 9, n).round(2)
    town = rng.choice(["Köln", "Nice, sud", "Oslo"], n)
    days = rng.integers(0, 600, n)
    price = (1000 + 90 * size + 200 * (town == "Oslo") + 0.2 * days + 10 * rng.standard_normal(n)).round(1)
    sold = [date(2020, 1, 1) + timedelta(int(day)) for day in days]
    return pd.DataFrame({"size": size, "town": town, "sold": sold, "price": price})


FRAME = make_frame()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


def predictions(text):
    return pd.read_csv(io.StringIO(text))


def dated(form):
    return FRAME.assign(sold=[day.strftime(form) for day in FRAME.sold]).to_csv(index=False)


def as_workbook():
    book = openpyxl.Workbook()
    book.active.append(["price", "of something else"])
    sheet = book.create_sheet("Houses")
    for row in [["Sales"], list(FRAME), *FRAME.to_numpy().tolist()]:
        sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def as_parquet():
    pl.DataFrame(FRAME.to_dict("list")).write_parquet(stream := io.BytesIO())
    return stream.getvalue()


def as_arff():
    kinds = {"size": "real", "town": "string", "sold": "date yyyy-MM-dd", "price": "real"}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    return f"@relation houses\n{header}@data\n" + CLEAN.partition("\n")[2]


@pytest.fixture
def fit(run):
    def fit(text, *options, target="price", file="table.csv", holdout=0, **outcome):
        Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
        usual = "--target", target, "--out", "model.wk", "--kernel", "rbf", "--holdout", holdout, "--json"
        return run("fit", file, *usual, *options, **outcome)

    return fit


@pytest.fixture(scope="module")
def expected():
    return wk.TableModel("price", kernel=wk.kernels.RBF()).fit(FRAME).predict(FRAME, return_std=True)


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("t.csv", FRAME.to_csv(index=False, sep=";", decimal=","), []),
        ("t.csv", FRAME.assign(price=FRAME.price.map("${:,.1f}".format)).to_csv(index=False), []),
        ("t.csv", CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        ("t.csv", FRAME.to_csv(index=False, sep="~").encode("utf-16"), ["--encoding", "utf-16", "--delimiter", "~"]),
        ("t.csv", "1,2,3,4\n5,6,7,8\n" + CLEAN, ["--skip-rows", 2]),
        ("t.csv", CLEAN.replace("size,town,sold,price", " Size ,TOWN,sold, Price").replace("ö", "o\u0308", 2), []),
        ("t.csv", dated("%m/%d/%Y"), []),
        ("t.XLSX", as_workbook(), ["--sheet", "houses"]),
        ("t.parquet", as_parquet(), []),
        ("t.arff", as_arff(), []),
    ],
    ids=range(10),
)
def test_predict_reads_the_training_file_and_a_clean_one_without_flags(fit, run, expected, file, text, options):
    result = fit(text, *options, file=file)
    assert (result["task"], result["n_train"], result["n_dropped"]) == ("regression", 40, 0)
    Path("clean.csv").write_text(CLEAN, encoding="utf-8")
    for name in file, "clean.csv":
        assert_near(predictions(run("predict", "model.wk", name)).to_numpy().T, expected, 1e-7)


def test_a_file_without_a_header(fit, run, expected):
    frame = FRAME[["size", "price", "town", "sold"]]
    text = frame.to_csv(index=False, header=False)
    assert "--no-header" in fit(text, target=2, status=2)
    assert fit(text, "--no-header", "--test", "table.csv", target=2)["n_test"] == 40
    frame.drop(columns="price").to_csv("new.csv", index=False, header=False)
    frame.set_axis(["1", "2", "3", "4"], axis=1).to_csv("named.csv", index=False)
    for arguments in ["table.csv"], ["new.csv"], ["named.csv", "--header"]:
        assert_near(predictions(run("predict", "model.wk", *arguments)).to_numpy().T, expected, 1e-7)


def test_lines_that_are_left_out_are_counted_and_explained(fit, run):
    text = "Sales,,,\n" + CLEAN + "Source: the town hall\n"
    assert fit(text)["n_skipped_lines"] == 2
    messages = run("predict", "model.wk", "table.csv", messages=True)
    assert "line 1 ('Sales') as a title" in messages
    assert "line 43 ('Source: the town hall') as a footer" in messages


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN + "1,2\n", [], "line 42"),
        (CLEAN + "large,Oslo,2020-01-01,5\n", [], "--missing"),
        (CLEAN.replace("sold", "size"), [], "two columns named 'size' (1 and 3)"),
        (CLEAN.replace("price", "prices"), [], "Did you mean 'prices'"),
        ("sold,price\n01/02/2020,1.5\n03/04/2020,2\n05/06/2020,3\n", [], "--date-format %d/%m/%Y"),
        ("size;price\n1;1,250\n2;2,500\n3;3,125\n", [], "--decimal ,"),
        (CLEAN, ["--sheet", "1"], "--sheet is for workbooks"),
        (CLEAN, ["--encoding", "klingon"], "--encoding klingon"),
        (CLEAN, ["--model", "logistic"], "--task"),
        (CLEAN, ["--plot", "figure.txt"], ".png"),
        ("", [], "table.csv"),
    ],
    ids=range(11),
)
def test_a_mistake_gives_one_message_with_flags(fit, text, options, message):
    error = fit(text, *options, status=2)
    assert message in error
    assert error.count("\n") == 1
    assert "`" not in error
    assert not Path("model.wk").exists()


def test_flags_settle_ambiguity_for_predict_too(fit, run):
    text = "sold;size;price\n" + "".join(f"0{k}/02/2020;{'tbd' if k == 1 else k};{k},250\n" for k in range(1, 9))
    result = fit(text, "--decimal", ",", "--date-format", "%d/%m/%Y", "--missing", "TBD")
    assert result["inputs"] == ["sold (date)", "size (number)"]
    Path("new.csv").write_text("sold;size\n05/02/2020;5\n")
    assert predictions(run("predict", "model.wk", "new.csv")).prediction[0] == pytest.approx(5.25, abs=0.05)


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_row_for_each_row_whatever_the_unused_columns_hold(fit, run, expected):
    fit(CLEAN)
    first, second = CLEAN.splitlines()[1:3]
    Path("new.csv").write_text(f"size,town,sold,price,n,n\n{first},1,x\n,,,,,\n{second},2,y\n", encoding="utf-8")
    table = predictions(run("predict", "model.wk", "new.csv"))
    assert_near(table.prediction[[0, 2]], expected[0][:2], 1e-7)
    assert table["std"][1] > table["std"][0]
    assert "two columns named 'n'" in run("predict", "model.wk", "new.csv", "--keep", "n", status=2)
    Path("new.csv").write_text(f"size,town,sold,size\n{first}\n", encoding="utf-8")
    assert "two columns named 'size'" in run("predict", "model.wk", "new.csv", status=2)


def test_error_columns_are_repeatable(fit):
    frame = FRAME.assign(**{"stat +": 3.0, "stat -": -3.0, "other": 4.0, "sys_1": FRAME["size"]})
    fit("#: name: T\n" + frame.to_csv(index=False), "--error", "stat *", "--error", "other", "--additive", "sys_1")
    data = wk.load("model.wk").model_.observations_
    assert_near(data.y_std, np.full(40, 5.0), 1e-12)
    assert_near(data.systematics, FRAME[["size"]], 1e-12)


def test_nominal_attributes_are_categories(fit):
    rows = "".join(f"{k % 3},{k * 7 % 10 / 4},{k % 3 % 2 + k * 7 % 10 / 8}\n" for k in range(20))
    text = "@relation r\n@attribute kind {0,1,2}\n@attribute x real\n@attribute price real\n@data\n" + rows
    assert fit(text, file="t.arff")["inputs"] == ["kind (category)", "x (number)"]


def test_the_summary_scores_unseen_rows_and_explains_itself(fit, run):
    frame = make_frame(80)
    frame.loc[:4, "price"] = None
    result = fit(frame.to_csv(index=False), "--plot", "picture.png", holdout=0.2)
    assert (result["n_train"], result["n_dropped"], result["n_test"]) == (75, 5, 15)
    assert 5 < result["test_rmse"] < result["baseline_rmse"] / 3
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
    text = run("info", "model.wk")
    assert "5 rows with no value in 'price'" in text
    assert "loo rmse" in text


@pytest.mark.filterwarnings("default::UserWarning")
@pytest.mark.parametrize("model", ["auto", "ridge"])
def test_classes_and_kept_columns_stay_text(fit, run, model):
    frame = FRAME.assign(price=np.where(FRAME["size"] > 5, "=High", "low"))
    assert fit(frame.to_csv(index=False), "--model", model)["classes"] == ["=High", "low"]
    Path("new.csv").write_text("Sold,ref,SIZE,town\n2020-05-05,007,8.5,Oslo\n,@cmd,1.5,\n")
    header, *rows = csv.reader(io.StringIO(run("predict", "model.wk", "new.csv", "--keep", "ref")))
    assert header[2:] == ([] if model == "ridge" else ["probability_=High", "probability_low"])
    assert [row[:2] for row in rows] == [["007", "'=High"], ["'@cmd", "low"]]


def test_output_survives_an_ascii_locale(fit, run, monkeypatch):
    fit(CLEAN, "--model", "ridge", target="town")
    for command, word in (["info", "model.wk"], rb"K\xf6ln"), (["predict", "model.wk", "table.csv"], "Köln".encode()):
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
            run(*command)
        assert word in stream.buffer.getvalue()


@pytest.mark.slow
def test_prediction_streams_in_order_and_a_late_fault_loses_nothing(fit, run, monkeypatch, expected):
    fit(CLEAN)
    monkeypatch.setattr(files, "_CELLS_AT_A_TIME", 800)
    monkeypatch.setattr("widekern.io.tables.text._HEAD_CHARACTERS", 5000)
    peaks = []
    for copies in 15, 150:
        Path("long.csv").write_text(CLEAN + CLEAN.partition("\n")[2] * copies, encoding="utf-8")
        tracemalloc.start()
        run("predict", "model.wk", "long.csv", "--out", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    written = Path("out.csv").read_text()
    assert_near(predictions(written).prediction, np.tile(expected[0], 151), 1e-7)
    with Path("long.csv").open("a") as file:
        file.write("big,Oslo,2020-01-01,5\n")
    assert "row 6,041" in run("predict", "model.wk", "long.csv", "--out", "out.csv", status=2)
    assert Path("out.csv").read_text() == written


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("target", ["y", pytest.param("sign", marks=pytest.mark.slow)])
def test_compare(run, target, rng):
    x = np.linspace(0, 12, 50)
    y = np.sin(x) + 0.1 * rng.standard_normal(50) if target == "y" else np.sin(x) > 0
    pd.DataFrame({"x": x, target: y}).to_csv("t.csv", index=False)
    result = run("compare", "t.csv", "--target", target, "--kernel", "polynomial", "--kernel", "matern", "--json")
    ranking = [(model["kernel"], round(model["probability"])) for model in result["models"]]
    assert ranking == [("matern", 1), ("polynomial", 0)]
