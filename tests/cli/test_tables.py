import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from layerkit import estimators
from layerkit.cli import main
from layerkit.cli.tabular import charts, rows, scores

QUICK = ["--networks", "2", "--epochs", "30", "--hidden-units", "16", "--learning-rate", "0.02"]
HOSTILE = '=1+1<script>alert("x")</script>'


@pytest.fixture(scope="module")
def flats():
    generator = np.random.default_rng(0)
    size, zone = (
        generator.uniform(20, 120, 300).round(1),
        generator.choice(["01", "02", "Sea"], 300),
    )
    price = ((size - 70) ** 2 / 10 + 100 * (zone == "02")).round(1)
    return pd.DataFrame(
        {
            "id": range(1, 301),
            "day": generator.permutation(pd.date_range("2020-01-01", periods=100).repeat(3)),
            "面积": size,
            "zone": zone,
            "price": np.where(np.arange(300) % 100 == 7, np.nan, price),
        }
    )


@pytest.fixture(scope="module")
def trained(flats, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    flats.to_csv(folder / "flats.csv", index=False)
    argv = ["train", folder / "flats.csv", "--target", "price", "-o", folder / "model.lk", *QUICK]
    assert main(list(map(str, argv))) == 0
    return folder / "model.lk"


@pytest.fixture
def run(flats, capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds flats.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    flats.to_csv("flats.csv", index=False)

    def run(*argv, status=0):
        capsys.readouterr()
        extra = QUICK if argv[0] == "train" else []
        assert main([argv[0], *extra, *map(str, argv[1:])]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def predictions(output):
    return pd.read_csv(io.StringIO(output))["predicted price"].to_numpy()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_train_says_what_it_understood_and_writes_nothing_unasked(run, tmp_path):
    output = " ".join(run("train", "flats.csv", "--target", "PRICE").split())
    for fact in [
        "encoding utf_8",
        "300 read, 3 dropped, 238 training, 59 scored",
        "price (regression)",
        "Category zone Date day Number 面积 Left out: identifier id",
        "Dropped 3 rows with no 'price' (lines 9, 109, 209)",
        "will not be saved",
    ]:
        assert fact in output
    assert [path.name for path in tmp_path.iterdir()] == ["flats.csv"]


def test_the_network_beats_the_baselines_and_the_seed_fixes_the_result(run):
    first, again, other = (
        json.loads(run("train", "flats.csv", "--target", "5", "--json", "--seed", seed))["scores"]
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert 2 * first["network"]["rmse"] < first["linear"]["rmse"] < first["constant"]["rmse"]


def test_time_holds_out_the_latest_rows_and_evaluate_agrees(run, flats):
    argv = "train", "flats.csv", "--target", "price", "--time", "day", "-o", "m.lk", "--json"
    result = json.loads(run(*argv))
    assert "from 2020-03-21" in result["scored_on"]
    flats[flats["day"] >= "2020-03-21"].to_csv("latest.csv", index=False)
    again = json.loads(run("evaluate", "m.lk", "latest.csv", "--json"))
    for model in ("network", "constant"):
        assert again["scores"][model] == pytest.approx(result["scores"][model])


def test_column_options_and_refit(run, flats):
    options = "--ignore", "day", "--time", "day", "--keep", "id", "--refit", "-o", "m.lk"
    assert "trained on 297 rows" in run("train", "flats.csv", "--target", "price", *options)
    estimator = estimators.load("m.lk")
    assert (estimator.column_roles_["day"], estimator.column_roles_["id"]) == ("left out", "number")
    assert estimator.metadata_["constant"] == pytest.approx(flats["price"].mean())


def test_evaluate_recognises_the_training_table(run, trained):
    assert "This is the training table" in run("evaluate", trained, "flats.csv")


def test_predict_keeps_every_row_in_order(run, trained, flats):
    output = run("predict", trained, "flats.csv")
    assert pd.read_csv(io.StringIO(output))["id"].tolist() == flats["id"].tolist()
    np.testing.assert_allclose(predictions(output), estimators.load(trained).predict(flats), 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "zone,面积,day\n02,50.5,2020-02-03\n",
        "ZONE;Day;面积\n2;03.02.2020;50,5\n",
        "1,2020-02-03,50.5,02\n",
    ],
)
def test_one_row_is_read_as_in_training(text, run, trained, tmp_path):
    (tmp_path / "one.csv").write_text(text, "utf-8")
    row = pd.DataFrame({"day": [pd.Timestamp("2020-02-03")], "面积": [50.5], "zone": ["02"]})
    expected = estimators.load(trained).predict(row)
    np.testing.assert_allclose(predictions(run("predict", trained, "one.csv")), expected, 1e-6)


def test_a_range_of_lines_can_be_skipped(run, trained):
    assert len(predictions(run("predict", trained, "flats.csv", "--skip-lines", "2,5-301"))) == 2


def test_every_missing_column_is_named_at_once(run, trained, flats):
    flats[["zone", "id"]].to_csv("few.csv", index=False)
    assert "needs: 'day', '面积'" in run("predict", trained, "few.csv", "--header", "yes", status=1)


def test_other_formats_give_the_same_predictions(run, trained, flats):
    flats.to_parquet("flats.parquet")
    flats.to_excel("flats.xlsx", index=False)
    expected = predictions(run("predict", trained, "flats.csv"))
    for name in ("flats.parquet", "flats.xlsx"):
        np.testing.assert_array_equal(predictions(run("predict", trained, name)), expected)


@pytest.mark.parametrize("labels", [(0, 1), (True, False), (0.5, 1), ("01", "02"), ("小", "大")])
def test_classes_come_back_as_they_were_written(labels, run, flats):
    large = pd.Series([labels[size > 70] for size in flats["面积"]], dtype=object)
    flats.assign(price=large.mask(flats["price"].isna())).to_csv("classes.csv", index=False)
    run("train", "classes.csv", "--target", "price", "-o", "m.lk")
    assert json.loads(run("evaluate", "m.lk", "classes.csv", "--json"))["scores"]["network"][
        "accuracy"
    ] == pytest.approx(1, abs=0.1)
    output = pd.read_csv(io.StringIO(run("predict", "m.lk", "classes.csv")), dtype=str)
    assert (output["predicted price"] == large.astype(str)).mean() > 0.9
    np.testing.assert_allclose(output.iloc[:, -2:].astype(float).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("target", [HOSTILE, "@" + HOSTILE])
def test_users_text_stays_text(target, run, flats, tmp_path):
    table = flats.rename(columns={"price": HOSTILE}).assign(debt=-1.5)
    table["@" + HOSTILE] = np.where(flats["面积"] > 70, HOSTILE, "-cmd|x")
    table.to_csv("hostile.csv", index=False)
    run("train", "hostile.csv", "--target", target, "-o", "m.lk", "--report", "page.html")
    page = Page(tmp_path / "page.html")
    assert HOSTILE in page.text and "面积" in page.text and "svg" in page.tags
    assert ("Confusion matrix" in page.text) == (target != HOSTILE)
    assert "script" not in page.tags and not page.attributes & {"src", "href"}

    run("predict", "m.lk", "hostile.csv", "-o", "out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'" + HOSTILE, "'-cmd|x", "-1.5"} <= cells
    assert all(float(cell) < 0 for cell in cells if cell.startswith(tuple("=+-@")))


def test_importance_finds_the_columns_that_matter(trained, flats):
    estimator, known = estimators.load(trained), flats.dropna()
    growth = scores.importance(estimator, known, scores.Truth.of(known["price"], estimator))
    assert list(growth) == ["面积", "zone", "day"]
    assert growth["day"] < growth["zone"] / 10


def test_a_confusion_matrix_counts_every_row():
    actual = np.array([*range(25), -1])
    matrix = charts.confusion_matrix(actual, actual.clip(0), list(map(str, range(25))))
    assert "others" in matrix
    assert (matrix.count(">1</td>"), matrix.count(">5</td>")) == (21, 1)


def test_a_class_with_one_row_is_kept_for_training():
    target = pd.Series(["a"] * 10 + ["b"] * 5 + ["c"])
    held = rows.random_holdout(target, by_class=True, share=0.6, seed=0)
    assert target[held].value_counts().to_dict() == {"a": 6, "b": 3}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("train flats.csv --target prise", "Did you mean 'price'?"),
        ("train flats.csv --target price -o sales.xlsx", "the name of a table"),
        ("train flats.csv --target price --report sales.csv", "the name of a table"),
        ("train nothing.csv --target price", "nothing.csv"),
        ("train flats.csv --target day", "holds dates"),
        ("train flats.csv --target zone --task regression", "has 'Sea'"),
        ("train flats.csv --target price --task classification", "too many classes"),
        ("train flats.csv --target price --time zone", "--time needs dates"),
        ("train flats.csv --target price --holdout 1", "between 0 and 1"),
        ("train flats.csv --target price --epochs 0", "epochs"),
        ("train flats.csv --target price --ignore price", "is the target"),
        (
            "train flats.csv --target price --ignore 1 --ignore 2 --ignore 3 --ignore 4",
            "No column is left",
        ),
        ("train flats.csv --target price -o flats.csv", "would overwrite"),
        ("train flats.csv --target price --report link.csv", "would overwrite"),
        ("train flats.csv --target price -o m.lk --report ./m.lk", "would overwrite"),
        ("train flats.csv --target price -o no/m.lk", "no writable folder"),
        ("predict MODEL flats.csv -o link.csv", "would overwrite"),
        ("predict MODEL flats.csv -o MODEL", "would overwrite"),
        ("evaluate MODEL flats.csv --report flats.csv", "would overwrite"),
        ("predict flats.csv MODEL", "flats.csv"),
    ],
)
def test_an_error_is_one_line_and_harms_no_file(argv, message, run, trained, tmp_path):
    (tmp_path / "link.csv").hardlink_to("flats.csv")
    before = {path: path.read_bytes() for path in (trained, *tmp_path.iterdir())}
    words = [trained if word == "MODEL" else word for word in argv.split()]
    (line,) = run(*words, status=1).splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in (trained, *tmp_path.iterdir())} == before


def test_a_missing_extra_is_named():
    script = (
        "import runpy, sys; sys.modules['pandas'] = None;"
        "runpy.run_module('layerkit', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "train", "t.csv", "--target", "y"]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "'tables' extra" in line


def test_passenger_traffic_needs_only_a_target(run, data_folder):
    path = data_folder / "tables" / "国家统计局月度数据统计.csv"
    result = json.loads(run("train", path, "--target", "客运量当期值(万人)", "--json"))
    assert result["rows"] == {"read": 92, "dropped": 5, "training": 70, "scored": 17}
    assert result["scores"]["network"]["r2"] > 0.99
