"""Tables in files, as people and programs save them."""

import bz2
import csv
import gzip
import io
import lzma
from datetime import date

import duckdb
import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widekern import InputError
from widekern.io.tables.dialect import Dialect, Expected
from widekern.io.tables.files import TableFile
from widekern.io.tables.remembered import open_like, saved_format

COLUMNS = {"size": ["1.5", "2", "3.25"], "town": ["Köln", "Nice, sud", "Oslo"], "price": ["10", "20.5", "30"]}
CLEAN = 'size,town,price\n1.5,Köln,10\n2,"Nice, sud",20.5\n3.25,Oslo,30\n'
ALIGNED = ' size town\tprice\n 1.5   Köln   10\n 2\t"Nice, sud"  20.5 # dear\n 3.25  Oslo   30\n'
ARFF = """% houses
@RELATION\thouses
@attribute 'floor area'\tINTEGER
@attribute rooms {1, 2,3}
@attribute owner string
@attribute sold date "yyyy-MM-dd"
@data
1.5,1,'Doë, J',2020-01-31
% a remark
?,3,x,?
"""


def as_lists(table):
    return {name: column.tolist() for name, column in table.items()}


@pytest.fixture
def opened(tmp_path):
    def opened(contents, names=("price",), file="table.csv", **dialect):
        (tmp_path / file).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return TableFile(tmp_path / file, Dialect(**dialect), Expected(names))

    return opened


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("names", [["price"], []], ids=["with a name", "without"])
@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        pytest.param(CLEAN, 0, id="clean"),
        pytest.param(CLEAN.replace(",", ";").replace("; sud", ", sud"), 0, id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t").replace("\t sud", ", sud"), 0, id="tabs"),
        pytest.param(CLEAN.replace(",", ", ").replace(",  sud", ", sud"), 0, id="spaces after commas"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), 0, id="Windows"),
        pytest.param(CLEAN.replace("\n", "\r"), 0, id="old Mac"),
        pytest.param(CLEAN.replace("\n", "\r\n", 2), 0, id="mixed line ends"),
        pytest.param(CLEAN.replace("\n", "\n   \n\n,,\n", 2), 0, id="blank lines"),
        pytest.param(CLEAN.replace("\n", ",\n"), 0, id="trailing separators"),
        pytest.param(CLEAN.replace("0\n", "0,\n"), 0, id="some trailing separators"),
        pytest.param("Sales, by price\n\n" + CLEAN, 1, id="title"),
        pytest.param("price\n" + CLEAN, 1, id="title that is a name"),
        pytest.param("Sales,,\nYear,2020,\n,,\n" + CLEAN + ",,\nSource: the town hall,,\n", 3, id="padded remarks"),
        pytest.param(CLEAN + "\n(3 rows)\nend\n", 2, id="footer"),
        pytest.param("\ufeff" + CLEAN.replace("3.25", "\ufeffsize,town,price\n3.25"), 1, id="joined on Windows"),
        pytest.param(CLEAN + "Total,,60.5\n", 1, id="total"),
        pytest.param(CLEAN.replace("price\n", "price\nm2,,EUR\n"), 1, id="units"),
        pytest.param(CLEAN.replace("price\n", "price\n-,,$\n"), 1, id="signs as units"),
        pytest.param(CLEAN.replace("10\n", "10\nsize,town,price\n"), 1, id="files joined"),
        pytest.param('# a "quote, and more\n' + CLEAN.replace("10\n", "10\n# 4,Rome,1\n# why\n"), 1, id="comments"),
        pytest.param("# " + CLEAN, 0, id="commented header"),
        pytest.param(CLEAN.replace("size,town,price", "# size town price"), 0, id="commented header with spaces"),
        pytest.param(ALIGNED, 0, id="aligned"),
        pytest.param("# Three fine houses\n#" + ALIGNED.replace("price\n", "price\n# ----\n"), 0, id="aligned comment"),
        pytest.param("The price of some houses\n" + ALIGNED + "-----\nSource: town hall\n", 3, id="aligned remarks"),
    ],
)
def test_ways_of_saving_give_the_same_table(opened, text, skipped, names):
    file = opened(text, names)
    assert as_lists(file.read()) == COLUMNS
    assert file.notes.n_skipped == skipped


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("x;price\n1,5;2,5\n3,5;4,5\n", {"x": ["1,5", "3,5"], "price": ["2,5", "4,5"]}),
        ("x, m;price\n1,5;2,5\n3,5;4,5\n", {"x, m": ["1,5", "3,5"], "price": ["2,5", "4,5"]}),
        ("x;price;;,,\n1;2;;\n3;4;;,\n", {"x": ["1", "3"], "price": ["2", "4"]}),
        ("x y price\n1  2\n3 4 5\n6 7 8\n", {"x": ["1", "3", "6"], "y": [None, "4", "7"], "price": ["2", "5", "8"]}),
        ('"x" "price"\n"a" 1 2\n"b" 3 4\n', {"column0": ["a", "b"], "x": ["1", "3"], "price": ["2", "4"]}),
        ("Mean price\nx price\n1 2\n3 4\n", {"x": ["1", "3"], "price": ["2", "4"]}),
        ("t (s)  price\n1 2\n3 4\n", {"t (s)": ["1", "3"], "price": ["2", "4"]}),
        ("# columns: v [m / s], price\n1 2\n3 4\n", {"v [m / s]": ["1", "3"], "price": ["2", "4"]}),
        ("% x price\n1 2\n3 4\n", {"x": ["1", "3"], "price": ["2", "4"]}),
        ("price,0.5,0.3\nlow,1,2\n", {"price": ["low"], "0.5": ["1"], "0.3": ["2"]}),
        ("price,x\nlow,1\nSource: me,\n", {"price": ["low"], "x": ["1"]}),
        ("# x, price\n1 2\n3 4\n", {"x": ["1", "3"], "price": ["2", "4"]}),
        (",price\n0,2\n1,4\n", {"column0": ["0", "1"], "price": ["2", "4"]}),
        ("T,t,price\n1,2,3\n", {"T": ["1"], "t": ["2"], "price": ["3"]}),
        ("#,price\n#12,3\n#N/A,4\n", {"#": ["#12", "#N/A"], "price": ["3", "4"]}),
        ("# of rooms,price\n1,3\n2,4\n", {"# of rooms": ["1", "2"], "price": ["3", "4"]}),
        ('price,note\n1,"a\n# b"\n2,5" nail\n', {"price": ["1", "2"], "note": ["a\n# b", '5" nail']}),
        ("price\n1,5\n2,5\n", {"price": ["1,5", "2,5"]}),
        ("k,price\nTotal,1\na,2\nTotal,3\n", {"k": ["Total", "a", "Total"], "price": ["1", "2", "3"]}),
    ],
)
def test_what_could_be_taken_for_something_else(opened, text, columns):
    assert as_lists(opened(text).read()) == columns


@pytest.mark.parametrize(
    ("contents", "names", "message"),
    [
        ("x,y\n" + "1,2\n" * 100 + "x,y,z\n" + "1,2,3\n" * 20, ["y"], r"line 102 \('x y z'\) has 3 cells"),
        ("x,y\n" + "1,2\n" * 9 + "x,y,z\n" + "1,2,3\n" * 20, ["z"], "line 2 .* looks like data.* --skip-rows 10"),
        ("x,y\n" + "1,2\n" * 300 + "1,2,3\n", ["y"], "line 302 .* has 3 cells, but the header on line 1 has 2"),
        ("town,y\nOslo,1\nRome,2\nNice, sud,3\n", ["y"], "line 4 .* has 3 cells"),
        ("x,y,z\n" + "1,2,3\n" * 9 + "town,z\n" + "Oslo,1\n" * 3, ["y"], "line 11 .* has 2 cells"),
        ("x,y\n1,5,2\n2,5,3\n", ["y"], "line 2 .* has 3 cells"),
        (CLEAN + "4,Nice, sud,5\n", ["price"], "line 5 .* has 4 cells"),
        (CLEAN + "4\n", ["price"], "line 5 .* has 1 cell,"),
        (CLEAN + "a remark\n4,Oslo,5\n", ["price"], "line 5 .* has 1 cell,"),
        ('y,note\n1,"a\nb"\n2,"c\n3,d\n', ["y"], "line 4 opens a quotation mark"),
        ("5,1.5,a\n3,2.5,b\n", ["3"], "line 1 .* looks like data.* --no-header"),
        ("1.5,2,3\n3,2.5,1\n", ["3"], "--no-header"),
        ("p,x\ne,x\np,b\n", ["1"], "--no-header"),
        (CLEAN.encode("cp1252"), [], "--encoding cp1252"),
        (CLEAN.encode("utf-16"), [], "--encoding utf-16"),
        ("x,y\n1,2\n".encode("utf-16-le"), [], "--encoding utf-16-le"),
        ("size,price\n", [], "no rows"),
        ("\n \n", [], "is empty"),
        (
            ",".join(f"c{k}" for k in range(20_000)) + ("\n" + "1," * 19_999 + "1") * 3,
            [],
            "20,000 columns, and the limit",
        ),
    ],
    ids=range(19),
)
def test_what_is_wrong_or_ambiguous_is_named(opened, contents, names, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        opened(contents, names).read()


@pytest.mark.parametrize(
    ("contents", "dialect", "columns"),
    [
        ("5,1.5\n3,2.5\n", {"header": False}, {"1": ["5", "3"], "2": ["1.5", "2.5"]}),
        ("A title\n# x y\n5 1 2\n3 2 1\n", {"header": False}, {"1": ["5", "3"], "2": ["1", "2"], "3": ["2", "1"]}),
        ("5,1.5\n3,2.5\n", {"header": True}, {"5": ["3"], "1.5": ["2.5"]}),
        ("x,y\n1,2\nx,y,z\n1,2,3\n", {"skip_rows": 2}, {"x": ["1"], "y": ["2"], "z": ["3"]}),
        ("x::y\n1::2\n", {"delimiter": "::"}, {"x": ["1"], "y": ["2"]}),
        ("x\ty\na b\t2\n", {"delimiter": "tab"}, {"x": ["a b"], "y": ["2"]}),
        ("x,a   y\n1,2  3\n", {"delimiter": " "}, {"x,a": ["1,2"], "y": ["3"]}),
        *((CLEAN.encode(name), {"encoding": name}, COLUMNS) for name in ("cp1252", "utf-16", "utf-16-le")),
    ],
    ids=range(10),
)
def test_the_flag_that_a_message_names_reads_the_file(opened, contents, dialect, columns):
    assert as_lists(opened(contents, [], **dialect).read()) == columns


def test_years_are_names_if_one_is_asked_for(opened):
    file = opened("2019,2020,2021\n5,6,2020\n7,8,9\n", ["2020"])
    assert as_lists(file.read())["2020"] == ["6", "8"]
    assert "--no-header" in file.notes.sentences[0]


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_in_another_encoding(opened, ending, module):
    packed = module.compress(CLEAN.encode("cp1252"))
    assert as_lists(opened(packed, file=f"t.csv.{ending}", encoding="cp1252").read()) == COLUMNS
    with pytest.raises(InputError, match="truncated"):
        opened(packed[:-9], file=f"t.csv.{ending}", encoding="cp1252").read()


def test_zstandard(opened, tmp_path):
    frame = pl.DataFrame(COLUMNS)
    query = "SELECT unnest(?) AS size, unnest(?) AS town, unnest(?) AS price"
    duckdb.sql(query, params=[frame[name].to_list() for name in COLUMNS]).write_csv(str(tmp_path / "made.csv.zst"))
    assert as_lists(opened((tmp_path / "made.csv.zst").read_bytes(), file="t.csv.zst").read()) == COLUMNS


def test_numpy_savetxt(opened):
    np.savetxt(stream := io.StringIO(), [[0.5, 70, 2], [1, 90, 3]], header="Rates\nz H sigma", footer="the end")
    table = opened(stream.getvalue(), ["H"]).read()
    assert {name: column.astype(float).tolist() for name, column in table.items()} == {
        "z": [0.5, 1],
        "H": [70, 90],
        "sigma": [2, 3],
    }


def test_hepdata_tables_are_kept_apart(opened):
    text = "#: name: T1\n#: keyword a, b\n" + "".join(
        f"#: RE,,,P P --> {kind}\nPT [GEV],SIG,stat +,stat -\n1,{k},0.1,-0.1\n2,{k},0.2,-0.2\n\n"
        for k, kind in enumerate("WZ")
    )
    file = opened(text, ["SIG"])
    assert as_lists(file.read())["SIG"] == ["0", "0"]
    assert "read only sheet '1' of '1', '2'" in file.notes.sentences[0]
    assert as_lists(opened(text, ["SIG"], sheet="2").read())["SIG"] == ["1", "1"]


def test_workbooks(opened):
    rows = [["Sales"], [], [None, "sold", 2020, "price"], [None, date(2020, 1, 2), "007", 1.5], [None, None, 3, 2]]
    book = workbook(Notes=[["About"]], Sales=rows, Other=[["price", "x"], [9, 8]])
    file = opened(book, file="t.xlsx")
    assert as_lists(file.read()) == {"sold": [date(2020, 1, 2), None], "2020": ["007", 3], "price": [1.5, 2]}
    assert "read only sheet 'Sales'" in file.notes.sentences[0]
    for sheet in "other", "3":
        assert as_lists(opened(book, file="t.xlsx", sheet=sheet).read()) == {"price": [9], "x": [8]}
    with pytest.raises(InputError, match=r"no sheet 'Sale'\. Its sheets are 'Notes', 'Sales', 'Other'"):
        opened(book, file="t.xlsx", sheet="Sale")
    with pytest.raises(InputError, match="is empty"):
        opened(workbook(Blank=[]), file="t.xlsx")
    with pytest.raises(InputError, match="damaged"):
        opened(book[:500], file="t.xlsx")


def test_arff(opened):
    file = opened(ARFF, file="t.arff")
    expected = {"floor area": [1.5, None], "rooms": ["1", "3"], "owner": ["Doë, J", "x"], "sold": ["2020-01-31", None]}
    assert (as_lists(file.read()), file.categorical) == (expected, ["rooms"])
    sparse = "@relation r\n@attribute a real\n@attribute b real\n@data\n{1 2}\n{0 3}\n"
    assert as_lists(opened(gzip.compress(sparse.encode()), file="t.arff.gz").read()) == {"a": [0, 3], "b": [2, 0]}
    for row in "1,2,5%d%,2020-01-01,extra", "1,7,x,?", "one,1,x,?":
        with pytest.raises(InputError, match=r"not valid ARFF.*line 11"):
            opened(ARFF + row, file="t.arff")


def test_parquet_keeps_names_that_differ_in_case(opened):
    pl.DataFrame({"T": [1.5], "nested": [{"a": [1]}], "t": [date(2020, 1, 2)]}).write_parquet(stream := io.BytesIO())
    table = opened(stream.getvalue(), file="odd [name].parquet").read()
    assert as_lists(table) == {"T": [1.5], "nested": [{"a": [1]}], "t": [date(2020, 1, 2)]}
    with pytest.raises(InputError, match="not a Parquet file"):
        opened(stream.getvalue()[:-9], file="t.parquet")


@pytest.mark.parametrize(
    ("text", "cells"),
    [("price,x\n1,2\n,\n\n3,4\n,\n", ["1", None, "3", None]), ('price\n1\n\n""\n3\n\n', ["1", None, None, "3"])],
)
def test_batches_keep_rows_of_blank_cells(opened, text, cells):
    for delimiter in None, ",":
        (batch,) = opened(text, delimiter=delimiter).batches()
        assert batch["price"].tolist() == cells


def test_a_later_file_is_read_like_the_first_or_as_a_clean_one(opened, tmp_path):
    odd = ("1:2\n" + CLEAN.replace(",", ":").replace(": sud", ", sud")).encode("cp1252")
    saved = saved_format(opened(odd, delimiter=":", skip_rows=1, encoding="cp1252"))
    for contents in odd, CLEAN.encode(), CLEAN.encode("cp1252"):
        (tmp_path / "new.csv").write_bytes(contents)
        file = open_like(tmp_path / "new.csv", saved, Dialect(), Expected(["size", "town"]), "price")
        assert as_lists(file.read()) == COLUMNS


def test_a_later_file_without_a_header_keeps_the_columns_numbers(opened, tmp_path):
    saved = saved_format(opened("a;b;c\n1;2;3\n4;5;6\n", header=False, skip_rows=1))

    def read(text):
        (tmp_path / "new.csv").write_text(text)
        return as_lists(open_like(tmp_path / "new.csv", saved, Dialect(), Expected(["1", "3"]), "2").read())

    for text in "a;b;c\n1;2;3\n4;5;6\n", "1;2;3\n4;5;6\n", "1;3\n4;6\n", "1,2,3\n4,5,6\n":
        assert read(text).items() >= {"1": ["1", "4"], "3": ["3", "6"]}.items()
    with pytest.raises(InputError, match="has 4 columns and no header"):
        read("1;2;3;4\n")


@given(
    texts=st.lists(st.text("ab ,;\t|\"'\n", min_size=1, max_size=6).map(lambda text: f"w{text}w"), min_size=1),
    delimiter=st.sampled_from(",;\t| "),
    names=st.sampled_from([["price"], ["note", "price"]]),
)
def test_what_the_csv_module_writes_is_read_back(texts, delimiter, names, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    prices = [str(k / 4) for k in range(len(texts))]
    with path.open("w", newline="") as file:
        quoting = csv.QUOTE_ALL if delimiter == " " else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(
            [("note", "price"), *zip(texts, prices, strict=True)]
        )
    table = TableFile(path, Dialect(), Expected(names)).read()
    assert [note.split() for note in table["note"]] == [text.split() for text in texts]
    assert table["price"].tolist() == prices
