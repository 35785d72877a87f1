"""A table inside a user's layer gets the same checks as one in the open."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.core import checks


class Shifted(layers.Layer):
    """Takes tokens that count from 1."""

    def __init__(self, shift_in_training=0):
        super().__init__(name="shifted")
        self.shift_in_training = shift_in_training
        self.table = layers.Embedding(5, 2, name="table")

    def forward(self, x, training=False):
        return self.table(x - 1 - training * self.shift_in_training)

    def backward(self, dy):
        return self.table.backward(dy)


def build(engine, layer):
    model = lk.Sequential([lk.Input((2,)), layer, layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse", engine=engine)
    return model


@pytest.mark.parametrize("token", [0, 6, 2.5])
def test_a_bad_index_is_refused_before_any_weight_changes(engine, token, monkeypatch):
    monkeypatch.setattr(checks, "CHUNK_ELEMENTS", 32)
    model, x, y = build(engine, Shifted()), np.full((50, 2), 5.0), np.ones(50)
    model.fit(x, y, verbose=0)
    before = model.get_weights()
    x[41, 1] = token
    message = f"'table' in 'shifted' has {token - 1.0} in row 41, column 1"
    one_by_one = [lk.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)]
    with pytest.raises(ValueError, match=message):
        model.fit(x, y, 4, verbose=0, shuffle=False, callbacks=one_by_one)
    with pytest.raises(ValueError, match=message):
        model.predict(x)
    np.testing.assert_equal(model.get_weights(), before)
    assert "forward" not in vars(model.get_layer("shifted").table)


def test_an_index_that_only_training_makes_negative_does_not_wrap(engine):
    layer = Shifted()
    model = build(engine, layer)
    layer.shift_in_training, before = 1, model.get_weights()
    with pytest.raises(IndexError):
        model.fit(np.ones((8, 2)), np.ones(8), verbose=0)
    np.testing.assert_equal(model.get_weights(), before)
