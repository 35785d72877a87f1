import datetime
import decimal
import zipfile

import openpyxl
import pandas as pd
import pytest

from layerkit.tables import TableError, grid, read_table

REAL = {
    "国家统计局月度数据统计.csv": (92, 21, 1, 30),
    "nbs_money_月度数据.csv": (258, 7, 1, None),
    "winequality-red.csv": (1599, 12, 0, 0),
    "auto-mpg.data": (398, 9, 1, 6),
    "california_housing.csv": (20640, 10, 1, 207),
    "titanic.csv": (891, 12, 5, 866),
    "iris.data": (150, 5, 1, 0),
    "AirQualityUCI.csv": (9357, 15, 2, 0),
    "API_SP.POP.TOTL_DS2_en_csv_v2.csv": (264, 62, 4, None),
}


@pytest.mark.parametrize("name", REAL)
def test_real_files_read_with_no_options(name, data_folder):
    rows, columns, not_numbers, gaps = REAL[name]
    frame = read_table(data_folder / "tables" / name)
    assert frame.shape == (rows, columns)
    assert frame.select_dtypes(exclude="number").shape[1] == not_numbers
    assert gaps in (None, frame.isna().sum().sum())


@pytest.mark.parametrize("name", ["california_housing.csv", "titanic.csv"])
def test_a_clean_file_reads_as_in_pandas(name, data_folder):
    path = data_folder / "tables" / name
    expected = pd.read_csv(path).map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    pd.testing.assert_frame_equal(read_table(path), expected, check_dtype=False, rtol=1e-14)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_encodings(encoding, read):
    frame = read("时间,客运量\n2013年1月,5\n".encode(encoding))
    assert frame.to_dict("list") == {"时间": [pd.Timestamp("2013-01-01")], "客运量": [5]}


@pytest.mark.parametrize(
    "name", ["Bië Näré-Taçvâbä", "ελληνικά", "عربى", "−5 °C", "👩‍🔧 ✅", "é", "½", "Å"]
)
def test_valid_utf8_is_never_taken_for_another_encoding(name, read):
    assert read(f"name,n\n{name} x,1\n")["name"][0] == f"{name} x"


@pytest.mark.parametrize("rows_before", [0, 5000])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Müller", "cp1252"),
        ("Köln", "cp1252"),
        ("O’Neil", "cp1252"),
        ("男", "gbk"),
        ("张鑫", "gbk"),
    ],
)
def test_one_word_tells_windows_1252_from_gbk(name, encoding, rows_before, read):
    text = "name,n\n" + "Oslo,1\n" * rows_before + f"{name},2\n"
    assert read(text.encode(encoding))["name"].iloc[-1] == name


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("都道府県,人口", "shift_jis"),
        ("①番号,髙さ", "cp932"),
        ("都道府県,人口", "euc_jp"),
        ("都道府県,人口", "iso2022_jp"),
        ("지역,인구", "cp949"),
        ("縣市,人口", "big5"),
        ("Город,Население", "cp1251"),
        ("Город,Население", "koi8_r"),
        ("Temperature(°C),n", "cp1252"),
        ("Cost £,n", "cp1252"),
        ("Miejscowość,Ludność", "cp1250"),
        ("Miejscowość,Ludność", "iso8859_2"),
        ("Coût (€),Œuvre", "iso8859_15"),
        ("Città,Età", "cp1252"),
        ("Straße,Höhe", "cp1252"),
        ("Salary £,Age", "cp1252"),
        ("Πόλη,Πληθυσμός", "cp1253"),
        ("עיר,אוכלוסייה", "cp1255"),
        ("จังหวัด,ประชากร", "cp874"),
        ("town,people", "utf-16-le"),
    ],
)
def test_a_short_header_above_many_numbers(header, encoding, read):
    text = header + "\n" + "".join(f"{n},{n * 7}\n" for n in range(3000))
    assert list(read(text.encode(encoding))) == header.split(",")


@pytest.mark.parametrize("line", [1, 161, 2500])
@pytest.mark.parametrize("row", ["Os\x01lo,1", "Oslo,1\x08", "Os\0lo,1", "Kö\x1bln,1", "\x7f,1"])
def test_a_control_character_is_named_by_its_line(row, line, read):
    rows = ["Lima,2"] * 3000
    rows[line - 1] = row
    with pytest.raises(TableError, match=f"Line {line} has a control character"):
        read("\n".join(rows))
    assert read("\n".join(rows), skip_lines=[line]).shape == (2999, 2)


def test_a_control_character_among_the_few_words_that_tell_the_encoding(read):
    with pytest.raises(TableError, match="Line 3 has a control character"):
        read("Größe,n\nOslo,1\nKö\x01ln,2\n".encode("cp1252"))
    assert read("town,note\nKöln,\0\nLima,x\n")["town"][0] == "Köln"


def test_a_zipped_name_may_start_with_the_current_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("./table.csv", "a,b\n1,2\n")
    assert read_table(tmp_path / "table.zip").shape == (1, 2)


@pytest.mark.parametrize("header", ["when\n", "start time\n", ""])
def test_a_lone_column_of_times_is_not_split_at_its_spaces(header, read):
    frame = read(header + "2024-01-31 18:30\n2024-02-01 06:00\n2024-02-02 07:15\n")
    assert frame.iloc[:, 0].dt.hour.tolist() == [18, 6, 7]


def test_a_control_character_can_be_the_separator(read):
    assert read("a\x01b\n1\x012\n", separator="\x01").to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("text", ["<html><table>\n<tr><td>1\n", '[\n {\n  "a": 1\n }\n]'])
def test_markup_is_no_table(text, read):
    with pytest.raises(TableError, match="HTML, XML or JSON"):
        read(text)


def test_a_stray_quote_does_not_change_the_separator(read):
    with pytest.raises(TableError, match="Line 2 has a quotation mark"):
        read("name\ta\tb\n" + '"Big" Jim\t1\t2\n' * 3)


def test_the_encoding_is_named_and_can_be_overridden(read):
    assert read("Größe,qualité,\n1,2,\n".encode("cp1252")).attrs["encoding"] == "cp1252"
    russian = "цена,вес\n1,2\n".encode("cp1251")
    assert "If '时间' is garbled" in read("时间\n1\n".encode("gbk")).attrs["notes"][0]
    assert list(read(russian, encoding="cp1251")) == ["цена", "вес"]
    for wrong in ("utf-8", "no such"):
        with pytest.raises(TableError, match="--encoding"):
            read(russian, encoding=wrong)


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Sales")
    for row in [
        ["Sales in January"],
        [],
        [None, "day", "zip", "share", "paid"],
        [None, datetime.date(2024, 1, 2), 501, 1.234, True],
        [None, datetime.datetime(2024, 1, 3, 12), 10115, 2, False],
        [None, datetime.date(2024, 1, 4), 90210],
        ["Source: us"],
    ]:
        sheet.append(row)
    sheet["C4"].number_format = "00000"
    book.create_sheet("Other").append([1, 2])
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_a_workbook_reads_like_its_csv(workbook, read):
    text = "day,zip,share,paid\n2024-01-02,00501,1.234,TRUE\n2024-01-03 12:00,10115,2,FALSE\n"
    frame = read_table(workbook)
    pd.testing.assert_frame_equal(frame, read(text + "2024-01-04,90210,,\n"))
    assert "--sheet" in frame.attrs["notes"][0]
    assert read_table(workbook, sheet="Other").shape == (1, 2)
    with pytest.raises(TableError, match="'Sheet', 'Sales', 'Other'"):
        read_table(workbook, sheet="Costs")


def test_merged_cells_behind_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Author", "Ann"])
    book.active.append(["Version", 3])
    sheet = book.create_sheet("Flats")
    rows = [["Oslo", 40, 1.5], [None, 55, 2.5], [None, 60, 3.5], ["Lima", 70, 4.5]]
    for row in [["Flats"], [], ["town", "Figures"], [None, "area", "price"], *rows]:
        sheet.append(row)
    for cells in ("A1:C2", "A3:A4", "B3:C3", "A5:A6"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    frame = read_table(tmp_path / "book.xlsx")
    assert list(frame) == ["town", "area", "price"]
    assert frame["town"].fillna("").tolist() == ["Oslo", "Oslo", "", "Lima"]
    assert read_table(tmp_path / "book.xlsx", skip_lines=[5])["town"][0] == "Oslo"


def test_numbers_typed_as_text_in_a_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"a": ["1,5"], "b": ["12.000"], "c": [1.234]}).to_excel(path, index=False)
    with pytest.raises(TableError, match="--decimal"):
        read_table(path)
    assert read_table(path, decimal=",").iloc[0].tolist() == [1.5, 12000, 1.234]


def test_a_formula_that_was_never_computed_is_no_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b"], [1, 2], [3, "=A3*2"]]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(TableError, match="B3 has a formula"):
        read_table(tmp_path / "book.xlsx")


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame({"code": ["1", "2"], "x": [1.0, 2.0], "n": [2**60, 1]})
    extra = {"day": datetime.date(2024, 1, 2), "cost": decimal.Decimal("1.500")}
    frame.assign(**extra).set_index("code").to_parquet(tmp_path / "t.parquet")
    expected = frame.assign(day=pd.Timestamp("2024-01-02").as_unit("us"), cost=1.5)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), expected)


@pytest.mark.parametrize(
    ("indexed", "names"),
    [
        (lambda frame: frame.set_index("k", drop=False), ["k", "day", "x"]),
        (lambda frame: frame.set_index(["k", "day"], drop=False), ["k", "day", "x"]),
        (lambda frame: frame.set_index("day", append=True), ["day", "k", "x"]),
        (lambda frame: frame.set_index("day").rename_axis(None), ["index", "k", "x"]),
        (lambda frame: frame.set_index("k").assign(k=[8, 9]), ["k", "day", "x", "k_4"]),
        (lambda frame: frame.set_axis([7, 3]), ["k", "day", "x"]),
    ],
)
def test_a_parquet_index_is_a_column_if_it_adds_something(indexed, names, tmp_path):
    days = pd.to_datetime(["2024-01-31", "2024-02-01"]).as_unit("us")
    frame = pd.DataFrame({"k": [1, 2], "day": days, "x": [0.5, 1.5]})
    indexed(frame).to_parquet(tmp_path / "t.parquet")
    result = read_table(tmp_path / "t.parquet")
    assert list(result) == names
    pd.testing.assert_frame_equal(result.rename(columns={"index": "day"})[list(frame)], frame)


@pytest.mark.parametrize(
    "content", [b"PK\3\4 cut short", b"PAR1\0 cut short", bytes(range(256)), b"\xd0\xcf\x11\xe0\0"]
)
def test_other_files_are_refused(content, read):
    with pytest.raises(TableError, match=r"xlsx|Parquet"):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_limits(limit, workbook, save, tmp_path, monkeypatch):
    pd.DataFrame([[1, 2, 3]], columns=list("abc")).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(grid, limit, 2)
    for path in (workbook, save("a,b,c\n1,2,3\n"), tmp_path / "t.parquet"):
        with pytest.raises(TableError, match="more than 2 "):
            read_table(path)


def test_a_workbook_is_measured_unpacked(workbook, monkeypatch):
    monkeypatch.setattr(grid, "MAX_BYTES", workbook.stat().st_size)
    with pytest.raises(TableError, match="when unpacked"):
        read_table(workbook)
