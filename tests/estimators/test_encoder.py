import datetime

import numpy as np
import pandas as pd
import pytest

from layerkit.estimators import TableEncoder

COUNT = 60
DAYS = pd.date_range("2021-03-01", periods=COUNT)
SHUFFLED = np.random.default_rng(0).permutation(75)[:COUNT]
OTHER = np.sin(np.arange(COUNT))


def encoder_for(column, name="column", **options):
    return TableEncoder(**options).fit(pd.DataFrame({name: column, "other": OTHER}))


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (OTHER * 1e200, "number"),
        (pd.array([1, None, 3] * 20, "Int64"), "number"),
        ([True, False] * 30, "number"),
        (pd.to_timedelta(np.arange(COUNT) % 7, "h"), "number"),
        (["1.5", "?", " 2", "NA"] * 15, "number"),
        ([f"{value:.3f}" for value in OTHER[1:]] + ["n.d."], "number"),
        (np.arange(1960, 1960 + COUNT), "number"),
        (SHUFFLED * 1000, "number"),
        (["a", "b", None] * 20, "category"),
        (["0150", "5003", "0560"] * 20, "category"),
        (pd.Categorical([1, 2, 3] * 20), "category"),
        (["18:00:00", "19:00:00"] * 30, "category"),
        (["May", "June"] * 30, "category"),
        (DAYS, "date"),
        (DAYS.tz_localize("Asia/Tokyo"), "date"),
        (DAYS.to_period("M"), "date"),
        ([f"{year}年{month}月" for year in range(2010, 2015) for month in range(1, 13)], "date"),
        (np.arange(COUNT), "left out: identifier"),
        (SHUFFLED, "left out: identifier"),
        ([f"A-{index}" for index in range(COUNT)], "left out: identifier"),
        ([7] * COUNT, "left out: constant"),
        (["x"] * COUNT, "left out: constant"),
        ([None] * COUNT, "left out: empty"),
        ([np.nan] * COUNT, "left out: empty"),
    ],
)
def test_roles(column, role):
    encoder = encoder_for(column)
    assert encoder.column_roles_ == {"column": role, "other": "number"}
    assert np.isfinite(encoder.transform(pd.DataFrame({"column": column, "other": OTHER}))).all()


def test_a_name_marks_scattered_keys_as_an_identifier():
    assert encoder_for(SHUFFLED * 1000, "user_id").column_roles_["user_id"].endswith("identifier")
    assert encoder_for(SHUFFLED * 1000, "paid").column_roles_["paid"] == "number"


def test_a_counter_is_kept_in_an_array_or_when_it_is_all_there_is():
    for table in np.column_stack([np.arange(COUNT), OTHER]), pd.DataFrame({"t": np.arange(COUNT)}):
        assert set(TableEncoder().fit(table).column_roles_.values()) == {"number"}


@pytest.mark.parametrize("role", ["number", "category", "left out"])
def test_roles_can_be_chosen(role):
    assert encoder_for(SHUFFLED, column_roles={"column": role}).column_roles_["column"] == role


def test_chosen_roles_are_checked():
    with pytest.raises(ValueError, match="names 'colum'"):
        encoder_for(SHUFFLED, column_roles={"colum": "number"})
    with pytest.raises(ValueError, match="must be one of"):
        encoder_for(SHUFFLED, column_roles={"column": "text"})
    with pytest.raises(ValueError, match="'a' in row 0, which is not a number"):
        encoder_for(["a", "b"] * 30, column_roles={"column": "number"})


@pytest.mark.parametrize(
    "written",
    [
        *(DAYS.strftime(each) for each in ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]),
        *(DAYS.strftime(each) for each in ["%d %b %Y", "%d/%m/%y", "%Y-%m-%dT00:00:00+09:00"]),
        [datetime.date(day.year, day.month, day.day) for day in DAYS],
    ],
)
def test_dates_mean_the_same_however_they_are_written(written):
    parsed, text = (pd.DataFrame({"column": each, "other": OTHER}) for each in (DAYS, written))
    expected = encoder_for(DAYS).transform(parsed)
    np.testing.assert_array_equal(encoder_for(written).transform(text), expected)
    np.testing.assert_array_equal(encoder_for(written).transform(text[1:2]), expected[1:2])
    np.testing.assert_array_equal(encoder_for(written).transform(parsed), expected)


def test_two_months_say_nothing_about_the_time_of_year():
    assert list(encoder_for(DAYS).get_feature_names_out()) == [
        "column",
        "column (weekday)",
        "other",
    ]


def test_numbers_use_the_training_rows_only():
    encoder = TableEncoder().fit([[1.0], [3.0], [np.nan]])
    assert list(encoder.get_feature_names_out()) == ["x0", "x0 is missing"]
    encoded = encoder.transform([[1], [4], [1e300], [None]])
    np.testing.assert_array_equal(encoded, [[-1, 0], [2, 0], [5, 0], [1, 1]])


def test_labels_match_across_dtypes_and_unseen_ones_raise_no_flag():
    encoder = TableEncoder({"a": "category"}).fit(pd.DataFrame({"a": [1, 1, 2, 2]}))
    for cells in [2.0, np.nan, 9.0], [" 2", None, "nine"]:
        encoded = encoder.transform(pd.DataFrame({"a": cells}))
        np.testing.assert_array_equal(encoded, [[0, 1], [0, 0], [0, 0]])


def test_columns_are_matched_by_name(sales):
    x, _ = sales
    encoder = TableEncoder().fit(x)
    changed = x[x.columns[::-1]].drop(columns=["row", "name"]).assign(price=0)
    np.testing.assert_array_equal(encoder.transform(changed), encoder.transform(x))
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\].*\['town'\]"):
        encoder.transform(x.rename(columns={"city": "town"}))
    with pytest.raises(ValueError, match="more than one column named"):
        encoder.transform(x.rename(columns={"row": "city"}))


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("面积", "large", "'面积' holds 'large' in row 1, which is not a number"),
        ("面积", np.inf, "'面积' holds infinity in row 1"),
        ("sold", "soon", "'sold' holds 'soon' in row 1, which is not a date"),
    ],
)
def test_a_bad_cell_is_named(sales, name, cell, message):
    x, _ = sales
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(x).transform(x[:2].assign(**{name: [None, cell]}))
