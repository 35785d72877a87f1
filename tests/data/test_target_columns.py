"""A data frame of targets is matched by name to the first one that a model trained on."""

import pickle

import pandas as pd
import pytest

import layerkit as lk
from layerkit import layers
from tests.samples import assert_same_weights, line

X = pd.DataFrame(line()[0], columns=list("abcd"))
Y = pd.DataFrame({"low": X["a"] - 5, "high": X["b"] + 5})
SWAPPED = Y[["high", "low"]]


def untrained():
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input((4,)), layers.Dense(2)])
    model.compile("sgd", "mse", engine="numpy")
    return model


def trained():
    model = untrained()
    model.fit(X, Y, verbose=0)
    return model


def loss_of(model, y):
    return pytest.approx(model.evaluate(X, y, verbose=0), rel=1e-6)


def test_in_evaluate_also_of_copies_and_wrappers(tmp_path):
    model = trained()
    model.save(tmp_path / "model.lk")
    wrapper = lk.Sequential([model])
    wrapper.compile(loss="mse")
    loaded, unpickled = (
        lk.models.load_model(tmp_path / "model.lk"),
        pickle.loads(pickle.dumps(model)),
    )
    for each in model, wrapper, loaded, unpickled:
        assert each.evaluate(X, SWAPPED, verbose=0) == loss_of(model, Y.to_numpy())
    with pytest.raises(ValueError, match=r"columns of y .* Missing: \['low'\]"):
        model.evaluate(X, Y.rename(columns={"low": "least"}))


@pytest.mark.parametrize("streamed", [False, True])
def test_in_the_validation_data_of_a_first_fit(streamed):
    model, data = untrained(), [iter([(X, Y)])] if streamed else [X, Y]
    history = model.fit(*data, validation_data=(X[list("dcba")], SWAPPED), verbose=0).history
    assert (model.input_columns, model.target_columns) == ([list("abcd")], [["low", "high"]])
    assert history["val_loss"][0] == loss_of(model, Y.to_numpy())


def test_in_a_later_fit_and_in_later_batches():
    model, expected = untrained(), untrained()
    for each, y in (model, SWAPPED), (expected, Y):
        each.fit(iter([(X, Y), (X, y)]), verbose=0)
        each.fit(X, y, verbose=0)
    assert_same_weights(model, expected)


def test_for_each_output():
    inputs = lk.Input((4,))
    model = lk.Model(inputs, {"one": layers.Dense(1)(inputs), "two": layers.Dense(2)(inputs)})
    model.compile("sgd", "mse")
    model.fit(X, {"one": Y[["low"]], "two": Y}, verbose=0)
    assert model.target_columns == [None, ["low", "high"]]
    found = model.evaluate(X, {"one": Y[["high"]], "two": SWAPPED}, verbose=0)
    assert found == loss_of(model, {"one": Y["high"], "two": Y})


def test_a_new_last_layer_takes_new_targets():
    model = trained()
    model.add(layers.Dense(4))
    model.fit(X, X, verbose=0)
    assert model.target_columns == [list("abcd")]
