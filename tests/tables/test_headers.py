"""Headers of several rows."""

import numpy as np
import pandas as pd
import pytest

from layerkit.tables import load_table, read_table

DAYS = pd.date_range("2024-01-02", periods=4, name="Date")


def frame_with(levels, names, index=DAYS):
    columns = pd.MultiIndex.from_product(levels, names=names)
    return pd.DataFrame(np.ones((4, len(columns))).cumsum(axis=0), index, columns)


ONE = frame_with([["Close", "Volume"], ["XYZ"]], ["Price", "Ticker"])
TWO = frame_with([["Close", "Open"], ["A", "B"]], ["Price", "Ticker"])
TOWNS = pd.Index(["Oslo", "Lima", "Rome", "Bern"], name="town")
PAIRS = pd.MultiIndex.from_product([["N", "S"], ["p", "q"]], names=["area", "shop"])
FRAMES = {
    "one ticker": (ONE, "Date,Close,Volume"),
    "one column": (ONE[["Close"]], "Date,Close"),
    "two tickers": (TWO, "Date,Close A,Close B,Open A,Open B"),
    "unnamed levels": (frame_with([["n"], ["min", "max"]], None, TOWNS), "town,n min,n max"),
    "unnamed index": (frame_with([["a", "b"], ["x", "y"]], None, None), "column_1,a x,a y,b x,b y"),
    "two indexes": (frame_with([["a", "b"], ["x", "y"]], None, PAIRS), "area,shop,a x,a y,b x,b y"),
    "years": (frame_with([["n"], [2019, 2020]], [None, "year"], TOWNS), "town,n 2019,n 2020"),
    "months": (frame_with([["a", "b"], [1, 2]], [None, "month"], TOWNS), "town,a 1,a 2,b 1,b 2"),
    "three levels": (
        frame_with([["n"], ["a", "b"], ["x", "y"]], None),
        "Date,n a x,n a y,n b x,n b y",
    ),
}


@pytest.mark.parametrize("writer", ["to_csv", "to_excel"])
@pytest.mark.parametrize("name", FRAMES)
def test_what_pandas_writes_for_several_levels(name, writer, tmp_path):
    frame, names = FRAMES[name]
    path = tmp_path / ("t.csv" if writer == "to_csv" else "t.xlsx")
    getattr(frame, writer)(path)
    result = read_table(path)
    assert ",".join(result) == names
    np.testing.assert_array_equal(result.iloc[:, frame.index.nlevels :], frame)
    assert result.iloc[:, 0].tolist() == frame.index.get_level_values(0).tolist()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (ONE.reset_index().to_csv(index=False), "Date,Close,Volume"),
        (TWO.reset_index().to_csv(index=False), "Date,Close A,Close B,Open A,Open B"),
        (TWO.to_csv(index=False), "Close A,Close B,Open A,Open B"),
        (TWO.to_csv(lineterminator="\n").replace("\n", ",\n"), FRAMES["two tickers"][1]),
        ("Prices\n\n" + ONE.to_csv(), "Date,Close,Volume"),
        (
            "land,a,,b,\n,2019,2020,2019,2020\n" + "x,1,2,3,4\n" * 4,
            "land,a 2019,a 2020,b 2019,b 2020",
        ),
    ],
)
def test_other_headers_of_several_rows(text, names, read):
    frame = read(text)
    assert (",".join(frame), len(frame)) == (names, 4)


@pytest.mark.parametrize("rows", ["x,1,1\ny,,\nz,2,3\n", "x,2019,2020\ny,,\nz,2,3\n"])
@pytest.mark.parametrize("header", ["k,a,b\n", ",a,b\n", ",n,n\n,a,b\nk,,\n"])
def test_rows_of_data_are_never_joined_to_the_header(header, rows, read):
    assert read(header + rows).iloc[:, 0].tolist() == ["x", "y", "z"]


def test_a_later_file_has_the_same_joined_names(save):
    first = load_table(save(TWO.to_csv()))
    later = load_table(save(TWO[:1].to_csv()), like=first.schema)
    pd.testing.assert_frame_equal(later.frame, first.frame[:1])
