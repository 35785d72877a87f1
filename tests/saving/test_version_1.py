"""Files of version 1 must load in every later release. Never write these fixtures again."""

import json
from pathlib import Path

import numpy as np
import pytest

import layerkit as lk
from tests.saving.specimens import Pooling, menagerie_data, pooled, two_heads, two_heads_data
from tests.signatures import constructors

FOLDER = Path(__file__).parent / "version_1"


def test_the_file_predicts_and_trains_as_when_it_was_written():
    expected = json.loads((FOLDER / "expected.json").read_text())
    model = lk.models.load_model(FOLDER / "menagerie.lk")
    x, y = menagerie_data()
    for name, values in model.predict(x).items():
        np.testing.assert_allclose(values, expected["predictions"][name], rtol=1e-4)
    history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    assert history.keys() == expected["history"].keys()
    for name, values in history.items():
        assert values == pytest.approx(expected["history"][name], rel=1e-3)


def test_constructors_keep_the_names_and_defaults_that_files_rely_on():
    today = constructors()
    for line in (
        (FOLDER / "constructors.jsonl").read_text().splitlines()[1:]
    ):  # after the base class
        name, arguments = json.loads(line)
        if name.endswith("AUC"):  # files always spell this out, and loading migrates it
            del arguments["num_thresholds"]
        if name == "layers.Flatten":  # its base class's, which it has never taken
            del arguments["target_shape"]
        # A file holds every argument that was required, so such a one may gain a default.
        defaults = {key: value for key, value in arguments.items() if value != "required"}
        assert arguments.keys() <= today[name].keys(), name
        assert defaults.items() <= today[name].items(), name


def assert_predicts(model, expected):
    for key, values in model.predict(two_heads_data()[0]).items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-4)


def test_a_model_with_dicts_of_tensors_resumes_as_it_did():
    expected = json.loads((FOLDER / "two_heads.json").read_text())
    model = lk.models.load_model(FOLDER / "two_heads.lk")
    assert_predicts(model, expected["predictions"])
    assert model.get_compile_config()["metrics"][1][0]["config"]["num_thresholds"] is None
    assert not model.get_layer("z").bias.trainable
    history = model.fit(*two_heads_data(), batch_size=4, initial_epoch=1, epochs=3, verbose=0)
    assert history.history["loss"] == pytest.approx(expected["losses"], rel=1e-4)
    assert_predicts(model, expected["later_predictions"])


@pytest.mark.parametrize("name", ["two_heads.lk", "two_heads.weights.lk"])
def test_weights_reach_the_layers_that_they_came_from(name):
    model = two_heads()
    model.load_weights(FOLDER / name)
    assert_predicts(model, json.loads((FOLDER / "two_heads.json").read_text())["predictions"])


def test_a_sublayer_that_the_file_lacks_keeps_its_initial_weights():
    model = lk.models.load_model(FOLDER / "pooled.lk", custom_objects={"Pooling": Pooling})
    (rebuilt := pooled()).load_weights(FOLDER / "pooled.lk")
    expected = [-0.17867743968963623, -1.9364429712295532, 1.505722999572754]
    for each in model, rebuilt:
        np.testing.assert_allclose(each.predict(np.eye(3))[:, 0], expected, rtol=1e-5)
