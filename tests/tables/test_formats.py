"""Compressed files, the workbook formats, and ARFF."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
import pyxlsbwriter
import xlwt

from layerkit.tables import TableError, grid, read_table

TEXT = b"town,n\nOslo,1.5\nLima,2\n"


def zipped(content, *others):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/table.csv", content)
        for name in others:
            archive.writestr(name, "")
    return buffer.getvalue()


PACKERS = [gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0), zipped]


@pytest.fixture(params=["xlsx", "xls", "ods", "xlsb"])
def book(request, tmp_path):
    """Writes rows as a workbook of each format in turn."""
    path = tmp_path / f"book.{request.param}"

    def book(rows):
        if request.param == "xls":
            workbook, as_date = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
            sheet = workbook.add_sheet("Sheet1")
            for (row, column), cell in np.ndenumerate(np.array(rows, object)):
                sheet.write(row, column, cell, *[as_date] * isinstance(cell, datetime.date))
            workbook.save(path)
        elif request.param == "xlsb":
            with pyxlsbwriter.XlsbWriter(str(path)) as workbook:
                workbook.add_sheet("Sheet1")
                workbook.write_sheet(rows)
        else:
            engine = "odf" if request.param == "ods" else "openpyxl"
            pd.DataFrame(rows).to_excel(path, header=False, index=False, engine=engine)
        return path

    return book


@pytest.mark.parametrize("pack", PACKERS)
def test_a_compressed_file_reads_like_the_plain_one(pack, read):
    pd.testing.assert_frame_equal(read(pack(TEXT)), read(TEXT))
    with pytest.raises(TableError, match="no intact"):
        read(pack(TEXT)[:-9])


def test_a_zip_must_hold_one_table(read):
    assert read(zipped(TEXT, "data/", "__MACOSX/data/._table.csv", ".DS_Store")).shape == (2, 2)
    with pytest.raises(TableError, match=r"2 files: 'data/table\.csv', 'more\.csv'"):
        read(zipped(TEXT, "more.csv"))


@pytest.mark.parametrize("pack", [*PACKERS, lambda data: gzip.compress(zipped(data))])
def test_a_bomb_is_refused_far_below_the_limit_for_files(pack, read):
    with pytest.raises(TableError, match="more than 33,554,432 bytes when unpacked"):
        read(pack(b"0" * (2**25 + 1)))


@pytest.mark.parametrize("pack", PACKERS)
def test_the_limit_holds_for_the_unpacked_bytes(pack, read, monkeypatch):
    monkeypatch.setattr(grid, "MAX_BYTES", 1000)
    with pytest.raises(TableError, match="more than 1,000 bytes when unpacked"):
        read(pack(TEXT * 100))


def test_every_workbook_format_reads_like_csv(book, read):
    day = datetime.datetime(2024, 1, 31)
    path = book([["town", "n", "day"], ["Köln", 1.125, day], ["Lima", 2, day]])
    expected = read("town,n,day\nKöln,1.125,2024-01-31\nLima,2,2024-01-31\n")
    pd.testing.assert_frame_equal(read_table(path), expected)
    pd.testing.assert_frame_equal(read(zipped(path.read_bytes())), expected)
    assert read_table(path).attrs["source"].startswith(path.suffix[1:] + ",")


@pytest.mark.parametrize(
    ("text", "value"), [("2,5", 2.5), ("2.5", 2.5), ("1.234,5", 1234.5), ("1 234,5", 1234.5)]
)
@pytest.mark.parametrize("typed", [[1.125, 2.125, 3.125], [0.5, 1200, 1e-7]])
def test_typed_numbers_keep_their_values_beside_text(typed, text, value, book):
    rows = [["x", "other"], *([cell, 1.125] for cell in [*typed, text])]
    frame = read_table(book(rows))
    assert frame.to_dict("list") == {"x": [*typed, value], "other": [1.125] * 4}


def test_typed_numbers_do_not_say_how_text_is_written(book):
    path = book([["x"], [0.5], [1.125], ["1,234"]])
    with pytest.raises(TableError, match=r"Line 4: '1,234'.*--decimal"):
        read_table(path)
    assert read_table(path, decimal=",")["x"].tolist() == [0.5, 1.125, 1.234]


@pytest.mark.parametrize("cell", ["08.01.2024", "20240108", 45299])
def test_typed_dates_keep_their_values_beside_other_cells(cell, book):
    typed = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 3, 4)]
    frame = read_table(book([["when", "n"], *([day, 1] for day in [*typed, cell])]))
    assert frame["when"].tolist() == [*typed, datetime.datetime(2024, 1, 8)]


ARFF = """% Made up.
@RELATION 'flats sold'
@ATTRIBUTE 'floor area'\tREAL
@attribute rooms integer
@attribute town {Köln,'New York'} % More to come.
@attribute zone {1,2}
@attribute remark string
@attribute sold date "yyyy-MM-dd"

@DATA
1.125,2.5,'New York',2,'bright, quiet',2024-01-31
% Unchecked:
?,3,?,1,"it's 5",?
{0 7, 4 plain, 5 2024-02-01}
"""


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: data.replace(b"\n", b"\r")])
def test_arff(pack, read):
    expected = {
        "floor area": [1.125, np.nan, 7],
        "rooms": [2.5, 3, 0],
        "town": ["New York", np.nan, "Köln"],
        "zone": ["2", "1", "1"],
        "remark": ["bright, quiet", "it's 5", "plain"],
        "sold": pd.to_datetime(["2024-01-31", None, "2024-02-01"]).as_unit("us"),
    }
    pd.testing.assert_frame_equal(read(pack(ARFF.encode())), pd.DataFrame(expected))


@pytest.mark.parametrize("row", ["1,2,Bern,1,x,?", "1,2", "big,2,Köln,1,x,?"])
def test_a_fault_in_arff_is_named_by_its_line(row, read):
    with pytest.raises(TableError, match=r"ARFF.* line 15"):
        read(ARFF + row)


def test_sparse_arff_is_measured_as_full_rows(read, monkeypatch):
    monkeypatch.setattr(grid, "MAX_CELLS", 100)
    with pytest.raises(TableError, match="more than 100 cells"):
        read(ARFF + "{}\n" * 20)
