"""`train_on_batch` and `test_on_batch` do the same at their hundredth call as at their first."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((6, 8, 4), np.float32), RNG.integers(0, 3, (6, 8))


def build(engine="native"):
    lk.utils.set_random_seed(0)
    stack = [layers.Dense(5, "tanh"), layers.Dropout(0.2), layers.Dense(3, "softmax")]
    model = lk.Sequential([lk.Input((4,)), *stack])
    loss = "sparse_categorical_crossentropy"
    model.compile(lk.optimizers.SGD(0.1, 0.5), loss, metrics=["accuracy"], engine=engine)
    return model


CHANGES = {
    "nothing": lambda model: None,
    "rate": lambda model: setattr(model.optimizer, "learning_rate", 0.5),
    "momentum": lambda model: setattr(model.optimizer, "momentum", 0.0),
    "dropout": lambda model: setattr(model.layers[1], "rate", 0.6),
    "frozen layer": lambda model: setattr(model.layers[0], "trainable", False),
    "frozen weight": lambda model: setattr(model.weights[0], "trainable", False),
    "weights": lambda model: model.set_weights([2 * each for each in model.get_weights()]),
    "optimizer": lambda model: setattr(model, "optimizer", "adam"),
    "fit": lambda model: model.fit(X[0], Y[0], verbose=0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_calls_are_followed(change):
    found = []
    for model in build("numpy"), build():
        logs = []
        for number, (x, y) in enumerate(zip(X, Y, strict=True)):
            if number == 3:
                CHANGES[change](model)
            logs += [model.train_on_batch(x, y), model.test_on_batch(x, y)]
        found.append([logs, *model.get_weights()])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [(X[0] * np.nan, Y[0], "x has nan in row 0"), (X[0], Y[0] - 5, "labels must be whole numbers")],
)
def test_bad_values_are_still_refused(x, y, message):
    model = build()
    for call in model.train_on_batch, model.test_on_batch:
        call(X[0], Y[0]), call(X[1], Y[1])
        before = model.get_weights()
        with pytest.raises(ValueError, match=message):
            call(x, y)
        np.testing.assert_equal(model.get_weights(), before)


def test_a_step_that_diverges_is_undone():
    model = lk.Sequential([lk.Input((4,)), layers.Dense(1)])
    model.compile("adam", "mse", engine="native")
    for x in X:
        model.train_on_batch(x, x[:, 0])
    before = [each.numpy() for each in model.weights + model.optimizer.variables]
    with pytest.raises(lk.DivergenceError):
        model.train_on_batch(X[0], X[0, :, 0] * 1e30)
    np.testing.assert_equal([v.numpy() for v in model.weights + model.optimizer.variables], before)


def test_inputs_and_outputs_in_lists():
    def train(engine):
        lk.utils.set_random_seed(0)
        a, b = lk.Input((), dtype="int32"), lk.Input((4,))
        model = lk.Model([a, b], layers.Dense(1)(layers.Embedding(3, 4)(a) * b))
        model.compile("sgd", "mse", engine=engine)
        return [model.train_on_batch([y, x], x[:, 0]) for x, y in zip(X, Y, strict=True)]

    np.testing.assert_allclose(train("native"), train("numpy"), rtol=1e-5)
