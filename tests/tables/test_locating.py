import pandas as pd
import pytest

from layerkit.tables import TableError

HEADER = "city,size,price,sold\n"
ROWS = "Oslo,40,1.5,2024-01-31\nNew York,55,2.25,2024-02-01\nRome,70,4,2024-03-15\n"
CLEAN = HEADER + ROWS
SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   ").replace("New York", '"New York"'),
    "padded": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + ROWS.replace("\n", ",\n"),
    "trailing separator in header": HEADER.replace("\n", ",\n") + ROWS,
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "title": "Flats sold in 2024\n" + CLEAN,
    "title with commas": "Flats, houses and plots\n\n" + CLEAN,
    "title as wide as the table": "Flats, houses, plots, and farms\n\n" + CLEAN,
    "padded title": "Flats,,,\n,,,\n" + CLEAN,
    "details": "Author,Ann\nExported,2024-05-01\nRows,3\nUnit,EUR\nVersion,2\n" + CLEAN,
    "padded details": "Author,Ann,,\nRows,3,,\n" + CLEAN,
    "groups": "Place,Sale,,\n" + CLEAN,
    "comments": "# one, two, three, four\n# five\n" + CLEAN + "# end\n",
    "rule under the header": HEADER + "----,----,-,\n" + ROWS,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "fence": f"```csv\n{CLEAN}```\n",
    "footer": CLEAN + "Source: the land registry\nChecked by Ann\n",
    "padded footer": CLEAN + "注：数据不完整,,,\n数据来源：统计局,,,\n",
    "footer with a comma": CLEAN + "All prices are in millions of euros, before tax\n",
    "footer after a gap": CLEAN + "\nExported,2024-05-01\n",
    "row count": CLEAN + "(3 rows)\n",
    "totals": CLEAN + "Total,165,7.75,\n",
    "totals without a label": CLEAN + ",165,7.75,\n",
    "totals with more words": CLEAN + "Total (all cities),165,7.75,\n",
    "totals first": HEADER + "Total,165,7.75,\n" + ROWS,
    "averages": CLEAN + "Average,55,2.58,\n",
    "totals and a footer": CLEAN + "合计,165,,\nSource: us\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_reads_like_the_clean_one(name, read):
    expected = pd.DataFrame(
        {
            "city": ["Oslo", "New York", "Rome"],
            "size": [40, 55, 70],
            "price": [1.5, 2.25, 4],
            "sold": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-15"]).as_unit("us"),
        }
    )
    pd.testing.assert_frame_equal(read(SAME[name]), expected)


def test_every_line_left_out_is_named(read):
    notes = read("Flats\n" + CLEAN + "Total,165,,\nSource: us\n").attrs["notes"]
    assert sorted(note[:15] for note in notes) == [f"Left out line {line}" for line in (1, 6, 7)]


GROUPS = {"Oslo": (1, 2, 4), "Lima": (8, 16, 32), "Rome": (64, 128, 256)}


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total", "小计"])
@pytest.mark.parametrize("ending", ["", "Grand Total,511\n", "Sum,511\nMean,56.8\n"])
def test_subtotals_are_no_data(label, ending, read):
    text = "city,n\n"
    for city, values in GROUPS.items():
        text += "".join(f"{city},{n}\n" for n in values * 2)
        text += f"{label.format(city)},{2 * sum(values)}\n"
    frame = read(text + ending.replace("511", "1022"))
    assert frame["n"].tolist() == [n for values in GROUPS.values() for n in values * 2]
    assert "Left out lines 8, 15, 22" in frame.attrs["notes"][0]


def test_a_lone_sum_under_a_column_is_no_data(read):
    assert len(read("city,a,b\n" + "Oslo,1,2\nLima,3,4\n" * 5 + ",,30\n")) == 10


@pytest.mark.parametrize(
    "rows",
    [
        "Shell,1\nBP,2\nEni,4\nTotal,9\nOMV,5\n",
        "Shell,1\nBP,2\nEni,4\nTotal Energies,9\n",
        "Up,1\nJaws,2\nTotal Recall,3\nAlien,5\n",
        "Male,1\nFemale,2\nTotal,3\n" * 3,
        "Good,1\nBad,3\nGood,2\nAverage,2\nBad,2\nGood,1\nBad,3\n",
    ],
)
def test_a_name_or_a_category_is_no_total(rows, read):
    assert len(read("name,n\n" + rows)) == rows.count("\n")


def test_a_last_row_with_a_long_name_and_a_known_category_is_data(read):
    text = "town,a,b,sold\nOslo,1,2,yes\nLima,3,4,no\nLlanfairpwllgwyngyll upon Sea,,,yes\n"
    assert len(read(text)) == 3


@pytest.mark.parametrize("row", ["Bern,,,", ",12,,", "Bern,?,?,?", "#1 Town,3,,", "*Bern,3,,"])
@pytest.mark.parametrize("header", [HEADER, ""])
def test_a_sparse_row_at_either_end_is_data(row, header, read):
    assert len(read(f"{header}{ROWS}{row}\n")) == 4
    assert len(read(f"{header}{row}\n{ROWS}")) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "Bern,1,2\n" + ROWS, "Line 2 has 3 fields, but the table has 4"),
        (CLEAN + "Bern,1,2,3,2024-01-01\n" + ROWS, "Line 5 has 5 fields.*--skip-lines 5"),
        (CLEAN + "Bern,1,2,3,\n" + ROWS, "Line 5 has 5 fields"),
        (CLEAN + "Bern\n" + ROWS, "Line 5 has 1 field,"),
        (CLEAN + "Bern,1", "Line 5 has 2 fields"),
        (CLEAN + "Bern", "Line 5 has 1 field,"),
        (CLEAN + "\nBern,1", "Line 6 has 2 fields"),
        ("Bern,1\n" + ROWS, "Line 1 has 2 fields"),
        (HEADER + '"Two\nlines",1,2,\n\nBern,1\n' + ROWS, "Line 5 has 2 fields"),
        (CLEAN + '"Bern,1,2,\n' + ROWS, "Line 5 has a quotation mark"),
        ("size,price,sold\n" + ROWS, "Line 1 has 3 fields.*If it is the header"),
        ("price\n1,5\n2,25\n3,5\n", "Line 1.* has 1 field"),
        (HEADER + ",m2,EUR,\n" + ROWS, "Lines 1 and 2 .*--skip-lines 2 for a row of units"),
        ("Place,Flat,Sale,Time\n" + CLEAN, "--skip-lines 1 for a row of groups"),
        (CLEAN + CLEAN, "[Ll]ines? (4 and )?5"),
        (CLEAN + "\n" + CLEAN, "Line 6"),
        (CLEAN + "Total,1,2,\n", "Line 5 is called 'Total'"),
        ("country,2020\nPeru,33\nChad,17\n", "Line 1 .* header or a row of data"),
        (HEADER + ",,$,\n" + ROWS, "row of units"),
        ("c. 5,3.5,1.4,0.2\n4.9,3,1.4,0.2\n4.7,3.2,1.3,0.2\n", "Line 1: 'c. 5' is not a number"),
        ("Year,2024\n\nname,v\nx,1\ny,2\n", "Line 3 looks like a header"),
        ("name,1,2,3\nx,0.5,0.2,0.1\n", "header or a row of data"),
        ('"a" , "b"\n"x" , 1\n', "Line 1 has a quotation mark"),
        (HEADER, "no rows"),
        ("", "empty"),
        ("\n,,\n", "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(text, message, read):
    with pytest.raises(TableError, match=message):
        read(text)


def test_the_options_in_those_messages_work(read):
    assert len(read(HEADER + ",m2,EUR,\n" + ROWS + "Bern,1\n", skip_lines=[2, 6])) == 3
    assert len(read(CLEAN + "Total,1,2,\n", header=True)) == 4
    assert list(read("country,2020\nPeru,33\n", header=True)) == ["country", "2020"]
    assert len(read("country,2020\nPeru,33\n", header=False)) == 2
    assert read("price\n1,5\n2,25\n", separator=";")["price"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        (ROWS, None, 3),
        ("Numbers\n\n" + ROWS, None, 3),
        ("1,2,3\n4,5,6\n", None, 2),
        ("1.5;2\n", None, 1),
        ("1,5;2,5\n3,5;4,5\n", ["column_1", "column_2"], 2),
        ("p,x,s\ne,x,y\np,b,s\ne,b,y\n", None, 4),
        ("Ann,1990,1995\nBob,1984,2001\n", None, 2),
        ("name,colour\nAnn,red\nBob,red\n", ["name", "colour"], 2),
        ("land,2019,2020\nPeru,32.5,33\nChad,16,17\n", ["land", "2019", "2020"], 2),
        ("land,2019,2020\nPeru,1999,33\nChad,16,17\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,0.1,3\n0.7,0.2,4\n", ["0", "1", "2"], 2),
        ("id,400,402,404\n1,.5,.1,.3\n2,.7,.2,.4\n", ["id", "400", "402", "404"], 2),
        (",a,b\n0,1,2\n1,3,4\n", ["column_1", "a", "b"], 2),
        (",a,b,\nx,1,2,y\nz,3,4,y\n", ["column_1", "a", "b", "column_4"], 2),
        (",a\n0,1\n1,3\n", ["column_1", "a"], 2),
        ("a,a,a_2\n1,2,3\n", ["a", "a_2_2", "a_2"], 1),
        ("#,a\n1,2\n2,3\n", ["#", "a"], 2),
        ("% fat,a\n1,2\n2,3\n", ["% fat", "a"], 2),
        ("Author,Ann\nRows,2\n\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("Pets\nname,kind\nRex,dog\nTom,cat\n", ["name", "kind"], 2),
        ("Pets,\n,\nname,age\nRex,3\nTom,4\n", ["name", "age"], 2),
        ("a,b,c,d,e\n1,,,,\n2,,,,\n", list("abcde"), 2),
        ("id,Na\nx,2\ny,4\n", ["id", "Na"], 2),
        ("a\tb\tc\td\n1\t\t\t2\n3\t\t\t4\n", list("abcd"), 2),
        ("x\n1\n2\n", ["x"], 2),
        ("city\nNew York\nLos Angeles\nSan Jose\n", ["city"], 3),
        ("tags,n\na;b,1\nc;d,2\n", ["tags", "n"], 2),
        ("text,label\nit was 5 of 10,good\nwe gave 1 of 10,bad\n", ["text", "label"], 2),
    ],
)
def test_a_header_is_told_from_data(text, names, count, read):
    frame = read(text)
    assert list(frame) == (names or [f"column_{i + 1}" for i in range(frame.shape[1])])
    assert len(frame) == count
