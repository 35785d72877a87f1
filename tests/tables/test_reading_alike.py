"""A later file is read as the training file was."""

import dataclasses
import json

import pandas as pd
import pytest

from layerkit.tables import Schema, TableError, load_table

HEADER = "Day;Weight;Code;Land;y\n"
ROWS = "31/01/2024;1,5 kg;A1;DE;1\n01/02/2024;2 kg;7;NA;2\n02/02/2024;-9;B2;US;3\n"
EXPECTED = [pd.Timestamp("2024-04-03"), 1.234, "7", "NA"]


@pytest.fixture
def later(save):
    def later(text, training=HEADER + ROWS):
        schema = load_table(save(training, "training.csv")).schema
        schema.target = schema.names[-1]
        del schema.columns[schema.target]
        like = Schema.from_dict(json.loads(json.dumps(dataclasses.asdict(schema))))
        return load_table(save(text), like=like).frame

    return later


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "03/04/2024;1,234;7;NA;\n",
        "New rows\n\nland;extra;CODE;weight;day\nNA;?;7;1,234 kg;03/04/2024\n",
        "Day,Weight,Code,Land\n2024-04-03,1.234,7,NA\n",
        "Day,Weight,Code,Land\n45385,1.234,7,NA\n",
        "03/04/2024;1,234;7;NA;5\n",
        "03/04/2024;1,234;7;NA\n",
    ],
)
def test_one_row_gets_the_kinds_and_habits_of_training(text, later):
    assert later(text).to_dict("records") == [
        dict(zip(["Day", "Weight", "Code", "Land"], EXPECTED, strict=True))
    ]


@pytest.mark.parametrize("ending", [";5", ";", ""])
def test_without_a_header_columns_go_by_position(ending, later):
    assert later(f"03/04/2024;1,234;7;NA{ending}", training=ROWS).iloc[0].tolist() == EXPECTED


def test_rows_of_text_or_gaps_are_not_taken_for_a_header(later):
    assert len(later("c,d\n", training="a,x,p\na,y,q\nb,x,p\n")) == 1
    assert len(later("?,?,c\n1,2,d\n", training="1,2,a,p\n3,4,b,q\n")) == 2


def test_an_empty_column_keeps_its_kind(later):
    frame = later(HEADER + ";;7;;\n")
    assert [frame[name].dtype.kind for name in ("Day", "Weight")] == ["M", "f"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "03/04/2024;heavy;7;NA;\n", "Line 2: 'heavy' is not a number"),
        (HEADER + "03/04/2024;3 lb;7;NA;\n", "is in lb, but in training it had kg"),
        (HEADER + "7;3;7;NA;\n", "Line 2: '7' is not a date"),
        ("Day;Wieght;Code;Land\n03/04/2024;1;7;NA\n", "no column 'Weight'. Did you mean 'Wieght'"),
        ("Day;Code;Land\n03/04/2024;7;NA\n", "columns that the model needs: 'Weight'"),
        (HEADER + ";1,056;7;NA;\n;955;7;NA;\n", "Line 2: '1,056'.*--decimal"),
        ("03/04/2024;1;7\n", "3 fields and no names"),
    ],
)
def test_a_file_that_differs_is_refused(text, message, later):
    with pytest.raises(TableError, match=message):
        later(text)


@pytest.mark.parametrize(
    ("training", "cells", "first"),
    [
        ("01.31.2024", ["01.02.2024"], "2024-01-02"),
        ("01/31/2024", ["01.02.2024"], "2024-02-01"),
        ("99/01/15", ["22/01/15", "24/01/15"], "2022-01-15"),
        ("311299", ["120324"], "2024-03-12"),
        ("202401", ["201003"], "2010-03-01"),
    ],
)
def test_dates_keep_the_order_of_training(training, cells, first, later):
    text = "date,y\n" + "".join(f"{cell},1\n" for cell in cells)
    assert later(text, f"date,y\n{training},1\n")["date"].iloc[0] == pd.Timestamp(first)
