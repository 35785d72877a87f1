import numpy as np
import pandas as pd
import pytest

from layerkit.tables import TableError


@pytest.fixture
def column(read):
    def column(cells, name="x", **options):
        return read(f"{name};n\n" + "".join(f"{cell};1\n" for cell in cells), **options)[name]

    return column


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", ".25"],
        ["1234,5", "-2", "0,25"],
        ["1,234.5", "-2.", "2.5E-1"],
        ["1.234,5", "-2", "0,25"],
        ["1\xa0234,5", "−2", "0,25"],
        ["1'234.50", "(2.00)", "0.25"],
        ["１２３４.５", "2-", "+0.25"],
        ["１２３４.５", "-2", "0.25"],
        ["$1,234.50", "-$2", "$0.25"],
        ["1.234,50 €", "-2,00 €", "0,25 €"],
        ["1234.5 kg", "-2kg", "0.25"],
        ["123450%", "-200 %", "25%"],
    ],
)
def test_spellings_of_numbers(cells, column):
    assert column(cells).tolist() == [1234.5, -2, 0.25]


@pytest.mark.parametrize("gap", ["", "?", "NA", "n/a", "NULL", "nan", "#DIV/0!", "-", ".."])
def test_spellings_of_a_gap(gap, column):
    np.testing.assert_array_equal(column(["1", gap, "3"]), [1, np.nan, 3])


def test_three_digits_after_a_mark_need_evidence(read, column):
    with pytest.raises(TableError, match=r"Line 3: '1.234'.*--decimal"):
        column(["5", "1.234"])
    with pytest.raises(TableError, match=r"Line 2: '1,234'.*--decimal"):
        read('a,b\n"1,234",1\n')
    assert column(["1.234"], decimal=",")[0] == 1234
    assert column(["1,234", "1,234,567"])[0] == 1234
    assert column(["12,000", "450"])[0] == 12000
    assert read("a;b\n1.234;0,5\n")["a"][0] == 1234
    assert read("a;b\n1.234;0.5\n")["a"][0] == 1.234
    assert [column([cell])[0] for cell in ("0.123", "1234.567", "1.2345")] == [
        0.123,
        1234.567,
        1.2345,
    ]
    assert read("a,b\n1.234,5\n")["a"][0] == 1.234


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "10115", "90210"],
        ["12345678901234567", "12345678901234568"],
        ["113803", "PC 17599", "373450", "A/5 21171", "330877", "C.A. 24579", "17463"],
        ["0", "1", "3+", "2", "3+", "1"],
        ["NA", "US", "DE"],
        ["None", "Brick", "-", "Nan"],
        ["1.2.3", "1.10.2", "2.0.1"],
        ["192.168.1.1", "10.0.0.1"],
        ["18:00:00", "19:00:00"],
        ["12 Main", "14 High", "9 Park"],
        ["1 year", "2 years", "1 year", "5 years", "2 years"],
    ],
)
def test_codes_stay_text(cells, column):
    assert column(cells).tolist() == cells


@pytest.mark.parametrize("stray", ["about 5", "inf", "1e999", "2,5", "<0.5", "5%"])
def test_a_stray_cell_is_an_error_with_two_ways_out(stray, column):
    cells = ["1.5", "2.5", stray, "3.5"]
    with pytest.raises(TableError, match=f"Line 4: '{stray}' is not a number.*--missing.*--text"):
        column(cells)
    assert column(cells, missing=[stray]).count() == 3
    assert column(cells, text=["X"]).tolist() == cells


def test_two_units_are_not_mixed(column):
    with pytest.raises(TableError, match=r"Line 4: '7.5 lb'"):
        column(["1.5 kg", "2 kg", "7.5 lb"])


def test_a_number_that_stands_for_missing_is_pointed_out_and_never_guessed(read):
    text = "a;b\n" + "".join(f"{cell};1\n" for cell in [*range(20), "-200", "-200,0", "-200"])
    assert read(text)["a"].min() == -200
    assert "--missing=-200" in read(text).attrs["notes"][0]
    assert read(text, missing=[-200])["a"].count() == 20


def test_a_column_named_in_percent_stays_in_percent(column):
    assert column(["12%", "5%"], name="growth (%)").tolist() == [12, 5]


def test_labels_that_differ_in_case_are_one_unless_they_are_codes(column):
    labels = ["male"] * 4 + ["Male", "MALE"]
    assert set(column(labels)) == {"male"}
    assert column(labels, text=["x"]).tolist() == labels
    assert set(column(["AA", "Aa", "aa"] * 2)) == {"AA", "Aa", "aa"}


def test_booleans_in_any_case(column):
    assert column(["TRUE", "false", "True"]).tolist() == [True, False, True]
    assert column(["TRUE", "", "false"]).dtype == "boolean"


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024.2.1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["31.01.24", "01.02.24"],
        ["1/31/24", "2/1/24"],
        ["31 Jan 2024", "01-FEB-24"],
        ["January 31, 2024", "Feb 1, 2024"],
        ["2024年1月31日", "2024年2月"],
        ["2024-01-31T00:00:00+01:00", "2024-02-01 12:00 AM"],
    ],
)
def test_spellings_of_dates(cells, column):
    assert column(cells).tolist() == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")]


def test_a_time_with_a_zone_keeps_its_local_clock(column):
    cells = ["2024-03-08 09:30-05:00", "2024-03-11T09:30:00-0400", "3/13/2024 9:30 AM +09"]
    assert column(cells).dt.strftime("%d %H:%M").tolist() == ["08 09:30", "11 09:30", "13 09:30"]


def test_a_column_of_accountants_zeros_is_numbers(column):
    assert column(["$-", "$-", "$ -", "$1.50"]).tolist() == [0, 0, 0, 1.5]


def test_a_date_keeps_its_time(column):
    times = column(["2024-01-31 6:30 pm", "", "2024-01-31T18:30:00.25"])
    assert times.tolist() == list(
        pd.DatetimeIndex(["2024-01-31 18:30", None, "2024-01-31 18:30:00.25"])
    )


@pytest.mark.parametrize("cell", ["45322", "20240131"])
def test_numbers_are_dates_only_under_such_a_name(cell, column):
    assert column([cell], name="Order date")[0] == pd.Timestamp("2024-01-31")
    assert column([cell], name="updates")[0] == int(cell)


def test_the_order_of_day_and_month_needs_evidence(read, column):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(TableError, match=r"Line 3: .*2024-02-01 or 2024-01-02.*--date-order dmy"):
        column(cells)
    with pytest.raises(TableError, match="--date-order ymd"):
        column(["24/01/15", "24/03/28"])
    assert column(cells, date_order="mdy")[1] == pd.Timestamp("2024-01-02")
    assert read("a,b\n01/02/2024,31/01/2024\n")["a"][0] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize("stray", ["30/02/2024", "01/31/2024", "soon", "13/01/2024 25:00"])
def test_a_stray_date_is_an_error(stray, column):
    with pytest.raises(TableError, match=f"Line 4: '{stray}' is not a date"):
        column(["31/01/2024", "15/02/2024", stray])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$ 1,234.50", "$(2.00)", "$ -", "$   3.00"], [1234.5, -2, 0, 3]),
        (["1,50 €", "- €", "2,25 €"], [1.5, 0, 2.25]),
        (["$3,429", "$1,001"], [3429, 1001]),
        (["USD 5.25", "USD 7"], [5.25, 7]),
        (["33 kr", "5 kr"], [33, 5]),
        (["Jan-20", "Feb-21"], list(pd.to_datetime(["2020-01", "2021-02"]))),
        (["Saturday, February 01, 2020"], [pd.Timestamp("2020-02-01")]),
        (["Y", "y", "N", "Y", "n", "N", "Y", "N"], list("YYNYNNYN")),
    ],
)
def test_cells_as_spreadsheets_show_them(cells, expected, column):
    assert list(column(cells)) == expected


@pytest.mark.parametrize(
    "gap",
    [":", ": c", ":z", ": @C", "*", "/", "---", "n.d.", "k.A.", "(NA)", "[x]", ".a", "#WERT!"],
)
def test_marks_that_statistical_offices_use_for_a_gap(gap, column):
    np.testing.assert_array_equal(column(["1.5", gap, "3", gap]), [1.5, np.nan, 3, np.nan])
    assert column(["Oslo", gap, "Lima"])[1] == gap


def test_a_eurostat_file_with_flags(read):
    frame = read(
        "unit,geo\\TIME_PERIOD\t2019 \t2020 \t2021 \t2022 \t2023 \n"
        "PC,AT\t1.5 \t2.5 p\t: \t7.5 p\t1 \n"
        "PC,BE\t: c\t3 be\t: \t8 p\t2 \nPC,CZ\t4 e\t6.5 s\t: z\t9 p\t3 \n"
    )
    assert list(frame) == ["unit,geo\\TIME_PERIOD", "2019", "2020", "2021", "2022", "2023"]
    expected = [[1.5, 2.5, np.nan, 7.5], [np.nan, 3, np.nan, 8], [4, 6.5, np.nan, 9]]
    np.testing.assert_array_equal(frame.iloc[:, 1:5].to_numpy(float), expected)


def test_a_letter_that_matters_is_no_flag(column):
    assert column(["5 b", "5 c", "6 b"]).tolist() == ["5 b", "5 c", "6 b"]
    with pytest.raises(TableError, match=r"'1\.5 d' is not a number"):
        column(["2.5 h", "3 h", "1.5 d"])


@pytest.mark.parametrize(
    "name", ["day", "Month", "hour_of_day", "birthMonth", "AGE", "Amount", "Monat", "月"]
)
def test_a_padded_quantity_is_a_number(name, column):
    assert column(["01", "02", "010"], name=name).tolist() == [1, 2, 10]


@pytest.mark.parametrize("name", ["zip", "department", "county", "stage", "day_code", "MonthID"])
def test_a_padded_code_stays_a_code(name, column):
    assert column(["01", "02", "10"], name=name).tolist() == ["01", "02", "10"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["240312", "240313"], ["2024-03-12", "2024-03-13"]),
        (["240312.0", "240,313"], ["2024-03-12", "2024-03-13"]),
        (["45,322", "45322.5"], ["2024-01-31", "2024-01-31 12:00"]),
        (["991231", "000103"], ["1999-12-31", "2000-01-03"]),
        (["050312", "050313"], ["2005-03-12", "2005-03-13"]),
        (["311299", "10199"], ["1999-12-31", "1999-01-01"]),
        (["31012024", "01022024"], ["2024-01-31", "2024-02-01"]),
        (["1312024", "2012024"], ["2024-01-31", "2024-02-01"]),
        (["202401", "202412"], ["2024-01-01", "2024-12-01"]),
        (["202401311830", "20240201063015"], ["2024-01-31 18:30", "2024-02-01 06:30:15"]),
        (["20240131T183000Z", "20240201 06:30"], ["2024-01-31 18:30", "2024-02-01 06:30"]),
        (["2024-01-31T18", "31 01 2024"], ["2024-01-31 18:00", "2024-01-31"]),
        (["Thu Feb  1 18:30:00 2024"], ["2024-02-01 18:30"]),
    ],
)
def test_compact_dates(cells, expected, column):
    assert column(cells, name="<DATE>").tolist() == list(map(pd.Timestamp, expected))


@pytest.mark.parametrize(
    ("cells", "order", "first"),
    [(["120324", "130324"], "dmy", "2024-03-12"), (["201003", "201004"], "ym", "2010-03-01")],
)
def test_compact_dates_with_two_readings_are_an_error(cells, order, first, column):
    with pytest.raises(TableError, match=f"Line 2: .*--date-order {order}"):
        column(cells, name="date")
    assert column(cells, name="date", date_order=order)[0] == pd.Timestamp(first)


def test_other_numbers_under_the_name_of_a_date_stay_numbers(column):
    assert column(["1990", "2024"], name="date").tolist() == [1990, 2024]
    assert column(["240312", "249999"], name="date").tolist() == [240312, 249999]
