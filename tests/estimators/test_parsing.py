"""Text in a data frame means what it means in a file."""

import datetime
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from layerkit.estimators import NetRegressor, TableEncoder, load, parsing
from layerkit.tables import Schema, load_table, read_table

COLUMNS = {
    "points": ["08.01.2024", "09.02.2024", "10.03.2023"],
    "slashes": ["01/02/24", "01/31/24", "03/04/23"],
    "american": ["01.02.2024", "01.31.2024", "03.04.2023"],
    "zoned": ["2024-01-31T01:00+09:00", "2024-02-01T12:00Z", "2023-05-06 07:00"],
    "<DATE>": ["240312", "240313", "240401"],
    "errors": ["1.5", "#DIV/0!", "2.5", ":"],
    "commas": ["1,5", "1.234", "2,25"],
    "money": ["$1,234", "$(5)", "$20"],
    "share": ["5%", "12.5%", "80%"],
    "flags": ["1.5 p", "2", ": c"],
    "day": ["01", "02", "15"],
    "zone": ["01", "02", "15"],
    "paid": ["TRUE", "false", ""],
    "sex": ["male", "male", "Male", "female", "?", ""],
    "levels": ["1", "2", "3+"],
}


@pytest.fixture
def both(tmp_path):
    def both(columns):
        frame = pd.DataFrame({name: np.resize(cells, 60) for name, cells in columns.items()})
        frame = frame.assign(x=np.sin(np.arange(60)).round(4))
        frame.to_csv(tmp_path / "table.csv", index=False)
        return frame, read_table(tmp_path / "table.csv")

    return both


@pytest.mark.parametrize("name", COLUMNS)
def test_a_frame_of_text_is_encoded_like_its_file(name, both):
    frame, table = both({name: COLUMNS[name]})
    from_frame, from_file = TableEncoder().fit(frame), TableEncoder().fit(table)
    assert from_frame.column_roles_ == from_file.column_roles_
    expected = from_file.transform(table)
    np.testing.assert_array_equal(from_frame.transform(frame), expected)
    np.testing.assert_array_equal(from_frame.transform(table), expected)
    for row in range(6):
        np.testing.assert_array_equal(from_frame.transform(frame[row : row + 1])[0], expected[row])


@pytest.mark.parametrize(
    "name", ["points", "slashes", "zoned", "<DATE>", "errors", "day", "zone", "paid", "sex"]
)
def test_a_usual_row_needs_no_column_reader(name, both, monkeypatch):
    frame, _ = both({name: COLUMNS[name]})
    encoder = TableEncoder()
    expected = encoder.fit_transform(frame)
    monkeypatch.delattr(parsing, "FrameReader")
    for row in range(6):
        np.testing.assert_array_equal(encoder.transform(frame[row : row + 1])[0], expected[row])


@pytest.fixture
def zoned(tmp_path):
    """Times across a change to summer time, also in table.csv and table.parquet."""
    frame = pd.DataFrame({"t": pd.date_range("2024-03-01", periods=60, freq="7h", tz="US/Eastern")})
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.to_parquet(tmp_path / "table.parquet")
    return frame


def test_times_with_a_zone_keep_their_local_clock(zoned, tmp_path):
    expected = TableEncoder().fit_transform(zoned.assign(t=zoned.t.dt.tz_localize(None)))
    files = [read_table(tmp_path / name) for name in ("table.csv", "table.parquet")]
    for frame in zoned, zoned.astype(str), zoned.astype(object), *files:
        np.testing.assert_array_equal(TableEncoder().fit_transform(frame), expected)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_a_schema_of_the_first_release_still_reads_times_in_utc(name, zoned, tmp_path):
    def times(fields):
        return load_table(tmp_path / name, like=Schema.from_dict(fields)).frame.t.tolist()

    fields = asdict(load_table(tmp_path / name).schema)
    assert times(fields) == zoned.t.dt.tz_localize(None).tolist()
    del fields["columns"]["t"]["in_utc"]
    assert times(fields) == zoned.t.dt.tz_convert(None).tolist()


def test_a_saved_estimator_predicts_alike_from_either(both, tmp_path):
    frame, table = both({name: cells for name, cells in COLUMNS.items() if name != "money"})
    from_frame, from_file = (
        NetRegressor(n_networks=1, epochs=2, random_state=0).fit(x, frame.x) for x in (frame, table)
    )
    from_frame.save(tmp_path / "model.lk")
    predictions = load(tmp_path / "model.lk").predict(frame)
    np.testing.assert_array_equal(predictions, from_file.predict(table))


@pytest.mark.parametrize("cells", [["01/01/2024", "01/02/2024"], ["5", "1,234"]])
def test_cells_with_two_readings_are_an_error(cells):
    frame = pd.DataFrame({"a": cells * 2}, index=list("wxyz"))
    with pytest.raises(ValueError, match=f"Row 1: '{cells[1]}' in column 'a'.*pd.to_datetime"):
        TableEncoder().fit(frame)
    assert TableEncoder({"a": "category"}).fit_transform(frame).shape == (4, 2)


@pytest.mark.parametrize(
    ("mixed", "values"),
    [
        ([1.125, 2.125, "2,5"], [1.125, 2.125, 2.5]),
        ([datetime.date(2024, 2, 1), "08.01.2024"], pd.to_datetime(["2024-02-01", "2024-01-08"])),
    ],
)
def test_typed_cells_keep_their_values_beside_text(mixed, values):
    encoded, expected = (TableEncoder().fit_transform(pd.DataFrame(x)) for x in (mixed, values))
    np.testing.assert_array_equal(encoded, expected)


@pytest.mark.parametrize("cells", [[2020, 2021, 2024], [20200101, 20210101, 20240101]])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_whole_numbers_can_be_named_as_dates(cells, dtype):
    days = pd.DataFrame({"a": pd.to_datetime(["2020", "2021", "2024"])})
    encoded = TableEncoder({"a": "date"}).fit_transform(pd.DataFrame({"a": cells}).astype(dtype))
    np.testing.assert_array_equal(encoded, TableEncoder().fit_transform(days))
