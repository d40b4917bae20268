"""How the cells of a table become typed columns."""

import re

import numpy as np
import pytest

from table_helpers import parse, with_target
from widekern import InputError
from widekern.models.tables import table_features
from widekern.models.tables.frames import as_table, find, find_all
from widekern.models.tables.layout import Notation, Reader
from widekern.models.tables.numbers import read_number
from widekern.models.tables.training import encode


def values_of(cells, **options):
    return parse(with_target(x=cells), **options)[1].inputs[0]


@pytest.mark.parametrize(("text", "mark", "value"), [
    ("$32,370.00", ".", 32370), ("($4,533.75)", ".", -4533.75), ("$(4.50)", ".", -4.5), ("$ (4.50)", ".", -4.5),
    ("$-", ".", 0), ("- €", ",", 0), ("US$3.00", ".", 3), ("-US$3.00", ".", -3), ("$-3", ".", -3), ("-£ 3", ".", -3),
    ("R$ 1.234,50", ",", 1234.5), ("3,50 kr", ",", 3.5), ("CHF 1'000.5", ".", 1000.5), ("12 zł", ",", 12),
    ("EUR 7", ".", 7), ("₹1,23,456", ".", 123456), ("¥500", ".", 500), ("1.234,50-", ",", -1234.5), ("7%", ".", 0.07),
    ("(2.5%)", ".", -0.025), ("2,5 %", ",", 0.025), ("\u22121.5E3", ".", -1500), ("1 234,5", ",", 1234.5),
    ("Room 12", ".", None), ("R2", ".", None), ("A/5 21171", ".", None), ("5 kg", ".", None), ("1e999", ".", None),
    ("(-3)", ".", None), ("1,2", ".", None), ("$", ".", None), ("3-", ".", None), ("$1-$5", ".", None),
    ("-1.25D+02", ".", -125), ("0.5d-1", ".", 0.05), ("1D-2", ".", None),
])  # fmt: skip
def test_numbers_as_people_write_them(text, mark, value):
    assert read_number(text, mark) == value


def test_several_currencies_are_noticed():
    with pytest.warns(UserWarning, match=r"mixes the currencies \$, €"):
        assert list(values_of(["$3", "€5", "$4"])) == [3, 5, 4]


@pytest.mark.parametrize(
    ("other", "options"),
    [
        (["1,2", "3,4", "5"], {"ignore": "note"}),
        (np.ones((3, 2)), {"ignore": "note"}),
        (["1,2", "3,4", "5"], {"categorical": "note"}),
        (["1,2", "red", "blue"], {}),
        (["1,2", "1,2", "1,2"], {}),
    ],
)
def test_only_columns_used_as_numbers_show_the_decimal_mark(other, options):
    _, rows = parse(with_target(x=["1.250", "2.500", "3.125"], note=other), **options)
    assert list(rows.inputs[0]) == [1.25, 2.5, 3.125]


def test_a_used_column_shows_the_decimal_mark_of_the_others():
    _, rows = parse(with_target(x=["1.250", "2.500", "3.125"], z=["1,2", "3,4", "5"]))
    assert list(rows.inputs[0]) == [1250, 2500, 3125]


def test_stored_numbers_among_text_keep_their_value():
    assert list(values_of([1.125, "2,5", 3], decimal=",")) == [1.125, 2.5, 3]


def test_the_training_decimal_mark_wins_when_predicting():
    layout, _ = parse(with_target(x=["1.5", "2.5", "4"], z=["7", "5", "6.5"]))
    assert Reader(layout).inputs({"x": ["1.250"], "z": ["3"], "note": ["1,2"]}) == [1.25, 3]
    assert Reader(layout).inputs({"x": ["1,25"], "z": ["3"]}) == [1.25, 3]  # nothing here could be misread
    assert Reader(layout, Notation(",")).inputs({"x": ["1.250"], "z": ["3,5"]}) == [1250, 3.5]
    with pytest.raises(InputError, match=r'row 1 of column .z.*`decimal=","`'):
        Reader(layout).inputs({"x": ["1.250"], "z": ["3,5"]})


def test_a_later_batch_cannot_change_the_spelling():
    reader = Reader(parse(with_target(x=["1.5", "2.5", "4"]))[0])
    assert list(reader.inputs({"x": ["1,250", "2"]})[0]) == [1250, 2]
    with pytest.raises(InputError, match="'1,5', in row 3 "):
        reader.inputs({"x": ["1,5"]})


@pytest.mark.parametrize("missing", ["-200", -200, [-200.0], ["-200,0"], ["-2e2", "none"]])
@pytest.mark.parametrize(
    "cells",
    [["1,5", "-200,0", "-200", "3"], ["1.5", "-200.00", "-200", "3"], np.array([1.5, -200, -200, 3], np.float32)],
)
def test_missing_codes_match_by_value(cells, missing):
    missing = "-200" if missing == ["-200,0"] and cells[0] != "1,5" else missing
    np.testing.assert_array_equal(values_of(cells, missing=missing), [1.5, np.nan, np.nan, 3])
    assert list(parse({"x": [1, 5, 2, 8, 3], "y": [*cells, "7"]}, missing=missing)[1].positions) == [0, 3, 4]


@pytest.mark.parametrize("code", [-200, -999, -99.9, 9999, -32768, 65535, 1e20, 9.96921e36])
def test_a_likely_missing_code_is_named(code):
    cells = [code, code, *np.linspace(0, 400, 20)]
    with pytest.warns(
        UserWarning, match=re.escape(f"2 cells of 'x'. If it is a code for no value, pass `missing=\"{code}\"`")
    ):
        values_of(cells)
    assert np.isnan(values_of(cells, missing=code)).sum() == 2


@pytest.mark.parametrize("cells", [np.arange(-200, 200, 10).repeat(2), np.arange(50, 100), [-1, -1, *range(9)]])
def test_ordinary_ends_are_not_missing_codes(cells):
    np.testing.assert_array_equal(values_of(cells), cells)


@pytest.mark.filterwarnings("error")
def test_a_cap_on_a_long_tail_is_not_a_missing_code():
    gains = [99999, 99999, *[0] * 30, *np.geomspace(100, 40_000, 20).round()]
    np.testing.assert_array_equal(values_of(gains), gains)


def test_points_that_may_separate_thousands_are_noticed():
    cells = ["950", "1.250", "12.400"]
    with pytest.warns(UserWarning, match="'1.250', in row 2 of column 'x', is read as a number with a decimal point"):
        assert list(values_of(cells)) == [950, 1.25, 12.4]
    assert list(values_of(cells, decimal=",")) == [950, 1250, 12400]
    assert list(values_of(cells, decimal=".")) == [950, 1.25, 12.4]
    assert list(values_of([*cells, "0.5"])) == [950, 1.25, 12.4, 0.5]


@pytest.mark.parametrize(("place", "order"), [("last", 1), ("first", -1)])
def test_a_row_of_totals_is_noticed(place, order):
    table = {"x": [3, 1, 4, 2, 5, 9, None][::order], "y": [2.5, 7.1, 1.8, 8.2, 2.8, 4.5, 26.9][::order]}
    with pytest.warns(UserWarning, match=f"the {place} number in 'y' is the sum of the others"):
        parse(table)


@pytest.mark.parametrize("cells", [2.0 ** np.arange(15), [0, 1, 0, 0, 0, 0, 1], [-3, -2, -1, 1, 2, 3, 0]])
def test_ordinary_ends_are_not_totals(cells):
    np.testing.assert_array_equal(values_of(cells), cells)


@pytest.mark.parametrize(
    "cells", [["Jan 2021", "Feb 2021"], ["January 2021", "February 2021"], ["2021 Jan", "2021 Feb"]]
)
def test_months_by_name_are_dates(cells):
    assert values_of(cells * 2) == pytest.approx([2021, 2021 + 31 / 365] * 2, abs=1e-9)


def test_dates_in_an_unknown_format_get_a_remedy():
    table = with_target(x=[f"Jan-{year:02}" for year in range(25)], z=np.cos(np.arange(25)))
    with pytest.warns(UserWarning, match="left out. If it holds dates or times, pass `date_format`"):
        parse(table)
    assert list(parse(table, date_format="%b-%y")[1].inputs[0]) == list(range(2000, 2025))


@pytest.mark.parametrize(
    "years", [(1965, 1970, 1972), (1950, 1960, 1968), (1998, 2003, 2024), (1935, 1942, 1950), (1965, 1990, 2020)]
)
def test_two_digit_years_stay_together(years):
    layout, rows = parse(with_target(x=[f"25/12/{year % 100:02}" for year in years]))
    assert tuple(rows.inputs[0].astype(int)) == years
    around = years[0] - 8, years[-1] + 8
    assert tuple(Reader(layout).inputs({"x": [f"01/02/{year % 100:02}" for year in around]})[0].astype(int)) == around


def test_day_and_month_keep_their_training_order():
    layout, _ = encode(*parse(with_target(x=["01/13/2020", "02/20/2020", "03/05/2020"])), None, classify=False)
    for text in "02/01/2021", "02/01/21", "02-01-2021 00:00", "2021-02-01":
        assert Reader(layout).inputs({"x": [text]})[0] == pytest.approx([2021 + 31 / 365], abs=1e-9)


def test_firsts_of_months_over_several_years_are_not_ambiguous():
    for cells in ["01-11-13", "01-12-13", "01-02-14"], ["11/01/2013", "12/01/2013", "02/01/2014"]:
        assert values_of(cells) == pytest.approx([2013 + 304 / 365, 2013 + 334 / 365, 2014 + 31 / 365], abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "2", "large", "4"], {}, "'large', in row 3 of column 'x', is not a finite number.*`missing`"),
        ([1, 2, np.inf], {}, "'inf', in row 3"),
        (["2020-01-30", "2020-02-31", "2020-03-01"], {}, "row 2 of column 'x', is not a date"),
        (["01/02/2020", "03/04/2020", "05/06/2020"], {}, '`date_format="%d/%m/%Y"` or `date_format="%m/%d/%Y"`'),
        (["1,250", "2,500", "3,125"], {}, '`decimal=","` or `decimal="."`'),
        ([1, 0, 2], {"log": "x"}, "row 2 of column 'x', is not positive"),
        ([1, 3, 2], {"ignore": "xx"}, "Did you mean 'x'"),
        ([1, 3, 2], {"decimal": ";"}, "`decimal` must be"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(cells, options, message):
    with pytest.raises(InputError, match=message) as refusal:
        values_of(cells, **options)
    assert "--" not in str(refusal.value)


def test_names_that_differ_only_in_case_are_both_kept():
    table = {"T": [1.0, 2, 4], "t": [9.0, 7, 8], "Mass": [1.5, 2.5, 2.0]}
    layout, rows = parse(table, "mass")
    assert [(column.name, values[0]) for column, values in zip(layout.inputs, rows.inputs, strict=True)] == [
        ("T", 1),
        ("t", 9),
    ]
    assert [column.name for column in parse(table, "mass", ignore="t")[0].inputs] == ["T"]
    assert list(parse(table, "t", task="regression")[1].y) == [9, 7, 8]
    with pytest.raises(InputError, match="no column 't', which the model tells apart from 'T'"):
        Reader(layout).inputs({"T": [1]})
    with pytest.raises(InputError, match="could be the column 'ab' or 'AB'"):
        find(as_table({"ab": [1], "AB": [2]}), "Ab")
    with pytest.raises(InputError, match="two columns named 'x'"):
        as_table({"x": [1], "x ": [2]})


def test_brackets_in_names_are_tried_as_themselves_first():
    table = as_table({name: [1] for name in ("w [m]", "w m", "h [m]", "sys_1", "sys_2", "sys_3", "a,b")})
    assert find_all(table, "w [m]") == ["w [m]"]
    assert find_all(table, "* [m]") == ["w [m]", "h [m]"]
    assert find_all(table, ["SYS_[23],w [M]", "a,b"]) == ["sys_2", "sys_3", "w [m]", "a,b"]


def test_a_number_is_one_category_however_it_is_spelt():
    layout, rows = parse(with_target(x=["3", "3.0", 4.0, "007", "2.50"]), categorical="x")
    assert list(rows.inputs[0]) == ["3", "3", "4", "007", "2.50"]
    later = ["3.0", "3,0", 3.0, "4.000", 7, 2.5, "5"]
    assert list(Reader(layout).inputs({"x": later})[0]) == ["3", "3", "3", "4", "007", "2.50", "5"]


def test_categories_are_read_later_as_they_were_in_training():
    layout, _ = parse(with_target(sign=["+", "-", ""], region=["NA", "EU", ""], answer=["NA", "yes", "no"]))
    assert Reader(layout).inputs({"sign": ["-"], "region": ["NA"], "answer": ["NA"]}) == ["-", "na", ""]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["007", "010"], {}),
        (["1.1", "1.10", "1.2"], {}),
        (["1.5", "2.5"], {"task": "classification"}),
        (["EU", "NA", "APAC"], {}),
        (["NA", "other", "null"], {"categorical": "y"}),
        (["+", "-"], {}),
    ],
)
def test_classes_keep_their_spelling(labels, options):
    assert list(parse({"x": np.sqrt(np.arange(4 * len(labels))), "y": labels * 4}, **options)[1].y) == labels * 4


def test_a_class_that_may_mean_no_value_is_counted():
    with pytest.warns(UserWarning, match="'NA' in 'y' is taken for no value, which drops 2 rows.*`categorical`"):
        _, rows = parse({"x": range(6), "y": ["male", "NA", "female"] * 2})
    assert list(rows.positions) == [0, 2, 3, 5]


def test_rare_categories_are_pooled():
    cells = [*["a"] * 150, *["b"] * 100, *(f"k{k}" for k in range(300))]
    np.testing.assert_array_equal(table_features({"x": cells}).sum(axis=0), [150, 100, 300])
    assert table_features({"x": [f"k{k % 300}" for k in range(900)]}).sum(axis=0).tolist() == [3] * 199 + [303]


def test_tickets_are_left_out_with_a_note():
    tickets = [f"PC {k}" if k % 4 == 0 else str(k) for k in [*range(300), *range(100)]]
    with pytest.warns(UserWarning, match="'ticket' has 300 categories, most of them rare, so it is left out"):
        layout, _ = parse(with_target(x=np.sin(np.arange(400)), ticket=tickets))
    assert ([column.name for column in layout.inputs], list(layout.left_out)) == (["x"], ["ticket"])


def test_a_mixture_of_numbers_and_much_text_is_categories():
    with pytest.warns(UserWarning, match="mixes numbers with text such as 'a0'"):
        assert table_features({"x": [*map(str, range(20)), *(f"a{k}" for k in range(12))] * 3}).shape == (96, 32)


@pytest.mark.parametrize(("name", "values", "message"), [
    ("price_err", np.arange(30) / 100, "looks like an error"),
    ("houseId", np.arange(30) * 3, "looks like an identifier"),
    ("n", np.arange(30), "looks like an identifier"),
    ("owner", [f"p{k}" for k in range(30)], "left out"),
])  # fmt: skip
def test_columns_that_leak(name, values, message):
    with pytest.warns(UserWarning, match=f"{name}.*{message}"):
        parse(with_target(x=np.sin(np.arange(30)), **{name: values}))


def test_an_axis_that_counts_rows_is_no_identifier():
    assert len(parse(with_target(x=np.arange(30)))[0].inputs) == 1
    assert len(parse(with_target(day=np.arange(30), x=np.sin(np.arange(30))))[0].inputs) == 2


MEASURED = {
    "x": [1, 2, 4],
    "y": [10.0, -20.0, 40.0],
    "stat +": [2, 3, 6],
    "stat -": [-4, -3, -6],
    "model +": ["40%", "20%", "8"],
    "model -": ["-40%", "-20%", "-8"],
}


@pytest.mark.parametrize("error", ["* +,* -", ["stat", "model"], "stat,model", ["stat*", "model ?"]])
def test_pairs_and_percentages_of_errors(error):
    layout, rows = parse(MEASURED, error=error)
    assert [column.name for column in layout.inputs] == ["x"]
    assert sorted(rows.errors["error"].T.tolist()) == [[3, 3, 6], [4, 4, 8]]


def test_pairs_that_are_not_named_are_not_inputs():
    with pytest.warns(UserWarning, match="leaves out 'model \\+', 'model -', 'stat -'.*`error`"):
        layout, _ = parse(MEASURED | {"CD4+": [5, 9, 7], "CD4-": [3, 2, 6]}, error="stat +")
    assert [column.name for column in layout.inputs] == ["x", "CD4+", "CD4-"]


def test_a_correlated_pair_keeps_its_sign_and_is_counted_once():
    _, rows = parse(MEASURED | {"stat +": [2, -3, 6], "stat -": [-4, 3, -6]}, error="*+,*-", additive="stat")
    assert rows.errors["additive"].T.tolist() == [[3, -3, 6]]
    assert rows.errors["error"].T.tolist() == [[4, 4, 8]]


def test_an_error_in_percent_of_a_target_in_percent_is_absolute():
    _, rows = parse({"x": [1, 2, 4], "y": ["40%", "50%", "80%"], "e": ["2%", "1%", "4%"]}, error="e")
    assert rows.errors["error"].ravel().tolist() == [0.02, 0.01, 0.04]


@pytest.mark.parametrize(("cell", "fault"), [(None, "missing"), (-999, "negative")])
def test_an_unusable_error_is_named(cell, fault):
    with pytest.raises(InputError, match=f"row 2 of column 'e' is {fault}"):
        parse(with_target(x=[1, 2, 4], e=[1, cell, 2]), error="e")
