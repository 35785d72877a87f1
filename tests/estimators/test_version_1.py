"""Files that the first release saved, from made-up rows, predict now as they did then.

The files in `version_1/` are never made again.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from layerkit.cli import main
from layerkit.estimators import load

FOLDER = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


@pytest.fixture
def frame():
    cells = pd.read_csv(FOLDER / "frame.csv", dtype=str, keep_default_na=False)
    moments = pd.to_datetime(cells["moment"]).dt.tz_localize("Asia/Tokyo")
    return cells.assign(size=cells["size"].astype(float), moment=moments)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_an_estimator_predicts_as_it_did(name, saved_again, frame, tmp_path):
    estimator = load(FOLDER / f"{name}.lk")
    if saved_again:
        estimator.save(tmp_path / "again.lk")
        estimator = load(tmp_path / "again.lk")
    predict = (
        estimator.predict if name == "regressor" else lambda x: estimator.predict_proba(x).T[0]
    )
    assert estimator.column_roles_ == EXPECTED["roles"]
    np.testing.assert_allclose(predict(frame), EXPECTED[name], rtol=1e-5)
    one_by_one = [predict(frame[row : row + 1])[0] for row in range(len(frame))]
    np.testing.assert_allclose(one_by_one, EXPECTED[name], rtol=1e-5)


@pytest.mark.parametrize(("model", "table", "expected"), EXPECTED["commands"])
def test_a_model_from_the_command_line_predicts_as_it_did(model, table, expected, capsys):
    assert main(["predict", str(FOLDER / model), str(FOLDER / table)]) == 0
    output = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(output.iloc[:, -1], expected, rtol=1e-5)
